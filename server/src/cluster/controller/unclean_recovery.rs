//! Unclean recovery (KIP-966): elects a leader by comparing logs, for a partition of which no
//! running replica is known to be complete.
//!
//! This module asks the replicas and proposes the winners. `log_comparison` picks them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flushline_records::{LeaderEpoch, PartitionId};
use futures::future::join_all;
use tokio::time::sleep;

use super::log_comparison::{Comparison, LogEnd, Verdict};
use super::messages::{Call, Reply};
use super::state::Controller;
use crate::api_error::ApiError;
use crate::cluster::metadata::{Candidate, Command, Metadata, NodeId};
use crate::config::ListenerRole;

const ANSWER_WAIT_MAX: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Longer than the elections that follow a restart.
const WARNING_DELAY: Duration = Duration::from_secs(5);

pub(super) struct RecoveryRequest {
    pub(super) id: PartitionId,
    /// Whether to elect even if a replica that did not answer may have more records.
    pub(super) may_be_unclean: bool,
}

impl Controller {
    pub(super) async fn recover_leaderless_partitions(&self) {
        let (mut snapshots, mut was_tried) = (self.quorum.snapshots(), false);
        loop {
            let due = due(&snapshots.borrow_and_update());
            if due.is_empty() {
                was_tried = false;
                let _ = snapshots.changed().await;
            } else if was_tried {
                was_tried = false;
                sleep(RETRY_PAUSE).await;
            } else {
                was_tried = true;
                // A partition that still has no leader afterwards is due again.
                let _ = self.elect_by_comparison(due).await;
            }
        }
    }

    /// Tells the operator which brokers the partitions without a leader wait for.
    pub(super) async fn warn_of_awaited_brokers(&self) {
        let (mut snapshots, mut named) = (self.quorum.snapshots(), BTreeSet::new());
        loop {
            sleep(WARNING_DELAY).await;
            let awaited = awaited_brokers(&snapshots.borrow_and_update());
            if !awaited.is_subset(&named) {
                tracing::warn!(
                    "partitions have no leader, and wait for broker(s) {awaited:?}, which may have \
                     records that the others lack; start them, or give up one that is gone for \
                     good with `flushline cluster unregister --id N`"
                );
            }
            named = awaited;
            let _ = snapshots.changed().await;
        }
    }

    pub(super) async fn elect_by_comparison(
        &self,
        wanted: Vec<RecoveryRequest>,
    ) -> Result<(), ApiError> {
        let metadata = self.metadata();
        let leaderless = wanted.into_iter().filter_map(|RecoveryRequest { id, may_be_unclean }| {
            Some((id, metadata.partition(id).filter(|it| it.leader.is_none())?, may_be_unclean))
        });
        let leaderless: Vec<_> = leaderless.collect();
        let mut questions = BTreeMap::<NodeId, Vec<_>>::new();
        for (id, partition, _) in &leaderless {
            for &node in partition.replicas.iter().filter(|&&it| metadata.brokers().is_active(it)) {
                questions.entry(node).or_default().push((*id, partition.leader_epoch));
            }
        }
        let answers = questions
            .into_iter()
            .map(|(node, wanted)| self.fetch_log_ends(&metadata, node, wanted));
        let answers = join_all(answers).await.into_iter().flatten();
        let logs: BTreeMap<_, _> =
            answers.map(|(node, log)| ((log.partition, node), log)).collect();

        let (mut complete, mut lossy) = (Vec::new(), Vec::new());
        for (id, partition, may_be_unclean) in leaderless {
            let decide = |it: Comparison| it.decide(|node| logs.get(&(id, node)));
            let Some((node, log, verdict)) = comparison_of(&metadata, id).and_then(decide) else {
                continue;
            };
            let candidate = Candidate {
                partition: id,
                leader_epoch: partition.leader_epoch,
                node,
                broker_epoch: log.broker_epoch,
                end: log.end,
                is_unclean: verdict == Verdict::Unclean,
            };
            match verdict {
                Verdict::Complete => complete.push((candidate, false)),
                Verdict::Torn => complete.push((candidate, true)),
                Verdict::Unclean if !may_be_unclean => {}
                Verdict::BestRemaining | Verdict::Unclean => lossy.push(candidate),
            }
        }
        if let unclean @ 1.. = lossy.iter().filter(|it| it.is_unclean).count() {
            tracing::warn!(
                "electing replicas that were not in sync for {unclean} partition(s); acknowledged \
                 records may be lost"
            );
        }
        if !complete.is_empty() {
            self.propose_one(Command::ElectComplete(complete)).await?;
        }
        if !lossy.is_empty() {
            self.propose_one(Command::ElectDespiteLoss(lossy)).await?;
        }
        Ok(())
    }

    async fn fetch_log_ends(
        &self,
        metadata: &Metadata,
        node: NodeId,
        wanted: Vec<(PartitionId, LeaderEpoch)>,
    ) -> Vec<(NodeId, LogEnd)> {
        let Some(broker) = metadata.brokers().get(node) else { return Vec::new() };
        let address = &broker.registration.peer_address;
        let call =
            if metadata.level() >= 2 { Call::LogRanges(wanted) } else { Call::LogEnds(wanted) };
        let reply = if node == self.settings.node_id {
            Ok(self.serve(call).await)
        } else {
            self.call(ListenerRole::Broker, address, &call, ANSWER_WAIT_MAX).await
        };
        let logs = match reply {
            Ok(Reply::LogEnds(logs)) => logs,
            Ok(Reply::LogRanges(logs)) => {
                logs.into_iter().map(|(start, log)| LogEnd { start, ..log }).collect()
            }
            _ => return Vec::new(),
        };
        logs.into_iter()
            .filter(|log| log.broker_epoch == broker.epoch)
            .map(|log| (node, log))
            .collect()
    }
}

/// Whether the partition has no leader, and enough of its replicas run to compare their logs.
pub(crate) fn awaits_comparison(metadata: &Metadata, id: PartitionId) -> bool {
    comparison_of(metadata, id).is_some_and(|it| it.may_elect_cleanly())
}

/// The stopped brokers that leaderless partitions wait for, counting only partitions with a running
/// replica. Those are the stopped replicas that a partition relies on or, if it relies on none of
/// them, all of its stopped replicas.
fn awaited_brokers(metadata: &Metadata) -> BTreeSet<NodeId> {
    let (mut awaited, brokers) = (BTreeSet::new(), metadata.brokers());
    for (_, partition) in metadata.leaderless() {
        let (running, mut stopped): (Vec<NodeId>, Vec<_>) =
            partition.replicas.iter().partition(|&&node| brokers.is_active(node));
        if stopped.iter().any(|&node| partition.relies_on(node)) {
            stopped.retain(|&node| partition.relies_on(node));
        }
        if !running.is_empty() {
            awaited.extend(stopped.into_iter().filter(|&node| brokers.get(node).is_some()));
        }
    }
    awaited
}

fn comparison_of(metadata: &Metadata, id: PartitionId) -> Option<Comparison<'_>> {
    let partition = metadata.partition(id).filter(|it| it.leader.is_none())?;
    Some(Comparison { partition, brokers: metadata.brokers() })
}

/// The partitions for which a comparison could elect a leader.
pub(super) fn due(metadata: &Metadata) -> Vec<RecoveryRequest> {
    let (mut due, brokers) = (Vec::new(), metadata.brokers());
    for (id, partition) in metadata.leaderless() {
        let topic = metadata.topic_by_id(id.topic());
        let may_be_unclean = topic.is_some_and(|it| metadata.election_rules_of(it).may_be_unclean);
        let has_candidate = || partition.replicas.iter().any(|&node| brokers.is_active(node));
        if awaits_comparison(metadata, id) || may_be_unclean && has_candidate() {
            due.push(RecoveryRequest { id, may_be_unclean });
        }
    }
    due
}
