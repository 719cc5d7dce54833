//! Reserves memory for a request whose size can only be estimated, as its records arrive.
//!
//! Up to the estimate it is an [`Upload`], which cannot deadlock. Requests that outgrow their
//! estimates could, so every wait here has a timeout, and a wait beyond the estimate a short one.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::quota::memory::{Memory, Permit, Pool};
use crate::quota::upload::Upload;

const ESTIMATED_WAIT_MAX: Duration = Duration::from_secs(5);
const EXCESS_WAIT_MAX: Duration = Duration::from_secs(1);
/// What a request reserves before its first record.
const FIRST_BYTES: usize = 4 << 10;

/// Why a request does not get its memory.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ReservationError {
    #[error("the broker's memory for records is in use; try again")]
    Busy,
    #[error(
        "the records need more than the {0} bytes of memory that this broker has for them; send \
         fewer at a time, or raise memory.budget.bytes"
    )]
    ExceedsPool(usize),
}

pub(crate) struct MemoryReservation {
    pool: Arc<Pool>,
    estimated: Upload,
    /// What the request needs beyond its estimate.
    excess: Permit,
    used_bytes: usize,
    waited: Duration,
}

impl MemoryReservation {
    /// For a request that is still arriving.
    pub(crate) async fn new(
        pool: &Arc<Pool>,
        likely_bytes: usize,
    ) -> Result<Self, ReservationError> {
        let mut estimated = Upload::new(pool, likely_bytes);
        let first = timeout(ESTIMATED_WAIT_MAX, estimated.grow_to(FIRST_BYTES)).await;
        first.map_err(|_| ReservationError::Busy)?;
        Ok(Self::holding(pool, estimated))
    }

    /// For a small request that has fully arrived, and so may use the core's lane.
    pub(crate) async fn for_small(
        memory: &Memory,
        likely_bytes: usize,
    ) -> Result<Self, ReservationError> {
        if likely_bytes > memory.small_records.capacity() / 2 {
            return Self::new(&memory.records, likely_bytes).await;
        }
        let permit = timeout(ESTIMATED_WAIT_MAX, memory.for_small_write(likely_bytes)).await;
        let permit = permit.map_err(|_| ReservationError::Busy)?;
        Ok(Self::holding(&memory.records, Upload::whole(permit)))
    }

    fn holding(pool: &Arc<Pool>, estimated: Upload) -> Self {
        let excess = Permit::empty(pool);
        Self { pool: pool.clone(), estimated, excess, used_bytes: 0, waited: Duration::ZERO }
    }

    pub(crate) fn reserved_bytes(&self) -> usize {
        self.estimated.reserved_bytes() + self.excess.bytes()
    }

    /// How long the request has waited for memory since it got its first.
    pub(crate) fn waited(&self) -> Duration {
        self.waited
    }

    /// Accounts for `bytes` that are about to be allocated.
    pub(crate) async fn charge(&mut self, bytes: usize) -> Result<(), ReservationError> {
        self.used_bytes += bytes;
        if self.used_bytes > self.pool.capacity() {
            Err(ReservationError::ExceedsPool(self.pool.capacity()))
        } else if self.used_bytes > self.reserved_bytes() {
            // Boxed, so that the futures of each record do not carry this step.
            Box::pin(self.reserve_used()).await
        } else {
            Ok(())
        }
    }

    /// The next capacity for a buffer that must hold `needed` bytes, and will probably end with
    /// `likely`. It gets all of that at once if the memory is reserved already.
    pub(super) fn next_capacity(&self, capacity: usize, needed: usize, likely: usize) -> usize {
        if needed > likely {
            needed.max(capacity / 2 * 3)
        } else if self.estimated.is_whole() {
            likely
        } else {
            (2 * capacity).clamp(needed, likely)
        }
    }

    /// Makes room in `buffer` for `bytes` more. `likely_len` is its final length, or 0 if unknown.
    pub(crate) async fn grow_buffer(
        &mut self,
        buffer: &mut Vec<u8>,
        bytes: usize,
        likely_len: usize,
    ) -> Result<(), ReservationError> {
        if buffer.len() + bytes > buffer.capacity() {
            let capacity = self.next_capacity(buffer.capacity(), buffer.len() + bytes, likely_len);
            self.charge(capacity - buffer.capacity()).await?;
            buffer.reserve_exact(capacity - buffer.len());
        }
        Ok(())
    }

    /// Permits for `bytes`. The rest goes back to the pool.
    pub(super) fn into_permits(self, bytes: usize) -> [Permit; 2] {
        let (mut estimated, mut excess) = (self.estimated.finish(), self.excess);
        estimated.shrink_to(bytes);
        excess.shrink_to(bytes - estimated.bytes());
        [estimated, excess]
    }

    async fn reserve_used(&mut self) -> Result<(), ReservationError> {
        let asked = Instant::now();
        let wanted = self.used_bytes.max(self.reserved_bytes() / 4 * 5).min(self.pool.capacity());
        let grown = timeout(ESTIMATED_WAIT_MAX, self.estimated.grow_to(wanted)).await;
        grown.map_err(|_| ReservationError::Busy)?;
        if self.used_bytes > self.reserved_bytes() {
            let excess = self.pool.reserve(wanted - self.reserved_bytes());
            let excess = timeout(EXCESS_WAIT_MAX, excess).await;
            self.excess.merge(excess.map_err(|_| ReservationError::Busy)?);
        }
        self.waited += asked.elapsed();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn of_two_requests_that_wait_for_each_other_one_gives_way() {
        let pool = Pool::new(1000);
        let request = async |delay_ms| {
            let mut reservation = MemoryReservation::new(&pool, 500).await?;
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            reservation.charge(700).await
        };
        assert_eq!(futures::join!(request(1), request(2)), (Err(ReservationError::Busy), Ok(())));
        assert_eq!(pool.free_bytes(), 1000);
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_is_kept_stays_reserved() {
        let pool = Pool::new(1000);
        let mut reservation = MemoryReservation::new(&pool, 100).await.unwrap();
        reservation.charge(900).await.unwrap();
        assert_eq!(MemoryReservation::new(&pool, 101).await.err(), Some(ReservationError::Busy));
        assert_eq!(reservation.charge(101).await, Err(ReservationError::ExceedsPool(1000)));
        let _permits = reservation.into_permits(300);
        assert_eq!(pool.free_bytes(), 700);
    }
}
