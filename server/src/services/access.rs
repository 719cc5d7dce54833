//! The one place that decides what a caller may do.
//!
//! Each call asks here before it looks anything up, so a refusal never tells what exists.

use std::sync::Arc;

use flushline_records::PartitionId;

use super::{Named, Session};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Acls, Action, Attempt, CLUSTER, Metadata, Topic};

impl Session {
    /// From now on, the caller is this user. It has proved that.
    pub(crate) fn identify(&self, user: &str) {
        self.principal.replace(format!("User:{user}"));
    }

    /// For leaving things out of a listing. It is neither logged nor counted.
    pub(crate) fn may(&self, action: Action, resource: Resource, name: &str) -> bool {
        self.consult(action, |acls, attempt| acls.judge(attempt, resource, name))
    }

    pub(crate) fn permit(
        &self,
        action: Action,
        resource: Resource,
        name: &str,
    ) -> Result<(), ApiError> {
        if self.may(action, resource, name) {
            Ok(())
        } else {
            Err(self.deny(action, resource, name))
        }
    }

    pub(crate) fn permit_on_cluster(&self, action: Action) -> Result<(), ApiError> {
        self.permit(action, Resource::Cluster, CLUSTER)
    }

    pub(super) fn permit_creation(&self, topic: &str) -> Result<(), ApiError> {
        match self.may(Action::Create, Resource::Cluster, CLUSTER) {
            true => Ok(()),
            false => self.permit(Action::Create, Resource::Topic, topic),
        }
    }

    /// Whoever may write anywhere may do so idempotently.
    pub(super) fn permit_idempotence(&self) -> Result<(), ApiError> {
        let writes = |acls: &Acls, attempt: Attempt| {
            acls.allows_some(attempt, Resource::Topic).then_some(true)
        };
        match self.consult(Action::Write, writes) {
            true => Ok(()),
            false => self.permit_on_cluster(Action::IdempotentWrite),
        }
    }

    /// A node's calls go around every ACL, and come before a node knows any, so no ACL grants them.
    pub(crate) fn permit_as_node(&self) -> Result<(), ApiError> {
        let (authorizer, principal) =
            (&self.settings().security.authorizer, self.principal.borrow());
        if authorizer.as_ref().is_none_or(|it| it.super_users.contains(&*principal)) {
            return Ok(());
        }
        let message = format!("{principal:?} calls as a node, and is not in super.users");
        Err(ApiError::Denied(Resource::Cluster, message.into()))
    }

    /// A topic with which the caller may do `action`.
    pub(crate) fn topic(&self, action: Action, name: &str) -> Result<Arc<Topic>, ApiError> {
        self.permit(action, Resource::Topic, name)?;
        crate::cluster::metadata::check_topic_name(name)?;
        self.metadata().topic(name).cloned().ok_or(ApiError::UnknownPartition)
    }

    /// A partition with which the caller may do `action`.
    pub(super) fn resolve(
        &self,
        action: Action,
        named: Named,
        metadata: &Metadata,
    ) -> Result<PartitionId, ApiError> {
        self.permit(action, Resource::Topic, named.topic)?;
        named.find(metadata)
    }

    fn consult(&self, action: Action, ask: impl FnOnce(&Acls, Attempt) -> Option<bool>) -> bool {
        let Some(authorizer) = &self.settings().security.authorizer else { return true };
        let principal = self.principal.borrow();
        let attempt = Attempt { principal: &principal, host: self.caller.peer.ip(), action };
        authorizer.super_users.contains(&*principal)
            || ask(self.metadata().acls(), attempt).unwrap_or(authorizer.allows_unmentioned)
    }

    fn deny(&self, action: Action, resource: Resource, name: &str) -> ApiError {
        let (principal, name) = (self.principal.borrow(), &name[..name.floor_char_boundary(100)]);
        let message = format!("{principal:?} may not {action:?} the {resource:?} {name:?}");
        self.metrics().denials_total.increment(1);
        self.complain(&message);
        ApiError::Denied(resource, message.into())
    }
}
