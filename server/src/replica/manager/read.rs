//! Looks into one core's partitions. Nothing at or above a high watermark is ever shown.

use std::sync::Arc;

use bytes::Bytes;
use flushline_engine::Error;
use flushline_records::batch::Aborted;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use futures::TryFutureExt;

use super::Core;
use super::waves::{Read, read_in_waves};
use crate::api_error::ApiError;
use crate::replica::partition::{Arrivals, Replica};

/// The offsets that a consumer may read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) start: Offset,
    /// Where the oldest open transaction begins, if that is below the high watermark.
    pub(crate) stable: Offset,
    pub(crate) high_watermark: Offset,
    /// Whether an earlier leader may have shown a later end.
    pub(crate) may_be_short: bool,
}

/// Whether a consumer is shown transactions that are open or aborted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Isolation {
    #[default]
    Uncommitted,
    Committed,
}

impl Extent {
    pub(crate) fn end(self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark,
            Isolation::Committed => self.stable,
        }
    }
}

/// What one read gave.
#[derive(Clone, Default)]
pub(crate) struct Batches {
    pub(crate) bytes: Bytes,
    /// The transactions among them that a consumer of committed records skips.
    pub(crate) aborted: Vec<Aborted>,
}

impl AsRef<[u8]> for Batches {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Which offset of a partition is wanted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Query {
    Earliest,
    Latest,
    /// That of the first record with this timestamp or a later one.
    Time(i64),
    MaxTimestamp,
    /// Where the latest leader epoch up to this one ended.
    EndOfEpoch(LeaderEpoch),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub(crate) offset: Offset,
    pub(crate) timestamp: Option<i64>,
    pub(crate) epoch: Option<LeaderEpoch>,
}

impl Core {
    /// Checks that a consumer may read from `from`, and has later records counted in `arrivals`.
    pub(crate) fn survey(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        from: Offset,
        arrivals: Option<&Arc<Arrivals>>,
    ) -> Result<Extent, ApiError> {
        self.reconcile();
        self.with_leader(partition, epoch, |replica| {
            let offsets = self.store.offsets(partition)?;
            if from < offsets.start() || from > offsets.appended() {
                return Err(Error::OffsetOutOfRange.into());
            }
            if let Some(arrivals) = arrivals {
                replica.watch(arrivals);
            }
            self.extent(partition, replica)
        })
    }

    fn extent(&self, partition: PartitionId, replica: &Replica) -> Result<Extent, ApiError> {
        let (start, high_watermark) =
            (self.store.offsets(partition)?.start(), replica.high_watermark());
        let stable = self.store.stable_offset(partition, high_watermark)?;
        Ok(Extent { start, stable, high_watermark, may_be_short: !replica.knows_end() })
    }

    /// Serves the reads in order until their joint allowance is spent.
    pub(crate) async fn read(&self, reads: Vec<Read>) -> Vec<Result<Bytes, ApiError>> {
        let read_one = |read: &Read, bytes| {
            self.store.read(read.partition, read.from, read.below, read.budget(bytes)).err_into()
        };
        read_in_waves(&reads, read_one).await
    }

    /// As [`Self::read`], for a consumer.
    pub(crate) async fn read_as(
        &self,
        reads: Vec<Read>,
        isolation: Isolation,
    ) -> Vec<Result<Batches, ApiError>> {
        let read_one = async |read: &Read, bytes| {
            let (Read { partition, from, below, .. }, budget) = (*read, read.budget(bytes));
            let (bytes, aborted) = match isolation {
                Isolation::Uncommitted => {
                    (self.store.read(partition, from, below, budget).await?, Vec::new())
                }
                Isolation::Committed => {
                    self.store.read_committed(partition, from, below, budget).await?
                }
            };
            Ok(Batches { bytes, aborted })
        };
        read_in_waves(&reads, read_one).await
    }

    pub(crate) async fn find_offset(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        query: Query,
        isolation: Isolation,
    ) -> Result<Option<Found>, ApiError> {
        self.reconcile();
        let (current, below) = self.with_leader(partition, epoch, |replica| {
            // An end that goes back would look like a loss.
            if !replica.knows_end() && !matches!(query, Query::Earliest | Query::EndOfEpoch(_)) {
                return Err(ApiError::EndUnknown);
            }
            Ok((replica.epoch(), self.extent(partition, replica)?.end(isolation)))
        })?;
        let start = self.store.offsets(partition)?.start();
        let plain = |offset, epoch| Found { offset, timestamp: None, epoch };
        let stamped = match query {
            Query::Earliest => {
                return Ok(Some(plain(start, self.store.epoch_at(partition, start)?)));
            }
            Query::Latest => return Ok(Some(plain(below, Some(current)))),
            Query::EndOfEpoch(epoch) => {
                let end = self.store.end_of_epoch(partition, epoch)?;
                return Ok(end.map(|(epoch, offset)| plain(offset, Some(epoch))));
            }
            Query::Time(time) => self.store.offset_for_time(partition, time, below).await?,
            Query::MaxTimestamp => self.store.offset_of_max_timestamp(partition, below).await?,
        };
        Ok(stamped.map(|record| Found {
            offset: record.offset(),
            timestamp: Some(record.timestamp()),
            epoch: Some(record.epoch()),
        }))
    }
}
