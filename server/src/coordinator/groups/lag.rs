//! The `kafka_consumergroup_lag` metric, computed at each scrape.

use std::collections::BTreeSet;
use std::time::Duration;

use flushline_records::Offset;
use futures::future::join_all;
use tokio::time::timeout;

use super::{Groups, Name};

use crate::cluster::metadata::Metadata;
use crate::metrics::Page;
use crate::replica::replication;

/// A scrape omits the shards that do not reply within this time, as when a disk stalls.
const SCRAPE_WAIT_MAX: Duration = Duration::from_secs(1);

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
        let ends = replication::high_watermarks(&self.mailboxes, metadata, wanted).await;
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
