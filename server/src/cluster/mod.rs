//! The control plane: the metadata, the quorum that replicates it, and the controller that changes
//! it.
//!
//! Imports point one way: `controller` > `quorum` > `peers` > `metadata`.

pub(crate) mod controller;
pub(crate) mod metadata;
pub(crate) mod peers;
#[cfg(test)]
mod pinned;
pub(crate) mod quorum;
