//! Produce. The pending reply keeps nothing of the frame, whose memory returns with the commit.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::{Call, CloseReason, Pending, Reply, codes, text};
use crate::api_error::ApiError;
use crate::replica::partition::Acks;
use crate::services::{Destination, Named, Session};

const STORAGE_ERROR_VERSION: i16 = 4;
/// A request that states no timeout still waits this long for followers.
const PATIENCE_MIN: Duration = Duration::from_secs(1);
const BATCHES_PER_WEIGHT: usize = 256;

pub(super) async fn start(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<ProduceRequest>(frame)?;
    let acks = request.acks;
    let batches = request.topic_data.iter().map(|topic| topic.partition_data.len()).sum();
    let weight = 1 + (batches + request.topic_data.len()) / BATCHES_PER_WEIGHT;

    let patience = Duration::from_millis(request.timeout_ms.max(0) as u64).max(PATIENCE_MIN);
    let wanted = if acks == -1 { Acks::All(patience) } else { Acks::Leader };
    let mut produce = session.produce(batches, wanted);
    let mut permitted = if (-1..=1).contains(&acks) { Ok(()) } else { Err(ApiError::InvalidAcks) };
    if let Some(id) = &request.transactional_id {
        let batches = request.topic_data.iter().flat_map(|topic| {
            topic.partition_data.iter().map(|it| {
                let named = Named { topic: &topic.name, index: it.index, epoch: None };
                (named, it.records.as_deref().unwrap_or_default())
            })
        });
        // Boxed, so that other requests do not pay for its size.
        permitted = permitted.and(Box::pin(produce.enter(id, batches)).await);
    }
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data {
        let destination = permitted.clone().and_then(|()| session.destination(&topic.name));
        let append_time = destination.as_ref().ok().and_then(Destination::append_time);
        let mut partitions = Vec::with_capacity(topic.partition_data.len());
        for partition in topic.partition_data {
            let records = partition.records.unwrap_or_default();
            match &destination {
                Ok(destination) => produce.add(destination, partition.index, records).await,
                Err(refusal) => {
                    produce.turn_away((&topic.name, partition.index), &records, refusal.clone());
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

    let reply = async move {
        let outcomes = session.acknowledge(submitted).await;
        if acks == 0 {
            let refusal = outcomes.into_iter().find_map(Result::err);
            return refusal.map_or(Ok(Reply::Nothing), |why| Err(CloseReason::Unacknowledged(why)));
        }
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        for (partition, outcome) in partitions.zip(outcomes) {
            match outcome {
                Ok(stored) => {
                    partition.base_offset = stored.base_offset.get();
                    partition.log_start_offset = stored.log_start.get();
                }
                Err(refusal) => {
                    let knows_storage_error = call.version >= STORAGE_ERROR_VERSION;
                    (partition.base_offset, partition.log_append_time_ms) = (-1, -1);
                    partition.error_code = codes::for_client(&refusal, knows_storage_error);
                    let named = refusal.records().iter();
                    let named = named
                        .map(|&index| BatchIndexAndErrorMessage::default().with_batch_index(index));
                    partition.record_errors = named.collect();
                    partition.error_message = Some(text(refusal));
                }
            }
        }
        call.reply(&ProduceResponse::default().with_responses(topics))
    };
    Ok(Pending { weight: weight + name_bytes / 4096, reply: reply.boxed_local() })
}
