//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs. Only topics have dynamic settings.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use crate::api_error::ApiError;
use crate::config::{ConfigEntry, ConfigSource, Edit, Kind, Operation};
use crate::kafka::error_codes;
use crate::services::{ConfigChange, Request, Services, check_count};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const OTHER_RESOURCE: ApiError = ApiError::InvalidRequest("only topics and brokers have settings");

pub(super) fn source(origin: ConfigSource) -> i8 {
    match origin {
        ConfigSource::Topic => 1,
        ConfigSource::Broker => 4,
        ConfigSource::Default => 5,
    }
}

fn config_type(kind: Kind) -> i8 {
    match kind {
        Kind::Boolean => 1,
        Kind::Text | Kind::OneOf(_) => 2,
        Kind::Secret => 9,
        Kind::Integer { max, .. } if i32::try_from(max).is_ok() => 3,
        Kind::Integer { .. } => 5,
        Kind::Ratio => 6,
        Kind::AnyOf(_) => 7,
    }
}

pub(in crate::kafka) async fn describe(
    services: &Services,
    request: &Request<'_>,
    body: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
    let resources = body.resources.iter();
    for resource in resources.filter(|it| seen.insert((it.resource_type, &it.resource_name))) {
        let found =
            check_count(body.resources.len()).and_then(|()| find(services, request, resource));
        let (error_code, error_message) = error_codes::of_outcome(&found);
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |one: &ConfigEntry| keys.is_empty() || keys.iter().any(|k| **k == *one.name);
        let configs = found.unwrap_or_default().into_iter().filter(is_asked);
        let read_only = resource.resource_type != TOPIC;
        let configs = configs.map(|one| entry(one, &body).with_read_only(read_only));
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(error_code)
            .with_error_message(error_message);
        results.push(result.with_configs(configs.collect()));
        tokio::task::coop::consume_budget().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn find(
    services: &Services,
    request: &Request<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<ConfigEntry>, ApiError> {
    match resource.resource_type {
        TOPIC => services.configs.describe_topic(request, &resource.resource_name),
        BROKER => services.configs.describe_broker(request, &resource.resource_name),
        _ => Err(OTHER_RESOURCE),
    }
}

fn entry(described: ConfigEntry, body: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let origin = described.origin();
    let synonyms = described.synonyms.into_iter().filter(|_| body.include_synonyms).map(|layer| {
        DescribeConfigsSynonym::default()
            .with_name(StrBytes::from_static_str(layer.name))
            .with_value(Some(layer.value.into()))
            .with_source(source(layer.origin))
    });
    let help = body.include_documentation.then(|| StrBytes::from_static_str(described.help));
    DescribeConfigsResourceResult::default()
        .with_name(StrBytes::from_static_str(described.name))
        .with_value(described.value.map(StrBytes::from_string))
        .with_config_source(source(origin))
        .with_synonyms(synonyms.collect())
        .with_is_sensitive(matches!(described.kind, Kind::Secret))
        .with_config_type(config_type(described.kind))
        .with_documentation(help)
}

/// A setting that is left out, or has no value, returns to the broker's default.
pub(in crate::kafka) async fn alter(
    services: &Services,
    request: &Request<'_>,
    body: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let changes = body.resources.iter().map(|resource| {
        let edits = resource.configs.iter().map(|config| {
            let value = config.value.as_deref();
            let operation = if value.is_some() { Operation::Set } else { Operation::Delete };
            Edit { operation, name: &config.name, value }
        });
        let (name, edits) = (&resource.resource_name, edits.collect());
        Ok((resource.resource_type, ConfigChange { name, replaces: true, edits }))
    });
    let outcomes = apply(services, request, changes, body.validate_only).await;

    let responses = body.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let (error_code, error_message) = error_codes::of_outcome(&outcome);
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(error_code)
            .with_error_message(error_message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub(in crate::kafka) async fn alter_incrementally(
    services: &Services,
    request: &Request<'_>,
    body: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let changes = body.resources.iter().map(|resource| {
        let edits = resource.configs.iter().map(|config| {
            let operation = operation(config.config_operation)?;
            Ok(Edit { operation, name: &config.name, value: config.value.as_deref() })
        });
        let (name, edits) = (&resource.resource_name, edits.collect::<Result<_, ApiError>>()?);
        Ok((resource.resource_type, ConfigChange { name, replaces: false, edits }))
    });
    let outcomes = apply(services, request, changes, body.validate_only).await;

    let results = body.resources.into_iter().zip(outcomes).map(|(asked, outcome)| {
        let (code, message) = error_codes::of_outcome(&outcome);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
    });
    IncrementalAlterConfigsResponse::default().with_responses(results.collect())
}

fn operation(number: i8) -> Result<Operation, ApiError> {
    match number {
        0 => Ok(Operation::Set),
        1 => Ok(Operation::Delete),
        2 => Ok(Operation::Append),
        3 => Ok(Operation::Subtract),
        _ => Err(ApiError::InvalidRequest("an operation is set, delete, append or subtract")),
    }
}

/// The outcome of each change, in order. A change comes with its resource type, or is an error if
/// it could not be parsed.
async fn apply<'a>(
    services: &Services,
    request: &Request<'_>,
    changes: impl Iterator<Item = Result<(i8, ConfigChange<'a>), ApiError>>,
    validate_only: bool,
) -> Vec<Result<(), ApiError>> {
    let (mut outcomes, mut of_topics, mut positions) = (Vec::new(), Vec::new(), Vec::new());
    for (position, change) in changes.enumerate() {
        outcomes.push(change.and_then(|(resource_type, change)| match resource_type {
            TOPIC => {
                of_topics.push(change);
                positions.push(position);
                Ok(())
            }
            BROKER => services.configs.alter_broker(request, change.name, &change.edits),
            _ => Err(OTHER_RESOURCE),
        }));
    }
    let applied = services.configs.alter_topics(request, &of_topics, validate_only).await;
    for (position, applied) in positions.into_iter().zip(applied) {
        outcomes[position] = applied;
    }
    outcomes
}
