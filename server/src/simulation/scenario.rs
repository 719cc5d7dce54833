//! One run: a cluster under load meets faults, is left alone, and is judged.

use std::cell::Cell;
use std::hash::Hasher;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use flushline_engine::{Budget, Offset, PartitionId};
use futures::future::join_all;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep};

use super::clients::Client;
use super::judge::{Judge, Sent};
use super::network::{Network, OUTSIDE};
use super::transactions::Jobs;
use crate::broker::{Move, Named, NewTopic, Session};
use crate::cores::Core;
use crate::metadata::{Command, Metadata, NodeId};
use crate::partition::Acks;
use crate::settings::Settings;

const VOTERS: NodeId = 3;
/// Every partition takes writes again within this time of the last fault.
const RECOVERY_MAX: Duration = Duration::from_secs(10);
/// By then every replica is in sync too, and no reassignment is left.
const HEALING_MAX: Duration = Duration::from_secs(30);
const STEP: Duration = Duration::from_millis(50);

struct Kind {
    topic: &'static str,
    factor: i16,
    settings: &'static [(&'static str, &'static str)],
    crashes_to_lose: Option<usize>,
}

/// The first outlives any one disk, and is in every run.
const KINDS: [Kind; 5] = [
    Kind { topic: "default", factor: 3, settings: &[], crashes_to_lose: None },
    Kind { topic: "window", factor: 3, settings: &[("flush.ms", "400")], crashes_to_lose: Some(2) },
    Kind { topic: "pair", factor: 2, settings: &[], crashes_to_lose: None },
    Kind {
        topic: "all",
        factor: 3,
        settings: &[("min.insync.replicas", "3")],
        crashes_to_lose: None,
    },
    Kind {
        topic: "pair-window",
        factor: 2,
        settings: &[("flush.messages", "9")],
        crashes_to_lose: Some(1),
    },
];

struct Scenario {
    network: Rc<Network>,
    judges: Vec<Rc<Judge>>,
    lag_ms: u64,
    may_wipe: Cell<bool>,
    wiped: Cell<Option<NodeId>>,
    born: Instant,
}

/// The start of a replica's log, and its records below its high watermark.
type Log = (Offset, Vec<(Offset, Sent)>);

pub(super) async fn run(seed: u64, has_transactions: bool, outside: Weak<LocalSet>) -> u64 {
    let network = Network::new(VOTERS + NodeId::from(seed.is_multiple_of(3)), seed, outside);
    let second =
        KINDS.get(network.pick(1..=KINDS.len() + 1)).or(network.one_in(2).then_some(&KINDS[1]));
    let kinds: Vec<_> = [&KINDS[0]].into_iter().chain(second).collect();
    let judges = kinds.iter().flat_map(|kind| {
        let named = |index| Named { topic: kind.topic, index, epoch: None };
        (0..2).map(move |index| Rc::new(Judge::new(named(index), kind.crashes_to_lose)))
    });
    let scenario = Rc::new(Scenario {
        judges: judges.collect(),
        lag_ms: network.pick(200..4000),
        may_wipe: Cell::new(second.is_none()),
        wiped: Cell::new(None),
        born: Instant::now(),
        network,
    });
    let _machines = PowerOff(&scenario.network);

    scenario.found(&kinds).await;
    let jobs = match has_transactions {
        true => Some(Jobs::start(&scenario.network, !scenario.may_wipe.get()).await),
        false => None,
    };
    let mut clients = Vec::new();
    for judge in &scenario.judges {
        let client = || Client::new(&scenario.network, judge);
        clients.push(spawn_local(client().consume()));
        let acks = (0..).zip([Acks::Leader, Acks::ALL, Acks::ALL]);
        clients.extend(acks.map(|(producer, acks)| spawn_local(client().produce(producer, acks))));
    }
    for _ in 0..scenario.network.pick(4..20) {
        sleep(Duration::from_millis(1 << scenario.network.pick(0..12))).await;
        scenario.strike().await;
        spawn_local(scenario.clone().check_replica(scenario.network.any_node()));
    }
    scenario.recover().await;
    join_all(jobs.map(Jobs::finish)).await;
    scenario.judges.iter().for_each(|judge| judge.is_closing.set(true));
    join_all(clients).await;
    scenario.check_all().await;
    scenario.judges.iter().fold(0, |digest, judge| digest ^ judge.digest.borrow().finish())
}

/// Processes hold on to the network, which holds their machines.
struct PowerOff<'a>(&'a Network);

impl Drop for PowerOff<'_> {
    fn drop(&mut self) {
        self.0.machines.iter().for_each(|machine| machine.crash(false));
    }
}

impl Scenario {
    fn note(&self, event: std::fmt::Arguments) {
        tracing::info!("{:?}: {event}", self.born.elapsed());
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        1..=self.network.machines.len() as NodeId
    }

    fn start(&self, node: NodeId) {
        let machine = self.network.machine(node);
        if machine.is_up() {
            return machine.pause(false);
        }
        // A change of cores moves partitions between journals, and between pullers.
        let cores =
            1 + usize::from((self.lag_ms + node as u64).is_multiple_of(3) ^ self.network.one_in(8));
        // The clients' records carry the time 0, so retention by age would take them all.
        let settings = Settings::of(&format!(
            "node.id={node}\n\
             listeners=PLAINTEXT://node{node}:9092,CONTROLLER://node{node}:9093\n\
             controller.listener.names=CONTROLLER\n\
             controller.quorum.voters=1@node1:9093,2@node2:9093,3@node3:9093\n\
             leader.imbalance.check.interval.seconds=3\n\
             log.retention.ms=-1\n\
             offsets.topic.num.partitions=2\n\
             transaction.state.log.num.partitions=2\n\
             replica.lag.time.max.ms={}\n\
             num.cores={cores}",
            self.lag_ms
        ));
        self.note(format_args!("node {node} starts"));
        machine.start(settings, self.network.transport(node), self.network.pick(0..u64::MAX));
    }

    fn crash(&self, node: NodeId, cut_power: bool) {
        self.note(format_args!(
            "node {node} {}",
            if cut_power { "loses power" } else { "is killed" }
        ));
        self.network.machine(node).crash(cut_power);
        self.judges.iter().for_each(|judge| judge.crashed(node));
    }

    async fn ask<T: 'static>(
        &self,
        node: NodeId,
        work: impl AsyncFnOnce(&Session) -> T + 'static,
    ) -> Option<T> {
        let served = |session: Rc<Session>| async move { work(&session).await };
        self.network.call((OUTSIDE, node), Duration::from_secs(2), served).await.ok()
    }

    async fn metadata(&self, node: NodeId) -> Option<Arc<Metadata>> {
        self.ask(node, async |session| session.metadata()).await
    }

    async fn until(&self, time_max: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let deadline = Instant::now() + time_max;
        while !holds().await {
            if Instant::now() > deadline {
                let views = join_all(self.nodes().map(|node| self.metadata(node))).await;
                let views: Vec<_> =
                    views.iter().map(|it| serde_json::to_string(it).unwrap()).collect();
                panic!("it takes over {time_max:?} until {what}:\n{}", views.join("\n"));
            }
            sleep(STEP).await;
        }
    }

    async fn found(&self, kinds: &[&'static Kind]) {
        self.nodes().for_each(|node| self.start(node));
        let count = self.network.machines.len();
        let is_whole =
            async || self.metadata(1).await.is_some_and(|it| it.brokers().iter().len() == count);
        self.until(RECOVERY_MAX, "the cluster is founded", is_whole).await;
        for &kind in kinds {
            let created = self.ask(1, async |session| {
                let topic = NewTopic {
                    name: kind.topic,
                    partitions: Some(2),
                    replication_factor: Some(kind.factor),
                    settings: kind
                        .settings
                        .iter()
                        .map(|&(name, value)| (name, Some(value)))
                        .collect(),
                    ..NewTopic::default()
                };
                session.create_topics(&[topic], false).await.remove(0).map(drop)
            });
            created.await.unwrap().unwrap();
        }
    }

    async fn strike(self: &Rc<Self>) {
        let (network, node) = (&self.network, self.network.any_node());
        let (machine, other) = (network.machine(node), network.any_node());
        match network.pick(0..100) {
            0..20 => {
                self.crash(node, network.one_in(2));
                network.one_in(2).then(|| self.start(node));
            }
            20..26 => {
                self.nodes().for_each(|node| self.crash(node, true));
                self.nodes().filter(|_| !network.one_in(4)).for_each(|node| self.start(node));
            }
            26..32 => {
                self.note(format_args!("node {node} is told to stop"));
                match machine.stop().await {
                    true => machine.crash(false),
                    false => self.crash(node, false),
                }
            }
            32..40 => {
                self.note(format_args!("node {node} is paused"));
                machine.pause(true);
            }
            40..54 => {
                let (is_alone, is_one_way) = (network.one_in(2), network.one_in(4));
                let others = self.nodes().filter(|&it| it != node && (is_alone || it == other));
                let cuts = others.flat_map(|it| [(node, it), (it, node)]);
                network.cuts.borrow_mut().extend(cuts.filter(|_| !is_one_way || network.one_in(2)));
                self.note(format_args!("the cuts are {:?}", network.cuts.borrow()));
            }
            54..60 => network.trouble.set([0.01, 0.05, 0.2][network.pick(0..3)]),
            60..66 => drop(spawn_local(self.clone().reassign(node))),
            66..70 => {
                let judge = &self.judges[network.pick(0..self.judges.len())];
                spawn_local(Client::new(network, judge).delete_records());
            }
            70..74 if self.may_wipe.replace(false) => {
                self.note(format_args!("node {node} loses its disk"));
                machine.replace_disk(network.pick(0..u64::MAX));
                self.wiped.set(Some(node));
                self.start(node);
            }
            70..81 => self.start(node),
            81..84 => self.register_late(node).await,
            _ => self.heal(),
        }
    }

    /// The registration of one of the node's earlier runs arrives after that of the present one.
    async fn register_late(&self, node: NodeId) {
        let Some(shared) = self.network.machine(node).shared() else { return };
        self.note(format_args!("an earlier run of node {node} registers"));
        self.ask(node, async move |session| {
            session.ready().await;
            let mut registration = session.metadata().brokers().get(node)?.registration.clone();
            registration.run ^= 1;
            let register = Command::Register { node, registration, has_crashed: false };
            shared.proposer().await.propose_one(register).await.ok()
        })
        .await;
    }

    fn heal(&self) {
        self.note(format_args!("all is well"));
        self.network.cuts.borrow_mut().clear();
        self.network.trouble.set(0.0);
        self.nodes().for_each(|node| self.start(node));
    }

    async fn reassign(self: Rc<Self>, node: NodeId) {
        let network = &self.network;
        let named = self.judges[network.pick(0..self.judges.len())].named;
        let mut nodes: Vec<_> = self.nodes().collect();
        nodes.sort_by_cached_key(|_| network.pick(0..100));
        let is_cancel = network.one_in(4);
        self.note(format_args!(
            "{}-{} goes to {nodes:?}, cancel {is_cancel}",
            named.topic, named.index
        ));
        self.ask(node, async move |session| {
            let topic = session.topic(crate::metadata::Action::Alter, named.topic).ok()?;
            nodes.truncate(topic.partitions[0].factor());
            let target = Some(nodes).filter(|_| !is_cancel);
            session.reassign(&[Move { partition: named, target }], true).await.ok()
        })
        .await;
    }

    async fn recover(&self) {
        self.heal();
        if let Some(wiped) = self.wiped.get() {
            let has_joined = async || {
                let unregister = async move |session: &Session| session.unregister(wiped).await;
                self.ask(self.network.any_node(), unregister).await;
                sleep(Duration::from_secs(1)).await;
                self.ask(wiped, async |session| session.ready().await).await.is_some()
            };
            self.until(HEALING_MAX, "the wiped node is back", has_joined).await;
        }
        let healed = Some(Instant::now());
        let all_write = async || self.judges.iter().all(|judge| judge.last_write.get() >= healed);
        self.until(RECOVERY_MAX, "every partition takes writes", all_write).await;
    }

    /// What a replica holds below its high watermark is committed.
    async fn check_replica(self: Rc<Self>, node: NodeId) {
        for judge in &self.judges {
            if let Some((_, records)) = self.read(node, judge.named, false).await {
                judge.committed(&records, "a replica held below its high watermark");
            }
        }
    }

    async fn check_all(&self) {
        let all_agree = async || {
            let Some(metadata) = self.metadata(1).await else { return false };
            for judge in &self.judges {
                // A node that has just started may have yet to learn of it.
                let Some(topic) = metadata.topic(judge.named.topic) else { return false };
                let state = &topic.partitions[judge.named.index as usize];
                let reads = state.replicas.iter().map(|&node| self.read(node, judge.named, true));
                let Some(logs) = join_all(reads).await.into_iter().collect::<Option<Vec<_>>>()
                else {
                    return false;
                };
                let start = logs.iter().map(|(start, _)| *start).max();
                let common = |log: &Log| {
                    log.1.iter().filter(|it| Some(it.0) >= start).copied().collect::<Vec<_>>()
                };
                if state.in_sync.len() < state.replicas.len()
                    || state.reassignment.is_some()
                    || logs.iter().any(|log| common(log) != common(&logs[0]))
                {
                    return false;
                }
                state
                    .replicas
                    .iter()
                    .zip(logs)
                    .for_each(|(&node, (start, log))| judge.check_log(node, start, &log));
            }
            true
        };
        self.until(HEALING_MAX, "all replicas are in sync and agree", all_agree).await;
    }

    /// With `is_whole`, it gives nothing unless all of the log is below the high watermark.
    async fn read(&self, node: NodeId, named: Named<'static>, is_whole: bool) -> Option<Log> {
        let shared = self.network.machine(node).shared()?;
        let id = self.metadata(node).await?.topic(named.topic)?.partition(named.index).ok()?;
        let core = id.owner(shared.settings.budget.cores);
        shared.mailboxes.spawn(core, move |core| read(core, id, is_whole)).await.ok()?
    }
}

async fn read(core: Rc<Core>, id: PartitionId, is_whole: bool) -> Option<Log> {
    let look = || {
        core.replicas.borrow().get(&id).map(|it| (it.epoch(), it.high_watermark(), it.is_cutting))
    };
    let (offsets, (epoch, below, _)) = (core.store.offsets(id).ok()?, look()?);
    let (mut from, mut records) = (offsets.start(), Vec::new());
    while from < below {
        let batches =
            core.store.read(id, from, below, Budget::at_least_one_batch(1 << 20)).await.ok()?;
        // It may have been cut meanwhile, and rightly so after a lost window.
        look().filter(|&(now, end, is_cutting)| now == epoch && end >= below && !is_cutting)?;
        records.extend(Sent::all_in(&batches));
        from = records.last().map(|(last, _)| *last + 1).filter(|next| *next > from)?;
    }
    (!is_whole || below == offsets.appended()).then_some((offsets.start(), records))
}
