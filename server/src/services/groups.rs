//! The calls of consumer groups.
//!
//! A call has been sent to the group's coordinator by the time that it returns its future. So one
//! connection's calls on a group run in order, whenever their futures are awaited.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use flushline_records::batch::Transaction;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use uuid::Uuid;

use super::admin::internal_topics::InternalTopics;
use super::authorizer::Authorizer;
use super::common::Common;
use super::connection::Connection;
use super::metadata_cache::MetadataCache;
use super::partitions::TopicPartition;
use super::random::Random;
use super::rate_limited_log::RateLimitedLog;
use super::request::Request;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, CLUSTER, Metadata};
use crate::config::{OFFSETS_TOPIC, Settings};
use crate::coordinator::groups::{
    self, Group, GroupDescription, GroupError, GroupListing, Groups, JoinRequest, JoinResponse,
    MemberIdentity, Name, OffsetAndMetadata, Outcome, PendingReply, SyncRequest, SyncResponse,
};
use crate::coordinator::runtime;
use crate::coordinator::transactions::{MarkerChannel, Producer, TransactionError};
use crate::replica::Router;

/// One partition of an offset commit. Its leader epoch is that of the last record consumed.
pub(crate) struct OffsetCommit<'a> {
    pub(crate) partition: TopicPartition<'a>,
    pub(crate) offset: Offset,
    pub(crate) metadata: &'a str,
    pub(crate) retention_ms: Option<i64>,
}

/// Offsets by topic name and partition index.
pub(crate) type CommittedOffsets = BTreeMap<Name, BTreeMap<i32, Outcome<OffsetAndMetadata>>>;

/// One call on one group. If the client was denied the group, the call answers with that error.
///
/// It keeps the connection and not the [`Request`], so that a member that waits for a rebalance
/// does not hold its request's frame in memory.
pub(crate) struct GroupHandle<'c> {
    service: &'c GroupService,
    connection: &'c Connection,
    group: Group,
}

pub(crate) struct GroupService {
    settings: Arc<Settings>,
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    client_log: Rc<RateLimitedLog>,
    random: Rc<Random>,
    coordinator: Groups,
    marker_channel: Rc<MarkerChannel>,
    internal_topics: Rc<InternalTopics>,
}

impl GroupService {
    pub(super) fn new(
        common: &Common,
        coordinator: Groups,
        marker_channel: &Rc<MarkerChannel>,
        internal_topics: &Rc<InternalTopics>,
    ) -> Self {
        Self {
            settings: common.settings.clone(),
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            client_log: common.client_log.clone(),
            random: common.random.clone(),
            coordinator,
            marker_channel: marker_channel.clone(),
            internal_topics: internal_topics.clone(),
        }
    }

    /// Authorizes `action` on the group.
    pub(crate) async fn group<'c>(
        &'c self,
        request: &Request<'c>,
        action: Action,
        id: &str,
    ) -> GroupHandle<'c> {
        let group = if self.authorizer.authorize(request, action, Resource::Group, id).is_ok() {
            // If the topic cannot be created, the call answers that the group is unavailable.
            let _ = self.internal_topics.ensure(request, OFFSETS_TOPIC).await;
            self.coordinator.group(&self.metadata.current(), id)
        } else {
            Group::refusing(id, GroupError::Denied(Resource::Group))
        };
        GroupHandle { service: self, connection: request.connection, group }
    }

    /// For deleting these groups, or their offsets. One handle for each id, in order.
    pub(crate) async fn groups_to_delete<'c>(
        &'c self,
        request: &Request<'c>,
        ids: &[&str],
    ) -> Vec<GroupHandle<'c>> {
        let has_caught_up = self.authorizer.catch_up_for_change().await.is_ok();
        let mut groups = Vec::new();
        for id in ids {
            groups.push(if has_caught_up {
                self.group(request, Action::Delete, id).await
            } else {
                let group = Group::refusing(id, GroupError::Unavailable);
                GroupHandle { service: self, connection: request.connection, group }
            });
        }
        groups
    }

    /// The random part of a new member's id.
    pub(crate) fn member_nonce(&self) -> Uuid {
        self.random.uuid()
    }

    /// The groups that the client may see, and an error if some could not be listed.
    pub(crate) async fn list(&self, request: &Request<'_>) -> (Vec<GroupListing>, Outcome<()>) {
        let (mut groups, mut outcome) = (Vec::new(), Ok(()));
        for answer in self.coordinator.list(&self.metadata.current()) {
            match answer.get().await {
                Ok(listed) => groups.extend(listed),
                // Another broker has these groups, and clients ask every broker.
                Err(GroupError::NotCoordinator) => {}
                Err(error) => outcome = Err(error),
            }
        }
        if !self.authorizer.allows(request, Action::Describe, Resource::Cluster, CLUSTER) {
            groups.retain(|it| {
                self.authorizer.allows(request, Action::Describe, Resource::Group, &it.group)
            });
        }
        (groups, outcome)
    }
}

impl<'c> GroupHandle<'c> {
    pub(crate) fn join(self, join: JoinRequest) -> impl Future<Output = Outcome<JoinResponse>> {
        let answer = self.group.join(join);
        self.await_rebalance(answer)
    }

    pub(crate) fn sync(self, sync: SyncRequest) -> impl Future<Output = Outcome<SyncResponse>> {
        let answer = self.group.sync(sync);
        self.await_rebalance(answer)
    }

    pub(crate) fn heartbeat(self, claim: MemberIdentity) -> impl Future<Output = Outcome<()>> {
        self.group.heartbeat(claim).get()
    }

    /// Each member's outcome, in order.
    pub(crate) fn leave(
        self,
        members: Vec<MemberIdentity>,
    ) -> impl Future<Output = Outcome<Vec<Outcome<()>>>> {
        self.group.leave(members).get()
    }

    pub(crate) fn describe(self) -> impl Future<Output = Outcome<GroupDescription>> {
        self.group.describe().get()
    }

    pub(crate) fn delete(self) -> impl Future<Output = Outcome<()>> {
        self.group.delete().get()
    }

    /// Commits offsets as part of the producer's open transaction (KIP-447). Each partition's
    /// outcome, in order.
    pub(crate) async fn commit_in_transaction(
        self,
        request: &Request<'_>,
        transactional_id: &str,
        producer: Producer,
        claim: MemberIdentity,
        commits: Vec<OffsetCommit<'_>>,
    ) -> Vec<Outcome<()>> {
        match self.verify_transaction(request, transactional_id, producer).await {
            Ok(transaction) => self.commit(request, claim, commits, Some(transaction)).await,
            Err(error) => self.reject(request, commits, &error),
        }
    }

    /// The producer's open transaction, if its coordinator confirms that it includes this group.
    async fn verify_transaction(
        &self,
        request: &Request<'_>,
        id: &str,
        producer: Producer,
    ) -> Outcome<Transaction> {
        for (action, resource, name) in [
            (Action::Write, Resource::TransactionalId, id),
            (Action::Read, Resource::Group, self.group.id()),
        ] {
            let authorized = self.service.authorizer.authorize(request, action, resource, name);
            authorized.or(Err(GroupError::Denied(resource)))?;
        }
        let partition =
            runtime::partition_of(&self.service.metadata.current(), OFFSETS_TOPIC, self.group.id());
        match self
            .service
            .marker_channel
            .verify_partitions(id, producer, Vec::from_iter(partition))
            .await
        {
            Ok((transaction, included)) if !included.is_empty() => Ok(transaction),
            Err(TransactionError::Fenced) => Err(GroupError::FencedProducer),
            Err(TransactionError::UnknownProducer) => Err(GroupError::UnknownProducer),
            Err(error) if error.is_retriable() => Err(GroupError::Loading),
            _ => Err(GroupError::NotInTransaction),
        }
    }

    /// Each partition's outcome, in order, of a commit whose transaction failed verification.
    fn reject(
        &self,
        request: &Request<'_>,
        commits: Vec<OffsetCommit>,
        error: &GroupError,
    ) -> Vec<Outcome<()>> {
        let metadata = self.service.metadata.current();
        let reject = |commit: OffsetCommit| match error {
            GroupError::Denied(_) => Err(error.clone()),
            _ => self.locate(request, commit.partition, &metadata).and(Err(error.clone())),
        };
        commits.into_iter().map(reject).collect()
    }

    /// Each partition's outcome, in order, once the offsets are durable.
    pub(crate) fn commit(
        self,
        request: &Request<'_>,
        claim: MemberIdentity,
        commits: Vec<OffsetCommit>,
        transaction: Option<Transaction>,
    ) -> impl Future<Output = Vec<Outcome<()>>> + use<'c> {
        let (metadata, committed_ms) =
            (self.service.metadata.current(), self.service.router.local().wall_ms());
        let mut offsets = BTreeMap::new();
        let check = |OffsetCommit { partition: named, offset, metadata: text, retention_ms }| {
            let (partition, epoch) = self.locate(request, named, &metadata)?;
            if text.len() > self.service.settings.groups.metadata_bytes_max {
                return Err(GroupError::MetadataTooLarge);
            }
            let (stated_epoch, metadata) = (named.epoch, text.into());
            let committed = OffsetAndMetadata {
                offset,
                stated_epoch,
                metadata,
                epoch,
                committed_ms,
                retention_ms,
            };
            offsets.insert(partition, committed);
            Ok(())
        };
        let checked: Vec<_> = commits.into_iter().map(check).collect();
        let answer = self.group.commit(claim, offsets, transaction);
        async move {
            let stored = self.log_error(answer.get().await);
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

    /// The committed offsets of `wanted`, or with `None` all that the client may describe.
    pub(crate) fn offsets(
        self,
        request: Request<'c>,
        wanted: Option<Vec<TopicPartition>>,
        must_be_stable: bool,
    ) -> impl Future<Output = Outcome<CommittedOffsets>> + use<'c> {
        let metadata = self.service.metadata.current();
        let mut positions = CommittedOffsets::new();
        let mut resolve = |named: TopicPartition| {
            let resolved =
                self.service.authorizer.partition(&request, Action::Describe, named, &metadata);
            if let Err(ApiError::Denied(resource, _)) = resolved {
                let of_topic = positions.entry(named.topic.into()).or_default();
                of_topic.insert(named.index, Err(GroupError::Denied(resource)));
            }
            resolved.ok()
        };
        let resolve = |wanted: Vec<TopicPartition>| {
            BTreeSet::from_iter(wanted.into_iter().filter_map(&mut resolve))
        };
        let answer = self.group.offsets(wanted.map(resolve), must_be_stable);
        async move {
            let offsets = answer.get().await?;
            let metadata = self.service.metadata.current();
            let authorizer = &self.service.authorizer;
            for (partition, mut committed) in offsets {
                if let Some(topic) = metadata.topic_by_id(partition.topic())
                    && authorizer.allows(&request, Action::Describe, Resource::Topic, &topic.name)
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
        request: &Request<'_>,
        partitions: Vec<TopicPartition>,
    ) -> impl Future<Output = Outcome<Vec<Outcome<()>>>> + use<> {
        let metadata = self.service.metadata.current();
        let located: Vec<_> =
            partitions.into_iter().map(|it| self.locate(request, it, &metadata)).collect();
        let named = located.iter().flatten().filter_map(|&(partition, _)| {
            Some((partition, metadata.topic_by_id(partition.topic())?.name.clone()))
        });
        let answer = self.group.delete_offsets(named.collect());
        async move {
            let kept = answer.get().await?;
            let outcome = |located: Outcome<(PartitionId, _)>| {
                if kept.contains(&located?.0) { Err(GroupError::Subscribed) } else { Ok(()) }
            };
            Ok(located.into_iter().map(outcome).collect())
        }
    }

    /// A rebalance can take minutes, which must not hold up a connection that is closing.
    async fn await_rebalance<T>(self, answer: PendingReply<T>) -> Outcome<T> {
        tokio::select! {
            biased;
            outcome = answer.get() => self.log_error(outcome),
            () = self.connection.closing() => Err(GroupError::Unavailable),
        }
    }

    /// Logs the errors that an operator can fix, since the response carries only a code.
    fn log_error<T>(&self, outcome: Outcome<T>) -> Outcome<T> {
        use GroupError::{Full, InvalidName, InvalidSessionTimeout};
        if let Err(error @ (Full(_) | InvalidName | InvalidSessionTimeout)) = &outcome {
            let id = self.group.id();
            let client = self.connection.info().client_address;
            self.service.client_log.warn(client, format_args!("group {id:?}: {error}"));
        }
        outcome
    }

    /// Authorizes reading the partition, and returns it with its present leader epoch.
    fn locate(
        &self,
        request: &Request<'_>,
        named: TopicPartition,
        metadata: &Metadata,
    ) -> Outcome<(PartitionId, LeaderEpoch)> {
        let partition = self.service.authorizer.partition(request, Action::Read, named, metadata);
        let partition = partition.map_err(|why| match why {
            ApiError::Denied(resource, _) => GroupError::Denied(resource),
            _ => GroupError::UnknownPartition,
        })?;
        Ok((
            partition,
            metadata.partition(partition).ok_or(GroupError::UnknownPartition)?.leader_epoch,
        ))
    }
}
