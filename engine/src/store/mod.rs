//! One core's logs, as the server sees them.
//!
//! Appending is not acknowledging: an append gets its offsets at once, and is safe only when the
//! durable offset has passed it. The caller decides when to ask for that, and bounds how much it
//! has staged; the store holds a batch's bytes until then.

mod documents;
mod health;
mod mending;
mod producers;
mod reading;
mod removing;
mod report;
mod state;
mod transactions;
mod upkeep;

use std::cell::OnceCell;
use std::rc::Rc;

use bytes::Bytes;
use flushline_records::batch::{Batch, Marker};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
pub use producers::FirstBatch;
pub(crate) use producers::ProducerCount;
use rand::Rng;
pub use report::{Changes, Offsets, Round, Stats};
pub(crate) use state::{Core, Phase, State};
pub use transactions::ProducerState;

use crate::commit::debt::Debt;
use crate::commit::journal::Entry;
use crate::commit::space;
use crate::disk::{Disk, File};
use crate::log::{Change, Log, LogId, LogState};
use crate::rules::Rule;
use crate::{Appended, Clock, Error, Layout, LogConfig, OpenError, recovery};

/// A handle to one core's logs. Clones are cheap, and stay on that core's thread.
#[derive(Clone)]
pub struct Store(Rc<Shared>);

struct Shared {
    core: Core,
    /// Missing if the store was offline from the start.
    journal: Option<File>,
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
        let core = layout.core(disk, clock, core, seed);
        let journal = match recovery::recover(&core).await {
            Ok(journal) => Some(journal),
            Err(error @ (OpenError::Damaged(_) | OpenError::Io { .. })) => {
                core.go_offline(&mut core.state.borrow_mut(), error.to_string());
                None
            }
            Err(error) => return Err(error),
        };
        Ok(Self(Rc::new(Shared { core, journal, outcome: OnceCell::new() })))
    }

    pub(crate) fn core(&self) -> &Core {
        &self.0.core
    }

    fn id(&self, partition: PartitionId) -> Result<LogId, Error> {
        Ok(self.core().state.borrow_mut().log(partition)?.state.id)
    }

    /// Commits, checkpoints and tidies until the store has closed or failed. Spawn it once.
    pub async fn run(self) {
        let core = self.core();
        let outcome = match &self.0.journal {
            Some(journal) => upkeep::run(core, journal).await,
            None => core.state.borrow().check_online(),
        };
        let state = &mut *core.state.borrow_mut();
        if state.phase == Phase::Drained {
            state.phase = Phase::Closed;
        }
        let _ = self.0.outcome.set(outcome);
        core.announce(state);
    }

    /// Commits all that is staged and takes a last checkpoint. [`Self::run`] must be running.
    ///
    /// # Errors
    /// If the store is offline or the checkpoint failed. What was durable stays so.
    pub async fn close(&self) -> Result<(), Error> {
        let core = self.core();
        if core.state.borrow().phase == Phase::Serving {
            let state = &mut *core.state.borrow_mut();
            (state.phase, state.checkpoints.failures) = (Phase::Closing, 0);
            core.wake.commit.notify_one();
        }
        loop {
            if let Some(outcome) = self.0.outcome.get() {
                return outcome.clone();
            }
            core.wake.progress.notified().await;
        }
    }

    /// Whether the previous run made everything that it had appended durable.
    pub fn stopped_cleanly(&self) -> bool {
        self.core().state.borrow().stopped_cleanly
    }

    /// Every partition with a log here, offline ones too.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.core().state.borrow().partitions.keys().copied().collect()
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
        let core = self.core();
        let state = &mut *core.state.borrow_mut();
        state.check_serving()?;
        if !state.partitions.contains_key(&partition) {
            let fresh = core.config.rules.keep(Rule::Incarnation);
            let log = LogId(if fresh { state.random.random() } else { partition.index().into() });
            state.insert(LogState::new(log, partition, topic.to_owned()));
            state.uncreated.insert(log);
            state.lifecycle.push_back(Entry {
                log,
                change: Change::Create { partition, topic: topic.to_owned() },
            });
            core.request_sync(state);
        }
        if let Ok(log) = state.log(partition) {
            log.config = config;
        }
        Ok(())
    }

    /// Deletes a partition's log, offline or not. A crash may bring it back, until the next round.
    pub fn delete(&self, partition: PartitionId) {
        let core = self.core();
        let state = &mut *core.state.borrow_mut();
        if let Some(log) = state.partitions.remove(&partition) {
            state.lifecycle.push_back(Entry { log, change: Change::Delete });
            core.request_sync(state);
            core.announce(state);
        }
    }

    /// Whether no crash can bring back a log that has been deleted.
    pub fn deletions_are_durable(&self) -> bool {
        let state = self.core().state.borrow();
        state.check_online().is_ok() && state.logs.len() == state.partitions.len()
    }

    /// Stages a batch at the log's end. A batch that its producer sent before is not staged again.
    ///
    /// # Errors
    /// If the log is unknown or offline, the disk is full, or the batch is too large, out of turn,
    /// or transactional and not [admitted](Self::admit).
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
        let core = self.core();
        let state = &mut *core.state.borrow_mut();
        state.check_serving()?;
        let (bytes, log) = (batch.bytes().len(), state.log(partition)?);
        let (id, mut debt) = (log.state.id, Debt::of_bytes(bytes as u64));
        if !log.has_queued_records() {
            debt += Debt::of_staged(log);
        }
        // An open transaction holds retention back, so its marker must not wait for space.
        let is_exempt = |state: &State| {
            Marker::read(batch.bytes()).is_some()
                || state.space.exempt_topics.contains(&state.logs[&id].state.topic)
        };
        if bytes > core.config.batch_bytes_max() {
            return Err(Error::BatchTooLarge);
        } else if !space::admit(core, state, debt, is_exempt) {
            return Err(Error::DiskFull);
        }
        let log = state.logs.get_mut(&id).ok_or(Error::UnknownLog)?;
        let before = log.appended;
        let outcome = stage(log, batch)?;
        if log.appended > before {
            if !std::mem::replace(&mut log.queued, true) {
                state.queue.push_back(id);
            }
            state.staged_bytes += bytes as u64;
            if state.staged_bytes >= core.config.write_bytes_max as u64 {
                core.request_sync(state);
            }
        }
        Ok(outcome)
    }

    /// Lets a topic's logs take records on a full disk, until the reserves are nearly spent.
    pub fn keep_writable(&self, topic: &str) {
        self.core().state.borrow_mut().space.exempt_topics.push(topic.to_owned());
    }

    /// Has the next round commit all that this core has staged.
    pub fn request_sync(&self) {
        self.core().request_sync(&mut self.core().state.borrow_mut());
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
        self.core()
            .wait_for(self.id(partition)?, |log| log.state.end >= through || log.appended < through)
            .await?;
        if self.offsets(partition)?.durable < through {
            Err(Error::OffsetOutOfRange)
        } else {
            Ok(())
        }
    }

    /// Waits for news of commits and failures. A store has one such listener.
    pub async fn changes(&self) -> Changes {
        loop {
            let changes = std::mem::take(&mut self.core().state.borrow_mut().changes);
            if !changes.is_empty() {
                return changes;
            }
            self.core().wake.changes.notified().await;
        }
    }

    /// # Errors
    /// If the log is unknown or offline.
    pub fn offsets(&self, partition: PartitionId) -> Result<Offsets, Error> {
        let mut state = self.core().state.borrow_mut();
        let log = state.log(partition)?;
        let (start, durable) = (log.state.start, log.state.end);
        Ok(Offsets { start, durable, appended: log.appended })
    }

    /// The bytes of a log's durable batches.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn size(&self, partition: PartitionId) -> Result<u64, Error> {
        Ok(self.core().state.borrow_mut().log(partition)?.state.size())
    }

    /// Stamps later batches with `epoch`, unless the log has records of a newer one. `last_loss` is
    /// the latest epoch before which acknowledged records may be missing; each producer that has not
    /// written since may skip forward once.
    ///
    /// # Errors
    /// If the log is unknown, offline or being truncated.
    pub fn begin_epoch(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        last_loss: Option<LeaderEpoch>,
    ) -> Result<(), Error> {
        let begun = {
            let mut state = self.core().state.borrow_mut();
            let log = state.log(partition)?;
            log.check_not_truncating()?;
            log.epochs.begin(epoch, log.appended, last_loss).then_some(log.appended)
        };
        if let Some(start) = begun {
            self.core().stage(self.id(partition)?, Change::Epoch { epoch, start, last_loss })?;
        }
        Ok(())
    }

    /// Whether damage has been found in the log, and is not mended yet.
    pub fn is_damaged(&self, partition: PartitionId) -> bool {
        self.core().state.borrow_mut().log(partition).is_ok_and(|log| log.is_damaged())
    }

    /// Whether a repair has given up records of the log, which has been neither led nor emptied since.
    pub fn is_repaired(&self, partition: PartitionId) -> bool {
        self.core().state.borrow_mut().log(partition).is_ok_and(|log| log.state.is_repaired)
    }

    pub fn stats(&self) -> Stats {
        let core = self.core();
        let state = core.state.borrow();
        let offline = state.check_online().is_err();
        Stats {
            syncs: core.io.syncs.get(),
            written_bytes: core.io.written_bytes.get(),
            checkpoints: state.checkpoints.completed,
            journal_used_bytes: state.journal.used(),
            offline_logs: state.logs.values().filter(|log| offline || log.is_offline()).count(),
            damaged_logs: state.logs.values().filter(|log| log.is_damaged()).count(),
            offline,
            disk_full: state.space.is_full(),
        }
    }
}
