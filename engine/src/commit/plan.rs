//! Decides what the next round carries. No I/O.
//!
//! Logs take turns in the order in which they staged work. Each gets at most one append in a round,
//! to one segment, either through the journal or as a direct write.

use flushline_records::PartitionId;

use super::Committer;
use super::lay_out::{Item, Plan, PlannedWrite, batches_from};
use crate::config::Config;
use crate::disk::{BLOCK, align_down, align_up};
use crate::format;
use crate::journal::HEADER_LEN;
use crate::log::{Append, Change, Entry, Log, Phase, SegmentId, SegmentKey, Staged};
use crate::rules::without_rule;
use crate::space::debt;

/// The header's `failed_direct_writes` has a bit for each.
const DIRECT_WRITES_MAX: usize = 64;

/// Upper bounds of the encoded sizes of an entry without its batches, and of one batch's summary.
const ENTRY_BYTES_MAX: u64 = 96;
const SUMMARY_BYTES_MAX: u64 = 52;
const EMPTY_ROUND_BYTES_MAX: u64 = HEADER_LEN as u64 + 16;

/// Why there is no round now.
#[derive(Clone, Copy)]
pub(crate) enum Unplanned {
    Nothing,
    /// The smallest possible round has this many bytes, which the journal's file has no room for.
    NeedsFile(u64),
    NeedsCheckpoint,
    NeedsMove,
}

pub(super) struct Planner<'a> {
    committer: &'a Committer,
    config: &'a Config,
    wall_ms: i64,
    items: Vec<Item>,
    /// The journal bytes that the round has taken, and how many it may take with an append.
    used: u64,
    append_room: u64,
    direct_writes: usize,
    direct_bytes: u64,
    debt: u64,
    debt_room: u64,
    /// What the first work that did not fit is waiting for.
    obstacle: Option<Unplanned>,
    is_partial: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(committer: &'a Committer) -> Self {
        let Committer { env, journal, space, .. } = committer;
        Self {
            committer,
            config: &env.config,
            wall_ms: env.clock.wall_ms(),
            items: Vec::new(),
            used: EMPTY_ROUND_BYTES_MAX,
            append_room: journal.append_room(),
            direct_writes: 0,
            direct_bytes: 0,
            debt: 0,
            debt_room: space.debt_room(),
            obstacle: None,
            is_partial: false,
        }
    }

    /// The next round. A seal may be empty.
    pub(super) fn plan(mut self, is_seal_due: bool) -> Result<Plan, Unplanned> {
        let Committer { queue, journal, space, .. } = self.committer;
        let is_lifecycle_done = queue.take_lifecycle(|entry| self.add_change(entry.clone(), None));
        // A new log start can take away the segment that an append would go to.
        let moves_segments =
            self.items.iter().any(|item| matches!(item.entry.change, Change::Start(_)));
        if queue.is_sync_wanted() && is_lifecycle_done && !moves_segments {
            self.take_logs();
        }
        if self.items.is_empty() {
            match self.obstacle {
                _ if is_seal_due && journal.room() > 0 => {}
                None if is_seal_due => return Err(Unplanned::NeedsFile(self.used)),
                obstacle => return Err(obstacle.unwrap_or(Unplanned::Nothing)),
            }
        }
        space.add_debt(self.debt);
        Ok(self.committer.lay_out(self.items, self.wall_ms, self.is_partial))
    }

    /// Adds an entry other than an append, and returns whether the journal had room for it. Nothing
    /// else limits these entries: a deletion must get through on a full disk. `staged_in` is the
    /// partition whose log has staged the change, if one has.
    fn add_change(&mut self, entry: Entry, staged_in: Option<PartitionId>) -> bool {
        let bytes = format::encode(&entry).len() as u64;
        if self.used + bytes > self.committer.journal.room() {
            self.obstacle.get_or_insert(Unplanned::NeedsFile(EMPTY_ROUND_BYTES_MAX + bytes));
            return false;
        }
        self.used += bytes;
        self.debt += debt::of_change(&entry.change);
        let taken = usize::from(staged_in.is_some());
        self.items.push(Item { staged_in, entry, taken, direct_write: None });
        true
    }

    /// Takes room for `append` with a payload of `payload_bytes`, or says what is in the way.
    fn reserve(&mut self, append: &Append, payload_bytes: u64) -> Result<(), Unplanned> {
        let bytes =
            ENTRY_BYTES_MAX + SUMMARY_BYTES_MAX * append.batches.len() as u64 + payload_bytes;
        let debt = debt::of_append(append, self.config.index_interval_bytes);
        if self.debt + debt > self.debt_room {
            return Err(Unplanned::NeedsCheckpoint);
        } else if self.used + bytes > self.append_room {
            return Err(Unplanned::NeedsFile(EMPTY_ROUND_BYTES_MAX + bytes));
        }
        self.used += bytes;
        self.debt += debt;
        Ok(())
    }

    /// The deferred work that has reached its limit, so that all appends wait for it.
    fn overdue_work(&self) -> Option<Unplanned> {
        let Committer { logs, schedule, space, .. } = self.committer;
        // A full disk takes few appends, and cannot do much moving.
        let is_mover_behind = logs.usage().journal_extents() >= self.config.extents_max
            && logs.is_in(&Phase::Serving)
            && !space.is_full();
        let checkpoint = schedule.is_overdue().then_some(Unplanned::NeedsCheckpoint);
        checkpoint.or(is_mover_behind.then_some(Unplanned::NeedsMove))
    }

    fn take_logs(&mut self) {
        let Committer { logs, queue, .. } = self.committer;
        let (overdue, mut waiting) = (self.overdue_work(), Vec::new());
        while !self.is_full()
            && let Some(id) = queue.next_turn()
        {
            let Some(mut log) = logs.undeleted(id) else { continue };
            let before = self.items.len();
            // Once one log's batches do not fit, later and smaller ones must not starve that log.
            if let Some(first_batch) = self.take_changes(&log).filter(|_| self.obstacle.is_none()) {
                self.obstacle = overdue.or_else(|| self.take_batches(&mut log, first_batch).err());
            }
            if self.items.len() == before && !log.staged.is_empty() {
                waiting.push(id);
            } else {
                log.is_queued = false;
                let taken: usize = self.items[before..].iter().map(|item| item.taken).sum();
                self.is_partial |= taken < log.staged.len();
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
            let is_added = self.add_change(entry, Some(log.state.partition));
            if !is_added || !matches!(**change, Change::Epoch { .. }) {
                break;
            }
        }
        None
    }

    /// Takes as many of the log's batches, from staged item `first` on, as fit the round.
    fn take_batches(&mut self, log: &mut Log, first: usize) -> Result<(), Unplanned> {
        let Some(mut append) = self.gather(log, first) else { return Ok(()) };
        let is_large = append.end() - append.position >= self.config.direct_write_bytes_min as u64;
        // A direct write creates the log's directory, which nothing would remove if the log's
        // creation were lost. That is in this round, so the append waits for the next.
        if is_large && !self.committer.logs.is_creation_durable(log.state.id) {
            return Ok(());
        }
        let is_direct = is_large && self.may_write_directly(log, append.segment);
        let (change, direct_write) = if is_direct {
            self.reserve(&append, 2 * BLOCK)?;
            let mut write = PlannedWrite::of(log, first, &append);
            write.allocate = self.allocation(log, &append, write.entry.start);
            self.direct_writes += 1;
            self.direct_bytes += append.end() - append.position;
            log.direct_write = Some(append.segment);
            append.payload_start = align_down(append.end());
            (Change::DirectWrite(append, write.entry), Some(Box::new(write)))
        } else {
            while let Err(obstacle) = self.reserve(&append, append.end() - append.position) {
                if append.batches.len() == 1 {
                    return Err(obstacle);
                }
                append.batches.truncate(append.batches.len() * 7 / 8);
            }
            log.has_direct_write_failed = false;
            log.partial_block = None;
            (Change::Append(append), None)
        };
        let taken = change.append().map_or(0, |append| append.batches.len());
        let entry = Entry { log: log.state.id, change };
        self.items.push(Item { staged_in: Some(log.state.partition), entry, taken, direct_write });
        Ok(())
    }

    fn may_write_directly(&self, log: &Log, segment: SegmentId) -> bool {
        let Committer { logs, space, .. } = self.committer;
        let has_other_writer = logs.is_segment_moving(SegmentKey { log: log.state.id, segment });
        without_rule!(OneWriter => let has_other_writer = false);
        // On a full disk it would take the space that a reserve has released for another write.
        !(has_other_writer || log.has_direct_write_failed || space.is_any_reserve_short())
            && self.direct_writes < DIRECT_WRITES_MAX
            // If it failed, the log would go offline and drop what the tail has kept for it.
            && !logs.is_in(&Phase::Recovering)
    }

    /// A write that extends its file is slower, so blocks are allocated ahead, within what the disk
    /// has left.
    fn allocation(&self, log: &Log, append: &Append, start: u64) -> Option<std::ops::Range<u64>> {
        let allocated = log.state.segment(append.segment).map_or(0, |it| it.allocated).max(start);
        let headroom = self.committer.space.headroom_bytes() / DIRECT_WRITES_MAX as u64;
        let (end, ahead_max) = (append.end(), headroom.min(self.config.journal_bytes / 4));
        let ahead = (end + (end / 4).min(ahead_max)).min(log.config.segment_bytes.into());
        (allocated < align_down(end)).then(|| allocated..align_up(ahead.max(end)))
    }

    /// The log's next batches, as many as fit one write and one segment.
    fn gather(&self, log: &Log, first: usize) -> Option<Append> {
        let leading = batches_from(log, first).next()?;
        let segment_bytes = u64::from(log.config.segment_bytes);
        let open = log.state.open_segment().filter(|segment| {
            segment.size + leading.batch.bytes().len() as u64 <= segment_bytes
                && self.wall_ms.saturating_sub(segment.opened_ms) < log.config.segment_ms
        });
        let (segment, position, mut next_offset) = match open {
            Some(open) => (open.id, open.size, open.next_offset),
            None => {
                let (base_offset, nonce) = (leading.base_offset, self.committer.env.random());
                (SegmentId { base_offset, nonce }, 0, base_offset)
            }
        };
        let mut append = Append {
            segment,
            position,
            offset: next_offset,
            payload_start: position,
            batches: Vec::new(),
        };
        let end_max = segment_bytes.min(position + self.config.write_bytes_max as u64);
        let batches_max = (self.config.file_bytes_max() / 2 / SUMMARY_BYTES_MAX) as usize;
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
}
