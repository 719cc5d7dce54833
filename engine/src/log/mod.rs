//! One partition's log: what is durable, and what is staged on top of it.
//!
//! Staged work has offsets but no place on disk yet. It reaches [`LogState`] only as a journal
//! entry that has been synced, so a failed round leaves nothing to undo.

mod epochs;
mod index;
mod producers;
mod segment;
mod state;
pub(crate) mod stored;
mod tail;
mod transactions;
mod writer;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use epochs::Epochs;
use flushline_records::batch::Batch;
use flushline_records::{LeaderEpoch, Offset};
pub(crate) use index::{Index, IndexEntry};
pub(crate) use producers::Sequence;
use producers::{Producers, Role, Verdict};
pub(crate) use segment::{Place, SEGMENT_HEADER_LEN, Segment, SegmentId};
pub(crate) use state::{Append, Change, Disconnected, LogId, LogState, Run, Summary};
use transactions::Gate;
pub(crate) use transactions::Transactions;
pub(crate) use writer::SegmentWriter;

use crate::read::{Cursors, Flaws};
use crate::{Error, FirstBatch, LogConfig};

/// Room for this many staged items stays with an idle log.
const STAGED_CAPACITY_KEPT: usize = 16;

pub(crate) struct Log {
    pub(crate) state: LogState,
    pub(crate) config: LogConfig,
    pub(crate) status: Status,
    pub(crate) staged: VecDeque<Staged>,
    /// How many staged items have become durable since the log was opened.
    pub(crate) committed: u64,
    /// The end, epochs and changed producers, as they will be once all that is staged is durable.
    pub(crate) appended: Offset,
    pub(crate) epochs: Epochs,
    producers: Producers,
    pub(crate) gate: Gate,
    /// Whether the log is in the store's queue for a round.
    pub(crate) queued: bool,
    /// The last cut since which the journal holds a copy of the log's partial block.
    pub(crate) copied_since_cut: Option<u64>,
    /// The segment to which a direct run is in flight.
    pub(crate) running: Option<SegmentId>,
    /// Set by a failed run: its batches go through the journal next.
    pub(crate) run_failed: bool,
    /// Its latest append was large enough for a run, and went through the journal.
    pub(crate) run_held_back: bool,
    pub(crate) compacting: Option<Compacting>,
    pub(crate) cursors: Cursors,
    pub(crate) flaws: Flaws,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Status {
    Online,
    /// Takes no appends until the cut is durable.
    Truncating,
    Offline(Arc<str>),
}

/// A compaction pass or a mend that is under way. A log has one at a time.
#[derive(Default)]
pub(crate) struct Compacting {
    pub(crate) writing: Option<SegmentId>,
    /// The log is being cut, so the records that the pass takes for the latest may be going.
    pub(crate) abandoned: bool,
}

pub(crate) enum Staged {
    Batch(StagedBatch),
    Change(Box<Change>),
}

pub(crate) struct StagedBatch {
    pub(crate) batch: Batch,
    pub(crate) base_offset: Offset,
    pub(crate) epoch: LeaderEpoch,
}

impl StagedBatch {
    pub(crate) fn next_offset(&self) -> Offset {
        self.base_offset + (i64::from(self.batch.header().last_offset_delta()) + 1)
    }

    pub(crate) fn summary(&self, previous_end: Offset) -> Summary {
        let summary = Summary::of(self.batch.header(), self.base_offset - previous_end);
        Summary { sequence: Sequence::of(&self.batch), ..summary }
    }
}

/// Where an append landed. It may be acknowledged once the durable offset reaches `next_offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    base_offset: Offset,
    next_offset: Offset,
    duplicate: bool,
    skipped_sequence: bool,
}

impl Appended {
    pub fn base_offset(self) -> Offset {
        self.base_offset
    }

    pub fn next_offset(self) -> Offset {
        self.next_offset
    }

    /// The log had this batch already, at these offsets.
    pub fn is_duplicate(self) -> bool {
        self.duplicate
    }

    /// The producer used the one forward gap that it is allowed after a lost window.
    pub fn skipped_sequence(self) -> bool {
        self.skipped_sequence
    }
}

impl Log {
    pub(crate) fn new(state: LogState) -> Self {
        Self {
            config: LogConfig::default(),
            status: Status::Online,
            staged: VecDeque::new(),
            committed: 0,
            appended: state.end,
            epochs: state.epochs.clone(),
            producers: Producers::default(),
            gate: Gate::default(),
            queued: false,
            copied_since_cut: None,
            running: None,
            run_failed: false,
            run_held_back: false,
            compacting: None,
            cursors: Cursors::default(),
            flaws: Flaws::default(),
            state,
        }
    }

    /// A new log is in the queue too, and needs no file until it has a record.
    pub(crate) fn has_queued_records(&self) -> bool {
        self.queued && self.appended > self.state.end
    }

    pub(crate) fn is_offline(&self) -> bool {
        matches!(self.status, Status::Offline(_))
    }

    pub(crate) fn unless_offline(&mut self) -> Result<&mut Self, Error> {
        match &self.status {
            Status::Offline(cause) => Err(Error::Offline(Arc::clone(cause))),
            _ => Ok(self),
        }
    }

    pub(crate) fn check_not_truncating(&self) -> Result<(), Error> {
        match self.status {
            Status::Truncating => Err(Error::Io("the log is being truncated".into())),
            _ => Ok(()),
        }
    }

    pub(crate) fn append(
        &mut self,
        batch: Batch,
        admit: impl FnOnce(FirstBatch) -> Result<(), Error>,
    ) -> Result<Appended, Error> {
        self.check_not_truncating()?;
        let header = batch.header();
        let (base_offset, epoch) = (self.appended, self.epochs.current());
        let records = i64::from(header.last_offset_delta()) + 1;
        let mut appended = Appended {
            base_offset,
            next_offset: base_offset + records,
            duplicate: false,
            skipped_sequence: false,
        };
        if let Some(sequence) = Sequence::of(&batch) {
            match self.judge(sequence, header.last_offset_delta())? {
                Verdict::Next => {}
                Verdict::First => admit(self.first_batch(sequence, true))?,
                Verdict::Skip => {
                    admit(self.first_batch(sequence, false))?;
                    appended.skipped_sequence = true;
                }
                Verdict::Duplicate(base_offset) => {
                    let next_offset = base_offset + records;
                    return Ok(Appended { base_offset, next_offset, duplicate: true, ..appended });
                }
            }
            self.remember(sequence, base_offset..appended.next_offset, epoch);
        }
        self.appended = appended.next_offset;
        self.staged.push_back(Staged::Batch(StagedBatch { batch, base_offset, epoch }));
        Ok(appended)
    }

    /// The store fills in the count of producers.
    fn first_batch(&self, sequence: Sequence, is_new: bool) -> FirstBatch {
        let LogState { producers, start, end, .. } = &self.state;
        let is_complete = *end == Offset::ZERO || (producers.is_complete && *start == Offset::ZERO);
        FirstBatch {
            producer: sequence.producer,
            epoch: sequence.epoch,
            sequence: sequence.first,
            is_new,
            is_first_ever: is_new && is_complete && self.epochs.last_loss().is_none(),
            producers: 0,
        }
    }

    /// Stages a leader's batch at its own offsets and epoch.
    pub(crate) fn replicate(&mut self, batch: Batch) -> Result<(), Error> {
        self.check_not_truncating()?;
        let header = batch.header();
        let (base_offset, epoch) = (header.base_offset(), header.leader_epoch());
        if base_offset < self.appended || header.next_offset() == Offset::MAX {
            return Err(Error::OffsetOutOfRange);
        }
        if self.epochs.begin(epoch, base_offset, None) {
            let change = Change::Epoch { epoch, start: base_offset, last_loss: None };
            self.staged.push_back(Staged::Change(Box::new(change)));
        } else if self.epochs.current() != epoch {
            return Err(Error::OffsetOutOfRange);
        }
        // A gap is where compaction or a repair took batches that this copy never saw.
        self.state.producers.is_complete &= base_offset == self.appended;
        if let Some(sequence) = Sequence::of(&batch) {
            self.producers.adopt(sequence, &self.state.producers);
            self.remember(sequence, base_offset..header.next_offset(), epoch);
        }
        self.appended = header.next_offset();
        self.staged.push_back(Staged::Batch(StagedBatch { batch, base_offset, epoch }));
        Ok(())
    }

    fn judge(&mut self, sequence: Sequence, last_offset_delta: i32) -> Result<Verdict, Error> {
        let LogState { producers, transactions, .. } = &self.state;
        self.producers.adopt(sequence, producers);
        let verdict = match sequence.role {
            Role::Plain => {
                return self.producers.check(sequence, last_offset_delta, self.epochs.last_loss());
            }
            Role::Marker(_) => {
                let earlier = self.gate.earlier(sequence, transactions);
                return Ok(earlier.map_or(Verdict::Next, Verdict::Duplicate));
            }
            // No flush window has acknowledged these, so no loss excuses a gap.
            _ if sequence.is_numbered() => {
                self.producers.check(sequence, last_offset_delta, None)?
            }
            Role::Transactional => Verdict::Next,
        };
        if matches!(verdict, Verdict::Next | Verdict::First) {
            self.gate.check(sequence.producer, sequence.epoch, transactions)?;
        }
        Ok(verdict)
    }

    fn remember(&mut self, sequence: Sequence, offsets: Range<Offset>, epoch: LeaderEpoch) {
        if sequence.role != Role::Plain {
            self.gate.stage(sequence, offsets.clone(), &self.state.transactions);
        }
        if sequence.is_numbered() {
            self.producers.record(sequence, offsets, epoch, 0);
        }
    }

    /// The last stable offset under the high watermark `below`.
    pub(crate) fn stable(&self, below: Offset) -> Offset {
        let mut stable = self.state.transactions.stable(below);
        if stable > self.state.end && self.gate.staged_end().is_some() {
            let first = self.staged_batches().find(|it| it.batch.header().is_transactional());
            stable = first.map_or(stable, |first| stable.min(first.base_offset));
        }
        stable.max(self.state.start).min(below)
    }

    pub(crate) fn expire_producers(&mut self, written_before_ms: i64) {
        let LogState { producers, transactions, .. } = &mut self.state;
        producers.expire(written_before_ms, |producer| transactions.is_open(producer));
        transactions.expire(written_before_ms);
        // A batch that was refused leaves a copy of its producer here.
        self.producers.keep_beyond(self.state.end);
    }

    pub(crate) fn expire_finished_producers(&mut self, now_ms: i64) {
        let LogState { producers, transactions, .. } = &mut self.state;
        for (producer, marker) in transactions.expire(now_ms) {
            producers.forget_if_before(producer, marker);
        }
        self.producers.keep_beyond(self.state.end);
    }

    /// A transactional producer is among both the producers and the participants, or only the latter.
    pub(crate) fn producer_count(&self) -> usize {
        let LogState { producers, transactions, .. } = &self.state;
        producers.len().max(transactions.participants().len()) + self.producers.count_new(producers)
    }

    pub(crate) fn staged_batches(&self) -> impl Iterator<Item = &StagedBatch> {
        self.staged.iter().filter_map(|staged| match staged {
            Staged::Batch(batch) => Some(batch),
            Staged::Change(_) => None,
        })
    }

    /// The segments whose files must stay: the log's own, and those on their way to becoming so.
    pub(crate) fn needed_segments(&self) -> impl Iterator<Item = SegmentId> {
        let replacements = self.staged.iter().filter_map(|staged| match staged {
            Staged::Change(change) if let Change::Replace { new, .. } = &**change => {
                Some(new.as_ref()?.id)
            }
            _ => None,
        });
        let written = self.compacting.iter().filter_map(|pass| pass.writing).chain(self.running);
        self.state.segments.iter().map(|segment| segment.id).chain(replacements).chain(written)
    }

    pub(crate) fn is_cut_staged(&self) -> bool {
        self.staged.iter().any(|staged| matches!(staged, Staged::Change(change) if matches!(**change, Change::Truncate { .. } | Change::Restart(_))))
    }

    /// Lets go of the first `count` staged items, which [`Self::state`] now includes.
    pub(crate) fn retire(&mut self, count: usize) {
        self.committed += count as u64;
        let changed = matches!(self.staged.front(), Some(Staged::Change(_)));
        let cutting = self.status == Status::Truncating && self.is_cut_staged();
        self.staged.drain(..count.min(self.staged.len()));
        if cutting && !self.is_cut_staged() {
            self.status = Status::Online;
            self.appended = self.state.end;
            self.epochs.truncate(self.state.end);
            self.gate.close();
        }
        self.gate.retire(self.state.end);
        self.producers.keep_beyond(self.state.end);
        if self.staged.is_empty() {
            self.staged.shrink_to(STAGED_CAPACITY_KEPT);
            if changed {
                self.forget_staged();
            }
        }
    }

    pub(crate) fn forget_staged(&mut self) {
        self.staged.clear();
        self.appended = self.state.end;
        self.epochs.clone_from(&self.state.epochs);
        self.producers = Producers::default();
        self.gate.retire(Offset::MAX);
    }
}
