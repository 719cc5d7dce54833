//! The work that waits for a commit round, and the flags that say when a round is due.
//!
//! A log is in the queue at most once, and `Log::is_queued` says whether it is. Its staged batches
//! and changes stay in the log.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use flushline_records::Offset;

use crate::env::Env;
use crate::error::Error;
use crate::log::{Change, Entry, Log, LogId, LogTable, Phase, Staged};

/// Recovery tells damage to a round from a torn write only if a later round exists. So a quiet
/// store *seals* its last round: it writes an empty round after it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum LastRound {
    #[default]
    Sealed,
    Unsealed,
    SealDue,
}

pub(crate) struct CommitQueue {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    /// Creations, deletions and new log starts. They go to the journal in this order, ahead of all
    /// other work.
    lifecycle: RefCell<VecDeque<Entry>>,
    /// The logs with staged work, in the order of their turns.
    turns: RefCell<VecDeque<LogId>>,
    staged_bytes: Cell<u64>,
    is_sync_wanted: Cell<bool>,
    last_round: Cell<LastRound>,
    committed_at: Cell<Duration>,
    /// Since when a round has been on its way to the disk, or has waited for room in the journal.
    committing_since: Cell<Option<Duration>>,
}

impl CommitQueue {
    pub(crate) fn new(env: Rc<Env>, logs: Rc<LogTable>) -> Self {
        Self {
            env,
            logs,
            lifecycle: RefCell::default(),
            turns: RefCell::default(),
            staged_bytes: Cell::new(0),
            is_sync_wanted: Cell::new(false),
            last_round: Cell::default(),
            committed_at: Cell::default(),
            committing_since: Cell::new(None),
        }
    }

    /// Has the next round commit everything that is staged.
    pub(crate) fn request_sync(&self) {
        self.is_sync_wanted.set(true);
        self.env.wake.committer.notify_one();
    }

    /// Has the last round sealed, if it is not sealed yet.
    pub(crate) fn request_seal(&self) {
        if self.last_round.get() != LastRound::Sealed {
            self.last_round.set(LastRound::SealDue);
            self.env.wake.committer.notify_one();
        }
    }

    /// Notes a batch of `bytes` that `log` has just staged. A full write's worth starts a round.
    #[inline]
    pub(crate) fn note_staged(&self, log: &mut Log, bytes: u64) {
        self.enqueue(log);
        self.staged_bytes.update(|staged| staged + bytes);
        if self.staged_bytes.get() >= self.env.config.write_bytes_max as u64 {
            self.request_sync();
        }
    }

    /// Queues a creation, a deletion or a new log start, and asks for a round.
    pub(crate) fn push_lifecycle(&self, entry: Entry) {
        self.lifecycle.borrow_mut().push_back(entry);
        self.request_sync();
    }

    /// Queues a new start offset, which must not be past the durable offset. It overtakes the log's
    /// staged batches, which on a full disk may be waiting for the space that it frees.
    pub(crate) fn move_start(&self, id: LogId, start: Offset) -> Result<(), Error> {
        self.logs.check_serving()?;
        self.logs.live(id)?.check_not_truncating()?;
        self.push_lifecycle(Entry { log: id, change: Change::Start(start) });
        Ok(())
    }

    /// Stages a change behind the log's batches. The change is durable once `Log::committed` has
    /// reached the number returned.
    pub(crate) fn stage(&self, id: LogId, change: Change) -> Result<u64, Error> {
        self.logs.check_serving()?;
        let mut log = self.logs.live(id)?;
        log.staged.push_back(Staged::Change(Box::new(change)));
        self.enqueue(&mut log);
        self.request_sync();
        Ok(log.committed + log.staged.len() as u64)
    }

    /// Stages a change, and waits until it is durable.
    pub(crate) async fn commit(&self, id: LogId, change: Change) -> Result<(), Error> {
        let items = self.stage(id, change)?;
        self.sync_until(id, |log| log.committed >= items).await
    }

    /// Asks for rounds until `is_reached` holds for the log.
    pub(crate) async fn sync_until(
        &self,
        id: LogId,
        is_reached: impl Fn(&Log) -> bool,
    ) -> Result<(), Error> {
        loop {
            let progress = self.env.wake.progress.notified();
            if is_reached(&*self.logs.live(id)?) {
                return Ok(());
            } else if self.logs.is_in(&Phase::Closed) {
                return Err(Error::Closed);
            }
            self.request_sync();
            progress.await;
        }
    }

    pub(crate) fn staged_bytes(&self) -> u64 {
        if self.turns.borrow().is_empty() { 0 } else { self.staged_bytes.get() }
    }

    /// When the last round became durable.
    pub(crate) fn committed_at(&self) -> Duration {
        self.committed_at.get()
    }

    pub(crate) fn committing_since(&self) -> Option<Duration> {
        self.committing_since.get()
    }
}

/// The committer's side.
impl CommitQueue {
    /// Gives the log a turn, if it has staged work and is not waiting for one.
    pub(super) fn enqueue(&self, log: &mut Log) {
        if !log.is_queued && !log.staged.is_empty() {
            log.is_queued = true;
            self.turns.borrow_mut().push_back(log.state.id);
        }
    }

    pub(super) fn next_turn(&self) -> Option<LogId> {
        self.turns.borrow_mut().pop_front()
    }

    /// Puts logs whose work did not fit a round back at the front, in the same order.
    pub(super) fn return_turns(&self, logs: &[LogId]) {
        let mut turns = self.turns.borrow_mut();
        for &id in logs.iter().rev() {
            turns.push_front(id);
        }
    }

    /// Offers the lifecycle entries to `take` in order, and keeps the first one that it refuses and
    /// all after it. Returns whether it took them all.
    pub(super) fn take_lifecycle(&self, mut take: impl FnMut(&Entry) -> bool) -> bool {
        let mut lifecycle = self.lifecycle.borrow_mut();
        while lifecycle.front().is_some_and(&mut take) {
            lifecycle.pop_front();
        }
        lifecycle.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.turns.borrow().is_empty() && self.lifecycle.borrow().is_empty()
    }

    pub(super) fn is_sync_wanted(&self) -> bool {
        self.is_sync_wanted.get()
    }

    pub(super) fn set_sync_wanted(&self, is_wanted: bool) {
        self.is_sync_wanted.set(is_wanted);
    }

    pub(super) fn is_seal_due(&self, is_closing: bool) -> bool {
        match self.last_round.get() {
            LastRound::Sealed => false,
            LastRound::Unsealed => is_closing,
            LastRound::SealDue => true,
        }
    }

    pub(super) fn set_committing(&self, is_committing: bool) {
        if !is_committing {
            self.committing_since.set(None);
        } else if self.committing_since.get().is_none() {
            self.committing_since.set(Some(self.env.clock.now()));
        }
    }

    /// A round with `entries` entries and `batch_bytes` of batches became durable at `now`.
    pub(super) fn note_committed(&self, now: Duration, entries: usize, batch_bytes: u64) {
        self.committed_at.set(now);
        self.committing_since.set(None);
        self.last_round.set(if entries == 0 { LastRound::Sealed } else { LastRound::Unsealed });
        // The count drifts when staged batches are dropped, so an empty queue resets it.
        let is_drained = self.turns.borrow().is_empty();
        self.staged_bytes
            .update(|staged| if is_drained { 0 } else { staged.saturating_sub(batch_bytes) });
    }
}
