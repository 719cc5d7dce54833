//! Reads records for a consumer, waiting for them if it asks to.
//!
//! A fetch holds no memory while it waits. It reserves before it reads, and asks for less when
//! memory is scarce, so that any number of consumers make progress.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::batch::{self, Header};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use tokio::time::{Instant, sleep_until};

use super::authorizer::Authorizer;
use super::common::Common;
use super::connection::Connection;
use super::leader_check::LeaderCheck;
use super::metadata_cache::MetadataCache;
use super::partitions::TopicPartition;
use super::request::Request;
use crate::api_error::ApiError;
use crate::cluster::metadata::Action;
use crate::config::Settings;
use crate::quota::memory::{Memory, Permit};
use crate::replica::{
    Core, DelayedFetch, FetchedBatches, IsolationLevel, OffsetSnapshot, PartitionRead, Router,
};

const WAIT_MAX: Duration = Duration::from_secs(300);

/// A waiting fetch keeps its request's frame in memory. This often, it checks whether other
/// requests wait for that memory, and answers early if so.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What a fetch may read, besides one batch, when half of the memory for responses is in use.
const SCARCE_BYTES: usize = 256 << 10;

/// One partition of a fetch.
pub(crate) struct FetchPartition<'a> {
    pub(crate) partition: TopicPartition<'a>,
    pub(crate) from: Offset,
    pub(crate) bytes_max: usize,
}

pub(crate) struct FetchLimits {
    pub(crate) bytes_min: usize,
    pub(crate) bytes_max: usize,
    pub(crate) wait_max: Duration,
    pub(crate) isolation: IsolationLevel,
}

pub(crate) struct FetchResult {
    /// In the order of the request.
    pub(crate) partitions: Vec<Result<(OffsetSnapshot, FetchedBatches), ApiError>>,
    /// Pays for the records. Keep it for as long as them.
    pub(crate) memory: Option<Permit>,
}

#[derive(Clone, Copy)]
struct PartitionCursor {
    partition: PartitionId,
    epoch: Option<LeaderEpoch>,
    from: Offset,
    bytes_max: usize,
}

/// One fetch in progress.
struct Fetch<'a> {
    service: &'a FetchService,
    connection: &'a Connection,
    /// In the order of the request.
    cursors: Vec<Result<PartitionCursor, ApiError>>,
    bytes_max: usize,
    isolation: IsolationLevel,
}

pub(crate) struct FetchService {
    settings: Arc<Settings>,
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    leader_check: Rc<LeaderCheck>,
    memory: Memory,
}

impl FetchService {
    pub(super) fn new(common: &Common, memory: &Memory) -> Self {
        Self {
            settings: common.settings.clone(),
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            leader_check: common.leader_check.clone(),
            memory: memory.clone(),
        }
    }

    pub(crate) async fn fetch(
        &self,
        request: &Request<'_>,
        wanted: impl Iterator<Item = FetchPartition<'_>>,
        limits: FetchLimits,
    ) -> FetchResult {
        let mut started = self.router.local().now();
        let metadata = self.metadata.current();
        let cursor = |FetchPartition { partition: named, from, bytes_max }: FetchPartition| {
            Ok(PartitionCursor {
                partition: self.authorizer.partition(request, Action::Read, named, &metadata)?,
                epoch: named.epoch,
                from,
                bytes_max,
            })
        };
        let bytes_max = limits.bytes_max.min(self.settings.fetch_bytes_max);
        let (cursors, isolation) = (wanted.map(cursor).collect(), limits.isolation);
        let fetch =
            Fetch { service: self, connection: request.connection, cursors, bytes_max, isolation };
        let elections = metadata.elections();
        drop(metadata);

        let may_wait = limits.bytes_min > 0 && !limits.wait_max.is_zero();
        let delayed_fetch = may_wait.then(|| DelayedFetch::new(limits.bytes_min));
        let mut fetched = fetch.read_available(delayed_fetch.clone()).await;
        if let Some(delayed_fetch) = delayed_fetch
            && fetched.bytes() < limits.bytes_min
            && fetch.is_caught_up(&fetched)
        {
            delayed_fetch.add(fetched.bytes());
            let deadline = Instant::now() + limits.wait_max.min(WAIT_MAX);
            if isolation == IsolationLevel::Committed {
                // A marker of a few bytes can release any amount of data, so wake on the next byte.
                if fetched
                    .partitions
                    .iter()
                    .flatten()
                    .any(|(it, _)| it.last_stable < it.high_watermark)
                {
                    delayed_fetch.add(limits.bytes_min - fetched.bytes() - 1);
                }
                let known = fetched.into_stable_offsets();
                fetch.wait_for_commits(known, delayed_fetch, deadline).await;
            } else {
                drop(fetched);
                fetch.wait_for(&delayed_fetch, deadline).await;
            }
            started = self.router.local().now();
            fetched = fetch.read_available(None).await;
        }

        fetched.reject_uncertain_ends();
        self.leader_check.confirm_errors(elections, &mut fetched.partitions).await;
        fetch.count_bytes_out(&fetched);
        let latency = self.router.local().now().saturating_sub(started);
        self.router.local().fetch_latencies.borrow_mut().record(latency);
        fetched
    }
}

impl Fetch<'_> {
    /// Returns whether enough has arrived before the deadline.
    async fn wait_for(&self, delayed_fetch: &DelayedFetch, deadline: Instant) -> bool {
        let memory = &self.service.memory;
        let timeout = async {
            loop {
                sleep_until(deadline.min(Instant::now() + MEMORY_CHECK_INTERVAL)).await;
                let is_needed = memory.small_queries.is_short() || memory.large_queries.is_short();
                if is_needed || Instant::now() >= deadline {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            () = delayed_fetch.completed() => Instant::now() < deadline,
            () = self.connection.closing() => false,
            () = timeout => false,
        }
    }

    /// Waits until a last stable offset differs from `known`. Records that arrive behind an open
    /// transaction do not end this wait.
    async fn wait_for_commits(
        &self,
        known: Vec<Option<Offset>>,
        mut delayed_fetch: Arc<DelayedFetch>,
        deadline: Instant,
    ) {
        while self.wait_for(&delayed_fetch, deadline).await {
            delayed_fetch = DelayedFetch::new(1);
            if self.survey(Some(delayed_fetch.clone())).await.into_stable_offsets() != known {
                break;
            }
        }
    }

    /// Reads what is there, without waiting for records. Each partition reports later appends to
    /// `delayed_fetch`, if that is given.
    async fn read_available(&self, delayed_fetch: Option<Arc<DelayedFetch>>) -> FetchResult {
        let mut fetched = self.survey(delayed_fetch).await;
        // The partitions that have records to read, each with the offset at which the read stops.
        let mut behind = Vec::new();
        for (position, pair) in self.cursors.iter().zip(&fetched.partitions).enumerate() {
            if let (Ok(cursor), Ok((offset_snapshot, _))) = pair
                && cursor.from < offset_snapshot.end(self.isolation)
            {
                behind.push((position, *cursor, offset_snapshot.end(self.isolation)));
            }
        }
        let Some(&(first, ..)) = behind.first() else { return fetched };
        let batch_bytes =
            fetched.partitions[first].as_ref().map_or(0, |(it, _)| it.first_batch_bytes_max);

        let asked = behind.iter().map(|(_, cursor, _)| cursor.bytes_max).sum::<usize>();
        let (mut permit, allowed) = self.reserve(asked, batch_bytes).await;
        let router = &self.service.router;
        let mut shares = router.shares();
        for &(position, PartitionCursor { partition, from, bytes_max, .. }, below) in &behind {
            let (budget_bytes, min_one_batch) = (allowed / behind.len(), position == first);
            let read =
                PartitionRead { partition, from, below, bytes_max, budget_bytes, min_one_batch };
            shares.push(partition, position, read);
        }
        let isolation = self.isolation;
        let read = move |core: Rc<Core>, reads| async move {
            core.replicas().read_for_consumer(reads, isolation).await
        };
        let collect = |position: usize, result| match (&mut fetched.partitions[position], result) {
            (Ok((_, records)), Ok(read)) => *records = read,
            (partition, Err(error)) => *partition = Err(error),
            (Err(_), Ok(_)) => {}
        };
        router.gather(shares, read, collect).await;

        fetched.trim_to(self.bytes_max);
        permit.shrink_to(fetched.bytes());
        fetched.memory = Some(permit);
        fetched
    }

    /// Each partition's extent, with no records yet.
    async fn survey(&self, delayed_fetch: Option<Arc<DelayedFetch>>) -> FetchResult {
        let router = &self.service.router;
        let mut shares = router.shares();
        let mut partitions = Vec::with_capacity(self.cursors.len());
        for (position, cursor) in self.cursors.iter().enumerate() {
            if let Ok(cursor) = cursor {
                shares.push(cursor.partition, position, *cursor);
            }
            partitions.push(Err(cursor.as_ref().err().cloned().unwrap_or(ApiError::Stopping)));
        }
        let survey = move |core: Rc<Core>, cursors: Vec<PartitionCursor>| async move {
            let one = |at: PartitionCursor| {
                core.replicas().prepare_fetch(
                    at.partition,
                    at.epoch,
                    at.from,
                    delayed_fetch.as_ref(),
                )
            };
            cursors.into_iter().map(one).collect()
        };
        let collect = |position: usize, offset_snapshot: Result<OffsetSnapshot, _>| {
            debug_assert!(offset_snapshot.iter().all(|it| it.last_stable <= it.high_watermark));
            partitions[position] =
                offset_snapshot.map(|offset_snapshot| (offset_snapshot, FetchedBatches::default()));
        };
        router.gather(shares, survey, collect).await;
        FetchResult { partitions, memory: None }
    }

    /// Reserves for up to `asked` bytes, and for a first batch of `batch_bytes`, which may exceed
    /// every limit (KIP-74). Returns how many bytes may be read besides that batch.
    async fn reserve(&self, asked: usize, batch_bytes: usize) -> (Permit, usize) {
        let pool = &self.service.memory.responses;
        let plentiful = pool.free_bytes().saturating_sub(pool.capacity() / 2);
        let allowed = plentiful.min(pool.capacity() / 8).max(SCARCE_BYTES);
        let allowed = allowed.min(asked).min(self.bytes_max);
        (pool.reserve(allowed + batch_bytes).await, allowed)
    }

    fn count_bytes_out(&self, fetched: &FetchResult) {
        let core = self.service.router.local();
        core.metrics.bytes_out_total.increment(fetched.bytes() as u64);
        let bytes_out = &mut core.counters.borrow_mut().bytes_out;
        for pair in self.cursors.iter().zip(&fetched.partitions) {
            if let (Ok(cursor), Ok((_, FetchedBatches { bytes: records, .. }))) = pair
                && !records.is_empty()
            {
                *bytes_out.entry(cursor.partition.topic()).or_default() += records.len() as u64;
            }
        }
    }

    /// Whether only new records could add to the answer.
    fn is_caught_up(&self, fetched: &FetchResult) -> bool {
        let mut partitions = self.cursors.iter().zip(&fetched.partitions).peekable();
        partitions.peek().is_some()
            && partitions.all(|pair| {
                let (Ok(cursor), Ok((offset_snapshot, records))) = pair else { return false };
                let last =
                    batch::split(&records.bytes).last().and_then(|last| Header::new(last).ok());
                last.map_or(cursor.from, Header::next_offset) >= offset_snapshot.end(self.isolation)
            })
    }
}

impl FetchResult {
    fn bytes(&self) -> usize {
        self.partitions.iter().flatten().map(|(_, records)| records.bytes.len()).sum()
    }

    fn into_stable_offsets(self) -> Vec<Option<Offset>> {
        self.partitions.into_iter().map(|partition| Some(partition.ok()?.0.last_stable)).collect()
    }

    /// An empty answer tells a consumer that it has read everything, which a new leader cannot say
    /// before it knows its high watermark. `NotLeader` is the one error that every client retries.
    fn reject_uncertain_ends(&mut self) {
        for partition in &mut self.partitions {
            if matches!(partition, Ok((offset_snapshot, read)) if offset_snapshot.may_be_short && read.bytes.is_empty())
            {
                *partition = Err(ApiError::NotLeader);
            }
        }
    }

    /// Cores read in parallel, so a large first batch can leave no room for what the others read.
    fn trim_to(&mut self, bytes_max: usize) {
        let mut total = 0;
        for (_, records) in self.partitions.iter_mut().flatten() {
            if total > 0 && total + records.bytes.len() > bytes_max {
                *records = FetchedBatches::default();
            }
            total += records.bytes.len();
        }
    }
}
