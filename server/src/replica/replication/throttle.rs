//! Paces what one broker sends to the new replicas of reassigned partitions, across its cores.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::messages::WAIT_MAX;

#[derive(Clone, Default)]
pub(crate) struct Throttle(Arc<Mutex<Debt>>);

/// What was sent and not yet paid for at one moment. It is in bytes and not in time, so that a
/// rate that is raised pays it off sooner.
#[derive(Default)]
struct Debt {
    bytes: f64,
    at: Duration,
}

impl Debt {
    fn left(&self, bytes_per_second: u64, at: Duration) -> f64 {
        (self.bytes - bytes_per_second as f64 * at.saturating_sub(self.at).as_secs_f64()).max(0.0)
    }
}

impl Throttle {
    /// The bytes that may go now: what the rate earns while a pull waits.
    pub(super) fn allowance(&self, bytes_per_second: u64, now: Duration) -> Option<usize> {
        let is_paid = self.debt().left(bytes_per_second, now) == 0.0;
        is_paid.then(|| (bytes_per_second as f64 * WAIT_MAX.as_secs_f64()) as usize)
    }

    pub(super) fn charge(&self, bytes: usize, bytes_per_second: u64, now: Duration) {
        let mut debt = self.debt();
        let at = debt.at.max(now.saturating_sub(WAIT_MAX));
        *debt = Debt { bytes: debt.left(bytes_per_second, at) + bytes as f64, at };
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
    assert_eq!(throttle.allowance(100, at(1009)), None);
    assert_eq!(throttle.allowance(100, at(1010)), Some(50));
    assert_eq!(throttle.allowance(100_000, at(11)), Some(50_000));
}
