//! The partitions whose leaders on this core have a proposal for the controller.
//!
//! The proposal itself stays with the replica, so what is sent is always the current one.

use std::cell::RefCell;
use std::collections::BTreeSet;

use flushline_records::PartitionId;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct IsrProposals {
    partitions: RefCell<BTreeSet<PartitionId>>,
    added: Notify,
}

impl IsrProposals {
    pub(crate) fn push(&self, id: PartitionId) {
        if self.partitions.borrow_mut().insert(id) {
            self.added.notify_one();
        }
    }

    /// Visits the partitions in order, and forgets those for which `has_proposal` is false.
    pub(crate) fn retain(&self, mut has_proposal: impl FnMut(PartitionId) -> bool) {
        self.partitions.borrow_mut().retain(|&id| has_proposal(id));
    }

    pub(crate) async fn added(&self) {
        self.added.notified().await;
    }
}
