//! Transactions: who holds each transactional id, and how its transaction ends.
//!
//! An id belongs to one partition of `__transaction_state`, and lives on the core that leads that.
//! A call travels `Transactions -> shard -> coordinator -> log`, and a decision goes on
//! `tenant -> courier -> each partition's leader`.

mod coordinator;
mod courier;
mod error;
mod record;
#[cfg(test)]
mod simulation;
mod tenant;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use coordinator::{Coordinator, Turn};
pub(crate) use coordinator::{Hanging, Takeover, Vouched};
pub(crate) use courier::MarkerChannel;
pub(crate) use error::{Outcome, TransactionError};
use flushline_records::PartitionId;
use flushline_records::batch::Decision;
use futures::future::join_all;
pub(crate) use record::{Phase, Producer, Status};
use tenant::Served;
use tokio::time::timeout;

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::Metadata;
use crate::coordinator::runtime::{Answer, NAME_BYTES_MAX, Name, ShardAccess, Shards};
use crate::metrics::Page;

/// A scrape leaves out the ids that a stalled disk keeps from answering within this time.
const SCRAPE_WAIT_MAX: Duration = Duration::from_secs(1);

/// The way to every transactional id of this node, from any thread.
#[derive(Clone, Default)]
pub(crate) struct Transactions(Arc<Shards<Served>>);

pub(crate) struct Listed {
    pub(crate) id: Name,
    pub(crate) producer: i64,
    pub(crate) phase: Phase,
    /// Of a transaction that is open or ending.
    pub(crate) age_ms: Option<i64>,
}

impl Transactions {
    /// Serves the ids of the courier's core.
    pub(crate) async fn run(self, courier: Rc<MarkerChannel>, proposer: Proposer) {
        self.0.run(courier.core().clone(), proposer, courier).await;
    }

    pub(crate) fn id(&self, metadata: &Metadata, id: &str) -> Outcome<TransactionalId> {
        check_id(id)?;
        Ok(TransactionalId { id: id.into(), door: self.0.door(metadata, id)? })
    }

    /// This node's ids. Clients ask every broker.
    pub(crate) async fn list(&self, metadata: &Metadata) -> Outcome<Vec<Listed>> {
        let mut all = Vec::new();
        for answer in self.ask_all(metadata, |_| true) {
            match answer.get().await {
                Err(TransactionError::NotCoordinator) => {}
                listed => all.extend(listed?),
            }
        }
        Ok(all)
    }

    pub(crate) async fn describe_open(&self, page: &mut Page, metadata: &Metadata) {
        let answers = self.ask_all(metadata, Status::is_under_way).into_iter();
        let answers = join_all(answers.map(|answer| timeout(SCRAPE_WAIT_MAX, answer.get()))).await;
        let open: Vec<Listed> = answers.into_iter().flatten().flatten().flatten().collect();
        let oldest_ms = open.iter().filter_map(|it| it.age_ms).max().unwrap_or(0);

        let help = "Transactions that this broker coordinates and that are open or still ending.";
        page.gauge("flushline_open_transactions", help).add(&[], open.len());
        let help = "How long ago the oldest of this broker's open transactions began.";
        page.gauge("flushline_oldest_transaction_age_seconds", help)
            .add(&[], oldest_ms as f64 / 1e3);
    }

    /// [`Coordinator::force_end`] at each of these partitions of `__transaction_state`. Only a node
    /// that is shown to lead them all can say that none has the producer.
    async fn force_end(
        &self,
        metadata: &Metadata,
        shards: Vec<PartitionId>,
        hanging: Hanging,
    ) -> Outcome<bool> {
        let ask = async |shard| {
            let answer = self.0.door_to(metadata, shard)?.ask(move |it, turn| {
                turn.log.confirm();
                it.force_end(hanging, turn)
            });
            answer.get().await
        };
        found_by_any(join_all(shards.into_iter().map(ask)).await)
    }

    fn ask_all(
        &self,
        metadata: &Metadata,
        is_wanted: fn(&Status) -> bool,
    ) -> Vec<Answer<Vec<Listed>, TransactionError>> {
        let list = move |coordinator: &mut Coordinator, turn: &mut Turn| {
            let wanted = coordinator.statuses().filter(|(_, status)| is_wanted(status));
            let listed = wanted.map(|(id, status)| Listed {
                id: id.clone(),
                producer: status.producer.id,
                phase: status.phase,
                age_ms: status.is_under_way().then(|| (turn.wall_ms - status.opened_ms).max(0)),
            });
            Ok(listed.collect())
        };
        self.0.doors(metadata).map(|door| door.ask(list)).collect()
    }
}

/// One coordinator that has the producer is enough, but all have to say that they do not.
fn found_by_any(outcomes: Vec<Outcome<bool>>) -> Outcome<bool> {
    if outcomes.contains(&Ok(true)) {
        return Ok(true);
    }
    outcomes.into_iter().find(Result::is_err).unwrap_or(Ok(false))
}

pub(crate) fn check_id(id: &str) -> Outcome<()> {
    (1..=NAME_BYTES_MAX).contains(&id.len()).then_some(()).ok_or(TransactionError::InvalidId)
}

/// The way to one id, which need not exist yet. See [`Coordinator`] for what each call does.
///
/// A producer is answered only by a node that is shown to lead still. One that has been replaced
/// without knowing it would take a commit for the repeat of an older one, or fence the wrong epoch.
pub(crate) struct TransactionalId {
    id: Name,
    door: ShardAccess<Served>,
}

impl TransactionalId {
    pub(crate) async fn take_over(self, takeover: Takeover) -> Outcome<Producer> {
        self.ask(move |it, id, turn| it.take_over(id, takeover, turn)).await
    }

    pub(crate) async fn add(
        self,
        caller: Producer,
        partitions: BTreeSet<PartitionId>,
    ) -> Outcome<()> {
        self.ask(move |it, id, turn| it.add(id, caller, partitions, turn)).await
    }

    pub(crate) async fn end(self, caller: Producer, decision: Decision) -> Outcome<()> {
        let answer = self.door.send(move |it, reply, turn| {
            turn.log.confirm();
            it.end(&self.id, caller, decision, reply, turn);
        });
        answer.get().await
    }

    pub(crate) async fn describe(self) -> Outcome<Status> {
        self.door.ask(move |it, _| it.describe(&self.id)).get().await
    }

    async fn vouch(self, caller: Producer, partitions: Vec<PartitionId>) -> Outcome<Vouched> {
        let answer = self.door.ask(move |it, turn| {
            let (asked, outcome) = (partitions.len(), it.vouch(&self.id, caller, partitions));
            // A partition sees through an outdated yes, by the transaction's number.
            if !outcome.as_ref().is_ok_and(|(_, included)| included.len() == asked) {
                turn.log.confirm();
            }
            outcome
        });
        answer.get().await
    }

    async fn ask<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Coordinator, &Name, &mut Turn) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let answer = self.door.ask(move |it, turn| {
            turn.log.confirm();
            work(it, &self.id, turn)
        });
        answer.get().await
    }
}
