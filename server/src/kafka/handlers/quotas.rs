//! DescribeClientQuotas (KIP-546). There are no quotas, so every valid filter matches nothing.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use crate::api_error::ApiError;
use crate::cluster::metadata::Action;
use crate::kafka::error_codes;
use crate::services::{Request, Services};

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

pub(in crate::kafka) async fn describe(
    services: &Services,
    request: &Request<'_>,
    body: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let permitted = services.authorizer.authorize_cluster(request, Action::DescribeConfigs);
    let outcome = permitted.and_then(|()| check_filter(&body.components));
    let (error_code, error_message) = error_codes::of_outcome(&outcome);
    DescribeClientQuotasResponse::default()
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_entries(outcome.is_ok().then(Vec::new))
}

fn check_filter(components: &[ComponentData]) -> Result<(), ApiError> {
    let mut types = BTreeSet::new();
    for component in components {
        let entity_type = component.entity_type.as_str();
        if entity_type.is_empty() || !types.insert(entity_type) {
            return Err(ApiError::InvalidRequest("give each part of a filter its own entity type"));
        } else if !["user", "client-id", "ip"].contains(&entity_type) {
            return Err(ApiError::Unsupported("an entity's type is user, client-id or ip"));
        }
        let names_it = component._match.is_some();
        if !matches!(
            (component.match_type, names_it),
            (MATCH_NAME, true) | (MATCH_DEFAULT | MATCH_ANY, false)
        ) {
            return Err(ApiError::InvalidRequest(
                "match an entity by its name, or the default or any entity without a name",
            ));
        }
    }
    if types.contains("ip") && types.len() > 1 {
        return Err(ApiError::InvalidRequest("a filter for ip can have no other entity type"));
    }
    Ok(())
}
