//! Limits on the node's resources that clients may use: memory and connections.

pub(crate) mod connections;
pub(crate) mod core_connections;
pub(crate) mod memory;
mod pool;
pub(crate) mod upload;
