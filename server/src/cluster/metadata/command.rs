//! The commands that change the metadata, like KRaft's metadata records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use flushline_records::{LeaderEpoch, Offset, PartitionId, TopicId};
use flushline_wire::sasl::scram::{Credential, Hash};
use serde::{Deserialize, Serialize};

use super::acls::Acl;
use super::brokers::{BrokerState, DiskHealth, Registration};
use super::ids::{BrokerEpoch, NodeId};
use super::partition::Committed;
use crate::config::{ElectionRules, Overrides};

/// Nodes exchange variants by position, so a new one goes at the end. "Level 2" marks the commands
/// that need that feature level.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    CreateTopic {
        id: TopicId,
        name: Arc<str>,
        /// Each partition's replicas.
        assignments: Vec<Vec<NodeId>>,
        overrides: Overrides,
        /// Whether the topic will run with a flush window.
        windowed: bool,
    },
    DeleteTopic(TopicId),
    /// This broker has removed its logs of these deleted topics.
    ForgetTopics(NodeId, BTreeSet<TopicId>),
    /// Adds partitions to a topic, if the topic still has `from` partitions.
    #[serde(rename = "Grow")]
    CreatePartitions {
        id: TopicId,
        from: usize,
        assignments: Vec<Vec<NodeId>>,
    },
    /// Replaces a topic's overrides, if they still equal `from`.
    #[serde(rename = "Configure")]
    AlterTopicConfig {
        id: TopicId,
        from: Overrides,
        to: Overrides,
        windowed: bool,
    },
    /// Records that a topic is about to run with a flush window.
    #[serde(rename = "OpenWindow")]
    RecordFlushWindow(TopicId),
    AllocateProducerIds,
    /// Sets the election rules for the topics that do not override them.
    SetElectionRules(ElectionRules),
    Register {
        node: NodeId,
        registration: Registration,
        has_crashed: bool,
    },
    #[serde(rename = "SetStanding")]
    SetBrokerState(NodeId, BrokerEpoch, BrokerState),
    /// Removes a fenced broker. Its replicas are no longer relied on.
    Unregister(NodeId),
    /// Removes every broker but this one, after a forced recovery.
    #[serde(rename = "KeepOnly")]
    UnregisterAllExcept(NodeId),
    #[serde(rename = "ChangeInSync")]
    AlterPartition(Vec<InSyncChange>),
    /// These replicas of a node are offline.
    #[serde(rename = "Withdraw")]
    ReplicasOffline(NodeId, Vec<(PartitionId, LeaderEpoch)>),
    /// Starts a handover of each partition to its preferred leader, if that is in sync.
    PreferLeaders(Vec<PartitionId>),
    /// Elects replicas that may lack acknowledged records.
    #[serde(rename = "Elect")]
    ElectDespiteLoss(Vec<Candidate>),
    /// Reassigns partitions, by index (KIP-455). `None` cancels a partition's reassignment.
    Reassign(TopicId, BTreeMap<u32, Option<Vec<NodeId>>>),
    /// A broker that is about to register may lack records in all its replicas except these.
    #[serde(rename = "TrustOnly")]
    MarkIncompleteExcept(NodeId, BTreeSet<PartitionId>),
    AddAcls(Vec<Acl>),
    RemoveAcls(Vec<Acl>),
    /// Sets or removes some of a user's credentials.
    ChangeUser(Arc<str>, BTreeMap<Hash, Option<Credential>>),
    /// Level 2. A broker that is about to register has truncated a torn tail of its journal.
    TornTail(NodeId),
    /// Level 2. Elects replicas that have every committed record. The flag is set if that is known
    /// only from logs whose torn tails were truncated.
    ElectComplete(Vec<(Candidate, bool)>),
    /// Level 2. Leaders whose ISR is below its minimum report where the committed records end. The
    /// number is the partition's `version`.
    RecordCommitted(Vec<(PartitionId, u32, Committed)>),
    /// Level 2.
    SetDiskHealth(NodeId, BrokerEpoch, DiskHealth),
    /// Level 2. For a reassignment, the leader of this epoch has read and checked its whole log.
    LogVerified(PartitionId, LeaderEpoch),
    /// Level 2. A change with the `access_version` at which it was authorized.
    ChangeAccess(u64, AccessChange),
    /// Level 2. Leaders that are alone in their ISR go on committing without the departed replicas.
    /// Each names the partition's `version`, and what was committed until then.
    #[serde(rename = "GoOnAlone")]
    ContinueAlone(Vec<(PartitionId, u32, Committed)>),
    /// Level 2. As `Register` after a crash, for a broker that has recovered its flush windows.
    RegisterWithWindows(NodeId, Registration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum AccessChange {
    AddAcls(Vec<Acl>),
    RemoveAcls(Vec<Acl>),
    ChangeUser(Arc<str>, BTreeMap<Hash, Option<Credential>>),
}

impl From<AccessChange> for Command {
    fn from(change: AccessChange) -> Self {
        match change {
            AccessChange::AddAcls(acls) => Self::AddAcls(acls),
            AccessChange::RemoveAcls(acls) => Self::RemoveAcls(acls),
            AccessChange::ChangeUser(user, changes) => Self::ChangeUser(user, changes),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Applied {
    Done,
    ProducerIds(Range<i64>),
}

/// A leader's request to change its ISR, like Kafka's AlterPartition (KIP-497). Whatever the
/// result, the partition has another version afterwards, so the leader can tell when no retried
/// copy can apply any more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InSyncChange {
    pub(crate) partition: PartitionId,
    pub(crate) version: u32,
    /// Followers that have caught up, each with the broker epoch in which it did.
    pub(crate) joining: Vec<(NodeId, BrokerEpoch)>,
    pub(crate) lagging: Vec<NodeId>,
    /// The successor has all of the leader's records, and is to take over.
    pub(crate) hands_over: bool,
}

/// The replica that won a comparison of logs, for a partition without a leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub(crate) partition: PartitionId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) node: NodeId,
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) end: Offset,
    /// A replica that may have more records did not answer.
    pub(crate) is_unclean: bool,
}
