//! Finding and reading a log's records: by offset, by time and by leader epoch.

use bytes::Bytes;
use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::Store;
use crate::error::Error;
use crate::read::{ReadLimit, TimestampAndOffset};

impl Store {
    /// The log's latest epoch up to `epoch`, and the offset at which that ended: Kafka's answer
    /// to OffsetForLeaderEpoch. `None` for an epoch that has not begun.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn end_of_epoch(
        &self,
        partition: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Error> {
        let log = self.logs().of(partition)?;
        Ok(log.epochs.end_of(epoch, log.appended))
    }

    /// The last leader epoch that began at or before `offset`.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn epoch_at(
        &self,
        partition: PartitionId,
        offset: Offset,
    ) -> Result<Option<LeaderEpoch>, Error> {
        Ok(self.logs().of(partition)?.epochs.at(offset))
    }

    /// Whole batches in wire form, from the one that holds `from` (or follows it) to the last that
    /// ends at or before `below`. One call reads from one segment, so it may return fewer than fit.
    ///
    /// # Errors
    /// If `from` is outside the log, or the first batch is damaged or cannot be read.
    pub async fn read(
        &self,
        partition: PartitionId,
        from: Offset,
        below: Offset,
        budget: ReadLimit,
    ) -> Result<Bytes, Error> {
        self.parts().reader.batches(self.id(partition)?, from..below, budget).await
    }

    /// An upper bound of the size of the first batch that a read from `from` returns.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn first_batch_bytes_max(
        &self,
        partition: PartitionId,
        from: Offset,
    ) -> Result<usize, Error> {
        let log = self.logs().of(partition)?;
        Ok(match log.state.segment_from(from) {
            Some(segment) => segment.batch_bytes_max as usize,
            None => log
                .staged_batches()
                .find(|it| it.next_offset() > from)
                .map_or(0, |it| it.batch.bytes().len()),
        })
    }

    /// The first record before `below` whose timestamp is `timestamp_ms` or later.
    ///
    /// # Errors
    /// As [`Self::read`].
    pub async fn offset_for_time(
        &self,
        partition: PartitionId,
        timestamp_ms: i64,
        below: Offset,
    ) -> Result<Option<TimestampAndOffset>, Error> {
        self.parts().reader.first_at_or_after(self.id(partition)?, timestamp_ms, below).await
    }

    /// Among the records at offsets below `below`, the first that has the highest timestamp.
    ///
    /// # Errors
    /// As [`Self::read`].
    pub async fn offset_of_max_timestamp(
        &self,
        partition: PartitionId,
        below: Offset,
    ) -> Result<Option<TimestampAndOffset>, Error> {
        self.parts().reader.max_timestamp_record(self.id(partition)?, below).await
    }
}
