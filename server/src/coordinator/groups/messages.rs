//! The requests and responses of the group coordinator, independent of protocol versions.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::{MemberMetadata, Name};

/// The member that a request claims to come from. A caller outside the group gives an empty member
/// id and generation -1.
#[derive(Clone, Debug)]
pub(crate) struct MemberIdentity {
    pub(crate) member: Name,
    /// `group.instance.id`
    pub(crate) instance: Option<Name>,
    pub(crate) generation: i32,
}

#[derive(Clone, Debug)]
pub(crate) struct JoinRequest {
    /// Empty for a new member.
    pub(crate) member: Name,
    pub(crate) protocol_type: Name,
    pub(crate) profile: MemberMetadata,
    /// Makes a new member's id unique.
    pub(crate) nonce: Uuid,
    /// Whether the client handles `MEMBER_ID_REQUIRED` (KIP-394). Such a client gets its id before
    /// it joins, so a retried join adds no second member.
    pub(crate) supports_member_id_required: bool,
    /// Whether the client handles `SkipAssignment` (KIP-814), and so can lead a generation whose
    /// assignment is already made.
    pub(crate) can_skip_assignment: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct JoinResponse {
    pub(crate) member: Name,
    pub(crate) generation: i32,
    pub(crate) protocol_type: Name,
    pub(crate) protocol: Name,
    pub(crate) leader: Name,
    pub(crate) skip_assignment: bool,
    /// Empty except in the response to the leader.
    pub(crate) members: Vec<DescribedMember>,
}

#[derive(Debug)]
pub(crate) struct SyncRequest {
    pub(crate) claim: MemberIdentity,
    pub(crate) protocol_type: Option<Name>,
    pub(crate) protocol: Option<Name>,
    /// Ignored except in the leader's request.
    pub(crate) assignments: BTreeMap<Name, Bytes>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SyncResponse {
    pub(crate) protocol_type: Name,
    pub(crate) protocol: Name,
    pub(crate) assignment: Bytes,
}

/// Kafka's `Empty`, `PreparingRebalance`, `CompletingRebalance` and `Stable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

#[derive(Debug)]
pub(crate) struct GroupListing {
    pub(crate) group: Name,
    pub(crate) state: State,
    pub(crate) protocol_type: Name,
}

/// `protocol` and the members' `metadata` are empty unless the group is stable.
#[derive(Debug)]
pub(crate) struct GroupDescription {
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
