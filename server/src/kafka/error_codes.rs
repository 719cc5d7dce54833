//! Kafka's error code for each [`ApiError`]. The code decides whether a client retries.

use flushline_engine::Error;
use flushline_records::batch::BatchError;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use crate::api_error::{ApiError, Resource};

pub(super) fn of(error: &ApiError) -> i16 {
    let code = match error {
        ApiError::UnknownPartition => Code::UnknownTopicOrPartition,
        ApiError::UnknownTopicId => Code::UnknownTopicId,
        ApiError::InternalTopic => Code::InvalidTopicException,
        ApiError::DeletionDisabled => Code::TopicDeletionDisabled,
        ApiError::DeletePolicyMissing | ApiError::Limit(_) => Code::PolicyViolation,
        ApiError::Denied(resource, _) => of_denial(*resource),
        ApiError::NoAuthorizer => Code::SecurityDisabled,
        ApiError::UnknownCredential => Code::ResourceNotFound,
        ApiError::InvalidCredential(_) => Code::UnacceptableCredential,
        ApiError::UnknownMechanism => Code::UnsupportedSaslMechanism,
        ApiError::Forwarded { .. } => Code::UnknownServerError,
        ApiError::Repeated(_) | ApiError::Outdated => Code::InvalidRequest,
        ApiError::KeylessRecords(_) => Code::InvalidRecord,
        ApiError::InvalidTimestamp { .. } => Code::InvalidTimestamp,
        ApiError::TopicExists => Code::TopicAlreadyExists,
        ApiError::InvalidTopicName => Code::InvalidTopicException,
        ApiError::InvalidPartitions(_) => Code::InvalidPartitions,
        ApiError::InvalidReplicationFactor(_) => Code::InvalidReplicationFactor,
        ApiError::InvalidAssignment(_) => Code::InvalidReplicaAssignment,
        ApiError::InvalidSetting(_) => Code::InvalidConfig,
        ApiError::InvalidRequest(_) => Code::InvalidRequest,
        ApiError::Unsupported(_) => Code::UnsupportedVersion,
        ApiError::NotAborted(_) => Code::InvalidTxnState,
        ApiError::StaleAbort => Code::TransactionCoordinatorFenced,
        ApiError::AbortTimedOut => Code::RequestTimedOut,
        ApiError::InvalidAcks | ApiError::TransactionNeedsAllAcks => Code::InvalidRequiredAcks,
        ApiError::BatchTooLarge { .. } => Code::MessageTooLarge,
        ApiError::FencedEpoch => Code::FencedLeaderEpoch,
        ApiError::UnknownEpoch => Code::UnknownLeaderEpoch,
        // As on Kafka: every client retries this code without aborting its transaction.
        ApiError::TransactionUnverified => Code::NotEnoughReplicas,
        ApiError::Stopping | ApiError::NotLeader => Code::NotLeaderOrFollower,
        ApiError::NoLeader => Code::LeaderNotAvailable,
        ApiError::EndUnknown => Code::OffsetNotAvailable,
        ApiError::TooFewReplicas => Code::NotEnoughReplicas,
        ApiError::TooFewReplicasAfterAppend => Code::NotEnoughReplicasAfterAppend,
        ApiError::ReplicationTimedOut | ApiError::SyncTimedOut | ApiError::NoQuorum => {
            Code::RequestTimedOut
        }
        ApiError::NoReassignment => Code::NoReassignmentInProgress,
        ApiError::ElectionNotNeeded => Code::ElectionNotNeeded,
        ApiError::PreferredUnavailable => Code::PreferredLeaderNotAvailable,
        ApiError::NoCandidate => Code::EligibleLeadersNotAvailable,
        ApiError::HandOverTimedOut | ApiError::NoController => Code::RequestTimedOut,
        ApiError::UnknownBroker(_) => Code::BrokerIdNotRegistered,
        ApiError::Conflict(_) => Code::InvalidRequest,
        ApiError::Batch(error) => match error {
            BatchError::Corrupt(_) => Code::CorruptMessage,
            BatchError::UnsupportedCodec(_) => Code::UnsupportedCompressionType,
            BatchError::TooLarge { .. } => Code::MessageTooLarge,
            _ => Code::InvalidRecord,
        },
        ApiError::Log(error) => match error {
            Error::UnknownLog | Error::Closed | Error::UnconfirmedSequence => {
                Code::NotLeaderOrFollower
            }
            Error::OffsetOutOfRange => Code::OffsetOutOfRange,
            Error::BatchTooLarge => Code::MessageTooLarge,
            Error::OutOfOrderSequence => Code::OutOfOrderSequenceNumber,
            Error::StaleProducerEpoch => Code::InvalidProducerEpoch,
            Error::NotInTransaction => Code::InvalidTxnState,
            Error::TooManyAborted | Error::TooManyProducers => Code::PolicyViolation,
            _ => Code::KafkaStorageError,
        },
    };
    code.code()
}

pub(super) fn of_denial(resource: Resource) -> Code {
    match resource {
        Resource::Topic => Code::TopicAuthorizationFailed,
        Resource::Group => Code::GroupAuthorizationFailed,
        Resource::Cluster => Code::ClusterAuthorizationFailed,
        Resource::TransactionalId => Code::TransactionalIdAuthorizationFailed,
    }
}

/// The error code and message of a response.
pub(super) fn of_outcome<T>(outcome: &Result<T, ApiError>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(_) => (0, None),
        Err(error) => (of(error), Some(StrBytes::from_string(error.to_string()))),
    }
}

/// A client that predates `KAFKA_STORAGE_ERROR` would give up on that code, so it gets one that it
/// retries, as on Kafka.
pub(super) fn for_client(error: &ApiError, knows_storage_error: bool) -> i16 {
    match of(error) {
        code if code == Code::KafkaStorageError.code() && !knows_storage_error => {
            Code::NotLeaderOrFollower.code()
        }
        code => code,
    }
}
