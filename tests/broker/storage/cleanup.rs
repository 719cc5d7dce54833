//! Retention and compaction, and what they leave to producers and consumers.

use std::collections::BTreeMap;
use std::path::Path;

use flushline_records::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError::*;
use serde_json::json;

use crate::admin::calls::*;
use crate::clients::interop::{LIBRARIES, Python, kcat_read};
use crate::harness::*;

/// Makes every record due for compaction as soon as it is written.
const COMPACT_NOW: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")];

fn eager_broker() -> Broker {
    Broker::new().with("log.retention.check.interval.ms", 10).with("log.cleaner.backoff.ms", 10)
}

fn with_topic(settings: &[(&str, &str)]) -> (Broker, Client) {
    let broker = eager_broker().started();
    let client = broker.client();
    client.create_topic("t", 1, settings);
    (broker, client)
}

fn plain() -> BatchBuilder {
    BatchBuilder::new(Codec::None)
}

fn stamped(time: i64) -> bytes::Bytes {
    let mut builder = plain();
    builder.push(time, Some(b"k"), Some(&noise(1, 700_000)), &[]);
    builder.finish().bytes().clone()
}

#[track_caller]
fn await_start(client: &Client, topic: &str, start: i64) {
    wait_until("the log's start to move", || {
        client.offset_at(topic, 0, EARLIEST).unwrap() >= start
    });
    assert_eq!(client.offset_at(topic, 0, EARLIEST), Ok(start));
}

#[track_caller]
fn await_offsets(client: &Client, topic: &str, offsets: &[i64]) {
    wait_until("a compaction", || client.retained_offsets(topic).len() <= offsets.len());
    assert_eq!(client.retained_offsets(topic), offsets);
}

#[test]
fn segments_go_after_seven_days_unless_the_topic_is_only_compacted() {
    const DAY: i64 = 86_400_000;
    let mut broker = eager_broker().with("log.segment.bytes", 1 << 20).started();
    let client = broker.client();
    let lag = ("min.compaction.lag.ms", "9000000000");
    let topics = [("table", "compact"), ("both", "compact,delete"), ("t", "delete")];
    for (topic, policy) in topics {
        client.create_topic(topic, 1, &[("cleanup.policy", policy), lag]);
        for age in [9, 8, 6, 9] {
            client.produce(topic, 0, stamped(now_ms() - age * DAY)).unwrap();
        }
    }
    await_start(&client, "both", 2);
    await_start(&client, "t", 2);
    assert_eq!(client.fetch("t", 0, 1), Err(OffsetOutOfRange));
    broker.crash_and_restart();
    let left = topics.map(|(topic, _)| broker.client().retained_offsets(topic));
    assert_eq!(left, [vec![0, 1, 2, 3], vec![2, 3], vec![2, 3]]);
}

#[test]
fn partition_keeps_its_retention_bytes_and_gives_the_rest_back() {
    let (broker, client) = with_topic(&[("segment.bytes", "1048576")]);
    for _ in 0..10 {
        client.produce("t", 0, stamped(now_ms())).unwrap();
    }
    client.configure("t", &[("retention.bytes", "2000000")]);
    await_start(&client, "t", 7);
    wait_until("the files to go", || log_bytes(&broker) < 4 << 20);
}

#[test]
fn record_stamped_in_2100_is_refused_or_else_does_not_stop_retention() {
    const YEAR_2100_MS: i64 = 4_102_444_800_000;
    let (_broker, client) = with_topic(&[("retention.ms", "100")]);
    assert_eq!(client.produce("t", 0, stamped(YEAR_2100_MS)), Err(InvalidTimestamp));
    client.configure("t", &[("message.timestamp.after.max.ms", &i64::MAX.to_string())]);
    assert_eq!(client.produce("t", 0, stamped(YEAR_2100_MS)), Ok(0));
    await_start(&client, "t", 1);
}

#[test]
fn idle_fetch_session_learns_that_retention_has_moved_the_start() {
    let (broker, client) = with_topic(&[]);
    let mut session = FetchSession::open(broker.client(), 18, "t", 0..1);
    client.produce("t", 0, stamped(now_ms())).unwrap();
    assert_eq!(session.fetch(&[(0, 1)], &[]), Ok(vec![(0, Ok(vec![]))]));
    client.configure("t", &[("retention.ms", "1")]);
    wait_until("the new start", || {
        let response = session.client.call(&session.request(&[], &[]));
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        let has_moved = partitions.any(|partition| partition.log_start_offset == 1);
        session.receive(response).unwrap();
        has_moved
    });
}

#[test]
fn retention_reaches_each_of_many_partitions() {
    let broker = eager_broker().started();
    let client = broker.client();
    client.create_topic("t", 1000, &[("retention.ms", "1")]);
    client.call(&produce_request("t", (0..1000).map(|index| (index, batch(&["v"])))));
    for index in 0..1000 {
        wait_until("retention", || client.offset_at("t", index, EARLIEST) == Ok(1));
    }
}

#[test]
fn producer_whose_records_are_all_gone_is_still_known_also_after_a_restart() {
    for settings in [&[("retention.ms", "1")][..], &COMPACT_NOW] {
        let (mut broker, client) = with_topic(settings);
        let id = client.new_producer_id();
        let numbered = |sequence| keyed(plain().producer(id, 0, sequence), &[("k", Some("v"))]);
        client.produce("t", 0, numbered(0)).unwrap();
        client.produce("t", 0, keyed(plain(), &[("k", Some("later"))])).unwrap();
        match settings.len() {
            1 => await_start(&client, "t", 2),
            _ => await_offsets(&client, "t", &[1]),
        }
        for end in [Broker::kill, Broker::stop] {
            assert_eq!(broker.client().produce("t", 0, numbered(0)), Ok(0));
            let answers = [2, 2].map(|it| broker.client().produce("t", 0, numbered(it)));
            assert_eq!(answers[1], Err(OutOfOrderSequenceNumber));
            end(&mut broker);
            broker.start();
        }
        let client = broker.client();
        assert_eq!([(); 2].map(|()| client.produce("t", 0, numbered(1))), [Ok(2); 2]);
        assert_eq!(client.offset_at("t", 0, LATEST), Ok(3));
    }
}

#[test]
fn producer_that_has_expired_resumes_at_any_sequence() {
    let broker = Broker::new().with("producer.id.expiration.ms", 1);
    let broker = broker.with("producer.id.expiration.check.interval.ms", 10).started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let id = client.new_producer_id();
    let numbered = |sequence| batch_of(plain().producer(id, 0, sequence), &["v"]);
    client.produce("t", 0, numbered(0)).unwrap();
    let offset = wait_for("the producer to expire", || client.produce("t", 0, numbered(7)).ok());
    assert_eq!(client.offset_at("t", 0, LATEST), Ok(offset + 1));
}

#[test]
fn tombstone_outlives_its_key_and_then_goes_too() {
    let (broker, client) = with_topic(&COMPACT_NOW);
    assert_eq!(client.produce("t", 0, batch(&["no key"])), Err(InvalidRecord));
    client.produce("t", 0, keyed(plain(), &[("a", Some("1")), ("b", Some("2"))])).unwrap();
    client.produce("t", 0, keyed(plain(), &[("a", None)])).unwrap();
    await_offsets(&client, "t", &[1, 2]);
    client.configure("t", &[("delete.retention.ms", "0")]);
    await_offsets(&client, "t", &[1]);

    let mut consume = flushline();
    consume.args(["consume", "--topic", "t", "--from-beginning", "-e", "--bootstrap-server"]);
    let output = consume.arg(broker.address()).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"2\n"[..]));
    assert_eq!(client.produce("t", 0, keyed(plain(), &[("c", Some("3"))])), Ok(3));
}

#[test]
fn deleted_key_stays_deleted_when_a_repair_loses_the_round_that_compacted_it() {
    let (mut broker, client) = with_topic(&COMPACT_NOW);
    let records = [("a", Some("1")), ("b", Some("2")), ("a", None)];
    client.produce("t", 0, keyed(plain(), &records)).unwrap();
    await_offsets(&client, "t", &[1, 2]);
    // A second pass shows that the first has ended.
    client.produce("t", 0, keyed(plain(), &[("c", Some("3")); 2])).unwrap();
    await_offsets(&client, "t", &[1, 2, 4]);
    broker.kill();

    let rounds = outcome(flushline().arg("inspect").arg(broker.data_dir()).arg("journal")).unwrap();
    let round = rounds.lines().find(|line| line.contains("\treplace ")).expect(&rounds);
    let columns: Vec<&str> = round.split('\t').collect();
    let mut files = DirSnapshot::of(&broker.data_dir());
    files.file(Path::new(columns[6]))[columns[2].parse::<usize>().unwrap() + 45] ^= 1;
    files.write(&broker.data_dir());
    run(flushline().arg("repair").arg(broker.data_dir()).arg("--apply"));

    broker.start();
    let client = broker.client();
    client.configure("t", &[("delete.retention.ms", "0")]);
    await_offsets(&client, "t", &[1, 4]);
}

#[test]
fn young_records_and_a_low_dirty_ratio_each_hold_compaction_back() {
    let broker = eager_broker().with("num.cores", 1).with("log.cleanup.policy", "compact");
    let broker = broker.with("log.roll.ms", 1).started();
    let client = broker.client();
    let write =
        |topic, key| client.produce(topic, 0, keyed(plain(), &[(key, Some("v")); 2])).unwrap();
    client.create_topic("young", 1, &[("min.compaction.lag.ms", FOREVER_MS)]);
    client.create_topic("clean", 1, &[("min.cleanable.dirty.ratio", "0.99")]);
    client.create_topic("witness", 1, &[("min.cleanable.dirty.ratio", "0")]);
    write("clean", "a");
    await_offsets(&client, "clean", &[1]);
    write("clean", "a");
    write("young", "a");
    for end in [1, 3, 5] {
        write("witness", "a");
        await_offsets(&client, "witness", &[end]);
    }
    assert_eq!(client.retained_offsets("young"), [0, 1]);
    assert_eq!(client.retained_offsets("clean"), [1, 2, 3]);

    client.configure("young", &[("min.compaction.lag.ms", "0")]);
    client.configure("clean", &[("min.cleanable.dirty.ratio", "0.1")]);
    await_offsets(&client, "young", &[1]);
    await_offsets(&client, "clean", &[3]);
}

/// Writes batches of every codec over `keys` keys, and returns each key's last value by its offset.
fn write_history(client: &Client, keys: u64, batches: u64) -> BTreeMap<i64, (String, String)> {
    let mut latest = BTreeMap::new();
    for (number, codec) in (0..batches).zip(Codec::ALL.into_iter().cycle()) {
        let indexes = number * 100..(number + 1) * 100;
        let record =
            |index: u64| (format!("key {}", index * index / 7 % keys), format!("value {index}"));
        let records = Vec::from_iter(indexes.map(record));
        let pairs = Vec::from_iter(records.iter().map(|(key, value)| (&**key, Some(&**value))));
        let base = client.produce("t", 0, keyed(BatchBuilder::new(codec), &pairs)).unwrap();
        latest.extend(records.into_iter().zip(base..).map(|((k, v), offset)| (k, (offset, v))));
    }
    latest.into_iter().map(|(key, (offset, value))| (offset, (key, value))).collect()
}

#[test]
fn more_keys_than_the_cleaner_has_memory_for_are_compacted_through_crashes() {
    let mut broker = eager_broker().with("log.cleaner.dedupe.buffer.size", 64 << 10).started();
    broker.client().create_topic("t", 1, &[]);
    let latest = write_history(&broker.client(), 9973, 300);
    broker.client().configure("t", &COMPACT_NOW);
    for _ in 0..2 {
        broker.await_metric("compactions_total", |passes| passes >= 1.0);
        broker.crash_and_restart();
    }
    let client = broker.client();
    await_offsets(&client, "t", &Vec::from_iter(latest.keys().copied()));
    for record in client.retained_records("t") {
        let (key, value) = latest[&record.offset].clone();
        assert_eq!((record.key, record.value), (Some(key.into()), Some(value.into())));
        assert_eq!(record.codec, Codec::ALL[record.offset as usize / 100 % 5]);
    }
}

#[test]
#[ignore = "needs kcat and the Python clients"]
fn every_client_reads_compacted_batches_of_every_codec() {
    let (broker, client) = with_topic(&[]);
    let latest = write_history(&client, 997, 20);
    // This leaves an empty batch in the middle or at the end of the log.
    client.produce("t", 0, keyed(BatchBuilder::new(Codec::Gzip), &[("gone", None)])).unwrap();
    client.configure("t", &[COMPACT_NOW[0], COMPACT_NOW[1], ("delete.retention.ms", "0")]);
    await_offsets(&client, "t", &Vec::from_iter(latest.keys().copied()));
    let codecs = Vec::from_iter(client.retained_records("t").iter().map(|record| record.codec));
    assert!(Codec::ALL.iter().all(|codec| codecs.contains(codec)));

    let lines = latest.iter().map(|(offset, (key, value))| format!("{offset} {key} {value}\n"));
    assert_eq!(kcat_read(&broker, "t", &["-f", "%o %k %s\n"]), String::from_iter(lines).as_bytes());

    client.configure("t", &[("cleanup.policy", "delete")]);
    client.produce("t", 0, keyed(plain(), &[("after", Some("the gap"))])).unwrap();
    let pairs = latest.into_values().chain([("after".into(), "the gap".into())]);
    let expected = Vec::from_iter(pairs.map(|(key, value)| [json!(key), json!(value)]));
    for library in LIBRARIES {
        let job = json!({"topic": "t", "count": expected.len()});
        let read = Python::start(library, &broker).ask(&job);
        let read = read.iter().map(|record| [record["key"].clone(), record["payload"].clone()]);
        assert!(Vec::from_iter(read) == expected, "{library}");
    }
}
