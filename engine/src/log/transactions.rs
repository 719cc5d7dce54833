//! A log's transactions: which are open, which were aborted, and whose batches may come next.
//!
//! A batch changes this state only through [`Transactions::record`], on a leader, on a follower and
//! in replay alike.
//!
//! A marker is written only for a decision that is durable, and a producer begins a transaction
//! only when every marker of its previous one is below the high watermark. So only a producer's
//! last marker can be above the high watermark, or be truncated. That is why the log remembers
//! every abort, but only each producer's last commit.

mod repaired;
mod verifier;

use std::collections::{BTreeMap, BTreeSet};

use flushline_records::Offset;
use flushline_records::batch::{Decision, Header};
use serde::{Deserialize, Serialize};
pub(crate) use verifier::TxnVerifier;

use super::producers::{BatchKind, Sequence, wrap};

/// A producer's last marker is remembered for this long after the producer has expired. Only that
/// marker keeps out a delayed batch or marker of the same transaction.
const ENDED_KEPT_MS: i64 = 15 * 60 * 1000;

const UNKNOWN_OFFSET: Offset = Offset::new(-1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    txn_producers: BTreeMap<i64, TxnProducer>,
    /// The first offset of each open transaction.
    open: BTreeSet<Offset>,
    /// For each producer's last marker, by its offset: the first offset of its transaction.
    last_ended: BTreeMap<Offset, Offset>,
    /// By producer and the offset of the marker: where the transaction began.
    aborted: BTreeMap<(i64, Offset), Offset>,
}

/// A transactional producer, as one log knows it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TxnProducer {
    pub(crate) epoch: i16,
    /// The first offset of its open transaction.
    pub(crate) open: Option<Offset>,
    pub(crate) last_marker: Option<LastMarker>,
    pub(crate) written_ms: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LastMarker {
    /// The number of the transaction that the marker ended.
    pub(crate) number: i32,
    /// [`UNKNOWN_OFFSET`] after a truncation has removed the marker that followed this one.
    pub(crate) offset: Offset,
}

impl TxnProducer {
    fn record(&mut self, sequence: Sequence, at: Offset) {
        self.epoch = self.epoch.max(sequence.epoch);
        match sequence.kind {
            BatchKind::Marker(_) => {
                self.open = None;
                self.last_marker = Some(LastMarker { number: sequence.first, offset: at });
            }
            _ => self.open = self.open.or(Some(at)),
        }
    }

    /// The offset of the last marker, if that ended transaction `number` or a later one.
    fn end_of(&self, number: i32) -> Option<Offset> {
        let last = self.last_marker?;
        (wrap(last.number.wrapping_sub(number)) < i32::MAX / 2).then_some(last.offset)
    }
}

impl Transactions {
    pub(crate) fn record(&mut self, sequence: Sequence, at: Offset, now_ms: i64) {
        let producer = sequence.producer;
        let txn_producer = self.txn_producers.entry(producer).or_default();
        let before = *txn_producer;
        txn_producer.record(sequence, at);
        txn_producer.written_ms = now_ms;
        self.open.extend(txn_producer.open);

        let BatchKind::Marker(decision) = sequence.kind else { return };
        if let Some(earlier) = before.last_marker {
            self.last_ended.remove(&earlier.offset);
        }
        if let Some(first) = before.open {
            self.open.remove(&first);
            self.last_ended.insert(at, first);
            if decision == Decision::Abort {
                self.aborted.insert((producer, at), first);
            }
        }
    }

    pub(crate) fn txn_producers(&self) -> &BTreeMap<i64, TxnProducer> {
        &self.txn_producers
    }

    /// `below`, or the first offset of the earliest transaction that has no marker before it.
    pub(crate) fn stable(&self, below: Offset) -> Offset {
        let ending = self.last_ended.range(below..).map(|(_, first)| first);
        ending.chain(self.open.first()).fold(below, |stable, &first| stable.min(first))
    }

    pub(crate) fn has_aborted(&self) -> bool {
        !self.aborted.is_empty()
    }

    /// If `batch` is data or the marker of an aborted transaction, the first offset of that
    /// transaction.
    pub(crate) fn aborted_from(&self, batch: Header<'_>) -> Option<Offset> {
        let (producer, at) = (batch.producer_id(), batch.base_offset());
        let (_, &first) = self.aborted.range((producer, at)..=(producer, Offset::MAX)).next()?;
        (batch.is_transactional() && first <= at).then_some(first)
    }

    /// Call it when the log has no aborted record left before `offset`.
    pub(super) fn forget_aborted_before(&mut self, offset: Offset) {
        self.aborted.retain(|&(_, marker), _| marker >= offset);
    }

    /// Takes back what happened from `end` on. A transaction that loses its marker is open again.
    pub(super) fn truncate(&mut self, end: Offset) {
        for txn_producer in self.txn_producers.values_mut() {
            txn_producer.open = txn_producer.open.filter(|&first| first < end);
            if let Some(last) = txn_producer.last_marker.filter(|last| last.offset >= end) {
                txn_producer.open =
                    self.last_ended.remove(&last.offset).filter(|&first| first < end);
                // The truncated marker will be written again, and earlier ones must still count as
                // duplicates.
                let number = wrap(last.number.wrapping_sub(1));
                txn_producer.last_marker = Some(LastMarker { number, offset: UNKNOWN_OFFSET });
            }
        }
        self.aborted.retain(|&(producer, marker), &mut first| {
            if (first..=marker).contains(&end) && first < end {
                self.txn_producers.entry(producer).or_default().open = Some(first);
            }
            marker < end
        });
        self.open = self.txn_producers.values().filter_map(|known| known.open).collect();
    }

    pub(super) fn is_open(&self, producer: i64) -> bool {
        self.txn_producers.get(&producer).is_some_and(|known| known.open.is_some())
    }

    /// Forgets the producers that have been idle for long, and have no transaction open. Returns
    /// each with the offset of its last marker, or [`UNKNOWN_OFFSET`].
    pub(super) fn expire(&mut self, written_before_ms: i64) -> Vec<(i64, Offset)> {
        let written_before_ms = written_before_ms.saturating_sub(ENDED_KEPT_MS);
        let is_idle =
            |known: &TxnProducer| known.open.is_none() && known.written_ms < written_before_ms;
        let idle = self.txn_producers.iter().filter(|(_, known)| is_idle(known));
        let marker =
            |known: &TxnProducer| known.last_marker.map_or(UNKNOWN_OFFSET, |last| last.offset);
        let idle: Vec<_> = idle.map(|(&producer, known)| (producer, marker(known))).collect();
        for &(producer, _) in &idle {
            self.forget(producer);
        }
        idle
    }

    fn forget(&mut self, producer: i64) {
        if let Some(last) = self.txn_producers.remove(&producer).and_then(|known| known.last_marker)
        {
            self.last_ended.remove(&last.offset);
        }
    }
}
