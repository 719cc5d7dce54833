//! Aborts a transaction on an operator's word (KIP-664).
//!
//! The marker never goes around a coordinator that has the producer, so a live transaction is
//! aborted in all its partitions or in none. Success means that the partition holds the abort.

use std::time::Duration;

use flushline_engine::Error;
use flushline_records::batch::Decision;
use flushline_records::{Offset, PartitionId};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Named, Session};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::{Action, CLUSTER};
use crate::coordinator::transactions::{Hanging, Producer, TransactionError};
use crate::replica::manager::Core;

/// For all the aborts of one request.
const WAIT_MAX: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(20);

/// A producer's open transaction in one partition, as the operator has seen it.
#[derive(Clone, Copy)]
pub(crate) struct Abort<'a> {
    pub(crate) partition: Named<'a>,
    pub(crate) producer: Producer,
    /// The number of the last transaction that the producer had ended there.
    pub(crate) last_ended: i32,
    /// Only a coordinator may commit, so that is refused.
    pub(crate) decision: Decision,
}

impl Session {
    /// The outcome of each abort, in order.
    pub(crate) async fn abort_transactions(
        &self,
        aborts: &[Abort<'_>],
    ) -> Vec<Result<(), ApiError>> {
        let permit = || match self.may(Action::ActAsNode, Resource::Cluster, CLUSTER) {
            true => Ok(()),
            false => self.permit_on_cluster(Action::Alter),
        };
        if let Err(refusal) = self.authorize_change(permit).await {
            return vec![Err(refusal); aborts.len()];
        }
        let (deadline, mut outcomes) = (Instant::now() + WAIT_MAX, Vec::new());
        // The first abort of a live transaction ends it in its other partitions too.
        let mut found = Vec::new();
        for &abort in aborts {
            let open = timeout_at(deadline, self.find_open(abort)).await;
            found.push(open.unwrap_or(Err(ApiError::AbortTimedOut)));
            tokio::task::coop::consume_budget().await;
        }
        for (abort, open) in aborts.iter().zip(found) {
            let outcome = timeout_at(deadline, async { self.abort(open?).await }).await;
            let outcome = outcome.unwrap_or(Err(ApiError::AbortTimedOut));
            let (Named { topic, index, .. }, id) = (abort.partition, abort.producer.id);
            let subject = format_args!("the transaction of producer {id} in {topic:.249}-{index}");
            // The answer carries only a code.
            match &outcome {
                Ok(()) => tracing::info!("aborted {subject} for {}", self.caller.peer),
                Err(refusal) => self.complain(format_args!("cannot abort {subject}: {refusal}")),
            }
            outcomes.push(outcome);
            tokio::task::coop::consume_budget().await;
        }
        outcomes
    }

    async fn abort(&self, (mut hanging, first): (Hanging, Offset)) -> Result<(), ApiError> {
        let id = hanging.producer.id;
        let decision = move |core: &Core, at| core.decision(at, id, first);
        let mut is_ending = false;
        loop {
            match self.ask_leader(hanging.partition, decision).await? {
                Some(Decision::Abort) => return Ok(()),
                Some(Decision::Commit) => {
                    return Err(ApiError::NotAborted("it had been committed, and is now complete"));
                }
                None if is_ending => {}
                None => match self.broker.courier.force_end(hanging).await {
                    Ok(()) => is_ending = true,
                    Err(TransactionError::Moved(standing)) => {
                        hanging.seen = Some(standing);
                        continue;
                    }
                    Err(error) if error.is_retriable() || error == TransactionError::Ending => {}
                    Err(error) => return Err(ApiError::Limit(error.to_string())),
                },
            }
            sleep(PAUSE).await;
        }
    }

    /// The transaction that `abort` means, and its first offset.
    async fn find_open(&self, abort: Abort<'_>) -> Result<(Hanging, Offset), ApiError> {
        let (metadata, id) = (self.metadata(), abort.producer.id);
        if abort.decision == Decision::Commit {
            return Err(ApiError::InvalidRequest("only its coordinator commits a transaction"));
        } else if metadata.level() < 2 {
            return Err(ApiError::Unsupported("upgrade every node first"));
        }
        let partition = abort.partition.find(&metadata)?;
        let state = self.ask_leader(partition, move |core, at| core.producer(at, id)).await?;
        let none_open = ApiError::NotAborted("the producer has none open there");
        let state = state.ok_or(none_open.clone())?;
        if abort.producer.epoch < state.epoch() {
            return Err(Error::StaleProducerEpoch.into());
        } else if state.last_ended().is_some_and(|last| abort.last_ended < last) {
            return Err(ApiError::StaleAbort);
        }
        let producer = Producer { id, epoch: state.epoch() };
        let last_ended = state.last_ended().unwrap_or(0);
        let hanging = Hanging { partition, producer, last_ended, seen: None };
        Ok((hanging, state.open_from().ok_or(none_open)?))
    }

    async fn ask_leader<T: Send + 'static>(
        &self,
        partition: PartitionId,
        question: impl Fn(&Core, PartitionId) -> Result<T, ApiError> + Clone + Send + 'static,
    ) -> Result<T, ApiError> {
        let mut answers = self.ask_cores([Ok(partition)].into_iter(), question).await;
        answers.pop().unwrap_or(Err(ApiError::Stopping))
    }
}
