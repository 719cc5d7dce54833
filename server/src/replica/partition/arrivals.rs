//! Lets a fetch on one core wait for records that arrive in partitions of any core.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

/// Counts down the bytes that one fetch still lacks.
pub(crate) struct Arrivals {
    missing_bytes: AtomicI64,
    enough: Notify,
}

impl Arrivals {
    pub(crate) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { missing_bytes: AtomicI64::new(bytes as i64), enough: Notify::new() })
    }

    pub(crate) fn add(&self, bytes: usize) {
        let missing = self.missing_bytes.fetch_sub(bytes as i64, AcqRel);
        if (1..=bytes as i64).contains(&missing) {
            self.enough.notify_one();
        }
    }

    pub(crate) async fn enough(&self) {
        self.enough.notified().await;
    }
}

/// The fetches that wait on one partition. One that has ended is forgotten in passing.
#[derive(Default)]
pub(super) struct Watchers(Vec<Weak<Arrivals>>);

impl Watchers {
    pub(super) fn add(&mut self, arrivals: &Arc<Arrivals>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|watcher| watcher.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(arrivals));
    }

    pub(super) fn announce(&mut self, bytes: usize) {
        self.0.retain(|watcher| watcher.upgrade().map(|arrivals| arrivals.add(bytes)).is_some());
    }

    /// Ends every wait, however little has arrived.
    pub(super) fn dismiss(&mut self) {
        let watchers = self.0.drain(..).filter_map(|watcher| watcher.upgrade());
        watchers.for_each(|arrivals| arrivals.enough.notify_one());
    }
}
