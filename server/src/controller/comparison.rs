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
            let may_win = |(node, log): &(_, &LogEnd)| {
                is_unclean || !log.is_repaired || partition.doubtful.contains(node)
            };
            let logs = partition.replicas.iter().rev().filter_map(log);
            let (node, best) = fullest(logs.filter(may_win))?;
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

/// Of equals, the last. A log without records has no epoch. All before its end was committed and
/// deleted, so it wins only if the best of the others does not reach that far.
fn fullest<'a>(logs: impl Iterator<Item = (NodeId, &'a LogEnd)>) -> Option<(NodeId, &'a LogEnd)> {
    let (empty, filled): (Vec<_>, Vec<_>) = logs.partition(|(_, log)| log.last_epoch.is_none());
    let best = filled.into_iter().max_by_key(|(_, log)| (log.last_epoch, log.end));
    empty.into_iter().chain(best).max_by_key(|(_, log)| log.end)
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

#[cfg(test)]
mod tests {
    use flushline_engine::TopicId;

    use super::*;

    /// The place of the winner among logs that have these last epochs and ends.
    fn winner<const N: usize>(logs: [(Option<i32>, i64); N]) -> NodeId {
        let logs = logs.map(|(epoch, end)| LogEnd {
            partition: PartitionId::new(TopicId::new(uuid::Uuid::nil()), 0),
            broker_epoch: BrokerEpoch::default(),
            last_epoch: epoch.map(LeaderEpoch::new),
            end: Offset::new(end),
            is_repaired: false,
        });
        fullest((0..).zip(&logs)).unwrap().0
    }

    #[test]
    fn later_epoch_beats_a_longer_stale_tail_beside_an_empty_log_too() {
        assert_eq!(winner([(Some(0), 100), (Some(1), 80)]), 1);
        assert_eq!(winner([(Some(0), 100), (Some(1), 80), (None, 0)]), 1);
    }

    #[test]
    fn emptied_log_wins_only_if_it_ends_later_than_the_best() {
        assert_eq!(winner([(Some(0), 100), (Some(1), 80), (None, 90)]), 2);
        assert_eq!(winner([(Some(1), 80), (None, 80)]), 0);
        assert_eq!(winner([(None, 7), (None, 3)]), 0);
    }
}
