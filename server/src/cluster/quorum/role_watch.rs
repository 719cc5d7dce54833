//! Watches this node's vote, role, leader and membership in openraft.

use openraft::async_runtime::watch::{RecvError, WatchReceiver};
use openraft::metrics::RaftServerMetrics;
use openraft::type_config::alias::WatchReceiverOf;

use super::raft::Types;

type Metrics = RaftServerMetrics<Types>;

/// openraft's server metrics, except the time of the last leader contact. That changes with every
/// heartbeat, which must not restart the timers of those who watch.
pub(super) struct RoleWatch {
    receiver: WatchReceiverOf<Types, Metrics>,
    seen: Option<Metrics>,
}

impl RoleWatch {
    pub(super) fn new(receiver: WatchReceiverOf<Types, Metrics>) -> Self {
        Self { receiver, seen: None }
    }

    /// The present metrics, which [`Self::changed`] then compares with.
    pub(super) fn latest(&mut self) -> &Metrics {
        let metrics = self.read();
        self.seen.insert(metrics)
    }

    /// Waits until the metrics differ from the last [`Self::latest`]. Fails once openraft stops.
    pub(super) async fn changed(&mut self) -> Result<(), RecvError> {
        while self.seen == Some(self.read()) {
            self.receiver.changed().await?;
        }
        Ok(())
    }

    fn read(&self) -> Metrics {
        let mut metrics = self.receiver.borrow_watched().clone();
        metrics.last_leader_contact = None;
        metrics
    }
}
