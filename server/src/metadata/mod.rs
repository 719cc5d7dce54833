//! What the cluster knows about itself, as an immutable snapshot.
//!
//! A snapshot changes only by [`Metadata::apply`], which reads no clock, randomness or setting:
//! the same commands give the same snapshot on every node.

mod command;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use command::{Applied, Command};
use flushline_engine::{LeaderEpoch, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;
use crate::settings::Overrides;

/// Where consumer groups keep their offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct Metadata {
    cluster_id: String,
    next_producer_id: i64,
    by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    by_id: BTreeMap<TopicId, Arc<Topic>>,
    partition_count: usize,
    deleted: BTreeSet<TopicId>,
}

/// [`Metadata`] without what can be derived.
#[derive(Serialize, Deserialize)]
struct Stored {
    cluster_id: String,
    next_producer_id: i64,
    topics: Vec<Arc<Topic>>,
    #[serde(default)]
    deleted: BTreeSet<TopicId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    pub(crate) overrides: Overrides,
    /// Whether it has ever run under a flush window, so that a crash may have lost records that
    /// their producers believe stored.
    pub(crate) had_window: bool,
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub(crate) leader_epoch: LeaderEpoch,
}

impl Metadata {
    pub(crate) fn new(cluster_id: String) -> Self {
        Stored { cluster_id, next_producer_id: 0, topics: Vec::new(), deleted: BTreeSet::new() }
            .into()
    }

    pub(crate) fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub(crate) fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    pub(crate) fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Deleted topics that may still have logs on disk. Only these logs are ever removed.
    pub(crate) fn deleted(&self) -> &BTreeSet<TopicId> {
        &self.deleted
    }

    fn put(&mut self, topic: Arc<Topic>) {
        self.partition_count += topic.partitions.len();
        self.by_name.insert(topic.name.clone(), topic.clone());
        if let Some(replaced) = self.by_id.insert(topic.id, topic) {
            self.partition_count -= replaced.partitions.len();
        }
    }
}

impl Topic {
    pub(crate) fn is_internal(&self) -> bool {
        &*self.name == OFFSETS_TOPIC
    }

    pub(crate) fn partition(&self, index: i32) -> Result<PartitionId, Refusal> {
        match u32::try_from(index) {
            Ok(index) if (index as usize) < self.partitions.len() => {
                Ok(PartitionId::new(self.id, index))
            }
            _ => Err(Refusal::UnknownPartition),
        }
    }

    pub(crate) fn partition_ids(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.partitions.len() as u32).map(|index| PartitionId::new(self.id, index))
    }
}

/// Kafka's rule, which also keeps a name from leading out of the data directory.
pub(crate) fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        Ok(())
    } else {
        Err(Refusal::InvalidTopicName)
    }
}

impl From<Stored> for Metadata {
    fn from(stored: Stored) -> Self {
        let mut metadata = Self {
            cluster_id: stored.cluster_id,
            next_producer_id: stored.next_producer_id,
            by_name: BTreeMap::new(),
            by_id: BTreeMap::new(),
            partition_count: 0,
            deleted: stored.deleted,
        };
        stored.topics.into_iter().for_each(|topic| metadata.put(topic));
        metadata
    }
}

impl From<Metadata> for Stored {
    fn from(metadata: Metadata) -> Self {
        Self {
            cluster_id: metadata.cluster_id,
            next_producer_id: metadata.next_producer_id,
            topics: metadata.by_name.into_values().collect(),
            deleted: metadata.deleted,
        }
    }
}
