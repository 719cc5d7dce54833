//! The calls of idempotent and transactional producers (KIP-98), and the admin calls on them.

pub(super) mod abort;
mod producer_ids;

use std::collections::BTreeSet;
use std::rc::Rc;

use flushline_engine::ProducerState;
use flushline_records::PartitionId;
use flushline_records::batch::Decision;
use producer_ids::ProducerIds;

use super::admin::internal_topics::InternalTopics;
use super::authorizer::Authorizer;
use super::common::Common;
use super::metadata_cache::MetadataCache;
use super::partitions::{TopicPartition, ask_owners};
use super::rate_limited_log::RateLimitedLog;
use super::request::Request;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::Action;
use crate::config::{INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::runtime::{self, NAME_BYTES_MAX};
use crate::coordinator::transactions::{
    InitProducerRequest, Outcome, Producer, TransactionError, TransactionListing,
    TransactionMetadata, TransactionalId, Transactions, check_id,
};
use crate::replica::Router;

/// The calls of one request on one transactional id. Each call authorizes itself.
pub(crate) struct TransactionHandle<'a> {
    service: &'a TransactionService,
    request: &'a Request<'a>,
    id: &'a str,
}

pub(crate) struct TransactionService {
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    client_log: Rc<RateLimitedLog>,
    coordinator: Transactions,
    internal_topics: Rc<InternalTopics>,
    producer_ids: ProducerIds,
}

impl TransactionService {
    pub(super) fn new(
        common: &Common,
        coordinator: Transactions,
        internal_topics: &Rc<InternalTopics>,
    ) -> Self {
        Self {
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            client_log: common.client_log.clone(),
            coordinator,
            internal_topics: internal_topics.clone(),
            producer_ids: ProducerIds::new(common.proposer.clone()),
        }
    }

    /// A producer id that no other producer has had.
    pub(crate) async fn new_idempotent_producer(
        &self,
        request: &Request<'_>,
    ) -> Result<i64, ApiError> {
        self.authorizer.authorize_idempotence(request)?;
        self.producer_ids.next().await
    }

    pub(crate) fn with_id<'a>(
        &'a self,
        request: &'a Request<'a>,
        id: &'a str,
    ) -> TransactionHandle<'a> {
        TransactionHandle { service: self, request, id }
    }

    pub(crate) async fn list(&self, request: &Request<'_>) -> Outcome<Vec<TransactionListing>> {
        let mut listed = self.coordinator.list(&self.metadata.current()).await?;
        listed.retain(|it| {
            self.authorizer.allows(request, Action::Describe, Resource::TransactionalId, &it.id)
        });
        Ok(listed)
    }

    /// Each partition's producers, in order.
    pub(crate) async fn describe_producers(
        &self,
        request: &Request<'_>,
        partitions: impl Iterator<Item = TopicPartition<'_>>,
    ) -> Vec<Result<Vec<ProducerState>, ApiError>> {
        let metadata = self.metadata.current();
        let partitions = partitions
            .map(|named| self.authorizer.partition(request, Action::Read, named, &metadata));
        ask_owners(&self.router, partitions, |core, partition| core.replicas().producers(partition))
            .await
    }
}

impl TransactionHandle<'_> {
    /// Gives the client a new producer epoch, which fences earlier producers of this id. `former`
    /// is the producer id and epoch that the client has had so far, if any (KIP-360).
    pub(crate) async fn init_producer(
        self,
        timeout_ms: i32,
        former: Option<Producer>,
    ) -> Outcome<Producer> {
        self.authorize(Action::Write, Resource::TransactionalId, self.id)?;
        check_id(self.id)?;
        // The cause of either failure is in the log, and the client retries.
        let _ = self.service.internal_topics.ensure(self.request, TRANSACTIONS_TOPIC).await;
        let fresh_id = self.service.producer_ids.next().await.or(Err(TransactionError::Loading))?;
        self.log_error(
            self.find(Action::Write)?
                .init_producer(InitProducerRequest { timeout_ms, former, fresh_id })
                .await,
        )
    }

    /// Each partition's outcome, in order. All are added, or none.
    pub(crate) async fn add_partitions(
        self,
        producer: Producer,
        partitions: impl Iterator<Item = TopicPartition<'_>>,
    ) -> Vec<Outcome<()>> {
        let metadata = self.service.metadata.current();
        let authorized = self.authorize(Action::Write, Resource::TransactionalId, self.id);
        let resolve = |named: TopicPartition| {
            authorized?;
            match self.service.authorizer.partition(self.request, Action::Write, named, &metadata) {
                Err(ApiError::Denied(resource, _)) => Err(TransactionError::Denied(resource)),
                Ok(_) if INTERNAL_TOPICS.contains(&named.topic) => {
                    Err(TransactionError::InternalTopic)
                }
                resolved => resolved.or(Err(TransactionError::UnknownPartition)),
            }
        };
        let resolved: Vec<_> = partitions.map(resolve).collect();
        let outcome = match resolved.iter().copied().collect() {
            Ok(partitions) => self.add(producer, partitions).await,
            Err(_) => Err(TransactionError::NotAttempted),
        };
        resolved.into_iter().map(|resolved| resolved.and(outcome)).collect()
    }

    /// Adds the partition that holds the group's offsets.
    pub(crate) async fn add_offsets(self, producer: Producer, group: &str) -> Outcome<()> {
        self.authorize(Action::Write, Resource::TransactionalId, self.id)?;
        self.authorize(Action::Read, Resource::Group, group)?;
        if !(1..=NAME_BYTES_MAX).contains(&group.len()) {
            return Err(TransactionError::InvalidGroupId);
        }
        let _ = self.service.internal_topics.ensure(self.request, OFFSETS_TOPIC).await;
        let partition =
            runtime::partition_of(&self.service.metadata.current(), OFFSETS_TOPIC, group);
        self.add(producer, [partition.ok_or(TransactionError::Loading)?].into()).await
    }

    pub(crate) async fn end(self, producer: Producer, decision: Decision) -> Outcome<()> {
        self.find(Action::Write)?.end(producer, decision).await
    }

    pub(crate) async fn describe(self) -> Outcome<TransactionMetadata> {
        let (mut status, metadata) =
            (self.find(Action::Describe)?.describe().await?, self.service.metadata.current());
        let (authorizer, request) = (&self.service.authorizer, self.request);
        status.partitions.retain(|partition| {
            let topic = metadata.topic_by_id(partition.topic());
            topic.is_some_and(|it| {
                authorizer.allows(request, Action::Describe, Resource::Topic, &it.name)
            })
        });
        Ok(status)
    }

    async fn add(&self, producer: Producer, partitions: BTreeSet<PartitionId>) -> Outcome<()> {
        self.log_error(self.find(Action::Write)?.add(producer, partitions).await)
    }

    fn authorize(&self, action: Action, resource: Resource, name: &str) -> Outcome<()> {
        let authorized = self.service.authorizer.authorize(self.request, action, resource, name);
        authorized.or(Err(TransactionError::Denied(resource)))
    }

    fn find(&self, action: Action) -> Outcome<TransactionalId> {
        self.authorize(action, Resource::TransactionalId, self.id)?;
        self.service.coordinator.id(&self.service.metadata.current(), self.id)
    }

    /// Logs the errors that an operator can fix, since the response carries only a code.
    fn log_error<T>(&self, outcome: Outcome<T>) -> Outcome<T> {
        use TransactionError::{Full, InvalidTimeout, TooLarge};
        if let Err(error @ (Full | InvalidTimeout | TooLarge)) = &outcome {
            let message = format_args!("transactional.id {:?}: {error}", self.id);
            self.service.client_log.warn(self.request.client_address(), message);
        }
        outcome
    }
}
