//! What becomes of partitions when brokers come and go, and when leaders report on followers.
//!
//! Every node must apply a command alike, and so must a replay of stored commands. So the rules of
//! level 1 hold for as long as a broker of that level is registered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::partition::Trust;
use super::{
    Broker, BrokerEpoch, BrokerState, Brokers, Committed, DiskHealth, Metadata, NodeId, Partition,
    Registration, Rejection,
};
use crate::rules::Rule;

/// A lone survivor may not have heard of the last blocks of producer ids.
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;

/// A leader's proposal. Whatever comes of it, the partition has another version afterwards, so
/// the leader knows when no copy of it can apply any more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InSyncChange {
    pub(crate) partition: PartitionId,
    pub(crate) version: u32,
    /// Followers that have caught up, each with the run in which it did.
    pub(crate) joining: Vec<(NodeId, BrokerEpoch)>,
    pub(crate) lagging: Vec<NodeId>,
    /// The successor has all the leader's records.
    pub(crate) hands_over: bool,
}

/// The best of the logs that the controller compared, for a partition without a leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub(crate) partition: PartitionId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) node: NodeId,
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) end: Offset,
    /// Not every replica that may have more was heard.
    pub(crate) is_unclean: bool,
}

impl Candidate {
    /// Whether the log that was compared is still the same.
    fn stands(&self, partition: &Partition, brokers: &Brokers) -> bool {
        (partition.leader, partition.leader_epoch) == (None, self.leader_epoch)
            && partition.replicas.contains(&self.node)
            && brokers.active_epoch(self.node) == Some(self.broker_epoch)
    }
}

impl Metadata {
    /// A broker that restarts leaves every in-sync set, and so leads only in a new epoch.
    pub(super) fn register(
        &mut self,
        node: NodeId,
        registration: Registration,
        has_crashed: bool,
    ) -> Result<(), Rejection> {
        match self.brokers.get(node).map(|known| &known.registration) {
            Some(known) if known.directory != registration.directory => {
                return Err(Rejection::OtherDirectory(node));
            }
            Some(known) if known.run == registration.run => return Ok(()),
            _ => {}
        }
        self.last_broker_epoch.0 += 1;
        let (epoch, standing, disk) =
            (self.last_broker_epoch, BrokerState::Active, DiskHealth::Sound);
        let broker = Broker { registration, epoch, standing, disk };
        Arc::make_mut(&mut self.brokers).0.insert(node, broker);
        self.change_replicas_of(node, |partition, context| {
            let trust = match (context.brokers.level(), context.had_window) {
                _ if !has_crashed || !Rule::CompareAfterCrash.holds() => Trust::Eligible,
                (..=1, true) => Trust::Doubtful,
                (..=1, false) => Trust::Eligible,
                // There is no other log to compare it with.
                (_, false) if partition.replicas == [node] => Trust::Eligible,
                _ => Trust::Unproven,
            };
            partition.drop_member(node, trust);
        });
        Ok(())
    }

    pub(super) fn note_torn_tail(&mut self, node: NodeId) {
        self.change_replicas_of(node, |partition, _| partition.drop_member(node, Trust::Unproven));
    }

    pub(super) fn set_disk_health(&mut self, node: NodeId, epoch: BrokerEpoch, disk: DiskHealth) {
        let brokers = &mut Arc::make_mut(&mut self.brokers).0;
        let Some(broker) = brokers.get_mut(&node).filter(|it| it.epoch == epoch) else { return };
        broker.disk = disk;
        self.change_replicas_of(node, |_, _| {});
    }

    pub(super) fn set_standing(&mut self, node: NodeId, epoch: BrokerEpoch, standing: BrokerState) {
        let brokers = &mut Arc::make_mut(&mut self.brokers).0;
        let Some(broker) = brokers.get_mut(&node).filter(|it| it.epoch == epoch) else { return };
        use BrokerState::{Active, Fenced, Leaving};
        if matches!((broker.standing, standing), (Fenced, Leaving) | (Leaving, Active)) {
            return;
        }
        broker.standing = standing;
        self.change_replicas_of(node, |partition, _| match standing {
            Active => {}
            Leaving if partition.leader == Some(node) => {}
            Leaving | Fenced => partition.drop_member(node, Trust::Eligible),
        });
    }

    /// Its id stays among the replicas, for whichever node takes it next.
    pub(super) fn unregister(&mut self, node: NodeId) -> Result<(), Rejection> {
        match self.brokers.get(node).map(|broker| broker.standing) {
            None => return Err(Rejection::UnknownBroker(node)),
            Some(BrokerState::Fenced) => Arc::make_mut(&mut self.brokers).0.remove(&node),
            Some(_) => return Err(Rejection::BrokerIsRunning(node)),
        };
        self.change_replicas_of(node, |partition, _| partition.drop_member(node, Trust::None));
        self.forget_topics(node, &self.deleted.keys().copied().collect());
        Ok(())
    }

    /// Every other node is gone for good. The survivor becomes the only replica of what it has.
    pub(super) fn keep_only(&mut self, node: NodeId) {
        let others: Vec<_> = self.brokers.iter().filter(|(it, _)| *it != node).collect();
        let others: Vec<_> = others.into_iter().map(|(it, broker)| (it, broker.epoch)).collect();
        // Before anyone is fenced: that would hand the partition from one dead node to the next.
        self.change_replicas_of(node, |partition, _| {
            for other in partition.replicas.clone().into_iter().filter(|&other| other != node) {
                partition.drop_member(other, Trust::None);
            }
            (partition.replicas, partition.reassignment) = (vec![node], None);
        });
        for (other, epoch) in others {
            self.set_standing(other, epoch, BrokerState::Fenced);
            let _ = self.unregister(other);
            self.next_producer_id += PRODUCER_IDS_SKIPPED;
        }
    }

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
            // A leader that is left alone first says what the others hold.
            if brokers.level() >= 2 && partition.in_sync.len() > 1 {
                partition.forget_departed(context.in_sync_min);
            }
            partition.version = partition.version.wrapping_add(1);

            let successor = partition.successor.filter(|next| members.contains(next));
            if change.hands_over && successor.is_some() {
                partition.begin_epoch(successor);
                if !brokers.is_active(leader) {
                    partition.drop_member(leader, Trust::Eligible);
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
        let records = records.into_iter().map(|(id, version, shared)| (id, (version, shared)));
        self.change_each(records.collect(), |partition, (version, shared), context| {
            if partition.version == version {
                partition.shared = Rule::SharedRecords.holds().then(|| Box::new(shared));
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

    /// A replica is offline, and leaves if another can stand in. The new epoch voids all that it
    /// has reported.
    pub(super) fn withdraw(&mut self, node: NodeId, partitions: Vec<(PartitionId, LeaderEpoch)>) {
        self.change_each(partitions.into_iter().collect(), |partition, epoch, context| {
            if partition.leader_epoch == epoch && partition.has_stand_in(node, context.brokers) {
                let trust = if context.brokers.level() < 2 { Trust::None } else { Trust::Unproven };
                partition.begin_epoch(partition.leader);
                partition.drop_member(node, trust);
            }
        });
    }

    pub(super) fn trust_only(&mut self, node: NodeId, whole: &BTreeSet<PartitionId>) {
        let cut = self.partitions().filter(|(id, it)| it.relies_on(node) && !whole.contains(id));
        self.change_each(cut.map(|(id, _)| (id, ())).collect(), |partition, (), context| {
            if context.brokers.level() >= 2 {
                partition.drop_member(node, Trust::Doubtful);
            } else if partition.replicas.iter().any(|&it| it != node && partition.relies_on(it)) {
                partition.drop_member(node, Trust::None);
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

    pub(super) fn elect(&mut self, candidates: Vec<Candidate>) {
        let candidates: BTreeMap<_, _> =
            candidates.into_iter().map(|it| (it.partition, it)).collect();
        let mut unclean = 0;
        self.change_each(candidates, |partition, candidate, context| {
            if candidate.stands(partition, context.brokers) {
                partition.elect_despite_loss(candidate.node, candidate.end);
                unclean += u64::from(candidate.is_unclean);
            }
        });
        self.elections.unclean += unclean;
    }

    pub(super) fn elect_complete(&mut self, candidates: Vec<(Candidate, bool)>) {
        let candidates = candidates.into_iter().map(|it| (it.0.partition, it)).collect();
        self.change_each(candidates, |partition, (candidate, is_torn), context| {
            if candidate.stands(partition, context.brokers) {
                partition.elect_complete(candidate.node, is_torn.then_some(candidate.end));
            }
        });
    }
}
