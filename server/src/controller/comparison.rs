//! Elects by comparing logs, for partitions of which no running replica is known to be complete.
//!
//! The log with the highest epoch and offset has all that any of the others has of the committed
//! records. That is the best there is once every last member of the in-sync set has been heard;
//! any sooner, the election is unclean.

use std::collections::BTreeMap;
use std::time::Duration;

use flushline_engine::{LeaderEpoch, Offset, PartitionId};
use futures::future::{LocalBoxFuture, join_all};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Controller;
use super::calls::{Call, Reply};
use crate::metadata::{BrokerEpoch, Candidate, Command, Metadata, NodeId};
use crate::peers::Door;
use crate::refusal::Refusal;

const ANSWER_WAIT_MAX: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Looks at this node's logs of partitions that have no leader in the given epochs.
pub(crate) type OwnLogs =
    Box<dyn Fn(Vec<(PartitionId, LeaderEpoch)>) -> LocalBoxFuture<'static, Vec<LogEnd>>>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LogEnd {
    pub(crate) partition: PartitionId,
    pub(crate) broker_epoch: BrokerEpoch,
    /// That of its last record.
    pub(crate) last_epoch: Option<LeaderEpoch>,
    pub(crate) end: Offset,
    /// It may have holes, however far it reaches.
    pub(crate) is_repaired: bool,
}

impl Controller {
    pub(super) async fn compare_logs(&self) {
        let (mut snapshots, mut was_tried) = (self.quorum.snapshots(), false);
        loop {
            let due = due(&snapshots.borrow_and_update());
            if due.is_empty() {
                was_tried = false;
                let _ = snapshots.changed().await;
            } else if std::mem::replace(&mut was_tried, true) {
                was_tried = false;
                sleep(RETRY_PAUSE).await;
            } else {
                // What is still without a leader is due again.
                let _ = self.elect_by_logs(due).await;
            }
        }
    }

    /// Each partition comes with whether its election may be unclean.
    pub(super) async fn elect_by_logs(
        &self,
        wanted: Vec<(PartitionId, bool)>,
    ) -> Result<(), Refusal> {
        let metadata = self.metadata();
        let leaderless = wanted.into_iter().filter_map(|(id, may_be_unclean)| {
            Some((id, metadata.partition(id).filter(|it| it.leader.is_none())?, may_be_unclean))
        });
        let leaderless: Vec<_> = leaderless.collect();
        let mut questions = BTreeMap::<NodeId, Vec<_>>::new();
        for (id, partition, _) in &leaderless {
            for &node in partition.replicas.iter().filter(|&&it| metadata.brokers().is_active(it)) {
                questions.entry(node).or_default().push((*id, partition.leader_epoch));
            }
        }
        let answers = questions.into_iter().map(|(node, wanted)| self.ask(&metadata, node, wanted));
        let answers = join_all(answers).await.into_iter().flatten();
        let logs: BTreeMap<_, _> =
            answers.map(|(node, log)| ((log.partition, node), log)).collect();

        let candidates = leaderless.into_iter().filter_map(|(id, partition, may_be_unclean)| {
            let log = |node: &NodeId| Some((*node, logs.get(&(id, *node))?));
            let is_unclean = !partition.awaits_comparison(metadata.brokers())
                || partition.doubtful.iter().any(|node| log(node).is_none());
            // A log that retention has emptied has no epoch, and ranks by its end alone.
            let has_epochs =
                partition.replicas.iter().filter_map(log).all(|(_, it)| it.last_epoch.is_some());
            let rank = |(_, log): &(_, &LogEnd)| (log.last_epoch.filter(|_| has_epochs), log.end);
            let may_win = |(node, log): &(_, &LogEnd)| {
                is_unclean || !log.is_repaired || partition.doubtful.contains(node)
            };
            let logs = partition.replicas.iter().rev().filter_map(log);
            let (node, best) = logs.filter(may_win).max_by_key(rank)?;
            let (leader_epoch, broker_epoch, end) =
                (partition.leader_epoch, best.broker_epoch, best.end);
            let candidate =
                Candidate { partition: id, leader_epoch, node, broker_epoch, end, is_unclean };
            (may_be_unclean || !is_unclean).then_some(candidate)
        });
        let candidates: Vec<_> = candidates.collect();
        if let unclean @ 1.. = candidates.iter().filter(|it| it.is_unclean).count() {
            tracing::warn!(
                "electing replicas that were not in sync for {unclean} partition(s); acknowledged \
                 records may be lost"
            );
        }
        if !candidates.is_empty() {
            self.propose_one(Command::Elect(candidates)).await?;
        }
        Ok(())
    }

    async fn ask(
        &self,
        metadata: &Metadata,
        node: NodeId,
        wanted: Vec<(PartitionId, LeaderEpoch)>,
    ) -> Vec<(NodeId, LogEnd)> {
        let Some(broker) = metadata.brokers().get(node) else { return Vec::new() };
        let (call, address) = (Call::LogEnds(wanted), &broker.registration.peer_address);
        let reply = match node == self.settings.node_id {
            true => Ok(self.serve(call).await),
            false => self.call(Door::Broker, address, &call, ANSWER_WAIT_MAX).await,
        };
        let Ok(Reply::LogEnds(logs)) = reply else { return Vec::new() };
        logs.into_iter()
            .filter(|log| log.broker_epoch == broker.epoch)
            .map(|log| (node, log))
            .collect()
    }
}

fn due(metadata: &Metadata) -> Vec<(PartitionId, bool)> {
    let (mut due, brokers) = (Vec::new(), metadata.brokers());
    for topic in metadata.topics() {
        let may_be_unclean = metadata.election_rules_of(topic).may_be_unclean;
        for (id, partition) in topic.partition_ids().zip(&topic.partitions) {
            let has_candidate = || partition.replicas.iter().any(|&node| brokers.is_active(node));
            if partition.awaits_comparison(brokers)
                || may_be_unclean && partition.leader.is_none() && has_candidate()
            {
                due.push((id, may_be_unclean));
            }
        }
    }
    due
}
