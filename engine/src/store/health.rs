//! Whether a store's disk is fit to take writes, and what the last run's end may have cost.

use std::time::Duration;

use super::Store;

/// A commit that takes longer than this shows that the disk is stalled.
const STALL: Duration = Duration::from_secs(5);

impl Store {
    /// Whether a commit is overdue, for another reason than a lack of space.
    pub fn is_stalled(&self) -> bool {
        let (now, state) = (self.core().clock.now(), self.core().state.borrow());
        state.committing_since.is_some_and(|since| now > since + STALL)
            && state.check_online().is_ok()
            && !state.space.is_full()
    }

    /// As [`super::Stats::is_disk_full`], without a look at every log.
    pub fn is_disk_full(&self) -> bool {
        self.core().state.borrow().space.is_full()
    }

    /// Whether this run's recovery has cut off a last round that was not whole. Nothing tells that
    /// from damage to a round that was synced just before the crash.
    pub fn has_cut_torn_tail(&self) -> bool {
        self.core().state.borrow().has_cut_torn_tail
    }
}
