//! The changes that replication makes to a replica, as a follower and as a leader.
//!
//! The loops in `replication` decide when. Each change here is one step, with no wait inside.

use bytes::Bytes;
use flushline_engine::{Error, Offsets};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use imbl::OrdMap;

use super::{Job, ReplicaManager};
use crate::api_error::ApiError;
use crate::cluster::metadata::Metadata;
use crate::config::FlushRule;
use crate::replica::partition::{Acks, FetchSource, IsrContext, Replica};

/// One core's part of the node's saved high watermarks. It is cheap to clone, and to compare with
/// an earlier clone.
pub(in crate::replica) type CoreWatermarks = OrdMap<PartitionId, (LeaderEpoch, Offset)>;

/// What the passing of time alone could change for a leader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::replica) enum LeaderWait {
    Nothing,
    /// A follower is behind, and may come to count as lagging.
    Follower,
    /// Appends may be waiting, each until its own deadline.
    Appends,
}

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
            if replica.flush_rule() != FlushRule::Strict {
                self.store.copy_to_tail([id].into_iter());
                self.limit_window(id, replica);
            }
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
    pub(in crate::replica) fn check_timeouts(
        &self,
        metadata: &Metadata,
        id: PartitionId,
    ) -> LeaderWait {
        if self.inspect(id, Replica::is_leader) != Some(true) {
            return LeaderWait::Nothing;
        }
        let mut replicas = self.replicas.borrow_mut();
        let Some(replica) = replicas.get_mut_for(Job::Timeouts, id) else {
            return LeaderWait::Nothing;
        };
        self.review_followers(metadata, id, replica);
        self.update_replica(replica, |replica, complete| {
            replica.expire_unsynced(self.clock.now(), complete);
        });
        self.wait_of(id, replica)
    }

    fn wait_of(&self, id: PartitionId, leader: &Replica) -> LeaderWait {
        // The leader of an offline log is about to resign.
        let Ok(offsets) = self.store.offsets(id) else { return LeaderWait::Nothing };
        // Below the minimum, no append waits for the high watermark.
        let has_min_isr =
            || !matches!(leader.check_writable(Acks::ALL), Err(ApiError::TooFewReplicas));
        if offsets.durable() < offsets.appended()
            || leader.high_watermark() < offsets.appended() && has_min_isr()
        {
            LeaderWait::Appends
        } else if leader.awaits_first_fetch() || leader.follower_lag() > 0 {
            LeaderWait::Follower
        } else {
            LeaderWait::Nothing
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
    pub(in crate::replica) fn durable_watermarks(&self) -> CoreWatermarks {
        let metadata = self.latest_metadata();
        let mut watermarks = self.watermarks.borrow_mut();
        for id in self.take_touched(Job::WatermarkCheckpoint) {
            match self.durable_watermark(&metadata, id) {
                same if same.as_ref() == watermarks.get(&id) => {}
                Some(watermark) => _ = watermarks.insert(id, watermark),
                None => _ = watermarks.remove(&id),
            }
        }
        if metadata.is_cross_checked() {
            // The log of any other may have changed without its replica having heard of it yet.
            let is_settled = |it: &Replica| it.unsynced_records() == 0 && !it.is_truncating;
            for (id, _) in metadata.partitions() {
                if self.inspect(id, is_settled) != Some(false) && self.store.offsets(id).is_ok() {
                    assert_eq!(watermarks.get(&id).copied(), self.durable_watermark(&metadata, id));
                }
            }
        }
        watermarks.clone()
    }

    fn durable_watermark(
        &self,
        metadata: &Metadata,
        id: PartitionId,
    ) -> Option<(LeaderEpoch, Offset)> {
        let state = metadata.partition(id).filter(|it| it.replicas.len() > 1)?;
        let committed = self.inspect(id, |replica| replica.committed_offset(state))?;
        Some((state.leader_epoch, committed.min(self.store.offsets(id).ok()?.durable())))
    }
}
