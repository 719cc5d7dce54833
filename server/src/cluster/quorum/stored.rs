//! What the quorum stores: the contents of its two files, and the Raft types inside them.
//!
//! These types are the format, whichever version of openraft runs: `raft` converts at the boundary.
//! Files hold them as JSON, which stores names. Messages hold them as postcard, which stores
//! positions. So neither the serialized names nor the order of fields and variants may change.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rand::Rng;
use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::json::Json;
use crate::config::ListenerRole;

/// Holds a [`LogFile`].
pub(super) const LOG_FILE: &str = "metadata";
/// Holds a [`SnapshotFile`].
pub(super) const SNAPSHOT_FILE: &str = "metadata.snapshot";

/// A member's listener and its `host:port`. A node that runs alone may have none.
pub(super) type Address = Option<(ListenerRole, String)>;

/// Raft's persistent state, and the entries that follow the snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LogFile {
    pub(super) identity: Identity,
    /// `None` until the node has founded or joined a cluster. Such a node is called fresh.
    pub(super) cluster: Option<Cluster>,
    pub(super) vote: Option<Vote>,
    /// May lag on disk, because it is saved only along with other changes.
    pub(super) committed: Option<LogId>,
    /// The entry just before `entries`.
    pub(super) purged: Option<LogId>,
    pub(super) entries: Vec<Entry>,
    /// Whether the last start had `controller.quorum.force.alone`. `None` until a start has had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) had_force_alone: Option<bool>,
}

impl LogFile {
    pub(super) fn fresh(identity: Identity) -> Self {
        Self {
            identity,
            cluster: None,
            vote: None,
            committed: None,
            purged: None,
            entries: Vec::new(),
            had_force_alone: None,
        }
    }

    pub(super) fn last(&self) -> Option<LogId> {
        self.entries.last().map(|entry| entry.log_id).or(self.purged)
    }

    pub(super) fn term(&self) -> u64 {
        self.vote.map_or(0, |vote| vote.leader_id.term)
    }

    pub(super) fn purge(&mut self, through: Option<LogId>) {
        self.entries.drain(..self.count_through(through));
        self.purged = self.purged.max(through);
    }

    pub(super) fn truncate_after(&mut self, last: Option<LogId>) {
        self.entries.truncate(self.count_through(last));
    }

    fn count_through(&self, last: Option<LogId>) -> usize {
        let is_within = |entry: &Entry| last.is_some_and(|last| entry.log_id.index <= last.index);
        self.entries.partition_point(is_within)
    }
}

/// The state machine as of one entry. A leader sends a snapshot in the same form.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SnapshotFile {
    pub(super) last: Option<LogId>,
    pub(super) membership: StoredMembership,
    pub(super) state: Json,
}

/// Ordered as Raft compares logs: by term, then by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LogId {
    #[serde(rename = "leader_id")]
    pub(crate) term: u64,
    pub(crate) index: u64,
}

/// Raft's `currentTerm` and `votedFor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Vote {
    pub(super) leader_id: LeaderId,
    /// Whether a majority has granted this vote, which makes `voted_for` the leader of the term.
    pub(super) committed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LeaderId {
    pub(super) term: u64,
    #[serde(with = "always_some")]
    pub(super) voted_for: Identity,
}

/// Encodes an [`Identity`] as an `Option` that is never `None`. In postcard that adds a tag byte.
mod always_some {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Identity;

    pub(super) fn serialize<S: Serializer>(node: &Identity, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_some(node)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Identity, D::Error> {
        let node = Option::<Identity>::deserialize(input)?;
        node.ok_or_else(|| D::Error::custom("LeaderId.voted_for must not be null"))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) log_id: LogId,
    pub(super) payload: Payload,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Payload {
    /// The entry that a new leader appends, to commit those of earlier terms.
    #[serde(rename = "Blank")]
    NoOp,
    /// A list of the state machine's commands.
    #[serde(rename = "Normal")]
    Commands(Json),
    Membership(Membership),
}

impl Entry {
    /// Roughly the size of the entry in a file or a message.
    pub(super) fn estimated_bytes(&self) -> usize {
        const FRAMING_BYTES: usize = 64;
        const MEMBER_BYTES: usize = 128;
        let payload_bytes = match &self.payload {
            Payload::NoOp => 0,
            Payload::Commands(commands) => commands.len(),
            Payload::Membership(membership) => MEMBER_BYTES * membership.nodes.len(),
        };
        FRAMING_BYTES + payload_bytes
    }
}

/// The voters and observers. No set of voters is empty, and every voter is in `nodes`: decoding
/// checks both, so the conversion to openraft's type cannot fail.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "UncheckedMembership")]
pub(super) struct Membership {
    /// One set, or the old and the new one during joint consensus.
    #[serde(rename = "configs")]
    pub(super) voter_sets: Vec<BTreeSet<Identity>>,
    /// Voters and observers alike.
    pub(super) nodes: BTreeMap<Identity, Address>,
}

#[derive(Deserialize)]
struct UncheckedMembership {
    configs: Vec<BTreeSet<Identity>>,
    nodes: BTreeMap<Identity, Address>,
}

impl TryFrom<UncheckedMembership> for Membership {
    type Error = &'static str;

    fn try_from(unchecked: UncheckedMembership) -> Result<Self, Self::Error> {
        let UncheckedMembership { configs: voter_sets, nodes } = unchecked;
        if voter_sets.iter().any(BTreeSet::is_empty) {
            return Err("a set of voters is empty");
        }
        if !voter_sets.iter().flatten().all(|voter| nodes.contains_key(voter)) {
            return Err("a voter is not among the members");
        }
        Ok(Self { voter_sets, nodes })
    }
}

impl Membership {
    pub(super) fn single(voter: Identity, address: Address) -> Self {
        Self { voter_sets: vec![[voter].into()], nodes: [(voter, address)].into() }
    }

    pub(super) fn voters(&self) -> BTreeSet<Identity> {
        self.voter_sets.iter().flatten().copied().collect()
    }
}

/// A membership, and the entry that introduced it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct StoredMembership {
    pub(super) log_id: Option<LogId>,
    pub(super) membership: Membership,
}

/// Names one history of the metadata log. Raft is safe only among nodes that share it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cluster {
    pub(super) id: String,
    /// The latest forced recovery. Each one starts a history that excludes the former voters.
    pub(super) recovery: Option<Recovery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Recovery {
    /// The number of forced recoveries so far, including this one.
    pub(super) count: u32,
    pub(super) survivor: Identity,
    /// The last entry that this history shares with the previous one.
    pub(super) fork: LogId,
}

impl Cluster {
    /// As in Kafka, an id never starts with a dash, which a command line would take for a flag.
    pub(super) fn random(rng: &mut impl Rng) -> Self {
        loop {
            let id = URL_SAFE_NO_PAD.encode(rng.random::<[u8; 16]>());
            if !id.starts_with('-') {
                return Self { id, recovery: None };
            }
        }
    }

    pub(super) fn recoveries(&self) -> u32 {
        self.recovery.map_or(0, |recovery| recovery.count)
    }
}
