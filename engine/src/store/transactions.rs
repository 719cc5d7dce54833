//! A store's view of transactions: which may write, which are open, and which were aborted.
//!
//! A marker is appended like any other batch. One that the log has seen before is a duplicate.

use std::collections::BTreeSet;

use bytes::Bytes;
use flushline_records::batch::{self, Aborted, Decision, Header, Transaction};
use flushline_records::{Offset, PartitionId};

use super::Store;
use crate::error::Error;
use crate::log::{LastWrite, LogState, Transactions};
use crate::read::ReadLimit;

impl Store {
    /// Notes the coordinator's confirmation that `transaction` is open and includes `partition`.
    /// Its batches are accepted from now until its marker.
    ///
    /// # Errors
    /// If that marker or a newer epoch came first, or the log is unknown or offline.
    pub fn admit(&self, partition: PartitionId, transaction: Transaction) -> Result<(), Error> {
        let log = &mut *self.logs().of(partition)?;
        log.check_not_truncating()?;
        log.verifier.admit(transaction, &log.state.transactions)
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
        let log = self.logs().of(partition)?;
        log.verifier.check(producer, epoch, &log.state.transactions)
    }

    /// The end of the last transactional batch or marker that is not yet durable, if there is one.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn unsynced_transactional_end(
        &self,
        partition: PartitionId,
    ) -> Result<Option<Offset>, Error> {
        Ok(self.logs().of(partition)?.verifier.staged_end())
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
        Ok(self.logs().of(partition)?.stable(high_watermark))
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
        budget: ReadLimit,
    ) -> Result<(Bytes, Vec<Aborted>), Error> {
        let id = self.id(partition)?;
        let cleaned = |log: &LogState| (from < log.start, log.compacted.clean_end);
        loop {
            let before = cleaned(&self.logs().live(id)?.state);
            let bytes = self.parts().reader.batches(id, from..below, budget).await?;
            let log = &self.logs().live(id)?.state;
            // Retention and compaction forget the aborts whose records they remove. If either got
            // here during the read, read again.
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
        let log = &self.logs().of(partition)?.state;
        let txn_producers = log.transactions.txn_producers().keys().copied();
        let ids: BTreeSet<_> = log.producers.ids().chain(txn_producers).collect();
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
        Ok(describe(&self.logs().of(partition)?.state, id))
    }

    /// How the producer's transaction that began at `first` has ended, or `None` while it is open.
    /// Ask soon after it was seen open: retention and compaction forget aborts.
    ///
    /// # Errors
    /// If the log is unknown or offline.
    pub fn decision(
        &self,
        partition: PartitionId,
        producer: i64,
        first: Offset,
    ) -> Result<Option<Decision>, Error> {
        let transactions = &self.logs().of(partition)?.state.transactions;
        let open = transactions.txn_producers().get(&producer).and_then(|known| known.open);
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
    let (last_write, txn_producer) =
        (log.producers.last_write(id), log.transactions.txn_producers().get(&id));
    if id < 0 || (last_write.is_none() && txn_producer.is_none()) {
        return None;
    }
    let LastWrite { epoch, sequence: last_sequence, written_ms } =
        last_write.unwrap_or(LastWrite { epoch: 0, sequence: -1, written_ms: 0 });
    let txn_producer = txn_producer.copied().unwrap_or_default();
    Some(ProducerState {
        id,
        epoch: epoch.max(txn_producer.epoch),
        last_sequence: if txn_producer.epoch > epoch { -1 } else { last_sequence },
        written_ms: written_ms.max(txn_producer.written_ms),
        open_from: txn_producer.open,
        last_ended: txn_producer.last_marker.map(|last| last.number),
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

    /// The sequence number of its last record in this epoch, or -1.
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
