//! Aborts a hanging transaction at an operator's request (KIP-664).
//!
//! If a coordinator knows the producer, the abort goes through that coordinator. So a live
//! transaction is aborted in all its partitions or in none. Success means that the partition has
//! the abort marker.

use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Error;
use flushline_records::batch::Decision;
use flushline_records::{Offset, PartitionId};
use tokio::time::{Instant, sleep, timeout_at};

use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, CLUSTER};
use crate::coordinator::transactions::{
    HangingTransaction, MarkerChannel, Producer, TransactionError,
};
use crate::replica::{Core, Router};
use crate::services::authorizer::Authorizer;
use crate::services::common::Common;
use crate::services::metadata_cache::MetadataCache;
use crate::services::partitions::{TopicPartition, ask_owners};
use crate::services::rate_limited_log::RateLimitedLog;
use crate::services::request::Request;

/// For all the aborts of one request.
const WAIT_MAX: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// A producer's open transaction in one partition, as the operator has seen it.
#[derive(Clone, Copy)]
pub(crate) struct AbortRequest<'a> {
    pub(crate) partition: TopicPartition<'a>,
    pub(crate) producer: Producer,
    /// The number of the last transaction that the producer had ended in the partition. Kafka's
    /// protocol carries it as the coordinator epoch.
    pub(crate) last_ended: i32,
    /// Only a coordinator may commit, so `Commit` is rejected.
    pub(crate) decision: Decision,
}

pub(crate) struct AbortService {
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    client_log: Rc<RateLimitedLog>,
    marker_channel: Rc<MarkerChannel>,
}

impl AbortService {
    pub(in crate::services) fn new(common: &Common, marker_channel: &Rc<MarkerChannel>) -> Self {
        Self {
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            client_log: common.client_log.clone(),
            marker_channel: marker_channel.clone(),
        }
    }

    /// The outcome of each abort, in order.
    pub(crate) async fn abort(
        &self,
        request: &Request<'_>,
        aborts: &[AbortRequest<'_>],
    ) -> Vec<Result<(), ApiError>> {
        let authorize = || {
            if self.authorizer.allows(request, Action::ActAsNode, Resource::Cluster, CLUSTER) {
                return Ok(());
            }
            self.authorizer.authorize_cluster(request, Action::Alter)
        };
        if let Err(error) = self.authorizer.authorize_change(authorize).await {
            return vec![Err(error); aborts.len()];
        }
        let (deadline, mut outcomes) = (Instant::now() + WAIT_MAX, Vec::new());
        // Look all up first: aborting a live transaction in one partition ends it in the others
        // too.
        let mut found = Vec::new();
        for &abort in aborts {
            let open = timeout_at(deadline, self.find_open(abort)).await;
            found.push(open.unwrap_or(Err(ApiError::AbortTimedOut)));
            tokio::task::coop::consume_budget().await;
        }
        for (abort, open) in aborts.iter().zip(found) {
            let outcome = timeout_at(deadline, async { self.abort_one(open?).await }).await;
            let outcome = outcome.unwrap_or(Err(ApiError::AbortTimedOut));
            let (TopicPartition { topic, index, .. }, id) = (abort.partition, abort.producer.id);
            let subject = format_args!("the transaction of producer {id} in {topic:.249}-{index}");
            // The response carries only a code, so the cause goes into the log.
            match &outcome {
                Ok(()) => tracing::info!("aborted {subject} for {}", request.client_address()),
                Err(error) => self.client_log.warn(
                    request.client_address(),
                    format_args!("cannot abort {subject}: {error}"),
                ),
            }
            outcomes.push(outcome);
            tokio::task::coop::consume_budget().await;
        }
        outcomes
    }

    async fn abort_one(
        &self,
        (mut hanging, first): (HangingTransaction, Offset),
    ) -> Result<(), ApiError> {
        let id = hanging.producer.id;
        let decision = move |core: &Core, at| core.replicas().decision(at, id, first);
        let mut is_ending = false;
        loop {
            match self.ask_owner(hanging.partition, decision).await? {
                Some(Decision::Abort) => return Ok(()),
                Some(Decision::Commit) => {
                    return Err(ApiError::NotAborted("it had been committed, and is now complete"));
                }
                None if is_ending => {}
                None => match self.marker_channel.force_end(hanging).await {
                    Ok(()) => is_ending = true,
                    Err(TransactionError::Moved(seen)) => {
                        hanging.seen = Some(seen);
                        continue;
                    }
                    Err(error) if error.is_retriable() || error == TransactionError::Ending => {}
                    Err(error) => return Err(ApiError::Limit(error.to_string())),
                },
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// The transaction that `abort` means, and its first offset.
    async fn find_open(
        &self,
        abort: AbortRequest<'_>,
    ) -> Result<(HangingTransaction, Offset), ApiError> {
        let (metadata, id) = (self.metadata.current(), abort.producer.id);
        if abort.decision == Decision::Commit {
            return Err(ApiError::InvalidRequest("only its coordinator commits a transaction"));
        } else if metadata.level() < 2 {
            return Err(ApiError::Unsupported("upgrade every node first"));
        }
        let partition = abort.partition.find(&metadata)?;
        let state =
            self.ask_owner(partition, move |core, at| core.replicas().producer(at, id)).await?;
        let none_open = ApiError::NotAborted("the producer has none open there");
        let state = state.ok_or(none_open.clone())?;
        if abort.producer.epoch < state.epoch() {
            return Err(Error::StaleProducerEpoch.into());
        } else if state.last_ended().is_some_and(|last| abort.last_ended < last) {
            return Err(ApiError::StaleAbort);
        }
        let producer = Producer { id, epoch: state.epoch() };
        let last_ended = state.last_ended().unwrap_or(0);
        let hanging = HangingTransaction { partition, producer, last_ended, seen: None };
        Ok((hanging, state.open_from().ok_or(none_open)?))
    }

    async fn ask_owner<T: Send + 'static>(
        &self,
        partition: PartitionId,
        question: impl Fn(&Core, PartitionId) -> Result<T, ApiError> + Clone + Send + 'static,
    ) -> Result<T, ApiError> {
        let mut answers = ask_owners(&self.router, [Ok(partition)].into_iter(), question).await;
        answers.pop().unwrap_or(Err(ApiError::Stopping))
    }
}
