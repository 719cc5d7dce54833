//! One partition's log: what is durable, and what is staged on top of it. [`LogTable`] holds all
//! logs of a store.
//!
//! Staged work has offsets but no position on disk yet. It reaches [`LogState`] only as a journal
//! entry that has been synced, so a failed round leaves nothing to undo. In every log, start <=
//! durable (`LogState::end`) <= appended.

mod change;
mod compaction_progress;
mod cursors;
mod damage;
mod epochs;
mod extents;
mod garbage;
mod ids;
mod index;
mod notifications;
mod producers;
mod segment;
mod snapshot;
mod staged;
mod state;
pub(crate) mod stored;
mod summary;
mod table;
mod tally;
mod transactions;
mod usage;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use change::{Append, Boundary, Change, DirectWrite, Entry};
pub(crate) use compaction_progress::CompactionProgress;
pub(crate) use cursors::Cursor;
use cursors::Cursors;
use damage::KnownDamage;
pub(crate) use damage::{DamageKind, DamagedRange};
pub(crate) use epochs::LeaderEpochs;
pub(crate) use extents::{Address, Extent, Place};
use flushline_records::batch::Batch;
use flushline_records::{LeaderEpoch, Offset};
pub(crate) use garbage::DeletedLog;
pub(crate) use ids::{LogId, SEGMENT_HEADER_LEN, SegmentId, SegmentKey};
pub(crate) use index::{Index, IndexEntry};
pub use notifications::{Changes, RoundStats};
pub use producers::FirstBatch;
use producers::{BatchKind, SequenceCheck};
pub(crate) use producers::{LastWrite, Producers, Sequence};
pub(crate) use segment::Segment;
pub(crate) use snapshot::StoredLog;
pub(crate) use staged::{Staged, StagedBatch};
pub(crate) use state::LogState;
pub(crate) use summary::BatchSummary;
pub(crate) use table::{LogTable, Moving, Phase};
pub(crate) use transactions::Transactions;
use transactions::TxnVerifier;
pub(crate) use usage::Usage;

use crate::config::LogConfig;
use crate::error::Error;

/// An idle log keeps capacity for this many staged items.
const STAGED_CAPACITY_KEPT: usize = 16;

pub(crate) struct Log {
    pub(crate) state: LogState,
    pub(crate) config: LogConfig,
    pub(crate) status: Status,
    pub(crate) staged: VecDeque<Staged>,
    /// How many staged items have become durable since the log was opened.
    pub(crate) committed: u64,
    /// The next four fields are the end offset, the leader epochs, the producers with staged
    /// batches and the open transactions, as they will be once all staged work is durable.
    pub(crate) appended: Offset,
    pub(crate) epochs: LeaderEpochs,
    producers: Producers,
    pub(crate) verifier: TxnVerifier,
    /// Each batch before this is durable, or has a copy in the tail.
    pub(crate) in_tail: Offset,
    /// Whether the log is in the commit queue.
    pub(crate) is_queued: bool,
    is_due_for_snapshot: bool,
    /// Whether the log may have changed since the table last tallied it.
    is_touched: bool,
    /// The segment to which a round has a direct write in flight.
    pub(crate) direct_write: Option<SegmentId>,
    /// The last direct write failed, so its batches go through the journal next.
    pub(crate) has_direct_write_failed: bool,
    /// What the last append left of a block, if it was a direct write. The next one can then begin
    /// with that block, and leave no gap in the segment's file.
    pub(crate) partial_block: Option<Box<[u8]>>,
    pub(crate) rewrite: Option<Rewrite>,
    pub(crate) cursors: Cursors,
    pub(crate) damage: KnownDamage,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Status {
    Online,
    /// Takes no appends until the truncation is durable.
    Truncating,
    Offline(Arc<str>),
}

/// A compaction pass or a mend that is replacing the log's segments. A log has one at a time.
#[derive(Default)]
pub(crate) struct Rewrite {
    pub(crate) writing: Option<SegmentId>,
    /// The log is being truncated, so what the rewrite knows about the latest records may be wrong.
    pub(crate) is_abandoned: bool,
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

    /// The batch skipped sequence numbers. A producer may do so once after a crash has lost records
    /// that a flush window had acknowledged.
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
            verifier: TxnVerifier::default(),
            in_tail: Offset::ZERO,
            is_queued: false,
            is_due_for_snapshot: false,
            is_touched: false,
            direct_write: None,
            has_direct_write_failed: false,
            partial_block: None,
            rewrite: None,
            cursors: Cursors::default(),
            damage: KnownDamage::default(),
            state,
        }
    }

    pub(crate) fn is_offline(&self) -> bool {
        matches!(self.status, Status::Offline(_))
    }

    /// A damaged log is not compacted: the pass would stop at the damage, and meanwhile keep a mend
    /// from starting.
    pub(crate) fn is_compactable(&self) -> bool {
        self.rewrite.is_none() && self.status == Status::Online && !self.is_damaged()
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
            match self.check_sequence(sequence, header.last_offset_delta())? {
                SequenceCheck::Next => {}
                SequenceCheck::First => admit(self.first_batch(sequence, true))?,
                SequenceCheck::Skip => {
                    admit(self.first_batch(sequence, false))?;
                    appended.skipped_sequence = true;
                }
                SequenceCheck::Duplicate(base_offset) => {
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

    /// `producers` is left at zero: only the store knows that count.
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

    fn check_sequence(
        &mut self,
        sequence: Sequence,
        last_offset_delta: i32,
    ) -> Result<SequenceCheck, Error> {
        let LogState { producers, transactions, .. } = &self.state;
        // The batch may be a retry of one in a hole, which another replica is yet to fill.
        if transactions.are_in_doubt() && self.config.is_replicated && sequence.is_numbered() {
            return Err(Error::UnconfirmedSequence);
        }
        self.producers.adopt(sequence, producers);
        let check = match sequence.kind {
            BatchKind::Plain => {
                return self.producers.check(sequence, last_offset_delta, self.epochs.last_loss());
            }
            BatchKind::Marker(_) => {
                let earlier = self.verifier.duplicate_of(sequence, transactions);
                return Ok(earlier.map_or(SequenceCheck::Next, SequenceCheck::Duplicate));
            }
            // Transactional batches are never acknowledged before they are durable, so a lost flush
            // window excuses no gap.
            _ if sequence.is_numbered() => {
                self.producers.check(sequence, last_offset_delta, None)?
            }
            BatchKind::Transactional => SequenceCheck::Next,
        };
        if matches!(check, SequenceCheck::Next | SequenceCheck::First) {
            self.verifier.check(sequence.producer, sequence.epoch, transactions)?;
        }
        Ok(check)
    }

    fn remember(&mut self, sequence: Sequence, offsets: Range<Offset>, epoch: LeaderEpoch) {
        if sequence.kind != BatchKind::Plain {
            self.verifier.stage(sequence, offsets.clone(), &self.state.transactions);
        }
        if sequence.is_numbered() {
            self.producers.record(sequence, offsets, epoch, 0);
        }
    }

    /// The last stable offset under the high watermark `below`.
    pub(crate) fn stable(&self, below: Offset) -> Offset {
        let mut stable = self.state.transactions.stable(below);
        if stable > self.state.end && self.verifier.staged_end().is_some() {
            let first = self.staged_batches().find(|it| it.batch.header().is_transactional());
            stable = first.map_or(stable, |first| stable.min(first.base_offset));
        }
        stable.max(self.state.start).min(below)
    }

    pub(crate) fn expire_producers(&mut self, written_before_ms: i64) {
        let LogState { producers, transactions, .. } = &mut self.state;
        producers.expire(written_before_ms, |producer| transactions.is_open(producer));
        transactions.expire(written_before_ms);
        // A refused batch leaves a copy of its producer's state among the staged producers.
        self.producers.keep_beyond(self.state.end);
    }

    pub(crate) fn expire_finished_producers(&mut self, now_ms: i64) {
        let LogState { producers, transactions, .. } = &mut self.state;
        for (producer, marker) in transactions.expire(now_ms) {
            producers.forget_if_before(producer, marker);
        }
        self.producers.keep_beyond(self.state.end);
    }

    /// A transactional producer is in `transactions`, and also in `producers` if it has sent
    /// numbered batches. The larger count avoids counting it twice.
    pub(crate) fn producer_count(&self) -> usize {
        let LogState { producers, transactions, .. } = &self.state;
        producers.len().max(transactions.txn_producers().len())
            + self.producers.count_new(producers)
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
        let rewritten = self.rewrite.iter().filter_map(|rewrite| rewrite.writing);
        let written = rewritten.chain(self.direct_write);
        self.state.segments.iter().map(|segment| segment.id).chain(replacements).chain(written)
    }

    pub(crate) fn is_truncation_staged(&self) -> bool {
        self.staged.iter().any(|staged| match staged {
            Staged::Change(change) => {
                matches!(**change, Change::Truncate { .. } | Change::Restart(_))
            }
            Staged::Batch(_) => false,
        })
    }

    /// Drops the first `count` staged items, which [`Self::state`] now includes.
    pub(crate) fn retire(&mut self, count: usize) {
        self.committed += count as u64;
        let changed = matches!(self.staged.front(), Some(Staged::Change(_)));
        let was_truncating = self.status == Status::Truncating && self.is_truncation_staged();
        self.staged.drain(..count.min(self.staged.len()));
        if was_truncating && !self.is_truncation_staged() {
            self.status = Status::Online;
            (self.appended, self.in_tail) = (self.state.end, self.state.end);
            self.epochs.truncate(self.state.end);
            self.verifier.forget_admitted();
        }
        self.verifier.retire(self.state.end);
        self.producers.keep_beyond(self.state.end);
        if self.staged.is_empty() {
            self.staged.shrink_to(STAGED_CAPACITY_KEPT);
            if changed {
                self.forget_staged();
            }
        }
    }

    /// start <= durable <= appended. Checked where a round is applied, and again where a read or an
    /// acknowledgement relies on the offsets. It holds only while the log and its store are online:
    /// going offline drops staged batches that a round in flight may still make durable.
    pub(crate) fn debug_assert_invariants(&self) {
        self.state.debug_assert_invariants();
        debug_assert!(self.state.end <= self.appended, "more is durable than was appended");
    }

    pub(crate) fn forget_staged(&mut self) {
        self.staged.clear();
        (self.appended, self.in_tail) = (self.state.end, self.state.end);
        self.epochs.clone_from(&self.state.epochs);
        self.producers = Producers::default();
        self.verifier.retire(Offset::MAX);
    }
}
