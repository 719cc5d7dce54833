//! Holds committed offsets against the logs that they point into.
//!
//! A crash may take a flush window with it, and new records then reuse its offsets. So an offset
//! counts only up to where the log ended after each loss since it was committed.

use std::collections::BTreeSet;
use std::time::Duration;

use flushline_records::{Offset, PartitionId};
use futures::future::join_all;
use tokio::time::timeout;

use super::{Committed, GroupError, Groups, Name, Outcome};
use crate::cluster::controller::awaits_comparison;
use crate::cluster::metadata::Metadata;
use crate::metrics::Page;
use crate::replica::replication;

/// A scrape leaves out the groups that a stalled disk keeps from answering within this time.
const SCRAPE_WAIT_MAX: Duration = Duration::from_secs(1);

/// The offset, moved back to where the log ended if it points into a lost window.
pub(crate) fn clamp(
    metadata: &Metadata,
    at: PartitionId,
    committed: &Committed,
) -> Outcome<Offset> {
    match metadata.partition(at) {
        // Where its log ends is about to be known.
        Some(_) if awaits_comparison(metadata, at) => Err(GroupError::Loading),
        Some(partition) => Ok(partition.clamp(committed.offset, committed.epoch)),
        None => Ok(committed.offset),
    }
}

impl Groups {
    /// The lag of this node's groups, in every partition for which they have an offset.
    pub(crate) async fn describe_lag(&self, page: &mut Page, metadata: &Metadata) {
        let answers = self.ask_all(metadata, |coordinator| {
            let offsets = coordinator.all_offsets().filter(|(.., it)| it.offset >= Offset::ZERO);
            offsets.map(|(group, at, it)| (group.clone(), at, it.offset, it.epoch)).collect()
        });
        let answers = answers.into_iter().map(|answer| timeout(SCRAPE_WAIT_MAX, answer.get()));
        let shards: Vec<Vec<(Name, _, _, _)>> =
            join_all(answers).await.into_iter().flatten().flatten().collect();

        let wanted: BTreeSet<_> = shards.iter().flatten().map(|&(_, at, ..)| at).collect();
        let ends = replication::high_watermarks(&self.cores, metadata, wanted).await;
        let lag = |at, offset, epoch| {
            Some((*ends.get(&at)? - metadata.partition(at)?.clamp(offset, epoch)).max(0))
        };

        let help = "Records between a group's committed offset and the partition's end.";
        let mut family = page.gauge("kafka_consumergroup_lag", help);
        for (group, partition, offset, epoch) in shards.into_iter().flatten() {
            if let Some(topic) = metadata.topic_by_id(partition.topic())
                && let Some(lag) = lag(partition, offset, epoch)
            {
                let (topic, index) = (&topic.name, partition.index());
                family.add(
                    &[("consumergroup", &group), ("topic", topic), ("partition", &index)],
                    lag,
                );
            }
        }
    }
}
