//! The log under Flushline.

pub mod batch;
mod ids;

pub use ids::{LeaderEpoch, Offset, PartitionId, TopicId};
