//! Describes and changes users' SCRAM credentials (KIP-554).

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use flushline_wire::sasl::scram::{Credential, Hash, ITERATIONS};
use futures::future::join_all;

use super::access_change::AccessProposer;
use super::limits::check_count;
use crate::api_error::ApiError;
use crate::cluster::metadata::{AccessChange, Action, Metadata};
use crate::config::Settings;
use crate::services::authorizer::Authorizer;
use crate::services::common::Common;
use crate::services::metadata_cache::MetadataCache;
use crate::services::request::Request;

const NAME_BYTES_MAX: usize = 256;
const SALT_BYTES_MAX: usize = 256;

/// Sets or removes one credential.
pub(crate) struct CredentialChange<'a> {
    /// `None` if the request names an unknown mechanism.
    pub(crate) hash: Option<Hash>,
    /// `None` removes the credential.
    pub(crate) new: Option<SaltedPassword<'a>>,
}

/// A password as the client has salted it.
pub(crate) struct SaltedPassword<'a> {
    pub(crate) password: &'a [u8],
    pub(crate) salt: &'a [u8],
    pub(crate) iterations: i32,
}

pub(crate) struct UserService {
    settings: Arc<Settings>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    changes: AccessProposer,
}

impl UserService {
    pub(in crate::services) fn new(common: &Common) -> Self {
        Self {
            settings: common.settings.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            changes: AccessProposer::new(common),
        }
    }

    /// A snapshot from which to list users, for a client that may see who has which credentials.
    pub(crate) fn describe(&self, request: &Request<'_>) -> Result<Arc<Metadata>, ApiError> {
        self.authorizer.authorize_cluster(request, Action::Describe)?;
        Ok(self.metadata.current())
    }

    /// Each user's outcome, in order. A user's changes happen together, or not at all.
    pub(crate) async fn alter(
        &self,
        request: &Request<'_>,
        users: &BTreeMap<&str, Vec<CredentialChange<'_>>>,
    ) -> Vec<Result<(), ApiError>> {
        let authorize = || {
            self.authorizer.authorize_cluster(request, Action::Alter).and(check_count(users.len()))
        };
        let authorized = self.authorizer.authorize_change(authorize).await;
        let change = async |(&user, changes): (&&str, &Vec<CredentialChange>)| {
            authorized.clone()?;
            if self.settings.has_account(user) {
                return Err(ApiError::InvalidCredential(
                    "this account is in the brokers' sasl.jaas.config; change it there, and \
                     restart them one at a time",
                ));
            }
            self.changes.propose(request, plan(&self.metadata.current(), user, changes)?).await?;
            let (principal, client) = (request.principal, request.client_address());
            tracing::info!("changed the credentials of {user:?} for {principal:?} at {client}");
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

impl SaltedPassword<'_> {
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
