//! Truncates a log at a batch boundary, or empties it. The log continues in a new segment.

use flushline_records::Offset;

use super::Cleaner;
use crate::error::Error;
use crate::log::{Change, LogId, LogTable, Status};
use crate::read::TruncationPoint;
use crate::rules::without_rule;

impl Cleaner {
    /// Returns the log's new end.
    pub(crate) async fn truncate(&self, id: LogId, end: Offset) -> Result<Offset, Error> {
        let _guard = TruncationGuard::begin(&self.logs, id)?;
        self.queue.sync_until(id, |log| log.staged.is_empty()).await?;
        let offsets = self.logs.live(id).map(|log| log.state.start..log.state.end)?;
        if end >= offsets.end {
            return Ok(offsets.end);
        } else if end < offsets.start {
            return Err(Error::OffsetOutOfRange);
        }
        let TruncationPoint { end, segment_end } = self.reader.truncation_point(id, end).await?;
        self.forget_copies(id).await?;
        self.queue.commit(id, Change::Truncate { end, last: segment_end }).await?;
        Ok(end)
    }

    /// Empties the log, which then continues at `start`.
    pub(crate) async fn restart(&self, id: LogId, start: Offset) -> Result<(), Error> {
        let _guard = TruncationGuard::begin(&self.logs, id)?;
        self.queue.sync_until(id, |log| log.staged.is_empty()).await?;
        self.forget_copies(id).await?;
        self.queue.commit(id, Change::Restart(start)).await
    }

    /// Waits until no start can find the log's batches in the tail. They must all be durable.
    async fn forget_copies(&self, id: LogId) -> Result<(), Error> {
        without_rule!(TailBeforeTruncation => return Ok(()));
        let last = self.tail.last_copy_of(id);
        self.queue.sync_until(id, |_| self.tail.retired() >= last).await?;
        self.tail.sync().await
    }
}

/// Has a log refuse appends. If the guard is dropped while its truncation is staged, the log goes
/// on refusing them until that is durable.
struct TruncationGuard<'a> {
    logs: &'a LogTable,
    id: LogId,
}

impl<'a> TruncationGuard<'a> {
    fn begin(logs: &'a LogTable, id: LogId) -> Result<Self, Error> {
        let mut log = logs.live(id)?;
        log.check_not_truncating()?;
        log.status = Status::Truncating;
        if let Some(rewrite) = &mut log.rewrite {
            rewrite.is_abandoned = true;
        }
        Ok(Self { logs, id })
    }
}

impl Drop for TruncationGuard<'_> {
    fn drop(&mut self) {
        if let Ok(mut log) = self.logs.live(self.id)
            && !log.is_truncation_staged()
        {
            log.status = Status::Online;
        }
    }
}
