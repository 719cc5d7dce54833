//! One file of a log: a header, then batches back to back.
//!
//! The byte at a position of a segment never changes. A log that is truncated or rewritten
//! continues in a segment with a new id, so replay, caches and readers can never mix two histories.

use flushline_records::Offset;
use serde::{Deserialize, Serialize};

use super::ids::{SEGMENT_HEADER_LEN, SegmentId};
use super::index::{Index, IndexEntry};
use super::summary::BatchSummary;
use super::tail::Tail;
use crate::disk::align_down;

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
    #[serde(skip)]
    pub(crate) tail: Tail,
    /// The file is durable up to here. Unless this is zero, so is the file's directory entry.
    #[serde(skip)]
    pub(crate) synced: u64,
    /// The file has blocks up to here.
    #[serde(skip)]
    pub(crate) allocated: u64,
    /// The size at the broker's start. Bytes before this came from the disk, even if they are in
    /// the tail now, so a reader has to check them.
    #[serde(skip)]
    pub(crate) recovered: u64,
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
            tail: Tail::default(),
            synced: 0,
            allocated: 0,
            recovered: 0,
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

    /// Bytes before this are in the file, and will not be written again. The rest is in the tail.
    pub(crate) fn tail_start(&self) -> u64 {
        self.tail.start().unwrap_or(self.size)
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

    pub(crate) fn is_dirty(&self) -> bool {
        self.synced < self.size
    }

    /// Notes that the file is durable up to `position`, and frees the memory that this allows.
    pub(crate) fn mark_synced(&mut self, position: u64) {
        self.synced = position.min(self.size);
        let finished = !self.open && !self.is_dirty();
        self.tail
            .restart_with(if finished { self.size } else { align_down(self.synced) }..self.synced);
    }

    /// Marks the whole tail to be written again. A write that failed, or may have been torn, can
    /// have garbled every block that it covered.
    pub(crate) fn mark_tail_unsynced(&mut self) {
        self.synced = self.synced.min(self.tail_start());
    }

    pub(crate) fn close(&mut self) {
        self.open = false;
        if !self.is_dirty() {
            self.tail = Tail::default();
        }
    }
}
