//! What a log remembers of each idempotent producer (KIP-98), so that a retry is stored once.
//!
//! A batch changes this state only through [`Producers::record`], in a live append and in replay
//! alike.

use std::collections::BTreeMap;
use std::ops::Range;

use flushline_records::batch::{Batch, Decision, Header, Marker};
use flushline_records::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// Kafka's clients keep at most this many batches in flight for a partition.
const BATCHES_REMEMBERED: usize = 5;

/// Stands for the leader epoch of a producer that may have written more than its log knows.
const IN_DOUBT: LeaderEpoch = LeaderEpoch::new(i32::MIN);

/// A batch's producer and first sequence number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub(super) producer: i64,
    pub(super) epoch: i16,
    /// For a marker, the number of its transaction.
    pub(super) first: i32,
    pub(super) kind: BatchKind,
}

/// The order of these variants is part of the journal's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum BatchKind {
    Plain,
    Transactional,
    Marker(Decision),
}

impl Sequence {
    #[inline]
    pub(crate) fn of(batch: &Batch) -> Option<Self> {
        let header = batch.header();
        let (producer, epoch) = (header.producer_id(), header.producer_epoch());
        let (first, kind) = match header.is_transactional() {
            _ if producer < 0 => return None,
            false => (header.base_sequence(), BatchKind::Plain),
            true => match Marker::read(batch.bytes()) {
                None => (header.base_sequence(), BatchKind::Transactional),
                Some(marker) => {
                    (marker.transaction().number(), BatchKind::Marker(marker.decision()))
                }
            },
        };
        Some(Self { producer, epoch, first, kind })
    }

    /// Whether the batch has a producer's sequence number. Markers, and batches that the broker
    /// writes for a producer, have none.
    pub(super) fn is_numbered(self) -> bool {
        self.kind == BatchKind::Plain || (self.kind == BatchKind::Transactional && self.first >= 0)
    }
}

/// A batch that does not continue a sequence which its log knows.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FirstBatch {
    pub producer: i64,
    pub epoch: i16,
    pub sequence: i32,
    /// Whether the log does not know the producer. If false, the batch skips sequence numbers that
    /// a crash may have lost.
    pub is_new: bool,
    /// The log has lost and forgotten nothing, so the producer has never written to it.
    pub is_first_ever: bool,
    /// About how many producers the logs of all cores know. Each counts once for each log.
    pub producers: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum SequenceCheck {
    Next,
    /// The log does not know the producer.
    First,
    /// The sequence skips forward, which is allowed once after a crash has lost a flush window.
    Skip,
    Duplicate(Offset),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// Whether every producer that ever wrote to the log is here. A checkpoint does not store this,
    /// so it is false after a restart.
    #[serde(skip)]
    pub(super) is_complete: bool,
}

impl Default for Producers {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), is_complete: true }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    next_sequence: i32,
    leader_epoch: LeaderEpoch,
    written_ms: i64,
    /// The latest batches, oldest first.
    recent: Vec<RecentBatch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct RecentBatch {
    first_sequence: i32,
    offsets: Range<Offset>,
}

/// A producer's last record in a log.
pub(crate) struct LastWrite {
    pub(crate) epoch: i16,
    pub(crate) sequence: i32,
    pub(crate) written_ms: i64,
}

/// Sequence numbers wrap to 0 after `i32::MAX`.
pub(super) fn wrap(sequence: i32) -> i32 {
    sequence & i32::MAX
}

impl Producers {
    /// Copies the producer's state from `durable`, unless this already has a newer one.
    pub(super) fn adopt(&mut self, sequence: Sequence, durable: &Self) {
        if let Some(known) = durable.by_id.get(&sequence.producer) {
            self.by_id.entry(sequence.producer).or_insert_with(|| known.clone());
        }
    }

    pub(super) fn check(
        &self,
        sequence: Sequence,
        last_offset_delta: i32,
        last_loss: Option<LeaderEpoch>,
    ) -> Result<SequenceCheck, Error> {
        if sequence.first < 0 {
            return Err(Error::OutOfOrderSequence);
        }
        let Some(known) = self.by_id.get(&sequence.producer) else {
            return Ok(SequenceCheck::First);
        };
        if sequence.epoch < known.epoch {
            return Err(Error::StaleProducerEpoch);
        }
        let same_epoch = sequence.epoch == known.epoch;
        let same_batch = |RecentBatch { first_sequence, offsets }: &&RecentBatch| {
            same_epoch
                && *first_sequence == sequence.first
                && offsets.end - offsets.start - 1 == last_offset_delta.into()
        };
        if let Some(batch) = known.recent.iter().find(same_batch) {
            return Ok(SequenceCheck::Duplicate(batch.offsets.start));
        }
        let expected = if same_epoch { known.next_sequence } else { 0 };
        let may_skip = known.leader_epoch == IN_DOUBT
            || last_loss.is_some_and(|loss| known.leader_epoch < loss);
        match wrap(sequence.first.wrapping_sub(expected)) {
            0 => Ok(SequenceCheck::Next),
            ahead if may_skip && ahead < i32::MAX / 2 => Ok(SequenceCheck::Skip),
            _ => Err(Error::OutOfOrderSequence),
        }
    }

    pub(super) fn record(
        &mut self,
        sequence: Sequence,
        offsets: Range<Offset>,
        leader_epoch: LeaderEpoch,
        written_ms: i64,
    ) {
        let known = self.by_id.entry(sequence.producer).or_default();
        if known.epoch != sequence.epoch {
            known.recent.clear();
        } else if known.recent.len() >= BATCHES_REMEMBERED {
            known.recent.remove(0);
        }
        known.epoch = sequence.epoch;
        known.next_sequence =
            wrap(sequence.first.wrapping_add((offsets.end - offsets.start) as i32));
        known.leader_epoch = leader_epoch;
        known.written_ms = written_ms;
        known.recent.push(RecentBatch { first_sequence: sequence.first, offsets });
    }

    /// Lets every producer skip forward once, after the log has lost an unknown number of batches.
    /// Retries of the batches that it has are still recognized.
    pub(crate) fn put_in_doubt(&mut self) {
        for known in self.by_id.values_mut() {
            known.leader_epoch = IN_DOUBT;
        }
    }

    /// Notes a stored batch, in a scan of the log from its start.
    pub(crate) fn record_stored(&mut self, sequence: Sequence, header: Header<'_>, now_ms: i64) {
        if sequence.is_numbered() {
            self.record(sequence, header.base_offset()..header.next_offset(), IN_DOUBT, now_ms);
        }
    }

    /// Takes what a scan of the whole log has found, except where this knows of a later batch.
    pub(crate) fn merge_scanned(&mut self, scanned: Self) {
        let end = |producer: &Producer| producer.recent.last().map(|batch| batch.offsets.end);
        for (id, found) in scanned.by_id {
            match self.by_id.get_mut(&id) {
                Some(known) if end(known) > end(&found) => {}
                Some(known) => {
                    let Producer { leader_epoch, written_ms, .. } = *known;
                    *known = Producer { leader_epoch, written_ms, ..found };
                }
                None => drop(self.by_id.insert(id, found)),
            }
        }
    }

    /// Whether this is its producer's last batch, from which a new replica learns the sequence.
    pub(crate) fn is_latest(&self, header: Header<'_>) -> bool {
        let latest = self.by_id.get(&header.producer_id()).and_then(|known| known.recent.last());
        latest.is_some_and(|batch| batch.offsets.start == header.base_offset())
    }

    /// Keeps the producers that have a batch at or after `offset`.
    pub(crate) fn keep_beyond(&mut self, offset: Offset) {
        self.by_id
            .retain(|_, known| known.recent.last().is_some_and(|batch| batch.offsets.end > offset));
    }

    /// Forgets the batches at or after `end`, so that their retries are stored again.
    pub(super) fn truncate(&mut self, end: Offset) {
        self.retain(|_, known| {
            while let Some(batch) = known.recent.pop_if(|batch| batch.offsets.end > end) {
                known.next_sequence = batch.first_sequence;
            }
            !known.recent.is_empty()
        });
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = i64> {
        self.by_id.keys().copied()
    }

    pub(crate) fn last_write(&self, producer: i64) -> Option<LastWrite> {
        let known = self.by_id.get(&producer)?;
        let sequence = wrap(known.next_sequence.wrapping_sub(1));
        Some(LastWrite { epoch: known.epoch, sequence, written_ms: known.written_ms })
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// How many of these producers `durable` does not have.
    pub(super) fn count_new(&self, durable: &Self) -> usize {
        self.by_id.keys().filter(|id| !durable.by_id.contains_key(id)).count()
    }

    pub(crate) fn expire(&mut self, written_before_ms: i64, is_spared: impl Fn(i64) -> bool) {
        self.retain(|id, known| known.written_ms >= written_before_ms || is_spared(id));
    }

    /// Forgets a producer, unless it has a batch at or after `offset`.
    pub(super) fn forget_if_before(&mut self, producer: i64, offset: Offset) {
        let last = self.by_id.get(&producer).and_then(|known| known.recent.last());
        if last.is_some_and(|batch| batch.offsets.end <= offset) {
            self.by_id.remove(&producer);
            self.is_complete = false;
        }
    }

    fn retain(&mut self, mut keep: impl FnMut(i64, &mut Producer) -> bool) {
        let before = self.by_id.len();
        self.by_id.retain(|&id, known| keep(id, known));
        self.is_complete &= self.by_id.len() == before;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequence(epoch: i16, first: i32) -> Sequence {
        Sequence { producer: 7, epoch, first, kind: BatchKind::Plain }
    }

    /// Batches of ten records, the first at offset 0.
    fn after(firsts: impl IntoIterator<Item = i32>) -> Producers {
        let mut producers = Producers::default();
        for (at, first) in (0..).step_by(10).zip(firsts) {
            producers.record(
                sequence(1, first),
                Offset::new(at)..Offset::new(at + 10),
                LeaderEpoch::new(0),
                0,
            );
        }
        producers
    }

    #[test]
    fn last_five_batches_are_duplicates_and_older_ones_are_refused() {
        let producers = after([0, 10, 20, 30, 40, 50]);
        assert_eq!(
            producers.check(sequence(1, 10), 9, None).unwrap(),
            SequenceCheck::Duplicate(Offset::new(10))
        );
        assert_eq!(producers.check(sequence(1, 60), 9, None).unwrap(), SequenceCheck::Next);
        assert!(matches!(producers.check(sequence(1, 0), 9, None), Err(Error::OutOfOrderSequence)));
        assert!(matches!(
            producers.check(sequence(1, 61), 9, None),
            Err(Error::OutOfOrderSequence)
        ));
    }

    #[test]
    fn new_epoch_starts_at_zero_and_fences_the_old() {
        let producers = after([0]);
        assert_eq!(producers.check(sequence(2, 0), 9, None).unwrap(), SequenceCheck::Next);
        assert!(matches!(
            producers.check(sequence(2, 10), 9, None),
            Err(Error::OutOfOrderSequence)
        ));
        assert!(matches!(
            producers.check(sequence(0, 10), 9, None),
            Err(Error::StaleProducerEpoch)
        ));
    }

    #[test]
    fn sequence_wraps_to_zero() {
        assert_eq!(
            after([i32::MAX - 6]).check(sequence(1, 3), 0, None).unwrap(),
            SequenceCheck::Next
        );
    }

    #[test]
    fn lost_window_excuses_one_forward_gap() {
        let (mut producers, loss) = (after([100]), LeaderEpoch::new(1));
        assert!(producers.check(sequence(1, 50), 9, Some(loss)).is_err());
        assert_eq!(producers.check(sequence(1, 150), 9, Some(loss)).unwrap(), SequenceCheck::Skip);
        producers.record(sequence(1, 150), Offset::new(10)..Offset::new(20), loss, 0);
        assert!(producers.check(sequence(1, 200), 9, Some(loss)).is_err());
    }

    #[test]
    fn truncated_batch_is_stored_again() {
        let mut producers = after([0, 10, 20]);
        producers.truncate(Offset::new(10));
        assert_eq!(producers.check(sequence(1, 10), 9, None).unwrap(), SequenceCheck::Next);
    }

    #[test]
    fn producer_in_doubt_may_skip_once_and_its_retry_is_still_known() {
        let (mut producers, offset) = (Producers::default(), Offset::new);
        producers.record(sequence(0, 0), offset(0)..offset(1), LeaderEpoch::new(0), 0);
        producers.put_in_doubt();
        let check = |producers: &Producers, first| producers.check(sequence(0, first), 0, None);
        assert_eq!(check(&producers, 0).unwrap(), SequenceCheck::Duplicate(offset(0)));
        assert_eq!(check(&producers, 5).unwrap(), SequenceCheck::Skip);
        producers.record(sequence(0, 5), offset(1)..offset(2), LeaderEpoch::new(0), 0);
        assert!(matches!(check(&producers, 9), Err(Error::OutOfOrderSequence)));
    }
}
