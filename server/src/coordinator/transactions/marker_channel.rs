//! Carries messages between a transaction's coordinator and its partitions' leaders, on this node
//! or another. Markers go from the coordinator to the partitions. Verifications (KIP-890) go the
//! other way, and ask whether a write belongs to an open transaction.
//!
//! Either message may arrive late or twice. The partition detects that by the transaction's number.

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
    HangingTransaction, Outcome, Producer, TransactionError, Transactions, VerifiedPartitions,
    check_id, found_by_any,
};
use crate::cluster::metadata::NodeId;
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::config::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::groups::Groups;
use crate::coordinator::runtime::{self, Name};
use crate::replica::{Acks, Append, Core, Router, SentShare};

const CALL_WAIT_MAX: Duration = Duration::from_secs(5);
const BACKOFF_MIN: Duration = Duration::from_millis(10);
const BACKOFF_MAX: Duration = Duration::from_millis(500);

/// Nodes exchange these by variant index, so add a new one at the end.
#[derive(Serialize, Deserialize)]
enum PeerRequest {
    /// Answered with the partitions that now hold the marker.
    WriteMarkers(Marker, Vec<PartitionId>),
    /// Answered with an `Outcome<VerifiedPartitions>`.
    VerifyPartitions(Name, Producer, Vec<PartitionId>),
    /// For these partitions of `__transaction_state`, from feature level 2 on. Answered with an
    /// `Outcome<bool>`.
    ForceEnd(HangingTransaction, Vec<PartitionId>),
}

/// Each core has its own.
pub(crate) struct MarkerChannel {
    router: Router,
    groups: Groups,
    transactions: Transactions,
}

impl MarkerChannel {
    pub(crate) fn new(router: Router, groups: Groups, transactions: Transactions) -> Rc<Self> {
        Rc::new(Self { router, groups, transactions })
    }

    pub(super) fn core(&self) -> &Rc<Core> {
        self.router.local()
    }

    /// Asks the id's coordinator which of `partitions` the producer's open transaction includes.
    pub(crate) async fn verify_partitions(
        &self,
        id: &str,
        caller: Producer,
        partitions: Vec<PartitionId>,
    ) -> Outcome<VerifiedPartitions> {
        check_id(id)?;
        let leader = runtime::leader_of(&self.core().metadata(), TRANSACTIONS_TOPIC, id);
        let answer = match leader.ok_or(TransactionError::Unavailable)? {
            node if node == self.core().node => {
                timeout(CALL_WAIT_MAX, self.verify_locally(id, caller, partitions)).await.ok()
            }
            node => {
                self.call(node, &PeerRequest::VerifyPartitions(id.into(), caller, partitions)).await
            }
        };
        answer.unwrap_or(Err(TransactionError::Unavailable))
    }

    /// Asks the producer's coordinator to end a hanging transaction. The transactional id is
    /// unknown, so every shard is asked. If none knows the producer, the transaction can never
    /// commit, and this node sends the abort marker itself.
    pub(crate) async fn force_end(&self, hanging: HangingTransaction) -> Outcome<()> {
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
            let answer = self.call(node, &PeerRequest::ForceEnd(hanging, shards)).await;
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

    /// Retries until each of the partitions has the marker on all in-sync replicas, or is deleted.
    pub(super) async fn deliver(&self, marker: Marker, mut partitions: BTreeSet<PartitionId>) {
        let mut backoff = BACKOFF_MIN;
        loop {
            // A partition that is missing here was deleted: this node's metadata is at least as new
            // as the metadata with which any earlier coordinator added the partition.
            let metadata = self.core().metadata();
            partitions.retain(|&partition| metadata.partition(partition).is_some());
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            for &partition in &partitions {
                if let Some(leader) = metadata.partition(partition).and_then(|state| state.leader) {
                    by_leader.entry(leader).or_default().push(partition);
                }
            }
            let calls = by_leader.into_iter().map(async |(node, led)| {
                if node == self.core().node {
                    timeout(CALL_WAIT_MAX, self.write_markers_locally(marker, led)).await.ok()
                } else {
                    self.call(node, &PeerRequest::WriteMarkers(marker, led)).await
                }
            });
            for written in join_all(calls).await.into_iter().flatten().flatten() {
                partitions.remove(&written);
            }
            if partitions.is_empty() {
                return;
            }
            sleep(backoff).await;
            backoff = BACKOFF_MAX.min(2 * backoff);
        }
    }

    /// Handles a request from another node's marker channel.
    pub(crate) async fn answer(&self, request: Message) -> Result<Message, Unreachable> {
        Ok(match request.decode()? {
            PeerRequest::WriteMarkers(marker, partitions) => {
                Message::encode(&self.write_markers_locally(marker, partitions).await)
            }
            PeerRequest::VerifyPartitions(id, caller, partitions) => {
                Message::encode(&self.verify_locally(&id, caller, partitions).await)
            }
            PeerRequest::ForceEnd(hanging, shards) => {
                let metadata = self.core().metadata();
                Message::encode(&self.transactions.force_end(&metadata, shards, hanging).await)
            }
        })
    }

    async fn call<T: DeserializeOwned>(&self, node: NodeId, call: &PeerRequest) -> Option<T> {
        let answer =
            self.core().call(node, Service::Transactions, Message::encode(call), CALL_WAIT_MAX);
        answer.await.ok()?.decode().ok()
    }

    async fn verify_locally(
        &self,
        id: &str,
        caller: Producer,
        partitions: Vec<PartitionId>,
    ) -> Outcome<VerifiedPartitions> {
        self.transactions
            .id(&self.core().metadata(), id)?
            .verify_partitions(caller, partitions)
            .await
    }

    /// Returns the partitions that now have the marker. For `__consumer_offsets`, the group
    /// coordinator writes it, so that the marker is applied in log order with the commits.
    async fn write_markers_locally(
        &self,
        marker: Marker,
        partitions: Vec<PartitionId>,
    ) -> Vec<PartitionId> {
        let (metadata, batch) = (self.core().metadata(), marker.batch(self.core().wall_ms()));
        let offsets_topic = metadata.topic(OFFSETS_TOPIC).map(|topic| topic.id);
        let (mut shares, mut answers, mut written) = (self.router.shares(), Vec::new(), Vec::new());
        for partition in partitions {
            if Some(partition.topic()) == offsets_topic {
                answers.push((partition, self.groups.write_marker(&metadata, partition, marker)));
            } else {
                shares.push(partition, 0, Append { partition, batch: batch.clone() });
            }
        }
        let sent = self.router.scatter(shares, |core, appends, reply| {
            core.replicas().append(appends, Acks::ALL, reply)
        });
        for SentShare { answer, .. } in sent {
            let stored = answer.await.unwrap_or_default().outcomes.into_iter().flatten();
            written.extend(stored.map(|stored| stored.partition));
        }
        for (partition, answer) in answers {
            if answer.get().await.is_ok() {
                written.push(partition);
            }
        }
        written
    }
}
