//! The calls between controllers, and their replies.
//!
//! They travel as postcard, which stores positions, so a new variant goes at the end. "Level 2"
//! marks the calls that need that feature level.

use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::log_comparison::LogEnd;
use crate::cluster::metadata::{Applied, BrokerEpoch, Command, NodeId, Rejection};
use crate::cluster::quorum::{LogId, RemoveNodeError, Status, UploadId};

/// Only the active controller answers a call, unless its comment says otherwise.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Call {
    /// Any node answers this.
    Ping,
    /// Any node answers this, about its own logs.
    LogEnds(Vec<(PartitionId, LeaderEpoch)>),
    Heartbeat {
        node: NodeId,
        epoch: BrokerEpoch,
        applied: u64,
    },
    Propose(Vec<Command>),
    Status,
    RemoveNode(NodeId),
    /// Asks for an index that covers everything committed so far.
    ReadIndex,
    /// Level 2. Any node answers this.
    Time,
    /// Level 2. Any voter answers this. The id is the caller's.
    VoterState(NodeId),
    /// Stands for a large call that was uploaded in pieces.
    Uploaded(UploadId),
    /// Level 2. As `LogEnds`, with the start of each log.
    LogRanges(Vec<(PartitionId, LeaderEpoch)>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Done,
    NotLeader,
    LogEnds(Vec<LogEnd>),
    /// With the log index of the commands' entry.
    Outcomes(Vec<Result<Applied, Rejection>>, u64),
    Status(Status),
    NotRemoved(RemoveNodeError),
    ReadIndex(u64),
    /// In milliseconds since 1970.
    Time(i64),
    VoterState {
        last_log_id: Option<LogId>,
        applied: u64,
        /// The caller's incarnation that was registered as of `applied`.
        incarnation_id: Option<u64>,
    },
    LogRanges(Vec<(Offset, LogEnd)>),
}
