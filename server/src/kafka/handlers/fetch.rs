//! Fetch, with incremental sessions (KIP-227), topic ids (KIP-516) and hints at new leaders
//! (KIP-951).
//!
//! Followers use the nodes' own protocol, so every fetch here is a consumer's, and the fields that
//! only Kafka's replicas set are ignored.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::batch::Aborted;
use flushline_records::{Offset, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use uuid::Uuid;

use super::fields::{isolation, stated_epoch, text};
use crate::kafka::error_codes;
use crate::kafka::response::FetchedRecords;
use crate::replica::FetchedBatches;
use crate::services::{
    FetchLimits, FetchOutcome, FetchPosition, FetchResult, PartitionKey, Request, Services,
    SessionError, SessionTurn, TopicKey,
};

const STORAGE_ERROR_VERSION: i16 = 6;
const TOPIC_ID_VERSION: i16 = 13;
const LEADER_HINT_VERSION: i16 = 16;

pub(in crate::kafka) async fn fetch(
    services: &Services,
    request: &Request<'_>,
    body: FetchRequest,
) -> FetchedRecords {
    let uses_topic_ids = request.version >= TOPIC_ID_VERSION;
    // A name is copied, so that a session does not keep the request's frame.
    let topic_key = |name: &str, id: Uuid| {
        if uses_topic_ids { TopicKey::Id(TopicId::new(id)) } else { TopicKey::Name(name.into()) }
    };
    let updated = body.topics.iter().flat_map(|asked| {
        let topic = topic_key(&asked.topic, asked.topic_id);
        asked.partitions.iter().map(move |partition| {
            let position = FetchPosition {
                epoch: stated_epoch(partition.current_leader_epoch),
                from: Offset::new(partition.fetch_offset),
                bytes_max: amount(partition.partition_max_bytes),
            };
            (PartitionKey { topic: topic.clone(), index: partition.partition }, position)
        })
    });
    let forgotten = body.forgotten_topics_data.iter().flat_map(|forgotten| {
        let topic = topic_key(&forgotten.topic, forgotten.topic_id);
        forgotten.partitions.iter().map(move |&index| PartitionKey { topic: topic.clone(), index })
    });
    let limits = FetchLimits {
        bytes_min: amount(body.min_bytes),
        bytes_max: amount(body.max_bytes),
        wait_max: Duration::from_millis(amount(body.max_wait_ms) as u64),
        isolation: isolation(body.isolation_level),
    };
    let turn = SessionTurn { id: body.session_id, epoch: body.session_epoch, uses_topic_ids };
    let fetched = services.fetch.fetch_in_session(request, turn, updated, forgotten, limits).await;
    let (session_id, FetchResult { keys, partitions, memory }) = match fetched {
        Ok(fetched) => fetched,
        Err(error) => {
            let response = FetchResponse::default().with_error_code(session_error(error).code());
            return FetchedRecords { response, memory: None };
        }
    };

    let mut outcomes = partitions.into_iter();
    let topics = keys.chunk_by(|a, b| a.topic == b.topic).map(|keys| {
        let partitions = keys.iter().zip(&mut outcomes).map(|(key, outcome)| {
            let mut data = partition_data(outcome, request.version);
            data.aborted_transactions.take_if(|_| body.isolation_level == 0);
            data.with_partition_index(key.index)
        });
        let topic = FetchableTopicResponse::default().with_partitions(partitions.collect());
        match &keys[0].topic {
            TopicKey::Name(name) => topic.with_topic(text(name).into()),
            TopicKey::Id(id) => topic.with_topic_id(id.get()),
        }
    });
    let mut response =
        FetchResponse::default().with_session_id(session_id).with_responses(topics.collect());
    if request.version >= LEADER_HINT_VERSION {
        add_leader_hints(services, request, &mut response);
    }
    FetchedRecords { response, memory }
}

fn session_error(error: SessionError) -> ResponseError {
    match error {
        SessionError::NotFound => ResponseError::FetchSessionIdNotFound,
        SessionError::WrongEpoch => ResponseError::InvalidFetchSessionEpoch,
        SessionError::WrongTopicKeys => ResponseError::FetchSessionTopicIdError,
    }
}

/// Names the leader of each partition that was asked for at the wrong node or in an old epoch, so
/// that the client need not ask for metadata first.
fn add_leader_hints(services: &Services, request: &Request, response: &mut FetchResponse) {
    let not_leader = ResponseError::NotLeaderOrFollower.code();
    let codes = [not_leader, ResponseError::FencedLeaderEpoch.code()];
    let mut leaders = BTreeSet::new();
    for topic in &mut response.responses {
        for data in topic.partitions.iter_mut().filter(|it| codes.contains(&it.error_code)) {
            let metadata = services.metadata.current();
            let known = metadata.topic_by_id(TopicId::new(topic.topic_id));
            // A leader that is not ready has nobody else to name.
            if let Some(state) =
                known.and_then(|it| it.partitions.get(data.partition_index as usize))
                && let Some(leader) = state.leader
                && (leader != services.settings.node_id || data.error_code != not_leader)
            {
                data.current_leader = LeaderIdAndEpoch::default()
                    .with_leader_id(leader.into())
                    .with_leader_epoch(state.leader_epoch.get());
                leaders.insert(leader);
            }
        }
    }
    if leaders.is_empty() {
        return;
    }
    let metadata = services.metadata.current();
    let brokers = services.brokers.all(request, &metadata);
    let endpoints = brokers.filter(|broker| leaders.contains(&broker.node)).map(|broker| {
        NodeEndpoint::default()
            .with_node_id(broker.node.into())
            .with_host(text(&broker.endpoint.host))
            .with_port(broker.endpoint.port.into())
            .with_rack(broker.rack.map(text))
    });
    response.node_endpoints = endpoints.collect();
}

fn partition_data(outcome: FetchOutcome, version: i16) -> PartitionData {
    let named = |it: Aborted| {
        AbortedTransaction::default()
            .with_producer_id(it.producer().into())
            .with_first_offset(it.first_offset().get())
    };
    match outcome {
        Ok((offset_snapshot, FetchedBatches { bytes, aborted })) => PartitionData::default()
            .with_high_watermark(offset_snapshot.high_watermark.get())
            .with_last_stable_offset(offset_snapshot.last_stable.get())
            .with_log_start_offset(offset_snapshot.start.get())
            .with_aborted_transactions(Some(aborted.into_iter().map(named).collect()))
            .with_records(Some(bytes)),
        Err(error) => PartitionData::default()
            .with_error_code(error_codes::for_client(&error, version >= STORAGE_ERROR_VERSION))
            .with_high_watermark(-1)
            .with_aborted_transactions(None)
            .with_records(Some(Bytes::new())),
    }
}

fn amount(field: i32) -> usize {
    usize::try_from(field).unwrap_or(0)
}
