//! The brokers that have registered, and where new replicas go.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Rejection;
use crate::config::Endpoint;

pub(crate) type NodeId = i32;

/// Names one run of one broker, and is higher for each later run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BrokerEpoch(pub(super) u64);

/// What a broker says of itself when it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Registration {
    /// Of its data directory. A node that comes with another has lost its replicas.
    pub(crate) directory: Uuid,
    /// Random for each run.
    pub(crate) run: u64,
    pub(crate) rack: Option<String>,
    pub(crate) cores: usize,
    /// Where clients reach it, by the listener's name.
    pub(crate) endpoints: BTreeMap<String, Endpoint>,
    /// Where other brokers do.
    pub(crate) peer_address: String,
    /// [`Self::LEVEL`] of its build.
    pub(crate) level: u32,
}

impl Registration {
    /// A release that adds a command, a field of one or a peer message raises this, and uses the
    /// addition only once every broker has registered with that level.
    pub(crate) const LEVEL: u32 = 2;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Broker {
    pub(crate) registration: Registration,
    pub(crate) epoch: BrokerEpoch,
    pub(crate) standing: BrokerState,
    /// As it last reported in this run.
    #[serde(default)]
    pub(crate) disk: DiskHealth,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum DiskHealth {
    #[default]
    Sound,
    Full,
    Stalled,
}

impl Broker {
    pub(crate) fn is_fenced(&self) -> bool {
        self.standing == BrokerState::Fenced
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BrokerState {
    Active,
    /// It is stopping, and hands its partitions over.
    Leaving,
    /// It has gone silent. It leads nothing, and is in no in-sync set.
    Fenced,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Brokers(pub(super) BTreeMap<NodeId, Broker>);

impl Brokers {
    pub(crate) fn get(&self, node: NodeId) -> Option<&Broker> {
        self.0.get(&node)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (NodeId, &Broker)> {
        self.0.iter().map(|(&node, broker)| (node, broker))
    }

    /// The lowest [`Registration::LEVEL`] among them, and 0 before the first has registered.
    pub(crate) fn level(&self) -> u32 {
        self.0.values().map(|broker| broker.registration.level).min().unwrap_or(0)
    }

    /// Those that clients are told of.
    pub(crate) fn unfenced(&self) -> impl Iterator<Item = (NodeId, &Broker)> {
        self.iter().filter(|(_, broker)| !broker.is_fenced())
    }

    pub(crate) fn is_active(&self, node: NodeId) -> bool {
        self.active_epoch(node).is_some()
    }

    pub(crate) fn has_sound_disk(&self, node: NodeId) -> bool {
        self.get(node).is_none_or(|broker| broker.disk == DiskHealth::Sound)
    }

    /// Whether it is fit to be handed a partition.
    pub(crate) fn may_lead(&self, node: NodeId) -> bool {
        self.is_active(node) && self.has_sound_disk(node)
    }

    pub(crate) fn active_epoch(&self, node: NodeId) -> Option<BrokerEpoch> {
        self.get(node).filter(|it| it.standing == BrokerState::Active).map(|it| it.epoch)
    }

    /// The broker, if its registration is that of this `run`.
    pub(crate) fn in_run(&self, node: NodeId, run: u64) -> Option<&Broker> {
        self.get(node).filter(|broker| broker.registration.run == run)
    }

    /// The replicas of partition number `turn`, which has `present` already. Successive turns
    /// spread leaders and followers evenly, and a partition's replicas over as many racks as there
    /// are. A broker that is away gets a replica only if the others are too few.
    pub(crate) fn place(
        &self,
        turn: usize,
        factor: usize,
        present: &[NodeId],
    ) -> Result<Vec<NodeId>, Rejection> {
        let count = self.0.len();
        if !(1..=count).contains(&factor) {
            return Err(Rejection::InvalidReplicationFactor(match count {
                1 => format!(
                    "cannot keep {factor} replicas on the 1 broker that there is; use a \
                     replication factor of 1, or add brokers"
                ),
                _ => format!(
                    "cannot keep {factor} replicas on the {count} brokers that there are; use a \
                     replication factor from 1 to {count}, or add brokers"
                ),
            }));
        }
        let (mut ring, away): (Vec<_>, Vec<_>) =
            self.across_racks().into_iter().partition(|&node| self.is_active(node));
        if let others @ 1.. = ring.len().saturating_sub(1) {
            // Each lap gives a leader other followers, so that its death spreads its load.
            ring.rotate_left(turn % (others + 1));
            ring[1..].rotate_left(turn / (others + 1) % others);
        }
        ring.extend(away);
        ring.retain(|node| !present.contains(node));

        let rack = |node| self.get(node).and_then(|broker| broker.registration.rack.as_ref());
        let mut replicas = present.to_vec();
        while replicas.len() < factor {
            let crowding = |node| replicas.iter().filter(|&&it| rack(it) == rack(node)).count();
            let best =
                (0..ring.len()).min_by_key(|&at| (!self.is_active(ring[at]), crowding(ring[at])));
            replicas.extend(best.map(|at| ring.remove(at)));
        }
        Ok(replicas)
    }

    /// The first broker of each rack, then the second of each, and so on.
    fn across_racks(&self) -> Vec<NodeId> {
        let mut seen = BTreeMap::<_, usize>::new();
        let ranked = self.iter().map(|(node, broker)| {
            let rack = &broker.registration.rack;
            (*seen.entry(rack).and_modify(|rank| *rank += 1).or_default(), rack, node)
        });
        ranked.collect::<BTreeSet<_>>().into_iter().map(|(.., node)| node).collect()
    }

    pub(super) fn check_assignment(&self, replicas: &[NodeId]) -> Result<(), Rejection> {
        let is_repeated = |at: usize| replicas[..at].contains(&replicas[at]);
        let problem = match replicas.iter().find(|&&node| self.get(node).is_none()) {
            Some(node) => {
                format!("there is no broker {node}; assign replicas to {:?}", self.0.keys())
            }
            None if replicas.is_empty() => "give each partition at least one replica".into(),
            None if (0..replicas.len()).any(is_repeated) => {
                "name a broker only once among a partition's replicas".into()
            }
            None => return Ok(()),
        };
        Err(Rejection::InvalidAssignment(problem))
    }
}
