//! Administers topics and their settings. Any broker takes these calls, and none is retried.
//!
//! A call on several topics fails with the first error in the response; the others may have
//! changed.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
    IncrementalAlterConfigsRequest, MetadataRequest, MetadataResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use crate::{Call, ClientError, Connection, DEFAULT_TIMEOUT_MS};

/// Kafka's resource type for a topic's settings.
pub const TOPIC_RESOURCE: i8 = 2;
const DELETE_OPERATION: i8 = 1;

/// From a resource's name, says what was asked for. See [`ClientError::check`].
pub type Subject<'a> = &'a dyn Fn(&str) -> String;

pub fn metadata(connection: &Connection, request: MetadataRequest) -> Call<'_, MetadataResponse> {
    Box::pin(async move { connection.send(&request).await })
}

/// The brokers, and every topic.
pub fn all_metadata(connection: &Connection) -> Call<'_, MetadataResponse> {
    metadata(connection, MetadataRequest::default().with_topics(None))
}

pub fn create_topic(
    connection: &Connection,
    topic: CreatableTopic,
    timeout_ms: i32,
) -> Call<'_, ()> {
    Box::pin(async move {
        let name = topic.name.clone();
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let created = connection.send(&request.with_timeout_ms(timeout_ms)).await?.topics.pop();
        let created = created.ok_or(ClientError::Incomplete("the topic"))?;
        let subject = || format!("to create topic {:?}", name.as_str());
        ClientError::check(created.error_code, created.error_message.as_ref(), subject)
    })
}

/// Adds partitions to topics (KIP-195).
pub fn create_partitions<'a>(
    connection: &'a Connection,
    topics: Vec<CreatePartitionsTopic>,
    subject: Subject<'a>,
) -> Call<'a, ()> {
    Box::pin(async move {
        let request = CreatePartitionsRequest::default()
            .with_topics(topics)
            .with_timeout_ms(DEFAULT_TIMEOUT_MS);
        for result in connection.send(&request).await?.results {
            ClientError::check(result.error_code, result.error_message.as_ref(), || {
                subject(&result.name)
            })?;
        }
        Ok(())
    })
}

pub fn delete_topics(connection: &Connection, names: Vec<TopicName>) -> Call<'_, ()> {
    Box::pin(async move {
        let mut request = DeleteTopicsRequest::default().with_timeout_ms(DEFAULT_TIMEOUT_MS);
        if connection.version::<DeleteTopicsRequest>()? >= 6 {
            let by_name = |name| DeleteTopicState::default().with_name(Some(name));
            request.topics = names.into_iter().map(by_name).collect();
        } else {
            request.topic_names = names;
        }
        for deleted in connection.send(&request).await?.responses {
            let subject =
                || format!("to delete topic {:?}", deleted.name.unwrap_or_default().as_str());
            ClientError::check(deleted.error_code, deleted.error_message.as_ref(), subject)?;
        }
        Ok(())
    })
}

/// A change that gives a setting a value.
pub fn set_config(name: StrBytes, value: StrBytes) -> AlterableConfig {
    AlterableConfig::default().with_name(name).with_value(Some(value))
}

/// A change that makes a setting follow its default again.
pub fn delete_config(name: StrBytes) -> AlterableConfig {
    AlterableConfig::default().with_name(name).with_config_operation(DELETE_OPERATION)
}

/// Applies the same `changes` to each of the resources in `names` (KIP-339).
pub fn alter_configs<'a>(
    connection: &'a Connection,
    resource_type: i8,
    names: Vec<StrBytes>,
    changes: Vec<AlterableConfig>,
    subject: Subject<'a>,
) -> Call<'a, ()> {
    Box::pin(async move {
        let resources = names.into_iter().map(|name| {
            AlterConfigsResource::default()
                .with_resource_type(resource_type)
                .with_resource_name(name)
                .with_configs(changes.clone())
        });
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
        let results = connection.send(&request).await?.responses;
        if results.is_empty() {
            return Err(ClientError::Incomplete("the outcome"));
        }
        for result in results {
            ClientError::check(result.error_code, result.error_message.as_ref(), || {
                subject(&result.resource_name)
            })?;
        }
        Ok(())
    })
}
