//! What a store's calls and its background loops share.
//!
//! It all lives on one thread. No borrow of it is held across an await.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::{Offset, PartitionId};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Notify;

use super::{Changes, ProducerCount};
use crate::cleanup::Garbage;
use crate::commit::checkpoint::Checkpoints;
use crate::commit::journal::{Entry, Journal};
use crate::commit::space::Space;
use crate::disk::{Fault, Io, OpenFiles};
use crate::log::{Change, Disconnected, Log, LogId, LogState, Place, Segment, Staged, Status};
use crate::names::CoreFiles;
use crate::read::Cache;
use crate::scrub::Scrub;
use crate::{Clock, Config, Error};

pub(crate) struct Core {
    pub(crate) io: Io,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) config: Config,
    pub(crate) files: CoreFiles,
    pub(crate) state: RefCell<State>,
    pub(crate) open_files: RefCell<OpenFiles<Place>>,
    pub(crate) cache: RefCell<Cache>,
    pub(crate) scrub: Scrub,
    pub(crate) wake: Wake,
}

#[derive(Default)]
pub(crate) struct Wake {
    pub(crate) commit: Notify,
    pub(crate) checkpoint: Notify,
    pub(crate) garbage: Notify,
    /// The store's user, in [`super::Store::changes`].
    pub(crate) changes: Notify,
    /// Everyone who waits for something to become durable, or to fail.
    pub(crate) progress: Notify,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Phase {
    Serving,
    /// Takes nothing new, and commits what is staged.
    Closing,
    /// The last round is sealed; the last checkpoint is under way.
    Drained,
    Closed,
    Offline(Arc<str>),
}

pub(crate) struct State {
    pub(crate) phase: Phase,
    /// A deleted log leaves `partitions` at once, and `logs` when its deletion is durable.
    pub(crate) partitions: FxHashMap<PartitionId, LogId>,
    pub(crate) logs: FxHashMap<LogId, Log>,
    pub(crate) uncreated: FxHashSet<LogId>,
    /// Creations, deletions and new log starts. They go to the journal in this order, ahead of all else.
    pub(crate) lifecycle: VecDeque<Entry>,
    /// Logs with staged work, in the order of their turns.
    pub(crate) queue: VecDeque<LogId>,
    pub(crate) staged_bytes: u64,
    pub(crate) sync_wanted: bool,
    pub(crate) journal: Journal,
    pub(crate) committed_at: Duration,
    /// Since when a round has been on its way to the disk, or has waited for room in the journal.
    pub(crate) committing_since: Option<Duration>,
    /// No later round vouches for the last one yet.
    pub(crate) unsealed: bool,
    pub(crate) seal_wanted: bool,
    pub(crate) cuts: u64,
    pub(crate) checkpoints: Checkpoints,
    /// Logs to which a checkpoint is writing.
    pub(crate) flushing: Vec<LogId>,
    pub(crate) garbage: Garbage,
    pub(crate) space: Space,
    pub(crate) producers: ProducerCount,
    pub(crate) changes: Changes,
    pub(crate) random: SmallRng,
    pub(crate) stopped_cleanly: bool,
    pub(crate) has_cut_torn_tail: bool,
}

impl State {
    pub(crate) fn new(journal: Journal, space: Space, seed: u64) -> Self {
        Self {
            phase: Phase::Serving,
            partitions: FxHashMap::default(),
            logs: FxHashMap::default(),
            uncreated: FxHashSet::default(),
            lifecycle: VecDeque::new(),
            queue: VecDeque::new(),
            staged_bytes: 0,
            sync_wanted: false,
            journal,
            committed_at: Duration::ZERO,
            committing_since: None,
            unsealed: false,
            seal_wanted: false,
            cuts: 0,
            checkpoints: Checkpoints::default(),
            flushing: Vec::new(),
            garbage: Garbage::default(),
            space,
            producers: ProducerCount::default(),
            changes: Changes::default(),
            random: SmallRng::seed_from_u64(seed),
            stopped_cleanly: false,
            has_cut_torn_tail: false,
        }
    }

    pub(crate) fn check_online(&self) -> Result<(), Error> {
        match &self.phase {
            Phase::Offline(cause) => Err(Error::Offline(Arc::clone(cause))),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_serving(&self) -> Result<(), Error> {
        self.check_online()?;
        if self.phase == Phase::Serving { Ok(()) } else { Err(Error::Closed) }
    }

    /// A partition's log, unless it is offline.
    pub(crate) fn log(&mut self, partition: PartitionId) -> Result<&mut Log, Error> {
        self.check_online()?;
        let log = self.partitions.get(&partition).and_then(|id| self.logs.get_mut(id));
        log.ok_or(Error::UnknownLog)?.unless_offline()
    }

    /// As [`Self::log`]. Calls that wait hold on to the id, so that they never carry on in a log
    /// that has replaced theirs.
    pub(crate) fn live(&mut self, id: LogId) -> Result<&mut Log, Error> {
        self.check_online()?;
        let current = |log: &&mut Log| self.partitions.get(&log.state.partition) == Some(&id);
        self.logs.get_mut(&id).filter(current).ok_or(Error::UnknownLog)?.unless_offline()
    }

    pub(crate) fn segment_mut(&mut self, place: Place) -> Option<&mut Segment> {
        self.logs.get_mut(&place.log)?.state.segment_mut(place.segment)
    }

    pub(crate) fn insert(&mut self, log: LogState) {
        self.partitions.insert(log.partition, log.id);
        self.logs.insert(log.id, Log::new(log));
    }

    /// Gives the log a turn, if it has staged work and is not waiting for one.
    pub(crate) fn enqueue(&mut self, id: LogId) {
        if let Some(log) =
            self.logs.get_mut(&id).filter(|log| !log.queued && !log.staged.is_empty())
        {
            log.queued = true;
            self.queue.push_back(id);
        }
    }

    /// Brings the durable state up to one more journal entry, live or in replay.
    pub(crate) fn apply(
        &mut self,
        entry: &Entry,
        payload: Bytes,
        wall_ms: i64,
        config: &Config,
    ) -> Result<(), Disconnected> {
        match &entry.change {
            Change::Create { partition, topic } => {
                if !self.uncreated.remove(&entry.log) {
                    self.insert(LogState::new(entry.log, *partition, topic.clone()));
                }
            }
            Change::Delete => {
                let log = self.logs.remove(&entry.log).ok_or(Disconnected)?.state;
                if self.partitions.get(&log.partition) == Some(&log.id) {
                    self.partitions.remove(&log.partition);
                }
                self.garbage.deleted.push_back((Some(log.id), log.directory()));
            }
            change => {
                let log = &mut self.logs.get_mut(&entry.log).ok_or(Disconnected)?.state;
                let segments = log.segments.len();
                log.apply(change, payload, wall_ms, config.index_interval_bytes)?;
                if log.segments.len() < segments || matches!(change, Change::Replace { .. }) {
                    self.garbage.sweep(log.id);
                }
            }
        }
        Ok(())
    }
}

impl Core {
    pub(crate) fn new(
        io: Io,
        clock: Rc<dyn Clock>,
        config: Config,
        files: CoreFiles,
        state: State,
    ) -> Self {
        let open_files = RefCell::new(OpenFiles::new(config.open_files));
        let cache = RefCell::new(Cache::new(config.cache_bytes));
        Self {
            io,
            clock,
            config,
            files,
            state: RefCell::new(state),
            open_files,
            cache,
            scrub: Scrub::default(),
            wake: Wake::default(),
        }
    }

    pub(crate) fn request_sync(&self, state: &mut State) {
        state.sync_wanted = true;
        self.wake.commit.notify_one();
    }

    /// Stages a change behind the log's batches. It is durable once the log has committed as
    /// many items as the number returned.
    pub(crate) fn stage(&self, id: LogId, change: Change) -> Result<u64, Error> {
        let state = &mut *self.state.borrow_mut();
        state.check_serving()?;
        let log = state.live(id)?;
        log.staged.push_back(Staged::Change(Box::new(change)));
        let items = log.committed + log.staged.len() as u64;
        state.enqueue(id);
        self.request_sync(state);
        Ok(items)
    }

    /// Stages a new start for durable records. It passes the log's staged batches, which on a full
    /// disk may be waiting for the space that it frees.
    pub(crate) fn move_start(&self, id: LogId, start: Offset) -> Result<(), Error> {
        let state = &mut *self.state.borrow_mut();
        state.check_serving()?;
        state.live(id)?.check_not_truncating()?;
        state.lifecycle.push_back(Entry { log: id, change: Change::Start(start) });
        self.request_sync(state);
        Ok(())
    }

    /// Stages a change, and waits until it is durable.
    pub(crate) async fn change(&self, id: LogId, change: Change) -> Result<(), Error> {
        let items = self.stage(id, change)?;
        self.wait_for(id, |log| log.committed >= items).await
    }

    pub(crate) async fn wait_for(
        &self,
        id: LogId,
        reached: impl Fn(&Log) -> bool,
    ) -> Result<(), Error> {
        loop {
            let progress = self.wake.progress.notified();
            {
                let state = &mut *self.state.borrow_mut();
                if reached(state.live(id)?) {
                    return Ok(());
                } else if state.phase == Phase::Closed {
                    return Err(Error::Closed);
                }
                self.request_sync(state);
            }
            progress.await;
        }
    }

    /// Wakes all who may care about what has just changed.
    pub(crate) fn announce(&self, state: &State) {
        self.wake.progress.notify_waiters();
        if !state.changes.is_empty() {
            self.wake.changes.notify_one();
        }
        if !state.garbage.is_empty() {
            self.wake.garbage.notify_one();
        }
    }

    /// Takes all logs of this core offline.
    pub(crate) fn fail(&self, state: &mut State, path: &str, fault: &Fault) {
        self.go_offline(state, format!("cannot write {}: {fault}", self.io.disk.locate(path)));
    }

    pub(crate) fn go_offline(&self, state: &mut State, cause: String) {
        if state.check_online().is_ok() {
            tracing::error!(
                "all partitions of core {} are offline until a restart: {cause}",
                self.files.core
            );
            state.phase = Phase::Offline(cause.into());
            for log in state.logs.values_mut() {
                log.forget_staged();
                state.changes.note(log.state.partition);
            }
        }
        self.announce(state);
        self.wake.commit.notify_one();
        self.wake.checkpoint.notify_one();
    }

    /// A write to a segment failed. Unless it may be tried again, the log goes offline.
    pub(crate) fn write_failed(&self, state: &mut State, place: Place, fault: &Fault) {
        if fault.is_out_of_space() {
            state.space.note_full();
        }
        let Some(log) = state.logs.get_mut(&place.log) else { return };
        match log.state.segment_mut(place.segment) {
            Some(segment) => segment.distrust_tail(),
            None => state.garbage.sweep(place.log),
        }
        if fault.is_passing() || log.is_offline() {
            return;
        }
        let file = self.io.disk.locate(&place.segment.path(&log.state.directory()));
        let cause = format!("cannot write {file}: {fault}");
        let remedy = if fault.is_missing() { "`flushline repair`" } else { "a restart" };
        tracing::error!("{} is offline until {remedy}: {cause}", log.state.name());
        log.status = Status::Offline(cause.into());
        log.forget_staged();
        state.changes.note(log.state.partition);
        for segment in log.state.segments.iter_mut().filter(|segment| segment.is_dirty()) {
            segment.tail.restart_with(0..segment.size);
        }
        let offline =
            state.logs.values().filter(|log| log.is_offline()).flat_map(|log| &log.state.segments);
        if offline.map(|segment| segment.size - segment.synced).sum::<u64>()
            > self.config.journal_bytes
        {
            self.go_offline(
                state,
                "its offline partitions hold more than a journal of unwritten bytes".into(),
            );
        }
    }
}
