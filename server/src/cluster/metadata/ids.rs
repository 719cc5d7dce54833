//! The identifiers of brokers.

use serde::{Deserialize, Serialize};

/// A node's `node.id`.
pub(crate) type NodeId = i32;

/// Names one registration of a broker (KIP-380). Each later registration gets a higher epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BrokerEpoch(pub(super) u64);
