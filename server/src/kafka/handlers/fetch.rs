//! Fetch. Every fetch is a full one: the response's session id of 0 declines an incremental fetch
//! session (KIP-227).

use std::time::Duration;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::Aborted;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::fields::{isolation, stated_epoch};
use crate::api_error::ApiError;
use crate::kafka::error_codes;
use crate::kafka::response::FetchedRecords;
use crate::replica::{FetchedBatches, OffsetSnapshot};
use crate::services::{
    FetchLimits, FetchPartition, FetchResult, Request, Services, TopicPartition,
};

const STORAGE_ERROR_VERSION: i16 = 6;

pub(in crate::kafka) async fn fetch(
    services: &Services,
    request: &Request<'_>,
    body: FetchRequest,
) -> FetchedRecords {
    // Epochs 0 and -1 open and close a session; any other continues a session that does not exist.
    if !matches!(body.session_epoch, 0 | -1) {
        let code = ResponseError::FetchSessionIdNotFound.code();
        let response = FetchResponse::default().with_error_code(code);
        return FetchedRecords { response, memory: None };
    }
    let wanted = body.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| FetchPartition {
            partition: TopicPartition {
                topic: &topic.topic,
                index: partition.partition,
                epoch: stated_epoch(partition.current_leader_epoch),
            },
            from: Offset::new(partition.fetch_offset),
            bytes_max: amount(partition.partition_max_bytes),
        })
    });
    let limits = FetchLimits {
        bytes_min: amount(body.min_bytes),
        bytes_max: amount(body.max_bytes),
        wait_max: Duration::from_millis(amount(body.max_wait_ms) as u64),
        isolation: isolation(body.isolation_level),
    };
    let FetchResult { partitions, memory } = services.fetch.fetch(request, wanted, limits).await;

    let mut outcomes = partitions.into_iter();
    let topics = body.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            let mut data = partition_data(outcome, request.version);
            data.aborted_transactions.take_if(|_| body.isolation_level == 0);
            data.with_partition_index(asked.partition)
        });
        FetchableTopicResponse::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    let response = FetchResponse::default().with_responses(topics.collect());
    FetchedRecords { response, memory }
}

fn partition_data(
    outcome: Result<(OffsetSnapshot, FetchedBatches), ApiError>,
    version: i16,
) -> PartitionData {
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
