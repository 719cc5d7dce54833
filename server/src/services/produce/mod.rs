//! Validates a request's batches on the connection's core, and hands them to their partitions'
//! cores.
//!
//! A produce has three steps: [`ProduceService::begin`] and [`ProduceBuilder::add`] collect the
//! batches, [`ProduceBuilder::submit`] sends them on, and [`ProduceService::acknowledge`] waits for
//! the outcomes. Batches are appended in the order in which their requests are submitted.

mod log_validator;
mod stall_log;
mod timeline;
mod verification;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::PartitionId;
use flushline_records::batch::{Batch, Codec, Header};
use stall_log::{STALL_TIME, StallLog};
use timeline::Timeline;
use verification::Verification;

use super::authorizer::Authorizer;
use super::common::Common;
use super::leader_check::LeaderCheck;
use super::metadata_cache::MetadataCache;
use super::partitions::TopicPartition;
use super::request::Request;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, Elections, Topic};
use crate::config::{Settings, TopicConfig};
use crate::coordinator::transactions::{MarkerChannel, Producer};
use crate::quota::memory::{Memory, Pool, SMALL_REQUEST_BYTES_MAX};
use crate::replica::{
    Acks, Append, AppendInfo, AppendResult, AppendTimes, Core, Router, SentShare, Shares,
};

/// How long validation may keep the core from its other work.
const TIME_SLICE: Duration = Duration::from_micros(200);

/// The clock is read after each compressed batch, and after this many bytes of other batches.
const CLOCK_CHECK_BYTES: usize = 64 << 10;

pub(crate) struct ProduceService {
    settings: Arc<Settings>,
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    leader_check: Rc<LeaderCheck>,
    marker_channel: Rc<MarkerChannel>,
    /// Memory for batches that grow when recompressed. It is not the pool of produce frames:
    /// requests that had filled that pool would wait for each other.
    recompression_pool: Arc<Pool>,
    stall_log: StallLog,
}

/// A topic to which a request is authorized to write.
pub(crate) struct ProduceTarget {
    topic: Arc<Topic>,
    config: TopicConfig,
    in_sync_min: Option<usize>,
    /// The broker's time for the request's records.
    now_ms: i64,
}

impl ProduceTarget {
    /// The timestamp that the records get, if the topic has `LogAppendTime`.
    pub(crate) fn append_time(&self) -> Option<i64> {
        self.config.stamps_append_time().then_some(self.now_ms)
    }

    pub(super) fn topic(&self) -> &Topic {
        &self.topic
    }
}

/// A request whose batches are being collected.
pub(crate) struct ProduceBuilder<'a> {
    service: &'a ProduceService,
    request: &'a Request<'a>,
    acks: Acks,
    elections: Elections,
    started: Duration,
    slice_started: Duration,
    bytes_since_clock_check: usize,
    sent_bytes: usize,
    verification: Option<Verification>,
    shares: Shares<Append>,
    sent: Vec<SentShare<AppendResult>>,
    outcomes: Vec<Result<AppendInfo, ApiError>>,
}

/// A request whose batches are on their way to the disk. It keeps nothing of the request's frame.
pub(crate) struct SubmittedProduce {
    elections: Elections,
    started: Duration,
    validated: Duration,
    sent: Vec<SentShare<AppendResult>>,
    outcomes: Vec<Result<AppendInfo, ApiError>>,
}

impl ProduceService {
    pub(super) fn new(
        common: &Common,
        memory: &Memory,
        marker_channel: &Rc<MarkerChannel>,
    ) -> Self {
        Self {
            settings: common.settings.clone(),
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            leader_check: common.leader_check.clone(),
            marker_channel: marker_channel.clone(),
            recompression_pool: memory.large_queries.clone(),
            stall_log: StallLog::default(),
        }
    }

    pub(crate) fn target(&self, request: &Request, topic: &str) -> Result<ProduceTarget, ApiError> {
        self.authorizer.authorize(request, Action::Write, Resource::Topic, topic)?;
        let metadata = self.metadata.current();
        let topic = metadata.topic(topic).ok_or(ApiError::UnknownPartition)?.clone();
        if topic.is_internal() {
            return Err(ApiError::InternalTopic);
        }
        let config = self.settings.topic_defaults.with(&topic.overrides);
        let in_sync_min = metadata.election_rules_of(&topic).in_sync_min;
        Ok(ProduceTarget { topic, config, in_sync_min, now_ms: self.core().wall_ms() })
    }

    pub(crate) fn begin<'a>(
        &'a self,
        request: &'a Request<'a>,
        batches: usize,
        acks: Acks,
    ) -> ProduceBuilder<'a> {
        let started = self.core().now();
        ProduceBuilder {
            service: self,
            request,
            acks,
            elections: self.metadata.current().elections(),
            started,
            slice_started: started,
            bytes_since_clock_check: 0,
            sent_bytes: 0,
            verification: None,
            shares: self.router.shares(),
            sent: Vec::new(),
            outcomes: Vec::with_capacity(batches),
        }
    }

    /// Each batch's outcome, in the order of adding, once its topic's flush rule is met. Answer the
    /// producer at once: under a flush window, the rule holds only for the moment of this return.
    pub(crate) async fn acknowledge(
        &self,
        submitted: SubmittedProduce,
    ) -> Vec<Result<AppendInfo, ApiError>> {
        let SubmittedProduce { elections, started, validated, sent, mut outcomes } = submitted;
        let (mut expires, mut share) = (Duration::MAX, AppendTimes::default());
        for SentShare { indexes, answer } in sent {
            let result = answer.await.unwrap_or_default();
            // A core answers for all of its batches, or has stopped and answers for none.
            debug_assert!(result.outcomes.is_empty() || result.outcomes.len() == indexes.len());
            expires = expires.min(result.expires.unwrap_or(Duration::MAX));
            if result.times.acknowledged >= share.acknowledged {
                share = result.times;
            }
            for (position, outcome) in indexes.into_iter().zip(result.outcomes) {
                outcomes[position] = outcome;
            }
        }

        self.leader_check.confirm_errors(elections, &mut outcomes).await;

        let ready = self.core().now();
        let mut now = ready;
        if now >= expires {
            // Another core or an earlier request has delayed this answer past the flush window.
            self.await_durable(&mut outcomes).await;
            now = self.core().now();
        }
        self.record_time(&Timeline { started, validated, share, ready, answered: now }, &outcomes);
        let errors = outcomes.iter().filter(|outcome| outcome.is_err()).count();
        if errors > 0 {
            self.core().metrics.produce_errors_total.increment(errors as u64);
        }
        outcomes
    }

    fn record_time(&self, timeline: &Timeline, outcomes: &[Result<AppendInfo, ApiError>]) {
        let (core, breakdown) = (self.core(), timeline.breakdown());
        core.produce_latencies.borrow_mut().record(breakdown.total);
        core.counters.borrow_mut().produce_stages.record(&breakdown.stages);
        let topics = outcomes.iter().flatten().map(|stored| stored.partition.topic());
        core.counters.borrow_mut().count_produce(topics, breakdown.total);
        if breakdown.total > STALL_TIME {
            self.stall_log.note(&breakdown, timeline.answered, &self.metadata.current());
        }
    }

    async fn await_durable(&self, outcomes: &mut [Result<AppendInfo, ApiError>]) {
        let mut shares = self.router.shares();
        for (position, outcome) in outcomes.iter().enumerate() {
            if let Ok(stored) = outcome {
                shares.push(stored.partition, position, *stored);
            }
        }
        let work =
            |core: Rc<Core>, batches| async move { core.replicas().await_durable(batches).await };
        self.router.gather(shares, work, |position, outcome| outcomes[position] = outcome).await;
    }

    fn core(&self) -> &Core {
        self.router.local()
    }
}

impl ProduceBuilder<'_> {
    /// Verifies the transactional batches that are about to be added against the open transaction
    /// of `transactional_id`. Without this call, every transactional batch is rejected.
    pub(crate) async fn verify_transaction(
        &mut self,
        transactional_id: &str,
        batches: impl Iterator<Item = (TopicPartition<'_>, &[u8])>,
    ) -> Result<(), ApiError> {
        let ProduceService { authorizer, router, marker_channel, .. } = self.service;
        let request = self.request;
        authorizer.authorize(
            request,
            Action::Write,
            Resource::TransactionalId,
            transactional_id,
        )?;
        let metadata = self.service.metadata.current();
        let (mut producer, mut partitions) = (None, Vec::new());
        for (named, bytes) in batches {
            if let Ok(header) = Header::new(bytes)
                && header.is_transactional()
            {
                producer.get_or_insert(Producer::of(header));
                partitions.extend(authorizer.partition(request, Action::Write, named, &metadata));
            }
        }
        if let Some(producer) = producer {
            let verification =
                Verification::run(router, marker_channel, transactional_id, producer, partitions);
            self.verification = Some(verification.await);
        }
        Ok(())
    }

    /// Adds one batch, as its producer encoded it, for partition `index`.
    pub(crate) async fn add(&mut self, target: &ProduceTarget, index: i32, bytes: Bytes) {
        let (config, now_ms) = (&target.config, target.now_ms);
        let (codec, sent_bytes) = (log_validator::codec_of(&bytes), bytes.len());
        self.sent_bytes += sent_bytes;
        let keeps_codec = config.codec().is_none_or(|stored| codec == Some(stored));
        let is_plain = keeps_codec && codec == Some(Codec::None);
        self.bytes_since_clock_check += if is_plain { sent_bytes } else { CLOCK_CHECK_BYTES };

        let named = (&*target.topic.name, index);
        let partition = match self.check_writable(target, index, &bytes) {
            Ok(partition) => partition,
            Err(error) => return self.reject(named, &bytes, error),
        };
        let validated = if keeps_codec {
            log_validator::validate(config, bytes, now_ms)
        } else {
            let pool = &self.service.recompression_pool;
            log_validator::validate_and_recompress(config, bytes, now_ms, pool).await
        };
        match validated {
            Ok(batch)
                if batch.header().is_transactional()
                    && let Err(error) = self.check_transactional(partition, &batch) =>
            {
                self.reject(named, batch.bytes(), error);
            }
            Ok(batch) => {
                let has_grown = batch.bytes().len() > sent_bytes;
                self.shares.push(partition, self.outcomes.len(), Append { partition, batch });
                // The partition's core replaces this outcome, unless that core has stopped.
                self.outcomes.push(Err(ApiError::Stopping));
                if has_grown {
                    self.commit_collected();
                }
            }
            // An invalid batch is not sent again, so later batches need not wait for it.
            Err(error) => self.outcomes.push(Err(error)),
        }

        if self.bytes_since_clock_check >= CLOCK_CHECK_BYTES {
            self.bytes_since_clock_check = 0;
            if self.service.core().now() >= self.slice_started + TIME_SLICE {
                tokio::task::yield_now().await;
                self.slice_started = self.service.core().now();
            }
        }
    }

    /// Records `error` as the outcome of a batch that its producer may send again.
    pub(crate) fn reject(&mut self, partition: (&str, i32), batch: &[u8], error: ApiError) {
        self.request.connection.produce_order().note_rejected(partition, batch);
        self.outcomes.push(Err(error));
    }

    pub(crate) fn submit(self) -> SubmittedProduce {
        let (router, acks) = (&self.service.router, self.acks);
        let is_small = self.sent_bytes <= SMALL_REQUEST_BYTES_MAX;
        let vote =
            self.shares.only_core().filter(|&core| is_small && core != router.local().index());
        self.request.connection.core_votes().count(vote);

        let validated = self.service.core().now();
        let mut sent = router.scatter(self.shares, move |core, appends, reply| {
            core.replicas().append(appends, acks, reply)
        });
        sent.extend(self.sent);
        SubmittedProduce {
            elections: self.elections,
            started: self.started,
            validated,
            sent,
            outcomes: self.outcomes,
        }
    }

    /// The partition's core checks again. Checking here too lets the connection's `ProduceOrder`
    /// know of a rejection before the producer's next batch is read.
    fn check_writable(
        &self,
        target: &ProduceTarget,
        index: i32,
        batch: &[u8],
    ) -> Result<PartitionId, ApiError> {
        let id = target.topic.partition(index)?;
        let (state, service) = (&target.topic.partitions[id.index() as usize], self.service);
        let named = (&*target.topic.name, index);
        if state.leader != Some(service.settings.node_id)
            || state.successor.is_some()
            // This node may have been replaced unawares, and would then truncate the batch.
            || self.acks == Acks::Leader && state.replicas.len() > 1 && service.metadata.is_isolated()
            || self.request.connection.produce_order().follows_rejected(named, batch)
        {
            Err(ApiError::NotLeader)
        } else if self.acks != Acks::Leader
            && state.in_sync.len() < state.in_sync_min(target.in_sync_min)
        {
            Err(ApiError::TooFewReplicas)
        } else {
            Ok(id)
        }
    }

    fn check_transactional(&self, partition: PartitionId, batch: &Batch) -> Result<(), ApiError> {
        // With `acks=1`, a transaction could commit although a failover has lost this batch.
        if self.acks == Acks::Leader {
            return Err(ApiError::TransactionNeedsAllAcks);
        }
        let Some(verification) = &self.verification else {
            let why = "a transactional batch needs a transactional id in its request";
            return Err(ApiError::Denied(Resource::TransactionalId, why.into()));
        };
        verification.check(Producer::of(batch.header()), partition)
    }

    /// Sends the batches so far to the disk. A batch that grew in recompression holds memory until
    /// it is committed, and the request's next batch may have to wait for that memory.
    fn commit_collected(&mut self) {
        let (router, acks) = (&self.service.router, self.acks);
        let shares = std::mem::replace(&mut self.shares, router.shares());
        self.sent.extend(router.scatter(shares, move |core, appends, reply| {
            core.replicas().append(appends, acks, reply);
            core.store.request_sync();
        }));
    }
}
