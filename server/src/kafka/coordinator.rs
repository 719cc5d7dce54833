//! FindCoordinator.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Call, CloseReason, Pending, codes, text};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::Action;
use crate::config::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::services::Session;

const BATCHED_VERSION: i16 = 4;
/// By the type of a key.
const KINDS: [(&str, Resource); 2] =
    [(OFFSETS_TOPIC, Resource::Group), (TRANSACTIONS_TOPIC, Resource::TransactionalId)];

pub(super) async fn find(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<FindCoordinatorRequest>(frame)?;
    Ok(call.later(async move {
        let kind = KINDS.get(request.key_type as usize).copied();
        let kind =
            kind.ok_or(ApiError::InvalidRequest("only groups and transactions have coordinators"));
        let single = (call.version < BATCHED_VERSION).then_some(&request.key);
        let mut keys = request.coordinator_keys.iter().chain(single);
        let prepared = match kind {
            Ok((topic, resource))
                if keys.any(|key| session.may(Action::Describe, resource, key)) =>
            {
                session.prepare(topic).await
            }
            _ => Ok(()),
        };
        let metadata = session.metadata();
        let locate = |key: &str| {
            let (topic, resource) = kind.clone()?;
            session.permit(Action::Describe, resource, key).and(prepared.clone())?;
            let node = session.coordinator(topic, key);
            session.brokers(&metadata).find(|it| Some(it.node) == node).ok_or(ApiError::NoLeader)
        };
        let find = |key: &str| match locate(key) {
            Ok(broker) => Coordinator::default()
                .with_error_message(None)
                .with_node_id(BrokerId(broker.node))
                .with_host(text(&broker.endpoint.host))
                .with_port(broker.endpoint.port.into()),
            Err(refusal) => Coordinator::default()
                .with_error_code(match refusal {
                    ApiError::InvalidRequest(_) | ApiError::Denied(..) => codes::of(&refusal),
                    _ => ResponseError::CoordinatorNotAvailable.code(),
                })
                .with_error_message(Some(text(refusal)))
                .with_node_id(BrokerId(-1))
                .with_port(-1),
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
            let mut each = Vec::new();
            for key in request.coordinator_keys {
                each.push(find(&key).with_key(key));
                tokio::task::coop::consume_budget().await;
            }
            response.with_coordinators(each)
        })
    }))
}
