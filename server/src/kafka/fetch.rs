//! Fetch. Every fetch is a full one: the answer's session id of 0 declines an incremental session.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::Aborted;
use flushline_wire::response;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::{Call, CloseReason, Coded, Pending, Reply, codes, isolation, stated_epoch};
use crate::api_error::ApiError;
use crate::replica::manager::{Batches, Extent};
use crate::services::{FetchLimits, Fetched, Named, Session, Wanted};

const STORAGE_ERROR_VERSION: i16 = 6;

pub(super) async fn start(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<FetchRequest>(frame)?;
    Ok(call.later(async move { answer(&session, call, &request).await }))
}

async fn answer(
    session: &Session,
    call: Call,
    request: &FetchRequest,
) -> Result<Reply, CloseReason> {
    // Epochs 0 and -1 open and close a session; any other continues one that we never gave.
    if !matches!(request.session_epoch, 0 | -1) {
        let code = ResponseError::FetchSessionIdNotFound.code();
        return call.reply(&FetchResponse::default().with_error_code(code));
    }
    let wanted = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| Wanted {
            partition: Named {
                topic: &topic.topic,
                index: partition.partition,
                epoch: stated_epoch(partition.current_leader_epoch),
            },
            from: Offset::new(partition.fetch_offset),
            bytes_max: amount(partition.partition_max_bytes),
        })
    });
    let limits = FetchLimits {
        bytes_min: amount(request.min_bytes),
        bytes_max: amount(request.max_bytes),
        wait_max: Duration::from_millis(amount(request.max_wait_ms) as u64),
        isolation: isolation(request.isolation_level),
    };
    let Fetched { partitions, memory } = session.fetch(wanted, limits).await;

    let mut outcomes = partitions.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            let mut data = partition_data(outcome, call.version);
            data.aborted_transactions.take_if(|_| request.isolation_level == 0);
            data.with_partition_index(asked.partition)
        });
        FetchableTopicResponse::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    let response = FetchResponse::default().with_responses(topics.collect());
    response.errors().count(session);
    let chunks = response::encode_chunks(call.correlation_id, call.version, &response)?;
    Ok(Reply::Records(chunks, memory))
}

fn partition_data(outcome: Result<(Extent, Batches), ApiError>, version: i16) -> PartitionData {
    let named = |it: Aborted| {
        AbortedTransaction::default()
            .with_producer_id(it.producer().into())
            .with_first_offset(it.first_offset().get())
    };
    match outcome {
        Ok((extent, Batches { bytes, aborted })) => PartitionData::default()
            .with_high_watermark(extent.high_watermark.get())
            .with_last_stable_offset(extent.stable.get())
            .with_log_start_offset(extent.start.get())
            .with_aborted_transactions(Some(aborted.into_iter().map(named).collect()))
            .with_records(Some(bytes)),
        Err(refusal) => PartitionData::default()
            .with_error_code(codes::for_client(&refusal, version >= STORAGE_ERROR_VERSION))
            .with_high_watermark(-1)
            .with_aborted_transactions(None)
            .with_records(Some(Bytes::new())),
    }
}

fn amount(field: i32) -> usize {
    usize::try_from(field).unwrap_or(0)
}
