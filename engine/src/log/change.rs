//! The changes that the journal records for a log.
//!
//! Postcard stores fields and variants by position, so their order here is part of the format.

use std::ops::Range;

use flushline_records::batch::HEADER_LEN;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::compaction_progress::CompactionProgress;
use super::ids::{LogId, SEGMENT_HEADER_LEN, SegmentId};
use super::segment::Segment;
use super::summary::BatchSummary;
use crate::disk::{BLOCK, align_down, align_up};

const SEGMENT_BYTES_MAX: u64 = u32::MAX as u64;

/// One journal entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) log: LogId,
    pub(crate) change: Change,
}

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
    DirectWrite(Append, DirectWrite),
    Epoch {
        epoch: LeaderEpoch,
        start: Offset,
        last_loss: Option<LeaderEpoch>,
    },
    /// Records before this offset are gone.
    Start(Offset),
    /// The log ends at `end`. `last` is the new end of the segment that loses batches, if one does.
    Truncate {
        end: Offset,
        last: Option<Boundary>,
    },
    /// The segment takes no more appends.
    Close(SegmentId),
    /// Adjacent segments are replaced by one that is already durable. The change is ignored unless
    /// they still have these sizes.
    Replace {
        old: Vec<(SegmentId, u64)>,
        new: Option<Box<Segment>>,
    },
    /// A compaction pass has ended.
    Compacted(CompactionProgress),
    /// The log is emptied, and continues at this offset.
    Restart(Offset),
    /// Mended batches have shown that these offsets lie in this epoch.
    EpochOf(LeaderEpoch, Range<Offset>),
}

/// A point between two batches of a segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Boundary {
    pub(crate) position: u64,
    /// No batch before `position` has this offset or a later one.
    pub(crate) offset: Offset,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub(crate) segment: SegmentId,
    /// The segment's size before the append. Zero opens the segment, whose header then comes first.
    pub(crate) position: u64,
    /// The segment's next offset before the append.
    pub(crate) offset: Offset,
    /// The entry's payload ends with the segment's bytes from here to the end of the last batch.
    /// This is after `position` for a direct write. Only format 1 has it before `position`, to
    /// repeat a partial block.
    pub(crate) payload_start: u64,
    pub(crate) batches: Vec<BatchSummary>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct DirectWrite {
    /// The direct write covers the segment from here to `Append::payload_start`. If this is after
    /// `Append::position`, the payload begins with the bytes between.
    pub(crate) start: u64,
    /// The checksum of the bytes before the first batch that it covers, followed by each batch's
    /// stored checksum.
    pub(crate) checksum: u32,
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
            Self::Append(append) | Self::DirectWrite(append, _) => Some(append),
            _ => None,
        }
    }

    /// Whether the change has positions and sizes that a commit can produce. Replay refuses any
    /// other, and relies on that when it applies the change.
    pub(crate) fn is_sane(&self) -> bool {
        if let Self::Replace { new: Some(new), .. } = self {
            let within = |position| (SEGMENT_HEADER_LEN..new.size).contains(&position);
            let indexed = u64::from(new.index.pages) * HEADER_LEN as u64 <= new.size
                && new.index.unpaged.iter().all(|entry| within(entry.position));
            return !new.open
                && new.size <= SEGMENT_BYTES_MAX
                && within(SEGMENT_HEADER_LEN)
                && indexed;
        }
        let Some(append) = self.append() else { return true };
        let placed = match self {
            Self::DirectWrite(_, direct) => {
                direct.start % BLOCK == 0
                    && direct.start <= align_up(append.position.min(SEGMENT_BYTES_MAX))
                    && direct.start <= append.payload_start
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

    /// The two ranges of the segment that the entry's payload holds. Either may be empty.
    pub(crate) fn payload_ranges(&self) -> [Range<u64>; 2] {
        match self {
            Self::Append(append) => [0..0, append.payload_start..append.end()],
            Self::DirectWrite(append, direct) => {
                [append.position..direct.start, append.payload_start..append.end()]
            }
            _ => [0..0, 0..0],
        }
    }

    pub(crate) fn payload_len(&self) -> u64 {
        let [head, tail] = self.payload_ranges().map(|range| range.end.saturating_sub(range.start));
        head.saturating_add(tail)
    }
}
