//! The partitions of one leader core that have something to send to one follower core.
//!
//! A follower's fetch looks only at these, so its cost grows with the partitions that have changed
//! and not with those that exist.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use flushline_records::PartitionId;
use rustc_hash::FxHashSet;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct FetchSession {
    /// Oldest first. A partition may be here more than once.
    queue: RefCell<VecDeque<PartitionId>>,
    /// Whether a fetch should be answered without a wait.
    is_urgent: Cell<bool>,
    woken: Notify,
}

impl FetchSession {
    /// Queues the partition for a response. Only [`Self::wake`] wakes a waiting fetch.
    pub(crate) fn push(&self, partition: PartitionId) {
        self.queue.borrow_mut().push_back(partition);
    }

    /// Ends the wait of the follower's current fetch, or else of its next one.
    pub(crate) fn wake(&self) {
        if !self.is_urgent.replace(true) {
            self.woken.notify_waiters();
        }
    }

    pub(crate) async fn woken(&self) {
        if !self.is_urgent.get() {
            self.woken.notified().await;
        }
    }

    /// Takes the partitions that were queued first, each once. If any are left, the next fetch does
    /// not wait.
    pub(crate) fn take(&self, count_max: usize) -> Vec<PartitionId> {
        let mut queue = self.queue.borrow_mut();
        let (mut taken, mut seen) = (Vec::new(), FxHashSet::default());
        while taken.len() < count_max
            && let Some(partition) = queue.pop_front()
        {
            if seen.insert(partition) {
                taken.push(partition);
            }
        }
        self.is_urgent.set(!queue.is_empty());
        taken
    }
}
