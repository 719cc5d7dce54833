//! Partitions as requests name them, and a way to put one question to the core of each.

use std::rc::Rc;

use flushline_records::{LeaderEpoch, PartitionId};

use crate::api_error::ApiError;
use crate::cluster::metadata::Metadata;
use crate::replica::{Core, Router};

/// A partition as a request names it. It may not exist.
#[derive(Clone, Copy)]
pub(crate) struct TopicPartition<'a> {
    pub(crate) topic: &'a str,
    pub(crate) index: i32,
    /// The leader epoch that the client states, if it does (KIP-320).
    pub(crate) epoch: Option<LeaderEpoch>,
}

impl<'a> TopicPartition<'a> {
    pub(crate) const fn new(topic: &'a str, index: i32) -> Self {
        Self { topic, index, epoch: None }
    }

    /// Checks no permission. `Authorizer::partition` does both.
    pub(super) fn find(&self, metadata: &Metadata) -> Result<PartitionId, ApiError> {
        metadata.topic(self.topic).ok_or(ApiError::UnknownPartition)?.partition(self.index)
    }
}

/// Runs `question` for each partition on the core that owns it, and returns the answers in order.
/// An error among `partitions` is passed through as that partition's answer.
pub(super) async fn ask_owners<T: Send + 'static>(
    router: &Router,
    partitions: impl Iterator<Item = Result<PartitionId, ApiError>>,
    question: impl Fn(&Core, PartitionId) -> Result<T, ApiError> + Clone + Send + 'static,
) -> Vec<Result<T, ApiError>> {
    let (mut shares, mut answers) = (router.shares(), Vec::new());
    for (position, partition) in partitions.enumerate() {
        if let Ok(partition) = partition {
            shares.push(partition, position, partition);
        }
        answers.push(partition.and(Err(ApiError::Stopping)));
    }
    let ask = move |core: Rc<Core>, partitions: Vec<_>| async move {
        partitions.into_iter().map(|partition| question(&core, partition)).collect()
    };
    router.gather(shares, ask, |position, answer| answers[position] = answer).await;
    answers
}
