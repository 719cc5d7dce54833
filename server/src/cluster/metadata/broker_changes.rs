//! Applies the commands about a broker: registration, fencing, disk health and removal.
//!
//! Each may take the broker's replicas out of their ISRs. Where a rule differs by feature level,
//! the rule of level 1 holds for as long as a broker of that level is registered.

use std::collections::BTreeSet;
use std::sync::Arc;

use flushline_records::PartitionId;

use super::brokers::{Broker, BrokerState, DiskHealth, Registration};
use super::ids::{BrokerEpoch, NodeId};
use super::image::Metadata;
use super::partition::Eligibility;
use super::rejection::Rejection;
use crate::rules::Rule;

/// The survivor of a forced recovery may have missed the last blocks of producer ids, so this many
/// ids are skipped for each broker that is removed.
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;

/// How a broker's previous incarnation ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Clean,
    /// Its flush windows have outlived it.
    ProcessCrashed,
    Crashed,
}

impl Metadata {
    /// A broker that restarts leaves every ISR, so it leads again only in a new leader epoch.
    pub(super) fn register(
        &mut self,
        node: NodeId,
        registration: Registration,
        ending: Ending,
    ) -> Result<(), Rejection> {
        match self.brokers.get(node).map(|known| &known.registration) {
            Some(known) if known.directory != registration.directory => {
                return Err(Rejection::OtherDirectory(node));
            }
            Some(known) if known.incarnation_id == registration.incarnation_id => return Ok(()),
            _ => {}
        }
        self.last_broker_epoch.0 += 1;
        let (epoch, state, disk) =
            (self.last_broker_epoch, BrokerState::Active, DiskHealth::Healthy);
        let broker = Broker { registration, epoch, state, disk };
        Arc::make_mut(&mut self.brokers).0.insert(node, broker);
        self.change_replicas_of(node, |partition, context| {
            let may_lack_window = context.had_window && ending == Ending::Crashed;
            let eligibility = match (context.brokers.level(), may_lack_window) {
                _ if ending == Ending::Clean || !Rule::CompareAfterCrash.holds() => {
                    Eligibility::Eligible
                }
                (..=1, true) => Eligibility::LastKnown,
                (..=1, false) => Eligibility::Eligible,
                // The only replica has no other log to be compared with.
                (_, false) if partition.replicas == [node] => Eligibility::Eligible,
                _ => Eligibility::Crashed,
            };
            partition.demote(node, eligibility);
            partition.may_lack_window |= may_lack_window && partition.crashed_elr.contains(&node);
        });
        Ok(())
    }

    pub(super) fn note_torn_tail(&mut self, node: NodeId) {
        self.change_replicas_of(node, |partition, _| partition.demote(node, Eligibility::Crashed));
    }

    pub(super) fn set_disk_health(&mut self, node: NodeId, epoch: BrokerEpoch, disk: DiskHealth) {
        let brokers = &mut Arc::make_mut(&mut self.brokers).0;
        let Some(broker) = brokers.get_mut(&node).filter(|it| it.epoch == epoch) else { return };
        broker.disk = disk;
        self.change_replicas_of(node, |_, _| {});
    }

    pub(super) fn set_broker_state(
        &mut self,
        node: NodeId,
        epoch: BrokerEpoch,
        state: BrokerState,
    ) {
        let brokers = &mut Arc::make_mut(&mut self.brokers).0;
        let Some(broker) = brokers.get_mut(&node).filter(|it| it.epoch == epoch) else { return };
        use BrokerState::{Active, Fenced, Leaving};
        if matches!((broker.state, state), (Fenced, Leaving) | (Leaving, Active)) {
            return;
        }
        broker.state = state;
        self.change_replicas_of(node, |partition, _| match state {
            Active => {}
            Leaving if partition.leader == Some(node) => {}
            Leaving | Fenced => partition.demote(node, Eligibility::Eligible),
        });
    }

    /// The node id stays in the replica lists, for the next node that registers with it.
    pub(super) fn unregister(&mut self, node: NodeId) -> Result<(), Rejection> {
        match self.brokers.get(node).map(|broker| broker.state) {
            None => return Err(Rejection::UnknownBroker(node)),
            Some(BrokerState::Fenced) => Arc::make_mut(&mut self.brokers).0.remove(&node),
            Some(_) => return Err(Rejection::BrokerIsRunning(node)),
        };
        self.change_replicas_of(node, |partition, _| partition.demote(node, Eligibility::None));
        self.forget_topics(node, &self.deleted.keys().copied().collect());
        Ok(())
    }

    /// After a forced recovery, `node` becomes the only replica of each partition that it holds.
    pub(super) fn unregister_all_except(&mut self, node: NodeId) {
        let others: Vec<_> = self.brokers.iter().filter(|(it, _)| *it != node).collect();
        let others: Vec<_> = others.into_iter().map(|(it, broker)| (it, broker.epoch)).collect();
        // This comes before the fencing, which would otherwise pass leadership from one dead broker
        // to the next.
        self.change_replicas_of(node, |partition, _| {
            for other in partition.replicas.clone().into_iter().filter(|&other| other != node) {
                partition.demote(other, Eligibility::None);
            }
            (partition.replicas, partition.reassignment) = (vec![node], None);
        });
        for (other, epoch) in others {
            self.set_broker_state(other, epoch, BrokerState::Fenced);
            let _ = self.unregister(other);
            self.next_producer_id += PRODUCER_IDS_SKIPPED;
        }
    }

    pub(super) fn mark_incomplete_except(
        &mut self,
        node: NodeId,
        complete: &BTreeSet<PartitionId>,
    ) {
        let incomplete =
            self.partitions().filter(|(id, it)| it.relies_on(node) && !complete.contains(id));
        self.change_each(incomplete.map(|(id, _)| (id, ())).collect(), |partition, (), context| {
            if context.brokers.level() >= 2 {
                partition.demote(node, Eligibility::LastKnown);
            } else if partition.replicas.iter().any(|&it| it != node && partition.relies_on(it)) {
                partition.demote(node, Eligibility::None);
            }
        });
    }
}
