//! The requests of transactions.

pub(in crate::kafka) mod admin;
pub(in crate::kafka) mod markers;
pub(in crate::kafka) mod producer;

use kafka_protocol::ResponseError as Code;

use crate::coordinator::transactions::{Outcome, TransactionError};
use crate::kafka::error_codes;

/// A client that predates `PRODUCER_FENCED` (KIP-588) gets `INVALID_PRODUCER_EPOCH` instead.
pub(super) fn code<T>(outcome: &Outcome<T>, knows_fenced: bool) -> i16 {
    let Err(error) = outcome else { return 0 };
    let code = match error {
        TransactionError::Loading => Code::CoordinatorLoadInProgress,
        TransactionError::Unavailable => Code::CoordinatorNotAvailable,
        TransactionError::NotCoordinator => Code::NotCoordinator,
        TransactionError::Denied(resource) => error_codes::of_denial(*resource),
        TransactionError::InvalidId => Code::InvalidRequest,
        TransactionError::InvalidTimeout => Code::InvalidTransactionTimeout,
        TransactionError::UnknownId => Code::TransactionalIdNotFound,
        TransactionError::UnknownProducer => Code::InvalidProducerIdMapping,
        TransactionError::Fenced if knows_fenced => Code::ProducerFenced,
        TransactionError::Fenced => Code::InvalidProducerEpoch,
        TransactionError::Ending | TransactionError::Moved(_) => Code::ConcurrentTransactions,
        TransactionError::NotOpen => Code::InvalidTxnState,
        TransactionError::UnknownPartition => Code::UnknownTopicOrPartition,
        TransactionError::InternalTopic => Code::InvalidTopicException,
        TransactionError::NotAttempted => Code::OperationNotAttempted,
        TransactionError::InvalidGroupId => Code::InvalidGroupId,
        TransactionError::TooLarge | TransactionError::Full => Code::PolicyViolation,
    };
    code.code()
}
