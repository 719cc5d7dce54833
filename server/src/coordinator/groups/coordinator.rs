//! The state machine for the groups in one partition of `__consumer_offsets`.
//!
//! Replaying the partition gives the same offsets, and each group's last stored generation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flushline_records::batch::{Marker, Transaction};
use flushline_records::{PartitionId, TopicId};

use super::context::{Context, Reply, Usage};
use super::membership::{Membership, Subscriptions};
use super::offsets::Offsets;
use super::record::{self, Change, GroupMetadata};
use super::{
    GroupDescription, GroupError, GroupListing, JoinRequest, JoinResponse, MemberIdentity, Name,
    OffsetAndMetadata, Outcome, State, SyncRequest, SyncResponse,
};
use crate::cluster::metadata::Metadata;
use crate::coordinator::runtime::{DecodeError, LogEntry, Replay};

/// The memory charged for a group, in addition to its id, members and offsets.
const GROUP_BYTES: usize = 2048;

struct Group {
    membership: Membership,
    offsets: Offsets,
}

/// The groups in which each producer's open transaction has offsets.
type GroupsByProducer = BTreeMap<i64, BTreeSet<Name>>;

/// The groups of a partition that is being replayed.
#[derive(Default)]
pub(super) struct GroupReplay {
    groups: BTreeMap<Name, (Option<GroupMetadata>, Offsets)>,
    groups_by_producer: GroupsByProducer,
}

impl Replay for GroupReplay {
    fn record(
        &mut self,
        producer: Option<i64>,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), DecodeError> {
        let (group, change) = record::read(key, value)?;
        let (group_metadata, offsets) = self.groups.entry(group.clone()).or_default();
        match (change, producer) {
            (Change::GroupMetadata(new), _) => *group_metadata = new,
            (Change::Offset(partition, Some(pending)), Some(producer)) => {
                offsets.apply_pending(producer, partition, pending);
                self.groups_by_producer.entry(producer).or_default().insert(group.clone());
            }
            (Change::Offset(partition, committed), _) => offsets.apply(partition, committed),
        }
        if group_metadata.is_none() && offsets.is_empty() {
            self.groups.remove(&group);
        }
        Ok(())
    }

    fn marker(&mut self, marker: Marker) {
        let producer = marker.transaction().producer();
        for group in self.groups_by_producer.remove(&producer).into_iter().flatten() {
            if let Some((_, offsets)) = self.groups.get_mut(&group) {
                offsets.apply_marker(producer, marker.decision());
            }
        }
    }
}

impl GroupReplay {
    /// Limits are not enforced here, so stored groups load even after a limit was lowered.
    pub(super) fn finish(self, ctx: &mut Context) -> GroupCoordinator {
        let mut coordinator = GroupCoordinator {
            groups_by_producer: self.groups_by_producer,
            ..GroupCoordinator::default()
        };
        for (id, (group_metadata, offsets)) in self.groups {
            let partitions =
                offsets.iter().map(|(partition, _)| partition).chain(offsets.unstable_partitions());
            coordinator.note_topics(partitions);
            coordinator.update_group(&id, ctx, |group, ctx| {
                group.offsets = offsets;
                if let Some(group_metadata) = group_metadata {
                    group.membership = Membership::restore(id.clone(), group_metadata, ctx.now);
                }
            });
        }
        coordinator
    }
}

#[derive(Default)]
pub(super) struct GroupCoordinator {
    groups: BTreeMap<Name, Group>,
    /// Each group that has a timeout, ordered by the earliest.
    timeouts: BTreeSet<(Duration, Name)>,
    /// Every topic in which some group may have an offset.
    topics: BTreeSet<TopicId>,
    /// Those of `topics` that [`Self::has_deleted_topics`] has yet to look up in the metadata.
    unchecked_topics: BTreeSet<TopicId>,
    groups_by_producer: GroupsByProducer,
}

impl GroupCoordinator {
    pub(super) fn join(
        &mut self,
        id: &Name,
        join: JoinRequest,
        reply: Reply<JoinResponse>,
        ctx: &mut Context,
    ) {
        if join.member.is_empty()
            && let Err(error) = self.check_group_limits(id, ctx)
        {
            return ctx.respond(reply, Err(error));
        }
        self.update_group(id, ctx, |group, ctx| group.membership.join(join, reply, ctx));
    }

    pub(super) fn sync(
        &mut self,
        id: &Name,
        sync: SyncRequest,
        reply: Reply<SyncResponse>,
        ctx: &mut Context,
    ) {
        self.update_group(id, ctx, |group, ctx| group.membership.sync(sync, reply, ctx));
    }

    pub(super) fn heartbeat(
        &mut self,
        id: &Name,
        claim: &MemberIdentity,
        ctx: &mut Context,
    ) -> Outcome<()> {
        self.update_group(id, ctx, |group, ctx| group.membership.heartbeat(claim, ctx))
    }

    pub(super) fn leave(
        &mut self,
        id: &Name,
        claim: &MemberIdentity,
        ctx: &mut Context,
    ) -> Outcome<()> {
        let MemberIdentity { member, instance, .. } = claim;
        self.update_group(id, ctx, |group, ctx| {
            group.membership.leave(member, instance.as_deref(), ctx)
        })
    }

    pub(super) fn commit(
        &mut self,
        id: &Name,
        claim: &MemberIdentity,
        offsets: BTreeMap<PartitionId, OffsetAndMetadata>,
        transaction: Option<Transaction>,
        ctx: &mut Context,
    ) -> Outcome<()> {
        if claim.generation >= 0 && !self.groups.contains_key(id) {
            return Err(GroupError::UnknownGroup);
        }
        self.check_group_limits(id, ctx)?;
        let has_offsets = !offsets.is_empty();
        self.note_topics(offsets.keys().copied());
        self.update_group(id, ctx, |group, ctx| {
            match transaction {
                Some(_) => group.membership.validate_transactional_commit(claim, ctx)?,
                None => group.membership.validate_commit(claim, ctx)?,
            }
            group.offsets.commit(id, offsets, transaction, ctx)
        })?;
        if let Some(transaction) = transaction.filter(|_| has_offsets) {
            self.groups_by_producer.entry(transaction.producer()).or_default().insert(id.clone());
        }
        Ok(())
    }

    /// Writes the marker, then commits or discards the transaction's pending offsets. A duplicate
    /// marker changes nothing.
    pub(super) fn end_transaction(&mut self, marker: Marker, ctx: &mut Context) -> Outcome<()> {
        if ctx.log.write(LogEntry::Marker(marker))? {
            let (producer, decision) = (marker.transaction().producer(), marker.decision());
            for id in self.groups_by_producer.remove(&producer).into_iter().flatten() {
                self.update_group(&id, ctx, |group, _| {
                    group.offsets.apply_marker(producer, decision)
                });
            }
        }
        Ok(())
    }

    /// A group's offsets for the `wanted` partitions, or for all. With `must_be_stable`, a
    /// partition that has a pending transactional commit gets [`GroupError::Unstable`] (KIP-447).
    pub(super) fn offsets(
        &self,
        id: &Name,
        wanted: Option<BTreeSet<PartitionId>>,
        must_be_stable: bool,
    ) -> BTreeMap<PartitionId, Outcome<OffsetAndMetadata>> {
        let Some(Group { offsets, .. }) = self.groups.get(id) else { return BTreeMap::new() };
        let is_wanted = |at: &_| wanted.as_ref().is_none_or(|wanted| wanted.contains(at));
        let unstable = offsets.unstable_partitions().filter(|at| must_be_stable && is_wanted(at));
        let unstable: Vec<_> = unstable.map(|at| (at, Err(GroupError::Unstable))).collect();
        let wanted = wanted.unwrap_or_else(|| offsets.iter().map(|(at, _)| at).collect());
        let found = wanted.into_iter().filter_map(|at| Some((at, Ok(offsets.get(at)?.clone()))));
        let mut found: BTreeMap<_, _> = found.collect();
        found.extend(unstable);
        found
    }

    pub(super) fn all_offsets(
        &self,
    ) -> impl Iterator<Item = (&Name, PartitionId, &OffsetAndMetadata)> {
        self.groups.iter().flat_map(|(id, group)| {
            group.offsets.iter().map(move |(partition, committed)| (id, partition, committed))
        })
    }

    /// Deletes the offsets of `partitions`, each given with its topic's name. Keeps and returns
    /// those whose topic a member subscribes to (KIP-496).
    pub(super) fn delete_offsets(
        &mut self,
        id: &Name,
        partitions: BTreeMap<PartitionId, Name>,
        ctx: &mut Context,
    ) -> Outcome<BTreeSet<PartitionId>> {
        let subscriptions = self.group(id)?.membership.subscriptions();
        if matches!(subscriptions, Subscriptions::Unknown) {
            return Err(GroupError::NotEmpty);
        }
        let kept = partitions.iter().filter(|(_, topic)| subscriptions.includes(topic));
        let kept: BTreeSet<_> = kept.map(|(&partition, _)| partition).collect();
        let should_delete = |at, _: Option<&_>| partitions.contains_key(&at) && !kept.contains(&at);
        self.update_group(id, ctx, |group, ctx| group.offsets.delete(id, should_delete, ctx))?;
        Ok(kept)
    }

    pub(super) fn delete(&mut self, id: &Name, ctx: &mut Context) -> Outcome<()> {
        if self.group(id)?.membership.state() != State::Empty {
            return Err(GroupError::NotEmpty);
        }
        self.update_group(id, ctx, |group, ctx| group.erase(id, ctx))
    }

    pub(super) fn describe(&self, id: &Name) -> Outcome<GroupDescription> {
        Ok(self.group(id)?.membership.describe())
    }

    pub(super) fn list(&self) -> Vec<GroupListing> {
        self.groups.values().map(|group| group.membership.list()).collect()
    }

    /// When [`Self::handle_timeouts`] should next run.
    pub(super) fn next_timeout(&self) -> Option<Duration> {
        self.timeouts.first().map(|&(at, _)| at)
    }

    pub(super) fn handle_timeouts(&mut self, ctx: &mut Context) {
        let due = self.timeouts.iter().take_while(|&&(at, _)| at <= ctx.now);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.update_group(&id, ctx, |group, ctx| group.membership.handle_timeouts(ctx));
        }
    }

    fn note_topics(&mut self, partitions: impl Iterator<Item = PartitionId>) {
        for topic in partitions.map(PartitionId::topic) {
            if self.topics.insert(topic) {
                self.unchecked_topics.insert(topic);
            }
        }
    }

    /// Whether [`Self::expire`] may find offsets of a deleted topic. `old` is the `new` of the
    /// previous call.
    pub(super) fn has_deleted_topics(&mut self, old: &Metadata, new: &Metadata) -> bool {
        let unchecked = std::mem::take(&mut self.unchecked_topics);
        let is_deleted = |id| new.topic_by_id(id).is_none() && self.topics.contains(&id);
        !self.topics.is_empty()
            && unchecked.into_iter().chain(new.changed_since(old).map(|it| it.id)).any(is_deleted)
    }

    /// Deletes the offsets of deleted topics and those past their retention, then the groups that
    /// are left with nothing. If the log rejects a write, the next check tries again.
    pub(super) fn expire(&mut self, metadata: &Metadata, ctx: &mut Context) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            let _ = self.update_group(&id, ctx, |group, ctx| group.expire(&id, metadata, ctx));
        }
        self.topics.retain(|&topic| metadata.topic_by_id(topic).is_some());
        self.unchecked_topics.retain(|topic| self.topics.contains(topic));
    }

    fn group(&self, id: &Name) -> Outcome<&Group> {
        self.groups.get(id).ok_or(GroupError::UnknownGroup)
    }

    /// Succeeds if the group exists, or if the limits allow another.
    fn check_group_limits(&self, id: &Name, ctx: &Context) -> Outcome<()> {
        if self.groups.contains_key(id) {
            Ok(())
        } else if ctx.usage.groups.load(Relaxed) >= ctx.settings.groups_max {
            Err(GroupError::Full("group.max.count"))
        } else {
            ctx.check_memory(GROUP_BYTES)
        }
    }

    /// Subtracts these groups from `usage`.
    pub(super) fn unload(self, usage: &Usage) {
        usage.groups.fetch_sub(self.groups.len(), Relaxed);
        let bytes = self.groups.iter().map(|(id, group)| group.bytes(id));
        usage.bytes.fetch_sub(bytes.sum(), Relaxed);
    }

    /// Every change to a group goes through here, which keeps `timeouts` and the usage counters in
    /// step. The group is created if it is missing, and removed if it ends up holding nothing.
    fn update_group<T>(
        &mut self,
        id: &Name,
        ctx: &mut Context,
        work: impl FnOnce(&mut Group, &mut Context) -> T,
    ) -> T {
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(id));
        let (old_timeout, old_bytes) = (group.membership.next_timeout(), group.bytes(id));
        let result = work(group, ctx);
        let bytes = group.bytes(id);
        let next_timeout = group.membership.next_timeout().filter(|_| bytes > 0);
        if bytes == 0 {
            self.groups.remove(id);
        }

        if next_timeout != old_timeout {
            if let Some(at) = old_timeout {
                self.timeouts.remove(&(at, id.clone()));
            }
            if let Some(at) = next_timeout {
                self.timeouts.insert((at, id.clone()));
            }
        }
        if bytes != old_bytes {
            // A negative difference wraps around, so adding it subtracts.
            let groups = usize::from(bytes > 0).wrapping_sub(usize::from(old_bytes > 0));
            ctx.usage.groups.fetch_add(groups, Relaxed);
            ctx.usage.bytes.fetch_add(bytes.wrapping_sub(old_bytes), Relaxed);
        }
        result
    }
}

impl Group {
    fn new(id: &Name) -> Self {
        Self { membership: Membership::new(id.clone()), offsets: Offsets::default() }
    }

    /// The memory charged for the group, or zero if the group holds nothing.
    fn bytes(&self, id: &Name) -> usize {
        match self.membership.bytes() + self.offsets.bytes() {
            0 if !self.membership.has_had_members() => 0,
            bytes => GROUP_BYTES + id.len() + bytes,
        }
    }

    /// An offset's retention counts from its commit or from when the last member left, whichever is
    /// later. It does not expire while a member subscribes to its topic (KIP-211).
    fn expire(&mut self, id: &Name, metadata: &Metadata, ctx: &mut Context) -> Outcome<()> {
        let (subscriptions, emptied_ms) =
            (self.membership.subscriptions(), self.membership.emptied_ms());
        let (now_ms, retention_ms) = (ctx.expiry_ms, ctx.settings.retention_ms);
        let is_expired = |partition: PartitionId, stable: Option<&OffsetAndMetadata>| {
            let is_old = stable.is_some_and(|committed| {
                let since_ms = committed.committed_ms.max(emptied_ms.unwrap_or(0));
                now_ms - since_ms >= committed.retention_ms.unwrap_or(retention_ms)
            });
            let topic = metadata.topic_by_id(partition.topic());
            topic.is_none_or(|topic| is_old && !subscriptions.includes(&topic.name))
        };
        self.offsets.delete(id, is_expired, ctx)?;
        if self.offsets.is_empty() && self.membership.has_no_members() {
            self.erase(id, ctx)?;
        }
        Ok(())
    }

    fn erase(&mut self, id: &Name, ctx: &mut Context) -> Outcome<()> {
        self.offsets.delete(id, |_, _| true, ctx)?;
        ctx.log.append(&[record::group_metadata(id, None)])?;
        *self = Self::new(id);
        Ok(())
    }
}
