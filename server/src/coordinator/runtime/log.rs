//! Appends to one partition of an internal topic, and replays it, through the replica manager.
//!
//! Every append uses `acks=all`, and fails once the leader epoch in which the shard was loaded
//! ends.

use std::rc::Rc;

use flushline_engine::Error;
use flushline_records::batch::{
    self, Batch, BatchBuilder, BatchError, Codec, Header, Marker, Records, Transaction,
};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use tokio::sync::oneshot;

use super::record::PROBE_KEY;
use super::{CoordinatorError, CoordinatorLog, DecodeError, LogEntry, Record};
use crate::api_error::ApiError;
use crate::cluster::controller::{LEADER_CHECK_TIME_MAX, Proposer};
use crate::replica::{Acks, Append, AppendResult, Core, OffsetSpec, PartitionRead};

/// The size at which a batch is closed, and how much a replay reads before it yields to other
/// tasks.
const STEP_BYTES: usize = 128 << 10;

/// Rebuilds a shard's state from the records of its partition, in log order.
pub(crate) trait Replay: Default {
    /// `producer` is set for a transactional record, which takes effect only if that producer's
    /// next marker is a commit.
    fn record(
        &mut self,
        producer: Option<i64>,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), DecodeError>;

    fn marker(&mut self, _: Marker) {}
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LogError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Record(#[from] DecodeError),
    #[error("its log ends at offset {0}, before the last record that was acknowledged")]
    Truncated(Offset),
}

pub(super) struct PartitionWriter {
    core: Rc<Core>,
    proposer: Proposer,
    partition: PartitionId,
    /// The leader epoch in which the shard's state was loaded.
    epoch: LeaderEpoch,
    pending_appends: Vec<oneshot::Receiver<AppendResult>>,
    needs_confirmation: bool,
}

impl PartitionWriter {
    pub(super) fn new(
        core: Rc<Core>,
        proposer: Proposer,
        partition: PartitionId,
        epoch: LeaderEpoch,
    ) -> Self {
        Self {
            core,
            proposer,
            partition,
            epoch,
            pending_appends: Vec::new(),
            needs_confirmation: false,
        }
    }

    /// Waits until every append so far is durable on all in-sync replicas, and until leadership is
    /// confirmed if that was asked for.
    pub(super) async fn wait_durable(&mut self) -> Result<(), ApiError> {
        if std::mem::take(&mut self.needs_confirmation) && self.pending_appends.is_empty() {
            self.probe().await?;
        }
        for result in self.pending_appends.drain(..) {
            check_append(result.await.or(Err(ApiError::Stopping))?)?;
        }
        Ok(())
    }

    /// Proves that this node still leads, by replicating a probe record. If the log rejects writes,
    /// as with too few in-sync replicas, reads must still work, so the proof is to catch up with
    /// the metadata quorum instead.
    async fn probe(&mut self) -> Result<(), ApiError> {
        self.check_leadership()?;
        let state = self.core.metadata().partition(self.partition).cloned();
        if state.is_some_and(|state| state.replicas.len() > 1)
            && self.submit(LogEntry::Records(&[Record::probe()], None)).is_err()
        {
            self.proposer.catch_up(LEADER_CHECK_TIME_MAX).await?;
            self.check_leadership()?;
        }
        Ok(())
    }

    fn check_leadership(&self) -> Result<(), ApiError> {
        if self.core.replicas().ready_leader_epoch(self.partition)? != self.epoch {
            return Err(ApiError::NotLeader);
        }
        Ok(())
    }

    /// Returns whether the log grew.
    fn submit(&mut self, entry: LogEntry) -> Result<bool, ApiError> {
        let (core, partition) = (&self.core, self.partition);
        let batches = match entry {
            LogEntry::Records(records, transaction) => {
                if let Some(transaction) = transaction {
                    core.replicas().admit(partition, transaction)?;
                }
                batches_of(records, transaction, core.wall_ms())
            }
            LogEntry::Marker(marker) => vec![marker.batch(core.wall_ms())],
        };
        let end = || core.store.offsets(partition).ok().map(|offsets| offsets.appended());
        let (before, (reply, mut result)) = (end(), oneshot::channel());
        core.replicas().append(
            batches.into_iter().map(|batch| Append { partition, batch }).collect(),
            Acks::ALL,
            reply,
        );
        match result.try_recv() {
            Ok(result) => check_append(result)?,
            Err(_) => self.pending_appends.push(result),
        }
        Ok(end() > before)
    }
}

impl CoordinatorLog for PartitionWriter {
    fn write(&mut self, entry: LogEntry) -> Result<bool, CoordinatorError> {
        if let LogEntry::Records([], _) = entry {
            return Ok(false);
        } else if self.check_leadership().is_err() {
            return Err(CoordinatorError::NotCoordinator);
        }
        self.submit(entry).map_err(|error| match error {
            ApiError::Log(Error::NotInTransaction) => CoordinatorError::TransactionEnded,
            ApiError::Log(Error::StaleProducerEpoch) => CoordinatorError::Fenced,
            // Too few replicas are in sync, or the store has logged the cause.
            _ => CoordinatorError::Unavailable,
        })
    }

    fn confirm_leadership(&mut self) {
        self.needs_confirmation = true;
    }
}

fn batches_of(records: &[Record], transaction: Option<Transaction>, now_ms: i64) -> Vec<Batch> {
    let (mut batches, mut records) = (Vec::new(), records.iter().peekable());
    while records.peek().is_some() {
        let mut builder = BatchBuilder::new(Codec::None);
        if let Some(transaction) = transaction {
            builder =
                builder.producer(transaction.producer(), transaction.epoch(), -1).transactional();
        }
        while let Some(Record { key, value }) = records.next_if(|_| builder.size() < STEP_BYTES) {
            builder.push(now_ms, Some(key), value.as_deref(), &[]);
        }
        batches.push(builder.finish());
    }
    batches
}

fn check_append(result: AppendResult) -> Result<(), ApiError> {
    for outcome in result.outcomes {
        outcome?;
    }
    Ok(())
}

/// Replays the partition from its log start offset to its high watermark.
pub(super) async fn replay<R: Replay>(core: &Core, partition: PartitionId) -> Result<R, LogError> {
    let find_offset = async |query| {
        let found = core.replicas().find_offset(partition, None, query, Default::default()).await?;
        found.map(|found| found.offset).ok_or(ApiError::UnknownPartition)
    };
    let (mut from, below) =
        (find_offset(OffsetSpec::Earliest).await?, find_offset(OffsetSpec::Latest).await?);
    let mut replay = R::default();
    while from < below {
        let (bytes_max, budget_bytes) = (STEP_BYTES, STEP_BYTES);
        let read =
            PartitionRead { partition, from, below, bytes_max, budget_bytes, min_one_batch: true };
        let bytes =
            core.replicas().read(vec![read]).await.pop().unwrap_or(Err(ApiError::Stopping))?;
        if bytes.is_empty() {
            return Err(LogError::Truncated(from));
        }
        for batch in batch::split(&bytes) {
            let header = Header::new(batch)?;
            from = header.next_offset();
            if let Some(marker) = Marker::read(batch) {
                replay.marker(marker);
                continue;
            }
            let producer = header.is_transactional().then(|| header.producer_id());
            for record in Records::new(batch, batch.len())?.iter() {
                let record = record?;
                let key = record.key().unwrap_or_default();
                if key != PROBE_KEY {
                    replay.record(producer, key, record.value())?;
                }
            }
        }
        tokio::task::yield_now().await;
    }
    Ok(replay)
}
