//! A cluster of an older build is upgraded node by node, and loses no acknowledged record.
//!
//! `FLUSHLINE_TEST_OLD_BINARY` names the older build's `flushline`. Without it, the old build is
//! this build, and the test is one of a rolling restart.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::JoinHandle;

use bytes::Bytes;
use flushline_client::{Connection, Dialer};
use flushline_records::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError::TopicAlreadyExists;

use crate::cluster::{assert_replicas_agree, three_nodes, with_group};
use crate::harness::*;

/// The replicas of each partition of `t`. Each node is the preferred leader of one partition.
const REPLICAS: [&[i32]; 3] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];

/// How many more records each partition must acknowledge at each step.
const RECORDS_PER_STEP: usize = 20;

#[test]
fn rolling_upgrade_keeps_every_acknowledged_record() {
    let (old, new) = (old_binary(), fs::canonicalize(binary()).unwrap());
    println!("upgrading from {} to {}", old.display(), new.display());
    let mut cluster = three_nodes().with("leader.imbalance.check.interval.seconds", 1);
    for id in cluster.ids() {
        cluster[id].set_binary(&old);
    }
    let mut cluster = cluster.started();
    cluster.create_topic_on("t", &REPLICAS, &[]);
    with_group(&cluster, "g", |group| group.commit("t", 0, 0));
    let producers = [0, 1, 2].map(|partition| Producer::start(&cluster, partition));
    await_writes(&producers);

    // The active controller comes last.
    let (controller, mut order) = (cluster.controller(), cluster.ids());
    order.sort_by_key(|&id| id == controller);
    for (step, &id) in (1..).zip(&order) {
        assert_eq!(running_binary(&cluster[id]), old);
        cluster[id].set_binary(&new);
        restart_under_load(&mut cluster, id, &producers);
        assert_eq!(running_binary(&cluster[id]), new);

        // With one node upgraded the controller runs the old build, and with two the new build.
        let (upgraded, remaining) = order.split_at(step);
        let controllers = if step == 1 { remaining } else { upgraded };
        wait_until("a step that the wanted build controls throughout", || {
            let controller = cluster.controller();
            if !controllers.contains(&controller) {
                restart_under_load(&mut cluster, controller, &producers);
                return false;
            }
            await_preferred_leaders(&cluster);
            await_writes(&producers);
            use_every_node(&cluster, step);
            cluster.controller() == controller
        });
        println!("nodes {upgraded:?} are upgraded, and node {} controls", cluster.controller());

        let previous = step as i64 - 1;
        assert_eq!(with_group(&cluster, "g", |group| group.offset("t", 0)), previous);
        with_group(&cluster, "g", |group| group.commit("t", 0, previous + 1));
    }

    for (partition, acknowledged) in (0..).zip(producers.map(Producer::finish)) {
        let stored = cluster.leader_client("t", partition).values("t", partition);
        assert_eq!(stored.len(), acknowledged, "the records of t-{partition}");
        for (offset, stored) in stored.iter().enumerate() {
            assert!(*stored == value(partition, offset), "t-{partition} differs at {offset}");
        }
        println!("t-{partition} has its {acknowledged} acknowledged records");
    }
    assert_replicas_agree(&mut cluster, "t", 3);
}

/// A variable that names no file fails the test.
fn old_binary() -> PathBuf {
    let path = std::env::var_os("FLUSHLINE_TEST_OLD_BINARY").map_or_else(binary, PathBuf::from);
    fs::canonicalize(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn running_binary(node: &Broker) -> PathBuf {
    fs::read_link(Path::new("/proc").join(node.pid().to_string()).join("exe")).unwrap()
}

/// Stops the node, has the other two take writes, and waits until it is back in every ISR.
fn restart_under_load(cluster: &mut Cluster, id: i32, producers: &[Producer]) {
    cluster[id].stop();
    await_writes(producers);
    // One of the other two must be the active controller before this node can stand again.
    cluster.controller();
    cluster.start(&[id]);
    cluster.await_replicated("t");
    cluster.await_replicated("__consumer_offsets");
}

/// Each node then leads one partition, so each build replicates to the other.
fn await_preferred_leaders(cluster: &Cluster) {
    let is_settled = |it: &PartitionInfo| it.leader == Some(it.replicas[0]) && it.isr.len() == 3;
    cluster.await_topic("the preferred leaders", "t", |all| all.iter().all(is_settled));
}

/// Each node forwards a metadata change to the controller, and an HTTP post to another node.
fn use_every_node(cluster: &Cluster, step: usize) {
    for id in cluster.ids() {
        let topic = format!("step-{step}-node-{id}");
        let mut request = create_request(&topic, 3, &[]);
        request.topics[0].replication_factor = 3;
        wait_until("the topic to be created", || {
            let code = cluster[id].client().call(&request).topics[0].error_code;
            matches!(to_result(code, ()), Ok(()) | Err(TopicAlreadyExists))
        });
        for partition in 0..3 {
            let path = format!("/topics/{topic}/partitions/{partition}");
            wait_until("the post to be stored", || {
                cluster[id].http().post(&path, &["Content-Type: text/plain"], "v").status == 200
            });
            let stored = cluster.leader_client(&topic, partition).values(&topic, partition);
            assert_eq!(stored.last().unwrap(), "v");
        }
    }
}

#[track_caller]
fn await_writes(producers: &[Producer]) {
    for producer in producers {
        let wanted = producer.progress.acknowledged.load(Relaxed) + RECORDS_PER_STEP;
        wait_until("more acknowledgements", || {
            assert!(!producer.thread.as_ref().unwrap().is_finished(), "a producer has failed");
            producer.progress.acknowledged.load(Relaxed) >= wanted
        });
    }
}

/// The record that belongs at `offset`. One in a hundred is large enough to bypass the journal.
fn value(partition: i32, offset: usize) -> Bytes {
    let padding = noise(offset as u64, if offset % 100 == 10 { 300_000 } else { 100 });
    [format!("{partition} {offset} ").as_bytes(), &padding].concat().into()
}

/// An idempotent producer of one partition of `t`, with `acks=all`, on a thread of its own. It
/// retries each record until a node acknowledges it, so record N must be stored at offset N.
struct Producer {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Progress {
    acknowledged: AtomicUsize,
    must_stop: AtomicBool,
}

impl Producer {
    fn start(cluster: &Cluster, partition: i32) -> Self {
        let progress = Arc::new(Progress::default());
        let (shared, producer_id) = (progress.clone(), cluster.client().new_producer_id());
        let addresses = cluster.ids().into_iter().map(|id| cluster[id].address()).collect();
        let mut sender = Sender { addresses, connection: None };
        let thread = std::thread::spawn(move || {
            while !shared.must_stop.load(Relaxed) {
                let offset = shared.acknowledged.load(Relaxed);
                let builder =
                    BatchBuilder::new(Codec::None).producer(producer_id, 0, offset as i32);
                let batch = batch_of(builder, &[value(partition, offset)]);
                let stored_at = wait_for("a leader", || sender.try_send(partition, batch.clone()));
                assert_eq!(stored_at, offset as i64, "the offset acknowledged in t-{partition}");
                shared.acknowledged.store(offset + 1, Relaxed);
            }
        });
        Self { progress, thread: Some(thread) }
    }

    /// Stops after the record that is in flight, and returns the number of acknowledged records.
    fn finish(mut self) -> usize {
        self.progress.must_stop.store(true, Relaxed);
        self.thread.take().unwrap().join().expect("a producer has failed");
        self.progress.acknowledged.load(Relaxed)
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.progress.must_stop.store(true, Relaxed);
    }
}

/// Finds a partition's leader by trying the nodes in turn.
struct Sender {
    /// The node in use comes first.
    addresses: Vec<String>,
    connection: Option<Connection>,
}

impl Sender {
    /// The acknowledged offset. After a lost connection or a retriable error, it returns `None` and
    /// moves on to the next node. Any other error fails the test.
    fn try_send(&mut self, partition: i32, batch: Bytes) -> Option<i64> {
        match self.send(partition, batch) {
            Some(Ok(offset)) => return Some(offset),
            Some(Err(error)) => assert!(error.is_retriable(), "t-{partition}: {error}"),
            None => {}
        }
        self.connection = None;
        self.addresses.rotate_left(1);
        None
    }

    /// `None` if the node cannot be reached, or closes the connection.
    fn send(&mut self, partition: i32, batch: Bytes) -> Option<ApiResult<i64>> {
        if self.connection.is_none() {
            let (dialer, address) = (Dialer::default(), &self.addresses[0]);
            self.connection = block_on(Connection::open(&dialer, address, WAIT_TIMEOUT)).ok();
        }
        let response = self.connection.as_ref()?.send(&produce_request("t", [(partition, batch)]));
        Some(produced(&block_on(response).ok()?)[0])
    }
}
