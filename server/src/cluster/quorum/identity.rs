//! Who a node is, and which history it shares. Raft is safe only among nodes that agree on both.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rand::Rng;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::types::LogId;

/// A node with one data directory. Once wiped, it has forgotten its votes, and is someone else.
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

/// One history of metadata.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cluster {
    pub(super) id: String,
    /// The latest forced recovery. Each starts a history that the former voters have no say in.
    pub(super) recovery: Option<Recovery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Recovery {
    /// How many there have been.
    pub(super) count: u32,
    pub(super) survivor: Identity,
    /// The last entry taken over from the history before.
    pub(super) fork: LogId,
}

impl Cluster {
    /// As in Kafka, an id never starts with a dash, which a command line would take for a flag.
    pub(super) fn random(rng: &mut impl Rng) -> Self {
        loop {
            let id = URL_SAFE_NO_PAD.encode(rng.random::<[u8; 16]>());
            if !id.starts_with('-') {
                return Self { id, recovery: None };
            }
        }
    }

    pub(super) fn recoveries(&self) -> u32 {
        self.recovery.map_or(0, |recovery| recovery.count)
    }
}
