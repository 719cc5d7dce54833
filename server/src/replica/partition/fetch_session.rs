//! The partitions that have changed since a fetcher last looked, and the fetch that waits for them.
//!
//! Consumers and followers use this alike. A leader holds a [`Watch`] for each session that fetches
//! its partition, and reports each change through it. A fetch looks only at what was reported, so
//! its cost grows with the partitions that have changed and not with those that exist.
//!
//! No change is missed if the fetcher takes a key, rearms its watch, and only then looks at the
//! partition. The session's lock is shared only by one fetch and the cores of its partitions.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashSet;
use tokio::sync::Notify;

/// When a fetcher should learn of a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Its waiting fetch is woken.
    Now,
    WithNextResponse,
}

/// `K` is how the fetcher names a partition.
pub(crate) struct FetchSession<K> {
    state: Mutex<State<K>>,
    woken: Notify,
}

struct State<K> {
    /// Oldest first. Each watch adds its key at most once until it is rearmed.
    changed: VecDeque<K>,
    /// Reported since the last [`FetchSession::take`].
    new_bytes: usize,
    /// The `new_bytes` at which the waiting fetch is woken.
    wanted_bytes: usize,
    is_woken: bool,
}

/// What [`FetchSession::take`] returns.
pub(crate) struct Changes<K> {
    /// Oldest first, each once.
    pub(crate) partitions: Vec<K>,
    pub(crate) new_bytes: usize,
}

impl<K> Default for FetchSession<K> {
    fn default() -> Self {
        let state = State {
            changed: VecDeque::new(),
            new_bytes: 0,
            wanted_bytes: usize::MAX,
            is_woken: false,
        };
        Self { state: Mutex::new(state), woken: Notify::new() }
    }
}

impl<K: Copy + Eq + Hash> FetchSession<K> {
    /// Queues a partition that was taken and not served. This wakes no fetch.
    pub(crate) fn put_back(&self, key: K) {
        self.state().changed.push_back(key);
    }

    /// Ends the wait of the current fetch, or else of the next one.
    pub(crate) fn wake(&self) {
        self.wake_if(self.state(), true);
    }

    /// Wakes the fetch once `bytes` have been reported since the last [`Self::take`].
    pub(crate) fn wake_after(&self, bytes: usize) {
        let mut state = self.state();
        state.wanted_bytes = bytes;
        self.wake_if(state, false);
    }

    pub(crate) async fn woken(&self) {
        let notified = self.woken.notified();
        if !self.state().is_woken {
            notified.await;
        }
    }

    /// Takes the partitions that changed first. If any are left, the next fetch does not wait.
    pub(crate) fn take(&self, count_max: usize) -> Changes<K> {
        let mut state = self.state();
        let count = state.changed.len().min(count_max);
        let mut partitions: Vec<_> = state.changed.drain(..count).collect();
        state.is_woken = !state.changed.is_empty();
        state.wanted_bytes = usize::MAX;
        let new_bytes = std::mem::take(&mut state.new_bytes);
        drop(state);

        if partitions.len() > 1 {
            let mut seen = FxHashSet::default();
            partitions.retain(|&key| seen.insert(key));
        }
        Changes { partitions, new_bytes }
    }

    /// Wakes the fetch if `is_urgent`, or if it has its bytes. Returns whether it is woken.
    fn wake_if(&self, mut state: MutexGuard<State<K>>, is_urgent: bool) -> bool {
        if !state.is_woken && (is_urgent || state.new_bytes >= state.wanted_bytes) {
            state.is_woken = true;
            drop(state);
            self.woken.notify_waiters();
            return true;
        }
        state.is_woken
    }

    fn state(&self) -> MutexGuard<'_, State<K>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Reports the changes of one partition to one session.
pub(super) struct Watch<K> {
    session: Arc<FetchSession<K>>,
    key: K,
    is_queued: AtomicBool,
}

impl<K: Copy + Eq + Hash> Watch<K> {
    pub(super) fn new(session: &Arc<FetchSession<K>>, key: K) -> Self {
        Self { session: session.clone(), key, is_queued: AtomicBool::new(false) }
    }

    pub(super) fn is_of(&self, session: &Arc<FetchSession<K>>) -> bool {
        Arc::ptr_eq(&self.session, session)
    }

    /// Queues the partition, and counts `bytes`. Returns whether the session is woken.
    pub(super) fn report(&self, bytes: usize, urgency: Urgency) -> bool {
        let mut state = self.session.state();
        if !self.is_queued.swap(true, SeqCst) {
            state.changed.push_back(self.key);
        }
        state.new_bytes = state.new_bytes.saturating_add(bytes);
        self.session.wake_if(state, urgency == Urgency::Now)
    }

    /// Has the next change queued again, after the key has been taken.
    pub(super) fn rearm(&self) {
        self.is_queued.store(false, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn partition_is_queued_once_until_its_watch_is_rearmed() {
        let session = Arc::<FetchSession<u8>>::default();
        let watches = [7, 8, 9].map(|key| Watch::new(&session, key));
        for at in [2, 0, 2, 2] {
            watches[at].report(10, Urgency::WithNextResponse);
        }
        assert_eq!(session.state().changed, [9, 7]);
        let Changes { partitions, new_bytes } = session.take(1);
        assert_eq!((partitions, new_bytes), (vec![9], 40));
        assert!(session.woken().now_or_never().is_some());

        watches[2].rearm();
        watches[2].report(0, Urgency::WithNextResponse);
        assert_eq!(session.take(9).partitions, [7, 9]);
        assert!(session.woken().now_or_never().is_none());
    }

    #[test]
    fn bytes_that_arrive_before_the_wait_count_towards_it() {
        let session = Arc::<FetchSession<u8>>::default();
        let watch = Watch::new(&session, 0);
        assert!(!watch.report(60, Urgency::WithNextResponse));
        session.wake_after(100);
        let mut woken = Box::pin(session.woken());
        assert!(woken.as_mut().now_or_never().is_none());
        assert!(watch.report(40, Urgency::WithNextResponse));
        assert!(woken.now_or_never().is_some());
    }
}
