//! Who is in a group, as a state machine: Kafka's classic rebalance protocol.
//!
//! ```text
//! Empty -> Joining -> Assigning -> Stable
//!   ^------'  ^-----------'----------'
//! ```
//!
//! Members choose their own assignments, so eager and cooperative rebalancing are the same here.
//! No member gets an assignment before the generation that it belongs to is in the log.

mod join;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flushline_wire::consumer;

use super::members::{MEMBER_BYTES, Member, Members};
use super::record::{self, Roster};
use super::turn::{Reply, Turn};
use super::{
    Assigned, Claim, Described, DescribedMember, GroupError, Joined, Listed, Name, Outcome, State,
};

#[derive(Default)]
enum Phase {
    #[default]
    Empty,
    /// Waits until all members have joined, or until `deadline`.
    Joining {
        joins: BTreeMap<Name, Reply<Joined>>,
        /// A group that was empty waits until then for more newcomers.
        gather_until: Option<Duration>,
        deadline: Duration,
    },
    /// Waits for the leader's assignments.
    Assigning {
        syncs: BTreeMap<Name, Reply<Assigned>>,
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
    /// Ids that were given to newcomers, and when each lapses.
    invited: BTreeMap<Name, Duration>,
    emptied_ms: i64,
    /// No timeout ends before this. Heartbeats leave it alone, so it may ring for nothing.
    alarm: Option<Duration>,
}

/// The topics whose offsets a group's members depend on.
pub(super) enum Interest<'a> {
    Topics(BTreeSet<&'a str>),
    /// They are not consumers, or their subscriptions cannot be read.
    Unknown,
}

impl Interest<'_> {
    pub(super) fn covers(&self, topic: &str) -> bool {
        !matches!(self, Self::Topics(topics) if !topics.contains(topic))
    }
}

impl Membership {
    pub(super) fn new(group: Name) -> Self {
        Self { group, ..Self::default() }
    }

    /// Each member gets a whole session in which to find the broker again.
    pub(super) fn restore(group: Name, roster: Roster, now: Duration) -> Self {
        let Roster { generation, protocol_type, protocol, leader, emptied_ms, .. } = roster;
        let mut members = Members::default();
        for (id, profile, assignment) in roster.members {
            members.insert(id, Member::new(profile, assignment, now));
        }
        let phase = match (members.is_empty(), roster.is_stable) {
            (true, _) => Phase::Empty,
            (false, true) => Phase::Stable,
            (false, false) => Phase::joining(now + members.rebalance_timeout(), None),
        };
        let (invited, alarm) = (BTreeMap::new(), Some(now));
        Self {
            group,
            phase,
            generation,
            protocol_type,
            protocol,
            leader,
            members,
            invited,
            emptied_ms,
            alarm,
        }
    }

    fn store(&self, is_stable: bool, turn: &mut Turn) -> Outcome<()> {
        let entry = |(id, member): (&Name, &Member)| {
            (id.clone(), member.profile.clone(), member.assignment.clone())
        };
        let roster = Roster {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            is_stable,
            emptied_ms: self.emptied_ms,
            members: self.members.iter().map(entry).collect(),
        };
        Ok(turn.log.append(&[record::roster(&self.group, Some(&roster))])?)
    }

    pub(super) fn heartbeat(&mut self, claim: &Claim, turn: &Turn) -> Outcome<()> {
        self.hear(claim, turn)?;
        if self.state() == State::Joining { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    /// A member may commit until the next generation forms, and an outsider while there is none.
    pub(super) fn admit_commit(&mut self, claim: &Claim, turn: &Turn) -> Outcome<()> {
        if claim.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.hear(claim, turn)?;
        if self.state() == State::Assigning { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    /// As on Kafka, a producer is taken at its word if it names no member, or the group has none.
    pub(super) fn admit_transactional(&mut self, claim: &Claim, turn: &Turn) -> Outcome<()> {
        let is_nameless = claim.member.is_empty() && claim.instance.is_none();
        if claim.generation < 0 && (is_nameless || self.members.is_empty()) {
            Ok(())
        } else {
            self.hear(claim, turn).map(drop)
        }
    }

    /// An operator names a static member by its instance alone.
    pub(super) fn leave(
        &mut self,
        id: &str,
        instance: Option<&str>,
        turn: &mut Turn,
    ) -> Outcome<()> {
        if self.invited.remove(id).is_none() {
            let holder = instance.and_then(|instance| self.members.holder_of(instance));
            let id = holder.filter(|_| id.is_empty()).cloned().unwrap_or_else(|| id.into());
            self.members.identify(&id, instance)?;
            self.remove(&id, turn);
        }
        self.try_to_form(turn);
        Ok(())
    }

    pub(super) fn alarm(&self) -> Option<Duration> {
        self.alarm
    }

    /// Acts on the timeouts that have ended, and sets the alarm for the next.
    pub(super) fn ring(&mut self, turn: &mut Turn) {
        let now = turn.now;
        self.invited.retain(|_, lapses| *lapses > now);
        let silent = self.deadlines().filter(|&(_, deadline)| deadline <= now);
        for id in silent.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::info!("group {:?}: member {id:?} has timed out", self.group);
            self.remove(&id, turn);
        }
        self.try_to_form(turn);

        let phase = match self.phase {
            Phase::Joining { gather_until, deadline, .. } => {
                Some(gather_until.filter(|&until| until > now).unwrap_or(deadline))
            }
            _ => None,
        };
        let members = self.deadlines().map(|(_, deadline)| deadline);
        self.alarm = members.chain(self.invited.values().copied()).chain(phase).min();
    }

    /// A member that is waiting for an answer cannot be blamed for its silence.
    fn deadlines(&self) -> impl Iterator<Item = (&Name, Duration)> {
        let is_waiting = |id: &Name| match &self.phase {
            Phase::Joining { joins, .. } => joins.contains_key(id),
            Phase::Assigning { syncs } => syncs.contains_key(id),
            Phase::Empty | Phase::Stable => false,
        };
        let free = self.members.iter().filter(move |(id, _)| !is_waiting(id));
        free.map(|(id, member)| (id, member.deadline()))
    }

    fn ring_by(&mut self, at: Duration) {
        self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
    }

    /// Fences all but the members of this generation.
    fn hear(&mut self, claim: &Claim, turn: &Turn) -> Outcome<()> {
        self.members.identify(&claim.member, claim.instance.as_deref())?;
        if claim.generation != self.generation {
            return Err(GroupError::IllegalGeneration);
        }
        self.renew(&claim.member, turn);
        Ok(())
    }

    fn renew(&mut self, id: &str, turn: &Turn) {
        if let Some(expires) = self.members.renew(id, turn.now) {
            self.ring_by(expires);
        }
    }

    fn remove(&mut self, id: &str, turn: &mut Turn) {
        self.dismiss(id, GroupError::UnknownMember, turn);
        self.rebalance(turn);
    }

    /// Takes a member out, and ends its wait with `error`.
    fn dismiss(&mut self, id: &str, error: GroupError, turn: &mut Turn) -> Option<Member> {
        fn end<T: 'static>(wait: Option<Reply<T>>, error: GroupError, turn: &mut Turn) {
            if let Some(reply) = wait {
                turn.answer(reply, Err(error));
            }
        }
        match &mut self.phase {
            Phase::Joining { joins, .. } => end(joins.remove(id), error, turn),
            Phase::Assigning { syncs } => end(syncs.remove(id), error, turn),
            Phase::Empty | Phase::Stable => {}
        }
        self.members.remove(id)
    }

    pub(super) fn state(&self) -> State {
        match self.phase {
            Phase::Empty => State::Empty,
            Phase::Joining { .. } => State::Joining,
            Phase::Assigning { .. } => State::Assigning,
            Phase::Stable => State::Stable,
        }
    }

    /// Whether nobody is in the group or on the way in.
    pub(super) fn is_deserted(&self) -> bool {
        self.members.is_empty() && self.invited.is_empty()
    }

    /// Whether it has ever had a member.
    pub(super) fn has_history(&self) -> bool {
        !self.protocol_type.is_empty()
    }

    pub(super) fn emptied_ms(&self) -> Option<i64> {
        self.members.is_empty().then_some(self.emptied_ms)
    }

    pub(super) fn bytes(&self) -> usize {
        self.members.bytes() + self.invited.len() * MEMBER_BYTES
    }

    pub(super) fn interest(&self) -> Interest<'_> {
        let mut all = BTreeSet::new();
        for (_, member) in self.members.iter() {
            match member.profile.topics() {
                Some(topics) if *self.protocol_type == *consumer::PROTOCOL_TYPE => {
                    all.extend(topics);
                }
                _ => return Interest::Unknown,
            }
        }
        Interest::Topics(all)
    }

    pub(super) fn list(&self) -> Listed {
        let (group, protocol_type) = (self.group.clone(), self.protocol_type.clone());
        Listed { group, state: self.state(), protocol_type }
    }

    pub(super) fn describe(&self) -> Described {
        let is_stable = self.state() == State::Stable;
        Described {
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            protocol: if is_stable { self.protocol.clone() } else { Name::default() },
            members: self.describe_members(is_stable),
        }
    }

    fn describe_members(&self, in_full: bool) -> Vec<DescribedMember> {
        let describe = |(id, Member { profile, assignment, .. }): (&Name, &Member)| {
            let metadata = in_full.then(|| profile.metadata(&self.protocol));
            DescribedMember {
                id: id.clone(),
                instance: profile.instance.clone(),
                client_id: profile.client_id.clone(),
                host: profile.host.clone(),
                metadata: metadata.unwrap_or_default(),
                assignment: assignment.clone(),
            }
        };
        self.members.iter().map(describe).collect()
    }

    /// Whether the members may grow from `old` bytes to `new`. They are stored as one record.
    fn check_growth(&self, old: usize, new: usize, turn: &Turn) -> Outcome<()> {
        let growth = new.saturating_sub(old);
        if growth > 0 && self.members.bytes() + growth > turn.record_bytes_max {
            return Err(GroupError::Full("journal.bytes and memory.budget.bytes"));
        }
        turn.check_room(growth)
    }
}

impl Phase {
    fn joining(deadline: Duration, gather_until: Option<Duration>) -> Self {
        Self::Joining { joins: BTreeMap::new(), gather_until, deadline }
    }
}
