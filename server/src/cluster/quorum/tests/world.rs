//! Nodes on simulated disks, over a network in memory, under paused time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::{Config, Layout, SimulatedDisk, Store};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::peers::{Link, Message, Service, Transport, Unreachable};
use crate::cluster::quorum::{BootError, Halt, Parts, Quorum, StateMachine};
use crate::config::ListenerRole;

/// Keeps each word, and answers with how many it then has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Words {
    pub(super) cluster_id: String,
    pub(super) words: Vec<String>,
}

impl StateMachine for Words {
    type Command = String;
    type Outcome = usize;

    fn new(cluster_id: String) -> Self {
        Self { cluster_id, words: Vec::new() }
    }

    fn apply(&mut self, word: String) -> usize {
        self.words.push(word);
        self.words.len()
    }

    fn after_recovery(_: i32) -> Vec<String> {
        Vec::new()
    }
}

pub(super) fn paused(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    LocalSet::new().block_on(&runtime.enable_time().start_paused(true).build().unwrap(), test);
}

/// Runs `test` for a few seeds, or for `QUORUM_SEEDS` of them.
pub(super) fn simulate(test: impl AsyncFn(World)) {
    for seed in 0..std::env::var("QUORUM_SEEDS").map_or(4, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let state = State { rng: SmallRng::seed_from_u64(seed), hosts: [].into(), cut: [].into() };
        let world = World(Rc::new(RefCell::new(state)));
        paused(async {
            timeout(Duration::from_secs(600), test(world.clone())).await.expect("it hangs");
            world.0.borrow_mut().hosts.clear();
        });
    }
}

pub(super) async fn open(disk: Rc<SimulatedDisk>) -> Store {
    spawn_local(disk.clone().run());
    let config = Config::new(1).journal_bytes(0);
    let layout = Layout::prepare(disk.clone(), disk.clone(), config, 1).await.unwrap();
    Store::open(disk.clone(), disk, &layout, 0, 1).await.unwrap()
}

/// Waits for a condition, and gives the time that it took.
pub(super) async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(10), "gave up waiting for {what}");
        sleep(Duration::from_millis(5)).await;
    }
    start.elapsed()
}

#[derive(Clone)]
pub(super) struct World(Rc<RefCell<State>>);

struct State {
    rng: SmallRng,
    hosts: BTreeMap<i32, Host>,
    /// Nodes whose messages are lost, both ways.
    cut: BTreeSet<i32>,
}

struct Host {
    disk: Rc<SimulatedDisk>,
    process: Option<Process>,
}

struct Process {
    tasks: JoinHandle<()>,
    address: String,
    quorum: Quorum<Words>,
}

impl World {
    pub(super) fn below(&self, bound: u64) -> u64 {
        self.0.borrow_mut().rng.random_range(0..bound)
    }

    pub(super) fn disk(&self, id: i32) -> Rc<SimulatedDisk> {
        let seed = self.below(u64::MAX);
        let new = || Host { disk: SimulatedDisk::new(seed), process: None };
        self.0.borrow_mut().hosts.entry(id).or_insert_with(new).disk.clone()
    }

    pub(super) async fn start(&self, ids: &[i32], voters: &[i32]) {
        for id in ids {
            self.start_with(*id, voters, |_| {}).await.unwrap();
        }
    }

    pub(super) async fn start_with(
        &self,
        id: i32,
        voters: &[i32],
        adjust: impl FnOnce(&mut Parts) + 'static,
    ) -> Result<(), BootError> {
        let (disk, seed) = (self.disk(id), self.below(u64::MAX));
        let voters = voters.iter().map(|id| (*id, format!("node{id}"))).collect();
        let transport = Rc::new(Wire { world: self.clone(), from: id, to: String::new() });
        let (started, outcome) = oneshot::channel();
        let tasks = LocalSet::new();
        tasks.spawn_local(async move {
            let mut parts = Parts {
                node_id: id,
                voters,
                address: Some((ListenerRole::Controller, format!("node{id}"))),
                has_logs: false,
                force_alone: false,
                store: open(disk).await,
                transport,
                seed,
            };
            adjust(&mut parts);
            let (_, address) =
                parts.address.clone().unwrap_or((ListenerRole::Broker, String::new()));
            let _ = started.send((address, Quorum::start(parts).await));
        });
        let tasks = spawn_local(tasks);
        let (address, quorum) = outcome.await.unwrap();
        let quorum = quorum.inspect_err(|_| tasks.abort())?;
        let process = Some(Process { tasks, address, quorum });
        self.0.borrow_mut().hosts.get_mut(&id).unwrap().process = process;
        Ok(())
    }

    pub(super) async fn cut_power(&self, ids: &[i32]) {
        for id in ids {
            let process = self.0.borrow_mut().hosts.get_mut(id).unwrap().process.take();
            let Process { tasks, .. } = process.unwrap();
            tasks.abort();
            assert!(tasks.await.unwrap_err().is_cancelled());
            self.disk(*id).crash(true);
        }
    }

    pub(super) async fn wipe(&self, ids: &[i32]) {
        self.cut_power(ids).await;
        self.0.borrow_mut().hosts.retain(|id, _| !ids.contains(id));
    }

    pub(super) fn isolate(&self, ids: &[i32]) {
        self.0.borrow_mut().cut = ids.iter().copied().collect();
    }

    pub(super) fn node(&self, id: i32) -> Quorum<Words> {
        self.0.borrow().hosts[&id].process.as_ref().unwrap().quorum.clone()
    }

    pub(super) fn state(&self, id: i32) -> Words {
        Words::clone(&self.node(id).snapshots().borrow())
    }

    pub(super) fn halt(&self, id: i32) -> Option<Halt> {
        self.node(id).halted().now_or_never()
    }

    /// Waits until one of `ids` is confirmed as the leader.
    pub(super) async fn leader(&self, ids: &[i32]) -> i32 {
        let start = Instant::now();
        loop {
            for id in ids {
                let node = self.node(*id);
                if let Ok(Ok(_)) = timeout(Duration::from_secs(1), node.confirm_leadership()).await
                {
                    return *id;
                }
            }
            assert!(start.elapsed() < Duration::from_secs(10), "none of {ids:?} leads");
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub(super) async fn say(&self, ids: &[i32], word: &str) {
        self.node(self.leader(ids).await).propose(vec![word.to_owned()]).await.unwrap();
    }

    /// Waits until all of `ids` hold the leader's state, and gives its words.
    pub(super) async fn agreed(&self, ids: &[i32]) -> Vec<String> {
        let state = self.state(self.leader(ids).await);
        until("agreement", || ids.iter().all(|id| self.state(*id) == state)).await;
        assert!(ids.iter().all(|id| self.halt(*id).is_none()));
        state.words
    }

    /// Waits until the leader among `ids` has these members.
    pub(super) async fn members(&self, ids: &[i32], voters: &[i32], observers: &[i32]) {
        let leader = self.node(self.leader(ids).await);
        let are = |members: &[crate::cluster::quorum::Member], ids: &[i32]| {
            members.iter().map(|member| &member.identity.node).eq(ids)
        };
        until("the membership", || {
            let status = leader.0.status();
            are(&status.voters, voters) && are(&status.observers, observers)
        })
        .await;
    }
}

#[derive(Clone)]
struct Wire {
    world: World,
    from: i32,
    to: String,
}

impl Wire {
    /// Takes a message's time, and gives the node at the far end. Never resolves across a cut.
    async fn travel(&self) -> Option<Quorum<Words>> {
        sleep(Duration::from_millis(self.world.below(4))).await;
        let (is_cut, quorum) = {
            let State { hosts, cut, .. } = &*self.world.0.borrow();
            let mut live = hosts.iter().filter_map(|(id, host)| Some((id, host.process.as_ref()?)));
            let (id, process) = live.find(|(_, process)| process.address == self.to)?;
            (cut.contains(id) || cut.contains(&self.from), process.quorum.clone())
        };
        if is_cut { std::future::pending().await } else { Some(quorum) }
    }
}

impl Transport for Wire {
    fn link(&self, _: ListenerRole, address: &str) -> Rc<dyn Link> {
        Rc::new(Self { to: address.to_owned(), ..self.clone() })
    }
}

impl Link for Wire {
    fn call(
        &self,
        _: Service,
        request: Message,
        patience: Duration,
    ) -> LocalBoxFuture<'static, Result<Message, Unreachable>> {
        let wire = self.clone();
        let exchange = async move {
            let answer = wire.travel().await?.handle(request).await;
            wire.travel().await.map(|_| answer)
        };
        let lost = || Unreachable::Lost("no answer".into());
        async move { timeout(patience, exchange).await.ok().flatten().ok_or_else(lost) }
            .boxed_local()
    }
}
