//! Calls that list, add and remove ACLs.

use super::Session;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{AccessChange, Acl, Action, CLUSTER};

const NAME_BYTES_MAX: usize = 1024;
/// Each filter is held against every ACL.
const FILTERS_MAX: usize = 1000;
/// How often a change of ACLs or users is proposed, if other admins' changes keep overtaking it.
const ATTEMPTS_MAX: usize = 32;

impl Session {
    pub(crate) fn acls(&self, is_wanted: impl Fn(&Acl) -> bool) -> Result<Vec<Acl>, ApiError> {
        self.permit_on_acls(Action::Describe)?;
        Ok(self.metadata().acls().iter().filter(is_wanted).collect())
    }

    /// Each one's outcome, in order.
    pub(crate) async fn add_acls(
        &self,
        acls: Vec<Result<Acl, ApiError>>,
    ) -> Vec<Result<(), ApiError>> {
        let permitted = self.authorize_change(|| self.permit_on_acls(Action::Alter)).await;
        let mut valid = Vec::new();
        let check = |acl: Result<Acl, ApiError>| {
            permitted.clone()?;
            valid.push(acl.and_then(check)?);
            Ok(())
        };
        let outcomes: Vec<_> = acls.into_iter().map(check).collect();
        let added = self.change_acls("added", AccessChange::AddAcls, valid).await;
        outcomes.into_iter().map(|outcome| outcome.and(added.clone())).collect()
    }

    /// What each filter removed, in order. An ACL is listed under the first that matches it.
    pub(crate) async fn remove_acls(
        &self,
        filters: Vec<impl Fn(&Acl) -> bool>,
    ) -> Vec<Result<Vec<Acl>, ApiError>> {
        let ready = self.authorize_change(|| {
            self.permit_on_acls(Action::Alter)?;
            if filters.len() > FILTERS_MAX {
                return Err(ApiError::InvalidRequest("give at most 1000 filters in one request"));
            }
            Ok(())
        });
        if let Err(refusal) = ready.await {
            return vec![Err(refusal); filters.len()];
        }
        let (mut kept, mut found) = (Vec::from_iter(self.metadata().acls().iter()), Vec::new());
        for matches in filters {
            found.push(Vec::from_iter(kept.extract_if(.., |it| matches(it))));
            tokio::task::yield_now().await;
        }
        let all = found.iter().flatten().cloned().collect();
        let removed = self.change_acls("removed", AccessChange::RemoveAcls, all).await;
        found.into_iter().map(|found| removed.clone().and(Ok(found))).collect()
    }

    /// Checks the caller's permission again whenever another change has come in between.
    pub(super) async fn change_access(&self, change: AccessChange) -> Result<(), ApiError> {
        for _ in 0..ATTEMPTS_MAX {
            let command = self.metadata().in_order(change.clone());
            self.permit_on_cluster(Action::Alter)?;
            match self.propose(command).await {
                Err(ApiError::Outdated) => {}
                outcome => return outcome.map(drop),
            }
        }
        Err(ApiError::Conflict(
            "other changes of ACLs or users keep coming first; try again".into(),
        ))
    }

    fn permit_on_acls(&self, action: Action) -> Result<(), ApiError> {
        self.settings().security.authorizer.as_ref().ok_or(ApiError::NoAuthorizer)?;
        self.permit_on_cluster(action)
    }

    async fn change_acls(
        &self,
        done: &str,
        change: fn(Vec<Acl>) -> AccessChange,
        acls: Vec<Acl>,
    ) -> Result<(), ApiError> {
        if let count @ 1.. = acls.len() {
            self.change_access(change(acls)).await?;
            let (principal, peer) = (self.principal.borrow(), self.caller.peer);
            tracing::info!("{done} {count} ACL(s) for {principal:?} at {peer}");
        }
        Ok(())
    }
}

fn check(acl: Acl) -> Result<Acl, ApiError> {
    let user = acl.rule.principal.strip_prefix("User:").unwrap_or_default();
    Err(ApiError::InvalidRequest(match acl.resource {
        Resource::Cluster if *acl.name != *CLUSTER => "the cluster's name is kafka-cluster",
        _ if !(1..=NAME_BYTES_MAX).contains(&acl.name.len()) => "a name is 1 to 1024 bytes long",
        _ if !(1..=NAME_BYTES_MAX).contains(&user.len()) => "a principal is User:NAME, or User:*",
        _ => return Ok(acl),
    }))
}
