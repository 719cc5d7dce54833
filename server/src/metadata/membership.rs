//! What becomes of partitions when brokers come and go, and when leaders report on followers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flushline_engine::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::partition::Keeps;
use super::{Broker, BrokerEpoch, Metadata, NodeId, Registration, Rejection, Standing};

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
        let broker =
            Broker { registration, epoch: self.last_broker_epoch, standing: Standing::Active };
        Arc::make_mut(&mut self.brokers).0.insert(node, broker);
        self.change_replicas_of(node, |partition, had_window| {
            let keeps = if has_crashed && had_window { Keeps::AllButAWindow } else { Keeps::All };
            partition.drop_member(node, keeps);
        });
        Ok(())
    }

    pub(super) fn set_standing(&mut self, node: NodeId, epoch: BrokerEpoch, standing: Standing) {
        let brokers = &mut Arc::make_mut(&mut self.brokers).0;
        let Some(broker) = brokers.get_mut(&node).filter(|it| it.epoch == epoch) else { return };
        use Standing::{Active, Fenced, Leaving};
        if matches!((broker.standing, standing), (Fenced, Leaving) | (Leaving, Active)) {
            return;
        }
        broker.standing = standing;
        self.change_replicas_of(node, |partition, _| match standing {
            Active => {}
            Leaving if partition.leader == Some(node) => {}
            Leaving | Fenced => partition.drop_member(node, Keeps::All),
        });
    }

    /// Its id stays among the replicas, for whichever node takes it next.
    pub(super) fn unregister(&mut self, node: NodeId) -> Result<(), Rejection> {
        match self.brokers.get(node).map(|broker| broker.standing) {
            None => return Err(Rejection::UnknownBroker(node)),
            Some(Standing::Fenced) => Arc::make_mut(&mut self.brokers).0.remove(&node),
            Some(_) => return Err(Rejection::BrokerIsRunning(node)),
        };
        self.change_replicas_of(node, |partition, _| partition.drop_member(node, Keeps::Nothing));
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
                partition.drop_member(other, Keeps::Nothing);
            }
            (partition.replicas, partition.reassignment) = (vec![node], None);
        });
        for (other, epoch) in others {
            self.set_standing(other, epoch, Standing::Fenced);
            let _ = self.unregister(other);
            self.next_producer_id += PRODUCER_IDS_SKIPPED;
        }
    }

    pub(super) fn change_in_sync(&mut self, changes: Vec<InSyncChange>) {
        let changes = changes.into_iter().map(|change| (change.partition, change));
        self.change_each(changes.collect(), |partition, change, brokers| {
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
            partition.version = partition.version.wrapping_add(1);

            let successor = partition.successor.filter(|next| members.contains(next));
            if change.hands_over && successor.is_some() {
                partition.begin_epoch(successor);
                if !brokers.is_active(leader) {
                    partition.drop_member(leader, Keeps::All);
                }
            }
        });
    }

    /// A replica cannot be read or written. The new epoch voids all that it has reported, so it may
    /// discard its log. The last one in sync stays, as nobody has more.
    pub(super) fn withdraw(&mut self, node: NodeId, partitions: Vec<(PartitionId, LeaderEpoch)>) {
        self.change_each(partitions.into_iter().collect(), |partition, epoch, _| {
            if partition.leader_epoch == epoch && partition.in_sync.iter().any(|&it| it != node) {
                partition.begin_epoch(partition.leader);
                partition.drop_member(node, Keeps::Nothing);
            }
        });
    }

    /// The last replica that is relied on stays so, as nobody has more.
    pub(super) fn trust_only(&mut self, node: NodeId, whole: &BTreeSet<PartitionId>) {
        let cut = self.partitions().filter(|(id, it)| it.relies_on(node) && !whole.contains(id));
        self.change_each(cut.map(|(id, _)| (id, ())).collect(), |partition, (), _| {
            if partition.replicas.iter().any(|&it| it != node && partition.relies_on(it)) {
                partition.drop_member(node, Keeps::Nothing);
            }
        });
    }

    pub(super) fn prefer_leaders(&mut self, partitions: Vec<PartitionId>) {
        self.change_each(
            partitions.into_iter().map(|id| (id, ())).collect(),
            |partition, (), brokers| {
                let preferred = partition.displaced().filter(|&it| brokers.is_active(it));
                partition.successor = preferred.or(partition.successor);
            },
        );
    }

    pub(super) fn elect(&mut self, candidates: Vec<Candidate>) {
        let candidates: BTreeMap<_, _> =
            candidates.into_iter().map(|it| (it.partition, it)).collect();
        let mut unclean = 0;
        self.change_each(candidates, |partition, candidate, brokers| {
            let Candidate { leader_epoch, node, broker_epoch, end, is_unclean, .. } = candidate;
            if (partition.leader, partition.leader_epoch) == (None, leader_epoch)
                && partition.replicas.contains(&node)
                && brokers.active_epoch(node) == Some(broker_epoch)
            {
                partition.elect_despite_loss(node, end);
                unclean += u64::from(is_unclean);
            }
        });
        self.elections.unclean += unclean;
    }
}
