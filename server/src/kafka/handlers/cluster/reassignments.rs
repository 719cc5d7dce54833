//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, BrokerId,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use crate::kafka::error_codes;
use crate::kafka::handlers::fields::text;
use crate::services::{Reassignment, Request, Services, TopicPartition};

pub(in crate::kafka) async fn alter(
    services: &Services,
    request: &Request<'_>,
    body: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let moves = body.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| Reassignment {
            partition: TopicPartition::new(&topic.name, asked.partition_index),
            target: asked.replicas.as_ref().map(|ids| ids.iter().map(|id| id.0).collect()),
        })
    });
    let may_change_factor = body.allow_replication_factor_change;
    let whole =
        services.cluster.reassign(request, &moves.collect::<Vec<_>>(), may_change_factor).await;
    let (error_code, error_message) = error_codes::of_outcome(&whole);
    let mut outcomes = whole.into_iter().flatten();
    let topics = body.topics.into_iter().filter(|_| error_code == 0).map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            let (code, message) = error_codes::of_outcome(&outcome);
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_responses(topics.collect())
}

pub(in crate::kafka) async fn list(
    services: &Services,
    request: &Request<'_>,
    body: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let whole = services.cluster.reassignments(request);
    let (error_code, error_message) = error_codes::of_outcome(&whole);
    let mut moving = whole.unwrap_or_default();
    if let Some(topics) = &body.topics {
        let asked = topics.iter().flat_map(|topic| {
            topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index))
        });
        let asked: BTreeSet<_> = asked.collect();
        moving.retain(|it| asked.contains(&(&*it.topic, it.index)));
    }
    let ids = |nodes: &[i32]| nodes.iter().copied().map(BrokerId).collect();
    let topics = moving.chunk_by(|a, b| a.topic == b.topic).map(|moving| {
        let partitions = moving.iter().map(|it| {
            OngoingPartitionReassignment::default()
                .with_partition_index(it.index)
                .with_replicas(ids(&it.replicas))
                .with_adding_replicas(ids(&it.adding))
                .with_removing_replicas(ids(&it.removing))
        });
        OngoingTopicReassignment::default()
            .with_name(text(&moving[0].topic).into())
            .with_partitions(partitions.collect())
    });
    ListPartitionReassignmentsResponse::default()
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_topics(topics.collect())
}
