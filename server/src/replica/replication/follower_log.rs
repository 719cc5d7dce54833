//! Applies a leader's fetch response to one partition's log on a follower.
//!
//! Each step first checks that the replica still follows the same leader in the same epoch, so a
//! response from a deposed leader changes nothing. A log that has diverged is truncated by leader
//! epoch (KIP-101, KIP-279), and never below the records that the follower knows to be committed.

use bytes::Bytes;
use flushline_engine::{Error, Store};
use flushline_records::batch::{self, Header};
use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::messages::{FetchPosition, Update};
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::{FetchSource, Replica};
use crate::rules::Rule;

/// One partition's log, as fetched from one source.
#[derive(Clone, Copy)]
pub(super) struct FollowerLog<'a> {
    replicas: &'a ReplicaManager,
    store: &'a Store,
    source: FetchSource,
    partition: PartitionId,
}

/// What an update has done to the log.
pub(super) enum Applied {
    Unchanged,
    Appended,
    /// Nothing yet. Pass this to [`FollowerLog::edit`].
    Needs(LogEdit),
}

/// A change of the log that has to wait for the disk.
pub(super) enum LogEdit {
    AdvanceStart(Offset),
    Truncate(Offset),
    /// Empties the log so that it starts at the offset, and then appends the batches, if any.
    Restart(Offset, Bytes),
}

pub(super) enum FollowerError {
    /// The leader or this replica is not ready, and soon will be.
    Retry,
    Store(Error),
    /// This replica has committed records from this offset on, and the leader lacks them.
    LeaderLacksCommitted(Offset),
}

impl From<Error> for FollowerError {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl<'a> FollowerLog<'a> {
    pub(super) fn new(
        replicas: &'a ReplicaManager,
        store: &'a Store,
        source: FetchSource,
        partition: PartitionId,
    ) -> Self {
        Self { replicas, store, source, partition }
    }

    /// Runs `work` on the replica, if that still fetches from this source.
    fn with_follower<T>(&self, work: impl FnOnce(&mut Replica) -> T) -> Option<T> {
        self.replicas.with_existing(self.partition, |replica| {
            if replica.fetches_from(self.source) { Some(work(replica)) } else { None }
        })?
    }

    fn follows_in(&self, epoch: LeaderEpoch) -> bool {
        self.with_follower(|replica| replica.epoch()) == Some(epoch)
    }

    /// `records` are the batches of an [`Update::Records`].
    pub(super) fn apply(
        &self,
        epoch: LeaderEpoch,
        update: Update,
        records: Bytes,
    ) -> Result<Applied, FollowerError> {
        if !self.follows_in(epoch) {
            return Ok(Applied::Unchanged);
        }
        let own = self.store.offsets(self.partition)?;
        let edit = match update {
            Update::Refused => return Err(FollowerError::Retry),
            Update::OutOfRange { log_start } => {
                self.check_uncommitted(log_start, own.start())?;
                LogEdit::Restart(log_start, Bytes::new())
            }
            Update::Diverged { epoch: common_epoch, end: leader_end } => {
                let own_end = self.store.end_of_epoch(self.partition, common_epoch)?;
                let end = leader_end.min(own_end.map_or(own.appended(), |(_, end)| end));
                self.check_uncommitted(end, own.start())?;
                if end <= own.start() {
                    LogEdit::Restart(end, Bytes::new())
                } else {
                    LogEdit::Truncate(end)
                }
            }
            Update::Offsets(leader) => {
                self.with_follower(|replica| {
                    replica.on_leader_offsets(leader.high_watermark, leader.durable_everywhere);
                });
                if leader.log_start <= own.start() {
                    return Ok(Applied::Unchanged);
                }
                LogEdit::AdvanceStart(leader.log_start)
            }
            Update::Records { from } if from != own.appended() => return Err(FollowerError::Retry),
            Update::Records { from } if self.has_missed_compaction(epoch, from, &records) => {
                LogEdit::Restart(own.start(), Bytes::new())
            }
            Update::Records { from } => match Header::new(&records).map(Header::base_offset) {
                // This log is empty, and the leader's log start offset is inside a batch.
                Ok(base) if base < from && own.start() == from => LogEdit::Restart(base, records),
                _ => {
                    self.append(records)?;
                    return Ok(Applied::Appended);
                }
            },
        };
        Ok(Applied::Needs(edit))
    }

    /// Fails if this log has a committed record at or after `from`. A record ceases to be committed
    /// only through an election that the metadata records as having lost it.
    fn check_uncommitted(&self, from: Offset, log_start: Offset) -> Result<(), FollowerError> {
        let metadata = self.replicas.applied_metadata();
        if let Some(state) = metadata.partition(self.partition)
            && let Some(committed) = self.with_follower(|replica| replica.committed_offset(state))
            && from.max(log_start) < committed
        {
            return Err(FollowerError::LeaderLacksCommitted(from));
        }
        Ok(())
    }

    /// Whether the leader has compacted records that this log has yet to fetch.
    ///
    /// Compaction waits for every assigned replica. So a gap in the offsets of `records` means that
    /// this log was restored, or is left from an earlier assignment, and may have keys whose
    /// tombstones are gone. Gaps are harmless only in a log that was empty in this leader epoch.
    fn has_missed_compaction(&self, epoch: LeaderEpoch, from: Offset, records: &[u8]) -> bool {
        let is_empty = self.store.offsets(self.partition).is_ok_and(|own| own.start() == from);
        let is_new_copy = self.with_follower(|replica| {
            if is_empty {
                replica.emptied_in = Some(epoch);
            }
            replica.emptied_in == Some(epoch)
        });
        if is_new_copy != Some(false) || !Rule::RecopyCompacted.holds() {
            return false;
        }
        let mut next = from;
        for header in batch::split(records).flat_map(Header::new) {
            if header.next_offset() - next > i64::from(header.record_count()) {
                let config = self.replicas.topic_config(self.partition.topic());
                return config.is_some_and(|config| config.is_compacted());
            }
            next = header.next_offset();
        }
        false
    }

    fn append(&self, records: Bytes) -> Result<(), FollowerError> {
        Ok(self.replicas.append_as_follower(self.partition, self.source, records)?)
    }

    /// Waits for a sync, if the flush rule or `must_sync` asks for one.
    pub(super) async fn wait_until_held(self, must_sync: bool) {
        let Ok(own) = self.store.offsets(self.partition) else { return };
        let needs_sync = self.with_follower(|it| must_sync || it.held_offset() < own.appended());
        if needs_sync == Some(true) {
            // A failure shows when the position is taken.
            let _ = self.store.sync(self.partition, own.appended()).await;
            self.replicas.on_synced(&[self.partition]);
        }
    }

    /// What to send in the next fetch, or `None` if the replica has left this source.
    pub(super) fn position(&self) -> Result<Option<FetchPosition>, FollowerError> {
        let partition = self.partition;
        let position = |replica: &mut Replica| {
            let (epoch, own) = (replica.epoch(), self.store.offsets(partition)?);
            if replica.held_offset() < own.appended() {
                return Err(FollowerError::Retry);
            }
            replica.reported_in = Some(epoch);
            let (log_start, durable, log_end) = (own.start(), own.durable(), own.appended());
            debug_assert!(log_start <= durable && durable <= log_end, "{own:?} are out of order");
            let last_epoch = self.replicas.epoch_before(partition, log_end);
            Ok(FetchPosition { partition, epoch, log_start, durable, log_end, last_epoch })
        };
        self.with_follower(position).transpose()
    }

    /// Carries out an edit that the leader of `epoch` has called for.
    pub(super) async fn edit(self, epoch: LeaderEpoch, edit: LogEdit) -> Result<(), FollowerError> {
        if !self.follows_in(epoch) {
            return Ok(());
        }
        let (store, id) = (self.store, self.partition);
        match edit {
            LogEdit::AdvanceStart(start) => store.advance_start(id, start).await?,
            LogEdit::Truncate(end) => {
                self.truncate(async { store.truncate(id, end).await.map(drop) }).await?;
            }
            LogEdit::Restart(start, records) => {
                self.truncate(store.restart_at(id, start)).await?;
                if !records.is_empty() && self.follows_in(epoch) {
                    self.append(records)?;
                }
            }
        }
        Ok(())
    }

    /// Runs `truncation`. Any role that the metadata gives the replica meanwhile waits until the
    /// end.
    async fn truncate(
        &self,
        truncation: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), FollowerError> {
        let id = self.partition;
        let before = self.store.offsets(id)?;
        self.with_follower(|replica| replica.is_truncating = true);
        let outcome = truncation.await;
        let after = self.store.offsets(id);
        self.replicas.finish_truncation(id, after.as_ref().ok().copied());
        outcome?;

        if let Some(topic) = self.replicas.applied_metadata().topic_by_id(id.topic()) {
            let (name, index, old, new) =
                (&topic.name, id.index(), before.appended(), after?.appended());
            tracing::info!(
                "the log of {name}-{index} does not match its leader's; it ended at {old}, and is \
                 copied from {new}"
            );
        }
        Ok(())
    }
}
