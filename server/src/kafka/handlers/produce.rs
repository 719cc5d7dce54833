//! Produce. The pending reply keeps nothing of the frame, so the frame's memory is freed as soon as
//! its batches are committed.

use std::time::Duration;

use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::fields::text;
use crate::api_error::ApiError;
use crate::kafka::close_reason::CloseReason;
use crate::kafka::dispatch::Deferred;
use crate::kafka::error_codes;
use crate::replica::Acks;
use crate::services::{ProduceTarget, Request, Services, TopicPartition};

const STORAGE_ERROR_VERSION: i16 = 4;
/// A request that states no timeout still waits this long for followers.
const TIMEOUT_MIN: Duration = Duration::from_secs(1);
/// A request weighs 1, plus 1 for each full run of this many batches.
const BATCHES_PER_WEIGHT: usize = 256;

pub(in crate::kafka) async fn produce<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: ProduceRequest,
) -> Deferred<impl Future<Output = Result<Option<ProduceResponse>, CloseReason>> + use<'c>> {
    let acks = body.acks;
    let batches = body.topic_data.iter().map(|topic| topic.partition_data.len()).sum();
    let weight = 1 + (batches + body.topic_data.len()) / BATCHES_PER_WEIGHT;

    let timeout = Duration::from_millis(body.timeout_ms.max(0) as u64).max(TIMEOUT_MIN);
    let wanted = if acks == -1 { Acks::All(timeout) } else { Acks::Leader };
    let mut produce = services.produce.begin(request, batches, wanted);
    let mut accepted = if (-1..=1).contains(&acks) { Ok(()) } else { Err(ApiError::InvalidAcks) };
    if let Some(id) = &body.transactional_id {
        let batches = body.topic_data.iter().flat_map(|topic| {
            topic.partition_data.iter().map(|it| {
                let named = TopicPartition::new(&topic.name, it.index);
                (named, it.records.as_deref().unwrap_or_default())
            })
        });
        // Boxed, so that other requests do not pay for its size.
        accepted = accepted.and(Box::pin(produce.verify_transaction(id, batches)).await);
    }
    let mut topics = Vec::with_capacity(body.topic_data.len());
    for topic in body.topic_data {
        let target = accepted.clone().and_then(|()| services.produce.target(request, &topic.name));
        let append_time = target.as_ref().ok().and_then(ProduceTarget::append_time);
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        for partition in topic.partition_data {
            let records = partition.records.unwrap_or_default();
            match &target {
                Ok(target) => produce.add(target, partition.index, records).await,
                Err(error) => {
                    produce.reject((&topic.name, partition.index), &records, error.clone());
                }
            }
            let response = PartitionProduceResponse::default().with_index(partition.index);
            partitions.push(response.with_log_append_time_ms(append_time.unwrap_or(-1)));
        }
        let response = TopicProduceResponse::default().with_name(text(topic.name.as_str()).into());
        topics.push(response.with_partition_responses(partitions));
    }
    let name_bytes: usize = topics.iter().map(|topic| topic.name.len()).sum();
    let submitted = produce.submit();

    let knows_storage_error = request.version >= STORAGE_ERROR_VERSION;
    let response = async move {
        let outcomes = services.produce.acknowledge(submitted).await;
        if acks == 0 {
            // Closing the connection is the only way to tell this client of an error.
            return match outcomes.into_iter().find_map(Result::err) {
                Some(error) => Err(CloseReason::Unacknowledged(error)),
                None => Ok(None),
            };
        }
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (partition, outcome) in partitions.zip(outcomes) {
            match outcome {
                Ok(stored) => {
                    partition.base_offset = stored.base_offset.get();
                    partition.log_start_offset = stored.log_start.get();
                }
                Err(error) => {
                    (partition.base_offset, partition.log_append_time_ms) = (-1, -1);
                    partition.error_code = error_codes::for_client(&error, knows_storage_error);
                    let named = error.records().iter();
                    let named = named
                        .map(|&index| BatchIndexAndErrorMessage::default().with_batch_index(index));
                    partition.record_errors = named.collect();
                    partition.error_message = Some(text(error));
                }
            }
        }
        Ok(Some(ProduceResponse::default().with_responses(topics)))
    };
    Deferred::Light { weight: weight + name_bytes / 4096, response }
}
