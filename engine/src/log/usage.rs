//! How much of each shared file the logs still need.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::paths::FileId;

#[derive(Default)]
pub(crate) struct Usage {
    /// Only the files that some extent lies in.
    live_bytes: FxHashMap<FileId, u64>,
    journal_extents: usize,
    released: FxHashSet<FileId>,
}

impl Usage {
    pub(crate) fn live_bytes(&self, file: FileId) -> u64 {
        self.live_bytes.get(&file).copied().unwrap_or(0)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = FileId> {
        self.live_bytes.keys().copied()
    }

    /// How many extents lie in journal files.
    pub(crate) fn journal_extents(&self) -> usize {
        self.journal_extents
    }

    /// The files that have lost an extent since the previous call.
    pub(crate) fn take_released(&mut self) -> FxHashSet<FileId> {
        std::mem::take(&mut self.released)
    }

    /// Counts an extent of `len` bytes.
    pub(super) fn add(&mut self, file: FileId, len: u64) {
        *self.live_bytes.entry(file).or_default() += len;
        self.journal_extents += usize::from(file.is_journal());
    }

    pub(super) fn release(&mut self, file: FileId, len: u64) {
        match self.live_bytes(file) - len {
            0 => self.live_bytes.remove(&file),
            left => self.live_bytes.insert(file, left),
        };
        self.journal_extents -= usize::from(file.is_journal());
        self.released.insert(file);
    }
}
