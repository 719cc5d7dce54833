//! Asks the watched cluster about itself. It sends only Metadata, which may create no topic, and
//! DescribeConfigs.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use flushline_client::{Client, ClientError, Connection, admin};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use crate::setting::{Setting, UNSET};
use crate::synthetic::BATCH_BYTES_MAX_USUAL;

/// Kafka's resource type for a broker's settings.
const BROKER_RESOURCE: i8 = 4;

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct TopicConfig {
    pub(super) partitions: usize,
    pub(super) replication_factor: usize,
    #[serde(flatten)]
    pub(super) setting: Setting,
    pub(super) max_message_bytes: u32,
}

/// The metrics listener of the node `id`, whose Kafka listener is at `address`.
pub(super) async fn metrics_listener(
    client: &mut Client,
    id: i32,
    address: &str,
) -> anyhow::Result<String> {
    let connection = client.connection(address).await?;
    let found = settings(&connection, BROKER_RESOURCE, &id.to_string()).await;
    let listener = found.and_then(|settings| {
        on_host_of(address, settings.get("metrics.listener").map_or("", String::as_str))
    });
    listener.with_context(|| {
        format!("cannot find the metrics of node {id}; name them with --metrics HOST:PORT")
    })
}

/// The port of `listener`, on the host at which clients reach the node.
fn on_host_of(address: &str, listener: &str) -> anyhow::Result<String> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    match listener.rsplit_once(':').and_then(|(_, port)| port.trim().parse::<u16>().ok()) {
        None => bail!("its metrics.listener is off"),
        Some(0) => bail!("its metrics.listener takes any free port"),
        Some(port) => Ok(format!("{host}:{port}")),
    }
}

pub(super) async fn topic(connection: &Connection, name: &str) -> anyhow::Result<TopicConfig> {
    let asked = Some(TopicName(StrBytes::from_string(name.to_owned())));
    let request = MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(asked)]))
        .with_allow_auto_topic_creation(false);
    let topic = admin::metadata(connection, request).await?.topics.pop();
    let topic = topic.ok_or(ClientError::Incomplete("the topic"))?;
    ClientError::check(topic.error_code, None, || format!("topic {name:?}"))?;

    let settings = settings(connection, admin::TOPIC_RESOURCE, name).await?;
    let number = |name: &str| {
        let number = settings.get(name)?.parse::<i64>().ok().filter(|&number| number != UNSET)?;
        Some(number.clamp(0, u32::MAX.into()) as u32)
    };
    Ok(TopicConfig {
        partitions: topic.partitions.len(),
        replication_factor: topic.partitions.first().map_or(1, |first| first.replica_nodes.len()),
        setting: Setting {
            flush_ms: number("flush.ms"),
            flush_messages: number("flush.messages").map(|count| count.max(1)),
        },
        max_message_bytes: number("max.message.bytes").unwrap_or(BATCH_BYTES_MAX_USUAL),
    })
}

/// The settings of one topic or broker that have a value.
async fn settings(
    connection: &Connection,
    resource_type: i8,
    name: &str,
) -> anyhow::Result<BTreeMap<String, String>> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(StrBytes::from_string(name.to_owned()))
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let result = connection.send(&request).await?.results.pop();
    let result = result.ok_or(ClientError::Incomplete("the settings"))?;
    let subject = || format!("to describe the settings of {name:?}");
    ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
    let mut settings = BTreeMap::new();
    for config in &result.configs {
        if let Some(value) = &config.value {
            settings.insert(config.name.as_str().to_owned(), value.as_str().to_owned());
        }
    }
    Ok(settings)
}

#[test]
fn metrics_are_sought_on_the_host_that_clients_use() {
    assert_eq!(on_host_of("kafka-1:9092", "0.0.0.0:9644").unwrap(), "kafka-1:9644");
    assert_eq!(on_host_of("[::1]:9092", "[::]:80").unwrap(), "[::1]:80");
    assert!(on_host_of("kafka-1:9092", "").is_err());
    assert!(on_host_of("kafka-1:9092", "127.0.0.1:0").is_err());
}
