//! Why the broker did not do what it was asked, in terms that belong to no protocol.
//!
//! `kafka::error_codes` and `http::failure` translate these errors. The messages reach clients.

use flushline_records::batch::BatchError;
use serde::{Deserialize, Serialize};

/// What an ACL or a denial is about, with Kafka's `ResourceType` numbers.
///
/// Stored metadata has a variant's name, and messages between nodes have its position. So never
/// rename or reorder the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Resource {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

impl Resource {
    pub(crate) fn from_code(code: i8) -> Option<Self> {
        let all = [Self::Topic, Self::Group, Self::Cluster, Self::TransactionalId];
        all.into_iter().find(|resource| *resource as i8 == code)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("there is no such topic or partition")]
    UnknownPartition,
    #[error("there is no topic with that id")]
    UnknownTopicId,
    #[error("the topic is the broker's own; clients may only read it")]
    InternalTopic,
    #[error("this broker deletes no topics; start it with delete.topic.enable=true")]
    DeletionDisabled,
    #[error("records are deleted only from a topic whose cleanup.policy includes delete")]
    DeletePolicyMissing,
    #[error("the request names {0} twice")]
    Repeated(String),
    #[error("the topic has changed meanwhile; try again")]
    Outdated,
    /// With the indexes of the records that are at fault.
    #[error("a compacted topic takes only records with a key")]
    KeylessRecords(Box<[i32]>),
    #[error(
        "the timestamp {timestamp} is more than {limit_ms} ms {setting} the broker's time; set \
         the producer's clock, or raise the topic's message.timestamp.{setting}.max.ms"
    )]
    InvalidTimestamp { timestamp: i64, setting: &'static str, limit_ms: i64, records: Box<[i32]> },
    #[error("the topic exists already")]
    TopicExists,
    #[error("a topic's name is 1 to 249 of the characters a-z A-Z 0-9 . _ - and not . or ..")]
    InvalidTopicName,
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidReplicationFactor(String),
    #[error("{0}")]
    InvalidAssignment(String),
    #[error("the partition is not being reassigned")]
    NoReassignment,
    #[error("the partition has that leader already")]
    ElectionNotNeeded,
    #[error("the partition's first replica is not in sync; start it, or let it catch up")]
    PreferredUnavailable,
    #[error("none of the partition's replicas is running; start one")]
    NoCandidate,
    #[error("the leader is still handing the partition over; look again shortly")]
    HandOverTimedOut,
    #[error("the quorum has no leader; see that most of controller.quorum.voters are running")]
    NoController,
    #[error("there is no broker {0}")]
    UnknownBroker(i32),
    /// The cluster's present state does not allow the change.
    #[error("{0}")]
    Conflict(String),
    #[error("this broker does not lead the partition; refresh the metadata")]
    NotLeader,
    #[error("the partition has no leader now; try again")]
    NoLeader,
    #[error("the partition's new leader has yet to learn its end; try again")]
    EndUnknown,
    #[error("the partition has fewer replicas in sync than min.insync.replicas")]
    TooFewReplicas,
    #[error(
        "the batch was appended, but the partition has since had fewer replicas in sync than \
         min.insync.replicas"
    )]
    TooFewReplicasAfterAppend,
    #[error("the leader has done it, but not all in-sync replicas have confirmed it in time")]
    ReplicationTimedOut,
    #[error("the leader's disk has not synced the batch in time, and may still do so")]
    SyncTimedOut,
    #[error(
        "the change was not confirmed in time, and may still happen; see that most of \
         controller.quorum.voters are running and have free disk space"
    )]
    NoQuorum,
    #[error("{0}")]
    InvalidSetting(String),
    #[error("{0}")]
    InvalidRequest(&'static str),
    /// The request asks for something that its version does not have.
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("the batch has {bytes} bytes, more than the {bytes_max} that {setting} allows")]
    BatchTooLarge { bytes: usize, bytes_max: usize, setting: &'static str },
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("acks must be 0, 1 or all (-1)")]
    InvalidAcks,
    #[error("the leader epoch is out of date; refresh the metadata")]
    FencedEpoch,
    #[error("the leader epoch is newer than this broker's")]
    UnknownEpoch,
    #[error("a transactional batch needs acks=all")]
    TransactionNeedsAllAcks,
    #[error("the transaction's coordinator cannot be asked about the batch now; try again")]
    TransactionUnverified,
    #[error("{0}")]
    NotAborted(&'static str),
    #[error("the producer has ended a transaction since; describe the partition's producers again")]
    StaleAbort,
    #[error(
        "the abort was not confirmed in time, and may still happen; see that every partition of \
         __transaction_state has a leader"
    )]
    AbortTimedOut,
    #[error("{1}")]
    Denied(Resource, Box<str>),
    #[error("this broker has no ACLs; start it with authorizer.class.name=StandardAuthorizer")]
    NoAuthorizer,
    #[error("the user has no such credential")]
    UnknownCredential,
    #[error("{0}")]
    InvalidCredential(&'static str),
    #[error("a credential is for SCRAM-SHA-256 or SCRAM-SHA-512")]
    UnknownMechanism,
    #[error("{0}")]
    Limit(String),
    /// The error of a call that was forwarded to a partition's leader, or why that call failed.
    #[error("{message}")]
    Forwarded { message: Box<str>, is_retriable: bool },
    #[error("the broker is stopping")]
    Stopping,
    #[error(transparent)]
    Log(#[from] flushline_engine::Error),
}

impl ApiError {
    /// The indexes of the records for which a batch was rejected.
    pub(crate) fn records(&self) -> &[i32] {
        match self {
            Self::KeylessRecords(records) | Self::InvalidTimestamp { records, .. } => records,
            _ => &[],
        }
    }

    /// Whether the cluster recovers from the cause by itself, so that the same request may succeed
    /// later.
    pub(crate) fn is_retriable(&self) -> bool {
        use ApiError::*;
        matches!(
            self,
            NotLeader
                | Forwarded { is_retriable: true, .. }
                | NoLeader
                | EndUnknown
                | TooFewReplicas
                | TooFewReplicasAfterAppend
                | ReplicationTimedOut
                | SyncTimedOut
                | NoQuorum
                | NoController
                | Stopping
        )
    }
}
