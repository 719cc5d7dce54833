//! The APIs for elections, reassignments and the quorum, as a single node answers them.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;

use crate::harness::*;

pub(crate) const APIS: [ApiKey; 5] = [
    ApiKey::ElectLeaders,
    ApiKey::AlterPartitionReassignments,
    ApiKey::ListPartitionReassignments,
    ApiKey::DescribeQuorum,
    ApiKey::UnregisterBroker,
];

/// Calls one version of one of [`APIS`]. The broker must have the topic `t`, of one partition.
pub(crate) fn exercise(client: &Client, key: ApiKey, version: i16) {
    match key {
        ApiKey::ElectLeaders => {
            let topic = TopicPartitions::default().with_topic(text("t").into());
            let asked = Some(vec![topic.with_partitions(vec![0, -1])]);
            let elect = |asked| {
                let request = ElectLeadersRequest::default().with_topic_partitions(asked);
                client.call_version(version, &request).replica_election_results
            };
            let codes: Vec<_> =
                elect(asked)[0].partition_result.iter().map(|it| it.error_code).collect();
            assert_eq!(codes, [ElectionNotNeeded.code(), UnknownTopicOrPartition.code()]);
            assert_eq!(elect(None), []);
        }
        ApiKey::AlterPartitionReassignments => {
            let request = reassign_request(&[(0, Some(&[1]))]);
            assert_eq!(reassign_results(client.call_version(version, &request)), [Ok(())]);
        }
        ApiKey::ListPartitionReassignments => {
            let listed =
                client.call_version(version, &ListPartitionReassignmentsRequest::default());
            assert_eq!((listed.error_code, listed.topics), (0, Vec::new()));
        }
        ApiKey::DescribeQuorum => {
            let describe = |name| {
                let topic = TopicData::default().with_topic_name(text(name).into());
                let topics = vec![topic.with_partitions(vec![PartitionData::default()])];
                client.call_version(version, &DescribeQuorumRequest::default().with_topics(topics))
            };
            let log = describe("__cluster_metadata").topics.remove(0).partitions.remove(0);
            let [voter] = &log.current_voters[..] else { panic!("{log:?}") };
            assert_eq!((log.leader_id.0, voter.replica_id.0), (1, 1));
            assert!(voter.log_end_offset >= log.high_watermark && log.high_watermark > 0);
            assert_eq!(voter.replica_directory_id.is_nil(), version < 2);
            assert_eq!(describe("t").error_code, UnknownTopicOrPartition.code());
        }
        ApiKey::UnregisterBroker => {
            for (id, error) in [(1, InvalidRequest), (7, BrokerIdNotRegistered)] {
                let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(id));
                assert_eq!(client.call_version(version, &request).error_code, error.code());
            }
        }
        _ => unreachable!("{key:?} is not about the cluster"),
    }
}

pub(crate) fn reassign_request(
    moves: &[(i32, Option<&[i32]>)],
) -> AlterPartitionReassignmentsRequest {
    let partitions = moves.iter().map(|&(index, replicas)| {
        let replicas = replicas.map(|ids| ids.iter().copied().map(BrokerId).collect());
        ReassignablePartition::default().with_partition_index(index).with_replicas(replicas)
    });
    let topic = ReassignableTopic::default().with_name(text("t").into());
    AlterPartitionReassignmentsRequest::default()
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}

pub(crate) fn reassign_results(
    response: AlterPartitionReassignmentsResponse,
) -> Vec<ApiResult<()>> {
    response.responses[0].partitions.iter().map(|it| to_result(it.error_code, ())).collect()
}

#[test]
fn invalid_reassignment_fails_only_its_own_partition() {
    let broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 6, &[]);
    let (moves, expected): (Vec<_>, Vec<_>) = [
        ((0, Some(&[1][..])), Ok(())),
        ((1, Some(&[2])), Err(InvalidReplicaAssignment)),
        ((2, Some(&[1, 1])), Err(InvalidReplicaAssignment)),
        ((3, Some(&[])), Err(InvalidReplicaAssignment)),
        ((4, None), Err(NoReassignmentInProgress)),
        ((5, Some(&[1])), Err(InvalidRequest)),
        ((5, None), Err(InvalidRequest)),
        ((6, Some(&[1])), Err(UnknownTopicOrPartition)),
    ]
    .into_iter()
    .unzip();
    assert_eq!(reassign_results(client.call(&reassign_request(&moves))), expected);
    let request = ElectLeadersRequest::default().with_election_type(2);
    assert_eq!(client.call(&request).error_code, InvalidRequest.code());
}
