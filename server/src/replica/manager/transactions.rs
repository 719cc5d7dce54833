//! Reads a partition's producer state, and admits transactions to its log.
//!
//! A leader accepts a transactional batch only after the transaction coordinator has confirmed that
//! the transaction includes the partition (KIP-890).

use flushline_engine::ProducerState;
use flushline_records::batch::{Decision, Transaction};
use flushline_records::{Offset, PartitionId};

use super::ReplicaManager;
use crate::api_error::ApiError;

impl ReplicaManager {
    /// See [`flushline_engine::Store::check_admitted`].
    pub(crate) fn check_admitted(
        &self,
        id: PartitionId,
        producer: i64,
        epoch: i16,
    ) -> Result<(), ApiError> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.check_admitted(id, producer, epoch)?))
    }

    /// See [`flushline_engine::Store::admit`].
    pub(crate) fn admit(&self, id: PartitionId, transaction: Transaction) -> Result<(), ApiError> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.admit(id, transaction)?))
    }

    /// A follower answers too, since `kafka-transactions find-hanging` asks each replica.
    pub(crate) fn producers(&self, id: PartitionId) -> Result<Vec<ProducerState>, ApiError> {
        self.reconcile();
        self.with_replica(id, |_| Ok(self.store.producers(id)?))
    }

    /// One producer's state on the leader.
    pub(crate) fn producer(
        &self,
        id: PartitionId,
        producer: i64,
    ) -> Result<Option<ProducerState>, ApiError> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.producer(id, producer)?))
    }

    /// See [`flushline_engine::Store::decision`].
    pub(crate) fn decision(
        &self,
        id: PartitionId,
        producer: i64,
        first: Offset,
    ) -> Result<Option<Decision>, ApiError> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.decision(id, producer, first)?))
    }
}
