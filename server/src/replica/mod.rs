//! This node's replicas: appending to them, reading them, and copying them from their leaders.

pub(crate) mod manager;
pub(crate) mod partition;
pub(crate) mod replication;
