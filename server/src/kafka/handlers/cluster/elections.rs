//! ElectLeaders.

use std::time::Duration;

use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use crate::api_error::ApiError;
use crate::kafka::error_codes;
use crate::kafka::handlers::fields::text;
use crate::services::{Election, Request, Services, TopicPartition};

const WHOLE_ERROR_VERSION: i16 = 1;

pub(in crate::kafka) async fn elect_leaders(
    services: &Services,
    request: &Request<'_>,
    body: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let (metadata, mut partitions) = (services.metadata.current(), Vec::new());
    let named = TopicPartition::new;
    for asked in body.topic_partitions.iter().flatten() {
        partitions.extend(asked.partitions.iter().map(|&it| named(asked.topic.as_str(), it)));
    }
    let is_for_all = body.topic_partitions.is_none();
    for topic in metadata.topics().filter(|_| is_for_all) {
        partitions.extend((0..topic.partitions.len() as i32).map(|it| named(&topic.name, it)));
    }

    let whole = elect(services, request, &body, &partitions).await;
    let error_code = error_codes::of_outcome(&whole).0;
    let outcomes = whole.unwrap_or_else(|error| vec![Err(error); partitions.len()]);
    let mut results: Vec<_> = partitions.iter().zip(outcomes).collect();
    // As on Kafka, a request for all partitions hears only of those that had an election.
    results.retain(|(_, outcome)| {
        !is_for_all || error_code == 0 && !matches!(outcome, Err(ApiError::ElectionNotNeeded))
    });
    let topics = results.chunk_by(|a, b| a.0.topic == b.0.topic).map(|results| {
        let partitions = results.iter().map(|(named, outcome)| {
            let (code, message) = error_codes::of_outcome(outcome);
            let result = PartitionResult::default().with_partition_id(named.index);
            result.with_error_code(code).with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_topic(text(results[0].0.topic).into())
            .with_partition_result(partitions.collect())
    });
    ElectLeadersResponse::default()
        .with_error_code(if request.version >= WHOLE_ERROR_VERSION { error_code } else { 0 })
        .with_replica_election_results(topics.collect())
}

async fn elect(
    services: &Services,
    request: &Request<'_>,
    body: &ElectLeadersRequest,
    partitions: &[TopicPartition<'_>],
) -> Result<Vec<Result<(), ApiError>>, ApiError> {
    let election = match body.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        _ => return Err(ApiError::InvalidRequest("an election is preferred (0) or unclean (1)")),
    };
    let time_max = Duration::from_millis(body.timeout_ms.max(0) as u64);
    services.cluster.elect_leaders(request, election, partitions, time_max).await
}
