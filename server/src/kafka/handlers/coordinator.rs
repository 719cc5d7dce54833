//! FindCoordinator.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::fields::text;
use crate::api_error::ApiError;
use crate::kafka::error_codes;
use crate::services::{CoordinatorType, Request, Services};

const BATCHED_VERSION: i16 = 4;

pub(in crate::kafka) async fn find(
    services: &Services,
    request: &Request<'_>,
    body: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let kind = match body.key_type {
        0 => Ok(CoordinatorType::Group),
        1 => Ok(CoordinatorType::Transaction),
        _ => Err(ApiError::InvalidRequest("only groups and transactions have coordinators")),
    };
    let single = (request.version < BATCHED_VERSION).then_some(&body.key);
    let keys = body.coordinator_keys.iter().chain(single).map(|key| key.as_str());
    let lookup = match kind {
        Ok(kind) => Ok(services.coordinators.lookup(request, kind, keys).await),
        Err(error) => Err(error),
    };
    let locate = |key: &str| lookup.as_ref().map_err(ApiError::clone)?.find(key);
    let find = |key: &str| match locate(key) {
        Ok(broker) => Coordinator::default()
            .with_error_message(None)
            .with_node_id(BrokerId(broker.node))
            .with_host(text(&broker.endpoint.host))
            .with_port(broker.endpoint.port.into()),
        Err(error) => Coordinator::default()
            .with_error_code(match error {
                ApiError::InvalidRequest(_) | ApiError::Denied(..) => error_codes::of(&error),
                _ => ResponseError::CoordinatorNotAvailable.code(),
            })
            .with_error_message(Some(text(error)))
            .with_node_id(BrokerId(-1))
            .with_port(-1),
    };
    let response = FindCoordinatorResponse::default();
    if request.version < BATCHED_VERSION {
        let found = find(&body.key);
        response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port)
    } else {
        let mut each = Vec::new();
        for key in body.coordinator_keys {
            each.push(find(&key).with_key(key));
            tokio::task::coop::consume_budget().await;
        }
        response.with_coordinators(each)
    }
}
