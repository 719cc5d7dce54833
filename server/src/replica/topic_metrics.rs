//! The metrics of topics and partitions, gathered at each scrape and kept nowhere.
//!
//! Only topics that the metadata names are shown, so a deleted topic leaves no series behind.

use std::sync::Arc;
use std::time::Duration;

use flushline_engine::Offsets;
use flushline_records::{Offset, PartitionId, TopicId};
use rustc_hash::FxHashMap;

use super::core::Core;
use super::partition::AppendTotals;
use super::report::CoreReport;
use super::router::Mailboxes;
use crate::cluster::metadata::{Metadata, Topic};
use crate::config::FlushRule;
use crate::metrics::{Family, Metrics, Page};

#[derive(Clone, Copy)]
struct LogSample {
    size_bytes: u64,
    offsets: Offsets,
}

/// One partition at one moment.
struct Sample {
    index: u32,
    totals: AppendTotals,
    /// `None` if the log is offline.
    log: Option<LogSample>,
    high_watermark: Offset,
    unsynced_records: i64,
    unsynced_age: Duration,
    rule: FlushRule,
    /// The records that its slowest follower lacks, if this node leads it.
    lag: Option<i64>,
}

impl Sample {
    fn take(core: &Core, partition: PartitionId) -> Option<Self> {
        let (now, store) = (core.now(), &core.store);
        let log = || {
            let (size_bytes, offsets) =
                (store.size(partition).ok()?, store.offsets(partition).ok()?);
            Some(LogSample { size_bytes, offsets })
        };
        core.replicas().with_existing(partition, |replica| Self {
            index: partition.index(),
            totals: replica.totals,
            log: log(),
            high_watermark: replica.high_watermark(),
            unsynced_records: replica.unsynced_records(),
            unsynced_age: replica.unsynced_age(now),
            rule: replica.flush_rule(),
            lag: replica.is_leader().then(|| replica.follower_lag()),
        })
    }

    /// The flush window's bound in time, or zero if there is none.
    fn window_seconds(&self) -> f64 {
        match self.rule {
            FlushRule::Strict => 0.0,
            FlushRule::Window { age_max, .. } => age_max.as_secs_f64(),
        }
    }

    /// The flush window's bound in records, or zero if there is none.
    fn window_records(&self) -> f64 {
        match self.rule {
            FlushRule::Strict => 0.0,
            FlushRule::Window { records_max, .. } => records_max.unwrap_or(0) as f64,
        }
    }

    /// How far the partition has come towards the nearer bound of its flush window.
    fn window_used(&self) -> f64 {
        let ratio = |used: f64, bound: f64| if bound > 0.0 { used / bound } else { 0.0 };
        ratio(self.unsynced_age.as_secs_f64(), self.window_seconds())
            .max(ratio(self.unsynced_records as f64, self.window_records()))
    }
}

/// Every partition of every topic. The samples are not all from the same moment.
pub(crate) struct TopicMetrics(Vec<(Arc<Topic>, Vec<Sample>)>);

impl TopicMetrics {
    pub(crate) async fn take(mailboxes: &Mailboxes, metadata: &Metadata) -> Self {
        let partitions = metadata.topics().flat_map(|topic| topic.partition_ids());
        let sample = |core: &Core, partition: PartitionId, ()| {
            Some((partition.topic(), Sample::take(core, partition)?))
        };
        let mut samples = FxHashMap::<TopicId, Vec<Sample>>::default();
        for (topic, sample) in mailboxes.ask_owners(partitions.map(|id| (id, ())), sample).await {
            samples.entry(topic).or_default().push(sample);
        }
        let topics = metadata.topics();
        Self(topics.filter_map(|topic| Some((topic.clone(), samples.remove(&topic.id)?))).collect())
    }

    /// Sets the metrics of the broker as a whole.
    pub(crate) fn publish(&self, metrics: &Metrics) {
        let all = || self.0.iter().flat_map(|(_, samples)| samples);
        let max = |of: fn(&Sample) -> f64| all().map(of).fold(0.0, f64::max);
        metrics.unsynced_records.set(all().map(|it| it.unsynced_records).sum::<i64>() as f64);
        metrics.replica_lag_records.set(max(|it| it.lag.unwrap_or(0) as f64));
        let waiting = all()
            .filter(|it| it.lag.is_some())
            .filter_map(|it| Some(it.log?.offsets.appended() - it.high_watermark));
        metrics.waiting_records.set(waiting.sum::<i64>() as f64);
        metrics.unsynced_age_seconds.set(max(|it| it.unsynced_age.as_secs_f64()));
        metrics.flush_window_seconds.set(max(Sample::window_seconds));
        metrics.flush_window_records.set(max(Sample::window_records));
    }

    pub(crate) fn describe_topics(&self, page: &mut Page, reports: &[CoreReport]) {
        let sums = |mut family: Family, of: fn(&Sample) -> u64| {
            for (topic, samples) in &self.0 {
                family.add(&[("topic", &topic.name)], samples.iter().map(of).sum::<u64>());
            }
        };
        let help = "Records appended to a topic, without duplicates.";
        sums(page.counter("flushline_topic_records_in_total", help), |it| it.totals.records);
        let help = "Bytes of the batches appended to a topic.";
        sums(page.counter("flushline_topic_bytes_in_total", help), |it| it.totals.bytes);
        let help = "Bytes of a topic's durable batches.";
        sums(page.gauge("flushline_topic_size_bytes", help), |it| {
            it.log.map_or(0, |log| log.size_bytes)
        });
        sums(page.gauge("flushline_topic_partitions", "A topic's partitions."), |_| 1);
        let help = "A topic's records that are acknowledged and not yet durable.";
        sums(page.gauge("flushline_topic_unsynced_records", help), |it| it.unsynced_records as u64);

        let help = "Bytes of the batches fetched from a topic.";
        let mut family = page.counter("flushline_topic_bytes_out_total", help);
        for (topic, _) in &self.0 {
            let bytes = reports.iter().filter_map(|core| core.counters.bytes_out.get(&topic.id));
            family.add(&[("topic", &topic.name)], bytes.sum::<u64>());
        }
    }

    /// Only for the topics that have a flush window.
    pub(crate) fn describe_windows(&self, page: &mut Page) {
        let maxima = |mut family: Family, of: fn(&Sample) -> f64| {
            for (topic, samples) in &self.0 {
                if samples.iter().any(|it| it.rule != FlushRule::Strict) {
                    family
                        .add(&[("topic", &topic.name)], samples.iter().map(of).fold(0.0, f64::max));
                }
            }
        };
        let help = "The time bound of a topic's flush window.";
        let family = page.gauge("flushline_topic_flush_window_seconds", help);
        maxima(family, Sample::window_seconds);
        let help = "Time since a topic's oldest record that is not yet durable was acknowledged.";
        let family = page.gauge("flushline_topic_unsynced_age_seconds", help);
        maxima(family, |it| it.unsynced_age.as_secs_f64());
        let help = "How far a topic's fullest partition has come towards its nearer bound.";
        maxima(page.gauge("flushline_topic_flush_window_used_ratio", help), Sample::window_used);
    }

    pub(crate) fn describe_partitions(&self, page: &mut Page) {
        let each = |mut family: Family, of: fn(&Sample) -> Option<i64>| {
            for (topic, samples) in &self.0 {
                for (index, value) in samples.iter().filter_map(|it| Some((it.index, of(it)?))) {
                    family.add(&[("topic", &topic.name), ("partition", &index)], value);
                }
            }
        };
        let help = "Bytes of a partition's durable batches.";
        each(page.gauge("flushline_partition_size_bytes", help), |it| {
            Some(it.log?.size_bytes as i64)
        });
        let help = "A partition's first offset.";
        each(page.gauge("flushline_partition_start_offset", help), |it| {
            Some(it.log?.offsets.start().get())
        });
        let help = "The offset after the last record that consumers may read.";
        each(page.gauge("flushline_partition_end_offset", help), |it| {
            Some(it.high_watermark.get())
        });
    }
}
