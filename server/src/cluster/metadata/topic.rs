//! A topic: its name, its configuration overrides and its partitions.

use std::sync::Arc;

use flushline_records::{PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::partition::Partition;
use crate::api_error::ApiError;
use crate::config::{INTERNAL_TOPICS, Overrides};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    pub(crate) overrides: Overrides,
    /// Whether the topic has ever run with a flush window, in which case a crash may have lost
    /// acknowledged records. No replica acknowledges before a sync until this is set.
    pub(crate) had_window: bool,
    pub(crate) partitions: Vec<Arc<Partition>>,
}

impl Topic {
    pub(crate) fn is_internal(&self) -> bool {
        INTERNAL_TOPICS.contains(&&*self.name)
    }

    pub(crate) fn partition(&self, index: i32) -> Result<PartitionId, ApiError> {
        match u32::try_from(index) {
            Ok(index) if (index as usize) < self.partitions.len() => {
                Ok(PartitionId::new(self.id, index))
            }
            _ => Err(ApiError::UnknownPartition),
        }
    }

    pub(crate) fn partition_ids(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.partitions.len() as u32).map(|index| PartitionId::new(self.id, index))
    }
}

/// Kafka's rule for topic names. It also keeps a log's path inside the data directory.
pub(crate) fn check_topic_name(name: &str) -> Result<(), ApiError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        Ok(())
    } else {
        Err(ApiError::InvalidTopicName)
    }
}
