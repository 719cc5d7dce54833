//! When one core's share of a produce request reached each step on its way to an acknowledgement.
//!
//! The times are those that the core reads anyway. The clock is read here only for a share that
//! has waited for followers, or that has failed.

use std::time::Duration;

use flushline_engine::Clock;
use flushline_records::PartitionId;

use crate::replica::partition::{RoundTimes, Waiter};

/// A step that the share did not take has a time no later than the step before it.
#[derive(Clone, Copy, Default)]
pub(crate) struct AppendTimes {
    pub(crate) appended: Duration,
    /// The last commit round for which any of the batches waited.
    pub(crate) round: RoundTimes,
    pub(crate) acknowledged: Duration,
    /// Whether a full flush window held a batch back.
    pub(crate) was_held_back: bool,
    /// The partition whose batch completed last.
    pub(crate) last_partition: Option<PartitionId>,
    has_awaited_followers: bool,
}

impl AppendTimes {
    pub(super) fn new(appended: Duration) -> Self {
        Self { appended, ..Self::default() }
    }

    /// Notes that the wait of one of the share's batches has ended.
    pub(super) fn note_completed(&mut self, waiter: &Waiter, has_failed: bool, clock: &dyn Clock) {
        self.has_awaited_followers |= waiter.has_awaited_followers;
        match waiter.round {
            Some(round) if round.ended >= self.round.ended => self.round = round,
            // It has waited for a sync that never came.
            None if has_failed && !waiter.has_awaited_followers => {
                self.round = RoundTimes { ended: clock.now(), ..RoundTimes::default() };
            }
            _ => {}
        }
    }

    /// Notes that the share is being answered.
    pub(super) fn finish(&mut self, was_held_back: bool, clock: &dyn Clock) {
        self.was_held_back = was_held_back;
        if was_held_back {
            // All of the wait was for a sync to make room in the window.
            self.round = RoundTimes { ended: self.round.ended, ..RoundTimes::default() };
        }
        let held = self.appended.max(self.round.ended);
        self.acknowledged = if self.has_awaited_followers { clock.now() } else { held };
    }
}
