//! Keeps a committed offset from pointing past records that a crash has lost.
//!
//! A crash can lose the unsynced tail of a topic that has a flush window, and new records then
//! reuse the lost offsets. A consumer that resumed from its committed offset would skip those new
//! records. So the offset is moved back to the lowest log end offset that any loss since the commit
//! has left.

use flushline_records::{Offset, PartitionId};

use super::{GroupError, OffsetAndMetadata, Outcome};
use crate::cluster::controller::awaits_comparison;
use crate::cluster::metadata::Metadata;

/// The offset from which the group should resume.
pub(crate) fn clamp(
    metadata: &Metadata,
    id: PartitionId,
    committed: &OffsetAndMetadata,
) -> Outcome<Offset> {
    match metadata.partition(id) {
        // The controller is comparing the replicas' logs, so the log end offset is not known yet.
        Some(_) if awaits_comparison(metadata, id) => Err(GroupError::Loading),
        Some(partition) => Ok(partition.clamp(committed.offset, committed.epoch)),
        None => Ok(committed.offset),
    }
}
