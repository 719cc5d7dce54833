//! One snapshot of the metadata, like KRaft's `MetadataImage`. A clone copies no topic, and a
//! change of one topic copies only the path to it in each map.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flushline_records::{PartitionId, TopicId};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::acls::Acls;
use super::brokers::Brokers;
use super::command::{AccessChange, Command};
use super::ids::{BrokerEpoch, NodeId};
use super::partition::Partition;
use super::partition_index::{Led, PartitionIndex};
use super::topic::Topic;
use super::users::Users;
use crate::config::ElectionRules;

const CROSS_CHECKED_PARTITIONS_MAX: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub(crate) struct Metadata {
    pub(super) cluster_id: String,
    pub(super) next_producer_id: i64,
    pub(super) last_broker_epoch: BrokerEpoch,
    pub(super) brokers: Arc<Brokers>,
    pub(super) election_rules: ElectionRules,
    pub(super) elections: Elections,
    #[serde(rename = "topics", with = "as_map")]
    pub(super) by_name: OrdMap<Arc<str>, Arc<Topic>>,
    #[serde(skip)]
    pub(super) by_id: OrdMap<TopicId, Arc<Topic>>,
    #[serde(skip)]
    pub(super) partition_count: usize,
    #[serde(skip)]
    pub(super) index: PartitionIndex,
    /// Deleted topics, each with the brokers that may still have its logs on disk.
    #[serde(with = "as_map")]
    pub(super) deleted: OrdMap<TopicId, BTreeSet<NodeId>>,
    pub(super) acls: Arc<Acls>,
    pub(super) users: Arc<Users>,
    /// The number of `ChangeAccess` commands that have been applied.
    pub(super) access_version: u64,
    /// The `access_version` at which the latest such command was authorized.
    pub(super) access_version_min: u64,
}

/// All that a change of a partition may depend on, besides the partition itself.
pub(super) struct Context<'a> {
    pub(super) brokers: &'a Brokers,
    /// The topic's `min.insync.replicas`, if one is configured.
    pub(super) in_sync_min: Option<usize>,
    pub(super) had_window: bool,
}

/// The number of leader elections since the cluster was founded.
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

    /// Whether other brokers exist, which could change the metadata without this one.
    pub(crate) fn has_peers(&self) -> bool {
        self.brokers.iter().len() > 1
    }

    pub(crate) fn acls(&self) -> &Acls {
        &self.acls
    }

    /// Wraps a change of ACLs or users that was authorized against this snapshot. The command is
    /// refused if it arrives after a change that was authorized later. So a retried grant cannot
    /// undo its own revocation.
    pub(crate) fn in_order(&self, change: AccessChange) -> Command {
        if self.level() >= 2 {
            Command::ChangeAccess(self.access_version, change)
        } else {
            change.into()
        }
    }

    pub(crate) fn users(&self) -> &Users {
        &self.users
    }

    pub(crate) fn elections(&self) -> Elections {
        self.elections
    }

    /// The cluster's defaults, for a topic that overrides neither rule.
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

    pub(crate) fn leaderless(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        self.listed(&self.index.leaderless)
    }

    pub(crate) fn reassigning(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        self.listed(&self.index.reassigning)
    }

    /// The partitions that their preferred leaders do not lead.
    pub(crate) fn displaced(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        self.listed(&self.index.displaced)
    }

    pub(crate) fn led_by(&self, node: NodeId) -> Led {
        self.index.led.get(&node).copied().unwrap_or_default()
    }

    fn listed<'a>(
        &'a self,
        ids: &'a OrdSet<PartitionId>,
    ) -> impl Iterator<Item = (PartitionId, &'a Arc<Partition>)> {
        ids.iter().filter_map(|&id| Some((id, self.partition(id)?)))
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

    /// Every change to an existing partition goes through here, so that each is followed by
    /// `Partition::reconcile` and raises the partition's `version`.
    pub(super) fn change_topic<T>(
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
            new.reconcile(&self.brokers, rules.in_sync_min);
            new.bump_epoch_after_removal(old);
            new.debug_assert_invariants(old);
            if new != **old {
                new.version = old.version.wrapping_add(1);
                self.elections.all += u64::from(new.leader.is_some() && new.leader != old.leader);
                Arc::make_mut(&mut topic).partitions[index as usize] = Arc::new(new);
            }
        }
        if !Arc::ptr_eq(&topic, &before) {
            self.put(topic);
        }
    }

    pub(super) fn change_each<T>(
        &mut self,
        items: BTreeMap<PartitionId, T>,
        mut change: impl FnMut(&mut Partition, T, &Context),
    ) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for (id, item) in items {
            by_topic.entry(id.topic()).or_default().push((id.index(), item));
        }
        for (id, items) in by_topic {
            self.change_topic(id, items, &mut change);
        }
    }

    pub(super) fn change_replicas_of(
        &mut self,
        node: NodeId,
        change: impl Fn(&mut Partition, &Context),
    ) {
        for topic in self.topics().cloned().collect::<Vec<_>>() {
            let held = (0..).zip(&topic.partitions).filter(|(_, it)| it.replicas.contains(&node));
            self.change_topic(topic.id, held, |partition, _, context| change(partition, context));
        }
    }

    pub(super) fn reconcile_topic(&mut self, id: TopicId) {
        let count = self.by_id.get(&id).map_or(0, |topic| topic.partitions.len() as u32);
        self.change_topic(id, (0..count).map(|index| (index, ())), |_, (), _| {});
    }

    pub(super) fn put(&mut self, topic: Arc<Topic>) {
        self.by_name.insert(topic.name.clone(), topic.clone());
        let replaced = self.by_id.insert(topic.id, topic.clone());
        let before = replaced.as_ref().map_or(&[][..], |it| &it.partitions[..]);
        self.partition_count = self.partition_count + topic.partitions.len() - before.len();
        self.index.update(topic.id, before, &topic.partitions);
    }

    pub(super) fn remove(&mut self, id: TopicId) -> Option<Arc<Topic>> {
        let topic = self.by_id.remove(&id)?;
        self.by_name.remove(&topic.name);
        self.partition_count -= topic.partitions.len();
        self.index.update(id, &topic.partitions, &[]);
        Some(topic)
    }

    /// Whether this is a debug build, and the cluster small enough for assertions that compare the
    /// result of following the changes with that of a walk over all partitions.
    pub(crate) fn is_cross_checked(&self) -> bool {
        cfg!(debug_assertions) && self.partition_count <= CROSS_CHECKED_PARTITIONS_MAX
    }

    pub(super) fn assert_index_is_complete(&self) {
        let mut rebuilt = PartitionIndex::default();
        for topic in self.topics() {
            rebuilt.update(topic.id, &[], &topic.partitions);
        }
        assert_eq!(self.index, rebuilt);
    }
}

/// Stores an [`OrdMap`] as a plain map.
mod as_map {
    use std::collections::BTreeMap;

    use imbl::OrdMap;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<K: Ord + Serialize, V: Serialize, S: Serializer>(
        map: &OrdMap<K, V>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        out.collect_map(map)
    }

    pub(super) fn deserialize<'de, K, V, D>(input: D) -> Result<OrdMap<K, V>, D::Error>
    where
        K: Ord + Clone + Deserialize<'de>,
        V: Clone + Deserialize<'de>,
        D: Deserializer<'de>,
    {
        BTreeMap::<K, V>::deserialize(input).map(OrdMap::from)
    }
}

impl Serialize for Metadata {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Metadata {
    /// Rebuilds `by_id`, `partition_count` and `index`, which are not stored.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut metadata = Self::deserialize(deserializer)?;
        for (_, topic) in std::mem::take(&mut metadata.by_name) {
            metadata.put(topic);
        }
        Ok(metadata)
    }
}
