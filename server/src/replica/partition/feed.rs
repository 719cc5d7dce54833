//! The partitions of one core in which there is news for one follower's core.
//!
//! A pull looks only at these, so its cost grows with what has changed and not with what exists.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use flushline_records::PartitionId;
use tokio::sync::Notify;

use crate::cluster::metadata::BrokerEpoch;

/// A feed, and the only pull that may use it next.
pub(crate) struct FeedSession {
    /// A later one replaces it.
    pub(crate) id: (BrokerEpoch, u64),
    pub(crate) next_turn: u64,
    pub(crate) feed: Rc<Feed>,
}

#[derive(Default)]
pub(crate) struct Feed {
    news: RefCell<VecDeque<PartitionId>>,
    is_urgent: Cell<bool>,
    hurried: Notify,
}

impl Feed {
    pub(crate) fn push(&self, partition: PartitionId) {
        self.news.borrow_mut().push_back(partition);
    }

    /// Ends the wait of the follower's pull.
    pub(crate) fn hurry(&self) {
        if !self.is_urgent.replace(true) {
            self.hurried.notify_waiters();
        }
    }

    pub(crate) async fn hurried(&self) {
        if !self.is_urgent.get() {
            self.hurried.notified().await;
        }
    }

    /// The oldest news, each partition once.
    pub(crate) fn take(&self, count_max: usize) -> Vec<PartitionId> {
        let mut news = self.news.borrow_mut();
        let (mut taken, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
        while taken.len() < count_max
            && let Some(partition) = news.pop_front()
        {
            taken.extend(seen.insert(partition).then_some(partition));
        }
        self.is_urgent.set(!news.is_empty());
        taken
    }
}
