//! The metrics of the broker as a whole, registered once with a recorder of its own. Those of
//! cores, topics and groups are written onto a [`Page`] at each scrape.
//!
//! Request latencies go into a core's own histograms, which cost it a few nanoseconds, and reach
//! the exporter from another thread.

mod machine;
mod page;

use std::time::Duration;

pub(crate) use machine::{CORE_THREAD_PREFIX, describe_machine};
use metrics::{Counter, Gauge, Histogram, Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{
    Matcher, PrometheusBuilder, PrometheusHandle, PrometheusRecorder,
};
pub(crate) use page::{Family, Page};

use crate::quota::memory::Memory;

const SECONDS: &[f64] = &[
    0.000_025, 0.000_05, 0.000_1, 0.000_2, 0.000_35, 0.000_5, 0.000_75, 0.001, 0.001_5, 0.002_5,
    0.005, 0.007_5, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];

/// Declares the struct of handles; each field's name and comment are those of its metric.
macro_rules! handles {
    ($($(#[doc = $help:literal])+ $name:ident: $kind:ident,)+) => {
        #[derive(Clone)]
        pub(crate) struct Metrics {
            $($(#[doc = $help])+ pub(crate) $name: $kind,)+
        }

        impl Metrics {
            fn register(recorder: &PrometheusRecorder) -> Self {
                Self {
                    $($name: Handle::register(
                        recorder,
                        Key::from_static_name(concat!("flushline_", stringify!($name))),
                        concat!($($help),+).trim_start(),
                    ),)+
                }
            }
        }
    };
}

handles! {
    /// From a produce request's last byte to its answer.
    produce_latency_seconds: Histogram,
    /// Time to answer a fetch, without its wait for new records.
    fetch_latency_seconds: Histogram,
    /// Time to write and sync one commit round.
    sync_duration_seconds: Histogram,
    /// Records in one commit round.
    commit_records: Histogram,
    /// Bytes in one commit round.
    commit_bytes: Histogram,
    /// Time for which a full flush window held an acknowledgement back.
    acknowledgement_hold_seconds: Histogram,
    /// From the controller's decision to elect leaders until the quorum has agreed on them.
    leader_election_duration_seconds: Histogram,

    /// Records appended, without duplicates.
    records_in_total: Counter,
    /// Bytes of the batches appended, as stored.
    bytes_in_total: Counter,
    /// Bytes of the batches fetched.
    bytes_out_total: Counter,
    /// Batches that were answered with an error.
    produce_errors_total: Counter,
    /// HTTP requests answered.
    http_requests_total: Counter,
    /// HTTP requests answered with an error.
    http_errors_total: Counter,
    /// Posted records that were left out under on_error=skip.
    http_skipped_records_total: Counter,
    /// Batches that a producer sent again, and that were not stored again.
    duplicate_batches_total: Counter,
    /// Forward gaps in a producer's sequence that were allowed after a lost flush window.
    sequence_gaps_total: Counter,
    /// Syncs of files and directories.
    syncs_total: Counter,
    /// Bytes written to disk.
    disk_written_bytes_total: Counter,
    /// Checkpoints completed.
    checkpoints_total: Counter,
    /// Compaction passes completed, each over one partition.
    compactions_total: Counter,
    /// Connections that the broker closed for a bad request or login, a stall or a limit.
    connections_dropped_total: Counter,
    /// Logins that were refused for a wrong name or password.
    failed_logins_total: Counter,
    /// Things that a caller asked for and the ACLs refused.
    denials_total: Counter,
    /// Bytes of the batches that this broker copied from leaders.
    replicated_bytes_total: Counter,
    /// Stored bytes that were read to check them.
    scrubbed_bytes_total: Counter,
    /// Damaged places that the scrubber or a reader has found.
    damage_found_total: Counter,
    /// Damaged segments that were replaced by whole ones.
    mended_segments_total: Counter,
    /// Bytes of the batches that this broker copied from other replicas to mend its logs.
    mend_fetched_bytes_total: Counter,
    /// Offsets that a repair took out, and that were given up because no replica has them.
    given_up_offsets_total: Counter,
    /// Partitions that got a new leader while this node was the active controller.
    leader_elections_total: Counter,
    /// Those of the elections that may have lost acknowledged records.
    unclean_leader_elections_total: Counter,

    /// 1 while the broker serves clients, 0 while it starts or stops.
    serving: Gauge,
    /// Records whose acknowledgement waits for a sync or for followers.
    waiting_records: Gauge,
    /// Records that are acknowledged and not yet durable.
    unsynced_records: Gauge,
    /// Time since the oldest record that is not yet durable was acknowledged.
    unsynced_age_seconds: Gauge,
    /// The most unsynced records since the start: the sum of each core's peak.
    unsynced_records_peak: Gauge,
    /// The most unsynced records in any one partition since the start.
    partition_unsynced_records_peak: Gauge,
    /// The widest time bound of any partition's flush window; 0 if none has a window.
    flush_window_seconds: Gauge,
    /// The widest record bound of any partition's flush window; 0 if none has such a bound.
    flush_window_records: Gauge,
    /// Partitions on this broker.
    partitions: Gauge,
    /// Partitions that this broker leads.
    leader_partitions: Gauge,
    /// Partitions that this broker leads and that have a replica out of sync.
    under_replicated_partitions: Gauge,
    /// Partitions that this broker leads and that have fewer than min.insync.replicas in sync.
    under_min_isr_partitions: Gauge,
    /// Partitions of the cluster that have no leader, as far as this node knows.
    offline_partitions: Gauge,
    /// Partitions of the cluster, each counted once.
    cluster_partitions: Gauge,
    /// Brokers of the cluster that have stopped or gone silent, as far as this node knows.
    fenced_brokers: Gauge,
    /// 1 on the node that leads the metadata quorum.
    active_controller: Gauge,
    /// The most records that any follower lacks of a partition that this broker leads.
    replica_lag_records: Gauge,
    /// Partitions that refuse reads and writes after a storage failure.
    offline_logs: Gauge,
    /// Partitions with damage that has not been mended yet.
    damaged_logs: Gauge,
    /// The share of the scrubber's current pass that is done, on the core that is furthest behind.
    scrub_progress_ratio: Gauge,
    /// The longest that any stored byte may have gone unchecked.
    scrub_age_seconds: Gauge,
    /// The time within which the scrubber is to check every stored byte.
    scrub_interval_seconds: Gauge,
    /// 1 while no majority of the voters answers this node.
    cut_off: Gauge,
    /// Cores whose journal failed, with all their partitions.
    offline_cores: Gauge,
    /// 1 while writes are refused for lack of disk space.
    disk_full: Gauge,
    /// Journal bytes that are not yet checkpointed.
    journal_used_bytes: Gauge,
    /// Open Kafka and HTTP connections.
    connections: Gauge,
}

trait Handle {
    fn register(recorder: &PrometheusRecorder, key: Key, help: &'static str) -> Self;
}

macro_rules! handle {
    ($kind:ty, $describe:ident, $register:ident) => {
        impl Handle for $kind {
            fn register(recorder: &PrometheusRecorder, key: Key, help: &'static str) -> Self {
                recorder.$describe(key.name().to_owned().into(), None, help.into());
                recorder.$register(&key, &Metadata::new(module_path!(), Level::INFO, None))
            }
        }
    };
}

handle!(Counter, describe_counter, register_counter);
handle!(Gauge, describe_gauge, register_gauge);
handle!(Histogram, describe_histogram, register_histogram);

/// Renders the metrics as Prometheus text.
pub(crate) struct Exporter {
    handle: PrometheusHandle,
    memory: Memory,
    /// Bytes in use and waits, for each of [`Memory::pools`].
    pools: [(Gauge, Counter); 5],
}

impl Exporter {
    pub(crate) fn new(memory: Memory) -> (Self, Metrics) {
        let powers = |of: f64, range: std::ops::Range<i32>| -> Vec<f64> {
            range.map(|exponent| of.powi(exponent)).collect()
        };
        let suffix = |text: &str| Matcher::Suffix(text.into());
        let recorder = PrometheusBuilder::new()
            .set_buckets(SECONDS)
            .and_then(|b| b.set_buckets_for_metric(suffix("_records"), &powers(2.0, 0..21)))
            .and_then(|b| b.set_buckets_for_metric(suffix("_bytes"), &powers(2.0, 7..28)))
            .expect("no list of buckets is empty")
            .build_recorder();
        let pools = memory.pools().map(|(pool, memory)| {
            let key = |name: &'static str| Key::from_parts(name, vec![Label::new("pool", pool)]);
            let limit = "Memory that requests and responses may reserve.";
            Gauge::register(&recorder, key("flushline_memory_limit_bytes"), limit)
                .set(memory.capacity() as f64);
            let used = "Memory that requests and responses have reserved.";
            let waits = "Requests and responses that had to wait for memory.";
            (
                Gauge::register(&recorder, key("flushline_memory_used_bytes"), used),
                Counter::register(&recorder, key("flushline_memory_waits_total"), waits),
            )
        });
        (Self { handle: recorder.handle(), memory, pools }, Metrics::register(&recorder))
    }

    /// Folds samples into their buckets; they pile up otherwise.
    pub(crate) fn upkeep(&self) {
        self.handle.run_upkeep();
    }

    pub(crate) fn render(&self) -> Page {
        for ((used, waits), (_, pool)) in self.pools.iter().zip(self.memory.pools()) {
            used.set((pool.capacity() - pool.free_bytes()) as f64);
            waits.absolute(pool.waits() as u64);
        }
        Page(self.handle.render())
    }
}

/// The latencies of one kind of request on one core, since they were last published.
pub(crate) struct Latencies(hdrhistogram::Histogram<u32>);

impl Default for Latencies {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(2).expect("two significant figures are in range"))
    }
}

impl Latencies {
    pub(crate) fn record(&mut self, latency: Duration) {
        // Without a highest value the histogram grows to fit, so this cannot fail.
        let _ = self.0.record(latency.as_nanos() as u64);
    }

    pub(crate) fn publish(&self, histogram: &Histogram) {
        for step in self.0.iter_recorded() {
            let latency = Duration::from_nanos(self.0.median_equivalent(step.value_iterated_to()));
            histogram.record_many(latency, step.count_at_value() as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_reach_their_buckets() {
        let (exporter, metrics) = Exporter::new(Memory::new(1 << 20));
        let mut latencies = Latencies::default();
        [90, 90, 20_000].map(Duration::from_micros).into_iter().for_each(|l| latencies.record(l));
        latencies.publish(&metrics.produce_latency_seconds);

        let text = exporter.render().into_text();
        for (bound, count) in [("0.00005", 0), ("0.0001", 2), ("0.015", 2), ("0.025", 3)] {
            let line = format!("produce_latency_seconds_bucket{{le=\"{bound}\"}} {count}\n");
            assert!(text.contains(&line), "no {line} in {text}");
        }
    }
}
