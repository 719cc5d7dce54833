//! The transaction coordinator (KIP-98): which producer holds each transactional id, and how its
//! transaction ends.
//!
//! An id belongs to one partition of `__transaction_state`, and lives on the core that leads that
//! partition. A call travels `Transactions -> TransactionShard -> TransactionCoordinator -> log`.
//! Once a decision is durable, its marker travels `TransactionShard -> MarkerChannel -> each
//! partition's leader`.
//!
//! Unlike Kafka, the coordinator numbers each producer's transactions. Markers and verifications
//! carry the number, so a partition can tell a late or duplicate message from a current one.

mod coordinator;
mod error;
mod marker_channel;
mod messages;
mod record;
mod shard;
#[cfg(test)]
mod simulation;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use coordinator::{Context, TransactionCoordinator};
pub(crate) use error::{Outcome, TransactionError};
use flushline_records::PartitionId;
use flushline_records::batch::Decision;
use futures::future::join_all;
pub(crate) use marker_channel::MarkerChannel;
pub(crate) use messages::{HangingTransaction, InitProducerRequest, VerifiedPartitions};
pub(crate) use record::{Producer, TransactionMetadata, TransactionPhase};
use shard::TransactionShard;
use tokio::time::timeout;

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::Metadata;
use crate::coordinator::runtime::{
    CoordinatorRuntime, NAME_BYTES_MAX, Name, PendingReply, ShardHandle,
};
use crate::metrics::Page;

/// A scrape omits the shards that do not reply within this time, as when a disk stalls.
const SCRAPE_WAIT_MAX: Duration = Duration::from_secs(1);

/// A handle to this node's transaction coordinator, usable from any thread.
#[derive(Clone, Default)]
pub(crate) struct Transactions(Arc<CoordinatorRuntime<TransactionShard>>);

pub(crate) struct TransactionListing {
    pub(crate) id: Name,
    pub(crate) producer: i64,
    pub(crate) phase: TransactionPhase,
    /// Set while the transaction is open or ending.
    pub(crate) age_ms: Option<i64>,
}

impl Transactions {
    /// Runs the shards of the core that `marker_channel` belongs to.
    pub(crate) async fn run(self, marker_channel: Rc<MarkerChannel>, proposer: Proposer) {
        self.0.run(marker_channel.core().clone(), proposer, marker_channel).await;
    }

    pub(crate) fn id(&self, metadata: &Metadata, id: &str) -> Outcome<TransactionalId> {
        check_id(id)?;
        Ok(TransactionalId { id: id.into(), shard: self.0.shard_for(metadata, id)? })
    }

    /// The ids that this node coordinates. A client lists all ids by asking every broker.
    pub(crate) async fn list(&self, metadata: &Metadata) -> Outcome<Vec<TransactionListing>> {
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
        let answers = self.ask_all(metadata, TransactionMetadata::is_in_progress).into_iter();
        let answers = join_all(answers.map(|answer| timeout(SCRAPE_WAIT_MAX, answer.get()))).await;
        let open: Vec<TransactionListing> =
            answers.into_iter().flatten().flatten().flatten().collect();
        let oldest_ms = open.iter().filter_map(|listed| listed.age_ms).max().unwrap_or(0);

        let help = "Transactions that this broker coordinates and that are open or still ending.";
        page.gauge("flushline_open_transactions", help).add(&[], open.len());
        let help = "How long ago the oldest of this broker's open transactions began.";
        page.gauge("flushline_oldest_transaction_age_seconds", help)
            .add(&[], oldest_ms as f64 / 1e3);
    }

    /// Runs [`TransactionCoordinator::force_end`] on each of `shards`, and returns whether any
    /// knows the producer. Each shard confirms its leadership first, because a deposed one could
    /// wrongly say no.
    async fn force_end(
        &self,
        metadata: &Metadata,
        shards: Vec<PartitionId>,
        hanging: HangingTransaction,
    ) -> Outcome<bool> {
        let ask = async |shard| {
            let answer = self.0.shard_at(metadata, shard)?.ask(move |coordinator, ctx| {
                ctx.log.confirm_leadership();
                coordinator.force_end(hanging, ctx)
            });
            answer.get().await
        };
        found_by_any(join_all(shards.into_iter().map(ask)).await)
    }

    fn ask_all(
        &self,
        metadata: &Metadata,
        is_wanted: fn(&TransactionMetadata) -> bool,
    ) -> Vec<PendingReply<Vec<TransactionListing>, TransactionError>> {
        let list = move |coordinator: &mut TransactionCoordinator, ctx: &mut Context| {
            let wanted = coordinator.statuses().filter(|(_, status)| is_wanted(status));
            let listed = wanted.map(|(id, status)| TransactionListing {
                id: id.clone(),
                producer: status.producer.id,
                phase: status.phase,
                age_ms: status.is_in_progress().then(|| (ctx.wall_ms - status.opened_ms).max(0)),
            });
            Ok(listed.collect())
        };
        self.0.shards(metadata).map(|shard| shard.ask(list)).collect()
    }
}

/// True if any shard knows the producer. False only if every shard replied that it does not.
fn found_by_any(outcomes: Vec<Outcome<bool>>) -> Outcome<bool> {
    if outcomes.contains(&Ok(true)) {
        return Ok(true);
    }
    outcomes.into_iter().find(Result::is_err).unwrap_or(Ok(false))
}

pub(crate) fn check_id(id: &str) -> Outcome<()> {
    if !(1..=NAME_BYTES_MAX).contains(&id.len()) {
        return Err(TransactionError::InvalidId);
    }
    Ok(())
}

/// A handle to one transactional id, which need not exist yet. See [`TransactionCoordinator`] for
/// what each call does.
///
/// The shard confirms its leadership before it replies to a producer. A coordinator that was
/// deposed without knowing it could take a new commit for the retry of an old one, or fence the
/// wrong epoch.
pub(crate) struct TransactionalId {
    id: Name,
    shard: ShardHandle<TransactionShard>,
}

impl TransactionalId {
    pub(crate) async fn init_producer(self, takeover: InitProducerRequest) -> Outcome<Producer> {
        self.ask(move |coordinator, id, ctx| coordinator.init_producer(id, takeover, ctx)).await
    }

    pub(crate) async fn add(
        self,
        caller: Producer,
        partitions: BTreeSet<PartitionId>,
    ) -> Outcome<()> {
        self.ask(move |coordinator, id, ctx| coordinator.add(id, caller, partitions, ctx)).await
    }

    pub(crate) async fn end(self, caller: Producer, decision: Decision) -> Outcome<()> {
        let answer = self.shard.send(move |coordinator, reply, ctx| {
            ctx.log.confirm_leadership();
            coordinator.end(&self.id, caller, decision, reply, ctx);
        });
        answer.get().await
    }

    pub(crate) async fn describe(self) -> Outcome<TransactionMetadata> {
        self.shard.ask(move |coordinator, _| coordinator.describe(&self.id)).get().await
    }

    async fn verify_partitions(
        self,
        caller: Producer,
        partitions: Vec<PartitionId>,
    ) -> Outcome<VerifiedPartitions> {
        let answer = self.shard.ask(move |coordinator, ctx| {
            let (asked, outcome) =
                (partitions.len(), coordinator.verify_partitions(&self.id, caller, partitions));
            // A stale success is harmless, because the partition checks the transaction's number.
            // Only a rejection needs proof of leadership.
            if !outcome.as_ref().is_ok_and(|(_, included)| included.len() == asked) {
                ctx.log.confirm_leadership();
            }
            outcome
        });
        answer.get().await
    }

    async fn ask<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut TransactionCoordinator, &Name, &mut Context) -> Outcome<T>
        + Send
        + 'static,
    ) -> Outcome<T> {
        let answer = self.shard.ask(move |coordinator, ctx| {
            ctx.log.confirm_leadership();
            work(coordinator, &self.id, ctx)
        });
        answer.get().await
    }
}
