//! Idempotent producers for which a log has no state: the order of their batches, and the limit on
//! their number.

use bytes::Bytes;
use flushline_records::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError::*;
use serde_json::json;

use crate::clients::interop::{LIBRARIES, Python};
use crate::harness::*;

fn numbered(id: i64, sequence: i32) -> Bytes {
    batch_of(BatchBuilder::new(Codec::None).producer(id, 0, sequence), &[sequence.to_string()])
}

#[test]
fn second_batch_that_reaches_a_new_log_first_is_stored_after_the_first() {
    let broker = Broker::new().started();
    let client = broker.client();
    let ids = [(); 2].map(|()| client.new_producer_id());
    client.create_topic("t", 1, &[]);
    for id in ids {
        let send = |sequence| client.produce("t", 0, numbered(id, sequence)).map(drop);
        assert_eq!([1, 1].map(send), [Err(NotLeaderOrFollower); 2]);
        assert_eq!([0, 1].map(send), [Ok(()); 2]);
    }
    assert_eq!(client.values("t", 0), ["0", "1", "0", "1"]);
}

#[test]
fn follower_that_becomes_leader_stores_a_new_producers_batches_in_order() {
    let mut cluster = Cluster::new(3).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    cluster.await_isr("t", 0, &[1, 2, 3]);
    let [known, new] = [(); 2].map(|()| cluster.client().new_producer_id());
    let send = |cluster: &Cluster, id, sequence| {
        wait_for("a leader", || {
            match cluster.leader_client("t", 0).produce("t", 0, numbered(id, sequence)) {
                Err(NotLeaderOrFollower | NotEnoughReplicas) => None,
                answer => Some(answer),
            }
        })
    };
    assert_eq!(send(&cluster, known, 0), Ok(0));
    cluster[1].stop();
    cluster.await_isr("t", 0, &[2, 3]);
    assert_eq!(send(&cluster, known, 1), Ok(1));
    assert!(cluster.leader_client("t", 0).produce("t", 0, numbered(new, 1)).is_err());
    assert_eq!([0, 1].map(|sequence| send(&cluster, new, sequence)), [Ok(2), Ok(3)]);
}

#[test]
fn producer_that_resumes_in_a_recreated_topic_is_stored_from_its_oldest_batch() {
    let broker = Broker::new().started();
    let client = broker.client();
    let id = client.new_producer_id();
    let send = |sequence| client.produce("t", 0, numbered(id, sequence));
    client.create_topic("t", 1, &[]);
    send(0).unwrap();
    client.delete_topic("t").unwrap();
    client.create_topic("t", 1, &[]);
    // The first of these has overtaken sequence 1.
    assert_eq!([2, 3, 1, 2, 3].map(send), [Err(NotLeaderOrFollower); 5]);
    assert_eq!(wait_for("the log to take the oldest", || send(1).ok()), 0);
    assert_eq!([2, 3].map(send), [Ok(1), Ok(2)]);
}

#[test]
#[ignore = "needs the Python clients"]
fn stock_producers_carry_on_after_expiry_retention_a_recreated_topic_and_a_lost_window() {
    for library in LIBRARIES {
        let broker = Broker::new().with("producer.id.expiration.check.interval.ms", 10);
        let mut broker = broker.with("log.retention.check.interval.ms", 10).started();
        broker.client().create_topic("t", 1, &[]);
        let mut python = Python::start(library, &broker);
        let mut write = |value: &str| {
            let records = [json!({"key": null, "payload": value, "headers": []})];
            python.ask(
                &json!({"topic": "t", "codec": "none", "idempotent": true, "records": records}),
            )
        };
        assert_eq!(write("first"), [0], "{library}");

        broker.client().configure("t", &[("retention.ms", "1")]);
        wait_until("retention", || broker.client().offset_at("t", 0, EARLIEST) == Ok(1));
        assert_eq!(write("after retention"), [1], "{library}");

        broker.client().delete_topic("t").unwrap();
        broker.client().create_topic("t", 1, &[("flush.ms", "3600000")]);
        broker.client().await_pending_commits();
        assert_eq!(write("in a new topic"), [0], "{library}");

        broker.crash_and_restart();
        assert_eq!(write("after a lost window"), [0], "{library}");

        broker.stop();
        broker.set("producer.id.expiration.ms", 1);
        broker.start();
        wait_until("expiry", || remembered(&broker.client()) == 0);
        assert_eq!(write("after expiry"), [1], "{library}");
        assert_eq!(broker.client().values("t", 0), ["after a lost window", "after expiry"]);
    }
}

/// How many producers partition 0 of topic `t` knows.
fn remembered(client: &Client) -> usize {
    use kafka_protocol::messages::DescribeProducersRequest;
    use kafka_protocol::messages::describe_producers_request::TopicRequest;

    let topic = TopicRequest::default().with_name(text("t").into()).with_partition_indexes(vec![0]);
    let response = client.call(&DescribeProducersRequest::default().with_topics(vec![topic]));
    let partition = &response.topics[0].partitions[0];
    assert_eq!(partition.error_code, 0);
    partition.active_producers.len()
}

#[test]
fn new_producers_are_refused_at_the_limit_and_no_retry_is_stored_twice() {
    let mut broker = Broker::new().with("producer.id.max.count", 40).started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let first_batches = |client: &Client| -> Vec<_> {
        (0..50).map(|id| client.produce("t", 0, numbered(id, 0))).collect()
    };
    let expected: Vec<_> = (0..40).map(Ok).chain([Err(PolicyViolation); 10]).collect();
    assert_eq!(first_batches(&client), expected);
    wait_until("a warning", || broker.log().contains("raise producer.id.max.count"));
    assert_eq!(first_batches(&client), expected);
    broker.crash_and_restart();
    assert_eq!(first_batches(&broker.client()), expected);
    assert_eq!(broker.client().produce("t", 0, numbered(0, 1)), Ok(40));

    broker.set("producer.id.expiration.ms", 1);
    broker.crash_and_restart();
    let client = broker.client();
    wait_until("expiry to make room", || client.produce("t", 0, numbered(49, 0)).is_ok());
}

#[test]
fn one_partition_remembers_more_than_a_hundred_thousand_producers() {
    let broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    for first in (0..101_000).step_by(1000) {
        let request = produce_request("t", (first..first + 1000).map(|id| (0, numbered(id, 0))));
        assert!(produced(&client.call(&request)).iter().all(Result::is_ok));
    }
    assert_eq!(client.produce("t", 0, numbered(0, 0)), Ok(0));
}

#[test]
fn follower_takes_and_remembers_more_producers_than_its_own_limit() {
    let mut cluster = Cluster::new(3);
    for node in 2..=3 {
        cluster[node].set("producer.id.max.count", 1);
    }
    let mut cluster = cluster.started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    cluster.await_isr("t", 0, &[1, 2, 3]);
    let assert_stored_once = |cluster: &Cluster| {
        let client = cluster.leader_client("t", 0);
        for id in 0..40 {
            assert_eq!(wait_for("a leader", || client.produce("t", 0, numbered(id, 0)).ok()), id);
        }
    };
    assert_stored_once(&cluster);
    cluster[1].stop();
    cluster.await_isr("t", 0, &[2, 3]);
    let client = cluster.leader_client("t", 0);
    let mut ids = 40..;
    wait_until("the limit", || {
        client.produce("t", 0, numbered(ids.next().unwrap(), 0)) == Err(PolicyViolation)
    });
    assert_stored_once(&cluster);
}

#[test]
fn batch_after_one_that_a_former_leader_refused_gets_a_retriable_error() {
    let mut broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[]);
    let id = broker.client().new_producer_id();
    assert_eq!(broker.client().produce("t", 0, numbered(id, 0)), Ok(0));
    broker.crash_and_restart();
    let client = broker.client();
    let send = |sequence| client.produce("t", 0, numbered(id, sequence));
    assert_eq!([2, 3].map(send), [Err(NotLeaderOrFollower); 2]);
    assert_eq!([1, 2, 3].map(send), [Ok(1), Ok(2), Ok(3)]);
    // A real gap begins two attempts.
    assert_eq!([9, 9].map(send)[0], Err(NotLeaderOrFollower));
    wait_until("the gap to be final", || send(9) == Err(OutOfOrderSequenceNumber));
}
