//! Calls about consumer groups.
//!
//! Each is on its way when it returns, so a caller's calls for one group keep their order.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use flushline_records::batch::Transaction;
use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::{Named, Session};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, CLUSTER, Metadata};
use crate::config::OFFSETS_TOPIC;
use crate::coordinator::groups::{
    self, Answer, Assigned, Claim, Committed, Described, Group, GroupError, Join, Joined, Listed,
    Name, Outcome, SyncUp,
};
use crate::coordinator::runtime;
use crate::coordinator::transactions::{Producer, TransactionError};

/// One partition of a commit. Its epoch is that of the last record consumed.
pub(crate) struct Commit<'a> {
    pub(crate) partition: Named<'a>,
    pub(crate) offset: Offset,
    pub(crate) metadata: &'a str,
    pub(crate) retention_ms: Option<i64>,
}

/// Offsets by topic name and partition index.
pub(crate) type Positions = BTreeMap<Name, BTreeMap<i32, Outcome<Committed>>>;

/// One caller's use of one group.
pub(crate) struct GroupSession {
    session: Rc<Session>,
    group: Group,
}

impl Session {
    /// For calls that amount to `action`.
    pub(crate) async fn group(self: &Rc<Self>, action: Action, id: &str) -> GroupSession {
        if self.permit(action, Resource::Group, id).is_err() {
            let group = Group::refusing(id, GroupError::Denied(Resource::Group));
            return GroupSession { session: self.clone(), group };
        }
        // Without the topic, each call answers that the group is unavailable.
        let _ = self.prepare(OFFSETS_TOPIC).await;
        let group = self.broker.groups.group(&self.metadata(), id);
        GroupSession { session: self.clone(), group }
    }

    /// For deleting these groups, or their offsets. One for each id, in order.
    pub(crate) async fn groups_to_delete(self: &Rc<Self>, ids: &[&str]) -> Vec<GroupSession> {
        // `group` checks each one's permission.
        let is_ready = self.authorize_change(|| Ok(())).await.is_ok();
        let mut groups = Vec::new();
        for id in ids {
            groups.push(if is_ready {
                self.group(Action::Delete, id).await
            } else {
                let group = Group::refusing(id, GroupError::Unavailable);
                GroupSession { session: self.clone(), group }
            });
        }
        groups
    }

    /// The groups that can be listed, and whether those are all.
    pub(crate) async fn list_groups(&self) -> (Vec<Listed>, Outcome<()>) {
        let (mut groups, mut outcome) = (Vec::new(), Ok(()));
        for answer in self.broker.groups.list(&self.metadata()) {
            match answer.get().await {
                Ok(listed) => groups.extend(listed),
                // Clients ask every broker.
                Err(GroupError::NotCoordinator) => {}
                Err(error) => outcome = Err(error),
            }
        }
        if !self.may(Action::Describe, Resource::Cluster, CLUSTER) {
            groups.retain(|it| self.may(Action::Describe, Resource::Group, &it.group));
        }
        (groups, outcome)
    }
}

impl GroupSession {
    pub(crate) fn join(self, join: Join) -> impl Future<Output = Outcome<Joined>> {
        let answer = self.group.join(join);
        self.wait_for_others(answer)
    }

    pub(crate) fn sync(self, sync: SyncUp) -> impl Future<Output = Outcome<Assigned>> {
        let answer = self.group.sync(sync);
        self.wait_for_others(answer)
    }

    pub(crate) fn heartbeat(self, claim: Claim) -> impl Future<Output = Outcome<()>> {
        self.group.heartbeat(claim).get()
    }

    /// Each member's outcome, in order.
    pub(crate) fn leave(
        self,
        members: Vec<Claim>,
    ) -> impl Future<Output = Outcome<Vec<Outcome<()>>>> {
        self.group.leave(members).get()
    }

    pub(crate) fn describe(self) -> impl Future<Output = Outcome<Described>> {
        self.group.describe().get()
    }

    pub(crate) fn delete(self) -> impl Future<Output = Outcome<()>> {
        self.group.delete().get()
    }

    /// The producer's open transaction, if its coordinator says that it includes this group.
    pub(crate) async fn vouch(&self, id: &str, caller: Producer) -> Outcome<Transaction> {
        for (action, resource, name) in [
            (Action::Write, Resource::TransactionalId, id),
            (Action::Read, Resource::Group, self.group.id()),
        ] {
            self.session.permit(action, resource, name).or(Err(GroupError::Denied(resource)))?;
        }
        let home = runtime::partition_of(&self.session.metadata(), OFFSETS_TOPIC, self.group.id());
        match self.session.broker.courier.vouch(id, caller, Vec::from_iter(home)).await {
            Ok((transaction, included)) if !included.is_empty() => Ok(transaction),
            Err(TransactionError::Fenced) => Err(GroupError::FencedProducer),
            Err(TransactionError::UnknownProducer) => Err(GroupError::UnknownProducer),
            Err(error) if error.is_retriable() => Err(GroupError::Loading),
            _ => Err(GroupError::NotInTransaction),
        }
    }

    /// Each partition's outcome, in order, of a commit whose transaction was not vouched for.
    pub(crate) fn refuse(&self, commits: Vec<Commit>, error: &GroupError) -> Vec<Outcome<()>> {
        let metadata = self.session.metadata();
        let refuse = |commit: Commit| match error {
            GroupError::Denied(_) => Err(error.clone()),
            _ => self.locate(commit.partition, &metadata).and(Err(error.clone())),
        };
        commits.into_iter().map(refuse).collect()
    }

    /// Each partition's outcome, in order, once the offsets are durable.
    pub(crate) fn commit(
        self,
        claim: Claim,
        commits: Vec<Commit>,
        transaction: Option<Transaction>,
    ) -> impl Future<Output = Vec<Outcome<()>>> + use<> {
        let (metadata, committed_ms) = (self.session.metadata(), self.session.core().wall_ms());
        let mut offsets = BTreeMap::new();
        let check = |Commit { partition: named, offset, metadata: text, retention_ms }| {
            let (partition, epoch) = self.locate(named, &metadata)?;
            if text.len() > self.session.settings().groups.metadata_bytes_max {
                return Err(GroupError::MetadataTooLarge);
            }
            let (stated_epoch, metadata) = (named.epoch, text.into());
            let committed =
                Committed { offset, stated_epoch, metadata, epoch, committed_ms, retention_ms };
            offsets.insert(partition, committed);
            Ok(())
        };
        let checked: Vec<_> = commits.into_iter().map(check).collect();
        let answer = self.group.commit(claim, offsets, transaction);
        async move {
            let stored = self.report(answer.get().await);
            // In Kafka's order of precedence.
            let outcome = |checked: Outcome<()>| match (&stored, &checked) {
                (Err(GroupError::Denied(_)), _) | (Err(_), Err(GroupError::MetadataTooLarge)) => {
                    stored.clone()
                }
                _ => checked.and(stored.clone()),
            };
            checked.into_iter().map(outcome).collect()
        }
    }

    /// The offsets that the group has among `wanted`, or all that it has.
    pub(crate) fn offsets(
        self,
        wanted: Option<Vec<Named>>,
        must_be_stable: bool,
    ) -> impl Future<Output = Outcome<Positions>> + use<> {
        let metadata = self.session.metadata();
        let mut positions = Positions::new();
        let mut resolve = |named: Named| {
            let resolved = self.session.resolve(Action::Describe, named, &metadata);
            if let Err(ApiError::Denied(resource, _)) = resolved {
                let of_topic = positions.entry(named.topic.into()).or_default();
                of_topic.insert(named.index, Err(GroupError::Denied(resource)));
            }
            resolved.ok()
        };
        let resolve =
            |wanted: Vec<Named>| BTreeSet::from_iter(wanted.into_iter().filter_map(&mut resolve));
        let answer = self.group.offsets(wanted.map(resolve), must_be_stable);
        async move {
            let offsets = answer.get().await?;
            let metadata = self.session.metadata();
            for (partition, mut committed) in offsets {
                if let Some(topic) = metadata.topic_by_id(partition.topic())
                    && self.session.may(Action::Describe, Resource::Topic, &topic.name)
                {
                    if let Ok(committed) = &mut committed {
                        committed.offset = groups::clamp(&metadata, partition, committed)?;
                    }
                    let of_topic = positions.entry(topic.name.clone()).or_default();
                    of_topic.insert(partition.index().cast_signed(), committed);
                }
            }
            Ok(positions)
        }
    }

    /// Each partition's outcome, in order.
    pub(crate) fn delete_offsets(
        self,
        partitions: Vec<Named>,
    ) -> impl Future<Output = Outcome<Vec<Outcome<()>>>> + use<> {
        let metadata = self.session.metadata();
        let located: Vec<_> = partitions.into_iter().map(|it| self.locate(it, &metadata)).collect();
        let named = located.iter().flatten().filter_map(|&(partition, _)| {
            Some((partition, metadata.topic_by_id(partition.topic())?.name.clone()))
        });
        let answer = self.group.delete_offsets(named.collect());
        async move {
            let kept = answer.get().await?;
            let outcome = |located: Outcome<(PartitionId, _)>| match kept.contains(&located?.0) {
                true => Err(GroupError::Subscribed),
                false => Ok(()),
            };
            Ok(located.into_iter().map(outcome).collect())
        }
    }

    /// A rebalance can take minutes, which must not hold up a connection that is ending.
    async fn wait_for_others<T>(self, answer: Answer<T>) -> Outcome<T> {
        tokio::select! {
            biased;
            outcome = answer.get() => self.report(outcome),
            () = self.session.ended() => Err(GroupError::Unavailable),
        }
    }

    /// Logs the refusals that an operator can mend, as their answers carry only a code.
    fn report<T>(&self, outcome: Outcome<T>) -> Outcome<T> {
        use GroupError::{Full, InvalidName, InvalidSessionTimeout};
        if let Err(error @ (Full(_) | InvalidName | InvalidSessionTimeout)) = &outcome {
            self.session.complain(format_args!("group {:?}: {error}", self.group.id()));
        }
        outcome
    }

    /// A partition that the caller may read, and its present epoch.
    fn locate(&self, named: Named, metadata: &Metadata) -> Outcome<(PartitionId, LeaderEpoch)> {
        let partition =
            self.session.resolve(Action::Read, named, metadata).map_err(|why| match why {
                ApiError::Denied(resource, _) => GroupError::Denied(resource),
                _ => GroupError::UnknownPartition,
            })?;
        Ok((
            partition,
            metadata.partition(partition).ok_or(GroupError::UnknownPartition)?.leader_epoch,
        ))
    }
}
