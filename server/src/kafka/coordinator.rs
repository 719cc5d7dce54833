//! FindCoordinator and InitProducerId.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest,
    InitProducerIdResponse,
};

use super::{Call, Hangup, Pending, text};
use crate::broker::Session;
use crate::groups;
use crate::refusal::Refusal;

const BATCHED_VERSION: i16 = 4;
const GROUP_KEY: i8 = 0;

/// A transactional id gets this node, which tells its client at once that there are no
/// transactions; "not available" would keep it retrying for good.
pub(super) async fn find(session: Rc<Session>, frame: Bytes) -> Result<Pending, Hangup> {
    let (call, request) = Call::decode::<FindCoordinatorRequest>(frame)?;
    Ok(call.later(async move {
        let is_group = request.key_type == GROUP_KEY;
        let prepared = if is_group { session.prepare_groups().await } else { Ok(()) };
        let metadata = session.metadata();
        let find = |key: &str| {
            let node = match is_group {
                true => groups::coordinator(&metadata, key),
                false => Some(session.settings().node_id),
            };
            let broker = session.brokers(&metadata).find(|broker| Some(broker.node) == node);
            match prepared.clone().and(broker.ok_or(Refusal::NoLeader)) {
                Ok(broker) => Coordinator::default()
                    .with_error_message(None)
                    .with_node_id(BrokerId(broker.node))
                    .with_host(text(&broker.endpoint.host))
                    .with_port(broker.endpoint.port.into()),
                Err(refusal) => Coordinator::default()
                    .with_error_code(ResponseError::CoordinatorNotAvailable.code())
                    .with_error_message(Some(text(refusal)))
                    .with_node_id(BrokerId(-1))
                    .with_port(-1),
            }
        };
        let response = FindCoordinatorResponse::default();
        call.reply(&if call.version < BATCHED_VERSION {
            let found = find(&request.key);
            response
                .with_error_code(found.error_code)
                .with_error_message(found.error_message)
                .with_node_id(found.node_id)
                .with_host(found.host)
                .with_port(found.port)
        } else {
            let each = request.coordinator_keys.into_iter().map(|key| find(&key).with_key(key));
            response.with_coordinators(each.collect())
        })
    }))
}

/// As on Kafka, a producer without a transactional id gets a new id each time that it asks.
pub(super) async fn init_producer_id(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, Hangup> {
    let (call, request) = Call::decode::<InitProducerIdRequest>(frame)?;
    Ok(call.later(async move {
        let id = match request.transactional_id {
            // librdkafka retries "unsupported" until it times out; this code ends it at once.
            Some(_) => {
                session.complain(Refusal::NoTransactions);
                Err(ResponseError::TransactionalIdAuthorizationFailed)
            }
            // Clients retry this code; the controller has logged the cause.
            None => {
                session.new_producer_id().await.or(Err(ResponseError::CoordinatorLoadInProgress))
            }
        };
        let response = InitProducerIdResponse::default();
        call.reply(&match id {
            Ok(id) => response.with_producer_id(id.into()).with_producer_epoch(0),
            Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
        })
    }))
}
