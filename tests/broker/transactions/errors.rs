//! Fenced producers and invalid requests, and the errors that they get.

use kafka_protocol::ResponseError::*;

use super::calls::*;
use crate::harness::*;

#[test]
fn fenced_producer_can_neither_write_nor_commit() {
    let mut broker = started(Broker::new());
    let mut zombie = Producer::new(&broker, "p");
    zombie.write("t", 0, "zombie");
    zombie.write_offset(7);
    let mut successor = Producer::new(&broker, "p");
    successor.write("t", 0, "heir");
    successor.write("t", 1, "heir");
    successor.add_group().unwrap();

    for _ in 0..2 {
        assert_eq!(zombie.send("t", 0, "v"), Err(InvalidProducerEpoch));
        assert_eq!(zombie.send("t", 1, "v"), Err(InvalidProducerEpoch));
        assert_eq!(zombie.send_offset(&zombie.offset_request(8)), Err(InvalidProducerEpoch));
        assert_eq!(
            (zombie.add("t", 1), zombie.add_group()),
            (Err(ProducerFenced), Err(ProducerFenced))
        );
        assert_eq!((zombie.end(true), zombie.init()), (Err(ProducerFenced), Err(ProducerFenced)));
        broker.crash_and_restart();
        (zombie.client, successor.client) = (broker.client(), broker.client());
    }
    successor.finish(true);
    assert_eq!(committed(&successor.client, "t", 0), ["heir"]);
    assert_eq!(group_offset(&successor.client, true), Ok(-1));
}

#[test]
fn write_outside_an_open_transaction_is_refused_and_hangs_nothing() {
    let broker = started(Broker::new());
    let mut producer = Producer::new(&broker, "p");
    assert_eq!(producer.send("t", 0, "early"), Err(InvalidTxnState));
    producer.write("t", 0, "v");
    assert_eq!(producer.send("t", 1, "never added"), Err(InvalidTxnState));
    assert_eq!(producer.send_offset(&producer.offset_request(1)), Err(InvalidTxnState));
    let request = producer.send_request("t", 0, "unsafe").with_acks(1);
    assert_eq!(produced(&producer.call(&request)), [Err(InvalidRequiredAcks)]);

    producer.finish(false);
    assert_eq!(producer.send("t", 0, "late"), Err(InvalidTxnState));
    let request = producer.send_request("t", 0, "nameless").with_transactional_id(None);
    assert_eq!(produced(&producer.call(&request)), [Err(TransactionalIdAuthorizationFailed)]);
    let client = broker.client();
    assert_eq!((stable_offset(&client, "t", 0), client.offset_at("t", 0, LATEST)), (2, Ok(2)));
    assert_eq!(client.offset_at("t", 1, LATEST), Ok(0));
}

#[test]
fn producer_that_renews_its_own_epoch_aborts_its_transaction_and_may_ask_twice() {
    let broker = started(Broker::new());
    let mut producer = Producer::new(&broker, "p");
    producer.write("t", 0, "given up");
    for _ in 0..2 {
        producer.epoch = 0;
        assert_eq!((producer.init(), producer.epoch), (Ok(()), 1));
    }
    producer.write("t", 0, "v");
    producer.finish(true);
    assert_eq!(committed(&producer.client, "t", 0), ["v"]);
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    let broker = started(Broker::new());
    for name in ["", &"x".repeat(1025)] {
        assert_eq!(Producer::uninitialized(broker.client(), name).init(), Err(InvalidRequest));
    }
    let mut producer = Producer::uninitialized(broker.client(), "p");
    for timeout_ms in [i32::MIN, 0, 900_001] {
        producer.timeout_ms = timeout_ms;
        assert_eq!(producer.init(), Err(InvalidTransactionTimeout));
    }
    assert_eq!(producer.end(true), Err(InvalidProducerIdMapping));
    let producer = Producer::new(&broker, "p");
    let topics = producer.call(&producer.add_request("t", &[0, 2])).results_by_topic_v3_and_below;
    let codes: Vec<_> =
        topics[0].results_by_partition.iter().map(|it| it.partition_error_code).collect();
    assert_eq!(codes, [OperationNotAttempted.code(), UnknownTopicOrPartition.code()]);
    assert_eq!(producer.add("__transaction_state", 0), Err(InvalidTopicException));
    assert_eq!(
        producer.client.produce("__transaction_state", 0, batch(&["v"])),
        Err(InvalidTopicException)
    );
    assert_eq!(producer.end(true), Err(InvalidTxnState));
}

#[test]
fn ids_are_refused_at_the_memory_limit_until_idle_ones_expire() {
    let mut broker = started(Broker::new().with("transaction.memory.max.bytes", 1 << 16));
    let mut producer = Producer::new(&broker, "idle");
    let name = |number| text(&format!("{number:01000}")).into();
    let mut other = Producer::uninitialized(broker.client(), "");
    let error = (0..100).find_map(|number| {
        (other.name, other.id) = (name(number), -1);
        other.init().err()
    });
    assert_eq!(error, Some(PolicyViolation));
    assert_mentions(&broker.log(), &["transaction.memory.max.bytes"]);
    let mut fill = |number| {
        other.name = text(&format!("{number}")).into();
        other.id = -1;
        other.init().is_err()
    };
    assert!((0..100).any(&mut fill));
    // More partitions than would fit into the room that the smallest id leaves.
    producer.client.create_topic("wide", 20, &[]);
    for partition in 0..20 {
        producer.write("wide", partition, "v");
    }
    producer.finish(true);

    broker.set("transactional.id.expiration.ms", 1);
    broker.crash_and_restart();
    (producer.client, other.client) = (broker.client(), broker.client());
    wait_until("the expiry", || producer.describe().err() == Some(TransactionalIdNotFound));
    assert_eq!(producer.add("t", 0), Err(InvalidProducerIdMapping));
    wait_until("room", || other.init().is_ok());
}
