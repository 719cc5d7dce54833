//! Several brokers as one cluster.

mod chaos;
mod clocks;
mod cut_off;
mod failing_disks;
mod failover;
mod fetching;
mod isr;
mod large_metadata;
mod lost_writes;
mod membership;
mod migration;
mod new_topics;
mod quorum_recovery;
mod replica_repair;
mod stock_clients;
mod traffic;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FindCoordinatorRequest;

use crate::groups::calls::GroupClient;
use crate::harness::*;

/// Three nodes, not started yet, whose groups form at once in a small offsets topic.
pub(crate) fn three_nodes() -> Cluster {
    with_quick_groups(Cluster::new(3))
}

fn with_quick_groups(cluster: Cluster) -> Cluster {
    cluster.with("group.initial.rebalance.delay.ms", 0).with("offsets.topic.num.partitions", 3)
}

/// Turns the session and replica lag timeouts off, so that a paused or slow node stays in the ISR.
/// A killed node is still fenced at once.
fn without_timeouts(cluster: Cluster) -> Cluster {
    cluster
        .with("broker.session.timeout.ms", FOREVER_MS)
        .with("replica.lag.time.max.ms", FOREVER_MS)
}

/// Runs `change` on nodes 2 and 3 while node 1 is paused. Leaves node 1 running alone, with
/// metadata that lacks the change.
fn unknown_to_node_1<T>(cluster: &mut Cluster, change: impl FnOnce(&Cluster) -> T) -> T {
    // The restart closes the connections to node 1, and a new connection to a paused node gets no
    // further than its handshake.
    for id in [2, 3] {
        cluster[id].kill();
    }
    cluster[1].pause();
    cluster.start(&[2, 3]);
    let outcome = change(cluster);
    for id in [2, 3] {
        cluster[id].kill();
    }
    cluster[1].resume();
    outcome
}

/// The coordinator of `group`, if that node is live.
fn coordinator(cluster: &Cluster, group: &str) -> Option<i32> {
    let request = FindCoordinatorRequest::default().with_key(text(group));
    let found = cluster.client().call_version(3, &request);
    to_result(found.error_code, found.node_id.0).ok().filter(|&id| cluster[id].is_live())
}

/// Calls the group's coordinator, and retries for as long as the error is retriable.
#[track_caller]
pub(crate) fn with_group<T>(
    cluster: &Cluster,
    group: &str,
    call: impl Fn(&mut GroupClient) -> ApiResult<T>,
) -> T {
    wait_for("the group's coordinator", || {
        let client = cluster[coordinator(cluster, group)?].client();
        match call(&mut GroupClient::new(&client, group)) {
            Err(error) if error.is_retriable() => None,
            outcome => Some(outcome.unwrap()),
        }
    })
}

/// A line for each batch of a stopped broker's partition: its offsets, size, epoch, producer and
/// time. These are the same on every replica.
fn stored_batches(broker: &Broker, partition: &str) -> Vec<String> {
    let mut command = flushline();
    command.arg("inspect").arg(broker.data_dir()).args(["batches", "--partition", partition]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = str::from_utf8(&output.stdout).unwrap().lines().skip(1);
    lines.map(|line| Vec::from_iter(line.split('\t').take(10)).join(" ")).collect()
}

/// Waits for a full ISR, kills all nodes, and asserts that the replicas of each partition are
/// equal.
#[track_caller]
pub(crate) fn assert_replicas_agree(cluster: &mut Cluster, topic: &str, partitions: i32) {
    let infos = cluster.await_replicated(topic);
    for id in cluster.live_nodes() {
        cluster[id].kill();
    }
    for (partition, info) in (0..partitions).zip(infos) {
        let name = format!("{topic}-{partition}");
        let copies = info.replicas.iter().map(|&id| stored_batches(&cluster[id], &name));
        let copies: Vec<_> = copies.collect();
        assert!(!copies[0].is_empty(), "{name} is empty");
        assert!(copies.iter().all(|copy| *copy == copies[0]), "the replicas of {name} differ");
    }
}

/// Appends to partition 0, once its leader takes writes.
#[track_caller]
fn produce(cluster: &Cluster, topic: &str, batch: Bytes) -> i64 {
    wait_for("a leader that takes writes", || {
        match cluster.leader_client(topic, 0).produce(topic, 0, batch.clone()) {
            Err(NotEnoughReplicas | NotEnoughReplicasAfterAppend | NotLeaderOrFollower) => None,
            outcome => Some(outcome.unwrap()),
        }
    })
}
