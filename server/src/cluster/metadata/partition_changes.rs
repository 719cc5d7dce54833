//! Applies the commands about particular partitions: ISR changes, leaders' reports and elections.
//!
//! A report or an election names the partition version or leader epoch that it was planned at. If
//! the partition has changed since, that item is ignored.

use std::collections::BTreeMap;

use flushline_records::{LeaderEpoch, PartitionId};

use super::brokers::Brokers;
use super::command::{Candidate, InSyncChange};
use super::ids::NodeId;
use super::image::Metadata;
use super::partition::{Committed, Eligibility, Partition};
use crate::rules::Rule;

impl Candidate {
    /// Whether neither the partition nor the broker has changed since the logs were compared.
    fn is_current(&self, partition: &Partition, brokers: &Brokers) -> bool {
        (partition.leader, partition.leader_epoch) == (None, self.leader_epoch)
            && partition.replicas.contains(&self.node)
            && brokers.active_epoch(self.node) == Some(self.broker_epoch)
    }
}

impl Metadata {
    pub(super) fn change_in_sync(&mut self, changes: Vec<InSyncChange>) {
        let changes = changes.into_iter().map(|change| (change.partition, change));
        self.change_each(changes.collect(), |partition, change, context| {
            let brokers = context.brokers;
            let Some(leader) = partition.leader.filter(|_| partition.version == change.version)
            else {
                return;
            };
            let joining = change.joining.iter();
            let joining =
                joining.filter(|(node, epoch)| brokers.active_epoch(*node) == Some(*epoch));
            let mut members = partition.in_sync.clone();
            members.retain(|node| *node == leader || !change.lagging.contains(node));
            members.extend(joining.map(|(node, _)| node));
            partition.set_in_sync(&members);
            // A leader that is left alone keeps the departed replicas until it has reported what
            // they hold, with `ContinueAlone`.
            if brokers.level() >= 2 && partition.in_sync.len() > 1 {
                partition.forget_departed(context.in_sync_min);
            }
            partition.version = partition.version.wrapping_add(1);

            let successor = partition.successor.filter(|next| members.contains(next));
            if change.hands_over && successor.is_some() {
                partition.begin_epoch(successor);
                if !brokers.is_active(leader) {
                    partition.demote(leader, Eligibility::Eligible);
                }
            }
        });
    }

    pub(super) fn record_committed(&mut self, records: Vec<(PartitionId, u32, Committed)>) {
        let records =
            records.into_iter().map(|(id, version, committed)| (id, (version, committed)));
        self.change_each(records.collect(), |partition, (version, committed), _| {
            if partition.version == version {
                partition.committed = Some(Box::new(committed));
            }
        });
    }

    pub(super) fn go_on_alone(&mut self, records: Vec<(PartitionId, u32, Committed)>) {
        let records = records
            .into_iter()
            .map(|(id, version, last_replicated)| (id, (version, last_replicated)));
        self.change_each(records.collect(), |partition, (version, last_replicated), context| {
            if partition.version == version {
                partition.last_replicated =
                    Rule::SharedRecords.holds().then(|| Box::new(last_replicated));
                partition.forget_departed(context.in_sync_min);
                partition.version = partition.version.wrapping_add(1);
            }
        });
    }

    pub(super) fn note_verified(&mut self, id: PartitionId, epoch: LeaderEpoch) {
        self.change_each([(id, ())].into(), |partition, (), _| {
            if let Some(moving) = partition.reassignment.as_mut() {
                moving.is_verified |= partition.leader_epoch == epoch;
            }
        });
    }

    /// An offline replica leaves the ISR if another replica can lead. The new leader epoch
    /// invalidates the progress that it has reported.
    pub(super) fn withdraw(&mut self, node: NodeId, partitions: Vec<(PartitionId, LeaderEpoch)>) {
        self.change_each(partitions.into_iter().collect(), |partition, epoch, context| {
            if partition.leader_epoch == epoch && partition.has_stand_in(node, context.brokers) {
                let eligibility = if context.brokers.level() < 2 {
                    Eligibility::None
                } else {
                    Eligibility::Crashed
                };
                partition.begin_epoch(partition.leader);
                partition.demote(node, eligibility);
            }
        });
    }

    pub(super) fn prefer_leaders(&mut self, partitions: Vec<PartitionId>) {
        self.change_each(
            partitions.into_iter().map(|id| (id, ())).collect(),
            |partition, (), context| {
                let preferred = partition.displaced().filter(|&it| context.brokers.may_lead(it));
                partition.successor = preferred.or(partition.successor);
            },
        );
    }

    pub(super) fn elect_despite_loss(&mut self, candidates: Vec<Candidate>) {
        let candidates: BTreeMap<_, _> =
            candidates.into_iter().map(|it| (it.partition, it)).collect();
        let mut unclean = 0;
        self.change_each(candidates, |partition, candidate, context| {
            if candidate.is_current(partition, context.brokers) {
                partition.elect_despite_loss(candidate.node, candidate.end);
                unclean += u64::from(candidate.is_unclean);
            }
        });
        self.elections.unclean += unclean;
    }

    pub(super) fn elect_complete(&mut self, candidates: Vec<(Candidate, bool)>) {
        let candidates = candidates.into_iter().map(|it| (it.0.partition, it)).collect();
        self.change_each(candidates, |partition, (candidate, is_torn), context| {
            if candidate.is_current(partition, context.brokers) {
                partition.elect_complete(candidate.node, is_torn.then_some(candidate.end));
            }
        });
    }
}
