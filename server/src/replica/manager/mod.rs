//! Owns one core's replicas, as Kafka's `ReplicaManager` owns a broker's.
//!
//! The manager looks for a newer metadata snapshot before each piece of work, so it never knows
//! less than the core that sent the work. Each change that can complete a produce goes through
//! [`ReplicaManager::update_replica`].

mod append;
mod append_times;
mod fetch_budget;
mod leadership;
mod pending_produces;
mod producer_admission;
mod read;
mod reconcile;
mod replica_table;
mod replicate;
mod topic_summaries;
mod transactions;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use append::Append;
pub(crate) use append_times::AppendTimes;
pub(crate) use fetch_budget::PartitionRead;
use flushline_engine::{Clock, Store};
use flushline_records::{LeaderEpoch, PartitionId};
use pending_produces::PendingProduces;
pub(crate) use pending_produces::{AppendInfo, AppendResult};
use producer_admission::ProducerAdmission;
pub(crate) use read::{FetchedBatches, FoundOffset, IsolationLevel, OffsetSnapshot, OffsetSpec};
use reconcile::ReconcileState;
pub(super) use replica_table::Job;
use replica_table::ReplicaTable;
pub(super) use replicate::{CoreWatermarks, LeaderWait};
use rustc_hash::FxHashSet;
use tokio::sync::{Mutex, watch};
pub(super) use topic_summaries::Summary;
use topic_summaries::TopicSummaries;

use super::counters::CoreCounters;
use super::partition::{Complete, Replica};
use super::placement::Placement;
use super::replication_state::ReplicationState;
use super::sync_scheduler::SyncScheduler;
use crate::api_error::ApiError;
use crate::cluster::controller::Watermarks;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::config::Settings;
use crate::metrics::Metrics;

/// What a manager is made from.
pub(super) struct ManagerParts {
    pub(super) core: usize,
    pub(super) incarnation_id: u64,
    pub(super) settings: Arc<Settings>,
    pub(super) clock: Rc<dyn Clock>,
    pub(super) metrics: Metrics,
    pub(super) counters: Rc<RefCell<CoreCounters>>,
    pub(super) store: Store,
    pub(super) syncs: SyncScheduler,
    pub(super) replication: Rc<ReplicationState>,
    pub(super) snapshots: watch::Receiver<Arc<Metadata>>,
    pub(super) saved_watermarks: Arc<Watermarks>,
}

pub(crate) struct ReplicaManager {
    node: NodeId,
    core: usize,
    settings: Arc<Settings>,
    clock: Rc<dyn Clock>,
    metrics: Metrics,
    counters: Rc<RefCell<CoreCounters>>,
    store: Store,
    syncs: SyncScheduler,

    replicas: RefCell<ReplicaTable>,
    /// As of the last call of [`Self::durable_watermarks`].
    watermarks: RefCell<CoreWatermarks>,
    /// Locked for the whole of a scrape's visit.
    summaries: Mutex<TopicSummaries>,
    pending: PendingProduces,
    admission: RefCell<ProducerAdmission>,
    unsynced: Cell<UnsyncedRecords>,
    reconciled: ReconcileState,
    replication: Rc<ReplicationState>,
}

/// Counts the records that flush windows have acknowledged and that are not yet durable.
#[derive(Clone, Copy, Default)]
pub(super) struct UnsyncedRecords {
    total: i64,
    pub(super) total_peak: i64,
    /// The most that any one partition has had.
    pub(super) partition_peak: i64,
}

impl UnsyncedRecords {
    /// The counts after one partition has gone from `before` unsynced records to `after`.
    fn changed(self, before: i64, after: i64) -> Self {
        let total = self.total + after - before;
        debug_assert!(total >= after, "a partition has more unsynced records than its core");
        Self {
            total,
            total_peak: self.total_peak.max(total),
            partition_peak: self.partition_peak.max(after),
        }
    }
}

impl ReplicaManager {
    pub(super) fn new(parts: ManagerParts) -> Rc<Self> {
        let ManagerParts { settings, clock, metrics, snapshots, .. } = parts;
        let hold_seconds = metrics.acknowledgement_hold_seconds.clone();
        Rc::new(Self {
            replicas: RefCell::default(),
            watermarks: RefCell::default(),
            summaries: Mutex::default(),
            pending: PendingProduces::new(clock.clone(), hold_seconds),
            admission: RefCell::new(ProducerAdmission::new(settings.security.producers_max)),
            unsynced: Cell::default(),
            reconciled: ReconcileState::new(
                parts.incarnation_id,
                snapshots,
                parts.saved_watermarks,
            ),
            replication: parts.replication,
            node: settings.node_id,
            core: parts.core,
            settings,
            clock,
            metrics,
            counters: parts.counters,
            store: parts.store,
            syncs: parts.syncs,
        })
    }

    /// Whether the partition is placed on this core. The node may have no replica of it.
    pub(crate) fn owns(&self, partition: PartitionId) -> bool {
        Placement::local(self.settings.budget.cores).core_of(partition) == self.core
    }

    /// Runs `work` on the partition's replica. A replica that is missing or has no role is first
    /// reconciled again, since the store may have failed the last attempt.
    pub(super) fn with_replica<T>(
        &self,
        id: PartitionId,
        work: impl FnOnce(&mut Replica) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        if let Some(replica) = self.replicas.borrow_mut().get_mut(&id).filter(|it| !it.is_idle()) {
            return work(replica);
        }
        self.reconcile_again(id)?;
        work(self.replicas.borrow_mut().get_mut(&id).ok_or(ApiError::UnknownPartition)?)
    }

    /// As [`Self::with_replica`], if the replica leads, and does so in `epoch` if that is given.
    pub(crate) fn with_leader<T>(
        &self,
        id: PartitionId,
        epoch: Option<LeaderEpoch>,
        work: impl FnOnce(&mut Replica) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.with_replica(id, |replica| {
            replica.check_leader(epoch)?;
            work(replica)
        })
    }

    /// Runs `work` on the partition's replica as it is, if this core has one.
    pub(crate) fn with_existing<T>(
        &self,
        id: PartitionId,
        work: impl FnOnce(&mut Replica) -> T,
    ) -> Option<T> {
        self.replicas.borrow_mut().get_mut(&id).map(work)
    }

    /// As [`Self::with_existing`], without making the replica due for the periodic jobs.
    pub(super) fn inspect<T>(
        &self,
        id: PartitionId,
        look: impl FnOnce(&Replica) -> T,
    ) -> Option<T> {
        self.replicas.borrow().get(&id).map(look)
    }

    /// See [`ReplicaTable::take_touched`].
    pub(super) fn take_touched(&self, job: Job) -> FxHashSet<PartitionId> {
        self.replicas.borrow_mut().take_touched(job)
    }

    /// See [`ReplicaTable::take_due`]. Deadlines are times of [`Clock::expiry_ms`].
    pub(super) fn take_due(&self, job: Job) -> FxHashSet<PartitionId> {
        self.replicas.borrow_mut().take_due(job, self.clock.expiry_ms())
    }

    pub(super) fn set_deadline(&self, job: Job, id: PartitionId, at_ms: i64) {
        self.replicas.borrow_mut().set_deadline(job, id, at_ms);
    }

    pub(super) fn replica_count(&self) -> usize {
        self.replicas.borrow().len()
    }

    pub(super) fn unsynced_records(&self) -> UnsyncedRecords {
        self.unsynced.get()
    }

    /// Lets `change` alter a replica, and answers each produce that this completes.
    fn update_replica<T>(
        &self,
        replica: &mut Replica,
        change: impl FnOnce(&mut Replica, Complete) -> T,
    ) -> T {
        let (unsynced, high_watermark) = (replica.unsynced_records(), replica.high_watermark());
        let result = change(replica, &mut |waiter, outcome| self.pending.complete(waiter, outcome));
        debug_assert!(
            !replica.is_leader() || replica.high_watermark() >= high_watermark,
            "a leader's high watermark fell from {high_watermark} to {}",
            replica.high_watermark()
        );
        replica.debug_assert_watermark_is_held();
        self.unsynced.set(self.unsynced.get().changed(unsynced, replica.unsynced_records()));
        result
    }

    /// After each commit round, answers the produces that were waiting for it.
    pub(crate) async fn run_acknowledgements(self: Rc<Self>) {
        loop {
            let changes = self.store.changes().await;
            self.pending.note_rounds(changes.rounds());
            self.on_synced(changes.partitions());
            for &partition in changes.moved_starts() {
                self.with_existing(partition, Replica::notify_followers);
            }
            for round in changes.rounds() {
                self.syncs.record_sync(round.duration());
                self.metrics.sync_duration_seconds.record(round.duration());
                self.metrics.commit_records.record(round.records() as f64);
                self.metrics.commit_bytes.record(round.bytes() as f64);
                let mut counters = self.counters.borrow_mut();
                counters.committed_records += round.records();
                counters.disk_wait += round.duration();
            }
        }
    }

    /// Starts the syncs that flush windows have put off, and applies each metadata snapshot even if
    /// no request arrives.
    pub(crate) async fn run_timers(self: Rc<Self>) {
        let mut shortages = self.syncs.memory_shortages();
        let mut snapshots = self.snapshots();
        loop {
            tokio::select! {
                () = self.syncs.deadline_reached() => self.syncs.sync_now(),
                Ok(()) = shortages.changed() => self.syncs.sync_now(),
                () = self.syncs.deadline_moved() => {}
                Ok(()) = snapshots.changed() => self.reconcile(),
            }
        }
    }
}
