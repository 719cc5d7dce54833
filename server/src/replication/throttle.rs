//! Paces what one broker sends to the new replicas of reassigned partitions, across its cores.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::messages::WAIT_MAX;

/// The time, in microseconds, by which all that was sent has been paid for.
#[derive(Clone, Default)]
pub(crate) struct Throttle(Arc<AtomicU64>);

impl Throttle {
    /// The bytes that may go now: what the rate earns while a pull waits.
    pub(super) fn allowance(&self, bytes_per_second: u64, now: Duration) -> Option<usize> {
        let is_paid = u128::from(self.0.load(Relaxed)) <= now.as_micros();
        is_paid.then(|| (bytes_per_second as f64 * WAIT_MAX.as_secs_f64()) as usize)
    }

    pub(super) fn charge(&self, bytes: usize, bytes_per_second: u64, now: Duration) {
        self.0.fetch_max(now.saturating_sub(WAIT_MAX).as_micros() as u64, Relaxed);
        self.0.fetch_add(bytes as u64 * 1_000_000 / bytes_per_second.max(1), Relaxed);
    }
}
