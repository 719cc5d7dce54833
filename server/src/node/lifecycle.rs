//! The lifecycle of one core: recover, serve, close. Its disk, clock and network are handed in, so
//! that the simulation can run it.
//!
//! No client is served before every core has recovered and the cluster has recorded the start. A
//! start that fails closes no store, so the next start can still tell whether the last stop was
//! clean.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use flushline_engine::{Clock, Config, Disk, Layout, Store};
use futures::FutureExt;
use futures::future::select_all;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};

use crate::cluster::controller::{
    self, ClockBounds, Controller, Findings, GuardedClock, Proposer, RunRecord, Watermarks,
};
use crate::cluster::peers::{Links, Transport};
use crate::cluster::quorum::{self, Halt, Quorum};
use crate::config::{Endpoint, ListenerRole, Settings};
use crate::coordinator::groups::Groups;
use crate::coordinator::transactions::{MarkerChannel, Transactions};
use crate::metrics::{Exporter, Metrics};
use crate::node::error::NodeError;
use crate::quota::memory::Memory;
use crate::replica::replication::{self, Throttle};
use crate::replica::{Core, CoreParts, Inbox, Mailboxes, Router};
use crate::services::{self, Cleaner, Services, SharedFetchState};

/// The core that prepares the data directory and runs the controller.
const FIRST_CORE: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Starting,
    Serving,
    /// No more requests are read; those already read are answered.
    Draining,
    /// The stores commit what they hold and checkpoint.
    Closing,
    /// The cores stop where they are, as in a crash.
    Abandoned,
}

/// What all threads of a node have in common.
pub(crate) struct NodeState {
    pub(crate) settings: Arc<Settings>,
    config: Config,
    pub(crate) memory: Memory,
    pub(crate) metrics: Metrics,
    pub(crate) mailboxes: Mailboxes,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    /// Where other nodes reach each listener.
    endpoints: BTreeMap<String, Endpoint>,
    clock_bounds: Arc<ClockBounds>,
    throttle: Throttle,
    fetch: SharedFetchState,
    pub(crate) phase: watch::Sender<Phase>,
    progress: watch::Sender<Progress>,
    has_joined: watch::Sender<bool>,
}

/// The steps of a start, in order.
#[derive(Default)]
struct Progress {
    layout: Option<Layout>,
    recovered_cores: usize,
    findings: Findings,
    /// The high watermarks that the node's previous incarnation saved.
    watermarks: Arc<Watermarks>,
    controller: Option<StartedController>,
    serving_cores: usize,
    /// The first core no longer needs the others' high watermarks.
    may_close: bool,
}

#[derive(Clone)]
struct StartedController {
    proposer: Proposer,
    /// Names this start of the node to the cluster.
    incarnation_id: u64,
}

impl NodeState {
    /// `endpoints` says where other nodes reach each listener.
    pub(crate) fn new(
        settings: Settings,
        config: Config,
        endpoints: BTreeMap<String, Endpoint>,
    ) -> (Arc<Self>, Vec<Inbox>, Exporter) {
        let memory = Memory::for_cores(settings.budget.buffer_bytes, settings.budget.cores);
        let (exporter, metrics) = Exporter::new(memory.clone());
        let (mailboxes, inboxes) = Mailboxes::new(settings.budget.cores);
        let shared = Self {
            fetch: SharedFetchState::new(&settings, &metrics),
            settings: Arc::new(settings),
            config,
            memory,
            metrics,
            groups: Groups::new(mailboxes.clone()),
            transactions: Transactions::default(),
            mailboxes,
            endpoints,
            clock_bounds: Arc::default(),
            throttle: Throttle::default(),
            phase: watch::Sender::new(Phase::Starting),
            progress: watch::Sender::default(),
            has_joined: watch::Sender::new(false),
        };
        (Arc::new(shared), inboxes, exporter)
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(crate) async fn ready(&self) {
        self.wait_for(|progress| (progress.serving_cores == self.cores()).then_some(())).await;
        let _ = self.has_joined.subscribe().wait_for(|&has_joined| has_joined).await;
    }

    /// Controlled shutdown: hands this node's partitions to other leaders, while it still serves.
    pub(crate) async fn leave(&self) {
        self.proposer().await.leave().await;
    }

    pub(crate) async fn proposer(&self) -> Proposer {
        self.wait_for(|progress| progress.controller.clone()).await.proposer
    }

    pub(crate) async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|&current| current >= phase).await;
    }

    /// Waits until `done` finds what it needs in the progress of the start.
    async fn wait_for<T>(&self, done: impl Fn(&Progress) -> Option<T>) -> T {
        let mut progress = self.progress.subscribe();
        loop {
            if let Some(result) = done(&progress.borrow_and_update()) {
                return result;
            }
            let _ = progress.changed().await;
        }
    }

    fn cores(&self) -> usize {
        self.settings.budget.cores
    }
}

/// All that a core touches outside its process.
pub(crate) struct Environment {
    pub(crate) disk: Rc<dyn Disk>,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) transport: Rc<dyn Transport>,
}

pub(crate) struct CoreLifecycle {
    pub(crate) index: usize,
    pub(crate) shared: Arc<NodeState>,
    pub(crate) inbox: Inbox,
    pub(crate) seed: u64,
}

impl CoreLifecycle {
    /// Lasts until the node closes. `serve` brings clients to this core's services.
    pub(crate) async fn run<S: Future<Output = ()> + 'static>(
        self,
        environment: Environment,
        serve: impl FnOnce(Rc<Services>) -> S,
    ) -> Result<(), NodeError> {
        let Self { index, shared, inbox, seed } = self;
        let mut random = SmallRng::seed_from_u64(seed);
        let clock =
            Rc::new(GuardedClock { raw: environment.clock, bounds: shared.clock_bounds.clone() });
        let environment = Environment { clock: clock.clone(), ..environment };
        let store = recover(index, &shared, &environment, &mut random).await?;
        let mut commits = spawn_local(store.clone().run());

        let links = Links::new(environment.transport.clone());
        let control = match index {
            FIRST_CORE => {
                start_controller(&shared, &store, &environment, clock, &links, &mut random)
                    .await?
                    .boxed_local()
            }
            _ => std::future::pending().boxed_local(),
        };
        let StartedController { proposer, incarnation_id } =
            shared.wait_for(|progress| progress.controller.clone()).await;
        let (settings, clock, snapshots) =
            (shared.settings.clone(), environment.clock, proposer.snapshots());
        let core = Core::new(CoreParts {
            index,
            incarnation_id,
            settings,
            store: store.clone(),
            clock,
            links,
            snapshots,
            saved_watermarks: shared.progress.borrow().watermarks.clone(),
            record_memory: shared.memory.records.clone(),
            metrics: shared.metrics.clone(),
        });
        let router = || Router::new(core.clone(), shared.mailboxes.clone());
        let marker_channel =
            MarkerChannel::new(router(), shared.groups.clone(), shared.transactions.clone());
        core.links.name_cluster(proposer.snapshots());
        let services = Services::new(services::Parts {
            router: router(),
            memory: shared.memory.on_core(index),
            groups: shared.groups.clone(),
            transactions: shared.transactions.clone(),
            marker_channel: marker_channel.clone(),
            proposer: proposer.clone(),
            throttle: shared.throttle.clone(),
            fetch: shared.fetch.clone(),
            has_joined: shared.has_joined.subscribe(),
            seed: random.random(),
        });
        let tasks = [
            spawn_local(inbox.run(core.clone())),
            spawn_local(core.replicas().clone().run_acknowledgements()),
            spawn_local(core.replicas().clone().run_timers()),
            spawn_local(replication::run(core.clone(), shared.mailboxes.clone(), proposer.clone())),
            spawn_local(Cleaner::new(router(), proposer.clone()).run()),
            spawn_local(shared.groups.clone().run(core.clone(), proposer.clone())),
            spawn_local(shared.transactions.clone().run(marker_channel, proposer)),
            spawn_local(serve(services)),
        ];
        shared.progress.send_modify(|progress| progress.serving_cores += 1);

        let until_closing = async {
            if index == FIRST_CORE {
                let closing = shared.reached(Phase::Closing);
                replication::checkpoint_watermarks(&core, &shared.mailboxes, closing).await;
            } else {
                shared.reached(Phase::Closing).await;
                shared.wait_for(|progress| progress.may_close.then_some(())).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            () = until_closing => Ok(()),
            halt = control => Err(halt.map_or(NodeError::CoreFailed(index), NodeError::Halt)),
            _ = select_all(tasks) => Err(NodeError::CoreFailed(index)),
            Err(_) = &mut commits => Err(NodeError::CoreFailed(index)),
        };
        shared.progress.send_modify(|progress| progress.may_close |= index == FIRST_CORE);
        outcome?;
        store.close().await.map_err(|error| NodeError::Close(index, error))
    }
}

async fn recover(
    index: usize,
    shared: &NodeState,
    Environment { disk, clock, .. }: &Environment,
    random: &mut SmallRng,
) -> Result<Store, NodeError> {
    if index == FIRST_CORE {
        let config = shared.config;
        let layout = Layout::prepare(disk.clone(), clock.clone(), config, random.random()).await?;
        shared.progress.send_modify(|progress| progress.layout = Some(layout));
    }
    let layout = shared.wait_for(|progress| progress.layout.clone()).await;
    let store = Store::open(disk.clone(), clock.clone(), &layout, index, random.random()).await?;
    shared.progress.send_modify(|progress| {
        progress.findings.add(index, &store);
        progress.recovered_cores += 1;
    });
    Ok(store)
}

async fn start_controller(
    shared: &Arc<NodeState>,
    store: &Store,
    environment: &Environment,
    clock: Rc<GuardedClock>,
    links: &Rc<Links>,
    random: &mut SmallRng,
) -> Result<JoinHandle<Halt>, NodeError> {
    let all_recovered = |progress: &Progress| progress.recovered_cores == shared.cores();
    let findings = shared.wait_for(|it| all_recovered(it).then(|| it.findings.clone())).await;
    let (settings, cluster) = (shared.settings.clone(), &shared.settings.cluster);
    let address = match &cluster.controller_listener {
        Some(listener) => Some((ListenerRole::Controller, &listener.advertised)),
        None if cluster.voters.is_empty() => None,
        None => shared.endpoints.get(&cluster.peer_listener).map(|it| (ListenerRole::Broker, it)),
    };
    let quorum = Quorum::start(quorum::Parts {
        node_id: settings.node_id,
        voters: cluster.voters.iter().map(|(&node, at)| (node, at.to_string())).collect(),
        address: address.map(|(role, at)| (role, at.to_string())),
        has_logs: findings.has_logs,
        force_alone: cluster.force_alone,
        store: store.clone(),
        transport: environment.transport.clone(),
        seed: random.random(),
    });

    let (cores, incarnation_id) = (shared.mailboxes.clone(), random.random());
    let (controller, proposer) = Controller::new(controller::Parts {
        quorum: quorum.await?,
        links: links.clone(),
        settings,
        metrics: shared.metrics.clone(),
        incarnation_id,
        endpoints: shared.endpoints.clone(),
        store: store.clone(),
        clock,
        own_logs: Box::new(move |wanted| {
            let cores = cores.clone();
            async move { replication::log_ends(&cores, wanted).await }.boxed_local()
        }),
    });
    let record = RunRecord::load(store).await;
    shared.progress.send_modify(|progress| {
        progress.watermarks = record.watermarks.clone();
        progress.controller = Some(StartedController { proposer, incarnation_id });
    });
    let (shared, joining) = (shared.clone(), controller.clone());
    spawn_local(async move {
        joining.joined().await;
        shared.has_joined.send_replace(true);
    });
    Ok(spawn_local(controller.run(findings, record)))
}
