//! Kafka's record batches, and the ids that locate a record. No I/O.

pub mod batch;
pub mod crc;
mod ids;

pub use ids::{LeaderEpoch, Offset, PartitionId, TopicId};
