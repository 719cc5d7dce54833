//! The requests behind a reassignment.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use flushline_client::{ClientError, Connection};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::list_partition_reassignments_response::OngoingPartitionReassignment;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, IncrementalAlterConfigsRequest,
    ListPartitionReassignmentsRequest, MetadataRequest,
};

use super::files::{Assignment, Partition};
use crate::client::configs::{DELETE, Entity, NAMES_PER_REQUEST, TIMEOUT_MS};

const THROTTLE: &str = "reassignment.throttle.bytes.per.second";

/// The reassignments under way.
pub(in crate::client) type Moves = BTreeMap<Partition, OngoingPartitionReassignment>;

/// Where partitions live now.
pub(in crate::client) struct Layout {
    /// The running brokers, each with its rack.
    pub(super) brokers: BTreeMap<i32, Option<String>>,
    pub(in crate::client) replicas: Assignment,
}

impl Layout {
    /// Of these topics, which must exist, or of all.
    pub(in crate::client) async fn of(
        connection: &Connection,
        topics: Option<BTreeSet<String>>,
    ) -> anyhow::Result<Self> {
        let metadata = connection.send(&MetadataRequest::default().with_topics(None)).await?;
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
        let brokers = metadata.brokers.into_iter();
        let brokers = brokers.map(|it| (it.node_id.0, it.rack.map(|rack| rack.to_string())));
        Ok(Self { brokers: brokers.collect(), replicas })
    }

    /// Leaves out the replicas that reassignments have yet to add.
    pub(super) fn before(mut self, moves: &Moves) -> Self {
        for (partition, moving) in moves {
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

pub(in crate::client) async fn moves(connection: &Connection) -> Result<Moves, ClientError> {
    let request = ListPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS);
    let answer = connection.send(&request).await?;
    let subject = || "to list the reassignments".into();
    ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
    let moves = answer.topics.into_iter().flat_map(|topic| {
        let partitions = topic.partitions.into_iter();
        partitions.map(move |it| (Partition::new(&topic.name, it.partition_index), it))
    });
    Ok(moves.collect())
}

/// Moves each partition, or with no replicas cancels its move. Gives each one's outcome.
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
            .with_timeout_ms(TIMEOUT_MS)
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

/// `None` takes the topics' own limit away.
pub(super) async fn throttle(
    connection: &Connection,
    topics: &BTreeSet<String>,
    bytes_per_second: Option<i64>,
) -> Result<(), ClientError> {
    let config = AlterableConfig::default().with_name(THROTTLE.into());
    let config = match bytes_per_second {
        Some(rate) => config.with_value(Some(rate.to_string().into())),
        None => config.with_config_operation(DELETE),
    };
    for topics in Vec::from_iter(topics).chunks(NAMES_PER_REQUEST) {
        let resources = topics.iter().map(|&topic| {
            AlterConfigsResource::default()
                .with_resource_type(Entity::Topics as i8)
                .with_resource_name(topic.clone().into())
                .with_configs(vec![config.clone()])
        });
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
        for answer in connection.send(&request).await?.responses {
            let subject = || format!("to change the throttle of {}", answer.resource_name);
            ClientError::check(answer.error_code, answer.error_message.as_ref(), subject)?;
        }
    }
    Ok(())
}
