//! When a checkpoint is due, and how far the running one has got.
//!
//! Only a checkpoint frees the journal, so this also decides how much of the journal appends may
//! take. Any part may ask for a checkpoint here; the checkpointer carries it out.

use std::cell::Cell;
use std::rc::Rc;

use super::Journal;
use crate::env::Env;

/// Direct writes barely fill the journal, but their index entries pile up in memory.
const DIRECT_BYTES_PER_CHECKPOINT: u64 = 1 << 30;
/// Each log costs a checkpoint one write and one sync, which is worthwhile for this many bytes.
const WORTHWHILE_LOG_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Default)]
enum Activity {
    #[default]
    Idle,
    Running {
        due_bytes: u64,
        written_bytes: u64,
    },
}

pub(crate) struct CheckpointSchedule {
    env: Rc<Env>,
    journal: Rc<Journal>,
    activity: Cell<Activity>,
    /// A checkpoint is due however little the journal holds.
    is_wanted: Cell<bool>,
    /// The bytes of direct writes since the last checkpoint began.
    direct_bytes: Cell<u64>,
    /// How many checkpoints in a row have failed and had to wait before the next attempt.
    failures: Cell<usize>,
    begun: Cell<u64>,
    completed: Cell<u64>,
}

impl CheckpointSchedule {
    /// How many retriable failures of a checkpoint a start or a stop tolerates.
    pub(crate) const ATTEMPTS: usize = 5;

    pub(crate) fn new(env: Rc<Env>, journal: Rc<Journal>) -> Self {
        let (activity, is_wanted, direct_bytes, failures, begun, completed) = Default::default();
        Self { env, journal, activity, is_wanted, direct_bytes, failures, begun, completed }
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
        matches!(self.activity.get(), Activity::Running { .. })
    }

    /// Whether a store with this many logs needs a checkpoint. An early one leaves more of the
    /// journal for what arrives meanwhile; a late one spends fewer syncs on each byte.
    pub(crate) fn is_due(&self, logs: usize) -> bool {
        let capacity = self.journal.capacity();
        let worthwhile = (logs as u64 * WORTHWHILE_LOG_BYTES).clamp(capacity / 4, capacity / 2);
        self.is_wanted.get()
            || self.journal.used() >= worthwhile
            || self.direct_bytes.get() >= DIRECT_BYTES_PER_CHECKPOINT
    }

    /// The largest round of appends that the journal takes now.
    ///
    /// A sixteenth of the journal is kept for deletes, which are the way out of a full disk. Up to
    /// a quarter more is held back, and released as the running checkpoint advances. Under overload
    /// every append then waits a little, instead of a few waiting for the whole checkpoint.
    pub(crate) fn append_room(&self) -> u64 {
        let capacity = self.journal.capacity();
        let held_back = match self.activity.get() {
            Activity::Idle => 0,
            Activity::Running { due_bytes, written_bytes } => {
                capacity / 4 * due_bytes.saturating_sub(written_bytes) / due_bytes.max(1)
            }
        };
        self.journal.room(capacity / 16 + held_back)
    }

    pub(crate) fn note_direct_write(&self, bytes: u64) {
        self.direct_bytes.update(|total| total + bytes);
    }

    /// How many checkpoints have captured the logs' state, which numbers the latest one.
    pub(crate) fn begun(&self) -> u64 {
        self.begun.get()
    }

    pub(crate) fn note_begun(&self) {
        self.begun.update(|begun| begun + 1);
    }

    /// A checkpoint starts to run beside the commits.
    pub(crate) fn start_running(&self) {
        debug_assert!(!self.is_running(), "a store runs one checkpoint at a time");
        self.is_wanted.set(false);
        self.direct_bytes.set(0);
        self.activity.set(Activity::Running { due_bytes: self.journal.used(), written_bytes: 0 });
    }

    pub(crate) fn note_written(&self, bytes: u64) {
        if let Activity::Running { due_bytes, written_bytes } = self.activity.get() {
            self.activity
                .set(Activity::Running { due_bytes, written_bytes: written_bytes + bytes });
        }
    }

    pub(crate) fn stop_running(&self) {
        self.activity.set(Activity::Idle);
    }

    pub(crate) fn completed(&self) -> u64 {
        self.completed.get()
    }

    pub(crate) fn note_completed(&self) {
        self.completed.update(|completed| completed + 1);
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
