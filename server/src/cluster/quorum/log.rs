//! The Raft log and vote: in memory, and in one small file that each batch of changes replaces.
//!
//! The file is always a whole past state of the memory, so no two changes can reach the disk out of
//! order. It leaves out the entries that a durable snapshot covers.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::rc::Rc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};

use super::Identity;
use super::files::{Files, LOG_FILE};
use super::identity::Cluster;
use super::types::{Entry, LogId, Types, Vote, weight};

/// A message to a follower ends with the entry that takes it past this.
const BATCH_BYTES: usize = 1 << 20;

/// The contents of the file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub(super) identity: Identity,
    /// Missing while the node is fresh.
    pub(super) cluster: Option<Cluster>,
    pub(super) vote: Option<Vote>,
    /// May lag, since it is saved only with other changes.
    pub(super) committed: Option<LogId>,
    /// The entry before `entries`.
    pub(super) purged: Option<LogId>,
    pub(super) entries: Vec<Entry>,
    /// Whether the last start had `controller.quorum.force.alone`. Missing until one has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) had_force_alone: Option<bool>,
}

impl Ledger {
    pub(super) fn fresh(identity: Identity) -> Self {
        let entries = Vec::new();
        Self {
            identity,
            cluster: None,
            vote: None,
            committed: None,
            purged: None,
            entries,
            had_force_alone: None,
        }
    }

    pub(super) fn last(&self) -> Option<LogId> {
        self.entries.last().map(|entry| entry.log_id).or(self.purged)
    }

    pub(super) fn purge(&mut self, through: Option<LogId>) {
        self.entries.drain(..self.count_through(through));
        self.purged = self.purged.max(through);
    }

    fn count_through(&self, last: Option<LogId>) -> usize {
        let is_within = |entry: &Entry| last.is_some_and(|last| entry.log_id.index <= last.index);
        self.entries.partition_point(is_within)
    }

    fn range(&self, indexes: impl RangeBounds<u64>) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| indexes.contains(&entry.log_id.index))
    }
}

#[derive(Clone)]
pub(super) struct Log(Rc<Shared>);

struct Shared {
    ledger: RefCell<Ledger>,
    /// The last entry in the snapshot on disk.
    covered: Cell<Option<LogId>>,
    /// What to do after the next write.
    waiters: RefCell<Vec<Box<dyn FnOnce()>>>,
    has_waiters: Notify,
    is_writing: Cell<bool>,
}

impl Log {
    /// Spawns the task that writes the file.
    pub(super) fn start(ledger: Ledger, files: Files) -> Self {
        let shared = Rc::new(Shared {
            ledger: RefCell::new(ledger),
            covered: Cell::default(),
            waiters: RefCell::default(),
            has_waiters: Notify::new(),
            is_writing: Cell::new(false),
        });
        tokio::task::spawn_local(shared.clone().write(files));
        Self(shared)
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.0.ledger.borrow())
    }

    pub(super) fn cluster(&self) -> Option<Cluster> {
        self.read(|ledger| ledger.cluster.clone())
    }

    /// Reaches the disk with the next change, and so no later than the cluster's first entry.
    pub(super) fn enter(&self, cluster: Cluster) {
        self.0.ledger.borrow_mut().cluster = Some(cluster);
    }

    /// Notes that a snapshot through `last` is durable.
    pub(super) fn cover(&self, last: Option<LogId>) {
        self.0.covered.set(last);
    }

    pub(super) fn is_writing(&self) -> bool {
        self.0.is_writing.get()
    }

    /// Resolves once every change so far is durable.
    pub(super) async fn flush(&self) -> io::Result<()> {
        let (done, flushed) = oneshot::channel();
        self.after_write(move || _ = done.send(()));
        flushed.await.map_err(io::Error::other)
    }

    fn after_write(&self, waiter: impl FnOnce() + 'static) {
        self.0.waiters.borrow_mut().push(Box::new(waiter));
        self.0.has_waiters.notify_one();
    }
}

impl Shared {
    /// What arrives during one write forms the next.
    async fn write(self: Rc<Self>, files: Files) {
        loop {
            self.has_waiters.notified().await;
            let waiters = self.waiters.take();
            if waiters.is_empty() {
                continue;
            }
            let mut ledger = self.ledger.borrow().clone();
            ledger.purge(self.covered.get());
            self.is_writing.set(true);
            files.save(LOG_FILE, &ledger).await;
            self.is_writing.set(false);
            waiters.into_iter().for_each(|waiter| waiter());
        }
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, indexes: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug,
    {
        Ok(self.read(|ledger| ledger.range(indexes).cloned().collect()))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        let has_room = |entry: &&Entry| {
            let before = bytes;
            bytes += weight(entry);
            before < BATCH_BYTES
        };
        Ok(self.read(|ledger| ledger.range(start..end).take_while(has_room).cloned().collect()))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.read(|ledger| ledger.vote))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (last_purged_log_id, last_log_id) = self.read(|ledger| (ledger.purged, ledger.last()));
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.ledger.borrow_mut().vote = Some(*vote);
        self.flush().await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.0.ledger.borrow_mut().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.read(|ledger| ledger.committed))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry>,
    {
        self.0.ledger.borrow_mut().entries.extend(entries);
        self.after_write(|| flushed.io_completed(Ok(())));
        Ok(())
    }

    /// Waits for the disk, or a snapshot saved next could stand beside entries that it overrules.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let kept = self.read(|ledger| ledger.count_through(last));
        self.0.ledger.borrow_mut().entries.truncate(kept);
        self.flush().await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.0.ledger.borrow_mut().purge(Some(through));
        Ok(())
    }
}
