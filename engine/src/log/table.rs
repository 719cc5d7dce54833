//! All logs of one store, and whether the store is serving.
//!
//! A durable change reaches a log only through [`LogTable::apply`], after a round's sync and again
//! in replay. The table lives on one thread: never hold one of its guards across an await, or
//! across another call that reaches a log.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use flushline_records::PartitionId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::change::{Change, Entry};
use super::extents::Address;
use super::garbage::{DeletedLog, Garbage};
use super::ids::{LogId, SegmentKey};
use super::notifications::{Changes, RoundStats};
use super::segment::Segment;
use super::snapshot::{Snapshot, StoredLog};
use super::state::{Discontinuity, LogState};
use super::tally::Tally;
use super::usage::Usage;
use super::{Log, Status};
use crate::disk::Fault;
use crate::env::Env;
use crate::error::Error;
use crate::rules::without_rule;

/// Up to this many logs, a debug build checks the tally against a walk over all of them.
const CROSS_CHECKED_LOGS_MAX: usize = 64;

/// A store goes through these in order, or from any of them to `Offline`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Phase {
    Serving,
    /// Commits what the tail held, before the store is handed to its user. It then serves again.
    Recovering,
    /// Takes nothing new, and commits what is staged.
    Closing,
    /// The last round is committed, and the last checkpoint is under way.
    Drained,
    Closed,
    Offline(Arc<str>),
}

/// Which of a segment's files the mover is writing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moving {
    Records,
    Indexes,
}

pub(crate) struct LogTable {
    env: Rc<Env>,
    phase: RefCell<Phase>,
    /// A deleted log leaves `partitions` at once, and `logs` when its deletion is durable.
    partitions: RefCell<FxHashMap<PartitionId, LogId>>,
    logs: RefCell<FxHashMap<LogId, Log>>,
    /// The logs whose `Create` entry is not durable yet.
    uncreated: RefCell<FxHashSet<LogId>>,
    /// The segments whose files the mover is writing. One stays here even if it is deleted.
    moving: RefCell<Vec<(SegmentKey, Moving)>>,
    /// The logs that have been added, removed or lent for a change since the last tally, each once.
    touched: RefCell<Vec<LogId>>,
    tally: RefCell<Tally>,
    usage: RefCell<Usage>,
    /// The sizes of all segments.
    stored_bytes: Cell<u64>,
    snapshot: RefCell<Snapshot>,
    garbage: RefCell<Garbage>,
    changes: RefCell<Changes>,
}

impl LogTable {
    pub(crate) fn new(env: Rc<Env>) -> Self {
        Self {
            env,
            phase: RefCell::new(Phase::Serving),
            partitions: RefCell::default(),
            logs: RefCell::default(),
            uncreated: RefCell::default(),
            moving: RefCell::default(),
            touched: RefCell::default(),
            tally: RefCell::default(),
            usage: RefCell::default(),
            stored_bytes: Cell::new(0),
            snapshot: RefCell::default(),
            garbage: RefCell::default(),
            changes: RefCell::default(),
        }
    }

    pub(crate) fn is_in(&self, phase: &Phase) -> bool {
        *self.phase.borrow() == *phase
    }

    /// Moves on to the phase `to` if the store is in `from`, and returns whether it was.
    pub(crate) fn advance(&self, from: &Phase, to: Phase) -> bool {
        let is_due = self.is_in(from);
        if is_due {
            self.phase.replace(to);
        }
        is_due
    }

    pub(crate) fn check_online(&self) -> Result<(), Error> {
        match &*self.phase.borrow() {
            Phase::Offline(cause) => Err(Error::Offline(Arc::clone(cause))),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_serving(&self) -> Result<(), Error> {
        self.check_online()?;
        if self.is_in(&Phase::Serving) { Ok(()) } else { Err(Error::Closed) }
    }

    pub(crate) fn is_offline(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Offline(_))
    }

    pub(crate) fn partitions(&self) -> Ref<'_, FxHashMap<PartitionId, LogId>> {
        self.partitions.borrow()
    }

    /// Every log, including those that are offline or whose deletion is not durable yet.
    pub(crate) fn all(&self) -> Ref<'_, FxHashMap<LogId, Log>> {
        self.logs.borrow()
    }

    pub(crate) fn update_all(&self, mut update: impl FnMut(&mut Log)) {
        for log in self.logs.borrow_mut().values_mut() {
            update(self.touch(log));
        }
    }

    pub(crate) fn update_each(&self, ids: Vec<LogId>, mut update: impl FnMut(&mut Log)) {
        for mut log in ids.into_iter().filter_map(|id| self.get(id)) {
            update(&mut log);
        }
    }

    /// Every way to change a log leads through here.
    fn touch<'a>(&self, log: &'a mut Log) -> &'a mut Log {
        if !log.is_touched {
            log.is_touched = true;
            self.touched.borrow_mut().push(log.state.id);
        }
        log
    }

    /// Costs a look at each log that was touched since the previous call.
    pub(crate) fn tally(&self) -> Ref<'_, Tally> {
        for id in self.touched.take() {
            let mut logs = self.logs.borrow_mut();
            self.tally.borrow_mut().record(id, logs.get(&id));
            if let Some(log) = logs.get_mut(&id) {
                log.is_touched = false;
            }
        }
        if cfg!(debug_assertions) && self.all().len() <= CROSS_CHECKED_LOGS_MAX {
            let mut walked = Tally::default();
            self.all().iter().for_each(|(&id, log)| walked.record(id, Some(log)));
            assert_eq!(*self.tally.borrow(), walked);
        }
        self.tally.borrow()
    }

    /// The partitions of these logs, in order.
    pub(crate) fn partitions_of<'a>(
        &self,
        ids: impl Iterator<Item = &'a LogId>,
    ) -> Vec<PartitionId> {
        let logs = self.all();
        let mut partitions =
            Vec::from_iter(ids.filter_map(|id| Some(logs.get(id)?.state.partition)));
        partitions.sort_unstable();
        partitions
    }

    /// One of [`Self::all`].
    pub(crate) fn get(&self, id: LogId) -> Option<RefMut<'_, Log>> {
        RefMut::filter_map(self.logs.borrow_mut(), |logs| Some(self.touch(logs.get_mut(&id)?))).ok()
    }

    /// As [`Self::get`], but `None` once the log's deletion has been asked for.
    pub(crate) fn undeleted(&self, id: LogId) -> Option<RefMut<'_, Log>> {
        self.get(id).filter(|log| self.partitions.borrow().get(&log.state.partition) == Some(&id))
    }

    /// The partition's current log, unless that or the store is offline.
    pub(crate) fn of(&self, partition: PartitionId) -> Result<RefMut<'_, Log>, Error> {
        self.check_online()?;
        let log = self.partitions.borrow().get(&partition).and_then(|id| self.get(*id));
        unless_offline(log)
    }

    /// As [`Self::of`], by id. A call that waits keeps the id and not the partition, so that it
    /// never continues in a log that has replaced its own.
    pub(crate) fn live(&self, id: LogId) -> Result<RefMut<'_, Log>, Error> {
        self.check_online()?;
        unless_offline(self.undeleted(id))
    }

    pub(crate) fn segment(&self, key: SegmentKey) -> Option<RefMut<'_, Segment>> {
        RefMut::filter_map(self.get(key.log)?, |log| log.state.segment_mut(key.segment)).ok()
    }

    pub(crate) fn garbage(&self) -> RefMut<'_, Garbage> {
        self.garbage.borrow_mut()
    }

    pub(crate) fn usage(&self) -> RefMut<'_, Usage> {
        self.usage.borrow_mut()
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.stored_bytes.get()
    }

    /// Adds a log from a checkpoint.
    pub(crate) fn restore(&self, (mut log, extents): StoredLog) {
        for (segment, extents) in log.segments.iter_mut().zip(extents) {
            extents.iter().for_each(|extent| self.usage().add(extent.address.file, extent.len()));
            segment.extents = extents;
        }
        self.stored_bytes.update(|bytes| bytes + log.size());
        self.insert(log);
    }

    fn insert(&self, log: LogState) {
        self.partitions.borrow_mut().insert(log.partition, log.id);
        let mut log = Log::new(log);
        self.touch(&mut log);
        self.logs.borrow_mut().insert(log.state.id, log);
    }

    /// Adds an empty log, and returns the entry that will make it durable.
    pub(crate) fn create(&self, partition: PartitionId, topic: &str) -> Entry {
        let log = self.new_log(partition, topic.to_owned());
        let id = log.id;
        self.insert(log);
        self.uncreated.borrow_mut().insert(id);
        Entry { log: id, change: Change::Create { partition, topic: topic.to_owned() } }
    }

    fn new_log(&self, partition: PartitionId, topic: String) -> LogState {
        without_rule!(Incarnation => {
            return LogState::new(LogId(partition.index().into()), partition, topic)
        });
        LogState::new(LogId(self.env.random()), partition, topic)
    }

    pub(crate) fn is_creation_durable(&self, id: LogId) -> bool {
        !self.uncreated.borrow().contains(&id)
    }

    /// Takes the log from its partition, and returns the entry that will make that durable.
    pub(crate) fn delete(&self, partition: PartitionId) -> Option<Entry> {
        let log = self.partitions.borrow_mut().remove(&partition)?;
        Some(Entry { log, change: Change::Delete })
    }

    pub(crate) fn are_deletions_durable(&self) -> bool {
        !self.is_offline() && self.all().len() == self.partitions().len()
    }

    /// Empties the table, and returns the durable state of each log.
    pub(crate) fn take_all(&self) -> impl Iterator<Item = LogState> + use<> {
        self.partitions.take();
        self.tally.take();
        self.logs.take().into_values().map(|log| log.state)
    }

    /// Applies one durable journal entry, whose payload is at `payload`.
    pub(crate) fn apply(
        &self,
        entry: &Entry,
        payload: Address,
        wall_ms: i64,
    ) -> Result<(), Discontinuity> {
        if let Change::Create { partition, topic } = &entry.change {
            let is_replay = !self.uncreated.borrow_mut().remove(&entry.log);
            if is_replay {
                self.insert(LogState::new(entry.log, *partition, topic.clone()));
            }
            return Ok(());
        }
        let mut log = self.get(entry.log).ok_or(Discontinuity)?;
        self.include_before_change(&mut log);
        let (state, interval_bytes) = (&mut log.state, self.env.config.index_interval_bytes);
        let usage = &mut *self.usage();
        if let Some(append) = entry.change.append() {
            let was_padded = state.open_segment().is_some_and(|segment| segment.padded);
            state.apply(&entry.change, payload, wall_ms, interval_bytes, usage)?;
            self.stored_bytes.update(|bytes| bytes + (append.end() - append.position));
            if append.position == 0 && was_padded {
                self.garbage().sweep(entry.log);
            }
            return Ok(());
        }

        let before = state.size();
        state.apply(&entry.change, payload, wall_ms, interval_bytes, usage)?;
        if let Change::Delete = entry.change {
            state.drop_segments(|_| true, usage);
        } else if let Change::Start(_) = entry.change {
            self.changes.borrow_mut().note_moved_start(state.partition);
        }
        let after = state.size();
        self.stored_bytes.update(|bytes| (bytes + after).saturating_sub(before));
        self.garbage().new_bytes += before.saturating_sub(after);
        drop(log);
        match entry.change {
            Change::Delete => self.remove(entry.log),
            Change::Epoch { .. } | Change::EpochOf(..) | Change::Compacted(_) => {}
            _ => self.garbage().sweep(entry.log),
        }
        Ok(())
    }

    fn remove(&self, id: LogId) {
        let Some(mut log) = self.logs.borrow_mut().remove(&id) else { return };
        let state = &self.touch(&mut log).state;
        let mut partitions = self.partitions.borrow_mut();
        if partitions.get(&state.partition) == Some(&id) {
            partitions.remove(&state.partition);
        }
        self.garbage().add_deleted(DeletedLog { id: Some(id), directory: state.directory() });
    }

    /// Begins to encode every durable log as it is now, after the bytes in `encoded`.
    pub(crate) fn begin_snapshot(&self, mut encoded: Vec<u8>) {
        let mut waiting = Vec::new();
        self.update_all(|log| {
            log.is_due_for_snapshot = self.is_creation_durable(log.state.id);
            waiting.extend(log.is_due_for_snapshot.then_some(log.state.id));
        });
        crate::format::encode_into(&mut encoded, &waiting.len());
        self.snapshot.replace(Snapshot { waiting, encoded });
    }

    /// Encodes about `bytes` more of the snapshot, and returns all of it once it is complete.
    pub(crate) fn continue_snapshot(&self, bytes: usize) -> Option<Vec<u8>> {
        let snapshot = &mut *self.snapshot.borrow_mut();
        let enough = snapshot.encoded.len() + bytes;
        while snapshot.encoded.len() < enough {
            let Some(id) = snapshot.waiting.pop() else {
                return Some(std::mem::take(snapshot).encoded);
            };
            if let Some(mut log) = self.get(id) {
                snapshot.include(&mut log);
            }
        }
        None
    }

    fn include_before_change(&self, log: &mut Log) {
        without_rule!(OneInstant => return);
        self.snapshot.borrow_mut().include(log);
    }

    /// Keeps the garbage collector away from these segments' logs, and new direct writes away from
    /// the files that take records, until [`Self::end_moving`].
    pub(crate) fn set_moving(&self, segments: Vec<SegmentKey>, what: Moving) {
        self.moving.replace(segments.into_iter().map(|key| (key, what)).collect());
    }

    pub(crate) fn end_moving(&self) {
        self.moving.take();
    }

    pub(crate) fn is_segment_moving(&self, key: SegmentKey) -> bool {
        self.moving.borrow().contains(&(key, Moving::Records))
    }

    pub(crate) fn is_log_moving(&self, id: LogId) -> bool {
        self.moving.borrow().iter().any(|(key, _)| key.log == id)
    }

    /// Notes for the store's user that the partition's offsets may have moved.
    pub(crate) fn note_changed(&self, partition: PartitionId) {
        self.changes.borrow_mut().note(partition);
    }

    pub(crate) fn note_round(&self, round: RoundStats) {
        self.changes.borrow_mut().note_round(round);
    }

    /// Waits until something has been noted, and takes all of it.
    pub(crate) async fn next_changes(&self) -> Changes {
        loop {
            let changes = self.changes.take();
            if !changes.is_empty() {
                return changes;
            }
            self.env.wake.changes.notified().await;
        }
    }

    /// Wakes every task that may be waiting for what has just changed in the table.
    pub(crate) fn announce(&self) {
        let wake = &self.env.wake;
        wake.progress.notify_waiters();
        if !self.changes.borrow().is_empty() {
            wake.changes.notify_one();
        }
        if !self.garbage.borrow().is_empty() {
            wake.garbage_collector.notify_one();
        }
    }

    /// Takes the store offline because its journal or checkpoint, at `path`, cannot be written.
    pub(crate) fn store_write_failed(&self, path: &str, fault: &Fault) {
        self.go_offline(format!("cannot write {}: {fault}", self.env.io.disk.locate(path)));
    }

    pub(crate) fn go_offline(&self, cause: String) {
        if !self.is_offline() {
            tracing::error!(
                "all partitions of core {} are offline until a restart: {cause}",
                self.env.files.core
            );
            self.phase.replace(Phase::Offline(cause.into()));
            self.update_all(|log| {
                log.forget_staged();
                self.note_changed(log.state.partition);
            });
        }
        self.announce();
        self.env.wake.committer.notify_one();
        self.env.wake.checkpointer.notify_one();
    }

    /// Notes a failed write to a segment. Unless the fault is retriable, the log goes offline.
    pub(crate) fn segment_write_failed(&self, key: SegmentKey, fault: &Fault) {
        let Some(mut log) = self.get(key.log) else { return };
        if log.state.segment(key.segment).is_none() {
            self.garbage().sweep(key.log);
        }
        if fault.is_retriable() || log.is_offline() {
            return;
        }
        let file = self.env.io.disk.locate(&key.segment.path(&log.state.directory()));
        let cause = format!("cannot write {file}: {fault}");
        let remedy = if fault.is_missing() { "`flushline repair`" } else { "a restart" };
        tracing::error!("{} is offline until {remedy}: {cause}", log.state.name());
        log.status = Status::Offline(cause.into());
        log.forget_staged();
        self.note_changed(log.state.partition);
    }
}

fn unless_offline(log: Option<RefMut<'_, Log>>) -> Result<RefMut<'_, Log>, Error> {
    let log = log.ok_or(Error::UnknownLog)?;
    match &log.status {
        Status::Offline(cause) => Err(Error::Offline(Arc::clone(cause))),
        Status::Online | Status::Truncating => Ok(log),
    }
}
