//! The memory of one request whose size is not known beforehand.
//!
//! Requests that hold memory and wait for more could wait for each other, so every wait here has
//! an end, and that of a request which already holds some is short.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::quota::memory::{Permit, Pool};

const FIRST_WAIT_MAX: Duration = Duration::from_secs(5);
const LATER_WAIT_MAX: Duration = Duration::from_secs(1);

/// Why a request does not get its memory.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Shortage {
    #[error("the broker's memory for records is in use; try again")]
    Passing,
    #[error(
        "the records need more than the {0} bytes of memory that this broker has for them; send \
         fewer at a time, or raise memory.budget.bytes"
    )]
    Lasting(usize),
}

pub(crate) struct Allowance {
    pool: Arc<Pool>,
    permits: Vec<(Permit, usize)>,
    reserved_bytes: usize,
    used_bytes: usize,
}

impl Allowance {
    pub(crate) async fn new(pool: &Arc<Pool>, likely_bytes: usize) -> Result<Self, Shortage> {
        let mut allowance =
            Self { pool: pool.clone(), permits: Vec::new(), reserved_bytes: 0, used_bytes: 0 };
        allowance.reserve(likely_bytes, FIRST_WAIT_MAX).await?;
        Ok(allowance)
    }

    pub(crate) fn reserved_bytes(&self) -> usize {
        self.reserved_bytes
    }

    /// Accounts for `bytes` that are about to be allocated.
    pub(crate) async fn spend(&mut self, bytes: usize) -> Result<(), Shortage> {
        self.used_bytes += bytes;
        if self.used_bytes > self.pool.capacity() {
            return Err(Shortage::Lasting(self.pool.capacity()));
        }
        match self.used_bytes.saturating_sub(self.reserved_bytes) {
            0 => Ok(()),
            missing => self.reserve(missing.max(self.reserved_bytes / 4), LATER_WAIT_MAX).await,
        }
    }

    /// Makes room in `buffer` for `bytes` more.
    pub(crate) async fn widen(
        &mut self,
        buffer: &mut Vec<u8>,
        bytes: usize,
    ) -> Result<(), Shortage> {
        if buffer.len() + bytes > buffer.capacity() {
            let capacity = (buffer.len() + bytes).max(buffer.capacity() / 2 * 3);
            self.spend(capacity - buffer.capacity()).await?;
            buffer.reserve_exact(capacity - buffer.len());
        }
        Ok(())
    }

    /// Gives back all but `bytes`.
    pub(super) fn keep(self, mut bytes: usize) -> Vec<Permit> {
        let shrink = |(mut permit, held): (Permit, usize)| {
            permit.shrink_to(bytes);
            bytes = bytes.saturating_sub(held);
            permit
        };
        self.permits.into_iter().map(shrink).collect()
    }

    async fn reserve(&mut self, bytes: usize, wait_max: Duration) -> Result<(), Shortage> {
        let bytes = bytes.min(self.pool.capacity() - self.reserved_bytes);
        let permit = timeout(wait_max, self.pool.reserve(bytes)).await;
        self.permits.push((permit.map_err(|_| Shortage::Passing)?, bytes));
        self.reserved_bytes += bytes;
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
            let mut allowance = Allowance::new(&pool, 500).await?;
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            allowance.spend(700).await
        };
        assert_eq!(futures::join!(request(1), request(2)), (Err(Shortage::Passing), Ok(())));
        assert_eq!(pool.free_bytes(), 1000);
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_is_kept_stays_reserved() {
        let pool = Pool::new(1000);
        let mut allowance = Allowance::new(&pool, 100).await.unwrap();
        allowance.spend(900).await.unwrap();
        assert_eq!(Allowance::new(&pool, 101).await.err(), Some(Shortage::Passing));
        assert_eq!(allowance.spend(101).await, Err(Shortage::Lasting(1000)));
        let _permits = allowance.keep(300);
        assert_eq!(pool.free_bytes(), 700);
    }
}
