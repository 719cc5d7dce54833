//! One file of a log: a header, then batches back to back.
//!
//! A position of a segment holds one value for good. A log that is cut or rewritten goes on in a
//! segment with a new id, so replay, caches and readers can never mix two histories.

use bytes::BufMut;
use flushline_records::{Offset, crc};
use serde::{Deserialize, Serialize};

use super::tail::Tail;
use super::{Index, IndexEntry, LogId, Summary};
use crate::disk::align_down;
use crate::format::{self, ENVELOPE_LEN};

const PLACE_LEN: usize = 20;
pub(crate) const SEGMENT_HEADER_LEN: u64 = (ENVELOPE_LEN + PLACE_LEN) as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SegmentId {
    pub(crate) base_offset: Offset,
    /// Random, to tell apart segments that begin at one offset.
    pub(crate) nonce: u32,
}

impl SegmentId {
    pub(crate) fn stem(self) -> String {
        format!("{:020}-{:08x}", self.base_offset.get(), self.nonce)
    }

    pub(crate) fn path(self, directory: &str) -> String {
        format!("{directory}/{}.segment", self.stem())
    }

    pub(crate) fn index_path(self, directory: &str) -> String {
        format!("{directory}/{}.index", self.stem())
    }
}

/// Names a segment among all logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub(crate) log: LogId,
    pub(crate) segment: SegmentId,
}

impl Place {
    fn encode(self) -> [u8; PLACE_LEN] {
        let mut bytes = [0; PLACE_LEN];
        let mut fields = &mut bytes[..];
        fields.put_u64_le(self.log.0);
        fields.put_i64_le(self.segment.base_offset.get());
        fields.put_u32_le(self.segment.nonce);
        bytes
    }

    /// Starts the checksums of this segment's batches and index pages.
    pub(crate) fn seed(self) -> u32 {
        crc::of(&self.encode())
    }

    pub(crate) fn header(self) -> Vec<u8> {
        [&format::SEGMENT.envelope(&self.encode())[..], &self.encode()].concat()
    }
}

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
    /// Direct runs may have left blocks allocated past its end.
    pub(crate) padded: bool,
    pub(crate) index: Index,
    #[serde(skip)]
    pub(crate) tail: Tail,
    /// The file, and its name unless this is zero, are durable up to here.
    #[serde(skip)]
    pub(crate) synced: u64,
    /// The file has blocks up to here.
    #[serde(skip)]
    pub(crate) allocated: u64,
    /// Bytes before this were there at the start, so even those in the tail came from the disk.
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
        batch: &Summary,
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

    /// A write that failed, or may have been torn, spoils all the blocks that it covered.
    pub(crate) fn distrust_tail(&mut self) {
        self.synced = self.synced.min(self.tail_start());
    }

    pub(crate) fn close(&mut self) {
        self.open = false;
        if !self.is_dirty() {
            self.tail = Tail::default();
        }
    }
}
