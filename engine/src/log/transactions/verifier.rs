//! Lets a transactional batch into a log only inside an open transaction (KIP-890).
//!
//! A late batch that followed its marker would open a transaction that no coordinator ever ends.

use std::collections::BTreeMap;
use std::ops::Range;

use flushline_records::Offset;
use flushline_records::batch::Transaction;

use super::{Sequence, Transactions, TxnProducer};
use crate::error::Error;

/// With this many aborted transactions, a log admits no more until some have left it.
const ABORTED_MAX: usize = 1_000_000;

/// Decides which transactional batches a log takes, by what is durable and what is staged.
#[derive(Default)]
pub(crate) struct TxnVerifier {
    /// Each producer with staged batches: its state after them, and the offset after the last one.
    staged: BTreeMap<i64, (TxnProducer, Offset)>,
    /// The transactions that their coordinator has confirmed as open, until their marker comes.
    admitted: BTreeMap<i64, Transaction>,
}

impl TxnVerifier {
    fn txn_producer(&self, producer: i64, durable: &Transactions) -> TxnProducer {
        let staged = self.staged.get(&producer).map(|(txn_producer, _)| txn_producer);
        staged.or(durable.txn_producers.get(&producer)).copied().unwrap_or_default()
    }

    /// Accepts the transaction's batches from now on, unless its marker arrived before the
    /// coordinator's confirmation.
    pub(crate) fn admit(&mut self, new: Transaction, durable: &Transactions) -> Result<(), Error> {
        let known = self.txn_producer(new.producer(), durable);
        if new.epoch() < known.epoch {
            return Err(Error::StaleProducerEpoch);
        } else if known.end_of(new.number()).is_some() {
            return Err(Error::NotInTransaction);
        } else if durable.aborted.len() >= ABORTED_MAX {
            return Err(Error::TooManyAborted);
        }
        self.admitted.insert(new.producer(), new);
        Ok(())
    }

    /// Whether the producer may write a transactional batch now.
    pub(crate) fn check(
        &self,
        producer: i64,
        epoch: i16,
        durable: &Transactions,
    ) -> Result<(), Error> {
        let known = self.txn_producer(producer, durable);
        let is_admitted = || self.admitted.get(&producer).is_some_and(|it| it.epoch() == epoch);
        if epoch < known.epoch {
            Err(Error::StaleProducerEpoch)
        } else if (known.open.is_some() && epoch == known.epoch) || is_admitted() {
            Ok(())
        } else {
            Err(Error::NotInTransaction)
        }
    }

    /// The offset of the stored marker of which `marker` is a duplicate. If the duplicate were
    /// written, it could end the producer's next transaction.
    pub(in crate::log) fn duplicate_of(
        &self,
        marker: Sequence,
        durable: &Transactions,
    ) -> Option<Offset> {
        self.txn_producer(marker.producer, durable).end_of(marker.first)
    }

    pub(in crate::log) fn stage(
        &mut self,
        sequence: Sequence,
        at: Range<Offset>,
        durable: &Transactions,
    ) {
        let mut txn_producer = self.txn_producer(sequence.producer, durable);
        txn_producer.record(sequence, at.start);
        self.staged.insert(sequence.producer, (txn_producer, at.end));
        if txn_producer.open.is_none() {
            self.admitted.remove(&sequence.producer);
        }
    }

    /// The offset after the last transactional batch or marker that is staged.
    pub(crate) fn staged_end(&self) -> Option<Offset> {
        self.staged.values().map(|&(_, end)| end).max()
    }

    /// Forgets the staged batches before `end`, which are durable or lost.
    pub(in crate::log) fn retire(&mut self, end: Offset) {
        if !self.staged.is_empty() {
            self.staged.retain(|_, &mut (_, staged_end)| staged_end > end);
        }
    }

    /// Call it after a truncation: the log may never see the markers of the transactions that it
    /// had admitted.
    pub(in crate::log) fn forget_admitted(&mut self) {
        self.admitted.clear();
    }
}
