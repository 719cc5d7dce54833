//! Reads records and looks up offsets in one core's partitions.
//!
//! A consumer is never shown a record at or above the high watermark.

use std::sync::Arc;

use bytes::Bytes;
use flushline_engine::Error;
use flushline_records::batch::Aborted;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use futures::TryFutureExt;

use super::ReplicaManager;
use super::fetch_budget::{PartitionRead, read_within_budget};
use crate::api_error::ApiError;
use crate::replica::partition::{ConsumerWatch, Replica};

/// The bounds of what a consumer may read from a partition, at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OffsetSnapshot {
    /// The log start offset.
    pub(crate) start: Offset,
    /// Where the oldest open transaction begins, or the high watermark if that is lower.
    pub(crate) last_stable: Offset,
    pub(crate) high_watermark: Offset,
    /// Whether an earlier leader may have shown a higher high watermark.
    pub(crate) may_be_short: bool,
    /// In a snapshot for a fetch, an upper bound of the size of its first batch.
    pub(crate) first_batch_bytes_max: usize,
    /// In a snapshot for a fetch, about how many bytes lie between it and the high watermark.
    pub(crate) lag_bytes: u64,
}

/// A consumer's `isolation.level`: whether it is shown open and aborted transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum IsolationLevel {
    #[default]
    Uncommitted,
    Committed,
}

impl OffsetSnapshot {
    /// The offset at which a consumer's reads stop.
    pub(crate) fn end(self, isolation: IsolationLevel) -> Offset {
        match isolation {
            IsolationLevel::Uncommitted => self.high_watermark,
            IsolationLevel::Committed => self.last_stable,
        }
    }
}

/// What one read of one partition returned.
#[derive(Clone, Default)]
pub(crate) struct FetchedBatches {
    pub(crate) bytes: Bytes,
    /// The aborted transactions among the batches, which a `read_committed` consumer skips.
    pub(crate) aborted: Vec<Aborted>,
}

impl AsRef<[u8]> for FetchedBatches {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Which offset ListOffsets or OffsetForLeaderEpoch asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum OffsetSpec {
    Earliest,
    Latest,
    /// The offset of the first record with this timestamp or a later one.
    Time(i64),
    MaxTimestamp,
    /// Where the latest leader epoch up to this one ended.
    EndOfEpoch(LeaderEpoch),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FoundOffset {
    pub(crate) offset: Offset,
    pub(crate) timestamp: Option<i64>,
    pub(crate) epoch: Option<LeaderEpoch>,
}

impl ReplicaManager {
    /// Checks that a consumer may fetch from `from`, and returns how far it may read. Changes from
    /// now on are reported to `watch`.
    pub(crate) fn prepare_fetch(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        from: Offset,
        isolation: IsolationLevel,
        watch: Option<&Arc<ConsumerWatch>>,
    ) -> Result<OffsetSnapshot, ApiError> {
        self.reconcile();
        self.with_leader(partition, epoch, |replica| {
            let offsets = self.store.offsets(partition)?;
            if from < offsets.start() || from > offsets.appended() {
                return Err(Error::OffsetOutOfRange.into());
            }
            let mut snapshot = self.offset_snapshot(partition, replica)?;
            if let Some(watch) = watch {
                replica.add_consumer(watch, snapshot.end(isolation) < snapshot.high_watermark);
            }
            if from < snapshot.high_watermark {
                snapshot.first_batch_bytes_max =
                    self.store.first_batch_bytes_max(partition, from)?;
                // A partition that this process has not appended to has only a backlog.
                let record_bytes = replica.totals.bytes.checked_div(replica.totals.records);
                let records = (snapshot.high_watermark - from) as u64;
                snapshot.lag_bytes = record_bytes.unwrap_or(u64::MAX).saturating_mul(records);
            }
            Ok(snapshot)
        })
    }

    fn offset_snapshot(
        &self,
        partition: PartitionId,
        replica: &Replica,
    ) -> Result<OffsetSnapshot, ApiError> {
        let (start, high_watermark) =
            (self.store.offsets(partition)?.start(), replica.high_watermark());
        let last_stable = self.store.stable_offset(partition, high_watermark)?;
        debug_assert!(
            last_stable <= high_watermark,
            "the last stable offset is past the high watermark"
        );
        Ok(OffsetSnapshot {
            start,
            last_stable,
            high_watermark,
            may_be_short: !replica.is_watermark_current(),
            first_batch_bytes_max: 0,
            lag_bytes: 0,
        })
    }

    /// Serves the reads in order until their joint budget is spent. The caller says where each
    /// stops.
    pub(crate) async fn read(&self, reads: Vec<PartitionRead>) -> Vec<Result<Bytes, ApiError>> {
        let read_one = |read: &PartitionRead, bytes| {
            self.store.read(read.partition, read.from, read.below, read.budget(bytes)).err_into()
        };
        read_within_budget(&reads, read_one).await
    }

    /// As [`Self::read`], with the aborted transactions that a `read_committed` consumer needs.
    pub(crate) async fn read_for_consumer(
        &self,
        reads: Vec<PartitionRead>,
        isolation: IsolationLevel,
    ) -> Vec<Result<FetchedBatches, ApiError>> {
        let read_one = async |read: &PartitionRead, bytes| {
            let (PartitionRead { partition, from, below, .. }, budget) =
                (*read, read.budget(bytes));
            let (bytes, aborted) = match isolation {
                IsolationLevel::Uncommitted => {
                    (self.store.read(partition, from, below, budget).await?, Vec::new())
                }
                IsolationLevel::Committed => {
                    self.store.read_committed(partition, from, below, budget).await?
                }
            };
            Ok(FetchedBatches { bytes, aborted })
        };
        read_within_budget(&reads, read_one).await
    }

    pub(crate) fn log_size(&self, partition: PartitionId) -> Result<u64, ApiError> {
        self.reconcile();
        Ok(self.store.size(partition)?)
    }

    /// Returns `None` if no record or epoch matches `spec`.
    pub(crate) async fn find_offset(
        &self,
        partition: PartitionId,
        epoch: Option<LeaderEpoch>,
        spec: OffsetSpec,
        isolation: IsolationLevel,
    ) -> Result<Option<FoundOffset>, ApiError> {
        self.reconcile();
        let (leader_epoch, below) = self.with_leader(partition, epoch, |replica| {
            // To a client, a latest offset below an earlier leader's would look like lost records.
            if !replica.is_watermark_current()
                && !matches!(spec, OffsetSpec::Earliest | OffsetSpec::EndOfEpoch(_))
            {
                return Err(ApiError::EndUnknown);
            }
            Ok((replica.epoch(), self.offset_snapshot(partition, replica)?.end(isolation)))
        })?;
        let start = self.store.offsets(partition)?.start();
        let without_timestamp = |offset, epoch| FoundOffset { offset, timestamp: None, epoch };
        let record = match spec {
            OffsetSpec::Earliest => {
                return Ok(Some(without_timestamp(start, self.store.epoch_at(partition, start)?)));
            }
            OffsetSpec::Latest => return Ok(Some(without_timestamp(below, Some(leader_epoch)))),
            OffsetSpec::EndOfEpoch(epoch) => {
                let end = self.store.end_of_epoch(partition, epoch)?;
                return Ok(end.map(|(epoch, offset)| without_timestamp(offset, Some(epoch))));
            }
            OffsetSpec::Time(time) => self.store.offset_for_time(partition, time, below).await?,
            OffsetSpec::MaxTimestamp => {
                self.store.offset_of_max_timestamp(partition, below).await?
            }
        };
        Ok(record.map(|record| FoundOffset {
            offset: record.offset(),
            timestamp: Some(record.timestamp()),
            epoch: Some(record.epoch()),
        }))
    }
}
