//! The records of `__transaction_state`: one key for each transactional id. A key's latest record
//! holds its whole state, so the topic can be compacted.
//!
//! Any change to a type that is stored here needs a new record version.

use std::collections::{BTreeMap, BTreeSet};

use flushline_records::PartitionId;
use flushline_records::batch::{Decision, Header, Marker, Transaction};
use serde::{Deserialize, Serialize};

use crate::coordinator::runtime::{DecodeError, Name, Replay, decode};

/// A producer id and its epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl Producer {
    pub(crate) fn of(batch: Header<'_>) -> Self {
        Self { id: batch.producer_id(), epoch: batch.producer_epoch() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TransactionPhase {
    /// No transaction has begun in this producer epoch.
    Empty,
    /// Kafka's `Ongoing`.
    Open,
    /// Kafka's `PrepareCommit` or `PrepareAbort`: the decision is final, and some partitions may
    /// still lack the marker.
    Ending(Decision),
    /// Kafka's `CompleteCommit` or `CompleteAbort`.
    Ended(Decision),
}

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TransactionMetadata {
    pub(crate) producer: Producer,
    /// The id and epoch that the producer gave when it asked for this epoch (KIP-360). A request
    /// that gives them again is a retry.
    pub(super) previous_producer: Option<Producer>,
    pub(crate) timeout_ms: i32,
    /// Counts the producer's transactions, across epochs. See [`Transaction::new`].
    pub(super) number: i32,
    pub(crate) phase: TransactionPhase,
    /// Empty unless the transaction is open or ending.
    pub(crate) partitions: BTreeSet<PartitionId>,
    pub(crate) opened_ms: i64,
    pub(super) changed_ms: i64,
}

impl TransactionMetadata {
    pub(crate) fn is_in_progress(&self) -> bool {
        matches!(self.phase, TransactionPhase::Open | TransactionPhase::Ending(_))
    }

    pub(super) fn transaction(&self) -> Transaction {
        Transaction::new(self.producer.id, self.producer.epoch, self.number)
    }

    /// The marker that the partitions must get, if the transaction is ending.
    pub(super) fn marker(&self) -> Option<Marker> {
        let TransactionPhase::Ending(decision) = self.phase else { return None };
        Some(Marker::new(self.transaction(), decision))
    }

    /// This status with the transaction aborting under the next epoch. The markers carry that
    /// epoch, and so fence the producer in each partition.
    pub(super) fn fenced(&self, previous_producer: Option<Producer>) -> Self {
        let producer = Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        Self {
            producer,
            previous_producer,
            phase: TransactionPhase::Ending(Decision::Abort),
            ..self.clone()
        }
    }
}

/// The transaction number that follows `number`.
pub(super) fn next_number(number: i32) -> i32 {
    number.checked_add(1).unwrap_or(0)
}

/// The transactional ids of a partition that is being replayed.
#[derive(Default)]
pub(super) struct TransactionReplay(pub(super) BTreeMap<Name, TransactionMetadata>);

impl Replay for TransactionReplay {
    fn record(
        &mut self,
        _: Option<i64>,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), DecodeError> {
        let id: Name = decode(key)?;
        match value {
            Some(value) => self.0.insert(id, decode(value)?),
            None => self.0.remove(&id),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flushline_records::TopicId;

    use super::*;
    use crate::coordinator::runtime::Record;

    #[test]
    fn stored_form_of_a_transaction_stays_as_it_is() {
        let status = TransactionMetadata {
            producer: Producer { id: 5, epoch: 1 },
            previous_producer: None,
            timeout_ms: 2,
            number: 3,
            phase: TransactionPhase::Ending(Decision::Commit),
            partitions: [PartitionId::new(TopicId::new(uuid::Uuid::from_bytes([9; 16])), 7)].into(),
            opened_ms: 4,
            changed_ms: 6,
        };
        let Record { key, value } = Record::new(&"t", Some(&status));
        assert_eq!(key, b"F\x01\x01t");
        let head = b"F\x01\x0a\x02\x00\x04\x06\x02\x01\x01\x10";
        assert_eq!(value.unwrap(), [&head[..], &[9; 16], &[7, 8, 12]].concat());
    }
}
