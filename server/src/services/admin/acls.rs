//! Lists, creates and deletes ACLs.

use std::rc::Rc;

use super::access_change::AccessProposer;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{AccessChange, Acl, Action, CLUSTER};
use crate::services::authorizer::Authorizer;
use crate::services::common::Common;
use crate::services::metadata_cache::MetadataCache;
use crate::services::request::Request;

const NAME_BYTES_MAX: usize = 1024;
/// Bounds the work of one request: each filter is matched against every ACL.
const FILTERS_MAX: usize = 1000;

pub(crate) struct AclService {
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    changes: AccessProposer,
}

impl AclService {
    pub(in crate::services) fn new(common: &Common) -> Self {
        Self {
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            changes: AccessProposer::new(common),
        }
    }

    pub(crate) fn list(
        &self,
        request: &Request<'_>,
        is_wanted: impl Fn(&Acl) -> bool,
    ) -> Result<Vec<Acl>, ApiError> {
        self.authorize(request, Action::Describe)?;
        Ok(self.metadata.current().acls().iter().filter(is_wanted).collect())
    }

    /// Each ACL's outcome, in order. An `Err` in `acls` is an entry that could not be parsed.
    pub(crate) async fn create(
        &self,
        request: &Request<'_>,
        acls: Vec<Result<Acl, ApiError>>,
    ) -> Vec<Result<(), ApiError>> {
        let authorized =
            self.authorizer.authorize_change(|| self.authorize(request, Action::Alter)).await;
        let mut valid = Vec::new();
        let mut outcomes = Vec::with_capacity(acls.len());
        for acl in acls {
            outcomes.push(match authorized.clone().and(acl).and_then(validate) {
                Ok(acl) => {
                    valid.push(acl);
                    Ok(())
                }
                Err(error) => Err(error),
            });
        }
        let added = self.commit(request, "added", AccessChange::AddAcls, valid).await;
        outcomes.into_iter().map(|outcome| outcome.and(added.clone())).collect()
    }

    /// What each filter removed, in order. An ACL is listed under the first filter that matches it.
    pub(crate) async fn delete(
        &self,
        request: &Request<'_>,
        filters: Vec<impl Fn(&Acl) -> bool>,
    ) -> Vec<Result<Vec<Acl>, ApiError>> {
        let authorized = self.authorizer.authorize_change(|| {
            self.authorize(request, Action::Alter)?;
            if filters.len() > FILTERS_MAX {
                return Err(ApiError::InvalidRequest("give at most 1000 filters in one request"));
            }
            Ok(())
        });
        if let Err(error) = authorized.await {
            return vec![Err(error); filters.len()];
        }
        let (mut kept, mut found) =
            (Vec::from_iter(self.metadata.current().acls().iter()), Vec::new());
        for matches in filters {
            found.push(Vec::from_iter(kept.extract_if(.., |it| matches(it))));
            tokio::task::yield_now().await;
        }
        let all = found.iter().flatten().cloned().collect();
        let removed = self.commit(request, "removed", AccessChange::RemoveAcls, all).await;
        found.into_iter().map(|found| removed.clone().and(Ok(found))).collect()
    }

    fn authorize(&self, request: &Request<'_>, action: Action) -> Result<(), ApiError> {
        if !self.authorizer.is_enabled() {
            return Err(ApiError::NoAuthorizer);
        }
        self.authorizer.authorize_cluster(request, action)
    }

    async fn commit(
        &self,
        request: &Request<'_>,
        verb: &str,
        change: fn(Vec<Acl>) -> AccessChange,
        acls: Vec<Acl>,
    ) -> Result<(), ApiError> {
        if let count @ 1.. = acls.len() {
            self.changes.propose(request, change(acls)).await?;
            let (principal, client) = (request.principal, request.client_address());
            tracing::info!("{verb} {count} ACL(s) for {principal:?} at {client}");
        }
        Ok(())
    }
}

fn validate(acl: Acl) -> Result<Acl, ApiError> {
    let user = acl.rule.principal.strip_prefix("User:").unwrap_or_default();
    Err(ApiError::InvalidRequest(match acl.resource {
        Resource::Cluster if *acl.name != *CLUSTER => "the cluster's name is kafka-cluster",
        _ if !(1..=NAME_BYTES_MAX).contains(&acl.name.len()) => "a name is 1 to 1024 bytes long",
        _ if !(1..=NAME_BYTES_MAX).contains(&user.len()) => "a principal is User:NAME, or User:*",
        _ => return Ok(acl),
    }))
}
