//! Writes and reads one partition of `__consumer_offsets`, by the same ways as any other.

use std::rc::Rc;

use flushline_engine::batch::{self, BatchBuilder, BatchError, Codec, Header, Records};
use flushline_engine::{Clock, LeaderEpoch, Offset, PartitionId};
use tokio::sync::oneshot;

use super::coordinator::Replay;
use super::record::{self, Record, Unreadable};
use super::turn::Log;
use super::{GroupError, Outcome};
use crate::cores::{Append, Core, Query, Read, Receipt};
use crate::partition::Acks;
use crate::refusal::Refusal;

/// How much is written as one batch, or read before the core's other work gets a turn.
const STEP_BYTES: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum LogError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Record(#[from] Unreadable),
    #[error("its log ends at offset {0}, before the last record that was acknowledged")]
    Short(Offset),
}

pub(super) struct Writer {
    core: Rc<Core>,
    clock: Rc<dyn Clock>,
    partition: PartitionId,
    /// In which the state that it writes for was loaded.
    epoch: LeaderEpoch,
    unsettled: Vec<oneshot::Receiver<Receipt>>,
}

impl Writer {
    pub(super) fn new(
        core: Rc<Core>,
        clock: Rc<dyn Clock>,
        partition: PartitionId,
        epoch: LeaderEpoch,
    ) -> Self {
        Self { core, clock, partition, epoch, unsettled: Vec::new() }
    }

    /// Waits until all that was appended is durable on every in-sync replica.
    pub(super) async fn settle(&mut self) -> Result<(), Refusal> {
        for receipt in self.unsettled.drain(..) {
            check(receipt.await.or(Err(Refusal::Stopping))?)?;
        }
        Ok(())
    }
}

impl Log for Writer {
    fn append(&mut self, records: &[Record]) -> Outcome<()> {
        let (partition, now_ms) = (self.partition, self.clock.wall_ms());
        let mut appends = Vec::new();
        let mut records = records.iter().peekable();
        while records.peek().is_some() {
            let mut builder = BatchBuilder::new(Codec::None);
            while let Some(Record { key, value }) = records.next_if(|_| builder.size() < STEP_BYTES)
            {
                builder.push(now_ms, Some(key), value.as_deref(), &[]);
            }
            appends.push(Append { partition, batch: builder.finish() });
        }
        if appends.is_empty() {
            return Ok(());
        }

        if self.core.leadership(partition).ok() != Some(self.epoch) {
            return Err(GroupError::NotCoordinator);
        }
        let (reply, mut receipt) = oneshot::channel();
        self.core.append(appends, Acks::ALL, reply);
        match receipt.try_recv() {
            // Too few replicas are in sync, or the store has logged the cause.
            Ok(receipt) => return check(receipt).or(Err(GroupError::Unavailable)),
            Err(_) => self.unsettled.push(receipt),
        }
        Ok(())
    }
}

fn check(receipt: Receipt) -> Result<(), Refusal> {
    receipt.outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
}

/// Reads the whole partition back.
pub(super) async fn replay(core: &Core, partition: PartitionId) -> Result<Replay, LogError> {
    let edge = async |query| {
        let found = core.find_offset(partition, None, query).await?;
        found.map(|found| found.offset).ok_or(Refusal::UnknownPartition)
    };
    let (mut from, below) = (edge(Query::Earliest).await?, edge(Query::Latest).await?);
    let mut replay = Replay::default();
    while from < below {
        let (bytes_max, allowance) = (STEP_BYTES, STEP_BYTES);
        let read = Read { partition, from, below, bytes_max, allowance, is_first: true };
        let bytes = core.read(vec![read]).await.pop().unwrap_or(Err(Refusal::Stopping))?;
        if bytes.is_empty() {
            return Err(LogError::Short(from));
        }
        for batch in batch::split(&bytes) {
            for record in Records::new(batch, batch.len())?.iter() {
                let record = record?;
                let (group, change) =
                    record::read(record.key().unwrap_or_default(), record.value())?;
                replay.apply(group, change);
            }
            from = Header::new(batch)?.next_offset();
        }
        tokio::task::yield_now().await;
    }
    Ok(replay)
}
