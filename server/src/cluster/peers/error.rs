//! The ways in which a call to another node fails.

/// Why a call has no response. The variant tells whether the call may have arrived.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unreachable {
    /// The connection was refused, so the call did not arrive and no node listens there.
    #[error("{0}")]
    Refused(String),
    /// Any other failure before the call was sent, or a call that another cluster's node refuses.
    #[error("{0}")]
    NotSent(String),
    /// The call may or may not have arrived.
    #[error("{0}")]
    Lost(String),
    /// A message arrived, but cannot be used: it does not decode, lacks the cluster id, or names an
    /// unknown service or upload.
    #[error("cannot read another node's message: {0}")]
    Garbled(String),
}
