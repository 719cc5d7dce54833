//! Incremental fetch sessions, while their partitions are written.

use flushline_records::batch::{BatchBuilder, Codec};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::*;

use super::BrokerPair;
use super::draw::{Both, Draw};
use super::records::{by_topic, produce_one, valid_batch};

const TOPICS: [&str; 2] = ["followed", "trailed"];

pub(super) fn run(pair: &mut BrokerPair, steps: u64) {
    for topic in TOPICS {
        pair.create_topic(topic, &[]);
    }
    // The session's ids, its next epoch, and whether it has topic ids.
    let (mut ids, mut epoch, mut has_topic_ids): (Both<i32>, i32, bool) = ([0; 2], 0, false);
    for _ in 0..steps {
        let mut draw = pair.draw();
        if draw.one_in(3) {
            let batch = valid_batch(BatchBuilder::new(Codec::None), 1);
            pair.ask(|d| produce_one(d.pick(&TOPICS), d.pick(&[0, 1]), batch.clone()));
            continue;
        }
        let sent_epoch = draw.mostly(epoch, &[0, -1, epoch + 1]);
        let is_full = sent_epoch <= 0;
        let sends_ids = if is_full { draw.one_in(2) } else { has_topic_ids != draw.one_in(20) };
        let versions = if sends_ids { 13..=18 } else { 7..=12 };
        let answers = pair.ask_at(versions, |d| fetch(d, ids[d.side], sent_epoch)).unwrap();
        // An error leaves the session as it was.
        if answers[0].error_code == 0 {
            ids = answers.map(|answer| answer.session_id);
            epoch = if ids[0] == 0 { 0 } else { sent_epoch + 1 };
            has_topic_ids = sends_ids;
        }
    }
}

fn fetch(d: &mut Draw, id: i32, epoch: i32) -> FetchRequest {
    let partition = |d: &mut Draw, _: &str, index| {
        let partition = FetchPartition::default().with_partition(index);
        partition.with_fetch_offset(d.below(25) as i64).with_partition_max_bytes(1 << 20)
    };
    let wrap = |name, all| FetchTopic::default().with_topic(name).with_partitions(all);
    let forget = |name, all| ForgottenTopic::default().with_topic(name).with_partitions(all);
    let mut request = FetchRequest::default().with_session_id(id).with_session_epoch(epoch);
    if epoch <= 0 || d.one_in(2) {
        request.topics = by_topic(d, &TOPICS, partition, wrap);
    }
    if d.one_in(4) {
        request.forgotten_topics_data = by_topic(d, &TOPICS, |_, _, index| index, forget);
    }
    request
}
