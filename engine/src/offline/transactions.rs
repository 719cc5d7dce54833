//! Keeps a repair from changing how a transaction ended.
//!
//! A consumer, a follower or a coordinator that misses a marker takes the producer's next one for
//! it, so aborted records would become committed. A marker that the log's state remembers is
//! therefore rebuilt in its hole. After a lost journal round the state may not know of a marker; a
//! transaction that may have ended in that round then loses its records, like a damaged batch.

use std::collections::BTreeMap;
use std::ops::Range;

use flushline_records::Offset;
use flushline_records::batch::{Decision, Header, Marker, Transaction};

use crate::log::Transactions;

/// Follows one log from its start.
pub(super) struct TxnOutcomes<'a> {
    known: &'a Transactions,
    /// Whether `known` may lack what happened in a hole.
    has_lost_round: bool,
    /// By producer: the epoch, and the offsets of the batches since its last marker.
    open: BTreeMap<i64, (i16, Range<Offset>)>,
    pub(super) has_transactions: bool,
    /// The markers to rebuild, by offset.
    pub(super) markers: BTreeMap<Offset, Marker>,
    /// The producers and offsets of the transactions whose outcome is unknown.
    pub(super) unknown: Vec<(i64, Range<Offset>)>,
}

impl<'a> TxnOutcomes<'a> {
    pub(super) fn new(known: &'a Transactions, has_lost_round: bool) -> Self {
        let (open, markers, unknown) = Default::default();
        let has_transactions = !known.txn_producers().is_empty();
        Self { known, has_lost_round, open, has_transactions, markers, unknown }
    }

    pub(super) fn visit_batch(&mut self, batch: Header<'_>) {
        self.has_transactions |= batch.is_transactional();
        if batch.is_control() {
            self.open.remove(&batch.producer_id());
        } else if batch.is_transactional() {
            let first = (batch.producer_epoch(), batch.base_offset()..batch.next_offset());
            self.open.entry(batch.producer_id()).or_insert(first).1.end = batch.next_offset();
        }
    }

    pub(super) fn visit_hole(&mut self, hole: Range<Offset>) {
        let known = self.known.markers_in(hole.clone());
        self.markers.extend(&known);
        // The state remembers only each producer's last commit. An earlier commit in this hole
        // matters if an abort follows it, so one is rebuilt in that case. If the real commit was
        // not in the hole, the extra one changes nothing.
        let mut free = (hole.start.get()..hole.end.get()).map(Offset::new);
        for (producer, (epoch, offsets)) in std::mem::take(&mut self.open) {
            let aborted_from = self.known.next_aborted(producer, offsets.start);
            if self.has_lost_round {
                self.unknown.push((producer, offsets));
            } else if aborted_from.is_some_and(|first| first >= offsets.end)
                && let Some(offset) = free.find(|offset| !known.contains_key(offset))
            {
                let number = self.known.earlier_number(producer);
                let transaction = Transaction::new(producer, epoch, number);
                self.markers.insert(offset, Marker::new(transaction, Decision::Commit));
            } else if known.values().all(|marker| marker.transaction().producer() != producer) {
                self.open.insert(producer, (epoch, offsets));
            }
        }
    }

    /// Any transaction that is open here may have ended in records that are lost.
    pub(super) fn visit_unknown_end(&mut self) {
        let open = std::mem::take(&mut self.open).into_iter();
        self.unknown.extend(open.map(|(producer, (_, offsets))| (producer, offsets)));
    }

    pub(super) fn is_unknown(&self, batch: Header<'_>) -> bool {
        let holds = |(producer, offsets): &(i64, Range<Offset>)| {
            *producer == batch.producer_id() && offsets.contains(&batch.base_offset())
        };
        batch.is_transactional() && self.unknown.iter().any(holds)
    }
}
