//! What followers and leaders send each other.
//!
//! A fetch session is one follower core's series of fetches from one leader core. Its first fetch
//! names every partition, and later ones only those that have changed. After any failure the
//! follower opens a new session.
//!
//! The encoding is by position, so the order of fields and variants is part of the protocol.

use std::time::Duration;

use flushline_engine::ExcerptRequest;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::cluster::metadata::NodeId;
use crate::replica::replication_state::SessionId;

/// The most partitions in one fetch, and in its response. The rest go in the next.
pub(super) const PARTITIONS_MAX: usize = 8192;

/// How long a leader keeps a fetch for which it has no records.
pub(super) const WAIT_MAX: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// The response is a [`FetchResponse`].
    Fetch(FetchRequest),
    /// The response is a `Vec<(PartitionId, Offset)>`.
    HighWatermarks(Vec<PartitionId>),
    /// From a replica that mends its log. The response is an `Option<Excerpt>`, with its batches.
    Excerpt { source_core: usize, partition: PartitionId, wanted: ExcerptRequest },
}

#[derive(Serialize, Deserialize)]
pub(super) struct FetchRequest {
    pub(super) follower: NodeId,
    pub(super) follower_core: usize,
    pub(super) leader_core: usize,
    pub(super) session: SessionId,
    /// Counts a session's fetches from 0.
    pub(super) sequence: u64,
    /// How long the leader may wait for records.
    pub(super) wait: Duration,
    pub(super) bytes_max: usize,
    pub(super) positions: Vec<FetchPosition>,
}

/// The state of a follower's log.
#[derive(Serialize, Deserialize)]
pub(super) struct FetchPosition {
    pub(super) partition: PartitionId,
    /// The current leader epoch, as far as the follower knows.
    pub(super) epoch: LeaderEpoch,
    pub(super) log_start: Offset,
    pub(super) durable: Offset,
    /// The follower holds every record before this under the topic's flush rule, and has none
    /// after.
    pub(super) log_end: Offset,
    /// The leader epoch of the follower's last record.
    pub(super) last_epoch: Option<LeaderEpoch>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FetchResponse {
    /// The message carries one buffer of batches for each [`Update::Records`], in order.
    Partitions(Vec<PartitionResponse>),
    SessionEnded,
}

/// A response may have several for one partition. The follower applies them in order.
#[derive(Serialize, Deserialize)]
pub(super) struct PartitionResponse {
    pub(super) partition: PartitionId,
    /// The follower ignores the update unless it still follows in this leader epoch.
    pub(super) epoch: LeaderEpoch,
    pub(super) update: Update,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Update {
    /// Batches that continue a log which ends at `from`.
    Records {
        from: Offset,
    },
    Offsets(LeaderOffsets),
    /// The two logs agree at most up to the leader's last record of `epoch`, which is before `end`.
    Diverged {
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// The follower's log end offset is outside the leader's log, which starts at `log_start`.
    OutOfRange {
        log_start: Offset,
    },
    /// The node does not lead in that epoch, or cannot read its log.
    Refused,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LeaderOffsets {
    pub(super) log_start: Offset,
    pub(super) high_watermark: Offset,
    /// Below this, every assigned replica has synced the records. Compaction stops here.
    pub(super) durable_everywhere: Offset,
}
