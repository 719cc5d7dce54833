//! The active controller's record of each broker's heartbeats. A new controller starts with none.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster::metadata::{BrokerEpoch, NodeId};

pub(super) type SessionKey = (NodeId, BrokerEpoch);

#[derive(Default)]
pub(super) struct Sessions(pub(super) BTreeMap<SessionKey, Session>);

#[derive(Default)]
pub(super) struct Session {
    /// The time since the last heartbeat that counted.
    pub(super) silence: Duration,
    /// The controller's applied index at that heartbeat. The next one counts only if the broker has
    /// applied the metadata up to here, so a broker that stops following the quorum is fenced.
    index_due: u64,
    /// Whether a probe of the broker's port is in flight.
    pub(super) is_probing: bool,
    /// Whether the last probe's connection was refused.
    pub(super) is_gone: bool,
}

impl Sessions {
    /// `applied` is the broker's applied index, and `latest` the controller's.
    pub(super) fn record_heartbeat(&mut self, key: SessionKey, applied: u64, latest: u64) {
        if let Some(session) = self.0.get_mut(&key).filter(|it| applied >= it.index_due) {
            (session.silence, session.index_due) = (Duration::ZERO, latest);
        }
    }
}
