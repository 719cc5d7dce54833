//! Transactions that an operator aborts, with WriteTxnMarkers.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;

use super::calls::*;
use crate::harness::*;

const STATE: &str = "__transaction_state";

/// For partition 0 of the topic.
pub(crate) fn abort_request(
    topic: &str,
    (producer_id, epoch): (i64, i16),
    coordinator_epoch: i32,
) -> WriteTxnMarkersRequest {
    let topic = WritableTxnMarkerTopic::default().with_name(text(topic).into());
    let marker = WritableTxnMarker::default()
        .with_producer_id(producer_id.into())
        .with_producer_epoch(epoch)
        .with_coordinator_epoch(coordinator_epoch)
        .with_topics(vec![topic.with_partition_indexes(vec![0])]);
    WriteTxnMarkersRequest::default().with_markers(vec![marker])
}

fn outcome(response: &WriteTxnMarkersResponse) -> ApiResult<()> {
    to_result(response.markers[0].topics[0].partitions[0].error_code, ())
}

/// The request for each transaction that is open in partition 0, made as Kafka's script makes it.
fn aborts_of_open(client: &Client, topic: &str) -> ApiResult<Vec<WriteTxnMarkersRequest>> {
    let asked = TopicRequest::default().with_name(text(topic).into());
    let asked = vec![asked.with_partition_indexes(vec![0])];
    let mut response = client.call(&DescribeProducersRequest::default().with_topics(asked));
    let found = response.topics.remove(0).partitions.remove(0);
    let open = found.active_producers.iter().filter(|it| it.current_txn_start_offset >= 0);
    let requests = open.map(|it| {
        let producer = (it.producer_id.0, it.producer_epoch as i16);
        abort_request(topic, producer, it.coordinator_epoch.max(0))
    });
    to_result(found.error_code, requests.collect())
}

#[track_caller]
fn abort_the_open_one(client: &Client, topic: &str) -> ApiResult<()> {
    let [request] = &aborts_of_open(client, topic).unwrap()[..] else { panic!("not one is open") };
    outcome(&client.call(request))
}

pub(crate) fn exercise(client: Client, version: i16) {
    let name = &format!("aborted-{version}");
    client.create_topic(name, 1, &[]);
    let mut producer = Producer::uninitialized(client, name);
    producer.init().unwrap();
    producer.write(name, 0, "v");
    let request = abort_request(name, (producer.id, producer.epoch), 0);
    assert_eq!(outcome(&producer.client.call_version(version, &request)), Ok(()));
    assert_eq!(aborts_of_open(&producer.client, name), Ok(Vec::new()));
}

#[test]
fn abort_in_one_partition_aborts_a_live_transaction_in_all_and_fences_its_producer() {
    let broker = started(Broker::new());
    let (client, mut producer) = (broker.client(), Producer::new(&broker, "p"));
    for partition in 0..2 {
        producer.write("t", partition, "kept");
    }
    producer.finish(true);
    for partition in 0..2 {
        producer.write("t", partition, "aborted");
    }
    producer.write_offset(7);

    assert_eq!(abort_the_open_one(&client, "t"), Ok(()));
    assert_eq!(producer.end(true), Err(ProducerFenced));
    let mut successor = Producer::new(&broker, "p");
    for partition in 0..2 {
        successor.write("t", partition, "next");
    }
    successor.finish(true);
    for at in 0..2 {
        assert_eq!(committed(&client, "t", at), ["kept", "next"]);
    }
    assert_eq!(group_offset(&client, true), Ok(-1));
}

#[test]
fn abort_that_names_two_partitions_of_a_transaction_succeeds_for_both() {
    let broker = started(Broker::new());
    let mut producer = Producer::new(&broker, "p");
    for partition in 0..2 {
        producer.write("t", partition, "aborted");
    }
    let mut request = abort_request("t", (producer.id, producer.epoch), 0);
    request.markers[0].topics[0].partition_indexes.push(1);
    let response = broker.client().call(&request);
    let codes = response.markers[0].topics[0].partitions.iter().map(|it| it.error_code);
    assert_eq!(Vec::from_iter(codes), [0, 0]);
}

#[test]
fn abort_that_a_commit_overtakes_leaves_the_next_transaction_alone() {
    let broker = started(Broker::new());
    let (client, mut producer) = (broker.client(), Producer::new(&broker, "p"));
    producer.write("t", 0, "first");
    let mut request = aborts_of_open(&client, "t").unwrap().remove(0);
    // Aborts of other producers come first, and hold the request up.
    for number in 0..20 {
        let mut other = Producer::new(&broker, &format!("other-{number}"));
        other.write("t", 1, "aborted");
        let mut marker = abort_request("t", (other.id, other.epoch), 0).markers.remove(0);
        marker.topics[0].partition_indexes = vec![1];
        request.markers.insert(0, marker);
    }
    std::thread::scope(|scope| {
        let aborting = scope.spawn(|| broker.client().call(&request));
        wait_until("the first abort", || broker.log().contains("aborted the transaction of"));
        let is_committed = producer.end(true).is_ok();
        if is_committed {
            producer.write("t", 0, "second");
        }
        let code = aborting.join().unwrap().markers[20].topics[0].partitions[0].error_code;
        assert_eq!(code == 0, !is_committed);
        assert_eq!(producer.end(true).is_ok(), is_committed);
    });
}

#[test]
fn marker_that_commits_or_is_out_of_date_is_refused_and_harms_nothing() {
    let broker = started(Broker::new());
    let client = broker.client();
    Producer::new(&broker, "p");
    let mut producer = Producer::new(&broker, "p");
    let (id, epoch) = (producer.id, producer.epoch);
    let send = |request: &WriteTxnMarkersRequest| outcome(&client.call(request));
    producer.write("t", 0, "first");
    let of_first = aborts_of_open(&client, "t").unwrap().remove(0);
    producer.finish(true);
    assert_eq!(send(&abort_request("t", (id, epoch), 1)), Err(InvalidTxnState));

    producer.write("t", 0, "second");
    assert_eq!(send(&of_first), Err(TransactionCoordinatorFenced));
    assert_eq!(send(&abort_request("t", (id, epoch - 1), 1)), Err(InvalidProducerEpoch));
    assert_eq!(send(&abort_request("absent", (id, epoch), 1)), Err(UnknownTopicOrPartition));
    for stranger in [id + 1, -1] {
        assert_eq!(send(&abort_request("t", (stranger, epoch), 1)), Err(InvalidTxnState));
    }
    let mut commit = abort_request("t", (id, epoch), 1);
    commit.markers[0].transaction_result = true;
    assert_eq!(send(&commit), Err(InvalidRequest));
    assert_eq!(committed(&client, "t", 0), ["first"]);
    producer.finish(true);
    assert_eq!(committed(&client, "t", 0), ["first", "second"]);
}

/// Three nodes, and a topic `t` whose replicas are on nodes 1 and 2. A transaction has written `v`
/// there and was committed, and an unclean election has then lost its marker. Node 1 is down.
pub(crate) fn with_lost_marker(cluster: Cluster) -> (Cluster, Producer) {
    let mut cluster = cluster.with("transaction.state.log.num.partitions", 3).started();
    let lax = [("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")];
    cluster.create_topic_on("t", &[&[1, 2]], &lax);
    let find = FindCoordinatorRequest::default().with_key(text("p")).with_key_type(1);
    cluster.client().call_version(3, &find);
    cluster.await_replicated(STATE);
    let mut producer = Producer::uninitialized(coordinator(&cluster), "p");
    producer.init().unwrap();
    producer.add("t", 0).unwrap();
    producer.client = cluster.leader_client("t", 0);
    producer.send("t", 0, "v").unwrap();
    wait_until("the follower to know of the transaction", || {
        aborts_of_open(&cluster[2].client(), "t").is_ok_and(|open| open.len() == 1)
    });
    assert_eq!(aborts_of_open(&cluster[3].client(), "t"), Err(NotLeaderOrFollower));

    cluster[2].stop();
    cluster.await_isr("t", 0, &[1]);
    producer.client = coordinator(&cluster);
    producer.finish(true);

    cluster[1].stop();
    cluster.start(&[2]);
    cluster.await_topic("nodes 2 and 3 to be in sync", STATE, |all| {
        all.iter().all(|it| it.isr == [2, 3])
    });
    cluster.leader_client("t", 0).produce("t", 0, batch(&["behind"])).unwrap();
    assert!(committed(&cluster[2].client(), "t", 0).is_empty());
    producer.client = coordinator(&cluster);
    (cluster, producer)
}

/// A client of the coordinator of the id `p`, which Java hashes to 112.
fn coordinator(cluster: &Cluster) -> Client {
    cluster.leader_client(STATE, 112 % 3)
}

#[track_caller]
fn await_committed(cluster: &Cluster, values: &[&str]) {
    wait_until("the records to be stable", || committed(&cluster[2].client(), "t", 0) == values);
}

#[test]
fn abort_of_a_transaction_that_is_known_to_be_committed_restores_its_marker() {
    let (cluster, producer) = with_lost_marker(Cluster::new(3));
    assert_eq!(abort_the_open_one(&cluster[2].client(), "t"), Err(InvalidTxnState));
    await_committed(&cluster, &["v", "behind"]);
    assert_eq!(producer.end(true), Ok(()));
}

#[test]
fn hanging_transaction_whose_decision_is_forgotten_is_aborted_and_the_next_one_commits() {
    let (cluster, mut producer) = with_lost_marker(Cluster::new(3));
    producer.init().unwrap();
    assert_eq!(abort_the_open_one(&cluster[2].client(), "t"), Ok(()));
    await_committed(&cluster, &["behind"]);
    assert_eq!(producer.add("t", 0), Err(ProducerFenced));

    let mut successor = Producer::uninitialized(coordinator(&cluster), "p");
    successor.init().unwrap();
    successor.add("t", 0).unwrap();
    successor.client = cluster[2].client();
    successor.send("t", 0, "next").unwrap();
    successor.client = coordinator(&cluster);
    successor.finish(true);
    await_committed(&cluster, &["behind", "next"]);
}

#[test]
fn hanging_transaction_of_an_expired_id_is_aborted() {
    let (mut cluster, mut producer) = with_lost_marker(Cluster::new(3));
    cluster.set("transactional.id.expiration.ms", 1);
    for id in [2, 3] {
        cluster[id].stop();
    }
    cluster.start(&[2, 3]);
    wait_until("the id to expire", || {
        producer.client = coordinator(&cluster);
        producer.describe() == Err(TransactionalIdNotFound)
    });
    assert_eq!(abort_the_open_one(&cluster.leader_client("t", 0), "t"), Ok(()));
    await_committed(&cluster, &["behind"]);
}
