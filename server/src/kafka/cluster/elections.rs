//! ElectLeaders.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use crate::api_error::ApiError;
use crate::kafka::{Call, CloseReason, Pending, codes, text};
use crate::services::{Election, Named, Session};

const WHOLE_ERROR_VERSION: i16 = 1;

pub(in crate::kafka) async fn start(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<ElectLeadersRequest>(frame)?;
    Ok(call.later(async move {
        let (metadata, mut partitions) = (session.metadata(), Vec::new());
        let named = |topic, index| Named { topic, index, epoch: None };
        for asked in request.topic_partitions.iter().flatten() {
            partitions.extend(asked.partitions.iter().map(|&it| named(asked.topic.as_str(), it)));
        }
        let is_for_all = request.topic_partitions.is_none();
        for topic in metadata.topics().filter(|_| is_for_all) {
            partitions.extend((0..topic.partitions.len() as i32).map(|it| named(&topic.name, it)));
        }

        let whole = elect(&session, &request, &partitions).await;
        let error_code = codes::of_outcome(&whole).0;
        let outcomes = whole.unwrap_or_else(|refusal| vec![Err(refusal); partitions.len()]);
        let mut results: Vec<_> = partitions.iter().zip(outcomes).collect();
        // As on Kafka, a request for all partitions hears only of those that had an election.
        results.retain(|(_, outcome)| {
            !is_for_all || error_code == 0 && !matches!(outcome, Err(ApiError::ElectionNotNeeded))
        });
        let topics = results.chunk_by(|a, b| a.0.topic == b.0.topic).map(|results| {
            let partitions = results.iter().map(|(named, outcome)| {
                let (code, message) = codes::of_outcome(outcome);
                let result = PartitionResult::default().with_partition_id(named.index);
                result.with_error_code(code).with_error_message(message)
            });
            ReplicaElectionResult::default()
                .with_topic(text(results[0].0.topic).into())
                .with_partition_result(partitions.collect())
        });
        let response = ElectLeadersResponse::default()
            .with_error_code(if call.version >= WHOLE_ERROR_VERSION { error_code } else { 0 })
            .with_replica_election_results(topics.collect());
        call.reply(&response)
    }))
}

async fn elect(
    session: &Session,
    request: &ElectLeadersRequest,
    partitions: &[Named<'_>],
) -> Result<Vec<Result<(), ApiError>>, ApiError> {
    let election = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        _ => return Err(ApiError::InvalidRequest("an election is preferred (0) or unclean (1)")),
    };
    let time_max = Duration::from_millis(request.timeout_ms.max(0) as u64);
    session.elect_leaders(election, partitions, time_max).await
}
