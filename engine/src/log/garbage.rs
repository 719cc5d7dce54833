//! The files and directories in which the garbage collector has work.
//!
//! A directory is listed only after the change that makes its files needless is durable.

use std::collections::{BTreeSet, VecDeque};

use super::ids::LogId;
use crate::paths::FileId;

#[derive(Clone)]
pub(crate) struct DeletedLog {
    /// `None` if the log was deleted before this start.
    pub(crate) id: Option<LogId>,
    pub(crate) directory: String,
}

#[derive(Default)]
pub(crate) struct Garbage {
    deleted: VecDeque<DeletedLog>,
    sweeps: BTreeSet<LogId>,
    shared_files: Vec<FileId>,
    /// About how many bytes have become garbage since the collector began its present turn.
    pub(crate) new_bytes: u64,
}

impl Garbage {
    pub(crate) fn is_empty(&self) -> bool {
        self.deleted.is_empty() && self.sweeps.is_empty() && self.shared_files.is_empty()
    }

    pub(crate) fn add_deleted(&mut self, log: DeletedLog) {
        self.deleted.push_back(log);
    }

    /// The deleted logs whose directories may still be on disk, oldest first.
    pub(crate) fn deleted(&self) -> impl Iterator<Item = &DeletedLog> {
        self.deleted.iter()
    }

    pub(crate) fn forget_deleted(&mut self, is_removed: impl Fn(&str) -> bool) {
        self.deleted.retain(|log| !is_removed(&log.directory));
    }

    /// Notes that the log's directory may hold files, or spare blocks, that no segment needs.
    pub(crate) fn sweep(&mut self, log: LogId) {
        self.sweeps.insert(log);
    }

    pub(crate) fn add_shared_file(&mut self, file: FileId, len: u64) {
        self.shared_files.push(file);
        self.new_bytes += len;
    }

    pub(crate) fn take_shared_files(&mut self) -> Vec<FileId> {
        std::mem::take(&mut self.shared_files)
    }

    pub(crate) fn take_sweeps(&mut self) -> BTreeSet<LogId> {
        std::mem::take(&mut self.sweeps)
    }
}
