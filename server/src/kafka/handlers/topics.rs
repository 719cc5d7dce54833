//! CreateTopics, DeleteTopics and CreatePartitions.
//!
//! Each takes effect before the connection's next request is read.

use std::collections::BTreeSet;

use flushline_records::TopicId;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::configs;
use super::fields::text;
use crate::api_error::Resource;
use crate::kafka::dispatch::Deferred;
use crate::kafka::error_codes;
use crate::services::{CreatedTopic, NewPartitions, NewTopic, Request, Services, TopicRef};

pub(in crate::kafka) async fn create<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: CreateTopicsRequest,
) -> Deferred<impl Future<Output = CreateTopicsResponse> + use<'c>> {
    let topics: Vec<_> = body.topics.iter().map(new_topic).collect();
    let outcomes = services.topics.create(request, &topics, body.validate_only).await;

    let request = request.clone();
    Deferred::Response(async move {
        let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
        let answers = body.topics.into_iter().zip(outcomes);
        for (asked, outcome) in answers.filter(|(asked, _)| seen.insert(asked.name.clone())) {
            let (code, message) = error_codes::of_outcome(&outcome);
            let result = CreatableTopicResult::default().with_name(asked.name);
            let result = result.with_error_code(code).with_error_message(message);
            results.push(match outcome {
                Ok(created) => {
                    describe(services, &request, result, &created).with_topic_id(created.id.get())
                }
                Err(_) => result,
            });
            tokio::task::coop::consume_budget().await;
        }
        CreateTopicsResponse::default().with_topics(results)
    })
}

pub(in crate::kafka) async fn delete(
    services: &Services,
    request: &Request<'_>,
    body: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let named = body.topic_names.into_iter();
    let named = named.map(|name| DeleteTopicState::default().with_name(Some(name)));
    let asked: Vec<_> = named.chain(body.topics).collect();
    let targets = asked.iter().map(|topic| match &topic.name {
        Some(name) if topic.topic_id.is_nil() => TopicRef::Name(name),
        _ => TopicRef::Id(TopicId::new(topic.topic_id)),
    });
    let outcomes = services.topics.delete(request, &targets.collect::<Vec<_>>()).await;

    let mut seen = BTreeSet::new();
    let answers = asked.into_iter().zip(outcomes);
    let answers = answers.filter(|(asked, _)| seen.insert((asked.name.clone(), asked.topic_id)));
    let results = answers.map(|(asked, outcome)| {
        let (code, message) = error_codes::of_outcome(&outcome);
        let (name, id) = match outcome {
            Ok(topic) => (Some(text(&topic.name).into()), topic.id.get()),
            Err(_) => (asked.name, asked.topic_id),
        };
        let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        result.with_error_code(code).with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

pub(in crate::kafka) async fn create_partitions(
    services: &Services,
    request: &Request<'_>,
    body: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let additions = body.topics.iter().map(|asked| {
        // Some clients send an empty list for none.
        let assignments = asked.assignments.as_ref().filter(|all| !all.is_empty());
        let assignments =
            assignments.map(|all| all.iter().map(|one| brokers(&one.broker_ids)).collect());
        NewPartitions { topic: &asked.name, partitions: asked.count, assignments }
    });
    let outcomes = services
        .topics
        .add_partitions(request, &additions.collect::<Vec<_>>(), body.validate_only)
        .await;

    let (answers, mut seen) = (body.topics.into_iter().zip(outcomes), BTreeSet::new());
    let results = answers.filter(|(it, _)| seen.insert(it.name.clone())).map(|(asked, outcome)| {
        let (code, message) = error_codes::of_outcome(&outcome);
        let result = CreatePartitionsTopicResult::default().with_name(asked.name);
        result.with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn brokers(ids: &[BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}

fn new_topic(asked: &CreatableTopic) -> NewTopic<'_> {
    let assignments =
        asked.assignments.iter().map(|one| (one.partition_index, brokers(&one.broker_ids)));
    let settings = asked.configs.iter().map(|config| (&*config.name, config.value.as_deref()));
    NewTopic {
        name: &asked.name,
        partitions: Some(asked.num_partitions).filter(|&count| count != -1),
        replication_factor: Some(asked.replication_factor).filter(|&factor| factor != -1),
        assignments: assignments.collect(),
        settings: settings.collect(),
    }
}

fn describe(
    services: &Services,
    request: &Request<'_>,
    result: CreatableTopicResult,
    created: &CreatedTopic,
) -> CreatableTopicResult {
    let Some(settings) = services.configs.describe_created(request, &result.name, created) else {
        return result.with_topic_config_error_code(error_codes::of_denial(Resource::Topic).code());
    };
    let settings = settings.into_iter().map(|one| {
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(one.name))
            .with_config_source(configs::source(one.origin()))
            .with_value(one.value.map(StrBytes::from_string))
    });
    result
        .with_num_partitions(created.partitions)
        .with_replication_factor(created.factor as i16)
        .with_configs(Some(settings.collect()))
}
