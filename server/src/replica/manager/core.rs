//! One core's partitions, and the loops that keep them moving.
//!
//! A core looks for a newer metadata snapshot before each piece of work, so it never knows less
//! than the core that sent the work.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_engine::{Clock, Store};
use flushline_records::{LeaderEpoch, PartitionId, TopicId};
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, watch};

use super::append::Ledger;
use super::{CoreCounters, Followed, Inbox};
use crate::api_error::ApiError;
use crate::cluster::controller::Watermarks;
use crate::cluster::metadata::{DiskHealth, Metadata, NodeId};
use crate::cluster::peers::{Links, Message, Service, Unreachable};
use crate::config::{ListenerRole, Settings};
use crate::metrics::{Latencies, Metrics};
use crate::quota::memory::Pool;
use crate::replica::partition::{FeedSession, Replica, Source, SyncDue, View};

/// However wide a flush window is, a sync starts this soon.
const SYNC_DELAY_MAX: Duration = Duration::from_secs(3600);

/// Longer than any process runs, and short enough for every timer.
const SLEEP_MAX: Duration = Duration::from_secs(1 << 30);

/// What a core is made from.
pub(crate) struct Parts {
    pub(crate) index: usize,
    /// Of this node's registration.
    pub(crate) run: u64,
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Store,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) links: Rc<Links>,
    pub(crate) snapshots: watch::Receiver<Arc<Metadata>>,
    /// As the last run left them.
    pub(crate) watermarks: Arc<Watermarks>,
    /// The memory that uncommitted records hold.
    pub(crate) records: Arc<Pool>,
    pub(crate) metrics: Metrics,
}

pub(crate) struct Core {
    index: usize,
    pub(crate) node: NodeId,
    pub(crate) run: u64,
    pub(crate) settings: Arc<Settings>,
    snapshots: RefCell<watch::Receiver<Arc<Metadata>>>,
    metadata: RefCell<Arc<Metadata>>,
    /// As the last run left them, until the partitions that this run found have their replicas.
    pub(super) saved_watermarks: RefCell<Arc<Watermarks>>,
    records: Arc<Pool>,
    clock: Rc<dyn Clock>,
    pub(crate) links: Rc<Links>,
    /// When the earliest flush window needs a sync to start.
    sync_at: Cell<Option<Duration>>,
    sync_at_moved: Notify,
    /// A slowly fading maximum of the recent syncs' durations.
    pub(crate) sync_time: Cell<Duration>,
    /// The topics whose logs this run has deleted here.
    pub(super) purging: RefCell<BTreeSet<TopicId>>,
    pub(crate) store: Store,
    pub(crate) replicas: RefCell<FxHashMap<PartitionId, Replica>>,
    pub(super) ledger: RefCell<Ledger>,

    pub(crate) followed: RefCell<BTreeMap<Source, Rc<Followed>>>,
    pub(crate) source_gained: Notify,
    /// By the follower's node and core.
    pub(crate) feeds: RefCell<BTreeMap<(NodeId, usize), FeedSession>>,
    /// Until then, a follower may be about to name another partition.
    pub(crate) unsettled_until: Cell<Duration>,
    /// The partitions whose leaders here have a proposal for the controller.
    pub(crate) proposing: RefCell<BTreeSet<PartitionId>>,
    pub(crate) proposal_made: Notify,

    pub(crate) metrics: Metrics,
    pub(crate) tally: RefCell<CoreCounters>,
    pub(crate) produce_latencies: RefCell<Latencies>,
    pub(crate) fetch_latencies: RefCell<Latencies>,
}

impl Core {
    pub(crate) fn new(parts: Parts) -> Rc<Self> {
        let Parts {
            index,
            run,
            settings,
            store,
            clock,
            links,
            mut snapshots,
            watermarks,
            records,
            metrics,
        } = parts;
        snapshots.mark_changed();
        Rc::new(Self {
            index,
            node: settings.node_id,
            run,
            settings,
            snapshots: RefCell::new(snapshots),
            metadata: RefCell::default(),
            saved_watermarks: RefCell::new(watermarks),
            records,
            clock,
            links,
            sync_at: Cell::new(None),
            sync_at_moved: Notify::new(),
            sync_time: Cell::default(),
            purging: RefCell::default(),
            store,
            replicas: RefCell::default(),
            ledger: RefCell::default(),
            followed: RefCell::default(),
            source_gained: Notify::new(),
            feeds: RefCell::default(),
            unsettled_until: Cell::default(),
            proposing: RefCell::default(),
            proposal_made: Notify::new(),
            metrics,
            tally: RefCell::default(),
            produce_latencies: RefCell::default(),
            fetch_latencies: RefCell::default(),
        })
    }

    pub(crate) fn index(&self) -> usize {
        self.index
    }

    pub(crate) fn owns(&self, partition: PartitionId) -> bool {
        partition.owner(self.settings.budget.cores) == self.index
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

    /// See [`Clock::expiry_ms`].
    pub(crate) fn expiry_ms(&self) -> i64 {
        self.clock.expiry_ms()
    }

    pub(crate) fn disk_health(&self) -> DiskHealth {
        match (self.store.is_stalled(), self.store.is_disk_full()) {
            (true, _) => DiskHealth::Stalled,
            (false, true) => DiskHealth::Full,
            (false, false) => DiskHealth::Sound,
        }
    }

    pub(crate) async fn sleep(&self, duration: Duration) {
        self.clock.sleep_until(self.now() + duration.min(SLEEP_MAX)).await;
    }

    /// The newest snapshot, with which this core's partitions then agree.
    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.reconcile();
        self.adopted()
    }

    /// The snapshot with which this core's partitions agree now.
    pub(crate) fn adopted(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    /// Changes with each snapshot.
    pub(crate) fn snapshots(&self) -> watch::Receiver<Arc<Metadata>> {
        self.snapshots.borrow().clone()
    }

    pub(crate) fn reconcile(&self) {
        let mut snapshots = self.snapshots.borrow_mut();
        if snapshots.has_changed().unwrap_or(false) {
            let new = snapshots.borrow_and_update().clone();
            self.adopt(&self.metadata.replace(new.clone()), &new);
        }
    }

    /// Calls another broker, on a link that no other call is using.
    pub(crate) async fn call(
        &self,
        node: NodeId,
        service: Service,
        request: Message,
        timeout: Duration,
    ) -> Result<Message, Unreachable> {
        let address = self.address_of(node)?;
        self.links.call(ListenerRole::Broker, &address, service, request, timeout).await
    }

    pub(crate) fn address_of(&self, node: NodeId) -> Result<String, Unreachable> {
        let address =
            self.metadata().brokers().get(node).map(|it| it.registration.peer_address.clone());
        address.ok_or_else(|| Unreachable::NotSent(ApiError::UnknownBroker(node).to_string()))
    }

    /// Waits until all that this node's replica has acknowledged is durable.
    pub(crate) async fn sync_acknowledged(&self, partition: PartitionId) -> Result<(), ApiError> {
        self.reconcile();
        match self.with_replica(partition, |replica| Ok(replica.held())) {
            Ok(acknowledged) => Ok(self.store.sync(partition, acknowledged).await?),
            Err(ApiError::NotLeader) => Ok(()),
            Err(refusal) => Err(refusal),
        }
    }

    pub(crate) fn request_sync(&self) {
        self.store.request_sync();
    }

    pub(crate) fn log_size(&self, partition: PartitionId) -> Result<u64, ApiError> {
        self.reconcile();
        Ok(self.store.size(partition)?)
    }

    pub(crate) fn with_replica<T>(
        &self,
        id: PartitionId,
        work: impl FnOnce(&mut Replica) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        if let Some(replica) = self.replicas.borrow_mut().get_mut(&id).filter(|it| !it.is_idle()) {
            return work(replica);
        }
        self.realign(id)?;
        work(self.replicas.borrow_mut().get_mut(&id).ok_or(ApiError::UnknownPartition)?)
    }

    /// For a caller that wants the leader, and may say in which epoch.
    pub(crate) fn with_leader<T>(
        &self,
        id: PartitionId,
        epoch: Option<LeaderEpoch>,
        work: impl FnOnce(&mut Replica) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.with_replica(id, |replica| replica.check_leader(epoch).and_then(|()| work(replica)))
    }

    /// Has a leader act on what its followers have done and not done.
    pub(crate) fn review(&self, metadata: &Metadata, id: PartitionId, replica: &mut Replica) {
        let (brokers, lag_max) = (&**metadata.brokers(), self.settings.cluster.lag_max);
        let start = self.store.offsets(id).map(|it| it.start()).unwrap_or_default();
        let view = View { brokers, now: self.now(), lag_max, start };
        if self.drive(replica, |replica, answer| replica.review(&view, answer))
            && self.proposing.borrow_mut().insert(id)
        {
            self.proposal_made.notify_one();
        }
    }

    /// One sync commits the whole core, so only the earliest need counts.
    pub(crate) fn schedule_sync(&self, due: SyncDue, now: Duration) {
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
        let mut snapshots = self.snapshots();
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
