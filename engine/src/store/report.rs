//! What a store tells its user: offsets, news of commits, and counts.

use std::time::Duration;

use flushline_records::{Offset, PartitionId};

/// News that nobody collects is thinned out past this many items.
const NEWS_MAX: usize = 1 << 18;

/// A log's offsets. Records from `start` up to `durable` survive a power cut; those from there up
/// to `appended` are only in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offsets {
    pub(crate) start: Offset,
    pub(crate) durable: Offset,
    pub(crate) appended: Offset,
}

impl Offsets {
    pub fn start(self) -> Offset {
        self.start
    }

    pub fn durable(self) -> Offset {
        self.durable
    }

    pub fn appended(self) -> Offset {
        self.appended
    }
}

/// What has happened since the previous [`super::Store::changes`].
#[derive(Debug, Default)]
pub struct Changes {
    partitions: Vec<PartitionId>,
    rounds: Vec<Round>,
}

impl Changes {
    /// Partitions whose offsets may have moved, or that went offline. One may be named twice.
    pub fn partitions(&self) -> &[PartitionId] {
        &self.partitions
    }

    /// The rounds that committed records.
    pub fn rounds(&self) -> &[Round] {
        &self.rounds
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.partitions.is_empty() && self.rounds.is_empty()
    }

    pub(crate) fn note(&mut self, partition: PartitionId) {
        if self.partitions.len() >= NEWS_MAX && self.partitions.len() == self.partitions.capacity()
        {
            self.partitions.sort_unstable();
            self.partitions.dedup();
        }
        self.partitions.push(partition);
    }

    pub(crate) fn note_round(&mut self, round: Round) {
        if self.rounds.len() < NEWS_MAX {
            self.rounds.push(round);
        }
    }
}

/// One group commit.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub(crate) duration: Duration,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

impl Round {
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

/// A store's counts since it was opened, and its health now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    pub(crate) syncs: u64,
    pub(crate) written_bytes: u64,
    pub(crate) checkpoints: u64,
    pub(crate) journal_used_bytes: u64,
    pub(crate) offline_logs: usize,
    pub(crate) damaged_logs: usize,
    pub(crate) offline: bool,
    pub(crate) disk_full: bool,
}

impl Stats {
    /// Every sync: journal, segments, indexes, checkpoints and directories.
    pub fn syncs(self) -> u64 {
        self.syncs
    }

    pub fn written_bytes(self) -> u64 {
        self.written_bytes
    }

    pub fn checkpoints(self) -> u64 {
        self.checkpoints
    }

    pub fn journal_used_bytes(self) -> u64 {
        self.journal_used_bytes
    }

    pub fn offline_logs(self) -> usize {
        self.offline_logs
    }

    /// Logs in which damage has been found. They go on serving their other records.
    pub fn damaged_logs(self) -> usize {
        self.damaged_logs
    }

    /// Whether the whole core is offline. It may not even know which logs it has.
    pub fn is_offline(self) -> bool {
        self.offline
    }

    pub fn is_disk_full(self) -> bool {
        self.disk_full
    }
}
