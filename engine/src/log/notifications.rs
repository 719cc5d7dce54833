//! The commits and failures that the store's user has not collected yet.

use std::collections::BTreeSet;
use std::time::Duration;

use flushline_records::PartitionId;

/// Past this many uncollected items, partitions are deduplicated and further rounds are dropped.
const ITEMS_MAX: usize = 1 << 18;

/// The commits and failures since the previous `Store::changes`.
#[derive(Debug, Default)]
pub struct Changes {
    partitions: Vec<PartitionId>,
    moved_starts: BTreeSet<PartitionId>,
    rounds: Vec<RoundStats>,
}

impl Changes {
    /// Partitions whose offsets may have moved, or that went offline. One may be named twice.
    pub fn partitions(&self) -> &[PartitionId] {
        &self.partitions
    }

    /// Partitions whose log start offsets may have moved.
    pub fn moved_starts(&self) -> &BTreeSet<PartitionId> {
        &self.moved_starts
    }

    /// The rounds that committed records.
    pub fn rounds(&self) -> &[RoundStats] {
        &self.rounds
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.is_empty() && self.rounds.is_empty()
    }

    pub(super) fn note(&mut self, partition: PartitionId) {
        if self.partitions.len() >= ITEMS_MAX && self.partitions.len() == self.partitions.capacity()
        {
            self.partitions.sort_unstable();
            self.partitions.dedup();
        }
        self.partitions.push(partition);
    }

    pub(super) fn note_moved_start(&mut self, partition: PartitionId) {
        self.moved_starts.insert(partition);
    }

    pub(super) fn note_round(&mut self, round: RoundStats) {
        if self.rounds.len() < ITEMS_MAX {
            self.rounds.push(round);
        }
    }
}

/// One group commit.
#[derive(Clone, Copy, Debug)]
pub struct RoundStats {
    pub(crate) duration: Duration,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

impl RoundStats {
    /// From the submission of its writes to the end of its last sync.
    pub fn duration(self) -> Duration {
        self.duration
    }

    pub fn records(self) -> u64 {
        self.records
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }
}
