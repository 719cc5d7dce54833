//! openraft's types, and their conversions from and to those of `stored` and `messages`.
//!
//! No type of openraft is ever serialized, so a new version of it can change no stored or sent
//! byte.

use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderError,
    TransferLeaderRequest, VoteRequest, VoteResponse,
};
use openraft::rt::deterministic_rng::DeterministicRng;
use openraft::type_config::alias;

use super::identity::Identity;
use super::json::Json;
use super::stored::{Address, Payload};
use super::{messages, stored};

openraft::declare_raft_types!(
    pub(super) Types:
        D = Json,
        R = Json,
        NodeId = Identity,
        Node = Address,
        LeaderId = LeaderId,
        AsyncRuntime = Runtime,
);

/// Tokio, with each task's randomness drawn from a seed.
pub(super) type Runtime = DeterministicRng<openraft::TokioRuntime>;
/// Standard Raft: a term has at most one leader.
pub(super) type LeaderId = openraft::impls::leader_id_std::LeaderId<u64, Identity>;
pub(super) type LogId = openraft::LogId<openraft::vote::leader_id_std::CommittedLeaderId<u64>>;
pub(super) type Vote = openraft::Vote<LeaderId>;
pub(super) type Entry = alias::EntryOf<Types>;
pub(super) type Membership = openraft::Membership<Identity, Address>;
pub(super) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(super) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(super) type Snapshot = alias::SnapshotOf<Types, Json>;

impl From<LogId> for stored::LogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<stored::LogId> for LogId {
    fn from(id: stored::LogId) -> Self {
        Self::new_term_index(id.term, id.index)
    }
}

impl From<Vote> for stored::Vote {
    fn from(Vote { leader_id, committed }: Vote) -> Self {
        let LeaderId { term, voted_for } = leader_id;
        Self { leader_id: stored::LeaderId { term, voted_for }, committed }
    }
}

impl From<stored::Vote> for Vote {
    fn from(stored::Vote { leader_id, committed }: stored::Vote) -> Self {
        let stored::LeaderId { term, voted_for } = leader_id;
        Self { leader_id: LeaderId { term, voted_for }, committed }
    }
}

impl From<&Membership> for stored::Membership {
    fn from(membership: &Membership) -> Self {
        Self {
            voter_sets: membership.get_joint_config().clone(),
            nodes: membership.nodes().map(|(id, address)| (*id, address.clone())).collect(),
        }
    }
}

impl From<stored::Membership> for Membership {
    fn from(stored::Membership { voter_sets, nodes }: stored::Membership) -> Self {
        Self::new(voter_sets, nodes).expect("a membership is checked when it is decoded")
    }
}

impl From<&StoredMembership> for stored::StoredMembership {
    fn from(latest: &StoredMembership) -> Self {
        Self { log_id: latest.log_id().map(Into::into), membership: latest.membership().into() }
    }
}

impl From<stored::StoredMembership> for StoredMembership {
    fn from(latest: stored::StoredMembership) -> Self {
        Self::new(latest.log_id.map(Into::into), latest.membership.into())
    }
}

impl From<Entry> for stored::Entry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::NoOp,
            EntryPayload::Normal(commands) => Payload::Commands(commands),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { log_id: entry.log_id.into(), payload }
    }
}

impl From<stored::Entry> for Entry {
    fn from(entry: stored::Entry) -> Self {
        let payload = match entry.payload {
            Payload::NoOp => EntryPayload::Blank,
            Payload::Commands(commands) => EntryPayload::Normal(commands),
            Payload::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        openraft::Entry { log_id: entry.log_id.into(), payload }
    }
}

impl From<Snapshot> for stored::SnapshotFile {
    fn from(Snapshot { meta, snapshot }: Snapshot) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            membership: (&meta.last_membership).into(),
            state: snapshot,
        }
    }
}

impl From<stored::SnapshotFile> for Snapshot {
    fn from(file: stored::SnapshotFile) -> Self {
        let meta = SnapshotMeta {
            last_log_id: file.last.map(Into::into),
            last_membership: file.membership.into(),
        };
        Self { meta, snapshot: file.state }
    }
}

impl From<AppendEntriesRequest<Types>> for messages::AppendRequest {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            prev_log_id: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            leader_commit: request.leader_commit.map(Into::into),
        }
    }
}

impl From<messages::AppendRequest> for AppendEntriesRequest<Types> {
    fn from(request: messages::AppendRequest) -> Self {
        Self {
            vote: request.vote.into(),
            prev_log_id: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            leader_commit: request.leader_commit.map(Into::into),
        }
    }
}

impl From<AppendResult<Types>> for messages::AppendResponse {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(_) => Self::Success,
            // The message has no place for a hint, so the leader searches by bisection.
            Err(AppendError::Conflict { .. }) => Self::Conflict,
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }
}

impl messages::AppendResponse {
    /// Takes the request's `prev_log_id`, and the id with which the request ended. Returns `None`
    /// if the response is impossible for that request.
    pub(super) fn into_raft(
        self,
        prev: Option<LogId>,
        last: Option<LogId>,
    ) -> Option<AppendResult<Types>> {
        match self {
            Self::Success => Some(Ok(last)),
            Self::PartialSuccess(id) => {
                let id = id.map(LogId::from);
                (prev..=last).contains(&id).then_some(Ok(id))
            }
            Self::Conflict => Some(Err(AppendError::Conflict { log_id: prev?, hint: None })),
            Self::HigherVote(vote) => Some(Err(AppendError::HigherVote(vote.into()))),
        }
    }
}

impl From<VoteRequest<Types>> for messages::VoteRequest {
    fn from(request: VoteRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            last_log_id: request.last_log_id.map(Into::into),
            leadership_transfer: request.leadership_transfer_from.is_some(),
        }
    }
}

impl messages::VoteRequest {
    /// openraft wants to know which leader has given up its lease, and the message says only that
    /// one has. It is taken to be the leader of `own_vote`, the vote of the receiving node.
    pub(super) fn into_raft(self, own_vote: Option<stored::Vote>) -> VoteRequest<Types> {
        let transfer_from = own_vote.filter(|_| self.leadership_transfer);
        VoteRequest {
            vote: self.vote.into(),
            last_log_id: self.last_log_id.map(Into::into),
            leadership_transfer_from: transfer_from.map(Into::into),
        }
    }
}

impl From<VoteResponse<Types>> for messages::VoteResponse {
    fn from(response: VoteResponse<Types>) -> Self {
        Self {
            vote: response.vote.into(),
            vote_granted: response.vote_granted,
            last_log_id: response.last_log_id.map(Into::into),
        }
    }
}

impl From<messages::VoteResponse> for VoteResponse<Types> {
    fn from(response: messages::VoteResponse) -> Self {
        Self {
            vote: response.vote.into(),
            vote_granted: response.vote_granted,
            last_log_id: response.last_log_id.map(Into::into),
        }
    }
}

impl From<SnapshotResponse<Types>> for messages::InstallResponse {
    fn from(response: SnapshotResponse<Types>) -> Self {
        Self { vote: response.vote.into() }
    }
}

impl From<messages::InstallResponse> for SnapshotResponse<Types> {
    fn from(response: messages::InstallResponse) -> Self {
        Self { vote: response.vote.into() }
    }
}

impl From<TransferLeaderRequest<Types>> for messages::TransferRequest {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        Self {
            from_leader: (*request.from_leader()).into(),
            to_node_id: *request.to_node_id(),
            last_log_id: request.last_log_id().copied().map(Into::into),
        }
    }
}

impl From<messages::TransferRequest> for TransferLeaderRequest<Types> {
    fn from(request: messages::TransferRequest) -> Self {
        let last_log_id = request.last_log_id.map(Into::into);
        Self::new(request.from_leader.into(), request.to_node_id, last_log_id)
    }
}

impl From<TransferLeaderError<Types>> for messages::TransferError {
    fn from(error: TransferLeaderError<Types>) -> Self {
        match error {
            TransferLeaderError::VoteChanged { expected, actual } => {
                Self::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            TransferLeaderError::LogNotFlushed { expected, actual } => Self::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            },
        }
    }
}

impl From<messages::TransferError> for TransferLeaderError<Types> {
    fn from(error: messages::TransferError) -> Self {
        match error {
            messages::TransferError::VoteChanged { expected, actual } => {
                Self::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            messages::TransferError::LogNotFlushed { expected, actual } => Self::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            },
        }
    }
}
