//! Looks into one core's partitions. Nothing at or above a high watermark is ever shown.

use std::sync::Arc;

use bytes::Bytes;
use flushline_engine::{Budget, Error, LeaderEpoch, Offset, PartitionId};
use futures::future::join_all;

use super::Core;
use crate::partition::Arrivals;
use crate::refusal::Refusal;

/// The most partitions that one fetch reads at a time on one core.
const READS_MAX: usize = 32;

/// The offsets that a consumer may read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) start: Offset,
    pub(crate) high_watermark: Offset,
}

pub(crate) struct Read {
    pub(crate) partition: PartitionId,
    pub(crate) from: Offset,
    pub(crate) below: Offset,
    pub(crate) bytes_max: usize,
    /// What this partition adds to the bytes that its core may read in all.
    pub(crate) allowance: usize,
    /// Whether its first batch is returned whatever its size.
    pub(crate) is_first: bool,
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
        self.with_replica(partition, |replica| {
            replica.check_epoch(epoch)?;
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

    /// Serves the reads in order until their joint allowance is spent. As many as are sure to fit
    /// go to the disk together.
    pub(crate) async fn read(&self, reads: Vec<Read>) -> Vec<Result<Bytes, Refusal>> {
        let mut left: usize = reads.iter().map(|read| read.allowance).sum();
        let mut results = Vec::with_capacity(reads.len());
        while results.len() < reads.len() {
            let mut unclaimed = left;
            let wave = reads[results.len()..].iter().take(READS_MAX).enumerate();
            let wave = wave.map_while(|(index, read)| {
                let bytes = read.bytes_max.min(unclaimed);
                unclaimed -= bytes;
                (index == 0 || bytes == read.bytes_max).then(|| self.read_one(read, bytes))
            });
            for result in join_all(wave).await {
                left = left.saturating_sub(result.as_ref().map_or(0, Bytes::len));
                results.push(result);
            }
            // Cached reads never wait, and must not keep a commit from its turn.
            tokio::task::coop::consume_budget().await;
        }
        results
    }

    async fn read_one(&self, read: &Read, bytes: usize) -> Result<Bytes, Refusal> {
        let budget = match (read.is_first, bytes) {
            (true, _) => Budget::at_least_one_batch(bytes),
            (false, 0) => return Ok(Bytes::new()),
            (false, _) => Budget::at_most(bytes),
        };
        Ok(self.store.read(read.partition, read.from, read.below, budget).await?)
    }

    pub(crate) async fn find_offset(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        query: Query,
    ) -> Result<Option<Found>, Refusal> {
        self.reconcile();
        let (current, below) = self.with_replica(partition, |replica| {
            replica.check_epoch(epoch)?;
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
