//! The durable state of a log, as a checkpoint stores it.
//!
//! In a running store its offsets and segments change only through [`LogState::apply`]: after a
//! round's sync, and again in replay. So a checkpoint plus the rounds after it always gives the
//! state that clients saw.

use bytes::Bytes;
use flushline_records::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::change::{Append, Boundary, Change};
use super::compaction_progress::CompactionProgress;
use super::epochs::LeaderEpochs;
use super::ids::{LogId, SEGMENT_HEADER_LEN, SegmentId};
use super::producers::{BatchKind, Producers};
use super::segment::Segment;
use super::transactions::Transactions;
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
            last.close();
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

    /// `Create` and `Delete` change nothing here: the table of logs applies those.
    pub(crate) fn apply(
        &mut self,
        change: &Change,
        payload: Bytes,
        now_ms: i64,
        index_interval_bytes: u64,
    ) -> Result<(), Discontinuity> {
        match change {
            Change::Create { .. } | Change::Delete => {}
            Change::Append(append) => {
                let segment = self.append(append, now_ms, index_interval_bytes)?;
                segment.tail.extend(append.payload_start, payload);
            }
            Change::DirectWrite(append, _) => {
                let segment = self.append(append, now_ms, index_interval_bytes)?;
                segment.tail.truncate(0);
                segment.tail.extend(append.payload_start, payload);
                (segment.synced, segment.padded) = (append.payload_start, true);
            }
            Change::Epoch { epoch, start, last_loss } => {
                self.epochs.begin(*epoch, *start, *last_loss);
                self.is_repaired = false;
            }
            Change::EpochOf(epoch, offsets) => self.epochs.correct(*epoch, offsets.clone()),
            Change::Start(start) => {
                self.start = self.start.max(*start);
                self.end = self.end.max(*start);
                self.segments.retain(|segment| segment.next_offset > *start);
                self.epochs.forget_before(*start);
                self.transactions.forget_aborted_before(*start);
            }
            Change::Truncate { end, last } => self.truncate(*end, *last),
            Change::Restart(start) => {
                let empty = Self::new(self.id, self.partition, self.topic.clone());
                *self = Self { start: *start, end: *start, ..empty };
            }
            Change::Close(id) => {
                if let Some(segment) = self.segment_mut(*id) {
                    segment.close();
                }
            }
            Change::Replace { old, new } => self.replace(old, new.as_deref()),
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

    pub(crate) fn replace(&mut self, old: &[(SegmentId, u64)], new: Option<&Segment>) {
        let Some(first) = old.first().and_then(|(id, _)| self.find(*id)) else { return };
        let current = self.segments[first..].iter().map(|segment| (segment.id, segment.size));
        if current.take(old.len()).eq(old.iter().copied()) {
            let new = new.filter(|new| new.next_offset > self.start);
            let new = new.map(|new| Segment { synced: new.size, ..new.clone() });
            self.segments.splice(first..first + old.len(), new);
        }
    }

    fn truncate(&mut self, end: Offset, last_end: Option<Boundary>) {
        self.segments.retain(|segment| segment.id.base_offset < end);
        if let Some(last) = self.segments.last_mut() {
            // A checkpoint may be writing the block in which the log will now end. Should that
            // fail, the block has to be in memory still, and due to be written again.
            if last.is_dirty() {
                last.mark_tail_unsynced();
            }
            if let Some(Boundary { position, offset }) = last_end
                && last.next_offset > end
            {
                (last.size, last.next_offset) = (last.size.min(position), offset);
            }
            last.synced = last.synced.min(last.size);
            last.tail.truncate(last.size);
            last.index.unpaged.retain(|entry| entry.position < last.size);
            last.close();
        }
        self.segments.pop_if(|last| last.size <= SEGMENT_HEADER_LEN);
        self.compacted.truncate(end);
        self.end = end;
        self.start = self.start.min(end);
        self.epochs.truncate(end);
        self.producers.truncate(end);
        self.transactions.truncate(end);
    }
}

#[cfg(test)]
mod tests {
    use flushline_records::TopicId;

    use super::*;
    use crate::disk::BLOCK;
    use crate::log::summary::BatchSummary;

    #[test]
    fn block_that_a_checkpoint_may_be_writing_survives_a_truncation_in_memory() {
        let partition = PartitionId::new(TopicId::new(uuid::Uuid::nil()), 0);
        let mut log = LogState::new(LogId(1), partition, "t".into());
        let batch = BatchSummary {
            size: 100,
            gap: 0,
            last_offset_delta: 0,
            max_timestamp: 0,
            sequence: None,
        };
        let segment = SegmentId { base_offset: Offset::ZERO, nonce: 0 };
        let append = Append {
            segment,
            position: 0,
            offset: Offset::ZERO,
            payload_start: 0,
            batches: vec![batch; 2],
        };
        log.apply(&Change::Append(append), vec![7; 244].into(), 0, 1).unwrap();
        log.segments[0].mark_synced(144);

        let end = Offset::new(1);
        let last = Some(Boundary { position: 144, offset: end });
        log.apply(&Change::Truncate { end, last }, Bytes::new(), 0, 1).unwrap();
        assert!(log.segments[0].is_dirty());
        assert_eq!(log.segments[0].tail.copy(0..BLOCK), [7; 144]);
    }
}
