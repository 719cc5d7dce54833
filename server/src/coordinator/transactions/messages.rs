//! The requests and responses of the transaction coordinator, independent of protocol versions.
//!
//! Nodes exchange the serializable ones as postcard, so their fields must keep their order.

use flushline_records::PartitionId;
use flushline_records::batch::Transaction;
use serde::{Deserialize, Serialize};

use super::record::{Producer, next_number};

/// A producer's transaction, and those of the partitions asked about that are in it.
pub(crate) type VerifiedPartitions = (Transaction, Vec<PartitionId>);

/// An InitProducerId request for a transactional id.
#[derive(Clone, Copy)]
pub(crate) struct InitProducerRequest {
    pub(crate) timeout_ms: i32,
    /// The caller's id and epoch so far, if it is recovering from an error (KIP-360).
    pub(crate) former: Option<Producer>,
    /// An unused producer id, in case the transactional id is new or has run out of epochs.
    pub(crate) fresh_id: i64,
}

/// A transaction that is open in a partition, and that an operator wants aborted (KIP-664).
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct HangingTransaction {
    pub(crate) partition: PartitionId,
    pub(crate) producer: Producer,
    /// The number of the producer's last transaction that the partition has seen end, or 0.
    pub(crate) last_ended: i32,
    /// What the coordinator reported before the caller last found the transaction still open. The
    /// coordinator acts only if this is still current, so the first attempt, with `None`, fails.
    pub(crate) seen: Option<TransactionProgress>,
}

impl HangingTransaction {
    /// The lowest number that the hanging transaction can have.
    pub(super) fn number_min(self) -> i32 {
        next_number(self.last_ended)
    }
}

/// A producer's latest transaction, as its coordinator knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TransactionProgress {
    pub(super) number: i32,
    pub(super) is_open: bool,
}
