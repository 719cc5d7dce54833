//! A store's write-ahead journal: one preallocated file, used as a ring of commit rounds.
//!
//! A round is written only after the round before it was synced. So any valid header proves that
//! all rounds with lower sequence numbers were durable. A round's space is reused only after a
//! checkpoint has covered it.

pub(crate) mod file;
mod round;
mod schedule;

use std::cell::Cell;

use bytes::Bytes;
use flushline_records::crc;
pub(crate) use round::{EntryTable, HEADER_LEN, ReplayPoint, RoundHeader};
pub(crate) use schedule::CheckpointSchedule;

use crate::disk::{Aligned, BLOCK, align_up};

/// The file's first block is its envelope; the ring is the rest.
pub(crate) const RING_START: u64 = BLOCK;

/// Assigns each round its position and its header. It does no I/O.
pub(crate) struct Journal {
    capacity: u64,
    /// `head` and `tail` count bytes since the start, across laps. Rounds are added at `head`.
    head: Cell<u64>,
    tail: Cell<u64>,
    next: Cell<ReplayPoint>,
    failed_direct_writes: Cell<u64>,
}

impl Journal {
    pub(crate) fn new(file_bytes: u64) -> Self {
        let (head, tail, next, failed_direct_writes) = Default::default();
        Self { capacity: file_bytes - RING_START, head, tail, next, failed_direct_writes }
    }

    /// Sets the salt of this start, before its first round.
    pub(crate) fn begin(&self, salt: u64) {
        debug_assert_eq!(self.head(), 0, "the salt changes only before the first round");
        self.next.set(ReplayPoint { salt, sequence: 0 });
    }

    /// The salt and sequence number that the next round will have.
    pub(crate) fn next_round(&self) -> ReplayPoint {
        self.next.get()
    }

    pub(crate) fn used(&self) -> u64 {
        self.head() - self.tail.get()
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(crate) fn head(&self) -> u64 {
        self.head.get()
    }

    /// Frees the rounds before `head`, which a durable checkpoint covers.
    pub(crate) fn free_to(&self, head: u64) {
        debug_assert!((self.tail.get()..=self.head()).contains(&head), "checkpoints end in order");
        self.tail.set(head);
    }

    /// The largest round that fits while `spare` bytes stay free. A round never wraps.
    pub(crate) fn room(&self, spare: u64) -> u64 {
        let free = (self.capacity - self.used()).saturating_sub(align_up(spare));
        let before_end = self.capacity - self.head() % self.capacity;
        free.min(before_end).max(free.saturating_sub(before_end))
    }

    /// Has the next round's header say that direct write `number` of the last round failed.
    pub(crate) fn note_failed_direct_write(&self, number: usize) {
        self.failed_direct_writes.update(|failed| failed | 1 << number);
    }

    /// Returns the round's position in the file, and its bytes. `round` has a gap for the header,
    /// then `table_len` bytes of table, then the payloads, and is within [`Self::room`].
    pub(crate) fn admit(&self, mut round: Aligned, table_len: usize) -> (u64, Bytes) {
        let ReplayPoint { salt, sequence } = self.next_round();
        let (table, payloads) = round[HEADER_LEN..].split_at(table_len);
        let header = RoundHeader {
            sequence,
            failed_direct_writes: self.failed_direct_writes.take(),
            table_len: table.len() as u32,
            table_checksum: crc::of(table),
            payload_len: payloads.len() as u32,
            payload_checksum: crc::of(payloads),
        };
        let mut start = self.head();
        if start % self.capacity + header.span() > self.capacity {
            start = start.next_multiple_of(self.capacity);
        }
        let position = RING_START + start % self.capacity;
        self.head.set(start + header.span());
        assert!(self.used() <= self.capacity, "a round would overwrite one that is still needed");
        header.encode(salt, position, &mut round);
        self.next.set(ReplayPoint { salt, sequence: sequence + 1 });
        (position, round.freeze())
    }
}
