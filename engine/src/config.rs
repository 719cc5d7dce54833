//! Sizes and limits of a store and of a log.

use crate::disk::{BLOCK, align_down, align_up};

const MIB: u64 = 1 << 20;

/// How the cores' stores are sized. Every size is for one core.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub(crate) cores: usize,
    pub(crate) journal_bytes: u64,
    pub(crate) cache_bytes: usize,
    pub(crate) open_files: usize,
    /// A log with this many bytes to commit writes them directly to its segment. For fewer, the
    /// extra sync would cost more than writing the bytes twice, first to the journal.
    pub(crate) direct_write_bytes_min: usize,
    /// The most that one write carries, unless a single batch is larger.
    pub(crate) write_bytes_max: usize,
    pub(crate) index_interval_bytes: u64,
}

impl Config {
    pub fn new(cores: usize) -> Self {
        Self {
            cores: cores.max(1),
            journal_bytes: 128 * MIB,
            cache_bytes: 32 << 20,
            open_files: 128,
            direct_write_bytes_min: 128 << 10,
            write_bytes_max: 4 << 20,
            index_interval_bytes: 64 << 10,
        }
    }

    /// The journal's size, from 128 KiB to 1 GiB. The journal's contents are also kept in memory
    /// until the next checkpoint, and a restart has to replay them.
    #[must_use]
    pub fn journal_bytes(self, bytes: u64) -> Self {
        Self { journal_bytes: align_down(bytes.clamp(32 * BLOCK, 1024 * MIB)), ..self }
    }

    /// Memory for recent bytes, read-ahead and indexes.
    #[must_use]
    pub fn cache_bytes(self, cache_bytes: usize) -> Self {
        Self { cache_bytes, ..self }
    }

    /// How many segment files stay open between uses.
    #[must_use]
    pub fn open_files(self, files: usize) -> Self {
        Self { open_files: files.max(1), ..self }
    }

    /// The largest batch that a store accepts: a quarter of the journal.
    pub fn batch_bytes_max(&self) -> usize {
        (self.journal_bytes / 4) as usize
    }

    /// Clients' records are refused when less than this is free, after all that is yet to be
    /// written.
    pub fn floor_bytes(&self) -> u64 {
        self.journal_bytes / 2
    }

    /// What all cores' journals and reserves take of the disk.
    pub fn fixed_bytes(&self) -> u64 {
        (self.journal_bytes + self.reserve_bytes()) * self.cores as u64
    }

    /// The most that the journal's rounds may leave for a checkpoint to write: their bytes, and a
    /// quarter more for partial blocks and directories.
    pub(crate) fn reserve_bytes(&self) -> u64 {
        align_up(self.journal_bytes / 4 * 5)
    }
}

/// When a log starts a new segment, and whether it has other replicas.
#[derive(Clone, Copy, Debug)]
pub struct LogConfig {
    pub(crate) segment_bytes: u32,
    pub(crate) segment_ms: i64,
    pub(crate) is_replicated: bool,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { segment_bytes: 1 << 30, segment_ms: 7 * 24 * 3_600_000, is_replicated: false }
    }
}

impl LogConfig {
    /// A segment passes this size only if a single batch does.
    #[must_use]
    pub fn segment_bytes(self, segment_bytes: u32) -> Self {
        Self { segment_bytes, ..self }
    }

    /// A segment takes appends for this long after its first.
    #[must_use]
    pub fn segment_ms(self, segment_ms: i64) -> Self {
        Self { segment_ms, ..self }
    }

    /// In a log with other replicas, readers stop at a hole that a repair has left, until it is
    /// mended.
    #[must_use]
    pub fn replicated(self, is_replicated: bool) -> Self {
        Self { is_replicated, ..self }
    }
}
