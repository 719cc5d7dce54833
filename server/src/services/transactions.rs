//! Calls about transactions, and the check that a transactional batch belongs to an open one.

use std::collections::BTreeSet;
use std::rc::Rc;

use flushline_engine::{Error, ProducerState};
use flushline_records::PartitionId;
use flushline_records::batch::Decision;
use rustc_hash::FxHashMap;

use super::{Named, Session};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::Action;
use crate::config::{INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::runtime::{self, NAME_BYTES_MAX};
use crate::coordinator::transactions::{
    Listed, Outcome, Producer, Status, Takeover, TransactionError, TransactionalId, check_id,
};
use crate::replica::manager::Core;

/// Whether each partition takes a producer's transactional batches now.
pub(super) type Admissions = FxHashMap<PartitionId, Result<(), ApiError>>;

/// One caller's use of one transactional id.
pub(crate) struct Transactional<'a> {
    session: &'a Session,
    id: &'a str,
}

impl Session {
    pub(crate) fn transactional<'a>(&'a self, id: &'a str) -> Transactional<'a> {
        Transactional { session: self, id }
    }

    pub(crate) async fn list_transactions(&self) -> Outcome<Vec<Listed>> {
        let mut listed = self.broker.transactions.list(&self.metadata()).await?;
        listed.retain(|it| self.may(Action::Describe, Resource::TransactionalId, &it.id));
        Ok(listed)
    }

    /// Each partition's producers, in order.
    pub(crate) async fn describe_producers(
        &self,
        partitions: impl Iterator<Item = Named<'_>>,
    ) -> Vec<Result<Vec<ProducerState>, ApiError>> {
        let metadata = self.metadata();
        let partitions = partitions.map(|named| self.resolve(Action::Read, named, &metadata));
        self.ask_cores(partitions, Core::producers).await
    }

    /// What `question` gives on each partition's core, in order.
    pub(super) async fn ask_cores<T: Send + 'static>(
        &self,
        partitions: impl Iterator<Item = Result<PartitionId, ApiError>>,
        question: impl Fn(&Core, PartitionId) -> Result<T, ApiError> + Clone + Send + 'static,
    ) -> Vec<Result<T, ApiError>> {
        let (mut shares, mut answers) = (self.broker.cores.shares(), Vec::new());
        for (place, partition) in partitions.enumerate() {
            answers.push(partition.and_then(|partition| {
                shares.push(partition, place, partition);
                Err(ApiError::Stopping)
            }));
        }
        let ask = move |core: Rc<Core>, partitions: Vec<_>| async move {
            partitions.into_iter().map(|partition| question(&core, partition)).collect()
        };
        self.broker.cores.gather(shares, ask, |place, answer| answers[place] = answer).await;
        answers
    }
}

impl Transactional<'_> {
    /// Gives the caller an epoch of its own. `former` is what it has been so far, if anything.
    pub(crate) async fn take_over(
        self,
        timeout_ms: i32,
        former: Option<Producer>,
    ) -> Outcome<Producer> {
        self.permit(Action::Write, Resource::TransactionalId, self.id)?;
        check_id(self.id)?;
        // The controller has logged the cause of either failure.
        let _ = self.session.prepare(TRANSACTIONS_TOPIC).await;
        let fresh_id = self.session.new_producer_id().await.or(Err(TransactionError::Loading))?;
        self.report(
            self.find(Action::Write)?.take_over(Takeover { timeout_ms, former, fresh_id }).await,
        )
    }

    /// Each partition's outcome, in order. All are added, or none.
    pub(crate) async fn add_partitions(
        self,
        caller: Producer,
        partitions: impl Iterator<Item = Named<'_>>,
    ) -> Vec<Outcome<()>> {
        let metadata = self.session.metadata();
        let permitted = self.permit(Action::Write, Resource::TransactionalId, self.id);
        let resolve = |named: Named| {
            permitted?;
            match self.session.resolve(Action::Write, named, &metadata) {
                Err(ApiError::Denied(resource, _)) => Err(TransactionError::Denied(resource)),
                Ok(_) if INTERNAL_TOPICS.contains(&named.topic) => {
                    Err(TransactionError::InternalTopic)
                }
                resolved => resolved.or(Err(TransactionError::UnknownPartition)),
            }
        };
        let resolved: Vec<_> = partitions.map(resolve).collect();
        let outcome = match resolved.iter().copied().collect() {
            Ok(partitions) => self.add(caller, partitions).await,
            Err(_) => Err(TransactionError::NotAttempted),
        };
        resolved.into_iter().map(|resolved| resolved.and(outcome)).collect()
    }

    /// Adds the partition that holds the group's offsets.
    pub(crate) async fn add_group(self, caller: Producer, group: &str) -> Outcome<()> {
        self.permit(Action::Write, Resource::TransactionalId, self.id)?;
        self.permit(Action::Read, Resource::Group, group)?;
        if !(1..=NAME_BYTES_MAX).contains(&group.len()) {
            return Err(TransactionError::InvalidGroupId);
        }
        let _ = self.session.prepare(OFFSETS_TOPIC).await;
        let partition = runtime::partition_of(&self.session.metadata(), OFFSETS_TOPIC, group);
        self.add(caller, [partition.ok_or(TransactionError::Loading)?].into()).await
    }

    pub(crate) async fn end(self, caller: Producer, decision: Decision) -> Outcome<()> {
        self.find(Action::Write)?.end(caller, decision).await
    }

    pub(crate) async fn describe(self) -> Outcome<Status> {
        let (mut status, metadata) =
            (self.find(Action::Describe)?.describe().await?, self.session.metadata());
        status.partitions.retain(|partition| {
            let topic = metadata.topic_by_id(partition.topic());
            topic.is_some_and(|it| self.session.may(Action::Describe, Resource::Topic, &it.name))
        });
        Ok(status)
    }

    /// Only a transaction's first batch in each partition costs a call to its coordinator.
    pub(super) async fn admit(self, caller: Producer, partitions: Vec<PartitionId>) -> Admissions {
        let session = self.session;
        let check = move |core: &Core, at| core.check_admitted(at, caller.id, caller.epoch);
        let checked = session.ask_cores(partitions.iter().copied().map(Ok), check).await;
        let is_new = |outcome: &_| matches!(outcome, Err(ApiError::Log(Error::NotInTransaction)));
        let new = partitions.iter().zip(&checked).filter(|(_, outcome)| is_new(outcome));
        let new: Vec<_> = new.map(|(&partition, _)| partition).collect();
        let mut admissions: Admissions = partitions.into_iter().zip(checked).collect();
        if new.is_empty() {
            return admissions;
        }
        match session.broker.courier.vouch(self.id, caller, new.clone()).await {
            Ok((transaction, included)) => {
                let admit = move |core: &Core, at| core.admit(at, transaction);
                let admitted = session.ask_cores(included.iter().copied().map(Ok), admit).await;
                admissions.extend(included.into_iter().zip(admitted));
            }
            Err(error) => admissions.extend(new.into_iter().map(|at| (at, Err(refusal_of(error))))),
        }
        admissions
    }

    async fn add(&self, caller: Producer, partitions: BTreeSet<PartitionId>) -> Outcome<()> {
        self.report(self.find(Action::Write)?.add(caller, partitions).await)
    }

    fn permit(&self, action: Action, resource: Resource, name: &str) -> Outcome<()> {
        self.session.permit(action, resource, name).or(Err(TransactionError::Denied(resource)))
    }

    fn find(&self, action: Action) -> Outcome<TransactionalId> {
        self.permit(action, Resource::TransactionalId, self.id)?;
        self.session.broker.transactions.id(&self.session.metadata(), self.id)
    }

    /// Logs the refusals that an operator can mend, as their answers carry only a code.
    fn report<T>(&self, outcome: Outcome<T>) -> Outcome<T> {
        use TransactionError::{Full, InvalidTimeout, TooLarge};
        if let Err(error @ (Full | InvalidTimeout | TooLarge)) = &outcome {
            self.session.complain(format_args!("transactional.id {:?}: {error}", self.id));
        }
        outcome
    }
}

/// What a write is told when its coordinator does not vouch for it.
fn refusal_of(error: TransactionError) -> ApiError {
    match error {
        TransactionError::Fenced => Error::StaleProducerEpoch.into(),
        _ if error.is_retriable() => ApiError::Unvouched,
        _ => Error::NotInTransaction.into(),
    }
}
