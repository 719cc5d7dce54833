//! The groups that one partition of `__consumer_offsets` holds, as a state machine.
//!
//! Replaying that partition's records gives the same offsets, and each group's last stored
//! generation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flushline_records::batch::{Marker, Transaction};
use flushline_records::{PartitionId, TopicId};

use super::membership::{Interest, Membership};
use super::offsets::Offsets;
use super::record::{self, Change, Roster};
use super::turn::{Reply, Turn, Usage};
use super::{
    Assigned, Claim, Committed, Described, GroupError, Join, Joined, Listed, Name, Outcome, State,
    SyncUp,
};
use crate::cluster::metadata::Metadata;
use crate::coordinator::runtime::{Entry, Replay, Unreadable};

/// What a group costs in memory beside its id, members and offsets.
const GROUP_BYTES: usize = 2048;

struct Group {
    membership: Membership,
    offsets: Offsets,
}

/// The groups in which each producer's open transaction has offsets.
type Involved = BTreeMap<i64, BTreeSet<Name>>;

/// What a partition's records say of each group.
#[derive(Default)]
pub(super) struct Stored {
    groups: BTreeMap<Name, (Option<Roster>, Offsets)>,
    involved: Involved,
}

impl Replay for Stored {
    fn record(
        &mut self,
        producer: Option<i64>,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), Unreadable> {
        let (group, change) = record::read(key, value)?;
        let (roster, offsets) = self.groups.entry(group.clone()).or_default();
        match (change, producer) {
            (Change::Roster(new), _) => *roster = new,
            (Change::Offset(partition, Some(pending)), Some(producer)) => {
                offsets.apply_pending(producer, partition, pending);
                self.involved.entry(producer).or_default().insert(group.clone());
            }
            (Change::Offset(partition, committed), _) => offsets.apply(partition, committed),
        }
        if roster.is_none() && offsets.is_empty() {
            self.groups.remove(&group);
        }
        Ok(())
    }

    fn marker(&mut self, marker: Marker) {
        let producer = marker.transaction().producer();
        for group in self.involved.remove(&producer).into_iter().flatten() {
            if let Some((_, offsets)) = self.groups.get_mut(&group) {
                offsets.apply_end(producer, marker.decision());
            }
        }
    }
}

impl Stored {
    /// No limit applies to what was stored.
    pub(super) fn finish(self, turn: &mut Turn) -> Coordinator {
        let mut coordinator = Coordinator { involved: self.involved, ..Coordinator::default() };
        for (id, (roster, offsets)) in self.groups {
            let partitions =
                offsets.iter().map(|(partition, _)| partition).chain(offsets.unstable());
            coordinator.topics.extend(partitions.map(PartitionId::topic));
            coordinator.change(&id, turn, |group, turn| {
                group.offsets = offsets;
                if let Some(roster) = roster {
                    group.membership = Membership::restore(id.clone(), roster, turn.now);
                }
            });
        }
        coordinator
    }
}

#[derive(Default)]
pub(super) struct Coordinator {
    groups: BTreeMap<Name, Group>,
    alarms: BTreeSet<(Duration, Name)>,
    /// Every topic in which some group may have an offset.
    topics: BTreeSet<TopicId>,
    involved: Involved,
}

impl Coordinator {
    pub(super) fn join(&mut self, id: &Name, join: Join, reply: Reply<Joined>, turn: &mut Turn) {
        let admitted = if join.member.is_empty() { self.check_room(id, turn) } else { Ok(()) };
        match admitted {
            Ok(()) => self.change(id, turn, |group, turn| group.membership.join(join, reply, turn)),
            Err(error) => turn.answer(reply, Err(error)),
        }
    }

    pub(super) fn sync(
        &mut self,
        id: &Name,
        sync: SyncUp,
        reply: Reply<Assigned>,
        turn: &mut Turn,
    ) {
        self.change(id, turn, |group, turn| group.membership.sync(sync, reply, turn));
    }

    pub(super) fn heartbeat(&mut self, id: &Name, claim: &Claim, turn: &mut Turn) -> Outcome<()> {
        self.change(id, turn, |group, turn| group.membership.heartbeat(claim, turn))
    }

    pub(super) fn leave(&mut self, id: &Name, claim: &Claim, turn: &mut Turn) -> Outcome<()> {
        let Claim { member, instance, .. } = claim;
        self.change(id, turn, |group, turn| {
            group.membership.leave(member, instance.as_deref(), turn)
        })
    }

    pub(super) fn commit(
        &mut self,
        id: &Name,
        claim: &Claim,
        offsets: BTreeMap<PartitionId, Committed>,
        transaction: Option<Transaction>,
        turn: &mut Turn,
    ) -> Outcome<()> {
        if claim.generation >= 0 && !self.groups.contains_key(id) {
            return Err(GroupError::UnknownGroup);
        }
        self.check_room(id, turn)?;
        let has_offsets = !offsets.is_empty();
        self.topics.extend(offsets.keys().map(|partition| partition.topic()));
        self.change(id, turn, |group, turn| {
            match transaction {
                Some(_) => group.membership.admit_transactional(claim, turn)?,
                None => group.membership.admit_commit(claim, turn)?,
            }
            group.offsets.commit(id, offsets, transaction, turn)
        })?;
        if let Some(transaction) = transaction.filter(|_| has_offsets) {
            self.involved.entry(transaction.producer()).or_default().insert(id.clone());
        }
        Ok(())
    }

    /// Writes the marker, and lets the offsets of its transaction count or go.
    pub(super) fn end_transaction(&mut self, marker: Marker, turn: &mut Turn) -> Outcome<()> {
        if turn.log.write(Entry::Marker(marker))? {
            let (producer, decision) = (marker.transaction().producer(), marker.decision());
            for id in self.involved.remove(&producer).into_iter().flatten() {
                self.change(&id, turn, |group, _| group.offsets.apply_end(producer, decision));
            }
        }
        Ok(())
    }

    /// The offsets that a group has among `wanted`, or all that it has.
    pub(super) fn offsets(
        &self,
        id: &Name,
        wanted: Option<BTreeSet<PartitionId>>,
        must_be_stable: bool,
    ) -> BTreeMap<PartitionId, Outcome<Committed>> {
        let Some(Group { offsets, .. }) = self.groups.get(id) else { return BTreeMap::new() };
        let is_wanted = |at: &_| wanted.as_ref().is_none_or(|wanted| wanted.contains(at));
        let unstable = offsets.unstable().filter(|at| must_be_stable && is_wanted(at));
        let unstable: Vec<_> = unstable.map(|at| (at, Err(GroupError::Unstable))).collect();
        let wanted = wanted.unwrap_or_else(|| offsets.iter().map(|(at, _)| at).collect());
        let found = wanted.into_iter().filter_map(|at| Some((at, Ok(offsets.get(at)?.clone()))));
        let mut found: BTreeMap<_, _> = found.collect();
        found.extend(unstable);
        found
    }

    pub(super) fn all_offsets(&self) -> impl Iterator<Item = (&Name, PartitionId, &Committed)> {
        self.groups.iter().flat_map(|(id, group)| {
            group.offsets.iter().map(move |(partition, committed)| (id, partition, committed))
        })
    }

    /// Deletes offsets, given with their topics' names. Returns those that members depend on,
    /// which stay.
    pub(super) fn delete_offsets(
        &mut self,
        id: &Name,
        partitions: BTreeMap<PartitionId, Name>,
        turn: &mut Turn,
    ) -> Outcome<BTreeSet<PartitionId>> {
        let interest = self.group(id)?.membership.interest();
        if matches!(interest, Interest::Unknown) {
            return Err(GroupError::NotEmpty);
        }
        let kept = partitions.iter().filter(|(_, topic)| interest.covers(topic));
        let kept: BTreeSet<_> = kept.map(|(&partition, _)| partition).collect();
        let doomed = |at, _: Option<&_>| partitions.contains_key(&at) && !kept.contains(&at);
        self.change(id, turn, |group, turn| group.offsets.delete(id, doomed, turn))?;
        Ok(kept)
    }

    pub(super) fn delete(&mut self, id: &Name, turn: &mut Turn) -> Outcome<()> {
        if self.group(id)?.membership.state() != State::Empty {
            return Err(GroupError::NotEmpty);
        }
        self.change(id, turn, |group, turn| group.erase(id, turn))
    }

    pub(super) fn describe(&self, id: &Name) -> Outcome<Described> {
        Ok(self.group(id)?.membership.describe())
    }

    pub(super) fn list(&self) -> Vec<Listed> {
        self.groups.values().map(|group| group.membership.list()).collect()
    }

    /// When [`Self::ring`] next has something to do.
    pub(super) fn alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|&(at, _)| at)
    }

    /// Acts on the timeouts that have ended.
    pub(super) fn ring(&mut self, turn: &mut Turn) {
        let due = self.alarms.iter().take_while(|&&(at, _)| at <= turn.now);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.change(&id, turn, |group, turn| group.membership.ring(turn));
        }
    }

    /// Whether [`Self::expire`] may find offsets of a deleted topic.
    pub(super) fn has_orphans(&self, metadata: &Metadata) -> bool {
        self.topics.iter().any(|&topic| metadata.topic_by_id(topic).is_none())
    }

    /// Deletes offsets that have outlived their topic or their retention, and then the groups
    /// that have nothing left. What the log refuses is left for the next time.
    pub(super) fn expire(&mut self, metadata: &Metadata, turn: &mut Turn) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            let _ = self.change(&id, turn, |group, turn| group.expire(&id, metadata, turn));
        }
        self.topics.retain(|&topic| metadata.topic_by_id(topic).is_some());
    }

    fn group(&self, id: &Name) -> Outcome<&Group> {
        self.groups.get(id).ok_or(GroupError::UnknownGroup)
    }

    /// Whether the group exists or may be created.
    fn check_room(&self, id: &Name, turn: &Turn) -> Outcome<()> {
        if self.groups.contains_key(id) {
            Ok(())
        } else if turn.usage.groups.load(Relaxed) >= turn.settings.groups_max {
            Err(GroupError::Full("group.max.count"))
        } else {
            turn.check_room(GROUP_BYTES)
        }
    }

    /// Gives back what the groups hold of the limits.
    pub(super) fn unload(self, usage: &Usage) {
        usage.groups.fetch_sub(self.groups.len(), Relaxed);
        let bytes = self.groups.iter().map(|(id, group)| group.bytes(id));
        usage.bytes.fetch_sub(bytes.sum(), Relaxed);
    }

    /// Every change passes through here, which keeps the alarms and the usage true. A group
    /// exists for as long as it holds anything.
    fn change<T>(
        &mut self,
        id: &Name,
        turn: &mut Turn,
        work: impl FnOnce(&mut Group, &mut Turn) -> T,
    ) -> T {
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(id));
        let (old_alarm, old_bytes) = (group.membership.alarm(), group.bytes(id));
        let result = work(group, turn);
        let bytes = group.bytes(id);
        let alarm = group.membership.alarm().filter(|_| bytes > 0);
        if bytes == 0 {
            self.groups.remove(id);
        }

        if alarm != old_alarm {
            old_alarm.map(|at| self.alarms.remove(&(at, id.clone())));
            self.alarms.extend(alarm.map(|at| (at, id.clone())));
        }
        if bytes != old_bytes {
            // Adding a difference that has wrapped around subtracts.
            let groups = usize::from(bytes > 0).wrapping_sub(usize::from(old_bytes > 0));
            turn.usage.groups.fetch_add(groups, Relaxed);
            turn.usage.bytes.fetch_add(bytes.wrapping_sub(old_bytes), Relaxed);
        }
        result
    }
}

impl Group {
    fn new(id: &Name) -> Self {
        Self { membership: Membership::new(id.clone()), offsets: Offsets::default() }
    }

    /// Zero if it holds nothing.
    fn bytes(&self, id: &Name) -> usize {
        match self.membership.bytes() + self.offsets.bytes() {
            0 if !self.membership.has_history() => 0,
            bytes => GROUP_BYTES + id.len() + bytes,
        }
    }

    /// An offset's retention runs from its commit or from when the last member left, whichever
    /// is later, and not at all while a member subscribes to its topic.
    fn expire(&mut self, id: &Name, metadata: &Metadata, turn: &mut Turn) -> Outcome<()> {
        let (interest, emptied_ms) = (self.membership.interest(), self.membership.emptied_ms());
        let (now_ms, retention_ms) = (turn.expiry_ms, turn.settings.retention_ms);
        let is_over = |partition: PartitionId, stable: Option<&Committed>| {
            let is_old = stable.is_some_and(|committed| {
                let since_ms = committed.committed_ms.max(emptied_ms.unwrap_or(0));
                now_ms - since_ms >= committed.retention_ms.unwrap_or(retention_ms)
            });
            let topic = metadata.topic_by_id(partition.topic());
            topic.is_none_or(|topic| is_old && !interest.covers(&topic.name))
        };
        self.offsets.delete(id, is_over, turn)?;
        if self.offsets.is_empty() && self.membership.is_deserted() {
            self.erase(id, turn)?;
        }
        Ok(())
    }

    fn erase(&mut self, id: &Name, turn: &mut Turn) -> Outcome<()> {
        self.offsets.delete(id, |_, _| true, turn)?;
        turn.log.append(&[record::roster(id, None)])?;
        *self = Self::new(id);
        Ok(())
    }
}
