//! CreateTopics.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Call, Hangup, Pending, codes, text};
use crate::broker::{CreatedTopic, NewTopic, Session};
use crate::refusal::Refusal;

const TOPICS_MAX: usize = 10_000;

/// Kafka's numbers for where a setting's value comes from.
const SOURCE_TOPIC: i8 = 1;
const SOURCE_BROKER: i8 = 4;

pub(super) async fn create(session: Rc<Session>, frame: Bytes) -> Result<Pending, Hangup> {
    let (call, request) = Call::decode::<CreateTopicsRequest>(frame)?;
    let outcomes = if request.topics.len() <= TOPICS_MAX {
        let topics: Vec<_> = request.topics.iter().map(new_topic).collect();
        session.create_topics(&topics, request.validate_only).await
    } else {
        let refusal = Refusal::InvalidRequest("create at most 10000 topics in one request");
        request.topics.iter().map(|_| Err(refusal.clone())).collect()
    };

    Ok(call.later(async move {
        let results = request.topics.into_iter().zip(outcomes).map(|(asked, outcome)| {
            let result = CreatableTopicResult::default().with_name(asked.name);
            match outcome {
                Ok(created) if request.validate_only => describe(result, &created),
                Ok(created) => describe(result, &created).with_topic_id(created.id.get()),
                Err(refusal) => result
                    .with_error_code(codes::of(&refusal))
                    .with_error_message(Some(text(refusal))),
            }
        });
        call.reply(&CreateTopicsResponse::default().with_topics(results.collect()))
    }))
}

fn new_topic(asked: &CreatableTopic) -> NewTopic<'_> {
    let assignments = asked.assignments.iter().map(|assignment| {
        (assignment.partition_index, assignment.broker_ids.iter().map(|id| id.0).collect())
    });
    let settings = asked.configs.iter().map(|config| (&*config.name, config.value.as_deref()));
    NewTopic {
        name: &asked.name,
        partitions: Some(asked.num_partitions).filter(|&count| count != -1),
        replication_factor: Some(asked.replication_factor).filter(|&factor| factor != -1),
        assignments: assignments.collect(),
        settings: settings.collect(),
    }
}

fn describe(result: CreatableTopicResult, created: &CreatedTopic) -> CreatableTopicResult {
    let configs = created.settings.describe().into_iter().map(|(name, value)| {
        let is_own = created.overrides.contains_key(name);
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(name))
            .with_value(Some(StrBytes::from_string(value)))
            .with_config_source(if is_own { SOURCE_TOPIC } else { SOURCE_BROKER })
    });
    result
        .with_error_message(None)
        .with_num_partitions(created.partitions)
        .with_replication_factor(1)
        .with_configs(Some(configs.collect()))
}
