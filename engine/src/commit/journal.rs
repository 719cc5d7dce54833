//! A core's journal: one pre-written file, used as a ring of rounds.
//!
//! A round is a header, a table of entries and their payloads, padded to whole blocks, so no two
//! rounds share a block. It is written only after the one before it was synced: any valid header
//! therefore proves that all rounds with lower sequence numbers were durable.

use bytes::{Buf, BufMut, Bytes};
use flushline_records::crc;
use serde::{Deserialize, Serialize};

use crate::disk::{Aligned, BLOCK, align_up};
use crate::log::{Change, LogId};

const MAGIC: [u8; 4] = *b"RND1";
pub(crate) const HEADER_LEN: usize = 40;

/// The file's first block is its envelope; the ring is the rest.
pub(crate) const RING_START: u64 = BLOCK;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) log: LogId,
    pub(crate) change: Change,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) wall_ms: i64,
    pub(crate) entries: Vec<Entry>,
}

impl Table {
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
pub(crate) struct Mark {
    /// Fresh for each start, and never shown to clients. With the sequence number, which is
    /// fresh for each reuse, it keeps old rounds and look-alike records from passing as new.
    pub(crate) salt: u64,
    pub(crate) sequence: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RoundHeader {
    pub(crate) sequence: u64,
    /// Bit n is set if the previous round's run number n failed, and so does not count.
    pub(crate) failed_runs: u64,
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
            failed_runs: fields.get_u64_le(),
            table_len: fields.get_u32_le(),
            table_checksum: fields.get_u32_le(),
            payload_len: fields.get_u32_le(),
            payload_checksum: fields.get_u32_le(),
        };
        (fields.get_u32_le() == header_checksum(salt, position, &block[..HEADER_LEN - 4]))
            .then_some(header)
    }

    pub(crate) fn encode(self, salt: u64, position: u64, out: &mut [u8]) {
        let mut fields = &mut *out;
        fields.put_slice(&MAGIC);
        fields.put_u64_le(self.sequence);
        fields.put_u64_le(self.failed_runs);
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

/// The writer's view of the ring. `head` and `tail` count bytes since the start, across laps.
pub(crate) struct Journal {
    capacity: u64,
    head: u64,
    tail: u64,
    pub(crate) next: Mark,
    pub(crate) failed_runs: u64,
}

impl Journal {
    pub(crate) fn new(file_bytes: u64, salt: u64) -> Self {
        Self {
            capacity: file_bytes - RING_START,
            head: 0,
            tail: 0,
            next: Mark { salt, sequence: 0 },
            failed_runs: 0,
        }
    }

    pub(crate) fn used(&self) -> u64 {
        self.head - self.tail
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(crate) fn head(&self) -> u64 {
        self.head
    }

    /// A checkpoint has made everything before `head` needless.
    pub(crate) fn free_to(&mut self, head: u64) {
        self.tail = head;
    }

    /// The largest round that fits while `spare` bytes stay free. A round never wraps.
    pub(crate) fn room(&self, spare: u64) -> u64 {
        let free = (self.capacity - self.used()).saturating_sub(align_up(spare));
        let before_end = self.capacity - self.head % self.capacity;
        free.min(before_end).max(free.saturating_sub(before_end))
    }

    /// Gives a round its place and its header. `round` has a gap for the header, then
    /// `table_len` bytes of table, then the payloads, and is within [`Self::room`].
    pub(crate) fn admit(&mut self, mut round: Aligned, table_len: usize) -> (u64, Bytes) {
        let (table, payloads) = round[HEADER_LEN..].split_at(table_len);
        let header = RoundHeader {
            sequence: self.next.sequence,
            failed_runs: std::mem::take(&mut self.failed_runs),
            table_len: table.len() as u32,
            table_checksum: crc::of(table),
            payload_len: payloads.len() as u32,
            payload_checksum: crc::of(payloads),
        };
        if self.head % self.capacity + header.span() > self.capacity {
            self.head = self.head.next_multiple_of(self.capacity);
        }
        let position = RING_START + self.head % self.capacity;
        self.head += header.span();
        assert!(self.used() <= self.capacity, "a round would overwrite one that is still needed");
        header.encode(self.next.salt, position, &mut round);
        self.next.sequence += 1;
        (position, round.freeze())
    }
}
