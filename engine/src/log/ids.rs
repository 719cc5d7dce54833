//! The ids of logs and segments. They name the files and seed the checksums, so an id is never
//! used twice.

use bytes::BufMut;
use flushline_records::{Offset, crc};
use serde::{Deserialize, Serialize};

use crate::format::{self, ENVELOPE_LEN};

const KEY_LEN: usize = 20;
pub(crate) const SEGMENT_HEADER_LEN: u64 = (ENVELOPE_LEN + KEY_LEN) as u64;

/// One incarnation of one partition's log. Random, so it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct LogId(#[serde(with = "postcard::fixint::le")] pub(crate) u64);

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

/// Identifies a segment among those of all logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentKey {
    pub(crate) log: LogId,
    pub(crate) segment: SegmentId,
}

impl SegmentKey {
    fn encode(self) -> [u8; KEY_LEN] {
        let mut bytes = [0; KEY_LEN];
        let mut fields = &mut bytes[..];
        fields.put_u64_le(self.log.0);
        fields.put_i64_le(self.segment.base_offset.get());
        fields.put_u32_le(self.segment.nonce);
        bytes
    }

    /// The seed of the checksums of this segment's batches and index pages.
    pub(crate) fn seed(self) -> u32 {
        crc::of(&self.encode())
    }

    pub(crate) fn header(self) -> Vec<u8> {
        [&format::SEGMENT.envelope(&self.encode())[..], &self.encode()].concat()
    }
}
