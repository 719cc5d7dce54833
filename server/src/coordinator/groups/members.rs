//! A group's members, with the tallies that let a join be judged without a walk over them all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use flushline_wire::consumer;
use serde::{Deserialize, Serialize};

use super::{GroupError, Name, Outcome};

/// What a member and each of its protocols cost beside their own bytes, in memory or in a record.
pub(super) const MEMBER_BYTES: usize = 512;
const PROTOCOL_BYTES: usize = 96;

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Profile {
    /// Set for a static member, which keeps its place across its own restarts.
    pub(crate) instance: Option<Name>,
    pub(crate) client_id: Name,
    pub(crate) host: Name,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    /// Names and metadata, the favourite first.
    pub(crate) protocols: Vec<(Name, Bytes)>,
}

impl Profile {
    pub(super) fn metadata(&self, protocol: &str) -> Bytes {
        let found = self.protocols.iter().find(|(name, _)| **name == *protocol);
        found.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    /// The topics that a consumer subscribes to, unless its metadata is not a consumer's.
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
    pub(super) profile: Profile,
    pub(super) assignment: Bytes,
    /// When its session ends, unless it is heard from.
    pub(super) expires: Duration,
    /// When it must have asked for its assignment, if it has yet to.
    pub(super) sync_by: Option<Duration>,
}

impl Member {
    pub(super) fn new(profile: Profile, assignment: Bytes, now: Duration) -> Self {
        Self { expires: now + profile.session_timeout, profile, assignment, sync_by: None }
    }

    pub(super) fn deadline(&self) -> Duration {
        self.sync_by.map_or(self.expires, |sync_by| sync_by.min(self.expires))
    }
}

#[derive(Default)]
pub(super) struct Members {
    by_id: BTreeMap<Name, Member>,
    by_instance: BTreeMap<Name, Name>,
    /// How many members speak each protocol.
    speakers: BTreeMap<Name, usize>,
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

    pub(super) fn holder_of(&self, instance: &str) -> Option<&Name> {
        self.by_instance.get(instance)
    }

    /// The member that a caller claims to be.
    pub(super) fn identify(&self, id: &str, instance: Option<&str>) -> Outcome<&Member> {
        match instance.map(|instance| self.holder_of(instance)) {
            Some(None) => Err(GroupError::UnknownMember),
            Some(Some(holder)) if **holder != *id => Err(GroupError::FencedInstance),
            _ => self.get(id).ok_or(GroupError::UnknownMember),
        }
    }

    pub(super) fn insert(&mut self, id: Name, member: Member) {
        self.remove(&id);
        for name in member.profile.protocol_names() {
            *self.speakers.entry(name.clone()).or_default() += 1;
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
            match self.speakers.get_mut(name) {
                Some(speakers) if *speakers > 1 => *speakers -= 1,
                _ => drop(self.speakers.remove(name)),
            }
        }
        if let Some(instance) = &member.profile.instance {
            self.by_instance.remove(instance);
        }
        self.profile_bytes -= member.profile.bytes();
        self.assignment_bytes -= member.assignment.len();
        Some(member)
    }

    /// Starts a member's session afresh, and returns when that ends.
    pub(super) fn renew(&mut self, id: &str, now: Duration) -> Option<Duration> {
        let member = self.by_id.get_mut(id)?;
        member.expires = now + member.profile.session_timeout;
        Some(member.expires)
    }

    pub(super) fn expect_syncs(&mut self, by: Option<Duration>) {
        self.by_id.values_mut().for_each(|member| member.sync_by = by);
    }

    pub(super) fn note_sync(&mut self, id: &str) {
        self.by_id.get_mut(id).into_iter().for_each(|member| member.sync_by = None);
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

    /// The first of a profile's protocols that every member speaks.
    pub(super) fn common_protocol<'a>(&self, profile: &'a Profile) -> Option<&'a Name> {
        let mut names = profile.protocols.iter().map(|(name, _)| name);
        names.find(|name| self.speakers.get(*name).copied().unwrap_or(0) == self.len())
    }

    /// Each member votes for its favourite among the protocols that all speak.
    pub(super) fn elect_protocol(&self) -> Name {
        let mut votes = BTreeMap::<&Name, usize>::new();
        for name in self.by_id.values().filter_map(|member| self.common_protocol(&member.profile)) {
            *votes.entry(name).or_default() += 1;
        }
        let winner = votes.into_iter().max_by_key(|&(_, votes)| votes);
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }
}
