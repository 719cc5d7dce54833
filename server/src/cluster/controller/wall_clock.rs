//! Keeps a wrong wall clock from deleting anything.
//!
//! Times are kept as offsets from the monotonic clock. The trusted offset follows the wall clock's
//! drift, but not its jumps. A jump is accepted once the other brokers agree with it, or once it
//! has lasted an hour. Two bounds follow:
//!
//! - The ceiling: expiry uses no time later than the trusted time, or than every peer's.
//! - The floor: timestamps use no time earlier than the trusted time, or than every peer's.
//!
//! A broker without peers checks the clock at its start against the time that its last run
//! recorded.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flushline_engine::Clock;
use futures::future::LocalBoxFuture;

use crate::rules::Rule;

/// Clocks that differ by no more than this agree.
pub(super) const TOLERANCE_MS: i64 = 5000;
/// How long a jump must last before it is accepted.
const JUMP_HOLD: Duration = Duration::from_secs(3600);
/// A start that seems to come later than this after the last run may have a wrong clock.
pub(super) const LONG_STOP_MS: i64 = 86_400_000;

/// The offsets between which the wall clock is accepted. All cores share them.
pub(crate) struct ClockBounds {
    pub(super) floor_ms: AtomicI64,
    pub(super) ceiling_ms: AtomicI64,
}

impl Default for ClockBounds {
    /// Nothing expires until the first comparison of clocks.
    fn default() -> Self {
        Self { floor_ms: i64::MIN.into(), ceiling_ms: i64::MIN.into() }
    }
}

/// A clock that gives the trusted time while its wall time is out of bounds.
pub(crate) struct GuardedClock {
    pub(crate) raw: Rc<dyn Clock>,
    pub(crate) bounds: Arc<ClockBounds>,
}

impl GuardedClock {
    fn at_offset(&self, offset_ms: &AtomicI64) -> i64 {
        (self.raw.now().as_millis() as i64).saturating_add(offset_ms.load(Relaxed))
    }
}

impl Clock for GuardedClock {
    fn now(&self) -> Duration {
        self.raw.now()
    }

    fn wall_ms(&self) -> i64 {
        let (wall_ms, floor_ms) = (self.raw.wall_ms(), self.at_offset(&self.bounds.floor_ms));
        if wall_ms < floor_ms { floor_ms + TOLERANCE_MS } else { wall_ms }
    }

    fn expiry_ms(&self) -> i64 {
        let (wall_ms, ceiling_ms) = (self.raw.wall_ms(), self.at_offset(&self.bounds.ceiling_ms));
        if wall_ms > ceiling_ms { ceiling_ms.max(TOLERANCE_MS) - TOLERANCE_MS } else { wall_ms }
    }

    fn sleep_until(&self, at: Duration) -> LocalBoxFuture<'static, ()> {
        self.raw.sleep_until(at)
    }
}

/// Decides which time this node trusts. Each `_ms` field is an offset from the monotonic clock.
#[derive(Default)]
pub(super) struct ClockTracker {
    pub(super) trusted_ms: Option<i64>,
    /// When the wall clock left the trusted time.
    jumped_at: Option<Duration>,
    /// The trusted times of the brokers that last answered.
    pub(super) peers_ms: Vec<i64>,
    /// The offset that continues the last run's time, and the monotonic time until which that
    /// offset limits expiry.
    last_run: Option<(i64, Duration)>,
    /// Whether another broker has agreed with the trusted time in this run.
    is_confirmed: bool,
    is_out_of_bounds: bool,
}

impl ClockTracker {
    /// Takes the wall time that the last run recorded.
    pub(super) fn resume(&mut self, now: Duration, time_ms: Option<i64>) {
        self.last_run =
            time_ms.map(|ms| (ms.saturating_sub(now.as_millis() as i64), now + JUMP_HOLD));
    }

    /// The last run's offset, if `offset_ms` is much later and no peer has answered to confirm it.
    pub(super) fn held_ms(&self, now: Duration, offset_ms: i64) -> Option<i64> {
        let (last_ms, until) = self.last_run.filter(|_| self.peers_ms.is_empty())?;
        (now < until && offset_ms.saturating_sub(last_ms) > LONG_STOP_MS).then_some(last_ms)
    }

    /// Takes a reading of the wall clock, and returns the floor and the ceiling.
    pub(super) fn observe(&mut self, now: Duration, wall_ms: i64) -> (i64, i64) {
        let offset_ms = wall_ms - now.as_millis() as i64;
        let agrees = |other_ms: &i64| other_ms.abs_diff(offset_ms) <= TOLERANCE_MS as u64;
        let was_held = self.trusted_ms.and_then(|it| self.held_ms(now, it));
        let is_corrected = was_held.is_some_and(|it| (it..=it + LONG_STOP_MS).contains(&offset_ms));
        let backs_trusted = |peer_ms: &i64| {
            self.trusted_ms.is_some_and(|it| it.abs_diff(*peer_ms) <= TOLERANCE_MS as u64)
        };
        if self.trusted_ms.is_none_or(|it| agrees(&it))
            || self.peers_ms.iter().any(agrees) && !self.peers_ms.iter().any(backs_trusted)
            || is_corrected
            || now >= *self.jumped_at.get_or_insert(now) + JUMP_HOLD
            || !Rule::SteadyClock.holds()
        {
            (self.trusted_ms, self.jumped_at) = (Some(offset_ms), None);
        }
        let trusted_ms = self.trusted_ms.unwrap_or(offset_ms);
        self.is_confirmed |=
            self.peers_ms.iter().any(|it| it.abs_diff(trusted_ms) <= TOLERANCE_MS as u64);
        let peers_ms = || self.peers_ms.iter().copied().filter(|_| Rule::PeerClocks.holds());
        // A single peer outvotes this clock only if no peer has ever agreed with this clock.
        let outvoted = peers_ms().min().filter(|_| self.peers_ms.len() >= 2 || !self.is_confirmed);
        let floor_ms = outvoted.map_or(trusted_ms, |it| it.max(trusted_ms)) - TOLERANCE_MS;
        let ceiling_ms =
            peers_ms().max().map_or(trusted_ms, |it| it.min(trusted_ms)) + TOLERANCE_MS;

        let is_out_of_bounds = !(floor_ms..=ceiling_ms).contains(&offset_ms);
        match (std::mem::replace(&mut self.is_out_of_bounds, is_out_of_bounds), is_out_of_bounds) {
            (false, true) => tracing::warn!(
                "this machine's clock has jumped, or differs from the other brokers', by {} s; \
                 nothing expires early because of that; check its time service",
                offset_ms.abs_diff(if offset_ms < floor_ms { floor_ms } else { ceiling_ms }) / 1000
            ),
            (true, false) => tracing::info!("this machine's clock is believed again"),
            _ => {}
        }
        let held_ms = self.held_ms(now, trusted_ms);
        (floor_ms, held_ms.map_or(ceiling_ms, |it| it + TOLERANCE_MS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY_MS: i64 = 86_400_000;

    /// The bounds in whole days, when the wall clock is `days` off at `seconds` after the start.
    fn look(clock_tracker: &mut ClockTracker, seconds: u64, days: i64) -> (i64, i64) {
        let wall_ms = seconds as i64 * 1000 + days * DAY_MS;
        let (floor_ms, ceiling_ms) = clock_tracker.observe(Duration::from_secs(seconds), wall_ms);
        ((floor_ms + TOLERANCE_MS) / DAY_MS, (ceiling_ms - TOLERANCE_MS) / DAY_MS)
    }

    #[test]
    fn jump_is_believed_only_once_it_has_lasted_an_hour() {
        let clock_tracker = &mut ClockTracker::default();
        for (seconds, days) in [(0, 100), (1, 108), (3000, 100), (3001, 92), (6600, 92)] {
            assert_eq!(look(clock_tracker, seconds, days), (100, 100));
        }
        assert_eq!(look(clock_tracker, 6601, 92), (92, 92));
    }

    #[test]
    fn jump_is_not_believed_on_the_word_of_one_broker_against_another() {
        let clock_tracker = &mut ClockTracker::default();
        look(clock_tracker, 0, 100);
        clock_tracker.peers_ms = vec![108 * DAY_MS, 100 * DAY_MS];
        assert_eq!(look(clock_tracker, 1, 108), (100, 100));
    }

    #[test]
    fn start_long_after_the_last_run_expires_by_that_run_for_an_hour_or_until_corrected() {
        let resumed = || ClockTracker {
            last_run: Some((100 * DAY_MS, JUMP_HOLD)),
            ..ClockTracker::default()
        };
        let (lasting, corrected) = (&mut resumed(), &mut resumed());
        assert_eq!(look(lasting, 0, 108), (108, 100));
        assert_eq!(look(lasting, 3600, 108), (108, 108));
        assert_eq!(look(corrected, 0, 108), (108, 100));
        assert_eq!(look(corrected, 1, 101), (101, 101));
    }

    #[test]
    fn clock_that_was_wrong_from_the_start_is_outvoted_and_believed_once_it_agrees() {
        let peers_ms = vec![100 * DAY_MS; 2];
        let ahead = &mut ClockTracker { peers_ms: peers_ms.clone(), ..ClockTracker::default() };
        assert_eq!(look(ahead, 0, 108), (108, 100));
        assert_eq!(look(ahead, 1, 100), (100, 100));
        assert_eq!(
            look(&mut ClockTracker { peers_ms, ..ClockTracker::default() }, 0, 92),
            (100, 92)
        );
    }
}
