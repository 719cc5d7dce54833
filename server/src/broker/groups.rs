//! Calls about consumer groups.
//!
//! Each is on its way when it returns, so a caller's calls for one group keep their order.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use flushline_engine::batch::Transaction;
use flushline_engine::{LeaderEpoch, Offset, PartitionId};

use super::{Named, Session};
use crate::groups::{
    self, Answer, Assigned, Claim, Committed, Described, Group, GroupError, Join, Joined, Listed,
    Name, Outcome, SyncUp,
};
use crate::metadata::{Metadata, OFFSETS_TOPIC};
use crate::shards;
use crate::transactions::{Producer, TransactionError};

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
    pub(crate) async fn group(self: &Rc<Self>, id: &str) -> GroupSession {
        // Without the topic, each call answers that the group is unavailable.
        let _ = self.prepare(OFFSETS_TOPIC).await;
        let group = self.broker.groups.group(&self.metadata(), id);
        GroupSession { session: self.clone(), group }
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
        let home = shards::partition_of(&self.session.metadata(), OFFSETS_TOPIC, self.group.id());
        match self.session.broker.courier.vouch(id, caller, Vec::from_iter(home)).await {
            Ok((transaction, included)) if !included.is_empty() => Ok(transaction),
            Err(TransactionError::Fenced) => Err(GroupError::FencedProducer),
            Err(error) if error.is_passing() => Err(GroupError::Loading),
            _ => Err(GroupError::NotInTransaction),
        }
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
            let (partition, epoch) = locate(named, &metadata)?;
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
            checked.into_iter().map(|checked| checked.and(stored.clone())).collect()
        }
    }

    /// The offsets that the group has among `wanted`, or all that it has.
    pub(crate) fn offsets(
        self,
        wanted: Option<Vec<Named>>,
        must_be_stable: bool,
    ) -> impl Future<Output = Outcome<Positions>> + use<> {
        let metadata = self.session.metadata();
        let resolve = |wanted: Vec<Named>| -> BTreeSet<_> {
            wanted.iter().filter_map(|named| named.resolve(&metadata).ok()).collect()
        };
        let answer = self.group.offsets(wanted.map(resolve), must_be_stable);
        async move {
            let offsets = answer.get().await?;
            let metadata = self.session.metadata();
            let mut positions = Positions::new();
            for (partition, mut committed) in offsets {
                if let Some(topic) = metadata.topic_by_id(partition.topic()) {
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
        let located: Vec<_> = partitions.into_iter().map(|it| locate(it, &metadata)).collect();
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
}

/// A partition and its present epoch.
fn locate(named: Named, metadata: &Metadata) -> Outcome<(PartitionId, LeaderEpoch)> {
    let topic = metadata.topic(named.topic).ok_or(GroupError::UnknownPartition)?;
    let partition = topic.partition(named.index).or(Err(GroupError::UnknownPartition))?;
    Ok((partition, topic.partitions[partition.index() as usize].leader_epoch))
}
