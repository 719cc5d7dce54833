//! The changes to topics that runs need, and that the client has no call for.

use flushline_client::{Client, ClientError};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, DeleteTopicsRequest, IncrementalAlterConfigsRequest, TopicName,
};

const TOPIC_RESOURCE: i8 = 2;
const TIMEOUT_MS: i32 = 30_000;
/// The last version that lists topics by name alone.
const DELETE_VERSION: i16 = 5;

pub(crate) async fn set_configs(
    client: &mut Client,
    topic: &str,
    configs: &[(&'static str, &'static str)],
) -> Result<(), ClientError> {
    let configs = configs.iter().map(|&(name, value)| {
        AlterableConfig::default().with_name(name.into()).with_value(Some(value.into()))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(topic.to_owned().into())
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    for answer in client.any_connection().await?.send(&request).await?.responses {
        let subject = || format!("to configure topic {topic:?}");
        ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
    }
    Ok(())
}

/// Adds partitions until there are `count`.
pub(crate) async fn grow(client: &mut Client, topic: &str, count: i32) -> Result<(), ClientError> {
    let grown = CreatePartitionsTopic::default().with_name(name(topic)).with_count(count);
    let request = CreatePartitionsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![grown.with_assignments(None)]);
    for answer in client.any_connection().await?.send(&request).await?.results {
        let subject = || format!("more partitions for topic {topic:?}");
        ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
    }
    Ok(())
}

pub(crate) async fn delete(client: &mut Client, topic: &str) -> Result<(), ClientError> {
    let request = DeleteTopicsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_names(vec![name(topic)]);
    let connection = client.any_connection().await?;
    for answer in connection.send_version(DELETE_VERSION, &request).await?.responses {
        let subject = || format!("to delete topic {topic:?}");
        ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
    }
    Ok(())
}

fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}
