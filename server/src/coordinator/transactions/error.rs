//! The errors of the transaction coordinator. `kafka/handlers/transactions/` maps them to error
//! codes.

use serde::{Deserialize, Serialize};

use super::messages::TransactionProgress;
use crate::api_error::Resource;
use crate::coordinator::runtime::{CoordinatorError, NAME_BYTES_MAX};

pub(crate) type Outcome<T> = Result<T, TransactionError>;

/// Nodes exchange these by variant index, so add a new one at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum TransactionError {
    #[error("the transaction's state is still being loaded")]
    Loading,
    #[error("the transaction's log cannot be used now; the broker's log has the cause")]
    Unavailable,
    #[error("another broker coordinates this transactional.id")]
    NotCoordinator,
    #[error("a transactional.id is 1 to {NAME_BYTES_MAX} bytes long")]
    InvalidId,
    #[error("transaction.timeout.ms is not from 1 to the broker's transaction.max.timeout.ms")]
    InvalidTimeout,
    #[error("there is no such transactional.id")]
    UnknownId,
    #[error("the transactional.id has expired, or belongs to another producer id")]
    UnknownProducer,
    #[error("the transaction has timed out, or a newer producer has this transactional.id")]
    Fenced,
    #[error("the last transaction is still being ended")]
    Ending,
    #[error("no transaction is open, or it ended the other way")]
    NotOpen,
    #[error("there is no such topic or partition")]
    UnknownPartition,
    #[error("the topic is the broker's own; clients may only read it")]
    InternalTopic,
    #[error("another partition of the request was refused")]
    NotAttempted,
    #[error("a group's id is empty or too long")]
    InvalidGroupId,
    #[error("the transaction has more partitions than one batch of the log can name")]
    TooLarge,
    #[error(
        "a limit is reached; raise transaction.memory.max.bytes, or lower \
         transactional.id.expiration.ms"
    )]
    Full,
    #[error("the ACLs do not allow this")]
    Denied(Resource),
    #[error("the producer has moved on since the partition was looked at")]
    Moved(TransactionProgress),
}

impl TransactionError {
    /// Whether the call did not reach a working coordinator, so that a retry may succeed.
    pub(crate) fn is_retriable(self) -> bool {
        matches!(self, Self::Loading | Self::Unavailable | Self::NotCoordinator)
    }
}

impl From<CoordinatorError> for TransactionError {
    fn from(error: CoordinatorError) -> Self {
        match error {
            CoordinatorError::Loading => Self::Loading,
            CoordinatorError::Unavailable => Self::Unavailable,
            CoordinatorError::NotCoordinator => Self::NotCoordinator,
            CoordinatorError::TransactionEnded => Self::NotOpen,
            CoordinatorError::Fenced => Self::Fenced,
        }
    }
}
