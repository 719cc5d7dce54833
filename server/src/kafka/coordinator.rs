//! FindCoordinator.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Call, Hangup, Pending, text};
use crate::broker::Session;
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::refusal::Refusal;

const BATCHED_VERSION: i16 = 4;
/// By the type of a key.
const TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

pub(super) async fn find(session: Rc<Session>, frame: Bytes) -> Result<Pending, Hangup> {
    let (call, request) = Call::decode::<FindCoordinatorRequest>(frame)?;
    Ok(call.later(async move {
        let topic = TOPICS.get(request.key_type as usize);
        let prepared = match topic {
            Some(topic) => session.prepare(topic).await,
            None => Err(Refusal::InvalidRequest("only groups and transactions have coordinators")),
        };
        let code = match topic {
            Some(_) => ResponseError::CoordinatorNotAvailable,
            None => ResponseError::InvalidRequest,
        };
        let metadata = session.metadata();
        let find = |key: &str| {
            let node = topic.and_then(|topic| session.coordinator(topic, key));
            let broker = session.brokers(&metadata).find(|broker| Some(broker.node) == node);
            match prepared.clone().and(broker.ok_or(Refusal::NoLeader)) {
                Ok(broker) => Coordinator::default()
                    .with_error_message(None)
                    .with_node_id(BrokerId(broker.node))
                    .with_host(text(&broker.endpoint.host))
                    .with_port(broker.endpoint.port.into()),
                Err(refusal) => Coordinator::default()
                    .with_error_code(code.code())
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
