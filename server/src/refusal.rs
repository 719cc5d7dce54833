//! Why the broker did not do what it was asked, in terms that belong to no protocol.

use flushline_engine::batch::BatchError;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("this broker has no such topic or partition")]
    UnknownPartition,
    #[error("this broker has no topic with that id")]
    UnknownTopicId,
    #[error("the topic is the broker's own; clients may only read it")]
    InternalTopic,
    #[error("this broker deletes no topics; start it with delete.topic.enable=true")]
    DeletionDisabled,
    #[error("records are deleted only from a topic whose cleanup.policy includes delete")]
    KeptByPolicy,
    #[error("the request names {0} twice")]
    Repeated(String),
    #[error("the topic has changed meanwhile; try again")]
    Outdated,
    #[error("a compacted topic takes only records with a key")]
    KeylessRecord,
    #[error(
        "the timestamp {timestamp} is more than {limit_ms} ms {setting} the broker's time; set \
         the producer's clock, or raise the topic's message.timestamp.{setting}.max.ms"
    )]
    InvalidTimestamp { timestamp: i64, setting: &'static str, limit_ms: i64 },
    #[error("the topic exists already")]
    TopicExists,
    #[error("a topic's name is 1 to 249 of the characters a-z A-Z 0-9 . _ - and not . or ..")]
    InvalidTopicName,
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidReplicationFactor(String),
    #[error("{0}")]
    InvalidAssignment(&'static str),
    #[error("{0}")]
    InvalidSetting(String),
    #[error("{0}")]
    InvalidRequest(&'static str),
    #[error("the batch has {bytes} bytes, more than the topic's max.message.bytes={bytes_max}")]
    BatchTooLarge { bytes: usize, bytes_max: usize },
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("acks must be 0, 1 or all (-1)")]
    InvalidAcks,
    #[error("the leader epoch is out of date; refresh the metadata")]
    FencedEpoch,
    #[error("the leader epoch is newer than this broker's")]
    UnknownEpoch,
    #[error("this broker does not support transactions; remove transactional.id")]
    NoTransactions,
    #[error("the broker is stopping")]
    Stopping,
    #[error(transparent)]
    Log(#[from] flushline_engine::Error),
}
