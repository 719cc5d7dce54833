//! The records of `__transaction_state`: one key for each transactional id, whose last record holds
//! all that there is to know of it. Any change to a type that is stored here needs a new version.

use std::collections::{BTreeMap, BTreeSet};

use flushline_records::PartitionId;
use flushline_records::batch::{Decision, Header, Marker, Transaction};
use serde::{Deserialize, Serialize};

use super::{Outcome, TransactionError};
use crate::coordinator::runtime::{Name, Replay, Unreadable, decode};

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
pub(crate) enum Phase {
    /// This epoch has had no transaction.
    Empty,
    Open,
    /// The decision stands, and some partitions may lack its marker.
    Ending(Decision),
    Ended(Decision),
}

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) producer: Producer,
    /// Who asked for this epoch in place of its own, and may ask again.
    pub(super) predecessor: Option<Producer>,
    pub(crate) timeout_ms: i32,
    pub(super) number: i32,
    pub(crate) phase: Phase,
    /// Empty unless it is open or ending.
    pub(crate) partitions: BTreeSet<PartitionId>,
    pub(crate) opened_ms: i64,
    pub(super) changed_ms: i64,
}

impl Status {
    pub(crate) fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Ending(_))
    }

    pub(super) fn transaction(&self) -> Transaction {
        Transaction::new(self.producer.id, self.producer.epoch, self.number)
    }

    /// What its partitions are due, if it is ending.
    pub(super) fn marker(&self) -> Option<Marker> {
        let Phase::Ending(decision) = self.phase else { return None };
        Some(Marker::new(self.transaction(), decision))
    }

    pub(super) fn check(&self, caller: Producer) -> Outcome<()> {
        match caller {
            _ if caller.id != self.producer.id => Err(TransactionError::UnknownProducer),
            _ if caller.epoch != self.producer.epoch => Err(TransactionError::Fenced),
            _ => Ok(()),
        }
    }

    /// The open transaction aborted, under an epoch that shuts its producer out of every partition.
    pub(super) fn fenced(&self, predecessor: Option<Producer>) -> Self {
        let producer = Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        Self { producer, predecessor, phase: Phase::Ending(Decision::Abort), ..self.clone() }
    }
}

/// What a partition's records say of each id.
#[derive(Default)]
pub(super) struct Stored(pub(super) BTreeMap<Name, Status>);

impl Replay for Stored {
    fn record(
        &mut self,
        _: Option<i64>,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), Unreadable> {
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
        let status = Status {
            producer: Producer { id: 5, epoch: 1 },
            predecessor: None,
            timeout_ms: 2,
            number: 3,
            phase: Phase::Ending(Decision::Commit),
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
