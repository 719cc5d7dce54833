//! Holds committed offsets against the logs that they point into.
//!
//! A crash may take a flush window with it, and new records then reuse its offsets. So an offset
//! counts only up to the end of the leader epoch in which it was committed.

use std::collections::BTreeSet;
use std::time::Duration;

use flushline_engine::{LeaderEpoch, Offset, PartitionId};
use futures::future::join_all;
use tokio::time::timeout;

use super::{Committed, GroupError, Groups, Name, Outcome};
use crate::cores::End;
use crate::metadata::Metadata;
use crate::metrics::Page;

/// A scrape leaves out the groups that a stalled disk keeps from answering within this time.
const SCRAPE_WAIT_MAX: Duration = Duration::from_secs(1);

impl Groups {
    /// Moves offsets that point into a lost window back to where the log then ended.
    pub(crate) async fn clamp(
        &self,
        metadata: &Metadata,
        offsets: &mut [(PartitionId, Committed)],
    ) -> Outcome<()> {
        let limits = offsets.iter().filter_map(|(at, it)| limit(metadata, *at, it.epoch));
        let ends = self.0.cores.find_ends(limits.collect()).await;
        for (partition, committed) in offsets {
            if let Some(limit) = limit(metadata, *partition, committed.epoch) {
                let end = ends.get(&limit).ok_or(GroupError::Unavailable)?;
                committed.offset = committed.offset.min(*end);
            }
        }
        Ok(())
    }

    /// The lag of every group in every partition for which it has an offset.
    pub(crate) async fn describe_lag(&self, page: &mut Page, metadata: &Metadata) {
        let answers = self.ask_all(metadata, |coordinator| {
            let offsets = coordinator.all_offsets().filter(|(.., it)| it.offset >= Offset::ZERO);
            offsets.map(|(group, at, it)| (group.clone(), at, it.offset, it.epoch)).collect()
        });
        let answers = answers.into_iter().map(|answer| timeout(SCRAPE_WAIT_MAX, answer.get()));
        let shards: Vec<Vec<(Name, _, _, _)>> =
            join_all(answers).await.into_iter().flatten().flatten().collect();

        let mut wanted = BTreeSet::new();
        for &(_, partition, _, epoch) in shards.iter().flatten() {
            wanted.insert((partition, End::HighWatermark));
            wanted.extend(limit(metadata, partition, epoch));
        }
        let ends = self.0.cores.find_ends(wanted).await;
        let lag = |partition, offset: Offset, epoch| {
            let limit = limit(metadata, partition, epoch);
            let end = limit.map_or(Some(&Offset::MAX), |limit| ends.get(&limit))?;
            Some((*ends.get(&(partition, End::HighWatermark))? - offset.min(*end)).max(0))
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

/// The end that an offset from `epoch` may not pass, if records may have been lost since.
fn limit(metadata: &Metadata, at: PartitionId, epoch: LeaderEpoch) -> Option<(PartitionId, End)> {
    let topic = metadata.topic_by_id(at.topic())?;
    let is_over = epoch < topic.partitions.get(at.index() as usize)?.leader_epoch;
    (topic.had_window && is_over).then_some((at, End::OfEpoch(epoch)))
}
