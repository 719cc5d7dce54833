//! Checks with the quorum before an answer that metadata which is out of date could make wrong.
//!
//! A leader that is cut off does not know that it has been replaced. To it, a client that has been
//! served by the new leader skips sequence numbers, or reads past the end. Producers give up on
//! such an answer, and consumers reset their position, so only a leader beyond doubt may give it.

use flushline_engine::Error;

use super::Session;
use crate::api_error::ApiError;
use crate::cluster::controller::{CALL_TIME_MAX, DOUBT_TIME_MAX};
use crate::cluster::metadata::Elections;
use crate::rules::Rule;

impl Session {
    /// Every call that changes anything begins here, except those that produce or consume. `permit`
    /// checks the caller's permission, and runs only once this node has applied all that the quorum
    /// had agreed. So a permission that was revoked through another node is revoked here too.
    pub(super) async fn authorize_change<T>(
        &self,
        permit: impl FnOnce() -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let is_cluster = self.metadata().has_peers() || self.settings().cluster.voters.len() > 1;
        if is_cluster && Rule::CatchUpFirst.holds() {
            self.broker.proposer.catch_up(CALL_TIME_MAX).await?;
        }
        permit()
    }

    /// Waits until the caller should try another node, as this one is cut off from the quorum.
    pub(crate) fn dismissal(&self) -> impl Future<Output = ()> + use<> {
        self.broker.proposer.contact().dismissal()
    }

    /// Whether this node may have been replaced as a leader without hearing of it. What it took
    /// with `acks=1` would then be cut off.
    pub(super) fn is_cut_off(&self) -> bool {
        self.broker.proposer.is_cut_off()
    }

    /// To be noted before the logs are asked.
    pub(super) fn elections(&self) -> Elections {
        self.metadata().elections()
    }

    /// Whether a leader may have been elected since this node had heard of `known`.
    pub(super) async fn may_be_deposed(&self, known: Elections) -> bool {
        self.metadata().has_peers()
            && (self.broker.proposer.catch_up(DOUBT_TIME_MAX).await.is_err()
                || self.elections() != known)
    }

    /// Sends the client to look for the leader, in place of each such answer that is in doubt.
    pub(super) async fn soften<T>(&self, known: Elections, outcomes: &mut [Result<T, ApiError>]) {
        if outcomes.iter().any(is_ahead) && Box::pin(self.may_be_deposed(known)).await {
            let doubted = outcomes.iter_mut().filter(|outcome| is_ahead(outcome));
            doubted.for_each(|outcome| *outcome = Err(ApiError::NotLeader));
        }
    }
}

fn is_ahead<T>(outcome: &Result<T, ApiError>) -> bool {
    use Error::{NotInTransaction, OffsetOutOfRange, OutOfOrderSequence};
    matches!(outcome, Err(ApiError::Log(OutOfOrderSequence | NotInTransaction | OffsetOutOfRange)))
}
