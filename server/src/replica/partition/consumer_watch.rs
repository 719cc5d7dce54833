//! Lets a consumer's session, on any core, watch a partition that this core leads.
//!
//! A leader holds these watches weakly, so a session that ends need not tell any core. It also lets
//! go of a watch once the session is woken: the partition is queued by then, and the fetch that
//! takes it lists the watch again. So an abandoned session costs each of its partitions one report.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::fetch_session::{FetchSession, Urgency, Watch};

/// Only the partition's core uses the two flags.
pub(crate) struct ConsumerWatch {
    watch: Watch<usize>,
    /// Whether the leader has it among its [`ConsumerWatches`].
    is_listed: AtomicBool,
    /// Whether an open transaction hides records from the consumer. A marker of a few bytes can
    /// release any amount of them, so the next byte wakes the fetch.
    awaits_marker: AtomicBool,
}

impl ConsumerWatch {
    pub(crate) fn new(session: &Arc<FetchSession<usize>>, key: usize) -> Arc<Self> {
        let (is_listed, awaits_marker) = Default::default();
        Arc::new(Self { watch: Watch::new(session, key), is_listed, awaits_marker })
    }

    /// See [`Watch::rearm`].
    pub(crate) fn rearm(&self) {
        self.watch.rearm();
    }
}

/// The consumers that watch one partition.
#[derive(Default)]
pub(super) struct ConsumerWatches(Vec<Weak<ConsumerWatch>>);

impl ConsumerWatches {
    pub(super) fn add(&mut self, watch: &Arc<ConsumerWatch>, awaits_marker: bool) {
        watch.awaits_marker.store(awaits_marker, Relaxed);
        if watch.is_listed.swap(true, Relaxed) {
            return;
        }
        // Dropping the ended watches only when the vector is full keeps the cost of each constant.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|watch| watch.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(watch));
    }

    /// Tells each session that the high watermark has passed `bytes` more.
    pub(super) fn add_bytes(&mut self, bytes: usize) {
        self.report(bytes, false);
    }

    /// Has every session look at the partition again at once, however few bytes it has counted.
    pub(super) fn wake_all(&mut self) {
        self.report(0, true);
        debug_assert!(self.0.is_empty());
    }

    fn report(&mut self, bytes: usize, wakes_all: bool) {
        self.0.retain(|listed| {
            let Some(listed) = listed.upgrade() else { return false };
            let is_urgent = wakes_all || listed.awaits_marker.load(Relaxed);
            let urgency = if is_urgent { Urgency::Now } else { Urgency::WithNextResponse };
            let is_woken = listed.watch.report(bytes, urgency);
            listed.is_listed.store(!is_woken, Relaxed);
            !is_woken
        });
    }
}

#[test]
fn leader_keeps_only_the_watches_that_still_count_bytes() {
    let sessions: [Arc<FetchSession<usize>>; 3] = Default::default();
    let [waiting, idle, ended] = sessions.each_ref().map(|it| ConsumerWatch::new(it, 5));
    let mut watches = ConsumerWatches::default();
    for watch in [&waiting, &idle, &ended, &waiting] {
        watches.add(watch, false);
    }
    sessions[0].wake_after(100);
    sessions[1].wake();
    drop(ended);

    watches.add_bytes(1);
    assert_eq!(watches.0.len(), 1);
    assert_eq!(sessions.each_ref().map(|it| it.take(9).partitions.len()), [1, 1, 0]);
    watches.add(&idle, false);
    assert_eq!(watches.0.len(), 2);
}
