//! The requests and responses between members of the quorum.
//!
//! They travel as postcard, which stores positions: never reorder fields or variants. Each reply is
//! a `Result<T, String>`, where `T` is the response that the request's variant names.

use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::stored::{Address, Cluster, Entry, LogId, SnapshotFile, Vote};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// For whichever node is at the address. The response is a [`HelloResponse`].
    Hello,
    /// Names its recipient and cluster, so that a node at a reused address does not answer it.
    Call { to: Identity, cluster: Cluster, call: Box<Call> },
    /// Begins or continues an upload with the message's records. The response is its [`UploadId`].
    Piece(Option<UploadId>),
    /// Stands for the request that was uploaded under this id.
    Uploaded(UploadId),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// The response is an [`AppendResponse`].
    Append(AppendRequest),
    /// The response is a [`VoteResponse`].
    PreVote(VoteRequest),
    /// The response is a [`VoteResponse`].
    Vote(VoteRequest),
    /// Raft's InstallSnapshot, with the leader's vote. The response is an [`InstallResponse`].
    Install(Vote, SnapshotFile),
    /// The response is a [`TransferResponse`].
    Transfer(TransferRequest),
    /// Asks the leader to add an observer, or to update a member's address. The response is `()`.
    Join(Identity, Address),
    /// The response is `()`.
    Ping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct UploadId(pub(super) u64);

#[derive(Serialize, Deserialize)]
pub(super) struct HelloResponse {
    pub(super) identity: Identity,
    /// `None` if the node is fresh.
    pub(super) cluster: Option<Cluster>,
    /// The node ids in its `controller.quorum.voters`.
    pub(super) listed: Vec<i32>,
    pub(super) term: u64,
    pub(super) leader: Option<(Identity, Address)>,
}

/// Raft's AppendEntries. Without entries it is a heartbeat.
#[derive(Serialize, Deserialize)]
pub(super) struct AppendRequest {
    pub(super) vote: Vote,
    pub(super) prev_log_id: Option<LogId>,
    pub(super) entries: Vec<Entry>,
    pub(super) leader_commit: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum AppendResponse {
    /// The follower has every entry of the request on its disk.
    Success,
    /// The follower has the entries up to this one. Flushline never sends this, but postcard
    /// encodes variants by position, so it has to stay.
    PartialSuccess(Option<LogId>),
    /// The follower's log does not contain `prev_log_id`.
    Conflict,
    HigherVote(Vote),
}

/// Raft's RequestVote.
#[derive(Serialize, Deserialize)]
pub(super) struct VoteRequest {
    pub(super) vote: Vote,
    pub(super) last_log_id: Option<LogId>,
    /// The leader has asked the candidate to take over, so voters disregard that leader's lease.
    pub(super) leadership_transfer: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct VoteResponse {
    pub(super) vote: Vote,
    pub(super) vote_granted: bool,
    pub(super) last_log_id: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct InstallResponse {
    pub(super) vote: Vote,
}

/// Raft's TimeoutNow. It goes to every voter, so that each one gives up the leader's lease.
#[derive(Serialize, Deserialize)]
pub(super) struct TransferRequest {
    pub(super) from_leader: Vote,
    pub(super) to_node_id: Identity,
    pub(super) last_log_id: Option<LogId>,
}

pub(super) type TransferResponse = Result<(), TransferError>;

#[derive(Serialize, Deserialize)]
pub(super) enum TransferError {
    VoteChanged { expected: Vote, actual: Vote },
    LogNotFlushed { expected: Option<LogId>, actual: Option<LogId> },
}
