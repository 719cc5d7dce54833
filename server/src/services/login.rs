//! Checks logins, and notices when a login no longer holds.
//!
//! These calls come before a [`Request`](super::Request) exists, or outlast it. Access ends when
//! the user is deleted, or when this node's copy of the users and ACLs has become too old to trust.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_wire::sasl::scram::{Credential, Hash};

use super::authorizer::Authorizer;
use super::common::Common;
use super::metadata_cache::MetadataCache;
use super::principal::Principal;
use crate::cluster::metadata::Metadata;
use crate::metrics::Metrics;
use crate::security::{Authenticator, PasswordCheck};

pub(crate) struct LoginService {
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    metrics: Metrics,
    failure_delay: Duration,
}

impl LoginService {
    pub(super) fn new(common: &Common) -> Self {
        Self {
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            metrics: common.router.local().metrics.clone(),
            failure_delay: common.settings.security.failure_delay,
        }
    }

    /// A wrong password is reported only after [`Self::fail`].
    pub(crate) async fn check_password(
        &self,
        authenticator: &Authenticator,
        user: &str,
        password: &[u8],
    ) -> PasswordCheck {
        let metadata = self.metadata_for(authenticator, user).await;
        let verdict = authenticator.check(metadata.users(), user, password).await;
        drop(metadata);
        if matches!(verdict, PasswordCheck::Wrong) {
            self.fail().await;
        }
        verdict
    }

    /// The credential against which a SCRAM proof of `user` is to be verified.
    pub(crate) async fn scram_credential(
        &self,
        authenticator: &Authenticator,
        user: &str,
        hash: Hash,
    ) -> Credential {
        authenticator.credential(self.metadata_for(authenticator, user).await.users(), user, hash)
    }

    /// Counts a failed login, and delays its answer to slow down guessing.
    pub(crate) async fn fail(&self) {
        self.metrics.failed_logins_total.increment(1);
        tokio::time::sleep(self.failure_delay).await;
    }

    /// Whether the principal relies on a stored user or on ACLs, and this node has not reached the
    /// quorum for `security.metadata.max.age.ms`.
    pub(crate) fn has_stale_access(
        &self,
        authenticator: &Authenticator,
        principal: &Principal,
    ) -> bool {
        authenticator.is_stale()
            && (is_stored_user(authenticator, principal)
                || self.authorizer.is_subject_to_acls(principal))
    }

    /// Waits until the principal's user is deleted. After a SCRAM login, the deletion of the
    /// credential for `scram_hash` is enough.
    pub(crate) async fn user_deleted(
        &self,
        authenticator: &Authenticator,
        principal: &Principal,
        scram_hash: Option<Hash>,
    ) {
        if is_stored_user(authenticator, principal) {
            let mut snapshots = self.metadata.subscribe();
            let deleted = snapshots.wait_for(|metadata| {
                let credentials = metadata.users().get(principal.user_name());
                credentials
                    .is_none_or(|all| scram_hash.is_some_and(|hash| !all.contains_key(&hash)))
            });
            if deleted.await.is_ok() {
                return;
            }
        }
        std::future::pending().await
    }

    /// An account from the settings can log in at once, as other nodes must before this node has
    /// joined them. A stored user has to wait for the join.
    async fn metadata_for(&self, authenticator: &Authenticator, user: &str) -> Arc<Metadata> {
        if !authenticator.has_account(user) {
            self.metadata.ready().await;
        }
        self.metadata.current()
    }
}

/// Whether the principal has logged in with a credential from the cluster's metadata.
fn is_stored_user(authenticator: &Authenticator, principal: &Principal) -> bool {
    !authenticator.mechanisms().is_empty() && !authenticator.has_account(principal.user_name())
}
