//! The one place that decides what a principal may do.
//!
//! A service asks here before it looks anything up, so a denial never reveals what exists.

use std::rc::Rc;
use std::sync::Arc;

use flushline_records::PartitionId;

use super::metadata_cache::MetadataCache;
use super::partitions::TopicPartition;
use super::principal::Principal;
use super::rate_limited_log::RateLimitedLog;
use super::request::Request;
use crate::api_error::{ApiError, Resource};
use crate::cluster::controller::CALL_TIME_MAX;
use crate::cluster::metadata::{Acls, Action, Attempt, CLUSTER, Metadata, Topic, check_topic_name};
use crate::config::Settings;
use crate::metrics::Metrics;
use crate::rules::Rule;

pub(crate) struct Authorizer {
    settings: Arc<Settings>,
    metadata: Rc<MetadataCache>,
    client_log: Rc<RateLimitedLog>,
    metrics: Metrics,
}

impl Authorizer {
    pub(super) fn new(
        settings: &Arc<Settings>,
        metadata: &Rc<MetadataCache>,
        client_log: &Rc<RateLimitedLog>,
        metrics: Metrics,
    ) -> Self {
        Self {
            settings: settings.clone(),
            metadata: metadata.clone(),
            client_log: client_log.clone(),
            metrics,
        }
    }

    /// Whether `authorizer.class.name` is set. Without it, everything is allowed.
    pub(crate) fn is_enabled(&self) -> bool {
        self.settings.security.authorizer.is_some()
    }

    /// For filtering a listing: a denial is neither logged nor counted.
    pub(crate) fn allows(
        &self,
        request: &Request,
        action: Action,
        resource: Resource,
        name: &str,
    ) -> bool {
        self.consult(request, action, |acls, attempt| acls.judge(attempt, resource, name))
    }

    /// A denial is logged and counted.
    pub(crate) fn authorize(
        &self,
        request: &Request,
        action: Action,
        resource: Resource,
        name: &str,
    ) -> Result<(), ApiError> {
        if self.allows(request, action, resource, name) {
            Ok(())
        } else {
            Err(self.deny(request, action, resource, name))
        }
    }

    pub(crate) fn authorize_cluster(
        &self,
        request: &Request,
        action: Action,
    ) -> Result<(), ApiError> {
        self.authorize(request, action, Resource::Cluster, CLUSTER)
    }

    /// Every call that changes anything begins here, except those that produce or consume.
    ///
    /// `authorize` runs only once this node has applied all that the quorum had committed. So a
    /// permission that was revoked through another node is revoked here too.
    pub(super) async fn authorize_change<T>(
        &self,
        authorize: impl FnOnce() -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.catch_up_for_change().await?;
        authorize()
    }

    /// The first half of [`Self::authorize_change`], for a call that then authorizes item by item.
    pub(super) async fn catch_up_for_change(&self) -> Result<(), ApiError> {
        let is_cluster =
            self.metadata.current().has_peers() || self.settings.cluster.voters.len() > 1;
        if is_cluster && Rule::CatchUpFirst.holds() {
            self.metadata.catch_up(CALL_TIME_MAX).await?;
        }
        Ok(())
    }

    /// Needs `Create` on the cluster or on the topic (KIP-277).
    pub(super) fn authorize_creation(
        &self,
        request: &Request,
        topic: &str,
    ) -> Result<(), ApiError> {
        if self.allows(request, Action::Create, Resource::Cluster, CLUSTER) {
            return Ok(());
        }
        self.authorize(request, Action::Create, Resource::Topic, topic)
    }

    /// Needs `Write` on any topic, or `IdempotentWrite` on the cluster (KIP-679).
    pub(super) fn authorize_idempotence(&self, request: &Request) -> Result<(), ApiError> {
        let on_any_topic = |acls: &Acls, attempt: Attempt| {
            acls.allows_some(attempt, Resource::Topic).then_some(true)
        };
        if self.consult(request, Action::Write, on_any_topic) {
            return Ok(());
        }
        self.authorize_cluster(request, Action::IdempotentWrite)
    }

    /// Only a super user may call as another node. No ACL can grant that: such calls bypass the
    /// ACLs, and begin before a node has any.
    pub(crate) fn authorize_node(&self, principal: &Principal) -> Result<(), ApiError> {
        if !self.is_subject_to_acls(principal) {
            return Ok(());
        }
        let message = format!("{principal:?} calls as a node, and is not in super.users");
        Err(ApiError::Denied(Resource::Cluster, message.into()))
    }

    pub(super) fn is_subject_to_acls(&self, principal: &Principal) -> bool {
        let config = self.settings.security.authorizer.as_ref();
        config.is_some_and(|config| !config.super_users.contains(principal.as_str()))
    }

    /// The actions on a resource that the principal is allowed (KIP-430).
    pub(crate) fn allowed_actions(
        &self,
        request: &Request,
        resource: Resource,
        name: &str,
    ) -> impl Iterator<Item = Action> {
        use Action::*;
        let actions: &[Action] = match resource {
            Resource::Cluster if !self.allows(request, Describe, resource, name) => &[],
            Resource::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Resource::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Resource::Cluster => &[
                Create,
                Alter,
                Describe,
                ActAsNode,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Resource::TransactionalId => &[Write, Describe],
        };
        actions.iter().copied().filter(move |&action| self.allows(request, action, resource, name))
    }

    /// Authorizes `action` on a topic, and then looks the topic up.
    pub(crate) fn topic(
        &self,
        request: &Request,
        action: Action,
        name: &str,
    ) -> Result<Arc<Topic>, ApiError> {
        self.authorize(request, action, Resource::Topic, name)?;
        check_topic_name(name)?;
        self.metadata.current().topic(name).cloned().ok_or(ApiError::UnknownPartition)
    }

    /// Authorizes `action` on a partition's topic, and then looks the partition up.
    pub(super) fn partition(
        &self,
        request: &Request,
        action: Action,
        named: TopicPartition,
        metadata: &Metadata,
    ) -> Result<PartitionId, ApiError> {
        self.authorize(request, action, Resource::Topic, named.topic)?;
        named.find(metadata)
    }

    /// `ask` returns `None` if no ACL mentions the resource.
    fn consult(
        &self,
        request: &Request,
        action: Action,
        ask: impl FnOnce(&Acls, Attempt) -> Option<bool>,
    ) -> bool {
        let Some(config) = &self.settings.security.authorizer else { return true };
        let principal = request.principal.as_str();
        let attempt = Attempt { principal, host: request.client_address().ip(), action };
        config.super_users.contains(principal)
            || ask(self.metadata.current().acls(), attempt).unwrap_or(config.allows_unmentioned)
    }

    fn deny(&self, request: &Request, action: Action, resource: Resource, name: &str) -> ApiError {
        let (principal, name) = (request.principal, &name[..name.floor_char_boundary(100)]);
        let message = format!("{principal:?} may not {action:?} the {resource:?} {name:?}");
        self.metrics.denials_total.increment(1);
        self.client_log.warn(request.client_address(), &message);
        ApiError::Denied(resource, message.into())
    }
}
