//! Lets a consumer's fetch, on one core, wait for records in the partitions of any core.
//!
//! A partition holds its delayed fetches weakly, so a fetch that ends need not tell any core.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

/// Counts down the bytes that one fetch lacks of its `fetch.min.bytes`.
pub(crate) struct DelayedFetch {
    missing_bytes: AtomicI64,
    completed: Notify,
}

impl DelayedFetch {
    pub(crate) fn new(bytes_min: usize) -> Arc<Self> {
        Arc::new(Self { missing_bytes: AtomicI64::new(bytes_min as i64), completed: Notify::new() })
    }

    /// Counts bytes that the fetch could return.
    pub(crate) fn add(&self, bytes: usize) {
        let missing = self.missing_bytes.fetch_sub(bytes as i64, AcqRel);
        if (1..=bytes as i64).contains(&missing) {
            self.completed.notify_one();
        }
    }

    /// Waits until enough bytes have been counted, or one of the leaders has resigned.
    pub(crate) async fn completed(&self) {
        self.completed.notified().await;
    }
}

/// The fetches that wait on one partition.
#[derive(Default)]
pub(super) struct DelayedFetches(Vec<Weak<DelayedFetch>>);

impl DelayedFetches {
    pub(super) fn add(&mut self, fetch: &Arc<DelayedFetch>) {
        // Dropping the ended fetches only when the vector is full keeps the cost of each constant.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|fetch| fetch.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(fetch));
    }

    /// Counts `bytes` towards each fetch, and drops the fetches that have ended.
    pub(super) fn add_bytes(&mut self, bytes: usize) {
        self.0.retain(|fetch| {
            let Some(fetch) = fetch.upgrade() else { return false };
            fetch.add(bytes);
            true
        });
    }

    /// Ends every wait, however few bytes have been counted.
    pub(super) fn wake_all(&mut self) {
        for fetch in self.0.drain(..).filter_map(|fetch| fetch.upgrade()) {
            fetch.completed.notify_one();
        }
    }
}
