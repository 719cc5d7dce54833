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
use crate::replica::manager::{Batches, Core, Cores, Extent, Isolation, Read};
use crate::replica::partition::Arrivals;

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
    pub(crate) isolation: Isolation,
}

pub(crate) struct FetchResult {
    /// In the order of the request.
    pub(crate) partitions: Vec<Result<(Extent, Batches), ApiError>>,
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
    isolation: Isolation,
}

pub(crate) struct FetchService {
    settings: Arc<Settings>,
    cores: Rc<Cores>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    leader_check: Rc<LeaderCheck>,
    memory: Memory,
}

impl FetchService {
    pub(super) fn new(common: &Common, memory: &Memory) -> Self {
        Self {
            settings: common.settings.clone(),
            cores: common.cores.clone(),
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
        let mut started = self.cores.local().now();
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
        let arrivals = may_wait.then(|| Arrivals::new(limits.bytes_min));
        let mut fetched = fetch.read_available(arrivals.clone()).await;
        if let Some(arrivals) = arrivals
            && fetched.bytes() < limits.bytes_min
            && fetch.is_caught_up(&fetched)
        {
            arrivals.add(fetched.bytes());
            let deadline = Instant::now() + limits.wait_max.min(WAIT_MAX);
            if isolation == Isolation::Committed {
                // A marker of a few bytes can release any amount of data, so wake on the next byte.
                if fetched.partitions.iter().flatten().any(|(it, _)| it.stable < it.high_watermark)
                {
                    arrivals.add(limits.bytes_min - fetched.bytes() - 1);
                }
                let known = fetched.into_stable_offsets();
                fetch.wait_for_commits(known, arrivals, deadline).await;
            } else {
                drop(fetched);
                fetch.wait_for(&arrivals, deadline).await;
            }
            started = self.cores.local().now();
            fetched = fetch.read_available(None).await;
        }

        fetched.reject_uncertain_ends();
        self.leader_check.confirm_errors(elections, &mut fetched.partitions).await;
        fetch.count_bytes_out(&fetched);
        let latency = self.cores.local().now().saturating_sub(started);
        self.cores.local().fetch_latencies.borrow_mut().record(latency);
        fetched
    }
}

impl Fetch<'_> {
    /// Returns whether enough has arrived before the deadline.
    async fn wait_for(&self, arrivals: &Arrivals, deadline: Instant) -> bool {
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
            () = arrivals.enough() => Instant::now() < deadline,
            () = self.connection.closing() => false,
            () = timeout => false,
        }
    }

    /// Waits until a last stable offset differs from `known`. Records that arrive behind an open
    /// transaction do not end this wait.
    async fn wait_for_commits(
        &self,
        known: Vec<Option<Offset>>,
        mut arrivals: Arc<Arrivals>,
        deadline: Instant,
    ) {
        while self.wait_for(&arrivals, deadline).await {
            arrivals = Arrivals::new(1);
            if self.survey(Some(arrivals.clone())).await.into_stable_offsets() != known {
                break;
            }
        }
    }

    /// Reads what is there, without waiting for records. Each partition reports later appends to
    /// `arrivals`, if that is given.
    async fn read_available(&self, arrivals: Option<Arc<Arrivals>>) -> FetchResult {
        let mut fetched = self.survey(arrivals).await;
        // The partitions that have records to read, each with the offset at which the read stops.
        let mut behind = Vec::new();
        for (position, pair) in self.cursors.iter().zip(&fetched.partitions).enumerate() {
            if let (Ok(cursor), Ok((extent, _))) = pair
                && cursor.from < extent.end(self.isolation)
            {
                behind.push((position, *cursor, extent.end(self.isolation)));
            }
        }
        let Some(&(first, first_cursor, _)) = behind.first() else { return fetched };

        let asked = behind.iter().map(|(_, cursor, _)| cursor.bytes_max).sum::<usize>();
        let (mut permit, allowed) = self.reserve(asked, first_cursor.partition).await;
        let cores = &self.service.cores;
        let mut shares = cores.shares();
        for &(position, PartitionCursor { partition, from, bytes_max, .. }, below) in &behind {
            let (allowance, is_first) = (allowed / behind.len(), position == first);
            let read = Read { partition, from, below, bytes_max, allowance, is_first };
            shares.push(partition, position, read);
        }
        let isolation = self.isolation;
        let read = move |core: Rc<Core>, reads| async move { core.read_as(reads, isolation).await };
        let collect = |position: usize, result| match (&mut fetched.partitions[position], result) {
            (Ok((_, records)), Ok(read)) => *records = read,
            (partition, Err(error)) => *partition = Err(error),
            (Err(_), Ok(_)) => {}
        };
        cores.gather(shares, read, collect).await;

        fetched.trim_to(self.bytes_max);
        permit.shrink_to(fetched.bytes());
        fetched.memory = Some(permit);
        fetched
    }

    /// Each partition's extent, with no records yet.
    async fn survey(&self, arrivals: Option<Arc<Arrivals>>) -> FetchResult {
        let cores = &self.service.cores;
        let mut shares = cores.shares();
        let mut partitions = Vec::with_capacity(self.cursors.len());
        for (position, cursor) in self.cursors.iter().enumerate() {
            if let Ok(cursor) = cursor {
                shares.push(cursor.partition, position, *cursor);
            }
            partitions.push(Err(cursor.as_ref().err().cloned().unwrap_or(ApiError::Stopping)));
        }
        let survey = move |core: Rc<Core>, cursors: Vec<PartitionCursor>| async move {
            let one = |at: PartitionCursor| {
                core.survey(at.partition, at.epoch, at.from, arrivals.as_ref())
            };
            cursors.into_iter().map(one).collect()
        };
        let collect = |position: usize, extent: Result<Extent, _>| {
            debug_assert!(extent.iter().all(|it| it.stable <= it.high_watermark));
            partitions[position] = extent.map(|extent| (extent, Batches::default()));
        };
        cores.gather(shares, survey, collect).await;
        FetchResult { partitions, memory: None }
    }

    /// Reserves for up to `asked` bytes, and for one batch of `first`, which may exceed every
    /// limit (KIP-74). Returns how many bytes may be read besides that batch.
    async fn reserve(&self, asked: usize, first: PartitionId) -> (Permit, usize) {
        let pool = &self.service.memory.responses;
        let defaults = self.service.settings.topic_defaults;
        let metadata = self.service.metadata.current();
        let settings = metadata.topic_by_id(first.topic()).map(|t| defaults.with(&t.overrides));
        let batch_bytes = settings.unwrap_or(defaults).batch_bytes_max();

        let plentiful = pool.free_bytes().saturating_sub(pool.capacity() / 2);
        let allowed = plentiful.min(pool.capacity() / 8).max(SCARCE_BYTES);
        let allowed = allowed.min(asked).min(self.bytes_max);
        (pool.reserve(allowed + batch_bytes).await, allowed)
    }

    fn count_bytes_out(&self, fetched: &FetchResult) {
        let core = self.service.cores.local();
        core.metrics.bytes_out_total.increment(fetched.bytes() as u64);
        let bytes_out = &mut core.tally.borrow_mut().bytes_out;
        for pair in self.cursors.iter().zip(&fetched.partitions) {
            if let (Ok(cursor), Ok((_, Batches { bytes: records, .. }))) = pair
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
                let (Ok(cursor), Ok((extent, records))) = pair else { return false };
                let last =
                    batch::split(&records.bytes).last().and_then(|last| Header::new(last).ok());
                last.map_or(cursor.from, Header::next_offset) >= extent.end(self.isolation)
            })
    }
}

impl FetchResult {
    fn bytes(&self) -> usize {
        self.partitions.iter().flatten().map(|(_, records)| records.bytes.len()).sum()
    }

    fn into_stable_offsets(self) -> Vec<Option<Offset>> {
        self.partitions.into_iter().map(|partition| Some(partition.ok()?.0.stable)).collect()
    }

    /// An empty answer tells a consumer that it has read everything, which a new leader cannot say
    /// before it knows its high watermark. `NotLeader` is the one error that every client retries.
    fn reject_uncertain_ends(&mut self) {
        for partition in &mut self.partitions {
            if matches!(partition, Ok((extent, read)) if extent.may_be_short && read.bytes.is_empty())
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
                *records = Batches::default();
            }
            total += records.bytes.len();
        }
    }
}
