//! What a replica knows of its producers, and how a leader lets a transaction in.

use flushline_engine::batch::{Decision, Transaction};
use flushline_engine::{Offset, PartitionId, ProducerState};

use super::Core;
use crate::refusal::Refusal;

impl Core {
    /// See [`flushline_engine::Store::check_admitted`].
    pub(crate) fn check_admitted(
        &self,
        id: PartitionId,
        producer: i64,
        epoch: i16,
    ) -> Result<(), Refusal> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.check_admitted(id, producer, epoch)?))
    }

    /// See [`flushline_engine::Store::admit`].
    pub(crate) fn admit(&self, id: PartitionId, transaction: Transaction) -> Result<(), Refusal> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.admit(id, transaction)?))
    }

    /// A follower answers too, since `kafka-transactions find-hanging` asks each replica.
    pub(crate) fn producers(&self, id: PartitionId) -> Result<Vec<ProducerState>, Refusal> {
        self.reconcile();
        self.with_replica(id, |_| Ok(self.store.producers(id)?))
    }

    /// The leader's state of one producer.
    pub(crate) fn producer(
        &self,
        id: PartitionId,
        producer: i64,
    ) -> Result<Option<ProducerState>, Refusal> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.producer(id, producer)?))
    }

    /// See [`flushline_engine::Store::decision`].
    pub(crate) fn decision(
        &self,
        id: PartitionId,
        producer: i64,
        first: Offset,
    ) -> Result<Option<Decision>, Refusal> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.decision(id, producer, first)?))
    }
}
