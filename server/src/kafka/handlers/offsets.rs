//! ListOffsets and OffsetForLeaderEpoch.

use std::collections::BTreeMap;

use flushline_records::LeaderEpoch;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};

use super::fields::{isolation, stated_epoch};
use crate::api_error::ApiError;
use crate::kafka::error_codes;
use crate::replica::{FoundOffset, IsolationLevel, OffsetSpec};
use crate::services::{Request, Services, TopicPartition};

const LEADER_EPOCH_VERSION: i16 = 4;
const OFFSET_NOT_AVAILABLE_VERSION: i16 = 5;

/// An answer in Kafka's terms, where -1 stands for none.
struct Fields {
    error_code: i16,
    offset: i64,
    timestamp: i64,
    epoch: i32,
}

impl From<Result<Option<FoundOffset>, ApiError>> for Fields {
    fn from(answer: Result<Option<FoundOffset>, ApiError>) -> Self {
        let error_code = answer.as_ref().err().map_or(0, error_codes::of);
        let found = answer.ok().flatten();
        Self {
            error_code,
            offset: found.map_or(-1, |found| found.offset.get()),
            timestamp: found.and_then(|found| found.timestamp).unwrap_or(-1),
            epoch: found.and_then(|found| found.epoch).map_or(-1, LeaderEpoch::get),
        }
    }
}

/// The query that the timestamp field of a ListOffsets stands for. `None` asks for an offset that
/// no partition has on this broker.
fn query_of(timestamp: i64, version: i16) -> Result<Option<OffsetSpec>, ApiError> {
    match (timestamp, version) {
        (0.., _) => Ok(Some(OffsetSpec::Time(timestamp))),
        (-1, _) => Ok(Some(OffsetSpec::Latest)),
        (-2, _) => Ok(Some(OffsetSpec::Earliest)),
        (-3, 7..) => Ok(Some(OffsetSpec::MaxTimestamp)),
        // The earliest local offset and the latest tiered one. There is no tiered storage.
        (-4, 8..) => Ok(Some(OffsetSpec::Earliest)),
        (-5, 9..) => Ok(None),
        _ => Err(ApiError::Unsupported("this version of the request has no such timestamp")),
    }
}

pub(in crate::kafka) async fn list(
    services: &Services,
    request: &Request<'_>,
    body: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let answers = find(services, request, &body).await;
    let mut answers = answers.into_iter().map(Fields::from);
    let topics = body.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, found)| {
            let epoch = if request.version >= LEADER_EPOCH_VERSION { found.epoch } else { -1 };
            ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(found.error_code)
                .with_offset(found.offset)
                .with_timestamp(found.timestamp)
                .with_leader_epoch(epoch)
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

/// The answer for each partition of the request, in order.
async fn find(
    services: &Services,
    request: &Request<'_>,
    body: &ListOffsetsRequest,
) -> Vec<Result<Option<FoundOffset>, ApiError>> {
    let version = request.version;
    let (mut wanted, mut mentions) = (Vec::new(), BTreeMap::<_, usize>::new());
    for topic in &body.topics {
        for asked in &topic.partitions {
            let epoch = stated_epoch(asked.current_leader_epoch);
            let named = TopicPartition { topic: &topic.name, index: asked.partition_index, epoch };
            *mentions.entry((named.topic, named.index)).or_default() += 1;
            wanted.push((named, asked.timestamp));
        }
    }
    let query =
        |&(named, timestamp): &(TopicPartition, i64)| match mentions[&(named.topic, named.index)] {
            1 => query_of(timestamp, version),
            _ => Err(ApiError::InvalidRequest("name a partition only once")),
        };
    // The cheapest query stands in for a missing one, to check the permission and the leader.
    let queries =
        wanted.iter().map(|it| (it.0, query(it).ok().flatten().unwrap_or(OffsetSpec::Earliest)));
    let answers = services.offsets.find(request, queries, isolation(body.isolation_level)).await;
    let answers = wanted.iter().map(query).zip(answers).map(|pair| match pair {
        (_, Err(error @ ApiError::Denied(..))) | (Err(error), _) => Err(error),
        (_, Err(ApiError::EndUnknown)) if version < OFFSET_NOT_AVAILABLE_VERSION => {
            Err(ApiError::NoLeader)
        }
        (Ok(query), answer) => answer.map(|found| found.filter(|_| query.is_some())),
    });
    answers.collect()
}

pub(in crate::kafka) async fn for_leader_epoch(
    services: &Services,
    request: &Request<'_>,
    body: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let queries = body.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| {
            let epoch = stated_epoch(asked.current_leader_epoch);
            let query = OffsetSpec::EndOfEpoch(LeaderEpoch::new(asked.leader_epoch));
            (TopicPartition { topic: &topic.topic, index: asked.partition, epoch }, query)
        })
    });
    let answers = services.offsets.find(request, queries, IsolationLevel::Uncommitted).await;
    let mut answers = answers.into_iter().map(Fields::from);
    let topics = body.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(asked, found)| {
            let end = EpochEndOffset::default().with_partition(asked.partition);
            let end = end.with_error_code(found.error_code);
            match stated_epoch(asked.leader_epoch) {
                Some(_) => end.with_leader_epoch(found.epoch).with_end_offset(found.offset),
                None => end,
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
