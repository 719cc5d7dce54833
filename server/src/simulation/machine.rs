//! One simulated machine: its disk, and its process while that lives.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use flushline_engine::{Clock, Config, SimulatedDisk};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

use super::caller::Caller;
use crate::cluster::metadata::NodeId;
use crate::cluster::peers::Transport;
use crate::config::Settings;
use crate::node::lifecycle::{CoreLifecycle, Environment, NodeState, Phase};
use crate::services::{Principal, Services};

const JOURNAL_BYTES: u64 = 128 << 10;
const STOP_TIME_MAX: Duration = Duration::from_secs(20);

pub(super) struct Machine {
    node: NodeId,
    /// The incarnation that the last process to end on this disk knew as registered.
    pub(super) earlier_incarnation_id: Cell<Option<u64>>,
    disk: RefCell<Rc<SimulatedDisk>>,
    process: RefCell<Option<Process>>,
    /// A machine with power refuses connections when its process is down. One without is silent.
    pub(super) has_power: Cell<bool>,
    is_paused: Cell<bool>,
    /// Its disk has been stalled, full or failing since its process started, so the process may
    /// exit.
    pub(super) has_bad_disk: Cell<bool>,
    /// Why its process has ended by itself, until the driver has dealt with that.
    exit: Rc<Cell<Option<String>>>,
    driver: Cell<Option<Waker>>,
}

struct Process {
    shared: Arc<NodeState>,
    /// An anonymous caller at each core that has started its services.
    callers: Rc<RefCell<Vec<Rc<Caller>>>>,

    tasks: Rc<LocalSet>,
    running: LocalBoxFuture<'static, ()>,
    closed: Option<oneshot::Receiver<()>>,
}

impl Machine {
    pub(super) fn new(node: NodeId, seed: u64) -> Rc<Self> {
        let (process, is_paused, has_bad_disk, exit, driver) = Default::default();
        let (disk, has_power) = (RefCell::new(new_disk(seed)), Cell::new(true));
        let machine = Rc::new(Self {
            node,
            earlier_incarnation_id: Cell::new(None),
            disk,
            process,
            has_power,
            is_paused,
            has_bad_disk,
            exit,
            driver,
        });
        let driven = machine.clone();
        spawn_local(poll_fn(move |context| {
            driven.driver.set(Some(context.waker().clone()));
            // The process may look at its own machine while it runs.
            let running = driven
                .with_process(|it| std::mem::replace(&mut it.running, pending().boxed_local()));
            if let Some(mut running) = running {
                if !driven.is_paused.get() {
                    let _ = running.poll_unpin(context);
                }
                driven.with_process(|it| it.running = running);
            }
            if let Some(why) = driven.exit.take() {
                assert!(driven.has_bad_disk.get(), "node {node} stopped: {why}");
                tracing::info!("node {node} exits: {why}");
                driven.crash(false);
            }
            Poll::<()>::Pending
        }));
        machine
    }

    fn with_process<T>(&self, work: impl FnOnce(&mut Process) -> T) -> Option<T> {
        self.process.borrow_mut().as_mut().map(work)
    }

    pub(super) fn shared(&self) -> Option<Arc<NodeState>> {
        self.with_process(|process| process.shared.clone())
    }

    pub(super) fn disk(&self) -> Rc<SimulatedDisk> {
        self.disk.borrow().clone()
    }

    /// A connection of its own, on which `user` has logged in.
    pub(super) fn log_in(&self, user: &str) -> Option<Rc<Caller>> {
        let services =
            self.with_process(|it| Some(it.callers.borrow().last()?.services.clone()))??;
        Some(Caller::new(services, Principal::user(user)))
    }

    pub(super) fn is_serving(&self) -> bool {
        self.shared().is_some_and(|shared| shared.phase() == Phase::Serving)
    }

    pub(super) fn is_up(&self) -> bool {
        self.shared().is_some()
    }

    pub(super) fn start(&self, settings: Settings, transport: Rc<dyn Transport>, seed: u64) {
        let listener = &settings.listeners[0];

        let config = Config::new(settings.budget.cores).journal_bytes(JOURNAL_BYTES);
        let endpoints = BTreeMap::from([(listener.name.clone(), listener.advertised.clone())]);
        let (shared, inboxes, _) = NodeState::new(settings, config, endpoints);

        let (tasks, callers) = (super::tasks(), Rc::<RefCell<Vec<_>>>::default());

        let cores = (0..).zip(inboxes).map(|(index, inbox)| {
            let (disk, callers) = (self.disk.borrow().clone(), callers.clone());
            let environment =
                Environment { disk: disk.clone(), clock: disk, transport: transport.clone() };
            let lifecycle =
                CoreLifecycle { index, shared: shared.clone(), inbox, seed: seed ^ index as u64 };
            let serve = move |services: Rc<Services>| {
                callers.borrow_mut().push(Caller::new(services, Principal::anonymous()));
                pending()
            };
            lifecycle.run(environment, serve)
        });
        let (close, closed) = oneshot::channel();
        let exit = self.exit.clone();
        tasks.spawn_local(try_join_all(cores).map(move |outcome| match outcome {
            Ok(_) => _ = close.send(()),
            Err(why) => exit.set(Some(why.to_string())),
        }));
        let starting = shared.clone();
        tasks.spawn_local(async move {
            starting.ready().await;
            starting.phase.send_replace(Phase::Serving);
        });

        let all = tasks.clone();
        let running = async move { all.run_until(pending()).await }.boxed_local();
        self.process.replace(Some(Process {
            shared,
            callers,

            tasks,
            running,
            closed: Some(closed),
        }));
        self.has_power.set(true);
        self.pause(false);
    }

    pub(super) fn pause(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    pub(super) fn crash(&self, cut_power: bool) {
        if let Some(process) = self.process.take()
            && let Some(caller) = process.callers.borrow().first()
            && let Some(broker) = caller.metadata().brokers().get(self.node)
        {
            self.earlier_incarnation_id.set(Some(broker.registration.incarnation_id));
        }
        self.disk.borrow().crash(cut_power);
        self.has_power.set(!cut_power);
    }

    pub(super) fn replace_disk(&self, seed: u64) {
        self.crash(true);
        self.earlier_incarnation_id.set(None);
        let wall_ms = self.disk.replace(new_disk(seed)).wall_ms();
        self.disk().set_wall_ms(wall_ms);
    }

    /// SIGTERM. Returns whether the process got to close its logs.
    pub(super) async fn stop(&self) -> bool {
        if self.has_bad_disk.get() {
            return false;
        }
        let Some(shared) = self.shared().filter(|shared| shared.phase() == Phase::Serving) else {
            return false;
        };
        let Some(closed) = self.with_process(|it| it.closed.take()).flatten() else { return false };
        self.pause(false);
        self.run(0, |_| async move {
            shared.leave().await;
            shared.phase.send_replace(Phase::Closing);
        });
        timeout(STOP_TIME_MAX, closed).await.expect("a node does not stop").is_ok()
    }

    /// Runs `work` in the process, as a caller at any core. The answer fails if the process dies.
    pub(super) fn run<T: 'static, W: Future<Output = T> + 'static>(
        &self,
        core: usize,
        work: impl FnOnce(Rc<Caller>) -> W + 'static,
    ) -> Option<oneshot::Receiver<T>> {
        self.with_process(|process| {
            let callers = process.callers.borrow();
            let caller = callers.get(core.checked_rem(callers.len())?)?.clone();
            let (reply, answer) = oneshot::channel();
            process.tasks.spawn_local(async { drop(reply.send(work(caller).await)) });
            Some(answer)
        })?
    }
}

fn new_disk(seed: u64) -> Rc<SimulatedDisk> {
    let disk = SimulatedDisk::new(seed);
    spawn_local(disk.clone().run());
    disk
}
