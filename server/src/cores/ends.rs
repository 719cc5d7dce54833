//! Finds where partitions end, for a caller on any thread.

use std::collections::{BTreeMap, BTreeSet};

use flushline_engine::{LeaderEpoch, Offset, PartitionId};
use tokio::sync::oneshot;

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
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for (partition, end) in wanted {
            shares.entry(partition.owner(self.0.len())).or_default().push((partition, end));
        }
        let mut ends = BTreeMap::new();
        for (owner, share) in shares {
            let (reply, answer) = oneshot::channel::<Vec<_>>();
            let find = move |core: &Core| {
                core.reconcile();
                share.into_iter().filter_map(|it| Some((it, core.find_end(it.0, it.1)?))).collect()
            };
            self.send(owner, Box::new(move |core| drop(reply.send(find(core)))));
            ends.extend(answer.await.unwrap_or_default());
        }
        ends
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
