//! A store's shared files, from the first write to their removal or their next use.
//!
//! A file is *sealed* once it takes no more writes, and *vacated* once no extent lies in it either.
//! It is *free* once a checkpoint that began after that is durable (`Rule::FreeAfterCheckpoint`).

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::env::Env;
use crate::log::LogTable;
use crate::paths::FileId;

/// A free journal file waits this long to be recycled.
const KEPT_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub(crate) struct SharedFile {
    pub(crate) len: u64,
    pub(crate) sealed_at: Option<Duration>,
    /// Since when it has held bytes that were deleted or moved. Recycling leaves those in place.
    pub(crate) stale_since: Option<Duration>,
    /// For how long it held such bytes before the start.
    pub(crate) stale_before: Duration,
    /// Only a file that was made since the start is known to be sound.
    pub(crate) is_recyclable: bool,
    /// The mover could not read some of its live bytes.
    pub(crate) is_unreadable: bool,
    /// The mover has failed to vacate it, and leaves it alone until then.
    pub(crate) retry_at: Duration,
}

struct FreeFile {
    id: FileId,
    file: SharedFile,
    freed_at: Duration,
}

pub(crate) struct Catalog {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    files: RefCell<BTreeMap<FileId, SharedFile>>,
    /// Oldest first.
    free: RefCell<Vec<FreeFile>>,
    last_sorted: Cell<FileId>,
}

impl Catalog {
    pub(crate) fn new(env: Rc<Env>, logs: Rc<LogTable>) -> Self {
        let (files, free) = Default::default();
        Self { env, logs, files, free, last_sorted: Cell::new(FileId::SET_ASIDE) }
    }

    /// All files but the free ones. Those of one kind are oldest first.
    pub(crate) fn files(&self) -> Ref<'_, BTreeMap<FileId, SharedFile>> {
        self.files.borrow()
    }

    pub(crate) fn insert(&self, id: FileId, file: SharedFile) {
        self.files.borrow_mut().insert(id, file);
        if !id.is_journal() {
            self.last_sorted.update(|last| last.max(id));
        }
    }

    pub(crate) fn update(&self, id: FileId, update: impl FnOnce(&mut SharedFile)) {
        self.files.borrow_mut().get_mut(&id).map(update);
    }

    pub(crate) fn new_sorted_id(&self) -> FileId {
        self.last_sorted.update(FileId::next);
        self.last_sorted.get()
    }

    pub(crate) fn largest_file_bytes(&self) -> u64 {
        self.files().values().map(|file| file.len).max().unwrap_or(0)
    }

    /// What all shared files take of the disk, the free ones included.
    pub(crate) fn total_bytes(&self) -> u64 {
        let free: u64 = self.free.borrow().iter().map(|free| free.file.len).sum();
        free + self.files().values().map(|file| file.len).sum::<u64>()
    }

    /// For how long some file has held bytes that were deleted or moved.
    pub(crate) fn stale_age(&self) -> Duration {
        let (files, free) = (self.files(), self.free.borrow());
        let all = files.values().chain(free.iter().map(|free| &free.file));
        all.map(|file| self.stale_age_of(file)).max().unwrap_or_default()
    }

    pub(crate) fn stale_age_of(&self, file: &SharedFile) -> Duration {
        let now = self.env.clock.now();
        file.stale_before
            + file.stale_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    /// Whether the file has to go now, so that it is gone within `Config::erase_within`.
    pub(crate) fn is_due_for_erasure(&self, file: &SharedFile) -> bool {
        self.stale_age_of(file) >= self.env.config.erase_within / 2
    }

    pub(crate) fn vacated(&self) -> Vec<(FileId, SharedFile)> {
        let (files, usage) = (self.files(), self.logs.usage());
        let sealed = files.iter().filter(|(_, file)| file.sealed_at.is_some());
        sealed
            .filter(|(id, _)| usage.live_bytes(**id) == 0)
            .map(|(id, file)| (*id, *file))
            .collect()
    }

    pub(crate) fn free(&self, files: &[FileId]) {
        self.note_stale_files();
        files.iter().for_each(|&id| self.free_one(id));
    }

    fn free_one(&self, id: FileId) {
        let Some(file) = self.files.borrow_mut().remove(&id) else { return };
        if file.is_recyclable && self.stale_age_of(&file) < self.env.config.erase_within / 4 {
            self.free.borrow_mut().push(FreeFile { id, file, freed_at: self.env.clock.now() });
        } else if id != FileId::SET_ASIDE {
            self.logs.garbage().add_shared_file(id, file.len);
        }
    }

    /// Takes a free journal file whose length suits.
    pub(crate) fn take_free(&self, suits: impl Fn(u64) -> bool) -> Option<(FileId, SharedFile)> {
        let mut free = self.free.borrow_mut();
        let at = free.iter().position(|free| suits(free.file.len))?;
        let FreeFile { id, file, .. } = free.remove(at);
        Some((id, file))
    }

    /// Leaves free files to the garbage collector: those that have not been needed for a while, and
    /// the oldest of those that exceed `bytes_max`.
    pub(crate) fn trim_free(&self, bytes_max: u64) {
        let (mut free, now) = (self.free.borrow_mut(), self.env.clock.now());
        let mut bytes: u64 = free.iter().map(|free| free.file.len).sum();
        free.retain(|FreeFile { id, file, freed_at }| {
            let is_kept =
                bytes <= bytes_max && now < *freed_at + KEPT_FOR && !self.is_due_for_erasure(file);
            if !is_kept {
                bytes -= file.len;
                self.logs.garbage().add_shared_file(*id, file.len);
            }
            is_kept
        });
    }

    pub(crate) fn note_stale_files(&self) {
        for id in self.logs.usage().take_released() {
            self.update(id, |file| {
                file.stale_since = file.stale_since.or(Some(self.env.clock.now()))
            });
        }
    }
}
