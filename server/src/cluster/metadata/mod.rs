//! What the cluster knows about itself, as an immutable snapshot.
//!
//! A snapshot changes only by [`Metadata::apply`], which reads no clock, randomness or setting:
//! the same commands give the same snapshot on every node.

mod acls;
mod brokers;
mod command;
mod membership;
mod partition;
mod rejection;
#[cfg(test)]
mod tests;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use acls::{Acl, Acls, Action, Attempt, CLUSTER, Pattern, Permission, Rule};
pub(crate) use brokers::{
    Broker, BrokerEpoch, BrokerState, Brokers, DiskHealth, NodeId, Registration,
};
pub(crate) use command::{AccessChange, Applied, Command};
use flushline_records::{PartitionId, TopicId};
pub(crate) use membership::{Candidate, InSyncChange};
pub(crate) use partition::{Committed, Partition};
pub(crate) use rejection::Rejection;
use serde::{Deserialize, Serialize};
pub(crate) use users::{Credentials, Users};

use crate::api_error::ApiError;
use crate::config::{ElectionRules, INTERNAL_TOPICS, Overrides};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub(crate) struct Metadata {
    cluster_id: String,
    next_producer_id: i64,
    last_broker_epoch: BrokerEpoch,
    brokers: Arc<Brokers>,
    election_rules: ElectionRules,
    elections: Elections,
    #[serde(rename = "topics")]
    by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    #[serde(skip)]
    by_id: BTreeMap<TopicId, Arc<Topic>>,
    #[serde(skip)]
    partition_count: usize,
    deleted: BTreeMap<TopicId, BTreeSet<NodeId>>,
    acls: Arc<Acls>,
    users: Arc<Users>,
    /// Counts the changes of ACLs and users.
    access_version: u64,
    /// The latest version at which one of them was planned.
    access_version_min: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    pub(crate) overrides: Overrides,
    /// Whether it has ever run under a flush window, so that a crash may have lost records that
    /// their producers believe stored. No replica opens a window before this is set.
    pub(crate) had_window: bool,
    pub(crate) partitions: Vec<Arc<Partition>>,
}

/// What a change of a partition may depend on.
struct Context<'a> {
    brokers: &'a Brokers,
    /// As its topic sets it.
    in_sync_min: Option<usize>,
    had_window: bool,
}

/// How many times a partition has got a leader, since the cluster was founded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Elections {
    pub(crate) all: u64,
    pub(crate) unclean: u64,
}

impl Metadata {
    pub(crate) fn new(cluster_id: String) -> Self {
        Self { cluster_id, ..Self::default() }
    }

    pub(crate) fn brokers(&self) -> &Arc<Brokers> {
        &self.brokers
    }

    /// Whether there are other nodes, which could change it without this one.
    pub(crate) fn has_peers(&self) -> bool {
        self.brokers.iter().len() > 1
    }

    /// The feature level that every registered broker has.
    pub(crate) fn level(&self) -> u32 {
        self.brokers.level()
    }

    pub(crate) fn acls(&self) -> &Acls {
        &self.acls
    }

    /// Wraps a change of ACLs or users that was authorized by this snapshot. It is then refused if
    /// it arrives after a change that was planned later, as a resent copy of it may.
    pub(crate) fn in_order(&self, change: AccessChange) -> Command {
        match self.level() >= 2 {
            true => Command::ChangeAccess(self.access_version, change),
            false => change.into(),
        }
    }

    pub(crate) fn users(&self) -> &Users {
        &self.users
    }

    pub(crate) fn elections(&self) -> Elections {
        self.elections
    }

    /// Those of a topic with none of its own.
    pub(crate) fn election_rules(&self) -> ElectionRules {
        self.election_rules
    }

    pub(crate) fn election_rules_of(&self, topic: &Topic) -> ElectionRules {
        self.election_rules.with(&topic.overrides)
    }

    pub(crate) fn partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        self.topic_by_id(id.topic())?.partitions.get(id.index() as usize)
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        self.topics().flat_map(|topic| topic.partition_ids().zip(&topic.partitions))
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

    /// Deleted topics of which `node` may still have logs on disk.
    pub(crate) fn deleted(&self, node: NodeId) -> BTreeSet<TopicId> {
        let held = self.deleted.iter().filter(|(_, holders)| holders.contains(&node));
        held.map(|(&id, _)| id).collect()
    }

    /// Every change of a partition passes through here, which draws its consequences.
    fn change_topic<T>(
        &mut self,
        id: TopicId,
        items: impl IntoIterator<Item = (u32, T)>,
        mut change: impl FnMut(&mut Partition, T, &Context),
    ) {
        let Some(before) = self.by_id.get(&id).cloned() else { return };
        let (mut topic, rules) = (before.clone(), self.election_rules_of(&before));
        let context = Context {
            brokers: &self.brokers,
            in_sync_min: rules.in_sync_min,
            had_window: before.had_window,
        };
        for (index, item) in items {
            let Some(old) = before.partitions.get(index as usize) else { continue };
            let mut new = Partition::clone(old);
            change(&mut new, item, &context);
            new.settle(&self.brokers, rules.in_sync_min);
            new.void_removed(old);
            if new != **old {
                new.version = old.version.wrapping_add(1);
                self.elections.all += u64::from(new.leader.is_some() && new.leader != old.leader);
                Arc::make_mut(&mut topic).partitions[index as usize] = Arc::new(new);
            }
        }
        self.put(topic);
    }

    fn change_each<T>(
        &mut self,
        items: BTreeMap<PartitionId, T>,
        mut change: impl FnMut(&mut Partition, T, &Context),
    ) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for (id, item) in items {
            by_topic.entry(id.topic()).or_default().push((id.index(), item));
        }
        by_topic.into_iter().for_each(|(id, items)| self.change_topic(id, items, &mut change));
    }

    fn change_replicas_of(&mut self, node: NodeId, change: impl Fn(&mut Partition, &Context)) {
        for topic in self.topics().cloned().collect::<Vec<_>>() {
            let held = (0..).zip(&topic.partitions).filter(|(_, it)| it.replicas.contains(&node));
            self.change_topic(topic.id, held, |partition, _, context| change(partition, context));
        }
    }

    fn settle_topic(&mut self, id: TopicId) {
        let count = self.by_id.get(&id).map_or(0, |topic| topic.partitions.len() as u32);
        self.change_topic(id, (0..count).map(|index| (index, ())), |_, (), _| {});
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
        INTERNAL_TOPICS.contains(&&*self.name)
    }

    pub(crate) fn partition(&self, index: i32) -> Result<PartitionId, ApiError> {
        match u32::try_from(index) {
            Ok(index) if (index as usize) < self.partitions.len() => {
                Ok(PartitionId::new(self.id, index))
            }
            _ => Err(ApiError::UnknownPartition),
        }
    }

    pub(crate) fn partition_ids(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.partitions.len() as u32).map(|index| PartitionId::new(self.id, index))
    }
}

/// Kafka's rule, which also keeps a name from leading out of the data directory.
pub(crate) fn check_topic_name(name: &str) -> Result<(), ApiError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        Ok(())
    } else {
        Err(ApiError::InvalidTopicName)
    }
}

impl Serialize for Metadata {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Metadata {
    /// Derives what is not stored.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut metadata = Self::deserialize(deserializer)?;
        std::mem::take(&mut metadata.by_name).into_values().for_each(|topic| metadata.put(topic));
        Ok(metadata)
    }
}
