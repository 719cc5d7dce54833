//! Writing, reading and deleting records, with and without idempotence.

use std::fmt::Write;
use std::sync::LazyLock;

use bytes::Bytes;
use flushline_records::batch::{self, BatchBuilder, Codec, Header};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;

use super::BrokerPair;
use super::draw::{Both, Draw, named};
use super::response::Aliases;
use super::security::next_step;
use crate::harness::{decode, noise};

const TOPICS: [&str; 4] = ["plain", "compacted", "stamped", "strict"];
const HOUR_MS: i64 = 3_600_000;
const CRC: std::ops::Range<usize> = 17..21;
const ATTRIBUTES: usize = 22;
const CONTROL: u8 = 0x20;

/// The time around which records are stamped.
static START_MS: LazyLock<i64> =
    LazyLock::new(|| std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64);

/// An idempotent producer of one partition of `plain`.
struct Producer {
    ids: Both<i64>,
    epoch: i16,
    /// The next one.
    sequence: i32,
}

pub(super) fn run(pair: &mut BrokerPair, steps: u64) {
    pair.create_topic("plain", &[]);
    pair.create_topic("compacted", &[("cleanup.policy", "compact")]);
    pair.create_topic("stamped", &[("message.timestamp.type", "LogAppendTime")]);
    let strict = [("max.message.bytes", "2000"), ("message.timestamp.before.max.ms", "3600000")];
    pair.create_topic("strict", &strict);
    let mut producers = Vec::new();
    for _ in 0..steps {
        let mut draw = next_step(pair);
        match draw.below(20) {
            0..=5 => drop(pair.ask(produce)),
            6..=8 if !producers.is_empty() => {
                let chosen = draw.below(producers.len());
                produce_in_sequence(pair, &mut producers[chosen]);
            }
            6..=8 => producers.extend(new_producer(pair)),
            9 if draw.one_in(4) => producers.extend(new_producer(pair)),
            9 => drop(pair.ask(|d| describe_producers(d, &TOPICS))),
            10..=13 => drop(pair.ask(|d| fetch(d, &TOPICS))),
            14..=16 => drop(pair.ask(|d| list_offsets(d, &TOPICS))),
            17 => drop(pair.ask(delete_records)),
            _ => drop(pair.ask(epoch_ends)),
        }
    }
    delete_the_latest_time(pair);
}

fn delete_the_latest_time(pair: &mut BrokerPair) {
    pair.user = "admin";
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(*START_MS + 9000, None, None, &[]);
    let batch = builder.finish().bytes().clone();
    pair.ask(|_| produce_one("strict", 0, batch.clone()));
    let all = DeleteRecordsPartition::default().with_offset(-1);
    let all = DeleteRecordsTopic::default().with_name(named("strict")).with_partitions(vec![all]);
    pair.ask(|_| {
        DeleteRecordsRequest::default().with_topics(vec![all.clone()]).with_timeout_ms(30_000)
    });
    pair.ask(|_| produce_one("strict", 0, valid_batch(BatchBuilder::new(Codec::None), 1)));
    let latest = vec![ListOffsetsPartition::default().with_timestamp(-3)];
    let latest = ListOffsetsTopic::default().with_name(named("strict")).with_partitions(latest);
    let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1));
    pair.ask_at(7..=10, |_| request.clone().with_topics(vec![latest.clone()]));
}

pub(super) fn topic(d: &mut Draw, topics: &[&str]) -> TopicName {
    d.name(topics, &["absent", "not/legal"])
}

/// Replaces fetched batches with text that has no ids or times of the broker's.
pub(super) fn normalize_batches(response: &mut FetchResponse, aliases: &Aliases) {
    response.session_id = response.session_id.signum();
    // Kafka lists a topic a second time for its partitions that have errors.
    response.responses.sort_by(|a, b| a.topic.cmp(&b.topic));
    response.responses.dedup_by(|later, first| {
        let is_repeat = later.topic == first.topic;
        if is_repeat {
            first.partitions.append(&mut later.partitions);
        }
        is_repeat
    });
    for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let Some(batches) = &mut partition.records else { continue };
        // Kafka may also list aborted transactions that begin after these records.
        let end =
            batch::split(batches).flat_map(Header::new).map(|it| it.next_offset().get()).max();
        if let Some(aborted) = &mut partition.aborted_transactions {
            aborted.retain(|it| Some(it.first_offset) < end);
        }
        let mut text = String::new();
        // Kafka fills the rest of a limit with the start of a batch, which clients drop.
        for bytes in batch::split(batches) {
            let header = Header::new(bytes).unwrap();
            let (attributes, producer) = (bytes[ATTRIBUTES], header.producer_id().to_string());
            let (epoch, sequence) = (header.producer_epoch(), header.base_sequence());
            write!(text, "({attributes} {} {epoch} {sequence}:", aliases.of(&producer)).unwrap();
            for record in decode(bytes) {
                let is_stamped = header.has_log_append_time() || attributes & CONTROL != 0;
                let time = if is_stamped { 0 } else { record.timestamp - *START_MS };
                // A marker's value is its coordinator's epoch.
                let value = record.value.filter(|_| attributes & CONTROL == 0);
                let content = format!("{:?}", (record.key, value, record.headers));
                let digest = crc32c::crc32c(content.as_bytes());
                write!(text, " {}@{time}={digest:x}", record.offset).unwrap();
            }
            text.push(')');
        }
        *batches = text.into();
    }
}

/// A valid batch of `count` records with keys.
pub(super) fn valid_batch(mut builder: BatchBuilder, count: i32) -> Bytes {
    for _ in 0..count {
        builder.push(*START_MS, Some(b"key"), Some(b"value"), &[]);
    }
    builder.finish().bytes().clone()
}

fn any_batch(d: &mut Draw) -> Option<Bytes> {
    // Produce 7 is the first that may carry zstd, and Fetch 10 the first that may return it.
    let codec = d.pick(&[Codec::None, Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4]);
    let mut builder = BatchBuilder::new(codec);
    for _ in 0..d.pick(&[1, 1, 2, 4]) {
        let usual = *START_MS + d.below(1000) as i64;
        let time = d.mostly(usual, &[-1, usual - 2 * HOUR_MS, usual + 2 * HOUR_MS]);
        let key = d.mostly(Some(&b"key"[..]), &[None, Some(b"")]);
        let value = d.mostly(Some(noise(1, 20)), &[None, Some(noise(2, 0)), Some(noise(3, 3000))]);
        let headers = [(&b"h"[..], Some(&b"v"[..])), (b"", None)];
        builder.push(time, key, value.as_deref(), &headers[..d.below(3)]);
    }
    let mut bytes = builder.finish().bytes().to_vec();
    let mut edit = |at: usize, byte: fn(u8) -> u8| {
        bytes[at] = byte(bytes[at]);
        let crc = crc32c::crc32c(&bytes[CRC.end..]);
        bytes[CRC].copy_from_slice(&crc.to_be_bytes());
    };
    match d.below(60) {
        0 => edit(ATTRIBUTES, |attributes| attributes | CONTROL),
        // The last byte of the count of records, and then of the last offset's delta.
        1 => edit(60, |count| count + 1),
        2 => edit(26, |delta| delta + 1),
        3 => bytes[CRC.start] ^= 1,
        4 => bytes.truncate(bytes.len() - 1),
        5 => bytes.extend_from_within(..),
        6 => bytes.clear(),
        _ => {}
    }
    Some(bytes.into())
}

fn produce(d: &mut Draw) -> ProduceRequest {
    let topics = d.distinct(
        |it: &TopicProduceData| it.name.clone(),
        |d| {
            let partitions = d.partitions().into_iter();
            let partitions = partitions
                .map(|index| {
                    message!(d, PartitionProduceData { index: index, records: any_batch(d) })
                })
                .collect();
            message!(d, TopicProduceData { partition_data: partitions, name: topic(d, &TOPICS) })
        },
    );
    let acks = d.pick(&[1, -1]);
    message!(
        d,
        ProduceRequest { acks: d.mostly(acks, &[2]), timeout_ms: 30_000, topic_data: topics }
    )
}

pub(super) fn produce_one(topic: &str, partition: i32, batch: Bytes) -> ProduceRequest {
    crate::harness::produce_request(topic, [(partition, batch)]).with_timeout_ms(30_000)
}

fn new_producer(pair: &mut BrokerPair) -> Option<Producer> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let answers = pair.ask(|_| request.clone()).filter(|it| it[0].error_code == 0)?;
    Some(Producer { ids: answers.map(|it| it.producer_id.0), epoch: 0, sequence: 0 })
}

/// The next batch, or a repeat, one after a gap, or one of another epoch.
fn produce_in_sequence(pair: &mut BrokerPair, producer: &mut Producer) {
    // A producer has one connection.
    pair.user = "admin";
    let Producer { ids, epoch, sequence } = *producer;
    let mut choices = vec![(epoch, sequence); 6];
    if sequence > 0 {
        let (repeat, forgotten) = (sequence - 2, (sequence - 14).max(0));
        choices.extend([repeat, forgotten, sequence - 1, sequence + 2].map(|it| (epoch, it)));
        choices.extend([(epoch + 1, 0), (epoch + 1, 2), ((epoch - 1).max(0), sequence)]);
    }
    let (epoch, sequence) = pair.draw().pick(&choices);
    let answers = pair.ask(|d| {
        let builder = BatchBuilder::new(Codec::None).producer(ids[d.side], epoch, sequence);
        produce_one("plain", 1, valid_batch(builder, 2))
    });
    let is_stored =
        answers.is_some_and(|it| it[0].responses[0].partition_responses[0].error_code == 0);
    if is_stored && (epoch, sequence) >= (producer.epoch, producer.sequence) {
        (producer.epoch, producer.sequence) = (epoch, sequence + 2);
    }
}

/// Topics without repeats, each with partitions without repeats.
pub(super) fn by_topic<P, T>(
    d: &mut Draw,
    topics: &[&str],
    partition: impl Fn(&mut Draw, &str, i32) -> P,
    wrap: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let names = d.distinct(Clone::clone, |d| topic(d, topics));
    let with_partitions = |name: TopicName| {
        let partitions = d.partitions().into_iter().map(|it| partition(d, &name, it)).collect();
        wrap(name, partitions)
    };
    names.into_iter().map(with_partitions).collect()
}

fn leader_epoch(d: &mut Draw) -> i32 {
    let usual = d.pick(&[-1, 0]);
    d.mostly(usual, &[5])
}

pub(super) fn fetch(d: &mut Draw, topics: &[&str]) -> FetchRequest {
    let partition = |d: &mut Draw, _: &str, index| {
        let offset = d.below(12) as i64 * d.pick(&[0, 1, 4]);
        message!(
            d,
            FetchPartition {
                partition: index,
                #[v(9..)]
                current_leader_epoch: leader_epoch(d),
                fetch_offset: d.mostly(offset, &[-1, 1 << 40]),
                partition_max_bytes: d.mostly(1 << 20, &[0, 1, 300]),
            }
        )
    };
    let wrap =
        |name, partitions| FetchTopic::default().with_topic(name).with_partitions(partitions);
    message!(
        d,
        FetchRequest {
            max_bytes: d.mostly(50 << 20, &[0, 1]),
            isolation_level: d.pick(&[0, 1]),
            #[v(7..)]
            session_epoch: d.mostly(-1, &[0, 3]),
            topics: by_topic(d, topics, partition, wrap),
        }
    )
}

pub(super) fn list_offsets(d: &mut Draw, topics: &[&str]) -> ListOffsetsRequest {
    let partition = |d: &mut Draw, topic: &str, index| {
        let mut times = vec![-1, -2, -4, -5];
        // In the others, the broker stamps records or markers.
        if ["plain", "compacted", "strict"].contains(&topic) {
            times.extend([-3, -9, 0, *START_MS + d.below(1100) as i64, *START_MS + 9 * HOUR_MS]);
        }
        message!(
            d,
            ListOffsetsPartition {
                partition_index: index,
                #[v(4..)]
                current_leader_epoch: leader_epoch(d),
                timestamp: d.pick(&times),
            }
        )
    };
    let wrap = |name, all| ListOffsetsTopic::default().with_name(name).with_partitions(all);
    message!(
        d,
        ListOffsetsRequest {
            replica_id: BrokerId(-1),
            #[v(2..)]
            isolation_level: d.pick(&[0, 1]),
            topics: by_topic(d, topics, partition, wrap),
        }
    )
}

fn delete_records(d: &mut Draw) -> DeleteRecordsRequest {
    let partition = |d: &mut Draw, _: &str, index| {
        let offset = d.below(10) as i64;
        message!(
            d,
            DeleteRecordsPartition {
                partition_index: index,
                offset: d.mostly(offset, &[-1, -2, 1 << 40])
            }
        )
    };
    let wrap = |name, all| DeleteRecordsTopic::default().with_name(name).with_partitions(all);
    let topics = by_topic(d, &TOPICS[1..], partition, wrap);
    message!(d, DeleteRecordsRequest { topics: topics, timeout_ms: 30_000 })
}

fn epoch_ends(d: &mut Draw) -> OffsetForLeaderEpochRequest {
    let partition = |d: &mut Draw, _: &str, index| {
        message!(
            d,
            OffsetForLeaderPartition {
                partition: index,
                current_leader_epoch: leader_epoch(d),
                leader_epoch: d.mostly(0, &[-1, 5]),
            }
        )
    };
    let wrap = |name, all| OffsetForLeaderTopic::default().with_topic(name).with_partitions(all);
    message!(
        d,
        OffsetForLeaderEpochRequest {
            #[v(3..)]
            replica_id: BrokerId(-1),
            topics: by_topic(d, &TOPICS, partition, wrap),
        }
    )
}

pub(super) fn describe_producers(d: &mut Draw, topics: &[&str]) -> DescribeProducersRequest {
    let wrap = |name, all| TopicRequest::default().with_name(name).with_partition_indexes(all);
    message!(d, DescribeProducersRequest { topics: by_topic(d, topics, |_, _, index| index, wrap) })
}
