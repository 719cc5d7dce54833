//! JoinGroup, the first half of a rebalance: members join, and a new generation begins.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::{Membership, Phase};
use crate::coordinator::groups::context::{Context, Reply};
use crate::coordinator::groups::members::{MEMBER_BYTES, Member};
use crate::coordinator::groups::{
    GroupError, JoinRequest, JoinResponse, NAME_BYTES_MAX, Name, Outcome, State,
};

/// Keeps a join phase that restarts from spinning when the rebalance timeout is zero.
const REBALANCE_TIMEOUT_MIN: Duration = Duration::from_secs(1);

/// When an accepted join is answered.
enum JoinOutcome {
    /// No rebalance is needed, so the member is given the current generation.
    Now(JoinResponse),
    /// The member with this id waits for the join phase to complete.
    NextGeneration(Name),
}

impl Membership {
    pub(in crate::coordinator::groups) fn join(
        &mut self,
        join: JoinRequest,
        reply: Reply<JoinResponse>,
        ctx: &mut Context,
    ) {
        let id = match self.accept_join(join, ctx) {
            Ok(JoinOutcome::NextGeneration(id)) => id,
            Ok(JoinOutcome::Now(joined)) => return ctx.respond(reply, Ok(joined)),
            Err(error) => return ctx.respond(reply, Err(error)),
        };
        self.rebalance(ctx);
        if let Phase::PreparingRebalance { joins, .. } = &mut self.phase
            && let Some(superseded) = joins.insert(id, reply)
        {
            ctx.respond(superseded, Err(GroupError::Rebalancing));
        }
        self.try_complete_join(ctx);
    }

    fn accept_join(&mut self, join: JoinRequest, ctx: &mut Context) -> Outcome<JoinOutcome> {
        self.check_profile(&join, ctx)?;
        let instance = join.profile.instance.as_deref();
        if instance.is_none() && self.pending_members.remove(&join.member).is_some() {
            return self.add_member(join.member.clone(), join, ctx);
        } else if !join.member.is_empty() {
            return self.rejoin(join, ctx);
        }

        let prefix = instance.unwrap_or(&join.profile.client_id);
        let id = format!("{}-{}", &prefix[..prefix.floor_char_boundary(255)], join.nonce).into();
        if let Some(instance) = instance {
            if let Some(old) = self.members.static_member_id(instance).cloned() {
                return self.replace_static_member(&old, id, join, ctx);
            }
        } else if join.supports_member_id_required {
            self.check_group_size(ctx)?;
            ctx.check_memory(MEMBER_BYTES)?;
            let expires = ctx.now + join.profile.session_timeout;
            self.pending_members.insert(id.clone(), expires);
            self.wake_by(expires);
            return Err(GroupError::MemberIdRequired(id));
        }
        self.add_member(id, join, ctx)
    }

    fn check_profile(&self, join: &JoinRequest, ctx: &Context) -> Outcome<()> {
        let JoinRequest { protocol_type, profile, .. } = join;
        let names = profile.protocols.iter().map(|(name, _)| name);
        let mut names = names.chain(&profile.instance).chain([protocol_type]);
        let sessions = ctx.settings.session_min..=ctx.settings.session_max;
        if !sessions.contains(&profile.session_timeout) {
            Err(GroupError::InvalidSessionTimeout)
        } else if names.any(|name| name.len() > NAME_BYTES_MAX) {
            Err(GroupError::InvalidName)
        } else if protocol_type.is_empty()
            || !self.members.is_empty() && *protocol_type != self.protocol_type
            || self.members.common_protocol(profile).is_none()
        {
            Err(GroupError::InconsistentProtocol)
        } else {
            Ok(())
        }
    }

    /// Pending members are counted apart from members, so that a few abandoned ids cannot keep a
    /// real member out.
    fn check_group_size(&self, ctx: &Context) -> Outcome<()> {
        let members_max = ctx.settings.members_max;
        if self.members.len() >= members_max || self.pending_members.len() >= members_max.max(1000)
        {
            return Err(GroupError::Full("group.max.size"));
        }
        Ok(())
    }

    fn add_member(&mut self, id: Name, join: JoinRequest, ctx: &Context) -> Outcome<JoinOutcome> {
        self.check_group_size(ctx)?;
        self.check_growth(0, join.profile.bytes(), ctx)?;
        self.protocol_type = join.protocol_type;
        self.members.insert(id.clone(), Member::new(join.profile, Bytes::new(), ctx.now));
        if let Phase::PreparingRebalance { initial_delay_until: Some(until), deadline, .. } =
            &mut self.phase
        {
            *until = (ctx.now + ctx.settings.initial_delay).min(*deadline);
            let until = *until;
            self.wake_by(until);
        }
        Ok(JoinOutcome::NextGeneration(id))
    }

    fn rejoin(&mut self, join: JoinRequest, ctx: &Context) -> Outcome<JoinOutcome> {
        let JoinRequest { member: id, mut profile, .. } = join;
        let known = self.members.identify(&id, profile.instance.as_deref())?;
        let is_unchanged = known.profile.protocols == profile.protocols;
        // The leader of a stable group rejoins to ask for a rebalance, as when a topic gains
        // partitions. Any other unchanged join is a retry after a lost response.
        let is_retry = match self.state() {
            State::CompletingRebalance => is_unchanged,
            State::Stable => is_unchanged && id != self.leader,
            State::Empty | State::PreparingRebalance => false,
        };
        if is_retry {
            self.renew_session(&id, ctx);
            return Ok(JoinOutcome::Now(self.joined(id)));
        }
        profile.instance.clone_from(&known.profile.instance);
        self.check_growth(known.profile.bytes(), profile.bytes(), ctx)?;
        let member = Member::new(profile, known.assignment.clone(), ctx.now);
        self.members.insert(id.clone(), member);
        Ok(JoinOutcome::NextGeneration(id))
    }

    /// Handles a static member that has restarted: `id` takes over the assignment of `old`, and
    /// `old` is fenced.
    fn replace_static_member(
        &mut self,
        old: &Name,
        id: Name,
        join: JoinRequest,
        ctx: &mut Context,
    ) -> Outcome<JoinOutcome> {
        let known = self.members.identify(old, None)?;
        self.check_growth(known.profile.bytes(), join.profile.bytes(), ctx)?;
        let has_same_topics = known.profile.topics() == join.profile.topics();
        let member = Member::new(join.profile, known.assignment.clone(), ctx.now);
        self.evict(old, GroupError::FencedInstance, ctx);
        self.members.insert(id.clone(), member);
        self.renew_session(&id, ctx);
        if self.leader == *old {
            self.leader = id.clone();
        }

        let is_stable = self.state() == State::Stable
            && has_same_topics
            && self.members.elect_protocol() == self.protocol;
        // Stored even during a rebalance. Otherwise a failover would restore the old member id, and
        // the new one would be fenced for good.
        let stored = self.store(is_stable, ctx);
        if !is_stable {
            self.rebalance(ctx);
            return stored.map(|()| JoinOutcome::NextGeneration(id));
        }
        let mut joined = stored.map(|()| self.joined(id))?;
        if joined.leader == joined.member && join.can_skip_assignment {
            joined.skip_assignment = true;
        } else if joined.leader == joined.member {
            // An older client that is told that it leads would compute assignments, which a stable
            // group ignores. Name the old id as the leader instead.
            (joined.leader, joined.members) = (old.clone(), Vec::new());
        }
        Ok(JoinOutcome::Now(joined))
    }

    /// Starts a join phase, unless one is under way.
    pub(super) fn rebalance(&mut self, ctx: &mut Context) {
        if self.state() == State::PreparingRebalance {
            return;
        }
        let deadline = ctx.now + self.members.rebalance_timeout();
        let initial_delay_until = (self.state() == State::Empty)
            .then(|| deadline.min(ctx.now + ctx.settings.initial_delay));
        let old =
            std::mem::replace(&mut self.phase, Phase::preparing(deadline, initial_delay_until));
        self.members.expect_syncs(None);
        self.wake_by(initial_delay_until.unwrap_or(deadline));
        if let Phase::CompletingRebalance { syncs } = old {
            for (id, reply) in syncs {
                self.renew_session(&id, ctx);
                ctx.respond(reply, Err(GroupError::Rebalancing));
            }
        }
    }

    /// Starts the next generation, if all members have joined or the rebalance timeout has passed.
    pub(super) fn try_complete_join(&mut self, ctx: &mut Context) {
        let Phase::PreparingRebalance { joins, initial_delay_until, deadline } = &mut self.phase
        else {
            return;
        };
        let all_joined = joins.len() == self.members.len()
            && self.pending_members.is_empty()
            && initial_delay_until.is_none_or(|until| until <= ctx.now);
        if !all_joined && !self.members.is_empty() && ctx.now < *deadline {
            return;
        }

        // Dynamic members that have not joined are removed. A static member stays until its session
        // times out.
        let late = self
            .members
            .iter()
            .filter(|(id, member)| member.profile.instance.is_none() && !joins.contains_key(*id));
        for id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::info!("group {:?}: member {id:?} did not join again in time", self.group);
            self.members.remove(&id);
        }
        let joins = std::mem::take(joins);
        let Some(first) = joins.keys().next() else { return self.complete_empty_join(ctx) };
        if !joins.contains_key(&self.leader) {
            self.leader = first.clone();
        }

        debug_assert!(joins.keys().all(|id| self.members.get(id).is_some()));
        self.advance_generation();
        self.phase = Phase::CompletingRebalance { syncs: BTreeMap::new() };
        let sync_by = ctx.now + self.members.rebalance_timeout();
        self.members.expect_syncs(Some(sync_by));
        self.wake_by(sync_by);
        for (id, reply) in joins {
            self.renew_session(&id, ctx);
            ctx.respond(reply, Ok(self.joined(id)));
        }
    }

    fn complete_empty_join(&mut self, ctx: &mut Context) {
        if !self.members.is_empty() {
            // Only static members are left and none has joined, so there is no leader yet.
            let deadline = ctx.now + self.members.rebalance_timeout().max(REBALANCE_TIMEOUT_MIN);
            self.phase = Phase::preparing(deadline, None);
            return self.wake_by(deadline);
        }
        self.advance_generation();
        (self.phase, self.leader, self.emptied_ms) = (Phase::Empty, Name::default(), ctx.wall_ms);
        // If this write fails, a reload restores the old members, and their sessions time out.
        let _ = self.store(true, ctx);
    }

    fn advance_generation(&mut self) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.elect_protocol();
    }

    fn joined(&self, member: Name) -> JoinResponse {
        JoinResponse {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            skip_assignment: false,
            members: if member == self.leader { self.describe_members(true) } else { Vec::new() },
            member,
        }
    }
}
