//! Ends a caller's access when what it was granted on is gone, or can no longer be confirmed.

use flushline_wire::sasl::scram::Hash;

use super::Session;
use crate::security::Authenticator;

impl Session {
    /// Whether the caller is in by a user or an ACL that may have been removed since this node
    /// last reached the quorum, too long ago.
    pub(crate) fn has_stale_access(&self, gate: &Authenticator) -> bool {
        if !gate.is_stale() {
            return false;
        }
        let authorizer = &self.settings().security.authorizer;
        self.stored_user(gate).is_some()
            || authorizer
                .as_ref()
                .is_some_and(|it| !it.super_users.contains(&*self.principal.borrow()))
    }

    /// Waits until the caller's user is deleted, or its credential for `hash` if it logged in by one.
    pub(crate) async fn user_deleted(&self, gate: &Authenticator, hash: Option<Hash>) {
        if let Some(user) = self.stored_user(gate) {
            let mut snapshots = self.broker.proposer.snapshots();
            let deleted = snapshots.wait_for(|metadata| {
                let credentials = metadata.users().get(&user);
                credentials.is_none_or(|all| hash.is_some_and(|hash| !all.contains_key(&hash)))
            });
            if deleted.await.is_ok() {
                return;
            }
        }
        std::future::pending().await
    }

    /// The caller's name, if it has logged in with a credential from the cluster's metadata.
    fn stored_user(&self, gate: &Authenticator) -> Option<String> {
        let principal = self.principal.borrow();
        let user = principal.strip_prefix("User:")?;
        (!gate.mechanisms().is_empty() && !gate.has_account(user)).then(|| user.to_owned())
    }
}
