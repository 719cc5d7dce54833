//! DescribeQuorum and UnregisterBroker.

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    BrokerId, DescribeQuorumRequest, DescribeQuorumResponse, UnregisterBrokerRequest,
    UnregisterBrokerResponse,
};
use uuid::Uuid;

use crate::api_error::ApiError;
use crate::cluster::quorum::{Member, Status};
use crate::kafka::error_codes;
use crate::kafka::handlers::fields::text;
use crate::services::{Request, Services};

/// Kafka speaks of the quorum's log as the one partition of this topic.
const METADATA_TOPIC: &str = "__cluster_metadata";
/// The first version with directory ids and the voters' addresses (KIP-853).
const DIRECTORIES_VERSION: i16 = 2;

pub(in crate::kafka) async fn describe_quorum(
    services: &Services,
    request: &Request<'_>,
    body: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let asked = body.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| (topic.topic_name.as_str(), it.partition_index))
    });
    let status = if asked.eq([(METADATA_TOPIC, 0)]) {
        services.cluster.quorum_status(request).await
    } else {
        Err(ApiError::UnknownPartition)
    };
    let (code, message) = error_codes::of_outcome(&status);
    let mut response =
        DescribeQuorumResponse::default().with_error_code(code).with_error_message(message);
    if let Ok((status, now_ms)) = status {
        let topic = TopicData::default().with_topic_name(text(METADATA_TOPIC).into());
        response.topics.push(topic.with_partitions(vec![log(&status, now_ms, request.version)]));
        if request.version >= DIRECTORIES_VERSION {
            response.nodes = voters(services);
        }
    }
    response
}

fn log(status: &Status, now_ms: i64, version: i16) -> PartitionData {
    let state = |member: &Member| {
        let heard_ms = member.silence.map_or(-1, |silence| now_ms - silence.as_millis() as i64);
        // `LastCaughtUpTimestamp` is -1 for a member that is behind.
        let has_all = member.matched >= Some(status.committed);
        let directory = (version >= DIRECTORIES_VERSION).then_some(member.identity.directory);
        ReplicaState::default()
            .with_replica_id(BrokerId(member.identity.node))
            .with_replica_directory_id(directory.unwrap_or(Uuid::nil()))
            .with_log_end_offset(member.matched.map_or(-1, |index| index as i64 + 1))
            .with_last_fetch_timestamp(heard_ms)
            .with_last_caught_up_timestamp(if has_all { heard_ms } else { -1 })
    };
    PartitionData::default()
        .with_error_message(None)
        .with_leader_id(BrokerId(status.leader.unwrap_or(-1)))
        .with_leader_epoch(status.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(status.committed as i64 + 1)
        .with_current_voters(status.voters.iter().map(state).collect())
        .with_observers(status.observers.iter().map(state).collect())
}

fn voters(services: &Services) -> Vec<Node> {
    let cluster = &services.settings.cluster;
    let name = cluster.controller_listener.as_ref().map_or("CONTROLLER", |it| &it.name);
    let nodes = cluster.voters.iter().map(|(&id, at)| {
        let listener =
            Listener::default().with_name(text(name)).with_host(text(&at.host)).with_port(at.port);
        Node::default().with_node_id(BrokerId(id)).with_listeners(vec![listener])
    });
    nodes.collect()
}

pub(in crate::kafka) async fn unregister(
    services: &Services,
    request: &Request<'_>,
    body: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let (code, message) =
        error_codes::of_outcome(&services.cluster.unregister(request, body.broker_id.0).await);
    let response = UnregisterBrokerResponse::default().with_error_code(code);
    response.with_error_message(message)
}
