//! Appends a request's batches on the leader, and completes them as syncs finish.
//!
//! A batch that is in the log is not yet acknowledged. Only its replica decides that.

use std::time::Duration;

use flushline_engine::Error;
use flushline_records::PartitionId;
use flushline_records::batch::{Batch, Codec};
use tokio::sync::oneshot;

use super::ReplicaManager;
use super::pending_produces::{AppendInfo, AppendResult};
use super::producer_admission::ProducerSequence;
use crate::api_error::ApiError;
use crate::config::FlushRule;
use crate::replica::partition::{Acks, AppendTotals, Replica, SyncDue, Waiter};

pub(crate) struct Append {
    pub(crate) partition: PartitionId,
    pub(crate) batch: Batch,
}

/// A batch that the store has taken.
struct Staged {
    info: AppendInfo,
    /// What the log has gained: zero if the batch is a duplicate.
    new_bytes: usize,
}

impl ReplicaManager {
    /// Appends the batches in order. `reply` gets one result, once each has met `acks` or failed.
    pub(crate) fn append(
        &self,
        appends: Vec<Append>,
        acks: Acks,
        reply: oneshot::Sender<AppendResult>,
    ) {
        self.reconcile();
        let (now, sync_time) = (self.clock.now(), self.syncs.sync_time());
        let deadline = match acks {
            Acks::Leader => None,
            Acks::All(timeout) => Some(now + timeout),
        };
        let produce = self.pending.open(appends.len(), now, reply);
        let mut sync_due: Option<SyncDue> = None;
        let mut totals = AppendTotals::default();

        let mut hand_over = |replica: &mut Replica, waiter: Waiter, new_bytes: usize| {
            let progress = self.update_replica(replica, |replica, complete| {
                replica.on_leader_append(waiter, new_bytes, now, sync_time, complete)
            });
            sync_due = Some(sync_due.map_or(progress.sync_due, |it| it.min(progress.sync_due)));
            if progress.waits_for_sync && replica.flush_rule() != FlushRule::Strict {
                self.pending.mark_held_back(produce, now);
            }
        };

        // The batches for flush windows go to the tail first, all in one write.
        let mut windowed = Vec::new();
        for Append { partition, batch } in appends {
            let sequence = ProducerSequence::of(partition, batch.header());
            let outcome = self.with_replica(partition, |replica| {
                replica.check_writable(acks)?;
                let is_compressed = !matches!(batch.header().codec(), Ok(Codec::None));
                let Staged { info, new_bytes } = self.stage(partition, batch)?;
                if new_bytes > 0 {
                    let records = (info.next_offset - info.base_offset) as u64;
                    totals.add(records, new_bytes as u64);
                    replica.totals.add(records, new_bytes as u64);
                    replica.totals.count_batch(is_compressed);
                }
                let waiter = self.pending.add_waiting(produce, info, deadline);
                if replica.flush_rule() == FlushRule::Strict {
                    hand_over(replica, waiter, new_bytes);
                } else {
                    windowed.push((partition, replica.epoch(), waiter, new_bytes));
                }
                Ok(())
            });
            if let Err(error) = outcome {
                self.pending.add_failed(produce, self.refuse(partition, sequence, error, now));
            }
        }
        if !windowed.is_empty() {
            self.store.copy_to_tail(windowed.iter().map(|(partition, ..)| *partition));
            let mut replicas = self.replicas.borrow_mut();
            for (partition, epoch, waiter, new_bytes) in windowed {
                // Looking up a later batch's replica may have applied newer metadata.
                match replicas
                    .get_mut(&partition)
                    .filter(|it| it.is_leader() && it.epoch() == epoch)
                {
                    Some(replica) => {
                        self.limit_window(partition, replica);
                        hand_over(replica, waiter, new_bytes);
                    }
                    None => self.pending.complete(&waiter, Err(ApiError::NotLeader)),
                }
            }
        }

        self.metrics.records_in_total.increment(totals.records);
        self.metrics.bytes_in_total.increment(totals.bytes);
        if let Some(due) = sync_due {
            self.syncs.schedule(due, now);
        }
        self.pending.seal(produce);
    }

    fn stage(&self, partition: PartitionId, batch: Batch) -> Result<Staged, ApiError> {
        let (log_start, bytes) = (self.store.offsets(partition)?.start(), batch.bytes().len());
        let appended = self.store.append_if(partition, batch, |first| {
            self.admission.borrow_mut().check(partition, first, &*self.clock)
        })?;
        if appended.is_duplicate() {
            self.metrics.duplicate_batches_total.increment(1);
        } else if appended.skipped_sequence() {
            self.metrics.sequence_gaps_total.increment(1);
        }
        let (base_offset, next_offset) = (appended.base_offset(), appended.next_offset());
        let info = AppendInfo { partition, base_offset, next_offset, log_start };
        Ok(Staged { info, new_bytes: if appended.is_duplicate() { 0 } else { bytes } })
    }

    /// How many batches were refused for `producer.id.max.count` since the last call.
    pub(crate) fn take_refused_producers(&self) -> u64 {
        self.admission.borrow_mut().take_over_limit()
    }

    /// The error for a refused batch, which may be a retriable one in the place of `error`.
    fn refuse(
        &self,
        partition: PartitionId,
        sequence: Option<ProducerSequence>,
        error: ApiError,
        now: Duration,
    ) -> ApiError {
        let Some(sequence) = sequence else { return error };
        let has_had_election = self.inspect(partition, |it| it.epoch().get() > 0) == Some(true);
        let mut admission = self.admission.borrow_mut();
        match error {
            ApiError::Log(Error::OutOfOrderSequence) => {
                admission.refuse_gap(sequence, has_had_election, now).into()
            }
            // The admission has noted this one already.
            ApiError::Log(Error::UnconfirmedSequence) => error,
            _ => {
                admission.note_refused(sequence, now);
                error
            }
        }
    }

    /// Keeps the replica's flush window from the batches that have no copy in the tail, and from
    /// transactional batches and their markers.
    pub(super) fn limit_window(&self, partition: PartitionId, replica: &mut Replica) {
        if let Ok(end) = self.store.kept_offset(partition) {
            replica.set_kept(end);
        }
        if let Ok(Some(end)) = self.store.unsynced_transactional_end(partition) {
            replica.require_sync(end);
        }
    }

    /// Tells these partitions' replicas how far their logs are durable. A replica whose log has
    /// gone offline resigns, which fails its waiting appends.
    pub(in crate::replica) fn on_synced(&self, partitions: &[PartitionId]) {
        let (now, mut replicas) = (self.clock.now(), self.replicas.borrow_mut());
        let round = self.pending.latest_round(now);
        for &partition in partitions {
            let Some(replica) = replicas.get_mut(&partition) else { continue };
            match self.store.offsets(partition) {
                Ok(offsets) => self.update_replica(replica, |replica, complete| {
                    replica.on_synced(offsets.durable(), now, round, complete);
                }),
                Err(error) => self.resign(partition, replica, replica.epoch(), &error.into()),
            }
        }
    }

    /// Waits until each of the batches is durable.
    pub(crate) async fn await_durable(
        &self,
        batches: Vec<AppendInfo>,
    ) -> Vec<Result<AppendInfo, ApiError>> {
        let mut outcomes = Vec::with_capacity(batches.len());
        for info in batches {
            outcomes.push(match self.store.sync(info.partition, info.next_offset).await {
                Ok(()) => Ok(info),
                // This replica follows a new leader, and has truncated the batch.
                Err(Error::OffsetOutOfRange) => Err(ApiError::NotLeader),
                Err(error) => Err(error.into()),
            });
        }
        outcomes
    }

    /// Waits until all that this node's replica has acknowledged is durable.
    pub(crate) async fn sync_acknowledged(&self, partition: PartitionId) -> Result<(), ApiError> {
        self.reconcile();
        match self.with_replica(partition, |replica| Ok(replica.held_offset())) {
            Ok(held) => Ok(self.store.sync(partition, held).await?),
            Err(ApiError::NotLeader) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
