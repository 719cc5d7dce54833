//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::Bytes;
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

use crate::kafka::{Call, CloseReason, Pending, codes, text};
use crate::services::{Move, Named, Session};

pub(in crate::kafka) async fn alter(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<AlterPartitionReassignmentsRequest>(frame)?;
    Ok(call.later(async move {
        let moves = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|asked| Move {
                partition: Named { topic: &topic.name, index: asked.partition_index, epoch: None },
                target: asked.replicas.as_ref().map(|ids| ids.iter().map(|id| id.0).collect()),
            })
        });
        let may_change_factor = request.allow_replication_factor_change;
        let whole = session.reassign(&moves.collect::<Vec<_>>(), may_change_factor).await;
        let (error_code, error_message) = codes::of_outcome(&whole);
        let mut outcomes = whole.into_iter().flatten();
        let topics = request.topics.into_iter().filter(|_| error_code == 0).map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
                let (code, message) = codes::of_outcome(&outcome);
                ReassignablePartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code)
                    .with_error_message(message)
            });
            ReassignableTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        let response = AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(may_change_factor)
            .with_error_code(error_code)
            .with_error_message(error_message)
            .with_responses(topics.collect());
        call.reply(&response)
    }))
}

pub(in crate::kafka) async fn list(
    session: Rc<Session>,
    frame: Bytes,
) -> Result<Pending, CloseReason> {
    let (call, request) = Call::decode::<ListPartitionReassignmentsRequest>(frame)?;
    Ok(call.later(async move {
        let whole = session.reassignments();
        let (error_code, error_message) = codes::of_outcome(&whole);
        let mut moving = whole.unwrap_or_default();
        if let Some(topics) = &request.topics {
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
        let response = ListPartitionReassignmentsResponse::default()
            .with_error_code(error_code)
            .with_error_message(error_message)
            .with_topics(topics.collect());
        call.reply(&response)
    }))
}
