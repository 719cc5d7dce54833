//! Taking records and idle producers out of a log: from its start, its middle or its end.

use flushline_records::{Offset, PartitionId};

use super::Store;
use crate::log::Status;
use crate::{Compaction, Error, Retention, cleanup};

impl Store {
    /// Deletes the records before `start`, durably. It works on a full disk.
    ///
    /// # Errors
    /// If `start` is past the appended records, or the log is unknown or offline.
    pub async fn advance_start(&self, partition: PartitionId, start: Offset) -> Result<(), Error> {
        self.sync(partition, start).await?;
        if start <= self.offsets(partition)?.start {
            return Ok(());
        }
        let id = self.id(partition)?;
        self.core().move_start(id, start)?;
        self.core().wait_for(id, |log| log.state.start >= start.min(log.state.end)).await
    }

    /// Deletes the oldest segments that `retention` lets go and that end at or before `below`, short
    /// of any open transaction. It returns at once; the log's start moves with the next round.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn enforce_retention(
        &self,
        partition: PartitionId,
        retention: Retention,
        below: Offset,
    ) -> Result<(), Error> {
        let core = self.core();
        let start = {
            let mut state = core.state.borrow_mut();
            let log = state.log(partition)?;
            let start = retention.start(&log.state, log.stable(below), core.clock.expiry_ms());
            (start > log.state.start && log.status == Status::Online).then_some(start)
        };
        start.map_or(Ok(()), |start| core.move_start(self.id(partition)?, start))
    }

    /// Closes the segments of these logs that are too old to stay open, and waits a while for
    /// their closed segments to reach the disk. [`Self::compact`] passes over all others.
    pub async fn finish_segments(&self, logs: &[(PartitionId, Compaction)]) {
        let logs = logs.iter().filter_map(|&(it, policy)| Some((self.id(it).ok()?, policy)));
        cleanup::finish_segments(self.core(), logs).await;
    }

    /// Compacts the log before `below`, if it is due, and returns whether it was. If the keys did
    /// not all fit in memory, it is due again at once.
    ///
    /// # Errors
    /// If the log cannot be read or the disk is full. The log is whole either way.
    pub async fn compact(
        &self,
        partition: PartitionId,
        policy: Compaction,
        below: Offset,
    ) -> Result<bool, Error> {
        cleanup::compact(self.core(), self.id(partition)?, policy, below).await
    }

    /// Forgets the producers that have not written for `idle_ms` and have no transaction open. They
    /// may resume at any sequence.
    pub fn expire_producers(&self, idle_ms: i64) {
        let before_ms = self.core().clock.expiry_ms().saturating_sub(idle_ms);
        for log in self.core().state.borrow_mut().logs.values_mut() {
            log.expire_producers(before_ms);
        }
    }

    /// Deletes the batch that holds `end` and all after it, durably, and returns the new end.
    /// Appends are refused meanwhile.
    ///
    /// # Errors
    /// As [`Self::read`].
    pub async fn truncate(&self, partition: PartitionId, end: Offset) -> Result<Offset, Error> {
        cleanup::truncate(self.core(), self.id(partition)?, end).await
    }

    /// Empties the log, durably, and has it go on at `start`. It forgets its producers and epochs.
    ///
    /// # Errors
    /// If the log is unknown, offline or being truncated.
    pub async fn restart_at(&self, partition: PartitionId, start: Offset) -> Result<(), Error> {
        cleanup::restart(self.core(), self.id(partition)?, start).await
    }
}
