//! A member's identity: its node id and the id of its data directory, as in KIP-853.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A node whose disk was wiped has forgotten its votes. It gets a new directory id, and so counts
/// as a different member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")] // So that it can be a key in JSON.
pub(crate) struct Identity {
    pub(crate) node: i32,
    pub(crate) directory: Uuid,
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.node, self.directory)
    }
}

impl From<Identity> for String {
    fn from(identity: Identity) -> Self {
        identity.to_string()
    }
}

impl TryFrom<String> for Identity {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = |(node, directory): (&str, &str)| {
            Some(Self { node: node.parse().ok()?, directory: directory.parse().ok()? })
        };
        text.split_once('/').and_then(parse).ok_or("an identity is NODE/UUID")
    }
}
