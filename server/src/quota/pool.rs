//! An amount of memory from which requests reserve, first come, first served.
//!
//! Reserving and releasing take no lock unless someone waits. The one exception to the order is a
//! half-read upload, which goes before requests that hold nothing yet.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytes::Bytes;
use tokio::sync::{Mutex, Notify, watch};

pub(crate) struct Pool {
    capacity: usize,
    free: AtomicUsize,
    /// Wakes the first waiter of each queue.
    changed: Notify,
    /// The waiters that hold none of the pool, and the half-read uploads.
    queue: Mutex<()>,
    finishing_queue: Mutex<()>,
    /// How many wait in both queues, and how many in the second.
    waiting: AtomicUsize,
    finishing: AtomicUsize,
    waits: AtomicUsize,
    /// Bytes reserved for buffers that are still being filled.
    filling: AtomicUsize,
    /// Bytes that uploads have reserved ahead of their arrival, without having to.
    pub(super) ahead: AtomicUsize,
    /// Bytes held by uploads that have not reserved all that they need.
    pub(super) partial: AtomicUsize,
    shortage: watch::Sender<()>,
}

impl Pool {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            free: AtomicUsize::new(capacity),
            changed: Notify::new(),
            queue: Mutex::new(()),
            finishing_queue: Mutex::new(()),
            waiting: AtomicUsize::new(0),
            finishing: AtomicUsize::new(0),
            waits: AtomicUsize::new(0),
            filling: AtomicUsize::new(0),
            ahead: AtomicUsize::new(0),
            partial: AtomicUsize::new(0),
            shortage: watch::Sender::new(()),
        })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// What can be reserved at once: nothing while anyone waits.
    pub(crate) fn free_bytes(&self) -> usize {
        if self.is_short() { 0 } else { self.free.load(Relaxed) }
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.capacity - self.free.load(Relaxed)
    }

    /// How many reservations have had to wait.
    pub(super) fn waits(&self) -> usize {
        self.waits.load(Relaxed)
    }

    /// Whether anyone is waiting for memory.
    pub(crate) fn is_short(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    /// Whether anyone is waiting while at least half of the reserved memory is for requests that
    /// have not fully arrived.
    pub(crate) fn is_held_up_by_senders(&self) -> bool {
        let filling = self.filling.load(Relaxed);
        self.is_short() && filling > 0 && filling >= self.used_bytes() / 2
    }

    /// Changes each time that [`Self::is_short`] becomes true.
    pub(crate) fn shortages(&self) -> watch::Receiver<()> {
        self.shortage.subscribe()
    }

    /// Waits for `bytes`, or for the whole pool if that is less.
    pub(crate) async fn reserve(self: &Arc<Self>, bytes: usize) -> Permit {
        let bytes = bytes.min(self.capacity);
        if let Some(permit) = self.try_reserve(bytes) {
            return permit;
        }
        let _waiting = self.begin_waiting();
        let _turn = self.queue.lock().await;
        self.take_when(bytes, || self.finishing.load(SeqCst) == 0).await
    }

    /// Reserves `bytes` if they are free and nobody waits.
    pub(crate) fn try_reserve(self: &Arc<Self>, bytes: usize) -> Option<Permit> {
        if bytes > 0 && self.is_short() { None } else { self.take(bytes) }
    }

    /// Waits for the rest of a half-read upload. A waiter in the other queue may need the memory
    /// that this upload holds, so the upload must not wait behind it.
    pub(super) async fn reserve_to_finish(self: &Arc<Self>, bytes: usize) -> Permit {
        if let Some(permit) = self.try_reserve(bytes) {
            return permit;
        }
        let (_waiting, _finishing) = (self.begin_waiting(), Finishing::new(self));
        let _turn = self.finishing_queue.lock().await;
        self.take_when(bytes, || true).await
    }

    /// Counts `bytes` as reserved for a request that is arriving, until the result is dropped.
    pub(crate) fn filling(&self, bytes: usize) -> CounterGuard<'_> {
        CounterGuard::add(&self.filling, bytes).0
    }

    fn begin_waiting(&self) -> CounterGuard<'_> {
        self.waits.fetch_add(1, Relaxed);
        let (waiting, others) = CounterGuard::add(&self.waiting, 1);
        if others == 0 {
            self.shortage.send_replace(());
        }
        waiting
    }

    async fn take_when(self: &Arc<Self>, bytes: usize, may_take: impl Fn() -> bool) -> Permit {
        loop {
            let changed = self.changed.notified();
            if may_take()
                && let Some(permit) = self.take(bytes)
            {
                return permit;
            }
            changed.await;
        }
    }

    fn take(self: &Arc<Self>, bytes: usize) -> Option<Permit> {
        self.free.try_update(SeqCst, SeqCst, |free| free.checked_sub(bytes)).ok()?;
        Some(Permit { pool: self.clone(), bytes })
    }

    fn release(&self, bytes: usize) {
        self.free.fetch_add(bytes, SeqCst);
        if self.is_short() {
            self.changed.notify_waiters();
        }
    }
}

/// Holds back the other queue while a half-read upload waits.
struct Finishing<'a>(&'a Pool);

impl<'a> Finishing<'a> {
    fn new(pool: &'a Pool) -> Self {
        pool.finishing.fetch_add(1, SeqCst);
        Self(pool)
    }
}

impl Drop for Finishing<'_> {
    fn drop(&mut self) {
        self.0.finishing.fetch_sub(1, SeqCst);
        self.0.changed.notify_waiters();
    }
}

/// Adds an amount to a counter, and subtracts it when dropped.
pub(crate) struct CounterGuard<'a> {
    counter: &'a AtomicUsize,
    amount: usize,
}

impl<'a> CounterGuard<'a> {
    /// Also returns the counter's previous value.
    fn add(counter: &'a AtomicUsize, amount: usize) -> (Self, usize) {
        (Self { counter, amount }, counter.fetch_add(amount, SeqCst))
    }
}

impl Drop for CounterGuard<'_> {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.amount, SeqCst);
    }
}

/// Reserved bytes, which return to their pool when this is dropped.
pub(crate) struct Permit {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Permit {
    pub(crate) fn empty(pool: &Arc<Pool>) -> Self {
        Self { pool: pool.clone(), bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Takes over the bytes of another permit from the same pool.
    pub(crate) fn merge(&mut self, mut other: Self) {
        debug_assert!(Arc::ptr_eq(&self.pool, &other.pool));
        self.bytes += std::mem::take(&mut other.bytes);
    }

    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        if bytes < self.bytes {
            self.pool.release(self.bytes - bytes);
            self.bytes = bytes;
        }
    }

    /// `data`, which keeps this reservation for as long as any slice of it lives.
    pub(crate) fn attach_to(self, data: Vec<u8>) -> Bytes {
        Bytes::from_owner(Reserved { data, _permit: self })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

struct Reserved {
    data: Vec<u8>,
    _permit: Permit,
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::executor::block_on;
    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn memory_returns_with_the_last_slice_of_a_frame() {
        let pool = Pool::new(1000);
        let slice = pool.reserve(600).await.attach_to(vec![7; 600]).slice(10..20);
        let shortages = pool.shortages();

        let mut next = pin!(pool.reserve(600));
        assert!(poll!(&mut next).is_pending());
        assert!(pool.is_short() && shortages.has_changed().unwrap());
        drop(slice);
        let _permit = next.await;
        assert!(!pool.is_short());
        assert_eq!(pool.free_bytes(), 400);
    }

    #[tokio::test]
    async fn abandoned_wait_leaves_no_trace() {
        let pool = Pool::new(1000);
        let _held = pool.reserve(600).await;
        assert!(poll!(Box::pin(pool.reserve(600))).is_pending());
        assert!(!pool.is_short());
        assert_eq!(pool.free_bytes(), 400);
    }

    #[tokio::test]
    async fn smaller_reservation_does_not_overtake_one_that_waits() {
        let pool = Pool::new(1000);
        let held = pool.reserve(600).await;
        let (mut large, mut small) = (pin!(pool.reserve(900)), pin!(pool.reserve(100)));
        assert!(poll!(&mut large).is_pending() && poll!(&mut small).is_pending());
        assert_eq!((pool.free_bytes(), pool.used_bytes()), (0, 600));
        drop(held);
        let _permits = (large.await, small.await);
        assert_eq!(pool.free_bytes(), 0);
    }

    #[test]
    fn threads_that_take_turns_miss_no_release() {
        let (pool, used) = (Pool::new(1000), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for bytes in [300, 500, 700, 1000] {
                let (pool, used) = (&pool, &used);
                scope.spawn(move || {
                    for turn in 0..5000 {
                        let _permit = match turn % 3 {
                            0 => block_on(pool.reserve_to_finish(bytes)),
                            _ => block_on(pool.reserve(bytes)),
                        };
                        let (_used, by_others) = CounterGuard::add(used, bytes);
                        assert!(by_others + bytes <= 1000);
                    }
                });
            }
        });
        assert_eq!((pool.free_bytes(), pool.is_short()), (1000, false));
    }
}
