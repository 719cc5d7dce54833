//! Time, which comes from outside so that a simulation can own it.

use std::time::Duration;

use futures::future::LocalBoxFuture;

pub trait Clock {
    /// Monotonic, and the same on every core.
    fn now(&self) -> Duration;

    /// Milliseconds since 1970, as in record timestamps.
    fn wall_ms(&self) -> i64;

    /// The time by which records and producers expire. After a suspicious jump of the wall clock it
    /// may lag behind [`Self::wall_ms`], so that the jump deletes nothing.
    fn expiry_ms(&self) -> i64 {
        self.wall_ms()
    }

    /// Resolves once [`Self::now`] has reached `at`.
    fn sleep_until(&self, at: Duration) -> LocalBoxFuture<'static, ()>;
}
