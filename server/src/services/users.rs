//! Logging in, and the calls that manage users' credentials.

use std::collections::BTreeMap;
use std::sync::Arc;

use flushline_wire::sasl::scram::{Credential, Hash, ITERATIONS};
use futures::future::join_all;

use super::{Session, check_count};
use crate::api_error::ApiError;
use crate::cluster::metadata::{AccessChange, Action, Metadata};
use crate::security::{Authenticator, Verdict};

const NAME_BYTES_MAX: usize = 256;
const SALT_BYTES_MAX: usize = 256;

/// Sets or removes one credential.
pub(crate) struct CredentialChange<'a> {
    pub(crate) hash: Option<Hash>,
    pub(crate) new: Option<Salted<'a>>,
}

/// A password as its owner has salted it.
pub(crate) struct Salted<'a> {
    pub(crate) password: &'a [u8],
    pub(crate) salt: &'a [u8],
    pub(crate) iterations: i32,
}

impl Session {
    /// Makes the caller `user`, if the password is right.
    pub(crate) async fn log_in(
        &self,
        gate: &Authenticator,
        user: &str,
        password: &[u8],
    ) -> Verdict {
        let verdict = gate.check(self.metadata_for(gate, user).await.users(), user, password).await;
        match verdict {
            Verdict::Right => self.identify(user),
            Verdict::Wrong => self.fail_login().await,
            Verdict::Busy => {}
        }
        verdict
    }

    /// What a SCRAM proof of `user` is to be held against.
    pub(crate) async fn credential(
        &self,
        gate: &Authenticator,
        user: &str,
        hash: Hash,
    ) -> Credential {
        gate.credential(self.metadata_for(gate, user).await.users(), user, hash)
    }

    pub(crate) async fn fail_login(&self) {
        self.metrics().failed_logins_total.increment(1);
        tokio::time::sleep(self.settings().security.failure_delay).await;
    }

    /// Other nodes log in before this one has joined them; stored users wait for that.
    async fn metadata_for(&self, gate: &Authenticator, user: &str) -> Arc<Metadata> {
        if !gate.has_account(user) {
            self.ready().await;
        }
        self.metadata()
    }

    /// The metadata, for a caller that may see who has which kind of credential.
    pub(crate) fn with_users(&self) -> Result<Arc<Metadata>, ApiError> {
        self.permit_on_cluster(Action::Describe).map(|()| self.metadata())
    }

    /// Each user's outcome, in order. A user's changes happen together, or not at all.
    pub(crate) async fn change_users(
        &self,
        users: &BTreeMap<&str, Vec<CredentialChange<'_>>>,
    ) -> Vec<Result<(), ApiError>> {
        let permit = || self.permit_on_cluster(Action::Alter).and(check_count(users.len()));
        let ready = self.authorize_change(permit).await;
        let change = async |(&user, changes): (&&str, &Vec<CredentialChange>)| {
            ready.clone()?;
            if self.settings().has_account(user) {
                return Err(ApiError::InvalidCredential(
                    "this account is in the brokers' sasl.jaas.config; change it there, and \
                     restart them one at a time",
                ));
            }
            self.change_access(plan(&self.metadata(), user, changes)?).await?;
            let (principal, peer) = (self.principal.borrow(), self.caller.peer);
            tracing::info!("changed the credentials of {user:?} for {principal:?} at {peer}");
            Ok(())
        };
        join_all(users.iter().map(change)).await
    }
}

fn plan(
    metadata: &Metadata,
    user: &str,
    changes: &[CredentialChange],
) -> Result<AccessChange, ApiError> {
    if !(1..=NAME_BYTES_MAX).contains(&user.len()) || ["*", "ANONYMOUS"].contains(&user) {
        return Err(ApiError::InvalidCredential(
            "a name is 1 to 256 bytes, and not * or ANONYMOUS",
        ));
    }
    let mut planned = BTreeMap::new();
    for CredentialChange { hash, new } in changes {
        let hash = hash.ok_or(ApiError::UnknownMechanism)?;
        let new = new.as_ref().map(|salted| salted.credential(hash)).transpose()?;
        if new.is_none() && metadata.users().get(user).is_none_or(|it| !it.contains_key(&hash)) {
            return Err(ApiError::UnknownCredential);
        }
        if planned.insert(hash, new).is_some() {
            return Err(ApiError::Repeated("a mechanism of this user".into()));
        }
    }
    Ok(AccessChange::ChangeUser(user.into(), planned))
}

impl Salted<'_> {
    fn credential(&self, hash: Hash) -> Result<Credential, ApiError> {
        let iterations = self.iterations.cast_unsigned();
        Err(ApiError::InvalidCredential(if !ITERATIONS.contains(&iterations) {
            "use 4096 to 16384 iterations"
        } else if !(1..=SALT_BYTES_MAX).contains(&self.salt.len()) {
            "a salt is 1 to 256 bytes long"
        } else if self.password.len() != hash.output_bytes() {
            "the salted password is not as long as the mechanism's hash"
        } else {
            return Ok(Credential::new(hash, self.password, self.salt.into(), iterations));
        }))
    }
}
