//! DeleteRecords and DescribeLogDirs.

use std::collections::BTreeSet;

use flushline_engine::DiskSpace;
use flushline_records::{Offset, PartitionId};
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, DescribeLogDirsRequest, DescribeLogDirsResponse,
};

use super::fields::text;
use crate::cluster::metadata::Metadata;
use crate::kafka::error_codes;
use crate::services::{Request, Services, TopicPartition};

const HIGH_WATERMARK: i64 = -1;
const ERROR_CODE_VERSION: i16 = 3;

pub(in crate::kafka) async fn delete_records(
    services: &Services,
    request: &Request<'_>,
    body: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let deletions = body.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| {
            let named = TopicPartition::new(&topic.name, asked.partition_index);
            (named, (asked.offset != HIGH_WATERMARK).then(|| Offset::new(asked.offset)))
        })
    });
    let mut starts = services.logs.delete_records(request, deletions).await.into_iter();
    let topics = body.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut starts).map(|(asked, start)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(start.as_ref().err().map_or(0, error_codes::of))
                .with_low_watermark(start.map_or(-1, Offset::get))
        });
        DeleteRecordsTopicResult::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

pub(in crate::kafka) async fn describe_dirs(
    services: &Services,
    request: &Request<'_>,
    body: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let metadata = services.metadata.current();
    let partitions = select(&metadata, body.topics.as_deref());
    let sizes = match services.logs.sizes(request, &partitions).await {
        Ok(sizes) => sizes,
        Err(error) => {
            // Older versions have no error code, and report a denial by an empty response.
            let code =
                if request.version >= ERROR_CODE_VERSION { error_codes::of(&error) } else { 0 };
            return DescribeLogDirsResponse::default().with_error_code(code);
        }
    };
    let logs = partitions.into_iter().zip(sizes).filter_map(|(id, size)| Some((id, size?)));
    let logs: Vec<_> = logs.collect();
    let topics = logs.chunk_by(|a, b| a.0.topic() == b.0.topic()).filter_map(|logs| {
        let topic = metadata.topic_by_id(logs[0].0.topic())?;
        let partitions = logs.iter().map(|&(id, size)| {
            DescribeLogDirsPartition::default()
                .with_partition_index(id.index() as i32)
                .with_partition_size(size as i64)
        });
        let described = DescribeLogDirsTopic::default().with_name(text(&topic.name).into());
        Some(described.with_partitions(partitions.collect()))
    });

    let path = &services.settings.data_dir;
    let mut directory = DescribeLogDirsResult::default()
        .with_log_dir(text(std::path::absolute(path).as_ref().unwrap_or(path).display()))
        .with_topics(topics.collect());
    if let Ok(space) = DiskSpace::at(path) {
        directory.total_bytes = space.capacity_bytes as i64;
        directory.usable_bytes = space.free_bytes as i64;
    }
    DescribeLogDirsResponse::default().with_results(vec![directory])
}

/// The partitions that are asked for and exist, each once, and those of a topic together.
fn select(metadata: &Metadata, asked: Option<&[DescribableLogDirTopic]>) -> Vec<PartitionId> {
    let Some(asked) = asked else {
        return metadata.topics().flat_map(|topic| topic.partition_ids()).collect();
    };
    let known = asked.iter().filter_map(|one| Some((metadata.topic(&one.topic)?, &one.partitions)));
    let partitions = known.flat_map(|(topic, indexes)| {
        indexes.iter().filter_map(|&index| topic.partition(index).ok())
    });
    partitions.collect::<BTreeSet<_>>().into_iter().collect()
}
