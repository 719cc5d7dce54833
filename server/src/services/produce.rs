//! Checks a request's batches on the caller's core, and hands them to their partitions' cores.
//!
//! Batches are appended in the order in which their requests are submitted.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flushline_engine::Error;
use flushline_records::PartitionId;
use flushline_records::batch::{Batch, Codec, Header};

use super::transactions::Admissions;
use super::{Named, Session, intake};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, Elections, Topic};
use crate::config::TopicConfig;
use crate::coordinator::transactions::Producer;
use crate::replica::manager::{Append, AppendResult, Core, Sent, Shares, Stored};
use crate::replica::partition::Acks;

/// How long the checking of batches may keep the core from its other work.
const SLICE: Duration = Duration::from_micros(200);

/// The clock is read after each compressed batch, and after this many bytes of others.
const BYTES_BETWEEN_LOOKS: usize = 64 << 10;

/// A topic that takes this caller's records.
pub(crate) struct Destination {
    pub(super) topic: Arc<Topic>,
    settings: TopicConfig,
    in_sync_min: Option<usize>,
    /// The broker's time for these records.
    now_ms: i64,
}

impl Destination {
    /// The timestamp that records get in place of their own, if they do.
    pub(crate) fn append_time(&self) -> Option<i64> {
        self.settings.stamps_append_time().then_some(self.now_ms)
    }
}

/// A request whose batches are being gathered.
pub(crate) struct Produce<'a> {
    session: &'a Session,
    acks: Acks,
    elections: Elections,
    started: Duration,
    slice_started: Duration,
    bytes_since_look: usize,
    /// The producer of its transactional batches, and where those may go.
    admitted: Option<(Producer, Admissions)>,
    shares: Shares<Append>,
    sent: Vec<Sent<AppendResult>>,
    outcomes: Vec<Result<Stored, ApiError>>,
}

/// A request whose batches are on their way to the disk.
pub(crate) struct Submitted {
    elections: Elections,
    started: Duration,
    sent: Vec<Sent<AppendResult>>,
    outcomes: Vec<Result<Stored, ApiError>>,
}

impl Session {
    pub(crate) fn destination(&self, topic: &str) -> Result<Destination, ApiError> {
        self.permit(Action::Write, Resource::Topic, topic)?;
        let metadata = self.metadata();
        let topic = metadata.topic(topic).ok_or(ApiError::UnknownPartition)?.clone();
        if topic.is_internal() {
            return Err(ApiError::InternalTopic);
        }
        let settings = self.settings().topic_defaults.with(&topic.overrides);
        let in_sync_min = metadata.election_rules_of(&topic).in_sync_min;
        Ok(Destination { topic, settings, in_sync_min, now_ms: self.core().wall_ms() })
    }

    pub(crate) fn produce(&self, batches: usize, acks: Acks) -> Produce<'_> {
        let started = self.core().now();
        Produce {
            session: self,
            acks,
            elections: self.elections(),
            started,
            slice_started: started,
            bytes_since_look: 0,
            admitted: None,
            shares: self.broker.cores.shares(),
            sent: Vec::new(),
            outcomes: Vec::with_capacity(batches),
        }
    }

    /// Each batch's outcome, in the order of adding, once its topic's flush rule is met. Tell the
    /// producer at once: the rule is judged at the moment that this returns.
    pub(crate) async fn acknowledge(&self, submitted: Submitted) -> Vec<Result<Stored, ApiError>> {
        let Submitted { elections, started, sent, mut outcomes } = submitted;
        let mut expires = Duration::MAX;
        for Sent { places, answer } in sent {
            let receipt = answer.await.unwrap_or_default();
            expires = expires.min(receipt.expires.unwrap_or(Duration::MAX));
            places.into_iter().zip(receipt.outcomes).for_each(|(place, one)| outcomes[place] = one);
        }

        self.soften(elections, &mut outcomes).await;

        let mut now = self.core().now();
        if now >= expires {
            // The answer was held up, behind another core or an earlier request, past its window.
            self.await_durable(&mut outcomes).await;
            now = self.core().now();
        }
        self.core().produce_latencies.borrow_mut().record(now.saturating_sub(started));
        match outcomes.iter().filter(|outcome| outcome.is_err()).count() {
            0 => {}
            errors => self.metrics().produce_errors_total.increment(errors as u64),
        }
        outcomes
    }

    async fn await_durable(&self, outcomes: &mut [Result<Stored, ApiError>]) {
        let cores = &self.broker.cores;
        let mut shares = cores.shares();
        for (place, outcome) in outcomes.iter().enumerate() {
            if let Ok(stored) = outcome {
                shares.push(stored.partition, place, *stored);
            }
        }
        let work = |core: Rc<Core>, batches| async move { core.await_durable(batches).await };
        cores.gather(shares, work, |place, outcome| outcomes[place] = outcome).await;
    }
}

impl Produce<'_> {
    /// Checks the transactional batches that are about to be added against the id's transaction.
    /// Without this, each is refused.
    pub(crate) async fn enter(
        &mut self,
        id: &str,
        batches: impl Iterator<Item = (Named<'_>, &[u8])>,
    ) -> Result<(), ApiError> {
        self.session.permit(Action::Write, Resource::TransactionalId, id)?;
        let (metadata, mut producer, mut partitions) = (self.session.metadata(), None, Vec::new());
        for (named, bytes) in batches {
            if let Some(header) = Header::new(bytes).ok().filter(|header| header.is_transactional())
            {
                producer.get_or_insert(Producer::of(header));
                partitions.extend(self.session.resolve(Action::Write, named, &metadata));
            }
        }
        if let Some(producer) = producer {
            self.admitted =
                Some((producer, self.session.transactional(id).admit(producer, partitions).await));
        }
        Ok(())
    }

    /// Adds one batch, as its producer encoded it, for partition `index`.
    pub(crate) async fn add(&mut self, destination: &Destination, index: i32, bytes: Bytes) {
        let (settings, now_ms) = (&destination.settings, destination.now_ms);
        let (codec, sent_bytes) = (intake::codec_of(&bytes), bytes.len());
        let keeps_codec = settings.codec().is_none_or(|stored| codec == Some(stored));
        let is_plain = keeps_codec && codec == Some(Codec::None);
        self.bytes_since_look += if is_plain { sent_bytes } else { BYTES_BETWEEN_LOOKS };

        let named = (&*destination.topic.name, index);
        let partition = match self.check_open(destination, index, &bytes) {
            Ok(partition) => partition,
            Err(refusal) => return self.turn_away(named, &bytes, refusal),
        };
        let admitted = if keeps_codec {
            intake::admit(settings, bytes, now_ms)
        } else {
            // Not the pool of records: the frames that fill it would wait for each other.
            let pool = &self.session.memory().large_queries;
            intake::admit_recompressed(settings, bytes, now_ms, pool).await
        };
        match admitted {
            Ok(batch)
                if batch.header().is_transactional()
                    && let Err(refusal) = self.check_admitted(partition, &batch) =>
            {
                self.turn_away(named, batch.bytes(), refusal);
            }
            Ok(batch) => {
                let has_grown = batch.bytes().len() > sent_bytes;
                self.shares.push(partition, self.outcomes.len(), Append { partition, batch });
                // This stands unless the partition's core answers.
                self.outcomes.push(Err(ApiError::Stopping));
                if has_grown {
                    self.commit_gathered();
                }
            }
            Err(refusal) => self.refuse(refusal),
        }

        if self.bytes_since_look >= BYTES_BETWEEN_LOOKS {
            self.bytes_since_look = 0;
            if self.session.core().now() >= self.slice_started + SLICE {
                tokio::task::yield_now().await;
                self.slice_started = self.session.core().now();
            }
        }
    }

    /// The partition's core checks again, but only here is the order of a refusal known at once.
    fn check_open(
        &self,
        to: &Destination,
        index: i32,
        batch: &[u8],
    ) -> Result<PartitionId, ApiError> {
        let id = to.topic.partition(index)?;
        let (state, session) = (&to.topic.partitions[id.index() as usize], self.session);
        if state.leader != Some(session.settings().node_id)
            || state.successor.is_some()
            || self.acks == Acks::Leader && state.replicas.len() > 1 && session.is_cut_off()
            || session.turned_away.borrow_mut().is_early((&to.topic.name, index), batch)
        {
            Err(ApiError::NotLeader)
        } else if self.acks != Acks::Leader
            && state.in_sync.len() < state.in_sync_min(to.in_sync_min)
        {
            Err(ApiError::TooFewReplicas)
        } else {
            Ok(id)
        }
    }

    fn check_admitted(&self, partition: PartitionId, batch: &Batch) -> Result<(), ApiError> {
        match &self.admitted {
            // A commit must not outlive a batch that only the leader had.
            _ if self.acks == Acks::Leader => Err(ApiError::WeakAcks),
            // A partition without an answer was unknown a moment ago.
            Some((producer, admissions)) if *producer == Producer::of(batch.header()) => {
                admissions.get(&partition).cloned().unwrap_or(Err(ApiError::NotLeader))
            }
            Some(_) => Err(Error::NotInTransaction.into()),
            None => {
                let why = "a transactional batch needs a transactional id in its request";
                Err(ApiError::Denied(Resource::TransactionalId, why.into()))
            }
        }
    }

    /// Takes the place of a batch that its producer may send again.
    pub(crate) fn turn_away(&mut self, partition: (&str, i32), batch: &[u8], refusal: ApiError) {
        self.session.turned_away.borrow_mut().note(partition, batch);
        self.refuse(refusal);
    }

    /// Takes the place of a batch that is not to be stored.
    fn refuse(&mut self, refusal: ApiError) {
        self.outcomes.push(Err(refusal));
    }

    pub(crate) fn submit(self) -> Submitted {
        let (cores, acks) = (&self.session.broker.cores, self.acks);
        let mut sent = cores
            .scatter(self.shares, move |core, appends, reply| core.append(appends, acks, reply));
        sent.extend(self.sent);
        Submitted {
            elections: self.elections,
            started: self.started,
            sent,
            outcomes: self.outcomes,
        }
    }

    /// Only its commit frees the memory that a batch has gained, and the next may wait for that.
    fn commit_gathered(&mut self) {
        let (cores, acks) = (&self.session.broker.cores, self.acks);
        let shares = std::mem::replace(&mut self.shares, cores.shares());
        self.sent.extend(cores.scatter(shares, move |core, appends, reply| {
            core.append(appends, acks, reply);
            core.request_sync();
        }));
    }
}
