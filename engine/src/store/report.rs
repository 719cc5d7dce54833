//! The offsets and counts that a store reports.

use std::time::Duration;

use flushline_records::Offset;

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

/// A store's counts since it was opened, and its health now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    pub(crate) syncs: u64,
    pub(crate) written_bytes: u64,
    pub(crate) checkpoints: u64,
    pub(crate) journal_used_bytes: u64,
    pub(crate) journal_extents_share: f64,
    pub(crate) shared_file_bytes: u64,
    pub(crate) moved_bytes: u64,
    pub(crate) stale_age: Duration,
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

    /// How near the journal's extents are to the limit at which appends wait, from 0 to about 1.
    pub fn journal_extents_share(self) -> f64 {
        self.journal_extents_share
    }

    /// What journal files and sorted files take of the disk.
    pub fn shared_file_bytes(self) -> u64 {
        self.shared_file_bytes
    }

    pub fn moved_bytes(self) -> u64 {
        self.moved_bytes
    }

    /// For how long, at most, a shared file has held the bytes of records that were deleted.
    pub fn stale_age(self) -> Duration {
        self.stale_age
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
