//! Finds where partitions end, for a caller on any thread.

use std::collections::{BTreeMap, BTreeSet};

use flushline_engine::{LeaderEpoch, Offset, PartitionId};

use super::{Core, Mailboxes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum End {
    HighWatermark,
    /// That of the latest leader epoch up to this one.
    OfEpoch(LeaderEpoch),
}

impl Mailboxes {
    /// Leaves out the ends of partitions that are offline or gone.
    pub(crate) async fn find_ends(
        &self,
        wanted: BTreeSet<(PartitionId, End)>,
    ) -> BTreeMap<(PartitionId, End), Offset> {
        let find = |core: &Core, id, end| Some(((id, end), core.find_end(id, end)?));
        self.ask_owners(wanted, find).await.into_iter().collect()
    }
}

impl Core {
    fn find_end(&self, partition: PartitionId, end: End) -> Option<Offset> {
        let high_watermark = self.with_replica(partition, |it| Ok(it.high_watermark())).ok()?;
        match end {
            End::HighWatermark => Some(high_watermark),
            End::OfEpoch(epoch) => Some(self.store.end_of_epoch(partition, epoch).ok()??.1),
        }
    }
}
