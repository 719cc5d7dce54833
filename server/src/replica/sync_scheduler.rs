//! Starts a core's syncs in time for its flush windows.
//!
//! One sync commits every partition of the core, so only the earliest deadline is kept.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_engine::{Clock, Store};
use tokio::sync::{Notify, watch};

use super::partition::SyncDue;
use crate::quota::memory::Pool;

/// However wide a flush window is, a sync starts this soon.
const SYNC_DELAY_MAX: Duration = Duration::from_secs(3600);

pub(super) struct SyncScheduler {
    store: Store,
    clock: Rc<dyn Clock>,
    /// The memory that records hold until they are synced.
    record_memory: Arc<Pool>,
    /// When the next sync must start.
    deadline: Cell<Option<Duration>>,
    deadline_moved: Notify,
    sync_time: Cell<Duration>,
}

impl SyncScheduler {
    pub(super) fn new(store: Store, clock: Rc<dyn Clock>, record_memory: Arc<Pool>) -> Self {
        Self {
            store,
            clock,
            record_memory,
            deadline: Cell::new(None),
            deadline_moved: Notify::new(),
            sync_time: Cell::default(),
        }
    }

    /// How long a sync is expected to take: a slowly fading maximum of the recent ones.
    pub(super) fn sync_time(&self) -> Duration {
        self.sync_time.get()
    }

    pub(super) fn record_sync(&self, duration: Duration) {
        self.sync_time.set(duration.max(self.sync_time.get() * 7 / 8));
    }

    pub(super) fn schedule(&self, due: SyncDue, now: Duration) {
        match due {
            // While requests wait for memory no sync is put off, since only a sync frees any.
            SyncDue::By(at) if !self.record_memory.is_short() => {
                let at = at.min(now + SYNC_DELAY_MAX);
                if self.deadline.get().is_none_or(|planned| at < planned) {
                    self.deadline.set(Some(at));
                    self.deadline_moved.notify_one();
                }
            }
            _ => self.store.request_sync(),
        }
    }

    /// Waits for the deadline as it stands. Start again after [`Self::deadline_moved`].
    pub(super) async fn deadline_reached(&self) {
        match self.deadline.get() {
            Some(at) => self.clock.sleep_until(at).await,
            None => std::future::pending().await,
        }
    }

    pub(super) async fn deadline_moved(&self) {
        self.deadline_moved.notified().await;
    }

    /// Changes each time that requests begin to wait for the memory that a sync would free.
    pub(super) fn memory_shortages(&self) -> watch::Receiver<()> {
        self.record_memory.shortages()
    }

    /// Starts the sync that was put off.
    pub(super) fn sync_now(&self) {
        self.deadline.set(None);
        self.store.request_sync();
    }
}
