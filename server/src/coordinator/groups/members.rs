//! A group's members, with indexes and running totals, so that a join is checked without a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use flushline_wire::consumer;
use serde::{Deserialize, Serialize};

use super::{GroupError, Name, Outcome};

/// The overhead charged for a member, and for each of its protocols. It covers both memory and the
/// stored record.
pub(super) const MEMBER_BYTES: usize = 512;
const PROTOCOL_BYTES: usize = 96;

/// The fields of a member's JoinGroup request that the group keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberMetadata {
    /// `group.instance.id`. A static member keeps its assignment across its own restarts (KIP-345).
    pub(crate) instance: Option<Name>,
    pub(crate) client_id: Name,
    pub(crate) host: Name,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    /// Each protocol's name and metadata, in order of preference.
    pub(crate) protocols: Vec<(Name, Bytes)>,
}

impl MemberMetadata {
    pub(super) fn metadata(&self, protocol: &str) -> Bytes {
        let found = self.protocols.iter().find(|(name, _)| **name == *protocol);
        found.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    /// The subscribed topics, or `None` if some metadata is not in the consumer protocol's format.
    pub(super) fn topics(&self) -> Option<BTreeSet<&str>> {
        let mut topics = BTreeSet::new();
        for (_, metadata) in &self.protocols {
            topics.extend(consumer::subscription(metadata)?);
        }
        Some(topics)
    }

    pub(super) fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, metadata)| name.len() + metadata.len());
        let names = self.instance.as_deref().map_or(0, str::len) + self.client_id.len();
        MEMBER_BYTES + 2 * names + protocols.map(|bytes| bytes + PROTOCOL_BYTES).sum::<usize>()
    }

    fn protocol_names(&self) -> BTreeSet<&Name> {
        self.protocols.iter().map(|(name, _)| name).collect()
    }
}

pub(super) struct Member {
    pub(super) profile: MemberMetadata,
    pub(super) assignment: Bytes,
    /// When the session times out, unless it is renewed.
    pub(super) expires: Duration,
    /// The deadline for SyncGroup, while the member has not sent one in this generation.
    pub(super) sync_by: Option<Duration>,
}

impl Member {
    pub(super) fn new(profile: MemberMetadata, assignment: Bytes, now: Duration) -> Self {
        Self { expires: now + profile.session_timeout, profile, assignment, sync_by: None }
    }

    pub(super) fn deadline(&self) -> Duration {
        self.sync_by.map_or(self.expires, |sync_by| sync_by.min(self.expires))
    }
}

#[derive(Default)]
pub(super) struct Members {
    by_id: BTreeMap<Name, Member>,
    /// The member id of each `group.instance.id`.
    by_instance: BTreeMap<Name, Name>,
    /// How many members support each protocol.
    supporters: BTreeMap<Name, usize>,
    profile_bytes: usize,
    assignment_bytes: usize,
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.profile_bytes + self.assignment_bytes
    }

    pub(super) fn assignment_bytes(&self) -> usize {
        self.assignment_bytes
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &Member)> {
        self.by_id.iter()
    }

    pub(super) fn static_member_id(&self, instance: &str) -> Option<&Name> {
        self.by_instance.get(instance)
    }

    /// Looks a member up. Fails with `FencedInstance` if `instance` now belongs to another member
    /// id.
    pub(super) fn identify(&self, id: &str, instance: Option<&str>) -> Outcome<&Member> {
        if let Some(instance) = instance {
            let static_id = self.static_member_id(instance).ok_or(GroupError::UnknownMember)?;
            if **static_id != *id {
                return Err(GroupError::FencedInstance);
            }
        }
        self.get(id).ok_or(GroupError::UnknownMember)
    }

    pub(super) fn insert(&mut self, id: Name, member: Member) {
        self.remove(&id);
        for name in member.profile.protocol_names() {
            *self.supporters.entry(name.clone()).or_default() += 1;
        }
        if let Some(instance) = &member.profile.instance {
            self.by_instance.insert(instance.clone(), id.clone());
        }
        self.profile_bytes += member.profile.bytes();
        self.assignment_bytes += member.assignment.len();
        self.by_id.insert(id, member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        for name in member.profile.protocol_names() {
            match self.supporters.get_mut(name) {
                Some(supporters) if *supporters > 1 => *supporters -= 1,
                _ => drop(self.supporters.remove(name)),
            }
        }
        if let Some(instance) = &member.profile.instance {
            self.by_instance.remove(instance);
        }
        self.profile_bytes -= member.profile.bytes();
        self.assignment_bytes -= member.assignment.len();
        debug_assert!(!self.is_empty() || (self.bytes() == 0 && self.supporters.is_empty()));
        Some(member)
    }

    /// Restarts a member's session timeout, and returns the new deadline.
    pub(super) fn renew_session(&mut self, id: &str, now: Duration) -> Option<Duration> {
        let member = self.by_id.get_mut(id)?;
        member.expires = now + member.profile.session_timeout;
        Some(member.expires)
    }

    pub(super) fn expect_syncs(&mut self, by: Option<Duration>) {
        for member in self.by_id.values_mut() {
            member.sync_by = by;
        }
    }

    pub(super) fn note_sync(&mut self, id: &str) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.sync_by = None;
        }
    }

    /// A member that is left out gets an empty assignment.
    pub(super) fn assign(&mut self, mut assignments: BTreeMap<Name, Bytes>) {
        self.assignment_bytes = 0;
        for (id, member) in &mut self.by_id {
            member.assignment = assignments.remove(id).unwrap_or_default();
            self.assignment_bytes += member.assignment.len();
        }
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        self.by_id.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    /// The first of a profile's protocols that every member supports.
    pub(super) fn common_protocol<'a>(&self, profile: &'a MemberMetadata) -> Option<&'a Name> {
        let mut names = profile.protocols.iter().map(|(name, _)| name);
        names.find(|name| self.supporters.get(*name).copied().unwrap_or(0) == self.len())
    }

    /// Each member votes for its most preferred among the protocols that all members support.
    pub(super) fn elect_protocol(&self) -> Name {
        let mut votes = BTreeMap::<&Name, usize>::new();
        for name in self.by_id.values().filter_map(|member| self.common_protocol(&member.profile)) {
            *votes.entry(name).or_default() += 1;
        }
        let winner = votes.into_iter().max_by_key(|&(_, votes)| votes);
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }
}
