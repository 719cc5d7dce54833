//! Calls about the cluster itself, as far as one node can answer them.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::*;

use super::BrokerPair;
use super::draw::{Draw, named};
use super::records::by_topic;
use super::security::next_step;

const TOPICS: [&str; 1] = ["placed"];

pub(super) fn run(pair: &mut BrokerPair, steps: u64) {
    pair.create_topic(TOPICS[0], &[]);
    for _ in 0..steps {
        match next_step(pair).below(11) {
            0..=1 => drop(pair.ask(versions)),
            2 => drop(pair.ask(describe_cluster)),
            3 => drop(pair.change(elect)),
            4 => drop(pair.change(reassign)),
            5 => drop(pair.ask(list_reassignments)),
            6 => drop(pair.ask(describe_quorum)),
            7 => drop(pair.ask(describe_log_dirs)),
            8..=9 => drop(pair.ask(describe_quotas)),
            _ => {
                drop(pair.ask(|d| message!(d, UnregisterBrokerRequest { broker_id: BrokerId(9) })))
            }
        }
    }
}

fn versions(d: &mut Draw) -> ApiVersionsRequest {
    message!(
        d,
        ApiVersionsRequest {
            #[v(3..)]
            client_software_name: d.name(&["differential"], &["other.client-2"]),
            #[v(3..)]
            client_software_version: d.name(&["1.0"], &["2"]),
        }
    )
}

fn describe_cluster(d: &mut Draw) -> DescribeClusterRequest {
    message!(
        d,
        DescribeClusterRequest {
            include_cluster_authorized_operations: d.one_in(2),
            #[v(1..)]
            endpoint_type: d.pick(&[1, 1, 1, 2, 9]),
            #[v(2..)]
            include_fenced_brokers: d.one_in(2),
        }
    )
}

fn elect(d: &mut Draw) -> ElectLeadersRequest {
    let wrap = |name, all| TopicPartitions::default().with_topic(name).with_partitions(all);
    message!(
        d,
        ElectLeadersRequest {
            #[v(1..)]
            election_type: d.pick(&[0, 1]),
            topic_partitions: (!d.one_in(4)).then(|| by_topic(
                d,
                &TOPICS,
                |_, _, index| index,
                wrap
            )),
        }
    )
}

fn reassign(d: &mut Draw) -> AlterPartitionReassignmentsRequest {
    let partition = |d: &mut Draw, _: &str, index| {
        let replicas =
            d.pick(&[None, Some(&[1][..]), Some(&[]), Some(&[1, 1]), Some(&[1, 9]), Some(&[-1])]);
        message!(
            d,
            ReassignablePartition {
                partition_index: index,
                replicas: replicas.map(|ids| ids.iter().copied().map(BrokerId).collect()),
            }
        )
    };
    let wrap = |name, all| ReassignableTopic::default().with_name(name).with_partitions(all);
    message!(
        d,
        AlterPartitionReassignmentsRequest {
            #[v(1..)]
            allow_replication_factor_change: d.one_in(2),
            topics: by_topic(d, &TOPICS, partition, wrap),
        }
    )
}

fn list_reassignments(d: &mut Draw) -> ListPartitionReassignmentsRequest {
    let wrap = |name, all| {
        ListPartitionReassignmentsTopics::default().with_name(name).with_partition_indexes(all)
    };
    let topics = d.one_in(2).then(|| by_topic(d, &TOPICS, |_, _, index| index, wrap));
    message!(d, ListPartitionReassignmentsRequest { topics: topics })
}

fn describe_quorum(d: &mut Draw) -> DescribeQuorumRequest {
    let partition = message!(d, PartitionData { partition_index: d.mostly(0, &[1]) });
    let topic = message!(
        d,
        TopicData {
            topic_name: d.name(&["__cluster_metadata"], &TOPICS),
            partitions: vec![partition],
        }
    );
    message!(d, DescribeQuorumRequest { topics: vec![topic] })
}

fn describe_quotas(d: &mut Draw) -> DescribeClientQuotasRequest {
    let component = |d: &mut Draw| {
        let (kind, name) = d.pick(&[(0, Some("bob")), (1, None), (2, None)]);
        message!(
            d,
            ComponentData {
                entity_type: d.name(&["user", "client-id", "ip"], &["", "rack"]),
                match_type: d.mostly(kind, &[0, 1, 2, 7]),
                _match: name.map(named),
            }
        )
    };
    message!(
        d,
        DescribeClientQuotasRequest { components: d.several(component), strict: d.one_in(2) }
    )
}

fn describe_log_dirs(d: &mut Draw) -> DescribeLogDirsRequest {
    let wrap = |name, all| DescribableLogDirTopic::default().with_topic(name).with_partitions(all);
    let topics = by_topic(d, &["placed", "plain"], |_, _, index| index, wrap);
    message!(d, DescribeLogDirsRequest { topics: Some(topics) })
}
