//! CreateTopics, DeleteTopics and CreatePartitions.
//!
//! Each takes effect before the connection's next request is read.

use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::Bytes;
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

use super::{Call, CloseReason, Pending, codes, configs, text};
use crate::api_error::Resource;
use crate::cluster::metadata::Action;
use crate::services::{CreatedTopic, Growth, NewTopic, Session, Target};

pub(super) async fn create(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<CreateTopicsRequest>(frame)?;
    let topics: Vec<_> = request.topics.iter().map(new_topic).collect();
    let outcomes = session.create_topics(&topics, request.validate_only).await;

    Ok(call.later(async move {
        let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
        let answers = request.topics.into_iter().zip(outcomes);
        for (asked, outcome) in answers.filter(|(asked, _)| seen.insert(asked.name.clone())) {
            let (code, message) = codes::of_outcome(&outcome);
            let result = CreatableTopicResult::default().with_name(asked.name);
            let result = result.with_error_code(code).with_error_message(message);
            results.push(match outcome {
                Ok(created) => describe(&session, result, &created).with_topic_id(created.id.get()),
                Err(_) => result,
            });
            tokio::task::coop::consume_budget().await;
        }
        call.reply(&CreateTopicsResponse::default().with_topics(results))
    }))
}

pub(super) async fn delete(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<DeleteTopicsRequest>(frame)?;
    let named = request.topic_names.into_iter();
    let named = named.map(|name| DeleteTopicState::default().with_name(Some(name)));
    let asked: Vec<_> = named.chain(request.topics).collect();
    let targets = asked.iter().map(|topic| match &topic.name {
        Some(name) if topic.topic_id.is_nil() => Target::Name(name),
        _ => Target::Id(TopicId::new(topic.topic_id)),
    });
    let outcomes = session.delete_topics(&targets.collect::<Vec<_>>()).await;

    let mut seen = BTreeSet::new();
    let answers = asked.into_iter().zip(outcomes);
    let answers = answers.filter(|(asked, _)| seen.insert((asked.name.clone(), asked.topic_id)));
    let results = answers.map(|(asked, outcome)| {
        let (code, message) = codes::of_outcome(&outcome);
        let (name, id) = match outcome {
            Ok(topic) => (Some(text(&topic.name).into()), topic.id.get()),
            Err(_) => (asked.name, asked.topic_id),
        };
        let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        result.with_error_code(code).with_error_message(message)
    });
    let response = DeleteTopicsResponse::default().with_responses(results.collect());
    Ok(call.later(async move { call.reply(&response) }))
}

pub(super) async fn grow(session: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<CreatePartitionsRequest>(frame)?;
    let growths = request.topics.iter().map(|asked| {
        // Some clients send an empty list for none.
        let assignments = asked.assignments.as_ref().filter(|all| !all.is_empty());
        let assignments =
            assignments.map(|all| all.iter().map(|one| brokers(&one.broker_ids)).collect());
        Growth { topic: &asked.name, partitions: asked.count, assignments }
    });
    let outcomes = session.grow_topics(&growths.collect::<Vec<_>>(), request.validate_only).await;

    let (answers, mut seen) = (request.topics.into_iter().zip(outcomes), BTreeSet::new());
    let results = answers.filter(|(it, _)| seen.insert(it.name.clone())).map(|(asked, outcome)| {
        let (code, message) = codes::of_outcome(&outcome);
        let result = CreatePartitionsTopicResult::default().with_name(asked.name);
        result.with_error_code(code).with_error_message(message)
    });
    let response = CreatePartitionsResponse::default().with_results(results.collect());
    Ok(call.later(async move { call.reply(&response) }))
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
    session: &Session,
    result: CreatableTopicResult,
    created: &CreatedTopic,
) -> CreatableTopicResult {
    if !session.may(Action::DescribeConfigs, Resource::Topic, &result.name) {
        return result.with_topic_config_error_code(codes::of_denial(Resource::Topic).code());
    }
    let settings = session.describe_settings(&created.overrides, created.factor);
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
