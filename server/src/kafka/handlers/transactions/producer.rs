//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use flushline_records::batch::Decision;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse,
};

use super::code;
use crate::api_error::ApiError;
use crate::coordinator::transactions::{Producer, TransactionError};
use crate::services::{Request, Services, TopicPartition};

const FENCED_VERSION: i16 = 2;
const INIT_FENCED_VERSION: i16 = 4;

/// As on Kafka, a producer without a transactional id gets a new id each time that it asks.
pub(in crate::kafka) async fn init(
    services: &Services,
    request: &Request<'_>,
    body: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let former = Producer { id: body.producer_id.0, epoch: body.producer_epoch };
    let outcome = match &body.transactional_id {
        Some(id) => {
            let former = Some(former).filter(|former| former.id >= 0);
            services
                .transactions
                .with_id(request, id)
                .init_producer(body.transaction_timeout_ms, former)
                .await
        }
        // Clients retry this error; the controller has logged the cause.
        None => match services.transactions.new_idempotent_producer(request).await {
            Ok(id) => Ok(Producer { id, epoch: 0 }),
            Err(ApiError::Denied(resource, _)) => Err(TransactionError::Denied(resource)),
            Err(_) => Err(TransactionError::Loading),
        },
    };
    let producer = outcome.unwrap_or(Producer { id: -1, epoch: -1 });
    InitProducerIdResponse::default()
        .with_error_code(code(&outcome, request.version >= INIT_FENCED_VERSION))
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
}

pub(in crate::kafka) async fn add_partitions(
    services: &Services,
    request: &Request<'_>,
    body: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let (id, epoch) = (body.v3_and_below_producer_id.0, body.v3_and_below_producer_epoch);
    let named = body.v3_and_below_topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| TopicPartition::new(&topic.name, index))
    });
    let transactional = services.transactions.with_id(request, &body.v3_and_below_transactional_id);
    let outcomes = transactional.add_partitions(Producer { id, epoch }, named).await;
    let mut codes = outcomes.iter().map(|it| code(it, request.version >= FENCED_VERSION));
    let topics = body.v3_and_below_topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(&index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(partitions.collect())
            .with_name(topic.name)
    });
    let response = AddPartitionsToTxnResponse::default();
    response.with_results_by_topic_v3_and_below(topics.collect())
}

pub(in crate::kafka) async fn add_offsets(
    services: &Services,
    request: &Request<'_>,
    body: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let producer = Producer { id: body.producer_id.0, epoch: body.producer_epoch };
    let transactional = services.transactions.with_id(request, &body.transactional_id);
    let outcome = transactional.add_offsets(producer, &body.group_id).await;
    let code = code(&outcome, request.version >= FENCED_VERSION);
    AddOffsetsToTxnResponse::default().with_error_code(code)
}

pub(in crate::kafka) async fn end(
    services: &Services,
    request: &Request<'_>,
    body: EndTxnRequest,
) -> EndTxnResponse {
    let producer = Producer { id: body.producer_id.0, epoch: body.producer_epoch };
    let decision = if body.committed { Decision::Commit } else { Decision::Abort };
    let outcome = services
        .transactions
        .with_id(request, &body.transactional_id)
        .end(producer, decision)
        .await;
    let code = code(&outcome, request.version >= FENCED_VERSION);
    EndTxnResponse::default().with_error_code(code)
}
