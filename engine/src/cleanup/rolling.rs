//! Prepares segments for compaction, which reads only those that are closed and wholly on disk.
//!
//! One commit and one checkpoint do that for all of a core's logs.

use std::time::Duration;

use super::Cleaner;
use super::policy::Compaction;
use crate::log::{Change, LogId, SegmentKey};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A segment that takes longer, as on a full disk, is left to the next call.
const WAIT_MAX: Duration = Duration::from_secs(5);

impl Cleaner {
    /// Closes each open segment that is too old, and waits until every closed one is on disk.
    pub(crate) async fn roll_segments(&self, logs: impl Iterator<Item = (LogId, Compaction)>) {
        let mut unfinished: Vec<_> =
            logs.filter_map(|(id, policy)| self.roll(id, policy)).collect();
        let deadline = self.env.clock.now() + WAIT_MAX;
        while !unfinished.is_empty() && self.env.clock.now() < deadline {
            if self.retain_unfinished(&mut unfinished) && !self.schedule.is_running() {
                self.schedule.request();
            }
            self.env.sleep(POLL_INTERVAL).await;
        }
    }

    /// Closes the log's open segment if it is too old. Returns the newest segment to wait for.
    fn roll(&self, id: LogId, policy: Compaction) -> Option<SegmentKey> {
        let (stale, unwritten) = {
            let log = self.logs.live(id).ok().filter(|log| log.is_compactable())?;
            let age_ms_max = policy.lag_ms_max.min(log.config.segment_ms);
            let opened_by_ms = self.env.clock.expiry_ms().saturating_sub(age_ms_max);
            let stale = log.state.open_segment().filter(|open| open.opened_ms <= opened_by_ms);
            let unwritten = log.state.segments.iter().rfind(|it| !it.open && it.is_dirty());
            (stale.map(|it| it.id), unwritten.map(|it| it.id))
        };
        if let Some(segment) = stale {
            self.queue.stage(id, Change::Close(segment)).ok()?;
        }
        Some(SegmentKey { log: id, segment: stale.or(unwritten)? })
    }

    /// Keeps the segments that are still open or dirty, and returns whether any of them waits only
    /// for a checkpoint.
    fn retain_unfinished(&self, unfinished: &mut Vec<SegmentKey>) -> bool {
        let mut needs_checkpoint = false;
        unfinished.retain(|key| {
            let Ok(log) = self.logs.live(key.log) else { return false };
            let Some(segment) = log.state.segment(key.segment) else { return false };
            needs_checkpoint |= !segment.open && segment.is_dirty();
            segment.open || segment.is_dirty()
        });
        needs_checkpoint
    }
}
