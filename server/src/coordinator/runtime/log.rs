//! Writes and reads one partition of an internal topic, by the same ways as any other.

use std::rc::Rc;

use flushline_engine::Error;
use flushline_records::batch::{
    self, Batch, BatchBuilder, BatchError, Codec, Header, Marker, Records, Transaction,
};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use tokio::sync::oneshot;

use super::record::PROBE_KEY;
use super::{CoordinatorError, Entry, Log, Record, Unreadable};
use crate::api_error::ApiError;
use crate::cluster::controller::{DOUBT_TIME_MAX, Proposer};
use crate::replica::manager::{Append, AppendResult, Core, Query, Read};
use crate::replica::partition::Acks;

/// How much is written as one batch, or read before the core's other work gets a turn.
const STEP_BYTES: usize = 128 << 10;

/// A log that is being read back.
pub(crate) trait Replay: Default {
    /// A record with a `producer` counts only if that producer's next marker commits it.
    fn record(
        &mut self,
        producer: Option<i64>,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), Unreadable>;

    fn marker(&mut self, _: Marker) {}
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LogError {
    #[error(transparent)]
    Refused(#[from] ApiError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Record(#[from] Unreadable),
    #[error("its log ends at offset {0}, before the last record that was acknowledged")]
    Short(Offset),
}

pub(super) struct Writer {
    core: Rc<Core>,
    proposer: Proposer,
    partition: PartitionId,
    /// In which the state that it writes for was loaded.
    epoch: LeaderEpoch,
    unsettled: Vec<oneshot::Receiver<AppendResult>>,
    must_confirm: bool,
}

impl Writer {
    pub(super) fn new(
        core: Rc<Core>,
        proposer: Proposer,
        partition: PartitionId,
        epoch: LeaderEpoch,
    ) -> Self {
        Self { core, proposer, partition, epoch, unsettled: Vec::new(), must_confirm: false }
    }

    /// Waits until all that was appended is durable on every in-sync replica.
    pub(super) async fn settle(&mut self) -> Result<(), ApiError> {
        if std::mem::take(&mut self.must_confirm) && self.unsettled.is_empty() {
            self.probe().await?;
        }
        for receipt in self.unsettled.drain(..) {
            check(receipt.await.or(Err(ApiError::Stopping))?)?;
        }
        Ok(())
    }

    /// Gets proof that this node still leads: from its followers, or else from the quorum, as a log
    /// that takes no writes now may still be read.
    async fn probe(&mut self) -> Result<(), ApiError> {
        self.check_tenure()?;
        let state = self.core.metadata().partition(self.partition).cloned();
        if state.is_some_and(|state| state.replicas.len() > 1)
            && self.submit(Entry::Records(&[Record::probe()], None)).is_err()
        {
            self.proposer.catch_up(DOUBT_TIME_MAX).await?;
            self.check_tenure()?;
        }
        Ok(())
    }

    fn check_tenure(&self) -> Result<(), ApiError> {
        let is_ours = self.core.leadership(self.partition)? == self.epoch;
        is_ours.then_some(()).ok_or(ApiError::NotLeader)
    }

    fn submit(&mut self, entry: Entry) -> Result<bool, ApiError> {
        let (core, partition) = (&self.core, self.partition);
        let batches = match entry {
            Entry::Records(records, transaction) => {
                transaction.map_or(Ok(()), |it| core.admit(partition, it))?;
                batches_of(records, transaction, core.wall_ms())
            }
            Entry::Marker(marker) => vec![marker.batch(core.wall_ms())],
        };
        let end = || core.store.offsets(partition).ok().map(|offsets| offsets.appended());
        let (before, (reply, mut receipt)) = (end(), oneshot::channel());
        core.append(
            batches.into_iter().map(|batch| Append { partition, batch }).collect(),
            Acks::ALL,
            reply,
        );
        match receipt.try_recv() {
            Ok(receipt) => check(receipt)?,
            Err(_) => self.unsettled.push(receipt),
        }
        Ok(end() > before)
    }
}

impl Log for Writer {
    fn write(&mut self, entry: Entry) -> Result<bool, CoordinatorError> {
        if let Entry::Records([], _) = entry {
            return Ok(false);
        } else if self.check_tenure().is_err() {
            return Err(CoordinatorError::NotCoordinator);
        }
        self.submit(entry).map_err(|refusal| match refusal {
            ApiError::Log(Error::NotInTransaction) => CoordinatorError::TransactionOver,
            ApiError::Log(Error::StaleProducerEpoch) => CoordinatorError::Fenced,
            // Too few replicas are in sync, or the store has logged the cause.
            _ => CoordinatorError::Unavailable,
        })
    }

    fn confirm(&mut self) {
        self.must_confirm = true;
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

fn check(receipt: AppendResult) -> Result<(), ApiError> {
    receipt.outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
}

/// Reads the whole partition back.
pub(super) async fn replay<R: Replay>(core: &Core, partition: PartitionId) -> Result<R, LogError> {
    let edge = async |query| {
        let found = core.find_offset(partition, None, query, Default::default()).await?;
        found.map(|found| found.offset).ok_or(ApiError::UnknownPartition)
    };
    let (mut from, below) = (edge(Query::Earliest).await?, edge(Query::Latest).await?);
    let mut replay = R::default();
    while from < below {
        let (bytes_max, allowance) = (STEP_BYTES, STEP_BYTES);
        let read = Read { partition, from, below, bytes_max, allowance, is_first: true };
        let bytes = core.read(vec![read]).await.pop().unwrap_or(Err(ApiError::Stopping))?;
        if bytes.is_empty() {
            return Err(LogError::Short(from));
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
