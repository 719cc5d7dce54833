//! Transactional producers that start, write, commit offsets, end, and are fenced.

use std::collections::BTreeMap;

use flushline_records::batch::{BatchBuilder, Codec};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;

use super::draw::{Both, Draw, named};
use super::records::{self, by_topic};
use super::security::next_step;
use super::{BrokerPair, groups, offsets};
use crate::harness::wait_until;

const IDS: [&str; 2] = ["t1", "t2"];
const TOPICS: [&str; 1] = ["ledger"];
const GROUP: &str = "transactional";
/// The longest that a broker allows, so that no timer decides an answer.
const TIMEOUT_MS: i32 = 900_000;

struct Producer {
    name: &'static str,
    ids: Both<ProducerId>,
    epoch: i16,
    /// The next sequence number of each partition that it has written in this epoch.
    sequences: BTreeMap<i32, i32>,
}

impl Producer {
    /// The transactional id, producer id and epoch for a request: mostly the producer's own.
    fn sender(&self, d: &mut Draw) -> (TransactionalId, ProducerId, i16) {
        match d.below(30) {
            0 => (named("absent"), self.ids[d.side], self.epoch),
            1 => (named(self.name), ProducerId(1 << 40), self.epoch),
            2 => (named(self.name), self.ids[d.side], self.epoch + 1),
            3 => (named(self.name), self.ids[d.side], (self.epoch - 1).max(0)),
            _ => (named(self.name), self.ids[d.side], self.epoch),
        }
    }
}

pub(super) fn run(pair: &mut BrokerPair, steps: u64) {
    pair.create_topic(TOPICS[0], &[]);
    for admin in pair.admins() {
        for id in IDS.iter().chain(&["absent"]) {
            wait_until("a transaction coordinator", || {
                let find = FindCoordinatorRequest::default().with_key(named(id)).with_key_type(1);
                // Only a coordinator that has loaded its log knows that the id is unused.
                let end = EndTxnRequest::default().with_transactional_id(named(id));
                admin.call_version(1, &find).error_code == 0
                    && admin.call_version(1, &end).error_code
                        == kafka_protocol::ResponseError::InvalidProducerIdMapping.code()
            });
        }
    }
    await_markers(pair);
    let mut producers = IDS.map(|name| Producer {
        name,
        ids: [ProducerId(-1); 2],
        epoch: -1,
        sequences: BTreeMap::new(),
    });
    for producer in &mut producers {
        while !init(pair, producer, false) {}
    }
    for _ in 0..steps {
        let mut draw = next_step(pair);
        let producer = &mut producers[draw.below(IDS.len())];
        match draw.below(25) {
            0 => {
                if !init(pair, producer, draw.one_in(2)) {
                    pair.user = "admin";
                    while !init(pair, producer, false) {}
                }
            }
            1..=4 => drop(pair.ask(|d| add_partitions(d, producer))),
            5..=9 => produce(pair, producer),
            10..=11 => drop(pair.ask(|d| add_offsets(d, producer))),
            12..=13 => drop(pair.ask(|d| commit_offsets(d, producer))),
            14..=15 => {
                pair.ask(|d| end(d, producer));
                await_markers(pair);
            }
            16..=17 => drop(pair.ask(|d| records::fetch(d, &TOPICS))),
            18 => drop(pair.ask(|d| records::list_offsets(d, &TOPICS))),
            19 => drop(pair.ask(|d| records::describe_producers(d, &TOPICS))),
            20 => drop(pair.ask(describe)),
            21 => drop(pair.ask(|d| list(d, producer))),
            22 => drop(pair.ask_at(1..=4, |d| groups::find_coordinator(d, 1))),
            _ => drop(pair.ask_at(2..=7, |d| offsets::fetch(d).with_group_id(named(GROUP)))),
        }
    }
    commit_a_first_offset(pair, &mut producers[1]);
    abort_by_hand(pair, &mut producers[0]);
}

/// Lists long transactions beside an id that has begun none. It follows [`run`].
pub(super) fn list_beside_a_new_id(pair: &mut BrokerPair) {
    pair.user = "admin";
    let (ids, sequences) = ([ProducerId(-1); 2], BTreeMap::new());
    let mut producer = Producer { name: "absent", ids, epoch: -1, sequences };
    while !init(pair, &mut producer, false) {}
    pair.ask_at(1..=1, |_| {
        ListTransactionsRequest::default().with_duration_filter(TIMEOUT_MS.into())
    });
}

/// Leaves a group with no offset but one in an open transaction, and asks for all that it has.
fn commit_a_first_offset(pair: &mut BrokerPair, producer: &mut Producer) {
    pair.user = "admin";
    while !init(pair, producer, false) {}
    let Producer { name, ids, epoch, .. } = *producer;
    pair.ask(|d| {
        let request = AddOffsetsToTxnRequest::default().with_group_id(named("new"));
        request
            .with_transactional_id(named(name))
            .with_producer_id(ids[d.side])
            .with_producer_epoch(epoch)
    });
    pair.ask(|d| {
        let topic = TxnOffsetCommitRequestTopic::default().with_name(named(TOPICS[0]));
        TxnOffsetCommitRequest::default()
            .with_group_id(named("new"))
            .with_transactional_id(named(name))
            .with_producer_id(ids[d.side])
            .with_producer_epoch(epoch)
            .with_topics(vec![topic.with_partitions(vec![Default::default()])])
    });
    let all = OffsetFetchRequest::default().with_group_id(named("new")).with_topics(None);
    pair.ask_at(7..=7, |_| all.clone().with_require_stable(true));
}

/// As `kafka-transactions abort` does. It comes last, as the two then differ on who is fenced.
fn abort_by_hand(pair: &mut BrokerPair, producer: &mut Producer) {
    pair.create_topic("hanging", &[]);
    while !init(pair, producer, false) {}
    let Producer { name, ids, epoch, .. } = *producer;
    pair.ask(|d| {
        let topic = AddPartitionsToTxnTopic::default().with_name(named("hanging"));
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(named(name))
            .with_v3_and_below_producer_id(ids[d.side])
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![0])])
    });
    pair.ask(|d| {
        let builder = BatchBuilder::new(Codec::None).producer(ids[d.side].0, epoch, 0);
        let batch = records::valid_batch(builder.transactional(), 1);
        records::produce_one("hanging", 0, batch).with_transactional_id(Some(named(name)))
    });
    // The last has no transaction to abort.
    for (topic, index) in [("absent", 0), ("hanging", 9), ("hanging", 0), ("hanging", 1)] {
        pair.ask(|d| {
            let topic = WritableTxnMarkerTopic::default().with_name(named(topic));
            let marker = WritableTxnMarker::default()
                .with_producer_id(ids[d.side])
                .with_producer_epoch(epoch)
                .with_coordinator_epoch(-1)
                .with_topics(vec![topic.with_partition_indexes(vec![index])]);
            WriteTxnMarkersRequest::default().with_markers(vec![marker])
        });
    }
    pair.ask(|_| {
        let topic = FetchTopic::default().with_topic(named("hanging"));
        let partition = FetchPartition::default().with_partition_max_bytes(1);
        let request = FetchRequest::default().with_isolation_level(1).with_max_bytes(1);
        request.with_topics(vec![topic.with_partitions(vec![partition])])
    });
}

/// Waits until no transaction is between its decision and its last marker.
fn await_markers(pair: &mut BrokerPair) {
    let ending = ["PrepareCommit", "PrepareAbort", "PrepareEpochFence"].map(named);
    let list = ListTransactionsRequest::default().with_state_filters(ending.into());
    for admin in pair.admins() {
        wait_until("transactions to end", || {
            let listed = admin.call(&list);
            listed.error_code == 0 && listed.transaction_states.is_empty()
        });
    }
}

/// Returns whether the producer got a new epoch. If it `resumes`, the request names its current
/// producer id and epoch.
fn init(pair: &mut BrokerPair, producer: &mut Producer, resumes: bool) -> bool {
    let answers = pair.ask(|d| {
        let (_, id, epoch) = producer.sender(d);
        message!(
            d,
            InitProducerIdRequest {
                transactional_id: Some(d.name(&[producer.name], &[""])),
                transaction_timeout_ms: d.mostly(TIMEOUT_MS, &[0, TIMEOUT_MS + 1]),
                #[v(3..)]
                producer_id: if resumes { id } else { ProducerId(-1) },
                #[v(3..)]
                producer_epoch: if resumes { epoch } else { -1 },
            }
        )
    });
    await_markers(pair);
    let Some(answers) = answers.filter(|it| it[0].error_code == 0) else { return false };
    if producer.epoch != answers[0].producer_epoch {
        producer.sequences.clear();
    }
    (producer.epoch, producer.ids) = (answers[0].producer_epoch, answers.map(|it| it.producer_id));
    true
}

fn add_partitions(d: &mut Draw, producer: &Producer) -> AddPartitionsToTxnRequest {
    let (name, id, epoch) = producer.sender(d);
    let wrap = |name, all| AddPartitionsToTxnTopic::default().with_name(name).with_partitions(all);
    message!(
        d,
        AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: name,
            v3_and_below_producer_id: id,
            v3_and_below_producer_epoch: epoch,
            v3_and_below_topics: by_topic(d, &TOPICS, |_, _, index| index, wrap),
        }
    )
}

fn produce(pair: &mut BrokerPair, producer: &mut Producer) {
    // The users share this producer, and a connection remembers which batch it has refused.
    pair.reconnect();
    let mut draw = pair.draw();
    let (partition, is_stale) = (draw.pick(&[0, 1]), producer.epoch > 0 && draw.one_in(12));
    let sequence = if is_stale { 0 } else { *producer.sequences.entry(partition).or_default() };
    let answers = pair.ask(|d| {
        let (id, epoch) = (producer.ids[d.side].0, producer.epoch - i16::from(is_stale));
        let builder = BatchBuilder::new(Codec::None).producer(id, epoch, sequence).transactional();
        let request = records::produce_one(TOPICS[0], partition, records::valid_batch(builder, 1));
        request.with_transactional_id(d.mostly(Some(named(producer.name)), &[None]))
    });
    if !is_stale
        && answers.is_some_and(|it| it[0].responses[0].partition_responses[0].error_code == 0)
    {
        producer.sequences.insert(partition, sequence + 1);
    }
}

fn add_offsets(d: &mut Draw, producer: &Producer) -> AddOffsetsToTxnRequest {
    let (name, id, epoch) = producer.sender(d);
    message!(
        d,
        AddOffsetsToTxnRequest {
            transactional_id: name,
            producer_id: id,
            producer_epoch: epoch,
            group_id: named(GROUP),
        }
    )
}

fn commit_offsets(d: &mut Draw, producer: &Producer) -> TxnOffsetCommitRequest {
    let partition = |d: &mut Draw, _: &str, index| {
        message!(
            d,
            TxnOffsetCommitRequestPartition {
                partition_index: index,
                committed_offset: d.below(100) as i64,
                #[v(2..)]
                committed_leader_epoch: d.pick(&[-1, 0]),
                committed_metadata: offsets::metadata(d),
            }
        )
    };
    let wrap =
        |name, all| TxnOffsetCommitRequestTopic::default().with_name(name).with_partitions(all);
    let (name, id, epoch) = producer.sender(d);
    message!(
        d,
        TxnOffsetCommitRequest {
            transactional_id: name,
            group_id: named(GROUP),
            producer_id: id,
            producer_epoch: epoch,
            #[v(3..)]
            generation_id: d.mostly(-1, &[1]),
            #[v(3..)]
            member_id: d.name(&[""], &["stranger"]),
            topics: by_topic(d, &groups::TOPICS, partition, wrap),
        }
    )
}

fn end(d: &mut Draw, producer: &Producer) -> EndTxnRequest {
    let (name, id, epoch) = producer.sender(d);
    message!(
        d,
        EndTxnRequest {
            transactional_id: name,
            producer_id: id,
            producer_epoch: epoch,
            committed: !d.one_in(3),
        }
    )
}

fn describe(d: &mut Draw) -> DescribeTransactionsRequest {
    let ids = d.distinct(Clone::clone, |d| d.name(&IDS, &["absent", ""]));
    message!(d, DescribeTransactionsRequest { transactional_ids: ids })
}

fn list(d: &mut Draw, producer: &Producer) -> ListTransactionsRequest {
    let states = d.distinct(Clone::clone, |d| {
        d.name(&["Empty", "Ongoing", "CompleteCommit"], &["Dead", "ongoing"])
    });
    message!(
        d,
        ListTransactionsRequest {
            state_filters: if d.one_in(2) { states } else { Vec::new() },
            producer_id_filters: d.pick(&[vec![], vec![], vec![producer.ids[d.side]]]),
            #[v(1..)]
            duration_filter: d.mostly(-1, &[i64::from(TIMEOUT_MS)]),
        }
    )
}
