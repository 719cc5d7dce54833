//! Broker processes that form one cluster. Node ids start at 1, and `cluster[id]` is a [`Broker`].

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use flushline_launcher::{ReservedPort, Voter, voter_list};
use kafka_protocol::ResponseError::{RequestTimedOut, TopicAlreadyExists};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, MetadataRequest, MetadataResponse};

use super::network::Network;
use super::{
    Broker, Client, Keep, LATEST, VolatileDisk, create_request, metadata_request, to_result,
    wait_for, wait_until,
};

pub(crate) struct Cluster {
    nodes: BTreeMap<i32, Node>,
    /// The settings of every node, including the nodes that are added later.
    settings: BTreeMap<String, String>,
    network: Option<Network>,
}

/// `broker` is the first field, so that it is killed before its disk is unmounted.
struct Node {
    broker: Broker,
    /// The port of the controller listener, which only a voter has.
    quorum_port: Option<ReservedPort>,
    disk: Option<VolatileDisk>,
}

/// A partition's leader and replicas, as one node's Metadata response gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PartitionInfo {
    pub(crate) leader: Option<i32>,
    pub(crate) leader_epoch: i32,
    pub(crate) replicas: Vec<i32>,
    /// Sorted.
    pub(crate) isr: Vec<i32>,
}

impl Cluster {
    /// Voters of one core each, not started yet.
    pub(crate) fn new(voters: usize) -> Self {
        Self::of((0..voters).map(|_| Broker::new().with("num.cores", 1)))
    }

    /// As [`Self::new`], each on a host of its own. Only this thread, and the threads and
    /// processes that it starts afterwards, can reach them. It needs root.
    pub(crate) fn in_namespaces(voters: usize) -> Self {
        let network = Network::new(voters);
        let hosts = (1..=voters as i32).map(|id| network.host(id));
        let brokers = hosts.map(|(namespace, host)| Broker::on_host(Some(namespace), host));
        let cluster = Self::of(brokers.map(|broker| broker.with("num.cores", 1)));
        Self { network: Some(network), ..cluster }
    }

    /// Makes voters of `brokers`, which are not running, and may have run on their own.
    pub(crate) fn of(brokers: impl IntoIterator<Item = Broker>) -> Self {
        let mut cluster = Self { nodes: BTreeMap::new(), settings: BTreeMap::new(), network: None };
        for broker in brokers {
            let quorum_port = broker.reserve_port();
            cluster.insert(broker, Some(quorum_port));
        }
        let voters = cluster.voters(&cluster.ids());
        for id in cluster.ids() {
            let controller_address = cluster.quorum_port(id).address();
            cluster[id].set_voter(Voter { id, controller_address, voters: &voters });
        }
        cluster.with("controller.quorum.voters", voters)
    }

    /// Changes a setting of every node, from its next start on.
    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        for node in self.nodes.values_mut() {
            node.broker.set(name, value.to_string());
        }
        self.settings.insert(name.into(), value.to_string());
    }

    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.set(name, value);
        self
    }

    /// Gives each node a disk of its own that can lose power. It needs root.
    pub(crate) fn on_volatile_disks(mut self, options: &[&str]) -> Self {
        for node in self.nodes.values_mut() {
            let disk = node.disk.insert(VolatileDisk::up(options));
            node.broker.set("log.dirs", disk.path().join("data").display());
        }
        self
    }

    /// As [`Broker::with_movable_clock`], for each node.
    pub(crate) fn with_movable_clocks(mut self) -> Self {
        let movable = |(id, node): (i32, Node)| {
            (id, Node { broker: node.broker.with_movable_clock(), ..node })
        };
        self.nodes = self.nodes.into_iter().map(movable).collect();
        self
    }

    /// Adds a broker outside the quorum, not started yet, and returns its id.
    pub(crate) fn add_broker(&mut self) -> i32 {
        self.insert(Broker::new().with("num.cores", 1), None)
    }

    fn insert(&mut self, mut broker: Broker, quorum_port: Option<ReservedPort>) -> i32 {
        let id = self.nodes.len() as i32 + 1;
        broker.set("node.id", id);
        for (name, value) in &self.settings {
            broker.set(name, value);
        }
        self.nodes.insert(id, Node { broker, quorum_port, disk: None });
        id
    }

    fn quorum_port(&self, id: i32) -> &ReservedPort {
        self.nodes[&id].quorum_port.as_ref().expect("a voter")
    }

    /// `host:port` of a voter's controller listener.
    pub(crate) fn quorum_address(&self, id: i32) -> String {
        self.quorum_port(id).to_string()
    }

    /// A value for `controller.quorum.voters`.
    pub(crate) fn voters(&self, ids: &[i32]) -> String {
        voter_list(ids.iter().map(|&id| (id, self.quorum_port(id).address())))
    }

    #[track_caller]
    pub(crate) fn started(mut self) -> Self {
        self.start(&self.ids());
        self
    }

    /// Starts these nodes together, since they may need each other for a quorum, and waits until
    /// the metadata of each lists them all.
    #[track_caller]
    pub(crate) fn start(&mut self, ids: &[i32]) {
        for &id in ids {
            self[id].spawn();
        }
        for &id in ids {
            assert!(self[id].await_start().is_ok(), "node {id} did not start");
        }
        for &id in ids {
            wait_until("the nodes to know of each other", || {
                let listed = self.brokers_at(id);
                ids.iter().all(|id| listed.contains(id))
            });
        }
    }

    /// SIGTERM, and a new start.
    #[track_caller]
    pub(crate) fn restart(&mut self, id: i32) {
        self[id].stop();
        self.start(&[id]);
    }

    /// Kills the node if it runs, and empties its data directory.
    #[track_caller]
    pub(crate) fn wipe(&mut self, id: i32) {
        if self[id].is_running() {
            self[id].kill();
        }
        std::fs::remove_dir_all(self[id].data_dir()).unwrap();
    }

    pub(crate) fn disk(&self, id: i32) -> &VolatileDisk {
        self.nodes[&id].disk.as_ref().expect("a cluster on volatile disks")
    }

    /// Cuts the power of these nodes at once, and leaves them ready to be started.
    #[track_caller]
    pub(crate) fn cut_power(&mut self, ids: &[i32], keep: Keep) {
        for &id in ids {
            self.disk(id).cut();
        }
        for &id in ids {
            self[id].power_off();
        }
        for &id in ids {
            self.disk(id).restore(keep);
        }
    }

    pub(crate) fn network(&self) -> &Network {
        self.network.as_ref().expect("a cluster in namespaces")
    }

    /// Cuts the node off from the others, but not from clients.
    pub(crate) fn isolate(&self, id: i32) {
        let others = self.nodes.keys().filter(|&&other| other != id);
        for &other in others {
            self.network().sever(id, other);
        }
    }

    pub(crate) fn ids(&self) -> Vec<i32> {
        self.nodes.keys().copied().collect()
    }

    /// The nodes that are running and not paused.
    pub(crate) fn live_nodes(&self) -> Vec<i32> {
        self.nodes.keys().copied().filter(|&id| self[id].is_live()).collect()
    }

    /// Every node's address, for `bootstrap.servers`.
    pub(crate) fn bootstrap(&self) -> String {
        self.nodes.values().map(|node| node.broker.address()).collect::<Vec<_>>().join(",")
    }

    /// A client of the first live node.
    pub(crate) fn client(&self) -> Client {
        self[self.live_nodes()[0]].client()
    }

    /// The active controller. Waits until exactly one live node reports that it is.
    #[track_caller]
    pub(crate) fn controller(&self) -> i32 {
        wait_for("one active controller", || {
            let mut active = self.live_nodes();
            active.retain(|&id| self[id].metric("active_controller") == 1.0);
            (active.len() == 1).then(|| active[0])
        })
    }

    /// The brokers in the Metadata response of node `id`.
    pub(crate) fn brokers_at(&self, id: i32) -> Vec<i32> {
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        self[id].client().call(&request).brokers.iter().map(|broker| broker.node_id.0).collect()
    }

    /// Creates a topic that the cluster places, and waits until every partition serves.
    #[track_caller]
    pub(crate) fn create_topic(
        &self,
        topic: &str,
        partitions: i32,
        factor: i16,
        settings: &[(&str, &str)],
    ) {
        let mut request = create_request(topic, partitions, settings);
        request.topics[0].replication_factor = factor;
        self.create(topic, partitions, &request);
    }

    /// As [`Self::create_topic`], with each partition's replicas given. The first of them leads.
    #[track_caller]
    pub(crate) fn create_topic_on(&self, topic: &str, on: &[&[i32]], settings: &[(&str, &str)]) {
        let assignments = (0..).zip(on).map(|(partition, replicas)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(partition)
                .with_broker_ids(replicas.iter().copied().map(BrokerId).collect())
        });
        let mut request = create_request(topic, -1, settings);
        request.topics[0].replication_factor = -1;
        request.topics[0].assignments = assignments.collect();
        self.create(topic, on.len() as i32, &request);
    }

    #[track_caller]
    fn create(&self, topic: &str, partitions: i32, request: &CreateTopicsRequest) {
        let mut may_exist = false;
        wait_until("a quorum that creates the topic", || {
            let created = self.client().call(request).topics.remove(0);
            match to_result(created.error_code, ()) {
                Ok(()) => return true,
                Err(TopicAlreadyExists) if may_exist => return true,
                Err(RequestTimedOut) => may_exist = true,
                Err(error) => panic!("creating {topic}: {error}: {:?}", created.error_message),
            }
            false
        });
        for partition in 0..partitions {
            self.leader_client(topic, partition);
        }
    }

    /// The metadata that node `id` has for each partition of `topic`. Empty for an unknown topic.
    pub(crate) fn partition_infos_at(&self, id: i32, topic: &str) -> Vec<PartitionInfo> {
        let request = metadata_request(topic).with_allow_auto_topic_creation(false);
        partition_infos(&self[id].client().call(&request))
    }

    /// Waits until all live nodes have the same metadata for `topic`, and it satisfies `holds`.
    #[track_caller]
    pub(crate) fn await_topic(
        &self,
        what: &str,
        topic: &str,
        holds: impl Fn(&[PartitionInfo]) -> bool,
    ) -> Vec<PartitionInfo> {
        let mut shown = Vec::new();
        wait_for(what, || {
            let mut views: Vec<_> = self
                .live_nodes()
                .into_iter()
                .map(|id| self.partition_infos_at(id, topic))
                .collect();
            views.dedup();
            if matches!(&views[..], [view] if !view.is_empty() && holds(view)) {
                return views.pop();
            }
            if shown != views {
                println!("waiting for {what}: {topic} starts {:?}", views[0].first());
                shown = views;
            }
            None
        })
    }

    /// As [`Self::await_topic`], for one partition.
    #[track_caller]
    pub(crate) fn await_partition(
        &self,
        what: &str,
        topic: &str,
        partition: i32,
        holds: impl Fn(&PartitionInfo) -> bool,
    ) -> PartitionInfo {
        let at = partition as usize;
        self.await_topic(what, topic, |all| all.get(at).is_some_and(&holds)).swap_remove(at)
    }

    /// The partition's leader, once it has a live one.
    #[track_caller]
    pub(crate) fn leader(&self, topic: &str, partition: i32) -> i32 {
        let is_led = |it: &PartitionInfo| it.leader.is_some_and(|id| self[id].is_live());
        self.await_partition("a leader", topic, partition, is_led).leader.unwrap()
    }

    /// A client of the partition's leader, once the leader answers ListOffsets.
    #[track_caller]
    pub(crate) fn leader_client(&self, topic: &str, partition: i32) -> Client {
        wait_for("a leader that serves", || {
            let client = self[self.leader(topic, partition)].client();
            client.offset_at(topic, partition, LATEST).is_ok().then_some(client)
        })
    }

    /// Waits until the partition's ISR is `ids`, which are sorted.
    #[track_caller]
    pub(crate) fn await_isr(&self, topic: &str, partition: i32, ids: &[i32]) -> PartitionInfo {
        let what = format!("the ISR {ids:?}");
        self.await_partition(&what, topic, partition, |it| it.isr == ids)
    }

    /// Waits until every replica of `topic` is in sync.
    #[track_caller]
    pub(crate) fn await_replicated(&self, topic: &str) -> Vec<PartitionInfo> {
        let is_whole = |it: &PartitionInfo| it.isr.len() == it.replicas.len();
        self.await_topic("every replica to be in sync", topic, |all| all.iter().all(is_whole))
    }

    /// The sum of `flushline_{name}` over the live nodes.
    pub(crate) fn metric(&self, name: &str) -> f64 {
        self.live_nodes().into_iter().map(|id| self[id].metric(name)).sum()
    }

    fn node(&mut self, id: i32) -> &mut Node {
        self.nodes.get_mut(&id).expect("a node of this cluster")
    }
}

fn partition_infos(response: &MetadataResponse) -> Vec<PartitionInfo> {
    let ids = |nodes: &[BrokerId]| nodes.iter().map(|id| id.0).collect::<Vec<_>>();
    let infos = response.topics[0].partitions.iter().map(|partition| {
        let mut isr = ids(&partition.isr_nodes);
        isr.sort_unstable();
        PartitionInfo {
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            leader_epoch: partition.leader_epoch,
            replicas: ids(&partition.replica_nodes),
            isr,
        }
    });
    infos.collect()
}

impl Index<i32> for Cluster {
    type Output = Broker;

    fn index(&self, id: i32) -> &Broker {
        &self.nodes[&id].broker
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.node(id).broker
    }
}
