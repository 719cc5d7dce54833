//! The changes that replication makes to a replica, as a follower and as a leader.
//!
//! The loops in `replication` decide when. Each change here is one step, with no wait inside.

use bytes::Bytes;
use flushline_engine::{Error, Offsets};
use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::ReplicaManager;
use crate::cluster::controller::Watermarks;
use crate::cluster::metadata::Metadata;
use crate::replica::partition::{FetchSource, IsrContext, Replica};

impl ReplicaManager {
    /// Appends batches from the leader at `source`, with the offsets that they have, and schedules
    /// their sync.
    pub(in crate::replica) fn append_as_follower(
        &self,
        id: PartitionId,
        source: FetchSource,
        records: Bytes,
    ) -> Result<(), Error> {
        self.metrics.replicated_bytes_total.increment(records.len() as u64);
        // The log may have taken some of the batches even if this fails.
        let outcome = self.store.replicate(id, records);
        let (log_end, now) = (self.store.offsets(id)?.appended(), self.clock.now());
        let mut replicas = self.replicas.borrow_mut();
        if let Some(replica) = replicas.get_mut(&id).filter(|it| it.fetches_from(source)) {
            self.require_transactional_sync(id, replica);
            let due = self.update_replica(replica, |replica, _| {
                replica.on_follower_append(log_end, now, self.syncs.sync_time())
            });
            self.syncs.schedule(due, now);
        }
        outcome
    }

    /// Ends a follower's truncation, and gives the replica any role that had to wait for that.
    /// `offsets` are those of the truncated log, unless it is offline.
    pub(in crate::replica) fn finish_truncation(&self, id: PartitionId, offsets: Option<Offsets>) {
        if let Some(replica) = self.replicas.borrow_mut().get_mut(&id).filter(|it| it.is_truncating)
        {
            replica.is_truncating = false;
            if let Some(offsets) = offsets {
                self.update_replica(replica, |replica, _| {
                    replica.on_truncated(offsets.start(), offsets.durable());
                });
            }
        }
        // The store reports its own failures, and each request for the partition tries again.
        let _ = self.reconcile_again(id);
    }

    /// Has a leader act on its followers' progress: the high watermark moves, `acks=all` appends
    /// complete or time out, and any proposal is queued for the controller.
    pub(in crate::replica) fn review_followers(
        &self,
        metadata: &Metadata,
        id: PartitionId,
        replica: &mut Replica,
    ) {
        let context = IsrContext {
            brokers: metadata.brokers(),
            log_start: self.store.offsets(id).map(|it| it.start()).unwrap_or_default(),
            now: self.clock.now(),
            lag_max: self.settings.cluster.lag_max,
        };
        let has_proposal =
            self.update_replica(replica, |replica, complete| replica.review(&context, complete));
        if has_proposal {
            self.replication.proposals.push(id);
        }
    }

    /// Does for one leader what no fetch and no sync will prompt: notices followers that have
    /// stopped fetching, and fails the appends that are past their deadline.
    pub(in crate::replica) fn check_timeouts(&self, metadata: &Metadata, id: PartitionId) {
        if let Some(replica) = self.replicas.borrow_mut().get_mut(&id) {
            self.review_followers(metadata, id, replica);
            self.update_replica(replica, |replica, complete| {
                replica.expire_unsynced(self.clock.now(), complete);
            });
        }
    }

    /// The leader epoch of the record before `end`, unless the log starts at `end`.
    pub(in crate::replica) fn epoch_before(
        &self,
        id: PartitionId,
        end: Offset,
    ) -> Option<LeaderEpoch> {
        let has_records = self.store.offsets(id).ok()?.start() < end;
        self.store.epoch_at(id, end + -1).ok()?.filter(|_| has_records)
    }

    /// The high watermarks of the partitions that have other replicas, each capped at what is
    /// durable here.
    pub(in crate::replica) fn durable_watermarks(&self) -> Watermarks {
        let (metadata, replicas) = (self.latest_metadata(), self.replicas.borrow());
        let watermarks = replicas.iter().filter_map(|(&id, replica)| {
            let state = metadata.partition(id).filter(|it| it.replicas.len() > 1)?;
            let durable = self.store.offsets(id).ok()?.durable();
            Some((id, (state.leader_epoch, replica.committed_offset(state).min(durable))))
        });
        watermarks.collect()
    }
}
