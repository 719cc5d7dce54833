//! When this core leads a partition, for those that keep state which is derived from its log.

use std::time::Duration;

use flushline_records::{LeaderEpoch, PartitionId};

use super::Core;
use crate::api_error::ApiError;

const LOOK_INTERVAL: Duration = Duration::from_millis(20);

impl Core {
    /// The epoch in which this core leads the partition, once it may show all of its log.
    pub(crate) fn leadership(&self, id: PartitionId) -> Result<LeaderEpoch, ApiError> {
        self.reconcile();
        self.with_leader(id, None, |replica| {
            replica.knows_end().then(|| replica.epoch()).ok_or(ApiError::EndUnknown)
        })
    }

    /// Whether the metadata sends clients here, even if the replica is not ready for them.
    pub(crate) fn is_named_leader(&self, id: PartitionId) -> bool {
        self.metadata().partition(id).is_some_and(|state| state.leader == Some(self.node))
    }

    /// Waits until this core leads the partition, with all of its log below the high watermark.
    /// Fails if it is the leader and the log is offline.
    pub(crate) async fn next_tenure(&self, id: PartitionId) -> Result<LeaderEpoch, ApiError> {
        let mut snapshots = self.snapshots();
        loop {
            snapshots.mark_unchanged();
            if !self.is_named_leader(id) || self.broker_epoch(&self.adopted()).is_none() {
                if snapshots.changed().await.is_err() {
                    std::future::pending::<()>().await;
                }
                continue;
            }
            let committed = self.with_leader(id, None, |replica| {
                let is_all = replica.high_watermark() >= self.store.offsets(id)?.appended();
                is_all.then(|| replica.epoch()).ok_or(ApiError::EndUnknown)
            });
            match committed {
                Err(refusal) if refusal.is_retriable() => tokio::time::sleep(LOOK_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    /// Waits until the partition has left `epoch`.
    pub(crate) async fn deposed(&self, id: PartitionId, epoch: LeaderEpoch) {
        let mut snapshots = self.snapshots();
        let moved_on =
            snapshots.wait_for(|it| it.partition(id).is_none_or(|it| it.leader_epoch != epoch));
        if moved_on.await.is_err() {
            std::future::pending().await
        }
    }
}
