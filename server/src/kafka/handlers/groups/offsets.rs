//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::BTreeSet;

use flushline_records::{LeaderEpoch, Offset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse, TopicName, TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
};

use super::{claim, code};
use crate::cluster::metadata::Action;
use crate::coordinator::groups::{GroupError, Outcome};
use crate::coordinator::transactions::Producer;
use crate::kafka::dispatch::Deferred;
use crate::kafka::handlers::fields::{stated_epoch, text};
use crate::services::{CommittedOffsets, OffsetCommit, Request, Services, TopicPartition};

const BATCHED_FETCH_VERSION: i16 = 8;
const GROUP_NOT_FOUND_VERSION: i16 = 9;

pub(in crate::kafka) async fn commit<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: OffsetCommitRequest,
) -> Deferred<impl Future<Output = OffsetCommitResponse> + use<'c>> {
    let retention_ms = Some(body.retention_time_ms).filter(|&ms| ms >= 0);
    let commits = body.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| OffsetCommit {
            partition: TopicPartition {
                topic: &topic.name,
                index: it.partition_index,
                epoch: stated_epoch(it.committed_leader_epoch),
            },
            offset: Offset::new(it.committed_offset),
            metadata: it.committed_metadata.as_deref().unwrap_or_default(),
            retention_ms,
        })
    });
    let generation = body.generation_id_or_member_epoch;
    let claim = claim(&body.member_id, body.group_instance_id.as_ref(), generation);
    let outcomes = services.groups.group(request, Action::Read, &body.group_id).await.commit(
        request,
        claim,
        commits.collect(),
        None,
    );

    let version = request.version;
    Deferred::Response(async move {
        let knows_group_not_found = version >= GROUP_NOT_FOUND_VERSION;
        let mut codes = outcomes.await.into_iter().map(|it| commit_code(it, knows_group_not_found));
        let topics = body.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
            });
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    })
}

pub(in crate::kafka) async fn commit_in_transaction(
    services: &Services,
    request: &Request<'_>,
    body: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let commits = body.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let (index, epoch) = (it.partition_index, stated_epoch(it.committed_leader_epoch));
            let partition = TopicPartition { topic: &topic.name, index, epoch };
            let metadata = it.committed_metadata.as_deref().unwrap_or_default();
            OffsetCommit {
                partition,
                offset: Offset::new(it.committed_offset),
                metadata,
                retention_ms: None,
            }
        })
    });
    let producer = Producer { id: body.producer_id.0, epoch: body.producer_epoch };
    let claim = claim(&body.member_id, body.group_instance_id.as_ref(), body.generation_id);
    let group = services.groups.group(request, Action::Read, &body.group_id).await;
    let outcomes = group
        .commit_in_transaction(request, &body.transactional_id, producer, claim, commits.collect())
        .await;

    let mut codes = outcomes.into_iter().map(|it| commit_code(it, false));
    let topics = body.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
            let partition = TxnOffsetCommitResponsePartition::default().with_error_code(code);
            partition.with_partition_index(it.partition_index)
        });
        let response =
            TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

fn commit_code(outcome: Outcome<()>, knows_group_not_found: bool) -> i16 {
    match outcome {
        Err(GroupError::UnknownGroup) if !knows_group_not_found => {
            ResponseError::IllegalGeneration.code()
        }
        Err(GroupError::Full(_)) => ResponseError::InvalidCommitOffsetSize.code(),
        outcome => code(&outcome),
    }
}

/// Topics with partition indexes, or nothing for all that a group has.
type Asked = Option<Vec<(TopicName, Vec<i32>)>>;

pub(in crate::kafka) async fn fetch<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: OffsetFetchRequest,
) -> Deferred<impl Future<Output = OffsetFetchResponse> + use<'c>> {
    let (mut answers, must_be_stable) = (Vec::new(), body.require_stable);
    for (group, asked) in asked_groups(body, request.version) {
        let wanted = asked.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|(topic, indexes)| {
                indexes.iter().map(|&index| TopicPartition::new(topic, index))
            });
            partitions.collect()
        });
        let handle = services.groups.group(request, Action::Describe, &group).await;
        answers.push((handle.offsets(request.clone(), wanted, must_be_stable), group, asked));
    }

    let version = request.version;
    Deferred::Response(async move {
        let mut groups = Vec::new();
        for (answer, group, asked) in answers {
            groups.push(fetched(asked, answer.await).with_group_id(group));
        }
        let response = OffsetFetchResponse::default();
        match groups.pop_if(|_| version < BATCHED_FETCH_VERSION) {
            Some(only) => response
                .with_error_code(only.error_code)
                .with_topics(only.topics.into_iter().map(unbatched).collect()),
            None => response.with_groups(groups),
        }
    })
}

/// Each group and partition once, so that repeats cannot multiply the answer.
fn asked_groups(body: OffsetFetchRequest, version: i16) -> Vec<(GroupId, Asked)> {
    let mut groups: Vec<(GroupId, Asked)> = Vec::new();
    if version < BATCHED_FETCH_VERSION {
        let topics = body.topics.map(|topics| topics.into_iter());
        let topics = topics.map(|all| all.map(|it| (it.name, it.partition_indexes)).collect());
        groups.push((body.group_id, topics));
    }
    let mut seen = BTreeSet::new();
    for group in body.groups.into_iter().filter(|it| seen.insert(it.group_id.clone())) {
        let topics = group.topics.map(|topics| topics.into_iter());
        let topics = topics.map(|all| all.map(|it| (it.name, it.partition_indexes)).collect());
        groups.push((group.group_id, topics));
    }
    for topics in groups.iter_mut().filter_map(|(_, asked)| asked.as_mut()) {
        let mut seen = BTreeSet::new();
        for (topic, indexes) in topics {
            indexes.retain(|&index| seen.insert((topic.clone(), index)));
        }
    }
    groups
}

/// The group's error is repeated on each partition, since version 1 has no other field for it.
fn fetched(asked: Asked, positions: Outcome<CommittedOffsets>) -> OffsetFetchResponseGroup {
    let (error_code, positions) = (code(&positions), positions.unwrap_or_default());
    let asked = asked.unwrap_or_else(|| {
        let topics = positions.iter();
        topics.map(|(name, of)| (text(name).into(), of.keys().copied().collect())).collect()
    });
    let topics = asked.into_iter().map(|(name, indexes)| {
        let known = positions.get(name.as_str());
        let partitions = indexes.into_iter().map(|index| {
            let outcome = known.and_then(|known| known.get(&index));
            let found = outcome.and_then(|outcome| outcome.as_ref().ok());
            let epoch = found.and_then(|found| found.stated_epoch);
            OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_committed_offset(found.map_or(-1, |found| found.offset.get()))
                .with_committed_leader_epoch(epoch.map_or(-1, LeaderEpoch::get))
                .with_metadata(Some(found.map(|found| text(&found.metadata)).unwrap_or_default()))
                .with_error_code(outcome.map_or(error_code, code))
        });
        OffsetFetchResponseTopics::default().with_partitions(partitions.collect()).with_name(name)
    });
    OffsetFetchResponseGroup::default().with_error_code(error_code).with_topics(topics.collect())
}

fn unbatched(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

pub(in crate::kafka) async fn delete<'c>(
    services: &'c Services,
    request: &Request<'c>,
    body: OffsetDeleteRequest,
) -> Deferred<impl Future<Output = OffsetDeleteResponse> + use<'c>> {
    let partitions = body.topics.iter().flat_map(|topic| {
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        indexes.map(|index| TopicPartition::new(&topic.name, index))
    });
    let group = services.groups.groups_to_delete(request, &[&body.group_id]).await.remove(0);
    let outcomes = group.delete_offsets(request, partitions.collect());

    Deferred::Response(async move {
        let outcomes = outcomes.await;
        let response = OffsetDeleteResponse::default().with_error_code(code(&outcomes));
        let Ok(outcomes) = outcomes else { return response };
        let mut codes = outcomes.iter().map(code);
        let topics = body.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
            });
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        response.with_topics(topics.collect())
    })
}
