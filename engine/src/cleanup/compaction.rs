//! Keeps each key's latest record, at its offset, and drops the rest.
//!
//! A pass maps the keys of as much of the uncompacted log as its memory holds, then rewrites the
//! segments up to there, oldest first. Each rewritten group replaces its sources in one journal
//! entry, so a crash leaves either. A key with too many neighbours waits for the next pass.
//!
//! A pass stops short of open transactions, and drops the records of aborted ones.

use std::ops::Range;
use std::time::Duration;

use flushline_records::Offset;
use flushline_records::batch::{self, Header, Marker, Records};
use rand::Rng;

use super::latest::Latest;
use super::markers::{Fate, Markers};
use crate::disk::Fault;
use crate::log::{
    Change, Compacting, Log, LogId, LogState, Segment, SegmentId, SegmentWriter, Status,
};
use crate::read::{self, STORED_BYTES_MAX};
use crate::store::Core;
use crate::{Budget, Error};

const READ_BYTES: usize = 128 << 10;

/// Compaction gives the core back after this long, so that no commit waits much longer for it.
const SLICE: Duration = Duration::from_micros(100);
const PAUSE: Duration = Duration::from_micros(10);
const RECORDS_PER_CLOCK_READ: u32 = 64;

/// Keeps the journal entry that names a group's sources small.
const GROUP_SEGMENTS_MAX: usize = 128;

/// When a log is compacted. The defaults are Kafka's.
#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    dirty_ratio_min: f64,
    lag_ms_min: i64,
    pub(super) lag_ms_max: i64,
    tombstone_ms: i64,
    memory_bytes: usize,
}

impl Default for Compaction {
    fn default() -> Self {
        Self {
            dirty_ratio_min: 0.5,
            lag_ms_min: 0,
            lag_ms_max: i64::MAX,
            tombstone_ms: 86_400_000,
            memory_bytes: 32 << 20,
        }
    }
}

impl Compaction {
    /// A pass starts once this share of the finished segments' bytes has not been compacted.
    #[must_use]
    pub fn dirty_ratio_min(self, dirty_ratio_min: f64) -> Self {
        Self { dirty_ratio_min, ..self }
    }

    /// A record stays as it is for `min` milliseconds, and starts a pass after `max`.
    #[must_use]
    pub fn lag_ms(self, min: i64, max: i64) -> Self {
        Self { lag_ms_min: min, lag_ms_max: max, ..self }
    }

    /// A tombstone stays this long after the pass that removed its key's other records.
    #[must_use]
    pub fn tombstone_ms(self, tombstone_ms: i64) -> Self {
        Self { tombstone_ms, ..self }
    }

    /// Memory for the keys of one pass, at 30 bytes each.
    #[must_use]
    pub fn memory_bytes(self, memory_bytes: usize) -> Self {
        Self { memory_bytes, ..self }
    }

    /// The pass that `log` is due for.
    fn due(self, log: &LogState, below: Offset, now_ms: i64) -> Option<Scope> {
        let clean_end = log.compacted.clean_end.max(log.start);
        let settled = |segment: &&Segment| {
            let aged = segment.next_offset <= clean_end
                || now_ms.saturating_sub(segment.newest_ms()) >= self.lag_ms_min;
            !segment.open && !segment.is_dirty() && segment.next_offset <= below && aged
        };
        let (mut end, mut all_bytes, mut dirty_bytes, mut overdue) = (log.start, 0, 0, false);
        for segment in log.segments.iter().take_while(settled) {
            (end, all_bytes) = (segment.next_offset, all_bytes + segment.size);
            if end > clean_end {
                dirty_bytes += segment.size;
                overdue |= now_ms.saturating_sub(segment.opened_ms) >= self.lag_ms_max;
            }
        }
        // Offsets between the last settled segment and the next one hold no record.
        let reach = log.segment_from(end).map_or(log.end, |next| next.id.base_offset).max(end);
        let horizon = log.compacted.tombstone_horizon(now_ms.saturating_sub(self.tombstone_ms));
        let dirty = dirty_bytes > 0
            && (overdue || dirty_bytes as f64 >= self.dirty_ratio_min * all_bytes as f64);
        (reach >= clean_end && (dirty || horizon.is_some()))
            .then(|| Scope { dirty: clean_end..end.max(clean_end), horizon })
    }
}

struct Scope {
    dirty: Range<Offset>,
    /// Tombstones before this go.
    horizon: Option<Offset>,
}

/// A pass would stop at damage, and keep the mend from its turn.
pub(super) fn is_compactable(log: &Log) -> bool {
    log.compacting.is_none() && log.status == Status::Online && !log.is_damaged()
}

/// Runs one pass if the log is due for it, and returns whether it did.
pub(crate) async fn compact(
    core: &Core,
    id: LogId,
    policy: Compaction,
    below: Offset,
) -> Result<bool, Error> {
    let now_ms = core.clock.expiry_ms();
    let scope = {
        let state = &mut *core.state.borrow_mut();
        let log = state.live(id)?;
        is_compactable(log).then(|| policy.due(&log.state, log.stable(below), now_ms)).flatten()
    };
    let Some(scope) = scope else { return Ok(false) };
    let secret = core.state.borrow_mut().random.random();
    let latest =
        Latest::new(secret, (scope.dirty.end - scope.dirty.start) as u64, policy.memory_bytes);
    let pace = Pace { core, since: core.clock.now(), records: 0 };
    let markers = Markers::new(now_ms, policy.tombstone_ms);
    let mut pass = Pass { core, log: id, scope, latest, markers, pace, tombstones_left: false };
    pass.run().await.map(|()| true)
}

struct Pass<'a> {
    core: &'a Core,
    log: LogId,
    scope: Scope,
    latest: Latest,
    markers: Markers,
    pace: Pace<'a>,
    tombstones_left: bool,
}

/// Adjacent segments that become one.
struct Group {
    sources: Vec<(SegmentId, u64)>,
    offsets: Range<Offset>,
    opened_ms: i64,
    written_ms: i64,
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<(), Error> {
        self.core.state.borrow_mut().live(self.log)?.compacting = Some(Compacting::default());
        self.scope.dirty.end = self.map_keys().await?;
        let mut from = Offset::ZERO;
        while let Some(group) = self.next_group(from)? {
            from = group.offsets.end;
            self.rewrite(group).await?;
        }
        let left_ms = self.tombstones_left.then(|| self.core.clock.wall_ms());
        let progress = self.log(|log| {
            log.state.compacted.after(self.scope.dirty.end, self.scope.horizon, left_ms)
        })?;
        self.core.change(self.log, Change::Compacted(progress)).await
    }

    /// Fails if the log was cut since the pass began: what the pass knows of its keys is then wrong.
    fn log<T>(&self, look: impl FnOnce(&mut Log) -> T) -> Result<T, Error> {
        let mut state = self.core.state.borrow_mut();
        let log = state.live(self.log)?;
        match log.compacting.as_ref().is_some_and(|pass| !pass.abandoned) {
            true => Ok(look(log)),
            false => Err(Error::Io("the log was cut during compaction".into())),
        }
    }

    /// The next batches in `offsets`, which moves past them. Retention may be eating its start.
    async fn read(&self, offsets: &mut Range<Offset>) -> Result<bytes::Bytes, Error> {
        offsets.start = self.log(|log| log.state.start)?.max(offsets.start);
        let bytes = read::batches(
            self.core,
            self.log,
            offsets.clone(),
            Budget::at_least_one_batch(READ_BYTES),
        )
        .await?;
        let last = batch::split(&bytes).last().and_then(|last| Header::new(last).ok());
        offsets.start = last.map_or(offsets.end, Header::next_offset);
        Ok(bytes)
    }

    /// Returns the offset up to which all keys are mapped.
    async fn map_keys(&mut self) -> Result<Offset, Error> {
        let mut unread = self.scope.dirty.clone();
        while !unread.is_empty() {
            for stored in batch::split(&self.read(&mut unread).await?) {
                let header = Header::new(stored)?;
                if header.is_control() || self.is_aborted(header)? {
                    self.pace.step().await;
                    continue;
                }
                for record in Records::new(stored, STORED_BYTES_MAX)?.iter() {
                    let record = record?;
                    let dirty = record.key().filter(|_| record.offset() >= self.scope.dirty.start);
                    if dirty.is_some_and(|key| !self.latest.set(key, record.offset())) {
                        return Ok(record.offset());
                    }
                    self.pace.step().await;
                }
            }
        }
        Ok(self.scope.dirty.end)
    }

    fn next_group(&self, from: Offset) -> Result<Option<Group>, Error> {
        self.log(|log| {
            let in_scope =
                |segment: &&Segment| segment.id.base_offset < self.scope.dirty.end && !segment.open;
            let mut segments = log
                .state
                .segments
                .iter()
                .skip_while(|segment| segment.next_offset <= from)
                .take_while(in_scope);
            let first = segments.next()?;
            let offsets = first.id.base_offset..first.next_offset;
            let (sources, mut size) = (vec![(first.id, first.size)], first.size);
            let mut group = Group {
                sources,
                offsets,
                opened_ms: first.opened_ms,
                written_ms: first.written_ms,
            };
            for segment in segments.take(GROUP_SEGMENTS_MAX - 1) {
                size += segment.size;
                if size > log.config.segment_bytes.into() {
                    break;
                }
                group.sources.push((segment.id, segment.size));
                (group.offsets.end, group.written_ms) = (segment.next_offset, segment.written_ms);
            }
            Some(group)
        })
    }

    async fn rewrite(&mut self, group: Group) -> Result<(), Error> {
        let id = SegmentId {
            base_offset: group.offsets.start,
            nonce: self.core.state.borrow_mut().random.random(),
        };
        let directory = self.log(|log| {
            log.compacting = Some(Compacting { writing: Some(id), abandoned: false });
            log.state.directory()
        })?;
        let core = self.core;
        let failed = |fault: Fault| {
            Error::Io(
                format!("cannot write {}: {fault}", core.io.disk.locate(&id.path(&directory)))
                    .into(),
            )
        };
        let mut writer =
            SegmentWriter::create(core, self.log, &directory, id).await.map_err(failed)?;
        let mut unread = group.offsets.clone();
        while !unread.is_empty() {
            if core.state.borrow().space.is_full() {
                return Err(Error::DiskFull);
            }
            for stored in batch::split(&self.read(&mut unread).await?) {
                if let Some(marker) = Marker::read(stored) {
                    if let Some(kept) = self.keep_marker(marker, stored).await? {
                        writer.push(&kept, Header::new(&kept)?).await.map_err(failed)?;
                    }
                    continue;
                }
                let thinned = self.thin(stored).await?;
                let kept = thinned.as_deref().unwrap_or(stored);
                let header = Header::new(kept)?;
                // The last batch stays even if it is empty: it takes a reader to the log's end.
                let is_needed = header.record_count() > 0
                    || header.next_offset() >= self.scope.dirty.end
                    || self.log(|log| log.state.producers.is_latest(header))?;
                if is_needed {
                    self.markers.note_kept(header);
                    writer.push(kept, header).await.map_err(failed)?;
                }
            }
        }
        let new = writer.finish(group.opened_ms, group.written_ms).await.map_err(failed)?;
        self.log(|_| ())?;
        core.change(
            self.log,
            Change::Replace { old: group.sources.clone(), new: new.map(Box::new) },
        )
        .await?;
        // If retention took a source first, the rest stay as they were, and so must all tombstones after them.
        match self.log(|log| {
            group.sources.iter().any(|(source, _)| log.state.segment(*source).is_some())
        })? {
            true => Err(Error::Io("the log's start moved during compaction".into())),
            false => Ok(()),
        }
    }

    fn is_aborted(&self, batch: Header<'_>) -> Result<bool, Error> {
        let aborted = |log: &mut Log| log.state.transactions.aborted_from(batch).is_some();
        Ok(batch.is_transactional() && self.log(aborted)?)
    }

    /// What takes the place of a stored marker, if anything does.
    async fn keep_marker(
        &mut self,
        marker: Marker,
        stored: &[u8],
    ) -> Result<Option<Vec<u8>>, Error> {
        let header = Header::new(stored)?;
        self.pace.step().await;
        Ok(match self.markers.judge(marker, header) {
            _ if header.next_offset() >= self.scope.dirty.end => Some(stored.to_vec()),
            Fate::Stays => Some(stored.to_vec()),
            Fate::Stamped(batch) => Some(batch.bytes().to_vec()),
            Fate::Goes => None,
        })
    }

    /// The batch without its outdated records; `None` if it has none.
    async fn thin(&mut self, stored: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let header = Header::new(stored)?;
        let (mut kept, mut count, is_aborted) = (Vec::new(), 0, self.is_aborted(header)?);
        for record in Records::new(stored, STORED_BYTES_MAX)?.iter() {
            let record = record?;
            let offset = record.offset();
            let is_tombstone = record.value().is_none();
            let is_latest = |key| self.latest.get(key).is_none_or(|latest| latest <= offset);
            let expired = is_tombstone && Some(offset) < self.scope.horizon;
            let is_live = !is_aborted && !expired && record.key().is_some_and(is_latest);
            if offset >= self.scope.dirty.end || is_live {
                self.tombstones_left |= is_tombstone && self.scope.dirty.contains(&offset);
                kept.extend_from_slice(record.raw());
                count += 1;
            }
            self.pace.step().await;
        }
        let codec = header.codec()?;
        Ok((count < header.record_count())
            .then(|| batch::with_records(stored, codec, &kept, count)))
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let state = &mut *self.core.state.borrow_mut();
        if let Some(log) = state.logs.get_mut(&self.log) {
            log.compacting = None;
            state.garbage.sweep(self.log);
            self.core.wake.garbage.notify_one();
        }
    }
}

struct Pace<'a> {
    core: &'a Core,
    since: Duration,
    records: u32,
}

impl Pace<'_> {
    async fn step(&mut self) {
        self.records = self.records.wrapping_add(1);
        let clock = &self.core.clock;
        if self.records.is_multiple_of(RECORDS_PER_CLOCK_READ) && clock.now() - self.since >= SLICE
        {
            // A timer, and not a mere yield, so that the runtime looks at its sockets.
            clock.sleep_until(clock.now() + PAUSE).await;
            self.since = clock.now();
        }
    }
}
