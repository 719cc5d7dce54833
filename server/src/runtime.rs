//! The life of one core's pinned thread: recover, serve, close.
//!
//! No core serves before every core has recovered and the controller has recorded the start. A
//! start that fails closes no store, so the next start still knows how the last run ended.

use std::rc::Rc;
use std::sync::Arc;

use flushline_engine::{Config, DataDir, Layout, Store, UringDisk};
use futures::future::select_all;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;

use crate::broker::{Broker, Session};
use crate::controller::{Controller, Findings, Proposer};
use crate::cores::{Core, Cores, Inbox, Mailboxes, Parts};
use crate::error::Cause;
use crate::groups::{Groups, Host};
use crate::listener::{Accepted, Protocol};
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::{http, kafka};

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
    pub(crate) data_dir: DataDir,
    pub(crate) config: Config,
    pub(crate) memory: Memory,
    pub(crate) metrics: Metrics,
    pub(crate) mailboxes: Mailboxes,
    pub(crate) groups: Groups,
    pub(crate) phase: watch::Sender<Phase>,
    pub(crate) progress: watch::Sender<Progress>,
}

/// The steps of a start, in order.
#[derive(Default)]
pub(crate) struct Progress {
    layout: Option<Layout>,
    recovered_cores: usize,
    findings: Findings,
    proposer: Option<Proposer>,
    serving_cores: usize,
}

impl Shared {
    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(crate) async fn all_serving(&self) {
        self.step(|progress| (progress.serving_cores == self.cores()).then_some(())).await;
    }

    async fn reached(&self, phase: Phase) {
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

pub(crate) struct CoreThread {
    pub(crate) index: usize,
    pub(crate) shared: Arc<Shared>,
    pub(crate) inbox: Inbox,
    pub(crate) accepted: mpsc::UnboundedReceiver<Accepted>,
    pub(crate) seed: u64,
}

impl CoreThread {
    /// Takes over the calling thread until the node stops.
    pub(crate) fn run(self) -> Result<(), Cause> {
        let (index, shared) = (self.index, self.shared.clone());
        if let Err(error) = pin_thread(index) {
            tracing::warn!("cannot pin core {index} to a CPU: {error}; it runs unpinned");
        }
        let runtime = tokio_uring::Runtime::new(&tokio_uring::builder()).map_err(Cause::Thread)?;
        runtime.block_on(async {
            // What `block_on` is given gets polled at every turn of the runtime; a task does not.
            let life = spawn_local(async move {
                tokio::select! {
                    outcome = self.live() => outcome,
                    () = shared.reached(Phase::Abandoned) => Ok(()),
                }
            });
            life.await.unwrap_or(Err(Cause::CoreFailed(index)))
        })
    }

    async fn live(self) -> Result<(), Cause> {
        let Self { index, shared, inbox, accepted, seed } = self;
        let mut random = SmallRng::seed_from_u64(seed);
        let disk = UringDisk::start(&shared.data_dir)?;
        let store = recover(index, &shared, &disk, &mut random).await?;
        let mut commits = spawn_local(store.clone().run());

        let mut tasks = Vec::new();
        if index == FIRST {
            let controller = boot_controller(&shared, &store, random.random()).await?;
            tasks.push(spawn_local(controller.run()));
        }
        let proposer = shared.step(|progress| progress.proposer.clone()).await;
        let core = Core::new(Parts {
            index,
            cores: shared.cores(),
            store: store.clone(),
            clock: disk.clone(),
            defaults: shared.settings.topic_defaults,
            snapshots: proposer.snapshots(),
            records: shared.memory.records.clone(),
            metrics: shared.metrics.clone(),
        });
        let cores = Cores::new(core.clone(), shared.mailboxes.clone());
        let (settings, memory) = (shared.settings.clone(), shared.memory.clone());
        let snapshots = proposer.snapshots();
        let host = Host { core: core.clone(), clock: disk, settings: settings.clone(), snapshots };
        let groups = shared.groups.clone();
        let broker =
            Broker::new(settings, memory, cores, groups.clone(), proposer, random.random());
        tasks.extend([
            spawn_local(core.clone().run_jobs(inbox)),
            spawn_local(core.clone().run_acknowledgements()),
            spawn_local(core.run_timers()),
            spawn_local(broker.clone().run_cleaner()),
            spawn_local(groups.run(index, host)),
            spawn_local(take_connections(shared.clone(), broker, accepted)),
        ]);
        shared.progress.send_modify(|progress| progress.serving_cores += 1);

        tokio::select! {
            biased;
            () = shared.reached(Phase::Closing) => {}
            _ = select_all(tasks) => return Err(Cause::CoreFailed(index)),
            Err(_) = &mut commits => return Err(Cause::CoreFailed(index)),
        }
        store.close().await.map_err(|error| Cause::Close(index, error))
    }
}

async fn recover(
    index: usize,
    shared: &Shared,
    disk: &Rc<UringDisk>,
    random: &mut SmallRng,
) -> Result<Store, Cause> {
    if index == FIRST {
        let config = shared.config;
        let layout = Layout::prepare(disk.clone(), disk.clone(), config, random.random()).await?;
        shared.progress.send_modify(|progress| progress.layout = Some(layout));
    }
    let layout = shared.step(|progress| progress.layout.clone()).await;
    let store = Store::open(disk.clone(), disk.clone(), &layout, index, random.random()).await?;
    shared.progress.send_modify(|progress| {
        // An offline store may not know of the logs that it has.
        progress.findings.has_logs |= !store.partitions().is_empty() || store.stats().is_offline();
        progress.findings.crashed |= !store.stopped_cleanly();
        progress.recovered_cores += 1;
    });
    Ok(store)
}

async fn boot_controller(
    shared: &Shared,
    store: &Store,
    cluster_id: [u8; 16],
) -> Result<Controller, Cause> {
    let all_recovered = |progress: &Progress| progress.recovered_cores == shared.cores();
    let findings =
        shared.step(|progress| all_recovered(progress).then_some(progress.findings)).await;
    let defaults = shared.settings.topic_defaults;
    let (controller, proposer) =
        Controller::boot(store.clone(), findings, defaults, cluster_id).await?;
    shared.progress.send_modify(|progress| progress.proposer = Some(proposer));
    Ok(controller)
}

async fn take_connections(
    shared: Arc<Shared>,
    broker: Rc<Broker>,
    mut accepted: mpsc::UnboundedReceiver<Accepted>,
) {
    while let Some(Accepted { stream, protocol, caller, place }) = accepted.recv().await {
        let (shared, session) = (shared.clone(), Session::new(broker.clone(), caller));
        spawn_local(async move {
            if let Ok(mut stream) = TcpStream::from_std(stream) {
                let stop = shared.reached(Phase::Draining);
                match protocol {
                    Protocol::Kafka => {
                        let (input, output) = stream.split();
                        kafka::serve(input, output, session, stop).await;
                    }
                    Protocol::Http => Box::pin(http::serve(stream, &session, stop)).await,
                }
            }
            drop(place);
        });
    }
}

/// Cores take the allowed CPUs in turn, and share them when there are too few.
fn pin_thread(index: usize) -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle();
    let mut chosen = CpuSet::new();
    chosen.set(cpus.nth(index).ok_or(rustix::io::Errno::INVAL)?);
    sched_setaffinity(None, &chosen)
}
