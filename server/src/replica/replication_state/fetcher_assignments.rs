//! Which partitions a core fetches from which leader core.
//!
//! A source keeps its assignment, and so its fetcher, even when no partition is left in it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use flushline_records::PartitionId;
use tokio::sync::Notify;

use crate::replica::partition::FetchSource;

#[derive(Default)]
pub(crate) struct FetcherAssignments {
    by_source: RefCell<BTreeMap<FetchSource, Rc<Assignment>>>,
    source_added: Notify,
}

impl FetcherAssignments {
    /// Has the partition fetched from `source`, and its position sent in the next fetch.
    pub(crate) fn assign(&self, source: FetchSource, id: PartitionId) {
        let mut by_source = self.by_source.borrow_mut();
        let assignment = by_source.entry(source).or_insert_with(|| {
            self.source_added.notify_one();
            Rc::default()
        });
        assignment.mark_changed(id);
        if assignment.partitions.borrow_mut().insert(id) {
            assignment.partition_added.notify_one();
        }
    }

    pub(crate) fn unassign(&self, source: FetchSource, id: PartitionId) {
        if let Some(assignment) = self.by_source.borrow().get(&source) {
            assignment.partitions.borrow_mut().remove(&id);
        }
    }

    /// Every source that the core has ever fetched from, in order.
    pub(crate) fn all(&self) -> Vec<(FetchSource, Rc<Assignment>)> {
        self.by_source.borrow().iter().map(|(&source, it)| (source, it.clone())).collect()
    }

    pub(crate) async fn source_added(&self) {
        self.source_added.notified().await;
    }
}

/// The partitions that a core fetches from one source.
#[derive(Default)]
pub(crate) struct Assignment {
    partitions: RefCell<BTreeSet<PartitionId>>,
    /// The partitions whose position the leader has yet to be sent.
    changed: RefCell<BTreeSet<PartitionId>>,
    partition_added: Notify,
}

impl Assignment {
    pub(crate) fn is_empty(&self) -> bool {
        self.partitions.borrow().is_empty()
    }

    pub(crate) async fn partition_added(&self) {
        self.partition_added.notified().await;
    }

    pub(crate) fn mark_changed(&self, id: PartitionId) {
        self.changed.borrow_mut().insert(id);
    }

    /// For a new fetch session, in which the leader knows no position.
    pub(crate) fn mark_all_changed(&self) {
        self.changed.replace(self.partitions.borrow().clone());
    }

    pub(crate) fn has_changed(&self) -> bool {
        !self.changed.borrow().is_empty()
    }

    pub(crate) fn pop_changed(&self) -> Option<PartitionId> {
        self.changed.borrow_mut().pop_first()
    }
}
