//! The directories in which the garbage collector has work.
//!
//! A directory is listed only after the change that makes its files needless is durable.

use std::collections::{BTreeSet, VecDeque};

use super::ids::LogId;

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
}

impl Garbage {
    pub(crate) fn is_empty(&self) -> bool {
        self.deleted.is_empty() && self.sweeps.is_empty()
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

    pub(crate) fn take_sweeps(&mut self) -> BTreeSet<LogId> {
        std::mem::take(&mut self.sweeps)
    }
}
