//! Confirms with the quorum that this node still leads, before it gives an error that only the
//! true leader may give.
//!
//! A leader that is cut off does not know that it has been replaced. A client that has been served
//! by the new leader then seems to skip sequence numbers, or to read past the end of the log.
//! Producers treat the first error as fatal, and consumers reset their position on the second. So
//! unless the quorum confirms that there was no election, the client gets `NotLeader` instead.

use std::rc::Rc;

use flushline_engine::Error;

use super::metadata_cache::MetadataCache;
use crate::api_error::ApiError;
use crate::cluster::controller::LEADER_CHECK_TIME_MAX;
use crate::cluster::metadata::Elections;

pub(super) struct LeaderCheck {
    metadata: Rc<MetadataCache>,
}

impl LeaderCheck {
    pub(super) fn new(metadata: &Rc<MetadataCache>) -> Self {
        Self { metadata: metadata.clone() }
    }

    /// Whether any leader may have been elected since `known`, which the caller must have taken
    /// from the metadata before it asked the logs.
    pub(super) async fn may_be_deposed(&self, known: Elections) -> bool {
        self.metadata.current().has_peers()
            && (self.metadata.catch_up(LEADER_CHECK_TIME_MAX).await.is_err()
                || self.metadata.current().elections() != known)
    }

    /// If this node may be deposed, turns each error that needs a true leader into `NotLeader`.
    pub(super) async fn confirm_errors<T>(
        &self,
        known: Elections,
        outcomes: &mut [Result<T, ApiError>],
    ) {
        // Boxed, so that the futures of produce and fetch do not carry this rare step.
        if outcomes.iter().any(needs_true_leader) && Box::pin(self.may_be_deposed(known)).await {
            for outcome in outcomes.iter_mut().filter(|outcome| needs_true_leader(outcome)) {
                *outcome = Err(ApiError::NotLeader);
            }
        }
    }
}

fn needs_true_leader<T>(outcome: &Result<T, ApiError>) -> bool {
    use Error::{NotInTransaction, OffsetOutOfRange, OutOfOrderSequence};
    matches!(outcome, Err(ApiError::Log(OutOfOrderSequence | NotInTransaction | OffsetOutOfRange)))
}
