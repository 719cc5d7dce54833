//! A commit round as the journal file holds it: a header, a table of entries, and their payloads.
//!
//! A round is padded to whole blocks, so a torn write of one round cannot harm another.

use bytes::{Buf, BufMut, Bytes};
use flushline_records::crc;
use serde::{Deserialize, Serialize};

use crate::disk::align_up;
use crate::log::Entry;

const MAGIC: [u8; 4] = *b"RND1";
pub(crate) const HEADER_LEN: usize = 40;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct EntryTable {
    pub(crate) wall_ms: i64,
    pub(crate) entries: Vec<Entry>,
}

impl EntryTable {
    /// Each entry with its part of `payloads`, whose length the caller has checked.
    pub(crate) fn with_payloads(
        &self,
        mut payloads: Bytes,
    ) -> impl Iterator<Item = (&Entry, Bytes)> {
        self.entries
            .iter()
            .map(move |entry| (entry, payloads.split_to(entry.change.payload_len() as usize)))
    }
}

/// Where replay begins: the first round that a checkpoint does not include.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ReplayPoint {
    /// Random for each start, and never shown to clients. Header checksums cover it, so neither a
    /// round of an earlier start nor a record that looks like a round can pass for one. The
    /// sequence number does the same for earlier laps of the ring.
    pub(crate) salt: u64,
    pub(crate) sequence: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RoundHeader {
    pub(crate) sequence: u64,
    /// Bit n is set if direct write number n of the previous round failed, and so does not count.
    pub(crate) failed_direct_writes: u64,
    pub(crate) table_len: u32,
    pub(crate) table_checksum: u32,
    pub(crate) payload_len: u32,
    pub(crate) payload_checksum: u32,
}

fn header_checksum(salt: u64, position: u64, fields: &[u8]) -> u32 {
    let seed = crc::of(&[salt.to_le_bytes(), position.to_le_bytes()].concat());
    crc::extend(seed, fields)
}

impl RoundHeader {
    /// The header with which `block` starts, if it was written at `position` under `salt`.
    pub(crate) fn decode(block: &[u8], salt: u64, position: u64) -> Option<Self> {
        let mut fields = block.get(..HEADER_LEN)?.strip_prefix(&MAGIC)?;
        let header = Self {
            sequence: fields.get_u64_le(),
            failed_direct_writes: fields.get_u64_le(),
            table_len: fields.get_u32_le(),
            table_checksum: fields.get_u32_le(),
            payload_len: fields.get_u32_le(),
            payload_checksum: fields.get_u32_le(),
        };
        (fields.get_u32_le() == header_checksum(salt, position, &block[..HEADER_LEN - 4]))
            .then_some(header)
    }

    pub(super) fn encode(self, salt: u64, position: u64, out: &mut [u8]) {
        let mut fields = &mut *out;
        fields.put_slice(&MAGIC);
        fields.put_u64_le(self.sequence);
        fields.put_u64_le(self.failed_direct_writes);
        fields.put_u32_le(self.table_len);
        fields.put_u32_le(self.table_checksum);
        fields.put_u32_le(self.payload_len);
        fields.put_u32_le(self.payload_checksum);
        let checksum = header_checksum(salt, position, &out[..HEADER_LEN - 4]);
        out[HEADER_LEN - 4..HEADER_LEN].copy_from_slice(&checksum.to_le_bytes());
    }

    /// The round's size in the file.
    pub(crate) fn span(self) -> u64 {
        align_up(HEADER_LEN as u64 + u64::from(self.table_len) + u64::from(self.payload_len))
    }
}
