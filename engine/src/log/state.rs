//! The durable state of a log, and the changes that the journal records for it.
//!
//! [`LogState::apply`] is the only way that it changes: after a round's sync, and again in replay.
//! So a checkpoint plus the rounds after it always gives the state that clients saw.

use std::ops::Range;

use bytes::Bytes;
use flushline_records::batch::{HEADER_LEN, Header};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::producers::{Producers, Role};
use super::{Epochs, SEGMENT_HEADER_LEN, Segment, SegmentId, Sequence, Transactions};
use crate::cleanup::Progress;
use crate::disk::{BLOCK, align_down};
use crate::names;

const SEGMENT_BYTES_MAX: u64 = u32::MAX as u64;

/// One incarnation of one partition's log. Random, so it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct LogId(#[serde(with = "postcard::fixint::le")] pub(crate) u64);

/// The order of these variants is part of the journal's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    Create {
        partition: PartitionId,
        topic: String,
    },
    Delete,
    /// Batches whose bytes are in the journal.
    Append(Append),
    /// Batches whose whole blocks went straight to the segment; the journal has the remainder.
    Run(Append, Run),
    Epoch {
        epoch: LeaderEpoch,
        start: Offset,
        last_loss: Option<LeaderEpoch>,
    },
    /// Records before this offset are gone.
    Start(Offset),
    /// The log ends at `end`. `last` is the new size and next offset of the segment that is cut.
    Truncate {
        end: Offset,
        last: Option<(u64, Offset)>,
    },
    /// The segment takes no more appends.
    Close(SegmentId),
    /// Adjacent segments give way to one that is already durable, if they still have these sizes.
    Replace {
        old: Vec<(SegmentId, u64)>,
        new: Option<Box<Segment>>,
    },
    /// A compaction pass has ended.
    Compacted(Progress),
    /// The log forgets all that it had, and goes on at this offset.
    Restart(Offset),
    /// Mended batches have shown that these offsets lie in this epoch.
    EpochOf(LeaderEpoch, Range<Offset>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub(crate) segment: SegmentId,
    /// The segment's size before; zero opens it, and its header comes first.
    pub(crate) position: u64,
    /// The segment's next offset before.
    pub(crate) offset: Offset,
    /// The entry's payload is the segment's bytes from here to the end of the last batch. That
    /// is before `position` if it repeats the partial block, and after it behind a run.
    pub(crate) payload_start: u64,
    pub(crate) batches: Vec<Summary>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The run covers the segment from here to the payload.
    pub(crate) start: u64,
    /// Of the bytes before the first batch, followed by each batch's stored checksum.
    pub(crate) checksum: u32,
}

/// All that replay needs of a batch, so that it never has to read a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) size: u32,
    /// Unused offsets between the previous batch and this one.
    pub(crate) gap: u64,
    pub(crate) last_offset_delta: u32,
    pub(crate) max_timestamp: i64,
    pub(crate) sequence: Option<Sequence>,
}

impl Summary {
    /// It leaves the sequence out.
    pub(crate) fn of(header: Header<'_>, gap: i64) -> Self {
        Self {
            size: header.size() as u32,
            gap: gap as u64,
            last_offset_delta: header.last_offset_delta() as u32,
            max_timestamp: header.max_timestamp(),
            sequence: None,
        }
    }

    pub(crate) fn offsets_after(&self, previous_end: Offset) -> Range<Offset> {
        let base = previous_end + self.gap as i64;
        base..base + (i64::from(self.last_offset_delta) + 1)
    }
}

impl Append {
    pub(crate) fn first_batch_position(&self) -> u64 {
        self.position.max(SEGMENT_HEADER_LEN)
    }

    pub(crate) fn end(&self) -> u64 {
        let sizes: u64 = self.batches.iter().map(|batch| u64::from(batch.size)).sum();
        self.first_batch_position().saturating_add(sizes)
    }
}

impl Change {
    pub(crate) fn append(&self) -> Option<&Append> {
        match self {
            Self::Append(append) | Self::Run(append, _) => Some(append),
            _ => None,
        }
    }

    /// Whether its positions are such as a writer produces. Replay relies on that.
    pub(crate) fn is_sane(&self) -> bool {
        if let Self::Replace { new: Some(new), .. } = self {
            let within = |position| (SEGMENT_HEADER_LEN..new.size).contains(&position);
            let indexed = u64::from(new.index.pages) * HEADER_LEN as u64 <= new.size
                && new.index.loose.iter().all(|entry| within(entry.position));
            return !new.open
                && new.size <= SEGMENT_BYTES_MAX
                && within(SEGMENT_HEADER_LEN)
                && indexed;
        }
        let Some(append) = self.append() else { return true };
        let placed = match self {
            Self::Run(_, run) => {
                run.start % BLOCK == 0
                    && run.start <= append.position.min(append.payload_start)
                    && append.payload_start == align_down(append.end())
            }
            _ => [append.position, align_down(append.position)].contains(&append.payload_start),
        };
        let sized = append
            .batches
            .iter()
            .all(|batch| batch.size as usize >= HEADER_LEN && batch.gap <= i64::MAX as u64);
        placed
            && sized
            && append.end() <= SEGMENT_BYTES_MAX
            && (append.position == 0 || append.position > SEGMENT_HEADER_LEN)
    }

    pub(crate) fn payload_len(&self) -> u64 {
        self.append().map_or(0, |append| append.end().saturating_sub(append.payload_start))
    }
}

/// An append that does not begin where its log ends: something before it is missing.
#[derive(Debug)]
pub(crate) struct Disconnected;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LogState {
    pub(crate) id: LogId,
    pub(crate) partition: PartitionId,
    pub(crate) topic: String,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) segments: Vec<Segment>,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
    pub(crate) transactions: Transactions,
    pub(crate) compacted: Progress,
    /// A repair has given up records of it, and no leader epoch has begun in it since.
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
        names::log_directory(&self.topic, self.partition.index(), self.id.0)
    }

    pub(crate) fn open_segment(&self) -> Option<&Segment> {
        self.segments.last().filter(|segment| segment.open)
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

    /// Creating and deleting are the store's business, and change nothing here.
    pub(crate) fn apply(
        &mut self,
        change: &Change,
        payload: Bytes,
        now_ms: i64,
        index_interval_bytes: u64,
    ) -> Result<(), Disconnected> {
        match change {
            Change::Create { .. } | Change::Delete => {}
            Change::Append(append) => {
                let segment = self.append(append, now_ms, index_interval_bytes)?;
                segment.tail.extend(append.payload_start, payload);
            }
            Change::Run(append, _) => {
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
            Change::Close(id) => self.segment_mut(*id).into_iter().for_each(Segment::close),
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
    ) -> Result<&mut Segment, Disconnected> {
        if append.position == 0 && append.segment.base_offset >= self.end {
            self.segments.last_mut().map(Segment::close);
            self.segments.push(Segment::new(append.segment, now_ms));
        }
        let connects = |segment: &&mut Segment| {
            segment.open
                && (segment.id, segment.size, segment.next_offset)
                    == (append.segment, append.first_batch_position(), append.offset)
        };
        let segment = self.segments.last_mut().filter(connects).ok_or(Disconnected)?;
        for batch in &append.batches {
            let offsets = segment.push(batch, interval_bytes);
            segment.written_ms = now_ms;
            self.end = offsets.end;
            let Some(sequence) = batch.sequence else { continue };
            if sequence.role != Role::Plain {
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

    fn truncate(&mut self, end: Offset, cut: Option<(u64, Offset)>) {
        self.segments.retain(|segment| segment.id.base_offset < end);
        if let Some(last) = self.segments.last_mut() {
            // A checkpoint may be writing the block in which the log will now end. Should that
            // fail, the block has to be in memory still, and due to be written again.
            if last.is_dirty() {
                last.distrust_tail();
            }
            if let Some((size, next_offset)) = cut.filter(|_| last.next_offset > end) {
                (last.size, last.next_offset) = (last.size.min(size), next_offset);
            }
            last.synced = last.synced.min(last.size);
            last.tail.truncate(last.size);
            last.index.loose.retain(|entry| entry.position < last.size);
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

    #[test]
    fn block_that_a_checkpoint_may_be_writing_survives_a_truncation_in_memory() {
        let partition = PartitionId::new(TopicId::new(uuid::Uuid::nil()), 0);
        let mut log = LogState::new(LogId(1), partition, "t".into());
        let batch =
            Summary { size: 100, gap: 0, last_offset_delta: 0, max_timestamp: 0, sequence: None };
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
        log.apply(&Change::Truncate { end, last: Some((144, end)) }, Bytes::new(), 0, 1).unwrap();
        assert!(log.segments[0].is_dirty());
        assert_eq!(log.segments[0].tail.copy(0..BLOCK), [7; 144]);
    }
}
