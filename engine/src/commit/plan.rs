//! Decides what the next round carries, and lays out its bytes. No I/O.
//!
//! Logs take turns in the order in which they staged work. Each gets at most one append in a round,
//! to one segment, either through the journal or as a direct write.

use bytes::Bytes;
use flushline_records::crc;

use super::Committer;
use crate::config::Config;
use crate::disk::{Aligned, BLOCK, align_down, align_up};
use crate::format;
use crate::journal::{EntryTable, HEADER_LEN};
use crate::log::{
    Append, Change, DirectWrite, Entry, Log, SegmentId, SegmentKey, Staged, StagedBatch,
};
use crate::rules::without_rule;
use crate::space::Debt;

/// The header's `failed_direct_writes` has a bit for each.
const DIRECT_WRITES_MAX: usize = 64;

/// Upper bounds of the encoded sizes of an entry without its batches, and of one batch's summary.
const ENTRY_BYTES_MAX: u64 = 96;
const SUMMARY_BYTES_MAX: u64 = 52;
const EMPTY_TABLE_BYTES_MAX: u64 = 16;

/// A direct write also writes the log's older unsynced bytes. If those are more than this multiple
/// of the new bytes, the append goes through the journal instead.
const BACKLOG_FACTOR_MAX: u64 = 4;

pub(super) struct Plan {
    pub(super) table: EntryTable,
    /// For each entry, how many of its log's staged items it stands for.
    pub(super) taken: Vec<usize>,
    pub(super) direct_writes: Vec<PlannedWrite>,
    pub(super) position: u64,
    pub(super) round: Bytes,
    pub(super) payloads: Bytes,
    /// Some log in the round has staged more than the round takes.
    pub(super) is_partial: bool,
}

pub(super) struct PlannedWrite {
    pub(super) key: SegmentKey,
    pub(super) start: u64,
    /// From `start` to the end of the last batch. The whole blocks are written directly, and the
    /// remainder goes to the journal.
    pub(super) bytes: Bytes,
    pub(super) allocate: Option<std::ops::Range<u64>>,
}

pub(super) struct Planner<'a> {
    committer: &'a Committer,
    config: &'a Config,
    table: EntryTable,
    taken: Vec<usize>,
    direct_writes: Vec<PlannedWrite>,
    /// Journal bytes that the round may still take, and has taken.
    room: u64,
    used: u64,
    direct_bytes: u64,
    /// What the round leaves for a checkpoint to write, and how many bytes it may leave.
    debt: Debt,
    debt_room: u64,
    /// How far a direct write may allocate past its end.
    ahead_bytes_max: u64,
    is_partial: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(committer: &'a Committer) -> Self {
        let Committer { env, journal, space, .. } = committer;
        let debt_room = space.debt_room();
        without_rule!(DebtWithinReserve => let debt_room = u64::MAX);
        Self {
            committer,
            config: &env.config,
            table: EntryTable { wall_ms: env.clock.wall_ms(), entries: Vec::new() },
            taken: Vec::new(),
            direct_writes: Vec::new(),
            room: journal.room(0),
            used: HEADER_LEN as u64 + EMPTY_TABLE_BYTES_MAX,
            direct_bytes: 0,
            debt: Debt::default(),
            debt_room,
            ahead_bytes_max: (env.config.journal_bytes / 4)
                .min(space.headroom_bytes() / DIRECT_WRITES_MAX as u64),
            is_partial: false,
        }
    }

    /// The next round, or `None` if nothing is staged or nothing fits. A seal may be empty.
    pub(super) fn plan(mut self, is_seal_due: bool) -> Option<Plan> {
        let queue = &self.committer.queue;
        let is_lifecycle_done = queue.take_lifecycle(|entry| self.add_change(entry.clone(), 0));
        // A new log start can take away the segment that an append would go to.
        let moves_segments =
            self.table.entries.iter().any(|entry| matches!(entry.change, Change::Start(_)));
        if queue.is_sync_wanted() && is_lifecycle_done && !moves_segments {
            self.take_logs();
        }
        let is_worthwhile = !self.table.entries.is_empty() || (is_seal_due && self.room > 0);
        if is_worthwhile { Some(self.lay_out()) } else { None }
    }

    /// Adds an entry that takes `bytes` of the journal, and stands for `taken` staged items.
    fn add(&mut self, entry: Entry, taken: usize, bytes: u64, debt: Debt) {
        self.used += bytes;
        self.debt += debt;
        self.table.entries.push(entry);
        self.taken.push(taken);
    }

    /// Adds an entry other than an append, and returns whether the journal had room for it. The
    /// reserve does not limit these entries: a deletion must get through on a full disk.
    fn add_change(&mut self, entry: Entry, taken: usize) -> bool {
        let (bytes, debt) = (format::encode(&entry).len() as u64, Debt::of_change(&entry.change));
        let has_room = self.used + bytes <= self.room;
        if has_room {
            self.add(entry, taken, bytes, debt);
        }
        has_room
    }

    /// Whether the journal has room for `bytes` more, and the reserve for `debt` more.
    fn fits(&self, bytes: u64, debt: Debt) -> bool {
        self.used + bytes <= self.room && self.debt.bytes + debt.bytes <= self.debt_room
    }

    fn take_logs(&mut self) {
        let Committer { env, logs, queue, schedule, space, .. } = self.committer;
        let append_room = schedule.append_room();
        let mut waiting = Vec::new();
        while !self.is_full()
            && let Some(id) = queue.next_turn()
        {
            let Some(mut log) = logs.undeleted(id) else { continue };
            let has_other_writer = log.writer.has_checkpoint();
            without_rule!(OneWriter => let has_other_writer = false);
            // A direct write creates the log's directory, which nothing would remove if the log's
            // creation were lost. On a full disk it would take the space that a checkpoint has
            // released for itself.
            let is_journal_only =
                has_other_writer || !logs.is_creation_durable(id) || space.is_any_reserve_short();
            let (before, room) = (self.table.entries.len(), self.room);
            // Once one log's batches do not fit, later and smaller ones must not starve that log.
            if let Some(first_batch) = self.take_changes(&log).filter(|_| waiting.is_empty()) {
                self.room = append_room;
                let turn =
                    Turn { checkpoint: schedule.begun(), is_journal_only, nonce: env.random() };
                self.take_batches(&mut log, first_batch, turn);
                self.room = room;
            }
            if self.table.entries.len() == before && !log.staged.is_empty() {
                waiting.push(id);
            } else {
                log.is_queued = false;
                self.is_partial |= self.taken[before..].iter().sum::<usize>() < log.staged.len();
            }
        }
        queue.return_turns(&waiting);
    }

    fn is_full(&self) -> bool {
        let write_bytes_max = self.config.write_bytes_max as u64;
        self.used >= write_bytes_max || self.direct_bytes >= 4 * write_bytes_max
    }

    /// Takes the changes in front of the log's batches. Returns the index of the first staged batch
    /// if batches may join this round. They may follow a new leader epoch, but no other change.
    fn take_changes(&mut self, log: &Log) -> Option<usize> {
        for (at, staged) in log.staged.iter().enumerate() {
            let Staged::Change(change) = staged else { return Some(at) };
            let entry = Entry { log: log.state.id, change: Change::clone(change) };
            if !self.add_change(entry, 1) || !matches!(**change, Change::Epoch { .. }) {
                break;
            }
        }
        None
    }

    /// Takes as many of the log's batches, from staged item `first` on, as fit the round.
    fn take_batches(&mut self, log: &mut Log, first: usize, turn: Turn) {
        let Some(mut append) = self.gather(log, first, turn.nonce) else { return };
        let segment = log.state.open_segment().filter(|_| append.position > 0);
        let tail_start = segment.map_or(0, |segment| segment.tail_start());
        let needs_copy =
            append.position % BLOCK != 0 && log.block_copied_in_checkpoint != Some(turn.checkpoint);
        without_rule!(BlockCopy => let needs_copy = false);
        if needs_copy {
            append.payload_start = align_down(append.position);
        }
        let new_bytes = append.end() - append.position;
        let is_large = new_bytes >= self.config.direct_write_bytes_min as u64;
        let is_direct = is_large
            && append.position - tail_start <= BACKLOG_FACTOR_MAX * new_bytes
            && self.direct_writes.len() < DIRECT_WRITES_MAX
            && !(turn.is_journal_only || log.has_direct_write_failed);
        log.is_direct_write_deferred = is_large && !is_direct;
        let is_added = if is_direct && !needs_copy {
            self.add_direct_write(log, first, append, tail_start)
        } else {
            if is_direct {
                // This round carries only the copy, which must be synced before the direct write
                // rewrites the block.
                append.batches.clear();
            }
            self.add_journalled(log, append)
        };
        if is_added {
            log.block_copied_in_checkpoint = Some(turn.checkpoint);
        }
    }

    /// Adds `append` as a direct write from position `start`, and returns whether it fitted.
    fn add_direct_write(
        &mut self,
        log: &mut Log,
        first: usize,
        mut append: Append,
        start: u64,
    ) -> bool {
        let bytes = table_bytes(&append) + BLOCK;
        let debt = Debt::of_append(log, &append, align_down(append.end()));
        if !self.fits(bytes, debt) {
            return false;
        }
        let (taken, write) =
            (append.batches.len(), self.lay_out_direct_write(log, first, &append, start));
        append.payload_start = align_down(append.end());
        log.writer.begin_direct(append.segment);
        self.add(
            Entry { log: log.state.id, change: Change::DirectWrite(append, write) },
            taken,
            bytes,
            debt,
        );
        true
    }

    /// Adds as much of `append` as fits the journal, and returns whether any of it did.
    fn add_journalled(&mut self, log: &mut Log, mut append: Append) -> bool {
        loop {
            let bytes = table_bytes(&append) + append.end() - append.payload_start;
            let (debt, taken) =
                (Debt::of_append(log, &append, append.position), append.batches.len());
            if self.fits(bytes, debt) {
                self.add(
                    Entry { log: log.state.id, change: Change::Append(append) },
                    taken,
                    bytes,
                    debt,
                );
                log.has_direct_write_failed = false;
                return true;
            } else if taken <= 1 {
                return false;
            }
            append.batches.truncate(taken * 7 / 8);
        }
    }

    /// The log's next batches, as many as fit one write and one segment.
    fn gather(&self, log: &Log, first: usize, nonce: u32) -> Option<Append> {
        let leading = batches_from(log, first).next()?;
        let segment_bytes = u64::from(log.config.segment_bytes);
        let open = log.state.open_segment().filter(|segment| {
            segment.size + leading.batch.bytes().len() as u64 <= segment_bytes
                && self.table.wall_ms.saturating_sub(segment.opened_ms) < log.config.segment_ms
        });
        let (segment, position, mut next_offset) = match open {
            Some(open) => (open.id, open.size, open.next_offset),
            None => (SegmentId { base_offset: leading.base_offset, nonce }, 0, leading.base_offset),
        };
        let mut append = Append {
            segment,
            position,
            offset: next_offset,
            payload_start: position,
            batches: Vec::new(),
        };
        let end_max = segment_bytes.min(position + self.config.write_bytes_max as u64);
        let batches_max = (self.config.journal_bytes / 8 / SUMMARY_BYTES_MAX) as usize;
        let mut end = append.end();
        for staged in batches_from(log, first).take(batches_max) {
            end += staged.batch.bytes().len() as u64;
            if end > end_max && !append.batches.is_empty() {
                break;
            }
            append.batches.push(staged.summary(next_offset));
            next_offset = staged.next_offset();
        }
        Some(append)
    }

    fn lay_out_direct_write(
        &mut self,
        log: &Log,
        first: usize,
        append: &Append,
        start: u64,
    ) -> DirectWrite {
        let (key, end) = (SegmentKey { log: log.state.id, segment: append.segment }, append.end());
        let mut bytes = Aligned::with_capacity((end - start) as usize);
        copy_lead(log, append, start, &mut bytes);
        let mut checksum = crc::of(&bytes);
        let seed = key.seed();
        for staged in batches_from(log, first).take(append.batches.len()) {
            let stored = staged.store(seed, start + bytes.len() as u64, &mut bytes);
            checksum = crc::extend(checksum, &stored.to_le_bytes());
        }
        let allocated =
            log.state.segment(append.segment).map_or(0, |segment| segment.allocated).max(start);
        // A write that extends its file is slower, so blocks are allocated ahead, within what the
        // disk has left.
        let ahead =
            (end + (end / 2).min(self.ahead_bytes_max)).min(log.config.segment_bytes.into());
        let allocate = (allocated < align_down(end)).then(|| allocated..align_up(ahead.max(end)));
        self.direct_bytes += end - start;
        let bytes = bytes.freeze().slice(..(end - start) as usize);
        self.direct_writes.push(PlannedWrite { key, start, bytes, allocate });
        DirectWrite { start, checksum }
    }

    fn lay_out(self) -> Plan {
        let Self { committer, table, taken, direct_writes, is_partial, debt, .. } = self;
        debug_assert!(
            table.entries.iter().all(|entry| entry.change.is_sane()),
            "replay would refuse it"
        );
        committer.space.add_debt(debt);
        let logs = committer.logs.all();
        let encoded = format::encode(&table);
        let payloads_at = HEADER_LEN + encoded.len();
        let payload_len: u64 = table.entries.iter().map(|entry| entry.change.payload_len()).sum();
        let mut round = Aligned::with_capacity(payloads_at + payload_len as usize);
        round.extend(&[0; HEADER_LEN]);
        round.extend(&encoded);
        let mut next_direct_write = direct_writes.iter();
        for entry in &table.entries {
            match &entry.change {
                Change::Append(append) => copy_payload(&logs[&entry.log], append, &mut round),
                Change::DirectWrite(append, _) => {
                    let remainder = next_direct_write
                        .next()
                        .map(|write| &write.bytes[(append.payload_start - write.start) as usize..]);
                    round.extend(remainder.unwrap_or_default());
                }
                _ => {}
            }
        }
        assert_eq!(
            round.len() - payloads_at,
            payload_len as usize,
            "entries and payloads disagree"
        );
        let (position, round) = committer.journal.admit(round, encoded.len());
        let payloads = round.slice(payloads_at..payloads_at + payload_len as usize);
        Plan { table, taken, direct_writes, position, round, payloads, is_partial }
    }
}

/// What a log's turn depends on outside the log.
#[derive(Clone, Copy)]
struct Turn {
    /// The number of the latest checkpoint.
    checkpoint: u64,
    is_journal_only: bool,
    /// For the id of a new segment, should the log need one.
    nonce: u32,
}

/// The most that the entry for `append` takes in the round's table.
fn table_bytes(append: &Append) -> u64 {
    ENTRY_BYTES_MAX + SUMMARY_BYTES_MAX * append.batches.len() as u64
}

/// The staged batches from item `first` up to the next change.
fn batches_from(log: &Log, first: usize) -> impl Iterator<Item = &StagedBatch> {
    log.staged.range(first..).map_while(|staged| match staged {
        Staged::Batch(batch) => Some(batch),
        Staged::Change(_) => None,
    })
}

/// Adds the segment's bytes from `start` up to the first new batch: its header, or part of its
/// tail.
fn copy_lead(log: &Log, append: &Append, start: u64, out: &mut Aligned) {
    if append.position == 0 {
        out.extend(&SegmentKey { log: log.state.id, segment: append.segment }.header());
    } else if let Some(segment) = log.state.open_segment().filter(|_| start < append.position) {
        segment.tail.slices(start..append.position).for_each(|slice| out.extend(slice));
    }
}

fn copy_payload(log: &Log, append: &Append, out: &mut Aligned) {
    copy_lead(log, append, append.payload_start, out);
    let seed = SegmentKey { log: log.state.id, segment: append.segment }.seed();
    let mut position = append.first_batch_position();
    for staged in log.staged_batches().take(append.batches.len()) {
        staged.store(seed, position, out);
        position += staged.batch.bytes().len() as u64;
    }
}
