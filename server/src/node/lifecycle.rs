//! The life of one core: recover, serve, close. Its disk, clock and network come from outside.
//!
//! No client is served before every core has recovered and the cluster has recorded the start. A
//! start that fails closes no store, so the next start still knows how the last run ended.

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
use crate::node::error::Cause;
use crate::quota::memory::Memory;
use crate::replica::manager::{self, Core, Cores, Inbox, Mailboxes};
use crate::replica::replication::{self, Throttle};
use crate::services::{self, Broker};

/// The core that prepares the data directory and runs the controller.
const FIRST: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Starting,
    Serving,
    /// No more requests are read; those taken in are answered.
    Draining,
    /// The stores commit what they hold and checkpoint.
    Closing,
    /// The cores stop where they are, as in a crash.
    Abandoned,
}

/// What all threads of a node have in common.
pub(crate) struct Shared {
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
    /// As the last run left them.
    watermarks: Arc<Watermarks>,
    /// With the number that names this run to the cluster.
    proposer: Option<(Proposer, u64)>,
    serving_cores: usize,
    /// The first core no longer needs the others' high watermarks.
    may_close: bool,
}

impl Shared {
    /// `endpoints` says where other nodes reach each listener.
    pub(crate) fn new(
        settings: Settings,
        config: Config,
        endpoints: BTreeMap<String, Endpoint>,
    ) -> (Arc<Self>, Vec<Inbox>, Exporter) {
        let memory = Memory::new(settings.budget.buffer_bytes);
        let (exporter, metrics) = Exporter::new(memory.clone());
        let (mailboxes, inboxes) = Mailboxes::new(settings.budget.cores);
        let shared = Self {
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
        self.step(|progress| (progress.serving_cores == self.cores()).then_some(())).await;
        let _ = self.has_joined.subscribe().wait_for(|&has_joined| has_joined).await;
    }

    /// Hands over what this node leads. It still serves meanwhile.
    pub(crate) async fn leave(&self) {
        self.proposer().await.leave().await;
    }

    pub(crate) async fn proposer(&self) -> Proposer {
        self.step(|progress| progress.proposer.clone()).await.0
    }

    pub(crate) async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|&current| current >= phase).await;
    }

    async fn step<T>(&self, done: impl Fn(&Progress) -> Option<T>) -> T {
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
pub(crate) struct World {
    pub(crate) disk: Rc<dyn Disk>,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) transport: Rc<dyn Transport>,
}

pub(crate) struct Life {
    pub(crate) index: usize,
    pub(crate) shared: Arc<Shared>,
    pub(crate) inbox: Inbox,
    pub(crate) seed: u64,
}

impl Life {
    /// Lasts until the node closes. `serve` brings callers to this core's broker.
    pub(crate) async fn live<S: Future<Output = ()> + 'static>(
        self,
        world: World,
        serve: impl FnOnce(Rc<Broker>) -> S,
    ) -> Result<(), Cause> {
        let Self { index, shared, inbox, seed } = self;
        let mut random = SmallRng::seed_from_u64(seed);
        let clock = Rc::new(GuardedClock { raw: world.clock, bounds: shared.clock_bounds.clone() });
        let world = World { clock: clock.clone(), ..world };
        let store = recover(index, &shared, &world, &mut random).await?;
        let mut commits = spawn_local(store.clone().run());

        let links = Links::new(world.transport.clone());
        let control = match index {
            FIRST => start_controller(&shared, &store, &world, clock, &links, &mut random)
                .await?
                .boxed_local(),
            _ => std::future::pending().boxed_local(),
        };
        let (proposer, run) = shared.step(|progress| progress.proposer.clone()).await;
        let (settings, clock, snapshots) =
            (shared.settings.clone(), world.clock, proposer.snapshots());
        let core = Core::new(manager::Parts {
            index,
            run,
            settings,
            store: store.clone(),
            clock,
            links,
            snapshots,
            watermarks: shared.progress.borrow().watermarks.clone(),
            records: shared.memory.records.clone(),
            metrics: shared.metrics.clone(),
        });
        let cores = || Cores::new(core.clone(), shared.mailboxes.clone());
        let courier =
            MarkerChannel::new(cores(), shared.groups.clone(), shared.transactions.clone());
        let parts = services::Parts {
            memory: shared.memory.clone(),
            groups: shared.groups.clone(),
            transactions: shared.transactions.clone(),
            courier: courier.clone(),
            proposer: proposer.clone(),
            throttle: shared.throttle.clone(),
            is_ready: shared.has_joined.subscribe(),
        };
        let broker = Broker::new(parts, cores(), random.random());
        let tasks = [
            spawn_local(core.clone().run_jobs(inbox)),
            spawn_local(core.clone().run_acknowledgements()),
            spawn_local(core.clone().run_timers()),
            spawn_local(replication::run(core.clone(), shared.mailboxes.clone(), proposer.clone())),
            spawn_local(broker.clone().run_cleaner()),
            spawn_local(shared.groups.clone().run(core.clone(), proposer.clone())),
            spawn_local(shared.transactions.clone().run(courier, proposer)),
            spawn_local(serve(broker)),
        ];
        shared.progress.send_modify(|progress| progress.serving_cores += 1);

        let until_closing = async {
            if index == FIRST {
                let closing = shared.reached(Phase::Closing);
                replication::keep_saved(&core, &shared.mailboxes, closing).await;
            } else {
                shared.reached(Phase::Closing).await;
                shared.step(|progress| progress.may_close.then_some(())).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            () = until_closing => Ok(()),
            halt = control => Err(halt.map_or(Cause::CoreFailed(index), Cause::Halt)),
            _ = select_all(tasks) => Err(Cause::CoreFailed(index)),
            Err(_) = &mut commits => Err(Cause::CoreFailed(index)),
        };
        shared.progress.send_modify(|progress| progress.may_close |= index == FIRST);
        outcome?;
        store.close().await.map_err(|error| Cause::Close(index, error))
    }
}

async fn recover(
    index: usize,
    shared: &Shared,
    World { disk, clock, .. }: &World,
    random: &mut SmallRng,
) -> Result<Store, Cause> {
    if index == FIRST {
        let config = shared.config;
        let layout = Layout::prepare(disk.clone(), clock.clone(), config, random.random()).await?;
        shared.progress.send_modify(|progress| progress.layout = Some(layout));
    }
    let layout = shared.step(|progress| progress.layout.clone()).await;
    let store = Store::open(disk.clone(), clock.clone(), &layout, index, random.random()).await?;
    shared.progress.send_modify(|progress| {
        progress.findings.add(index, &store);
        progress.recovered_cores += 1;
    });
    Ok(store)
}

async fn start_controller(
    shared: &Arc<Shared>,
    store: &Store,
    world: &World,
    clock: Rc<GuardedClock>,
    links: &Rc<Links>,
    random: &mut SmallRng,
) -> Result<JoinHandle<Halt>, Cause> {
    let all_recovered = |progress: &Progress| progress.recovered_cores == shared.cores();
    let findings = shared.step(|it| all_recovered(it).then(|| it.findings.clone())).await;
    let (settings, cluster) = (shared.settings.clone(), &shared.settings.cluster);
    let address = match &cluster.controller_listener {
        Some(listener) => Some((ListenerRole::Controller, &listener.advertised)),
        None if cluster.voters.is_empty() => None,
        None => shared.endpoints.get(&cluster.peer_listener).map(|it| (ListenerRole::Broker, it)),
    };
    let quorum = Quorum::start(quorum::Parts {
        node_id: settings.node_id,
        voters: cluster.voters.iter().map(|(&node, at)| (node, at.to_string())).collect(),
        address: address.map(|(door, at)| (door, at.to_string())),
        has_logs: findings.has_logs,
        force_alone: cluster.force_alone,
        store: store.clone(),
        transport: world.transport.clone(),
        seed: random.random(),
    });

    let (cores, run) = (shared.mailboxes.clone(), random.random());
    let (controller, proposer) = Controller::new(controller::Parts {
        quorum: quorum.await?,
        links: links.clone(),
        settings,
        metrics: shared.metrics.clone(),
        run,
        endpoints: shared.endpoints.clone(),
        store: store.clone(),
        clock,
        own_logs: Box::new(move |wanted| {
            let cores = cores.clone();
            async move { cores.log_ends(wanted).await }.boxed_local()
        }),
    });
    let record = RunRecord::load(store).await;
    shared.progress.send_modify(|progress| {
        progress.watermarks = record.watermarks.clone();
        progress.proposer = Some((proposer, run));
    });
    let (shared, joining) = (shared.clone(), controller.clone());
    spawn_local(async move {
        joining.joined().await;
        shared.has_joined.send_replace(true);
    });
    Ok(spawn_local(controller.run(findings, record)))
}
