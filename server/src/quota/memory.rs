//! The share of the memory budget for requests and responses.
//!
//! Memory is reserved before it is filled, and released when its last user drops it. Each kind of
//! traffic has its own pool, so that none can starve another. Small requests have *lanes*: pools
//! that belong to one core, and that only a request that has fully arrived may use. So a slow
//! sender holds none of a lane, and no other core competes for it.

use std::sync::Arc;

use tokio::sync::Semaphore;

pub(crate) use super::pool::{Permit, Pool};

/// The largest request that may use a lane. It is read before it has any memory of the budget.
pub(crate) const SMALL_REQUEST_BYTES_MAX: usize = 8 << 10;
const WAITING_REPLIES_MAX: usize = 16;

/// The pools, as one core sees them.
#[derive(Clone)]
pub(crate) struct Memory {
    /// Produce requests, which are held until their records are committed.
    pub(crate) records: Arc<Pool>,
    /// This core's lane for produce requests. Use it through [`Self::for_small_write`].
    pub(crate) small_records: Arc<Pool>,
    /// This core's lane for other requests.
    pub(crate) small_queries: Arc<Pool>,
    pub(crate) large_queries: Arc<Pool>,
    /// Fetch responses and other large responses, until they are sent.
    pub(crate) responses: Arc<Pool>,
    /// Requests from other nodes. They must never wait behind `records`, which replication has to
    /// release.
    pub(crate) peers: Arc<Pool>,
    /// Each core's `small_records`, and each core's `small_queries`.
    record_lanes: Arc<[Arc<Pool>]>,
    query_lanes: Arc<[Arc<Pool>]>,
    waiting_replies: Arc<Semaphore>,
}

/// One kind of pool, summed over the cores.
pub(crate) struct Usage {
    pub(crate) capacity_bytes: usize,
    pub(crate) used_bytes: usize,
    /// How many reservations have had to wait.
    pub(crate) waits: usize,
}

impl Memory {
    #[cfg(test)]
    pub(crate) fn new(bytes: usize) -> Self {
        Self::for_cores(bytes, 1)
    }

    /// The pools of a node, with the lanes of its first core.
    pub(crate) fn for_cores(bytes: usize, cores: usize) -> Self {
        let sixteenths = |count: usize| Pool::new(bytes / 16 * count);
        let lane_bytes = (bytes / 32 / cores).max(SMALL_REQUEST_BYTES_MAX);
        let lanes = || (0..cores).map(|_| Pool::new(lane_bytes)).collect::<Arc<[_]>>();
        let (record_lanes, query_lanes) = (lanes(), lanes());
        Self {
            records: sixteenths(9),
            small_records: record_lanes[0].clone(),
            small_queries: query_lanes[0].clone(),
            large_queries: sixteenths(1),
            responses: sixteenths(4),
            peers: sixteenths(1),
            record_lanes,
            query_lanes,
            waiting_replies: Arc::new(Semaphore::new(WAITING_REPLIES_MAX)),
        }
    }

    /// The same pools, with the lanes of `core`.
    pub(crate) fn on_core(&self, core: usize) -> Self {
        Self {
            small_records: self.record_lanes[core].clone(),
            small_queries: self.query_lanes[core].clone(),
            ..self.clone()
        }
    }

    /// Reserves for a small produce request that has fully arrived. When the lane is full, it takes
    /// what comes first: room in the lane, or in `records`. A wait for `records` also starts the
    /// syncs that flush windows have put off, which is what frees the lane.
    pub(crate) async fn for_small_write(&self, bytes: usize) -> Permit {
        let at_once = self.small_records.try_reserve(bytes);
        if let Some(permit) = at_once.or_else(|| self.records.try_reserve(bytes)) {
            return permit;
        }
        tokio::select! {
            biased;
            permit = self.small_records.reserve(bytes) => permit,
            permit = self.records.reserve(bytes) => permit,
        }
    }

    /// Reserves for a response that is already built, and so uses memory while it waits. Returns
    /// `None` if too many such responses are waiting.
    pub(crate) async fn for_reply(&self, bytes: usize) -> Option<Permit> {
        let _slot = self.waiting_replies.try_acquire().ok()?;
        Some(self.responses.reserve(bytes).await)
    }

    pub(crate) fn usage(&self) -> [(&'static str, Usage); 6] {
        let of = |pools: &[Arc<Pool>]| Usage {
            capacity_bytes: pools.iter().map(|pool| pool.capacity()).sum(),
            used_bytes: pools.iter().map(|pool| pool.used_bytes()).sum(),
            waits: pools.iter().map(|pool| pool.waits()).sum(),
        };
        let of_one = |pool: &Arc<Pool>| of(std::slice::from_ref(pool));
        [
            ("records", of_one(&self.records)),
            ("small_records", of(&self.record_lanes)),
            ("small_queries", of(&self.query_lanes)),
            ("large_queries", of_one(&self.large_queries)),
            ("responses", of_one(&self.responses)),
            ("peers", of_one(&self.peers)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn small_write_that_finds_all_memory_taken_waits_only_for_its_own_cores_lane() {
        let node = Memory::for_cores(1 << 20, 2);
        let (first, second) = (node.on_core(0), node.on_core(1));
        let _uploads = node.records.reserve(usize::MAX).await;
        let earlier = first.for_small_write(first.small_records.capacity()).await;

        let mut waiting = pin!(first.for_small_write(100));
        assert!(poll!(&mut waiting).is_pending() && node.records.is_short());
        assert!(poll!(pin!(second.for_small_write(100))).is_ready());
        drop(earlier);
        assert!(poll!(&mut waiting).is_ready() && !node.records.is_short());
    }
}
