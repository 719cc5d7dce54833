//! One core's logs, as the server sees them. [`Store`] is a facade: it finds a partition's log, and
//! hands each call to the part that does the work.
//!
//! Appending is not acknowledging: an append gets its offsets at once, and is safe only when the
//! durable offset has passed it. The caller decides when to ask for a sync, and bounds how much it
//! has staged. The store holds a batch's bytes in memory until they are durable.

mod background;
mod cleanup;
mod documents;
mod health;
mod mending;
mod producers;
mod read;
mod report;
mod transactions;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use flushline_records::batch::{Batch, Marker};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use producers::ProducerCount;
pub use report::{Offsets, Stats};
pub use transactions::ProducerState;

use crate::clock::Clock;
use crate::config::{Config, LogConfig};
use crate::disk::Disk;
use crate::error::{Error, OpenError};
use crate::layout::Layout;
use crate::log::{Appended, Change, Changes, Log, LogId, LogTable, Phase};
use crate::parts::Parts;

/// A handle to one core's logs. Clones are cheap, and stay on that core's thread.
#[derive(Clone)]
pub struct Store(Rc<Shared>);

struct Shared {
    parts: Parts,
    producer_count: ProducerCount,
    /// Set when [`Store::run`] ends.
    outcome: OnceCell<Result<(), Error>>,
}

impl Store {
    /// Recovers core number `core`. If its journal or checkpoint is damaged, the store opens
    /// offline and leaves its files as they are.
    ///
    /// # Errors
    /// If a file has a newer format, or the disk has no room for a checkpoint.
    pub async fn open(
        disk: Rc<dyn Disk>,
        clock: Rc<dyn Clock>,
        layout: &Layout,
        core: usize,
        seed: u64,
    ) -> Result<Self, OpenError> {
        let parts = layout.parts(disk, clock, core, seed);
        match parts.recovery.recover().await {
            Err(error @ (OpenError::Damaged(_) | OpenError::Io { .. })) => {
                parts.logs.go_offline(error.to_string());
            }
            recovered => recovered?,
        }
        let producer_count = ProducerCount::new(Arc::clone(&layout.producers));
        Ok(Self(Rc::new(Shared { parts, producer_count, outcome: OnceCell::new() })))
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.0.parts
    }

    pub(crate) fn logs(&self) -> &LogTable {
        &self.0.parts.logs
    }

    fn id(&self, partition: PartitionId) -> Result<LogId, Error> {
        Ok(self.logs().of(partition)?.state.id)
    }

    /// Commits, takes checkpoints, moves records and removes old files, until the store has closed or failed.
    /// Spawn it once.
    pub async fn run(self) {
        let outcome = background::run(self.parts()).await;
        self.logs().advance(&Phase::Drained, Phase::Closed);
        let _ = self.0.outcome.set(outcome);
        self.logs().announce();
    }

    /// Commits all that is staged and takes a last checkpoint. [`Self::run`] must be running.
    ///
    /// # Errors
    /// If the store is offline or the checkpoint failed. What was durable stays so.
    pub async fn close(&self) -> Result<(), Error> {
        let Parts { env, logs, schedule, .. } = self.parts();
        if logs.advance(&Phase::Serving, Phase::Closing) {
            schedule.reset_failures();
            env.wake.committer.notify_one();
        }
        loop {
            if let Some(outcome) = self.0.outcome.get() {
                return outcome.clone();
            }
            env.wake.progress.notified().await;
        }
    }

    /// Whether the previous run made everything that it had appended durable.
    pub fn stopped_cleanly(&self) -> bool {
        self.parts().recovery.stopped_cleanly()
    }

    /// Whether only the process of the previous run has died, and every batch that it had
    /// [copied to the tail](Self::copy_to_tail) is durable now.
    pub fn has_kept_windows(&self) -> bool {
        self.parts().recovery.has_kept_windows()
    }

    /// Every partition with a log here, offline ones too.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.logs().partitions().keys().copied().collect()
    }

    /// Gives `partition` a log if it has none, and sets its configuration.
    ///
    /// # Errors
    /// If the store is offline or closing.
    pub fn create(
        &self,
        partition: PartitionId,
        topic: &str,
        config: LogConfig,
    ) -> Result<(), Error> {
        let Parts { logs, queue, .. } = self.parts();
        logs.check_serving()?;
        if !logs.partitions().contains_key(&partition) {
            queue.push_lifecycle(logs.create(partition, topic));
        }
        if let Ok(mut log) = logs.of(partition) {
            log.config = config;
        }
        Ok(())
    }

    /// Deletes a partition's log, offline or not. A crash may bring it back, until the next round.
    pub fn delete(&self, partition: PartitionId) {
        if let Some(entry) = self.logs().delete(partition) {
            self.parts().queue.push_lifecycle(entry);
            self.logs().announce();
        }
    }

    /// Whether no crash can bring back a log that has been deleted.
    pub fn deletions_are_durable(&self) -> bool {
        self.logs().are_deletions_durable()
    }

    /// Stages a batch at the log's end. A batch that its producer sent before is not staged again.
    ///
    /// # Errors
    /// If the log is unknown or offline, the disk is full, or the batch is too large, out of
    /// sequence, or transactional and not [admitted](Self::admit).
    pub fn append(&self, partition: PartitionId, batch: Batch) -> Result<Appended, Error> {
        self.append_if(partition, batch, |_| Ok(()))
    }

    /// Stages what [`Self::read`] gave on the partition's leader, with its offsets and epochs.
    ///
    /// # Errors
    /// As [`Self::append`], or if a batch is damaged or does not follow the log's last one. The
    /// batches before it stay staged.
    pub fn replicate(&self, partition: PartitionId, mut batches: Bytes) -> Result<(), Error> {
        while !batches.is_empty() {
            self.stage_batch(partition, Batch::take_stored(&mut batches)?, Log::replicate)?;
        }
        Ok(())
    }

    fn stage_batch<T>(
        &self,
        partition: PartitionId,
        batch: Batch,
        stage: impl FnOnce(&mut Log, Batch) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Parts { logs, queue, space, .. } = self.parts();
        logs.check_serving()?;
        let bytes = batch.bytes().len();
        let mut log = logs.of(partition)?;
        // An open transaction holds retention back, so its marker must not wait for space.
        let is_exempt =
            || Marker::read(batch.bytes()).is_some() || space.is_exempt(&log.state.topic);
        if bytes > Config::BATCH_BYTES_MAX {
            return Err(Error::BatchTooLarge);
        } else if !space.admit(bytes as u64, queue.staged_bytes(), is_exempt) {
            return Err(Error::DiskFull);
        }
        let before = log.appended;
        let outcome = stage(&mut log, batch)?;
        debug_assert!(log.appended >= before, "an append moved the log's end back");
        if log.appended > before {
            queue.note_staged(&mut log, bytes as u64);
        }
        Ok(outcome)
    }

    /// Has the next start answer [`Self::has_kept_windows`] for this run. Call it only once the
    /// answer for the previous run has been acted on.
    pub fn begin_tail(&self) {
        // Without a header, the next start takes the windows for lost.
        let _ = self.parts().tail.begin();
    }

    /// Copies the partitions' staged batches to the page cache, where they outlive the process. It
    /// may have no room for them: [`Self::kept_offset`] has the outcome.
    pub fn copy_to_tail(&self, partitions: impl Iterator<Item = PartitionId>) {
        self.parts().tail.copy(partitions);
    }

    /// The offset before which a crash of the process alone loses no record.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn kept_offset(&self, partition: PartitionId) -> Result<Offset, Error> {
        self.logs().of(partition).map(|log| log.in_tail.max(log.state.end))
    }

    /// Lets a topic's logs take records on a full disk, until the reserves are nearly spent.
    pub fn exempt_from_disk_full(&self, topic: &str) {
        self.parts().space.exempt(topic);
    }

    /// Has the next round commit all that this core has staged.
    pub fn request_sync(&self) {
        self.parts().queue.request_sync();
    }

    /// Waits until the records before `through` are durable.
    ///
    /// # Errors
    /// If the log goes offline or is deleted first.
    pub async fn sync(&self, partition: PartitionId, through: Offset) -> Result<(), Error> {
        if through > self.offsets(partition)?.appended {
            return Err(Error::OffsetOutOfRange);
        }
        // A truncation may take the records away first.
        let is_settled = |log: &Log| log.state.end >= through || log.appended < through;
        self.parts().queue.sync_until(self.id(partition)?, is_settled).await?;
        if self.offsets(partition)?.durable < through {
            Err(Error::OffsetOutOfRange)
        } else {
            Ok(())
        }
    }

    /// Waits until a round has committed or a log has gone offline. A store has one such listener.
    pub async fn changes(&self) -> Changes {
        self.logs().next_changes().await
    }

    /// # Errors
    /// If the log is unknown or offline.
    pub fn offsets(&self, partition: PartitionId) -> Result<Offsets, Error> {
        let log = self.logs().of(partition)?;
        log.debug_assert_invariants();
        let (start, durable) = (log.state.start, log.state.end);
        Ok(Offsets { start, durable, appended: log.appended })
    }

    /// The bytes of a log's durable batches.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn size(&self, partition: PartitionId) -> Result<u64, Error> {
        Ok(self.logs().of(partition)?.state.size())
    }

    /// Stamps later batches with `epoch`, unless the log has records of a newer one. `last_loss` is
    /// the latest epoch before which acknowledged records may be missing; each producer that has
    /// not written since may skip forward once.
    ///
    /// # Errors
    /// If the log is unknown, offline or being truncated.
    pub fn begin_epoch(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        last_loss: Option<LeaderEpoch>,
    ) -> Result<(), Error> {
        let mut log = self.logs().of(partition)?;
        log.check_not_truncating()?;
        let (id, start) = (log.state.id, log.appended);
        if log.epochs.begin(epoch, start, last_loss) {
            drop(log);
            self.parts().queue.stage(id, Change::Epoch { epoch, start, last_loss })?;
        }
        Ok(())
    }

    /// Whether damage has been found in the log, and is not mended yet.
    pub fn is_damaged(&self, partition: PartitionId) -> bool {
        self.logs().of(partition).is_ok_and(|log| log.is_damaged())
    }

    /// Whether a repair has taken records out of the log, and since then no leader epoch has begun
    /// in it and it has not been emptied.
    pub fn is_repaired(&self, partition: PartitionId) -> bool {
        self.logs().of(partition).is_ok_and(|log| log.state.is_repaired)
    }

    pub fn stats(&self) -> Stats {
        let Parts { env, logs, catalog, journal, schedule, space, mover, .. } = self.parts();
        let journal_extents = logs.usage().journal_extents();
        let (offline, tally) = (logs.is_offline(), logs.tally());
        Stats {
            syncs: env.io.syncs(),
            written_bytes: env.io.written_bytes(),
            checkpoints: schedule.completed(),
            journal_used_bytes: journal.used(),
            journal_extents_share: journal_extents as f64 / env.config.extents_max as f64,
            shared_file_bytes: catalog.total_bytes(),
            moved_bytes: mover.moved_bytes(),
            stale_age: catalog.stale_age(),
            offline_logs: if offline { logs.all().len() } else { tally.offline.len() },
            damaged_logs: tally.damaged.len(),
            offline,
            disk_full: space.is_full(),
        }
    }
}
