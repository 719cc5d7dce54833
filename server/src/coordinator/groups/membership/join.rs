//! The first half of a rebalance: members join, and a generation forms.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::{Membership, Phase};
use crate::coordinator::groups::members::{MEMBER_BYTES, Member};
use crate::coordinator::groups::turn::{Reply, Turn};
use crate::coordinator::groups::{GroupError, Join, Joined, NAME_BYTES_MAX, Name, Outcome, State};

/// Keeps a rebalance that starts over from spinning on a timeout of zero.
const PATIENCE_MIN: Duration = Duration::from_secs(1);

/// What becomes of a join that is accepted.
enum Admission {
    /// It changes nothing, so the member is told of the present generation.
    Now(Joined),
    NextGeneration(Name),
}

impl Membership {
    pub(in crate::coordinator::groups) fn join(
        &mut self,
        join: Join,
        reply: Reply<Joined>,
        turn: &mut Turn,
    ) {
        let id = match self.admit(join, turn) {
            Ok(Admission::NextGeneration(id)) => id,
            Ok(Admission::Now(joined)) => return turn.answer(reply, Ok(joined)),
            Err(error) => return turn.answer(reply, Err(error)),
        };
        self.rebalance(turn);
        if let Phase::Joining { joins, .. } = &mut self.phase
            && let Some(superseded) = joins.insert(id, reply)
        {
            turn.answer(superseded, Err(GroupError::Rebalancing));
        }
        self.try_to_form(turn);
    }

    fn admit(&mut self, join: Join, turn: &mut Turn) -> Outcome<Admission> {
        self.check_profile(&join, turn)?;
        let instance = join.profile.instance.as_deref();
        if instance.is_none() && self.invited.remove(&join.member).is_some() {
            return self.add(join.member.clone(), join, turn);
        } else if !join.member.is_empty() {
            return self.readmit(join, turn);
        }

        let prefix = instance.unwrap_or(&join.profile.client_id);
        let id = format!("{}-{}", &prefix[..prefix.floor_char_boundary(255)], join.nonce).into();
        match instance.map(|instance| self.members.holder_of(instance).cloned()) {
            Some(Some(holder)) => self.replace(&holder, id, join, turn),
            None if join.takes_invitation => {
                self.check_vacancy(turn)?;
                turn.check_room(MEMBER_BYTES)?;
                let lapses = turn.now + join.profile.session_timeout;
                self.invited.insert(id.clone(), lapses);
                self.ring_by(lapses);
                Err(GroupError::MemberIdRequired(id))
            }
            _ => self.add(id, join, turn),
        }
    }

    fn check_profile(&self, join: &Join, turn: &Turn) -> Outcome<()> {
        let Join { protocol_type, profile, .. } = join;
        let names = profile.protocols.iter().map(|(name, _)| name);
        let mut names = names.chain(&profile.instance).chain([protocol_type]);
        let sessions = turn.settings.session_min..=turn.settings.session_max;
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

    /// Invitations have a limit of their own, so that lapsing ones keep no member out.
    fn check_vacancy(&self, turn: &Turn) -> Outcome<()> {
        let members_max = turn.settings.members_max;
        if self.members.len() >= members_max || self.invited.len() >= members_max.max(1000) {
            return Err(GroupError::Full("group.max.size"));
        }
        Ok(())
    }

    fn add(&mut self, id: Name, join: Join, turn: &Turn) -> Outcome<Admission> {
        self.check_vacancy(turn)?;
        self.check_growth(0, join.profile.bytes(), turn)?;
        self.protocol_type = join.protocol_type;
        self.members.insert(id.clone(), Member::new(join.profile, Bytes::new(), turn.now));
        if let Phase::Joining { gather_until: Some(until), deadline, .. } = &mut self.phase {
            *until = (turn.now + turn.settings.initial_delay).min(*deadline);
            let until = *until;
            self.ring_by(until);
        }
        Ok(Admission::NextGeneration(id))
    }

    fn readmit(&mut self, join: Join, turn: &Turn) -> Outcome<Admission> {
        let Join { member: id, mut profile, .. } = join;
        let known = self.members.identify(&id, profile.instance.as_deref())?;
        let is_unchanged = known.profile.protocols == profile.protocols;
        // A stable group's leader joins when it wants to assign anew, as for new partitions.
        let missed_its_answer = match self.state() {
            State::Assigning => is_unchanged,
            State::Stable => is_unchanged && id != self.leader,
            State::Empty | State::Joining => false,
        };
        if missed_its_answer {
            self.renew(&id, turn);
            return Ok(Admission::Now(self.joined(id)));
        }
        profile.instance.clone_from(&known.profile.instance);
        self.check_growth(known.profile.bytes(), profile.bytes(), turn)?;
        let member = Member::new(profile, known.assignment.clone(), turn.now);
        self.members.insert(id.clone(), member);
        Ok(Admission::NextGeneration(id))
    }

    /// A static member has restarted. It takes over from `old`, which is fenced from now on.
    fn replace(&mut self, old: &Name, id: Name, join: Join, turn: &mut Turn) -> Outcome<Admission> {
        let known = self.members.identify(old, None)?;
        self.check_growth(known.profile.bytes(), join.profile.bytes(), turn)?;
        let wants_the_same = known.profile.topics() == join.profile.topics();
        let member = Member::new(join.profile, known.assignment.clone(), turn.now);
        self.dismiss(old, GroupError::FencedInstance, turn);
        self.members.insert(id.clone(), member);
        self.renew(&id, turn);
        if self.leader == *old {
            self.leader = id.clone();
        }

        let is_stable = self.state() == State::Stable
            && wants_the_same
            && self.members.elect_protocol() == self.protocol;
        // Even in a rebalance: after a crash, the old id would fence the new one for good.
        let stored = self.store(is_stable, turn);
        if !is_stable {
            self.rebalance(turn);
            return stored.map(|()| Admission::NextGeneration(id));
        }
        let mut joined = stored.map(|()| self.joined(id))?;
        if joined.leader == joined.member && join.can_skip_assignment {
            joined.skip_assignment = true;
        } else if joined.leader == joined.member {
            // It would compute assignments that nobody is going to ask for.
            (joined.leader, joined.members) = (old.clone(), Vec::new());
        }
        Ok(Admission::Now(joined))
    }

    /// Has all members join again, unless they are doing so.
    pub(super) fn rebalance(&mut self, turn: &mut Turn) {
        if self.state() == State::Joining {
            return;
        }
        let deadline = turn.now + self.members.rebalance_timeout();
        let gather_until = (self.state() == State::Empty)
            .then(|| deadline.min(turn.now + turn.settings.initial_delay));
        let old = std::mem::replace(&mut self.phase, Phase::joining(deadline, gather_until));
        self.members.expect_syncs(None);
        self.ring_by(gather_until.unwrap_or(deadline));
        if let Phase::Assigning { syncs } = old {
            for (id, reply) in syncs {
                self.renew(&id, turn);
                turn.answer(reply, Err(GroupError::Rebalancing));
            }
        }
    }

    /// Forms the next generation, if nobody is left to wait for or the time is up.
    pub(super) fn try_to_form(&mut self, turn: &mut Turn) {
        let Phase::Joining { joins, gather_until, deadline } = &mut self.phase else { return };
        let all_joined = joins.len() == self.members.len()
            && self.invited.is_empty()
            && gather_until.is_none_or(|until| until <= turn.now);
        if !all_joined && !self.members.is_empty() && turn.now < *deadline {
            return;
        }

        // A static member keeps its place for as long as its session lasts.
        let late = self
            .members
            .iter()
            .filter(|(id, member)| member.profile.instance.is_none() && !joins.contains_key(*id));
        for id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::info!("group {:?}: member {id:?} did not join again in time", self.group);
            self.members.remove(&id);
        }
        let joins = std::mem::take(joins);
        let Some(first) = joins.keys().next() else { return self.form_without_joins(turn) };
        if !joins.contains_key(&self.leader) {
            self.leader = first.clone();
        }

        self.advance_generation();
        self.phase = Phase::Assigning { syncs: BTreeMap::new() };
        let sync_by = turn.now + self.members.rebalance_timeout();
        self.members.expect_syncs(Some(sync_by));
        self.ring_by(sync_by);
        for (id, reply) in joins {
            self.renew(&id, turn);
            turn.answer(reply, Ok(self.joined(id)));
        }
    }

    fn form_without_joins(&mut self, turn: &mut Turn) {
        if !self.members.is_empty() {
            // Only static members are left, and none is here to lead.
            let deadline = turn.now + self.members.rebalance_timeout().max(PATIENCE_MIN);
            self.phase = Phase::joining(deadline, None);
            return self.ring_by(deadline);
        }
        self.advance_generation();
        (self.phase, self.leader, self.emptied_ms) = (Phase::Empty, Name::default(), turn.wall_ms);
        // If this fails, a restart brings back members whose sessions then run out.
        let _ = self.store(true, turn);
    }

    fn advance_generation(&mut self) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.elect_protocol();
    }

    fn joined(&self, member: Name) -> Joined {
        Joined {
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
