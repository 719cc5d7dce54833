//! What a follower does with one partition's log.
//!
//! Each step first checks that the replica still follows the same leader in the same epoch, so an
//! answer from a deposed leader changes nothing.

use std::sync::Arc;

use bytes::Bytes;
use flushline_engine::Error;
use flushline_records::batch::{self, Header};
use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::messages::{News, Position};
use crate::cluster::metadata::Topic;
use crate::replica::manager::Core;
use crate::replica::partition::{Replica, Source};
use crate::rules::Rule;

/// One partition, as copied from one source.
#[derive(Clone, Copy)]
pub(super) struct Copy<'a> {
    pub(super) core: &'a Core,
    pub(super) source: Source,
    pub(super) partition: PartitionId,
}

pub(super) enum Setback {
    NotYet,
    Failed(Error),
    /// The leader's log ends here, before records that this replica knows to be committed.
    LeaderIsShort(Offset),
    Needs(Work),
}

/// A change of the log that waits for the disk.
pub(super) enum Work {
    AdvanceStart(Offset),
    Truncate(Offset),
    /// Empties the log, and then appends these batches.
    Restart(Offset, Bytes),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Copy<'_> {
    fn with_replica<T>(&self, work: impl FnOnce(&mut Replica) -> T) -> Option<T> {
        let mut replicas = self.core.replicas.borrow_mut();
        let replica = replicas.get_mut(&self.partition);
        replica.filter(|it| it.source() == Some(self.source) && !it.is_cutting).map(work)
    }

    fn follows_in(&self, epoch: LeaderEpoch) -> bool {
        self.with_replica(|replica| replica.epoch()) == Some(epoch)
    }

    /// Returns whether the log has grown.
    pub(super) fn apply(
        &self,
        epoch: LeaderEpoch,
        news: News,
        records: Bytes,
    ) -> Result<bool, Setback> {
        if !self.follows_in(epoch) {
            return Ok(false);
        }
        let (store, id) = (&self.core.store, self.partition);
        let own = store.offsets(id)?;
        match news {
            News::Refused => Err(Setback::NotYet),
            News::Apart(start) => {
                self.check_uncommitted(start, own.start())?;
                Err(Setback::Needs(Work::Restart(start, Bytes::new())))
            }
            News::Diverged(common, ended) => {
                let own_end =
                    store.end_of_epoch(id, common)?.map_or(own.appended(), |(_, end)| end);
                self.check_uncommitted(ended.min(own_end), own.start())?;
                Err(Setback::Needs(match ended.min(own_end) {
                    end if end <= own.start() => Work::Restart(end, Bytes::new()),
                    end => Work::Truncate(end),
                }))
            }
            News::Marks(marks) => {
                self.with_replica(|it| it.learn(marks.high_watermark, marks.durable_everywhere));
                match marks.start > own.start() {
                    true => Err(Setback::Needs(Work::AdvanceStart(marks.start))),
                    false => Ok(false),
                }
            }
            News::Records(from) if from != own.appended() => Err(Setback::NotYet),
            News::Records(from) if self.has_missed_compaction(epoch, from, &records) => {
                Err(Setback::Needs(Work::Restart(own.start(), Bytes::new())))
            }
            News::Records(from) => match Header::new(&records).map(Header::base_offset) {
                // The leader's log starts inside a batch.
                Ok(base) if base < from && own.start() == from => {
                    Err(Setback::Needs(Work::Restart(base, records)))
                }
                _ => self.append(records).map(|()| true),
            },
        }
    }

    /// Refuses to give up the records from `from` on if any of them is committed. Only an election
    /// that is on record as having lost records makes committed ones void.
    fn check_uncommitted(&self, from: Offset, start: Offset) -> Result<(), Setback> {
        let metadata = self.core.adopted();
        let state = metadata.partition(self.partition);
        match state.and_then(|state| self.with_replica(|replica| replica.committed(state))) {
            Some(committed) if from.max(start) < committed => Err(Setback::LeaderIsShort(from)),
            _ => Ok(()),
        }
    }

    /// Compaction waits for every assigned replica. So a gap in what comes next means that this log
    /// was restored or is left from an earlier assignment, and may hold keys whose tombstones are
    /// gone. Gaps are expected only in a copy from the start, made from one leader.
    fn has_missed_compaction(&self, epoch: LeaderEpoch, from: Offset, records: &[u8]) -> bool {
        let (core, id) = (self.core, self.partition);
        let is_empty = core.store.offsets(id).is_ok_and(|own| own.start() == from);
        let is_new_copy = self.with_replica(|replica| {
            if is_empty {
                replica.emptied_in = Some(epoch);
            }
            replica.emptied_in == Some(epoch)
        });
        if is_new_copy != Some(false) || !Rule::RecopyCompacted.holds() {
            return false;
        }
        let mut next = from;
        let has_gap = batch::split(records).flat_map(Header::new).any(|header| {
            let before = std::mem::replace(&mut next, header.next_offset());
            next - before > i64::from(header.record_count())
        });
        let is_compacted =
            |topic: &Arc<Topic>| core.settings.topic_defaults.with(&topic.overrides).is_compacted();
        has_gap && core.adopted().topic_by_id(id.topic()).is_some_and(is_compacted)
    }

    fn append(&self, records: Bytes) -> Result<(), Setback> {
        let core = self.core;
        core.metrics.replicated_bytes_total.increment(records.len() as u64);
        let outcome = core.store.replicate(self.partition, records);
        let (end, now) = (core.store.offsets(self.partition)?.appended(), core.now());
        let copied = |replica: &mut Replica| {
            core.require_syncs(self.partition, replica);
            core.drive(replica, |replica, _| replica.copied(end, now, core.sync_time.get()))
        };
        self.with_replica(copied).into_iter().for_each(|due| core.schedule_sync(due, now));
        Ok(outcome?)
    }

    /// Waits for the disk, if the flush rule or the caller asks for that.
    pub(super) async fn hold(&self, must_sync: bool) {
        let Ok(own) = self.core.store.offsets(self.partition) else { return };
        if self.with_replica(|replica| must_sync || replica.held() < own.appended()) == Some(true) {
            // A failure shows when the position is taken.
            let _ = self.core.store.sync(self.partition, own.appended()).await;
            self.core.settle(&[self.partition]);
        }
    }

    /// What to tell the leader, if it still is that.
    pub(super) fn position(&self) -> Result<Option<Position>, Setback> {
        let (core, partition) = (self.core, self.partition);
        let position = |replica: &mut Replica| {
            let (epoch, own) = (replica.epoch(), core.store.offsets(partition)?);
            if replica.held() < own.appended() {
                return Err(Setback::NotYet);
            }
            replica.reported_in = Some(epoch);
            let (start, durable, end) = (own.start(), own.durable(), own.appended());
            let last_epoch = core.epoch_before(partition, end);
            Ok(Position { partition, epoch, start, durable, end, last_epoch })
        };
        self.with_replica(position).transpose()
    }

    pub(super) async fn carry_out(
        self,
        epoch: LeaderEpoch,
        work: Work,
    ) -> (PartitionId, Result<(), Setback>) {
        let (store, id) = (&self.core.store, self.partition);
        let outcome = match work {
            _ if !self.follows_in(epoch) => Ok(()),
            Work::AdvanceStart(start) => {
                store.advance_start(id, start).await.map_err(Setback::from)
            }
            Work::Truncate(end) => {
                self.cut(async { store.truncate(id, end).await.map(drop) }).await
            }
            Work::Restart(start, records) => match self.cut(store.restart_at(id, start)).await {
                Ok(()) if !records.is_empty() && self.follows_in(epoch) => self.append(records),
                outcome => outcome,
            },
        };
        (id, outcome)
    }

    /// Whatever role the replica gets meanwhile waits until the cut is over.
    async fn cut(&self, cutting: impl Future<Output = Result<(), Error>>) -> Result<(), Setback> {
        let (core, id) = (self.core, self.partition);
        let before = core.store.offsets(id)?;
        self.with_replica(|replica| replica.is_cutting = true);
        let outcome = cutting.await;
        let after = core.store.offsets(id);
        if let Some(replica) = core.replicas.borrow_mut().get_mut(&id).filter(|it| it.is_cutting) {
            replica.is_cutting = false;
            if let Ok(own) = &after {
                core.drive(replica, |replica, _| replica.was_cut(own.start(), own.durable()));
            }
        }
        let _ = core.realign(id);
        outcome?;

        if let Some(topic) = core.adopted().topic_by_id(id.topic()) {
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
