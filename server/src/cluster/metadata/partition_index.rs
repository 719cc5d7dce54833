//! The partitions that may need the controller's or a leader's attention, and how many each broker
//! leads, so that nobody has to search all partitions. The index follows from the topics, and is not
//! stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use flushline_records::{PartitionId, TopicId};
use imbl::OrdSet;

use super::ids::NodeId;
use super::partition::Partition;

/// Counts the partitions that one broker leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Led {
    pub(crate) partitions: usize,
    pub(crate) under_replicated: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct PartitionIndex {
    pub(super) leaderless: OrdSet<PartitionId>,
    pub(super) reassigning: OrdSet<PartitionId>,
    /// Led by another replica than the preferred one, or by none.
    pub(super) displaced: OrdSet<PartitionId>,
    /// Only the brokers that lead a partition.
    pub(super) led: BTreeMap<NodeId, Led>,
}

impl PartitionIndex {
    /// Follows a topic whose partitions have gone from `before` to `after`.
    pub(super) fn update(
        &mut self,
        topic: TopicId,
        before: &[Arc<Partition>],
        after: &[Arc<Partition>],
    ) {
        for index in 0..before.len().max(after.len()) {
            let (old, new) = (before.get(index), after.get(index));
            if old.map(Arc::as_ptr) == new.map(Arc::as_ptr) {
                continue;
            }
            let id = PartitionId::new(topic, index as u32);
            let follow = |set: &mut OrdSet<PartitionId>, belongs: fn(&Partition) -> bool| match (
                old.is_some_and(|it| belongs(it)),
                new.is_some_and(|it| belongs(it)),
            ) {
                (false, true) => _ = set.insert(id),
                (true, false) => _ = set.remove(&id),
                _ => {}
            };
            follow(&mut self.leaderless, |it| it.leader.is_none());
            follow(&mut self.reassigning, |it| it.reassignment.is_some());
            follow(&mut self.displaced, |it| it.displaced().is_some());

            for (state, sign) in [(old, -1), (new, 1)] {
                if let Some(state) = state
                    && let Some(leader) = state.leader
                {
                    let led = self.led.entry(leader).or_default();
                    led.partitions = led.partitions.strict_add_signed(sign);
                    if state.is_under_replicated() {
                        led.under_replicated = led.under_replicated.strict_add_signed(sign);
                    }
                }
            }
        }
        self.led.retain(|_, led| led.partitions > 0);
    }
}
