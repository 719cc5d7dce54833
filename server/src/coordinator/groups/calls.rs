//! What members and operators ask of a group, and what they are told.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::{Name, Profile};

/// Who a caller says it is. Somebody outside the group has no id and generation -1.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) member: Name,
    pub(crate) instance: Option<Name>,
    pub(crate) generation: i32,
}

#[derive(Clone, Debug)]
pub(crate) struct Join {
    /// Empty for a newcomer.
    pub(crate) member: Name,
    pub(crate) protocol_type: Name,
    pub(crate) profile: Profile,
    /// Makes a newcomer's id unique.
    pub(crate) nonce: Uuid,
    /// Whether the client can be given its id first, so that its retries leave no ghosts behind.
    pub(crate) takes_invitation: bool,
    /// Whether the client can lead a generation that has its assignments already.
    pub(crate) can_skip_assignment: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Joined {
    pub(crate) member: Name,
    pub(crate) generation: i32,
    pub(crate) protocol_type: Name,
    pub(crate) protocol: Name,
    pub(crate) leader: Name,
    pub(crate) skip_assignment: bool,
    /// For the leader alone.
    pub(crate) members: Vec<DescribedMember>,
}

#[derive(Debug)]
pub(crate) struct SyncUp {
    pub(crate) claim: Claim,
    pub(crate) protocol_type: Option<Name>,
    pub(crate) protocol: Option<Name>,
    /// From the leader alone.
    pub(crate) assignments: BTreeMap<Name, Bytes>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Assigned {
    pub(crate) protocol_type: Name,
    pub(crate) protocol: Name,
    pub(crate) assignment: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Empty,
    Joining,
    Assigning,
    Stable,
}

#[derive(Debug)]
pub(crate) struct Listed {
    pub(crate) group: Name,
    pub(crate) state: State,
    pub(crate) protocol_type: Name,
}

/// Protocol and metadata are empty unless the group is stable.
#[derive(Debug)]
pub(crate) struct Described {
    pub(crate) state: State,
    pub(crate) protocol_type: Name,
    pub(crate) protocol: Name,
    pub(crate) members: Vec<DescribedMember>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct DescribedMember {
    pub(crate) id: Name,
    pub(crate) instance: Option<Name>,
    pub(crate) client_id: Name,
    pub(crate) host: Name,
    pub(crate) metadata: Bytes,
    pub(crate) assignment: Bytes,
}
