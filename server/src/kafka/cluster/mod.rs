//! The requests with which operators run a cluster.

pub(super) mod elections;
pub(super) mod nodes;
pub(super) mod reassignments;
