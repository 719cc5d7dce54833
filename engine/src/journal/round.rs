//! A commit round as the journal file holds it: a header, a table of entries, and their payloads.
//!
//! A round is padded to whole blocks, so a torn write of one round cannot harm another.

use bytes::{Buf, BufMut};
use flushline_records::crc;
use serde::{Deserialize, Serialize};

use crate::disk::align_up;
use crate::log::Entry;

const MAGIC: [u8; 4] = *b"RND1";
const LINK_MAGIC: [u8; 4] = *b"LNK1";
pub(crate) const HEADER_LEN: usize = 40;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct EntryTable {
    pub(crate) wall_ms: i64,
    pub(crate) entries: Vec<Entry>,
}

impl EntryTable {
    /// Each entry with the position of its payload among the round's payloads.
    pub(crate) fn with_payload_positions(&self) -> impl Iterator<Item = (&Entry, u64)> {
        self.entries.iter().scan(0, |next: &mut u64, entry| {
            Some((entry, std::mem::replace(next, *next + entry.change.payload_len())))
        })
    }
}

/// Where replay begins: the first round that a checkpoint does not include.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ReplayPoint {
    /// Random for each start, and never shown to clients. Header checksums cover it, so neither a
    /// round of an earlier start nor a record that looks like a round can pass for one. The
    /// sequence number does the same for the earlier use of a recycled file.
    pub(crate) salt: u64,
    pub(crate) sequence: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RoundHeader {
    /// A *link* is the empty round that ends a file, and says that the next file exists.
    pub(crate) is_link: bool,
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
        let (magic, mut fields) = block.get(..HEADER_LEN)?.split_first_chunk()?;
        if ![MAGIC, LINK_MAGIC].contains(magic) {
            return None;
        }
        let header = Self {
            is_link: *magic == LINK_MAGIC,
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
        fields.put_slice(if self.is_link { &LINK_MAGIC } else { &MAGIC });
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
