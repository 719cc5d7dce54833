//! Reserves memory for a request of a known size, as its bytes arrive.
//!
//! Half-read requests cannot deadlock. Together they hold at most half of the pool, and none needs
//! more than the other half to finish. A request that finds no room in that half waits once, for
//! all that it still needs, and so does a request that is larger than half of the pool.
//!
//! A buffer that grows is copied. So a quarter of the pool may be reserved ahead, for whole
//! requests, and senders that keep up do not pay for that copy.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::pool::{Permit, Pool};

pub(crate) struct Upload {
    permit: Permit,
    total_bytes: usize,
    shares: Shares,
}

/// What one upload has added to its pool's counters of the same names.
struct Shares {
    pool: Arc<Pool>,
    ahead: usize,
    partial: usize,
}

impl Upload {
    /// Reserves nothing yet. It never grows beyond `total_bytes`, or the whole pool.
    pub(crate) fn new(pool: &Arc<Pool>, total_bytes: usize) -> Self {
        Self::holding(Permit::empty(pool), total_bytes.min(pool.capacity()))
    }

    /// For a request that has all its memory.
    pub(crate) fn whole(permit: Permit) -> Self {
        let total_bytes = permit.bytes();
        Self::holding(permit, total_bytes)
    }

    fn holding(permit: Permit, total_bytes: usize) -> Self {
        let shares = Shares { pool: permit.pool().clone(), ahead: 0, partial: 0 };
        Self { permit, total_bytes, shares }
    }

    pub(crate) fn reserved_bytes(&self) -> usize {
        self.permit.bytes()
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.permit.bytes() == self.total_bytes
    }

    /// Waits until at least `bytes` are reserved, or the total if that is less.
    pub(crate) async fn grow_to(&mut self, bytes: usize) {
        let Self { permit, total_bytes, shares: Shares { pool, ahead, partial } } = self;
        let held = permit.bytes();
        let (step, rest) = (bytes.min(*total_bytes).saturating_sub(held), *total_bytes - held);
        let (half, quarter) = (pool.capacity() / 2, pool.capacity() / 4);
        if step == 0 {
            return;
        }
        if step < rest
            && let Some(more) = try_within(pool, &pool.ahead, quarter, rest)
        {
            *ahead = rest;
            permit.merge(more);
        } else if step < rest
            && *total_bytes <= half
            && let Some(more) = try_within(pool, &pool.partial, half, step)
        {
            *partial += step;
            return permit.merge(more);
        } else if held == 0 {
            permit.merge(pool.reserve(rest).await);
        } else {
            permit.merge(pool.reserve_to_finish(rest).await);
        }
        pool.partial.fetch_sub(std::mem::take(partial), Relaxed);
    }

    /// The request has arrived, and needs no more than it has reserved.
    pub(crate) fn finish(self) -> Permit {
        self.permit
    }
}

/// Reserves `bytes` and adds them to `share`, unless that needs a wait or passes `share_max`.
fn try_within(
    pool: &Arc<Pool>,
    share: &AtomicUsize,
    share_max: usize,
    bytes: usize,
) -> Option<Permit> {
    let permit = pool.try_reserve(bytes)?;
    let add = |used: usize| Some(used + bytes).filter(|&used| used <= share_max);
    share.try_update(Relaxed, Relaxed, add).ok().map(|_| permit)
}

impl Drop for Shares {
    fn drop(&mut self) {
        self.pool.ahead.fetch_sub(self.ahead, Relaxed);
        self.pool.partial.fetch_sub(self.partial, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn stalled_uploads_hold_a_quarter_of_the_pool_beyond_what_has_arrived() {
        let pool = Pool::new(100_000);
        let mut uploads = Vec::from_iter((0..300).map(|_| Upload::new(&pool, 5000)));
        for upload in &mut uploads {
            upload.grow_to(100).await;
        }
        assert_eq!(pool.capacity() - pool.free_bytes(), 25_000 + 295 * 100);
    }

    #[tokio::test(start_paused = true)]
    async fn uploads_of_many_times_the_pool_all_finish_in_any_order_of_arrival() {
        for seed in 0..100 {
            let pool = Pool::new(1000);
            let upload = async |index: u64| {
                let mut random = SmallRng::seed_from_u64(seed * 100 + index);
                let total = random.random_range(1..=if index < 4 { 1000 } else { 500 });
                let (mut upload, mut arrived) = (Upload::new(&pool, total), 0);
                // Some senders go away.
                while arrived < total && random.random_ratio(49, 50) {
                    sleep(Duration::from_millis(random.random_range(0..10))).await;
                    arrived = total.min(arrived + random.random_range(1..100));
                    upload.grow_to(arrived).await;
                    assert!((arrived..=total).contains(&upload.reserved_bytes()));
                }
            };
            let all = timeout(Duration::from_secs(3600), join_all((0..30).map(upload)));
            assert!(all.await.is_ok(), "a deadlock with seed {seed}");
            let shares = [&pool.ahead, &pool.partial].map(|share| share.load(Relaxed));
            assert_eq!((pool.free_bytes(), shares), (1000, [0, 0]));
        }
    }
}
