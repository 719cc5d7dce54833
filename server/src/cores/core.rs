//! One core's partitions, and the loops that keep them moving.
//!
//! A core looks for a newer metadata snapshot before each piece of work, so it never knows less
//! than the core that sent the work.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_engine::{Clock, PartitionId, Store, TopicId};
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, watch};

use super::append::Ledger;
use super::{Inbox, Tally};
use crate::memory::Pool;
use crate::metadata::{Metadata, Topic};
use crate::metrics::{Latencies, Metrics};
use crate::partition::{Replica, SyncDue};
use crate::refusal::Refusal;
use crate::settings::TopicSettings;

/// However wide a flush window is, a sync starts this soon.
const SYNC_DELAY_MAX: Duration = Duration::from_secs(3600);

/// Longer than any process runs, and short enough for every timer.
const SLEEP_MAX: Duration = Duration::from_secs(1 << 30);

/// What a core is made from.
pub(crate) struct Parts {
    pub(crate) index: usize,
    pub(crate) cores: usize,
    pub(crate) store: Store,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) defaults: TopicSettings,
    pub(crate) snapshots: watch::Receiver<Arc<Metadata>>,
    /// The memory that uncommitted records hold.
    pub(crate) records: Arc<Pool>,
    pub(crate) metrics: Metrics,
}

pub(crate) struct Core {
    index: usize,
    cores: usize,
    snapshots: RefCell<watch::Receiver<Arc<Metadata>>>,
    metadata: RefCell<Arc<Metadata>>,
    records: Arc<Pool>,
    clock: Rc<dyn Clock>,
    /// When the earliest flush window needs a sync to start.
    sync_at: Cell<Option<Duration>>,
    sync_at_moved: Notify,
    /// A slowly fading maximum of the recent syncs' durations.
    pub(super) sync_time: Cell<Duration>,
    /// The topics whose logs this run has deleted here.
    purging: RefCell<BTreeSet<TopicId>>,
    pub(super) defaults: TopicSettings,
    pub(super) store: Store,
    pub(super) replicas: RefCell<FxHashMap<PartitionId, Replica>>,
    pub(super) ledger: RefCell<Ledger>,
    pub(crate) metrics: Metrics,
    pub(crate) tally: RefCell<Tally>,
    pub(crate) produce_latencies: RefCell<Latencies>,
    pub(crate) fetch_latencies: RefCell<Latencies>,
}

impl Core {
    pub(crate) fn new(parts: Parts) -> Rc<Self> {
        let Parts { index, cores, store, clock, defaults, mut snapshots, records, metrics } = parts;
        let metadata = snapshots.borrow_and_update().clone();
        let core = Self {
            index,
            cores,
            defaults,
            snapshots: RefCell::new(snapshots),
            metadata: RefCell::new(metadata.clone()),
            records,
            clock,
            sync_at: Cell::new(None),
            sync_at_moved: Notify::new(),
            sync_time: Cell::default(),
            purging: RefCell::default(),
            store,
            replicas: RefCell::default(),
            ledger: RefCell::default(),
            metrics,
            tally: RefCell::default(),
            produce_latencies: RefCell::default(),
            fetch_latencies: RefCell::default(),
        };
        core.purge(&metadata);
        metadata.topics().for_each(|topic| core.lead_all(topic));

        // Absence proves nothing: the metadata may be the older of the two.
        let logs = core.store.partitions().into_iter();
        let strays = logs.filter(|log| metadata.topic_by_id(log.topic()).is_none()).count();
        if strays > 0 {
            tracing::warn!(
                "core {index} holds {strays} partition(s) of topics that the metadata does not \
                 name; they are kept, and not served"
            );
        }
        Rc::new(core)
    }

    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(crate) fn is_first(&self) -> bool {
        self.index == 0
    }

    pub(crate) fn now(&self) -> Duration {
        self.clock.now()
    }

    pub(crate) fn wall_ms(&self) -> i64 {
        self.clock.wall_ms()
    }

    pub(crate) async fn sleep(&self, duration: Duration) {
        self.clock.sleep_until(self.now() + duration.min(SLEEP_MAX)).await;
    }

    /// The newest snapshot, with which this core's partitions then agree.
    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.reconcile();
        self.metadata.borrow().clone()
    }

    pub(super) fn reconcile(&self) {
        let mut snapshots = self.snapshots.borrow_mut();
        if !snapshots.has_changed().unwrap_or(false) {
            return;
        }
        let new = snapshots.borrow_and_update().clone();
        let old = self.metadata.replace(new.clone());
        if !new.deleted().is_subset(old.deleted()) {
            self.purge(&new);
        }
        for topic in new.topics() {
            if !old.topic_by_id(topic.id).is_some_and(|known| Arc::ptr_eq(known, topic)) {
                self.lead_all(topic);
            }
        }
    }

    /// Deletes the logs of deleted topics, and fails all who wait on them.
    fn purge(&self, metadata: &Metadata) {
        let mut logs = self.store.partitions();
        logs.retain(|log| metadata.deleted().contains(&log.topic()));
        logs.iter().for_each(|&log| self.store.delete(log));
        self.purging.borrow_mut().extend(logs.iter().map(|log| log.topic()));
        self.settle(&logs);
        self.tally.borrow_mut().bytes_out.retain(|&topic, _| metadata.topic_by_id(topic).is_some());
        let mut replicas = self.replicas.borrow_mut();
        logs.iter().for_each(|log| drop(replicas.remove(log)));
    }

    /// The deleted topics of which no crash can bring a log back to this core.
    pub(crate) async fn purged_topics(&self) -> BTreeSet<TopicId> {
        let metadata = self.metadata();
        if self.store.deletions_are_durable() {
            self.purging.borrow_mut().clear();
        }
        match self.store.stats().is_offline() {
            true => BTreeSet::new(),
            false => metadata.deleted() - &self.purging.borrow(),
        }
    }

    fn lead_all(&self, topic: &Topic) {
        for id in topic.partition_ids().filter(|id| id.owner(self.cores) == self.index) {
            // The store reports its own failures, and each request for the partition tries again.
            let _ = self.lead(topic, id);
        }
    }

    /// Brings the partition's log and replica into line with `topic`.
    fn lead(&self, topic: &Topic, id: PartitionId) -> Result<(), Refusal> {
        let partition = topic.partitions.get(id.index() as usize);
        let epoch = partition.ok_or(Refusal::UnknownPartition)?.leader_epoch;
        let settings = self.defaults.with(&topic.overrides);
        self.store.create(id, &topic.name, settings.log_config())?;
        self.store.begin_epoch(
            id,
            epoch,
            (topic.had_window && epoch.get() > 0).then_some(epoch),
        )?;
        let durable = self.store.offsets(id)?.durable();
        let rule = settings.flush_rule();
        let mut replicas = self.replicas.borrow_mut();
        let replica = replicas.entry(id).or_insert_with(|| Replica::new(epoch, rule, durable));
        // The sync that the old rule has planned may come too late for the new one.
        if replica.rule() != rule && replica.unsynced_records() > 0 {
            self.store.request_sync();
        }
        replica.reconfigure(epoch, rule);
        Ok(())
    }

    /// Waits until all that the partition has acknowledged is durable.
    pub(crate) async fn sync_acknowledged(&self, partition: PartitionId) -> Result<(), Refusal> {
        self.reconcile();
        let acknowledged = self.with_replica(partition, |replica| Ok(replica.high_watermark()))?;
        Ok(self.store.sync(partition, acknowledged).await?)
    }

    pub(crate) fn request_sync(&self) {
        self.store.request_sync();
    }

    pub(crate) fn log_size(&self, partition: PartitionId) -> Result<u64, Refusal> {
        self.reconcile();
        Ok(self.store.size(partition)?)
    }

    pub(super) fn with_replica<T>(
        &self,
        id: PartitionId,
        work: impl FnOnce(&mut Replica) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if let Some(replica) = self.replicas.borrow_mut().get_mut(&id) {
            return work(replica);
        }
        let metadata = self.metadata.borrow().clone();
        self.lead(metadata.topic_by_id(id.topic()).ok_or(Refusal::UnknownPartition)?, id)?;
        work(self.replicas.borrow_mut().get_mut(&id).ok_or(Refusal::UnknownPartition)?)
    }

    /// One sync commits the whole core, so only the earliest need counts.
    pub(super) fn schedule_sync(&self, due: SyncDue, now: Duration) {
        match due {
            // Only a commit frees the memory that others are waiting for.
            SyncDue::By(at) if !self.records.is_short() => {
                let at = at.min(now + SYNC_DELAY_MAX);
                if self.sync_at.get().is_none_or(|planned| at < planned) {
                    self.sync_at.set(Some(at));
                    self.sync_at_moved.notify_one();
                }
            }
            _ => self.store.request_sync(),
        }
    }

    /// Does the work that other cores send.
    pub(crate) async fn run_jobs(self: Rc<Self>, mut inbox: Inbox) {
        while let Some(job) = inbox.0.recv().await {
            job(&self);
        }
    }

    /// Answers the appends that each commit round sets free.
    pub(crate) async fn run_acknowledgements(self: Rc<Self>) {
        loop {
            let changes = self.store.changes().await;
            self.settle(changes.partitions());
            for round in changes.rounds() {
                self.sync_time.set(round.duration().max(self.sync_time.get() * 7 / 8));
                self.metrics.sync_duration_seconds.record(round.duration());
                self.metrics.commit_records.record(round.records() as f64);
                self.metrics.commit_bytes.record(round.bytes() as f64);
                let mut tally = self.tally.borrow_mut();
                tally.committed_records += round.records();
                tally.disk_wait += round.duration();
            }
        }
    }

    /// Starts the syncs that flush windows have put off, and follows the metadata.
    pub(crate) async fn run_timers(self: Rc<Self>) {
        let mut shortages = self.records.shortages();
        let mut snapshots = self.snapshots.borrow().clone();
        loop {
            let planned = async {
                match self.sync_at.get() {
                    Some(at) => self.clock.sleep_until(at).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = planned => {}
                Ok(()) = shortages.changed() => {}
                () = self.sync_at_moved.notified() => continue,
                Ok(()) = snapshots.changed() => {
                    self.reconcile();
                    continue;
                }
            }
            self.sync_at.set(None);
            self.store.request_sync();
        }
    }
}
