//! One core's parts, and the environment in which they run.
//!
//! A `Core` never leaves its thread. Other threads reach it through the router.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_engine::{Clock, Store};
use tokio::sync::watch;

use super::cleaner::LogCleaner;
use super::counters::CoreCounters;
use super::manager::{ManagerParts, ReplicaManager};
use super::replication_state::ReplicationState;
use super::sync_scheduler::SyncScheduler;
use crate::api_error::ApiError;
use crate::cluster::controller::Watermarks;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::cluster::peers::{Links, Message, Service, Unreachable};
use crate::config::{ListenerRole, Settings};
use crate::metrics::{Latencies, Metrics};
use crate::quota::memory::Pool;

/// Longer than any process runs, and short enough for every timer.
const SLEEP_MAX: Duration = Duration::from_secs(1 << 30);

/// What a core is made from.
pub(crate) struct CoreParts {
    pub(crate) index: usize,
    /// Names this process in the node's registration.
    pub(crate) incarnation_id: u64,
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Store,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) links: Rc<Links>,
    pub(crate) snapshots: watch::Receiver<Arc<Metadata>>,
    /// The high watermarks that the node's previous incarnation saved.
    pub(crate) saved_watermarks: Arc<Watermarks>,
    /// The memory that records hold until they are synced.
    pub(crate) record_memory: Arc<Pool>,
    pub(crate) metrics: Metrics,
}

pub(crate) struct Core {
    index: usize,
    pub(crate) node: NodeId,
    pub(crate) settings: Arc<Settings>,
    clock: Rc<dyn Clock>,
    pub(crate) links: Rc<Links>,

    pub(crate) store: Store,
    replicas: Rc<ReplicaManager>,
    pub(super) replication: Rc<ReplicationState>,

    pub(crate) metrics: Metrics,
    pub(crate) counters: Rc<RefCell<CoreCounters>>,
    pub(crate) produce_latencies: RefCell<Latencies>,
    pub(crate) fetch_latencies: RefCell<Latencies>,
}

impl Core {
    pub(crate) fn new(parts: CoreParts) -> Rc<Self> {
        let CoreParts {
            index,
            incarnation_id,
            settings,
            store,
            clock,
            links,
            snapshots,
            saved_watermarks,
            record_memory,
            metrics,
        } = parts;
        let replication = Rc::<ReplicationState>::default();
        let counters = Rc::<RefCell<CoreCounters>>::default();
        let replicas = ReplicaManager::new(ManagerParts {
            core: index,
            incarnation_id,
            settings: settings.clone(),
            clock: clock.clone(),
            metrics: metrics.clone(),
            counters: counters.clone(),
            store: store.clone(),
            syncs: SyncScheduler::new(store.clone(), clock.clone(), record_memory),
            replication: replication.clone(),
            snapshots,
            saved_watermarks,
        });
        Rc::new(Self {
            index,
            node: settings.node_id,
            settings,
            clock,
            links,
            store,
            replicas,
            replication,
            metrics,
            counters,
            produce_latencies: RefCell::default(),
            fetch_latencies: RefCell::default(),
        })
    }

    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// The first core also does the work that a node does once.
    pub(crate) fn is_first(&self) -> bool {
        self.index == 0
    }

    pub(crate) fn replicas(&self) -> &Rc<ReplicaManager> {
        &self.replicas
    }

    pub(crate) fn cleaner(&self) -> LogCleaner<'_> {
        LogCleaner::new(&self.replicas, &self.store, &*self.clock, &self.settings, &self.metrics)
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

    pub(crate) async fn sleep(&self, duration: Duration) {
        self.clock.sleep_until(self.now() + duration.min(SLEEP_MAX)).await;
    }

    /// The newest metadata snapshot. This core's replicas agree with it by the time it is returned.
    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.replicas.latest_metadata()
    }

    /// Changes with each metadata snapshot.
    pub(crate) fn snapshots(&self) -> watch::Receiver<Arc<Metadata>> {
        self.replicas.snapshots()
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

    pub(super) fn address_of(&self, node: NodeId) -> Result<String, Unreachable> {
        let address =
            self.metadata().brokers().get(node).map(|it| it.registration.peer_address.clone());
        address.ok_or_else(|| Unreachable::NotSent(ApiError::UnknownBroker(node).to_string()))
    }
}
