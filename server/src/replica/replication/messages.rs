//! What followers and leaders say to each other.
//!
//! A session is one follower core's run of pulls from one leader core. Its first pull names every
//! partition and later ones only those that have moved; after any failure a new session begins.

use std::time::Duration;

use flushline_engine::Wanted;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::cluster::metadata::{BrokerEpoch, NodeId};

/// The most partitions in one pull, and in its answer. The rest go in the next.
pub(super) const PARTITIONS_MAX: usize = 8192;

/// How long a leader keeps a pull for which it has no records.
pub(super) const WAIT_MAX: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Pull(Pull),
    HighWatermarks(Vec<PartitionId>),
    /// From a replica that mends its log. The answer is an `Option<Excerpt>`, with its batches.
    Excerpt {
        source_core: usize,
        partition: PartitionId,
        wanted: Wanted,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pull {
    pub(super) follower: NodeId,
    pub(super) follower_core: usize,
    pub(super) leader_core: usize,
    pub(super) session: (BrokerEpoch, u64),
    /// Counts a session's pulls from 0.
    pub(super) turn: u64,
    pub(super) wait: Duration,
    pub(super) bytes_max: usize,
    pub(super) positions: Vec<Position>,
}

/// A follower's log.
#[derive(Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) partition: PartitionId,
    /// In which it believes the leader to be.
    pub(super) epoch: LeaderEpoch,
    pub(super) start: Offset,
    pub(super) durable: Offset,
    /// It holds all before this under the topic's flush rule, and nothing after.
    pub(super) end: Offset,
    /// That of its last record.
    pub(super) last_epoch: Option<LeaderEpoch>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Pulled {
    /// The message has one run of records for each [`News::Records`], in order.
    News(Vec<(PartitionId, LeaderEpoch, News)>),
    SessionOver,
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    /// The batches that follow this offset.
    Records(Offset),
    Marks(Marks),
    /// The logs differ after the leader's records of this epoch, which end here.
    Diverged(LeaderEpoch, Offset),
    /// The follower's log does not connect to the leader's, which starts here.
    Apart(Offset),
    /// It is not the leader in that epoch, or cannot read its log.
    Refused,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Marks {
    pub(super) start: Offset,
    pub(super) high_watermark: Offset,
    pub(super) durable_everywhere: Offset,
}
