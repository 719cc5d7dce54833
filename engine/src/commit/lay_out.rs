//! Copies a round's batches into the buffers that go to the disk. No I/O.
//!
//! Appends are sorted by partition, so that the mover finds neighbouring partitions' bytes side by
//! side, and gets them with one read.

use std::ops::Range;

use bytes::Bytes;
use flushline_records::{PartitionId, crc};

use super::Committer;
use crate::disk::{Aligned, align_down, align_up};
use crate::format;
use crate::journal::{AdmittedRound, EntryTable, HEADER_LEN};
use crate::log::{Append, Change, DirectWrite, Entry, Log, SegmentKey, Staged, StagedBatch};

/// One entry of a round.
pub(super) struct Item {
    /// `None` for a creation, a deletion or a new log start, which come first.
    pub(super) staged_in: Option<PartitionId>,
    pub(super) entry: Entry,
    /// How many of its log's staged items it stands for.
    pub(super) taken: usize,
    pub(super) direct_write: Option<Box<PlannedWrite>>,
}

pub(super) struct Plan {
    pub(super) table: EntryTable,
    /// [`Item::taken`] for each entry.
    pub(super) taken: Vec<usize>,
    pub(super) direct_writes: Vec<PlannedWrite>,
    pub(super) round: AdmittedRound,
    /// Some log in the round has staged more than the round takes.
    pub(super) is_partial: bool,
}

pub(super) struct PlannedWrite {
    pub(super) key: SegmentKey,
    pub(super) entry: DirectWrite,
    /// Whether the segment's file, or its directory entry, may not be on the disk yet.
    pub(super) is_new: bool,
    pub(super) allocate: Option<Range<u64>>,
    /// The segment's bytes from `base`, a block boundary, to the end of the last batch. Those before
    /// both `entry.start` and the append are zeros.
    bytes: Bytes,
    base: u64,
}

impl PlannedWrite {
    /// Lays out `append`, whose batches begin at staged item `first`.
    pub(super) fn of(log: &Log, first: usize, append: &Append) -> Self {
        let key = SegmentKey { log: log.state.id, segment: append.segment };
        let (base, end) = (align_down(append.position), append.end());
        let mut bytes = Aligned::with_capacity((end - base) as usize);
        let mut start = base;
        match &log.partial_block {
            _ if append.position == 0 => bytes.extend(&key.header()),
            Some(partial_block) => bytes.extend(partial_block),
            None => start = align_up(append.position),
        }
        let mut checksum = crc::of(&bytes);
        bytes.extend_with_zeros((append.first_batch_position() - base) as usize - bytes.len());
        let seed = key.seed();
        for staged in batches_from(log, first).take(append.batches.len()) {
            let stored = staged.store(seed, base + bytes.len() as u64, &mut bytes);
            checksum = crc::extend(checksum, &stored.to_le_bytes());
        }
        let is_new = !log.state.segment(append.segment).is_some_and(|it| it.has_file());
        let bytes = bytes.freeze().slice(..(end - base) as usize);
        Self { key, entry: DirectWrite { start, checksum }, is_new, allocate: None, bytes, base }
    }

    pub(super) fn end(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    /// The segment's bytes in `range`.
    pub(super) fn slice(&self, Range { start, end }: Range<u64>) -> Bytes {
        self.bytes.slice((start - self.base) as usize..(end.max(start) - self.base) as usize)
    }
}

impl Committer {
    /// The round that ends the journal's present file.
    pub(super) fn lay_out_link(&self) -> Plan {
        let (table, mut round) = (EntryTable::default(), Aligned::with_capacity(HEADER_LEN));
        let encoded = format::encode(&table);
        round.extend_with_zeros(HEADER_LEN);
        round.extend(&encoded);
        let round = self.journal.admit(round, encoded.len(), true);
        Plan { table, taken: Vec::new(), direct_writes: Vec::new(), round, is_partial: false }
    }

    pub(super) fn lay_out(&self, mut items: Vec<Item>, wall_ms: i64, is_partial: bool) -> Plan {
        items.sort_by_cached_key(|item| item.staged_in);
        let mut table = EntryTable { wall_ms, entries: Vec::with_capacity(items.len()) };
        let (mut taken, mut direct_writes) = (Vec::with_capacity(items.len()), Vec::new());
        for item in items {
            debug_assert!(item.entry.change.is_sane(), "replay would refuse it");
            table.entries.push(item.entry);
            taken.push(item.taken);
            direct_writes.extend(item.direct_write.map(|write| *write));
        }
        let encoded = format::encode(&table);
        let payloads_len: u64 = table.entries.iter().map(|entry| entry.change.payload_len()).sum();
        let len = HEADER_LEN + encoded.len() + payloads_len as usize;
        let mut round = Aligned::with_capacity(len);
        round.extend_with_zeros(HEADER_LEN);
        round.extend(&encoded);
        let (logs, mut next_direct_write) = (self.logs.all(), direct_writes.iter());
        for Entry { log, change } in &table.entries {
            if let Change::Append(append) = change {
                copy_batches(&logs[log], append, &mut round);
            } else if let Change::DirectWrite(..) = change
                && let Some(write) = next_direct_write.next()
            {
                change.payload_ranges().into_iter().for_each(|it| round.extend(&write.slice(it)));
            }
        }
        assert_eq!(round.len(), len, "entries and payloads disagree");
        let round = self.journal.admit(round, encoded.len(), false);
        Plan { table, taken, direct_writes, round, is_partial }
    }
}

/// The staged batches from item `first` up to the next change.
pub(super) fn batches_from(log: &Log, first: usize) -> impl Iterator<Item = &StagedBatch> {
    log.staged.range(first..).map_while(|staged| match staged {
        Staged::Batch(batch) => Some(batch),
        Staged::Change(_) => None,
    })
}

fn copy_batches(log: &Log, append: &Append, out: &mut Aligned) {
    let key = SegmentKey { log: log.state.id, segment: append.segment };
    if append.position == 0 {
        out.extend(&key.header());
    }
    let (seed, mut position) = (key.seed(), append.first_batch_position());
    for staged in log.staged_batches().take(append.batches.len()) {
        staged.store(seed, position, out);
        position += staged.batch.bytes().len() as u64;
    }
}
