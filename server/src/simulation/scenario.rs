//! One run: a cluster under load meets faults, is left alone to recover, and is checked.

use std::cell::{Cell, RefCell};
use std::hash::Hasher;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use flushline_engine::DiskImage;
use futures::future::join_all;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep};

use super::caller::Caller;
use super::checker::{Checker, START_MS};
use super::clients::Client;
use super::network::{Network, OUTSIDE};
use super::themes::{Theme, TopicSpec};
use super::transactions::Jobs;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::config::Settings;
use crate::replica::Acks;
use crate::services::NewTopic;

pub(super) const VOTERS: NodeId = 3;
/// Every partition takes writes again within this time of the last fault.
const RECOVERY_MAX: Duration = Duration::from_secs(10);
/// By then every replica is whole and in sync too, and no reassignment is left.
pub(super) const HEALING_MAX: Duration = Duration::from_secs(30);
const STEP: Duration = Duration::from_millis(50);

pub(super) struct Scenario {
    pub(super) network: Rc<Network>,
    pub(super) checkers: Vec<Rc<Checker>>,
    pub(super) theme: Theme,
    lag_ms: u64,
    /// One disk in a run may lose records that it had synced: by a wipe, a restore or a repair.
    pub(super) may_lose_a_disk: Cell<bool>,
    pub(super) wiped: Cell<Option<NodeId>>,
    pub(super) backup: RefCell<Option<(NodeId, DiskImage)>>,
    /// The one node whose clock may be wrong on its own.
    pub(super) bad_clock: NodeId,
    pub(super) born: Instant,
}

pub(super) async fn run(seed: u64, has_transactions: bool, outside: Weak<LocalSet>) -> u64 {
    let network = Network::new(VOTERS + NodeId::from(seed.is_multiple_of(3)), seed, outside);
    let theme = if has_transactions { Theme::Crashes } else { Theme::of(seed) };
    let specs = theme.specs(&network);
    let checkers =
        specs.iter().flat_map(|spec| (0..2).map(|index| Rc::new(Checker::new(spec, index))));
    let may_lose_a_disk = match theme {
        Theme::BitRot => false,
        Theme::JournalDamage | Theme::Restore => true,
        _ => specs.iter().all(|spec| spec.outlives_a_disk()),
    };
    let scenario = Rc::new(Scenario {
        checkers: checkers.collect(),
        theme,
        lag_ms: network.pick(200..4000),
        may_lose_a_disk: Cell::new(may_lose_a_disk),
        wiped: Cell::new(None),
        backup: RefCell::new(None),
        bad_clock: network.any_node(),
        born: Instant::now(),
        network,
    });
    let _machines = PowerOff(&scenario.network);

    scenario.note(format_args!("the theme is {theme:?}"));
    scenario.bootstrap(&specs).await;
    let jobs = if has_transactions {
        Some(Jobs::start(&scenario.network, !may_lose_a_disk).await)
    } else {
        None
    };
    let mut clients = Vec::new();
    for checker in &scenario.checkers {
        let client = || Client::new(&scenario.network, checker);
        clients.push(spawn_local(client().consume()));
        let acks = (0..).zip([Acks::Leader, Acks::ALL, Acks::ALL]);
        clients.extend(acks.map(|(producer, acks)| spawn_local(client().produce(producer, acks))));
    }
    spawn_local(scenario.clone().watch_starts());
    spawn_local(scenario.clone().watch_stranded_followers());
    for number in 0..scenario.network.pick(4..16) {
        sleep(Duration::from_millis(1 << scenario.network.pick(0..12))).await;
        scenario.inject_fault(number).await;
        spawn_local(scenario.clone().check_replica(scenario.network.any_node()));
    }
    scenario.recover().await;
    if let Some(jobs) = jobs {
        jobs.finish().await;
    }
    for checker in &scenario.checkers {
        checker.is_closing.set(true);
    }
    let finished = tokio::time::timeout(HEALING_MAX, join_all(clients)).await;
    assert!(finished.is_ok(), "a producer never gets its last acknowledgement");
    scenario.check_all().await;
    scenario.checkers.iter().fold(0, |digest, checker| digest ^ checker.digest.borrow().finish())
}

/// Stops every process when the run ends. Processes and the network refer to each other, so they
/// would otherwise leak.
struct PowerOff<'a>(&'a Network);

impl Drop for PowerOff<'_> {
    fn drop(&mut self) {
        self.0.machines.iter().for_each(|machine| machine.crash(false));
    }
}

impl Scenario {
    pub(super) fn note(&self, event: std::fmt::Arguments) {
        tracing::info!("{:?}: {event}", self.born.elapsed());
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        1..=self.network.machines.len() as NodeId
    }

    pub(super) fn any_checker(&self) -> &Rc<Checker> {
        &self.checkers[self.network.pick(0..self.checkers.len())]
    }

    pub(super) fn set_clock(&self, node: NodeId, error_days: i64) {
        let true_ms = START_MS + self.born.elapsed().as_millis() as i64;
        self.network.machine(node).disk().set_wall_ms(true_ms + error_days * 86_400_000);
    }

    pub(super) fn start(&self, node: NodeId) {
        self.start_with(node, "");
    }

    pub(super) fn start_with(&self, node: NodeId, more_settings: &str) {
        let machine = self.network.machine(node);
        if machine.is_up() {
            return machine.pause(false);
        }
        // A change of cores moves partitions between journals, and between replica fetchers.
        let cores =
            1 + usize::from((self.lag_ms + node as u64).is_multiple_of(3) ^ self.network.one_in(8));
        // The jobs' records carry the time 0, so retention by age would take them all.
        let retention_ms = if self.theme == Theme::Crashes { -1 } else { 7 * 86_400_000 };
        let settings = Settings::of(&format!(
            "node.id={node}\n\
             listeners=PLAINTEXT://node{node}:9092,CONTROLLER://node{node}:9093\n\
             controller.listener.names=CONTROLLER\n\
             controller.quorum.voters=1@node1:9093,2@node2:9093,3@node3:9093\n\
             authorizer.class.name=StandardAuthorizer\n\
             super.users=User:ANONYMOUS\n\
             leader.imbalance.check.interval.seconds=3\n\
             log.retention.ms={retention_ms}\n\
             log.retention.check.interval.ms=400\n\
             log.cleaner.backoff.ms=300\n\
             log.scrub.interval.ms=8000\n\
             offsets.topic.num.partitions=2\n\
             transaction.state.log.num.partitions=2\n\
             replica.lag.time.max.ms={}\n\
             num.cores={cores}\n\
             {more_settings}",
            self.lag_ms
        ));
        self.note(format_args!("node {node} starts {more_settings}"));
        machine.start(settings, self.network.transport(node), self.network.pick(0..u64::MAX));
    }

    pub(super) fn crash(&self, node: NodeId, cut_power: bool) {
        let how = if cut_power { "loses power" } else { "is killed" };
        self.note(format_args!("node {node} {how}"));
        self.network.machine(node).crash(cut_power);
        for checker in &self.checkers {
            checker.crashed(node, cut_power);
        }
    }

    /// SIGTERM, and a kill if the node is in no state to stop by itself.
    pub(super) async fn stop(&self, node: NodeId) {
        self.note(format_args!("node {node} is told to stop"));
        if self.network.machine(node).stop().await {
            self.network.machine(node).crash(false);
        } else {
            self.crash(node, false);
        }
    }

    pub(super) async fn ask<T: 'static>(
        &self,
        node: NodeId,
        work: impl AsyncFnOnce(&Caller) -> T + 'static,
    ) -> Option<T> {
        let served = |caller: Rc<Caller>| async move { work(&caller).await };
        self.network.call((OUTSIDE, node), Duration::from_secs(2), served).await.ok()
    }

    pub(super) async fn metadata(&self, node: NodeId) -> Option<Arc<Metadata>> {
        self.ask(node, async |caller| caller.metadata()).await
    }

    pub(super) async fn until(
        &self,
        time_max: Duration,
        what: &str,
        mut holds: impl AsyncFnMut() -> bool,
    ) {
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

    async fn bootstrap(&self, specs: &[&'static TopicSpec]) {
        for node in self.nodes() {
            self.set_clock(node, 0);
        }
        for node in self.nodes() {
            self.start(node);
        }
        let count = self.network.machines.len();
        let is_whole =
            async || self.metadata(1).await.is_some_and(|it| it.brokers().iter().len() == count);
        self.until(RECOVERY_MAX, "the cluster is founded", is_whole).await;
        for &spec in specs {
            let created = self.ask(1, async |caller| {
                let settings = spec.settings.iter().map(|&(name, value)| (name, Some(value)));
                let topic = NewTopic {
                    name: spec.topic,
                    partitions: Some(2),
                    replication_factor: Some(spec.factor),
                    settings: settings.collect(),
                    ..NewTopic::default()
                };
                let (service, request) = (&caller.services.topics, caller.request());
                service.create(&request, &[topic], false).await.remove(0).map(drop)
            });
            created.await.unwrap().unwrap();
        }
    }

    /// Ends every fault but a wrong clock, and starts every node.
    pub(super) fn heal(&self) {
        self.note(format_args!("all is well"));
        self.network.cuts.borrow_mut().clear();
        self.network.fault_rate.set(0.0);
        for node in self.nodes() {
            self.restore_disk_health(node);
        }
        for node in self.nodes() {
            self.start(node);
        }
    }

    /// Ends the faults, and waits until every partition has taken a write.
    pub(super) async fn recover(&self) {
        self.heal();
        if let Some(wiped) = self.wiped.take() {
            let has_joined = async || {
                let unregister = async move |caller: &Caller| {
                    caller.services.cluster.unregister(&caller.request(), wiped).await
                };
                self.ask(self.network.any_node(), unregister).await;
                sleep(Duration::from_secs(1)).await;
                self.ask(wiped, async |caller| caller.ready().await).await.is_some()
            };
            self.until(HEALING_MAX, "the wiped node is back", has_joined).await;
        }
        let healed = Some(Instant::now());
        let all_write =
            async || self.checkers.iter().all(|checker| checker.last_write.get() >= healed);
        self.until(RECOVERY_MAX, "every partition takes writes", all_write).await;
    }

    /// As [`Self::recover`], until all nodes know that every replica is in sync.
    pub(super) async fn settle(&self) {
        self.recover().await;
        let is_settled = async || {
            let views = join_all(self.nodes().map(|node| self.metadata(node))).await;
            let Some(metadata) = &views[0] else { return false };
            views.iter().all(|view| *view == views[0])
                && metadata.partitions().all(|(_, it)| {
                    it.in_sync.len() == it.replicas.len() && it.reassignment.is_none()
                })
        };
        self.until(HEALING_MAX, "every replica is in sync", is_settled).await;
    }
}
