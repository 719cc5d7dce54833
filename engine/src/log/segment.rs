//! A stretch of a log: a header, then batches back to back. Its bytes are in its own file, except
//! those that its extents place in shared files.
//!
//! The byte at a position of a segment never changes. A log that is truncated or rewritten
//! continues in a segment with a new id, so replay, caches and readers can never mix two histories.

use flushline_records::Offset;
use serde::{Deserialize, Serialize};

use super::extents::Extents;
use super::ids::{SEGMENT_HEADER_LEN, SegmentId};
use super::index::{Index, IndexEntry};
use super::summary::BatchSummary;
use super::usage::Usage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) id: SegmentId,
    /// Whether appends still go here. Only a log's last segment can be open.
    pub(crate) open: bool,
    pub(crate) next_offset: Offset,
    /// Where the data ends. The file may be longer.
    pub(crate) size: u64,
    pub(crate) batch_bytes_max: u32,
    /// After a truncation, an upper bound.
    pub(crate) max_timestamp: i64,
    pub(crate) opened_ms: i64,
    pub(crate) written_ms: i64,
    /// Direct writes may have left blocks allocated past the end of the data.
    pub(crate) padded: bool,
    pub(crate) index: Index,
    /// A checkpoint stores these after the log's state.
    #[serde(skip)]
    pub(crate) extents: Extents,
    /// The file has blocks up to here.
    #[serde(skip)]
    pub(crate) allocated: u64,
}

impl Segment {
    pub(crate) fn new(id: SegmentId, now_ms: i64) -> Self {
        Self {
            id,
            open: true,
            next_offset: id.base_offset,
            size: SEGMENT_HEADER_LEN,
            batch_bytes_max: 0,
            max_timestamp: -1,
            opened_ms: now_ms,
            written_ms: now_ms,
            padded: false,
            index: Index::default(),
            extents: Extents::default(),
            allocated: 0,
        }
    }

    /// Accounts for one more batch, and gives its offsets.
    pub(crate) fn push(
        &mut self,
        batch: &BatchSummary,
        index_interval_bytes: u64,
    ) -> std::ops::Range<Offset> {
        let (offset, position) = (self.next_offset, self.size);
        self.index.offer(
            IndexEntry { offset, position, timestamp_before: self.max_timestamp },
            index_interval_bytes,
        );
        let offsets = batch.offsets_after(offset);
        self.next_offset = offsets.end;
        self.size += u64::from(batch.size);
        self.batch_bytes_max = self.batch_bytes_max.max(batch.size);
        self.max_timestamp = self.max_timestamp.max(batch.max_timestamp);
        offsets
    }

    /// The time of the newest record. One that claims to be from the future, or has no
    /// timestamp, counts from when it was written.
    pub(crate) fn newest_ms(&self) -> i64 {
        if self.max_timestamp < 0 {
            self.written_ms
        } else {
            self.max_timestamp.min(self.written_ms)
        }
    }

    /// Whether the segment's own file, and its directory entry, are durable.
    pub(crate) fn has_file(&self) -> bool {
        self.extents.has_gap_before(self.size)
    }

    /// Gives up the shared files' bytes from `position` on.
    pub(super) fn release_from(&mut self, position: u64, usage: &mut Usage) {
        self.extents.remove(position..u64::MAX, usage);
    }
}
