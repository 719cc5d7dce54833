//! The numbers and names of a log, each a type of its own so that one never passes for another.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A record's position in the order of its partition.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Offset(i64);

impl Offset {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn new(offset: i64) -> Self {
        Self(offset)
    }

    pub const fn get(self) -> i64 {
        self.0
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Counts the terms of a partition's leaders (KIP-101).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct LeaderEpoch(i32);

impl LeaderEpoch {
    pub const fn new(epoch: i32) -> Self {
        Self(epoch)
    }

    pub const fn get(self) -> i32 {
        self.0
    }
}

impl fmt::Display for LeaderEpoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Identifies one topic for ever (KIP-516): a topic that is deleted and created again gets another
/// id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(Uuid);

impl TopicId {
    pub const fn new(id: Uuid) -> Self {
        Self(id)
    }

    pub const fn get(self) -> Uuid {
        self.0
    }
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    topic: TopicId,
    index: u32,
}

impl PartitionId {
    pub const fn new(topic: TopicId, index: u32) -> Self {
        Self { topic, index }
    }

    pub const fn topic(self) -> TopicId {
        self.topic
    }

    pub const fn index(self) -> u32 {
        self.index
    }

    /// The core, of `cores`, that owns this partition. A topic's partitions go round the cores in
    /// order.
    ///
    /// Stored checkpoints depend on this function, and followers use it to find a leader's core. It
    /// is part of the storage format and of the protocol between nodes.
    pub fn owner(self, cores: usize) -> usize {
        let first = u64::from(self.topic.0.as_u128() as u32);
        ((first + u64::from(self.index)) % cores.max(1) as u64) as usize
    }
}

#[test]
fn owner_of_a_partition_never_changes() {
    let topic = TopicId(uuid::Uuid::from_u128(1 << 32 | 5));
    assert_eq!([0, 1, 2].map(|index| PartitionId::new(topic, index).owner(3)), [2, 0, 1]);
}
