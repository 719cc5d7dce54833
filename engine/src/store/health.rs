//! Whether a store's disk can take writes, and what the last crash may have cost.

use std::time::Duration;

use flushline_records::PartitionId;

use super::Store;
use crate::parts::Parts;

/// A commit that takes longer than this shows that the disk is stalled.
const STALL: Duration = Duration::from_secs(5);

impl Store {
    /// Whether a commit is overdue, for another reason than a lack of space.
    pub fn is_stalled(&self) -> bool {
        let Parts { env, logs, queue, space, .. } = self.parts();
        queue.committing_since().is_some_and(|since| env.clock.now() > since + STALL)
            && !logs.is_offline()
            && !space.is_full()
    }

    /// The partitions whose logs have failed on their own, in order. While the whole store is
    /// offline, so are all others.
    pub fn offline_partitions(&self) -> Vec<PartitionId> {
        self.logs().partitions_of(self.logs().tally().offline.iter())
    }

    /// As [`super::Stats::is_disk_full`].
    pub fn is_disk_full(&self) -> bool {
        self.parts().space.is_full()
    }

    /// Whether recovery cut off an incomplete last round. A torn write cannot be told from damage
    /// to a round that was synced just before the crash, so acknowledged records may be missing.
    pub fn has_cut_torn_tail(&self) -> bool {
        self.parts().recovery.has_cut_torn_tail()
    }
}
