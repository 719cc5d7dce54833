//! Keeps each key's latest record, at its offset, and drops the rest.
//!
//! A pass maps the keys of as much of the uncompacted log as its memory holds, then rewrites the
//! segments up to there, oldest first. Each rewritten group replaces its sources in one journal
//! entry, so a crash leaves either the old segments or the new one. Keys that do not fit the map
//! wait for the next pass.
//!
//! A pass stops short of open transactions, and drops the records of aborted ones.

use std::ops::Range;
use std::time::Duration;

use flushline_records::Offset;
use flushline_records::batch::{self, Header, Marker, Records};

use super::Cleaner;
use super::markers::{MarkerAction, MarkerRetention};
use super::offset_map::OffsetMap;
use super::policy::{Compaction, Scope};
use crate::disk::Fault;
use crate::env::Env;
use crate::error::Error;
use crate::log::{Change, Log, LogId, Rewrite, Segment, SegmentId};
use crate::read::{ReadLimit, STORED_BYTES_MAX};
use crate::segments::SegmentWriter;

const READ_BYTES: usize = 128 << 10;

/// Compaction yields the thread after this long, so that no commit waits much longer for it.
const SLICE: Duration = Duration::from_micros(100);
const PAUSE: Duration = Duration::from_micros(10);
const RECORDS_PER_CLOCK_READ: u32 = 64;

/// Keeps the journal entry that names a group's sources small.
const GROUP_SEGMENTS_MAX: usize = 128;

impl Cleaner {
    /// Runs one pass if the log is due for it, and returns whether it did.
    pub(crate) async fn compact(
        &self,
        id: LogId,
        policy: Compaction,
        below: Offset,
    ) -> Result<bool, Error> {
        let (env, now_ms) = (&*self.env, self.env.clock.expiry_ms());
        let scope = {
            let log = self.logs.live(id)?;
            if !log.is_compactable() {
                return Ok(false);
            }
            policy.due(&log.state, log.stable(below), now_ms)
        };
        let Some(scope) = scope else { return Ok(false) };
        let keys_max = (scope.dirty.end - scope.dirty.start) as u64;
        let latest = OffsetMap::new(env.random(), keys_max, policy.memory_bytes);
        let throttle = Throttle { env, since: env.clock.now(), records: 0 };
        let markers = MarkerRetention::new(now_ms, policy.tombstone_ms);
        let mut pass = Pass {
            cleaner: self,
            log: id,
            scope,
            latest,
            markers,
            throttle,
            tombstones_left: false,
        };
        pass.run().await?;
        Ok(true)
    }
}

struct Pass<'a> {
    cleaner: &'a Cleaner,
    log: LogId,
    scope: Scope,
    latest: OffsetMap,
    markers: MarkerRetention,
    throttle: Throttle<'a>,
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
        self.cleaner.logs.live(self.log)?.rewrite = Some(Rewrite::default());
        self.scope.dirty.end = self.map_keys().await?;
        let mut from = Offset::ZERO;
        while let Some(group) = self.next_group(from)? {
            from = group.offsets.end;
            self.rewrite(group).await?;
        }
        let left_ms = self.tombstones_left.then(|| self.cleaner.env.clock.wall_ms());
        let progress = self.log(|log| {
            log.state.compacted.after(self.scope.dirty.end, self.scope.horizon, left_ms)
        })?;
        self.cleaner.queue.commit(self.log, Change::Compacted(progress)).await
    }

    /// Calls `visit` with the log. Fails if the log was truncated since the pass began: the offset
    /// map is then wrong.
    fn log<T>(&self, visit: impl FnOnce(&mut Log) -> T) -> Result<T, Error> {
        let mut log = self.cleaner.logs.live(self.log)?;
        match log.rewrite.as_ref().is_some_and(|pass| !pass.is_abandoned) {
            true => Ok(visit(&mut log)),
            false => Err(Error::Io("the log was cut during compaction".into())),
        }
    }

    /// Reads the next batches in `offsets`, and moves `offsets` past them. Retention may have moved
    /// the log's start meanwhile.
    async fn read(&self, offsets: &mut Range<Offset>) -> Result<bytes::Bytes, Error> {
        offsets.start = self.log(|log| log.state.start)?.max(offsets.start);
        let bytes = self
            .cleaner
            .reader
            .batches(self.log, offsets.clone(), ReadLimit::at_least_one_batch(READ_BYTES))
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
                    self.throttle.step().await;
                    continue;
                }
                for record in Records::new(stored, STORED_BYTES_MAX)?.iter() {
                    let record = record?;
                    let dirty = record.key().filter(|_| record.offset() >= self.scope.dirty.start);
                    if dirty.is_some_and(|key| !self.latest.set(key, record.offset())) {
                        return Ok(record.offset());
                    }
                    self.throttle.step().await;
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
        let id = SegmentId { base_offset: group.offsets.start, nonce: self.cleaner.env.random() };
        let directory = self.log(|log| {
            log.rewrite = Some(Rewrite { writing: Some(id), is_abandoned: false });
            log.state.directory()
        })?;
        let cleaner = self.cleaner;
        let failed = |fault: Fault| {
            Error::Io(
                format!(
                    "cannot write {}: {fault}",
                    cleaner.env.io.disk.locate(&id.path(&directory))
                )
                .into(),
            )
        };
        let mut writer =
            SegmentWriter::create(&cleaner.env, self.log, &directory, id).await.map_err(failed)?;
        let mut unread = group.offsets.clone();
        while !unread.is_empty() {
            if cleaner.space.is_full() {
                return Err(Error::DiskFull);
            }
            for stored in batch::split(&self.read(&mut unread).await?) {
                if let Some(marker) = Marker::read(stored) {
                    if let Some(kept) = self.keep_marker(marker, stored).await? {
                        writer.push(&kept, Header::new(&kept)?).await.map_err(failed)?;
                    }
                    continue;
                }
                let filtered = self.filter_batch(stored).await?;
                let kept = filtered.as_deref().unwrap_or(stored);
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
        cleaner
            .queue
            .commit(
                self.log,
                Change::Replace { old: group.sources.clone(), new: new.map(Box::new) },
            )
            .await?;
        // If retention deleted a source first, the replacement was ignored. The other sources then
        // still have their old values, so the pass must stop before it drops any later tombstone.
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
        self.throttle.step().await;
        Ok(match self.markers.decide(marker, header) {
            _ if header.next_offset() >= self.scope.dirty.end => Some(stored.to_vec()),
            MarkerAction::Keep => Some(stored.to_vec()),
            MarkerAction::Replace(batch) => Some(batch.bytes().to_vec()),
            MarkerAction::Remove => None,
        })
    }

    /// The batch without its outdated records, or `None` if it keeps them all.
    async fn filter_batch(&mut self, stored: &[u8]) -> Result<Option<Vec<u8>>, Error> {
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
            self.throttle.step().await;
        }
        let codec = header.codec()?;
        Ok((count < header.record_count())
            .then(|| batch::with_records(stored, codec, &kept, count)))
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if let Some(mut log) = self.cleaner.logs.get(self.log) {
            log.rewrite = None;
            self.cleaner.logs.garbage().sweep(self.log);
            self.cleaner.env.wake.garbage_collector.notify_one();
        }
    }
}

/// Pauses a pass now and then, so that commits get the thread.
struct Throttle<'a> {
    env: &'a Env,
    since: Duration,
    records: u32,
}

impl Throttle<'_> {
    async fn step(&mut self) {
        self.records = self.records.wrapping_add(1);
        let clock = &self.env.clock;
        if self.records.is_multiple_of(RECORDS_PER_CLOCK_READ) && clock.now() - self.since >= SLICE
        {
            // A timer and not a yield, so that the runtime polls its sockets.
            clock.sleep_until(clock.now() + PAUSE).await;
            self.since = clock.now();
        }
    }
}
