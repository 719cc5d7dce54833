//! A topic's settings: where they come from, how they change, and what they do to a batch.

use bytes::Bytes;
use flushline_records::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError::*;

use crate::admin::calls::*;
use crate::harness::*;

fn with_topic(settings: &[(&str, &str)]) -> (Broker, Client) {
    let broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 1, settings);
    (broker, client)
}

fn stamped(times: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new(Codec::Lz4);
    for &time in times {
        builder.push(time, None, Some(b"v"), &[]);
    }
    builder.finish().bytes().clone()
}

#[test]
fn each_value_is_described_with_its_source() {
    let broker = Broker::new().with("log.retention.minutes", 2).started();
    let client = broker.client();
    client.create_topic("t", 1, &[("cleanup.policy", "Delete, compact")]);
    for (kind, resource, name, value, source) in [
        (TOPIC, "t", "cleanup.policy", "delete,compact", 1),
        (TOPIC, "t", "retention.ms", "120000", 4),
        (TOPIC, "t", "min.insync.replicas", "1", 5),
        (BROKER, "1", "num.cores", "2", 4),
        (BROKER, "1", "log.retention.hours", "168", 5),
    ] {
        let mut request = describe_configs_request(kind, resource);
        request.resources[0].configuration_keys = Some(vec![text(name)]);
        let [found] = &client.call(&request).results[0].configs[..] else { panic!("{name}") };
        assert_eq!((found.value.as_deref(), found.config_source), (Some(value), source), "{name}");
        assert_eq!(found.read_only, kind == BROKER);
    }
    for (kind, resource, error) in [
        (TOPIC, "absent", UnknownTopicOrPartition),
        (TOPIC, "a/b", InvalidTopicException),
        (BROKER, "2", InvalidRequest),
        (BROKER, "01", InvalidRequest),
        (99, "t", InvalidRequest),
    ] {
        let code = client.call(&describe_configs_request(kind, resource)).results[0].error_code;
        assert_eq!(code, error.code(), "{resource}");
    }
}

#[test]
fn settings_that_applications_usually_pass_are_accepted_and_kept() {
    let settings = [
        ("file.delete.delay.ms", "1000"),
        ("message.timestamp.difference.max.ms", "86400000"),
        ("message.timestamp.type", "CreateTime"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("min.insync.replicas", "1"),
        ("segment.bytes", "52428800"),
        ("segment.index.bytes", "52428800"),
        ("segment.jitter.ms", "0"),
        ("unclean.leader.election.enable", "false"),
    ];
    let (mut broker, _) = with_topic(&settings);
    broker.crash_and_restart();
    let expected = settings.map(|(name, value)| format!("{name}={value}"));
    assert_eq!(broker.client().dynamic_configs("t"), expected);
}

#[test]
fn refused_change_names_its_cause_and_changes_nothing() {
    let (_broker, client) = with_topic(&[("segment.ms", "5000")]);
    let valid = ("segment.ms", "7");
    let mut of_broker = incremental_alter_configs_request("1", &[("log.roll.ms", "7")]);
    of_broker.resources[0].resource_type = BROKER;
    let mut unknown_operation = incremental_alter_configs_request("t", &[valid]);
    unknown_operation.resources[0].configs[0].config_operation = 9;
    for (request, error, cause) in [
        (
            incremental_alter_configs_request("t", &[valid, ("retention.ms", "7d")]),
            InvalidConfig,
            "retention.ms=7d",
        ),
        (
            incremental_alter_configs_request("t", &[valid, ("retension.ms", "7")]),
            InvalidConfig,
            "is retention.ms",
        ),
        (
            incremental_alter_configs_request("t", &[("compression.type", "none")]),
            InvalidConfig,
            "uncompressed",
        ),
        (
            incremental_alter_configs_request("t", &[valid, valid]),
            InvalidRequest,
            "segment.ms twice",
        ),
        (
            incremental_alter_configs_request("absent", &[valid]),
            UnknownTopicOrPartition,
            "no such topic",
        ),
        (of_broker, InvalidRequest, "when it starts"),
        (unknown_operation, InvalidRequest, "append or subtract"),
    ] {
        let response = client.call(&request).responses.remove(0);
        assert_eq!(response.error_code, error.code(), "{cause}");
        assert_mentions(&response.error_message.unwrap(), &[cause]);
    }
    let checked =
        client.call(&incremental_alter_configs_request("t", &[valid]).with_validate_only(true));
    assert_eq!(checked.responses[0].error_code, 0);
    assert_eq!(client.dynamic_configs("t"), ["segment.ms=5000"]);
}

#[test]
fn unknown_setting_can_be_deleted_and_any_negative_size_keeps_all() {
    let (_broker, client) = with_topic(&[]);
    let mut request = incremental_alter_configs_request(
        "t",
        &[("no.such.setting", ""), ("retention.bytes", "-2")],
    );
    request.resources[0].configs[0].config_operation = 1;
    assert_eq!(client.call(&request).responses[0].error_code, 0);
    assert_eq!(client.dynamic_configs("t"), ["retention.bytes=-2"]);
}

#[test]
fn refused_batch_names_the_records_that_are_at_fault() {
    let (_broker, client) = with_topic(&[("cleanup.policy", "compact")]);
    let key = Some(&b"k"[..]);
    for (records, error, named) in [
        (&[(0, key), (0, None)][..], InvalidRecord, &[1][..]),
        (&[(i64::MAX, key), (0, key), (0, None)], InvalidTimestamp, &[0, 2]),
    ] {
        let mut builder = BatchBuilder::new(Codec::None);
        for &(time, key) in records {
            builder.push(time, key, Some(b"v"), &[]);
        }
        let response = client.call(&produce_request("t", [(0, builder.finish().bytes().clone())]));
        assert_eq!(produced(&response), [Err(error)]);
        let errors = &response.responses[0].partition_responses[0].record_errors;
        assert_eq!(Vec::from_iter(errors.iter().map(|it| it.batch_index)), named);
    }
}

#[test]
fn topic_that_exists_is_refused_for_that_whatever_else_is_wrong() {
    let (_broker, client) = with_topic(&[]);
    let mut request = create_request("t", 1, &[("no.such.setting", "1")]);
    request.topics[0].replication_factor = 3;
    assert_eq!(client.call(&request).topics[0].error_code, TopicAlreadyExists.code());
}

#[test]
fn brokers_minimum_of_replicas_refuses_only_a_lower_factor_that_was_asked_for() {
    let cluster = Cluster::new(1).with("min.insync.replicas", 2).started();
    let (client, mut request) = (cluster[1].client(), create_request("t", 1, &[]));
    request.topics[0].replication_factor = 1;
    assert_eq!(client.call(&request).topics[0].error_code, InvalidConfig.code());
    request.topics[0].replication_factor = -1;
    assert_eq!(client.call(&request).topics[0].error_code, 0);
    assert_eq!(client.produce("t", 0, batch(&["v"])), Ok(0));
}

#[test]
fn changes_that_race_each_other_all_take_effect() {
    let (broker, client) = with_topic(&[]);
    let names = ["delete.retention.ms", "retention.bytes", "retention.ms", "segment.ms"];
    let clients = names.map(|_| broker.client());
    for value in ["7000000", "8000000", "9000000"] {
        let send = |(client, name): (&Client, _)| {
            client.connection.send(&incremental_alter_configs_request("t", &[(name, value)]))
        };
        for sent in Vec::from_iter(clients.iter().zip(names).map(send)) {
            assert_eq!(block_on(sent).unwrap().responses[0].error_code, 0);
        }
        assert_eq!(client.dynamic_configs("t"), names.map(|name| format!("{name}={value}")));
    }
}

#[test]
fn tighter_window_covers_what_the_wider_one_acknowledged() {
    for tighter in [("flush.messages", "1"), ("flush.ms", "1800000")] {
        let mut broker = Broker::new().started();
        let client = broker.client();
        client.create_topic("t", 4, &[("flush.ms", FOREVER_MS)]);
        client.await_pending_commits();
        client.call(&produce_request("t", (0..4).map(|index| (index, batch(&["v"])))));
        assert_eq!(broker.metric("unsynced_records"), 4.0);
        let ends = |client: Client| [0, 1, 2, 3].map(|index| client.offset_at("t", index, LATEST));
        let acknowledged = ends(broker.client());
        client.configure("t", &[tighter]);
        broker.crash_and_restart();
        assert_eq!(ends(broker.client()), acknowledged, "{tighter:?}");
    }
}

#[test]
fn window_opened_while_running_lets_a_producer_carry_on_after_its_loss() {
    let (mut broker, client) = with_topic(&[]);
    let id = client.new_producer_id();
    let numbered =
        |sequence| batch_of(BatchBuilder::new(Codec::None).producer(id, 0, sequence), &["v"]);
    client.produce("t", 0, numbered(0)).unwrap();
    client.configure("t", &[("flush.ms", FOREVER_MS)]);
    client.await_pending_commits();
    client.produce("t", 0, numbered(1)).unwrap();
    assert_eq!(broker.metric("unsynced_records"), 1.0);
    broker.crash_and_restart();
    // The broker accepts the gap only on a retry, which shows that no earlier batch is in flight.
    let attempts = [(); 2].map(|()| broker.client().produce("t", 0, numbered(2)));
    assert_eq!(attempts, [Err(NotLeaderOrFollower), Ok(1)]);
}

#[test]
fn size_limit_changes_while_running() {
    let (_broker, client) = with_topic(&[("max.message.bytes", "1000")]);
    assert_eq!(client.produce("t", 0, batch(&[noise(1, 2000)])), Err(MessageTooLarge));
    client.configure("t", &[("max.message.bytes", "3000")]);
    assert_eq!(client.produce("t", 0, batch(&[noise(1, 2000)])), Ok(0));
}

#[test]
fn batches_are_stored_with_the_codec_of_their_topic() {
    let (_broker, client) = with_topic(&[]);
    let value = "compressible ".repeat(100);
    for stored in Codec::ALL {
        let name = stored.to_string().replace("none", "uncompressed");
        client.create_topic(&name, 1, &[("compression.type", &name)]);
        for sent in Codec::ALL {
            client.produce(&name, 0, batch_of(BatchBuilder::new(sent), &[&value])).unwrap();
        }
        let read = client.read(&name, 0).into_iter().map(|r| (r.codec, r.value.unwrap()));
        assert_eq!(Vec::from_iter(read), vec![(stored, value.clone().into()); 5]);
    }
    let bomb = batch_of(BatchBuilder::new(Codec::Zstd), &[vec![0; 2 << 20]]);
    assert_eq!(client.produce("uncompressed", 0, bomb), Err(MessageTooLarge));
}

#[test]
fn request_that_decompresses_to_more_than_the_budget_is_stored_piece_by_piece() {
    let broker = Broker::new().with("memory.budget.bytes", 32 << 20).started();
    let client = broker.client();
    client.create_topic("t", 2, &[("compression.type", "uncompressed"), ("flush.ms", FOREVER_MS)]);
    let small = batch_of(BatchBuilder::new(Codec::Zstd), &[vec![0; 1_000_000]]);
    let request = produce_request("t", (0..100).map(|index| (index % 2, small.clone())));
    let expected = Vec::from_iter((0..100).map(|index| Ok(index / 2)));
    assert_eq!(produced(&client.call(&request)), expected);
    assert!(broker.metric("memory_waits_total{pool=\"large_queries\"}") > 0.0);
}

#[test]
fn append_time_replaces_the_timestamps_of_a_producer() {
    let (_broker, client) = with_topic(&[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    let response = client.call(&produce_request("t", [(0, stamped(&[5, i64::MAX / 2]))]));
    let time = response.responses[0].partition_responses[0].log_append_time_ms;
    assert!((before..=now_ms()).contains(&time));
    assert_eq!(Vec::from_iter(client.read("t", 0).iter().map(|r| r.timestamp)), [time; 2]);
    assert_eq!([time, time + 1].map(|at| client.offset_at("t", 0, at)), [Ok(0), Ok(-1)]);
}

#[test]
fn timestamp_too_far_from_the_brokers_time_is_refused() {
    const HOUR: i64 = 3_600_000;
    let (_broker, client) = with_topic(&[("message.timestamp.before.max.ms", "7200000")]);
    let now = now_ms();
    for (times, expected) in [
        ([now, now + 2 * HOUR], Err(InvalidTimestamp)),
        ([now - 3 * HOUR, now], Err(InvalidTimestamp)),
        ([now - HOUR, now + HOUR / 2], Ok(0)),
        ([-1, -1], Ok(2)),
    ] {
        assert_eq!(client.produce("t", 0, stamped(&times)), expected, "{times:?}");
    }
}
