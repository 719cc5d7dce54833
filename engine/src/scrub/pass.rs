//! Paces the scrubber's passes over all logs, and saves their progress across restarts.

use std::time::Duration;

use flushline_records::Offset;
use serde::{Deserialize, Serialize};

use super::check::LogChecker;
use super::{PAUSE_MIN, Scrubber};
use crate::error::{Error, OpenError};
use crate::format::{self, Format};
use crate::log::{Log, LogId, SegmentId};
use crate::paths::{DOCUMENTS, MANIFEST};

/// After each read the scrubber pauses for this many times as long as the read took.
const PAUSE_FACTOR_BUSY: u32 = 32;
const PAUSE_FACTOR_IDLE: u32 = 1;
/// The store counts as busy for this long after a commit.
const BUSY_FOR: Duration = Duration::from_secs(1);

/// A pass aims to end after this share of its time.
const PASS_SHARE: f64 = 0.9;
/// How often the pace is set anew from what is left to check.
const PLAN_INTERVAL: Duration = Duration::from_secs(10);
/// A plan looks at every log, so a store with many plans no more often than this for each of them.
const PLAN_INTERVAL_PER_LOG: Duration = Duration::from_millis(2);
/// The time between two saves doubles from the minimum to the maximum, so that a broker that runs
/// only briefly saves too.
const SAVE_INTERVAL_MIN: Duration = Duration::from_millis(250);
const SAVE_INTERVAL_MAX: Duration = Duration::from_secs(300);
const SUSPECTS_MAX: usize = 4096;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

const PROGRESS: Format = format::document(1);

/// The contents of the progress file. Times are in milliseconds since 1970.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ScrubProgress {
    /// When the last complete pass began, and when the current one did.
    checked_ms: i64,
    began_ms: i64,
    /// When the next read is due.
    due_ms: i64,
    /// Logs are checked in the order of their ids. `None` between two passes.
    next: Option<(LogId, Offset)>,
    /// Segments with known damage. A start checks them first.
    suspects: Vec<(LogId, SegmentId)>,
}

struct ScrubTask<'a> {
    scrubber: &'a Scrubber,
    pass_ms: i64,
    /// The wall clock is read once, so that a jump of it does not change the pace.
    started: Duration,
    started_ms: i64,
    progress: ScrubProgress,
    saved: Option<ScrubProgress>,
    save_at: Duration,
    save_interval: Duration,
}

impl Scrubber {
    /// Never returns.
    pub(crate) async fn run(&self, interval: Duration) {
        let (now, now_ms) = (self.env.clock.now(), self.env.clock.wall_ms());
        let path = self.env.files.scrub();
        // Without its file, the scrubber begins a pass.
        let loaded = PROGRESS.load(&self.env.io, &path).await.ok().flatten();
        let saved =
            loaded.and_then(|loaded| loaded.decode::<ScrubProgress>(&self.env.io, &path).ok());
        let mut progress = saved.clone().unwrap_or(ScrubProgress {
            checked_ms: now_ms,
            began_ms: now_ms,
            due_ms: now_ms,
            next: Some((LogId(0), Offset::ZERO)),
            suspects: Vec::new(),
        });
        if progress.began_ms > now_ms {
            // The clock has been set back.
            (progress.checked_ms, progress.began_ms, progress.due_ms) = (now_ms, now_ms, now_ms);
        }
        let pass_ms = (interval.as_millis() / 2).clamp(1, i64::MAX as u128 / 4) as i64;
        let (save_at, save_interval) = (now, SAVE_INTERVAL_MIN);
        let mut task = ScrubTask {
            scrubber: self,
            pass_ms,
            started: now,
            started_ms: now_ms,
            progress,
            saved,
            save_at,
            save_interval,
        };
        task.publish_age();
        task.check_suspects().await;
        loop {
            if task.pass().await.is_err() {
                // The store has said why it is offline. The pass is overdue until a restart.
                self.env.sleep(PLAN_INTERVAL).await;
            }
        }
    }
}

impl ScrubTask<'_> {
    fn now_ms(&self) -> i64 {
        self.started_ms
            .saturating_add((self.scrubber.env.clock.now() - self.started).as_millis() as i64)
    }

    fn publish_age(&self) {
        let age_ms = self.now_ms().saturating_sub(self.progress.checked_ms).max(0);
        self.scrubber.age.set(Duration::from_millis(age_ms as u64));
        self.scrubber.age_measured_at.set(Some(self.scrubber.env.clock.now()));
    }

    /// Finds again what was damaged before the start, and the holes that a repair has left.
    async fn check_suspects(&mut self) {
        let scrubber = self.scrubber;
        let mut ranges = Vec::new();
        {
            let logs = scrubber.logs.all();
            let repaired = logs.values().filter(|log| log.state.is_repaired);
            ranges.extend(repaired.map(|log| (log.state.id, Offset::ZERO, Offset::MAX)));
            ranges.extend(self.progress.suspects.iter().filter_map(|&(log, segment)| {
                Some((
                    log,
                    segment.base_offset,
                    logs.get(&log)?.state.segment(segment)?.next_offset,
                ))
            }));
        }
        for (log, from, end) in ranges {
            if let Ok(check) = LogChecker::new(scrubber, log, from) {
                // Whatever cannot be read now is checked again by the pass.
                let _ = check.until(end).run_to_end().await;
            }
        }
    }

    /// The logs that the pass has yet to begin, last first, and the milliseconds that it has for
    /// each byte that is left.
    fn plan(&self, (next, offset): (LogId, Offset)) -> (Vec<LogId>, f64) {
        let (mut logs, mut left, mut total) = (Vec::new(), 0, 0);
        for log in self.scrubber.logs.all().values().map(|log| &log.state) {
            total += log.size();
            if log.id > next {
                logs.push(log.id);
                left += log.size();
            } else if log.id == next {
                for segment in log.segments.iter().filter(|it| it.next_offset > offset) {
                    let base = segment.id.base_offset;
                    let share = (segment.next_offset - offset.max(base)) as f64
                        / (segment.next_offset - base).max(1) as f64;
                    left += (segment.size as f64 * share) as u64;
                }
            }
        }
        logs.sort_unstable_by(|a, b| b.cmp(a));
        self.scrubber.pass_progress.set(1.0 - left as f64 / total.max(1) as f64);
        let left_ms = self.deadline_ms().saturating_sub(self.now_ms()).max(0);
        (logs, left_ms as f64 / left.max(1) as f64)
    }

    fn deadline_ms(&self) -> i64 {
        self.progress.began_ms.saturating_add((self.pass_ms as f64 * PASS_SHARE) as i64)
    }

    async fn pass(&mut self) -> Result<(), Error> {
        let scrubber = self.scrubber;
        if self.progress.next.is_none() {
            scrubber.pass_progress.set(1.0);
            self.sleep_until_ms(self.progress.began_ms.saturating_add(self.pass_ms)).await;
            (self.progress.began_ms, self.progress.due_ms) = (self.now_ms(), self.now_ms());
        }
        let mut next = self.progress.next.unwrap_or((LogId(0), Offset::ZERO));
        let (mut logs, mut ms_per_byte) = self.plan(next);
        let (mut planned_at, mut owed_ms, mut is_complete) = (scrubber.env.clock.now(), 0.0, true);
        let mut check = LogChecker::new(scrubber, next.0, next.1).ok();
        loop {
            scrubber.logs.check_online()?;
            let Some(current) = &mut check else {
                let Some(log) = logs.pop() else { break };
                next = (log, Offset::ZERO);
                check = LogChecker::new(scrubber, log, Offset::ZERO).ok();
                continue;
            };
            self.sleep_until_ms(self.progress.due_ms.min(self.deadline_ms())).await;
            let started = scrubber.env.clock.now();
            let for_all_logs = PLAN_INTERVAL_PER_LOG * scrubber.logs.all().len() as u32;
            if started >= planned_at + PLAN_INTERVAL.max(for_all_logs) {
                ((logs, ms_per_byte), planned_at) = (self.plan(next), started);
            }
            match current.step().await {
                Ok(Some(bytes)) => {
                    next.1 = current.offset;
                    owed_ms += bytes as f64 * ms_per_byte;
                    self.progress.next = Some(next);
                    self.progress.due_ms = self.progress.due_ms.saturating_add(owed_ms as i64);
                    owed_ms = owed_ms.fract();
                    self.pause_after_read(started).await;
                }
                Ok(None) | Err(Error::UnknownLog | Error::Offline(_)) => check = None,
                Err(error) => {
                    tracing::warn!("the scrubber leaves a partition for its next pass: {error}");
                    (check, is_complete) = (None, false);
                    scrubber.env.sleep(RETRY_PAUSE).await;
                }
            }
        }
        self.check_documents().await;
        if is_complete {
            self.progress.checked_ms = self.progress.began_ms;
        }
        self.progress.next = None;
        self.publish_age();
        Ok(())
    }

    async fn pause_after_read(&self, started: Duration) {
        let now = self.scrubber.env.clock.now();
        let is_busy = now < self.scrubber.queue.committed_at() + BUSY_FOR;
        let factor = if is_busy { PAUSE_FACTOR_BUSY } else { PAUSE_FACTOR_IDLE };
        let pause = ((now - started) * factor).clamp(PAUSE_MIN, PLAN_INTERVAL);
        self.scrubber.env.clock.sleep_until(now + pause).await;
    }

    /// Saves the progress meanwhile, when that is due.
    async fn sleep_until_ms(&mut self, at_ms: i64) {
        let clock = &self.scrubber.env.clock;
        loop {
            if clock.now() >= self.save_at {
                self.save().await;
            }
            let left_ms = at_ms.saturating_sub(self.now_ms());
            if left_ms <= 0 {
                return;
            }
            let wake = clock.now().saturating_add(Duration::from_millis(left_ms as u64));
            clock.sleep_until(wake.min(self.save_at)).await;
        }
    }

    async fn save(&mut self) {
        let scrubber = self.scrubber;
        self.save_at = scrubber.env.clock.now() + self.save_interval;
        self.save_interval = (2 * self.save_interval).min(SAVE_INTERVAL_MAX);
        let damaged_segments = |log: &Log| {
            Vec::from_iter(log.damaged_ranges().map(|range| (log.state.id, range.segment)))
        };
        let mut suspects = {
            let (tally, logs) = (scrubber.logs.tally(), scrubber.logs.all());
            let damaged = tally.damaged.iter().filter_map(|id| logs.get(id));
            Vec::from_iter(damaged.flat_map(damaged_segments))
        };
        suspects.dedup();
        suspects.truncate(SUSPECTS_MAX);
        self.progress.suspects = suspects;
        // A pass that has read nothing is not worth a write.
        let has_news = self.saved.as_ref() != Some(&self.progress)
            && (scrubber.checked_bytes.get() > 0 || !self.progress.suspects.is_empty());
        if !has_news || scrubber.logs.check_serving().is_err() || scrubber.space.is_full() {
            return;
        }
        let file = PROGRESS.two_copies(&format::encode(&self.progress));
        // A failure only has the next start check some bytes again.
        if scrubber.env.io.replace(&scrubber.env.files.scrub(), file).await.is_ok() {
            self.saved = Some(self.progress.clone());
        }
    }

    /// Checks the files that hold two copies, and has a bad one written again.
    async fn check_documents(&self) {
        let (scrubber, io) = (self.scrubber, &self.scrubber.env.io);
        let damage = match format::CHECKPOINT.load(io, &scrubber.env.files.checkpoint()).await {
            Ok(loaded) => loaded.and_then(|loaded| loaded.damage),
            Err(OpenError::Damaged(damage)) => Some(damage),
            Err(_) => None,
        };
        if let Some(damage) = damage {
            scrubber.reader.count_damage();
            tracing::warn!("{damage}; taking a new checkpoint");
            scrubber.schedule.request();
        }
        if scrubber.env.files.core > 0 {
            return;
        }
        let documents = DOCUMENTS.map(|path| (path, format::document(u32::MAX)));
        for (path, format) in [(MANIFEST, format::MANIFEST)].into_iter().chain(documents) {
            let _lock = scrubber.documents.lock().await;
            match format.load(io, path).await {
                Ok(Some(loaded)) if loaded.damage.is_some() => {
                    scrubber.reader.count_damage();
                    format.mend(io, path, &loaded).await;
                }
                Err(OpenError::Damaged(damage)) => {
                    scrubber.reader.count_damage();
                    tracing::error!("{damage}; the broker cannot start again with this file");
                }
                _ => {}
            }
        }
    }
}
