//! Why the broker did not do what it was asked, in terms that belong to no protocol.

use flushline_engine::batch::BatchError;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("this broker has no such topic or partition")]
    UnknownPartition,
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
