//! The requests behind a reassignment (KIP-455).

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use flushline_client::{ClientError, Connection, DEFAULT_TIMEOUT_MS, admin};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::list_partition_reassignments_response::OngoingPartitionReassignment;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ListPartitionReassignmentsRequest,
};

use super::files::{Assignment, Partition};
use crate::commands::configs::NAMES_PER_REQUEST;

const THROTTLE: &str = "reassignment.throttle.bytes.per.second";

/// The reassignments under way.
pub(in crate::commands) type Reassignments = BTreeMap<Partition, OngoingPartitionReassignment>;

/// The current replicas of some partitions.
pub(in crate::commands) struct ReplicaLayout {
    /// The running brokers, each with its rack.
    pub(super) brokers: BTreeMap<i32, Option<String>>,
    pub(in crate::commands) replicas: Assignment,
}

impl ReplicaLayout {
    /// For `topics`, which must exist, or for all topics.
    pub(in crate::commands) async fn of(
        connection: &Connection,
        topics: Option<BTreeSet<String>>,
    ) -> anyhow::Result<Self> {
        let metadata = admin::all_metadata(connection).await?;
        let (mut replicas, mut missing) = (Assignment::new(), topics);
        for topic in metadata.topics {
            let name = topic.name.unwrap_or_default();
            if missing.as_mut().is_none_or(|missing| missing.remove(name.as_str())) {
                replicas.extend(
                    topic.partitions.iter().map(|it| {
                        (Partition::new(&name, it.partition_index), ids(&it.replica_nodes))
                    }),
                );
            }
        }
        if let Some(topic) = missing.iter().flatten().next() {
            bail!("topic {topic:?} does not exist; `flushline topics --list` shows those that do");
        }
        let mut brokers = BTreeMap::new();
        for broker in metadata.brokers {
            brokers.insert(broker.node_id.0, broker.rack.map(|rack| rack.to_string()));
        }
        Ok(Self { brokers, replicas })
    }

    /// Leaves out the replicas that reassignments have yet to add.
    pub(super) fn before(mut self, reassignments: &Reassignments) -> Self {
        for (partition, moving) in reassignments {
            if let Some(replicas) = self.replicas.get_mut(partition) {
                replicas.retain(|&id| !moving.adding_replicas.contains(&BrokerId(id)));
            }
        }
        self
    }

    pub(super) fn check_running(&self, broker: i32) -> anyhow::Result<()> {
        let running = self.brokers.keys();
        ensure!(
            self.brokers.contains_key(&broker),
            "broker {broker} is not running; {running:?} are"
        );
        Ok(())
    }
}

pub(super) fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

pub(in crate::commands) async fn reassignments(
    connection: &Connection,
) -> Result<Reassignments, ClientError> {
    let request = ListPartitionReassignmentsRequest::default().with_timeout_ms(DEFAULT_TIMEOUT_MS);
    let answer = connection.send(&request).await?;
    let subject = || "to list the reassignments".into();
    ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
    let mut reassignments = Reassignments::new();
    for topic in answer.topics {
        for ongoing in topic.partitions {
            reassignments.insert(Partition::new(&topic.name, ongoing.partition_index), ongoing);
        }
    }
    Ok(reassignments)
}

/// Reassigns each partition, or cancels its reassignment if the replicas are `None`. Returns each
/// partition's outcome.
pub(super) async fn alter(
    connection: &Connection,
    targets: &[(&Partition, Option<&Vec<i32>>)],
    may_change_factor: bool,
) -> Result<Vec<(Partition, Result<(), ClientError>)>, ClientError> {
    let mut outcomes = Vec::new();
    for targets in targets.chunks(NAMES_PER_REQUEST) {
        let topics = targets.chunk_by(|a, b| a.0.topic == b.0.topic).map(|targets| {
            let partitions = targets.iter().map(|(partition, replicas)| {
                ReassignablePartition::default()
                    .with_partition_index(partition.partition)
                    .with_replicas(replicas.map(|ids| ids.iter().copied().map(BrokerId).collect()))
            });
            let topic = ReassignableTopic::default().with_name(targets[0].0.topic_name());
            topic.with_partitions(partitions.collect())
        });
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(DEFAULT_TIMEOUT_MS)
            .with_allow_replication_factor_change(may_change_factor)
            .with_topics(topics.collect());
        let answer = connection.send(&request).await?;
        let subject = || "the reassignment".into();
        ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
        for topic in &answer.responses {
            outcomes.extend(topic.partitions.iter().map(|result| {
                let partition = Partition::new(&topic.name, result.partition_index);
                let (code, message) = (result.error_code, result.error_message.as_ref());
                let outcome =
                    ClientError::check(code, message, || format!("to reassign {partition}"));
                (partition, outcome)
            }));
        }
    }
    Ok(outcomes)
}

/// Sets the topics' throttle, or with `None` removes it.
pub(super) async fn throttle(
    connection: &Connection,
    topics: &BTreeSet<String>,
    bytes_per_second: Option<i64>,
) -> Result<(), ClientError> {
    let change = match bytes_per_second {
        Some(rate) => admin::set_config(THROTTLE.into(), rate.to_string().into()),
        None => admin::delete_config(THROTTLE.into()),
    };
    let subject = |topic: &str| format!("to change the throttle of {topic}");
    for topics in Vec::from_iter(topics).chunks(NAMES_PER_REQUEST) {
        let names = topics.iter().map(|&topic| topic.clone().into()).collect();
        admin::alter_configs(
            connection,
            admin::TOPIC_RESOURCE,
            names,
            vec![change.clone()],
            &subject,
        )
        .await?;
    }
    Ok(())
}
