//! One fetch: looks at its session's due partitions, waits for records if it may, and reads them.
//!
//! A partition is authorized each time that it is looked at, and is read only after a look in the
//! same turn. A fetch holds no memory for records while it waits.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::batch::{self, Header};
use flushline_records::{Offset, PartitionId};
use tokio::time::{Instant, sleep_until};

use super::cursors::{Cursors, FetchPosition, PartitionKey, TopicKey};
use super::reads::{Backlog, record_bytes};
use super::{FetchLimits, FetchOutcome, FetchResult, FetchService};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, Metadata};
use crate::quota::memory::Permit;
use crate::replica::{ConsumerWatch, Core, FetchedBatches};
use crate::services::partitions::TopicPartition;
use crate::services::request::Request;

const WAIT_MAX: Duration = Duration::from_secs(300);

/// A waiting fetch keeps its request's frame in memory. This often, it checks whether other
/// requests wait for that memory, and answers early if so.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What a partition's core is asked.
struct Look {
    partition: PartitionId,
    position: FetchPosition,
    watch: Option<Arc<ConsumerWatch>>,
}

pub(super) struct Turn<'a> {
    service: &'a FetchService,
    request: &'a Request<'a>,
    cursors: &'a mut Cursors,
    limits: FetchLimits,
    /// By the place of each due cursor.
    outcomes: Vec<FetchOutcome>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        service: &'a FetchService,
        request: &'a Request<'a>,
        cursors: &'a mut Cursors,
        mut limits: FetchLimits,
    ) -> Self {
        limits.bytes_max = limits.bytes_max.min(service.settings.fetch_bytes_max);
        Self { service, request, cursors, limits, outcomes: Vec::new() }
    }

    pub(super) async fn run(mut self) -> FetchResult {
        let core = self.service.router.local();
        let mut started = core.now();
        let metadata = self.service.metadata.current();
        self.recheck_permissions(&metadata);
        let elections = metadata.elections();
        drop(metadata);

        self.cursors.begin_turn(self.limits.isolation);
        let places = 0..self.cursors.due().len();
        self.look_at(places).await;
        let mut memory = self.read().await;
        let missing_bytes = self.limits.bytes_min.saturating_sub(record_bytes(&self.outcomes));
        if self.may_wait() && missing_bytes > 0 && self.is_caught_up() {
            for (_, batches) in self.outcomes.iter_mut().flatten() {
                *batches = FetchedBatches::default();
            }
            drop(memory);
            started = self.wait_for_records(missing_bytes).await;
            memory = self.read().await;
        }

        self.reject_uncertain_ends();
        self.service.leader_check.confirm_errors(elections, &mut self.outcomes).await;
        self.count_bytes_out();
        let (keys, partitions) = self.cursors.end_turn(self.outcomes);
        core.fetch_latencies.borrow_mut().record(core.now().saturating_sub(started));
        FetchResult { keys, partitions, memory }
    }

    fn may_wait(&self) -> bool {
        self.limits.bytes_min > 0 && !self.limits.wait_max.is_zero()
    }

    /// Makes the idle partitions due that the principal may no longer read, so that it is told.
    fn recheck_permissions(&mut self, metadata: &Arc<Metadata>) {
        let (authorizer, request) = (&self.service.authorizer, self.request);
        if !self.cursors.is_lasting()
            || !authorizer.is_subject_to_acls(request.principal)
            || !self.cursors.note_metadata(metadata)
        {
            return;
        }
        let is_denied =
            |name: &str| !authorizer.allows(request, Action::Read, Resource::Topic, name);
        self.cursors.make_due_where(|topic| match topic {
            TopicKey::Name(name) => is_denied(name),
            TopicKey::Id(id) => metadata.topic_by_id(*id).is_some_and(|it| is_denied(&it.name)),
        });
    }

    /// Authorizes the read, and looks the partition up.
    fn find(&self, key: &PartitionKey, metadata: &Metadata) -> Result<PartitionId, ApiError> {
        let authorizer = &self.service.authorizer;
        match &key.topic {
            TopicKey::Name(name) => {
                let named = TopicPartition::new(name, key.index);
                authorizer.partition(self.request, Action::Read, named, metadata)
            }
            TopicKey::Id(id) => {
                let topic = metadata.topic_by_id(*id).ok_or(ApiError::UnknownTopicId)?;
                authorizer.authorize(self.request, Action::Read, Resource::Topic, &topic.name)?;
                topic.partition(key.index)
            }
        }
    }

    /// Finds the offsets of the partitions at these places, and has their changes reported from
    /// now on. Returns whether any has an error, or more to read than at the turn's last look.
    async fn look_at(&mut self, places: impl ExactSizeIterator<Item = usize>) -> bool {
        if places.len() == 0 {
            return false;
        }
        let (router, isolation) = (&self.service.router, self.limits.isolation);
        router.local().metrics.fetch_partition_checks_total.increment(places.len() as u64);
        self.outcomes.resize(self.cursors.due().len(), Err(ApiError::Stopping));
        let needs_watch = self.cursors.is_lasting() || self.may_wait();
        let (mut shares, mut has_news) = (router.shares(), false);
        let metadata = self.service.metadata.current();
        for place in places {
            let position = self.cursors.at(place).position;
            match self.find(&self.cursors.at(place).key, &metadata) {
                Ok(partition) => {
                    let watch = self.cursors.bind(place, partition, needs_watch);
                    shares.push(partition, place, Look { partition, position, watch });
                }
                Err(error) => (self.outcomes[place], has_news) = (Err(error), true),
            }
        }
        drop(metadata);

        let look = move |core: Rc<Core>, looks: Vec<Look>| async move {
            let one = |Look { partition, position: FetchPosition { epoch, from, .. }, watch }| {
                core.replicas().prepare_fetch(partition, epoch, from, isolation, watch.as_ref())
            };
            looks.into_iter().map(one).collect()
        };
        let end = |outcome: &FetchOutcome| outcome.as_ref().ok().map(|(it, _)| it.end(isolation));
        let collect = |place: usize, snapshot: Result<_, ApiError>| {
            let outcome = snapshot.map(|snapshot| (snapshot, FetchedBatches::default()));
            let from = self.cursors.at(place).position.from;
            let known = end(&self.outcomes[place]).map_or(from, |known: Offset| known.max(from));
            has_news |= end(&outcome).is_none_or(|end| end > known);
            self.outcomes[place] = outcome;
        };
        router.gather(shares, look, collect).await;
        has_news
    }

    /// Waits until about `missing_bytes` more can be read, or the time is up. Records that arrive
    /// behind an open transaction do not end the wait. Returns the time at which it ended.
    async fn wait_for_records(&mut self, missing_bytes: usize) -> Duration {
        let deadline = Instant::now() + self.limits.wait_max.min(WAIT_MAX);
        loop {
            self.cursors.changes().wake_after(missing_bytes);
            let is_woken = self.wait_until_woken(deadline).await;
            let ended = self.service.router.local().now();
            let changed = self.cursors.take_changes();
            if self.look_at(changed.into_iter()).await || !is_woken {
                return ended;
            }
        }
    }

    /// Returns false if the fetch must be answered now, whatever it has.
    async fn wait_until_woken(&self, deadline: Instant) -> bool {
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
            () = self.cursors.changes().woken() => Instant::now() < deadline,
            () = self.request.connection.closing() => false,
            () = timeout => false,
        }
    }

    /// Reads what the looks have found, without waiting for records.
    async fn read(&mut self) -> Option<Permit> {
        let FetchLimits { bytes_max, isolation, .. } = self.limits;
        let mut backlogs = Vec::new();
        for (place, (cursor, outcome)) in self.cursors.due().zip(&self.outcomes).enumerate() {
            if let (Some(partition), Ok((snapshot, _))) = (cursor.partition, outcome)
                && cursor.position.from < snapshot.end(isolation)
            {
                let (position, snapshot) = (cursor.position, *snapshot);
                backlogs.push(Backlog { place, partition, position, snapshot });
            }
        }
        self.service.reads.read(&backlogs, bytes_max, isolation, &mut self.outcomes).await
    }

    /// Whether only new records could add to the answer.
    fn is_caught_up(&self) -> bool {
        !self.cursors.is_empty()
            && self.cursors.due().zip(&self.outcomes).all(|(cursor, outcome)| {
                let Ok((snapshot, batches)) = outcome else { return false };
                let last = batch::split(&batches.bytes).last().and_then(|it| Header::new(it).ok());
                let next = last.map_or(cursor.position.from, Header::next_offset);
                next >= snapshot.end(self.limits.isolation)
            })
    }

    /// An empty answer tells a consumer that it has read everything, which a new leader cannot say
    /// before it knows its high watermark. `NotLeader` is the one error that every client retries.
    fn reject_uncertain_ends(&mut self) {
        for outcome in &mut self.outcomes {
            if matches!(outcome, Ok((snapshot, it)) if snapshot.may_be_short && it.bytes.is_empty())
            {
                *outcome = Err(ApiError::NotLeader);
            }
        }
    }

    fn count_bytes_out(&self) {
        let core = self.service.router.local();
        core.metrics.bytes_out_total.increment(record_bytes(&self.outcomes) as u64);
        let bytes_out = &mut core.counters.borrow_mut().bytes_out;
        for (cursor, outcome) in self.cursors.due().zip(&self.outcomes) {
            if let (Some(partition), Ok((_, batches))) = (cursor.partition, outcome)
                && !batches.bytes.is_empty()
            {
                *bytes_out.entry(partition.topic()).or_default() += batches.bytes.len() as u64;
            }
        }
    }
}
