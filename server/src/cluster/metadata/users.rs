//! The SCRAM users (KIP-554). Only salted credentials are stored, never a password.

use std::collections::BTreeMap;
use std::sync::Arc;

use flushline_wire::sasl::scram::{Credential, Hash};
use serde::{Deserialize, Serialize};

pub(super) const USERS_MAX: usize = 10_000;

/// A user's credentials, of which there is at least one.
pub(crate) type Credentials = BTreeMap<Hash, Credential>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Users(BTreeMap<Arc<str>, Arc<Credentials>>);

impl Users {
    pub(crate) fn get(&self, user: &str) -> Option<&Arc<Credentials>> {
        self.0.get(user)
    }

    pub(crate) fn names(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.0.keys()
    }

    /// Sets or removes credentials. Removing the last credential removes the user.
    pub(super) fn change(&mut self, user: Arc<str>, changes: BTreeMap<Hash, Option<Credential>>) {
        let mut credentials = Arc::unwrap_or_clone(self.0.remove(&user).unwrap_or_default());
        credentials.retain(|hash, _| !changes.contains_key(hash));
        credentials.extend(changes.into_iter().filter_map(|(hash, new)| Some((hash, new?))));
        if !credentials.is_empty() {
            self.0.insert(user, Arc::new(credentials));
        }
    }
}
