//! The requests with which operators run a cluster.

pub(in crate::kafka) mod elections;
pub(in crate::kafka) mod nodes;
pub(in crate::kafka) mod reassignments;
