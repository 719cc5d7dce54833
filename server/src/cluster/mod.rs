//! The control plane: the metadata, the quorum that agrees on it, and the controller that changes it.

pub(crate) mod controller;
pub(crate) mod metadata;
pub(crate) mod peers;
#[cfg(test)]
mod pinned;
pub(crate) mod quorum;
