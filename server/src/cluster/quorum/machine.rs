//! Applies agreed entries to the state, publishes it, and keeps its snapshot.
//!
//! A state is published before its index, and both before any outcome that rests on them.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, watch};

use super::Machine;
use super::files::{Files, SNAPSHOT_FILE};
use super::log::Log;
use super::types::{Json, LogId, Snapshot, SnapshotMeta, Types, weight};

/// Each append rewrites the entries since the snapshot. A new snapshot is due once those rewrites add
/// up to this many times its size, so that neither cost outgrows the other, whatever the entries' size.
const REWRITES_PER_SNAPSHOT: usize = 4;
const TAIL_BYTES_MIN: usize = 16 << 10;

/// The entries since the snapshot.
#[derive(Clone, Copy, Default)]
struct Tail {
    bytes: usize,
    /// The sum of its sizes after each append.
    rewritten_bytes: usize,
}

/// The contents of the snapshot's file, and of a message that carries it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Image {
    pub(super) last: Option<LogId>,
    pub(super) membership: StoredMembershipOf<Types>,
    pub(super) state: Json,
}

impl Image {
    pub(super) fn new(meta: SnapshotMeta, state: Json) -> Self {
        Self { last: meta.last_log_id, membership: meta.last_membership, state }
    }

    pub(super) fn into_snapshot(self) -> Snapshot {
        let meta = SnapshotMeta { last_log_id: self.last, last_membership: self.membership };
        Snapshot { meta, snapshot: self.state }
    }
}

#[derive(Clone)]
pub(super) struct Applier<M>(Rc<Shared<M>>);

struct Shared<M> {
    files: Files,
    log: Log,
    state: watch::Sender<Arc<M>>,
    index: watch::Sender<u64>,
    /// The last entry and membership in `state`.
    position: RefCell<SnapshotMeta>,
    /// What is on disk.
    image: RefCell<Option<Image>>,
    saving: Mutex<()>,
    tail: Cell<Tail>,
    snapshot_due: Notify,
}

impl<M: Machine> Applier<M> {
    pub(super) fn new(image: Option<Image>, log: Log, files: Files) -> serde_json::Result<Self> {
        let state = match &image {
            Some(image) => image.state.parse()?,
            None => initial(&log),
        };
        let position = image.clone().map(|image| image.into_snapshot().meta).unwrap_or_default();
        Ok(Self(Rc::new(Shared {
            files,
            log,
            state: watch::Sender::new(Arc::new(state)),
            index: watch::Sender::new(position.last_log_id.map_or(0, |id| id.index)),
            position: RefCell::new(position),
            image: RefCell::new(image),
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

    fn publish(&self, state: Arc<M>, position: SnapshotMeta) {
        let index = position.last_log_id.map_or(0, |id| id.index);
        self.0.position.replace(position);
        self.0.state.send_replace(state);
        self.0.index.send_replace(index);
    }

    fn lengthen_tail(&self, bytes: usize) {
        let image_bytes = self.0.image.borrow().as_ref().map_or(0, |image| image.state.len());
        let mut tail = self.0.tail.get();
        tail.bytes += bytes;
        tail.rewritten_bytes += tail.bytes;
        self.0.tail.set(tail);
        if tail.bytes >= TAIL_BYTES_MIN
            && tail.rewritten_bytes >= REWRITES_PER_SNAPSHOT * image_bytes
        {
            self.0.snapshot_due.notify_one();
        }
    }

    /// One that the leader sent may have overtaken one that is built here, and then stays.
    async fn save(&self, image: &Image) {
        let _saving = self.0.saving.lock().await;
        if self.0.image.borrow().as_ref().is_none_or(|saved| saved.last < image.last) {
            self.0.files.save(SNAPSHOT_FILE, image).await;
            self.0.image.replace(Some(image.clone()));
            self.0.log.cover(image.last);
        }
    }
}

fn initial<M: Machine>(log: &Log) -> M {
    M::new(log.cluster().map(|cluster| cluster.id).unwrap_or_default())
}

fn not_understood(error: serde_json::Error) -> io::Error {
    io::Error::other(format!("cannot understand the metadata ({error}), so upgrade this node"))
}

impl<M: Machine> RaftStateMachine<Types> for Applier<M> {
    type SnapshotData = Json;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let position = self.0.position.borrow();
        Ok((position.last_log_id, position.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        let mut position = self.0.position.borrow().clone();
        let mut state = match position.last_log_id {
            Some(_) => self.0.state.borrow().clone(),
            None => Arc::new(initial(&self.0.log)),
        };
        let (mut answers, mut bytes) = (Vec::new(), 0);
        while let Some((entry, responder)) = entries.try_next().await? {
            bytes += weight(&entry);
            position.last_log_id = Some(entry.log_id);
            let mut outcomes = Vec::new();
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => {
                    position.last_membership = StoredMembership::new(Some(entry.log_id), members);
                }
                EntryPayload::Normal(commands) => {
                    let commands: Vec<_> = commands.parse().map_err(not_understood)?;
                    let state = Arc::make_mut(&mut state);
                    outcomes.extend(commands.into_iter().map(|command| state.apply(command)));
                }
            }
            answers.extend(responder.map(|responder| (responder, Json::of(&outcomes))));
        }
        self.publish(state, position);
        self.lengthen_tail(bytes);
        answers.into_iter().for_each(|(responder, outcomes)| responder.send(outcomes));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, state: Json) -> io::Result<()> {
        let parsed = state.parse().map_err(not_understood)?;
        self.save(&Image::new(meta.clone(), state)).await;
        self.0.tail.take();
        self.publish(Arc::new(parsed), meta.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.image.borrow().clone().map(Image::into_snapshot))
    }
}

impl<M: Machine> RaftSnapshotBuilder<Types> for Applier<M> {
    type SnapshotData = Json;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let state = Json::of(&**self.0.state.borrow());
        let image = Image::new(self.0.position.borrow().clone(), state);
        self.0.tail.take();
        self.save(&image).await;
        Ok(image.into_snapshot())
    }
}
