//! Kafka's error code for each refusal. The code decides whether a client retries.

use flushline_engine::Error;
use flushline_engine::batch::BatchError;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use crate::metadata::Resource;
use crate::refusal::Refusal;

pub(super) fn of(refusal: &Refusal) -> i16 {
    let code = match refusal {
        Refusal::UnknownPartition => Code::UnknownTopicOrPartition,
        Refusal::UnknownTopicId => Code::UnknownTopicId,
        Refusal::InternalTopic => Code::InvalidTopicException,
        Refusal::DeletionDisabled => Code::TopicDeletionDisabled,
        Refusal::KeptByPolicy | Refusal::Limit(_) => Code::PolicyViolation,
        Refusal::Denied(resource, _) => of_denial(*resource),
        Refusal::NoAuthorizer => Code::SecurityDisabled,
        Refusal::UnknownCredential => Code::ResourceNotFound,
        Refusal::InvalidCredential(_) => Code::UnacceptableCredential,
        Refusal::UnknownMechanism => Code::UnsupportedSaslMechanism,
        Refusal::Relayed { .. } => Code::UnknownServerError,
        Refusal::Repeated(_) | Refusal::Outdated => Code::InvalidRequest,
        Refusal::KeylessRecords(_) => Code::InvalidRecord,
        Refusal::InvalidTimestamp { .. } => Code::InvalidTimestamp,
        Refusal::TopicExists => Code::TopicAlreadyExists,
        Refusal::InvalidTopicName => Code::InvalidTopicException,
        Refusal::InvalidPartitions(_) => Code::InvalidPartitions,
        Refusal::InvalidReplicationFactor(_) => Code::InvalidReplicationFactor,
        Refusal::InvalidAssignment(_) => Code::InvalidReplicaAssignment,
        Refusal::InvalidSetting(_) => Code::InvalidConfig,
        Refusal::InvalidRequest(_) => Code::InvalidRequest,
        Refusal::Unsupported(_) => Code::UnsupportedVersion,
        Refusal::NotAborted(_) => Code::InvalidTxnState,
        Refusal::StaleAbort => Code::TransactionCoordinatorFenced,
        Refusal::AbortTimedOut => Code::RequestTimedOut,
        Refusal::InvalidAcks | Refusal::WeakAcks => Code::InvalidRequiredAcks,
        Refusal::BatchTooLarge { .. } => Code::MessageTooLarge,
        Refusal::FencedEpoch => Code::FencedLeaderEpoch,
        Refusal::UnknownEpoch => Code::UnknownLeaderEpoch,
        // As on Kafka: every client retries this one without starting over.
        Refusal::Unvouched => Code::NotEnoughReplicas,
        Refusal::Stopping | Refusal::NotLeader => Code::NotLeaderOrFollower,
        Refusal::NoLeader => Code::LeaderNotAvailable,
        Refusal::EndUnknown => Code::OffsetNotAvailable,
        Refusal::TooFewReplicas => Code::NotEnoughReplicas,
        Refusal::TooFewReplicasAfterAppend => Code::NotEnoughReplicasAfterAppend,
        Refusal::ReplicationTimedOut | Refusal::SyncTimedOut | Refusal::NoQuorum => {
            Code::RequestTimedOut
        }
        Refusal::NoReassignment => Code::NoReassignmentInProgress,
        Refusal::ElectionNotNeeded => Code::ElectionNotNeeded,
        Refusal::PreferredUnavailable => Code::PreferredLeaderNotAvailable,
        Refusal::NoCandidate => Code::EligibleLeadersNotAvailable,
        Refusal::HandOverTimedOut | Refusal::NoController => Code::RequestTimedOut,
        Refusal::UnknownBroker(_) => Code::BrokerIdNotRegistered,
        Refusal::Conflict(_) => Code::InvalidRequest,
        Refusal::Batch(error) => match error {
            BatchError::Corrupt(_) => Code::CorruptMessage,
            BatchError::UnsupportedCodec(_) => Code::UnsupportedCompressionType,
            BatchError::TooLarge { .. } => Code::MessageTooLarge,
            _ => Code::InvalidRecord,
        },
        Refusal::Log(error) => match error {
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
pub(super) fn of_outcome<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (of(refusal), Some(super::text(refusal))))
}

/// A client from before the storage error would give up on it, so Kafka sends one that it retries.
pub(super) fn for_client(refusal: &Refusal, knows_storage_error: bool) -> i16 {
    match of(refusal) {
        code if code == Code::KafkaStorageError.code() && !knows_storage_error => {
            Code::NotLeaderOrFollower.code()
        }
        code => code,
    }
}
