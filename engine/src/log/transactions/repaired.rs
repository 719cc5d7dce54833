//! What a repair needs of a log's transactions. After a lost journal round they are *in doubt*: the
//! state may lack markers, until a mend has rebuilt it from the batches.

use std::collections::BTreeMap;
use std::ops::Range;

use flushline_records::Offset;
use flushline_records::batch::{Decision, Marker, Transaction};

use super::{LastMarker, Transactions, TxnProducer, wrap};

/// No producer has this id. Its open transaction holds the last stable offset back, and with it
/// compaction and retention.
const DOUBT: i64 = -1;

impl Transactions {
    /// The markers in `offsets` that are remembered: every abort, and each producer's last.
    pub(crate) fn markers_in(&self, offsets: Range<Offset>) -> BTreeMap<Offset, Marker> {
        let mut markers = BTreeMap::new();
        for &(producer, at) in self.aborted.keys().filter(|(_, at)| offsets.contains(at)) {
            let epoch = self.txn_producers.get(&producer).map_or(0, |known| known.epoch);
            let transaction = Transaction::new(producer, epoch, self.earlier_number(producer));
            markers.insert(at, Marker::new(transaction, Decision::Abort));
        }
        for (&producer, known) in &self.txn_producers {
            if let Some(LastMarker { number, offset: at }) =
                known.last_marker.filter(|last| offsets.contains(&last.offset))
            {
                let decision = markers.get(&at).map_or(Decision::Commit, |it| it.decision());
                markers.insert(
                    at,
                    Marker::new(Transaction::new(producer, known.epoch, number), decision),
                );
            }
        }
        markers
    }

    /// A number for a rebuilt marker that comes before the producer's last.
    pub(crate) fn earlier_number(&self, producer: i64) -> i32 {
        let last = self.txn_producers.get(&producer).and_then(|known| known.last_marker);
        last.map_or(0, |last| wrap(last.number.wrapping_sub(1)))
    }

    /// Where the producer's first aborted transaction begins that ends at or after `offset`.
    pub(crate) fn next_aborted(&self, producer: i64, offset: Offset) -> Option<Offset> {
        self.aborted
            .range((producer, offset)..=(producer, Offset::MAX))
            .next()
            .map(|(_, first)| *first)
    }

    /// Keeps readers of committed records at `start`, until [`Self::replace_with`].
    pub(crate) fn put_in_doubt(&mut self, start: Offset) {
        self.txn_producers
            .insert(DOUBT, TxnProducer { open: Some(start), ..TxnProducer::default() });
        self.open.insert(start);
    }

    pub(crate) fn are_in_doubt(&self) -> bool {
        self.txn_producers.contains_key(&DOUBT)
    }

    /// Replaces the state by one that was rebuilt from the log's batches. Producers without any
    /// batch keep their epochs and transaction numbers.
    pub(crate) fn replace_with(&mut self, mut rebuilt: Self) {
        for (&producer, &known) in self.txn_producers.range(0..) {
            rebuilt.txn_producers.entry(producer).or_insert(TxnProducer { open: None, ..known });
        }
        *self = rebuilt;
    }
}
