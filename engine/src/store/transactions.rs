//! What a store tells of transactions, and how it learns that one may write.
//!
//! A marker is appended like any other batch. One that the log has seen before is a duplicate.

use std::collections::BTreeSet;

use bytes::Bytes;
use flushline_records::batch::{self, Aborted, Decision, Header, Transaction};
use flushline_records::{Offset, PartitionId};

use super::Store;
use crate::log::{LogState, Transactions};
use crate::{Budget, Error, read};

impl Store {
    /// Takes the coordinator's word that `transaction` is open and includes `partition`. Its
    /// batches are accepted from now until its marker.
    ///
    /// # Errors
    /// If that marker or a newer epoch came first, or the log is unknown or offline.
    pub fn admit(&self, partition: PartitionId, transaction: Transaction) -> Result<(), Error> {
        let mut state = self.core().state.borrow_mut();
        let log = state.log(partition)?;
        log.check_not_truncating()?;
        log.gate.admit(transaction, &log.state.transactions)
    }

    /// Whether the producer's next transactional batch would be accepted.
    ///
    /// # Errors
    /// [`Error::NotInTransaction`] if it needs [`Self::admit`] first; else as that.
    pub fn check_admitted(
        &self,
        partition: PartitionId,
        producer: i64,
        epoch: i16,
    ) -> Result<(), Error> {
        let mut state = self.core().state.borrow_mut();
        let log = state.log(partition)?;
        log.gate.check(producer, epoch, &log.state.transactions)
    }

    /// The end of the last transactional batch or marker that is not yet durable, if there is one.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn unsynced_transactional(&self, partition: PartitionId) -> Result<Option<Offset>, Error> {
        Ok(self.core().state.borrow_mut().log(partition)?.gate.staged_end())
    }

    /// The last stable offset: before it, each transaction has its marker below `high_watermark`.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn stable_offset(
        &self,
        partition: PartitionId,
        high_watermark: Offset,
    ) -> Result<Offset, Error> {
        Ok(self.core().state.borrow_mut().log(partition)?.stable(high_watermark))
    }

    /// As [`Self::read`], with the aborted transactions among the batches. `below` is no more than
    /// the last stable offset.
    ///
    /// # Errors
    /// As [`Self::read`].
    pub async fn read_committed(
        &self,
        partition: PartitionId,
        from: Offset,
        below: Offset,
        budget: Budget,
    ) -> Result<(Bytes, Vec<Aborted>), Error> {
        let (core, id) = (self.core(), self.id(partition)?);
        let cleaned = |log: &LogState| (from < log.start, log.compacted.clean_end);
        loop {
            let before = cleaned(&core.state.borrow_mut().live(id)?.state);
            let bytes = read::batches(core, id, from..below, budget).await?;
            let mut state = core.state.borrow_mut();
            let log = &state.live(id)?.state;
            // Cleaning forgets the transactions whose records it takes, which these may be.
            if cleaned(log) == before {
                let aborted = aborted_among(&bytes, &log.transactions);
                return Ok((bytes, aborted));
            }
        }
    }

    /// What the log durably knows of each of its producers.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerState>, Error> {
        let mut state = self.core().state.borrow_mut();
        let log = &state.log(partition)?.state;
        let participants = log.transactions.participants().keys().copied();
        let ids: BTreeSet<_> = log.producers.ids().chain(participants).collect();
        Ok(ids.into_iter().filter_map(|id| describe(log, id)).collect())
    }

    /// As [`Self::producers`], for one of them.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn producer(
        &self,
        partition: PartitionId,
        id: i64,
    ) -> Result<Option<ProducerState>, Error> {
        Ok(describe(&self.core().state.borrow_mut().log(partition)?.state, id))
    }

    /// How the producer's transaction that began at `first` has ended, or `None` while it is open.
    /// Ask soon after it was seen open: cleaning forgets aborts.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn decision(
        &self,
        partition: PartitionId,
        producer: i64,
        first: Offset,
    ) -> Result<Option<Decision>, Error> {
        let mut state = self.core().state.borrow_mut();
        let transactions = &state.log(partition)?.state.transactions;
        let open = transactions.participants().get(&producer).and_then(|known| known.open);
        Ok(if open == Some(first) {
            None
        } else if transactions.next_aborted(producer, first) == Some(first) {
            Some(Decision::Abort)
        } else {
            Some(Decision::Commit)
        })
    }
}

fn describe(log: &LogState, id: i64) -> Option<ProducerState> {
    let (last_write, participant) =
        (log.producers.last_write(id), log.transactions.participants().get(&id));
    if id < 0 || (last_write.is_none() && participant.is_none()) {
        return None;
    }
    let (epoch, last_sequence, written_ms) = last_write.unwrap_or((0, -1, 0));
    let participant = participant.copied().unwrap_or_default();
    Some(ProducerState {
        id,
        epoch: epoch.max(participant.epoch),
        last_sequence: if participant.epoch > epoch { -1 } else { last_sequence },
        written_ms: written_ms.max(participant.written_ms),
        open_from: participant.open,
        last_ended: participant.ended.map(|(number, _)| number),
    })
}

fn aborted_among(batches: &[u8], transactions: &Transactions) -> Vec<Aborted> {
    if !transactions.has_aborted() {
        return Vec::new();
    }
    let headers = batch::split(batches).flat_map(Header::new);
    let found = headers.filter_map(|it| Some((transactions.aborted_from(it)?, it.producer_id())));
    let found: BTreeSet<_> = found.collect();
    found.into_iter().map(|(first, producer)| Aborted::new(producer, first)).collect()
}

/// One producer of one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    id: i64,
    epoch: i16,
    last_sequence: i32,
    written_ms: i64,
    open_from: Option<Offset>,
    last_ended: Option<i32>,
}

impl ProducerState {
    pub fn id(self) -> i64 {
        self.id
    }

    pub fn epoch(self) -> i16 {
        self.epoch
    }

    /// That of its last record in this epoch, or -1.
    pub fn last_sequence(self) -> i32 {
        self.last_sequence
    }

    pub fn written_ms(self) -> i64 {
        self.written_ms
    }

    /// The first offset of its open transaction.
    pub fn open_from(self) -> Option<Offset> {
        self.open_from
    }

    /// The number of the last transaction that it ended here.
    pub fn last_ended(self) -> Option<i32> {
        self.last_ended
    }
}
