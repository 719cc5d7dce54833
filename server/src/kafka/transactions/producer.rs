//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use std::rc::Rc;

use bytes::Bytes;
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
use crate::kafka::{Call, CloseReason, Pending};
use crate::services::{Named, Session};

const FENCED_VERSION: i16 = 2;
const INIT_FENCED_VERSION: i16 = 4;

/// As on Kafka, a producer without a transactional id gets a new id each time that it asks.
pub(in crate::kafka) async fn init(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<InitProducerIdRequest>(frame)?;
    Ok(call.later(async move {
        let former = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let outcome = match &request.transactional_id {
            Some(id) => {
                let former = Some(former).filter(|former| former.id >= 0);
                session.transactional(id).take_over(request.transaction_timeout_ms, former).await
            }
            // Clients retry this error; the controller has logged the cause.
            None => match session.new_idempotent_producer().await {
                Ok(id) => Ok(Producer { id, epoch: 0 }),
                Err(ApiError::Denied(resource, _)) => Err(TransactionError::Denied(resource)),
                Err(_) => Err(TransactionError::Loading),
            },
        };
        let producer = outcome.unwrap_or(Producer { id: -1, epoch: -1 });
        let response = InitProducerIdResponse::default()
            .with_error_code(code(&outcome, call.version >= INIT_FENCED_VERSION))
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch);
        call.reply(&response)
    }))
}

pub(in crate::kafka) async fn add_partitions(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<AddPartitionsToTxnRequest>(frame)?;
    Ok(call.later(async move {
        let (id, epoch) = (request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
        let named = request.v3_and_below_topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|&index| Named { topic: &topic.name, index, epoch: None })
        });
        let transactional = session.transactional(&request.v3_and_below_transactional_id);
        let outcomes = transactional.add_partitions(Producer { id, epoch }, named).await;
        let mut codes = outcomes.iter().map(|it| code(it, call.version >= FENCED_VERSION));
        let topics = request.v3_and_below_topics.into_iter().map(|topic| {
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
        call.reply(&response.with_results_by_topic_v3_and_below(topics.collect()))
    }))
}

pub(in crate::kafka) async fn add_offsets(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<AddOffsetsToTxnRequest>(frame)?;
    Ok(call.later(async move {
        let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let transactional = session.transactional(&request.transactional_id);
        let outcome = transactional.add_group(producer, &request.group_id).await;
        let code = code(&outcome, call.version >= FENCED_VERSION);
        call.reply(&AddOffsetsToTxnResponse::default().with_error_code(code))
    }))
}

pub(in crate::kafka) async fn end(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<EndTxnRequest>(frame)?;
    Ok(call.later(async move {
        let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let decision = if request.committed { Decision::Commit } else { Decision::Abort };
        let outcome =
            session.transactional(&request.transactional_id).end(producer, decision).await;
        let code = code(&outcome, call.version >= FENCED_VERSION);
        call.reply(&EndTxnResponse::default().with_error_code(code))
    }))
}
