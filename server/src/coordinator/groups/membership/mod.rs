//! One group's membership, as a state machine: Kafka's classic rebalance protocol.
//!
//! ```text
//! Empty -> PreparingRebalance -> CompletingRebalance -> Stable
//!   ^--------'      ^-------------------'-----------------'
//! ```
//!
//! The group's leader computes the assignments, so eager and cooperative rebalancing look the same
//! here. No member gets an assignment before its generation is durable in the log.

mod join;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use flushline_wire::consumer;

use super::context::{Context, Reply};
use super::members::{MEMBER_BYTES, Member, Members};
use super::record::{self, GroupMetadata};
use super::{
    DescribedMember, GroupDescription, GroupError, GroupListing, JoinResponse, MemberIdentity,
    Name, Outcome, State, SyncResponse,
};

/// The group's [`State`], with the requests that wait in it.
#[derive(Default)]
enum Phase {
    #[default]
    Empty,
    /// Waits until all members have joined, or until `deadline`.
    PreparingRebalance {
        joins: BTreeMap<Name, Reply<JoinResponse>>,
        /// If the group was empty, the end of `group.initial.rebalance.delay.ms` (KIP-134).
        initial_delay_until: Option<Duration>,
        deadline: Duration,
    },
    /// Waits for the leader's assignments.
    CompletingRebalance {
        syncs: BTreeMap<Name, Reply<SyncResponse>>,
    },
    Stable,
}

#[derive(Default)]
pub(super) struct Membership {
    group: Name,
    phase: Phase,
    generation: i32,
    /// Empty if the group has only ever had offsets.
    protocol_type: Name,
    protocol: Name,
    leader: Name,
    members: Members,
    /// Ids that were returned with `MEMBER_ID_REQUIRED` and have not joined yet, each with its
    /// expiry.
    pending_members: BTreeMap<Name, Duration>,
    /// When the last member left.
    emptied_ms: i64,
    /// A lower bound on the earliest deadline. A heartbeat extends its session without moving this,
    /// so [`Self::handle_timeouts`] may find nothing due.
    next_timeout: Option<Duration>,
}

/// The topics to which a group's members subscribe.
pub(super) enum Subscriptions<'a> {
    Topics(BTreeSet<&'a str>),
    /// The members are not consumers, or their metadata cannot be parsed. Every topic counts as
    /// subscribed.
    Unknown,
}

impl Subscriptions<'_> {
    pub(super) fn includes(&self, topic: &str) -> bool {
        !matches!(self, Self::Topics(topics) if !topics.contains(topic))
    }
}

impl Membership {
    pub(super) fn new(group: Name) -> Self {
        Self { group, ..Self::default() }
    }

    /// Each member gets a full session timeout in which to find the new coordinator.
    pub(super) fn restore(group: Name, stored: GroupMetadata, now: Duration) -> Self {
        let GroupMetadata { generation, protocol_type, protocol, leader, emptied_ms, .. } = stored;
        let mut members = Members::default();
        for (id, profile, assignment) in stored.members {
            members.insert(id, Member::new(profile, assignment, now));
        }
        let phase = match (members.is_empty(), stored.is_stable) {
            (true, _) => Phase::Empty,
            (false, true) => Phase::Stable,
            (false, false) => Phase::preparing(now + members.rebalance_timeout(), None),
        };
        let (pending_members, next_timeout) = (BTreeMap::new(), Some(now));
        Self {
            group,
            phase,
            generation,
            protocol_type,
            protocol,
            leader,
            members,
            pending_members,
            emptied_ms,
            next_timeout,
        }
    }

    fn store(&self, is_stable: bool, ctx: &mut Context) -> Outcome<()> {
        let entry = |(id, member): (&Name, &Member)| {
            (id.clone(), member.profile.clone(), member.assignment.clone())
        };
        let stored = GroupMetadata {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            is_stable,
            emptied_ms: self.emptied_ms,
            members: self.members.iter().map(entry).collect(),
        };
        Ok(ctx.log.append(&[record::group_metadata(&self.group, Some(&stored))])?)
    }

    pub(super) fn heartbeat(&mut self, claim: &MemberIdentity, ctx: &Context) -> Outcome<()> {
        self.validate_member(claim, ctx)?;
        if self.state() == State::PreparingRebalance {
            Err(GroupError::Rebalancing)
        } else {
            Ok(())
        }
    }

    /// A member of the current generation may commit, except while the group waits for its
    /// assignments. A caller outside the group may commit only while the group has no members.
    pub(super) fn validate_commit(&mut self, claim: &MemberIdentity, ctx: &Context) -> Outcome<()> {
        if claim.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.validate_member(claim, ctx)?;
        if self.state() == State::CompletingRebalance {
            Err(GroupError::Rebalancing)
        } else {
            Ok(())
        }
    }

    /// As on Kafka, a commit with no generation skips the check if it names no member, or if the
    /// group has no members.
    pub(super) fn validate_transactional_commit(
        &mut self,
        claim: &MemberIdentity,
        ctx: &Context,
    ) -> Outcome<()> {
        let names_no_member = claim.member.is_empty() && claim.instance.is_none();
        if claim.generation < 0 && (names_no_member || self.members.is_empty()) {
            Ok(())
        } else {
            self.validate_member(claim, ctx).map(drop)
        }
    }

    /// An admin client removes a static member by giving its `instance` and an empty `id`.
    pub(super) fn leave(
        &mut self,
        id: &str,
        instance: Option<&str>,
        ctx: &mut Context,
    ) -> Outcome<()> {
        if self.pending_members.remove(id).is_none() {
            let static_id = instance.and_then(|instance| self.members.static_member_id(instance));
            let id = static_id.filter(|_| id.is_empty()).cloned().unwrap_or_else(|| id.into());
            self.members.identify(&id, instance)?;
            self.remove(&id, ctx);
        }
        self.try_complete_join(ctx);
        Ok(())
    }

    pub(super) fn next_timeout(&self) -> Option<Duration> {
        self.next_timeout
    }

    /// Removes expired members, completes a join phase whose time is up, and sets the next timeout.
    pub(super) fn handle_timeouts(&mut self, ctx: &mut Context) {
        let now = ctx.now;
        self.pending_members.retain(|_, expires| *expires > now);
        let expired = self.deadlines().filter(|&(_, deadline)| deadline <= now);
        for id in expired.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::info!("group {:?}: member {id:?} has timed out", self.group);
            self.remove(&id, ctx);
        }
        self.try_complete_join(ctx);

        let phase = match self.phase {
            Phase::PreparingRebalance { initial_delay_until, deadline, .. } => {
                Some(initial_delay_until.filter(|&until| until > now).unwrap_or(deadline))
            }
            _ => None,
        };
        let members = self.deadlines().map(|(_, deadline)| deadline);
        self.next_timeout =
            members.chain(self.pending_members.values().copied()).chain(phase).min();
    }

    /// Each member's deadline. A member that waits for a JoinGroup or SyncGroup response cannot
    /// send heartbeats, so it has none.
    fn deadlines(&self) -> impl Iterator<Item = (&Name, Duration)> {
        let is_waiting = |id: &Name| match &self.phase {
            Phase::PreparingRebalance { joins, .. } => joins.contains_key(id),
            Phase::CompletingRebalance { syncs } => syncs.contains_key(id),
            Phase::Empty | Phase::Stable => false,
        };
        let timed = self.members.iter().filter(move |(id, _)| !is_waiting(id));
        timed.map(|(id, member)| (id, member.deadline()))
    }

    fn wake_by(&mut self, at: Duration) {
        self.next_timeout = Some(self.next_timeout.map_or(at, |next| next.min(at)));
    }

    /// Checks that the caller is a member of the current generation, and renews its session.
    fn validate_member(&mut self, claim: &MemberIdentity, ctx: &Context) -> Outcome<()> {
        self.members.identify(&claim.member, claim.instance.as_deref())?;
        if claim.generation != self.generation {
            return Err(GroupError::IllegalGeneration);
        }
        self.renew_session(&claim.member, ctx);
        Ok(())
    }

    fn renew_session(&mut self, id: &str, ctx: &Context) {
        if let Some(expires) = self.members.renew_session(id, ctx.now) {
            self.wake_by(expires);
        }
    }

    fn remove(&mut self, id: &str, ctx: &mut Context) {
        self.evict(id, GroupError::UnknownMember, ctx);
        self.rebalance(ctx);
    }

    /// Removes a member without starting a rebalance, and fails its waiting request with `error`.
    fn evict(&mut self, id: &str, error: GroupError, ctx: &mut Context) -> Option<Member> {
        fn fail<T: 'static>(wait: Option<Reply<T>>, error: GroupError, ctx: &mut Context) {
            if let Some(reply) = wait {
                ctx.respond(reply, Err(error));
            }
        }
        match &mut self.phase {
            Phase::PreparingRebalance { joins, .. } => fail(joins.remove(id), error, ctx),
            Phase::CompletingRebalance { syncs } => fail(syncs.remove(id), error, ctx),
            Phase::Empty | Phase::Stable => {}
        }
        self.members.remove(id)
    }

    pub(super) fn state(&self) -> State {
        match self.phase {
            Phase::Empty => State::Empty,
            Phase::PreparingRebalance { .. } => State::PreparingRebalance,
            Phase::CompletingRebalance { .. } => State::CompletingRebalance,
            Phase::Stable => State::Stable,
        }
    }

    /// Pending members count as members here.
    pub(super) fn has_no_members(&self) -> bool {
        self.members.is_empty() && self.pending_members.is_empty()
    }

    pub(super) fn has_had_members(&self) -> bool {
        !self.protocol_type.is_empty()
    }

    pub(super) fn emptied_ms(&self) -> Option<i64> {
        self.members.is_empty().then_some(self.emptied_ms)
    }

    pub(super) fn bytes(&self) -> usize {
        self.members.bytes() + self.pending_members.len() * MEMBER_BYTES
    }

    pub(super) fn subscriptions(&self) -> Subscriptions<'_> {
        let mut all = BTreeSet::new();
        for (_, member) in self.members.iter() {
            match member.profile.topics() {
                Some(topics) if *self.protocol_type == *consumer::PROTOCOL_TYPE => {
                    all.extend(topics);
                }
                _ => return Subscriptions::Unknown,
            }
        }
        Subscriptions::Topics(all)
    }

    pub(super) fn list(&self) -> GroupListing {
        let (group, protocol_type) = (self.group.clone(), self.protocol_type.clone());
        GroupListing { group, state: self.state(), protocol_type }
    }

    pub(super) fn describe(&self) -> GroupDescription {
        let is_stable = self.state() == State::Stable;
        GroupDescription {
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            protocol: if is_stable { self.protocol.clone() } else { Name::default() },
            members: self.describe_members(is_stable),
        }
    }

    fn describe_members(&self, with_metadata: bool) -> Vec<DescribedMember> {
        let describe = |(id, Member { profile, assignment, .. }): (&Name, &Member)| {
            let metadata =
                if with_metadata { profile.metadata(&self.protocol) } else { Bytes::new() };
            DescribedMember {
                id: id.clone(),
                instance: profile.instance.clone(),
                client_id: profile.client_id.clone(),
                host: profile.host.clone(),
                metadata,
                assignment: assignment.clone(),
            }
        };
        self.members.iter().map(describe).collect()
    }

    /// Checks that replacing `old` bytes by `new` stays within the memory limit, and that all
    /// members still fit in one record.
    fn check_growth(&self, old: usize, new: usize, ctx: &Context) -> Outcome<()> {
        let growth = new.saturating_sub(old);
        if growth > 0 && self.members.bytes() + growth > ctx.record_bytes_max {
            return Err(GroupError::Full("memory.budget.bytes"));
        }
        ctx.check_memory(growth)
    }
}

impl Phase {
    fn preparing(deadline: Duration, initial_delay_until: Option<Duration>) -> Self {
        Self::PreparingRebalance { joins: BTreeMap::new(), initial_delay_until, deadline }
    }
}
