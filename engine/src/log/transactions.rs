//! A log's transactions: which are open, which were aborted, and whose batches may come next.
//!
//! [`Transactions::record`] is the only way forward, for a leader, a follower and replay alike.
//! A marker is written only for a decision that is durable, and a producer begins a transaction
//! only when every marker of its last one is below the high watermark. So no marker but a
//! producer's last can be above that, or be cut off, and of commits the log remembers only those.

mod repaired;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use flushline_records::Offset;
use flushline_records::batch::{Decision, Header, Transaction};
use serde::{Deserialize, Serialize};

use super::producers::{Role, Sequence, wrap};
use crate::Error;

/// With this many aborted transactions, a log admits no more until some have left it.
const ABORTED_MAX: usize = 1_000_000;

/// A marker is remembered this much longer than its producer's sequence, however short that is:
/// nothing else keeps out a message about its transaction that is still on its way.
const ENDED_KEPT_MS: i64 = 15 * 60 * 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    participants: BTreeMap<i64, Participant>,
    /// The first offset of each open transaction.
    open: BTreeSet<Offset>,
    /// For each participant's last marker, by its offset: where its transaction began.
    last_ended: BTreeMap<Offset, Offset>,
    /// By producer and the offset of the marker: where the transaction began.
    aborted: BTreeMap<(i64, Offset), Offset>,
}

/// A transactional producer, as one log knows it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Participant {
    pub(crate) epoch: i16,
    /// The first offset of its open transaction.
    pub(crate) open: Option<Offset>,
    /// The number of the last transaction that it ended, and the offset of the marker, or -1.
    pub(crate) ended: Option<(i32, Offset)>,
    pub(crate) written_ms: i64,
}

impl Participant {
    fn record(&mut self, sequence: Sequence, at: Offset) {
        self.epoch = self.epoch.max(sequence.epoch);
        match sequence.role {
            Role::Marker(_) => (self.open, self.ended) = (None, Some((sequence.first, at))),
            _ => self.open = self.open.or(Some(at)),
        }
    }

    /// Where a marker says that transaction `number`, or a later one, is over.
    fn end_of(&self, number: i32) -> Option<Offset> {
        let (last, at) = self.ended?;
        (wrap(last.wrapping_sub(number)) < i32::MAX / 2).then_some(at)
    }
}

impl Transactions {
    pub(crate) fn record(&mut self, sequence: Sequence, at: Offset, now_ms: i64) {
        let producer = sequence.producer;
        let participant = self.participants.entry(producer).or_default();
        let before = *participant;
        participant.record(sequence, at);
        participant.written_ms = now_ms;
        self.open.extend(participant.open);

        let Role::Marker(decision) = sequence.role else { return };
        before.ended.map(|(_, earlier)| self.last_ended.remove(&earlier));
        if let Some(first) = before.open {
            self.open.remove(&first);
            self.last_ended.insert(at, first);
            if decision == Decision::Abort {
                self.aborted.insert((producer, at), first);
            }
        }
    }

    pub(crate) fn participants(&self) -> &BTreeMap<i64, Participant> {
        &self.participants
    }

    /// `below`, or the first offset of the earliest transaction that has no marker before it.
    pub(crate) fn stable(&self, below: Offset) -> Offset {
        let ending = self.last_ended.range(below..).map(|(_, first)| first);
        ending.chain(self.open.first()).fold(below, |stable, &first| stable.min(first))
    }

    pub(crate) fn has_aborted(&self) -> bool {
        !self.aborted.is_empty()
    }

    /// Where the aborted transaction began to which `batch` belongs, as data or as its marker.
    pub(crate) fn aborted_from(&self, batch: Header<'_>) -> Option<Offset> {
        let (producer, at) = (batch.producer_id(), batch.base_offset());
        let (_, &first) = self.aborted.range((producer, at)..=(producer, Offset::MAX)).next()?;
        (batch.is_transactional() && first <= at).then_some(first)
    }

    /// No aborted record is left before `offset`.
    pub(super) fn forget_aborted_before(&mut self, offset: Offset) {
        self.aborted.retain(|&(_, marker), _| marker >= offset);
    }

    /// Takes back what happened from `end` on. A transaction that loses its marker is open again.
    pub(super) fn truncate(&mut self, end: Offset) {
        for participant in self.participants.values_mut() {
            participant.open = participant.open.filter(|&first| first < end);
            if let Some((number, at)) = participant.ended.filter(|&(_, at)| at >= end) {
                participant.open = self.last_ended.remove(&at).filter(|&first| first < end);
                // The marker will come again, and those before it must not.
                participant.ended = Some((wrap(number.wrapping_sub(1)), Offset::new(-1)));
            }
        }
        self.aborted.retain(|&(producer, marker), &mut first| {
            if (first..=marker).contains(&end) && first < end {
                self.participants.entry(producer).or_default().open = Some(first);
            }
            marker < end
        });
        self.open = self.participants.values().filter_map(|known| known.open).collect();
    }

    pub(super) fn is_open(&self, producer: i64) -> bool {
        self.participants.get(&producer).is_some_and(|known| known.open.is_some())
    }

    /// Forgets the producers that have been idle for long, and have no transaction open. Returns
    /// each with the offset of its last marker, or -1.
    pub(super) fn expire(&mut self, written_before_ms: i64) -> Vec<(i64, Offset)> {
        let written_before_ms = written_before_ms.saturating_sub(ENDED_KEPT_MS);
        let is_idle =
            |known: &Participant| known.open.is_none() && known.written_ms < written_before_ms;
        let idle = self.participants.iter().filter(|(_, known)| is_idle(known));
        let marker = |known: &Participant| known.ended.map_or(Offset::new(-1), |(_, at)| at);
        let idle: Vec<_> = idle.map(|(&producer, known)| (producer, marker(known))).collect();
        idle.iter().for_each(|&(producer, _)| self.forget(producer));
        idle
    }

    fn forget(&mut self, producer: i64) {
        if let Some((_, at)) = self.participants.remove(&producer).and_then(|known| known.ended) {
            self.last_ended.remove(&at);
        }
    }
}

/// Decides which transactional batches a log takes, by what is durable and what is staged.
#[derive(Default)]
pub(crate) struct Gate {
    /// Participants as their staged batches leave them, with the end of the last of those.
    staged: BTreeMap<i64, (Participant, Offset)>,
    /// Transactions that their coordinator has vouched for, until their marker comes.
    admitted: BTreeMap<i64, Transaction>,
}

impl Gate {
    fn participant(&self, producer: i64, durable: &Transactions) -> Participant {
        let staged = self.staged.get(&producer).map(|(participant, _)| participant);
        staged.or(durable.participants.get(&producer)).copied().unwrap_or_default()
    }

    /// Lets the transaction's batches in, unless its marker has overtaken the coordinator's word.
    pub(crate) fn admit(&mut self, new: Transaction, durable: &Transactions) -> Result<(), Error> {
        let known = self.participant(new.producer(), durable);
        if new.epoch() < known.epoch {
            return Err(Error::StaleProducerEpoch);
        } else if known.end_of(new.number()).is_some() {
            return Err(Error::NotInTransaction);
        } else if durable.aborted.len() >= ABORTED_MAX {
            return Err(Error::TooManyAborted);
        }
        self.admitted.insert(new.producer(), new);
        Ok(())
    }

    /// Whether the producer may write a transactional batch now.
    pub(crate) fn check(
        &self,
        producer: i64,
        epoch: i16,
        durable: &Transactions,
    ) -> Result<(), Error> {
        let known = self.participant(producer, durable);
        let is_admitted = || self.admitted.get(&producer).is_some_and(|it| it.epoch() == epoch);
        if epoch < known.epoch {
            Err(Error::StaleProducerEpoch)
        } else if (known.open.is_some() && epoch == known.epoch) || is_admitted() {
            Ok(())
        } else {
            Err(Error::NotInTransaction)
        }
    }

    /// The offset of the marker that makes `marker` needless. Written again, it could end the
    /// producer's next transaction.
    pub(super) fn earlier(&self, marker: Sequence, durable: &Transactions) -> Option<Offset> {
        self.participant(marker.producer, durable).end_of(marker.first)
    }

    pub(super) fn stage(&mut self, sequence: Sequence, at: Range<Offset>, durable: &Transactions) {
        let mut participant = self.participant(sequence.producer, durable);
        participant.record(sequence, at.start);
        self.staged.insert(sequence.producer, (participant, at.end));
        if participant.open.is_none() {
            self.admitted.remove(&sequence.producer);
        }
    }

    /// The offset after the last transactional batch or marker that is staged.
    pub(crate) fn staged_end(&self) -> Option<Offset> {
        self.staged.values().map(|&(_, end)| end).max()
    }

    /// The batches before `end` are durable, or lost.
    pub(super) fn retire(&mut self, end: Offset) {
        if !self.staged.is_empty() {
            self.staged.retain(|_, &mut (_, staged_end)| staged_end > end);
        }
    }

    /// A log that is cut may never see the markers of what it had admitted.
    pub(super) fn close(&mut self) {
        self.admitted.clear();
    }
}
