//! Reserves memory for a request whose size is not known beforehand.
//!
//! Requests that hold memory and wait for more could deadlock. So every wait here has a timeout,
//! and a request that already holds memory gets a short one.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::quota::memory::{Permit, Pool};

const FIRST_WAIT_MAX: Duration = Duration::from_secs(5);
const LATER_WAIT_MAX: Duration = Duration::from_secs(1);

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
    /// Each with its size in bytes.
    permits: Vec<(Permit, usize)>,
    reserved_bytes: usize,
    used_bytes: usize,
}

impl MemoryReservation {
    pub(crate) async fn new(
        pool: &Arc<Pool>,
        likely_bytes: usize,
    ) -> Result<Self, ReservationError> {
        let mut reservation =
            Self { pool: pool.clone(), permits: Vec::new(), reserved_bytes: 0, used_bytes: 0 };
        reservation.reserve(likely_bytes, FIRST_WAIT_MAX).await?;
        Ok(reservation)
    }

    pub(crate) fn reserved_bytes(&self) -> usize {
        self.reserved_bytes
    }

    /// Accounts for `bytes` that are about to be allocated.
    pub(crate) async fn charge(&mut self, bytes: usize) -> Result<(), ReservationError> {
        self.used_bytes += bytes;
        if self.used_bytes > self.pool.capacity() {
            return Err(ReservationError::ExceedsPool(self.pool.capacity()));
        }
        match self.used_bytes.saturating_sub(self.reserved_bytes) {
            0 => Ok(()),
            missing => self.reserve(missing.max(self.reserved_bytes / 4), LATER_WAIT_MAX).await,
        }
    }

    /// Makes room in `buffer` for `bytes` more.
    pub(crate) async fn grow_buffer(
        &mut self,
        buffer: &mut Vec<u8>,
        bytes: usize,
    ) -> Result<(), ReservationError> {
        if buffer.len() + bytes > buffer.capacity() {
            let capacity = (buffer.len() + bytes).max(buffer.capacity() / 2 * 3);
            self.charge(capacity - buffer.capacity()).await?;
            buffer.reserve_exact(capacity - buffer.len());
        }
        Ok(())
    }

    /// Permits for `bytes`. The rest goes back to the pool.
    pub(super) fn into_permits(self, mut bytes: usize) -> Vec<Permit> {
        let mut permits = Vec::with_capacity(self.permits.len());
        for (mut permit, held) in self.permits {
            permit.shrink_to(bytes);
            bytes = bytes.saturating_sub(held);
            permits.push(permit);
        }
        permits
    }

    async fn reserve(&mut self, bytes: usize, wait_max: Duration) -> Result<(), ReservationError> {
        let bytes = bytes.min(self.pool.capacity() - self.reserved_bytes);
        let permit = timeout(wait_max, self.pool.reserve(bytes)).await;
        self.permits.push((permit.map_err(|_| ReservationError::Busy)?, bytes));
        self.reserved_bytes += bytes;
        debug_assert!(self.used_bytes <= self.reserved_bytes);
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
