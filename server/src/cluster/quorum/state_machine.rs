//! Applies committed entries to the state, publishes the state, and keeps its snapshot.
//!
//! A state is published before its log index, and both before the outcome of any command in it.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Notify, watch};

use super::files::Files;
use super::json::Json;
use super::log::Log;
use super::raft::{self, Types};
use super::stored::{Entry, LogId, Payload, SNAPSHOT_FILE, SnapshotFile, StoredMembership};

/// Each append rewrites the log file, with all entries since the snapshot. A new snapshot is due
/// once those rewrites add up to this many times the snapshot's size, so that neither cost outgrows
/// the other.
const REWRITES_PER_SNAPSHOT: usize = 4;
const TAIL_BYTES_MIN: usize = 16 << 10;

/// The replicated state. It and its commands are stored as JSON, and it must be cheap to clone.
pub(crate) trait StateMachine: Clone + Serialize + DeserializeOwned + 'static {
    type Command: Clone + Debug + Serialize + DeserializeOwned;
    type Outcome: Serialize + DeserializeOwned;

    fn new(cluster_id: String) -> Self;

    /// Must be deterministic: the result depends only on the state and the command.
    fn apply(&mut self, command: Self::Command) -> Self::Outcome;

    /// The commands that are applied first after a forced recovery by node `survivor`.
    fn after_recovery(survivor: i32) -> Vec<Self::Command>;
}

/// The size of the entries since the snapshot.
#[derive(Clone, Copy, Default)]
struct Tail {
    bytes: usize,
    /// The bytes that the appends since the snapshot have written to the log file.
    rewritten_bytes: usize,
}

/// The last entry that has been applied, and the membership as of that entry.
#[derive(Clone, Default)]
struct Position {
    last: Option<LogId>,
    membership: StoredMembership,
}

impl Position {
    fn of(snapshot: &SnapshotFile) -> Self {
        Self { last: snapshot.last, membership: snapshot.membership.clone() }
    }

    fn index(&self) -> u64 {
        self.last.map_or(0, |id| id.index)
    }
}

#[derive(Clone)]
pub(super) struct Applier<M>(Rc<Shared<M>>);

struct Shared<M> {
    files: Files,
    log: Log,
    state: watch::Sender<Arc<M>>,
    index: watch::Sender<u64>,
    position: RefCell<Position>,
    /// The snapshot on disk.
    snapshot: RefCell<Option<SnapshotFile>>,
    saving: Mutex<()>,
    tail: Cell<Tail>,
    snapshot_due: Notify,
}

impl<M: StateMachine> Applier<M> {
    pub(super) fn new(
        snapshot: Option<SnapshotFile>,
        log: Log,
        files: Files,
    ) -> serde_json::Result<Self> {
        let state = match &snapshot {
            Some(snapshot) => snapshot.state.parse()?,
            None => initial(&log),
        };
        let position = snapshot.as_ref().map(Position::of).unwrap_or_default();
        Ok(Self(Rc::new(Shared {
            files,
            log,
            state: watch::Sender::new(Arc::new(state)),
            index: watch::Sender::new(position.index()),
            position: RefCell::new(position),
            snapshot: RefCell::new(snapshot),
            saving: Mutex::new(()),
            tail: Cell::default(),
            snapshot_due: Notify::new(),
        })))
    }

    pub(super) fn states(&self) -> watch::Receiver<Arc<M>> {
        self.0.state.subscribe()
    }

    pub(super) fn indexes(&self) -> watch::Receiver<u64> {
        self.0.index.subscribe()
    }

    pub(super) fn index(&self) -> u64 {
        *self.0.index.borrow()
    }

    pub(super) async fn snapshot_due(&self) {
        self.0.snapshot_due.notified().await;
    }

    fn publish(&self, state: Arc<M>, position: Position) {
        let index = position.index();
        self.0.position.replace(position);
        self.0.state.send_replace(state);
        self.0.index.send_replace(index);
    }

    fn lengthen_tail(&self, bytes: usize) {
        let snapshot_bytes =
            self.0.snapshot.borrow().as_ref().map_or(0, |snapshot| snapshot.state.len());
        let mut tail = self.0.tail.get();
        tail.bytes += bytes;
        tail.rewritten_bytes += tail.bytes;
        self.0.tail.set(tail);
        if tail.bytes >= TAIL_BYTES_MIN
            && tail.rewritten_bytes >= REWRITES_PER_SNAPSHOT * snapshot_bytes
        {
            self.0.snapshot_due.notify_one();
        }
    }

    /// Never replaces a later snapshot: one from the leader may overtake one that is built here.
    async fn save(&self, snapshot: &SnapshotFile) {
        let _saving = self.0.saving.lock().await;
        if self.0.snapshot.borrow().as_ref().is_none_or(|saved| saved.last < snapshot.last) {
            self.0.files.save(SNAPSHOT_FILE, snapshot).await;
            self.0.snapshot.replace(Some(snapshot.clone()));
            self.0.log.set_snapshot_end(snapshot.last);
        }
    }
}

fn initial<M: StateMachine>(log: &Log) -> M {
    M::new(log.cluster().map(|cluster| cluster.id).unwrap_or_default())
}

fn not_understood(error: serde_json::Error) -> io::Error {
    io::Error::other(format!("cannot understand the metadata ({error}), so upgrade this node"))
}

impl<M: StateMachine> RaftStateMachine<Types> for Applier<M> {
    type SnapshotData = Json;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<raft::LogId>, raft::StoredMembership)> {
        let position = self.0.position.borrow();
        Ok((position.last.map(Into::into), position.membership.clone().into()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        let mut position = self.0.position.borrow().clone();
        let mut state = match position.last {
            Some(_) => self.0.state.borrow().clone(),
            None => Arc::new(initial(&self.0.log)),
        };
        let (mut answers, mut bytes) = (Vec::new(), 0);
        while let Some((entry, responder)) = entries.try_next().await? {
            let entry = Entry::from(entry);
            bytes += entry.estimated_bytes();
            position.last = Some(entry.log_id);
            let mut outcomes = Vec::new();
            match entry.payload {
                Payload::NoOp => {}
                Payload::Membership(membership) => {
                    position.membership =
                        StoredMembership { log_id: Some(entry.log_id), membership };
                }
                Payload::Commands(commands) => {
                    let commands: Vec<_> = commands.parse().map_err(not_understood)?;
                    let state = Arc::make_mut(&mut state);
                    for command in commands {
                        outcomes.push(state.apply(command));
                    }
                }
            }
            if let Some(responder) = responder {
                answers.push((responder, Json::of(&outcomes)));
            }
        }
        self.publish(state, position);
        self.lengthen_tail(bytes);
        for (responder, outcomes) in answers {
            responder.send(outcomes);
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &raft::SnapshotMeta, state: Json) -> io::Result<()> {
        let parsed = state.parse().map_err(not_understood)?;
        let snapshot = SnapshotFile::from(raft::Snapshot { meta: meta.clone(), snapshot: state });
        self.save(&snapshot).await;
        self.0.tail.take();
        self.publish(Arc::new(parsed), Position::of(&snapshot));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<raft::Snapshot>> {
        Ok(self.0.snapshot.borrow().clone().map(Into::into))
    }
}

impl<M: StateMachine> RaftSnapshotBuilder<Types> for Applier<M> {
    type SnapshotData = Json;

    async fn build_snapshot(&mut self) -> io::Result<raft::Snapshot> {
        let state = Json::of(&**self.0.state.borrow());
        let Position { last, membership } = self.0.position.borrow().clone();
        let snapshot = SnapshotFile { last, membership, state };
        self.0.tail.take();
        self.save(&snapshot).await;
        Ok(snapshot.into())
    }
}
