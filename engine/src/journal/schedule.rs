//! When a checkpoint is due. Any part may ask for one here; the checkpointer carries it out.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::Journal;
use crate::env::Env;

/// Direct writes barely fill the journal, but their index entries pile up in memory.
const DIRECT_BYTES_PER_CHECKPOINT: u64 = 1 << 30;

pub(crate) struct CheckpointSchedule {
    env: Rc<Env>,
    journal: Rc<Journal>,
    is_running: Cell<bool>,
    /// A checkpoint is due however little the journal holds.
    is_wanted: Cell<bool>,
    /// The bytes of direct writes since the last checkpoint began.
    direct_bytes: Cell<u64>,
    /// How many checkpoints in a row have failed and had to wait before the next attempt.
    failures: Cell<usize>,
    completed: Cell<u64>,
    completed_at: Cell<Duration>,
}

impl CheckpointSchedule {
    /// How many retriable failures of a write a start or a stop tolerates.
    pub(crate) const ATTEMPTS: usize = 5;

    pub(crate) fn new(env: Rc<Env>, journal: Rc<Journal>) -> Self {
        let (is_running, is_wanted, direct_bytes, failures, completed, completed_at) =
            Default::default();
        Self {
            env,
            journal,
            is_running,
            is_wanted,
            direct_bytes,
            failures,
            completed,
            completed_at,
        }
    }

    /// Asks for a checkpoint, and wakes the committer, which begins it between two rounds.
    pub(crate) fn request(&self) {
        self.mark_wanted();
        self.env.wake.committer.notify_one();
    }

    /// As [`Self::request`], when the committer is awake or will be woken anyway.
    pub(crate) fn mark_wanted(&self) {
        self.is_wanted.set(true);
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_running.get()
    }

    pub(crate) fn is_due(&self) -> bool {
        self.is_wanted.get()
            || self.journal.used() >= self.env.config.journal_bytes / 2
            || self.direct_bytes.get() >= DIRECT_BYTES_PER_CHECKPOINT
    }

    /// Whether appends must wait for a checkpoint, so that a start has no more to replay.
    pub(crate) fn is_overdue(&self) -> bool {
        self.journal.used() >= self.env.config.journal_bytes
    }

    pub(crate) fn note_direct_write(&self, bytes: u64) {
        self.direct_bytes.update(|total| total + bytes);
    }

    /// A checkpoint starts to run beside the commits.
    pub(crate) fn start_running(&self) {
        debug_assert!(!self.is_running(), "a store runs one checkpoint at a time");
        self.is_wanted.set(false);
        self.direct_bytes.set(0);
        self.is_running.set(true);
    }

    pub(crate) fn stop_running(&self) {
        self.is_running.set(false);
    }

    pub(crate) fn completed(&self) -> u64 {
        self.completed.get()
    }

    pub(crate) fn completed_at(&self) -> Duration {
        self.completed_at.get()
    }

    pub(crate) fn note_completed(&self) {
        self.completed.update(|completed| completed + 1);
        self.completed_at.set(self.env.clock.now());
    }

    pub(crate) fn failures(&self) -> usize {
        self.failures.get()
    }

    pub(crate) fn note_failure(&self) {
        self.failures.update(|failures| failures + 1);
    }

    pub(crate) fn reset_failures(&self) {
        self.failures.set(0);
    }
}
