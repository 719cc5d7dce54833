//! The control batches that end transactions, and the filter with which a `read_committed` consumer
//! drops aborted batches.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Batch, BatchBuilder, Codec, Header, Records, header};
use crate::Offset;

/// One transaction of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    producer: i64,
    epoch: i16,
    number: i32,
}

impl Transaction {
    /// `number` counts the producer's transactions across its epochs, and wraps to 0 after
    /// `i32::MAX`. A log uses it to tell a delayed batch or marker from one of the current
    /// transaction.
    pub const fn new(producer: i64, epoch: i16, number: i32) -> Self {
        Self { producer, epoch, number }
    }

    pub const fn producer(self) -> i64 {
        self.producer
    }

    pub const fn epoch(self) -> i16 {
        self.epoch
    }

    pub const fn number(self) -> i32 {
        self.number
    }
}

/// How a transaction ends. The numbers are Kafka's types of control record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Abort = 0,
    Commit = 1,
}

/// The end of a transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    transaction: Transaction,
    decision: Decision,
}

impl Marker {
    pub const fn new(transaction: Transaction, decision: Decision) -> Self {
        Self { transaction, decision }
    }

    pub const fn transaction(self) -> Transaction {
        self.transaction
    }

    pub const fn decision(self) -> Decision {
        self.decision
    }

    /// Decodes the batch at the start of `batch`, if that is a transaction marker.
    pub fn read(batch: &[u8]) -> Option<Self> {
        let header = Header::new(batch).ok().filter(|header| header.is_control())?;
        let records = Records::new(batch, batch.len()).ok()?;
        let record = records.iter().next()?.ok()?;
        let decision = match record.key()? {
            [0, 0, 0, 0] => Decision::Abort,
            [0, 0, 0, 1] => Decision::Commit,
            _ => return None,
        };
        let number = i32::from_be_bytes(*record.value()?.last_chunk()?);
        let transaction = Transaction::new(header.producer_id(), header.producer_epoch(), number);
        Some(Self { transaction, decision })
    }

    /// Kafka's control batch, with the transaction's number in the place of a coordinator's epoch.
    pub fn batch(self, now_ms: i64) -> Batch {
        self.build(BatchBuilder::new(Codec::None), now_ms).with_header(header::set_control)
    }

    /// A copy of the stored marker `original` that says when compaction may drop it.
    pub fn with_delete_horizon(self, original: Header<'_>, horizon_ms: i64) -> Batch {
        let builder = BatchBuilder::new(Codec::None).with_base_timestamp(horizon_ms);
        self.build(builder, original.max_timestamp()).with_header(|batch| {
            header::set_control(batch);
            header::set_has_delete_horizon(batch);
            header::set_offset_and_epoch(batch, original.base_offset(), original.leader_epoch());
        })
    }

    fn build(self, builder: BatchBuilder, timestamp_ms: i64) -> Batch {
        let Transaction { producer, epoch, number } = self.transaction;
        let mut builder = builder.producer(producer, epoch, -1).transactional();
        // Key and value each begin with a two-byte version.
        let value = [&[0, 0], &number.to_be_bytes()[..]].concat();
        builder.push(timestamp_ms, Some(&[0, 0, 0, self.decision as u8]), Some(&value), &[]);
        builder.finish()
    }
}

/// An aborted transaction, as a fetch names it. It lasts until its producer's next marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    producer: i64,
    first_offset: Offset,
}

impl Aborted {
    pub const fn new(producer: i64, first_offset: Offset) -> Self {
        Self { producer, first_offset }
    }

    pub const fn producer(self) -> i64 {
        self.producer
    }

    pub const fn first_offset(self) -> Offset {
        self.first_offset
    }
}

/// Tells which batches of one fetch a `read_committed` consumer passes to its application.
#[derive(Debug)]
pub struct AbortedTxnFilter {
    /// The aborted transactions that begin after the last batch seen, the latest first.
    ahead: Vec<Aborted>,
    /// The producers that are inside an aborted transaction.
    aborting: BTreeSet<i64>,
}

impl AbortedTxnFilter {
    pub fn new(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|one| std::cmp::Reverse(one.first_offset));
        Self { ahead: aborted, aborting: BTreeSet::new() }
    }

    /// Whether the batch is neither a marker nor aborted. Ask about each batch, in order.
    pub fn passes(&mut self, batch: Header<'_>) -> bool {
        while let Some(begun) = self.ahead.pop_if(|one| one.first_offset < batch.next_offset()) {
            self.aborting.insert(begun.producer);
        }
        if batch.is_control() {
            self.aborting.remove(&batch.producer_id());
            return false;
        }
        !(batch.is_transactional() && self.aborting.contains(&batch.producer_id()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marker_has_the_bytes_that_clients_expect_and_keeps_its_time_under_a_horizon() {
        let marker = Marker::new(Transaction::new(7, 2, 0x0102_0304), Decision::Commit);
        let plain = marker.batch(1000);
        let stamped = marker.with_delete_horizon(plain.header(), 5000);
        assert_eq!(plain.header().delete_horizon_ms(), None);
        assert_eq!(stamped.header().delete_horizon_ms(), Some(5000));
        for batch in [plain, stamped] {
            crate::batch::verify_crc(batch.bytes()).unwrap();
            assert!(batch.header().is_control() && batch.header().is_transactional());
            assert_eq!(Marker::read(batch.bytes()), Some(marker));
            let records = Records::new(batch.bytes(), 100).unwrap();
            let record = records.iter().next().unwrap().unwrap();
            assert_eq!(record.key().unwrap(), [0, 0, 0, 1]);
            assert_eq!(record.value().unwrap(), [0, 0, 1, 2, 3, 4]);
            assert_eq!(record.timestamp(), 1000);
        }
    }
}
