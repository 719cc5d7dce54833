//! Splits a produce request's time in the broker into stages.
//!
//! The stages cover that time with no gap and no overlap. Cores work side by side, so a request
//! that went to several is split along the share that was acknowledged last.

use std::time::Duration;

use flushline_records::PartitionId;

use crate::metrics::StageTimes;
use crate::replica::AppendTimes;

/// When a request reached each step.
pub(super) struct Timeline {
    pub(super) started: Duration,
    pub(super) validated: Duration,
    /// The share that was acknowledged last. All zero if no batch reached a core.
    pub(super) share: AppendTimes,
    /// When the request had all its outcomes, and its turn on the connection.
    pub(super) ready: Duration,
    /// Later than `ready` only if a flush window had expired by then, so that a sync was needed.
    pub(super) answered: Duration,
}

/// Where a request's time went.
pub(super) struct Breakdown {
    pub(super) total: Duration,
    pub(super) stages: StageTimes,
    /// The part of the queue stage that passed before the partition's core took the batches.
    pub(super) core_wait: Duration,
    /// Whether the sync stage was a wait for the bound of a flush window.
    pub(super) was_held_back: bool,
    pub(super) last_partition: Option<PartitionId>,
}

impl Timeline {
    pub(super) fn breakdown(&self) -> Breakdown {
        let share = &self.share;
        let mut reached = self.started;
        let mut until = |step: Duration| {
            let spent = step.saturating_sub(reached);
            reached += spent;
            spent
        };
        let validation = until(self.validated);
        let core_wait = until(share.appended);
        let queue = core_wait + until(share.round.began);
        let write = until(share.round.submitted);
        let sync = until(share.round.ended);
        let replication = until(share.acknowledged);
        let reply = until(self.ready);
        let late_sync = until(self.answered);
        Breakdown {
            total: reached - self.started,
            stages: [queue, validation, write, sync + late_sync, replication, reply],
            core_wait,
            was_held_back: share.was_held_back || late_sync > sync,
            last_partition: share.last_partition,
        }
    }
}
