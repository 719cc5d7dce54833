//! Finds the coordinator of a group or a transactional id: the leader of the partition of the
//! internal topic to which the key hashes.

use std::rc::Rc;
use std::sync::Arc;

use super::admin::internal_topics::InternalTopics;
use super::authorizer::Authorizer;
use super::brokers::{BrokerDirectory, BrokerEndpoint};
use super::common::Common;
use super::metadata_cache::MetadataCache;
use super::request::Request;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, Metadata};
use crate::config::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::runtime;

#[derive(Clone, Copy)]
pub(crate) enum CoordinatorType {
    Group,
    Transaction,
}

pub(crate) struct CoordinatorDirectory {
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    internal_topics: Rc<InternalTopics>,
    brokers: Rc<BrokerDirectory>,
}

/// Answers for the keys of one request.
pub(crate) struct CoordinatorLookup<'a> {
    directory: &'a CoordinatorDirectory,
    request: &'a Request<'a>,
    topic: &'static str,
    resource: Resource,
    /// The outcome of creating `topic`.
    created: Result<(), ApiError>,
    metadata: Arc<Metadata>,
}

impl CoordinatorDirectory {
    pub(super) fn new(
        common: &Common,
        internal_topics: &Rc<InternalTopics>,
        brokers: &Rc<BrokerDirectory>,
    ) -> Self {
        Self {
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            internal_topics: internal_topics.clone(),
            brokers: brokers.clone(),
        }
    }

    /// Creates the internal topic if it is missing, and the client may describe any of `keys`.
    pub(crate) async fn lookup<'a>(
        &'a self,
        request: &'a Request<'a>,
        kind: CoordinatorType,
        mut keys: impl Iterator<Item = &str>,
    ) -> CoordinatorLookup<'a> {
        let (topic, resource) = match kind {
            CoordinatorType::Group => (OFFSETS_TOPIC, Resource::Group),
            CoordinatorType::Transaction => (TRANSACTIONS_TOPIC, Resource::TransactionalId),
        };
        let mut created = Ok(());
        if keys.any(|key| self.authorizer.allows(request, Action::Describe, resource, key)) {
            created = self.internal_topics.ensure(request, topic).await;
        }
        let metadata = self.metadata.current();
        CoordinatorLookup { directory: self, request, topic, resource, created, metadata }
    }
}

impl CoordinatorLookup<'_> {
    pub(crate) fn find(&self, key: &str) -> Result<BrokerEndpoint<'_>, ApiError> {
        let Self { directory, request, .. } = *self;
        directory.authorizer.authorize(request, Action::Describe, self.resource, key)?;
        self.created.clone()?;
        let leader = runtime::leader_of(&directory.metadata.current(), self.topic, key);
        let mut brokers = directory.brokers.live(request, &self.metadata);
        brokers.find(|broker| Some(broker.node) == leader).ok_or(ApiError::NoLeader)
    }
}
