//! Limits on what clients may take of a node: memory and connections.

pub(crate) mod connections;
pub(crate) mod memory;
