//! Carries word between a transaction's coordinator and its partitions' leaders, on this node or
//! another: markers one way, and the question whether a write is in a transaction the other.
//!
//! Either may arrive late or twice. The partition tells by the transaction's number.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use flushline_records::PartitionId;
use flushline_records::batch::{Decision, Marker, Transaction};
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{
    Hanging, Outcome, Producer, TransactionError, Transactions, Vouched, check_id, found_by_any,
};
use crate::cluster::metadata::NodeId;
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::config::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::groups::Groups;
use crate::coordinator::runtime::{self, Name};
use crate::replica::manager::{Append, Core, Cores, Sent};
use crate::replica::partition::Acks;

const CALL_WAIT_MAX: Duration = Duration::from_secs(5);
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// The order of these variants is part of what nodes say to each other.
#[derive(Serialize, Deserialize)]
enum Call {
    /// Answered with the partitions that now hold the marker.
    Mark(Marker, Vec<PartitionId>),
    /// Answered with an `Outcome<Vouched>`.
    Vouch(Name, Producer, Vec<PartitionId>),
    /// For these partitions of `__transaction_state`, from feature level 2 on. Answered with an
    /// `Outcome<bool>`.
    ForceEnd(Hanging, Vec<PartitionId>),
}

/// One core's.
pub(crate) struct MarkerChannel {
    cores: Cores,
    groups: Groups,
    transactions: Transactions,
}

impl MarkerChannel {
    pub(crate) fn new(cores: Cores, groups: Groups, transactions: Transactions) -> Rc<Self> {
        Rc::new(Self { cores, groups, transactions })
    }

    pub(super) fn core(&self) -> &Rc<Core> {
        self.cores.local()
    }

    /// Asks the id's coordinator which of `partitions` the producer's open transaction includes.
    pub(crate) async fn vouch(
        &self,
        id: &str,
        caller: Producer,
        partitions: Vec<PartitionId>,
    ) -> Outcome<Vouched> {
        check_id(id)?;
        let leader = runtime::leader_of(&self.core().metadata(), TRANSACTIONS_TOPIC, id);
        let answer = match leader.ok_or(TransactionError::Unavailable)? {
            node if node == self.core().node => {
                timeout(CALL_WAIT_MAX, self.vouch_here(id, caller, partitions)).await.ok()
            }
            node => self.call(node, &Call::Vouch(id.into(), caller, partitions)).await,
        };
        answer.unwrap_or(Err(TransactionError::Unavailable))
    }

    /// Has the producer's coordinator end the transaction. A producer that no coordinator has can
    /// never commit, so its transaction is aborted from here.
    pub(crate) async fn force_end(&self, hanging: Hanging) -> Outcome<()> {
        let metadata = self.core().metadata();
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for shard in metadata.topic(TRANSACTIONS_TOPIC).iter().flat_map(|it| it.partition_ids()) {
            let leader = metadata.partition(shard).and_then(|state| state.leader);
            by_leader.entry(leader).or_default().push(shard);
        }
        let calls = by_leader.into_iter().map(async |(leader, shards)| {
            let node = leader.ok_or(TransactionError::Unavailable)?;
            if node == self.core().node {
                return self.transactions.force_end(&metadata, shards, hanging).await;
            }
            let answer = self.call(node, &Call::ForceEnd(hanging, shards)).await;
            answer.unwrap_or(Err(TransactionError::Unavailable))
        });
        if !found_by_any(join_all(calls).await)? {
            let Producer { id, epoch } = hanging.producer;
            let transaction = Transaction::new(id, epoch.saturating_add(1), hanging.number_min());
            self.deliver(Marker::new(transaction, Decision::Abort), [hanging.partition].into())
                .await;
        }
        Ok(())
    }

    /// Returns once each of the partitions holds the marker on all in-sync replicas, or is deleted.
    pub(super) async fn deliver(&self, marker: Marker, mut partitions: BTreeSet<PartitionId>) {
        let mut pause = PAUSE_MIN;
        loop {
            // A coordinator's metadata is no older than that in which its predecessors found them.
            let metadata = self.core().metadata();
            partitions.retain(|&partition| metadata.partition(partition).is_some());
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            for &partition in &partitions {
                if let Some(leader) = metadata.partition(partition).and_then(|state| state.leader) {
                    by_leader.entry(leader).or_default().push(partition);
                }
            }
            let calls =
                by_leader.into_iter().map(async |(node, led)| match node == self.core().node {
                    true => timeout(CALL_WAIT_MAX, self.mark_here(marker, led)).await.ok(),
                    false => self.call(node, &Call::Mark(marker, led)).await,
                });
            for marked in join_all(calls).await.into_iter().flatten().flatten() {
                partitions.remove(&marked);
            }
            if partitions.is_empty() {
                return;
            }
            sleep(pause).await;
            pause = PAUSE_MAX.min(2 * pause);
        }
    }

    /// Answers another node's courier.
    pub(crate) async fn answer(&self, request: Message) -> Result<Message, Unreachable> {
        Ok(match request.decode()? {
            Call::Mark(marker, partitions) => {
                Message::encode(&self.mark_here(marker, partitions).await)
            }
            Call::Vouch(id, caller, partitions) => {
                Message::encode(&self.vouch_here(&id, caller, partitions).await)
            }
            Call::ForceEnd(hanging, shards) => {
                let metadata = self.core().metadata();
                Message::encode(&self.transactions.force_end(&metadata, shards, hanging).await)
            }
        })
    }

    async fn call<T: DeserializeOwned>(&self, node: NodeId, call: &Call) -> Option<T> {
        let answer =
            self.core().call(node, Service::Transactions, Message::encode(call), CALL_WAIT_MAX);
        answer.await.ok()?.decode().ok()
    }

    async fn vouch_here(
        &self,
        id: &str,
        caller: Producer,
        partitions: Vec<PartitionId>,
    ) -> Outcome<Vouched> {
        self.transactions.id(&self.core().metadata(), id)?.vouch(caller, partitions).await
    }

    /// The partitions that took the marker. Groups write theirs themselves, to act on it in turn.
    async fn mark_here(&self, marker: Marker, partitions: Vec<PartitionId>) -> Vec<PartitionId> {
        let (metadata, batch) = (self.core().metadata(), marker.batch(self.core().wall_ms()));
        let of_groups = metadata.topic(OFFSETS_TOPIC).map(|topic| topic.id);
        let (mut shares, mut answers, mut marked) = (self.cores.shares(), Vec::new(), Vec::new());
        for partition in partitions {
            if Some(partition.topic()) == of_groups {
                answers.push((partition, self.groups.mark(&metadata, partition, marker)));
            } else {
                shares.push(partition, 0, Append { partition, batch: batch.clone() });
            }
        }
        let sent = self
            .cores
            .scatter(shares, |core, appends, reply| core.append(appends, Acks::ALL, reply));
        for Sent { answer, .. } in sent {
            let stored = answer.await.unwrap_or_default().outcomes.into_iter().flatten();
            marked.extend(stored.map(|stored| stored.partition));
        }
        for (partition, answer) in answers {
            marked.extend(answer.get().await.map(|()| partition));
        }
        marked
    }
}
