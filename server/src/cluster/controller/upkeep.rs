//! What the active controller keeps in order by itself: the rules of election, the replicas of
//! internal topics as the cluster grows, and preferred leaders.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use super::Controller;
use crate::cluster::metadata::{Command, Metadata, Topic};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Controller {
    pub(super) async fn keep_up(&self) {
        futures::join!(self.follow_settings(), self.rebalance_leaders());
    }

    async fn follow_settings(&self) {
        let (mut snapshots, rules) =
            (self.quorum.snapshots(), self.settings.cluster.election_rules);
        loop {
            let metadata = snapshots.borrow_and_update().clone();
            let internal = metadata.topics().filter(|topic| topic.is_internal());
            let mut commands: Vec<_> =
                internal.filter_map(|it| self.widen(&metadata, it)).collect();
            commands.extend(
                (metadata.election_rules() != rules).then_some(Command::SetElectionRules(rules)),
            );
            if commands.is_empty() {
                let _ = snapshots.changed().await;
            } else if self.propose(commands).await.iter().any(Result::is_err) {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Gives an internal topic the replicas that there were too few brokers for.
    fn widen(&self, metadata: &Metadata, topic: &Topic) -> Option<Command> {
        let brokers = metadata.brokers();
        let active = brokers.iter().filter(|&(node, _)| brokers.is_active(node)).count();
        let factor = self.settings.internal_factor(&topic.name).min(active);
        let narrow = (0..).zip(&topic.partitions);
        let narrow =
            narrow.filter(|(_, it)| it.reassignment.is_none() && it.replicas.len() < factor);
        let targets = narrow.filter_map(|(index, partition)| {
            let mut target = brokers.place(index as usize, factor, &partition.replicas).ok()?;
            // Or the first broker would go on leading them all.
            target.rotate_left(index as usize % factor);
            target.iter().all(|&node| brokers.get(node).is_some()).then_some((index, Some(target)))
        });
        let targets: BTreeMap<_, _> = targets.collect();
        (!targets.is_empty()).then_some(Command::Reassign(topic.id, targets))
    }

    async fn rebalance_leaders(&self) {
        let Some(interval) = self.settings.cluster.rebalance_interval else { return };
        loop {
            sleep(interval).await;
            let metadata = self.metadata();
            let displaced = metadata.partitions().filter(|(_, partition)| {
                partition.displaced().is_some_and(|it| partition.in_sync.contains(&it))
            });
            let displaced: Vec<_> = displaced.map(|(id, _)| id).collect();
            if !displaced.is_empty() {
                tracing::info!(
                    "handing {} partition(s) back to their preferred leaders",
                    displaced.len()
                );
                // The next turn tries again.
                let _ = self.propose_one(Command::PreferLeaders(displaced)).await;
            }
        }
    }
}
