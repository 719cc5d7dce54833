//! Proposes one change of the metadata for a client.

use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Applied, Command};

/// Fails with `NoQuorum` if this node disconnects its clients meanwhile, so that the client learns
/// the cause before its connection closes.
pub(in crate::services) async fn propose(
    proposer: &Proposer,
    command: Command,
) -> Result<Applied, ApiError> {
    proposer
        .isolation()
        .unless_disconnected(proposer.propose_one(command), ApiError::NoQuorum)
        .await
}
