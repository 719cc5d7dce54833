//! ListTransactions, DescribeTransactions and DescribeProducers.

use std::collections::{BTreeMap, BTreeSet};

use flushline_engine::ProducerState;
use flushline_records::Offset;
use flushline_records::batch::Decision;
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest,
    DescribeTransactionsResponse, ListTransactionsRequest, ListTransactionsResponse,
    describe_producers_response as producers, describe_transactions_response as described,
    list_transactions_response as listed,
};

use super::code;
use crate::cluster::metadata::Metadata;
use crate::coordinator::transactions::{TransactionMetadata, TransactionPhase};
use crate::kafka::error_codes;
use crate::kafka::handlers::fields::text;
use crate::services::{Request, Services, TopicPartition};

/// Kafka's names for the states. This broker never enters those that have no phase.
const STATES: [(&str, Option<TransactionPhase>); 8] = [
    ("Empty", Some(TransactionPhase::Empty)),
    ("Ongoing", Some(TransactionPhase::Open)),
    ("PrepareCommit", Some(TransactionPhase::Ending(Decision::Commit))),
    ("PrepareAbort", Some(TransactionPhase::Ending(Decision::Abort))),
    ("CompleteCommit", Some(TransactionPhase::Ended(Decision::Commit))),
    ("CompleteAbort", Some(TransactionPhase::Ended(Decision::Abort))),
    ("PrepareEpochFence", None),
    ("Dead", None),
];

fn state_of(phase: TransactionPhase) -> &'static str {
    STATES.iter().find(|(_, of)| *of == Some(phase)).map_or("", |(name, _)| name)
}

pub(in crate::kafka) async fn list(
    services: &Services,
    request: &Request<'_>,
    body: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let states: BTreeSet<_> = body.state_filters.iter().map(|it| it.as_str()).collect();
    let producers: BTreeSet<_> = body.producer_id_filters.iter().map(|it| it.0).collect();
    let outcome = services.transactions.list(request).await;
    let response = ListTransactionsResponse::default().with_error_code(code(&outcome, true));

    let wanted = outcome.into_iter().flatten().filter(|it| {
        (states.is_empty() || states.contains(state_of(it.phase)))
            && (producers.is_empty() || producers.contains(&it.producer))
            && (body.duration_filter < 0 || it.age_ms > Some(body.duration_filter))
    });
    let wanted = wanted.map(|it| {
        listed::TransactionState::default()
            .with_transactional_id(text(it.id).into())
            .with_producer_id(it.producer.into())
            .with_transaction_state(state_of(it.phase).into())
    });
    let unknown = states.iter().filter(|it| STATES.iter().all(|(name, _)| name != *it));
    let response = response.with_unknown_state_filters(unknown.map(text).collect());
    response.with_transaction_states(wanted.collect())
}

pub(in crate::kafka) async fn describe(
    services: &Services,
    request: &Request<'_>,
    body: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut states = Vec::new();
    // Each once, so that repeats cannot multiply the answer.
    for id in BTreeSet::from_iter(body.transactional_ids) {
        let outcome = services.transactions.with_id(request, &id).describe().await;
        let state = outcome.as_ref().map(|status| described(status, &services.metadata.current()));
        let state = state.unwrap_or_default().with_error_code(code(&outcome, true));
        states.push(state.with_transactional_id(id));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

fn described(status: &TransactionMetadata, metadata: &Metadata) -> described::TransactionState {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for partition in &status.partitions {
        if let Some(topic) = metadata.topic_by_id(partition.topic()) {
            topics.entry(&topic.name).or_default().push(partition.index().cast_signed());
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        described::TopicData::default().with_topic(text(name).into()).with_partitions(partitions)
    });
    described::TransactionState::default()
        .with_transaction_state(state_of(status.phase).into())
        .with_transaction_timeout_ms(status.timeout_ms)
        .with_transaction_start_time_ms(status.opened_ms)
        .with_producer_id(status.producer.id.into())
        .with_producer_epoch(status.producer.epoch)
        .with_topics(topics.collect())
}

pub(in crate::kafka) async fn describe_producers(
    services: &Services,
    request: &Request<'_>,
    mut body: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let mut seen = BTreeSet::new();
    for topic in &mut body.topics {
        topic.partition_indexes.retain(|&index| seen.insert((topic.name.clone(), index)));
    }
    let named = body.topics.iter().flat_map(|topic| {
        let indexes = topic.partition_indexes.iter();
        indexes.map(|&index| TopicPartition::new(&topic.name, index))
    });
    let mut outcomes = services.transactions.describe_producers(request, named).await.into_iter();
    let topics = body.topics.into_iter().map(|topic| {
        let indexes = topic.partition_indexes.iter();
        let partitions = indexes.zip(&mut outcomes).map(|(&index, outcome)| {
            let (code, message) = error_codes::of_outcome(&outcome);
            producers::PartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(code)
                .with_error_message(message)
                .with_active_producers(outcome.into_iter().flatten().map(active).collect())
        });
        producers::TopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn active(producer: ProducerState) -> producers::ProducerState {
    producers::ProducerState::default()
        .with_producer_id(producer.id().into())
        .with_producer_epoch(producer.epoch().into())
        .with_last_sequence(producer.last_sequence())
        .with_last_timestamp(producer.written_ms())
        .with_coordinator_epoch(producer.last_ended().unwrap_or(-1))
        .with_current_txn_start_offset(producer.open_from().map_or(-1, Offset::get))
}
