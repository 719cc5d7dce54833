//! Builders of admin requests, and helpers that read what retention and compaction have left.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use flushline_records::batch::{self, BatchBuilder, Header};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;

use crate::harness::*;

pub(crate) const TOPIC: i8 = 2;
pub(crate) const BROKER: i8 = 4;

/// In the form of version 6.
pub(crate) fn delete_topics_request(topic: &str) -> DeleteTopicsRequest {
    let topic = DeleteTopicState::default().with_name(Some(text(topic).into()));
    DeleteTopicsRequest::default().with_topics(vec![topic])
}

pub(crate) fn create_partitions_request(topic: &str, partitions: i32) -> CreatePartitionsRequest {
    let topic = CreatePartitionsTopic::default().with_name(text(topic).into());
    let topic = topic.with_count(partitions).with_assignments(None);
    CreatePartitionsRequest::default().with_topics(vec![topic])
}

/// For partition 0.
pub(crate) fn delete_records_request(topic: &str, offset: i64) -> DeleteRecordsRequest {
    let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
    let topic = DeleteRecordsTopic::default().with_name(text(topic).into());
    DeleteRecordsRequest::default().with_topics(vec![topic.with_partitions(partitions)])
}

pub(crate) fn describe_configs_request(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind);
    let resource = resource.with_resource_name(text(name)).with_configuration_keys(None);
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

/// The request sets each of `settings` on the topic.
pub(crate) fn incremental_alter_configs_request(
    topic: &str,
    settings: &[(&str, &str)],
) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = settings.iter().map(|(name, value)| {
        AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    let resource = AlterConfigsResource::default().with_resource_type(TOPIC);
    let resource = resource.with_resource_name(text(topic)).with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

impl Client {
    pub(crate) fn delete_topic(&self, topic: &str) -> ApiResult<()> {
        to_result(self.call(&delete_topics_request(topic)).responses[0].error_code, ())
    }

    /// Deletes the records of partition 0 below `offset`, and returns the new log start offset.
    pub(crate) fn delete_records(&self, topic: &str, offset: i64) -> ApiResult<i64> {
        let cut = &self.call(&delete_records_request(topic, offset)).topics[0].partitions[0];
        to_result(cut.error_code, cut.low_watermark)
    }

    #[track_caller]
    pub(crate) fn configure(&self, topic: &str, settings: &[(&str, &str)]) {
        let response =
            self.call(&incremental_alter_configs_request(topic, settings)).responses.remove(0);
        assert_eq!(response.error_code, 0, "{:?}", response.error_message);
    }

    /// The topic's configs whose source is `DYNAMIC_TOPIC_CONFIG`, as `name=value`.
    pub(crate) fn dynamic_configs(&self, topic: &str) -> Vec<String> {
        let configs = self.call(&describe_configs_request(TOPIC, topic)).results.remove(0).configs;
        let own = configs.into_iter().filter(|config| config.config_source == 1);
        let own: BTreeMap<_, _> = own.map(|config| (config.name, config.value.unwrap())).collect();
        own.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    /// Reads partition 0 from its log start offset, across any gaps that compaction has left.
    pub(crate) fn retained_records(&self, topic: &str) -> Vec<Record> {
        let [mut next, end] = [EARLIEST, LATEST].map(|at| self.offset_at(topic, 0, at).unwrap());
        let mut records = Vec::new();
        while next < end {
            let batches = self.fetch(topic, 0, next).unwrap();
            records.extend(decode(&batches).into_iter().filter(|record| record.offset >= next));
            let last = batch::split(&batches).last().expect("a batch that leads on");
            next = Header::new(last).unwrap().next_offset().get();
        }
        records
    }

    pub(crate) fn retained_offsets(&self, topic: &str) -> Vec<i64> {
        self.retained_records(topic).iter().map(|record| record.offset).collect()
    }
}

pub(crate) fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A batch of keys with their values. A key without one is a tombstone.
pub(crate) fn keyed(mut builder: BatchBuilder, records: &[(&str, Option<&str>)]) -> Bytes {
    for (key, value) in records {
        builder.push(now_ms(), Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    builder.finish().bytes().clone()
}

/// The size of all partitions' files. The broker may be removing some.
pub(crate) fn log_bytes(broker: &Broker) -> u64 {
    fn size(path: &Path) -> u64 {
        match std::fs::read_dir(path) {
            Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
            Err(_) => path.metadata().map_or(0, |file| file.len()),
        }
    }
    size(&broker.data_dir().join("logs"))
}
