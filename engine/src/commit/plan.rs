//! Decides what the next round carries, and lays out its bytes. No I/O.
//!
//! Logs take turns in the order in which they staged work. Each gets at most one append a round,
//! to one segment, either through the journal or as a direct run.

use bytes::Bytes;
use flushline_records::crc;
use rand::Rng;

use super::debt::Debt;
use super::journal::{Entry, HEADER_LEN, Table};
use crate::disk::{Aligned, BLOCK, align_down, align_up};
use crate::log::{Append, Change, Log, Place, Run, SegmentId, Staged, StagedBatch};
use crate::rules::Rule;
use crate::store::State;
use crate::{Config, format};

/// The header's `failed_runs` has a bit for each.
const RUNS_MAX: usize = 64;

/// Upper bounds of the encoded sizes of an entry without its batches, and of one batch's summary.
const ENTRY_BYTES_MAX: u64 = 96;
const SUMMARY_BYTES_MAX: u64 = 52;

/// A run also writes the log's older unwritten bytes, but never more than this multiple of its own.
const BACKLOG_FACTOR_MAX: u64 = 4;

pub(super) struct Plan {
    pub(super) table: Table,
    /// For each entry, how many of its log's staged items it stands for.
    pub(super) taken: Vec<usize>,
    pub(super) runs: Vec<PlannedRun>,
    pub(super) position: u64,
    pub(super) round: Bytes,
    pub(super) payloads: Bytes,
    /// Some log in the round has staged more than the round takes.
    pub(super) partial: bool,
}

pub(super) struct PlannedRun {
    pub(super) place: Place,
    pub(super) start: u64,
    /// From `start` to the end of the last batch; the whole blocks of it are the run.
    pub(super) bytes: Bytes,
    pub(super) allocate: Option<std::ops::Range<u64>>,
}

struct Planner<'a> {
    config: &'a Config,
    table: Table,
    taken: Vec<usize>,
    runs: Vec<PlannedRun>,
    /// Journal bytes that the round may still take, and has taken.
    room: u64,
    used: u64,
    run_bytes: u64,
    /// What the round leaves for a checkpoint to write, and how many bytes it may leave.
    debt: Debt,
    debt_room: u64,
    /// How far a run may allocate past its end.
    ahead_bytes_max: u64,
    partial: bool,
}

/// The next round, or `None` if nothing is staged or nothing fits. A `seal` may be empty.
pub(super) fn next_round(
    state: &mut State,
    config: &Config,
    wall_ms: i64,
    seal: bool,
) -> Option<Plan> {
    let (table, used) = (Table { wall_ms, entries: Vec::new() }, HEADER_LEN as u64 + 16);
    let room = state.journal.room(0);
    let is_limited = config.rules.keep(Rule::DebtWithinReserve);
    let mut planner = Planner {
        config,
        table,
        taken: Vec::new(),
        runs: Vec::new(),
        room,
        used,
        run_bytes: 0,
        debt: Debt::default(),
        debt_room: if is_limited { state.space.debt_room() } else { u64::MAX },
        ahead_bytes_max: (config.journal_bytes / 4)
            .min(state.space.headroom_bytes / RUNS_MAX as u64),
        partial: false,
    };
    planner.take_lifecycle(state);
    // A new log start can take away the segment that an append would go to.
    let moves_segments =
        planner.table.entries.iter().any(|entry| matches!(entry.change, Change::Start(_)));
    if state.sync_wanted && state.lifecycle.is_empty() && !moves_segments {
        planner.take_logs(state);
    }
    let worthwhile = !planner.table.entries.is_empty() || (seal && room > 0);
    worthwhile.then(|| planner.lay_out(state))
}

impl Planner<'_> {
    /// Adds an entry if the journal has room for `bytes` more.
    fn add(&mut self, entry: Entry, taken: usize, bytes: u64) -> Option<()> {
        (self.used + bytes <= self.room).then(|| {
            self.used += bytes;
            self.table.entries.push(entry);
            self.taken.push(taken);
        })
    }

    fn add_change(&mut self, entry: Entry, taken: usize) -> Option<()> {
        let bytes = format::encode(&entry).len() as u64;
        let debt = Debt::of_change(&entry.change);
        self.add(entry, taken, bytes)?;
        self.debt += debt;
        Some(())
    }

    /// Whether the journal has room for `bytes` more, and the reserve for `debt` more.
    fn fits(&self, bytes: u64, debt: Debt) -> bool {
        self.used + bytes <= self.room && self.debt.bytes + debt.bytes <= self.debt_room
    }

    fn take_lifecycle(&mut self, state: &mut State) {
        while let Some(entry) = state.lifecycle.front()
            && self.add_change(entry.clone(), 0).is_some()
        {
            state.lifecycle.pop_front();
        }
    }

    fn take_logs(&mut self, state: &mut State) {
        let append_room = state.checkpoints.append_room(&state.journal);
        let mut waiting = Vec::new();
        while !self.is_full()
            && let Some(id) = state.queue.pop_front()
        {
            let cut = state.cuts;
            let flushing = state.flushing.contains(&id) && self.config.rules.keep(Rule::OneWriter);
            // A run makes the log's directory, which nothing would remove if its creation were lost.
            // On a full disk it would take space that a checkpoint has released for itself.
            let journal_only =
                flushing || state.uncreated.contains(&id) || state.space.is_any_reserve_short();
            let live = state
                .logs
                .get_mut(&id)
                .filter(|log| state.partitions.get(&log.state.partition) == Some(&id));
            let Some(log) = live else { continue };
            let (before, room) = (self.table.entries.len(), self.room);
            // Once one log's batches do not fit, smaller ones must not starve it.
            if let Some(first_batch) = self.take_changes(log).filter(|_| waiting.is_empty()) {
                self.room = append_room;
                self.take_batches(
                    log,
                    first_batch,
                    Turn { cut, journal_only, nonce: state.random.random() },
                );
                self.room = room;
            }
            if self.table.entries.len() == before && !log.staged.is_empty() {
                waiting.push(id);
            } else {
                log.queued = false;
                self.partial |= self.taken[before..].iter().sum::<usize>() < log.staged.len();
            }
        }
        waiting.into_iter().rev().for_each(|id| state.queue.push_front(id));
    }

    fn is_full(&self) -> bool {
        let write_bytes_max = self.config.write_bytes_max as u64;
        self.used >= write_bytes_max || self.run_bytes >= 4 * write_bytes_max
    }

    /// Takes the changes in front of the log's batches, and says where the batches begin if they
    /// may join this round: they may not follow a change that moves segments.
    fn take_changes(&mut self, log: &Log) -> Option<usize> {
        for (at, staged) in log.staged.iter().enumerate() {
            let Staged::Change(change) = staged else { return Some(at) };
            self.add_change(Entry { log: log.state.id, change: Change::clone(change) }, 1)?;
            if !matches!(**change, Change::Epoch { .. }) {
                break;
            }
        }
        None
    }

    fn take_batches(&mut self, log: &mut Log, first: usize, turn: Turn) -> Option<()> {
        let mut append = self.gather(log, first, turn.nonce)?;
        let segment = log.state.open_segment().filter(|_| append.position > 0);
        let tail_start = segment.map_or(0, |segment| segment.tail_start());
        let needs_copy = append.position % BLOCK != 0
            && log.copied_since_cut != Some(turn.cut)
            && self.config.rules.keep(Rule::BlockCopy);
        if needs_copy {
            append.payload_start = align_down(append.position);
        }
        let new_bytes = append.end() - append.position;
        let is_large = new_bytes >= self.config.run_bytes_min as u64;
        let direct = is_large
            && append.position - tail_start <= BACKLOG_FACTOR_MAX * new_bytes
            && self.runs.len() < RUNS_MAX
            && !(turn.journal_only || log.run_failed);
        log.run_held_back = is_large && !direct;
        let id = log.state.id;
        let table_bytes =
            |append: &Append| ENTRY_BYTES_MAX + SUMMARY_BYTES_MAX * append.batches.len() as u64;
        if direct && !needs_copy {
            let bytes = table_bytes(&append) + BLOCK;
            let debt = Debt::of_append(log, &append, align_down(append.end()));
            self.fits(bytes, debt).then_some(())?;
            self.debt += debt;
            let (taken, run) =
                (append.batches.len(), self.lay_out_run(log, first, &append, tail_start));
            append.payload_start = align_down(append.end());
            log.running = Some(append.segment);
            self.add(Entry { log: id, change: Change::Run(append, run) }, taken, bytes)?;
        } else {
            if direct {
                // The run has to wait a round: the copy must be synced before its block is rewritten.
                append.batches.clear();
            }
            let mut bytes = table_bytes(&append) + append.end() - append.payload_start;
            let mut debt = Debt::of_append(log, &append, append.position);
            while !self.fits(bytes, debt) && append.batches.len() > 1 {
                append.batches.truncate(append.batches.len() * 7 / 8);
                bytes = table_bytes(&append) + append.end() - append.payload_start;
                debt = Debt::of_append(log, &append, append.position);
            }
            self.fits(bytes, debt).then_some(())?;
            self.debt += debt;
            let taken = append.batches.len();
            self.add(Entry { log: id, change: Change::Append(append) }, taken, bytes)?;
            log.run_failed = false;
        }
        log.copied_since_cut = Some(turn.cut);
        Some(())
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

    fn lay_out_run(&mut self, log: &Log, first: usize, append: &Append, start: u64) -> Run {
        let (place, end) = (Place { log: log.state.id, segment: append.segment }, append.end());
        let mut bytes = Aligned::with_capacity((end - start) as usize);
        copy_lead(log, append, start, &mut bytes);
        let mut checksum = crc::of(&bytes);
        let seed = place.seed();
        for staged in batches_from(log, first).take(append.batches.len()) {
            let stored = staged.store(seed, start + bytes.len() as u64, &mut bytes);
            checksum = crc::extend(checksum, &stored.to_le_bytes());
        }
        let allocated =
            log.state.segment(append.segment).map_or(0, |segment| segment.allocated).max(start);
        // A write that extends its file is slower. The step stays within what a full disk has left.
        let ahead =
            (end + (end / 2).min(self.ahead_bytes_max)).min(log.config.segment_bytes.into());
        let allocate = (allocated < align_down(end)).then(|| allocated..align_up(ahead.max(end)));
        self.run_bytes += end - start;
        let bytes = bytes.freeze().slice(..(end - start) as usize);
        self.runs.push(PlannedRun { place, start, bytes, allocate });
        Run { start, checksum }
    }

    fn lay_out(self, state: &mut State) -> Plan {
        let Self { table, taken, runs, partial, debt, .. } = self;
        state.space.debt += debt;
        let encoded = format::encode(&table);
        let payloads_at = HEADER_LEN + encoded.len();
        let payload_len: u64 = table.entries.iter().map(|entry| entry.change.payload_len()).sum();
        let mut round = Aligned::with_capacity(payloads_at + payload_len as usize);
        round.extend(&[0; HEADER_LEN]);
        round.extend(&encoded);
        let mut next_run = runs.iter();
        for entry in &table.entries {
            match &entry.change {
                Change::Append(append) => copy_payload(&state.logs[&entry.log], append, &mut round),
                Change::Run(append, _) => {
                    let remainder = next_run
                        .next()
                        .map(|run| &run.bytes[(append.payload_start - run.start) as usize..]);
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
        let (position, round) = state.journal.admit(round, encoded.len());
        let payloads = round.slice(payloads_at..payloads_at + payload_len as usize);
        Plan { table, taken, runs, position, round, payloads, partial }
    }
}

/// What a log's turn depends on outside the log.
#[derive(Clone, Copy)]
struct Turn {
    cut: u64,
    journal_only: bool,
    nonce: u32,
}

/// The staged batches from item `first` up to the next change.
fn batches_from(log: &Log, first: usize) -> impl Iterator<Item = &StagedBatch> {
    log.staged.range(first..).map_while(|staged| match staged {
        Staged::Batch(batch) => Some(batch),
        Staged::Change(_) => None,
    })
}

/// Adds the segment's bytes from `start` up to the first new batch.
fn copy_lead(log: &Log, append: &Append, start: u64, out: &mut Aligned) {
    if append.position == 0 {
        out.extend(&Place { log: log.state.id, segment: append.segment }.header());
    } else if let Some(segment) = log.state.open_segment().filter(|_| start < append.position) {
        segment.tail.slices(start..append.position).for_each(|slice| out.extend(slice));
    }
}

fn copy_payload(log: &Log, append: &Append, out: &mut Aligned) {
    copy_lead(log, append, append.payload_start, out);
    let seed = Place { log: log.state.id, segment: append.segment }.seed();
    let mut position = append.first_batch_position();
    for staged in log.staged_batches().take(append.batches.len()) {
        staged.store(seed, position, out);
        position += staged.batch.bytes().len() as u64;
    }
}
