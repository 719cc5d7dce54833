//! What a partition's leader knows of its producers, and how it lets a transaction in.

use flushline_engine::batch::Transaction;
use flushline_engine::{PartitionId, ProducerState};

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

    pub(crate) fn producers(&self, id: PartitionId) -> Result<Vec<ProducerState>, Refusal> {
        self.reconcile();
        self.with_leader(id, None, |_| Ok(self.store.producers(id)?))
    }
}
