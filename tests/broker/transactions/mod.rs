//! Transactions from outside.

pub(crate) mod aborts;
pub(crate) mod calls;
mod errors;
mod failover;
mod job;
mod offsets;
mod stock_clients;

use calls::*;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::*;
use serde_json::Value;

use crate::harness::*;

pub(crate) const APIS: [ApiKey; 8] = [
    ApiKey::InitProducerId,
    ApiKey::AddPartitionsToTxn,
    ApiKey::AddOffsetsToTxn,
    ApiKey::TxnOffsetCommit,
    ApiKey::EndTxn,
    ApiKey::DescribeProducers,
    ApiKey::DescribeTransactions,
    ApiKey::ListTransactions,
];

/// The whole life of a transaction, with one API held to `version`. Topic `t` has to exist.
pub(crate) fn exercise(client: Client, key: ApiKey, version: i16) {
    let name = &format!("{key:?}-{version}");
    client.create_topic(name, 1, &[]);
    let mut producer = Producer::uninitialized(client, name);
    producer.pinned = Some((key, version));
    let idempotent = producer.call(&InitProducerIdRequest::default().with_transactional_id(None));
    assert!(idempotent.error_code == 0 && idempotent.producer_id.0 >= 0);
    let find = FindCoordinatorRequest::default().with_key(text(name)).with_key_type(1);
    assert_eq!(producer.client.call_version(3, &find).error_code, 0);
    assert_eq!(producer.describe().unwrap_err(), TransactionalIdNotFound);
    producer.init().unwrap();
    producer.write(name, 0, "v");
    producer.write_offset(producer.id);

    let state = producer.describe().unwrap();
    assert_eq!((&*state.transaction_state, state.producer_id.0), ("Ongoing", producer.id));
    let topics: Vec<_> = state.topics.iter().map(|topic| topic.topic.as_str()).collect();
    assert_eq!(topics, [name, "__consumer_offsets"]);
    assert_eq!(listed(&producer, &["Ongoing"], -1), [name.as_str()]);
    assert_eq!(open_from(&producer, name), 0);

    producer.finish(true);
    assert_eq!((producer.end(false), open_from(&producer, name)), (Err(InvalidTxnState), -1));
    assert_eq!(&*producer.describe().unwrap().transaction_state, "CompleteCommit");
    assert!(listed(&producer, &["Ongoing"], -1).is_empty());
    assert_eq!(committed(&producer.client, name, 0), ["v"]);
    assert_eq!(group_offset(&producer.client, true), Ok(producer.id));
}

fn listed(asker: &Producer, states: &[&str], age_ms: i64) -> Vec<String> {
    let request = ListTransactionsRequest::default()
        .with_state_filters(states.iter().map(|state| text(state)).collect())
        .with_duration_filter(age_ms);
    let states = with_retries(|| {
        let response = asker.call(&request);
        to_result(response.error_code, response.transaction_states)
    });
    states.unwrap().iter().map(|it| it.transactional_id.to_string()).collect()
}

fn open_from(producer: &Producer, topic: &str) -> i64 {
    let topic = TopicRequest::default().with_name(text(topic).into());
    let request = DescribeProducersRequest::default();
    let response = producer.call(&request.with_topics(vec![topic.with_partition_indexes(vec![0])]));
    let [only] = &response.topics[0].partitions[0].active_producers[..] else { panic!() };
    assert_eq!((only.producer_id.0, only.last_sequence), (producer.id, 0));
    only.current_txn_start_offset
}

/// What each way of reading partition 0 of `t` shows at an isolation level, which must agree.
#[track_caller]
fn shown(broker: &Broker, level: &str) -> Vec<String> {
    let mut command = flushline();
    command.args(["consume", "--bootstrap-server", &broker.address(), "--topic", "t"]);
    command.args(["--partition", "0", "--from-beginning", "-e", "--isolation-level", level]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let lines: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().map(String::from).collect();

    let page = broker.http().get(&format!("/topics/t/partitions/0/records?isolation={level}")).ok();
    let values = page["records"].as_array().unwrap().iter().map(|record| record["value"].clone());
    assert_eq!(Value::from_iter(values), Value::from(lines.clone()));
    assert_eq!(page["next_offset"], page["end_offset"]);
    if level == "read_committed" {
        assert_eq!(committed(&broker.client(), "t", 0), lines);
    }
    lines
}

#[test]
fn aborted_and_open_transactions_are_hidden_from_readers_of_committed_records() {
    let mut broker = started(Broker::new());
    let (mut first, mut second) =
        (Producer::new(&broker, "first"), Producer::new(&broker, "second"));
    first.write("t", 0, "aborted");
    second.write("t", 0, "committed");
    first.finish(false);
    first.write("t", 0, "open");
    second.finish(true);
    broker.client().produce("t", 0, batch(&["plain"])).unwrap();

    for _ in 0..2 {
        assert_eq!(shown(&broker, "read_committed"), ["committed"]);
        assert_eq!(shown(&broker, "read_uncommitted"), ["aborted", "committed", "open", "plain"]);
        let client = broker.client();
        assert_eq!((stable_offset(&client, "t", 0), client.offset_at("t", 0, LATEST)), (3, Ok(6)));
        broker.crash_and_restart();
    }
    first.client = broker.client();
    first.finish(true);
    assert_eq!(shown(&broker, "read_committed"), ["committed", "open", "plain"]);
    broker.http().get("/topics/t/partitions/0/records?isolation=x").fails(400, &["read_committed"]);
}

#[test]
fn timed_out_transaction_unblocks_a_waiting_reader_and_fences_its_producer() {
    let broker = started(Broker::new());
    let mut producer = Producer::uninitialized(broker.client(), "slow");
    producer.timeout_ms = 3000;
    producer.init().unwrap();
    producer.write("t", 0, "late");
    let client = broker.client();
    client.produce("t", 0, batch(&["behind"])).unwrap();

    let request = fetch_request("t", 0, 0).with_isolation_level(1).with_min_bytes(1);
    assert_eq!(committed_in(client.call(&request.with_max_wait_ms(300_000))), ["behind"]);
    assert_eq!(producer.send("t", 0, "later"), Err(InvalidProducerEpoch));
    assert_eq!(producer.end(true), Err(ProducerFenced));
}

#[test]
fn reader_that_waits_at_an_open_transaction_is_not_woken_by_records_behind_it() {
    let broker = started(Broker::new());
    let (mut producer, reader) = (Producer::new(&broker, "p"), broker.client());
    producer.write("t", 0, "first");
    let request = fetch_request("t", 0, 0).with_isolation_level(1).with_min_bytes(1);
    let waiting = reader.connection.send(&request.with_max_wait_ms(300_000));
    for _ in 0..10 {
        producer.client.produce("t", 0, batch(&["behind"])).unwrap();
    }
    producer.finish(true);
    assert_eq!(committed_in(block_on(waiting).unwrap()).len(), 11);
}

#[test]
fn no_flush_window_applies_to_a_transaction() {
    let mut broker = started(Broker::new().with("log.flush.interval.ms", FOREVER_MS));
    let mut producer = Producer::new(&broker, "p");
    for partition in 0..2 {
        producer.write("t", partition, "kept");
        assert_eq!(broker.metric("unsynced_records"), 0.0);
    }
    producer.finish(true);
    producer.client.produce("t", 0, batch(&["lost"])).unwrap();
    broker.crash_and_restart();
    for partition in 0..2 {
        wait_until("the new leader", || broker.client().offset_at("t", partition, LATEST).is_ok());
        assert_eq!(committed(&broker.client(), "t", partition)[0], "kept");
    }
}

#[test]
fn transaction_commits_although_one_of_its_topics_is_gone() {
    let broker = started(Broker::new());
    let mut producer = Producer::new(&broker, "p");
    producer.client.create_topic("doomed", 1, &[]);
    producer.write("doomed", 0, "v");
    producer.write("t", 0, "v");
    let request = DeleteTopicsRequest::default().with_topic_names(vec![text("doomed").into()]);
    assert_eq!(producer.client.call_version(5, &request).responses[0].error_code, 0);
    producer.finish(true);
    assert_eq!(committed(&producer.client, "t", 0), ["v"]);
}

#[test]
fn metrics_and_listings_show_open_transactions() {
    let broker = started(Broker::new());
    let (mut old, mut young) = (Producer::new(&broker, "old"), Producer::new(&broker, "young"));
    assert_eq!(broker.metric("open_transactions"), 0.0);
    old.write("t", 0, "v");
    broker.await_metric("oldest_transaction_age_seconds", |seconds| seconds > 0.2);
    assert_eq!(listed(&young, &[], 200), ["old"]);
    assert!(listed(&young, &[], 600_000).is_empty());
    young.write("t", 0, "v");
    assert_eq!(broker.metric("open_transactions"), 2.0);
    assert!(broker.metric("oldest_transaction_age_seconds") > 0.2);

    let request = ListTransactionsRequest::default().with_state_filters(vec![text("Open")]);
    assert_eq!(old.call(&request).unknown_state_filters, [text("Open")]);
    let request =
        ListTransactionsRequest::default().with_producer_id_filters(vec![young.id.into()]);
    assert_eq!(old.call(&request).transaction_states.len(), 1);

    old.finish(true);
    young.finish(false);
    assert_eq!(broker.metric("open_transactions"), 0.0);
    assert_eq!(broker.metric("oldest_transaction_age_seconds"), 0.0);
}
