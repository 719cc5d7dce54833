//! Looks into one core's partitions. Nothing at or above a high watermark is ever shown.

use std::sync::Arc;

use bytes::Bytes;
use flushline_engine::{Budget, Error, LeaderEpoch, Offset, PartitionId};

use super::Core;
use super::waves::{Read, read_in_waves};
use crate::partition::Arrivals;
use crate::refusal::Refusal;

/// The offsets that a consumer may read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) start: Offset,
    pub(crate) high_watermark: Offset,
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
    ) -> Result<Extent, Refusal> {
        self.reconcile();
        self.with_leader(partition, epoch, |replica| {
            let offsets = self.store.offsets(partition)?;
            if from < offsets.start() || from > offsets.appended() {
                return Err(Error::OffsetOutOfRange.into());
            }
            if let Some(arrivals) = arrivals {
                replica.watch(arrivals);
            }
            Ok(Extent { start: offsets.start(), high_watermark: replica.high_watermark() })
        })
    }

    /// Serves the reads in order until their joint allowance is spent.
    pub(crate) async fn read(&self, reads: Vec<Read>) -> Vec<Result<Bytes, Refusal>> {
        read_in_waves(&reads, |read, bytes| self.read_one(read, bytes)).await
    }

    async fn read_one(&self, read: &Read, bytes: usize) -> Result<Bytes, Refusal> {
        let budget =
            if read.is_first { Budget::at_least_one_batch(bytes) } else { Budget::at_most(bytes) };
        Ok(self.store.read(read.partition, read.from, read.below, budget).await?)
    }

    pub(crate) async fn find_offset(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        query: Query,
    ) -> Result<Option<Found>, Refusal> {
        self.reconcile();
        let (current, below) = self.with_leader(partition, epoch, |replica| {
            // An end that goes back would look like a loss.
            if !replica.knows_end() && !matches!(query, Query::Earliest | Query::EndOfEpoch(_)) {
                return Err(Refusal::EndUnknown);
            }
            Ok((replica.epoch(), replica.high_watermark()))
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
