//! What a node reports of the quorum: its leader, and each member's progress.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::identity::Identity;

/// A member that has been silent for this long counts as not answering.
pub(super) const SILENCE_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Leader {
    pub(crate) node: i32,
    /// A term has at most one leader, and a leader that restarts takes a new term.
    pub(crate) term: u64,
    /// The address of the leader's controller listener.
    pub(crate) address: Option<String>,
    pub(crate) is_self: bool,
}

/// Travels between nodes as postcard: never reorder the fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) leader: Option<i32>,
    pub(crate) term: u64,
    pub(crate) committed: u64,
    pub(crate) voters: Vec<Member>,
    pub(crate) observers: Vec<Member>,
}

/// A voter or an observer. Only the leader knows `matched` and `silence`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) identity: Identity,
    /// Raft's `matchIndex`: the last log index that the member is known to hold.
    pub(crate) matched: Option<u64>,
    /// The time since the member last answered this leader, if it ever has.
    pub(crate) silence: Option<Duration>,
}

impl Member {
    pub(crate) fn is_answering(&self) -> bool {
        self.silence.is_some_and(|silence| silence < SILENCE_MAX)
    }
}
