//! The state of one core's replication: what it fetches, who fetches from it, and what it proposes.
//!
//! The replica manager writes here in the same step in which it changes a replica's role, and the
//! loops in `replication` are woken to act on it. So the manager never calls those loops.

mod catch_up;
mod fetch_session_cache;
mod fetcher_assignments;
mod isr_proposals;

pub(super) use catch_up::PORTION_PARTITIONS_MAX;
use fetch_session_cache::FetchSessionCache;
pub(super) use fetch_session_cache::{FollowerSession, SessionId};
pub(super) use fetcher_assignments::Assignment;
use fetcher_assignments::FetcherAssignments;
use isr_proposals::IsrProposals;

#[derive(Default)]
pub(super) struct ReplicationState {
    pub(super) fetchers: FetcherAssignments,
    pub(super) sessions: FetchSessionCache,
    pub(super) proposals: IsrProposals,
}
