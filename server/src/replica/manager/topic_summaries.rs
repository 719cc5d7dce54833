//! Sums up a core's replicas by topic, for the metrics.
//!
//! A topic's summary is kept until one of its replicas or its metadata changes, so a scrape reads
//! no partition of an idle topic. There is one summary for each topic with a replica on the core.

use std::sync::Arc;
use std::time::Duration;

use flushline_records::{PartitionId, TopicId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Job, ReplicaManager};
use crate::cluster::metadata::Topic;
use crate::config::FlushRule;
use crate::replica::partition::Replica;

/// How many partitions are read at once, between the core's other work.
const SLICE_PARTITIONS: usize = 256;

/// Each summary, with the metadata for which it was made.
pub(super) type TopicSummaries = FxHashMap<TopicId, (Arc<Topic>, Summary)>;

/// Some replicas. They were not all read at the same moment.
#[derive(Clone, Copy, Default)]
pub(in crate::replica) struct Summary {
    pub(in crate::replica) partitions: u64,
    pub(in crate::replica) records_in: u64,
    pub(in crate::replica) bytes_in: u64,
    pub(in crate::replica) batches_in: u64,
    pub(in crate::replica) compressed_batches_in: u64,
    pub(in crate::replica) size_bytes: u64,
    pub(in crate::replica) unsynced_records: u64,
    /// The records above the high watermarks of the leaders.
    pub(in crate::replica) waiting_records: i64,
    /// The most records that any follower of these leaders lacks.
    pub(in crate::replica) lag: i64,
    pub(in crate::replica) unsynced_age: Duration,
    pub(in crate::replica) has_window: bool,
    /// The widest bounds of any flush window. Zero if there is no such bound.
    pub(in crate::replica) window_age: Duration,
    pub(in crate::replica) window_records: i64,
    /// How far the fullest partition has come towards the nearer bound of its flush window.
    pub(in crate::replica) window_used: f64,
}

impl Summary {
    pub(in crate::replica) fn and(self, other: Self) -> Self {
        Self {
            partitions: self.partitions + other.partitions,
            records_in: self.records_in + other.records_in,
            bytes_in: self.bytes_in + other.bytes_in,
            batches_in: self.batches_in + other.batches_in,
            compressed_batches_in: self.compressed_batches_in + other.compressed_batches_in,
            size_bytes: self.size_bytes + other.size_bytes,
            unsynced_records: self.unsynced_records + other.unsynced_records,
            waiting_records: self.waiting_records + other.waiting_records,
            lag: self.lag.max(other.lag),
            unsynced_age: self.unsynced_age.max(other.unsynced_age),
            has_window: self.has_window || other.has_window,
            window_age: self.window_age.max(other.window_age),
            window_records: self.window_records.max(other.window_records),
            window_used: self.window_used.max(other.window_used),
        }
    }
}

impl ReplicaManager {
    pub(in crate::replica) async fn summarize_topics(&self) -> Vec<(TopicId, Summary)> {
        let mut summaries = self.summaries.lock().await;
        let metadata = self.latest_metadata();
        let touched = self.take_touched(Job::Metrics).into_iter();
        let mut stale: FxHashSet<_> = touched.map(PartitionId::topic).collect();
        for (&id, (topic, summary)) in summaries.iter() {
            let is_same = metadata.topic_by_id(id).is_some_and(|it| Arc::ptr_eq(it, topic));
            // Unsynced records grow older without any change.
            if !is_same || summary.unsynced_records > 0 {
                stale.insert(id);
            }
        }
        let mut read = 0;
        for id in stale {
            summaries.remove(&id);
            let Some(topic) = metadata.topic_by_id(id) else { continue };
            let mut sum = Summary::default();
            for partition in topic.partition_ids().filter(|&it| self.owns(it)) {
                let one = self.inspect(partition, |replica| self.summarize(partition, replica));
                sum = sum.and(one.unwrap_or_default());
                read += 1;
                if read % SLICE_PARTITIONS == 0 {
                    tokio::task::yield_now().await;
                }
            }
            if sum.partitions > 0 {
                summaries.insert(id, (topic.clone(), sum));
            }
        }
        summaries.iter().map(|(&id, &(_, summary))| (id, summary)).collect()
    }

    fn summarize(&self, id: PartitionId, replica: &Replica) -> Summary {
        let (window_age, window_records) = match replica.flush_rule() {
            FlushRule::Strict => (Duration::ZERO, 0),
            FlushRule::Window { age_max, records_max, .. } => (age_max, records_max.unwrap_or(0)),
        };
        let (unsynced_age, unsynced_records) =
            (replica.unsynced_age(self.clock.now()), replica.unsynced_records());
        let ratio = |used: f64, bound: f64| if bound > 0.0 { used / bound } else { 0.0 };
        let led_log = self.store.offsets(id).ok().filter(|_| replica.is_leader());
        Summary {
            partitions: 1,
            records_in: replica.totals.records,
            bytes_in: replica.totals.bytes,
            batches_in: replica.totals.batches,
            compressed_batches_in: replica.totals.compressed_batches,
            size_bytes: self.store.size(id).unwrap_or(0),
            unsynced_records: unsynced_records as u64,
            waiting_records: led_log.map_or(0, |log| log.appended() - replica.high_watermark()),
            lag: replica.follower_lag(),
            unsynced_age,
            has_window: replica.flush_rule() != FlushRule::Strict,
            window_age,
            window_records,
            window_used: ratio(unsynced_age.as_secs_f64(), window_age.as_secs_f64())
                .max(ratio(unsynced_records as f64, window_records as f64)),
        }
    }
}
