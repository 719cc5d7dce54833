//! Transactions whose coordinator or partitions move to another node.

use kafka_protocol::ResponseError::*;

use super::calls::*;
use crate::harness::*;

const STATE: &str = "__transaction_state";
const OFFSETS: &str = "__consumer_offsets";

/// With a producer whose transaction is open in partition 0 of `t`, and holds offset 1.
fn with_open_transaction(cluster: Cluster, settings: &[(&str, &str)]) -> (Cluster, Producer) {
    let cluster = cluster.with("offsets.topic.num.partitions", 1);
    let cluster = cluster.with("transaction.state.log.num.partitions", 1).started();
    cluster.create_topic("t", 1, 3, settings);
    let request = kafka_protocol::messages::FindCoordinatorRequest::default().with_key(text("p"));
    for kind in 0..2 {
        cluster.client().call_version(3, &request.clone().with_key_type(kind));
    }
    let mut producer = Producer::uninitialized(cluster.leader_client(STATE, 0), "p");
    producer.init().unwrap();
    write(&cluster, &mut producer, "first");
    producer.add_group().unwrap();
    producer.client = cluster.leader_client(OFFSETS, 0);
    producer.send_offset(&producer.offset_request(1)).unwrap();
    (cluster, producer)
}

/// Writes a record to `t`, and leaves the producer connected to its coordinator.
fn write(cluster: &Cluster, producer: &mut Producer, value: &str) {
    producer.client = cluster.leader_client(STATE, 0);
    producer.add("t", 0).unwrap();
    let coordinator = std::mem::replace(&mut producer.client, cluster.leader_client("t", 0));
    producer.send("t", 0, value).unwrap();
    producer.client = coordinator;
}

#[test]
fn transactions_outlive_each_node_and_every_replica_knows_how_they_ended() {
    let (mut cluster, mut producer) =
        with_open_transaction(Cluster::new(3), &[("flush.ms", FOREVER_MS)]);
    let mut due = vec!["first"];
    for (victim, commits) in [(STATE, true), (OFFSETS, false), ("t", true), ("t", false)] {
        for topic in [STATE, OFFSETS, "t"] {
            cluster.await_replicated(topic);
        }
        write(&cluster, &mut producer, "before");
        assert_eq!(cluster.metric("unsynced_records"), 0.0);
        let victim = cluster.leader(victim, 0);
        cluster[victim].kill();
        write(&cluster, &mut producer, "after");
        let shown = committed(&cluster.leader_client("t", 0), "t", 0);
        assert_eq!(shown, if due.len() > 1 { &due[..] } else { &[] });

        producer.finish(commits);
        due.extend(["before", "after"].iter().filter(|_| commits));
        assert_eq!(committed(&cluster.leader_client("t", 0), "t", 0), due);
        assert_eq!(group_offset(&cluster.leader_client(OFFSETS, 0), true), Ok(1));
        cluster.start(&[victim]);
    }
}

#[test]
fn commit_that_lacks_a_marker_is_completed_by_the_next_coordinator() {
    let (mut cluster, mut producer) = with_open_transaction(Cluster::new(3), &[]);
    let coordinator = cluster.leader(STATE, 0);
    let host = coordinator % 3 + 1;
    cluster.create_topic_on("lone", &[&[host]], &[]);
    producer.client = cluster[coordinator].client();
    producer.add("lone", 0).unwrap();
    producer.client = cluster[host].client();
    producer.send("lone", 0, "v").unwrap();

    cluster[host].stop();
    producer.client = cluster.leader_client(STATE, 0);
    producer.end(true).unwrap();
    assert_eq!(&*producer.describe().unwrap().transaction_state, "PrepareCommit");
    assert_eq!(producer.end(false), Err(InvalidTxnState));
    cluster[coordinator].kill();
    cluster.start(&[host, coordinator]);
    wait_until("the marker", || committed(&cluster.leader_client("lone", 0), "lone", 0) == ["v"]);
}

#[test]
fn coordinator_that_has_been_replaced_confirms_no_commit_and_gives_no_stable_offset() {
    let (mut cluster, mut producer) = with_open_transaction(Cluster::new(3), &[]);
    for topic in [STATE, OFFSETS] {
        for topic in [STATE, OFFSETS, "t"] {
            cluster.await_replicated(topic);
        }
        producer.client = cluster.leader_client(STATE, 0);
        producer.finish(true);
        let old = cluster.leader(topic, 0);
        let stale = cluster[old].client();
        cluster[old].pause();
        write(&cluster, &mut producer, "open");
        producer.add_group().unwrap();
        producer.client = cluster.leader_client(OFFSETS, 0);
        producer.send_offset(&producer.offset_request(2)).unwrap();

        // The old coordinator reads these requests before it learns that it has been replaced.
        let commit = stale.connection.send(&producer.end_request(true));
        let offset = stale.connection.send_version(7, &group_offset_request(true));
        cluster[old].resume();
        let commit = to_result(block_on(commit).unwrap().error_code, ());
        for outcome in [commit, found_offset(&block_on(offset).unwrap()).map(drop)] {
            assert!(
                matches!(outcome, Err(NotCoordinator | CoordinatorNotAvailable)),
                "{outcome:?}"
            );
        }
    }
}

#[test]
fn coordinator_whose_log_takes_no_writes_gives_a_stable_offset_only_on_the_word_of_the_quorum() {
    let cluster = Cluster::new(3).with("broker.session.timeout.ms", FOREVER_MS);
    let (mut cluster, mut producer) = with_open_transaction(cluster, &[]);
    producer.client = cluster.leader_client(STATE, 0);
    producer.finish(true);
    cluster.await_replicated(OFFSETS);
    let coordinator = cluster.leader(OFFSETS, 0);
    let client = cluster[coordinator].client();
    client.configure(OFFSETS, &[("min.insync.replicas", "3")]);
    let others = Vec::from_iter(cluster.ids().into_iter().filter(|&id| id != coordinator));

    cluster[others[0]].kill();
    wait_until("too few in sync", || {
        cluster.partition_infos_at(coordinator, OFFSETS)[0].isr.len() == 2
    });
    assert_eq!(group_offset(&client, true), Ok(1));
    cluster[others[1]].kill();
    let offset = found_offset(&client.call_version(7, &group_offset_request(true)));
    assert!(offset.is_err_and(|error| error.is_retriable()), "{offset:?}");
}
