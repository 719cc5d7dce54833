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
    began: Duration,
    submitted: Duration,
    pub(crate) duration: Duration,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

impl RoundStats {
    /// A round that has committed nothing yet.
    pub(crate) fn new(began: Duration, submitted: Duration) -> Self {
        Self { began, submitted, duration: Duration::ZERO, records: 0, bytes: 0 }
    }

    /// When the store began to plan it.
    pub fn began(self) -> Duration {
        self.began
    }

    /// When its bytes were laid out and its files open, and its writes and syncs were submitted.
    pub fn submitted(self) -> Duration {
        self.submitted
    }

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
