//! The share of the memory budget for requests and responses, across all cores.
//!
//! Memory is reserved before it is filled, and released when its last user drops it. Each kind of
//! traffic has its own pool, so that none can starve another. Each pool is first come, first
//! served.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};

const WAITING_REPLIES_MAX: usize = 16;

#[derive(Clone)]
pub(crate) struct Memory {
    /// Produce requests, which are held until their records are committed.
    pub(crate) records: Arc<Pool>,
    /// Other requests that are small. They are reserved once they have fully arrived, so a stalled
    /// sender holds none of this pool.
    pub(crate) small_queries: Arc<Pool>,
    pub(crate) large_queries: Arc<Pool>,
    /// Fetch responses and other large responses, until they are sent.
    pub(crate) responses: Arc<Pool>,
    /// Requests from other nodes. They must never wait behind `records`, which replication has to
    /// release.
    pub(crate) peers: Arc<Pool>,
    waiting_replies: Arc<Semaphore>,
}

impl Memory {
    pub(crate) fn new(bytes: usize) -> Self {
        let sixteenths = |count: usize| Pool::new(bytes / 16 * count);
        Self {
            records: sixteenths(9),
            small_queries: sixteenths(1),
            large_queries: sixteenths(1),
            responses: sixteenths(4),
            peers: sixteenths(1),
            waiting_replies: Arc::new(Semaphore::new(WAITING_REPLIES_MAX)),
        }
    }

    /// Reserves for a response that is already built, and so uses memory while it waits. Returns
    /// `None` if too many such responses are waiting.
    pub(crate) async fn for_reply(&self, bytes: usize) -> Option<Permit> {
        let _slot = self.waiting_replies.try_acquire().ok()?;
        Some(self.responses.reserve(bytes).await)
    }

    pub(crate) fn pools(&self) -> [(&'static str, &Pool); 5] {
        [
            ("records", &self.records),
            ("small_queries", &self.small_queries),
            ("large_queries", &self.large_queries),
            ("responses", &self.responses),
            ("peers", &self.peers),
        ]
    }
}

pub(crate) struct Pool {
    capacity: usize,
    free: Semaphore,
    waiting: AtomicUsize,
    waits: AtomicUsize,
    /// Bytes reserved for buffers that are still being filled.
    filling: AtomicUsize,
    shortage: watch::Sender<()>,
}

impl Pool {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            free: Semaphore::new(capacity),
            waiting: AtomicUsize::new(0),
            waits: AtomicUsize::new(0),
            filling: AtomicUsize::new(0),
            shortage: watch::Sender::new(()),
        })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.free.available_permits()
    }

    /// How many reservations have had to wait.
    pub(crate) fn waits(&self) -> usize {
        self.waits.load(Relaxed)
    }

    /// Whether anyone is waiting for memory.
    pub(crate) fn is_short(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    /// Whether anyone is waiting while at least half of the reserved memory is for request bytes
    /// that have not arrived.
    pub(crate) fn is_held_up_by_senders(&self) -> bool {
        self.is_short() && self.filling.load(Relaxed) > 0 && {
            let used = self.capacity - self.free_bytes();
            self.filling.load(Relaxed) >= used / 2
        }
    }

    /// Changes each time that [`Self::is_short`] becomes true.
    pub(crate) fn shortages(&self) -> watch::Receiver<()> {
        self.shortage.subscribe()
    }

    /// Waits for `bytes`, or for the whole pool if that is less.
    pub(crate) async fn reserve(self: &Arc<Self>, bytes: usize) -> Permit {
        let wanted = u32::try_from(bytes.min(self.capacity)).unwrap_or(u32::MAX);
        let granted = match self.free.try_acquire_many(wanted) {
            Ok(granted) => granted,
            Err(_) => {
                self.waits.fetch_add(1, Relaxed);
                let (_waiting, others) = CounterGuard::add(&self.waiting, 1);
                if others == 0 {
                    self.shortage.send_replace(());
                }
                self.free.acquire_many(wanted).await.expect("a pool is never closed")
            }
        };
        granted.forget();
        Permit { pool: self.clone(), bytes: wanted as usize }
    }

    /// Waits for an empty buffer with room for `bytes`, which must not exceed the capacity.
    pub(crate) async fn buffer(self: &Arc<Self>, bytes: usize) -> Buffer {
        let permit = self.reserve(bytes).await;
        Buffer { data: Vec::with_capacity(bytes), _permit: permit }
    }

    /// Counts `bytes` as reserved for data that has not arrived, until the result is dropped.
    pub(crate) fn filling(&self, bytes: usize) -> CounterGuard<'_> {
        CounterGuard::add(&self.filling, bytes).0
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
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        self.bytes -= surplus;
        self.pool.free.add_permits(surplus);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// A buffer together with its reservation.
pub(crate) struct Buffer {
    data: Vec<u8>,
    _permit: Permit,
}

impl Buffer {
    pub(crate) fn data(&mut self) -> &mut Vec<u8> {
        &mut self.data
    }

    /// The reservation lasts as long as any slice of the result.
    pub(crate) fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn memory_returns_with_the_last_slice_of_a_frame() {
        let pool = Pool::new(1000);
        let mut buffer = pool.buffer(600).await;
        buffer.data().extend_from_slice(&[7; 600]);
        let slice = buffer.freeze().slice(10..20);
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
}
