//! The metrics of topics and partitions, gathered from the cores at each scrape.
//!
//! Only topics that the metadata names are shown, so a deleted topic leaves no series behind.

use std::sync::Arc;
use std::time::Duration;

use flushline_records::{Offset, PartitionId, TopicId};
use futures::future::join_all;
use rustc_hash::FxHashMap;

use super::core::Core;
use super::manager::Summary;
use super::report::CoreReport;
use super::router::Mailboxes;
use crate::cluster::metadata::{Metadata, Topic};
use crate::metrics::{Family, Metrics, Page};

/// One partition at one moment. The options are `None` if its log is offline.
struct Sample {
    index: u32,
    size_bytes: Option<u64>,
    log_start: Option<Offset>,
    high_watermark: Offset,
}

impl Sample {
    fn take(core: &Core, partition: PartitionId) -> Option<Self> {
        core.replicas().inspect(partition, |replica| Self {
            index: partition.index(),
            size_bytes: core.store.size(partition).ok(),
            log_start: core.store.offsets(partition).ok().map(|offsets| offsets.start()),
            high_watermark: replica.high_watermark(),
        })
    }
}

/// Every topic that has a replica on this node, in the order of their names.
pub(crate) struct TopicMetrics(Vec<(Arc<Topic>, Summary)>);

impl TopicMetrics {
    /// A core that has stopped is left out.
    pub(crate) async fn take(mailboxes: &Mailboxes, cores: usize, metadata: &Metadata) -> Self {
        let ask = |core| {
            mailboxes.spawn(core, |core| async move { core.replicas().summarize_topics().await })
        };
        let mut sums = FxHashMap::<TopicId, Summary>::default();
        for (topic, summary) in join_all((0..cores).map(ask)).await.into_iter().flatten().flatten()
        {
            let sum = sums.entry(topic).or_default();
            *sum = sum.and(summary);
        }
        let topics = metadata.topics();
        Self(topics.filter_map(|topic| Some((topic.clone(), sums.remove(&topic.id)?))).collect())
    }

    /// Sets the metrics of the broker as a whole.
    pub(crate) fn publish(&self, metrics: &Metrics) {
        let all = self.0.iter().fold(Summary::default(), |all, (_, summary)| all.and(*summary));
        metrics.unsynced_records.set(all.unsynced_records as f64);
        metrics.replica_lag_records.set(all.lag as f64);
        metrics.waiting_records.set(all.waiting_records as f64);
        metrics.unsynced_age_seconds.set(all.unsynced_age.as_secs_f64());
        metrics.flush_window_seconds.set(all.window_age.as_secs_f64());
        metrics.flush_window_records.set(all.window_records as f64);
    }

    pub(crate) fn describe_topics(&self, page: &mut Page, reports: &[CoreReport]) {
        let each = |mut family: Family, of: fn(&Summary) -> u64| {
            for (topic, summary) in &self.0 {
                family.add(&[("topic", &topic.name)], of(summary));
            }
        };
        let help = "Records appended to a topic, without duplicates.";
        each(page.counter("flushline_topic_records_in_total", help), |it| it.records_in);
        let help = "Bytes of the batches appended to a topic.";
        each(page.counter("flushline_topic_bytes_in_total", help), |it| it.bytes_in);
        let help = "Batches appended to a topic, without duplicates.";
        each(page.counter("flushline_topic_batches_in_total", help), |it| it.batches_in);
        let help = "Those of a topic's batches that were stored compressed.";
        let family = page.counter("flushline_topic_compressed_batches_in_total", help);
        each(family, |it| it.compressed_batches_in);
        let help = "Bytes of a topic's durable batches.";
        each(page.gauge("flushline_topic_size_bytes", help), |it| it.size_bytes);
        each(page.gauge("flushline_topic_partitions", "A topic's partitions."), |it| it.partitions);
        let help = "A topic's records that are acknowledged and not yet durable.";
        each(page.gauge("flushline_topic_unsynced_records", help), |it| it.unsynced_records);

        let help = "Bytes of the batches fetched from a topic.";
        let mut family = page.counter("flushline_topic_bytes_out_total", help);
        for (topic, _) in &self.0 {
            let bytes = reports.iter().filter_map(|core| core.counters.bytes_out.get(&topic.id));
            family.add(&[("topic", &topic.name)], bytes.sum::<u64>());
        }

        let produces =
            |id: TopicId| reports.iter().filter_map(move |core| core.counters.produces.get(&id));
        let help = "Produce requests that had a batch acknowledged for a topic.";
        let mut family = page.counter("flushline_topic_produce_requests_total", help);
        for (topic, _) in &self.0 {
            let requests: u64 = produces(topic.id).map(|it| it.requests).sum();
            family.add(&[("topic", &topic.name)], requests);
        }
        let help = "Time that those requests spent in the broker.";
        let mut family = page.counter("flushline_topic_produce_seconds_total", help);
        for (topic, _) in &self.0 {
            let time: Duration = produces(topic.id).map(|it| it.time).sum();
            family.add(&[("topic", &topic.name)], time.as_secs_f64());
        }
    }

    /// Only for the topics that have a flush window.
    pub(crate) fn describe_windows(&self, page: &mut Page) {
        let each = |mut family: Family, of: fn(&Summary) -> f64| {
            for (topic, summary) in self.0.iter().filter(|(_, summary)| summary.has_window) {
                family.add(&[("topic", &topic.name)], of(summary));
            }
        };
        let help = "The time bound of a topic's flush window.";
        let family = page.gauge("flushline_topic_flush_window_seconds", help);
        each(family, |it| it.window_age.as_secs_f64());
        let help = "Time since a topic's oldest record that is not yet durable was acknowledged.";
        let family = page.gauge("flushline_topic_unsynced_age_seconds", help);
        each(family, |it| it.unsynced_age.as_secs_f64());
        let help = "How far a topic's fullest partition has come towards its nearer bound.";
        each(page.gauge("flushline_topic_flush_window_used_ratio", help), |it| it.window_used);
    }

    /// Reads every partition.
    pub(crate) async fn describe_partitions(&self, page: &mut Page, mailboxes: &Mailboxes) {
        let partitions = self.0.iter().flat_map(|(topic, _)| topic.partition_ids());
        let sample = |core: &Core, partition: PartitionId, ()| {
            Some((partition.topic(), Sample::take(core, partition)?))
        };
        let mut samples = FxHashMap::<TopicId, Vec<Sample>>::default();
        for (topic, sample) in mailboxes.ask_owners(partitions.map(|id| (id, ())), sample).await {
            samples.entry(topic).or_default().push(sample);
        }
        let each = |mut family: Family, of: fn(&Sample) -> Option<i64>| {
            for (topic, _) in &self.0 {
                let samples = samples.get(&topic.id).into_iter().flatten();
                for (index, value) in samples.filter_map(|it| Some((it.index, of(it)?))) {
                    family.add(&[("topic", &topic.name), ("partition", &index)], value);
                }
            }
        };
        let help = "Bytes of a partition's durable batches.";
        each(page.gauge("flushline_partition_size_bytes", help), |it| Some(it.size_bytes? as i64));
        let help = "A partition's first offset.";
        each(page.gauge("flushline_partition_start_offset", help), |it| Some(it.log_start?.get()));
        let help = "The offset after the last record that consumers may read.";
        each(page.gauge("flushline_partition_end_offset", help), |it| {
            Some(it.high_watermark.get())
        });
    }
}
