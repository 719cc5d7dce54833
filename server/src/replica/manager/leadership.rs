//! Says when this core begins and ceases to lead a partition.
//!
//! A coordinator keeps state that it derives from a partition's log. That state is valid only
//! within the leader epoch in which it was loaded.

use std::time::Duration;

use flushline_records::{LeaderEpoch, PartitionId};

use super::ReplicaManager;
use crate::api_error::ApiError;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl ReplicaManager {
    /// The epoch in which this core leads the partition. Fails until the high watermark has reached
    /// every offset that an earlier leader may have shown.
    pub(crate) fn ready_leader_epoch(&self, id: PartitionId) -> Result<LeaderEpoch, ApiError> {
        self.reconcile();
        self.with_leader(id, None, |replica| {
            if replica.is_watermark_current() {
                Ok(replica.epoch())
            } else {
                Err(ApiError::EndUnknown)
            }
        })
    }

    /// Whether the metadata sends clients here, even if the replica is not ready for them.
    pub(crate) fn is_leader_in_metadata(&self, id: PartitionId) -> bool {
        self.latest_metadata().partition(id).is_some_and(|state| state.leader == Some(self.node))
    }

    /// Waits until this core leads the partition, with the high watermark at the log end offset.
    /// Fails if this core is the leader and the log is offline.
    pub(crate) async fn wait_for_leadership(
        &self,
        id: PartitionId,
    ) -> Result<LeaderEpoch, ApiError> {
        let mut snapshots = self.snapshots();
        loop {
            snapshots.mark_unchanged();
            if !self.is_leader_in_metadata(id) || !self.is_registered(&self.applied_metadata()) {
                if snapshots.changed().await.is_err() {
                    std::future::pending::<()>().await;
                }
                continue;
            }
            let outcome = self.with_leader(id, None, |replica| {
                if replica.high_watermark() >= self.store.offsets(id)?.appended() {
                    Ok(replica.epoch())
                } else {
                    Err(ApiError::EndUnknown)
                }
            });
            match outcome {
                Err(error) if error.is_retriable() => tokio::time::sleep(POLL_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    /// Waits until the partition has another leader epoch than `epoch`, or is deleted.
    pub(crate) async fn wait_for_epoch_change(&self, id: PartitionId, epoch: LeaderEpoch) {
        let mut snapshots = self.snapshots();
        let changed =
            snapshots.wait_for(|it| it.partition(id).is_none_or(|it| it.leader_epoch != epoch));
        if changed.await.is_err() {
            std::future::pending().await
        }
    }
}
