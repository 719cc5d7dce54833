//! The faults of processes, the network, clocks and operators. `storage_faults` has the disks'.

use std::rc::Rc;
use std::time::Duration;

use flushline_records::Offset;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::clients::Client;
use super::network::OUTSIDE;
use super::scenario::Scenario;
use super::themes::Theme;
use crate::api_error::Resource;
use crate::cluster::metadata::{self, Acl, Action, CLUSTER, Command, NodeId, Pattern, Permission};
use crate::services::{Reassignment, TopicPartition};

/// More than the default retention.
const CLOCK_ERROR_DAYS: i64 = 8;

impl Scenario {
    /// Every third fault is of the run's theme, and waits for some records to be written.
    pub(super) async fn inject_fault(self: &Rc<Self>, number: usize) {
        use Theme::{BadDisks, Clocks, Deletion, Permissions, Reassignment, Restore};
        let (network, node) = (&self.network, self.network.any_node());
        let theme = match self.theme {
            _ if !number.is_multiple_of(3) => Theme::Crashes,
            Theme::Mixed => {
                [Clocks, Restore, BadDisks, Reassignment, Deletion, Permissions][network.pick(0..6)]
            }
            theme => theme,
        };
        if theme != Theme::Crashes {
            sleep(Duration::from_millis(network.pick(0..1500))).await;
        }
        let has_pair = self.checkers.iter().any(|checker| checker.spec.commits_alone());
        match theme {
            Theme::Crashes | Theme::Mixed => self.inject_process_or_network_fault(node).await,
            Clocks if network.one_in(4) => self.jump_all_clocks().await,
            Clocks if network.one_in(4) => self.run_with_wrong_retention(node).await,
            Clocks => self.set_one_clock(),
            Restore | Theme::JournalDamage if number == 0 && has_pair && !network.one_in(3) => {
                self.roll_back_a_lone_replica().await;
            }
            Restore => self.copy_or_restore(node).await,
            Theme::BitRot => self.flip_in_records(node).await,
            Theme::JournalDamage => self.damage_journal(node).await,
            BadDisks => self.degrade_disk(node).await,
            Reassignment if network.one_in(4) => self.shrink_onto_a_node_that_is_down().await,
            Reassignment => drop(spawn_local(self.clone().reassign_at_random(node))),
            Deletion if network.one_in(3) => self.pause_through_cleanups(node).await,
            Deletion => self.delete_while_down(node).await,
            Permissions => self.revoke_behind_the_back_of(node).await,
        }
    }

    async fn inject_process_or_network_fault(self: &Rc<Self>, node: NodeId) {
        let network = &self.network;
        match network.pick(0..100) {
            0..20 => {
                self.crash(node, network.one_in(2));
                if network.one_in(2) {
                    self.start(node);
                }
            }
            20..26 => self.crash_all_and_start_most(),
            26..32 => self.stop(node).await,
            32..40 => {
                self.note(format_args!("node {node} is paused"));
                network.machine(node).pause(true);
            }
            40..54 => {
                let (is_alone, is_one_way) = (network.one_in(2), network.one_in(4));
                let other = network.any_node();
                let others = self.nodes().filter(|&it| it != node && (is_alone || it == other));
                let cuts = others.flat_map(|it| [(node, it), (it, node)]);
                network.cuts.borrow_mut().extend(cuts.filter(|_| !is_one_way || network.one_in(2)));
                self.note(format_args!("the cuts are {:?}", network.cuts.borrow()));
            }
            54..60 => network.fault_rate.set([0.01, 0.05, 0.2][network.pick(0..3)]),
            60..66 => drop(spawn_local(self.clone().reassign_at_random(node))),
            66..70 => drop(spawn_local(Client::new(network, self.any_checker()).delete_records())),
            70..74 => self.wipe(node),
            74..81 => self.start(node),
            81..84 => self.register_late(node).await,
            84..88 => self.return_without_hearing().await,
            _ => self.heal(),
        }
    }

    pub(super) fn crash_all_and_start_most(&self) {
        for node in self.nodes() {
            self.crash(node, true);
        }
        self.nodes().filter(|_| !self.network.one_in(4)).for_each(|node| self.start(node));
    }

    /// A node comes back behind, and its leader hears it but cannot answer. Then the leader dies.
    async fn return_without_hearing(&self) {
        self.settle().await;
        let named = self.any_checker().named;
        let Some(metadata) = self.metadata(1).await else { return };
        let state = &metadata.topic(named.topic).unwrap().partitions[named.index as usize];
        let Some(leader) = state.leader else { return };
        let node = *state.replicas.iter().find(|&&it| it != leader).unwrap();
        self.crash(node, false);
        sleep(Duration::from_millis(700)).await;
        self.network.cuts.borrow_mut().insert((leader, node));
        self.start(node);
        sleep(Duration::from_millis(700)).await;
        self.crash(leader, false);
    }

    /// The registration of an earlier incarnation of the node arrives after that of the present
    /// one.
    async fn register_late(&self, node: NodeId) {
        let machine = self.network.machine(node);
        let Some((shared, id)) = machine.shared().zip(machine.earlier_incarnation_id.get()) else {
            return;
        };
        self.note(format_args!("an earlier run of node {node} registers"));
        self.ask(node, async move |caller| {
            caller.ready().await;
            let mut registration = caller.metadata().brokers().get(node)?.registration.clone();
            registration.incarnation_id = id;
            let register = Command::Register { node, registration, has_crashed: false };
            shared.proposer().await.propose_one(register).await.ok()
        })
        .await;
    }

    /// The node keeps the error through its restarts.
    fn set_one_clock(&self) {
        let (node, days) = (self.bad_clock, self.network.pick(-1..=2).min(1) * CLOCK_ERROR_DAYS);
        self.note(format_args!("the clock of node {node} is {days} days ahead"));
        self.set_clock(node, days);
        if self.network.one_in(2) {
            self.crash(node, false);
            self.start(node);
        }
    }

    /// As when their common time server goes wrong.
    async fn jump_all_clocks(&self) {
        self.set_clock(self.bad_clock, 0);
        self.settle().await;
        sleep(Duration::from_secs(3)).await;
        let days = if self.network.one_in(3) { -CLOCK_ERROR_DAYS } else { CLOCK_ERROR_DAYS };
        self.note(format_args!("all clocks are {days} days ahead"));
        for node in self.nodes() {
            self.set_clock(node, days);
        }
        sleep(Duration::from_secs(3)).await;
        for node in self.nodes() {
            self.set_clock(node, 0);
        }
    }

    /// The setting costs the records of the partitions that the node leads meanwhile, and no
    /// others.
    async fn run_with_wrong_retention(self: &Rc<Self>, node: NodeId) {
        self.crash(node, false);
        self.start_with(node, "log.retention.bytes=0");
        let (shared, scenario) = (self.network.machine(node).shared().unwrap(), self.clone());
        let watcher = spawn_local(async move {
            let mut snapshots = shared.proposer().await.snapshots();
            while snapshots.changed().await.is_ok() {
                for checker in &scenario.checkers {
                    let topic = snapshots.borrow().topic(checker.named.topic).cloned();
                    let index = checker.named.index as usize;
                    if topic.is_some_and(|it| it.partitions[index].leader == Some(node)) {
                        checker.given_up.set(Offset::MAX);
                    }
                }
            }
        });
        sleep(Duration::from_secs(2)).await;
        self.crash(node, false);
        watcher.abort();
    }

    async fn reassign_at_random(self: Rc<Self>, node: NodeId) {
        let (named, mut nodes) = (self.any_checker().named, Vec::from_iter(self.nodes()));
        nodes.sort_by_cached_key(|_| self.network.pick(0..100));
        let spec = self.checkers.iter().find(|it| it.named.topic == named.topic).unwrap().spec;
        nodes.truncate(spec.factor as usize);
        self.reassign(node, named, Some(nodes).filter(|_| !self.network.one_in(4))).await;
    }

    pub(super) async fn reassign(
        &self,
        node: NodeId,
        partition: TopicPartition<'static>,
        target: Option<Vec<NodeId>>,
    ) {
        self.note(format_args!("{}-{} goes to {target:?}", partition.topic, partition.index));
        self.ask(node, async move |caller| {
            let (service, request) = (&caller.services.cluster, caller.request());
            service.reassign(&request, &[Reassignment { partition, target }], true).await
        })
        .await;
    }

    /// Takes a partition from three replicas to two, one of which is down, and destroys the other.
    async fn shrink_onto_a_node_that_is_down(&self) {
        if !self.may_lose_a_disk.get() {
            return;
        }
        self.settle().await;
        let named = self.checkers[0].named;
        let Some(metadata) = self.metadata(1).await else { return };
        let replicas = &metadata.topic(named.topic).unwrap().partitions[0].replicas;
        let (kept, down) = (replicas[0], replicas[1]);
        self.crash(down, false);
        sleep(Duration::from_secs(3)).await;
        self.reassign(kept, named, Some(vec![kept, down])).await;
        sleep(Duration::from_secs(1)).await;
        self.start(down);
        self.wipe(kept);
    }

    async fn pause_through_cleanups(&self, node: NodeId) {
        self.note(format_args!("node {node} is paused for a while"));
        self.network.machine(node).pause(true);
        sleep(Duration::from_secs(6)).await;
        self.network.machine(node).pause(false);
    }

    /// Deletes records while a node is down, and then has that node come back before others.
    async fn delete_while_down(&self, node: NodeId) {
        self.stop(node).await;
        sleep(Duration::from_millis(self.network.pick(0..1000))).await;
        let delete = |checker| Client::new(&self.network, checker).delete_records();
        futures::future::join_all(self.checkers.iter().map(delete)).await;
        self.crash(self.network.any_node(), false);
        self.start(node);
    }

    /// An admin asks a node that has not heard that the admin's rights were revoked.
    async fn revoke_behind_the_back_of(&self, node: NodeId) {
        let (user, other) = (format!("admin{}", self.born.elapsed().as_millis()), node % 3 + 1);
        let right = |action| {
            let (principal, permission) = (format!("User:{user}").into(), Permission::Allow);
            let rule = metadata::Rule { principal, host: None, action, permission };
            Acl {
                resource: Resource::Cluster,
                pattern: Pattern::Literal,
                name: CLUSTER.into(),
                rule,
            }
        };
        let (granted, revoked, usurped) =
            (right(Action::Alter), right(Action::Alter), right(Action::All));
        let grant = self.ask(node, async |caller| {
            caller.services.acls.create(&caller.request(), vec![Ok(granted)]).await.remove(0)
        });
        if !matches!(grant.await, Some(Ok(()))) {
            return;
        }
        self.note(format_args!("{user} is revoked while node {node} is paused"));
        self.network.machine(node).pause(true);
        sleep(Duration::from_millis(self.network.pick(0..2500))).await;
        let revoke = self.ask(other, async move |caller| {
            let (service, request) = (&caller.services.acls, caller.request());
            service.delete(&request, vec![|acl: &Acl| *acl == revoked]).await.remove(0)
        });
        let is_revoked = matches!(revoke.await, Some(Ok(_)));
        let admin = self.network.machine(node).log_in(&user).filter(|_| is_revoked);
        let attempt = async {
            let admin = admin?;
            let usurp = async move |_| {
                admin.services.acls.create(&admin.request(), vec![Ok(usurped)]).await.remove(0)
            };
            self.network.call((OUTSIDE, node), Duration::from_secs(3), usurp).await.ok()
        };
        let resume = async {
            sleep(Duration::from_millis(10)).await;
            self.network.machine(node).pause(false);
        };
        let (outcome, ()) = futures::join!(attempt, resume);
        assert!(!matches!(outcome, Some(Ok(()))), "{user} got rights back through node {node}");
    }
}
