//! Reads all of a core's stored bytes again and again, so that damage is found while other replicas
//! still have the records.
//!
//! A pass begins every half interval and is spread over that time, so no byte goes unchecked for
//! longer than the interval. Its progress is kept in a file, and goes on after a restart. While the
//! core is committing, the scrubber takes only a small share of its time, even if it falls behind.

mod check;

use std::cell::RefCell;
use std::time::Duration;

use check::Check;
use flushline_records::Offset;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};

use crate::format::{self, Format};
use crate::log::{LogId, SegmentId};
use crate::names::{DOCUMENTS, MANIFEST};
use crate::store::Core;
use crate::{Error, OpenError};

/// After each read the scrubber pauses for this many times as long as the read took.
const PAUSE_FACTOR_BUSY: u32 = 32;
const PAUSE_FACTOR_IDLE: u32 = 1;
/// A core counts as busy for this long after a commit.
const BUSY_FOR: Duration = Duration::from_secs(1);
/// A timer, and not a mere yield, so that the runtime looks at its sockets.
const PAUSE_MIN: Duration = Duration::from_micros(10);

/// A pass aims to end after this share of its time.
const PASS_SHARE: f64 = 0.9;
/// How often the pace is set anew from what is left to check.
const PLAN_INTERVAL: Duration = Duration::from_secs(10);
/// The time between two saves doubles from the first to the second, so a short run saves too.
const SAVE_INTERVALS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(300));
const SUSPECTS_MAX: usize = 4096;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

const PROGRESS: Format = format::document(1);

/// What the scrubber and the mends of one core have done since the start.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ScrubStats {
    pub checked_bytes: u64,
    /// Found by the scrubber, or by any other reader.
    pub damaged_places: u64,
    pub mended_segments: u64,
    /// Offsets that a repair took out, and that no other replica had.
    pub given_up_offsets: u64,
    /// The share of the current pass that is done, from 0 to 1.
    pub progress: f64,
    /// All bytes that are older than this have been checked within this time.
    pub age: Duration,
}

#[derive(Default)]
pub(crate) struct Scrub {
    pub(crate) stats: RefCell<ScrubStats>,
    /// The age in `stats` is as of this time.
    stated_at: RefCell<Option<Duration>>,
    pub(crate) flaw_found: Notify,
    /// Held by whoever replaces one of the store's documents.
    pub(crate) documents: Mutex<()>,
}

impl Scrub {
    pub(crate) fn stats(&self, now: Duration) -> ScrubStats {
        let stats = *self.stats.borrow();
        let since = self.stated_at.borrow().map_or(Duration::ZERO, |at| now.saturating_sub(at));
        ScrubStats { age: stats.age + since, ..stats }
    }
}

/// The contents of the progress file. Times are in milliseconds since 1970.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Progress {
    /// When the last complete pass began, and when the current one did.
    checked_ms: i64,
    began_ms: i64,
    /// When the next read is due.
    due_ms: i64,
    /// Logs are checked in the order of their ids. `None` between two passes.
    next: Option<(LogId, Offset)>,
    /// Segments with a flaw. A start checks them first.
    suspects: Vec<(LogId, SegmentId)>,
}

struct Scrubber<'a> {
    core: &'a Core,
    pass_ms: i64,
    /// The wall clock is read once, so that a jump of it does not change the pace.
    origin: (Duration, i64),
    progress: Progress,
    saved: Option<Progress>,
    save_at: Duration,
    save_interval: Duration,
}

/// Never returns.
pub(crate) async fn run(core: &Core, interval: Duration) {
    let origin = (core.clock.now(), core.clock.wall_ms());
    let (now, now_ms) = origin;
    let path = core.files.scrub();
    // Without its file, the scrubber begins a pass.
    let loaded = PROGRESS.load(&core.io, &path).await.ok().flatten();
    let saved = loaded.and_then(|loaded| loaded.decode::<Progress>(&core.io, &path).ok());
    let mut progress = saved.clone().unwrap_or(Progress {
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
    let (save_at, save_interval) = (now, SAVE_INTERVALS.0);
    let mut scrubber = Scrubber { core, pass_ms, origin, progress, saved, save_at, save_interval };
    scrubber.publish_age();
    scrubber.check_suspects().await;
    loop {
        if scrubber.pass().await.is_err() {
            // The store has said why it is offline. The pass is overdue until a restart.
            core.clock.sleep_until(core.clock.now() + PLAN_INTERVAL).await;
        }
    }
}

/// Checks a whole log now, and returns whether it is whole.
pub(crate) async fn verify(core: &Core, id: LogId) -> Result<bool, Error> {
    check_now(core, Check::new(core, id, Offset::ZERO)?).await?;
    Ok(!core.state.borrow_mut().live(id)?.is_damaged())
}

async fn check_now(core: &Core, mut check: Check<'_>) -> Result<(), Error> {
    while check.step().await?.is_some() {
        core.clock.sleep_until(core.clock.now() + PAUSE_MIN).await;
    }
    Ok(())
}

impl Scrubber<'_> {
    fn now_ms(&self) -> i64 {
        self.origin.1.saturating_add((self.core.clock.now() - self.origin.0).as_millis() as i64)
    }

    fn publish_age(&self) {
        let age_ms = self.now_ms().saturating_sub(self.progress.checked_ms).max(0);
        self.core.scrub.stats.borrow_mut().age = Duration::from_millis(age_ms as u64);
        self.core.scrub.stated_at.replace(Some(self.core.clock.now()));
    }

    /// Finds again what was damaged before the start, and the holes that a repair has left.
    async fn check_suspects(&mut self) {
        let core = self.core;
        let mut ranges = Vec::new();
        {
            let logs = &core.state.borrow().logs;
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
            if let Ok(check) = Check::new(core, log, from) {
                // The pass comes to whatever cannot be read now.
                let _ = check_now(core, check.until(end)).await;
            }
        }
    }

    /// The logs that the pass has yet to begin, last first, and the milliseconds that it has for
    /// each byte that is left.
    fn plan(&self, (next, offset): (LogId, Offset)) -> (Vec<LogId>, f64) {
        let (mut logs, mut left, mut total) = (Vec::new(), 0, 0);
        for log in self.core.state.borrow().logs.values().map(|log| &log.state) {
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
        self.core.scrub.stats.borrow_mut().progress = 1.0 - left as f64 / total.max(1) as f64;
        let left_ms = self.deadline_ms().saturating_sub(self.now_ms()).max(0);
        (logs, left_ms as f64 / left.max(1) as f64)
    }

    fn deadline_ms(&self) -> i64 {
        self.progress.began_ms.saturating_add((self.pass_ms as f64 * PASS_SHARE) as i64)
    }

    async fn pass(&mut self) -> Result<(), Error> {
        let core = self.core;
        if self.progress.next.is_none() {
            core.scrub.stats.borrow_mut().progress = 1.0;
            self.rest_until(self.progress.began_ms.saturating_add(self.pass_ms)).await;
            (self.progress.began_ms, self.progress.due_ms) = (self.now_ms(), self.now_ms());
        }
        let mut next = self.progress.next.unwrap_or((LogId(0), Offset::ZERO));
        let (mut logs, mut ms_per_byte) = self.plan(next);
        let (mut planned_at, mut owed_ms, mut is_complete) = (core.clock.now(), 0.0, true);
        let mut check = Check::new(core, next.0, next.1).ok();
        loop {
            core.state.borrow().check_online()?;
            let Some(current) = &mut check else {
                let Some(log) = logs.pop() else { break };
                next = (log, Offset::ZERO);
                check = Check::new(core, log, Offset::ZERO).ok();
                continue;
            };
            self.rest_until(self.progress.due_ms.min(self.deadline_ms())).await;
            let started = core.clock.now();
            if started >= planned_at + PLAN_INTERVAL {
                ((logs, ms_per_byte), planned_at) = (self.plan(next), started);
            }
            match current.step().await {
                Ok(Some(bytes)) => {
                    next.1 = current.offset;
                    owed_ms += bytes as f64 * ms_per_byte;
                    self.progress.next = Some(next);
                    self.progress.due_ms = self.progress.due_ms.saturating_add(owed_ms as i64);
                    owed_ms = owed_ms.fract();
                    self.give_way(started).await;
                }
                Ok(None) | Err(Error::UnknownLog | Error::Offline(_)) => check = None,
                Err(error) => {
                    tracing::warn!("the scrubber leaves a partition for its next pass: {error}");
                    (check, is_complete) = (None, false);
                    core.clock.sleep_until(core.clock.now() + RETRY_PAUSE).await;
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

    async fn give_way(&self, started: Duration) {
        let now = self.core.clock.now();
        let is_busy = now < self.core.state.borrow().committed_at + BUSY_FOR;
        let factor = if is_busy { PAUSE_FACTOR_BUSY } else { PAUSE_FACTOR_IDLE };
        let pause = ((now - started) * factor).clamp(PAUSE_MIN, PLAN_INTERVAL);
        self.core.clock.sleep_until(now + pause).await;
    }

    /// Saves the progress meanwhile, when that is due.
    async fn rest_until(&mut self, at_ms: i64) {
        let clock = &self.core.clock;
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
        let core = self.core;
        self.save_at = core.clock.now() + self.save_interval;
        self.save_interval = (2 * self.save_interval).min(SAVE_INTERVALS.1);
        {
            let state = core.state.borrow();
            let flaws = |log: &'_ crate::log::Log| {
                Vec::from_iter(log.flaws().map(|flaw| (log.state.id, flaw.segment)))
            };
            let mut suspects = Vec::from_iter(state.logs.values().flat_map(flaws));
            suspects.dedup();
            suspects.truncate(SUSPECTS_MAX);
            self.progress.suspects = suspects;
            // A pass that has read nothing is as good as none.
            let has_news = self.saved.as_ref() != Some(&self.progress)
                && (core.scrub.stats.borrow().checked_bytes > 0
                    || !self.progress.suspects.is_empty());
            if !has_news || state.check_serving().is_err() || state.space.is_full() {
                return;
            }
        }
        let file = PROGRESS.twice(&format::encode(&self.progress));
        // A failure only has the next start check some bytes again.
        if core.io.replace(&core.files.scrub(), file).await.is_ok() {
            self.saved = Some(self.progress.clone());
        }
    }

    /// Checks the files that hold two copies, and has a bad one written again.
    async fn check_documents(&self) {
        let (core, io) = (self.core, &self.core.io);
        let found = || core.scrub.stats.borrow_mut().damaged_places += 1;
        let damage = match format::CHECKPOINT.load(io, &core.files.checkpoint()).await {
            Ok(loaded) => loaded.and_then(|loaded| loaded.damage),
            Err(OpenError::Damaged(damage)) => Some(damage),
            Err(_) => None,
        };
        if let Some(damage) = damage {
            found();
            tracing::warn!("{damage}; taking a new checkpoint");
            core.state.borrow_mut().checkpoints.wanted = true;
            core.wake.commit.notify_one();
        }
        if core.files.core > 0 {
            return;
        }
        let documents = DOCUMENTS.map(|path| (path, format::document(u32::MAX)));
        for (path, format) in [(MANIFEST, format::MANIFEST)].into_iter().chain(documents) {
            let _turn = core.scrub.documents.lock().await;
            match format.load(io, path).await {
                Ok(Some(loaded)) if loaded.damage.is_some() => {
                    found();
                    format.mend(io, path, &loaded).await;
                }
                Err(OpenError::Damaged(damage)) => {
                    found();
                    tracing::error!("{damage}; the broker cannot start again with this file");
                }
                _ => {}
            }
        }
    }
}
