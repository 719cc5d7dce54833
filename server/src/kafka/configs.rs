//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs. Only topics change while running.

use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::Bytes;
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

use super::{Call, CloseReason, Pending, codes};
use crate::api_error::ApiError;
use crate::cluster::metadata::Action;
use crate::config::{Described, Edit, Kind, Operation, Origin};
use crate::services::{Reconfiguration, Session, check_count};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const OTHER_RESOURCE: ApiError = ApiError::InvalidRequest("only topics and brokers have settings");

pub(super) fn source(origin: Origin) -> i8 {
    match origin {
        Origin::Topic => 1,
        Origin::Broker => 4,
        Origin::Default => 5,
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

pub(super) async fn describe(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<DescribeConfigsRequest>(frame)?;
    Ok(call.later(async move {
        let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
        let resources = request.resources.iter();
        for resource in resources.filter(|it| seen.insert((it.resource_type, &it.resource_name))) {
            let found =
                check_count(request.resources.len()).and_then(|()| find(&session, resource));
            let (error_code, error_message) = codes::of_outcome(&found);
            let keys = resource.configuration_keys.as_deref().unwrap_or_default();
            let is_asked =
                |one: &Described| keys.is_empty() || keys.iter().any(|k| **k == *one.name);
            let configs = found.unwrap_or_default().into_iter().filter(is_asked);
            let read_only = resource.resource_type != TOPIC;
            let configs = configs.map(|one| entry(one, &request).with_read_only(read_only));
            let result = DescribeConfigsResult::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(error_code)
                .with_error_message(error_message);
            results.push(result.with_configs(configs.collect()));
            tokio::task::coop::consume_budget().await;
        }
        call.reply(&DescribeConfigsResponse::default().with_results(results))
    }))
}

fn find(session: &Session, resource: &DescribeConfigsResource) -> Result<Vec<Described>, ApiError> {
    let settings = session.settings();
    if resource.resource_type == BROKER {
        session.permit_on_cluster(Action::DescribeConfigs)?;
    }
    match (resource.resource_type, resource.resource_name.as_str()) {
        (TOPIC, name) => {
            Ok(session.describe_topic(&*session.topic(Action::DescribeConfigs, name)?))
        }
        // These would be the defaults that were set for all brokers while running.
        (BROKER, "") => Ok(Vec::new()),
        (BROKER, id) if id == settings.node_id.to_string() => Ok(settings.describe_broker()),
        (BROKER, _) => Err(ApiError::InvalidRequest("a broker describes only itself; give its id")),
        _ => Err(OTHER_RESOURCE),
    }
}

fn entry(described: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let origin = described.origin();
    let synonyms = described.layers.into_iter().filter(|_| request.include_synonyms).map(|layer| {
        DescribeConfigsSynonym::default()
            .with_name(StrBytes::from_static_str(layer.name))
            .with_value(Some(layer.value.into()))
            .with_source(source(layer.origin))
    });
    let help = request.include_documentation.then(|| StrBytes::from_static_str(described.help));
    DescribeConfigsResourceResult::default()
        .with_name(StrBytes::from_static_str(described.name))
        .with_value(described.value.map(StrBytes::from_string))
        .with_config_source(source(origin))
        .with_synonyms(synonyms.collect())
        .with_is_sensitive(matches!(described.kind, Kind::Secret))
        .with_config_type(config_type(described.kind))
        .with_documentation(help)
}

/// A setting that is left out, or has no value, follows the broker again.
pub(super) async fn alter(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<AlterConfigsRequest>(frame)?;
    let changes = request.resources.iter().map(|resource| {
        let edits = resource.configs.iter().map(|config| {
            let value = config.value.as_deref();
            let operation = if value.is_some() { Operation::Set } else { Operation::Delete };
            Edit { operation, name: &config.name, value }
        });
        let (name, edits) = (&resource.resource_name, edits.collect());
        Ok((resource.resource_type, Reconfiguration { name, replaces: true, edits }))
    });
    let outcomes = apply(&session, changes, request.validate_only).await;

    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let (error_code, error_message) = codes::of_outcome(&outcome);
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(error_code)
            .with_error_message(error_message)
    });
    let response = AlterConfigsResponse::default().with_responses(responses.collect());
    Ok(call.later(async move { call.reply(&response) }))
}

pub(super) async fn edit(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<IncrementalAlterConfigsRequest>(frame)?;
    let changes = request.resources.iter().map(|resource| {
        let edits = resource.configs.iter().map(|config| {
            let operation = operation(config.config_operation)?;
            Ok(Edit { operation, name: &config.name, value: config.value.as_deref() })
        });
        let (name, edits) = (&resource.resource_name, edits.collect::<Result<_, ApiError>>()?);
        Ok((resource.resource_type, Reconfiguration { name, replaces: false, edits }))
    });
    let outcomes = apply(&session, changes, request.validate_only).await;

    let results = request.resources.into_iter().zip(outcomes).map(|(asked, outcome)| {
        let (code, message) = codes::of_outcome(&outcome);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
    });
    let response = IncrementalAlterConfigsResponse::default().with_responses(results.collect());
    Ok(call.later(async move { call.reply(&response) }))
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

/// The outcome of each change, by its type of resource, among them those that could not be read.
async fn apply<'a>(
    session: &Session,
    changes: impl Iterator<Item = Result<(i8, Reconfiguration<'a>), ApiError>>,
    only_check: bool,
) -> Vec<Result<(), ApiError>> {
    let (mut outcomes, mut of_topics, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (place, change) in changes.enumerate() {
        outcomes.push(change.and_then(|(resource_type, change)| match resource_type {
            TOPIC => {
                of_topics.push(change);
                places.push(place);
                Ok(())
            }
            BROKER => session.configure_broker(change.name, &change.edits),
            _ => Err(OTHER_RESOURCE),
        }));
    }
    let applied = session.configure_topics(&of_topics, only_check).await;
    places.into_iter().zip(applied).for_each(|(place, applied)| outcomes[place] = applied);
    outcomes
}
