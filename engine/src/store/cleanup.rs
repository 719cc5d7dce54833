//! Taking records and idle producers out of a log: from its start, its middle or its end.

use flushline_records::{Offset, PartitionId};

use super::Store;
use crate::cleanup::{Compaction, Retention};
use crate::error::Error;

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
        self.parts().queue.move_start(id, start)?;
        self.parts().queue.sync_until(id, |log| log.state.start >= start.min(log.state.end)).await
    }

    /// Deletes the oldest segments that `retention` lets go and that end at or before `below`,
    /// short of any open transaction. It returns at once; the log's start moves with the next
    /// round.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn enforce_retention(
        &self,
        partition: PartitionId,
        retention: Retention,
        below: Offset,
    ) -> Result<(), Error> {
        self.parts().cleaner.enforce_retention(self.id(partition)?, retention, below)
    }

    /// Unless the log or `below` changes, [`Self::enforce_retention`] has nothing more to delete
    /// before this time of [`Clock::expiry_ms`](crate::Clock::expiry_ms). `None` means never.
    pub fn retention_due_ms(&self, partition: PartitionId, retention: Retention) -> Option<i64> {
        retention.due_ms(&self.logs().of(partition).ok()?.state)
    }

    /// As [`Self::retention_due_ms`], for [`Self::roll_segments`] and [`Self::compact`].
    pub fn compaction_due_ms(
        &self,
        partition: PartitionId,
        policy: Compaction,
        below: Offset,
    ) -> Option<i64> {
        let log = self.logs().of(partition).ok()?;
        policy.due_ms(&log, below, self.parts().env.clock.expiry_ms())
    }

    /// Closes the segments of these logs that are too old to stay open, and waits up to 5 s for
    /// that to be durable. [`Self::compact`] works only on closed segments.
    pub async fn roll_segments(&self, logs: &[(PartitionId, Compaction)]) {
        let logs = logs.iter().filter_map(|&(it, policy)| Some((self.id(it).ok()?, policy)));
        self.parts().cleaner.roll_segments(logs).await;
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
        self.parts().cleaner.compact(self.id(partition)?, policy, below).await
    }

    /// Forgets the producers that have not written for `idle_ms` and have no transaction open. They
    /// may resume at any sequence.
    pub fn expire_producers(&self, idle_ms: i64) {
        let before_ms = self.parts().env.clock.expiry_ms().saturating_sub(idle_ms);
        self.update_logs_with_producers(|log| log.expire_producers(before_ms));
    }

    /// Deletes the batch that holds `end` and all after it, durably, and returns the new end.
    /// Appends are refused meanwhile.
    ///
    /// # Errors
    /// As [`Self::read`].
    pub async fn truncate(&self, partition: PartitionId, end: Offset) -> Result<Offset, Error> {
        self.parts().cleaner.truncate(self.id(partition)?, end).await
    }

    /// Empties the log, durably, and has it continue at `start`. It forgets its producers and
    /// epochs.
    ///
    /// # Errors
    /// If the log is unknown, offline or being truncated.
    pub async fn restart_at(&self, partition: PartitionId, start: Offset) -> Result<(), Error> {
        self.parts().cleaner.restart(self.id(partition)?, start).await
    }
}
