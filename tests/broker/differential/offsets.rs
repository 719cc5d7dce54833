//! Committing, fetching and deleting a group's offsets.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::draw::{Draw, named};
use super::groups::{Group, NEVER_DELETED, TOPICS, group_id};
use super::records::by_topic;

pub(super) fn metadata(d: &mut Draw) -> Option<StrBytes> {
    let [longest, too_long] = [4096, 4097].map(|bytes| Some(named(&"m".repeat(bytes))));
    d.mostly(Some(named("note")), &[None, Some(named("")), longest, too_long])
}

pub(super) fn commit(d: &mut Draw, group: &Group) -> OffsetCommitRequest {
    let partition = |d: &mut Draw, _: &str, index| {
        let offset = d.below(100) as i64;
        message!(
            d,
            OffsetCommitRequestPartition {
                partition_index: index,
                committed_offset: d.mostly(offset, &[-1, i64::MAX]),
                #[v(6..)]
                committed_leader_epoch: d.pick(&[-1, 0]),
                committed_metadata: metadata(d),
            }
        )
    };
    let wrap = |name, all| OffsetCommitRequestTopic::default().with_name(name).with_partitions(all);
    let (mut sender, mut topics) = (group.sender(d), by_topic(d, &TOPICS, partition, wrap));
    // Only Kafka would keep the group that such a commit creates, if it came to have no offset.
    if sender.generation < 0 && (group.is_empty() || sender.group.as_str() != group.name) {
        (sender.member, sender.instance) = (named(""), None);
        topics.push(wrap(named(NEVER_DELETED), vec![OffsetCommitRequestPartition::default()]));
    }
    message!(
        d,
        OffsetCommitRequest {
            group_id: sender.group,
            generation_id_or_member_epoch: sender.generation,
            member_id: sender.member,
            #[v(7..)]
            group_instance_id: sender.instance,
            topics: topics,
        }
    )
}

/// Commits to a group that does not exist, with too much metadata.
pub(super) fn refused_commit(group: &str) -> OffsetCommitRequest {
    let metadata = Some(named(&"m".repeat(4097)));
    let partition = OffsetCommitRequestPartition::default().with_committed_metadata(metadata);
    let topic = OffsetCommitRequestTopic::default().with_name(named(TOPICS[0]));
    let topic = topic.with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(named(group)).with_topics(vec![topic])
}

pub(super) fn fetch(d: &mut Draw) -> OffsetFetchRequest {
    let index = |_: &mut Draw, _: &str, index| index;
    let one =
        |name, all| OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(all);
    let many =
        |name, all| OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(all);
    let group = |d: &mut Draw| {
        let topics = d.one_in(2).then(|| by_topic(d, &TOPICS, index, many));
        message!(d, OffsetFetchRequestGroup { group_id: group_id(d), topics: topics })
    };
    message!(
        d,
        OffsetFetchRequest {
            #[v(..=7)]
            group_id: group_id(d),
            #[v(..=7)]
            topics: (d.version < 2 || d.one_in(2)).then(|| by_topic(d, &TOPICS, index, one)),
            #[v(8..)]
            groups: d.distinct(|it: &OffsetFetchRequestGroup| it.group_id.clone(), group),
            #[v(7..)]
            require_stable: d.one_in(2),
        }
    )
}

pub(super) fn delete(d: &mut Draw) -> OffsetDeleteRequest {
    let partition = |_: &mut Draw, _: &str, index| {
        OffsetDeleteRequestPartition::default().with_partition_index(index)
    };
    let wrap = |name, all| OffsetDeleteRequestTopic::default().with_name(name).with_partitions(all);
    message!(
        d,
        OffsetDeleteRequest {
            group_id: group_id(d),
            topics: by_topic(d, &TOPICS, partition, wrap)
        }
    )
}
