//! Chooses brokers for new replicas, and checks the assignments that a client has chosen.

use std::collections::{BTreeMap, BTreeSet};

use super::brokers::Brokers;
use super::ids::NodeId;
use super::rejection::Rejection;

impl Brokers {
    /// Extends the replicas in `present` to `factor` replicas. Successive values of `ordinal`
    /// spread leaders and followers evenly over the brokers, and each partition over as many racks
    /// as possible. An inactive broker gets a replica only if the active ones are too few.
    pub(crate) fn place(
        &self,
        ordinal: usize,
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
        let (mut ring, inactive): (Vec<_>, Vec<_>) =
            self.across_racks().into_iter().partition(|&node| self.is_active(node));
        if let others @ 1.. = ring.len().saturating_sub(1) {
            // Each lap of the ring gives a leader different followers, so that its load is spread
            // if it fails.
            ring.rotate_left(ordinal % (others + 1));
            ring[1..].rotate_left(ordinal / (others + 1) % others);
        }
        ring.extend(inactive);
        ring.retain(|node| !present.contains(node));

        let rack = |node| self.get(node).and_then(|broker| broker.registration.rack.as_ref());
        let mut replicas = present.to_vec();
        while replicas.len() < factor {
            let rack_mates = |node| replicas.iter().filter(|&&it| rack(it) == rack(node)).count();
            let best =
                (0..ring.len()).min_by_key(|&at| (!self.is_active(ring[at]), rack_mates(ring[at])));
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
