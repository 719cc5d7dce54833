//! Readies segments for compaction, which reads only those that are closed and whole on disk.
//!
//! One commit and one checkpoint do that for all of a core's logs.

use std::time::Duration;

use super::Compaction;
use super::compaction::is_compactable;
use crate::log::{Change, LogId, SegmentId};
use crate::store::{Core, State};

const LOOK_INTERVAL: Duration = Duration::from_millis(10);
/// A segment that takes longer, as on a full disk, is left to the next sweep.
const WAIT_MAX: Duration = Duration::from_secs(5);

/// Closes each open segment that is too old, and waits until every closed one is on disk.
pub(crate) async fn finish_segments(core: &Core, logs: impl Iterator<Item = (LogId, Compaction)>) {
    let mut unfinished: Vec<_> = logs.filter_map(|(id, policy)| begin(core, id, policy)).collect();
    let deadline = core.clock.now() + WAIT_MAX;
    while !unfinished.is_empty() && core.clock.now() < deadline {
        if advance(&mut core.state.borrow_mut(), &mut unfinished) {
            core.wake.commit.notify_one();
        }
        core.clock.sleep_until(core.clock.now() + LOOK_INTERVAL).await;
    }
}

/// The newest segment of the log that is to be waited for.
fn begin(core: &Core, id: LogId, policy: Compaction) -> Option<(LogId, SegmentId)> {
    let (stale, unwritten) = {
        let state = &mut *core.state.borrow_mut();
        let log = state.live(id).ok().filter(|log| is_compactable(log))?;
        let opened_by_ms =
            core.clock.expiry_ms().saturating_sub(policy.lag_ms_max.min(log.config.segment_ms));
        let stale = log.state.open_segment().filter(|open| open.opened_ms <= opened_by_ms);
        let unwritten = log.state.segments.iter().rfind(|it| !it.open && it.is_dirty());
        (stale.map(|it| it.id), unwritten.map(|it| it.id))
    };
    if let Some(segment) = stale {
        core.stage(id, Change::Close(segment)).ok()?;
    }
    Some((id, stale.or(unwritten)?))
}

/// Drops the segments that are finished, and returns whether it asked for a checkpoint.
fn advance(state: &mut State, unfinished: &mut Vec<(LogId, SegmentId)>) -> bool {
    let mut is_any_closed = false;
    unfinished.retain(|&(id, segment)| {
        let Ok(log) = state.live(id) else { return false };
        let Some(segment) = log.state.segments.iter().rfind(|it| it.id == segment) else {
            return false;
        };
        is_any_closed |= !segment.open && segment.is_dirty();
        !log.is_offline() && (segment.open || segment.is_dirty())
    });
    let is_needed = is_any_closed && !state.checkpoints.running;
    state.checkpoints.wanted |= is_needed;
    is_needed
}
