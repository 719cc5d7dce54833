//! The active controller's background work: it publishes its election rules, adds replicas to
//! internal topics as the cluster grows, and moves leadership back to the preferred leaders.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use super::state::Controller;
use crate::cluster::metadata::{Command, Metadata, Topic};
use crate::config::INTERNAL_TOPICS;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Controller {
    pub(super) async fn maintain(&self) {
        futures::join!(self.follow_settings(), self.rebalance_leaders());
    }

    async fn follow_settings(&self) {
        let (mut snapshots, rules) =
            (self.quorum.snapshots(), self.settings.cluster.election_rules);
        loop {
            let metadata = snapshots.borrow_and_update().clone();
            let internal = INTERNAL_TOPICS.iter().filter_map(|name| metadata.topic(name));
            let mut commands: Vec<_> =
                internal.filter_map(|it| self.add_missing_replicas(&metadata, it)).collect();
            if metadata.election_rules() != rules {
                commands.push(Command::SetElectionRules(rules));
            }
            if commands.is_empty() {
                let _ = snapshots.changed().await;
            } else if self.propose(commands).await.iter().any(Result::is_err) {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// An internal topic that was created with too few brokers gets its configured replication
    /// factor as brokers join.
    fn add_missing_replicas(&self, metadata: &Metadata, topic: &Topic) -> Option<Command> {
        let brokers = metadata.brokers();
        let active = brokers.iter().filter(|&(node, _)| brokers.is_active(node)).count();
        let factor = self.settings.internal_factor(&topic.name).min(active);
        let short = (0..).zip(&topic.partitions);
        let short = short.filter(|(_, it)| it.reassignment.is_none() && it.replicas.len() < factor);
        let targets = short.filter_map(|(index, partition)| {
            let mut target = brokers.place(index as usize, factor, &partition.replicas).ok()?;
            // Otherwise the first broker would stay the preferred leader of every partition.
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
            let displaced = metadata.displaced().filter(|(_, partition)| {
                partition.displaced().is_some_and(|it| partition.in_sync.contains(&it))
            });
            let displaced: Vec<_> = displaced.map(|(id, _)| id).collect();
            if !displaced.is_empty() {
                tracing::info!(
                    "handing {} partition(s) back to their preferred leaders",
                    displaced.len()
                );
                // After a failure, the next interval tries again.
                let _ = self.propose_one(Command::PreferLeaders(displaced)).await;
            }
        }
    }
}
