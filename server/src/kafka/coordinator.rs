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
use crate::refusal::Refusal;

const BATCHED_VERSION: i16 = 4;

/// The only node is every key's coordinator. Naming it lets a client find at once which group and
/// transaction APIs there are; "not available" would keep it retrying for good.
pub(super) async fn find(session: Rc<Session>, frame: Bytes) -> Result<Pending, Hangup> {
    let (call, request) = Call::decode::<FindCoordinatorRequest>(frame)?;
    Ok(call.later(async move {
        let node = BrokerId(session.settings().node_id);
        let address = &session.caller().advertised;
        let (host, port) = (text(&address.host), i32::from(address.port));
        let response = FindCoordinatorResponse::default().with_error_message(None);
        if call.version < BATCHED_VERSION {
            return call.reply(&response.with_node_id(node).with_host(host).with_port(port));
        }
        let coordinator = Coordinator::default().with_error_message(None);
        let coordinator = coordinator.with_node_id(node).with_host(host).with_port(port);
        let each =
            request.coordinator_keys.into_iter().map(|key| coordinator.clone().with_key(key));
        call.reply(&response.with_coordinators(each.collect()))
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
