//! Keeps the most recently used files open, and no more of them than its limit.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::disk::File;

pub(super) struct OpenFiles<K> {
    files: FxHashMap<K, (File, u64)>,
    limit: usize,
    uses: u64,
    uses_at_last_sweep: u64,
}

impl<K: Copy + Eq + Hash> OpenFiles<K> {
    pub(super) fn new(limit: usize) -> Self {
        Self { files: FxHashMap::default(), limit, uses: 0, uses_at_last_sweep: 0 }
    }

    pub(super) fn get(&mut self, key: K) -> Option<File> {
        let (file, last_use) = self.files.get_mut(&key)?;
        self.uses += 1;
        *last_use = self.uses;
        Some(file.clone())
    }

    pub(super) fn insert(&mut self, key: K, file: File) {
        if self.files.len() >= self.limit {
            // Closing the older half at once keeps the cost of an insert constant on average.
            let mut last_uses: Vec<u64> = self.files.values().map(|(_, used)| *used).collect();
            let median = *last_uses.select_nth_unstable((self.files.len() - 1) / 2).1;
            self.files.retain(|_, (_, used)| *used > median);
        }
        self.uses += 1;
        self.files.insert(key, (file, self.uses));
    }

    pub(super) fn close_if(&mut self, mut unwanted: impl FnMut(&K) -> bool) {
        self.files.retain(|key, _| !unwanted(key));
    }

    /// Closes the files that were not used since the previous call.
    pub(super) fn close_idle(&mut self) {
        let since = std::mem::replace(&mut self.uses_at_last_sweep, self.uses);
        self.files.retain(|_, (_, used)| *used > since);
    }
}
