//! Limits the rate at which one broker, across its cores, sends records to the replicas that
//! reassignments are adding.
//!
//! A response may overdraw the rate. Nothing more is sent until the rate has paid off that debt.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::messages::WAIT_MAX;

#[derive(Clone, Default)]
pub(crate) struct Throttle(Arc<Mutex<Debt>>);

/// What had been sent in excess of the rate at one moment. It is in bytes and not in time, so that
/// a rate that is raised pays it off sooner.
#[derive(Default)]
struct Debt {
    bytes: f64,
    at: Duration,
}

impl Debt {
    fn remaining(&self, bytes_per_second: u64, at: Duration) -> f64 {
        (self.bytes - bytes_per_second as f64 * at.saturating_sub(self.at).as_secs_f64()).max(0.0)
    }
}

impl Throttle {
    /// What the rate allows in the longest wait of a fetch, or `None` while there is a debt.
    pub(super) fn available_bytes(&self, bytes_per_second: u64, now: Duration) -> Option<usize> {
        let is_paid = self.debt().remaining(bytes_per_second, now) == 0.0;
        is_paid.then(|| (bytes_per_second as f64 * WAIT_MAX.as_secs_f64()) as usize)
    }

    pub(super) fn charge(&self, bytes: usize, bytes_per_second: u64, now: Duration) {
        let mut debt = self.debt();
        let at = debt.at.max(now.saturating_sub(WAIT_MAX));
        *debt = Debt { bytes: debt.remaining(bytes_per_second, at) + bytes as f64, at };
    }

    fn debt(&self) -> MutexGuard<'_, Debt> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[test]
fn what_was_sent_is_paid_off_at_the_rate_that_holds_now() {
    let (throttle, at) = (Throttle::default(), Duration::from_secs);
    for _ in 0..2 {
        throttle.charge(50_000, 100, at(10));
    }
    assert_eq!(throttle.available_bytes(100, at(1009)), None);
    assert_eq!(throttle.available_bytes(100, at(1010)), Some(50));
    assert_eq!(throttle.available_bytes(100_000, at(11)), Some(50_000));
}
