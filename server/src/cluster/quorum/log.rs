//! The Raft log and vote: in memory, and in one small file that each batch of changes replaces.
//!
//! The file is always a complete copy of some earlier state of the memory, so changes cannot reach
//! the disk out of order. It omits the entries that a durable snapshot covers.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::rc::Rc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use tokio::sync::{Notify, oneshot, watch};

use super::files::Files;
use super::raft::{self, Types};
use super::stored::{Cluster, Entry, LOG_FILE, LogFile, LogId};

/// An append to a follower ends with the entry that takes its size past this.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Log(Rc<Shared>);

struct Shared {
    contents: RefCell<LogFile>,
    /// The last entry in the snapshot on disk.
    snapshot_end: Cell<Option<LogId>>,
    /// Callbacks to run after the next write.
    waiters: RefCell<Vec<Box<dyn FnOnce()>>>,
    has_waiters: Notify,
    is_writing: Cell<bool>,
    /// How many waiters there have been, and how many of them have been served.
    requested: Cell<u64>,
    served: watch::Sender<u64>,
}

impl Log {
    /// Spawns the task that writes the file.
    pub(super) fn start(contents: LogFile, files: Files) -> Self {
        let shared = Rc::new(Shared {
            contents: RefCell::new(contents),
            snapshot_end: Cell::default(),
            waiters: RefCell::default(),
            has_waiters: Notify::new(),
            is_writing: Cell::new(false),
            requested: Cell::new(0),
            served: watch::Sender::new(0),
        });
        tokio::task::spawn_local(shared.clone().write(files));
        Self(shared)
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&LogFile) -> T) -> T {
        look(&self.0.contents.borrow())
    }

    pub(super) fn last(&self) -> Option<LogId> {
        self.read(LogFile::last)
    }

    pub(super) fn cluster(&self) -> Option<Cluster> {
        self.read(|contents| contents.cluster.clone())
    }

    /// The cluster is saved with the next change, and so no later than the cluster's first entry.
    pub(super) fn set_cluster(&self, cluster: Cluster) {
        self.0.contents.borrow_mut().cluster = Some(cluster);
    }

    /// Notes that a snapshot through `last` is durable.
    pub(super) fn set_snapshot_end(&self, last: Option<LogId>) {
        self.0.snapshot_end.set(last);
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

    /// Resolves once the writes that are pending at this call are done. It starts no write.
    pub(super) fn pending_writes(&self) -> impl Future<Output = ()> + use<> {
        let (requested, mut served) = (self.0.requested.get(), self.0.served.subscribe());
        async move {
            let _ = served.wait_for(|&served| served >= requested).await;
        }
    }

    fn after_write(&self, waiter: impl FnOnce() + 'static) {
        self.0.waiters.borrow_mut().push(Box::new(waiter));
        self.0.requested.set(self.0.requested.get() + 1);
        self.0.has_waiters.notify_one();
    }
}

impl Shared {
    /// Group commit: the changes that arrive during one write share the next.
    async fn write(self: Rc<Self>, files: Files) {
        loop {
            self.has_waiters.notified().await;
            let (waiters, requested) = (self.waiters.take(), self.requested.get());
            if waiters.is_empty() {
                continue;
            }
            let mut contents = self.contents.borrow().clone();
            contents.purge(self.snapshot_end.get());
            self.is_writing.set(true);
            files.save(LOG_FILE, &contents).await;
            self.is_writing.set(false);
            self.served.send_replace(requested);
            for waiter in waiters {
                waiter();
            }
        }
    }
}

fn range(contents: &LogFile, indexes: impl RangeBounds<u64>) -> impl Iterator<Item = &Entry> {
    let from_start = (indexes.start_bound().cloned(), Bound::Unbounded);
    let first = contents.entries.partition_point(|entry| !from_start.contains(&entry.log_id.index));
    contents.entries[first..].iter().take_while(move |entry| indexes.contains(&entry.log_id.index))
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, indexes: R) -> io::Result<Vec<raft::Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug,
    {
        Ok(self.read(|contents| range(contents, indexes).cloned().map(Into::into).collect()))
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<raft::Entry>> {
        let mut bytes = 0;
        let has_room = |entry: &&Entry| {
            let before = bytes;
            bytes += entry.estimated_bytes();
            before < BATCH_BYTES
        };
        Ok(self.read(|contents| {
            range(contents, start..end).take_while(has_room).cloned().map(Into::into).collect()
        }))
    }

    async fn read_vote(&mut self) -> io::Result<Option<raft::Vote>> {
        Ok(self.read(|contents| contents.vote).map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.read(|contents| contents.purged).map(Into::into),
            last_log_id: self.last().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &raft::Vote) -> io::Result<()> {
        self.0.contents.borrow_mut().vote = Some((*vote).into());
        self.flush().await
    }

    async fn save_committed(&mut self, committed: Option<raft::LogId>) -> io::Result<()> {
        self.0.contents.borrow_mut().committed = committed.map(Into::into);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<raft::LogId>> {
        Ok(self.read(|contents| contents.committed).map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = raft::Entry>,
    {
        self.0.contents.borrow_mut().entries.extend(entries.into_iter().map(Entry::from));
        self.after_write(|| flushed.io_completed(Ok(())));
        Ok(())
    }

    /// Waits for the disk. Otherwise a snapshot could be saved first, and a crash would leave it
    /// beside entries that conflict with it.
    async fn truncate_after(&mut self, last: Option<raft::LogId>) -> io::Result<()> {
        self.0.contents.borrow_mut().truncate_after(last.map(Into::into));
        self.flush().await
    }

    async fn purge(&mut self, through: raft::LogId) -> io::Result<()> {
        self.0.contents.borrow_mut().purge(Some(through.into()));
        Ok(())
    }
}
