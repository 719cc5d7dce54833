//! The durable state of a log, as a checkpoint stores it.
//!
//! In a running store its offsets and segments change only through [`LogState::apply`]: after a
//! round's sync, and again in replay. So a checkpoint plus the rounds after it always gives the
//! state that clients saw.

use flushline_records::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::change::{Append, Boundary, Change};
use super::compaction_progress::CompactionProgress;
use super::epochs::LeaderEpochs;
use super::extents::{Address, Extents};
use super::ids::{LogId, SEGMENT_HEADER_LEN, SegmentId};
use super::producers::{BatchKind, Producers};
use super::segment::Segment;
use super::transactions::Transactions;
use super::usage::Usage;
use crate::paths;

/// An append that does not begin where its log ends: something before it is missing.
#[derive(Debug)]
pub(crate) struct Discontinuity;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LogState {
    pub(crate) id: LogId,
    pub(crate) partition: PartitionId,
    pub(crate) topic: String,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) segments: Vec<Segment>,
    pub(crate) epochs: LeaderEpochs,
    pub(crate) producers: Producers,
    pub(crate) transactions: Transactions,
    pub(crate) compacted: CompactionProgress,
    /// A repair has taken records out of the log, and no leader epoch has begun in it since.
    pub(crate) is_repaired: bool,
}

impl LogState {
    pub(crate) fn new(id: LogId, partition: PartitionId, topic: String) -> Self {
        let (segments, epochs, producers, transactions, compacted) = Default::default();
        Self {
            id,
            partition,
            topic,
            start: Offset::ZERO,
            end: Offset::ZERO,
            segments,
            epochs,
            producers,
            transactions,
            compacted,
            is_repaired: false,
        }
    }

    pub(crate) fn into_stored(mut self) -> (Self, Vec<Extents>) {
        let extents = self.segments.iter_mut().map(|it| std::mem::take(&mut it.extents)).collect();
        (self, extents)
    }

    pub(crate) fn name(&self) -> String {
        format!("{}-{}", self.topic.escape_debug(), self.partition.index())
    }

    pub(crate) fn directory(&self) -> String {
        paths::log_directory(&self.topic, self.partition.index(), self.id.0)
    }

    pub(crate) fn open_segment(&self) -> Option<&Segment> {
        self.segments.last().filter(|segment| segment.open)
    }

    pub(crate) fn close_last_segment(&mut self) {
        if let Some(last) = self.segments.last_mut() {
            last.open = false;
        }
    }

    fn find(&self, id: SegmentId) -> Option<usize> {
        let at = self.segments.partition_point(|segment| segment.id.base_offset < id.base_offset);
        self.segments[at..].iter().position(|segment| segment.id == id).map(|later| at + later)
    }

    pub(crate) fn segment(&self, id: SegmentId) -> Option<&Segment> {
        self.find(id).map(|at| &self.segments[at])
    }

    pub(crate) fn segment_mut(&mut self, id: SegmentId) -> Option<&mut Segment> {
        self.find(id).map(|at| &mut self.segments[at])
    }

    /// The first segment with a record at or after `offset`.
    pub(crate) fn segment_from(&self, offset: Offset) -> Option<&Segment> {
        self.segments.get(self.segments.partition_point(|segment| segment.next_offset <= offset))
    }

    pub(crate) fn size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    /// What holds after each change that a running store makes. Replay does not check it: a
    /// damaged journal can say anything.
    pub(super) fn debug_assert_invariants(&self) {
        debug_assert!(self.start <= self.end, "{} starts after its end", self.name());
        if cfg!(debug_assertions)
            && let [.., before, last] = &self.segments[..]
        {
            assert!(!before.open, "only the last segment takes appends");
            assert!(before.id.base_offset <= last.id.base_offset, "segments are out of order");
        }
    }

    /// `payload` is where the journal has the entry's payload. `Create` and `Delete` change nothing
    /// here: the table of logs applies those.
    pub(crate) fn apply(
        &mut self,
        change: &Change,
        payload: Address,
        now_ms: i64,
        index_interval_bytes: u64,
        usage: &mut Usage,
    ) -> Result<(), Discontinuity> {
        match change {
            Change::Create { .. } | Change::Delete => {}
            Change::Append(append) | Change::DirectWrite(append, _) => {
                let segment = self.append(append, now_ms, index_interval_bytes)?;
                let [head, tail] = change.payload_ranges();
                let tail_address = payload.after(head.end.saturating_sub(head.start));
                if let Change::DirectWrite(_, direct) = change {
                    segment.extents.remove(direct.start..append.payload_start, usage);
                    segment.padded = true;
                }
                segment.extents.insert(head, payload, usage);
                segment.extents.insert(tail, tail_address, usage);
            }
            Change::Epoch { epoch, start, last_loss } => {
                self.epochs.begin(*epoch, *start, *last_loss);
                self.is_repaired = false;
            }
            Change::EpochOf(epoch, offsets) => self.epochs.correct(*epoch, offsets.clone()),
            Change::Start(start) => {
                self.start = self.start.max(*start);
                self.end = self.end.max(*start);
                self.drop_segments(|segment| segment.next_offset <= *start, usage);
                self.epochs.forget_before(*start);
                self.transactions.forget_aborted_before(*start);
            }
            Change::Truncate { end, last } => self.truncate(*end, *last, usage),
            Change::Restart(start) => {
                self.drop_segments(|_| true, usage);
                let empty = Self::new(self.id, self.partition, self.topic.clone());
                *self = Self { start: *start, end: *start, ..empty };
            }
            Change::Close(id) => {
                if let Some(segment) = self.segment_mut(*id) {
                    segment.open = false;
                }
            }
            Change::Replace { old, new } => self.replace(old, new.as_deref(), usage),
            Change::Compacted(progress) => {
                self.transactions.forget_aborted_before(progress.clean_end);
                self.compacted = progress.clone();
            }
        }
        Ok(())
    }

    fn append(
        &mut self,
        append: &Append,
        now_ms: i64,
        interval_bytes: u64,
    ) -> Result<&mut Segment, Discontinuity> {
        if append.position == 0 && append.segment.base_offset >= self.end {
            self.close_last_segment();
            self.segments.push(Segment::new(append.segment, now_ms));
        }
        let connects = |segment: &&mut Segment| {
            segment.open
                && (segment.id, segment.size, segment.next_offset)
                    == (append.segment, append.first_batch_position(), append.offset)
        };
        let segment = self.segments.last_mut().filter(connects).ok_or(Discontinuity)?;
        for batch in &append.batches {
            let offsets = segment.push(batch, interval_bytes);
            segment.written_ms = now_ms;
            self.end = offsets.end;
            let Some(sequence) = batch.sequence else { continue };
            if sequence.kind != BatchKind::Plain {
                self.transactions.record(sequence, offsets.start, now_ms);
            }
            if sequence.is_numbered() {
                self.producers.record(sequence, offsets, self.epochs.current(), now_ms);
            }
        }
        Ok(segment)
    }

    pub(super) fn drop_segments(&mut self, is_gone: impl Fn(&Segment) -> bool, usage: &mut Usage) {
        for mut segment in self.segments.extract_if(.., |segment| is_gone(segment)) {
            segment.release_from(0, usage);
        }
    }

    fn replace(&mut self, old: &[(SegmentId, u64)], new: Option<&Segment>, usage: &mut Usage) {
        let Some(first) = old.first().and_then(|(id, _)| self.find(*id)) else { return };
        let current = self.segments[first..].iter().map(|segment| (segment.id, segment.size));
        if current.take(old.len()).eq(old.iter().copied()) {
            let new = new.filter(|new| new.next_offset > self.start);
            for mut segment in self.segments.splice(first..first + old.len(), new.cloned()) {
                segment.release_from(0, usage);
            }
        }
    }

    fn truncate(&mut self, end: Offset, last_end: Option<Boundary>, usage: &mut Usage) {
        self.drop_segments(|segment| segment.id.base_offset >= end, usage);
        if let Some(last) = self.segments.last_mut() {
            if let Some(Boundary { position, offset }) = last_end
                && last.next_offset > end
            {
                (last.size, last.next_offset) = (last.size.min(position), offset);
            }
            last.release_from(last.size, usage);
            last.index.unpaged.retain(|entry| entry.position < last.size);
            last.open = false;
        }
        if let Some(mut empty) = self.segments.pop_if(|last| last.size <= SEGMENT_HEADER_LEN) {
            empty.release_from(0, usage);
        }
        self.compacted.truncate(end);
        self.end = end;
        self.start = self.start.min(end);
        self.epochs.truncate(end);
        self.producers.truncate(end);
        self.transactions.truncate(end);
    }
}
