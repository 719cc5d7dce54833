//! What Kafka's clients rely on, request by request.

use std::time::{Duration, Instant};

use flushline_records::batch::{BatchBuilder, Codec};
use flushline_wire::request;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::with_topic;
use crate::harness::*;

#[test]
fn metadata_creates_a_topic_only_if_the_request_allows_it() {
    let broker = Broker::new().with("num.partitions", 3).started();
    let (client, request) = (broker.client(), metadata_request("t"));
    let refused = client.call(&request.clone().with_allow_auto_topic_creation(false));
    assert_eq!(refused.topics[0].error_code, UnknownTopicOrPartition.code());
    assert_eq!(client.call(&request).topics[0].partitions.len(), 3);
}

#[test]
fn duplicate_batch_gets_its_original_offset_across_restarts() {
    let (mut broker, client) = with_topic(1);
    let id = client.new_producer_id();
    let numbered = |epoch, sequence| {
        batch_of(BatchBuilder::new(Codec::None).producer(id, epoch, sequence), &["a", "b"])
    };
    for sequence in (0..10).step_by(2) {
        assert_eq!(client.produce("t", 0, numbered(1, sequence)), Ok(sequence.into()));
    }
    for end in [Broker::kill, Broker::stop] {
        end(&mut broker);
        broker.start();
        let client = broker.client();
        for sequence in (0..10).step_by(2) {
            assert_eq!(client.produce("t", 0, numbered(1, sequence)), Ok(sequence.into()));
        }
        let answers = [11, 11].map(|sequence| client.produce("t", 0, numbered(1, sequence)));
        assert_eq!(answers, [Err(NotLeaderOrFollower), Err(OutOfOrderSequenceNumber)]);
        assert_eq!(client.produce("t", 0, numbered(0, 10)), Err(InvalidProducerEpoch));
        assert_ne!(client.new_producer_id(), id);
    }
    assert_eq!(broker.client().produce("t", 0, numbered(1, 10)), Ok(10));
}

#[test]
fn every_acks_setting_stores_its_records_in_order() {
    let (_broker, client) = with_topic(1);
    let request = |acks, value| produce_request("t", [(0, batch(&[value]))]).with_acks(acks);
    let body = request::encode_body(9, &request(0, "none")).unwrap().freeze();
    block_on(client.connection.send_unanswered::<ProduceRequest>(9, body)).unwrap();
    assert_eq!(produced(&client.call(&request(1, "one"))), [Ok(1)]);
    assert_eq!(produced(&client.call(&request(-1, "all"))), [Ok(2)]);
    assert_eq!(client.values("t", 0), ["none", "one", "all"]);
}

#[test]
fn pipelined_requests_are_appended_and_answered_in_order() {
    let (_broker, client) = with_topic(4);
    // This fetch completes only if the broker reads the requests behind it while it waits.
    let poll = fetch_request("t", 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let poll = client.connection.send(&poll);
    let send = |tag: u64| {
        let (codec, len) = (Codec::ALL[tag as usize % 5], if tag < 8 { 200_000 } else { 10 });
        let batch = batch_of(BatchBuilder::new(codec), &[noise(tag, len)]);
        client.connection.send(&produce_request("t", [(tag as i32 % 4, batch)]))
    };
    let responses: Vec<_> = (0..400).map(send).collect();
    assert!(!fetched(block_on(poll).unwrap()).unwrap().is_empty());
    for (tag, response) in (0..).zip(responses) {
        assert_eq!(produced(&block_on(response).unwrap()), [Ok(tag / 4)]);
    }
}

#[test]
fn fetch_waits_for_its_minimum_or_its_time() {
    let (broker, client) = with_topic(1);
    let began = Instant::now();
    let poll = fetch_request("t", 0, 0).with_min_bytes(1).with_max_wait_ms(500);
    assert!(fetched(client.call(&poll)).unwrap().is_empty());
    assert!(began.elapsed() >= Duration::from_millis(500));

    let poll = client.connection.send(&poll.with_min_bytes(1500).with_max_wait_ms(i32::MAX));
    for tag in 0..2 {
        broker.client().produce("t", 0, batch(&[noise(tag, 1000)])).unwrap();
    }
    assert_eq!(decode(&fetched(block_on(poll).unwrap()).unwrap()).len(), 2);
    assert_eq!(client.fetch("t", 0, 3), Err(OffsetOutOfRange));
}

#[test]
fn first_batch_is_fetched_though_it_exceeds_every_limit() {
    let (_broker, client) = with_topic(1);
    client.produce("t", 0, batch(&[noise(1, 900 << 10)])).unwrap();
    let mut request = fetch_request("t", 0, 0).with_max_bytes(1024);
    request.topics[0].partitions[0].partition_max_bytes = 1024;
    let records = decode(&fetched(client.call(&request)).unwrap());
    assert!(records[0].value == Some(noise(1, 900 << 10)));
}

#[test]
fn offset_by_time_is_the_first_record_at_or_after_it() {
    let mut broker = Broker::new().with("log.segment.bytes", 1 << 20).started();
    broker.client().create_topic("t", 1, &[]);
    let times: Vec<i64> = (0..120).map(|index| 1000 + 10 * index + index * 37 % 90).collect();
    for (times, codec) in times.chunks(3).zip(Codec::ALL.into_iter().cycle()) {
        let mut builder = BatchBuilder::new(codec);
        for &time in times {
            builder.push(time, None, Some(&noise(time as u64, 20_000)), &[]);
        }
        broker.client().produce("t", 0, builder.finish().bytes().clone()).unwrap();
    }
    for end in [Broker::kill, Broker::stop, Broker::stop] {
        let client = broker.client();
        assert_eq!(client.offset_at("t", 0, EARLIEST), Ok(0));
        for time in (990..2400).step_by(13) {
            let first = times.iter().position(|&stamped| stamped >= time);
            assert_eq!(client.offset_at("t", 0, time), Ok(first.map_or(-1, |at| at as i64)));
        }
        end(&mut broker);
        broker.start();
    }
}

#[test]
fn negative_time_means_only_what_its_version_of_list_offsets_defines() {
    let (_broker, client) = with_topic(1);
    client.produce("t", 0, batch(&["a", "b"])).unwrap();
    client.delete_records("t", 1).unwrap();
    let find = |version, request: &ListOffsetsRequest| {
        let found = client.call_version(version, request).topics.remove(0).partitions.remove(0);
        to_result(found.error_code, found.offset)
    };
    for (time, since, offset) in [(-4, 8, 1), (-5, 9, -1)] {
        let request = offsets_request("t", 0, time);
        assert_eq!(find(since - 1, &request), Err(UnsupportedVersion));
        assert_eq!(find(since, &request), Ok(offset));
    }
    assert_eq!(find(6, &offsets_request("t", 0, -3)), Err(UnsupportedVersion));
    for time in [-6, -99, i64::MIN] {
        assert_eq!(find(10, &offsets_request("t", 0, time)), Err(UnsupportedVersion));
    }
    assert_eq!(find(10, &offsets_request("t", 1, -5)), Err(UnknownTopicOrPartition));

    let mut twice = offsets_request("t", 0, LATEST);
    twice.topics.push(twice.topics[0].clone());
    assert_eq!(find(10, &twice), Err(InvalidRequest));
}

#[test]
fn metrics_count_the_traffic_and_health_checks_pass() {
    let (broker, client) = with_topic(3);
    let sent = batch(&["a", "b"]);
    client.produce("t", 0, sent.clone()).unwrap();
    client.fetch("t", 0, 0).unwrap();
    for (name, expected) in [
        ("records_in_total", 2),
        ("bytes_in_total", sent.len()),
        ("partitions", 3),
        ("unsynced_records", 0),
        ("produce_latency_seconds_bucket{le=\"+Inf\"}", 1),
        ("fetch_latency_seconds_bucket{le=\"+Inf\"}", 1),
        ("commit_records_sum", 2),
    ] {
        broker.await_metric(name, |value| value == expected as f64);
    }
    assert!(broker.metric("sync_duration_seconds_count") >= 1.0);
    let statuses = ["/health/live", "/health/ready", "/absent"].map(|path| broker.get(path).0);
    assert_eq!(statuses, [200, 200, 404]);
}
