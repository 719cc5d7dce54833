//! Says which core of a node owns a partition.
//!
//! The answer depends only on the partition and on the node's number of cores. The engine's
//! recovery and every other node work out the same answer, so it is part of the storage format and
//! of the protocol between nodes.

use flushline_records::PartitionId;

use crate::cluster::metadata::Broker;

#[derive(Clone, Copy)]
pub(super) struct Placement {
    cores: usize,
}

impl Placement {
    /// The placement on this node.
    pub(super) fn local(cores: usize) -> Self {
        Self { cores }
    }

    /// The placement on another node, as its registration implies.
    pub(super) fn remote(broker: &Broker) -> Self {
        Self { cores: broker.registration.cores }
    }

    pub(super) fn core_of(self, partition: PartitionId) -> usize {
        partition.owner(self.cores)
    }
}
