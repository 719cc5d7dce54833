//! Sizes and limits of a store and of a log.

use std::time::Duration;

use crate::disk::{BLOCK, align_down};

const MIB: u64 = 1 << 20;

/// How the cores' stores are sized. Every size is for one core.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub(crate) cores: usize,
    pub(crate) journal_bytes: u64,
    pub(crate) cache_bytes: usize,
    pub(crate) open_files: usize,
    /// A log with this many bytes to commit writes them directly to its segment. For fewer, the
    /// extra sync would cost more than moving the bytes there later.
    pub(crate) direct_write_bytes_min: usize,
    /// The most that one write carries, unless a single batch is larger.
    pub(crate) write_bytes_max: usize,
    pub(crate) index_interval_bytes: u64,
    /// Appends wait while the journal's files hold this many extents.
    pub(crate) extents_max: usize,
    /// About how many bytes make it worthwhile to write and sync a segment's own file.
    pub(crate) run_bytes: u64,
    /// Records move out of a journal file once it has been full for this long.
    pub(crate) move_after: Duration,
    /// The bytes of deleted records stay in shared files for no longer than this.
    pub(crate) erase_within: Duration,
}

impl Config {
    /// The largest batch that a store accepts. A position in a file has 32 bits.
    pub const BATCH_BYTES_MAX: usize = 1 << 30;

    pub fn new(cores: usize) -> Self {
        let config = Self {
            cores: cores.max(1),
            journal_bytes: 0,
            cache_bytes: 32 << 20,
            open_files: 128,
            direct_write_bytes_min: 256 << 10,
            write_bytes_max: 4 << 20,
            index_interval_bytes: 64 << 10,
            extents_max: 0,
            run_bytes: 0,
            move_after: Duration::from_secs(30),
            erase_within: Duration::from_secs(3600),
        };
        config.journal_bytes(256 * MIB)
    }

    /// The most journal that a start has to replay, from 128 KiB to 1 GiB. The sizes of the
    /// journal's files, and [`Self::journal_memory_bytes`], follow from it.
    #[must_use]
    pub fn journal_bytes(self, bytes: u64) -> Self {
        let journal_bytes = align_down(bytes.clamp(32 * BLOCK, 1024 * MIB));
        // Every checkpoint lists all extents, so their number is tied to the checkpoints' spacing.
        let extents_max = (journal_bytes / 256) as usize;
        Self { journal_bytes, extents_max, run_bytes: MIB.min(journal_bytes / 16), ..self }
    }

    /// Memory for recent bytes, read-ahead and indexes.
    #[must_use]
    pub fn cache_bytes(self, cache_bytes: usize) -> Self {
        Self { cache_bytes, ..self }
    }

    /// How many files stay open between uses.
    #[must_use]
    pub fn open_files(self, files: usize) -> Self {
        Self { open_files: files.max(1), ..self }
    }

    /// The memory for the journal's extents, for their copy in a checkpoint, and for moving them.
    pub fn journal_memory_bytes(&self) -> usize {
        self.extents_max * 64 + self.move_bytes_max() as usize
    }

    /// Clients' records are refused when less than this is free, after all that is yet to be
    /// written.
    pub fn floor_bytes(&self) -> u64 {
        self.journal_bytes / 2
    }

    /// What all cores' journal files and reserves take of the disk while the broker is quiet.
    pub fn fixed_bytes(&self) -> u64 {
        8 * self.file_bytes_min() * self.cores as u64
    }

    /// The size of a quiet store's journal files.
    pub(crate) fn file_bytes_min(&self) -> u64 {
        align_down(MIB.min(self.journal_bytes / 4))
    }

    /// The size of a busy store's journal files. Only a larger batch gets a larger one.
    pub(crate) fn file_bytes_max(&self) -> u64 {
        align_down(self.journal_bytes / 8).max(self.file_bytes_min())
    }

    /// The most that the mover holds in memory.
    pub(crate) fn move_bytes_max(&self) -> u64 {
        align_down(self.file_bytes_max() / 2)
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
