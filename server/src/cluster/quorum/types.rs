//! The types that openraft works with. Commands, outcomes and states pass through it as JSON.

use std::fmt;
use std::rc::Rc;

use openraft::rt::deterministic_rng::DeterministicRng;
use openraft::type_config::alias;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::Identity;
use crate::config::ListenerRole;

openraft::declare_raft_types!(
    pub(super) Types:
        D = Json,
        R = Json,
        NodeId = Identity,
        Node = Address,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, Identity>,
        AsyncRuntime = Runtime,
);

/// Tokio, with each task's randomness drawn from a seed.
pub(super) type Runtime = DeterministicRng<openraft::TokioRuntime>;
pub(super) type Address = Option<(ListenerRole, String)>;
pub(super) type LogId = alias::LogIdOf<Types>;
pub(super) type Vote = alias::VoteOf<Types>;
pub(super) type Entry = alias::EntryOf<Types>;
pub(super) type Membership = openraft::Membership<Identity, Address>;
pub(super) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(super) type Snapshot = alias::SnapshotOf<Types, Json>;

/// A value that is encoded once. It stands as itself inside JSON, and as a string in a message.
#[derive(Clone)]
pub(super) struct Json(Rc<RawValue>);

impl Json {
    pub(super) fn of(value: &impl Serialize) -> Self {
        let json = serde_json::value::to_raw_value(value);
        Self(json.expect("the keys of stored maps are strings or numbers").into())
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.0.get())
    }

    pub(super) fn len(&self) -> usize {
        self.0.get().len()
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match out.is_human_readable() {
            true => self.0.serialize(out),
            false => self.0.get().serialize(out),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = match input.is_human_readable() {
            true => Box::deserialize(input)?,
            false => {
                RawValue::from_string(String::deserialize(input)?).map_err(D::Error::custom)?
            }
        };
        Ok(Self(json.into()))
    }
}

impl fmt::Display for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} bytes of JSON", self.len())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// About how many bytes an entry takes, in a file or a message.
pub(super) fn weight(entry: &Entry) -> usize {
    const FRAMING: usize = 64;
    const MEMBER: usize = 128;
    FRAMING
        + match &entry.payload {
            openraft::EntryPayload::Blank => 0,
            openraft::EntryPayload::Normal(commands) => commands.len(),
            openraft::EntryPayload::Membership(members) => MEMBER * members.nodes().count(),
        }
}
