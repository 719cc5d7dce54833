//! The identity against which ACLs are checked.

use std::fmt;

use crate::security::ANONYMOUS;

const USER_PREFIX: &str = "User:";

/// `User:NAME`.
pub(crate) struct Principal(Box<str>);

impl Principal {
    pub(crate) fn anonymous() -> Self {
        Self(ANONYMOUS.into())
    }

    /// For a user who has proved the name, by a login or a certificate.
    pub(crate) fn user(name: &str) -> Self {
        Self([USER_PREFIX, name].concat().into())
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn user_name(&self) -> &str {
        &self.0[USER_PREFIX.len()..]
    }
}

/// Quoted and escaped, since the client chose the name and it goes into the log.
impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
