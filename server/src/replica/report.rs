//! A core's state at one moment, for the metrics and the readiness check.

use std::sync::Arc;
use std::time::Duration;

use flushline_engine::{ScrubStats, Stats};

use super::core::Core;
use super::counters::CoreCounters;
use super::manager::UnsyncedRecords;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::metrics::{Family, Metrics, Page, StageHistograms};

pub(crate) struct CoreReport {
    pub(crate) metadata: Arc<Metadata>,
    pub(crate) counters: CoreCounters,
    stats: Stats,
    scrub: ScrubStats,
    scrub_interval: Duration,
    partitions: usize,
    unsynced: UnsyncedRecords,
}

impl CoreReport {
    pub(crate) fn take(core: &Core) -> Self {
        Self {
            metadata: core.metadata(),
            counters: core.counters.borrow().clone(),
            stats: core.store.stats(),
            scrub: core.store.scrub_stats(),
            scrub_interval: core.settings.cleaner.scrub_interval,
            partitions: core.replicas().replica_count(),
            unsynced: core.replicas().unsynced_records(),
        }
    }

    /// What keeps the core from serving all of its partitions, if anything does.
    pub(crate) fn fault(core: &Core) -> Option<String> {
        let (index, stats) = (core.index(), core.store.stats());
        let (offline, damaged) = (stats.offline_logs(), stats.damaged_logs());
        let fault = if stats.is_offline() {
            "its journal has failed".into()
        } else if offline > 0 || damaged > 0 {
            format!("{offline} log(s) offline, {damaged} damaged")
        } else if core.store.is_stalled() {
            return Some(format!("core {index}: its disk is stalled"));
        } else {
            return None;
        };
        Some(format!("core {index}: {fault}; the broker's log has the cause"))
    }

    /// Sets the metrics from the reports of all cores.
    pub(crate) fn publish(reports: &[Self], metrics: &Metrics) {
        let sum = |of: fn(&Self) -> f64| reports.iter().map(of).sum::<f64>();
        let max = |of: fn(&Self) -> f64| reports.iter().map(of).fold(0.0, f64::max);
        let total = |of: fn(Stats) -> u64| reports.iter().map(|report| of(report.stats)).sum();

        metrics.syncs_total.absolute(total(Stats::syncs));
        metrics.disk_written_bytes_total.absolute(total(Stats::written_bytes));
        metrics.checkpoints_total.absolute(total(Stats::checkpoints));
        metrics.journal_used_bytes.set(sum(|core| core.stats.journal_used_bytes() as f64));
        metrics.moved_bytes_total.absolute(total(Stats::moved_bytes));
        metrics.journal_backlog_ratio.set(max(|core| core.stats.journal_extents_share()));
        metrics.shared_file_bytes.set(sum(|core| core.stats.shared_file_bytes() as f64));
        metrics.deleted_bytes_age_seconds.set(max(|core| core.stats.stale_age().as_secs_f64()));
        metrics.offline_logs.set(sum(|core| core.stats.offline_logs() as f64));
        metrics.damaged_logs.set(sum(|core| core.stats.damaged_logs() as f64));
        let scrubbed = |of: fn(ScrubStats) -> u64| reports.iter().map(|it| of(it.scrub)).sum();
        metrics.scrubbed_bytes_total.absolute(scrubbed(|it| it.checked_bytes));
        metrics.damage_found_total.absolute(scrubbed(|it| it.damaged_places));
        metrics.mended_segments_total.absolute(scrubbed(|it| it.mended_segments));
        metrics.given_up_offsets_total.absolute(scrubbed(|it| it.given_up_offsets));
        metrics.scrub_progress_ratio.set(1.0 - max(|core| 1.0 - core.scrub.progress));
        metrics.scrub_age_seconds.set(max(|core| core.scrub.age.as_secs_f64()));
        metrics.scrub_interval_seconds.set(max(|core| core.scrub_interval.as_secs_f64()));
        metrics.offline_cores.set(sum(|core| core.stats.is_offline().into()));
        metrics.disk_full.set(max(|core| core.stats.is_disk_full().into()));
        metrics.partitions.set(sum(|core| core.partitions as f64));
        metrics.unsynced_records_peak.set(sum(|core| core.unsynced.total_peak as f64));
        let partition_peak = max(|core| core.unsynced.partition_peak as f64);
        metrics.partition_unsynced_records_peak.set(partition_peak);
    }

    /// Sets the metrics of the cluster, as `node` knows it.
    pub(crate) fn publish_cluster(metadata: &Metadata, node: NodeId, metrics: &Metrics) {
        let led = metadata.led_by(node);
        let mut under_min_isr = 0;
        // A partition below its minimum is under-replicated too.
        if led.under_replicated > 0 {
            for topic in metadata.topics() {
                let minimum = metadata.election_rules_of(topic).in_sync_min;
                let own = topic.partitions.iter().filter(|it| it.leader == Some(node));
                under_min_isr +=
                    own.filter(|it| it.in_sync.len() < it.in_sync_min(minimum)).count();
            }
        }
        metrics.leader_partitions.set(led.partitions as f64);
        metrics.under_replicated_partitions.set(led.under_replicated as f64);
        metrics.under_min_isr_partitions.set(under_min_isr as f64);
        metrics.offline_partitions.set(metadata.leaderless().count() as f64);
        metrics.cluster_partitions.set(metadata.partition_count() as f64);
        let brokers = metadata.brokers();
        metrics.fenced_brokers.set((brokers.iter().len() - brokers.unfenced().count()) as f64);
    }

    pub(crate) fn describe_stages(page: &mut Page, reports: &[Self]) {
        let cores: Vec<_> = reports.iter().map(|core| &core.counters.produce_stages).collect();
        StageHistograms::describe(page, &cores);
    }

    pub(crate) fn describe_cores(page: &mut Page, reports: &[Self]) {
        let each = |mut family: Family, of: fn(&Self) -> f64| {
            for (core, report) in reports.iter().enumerate() {
                family.add(&[("core", &core)], of(report));
            }
        };
        let help = "Time for which a core had a commit round on its way to the disk.";
        let family = page.counter("flushline_core_disk_wait_seconds_total", help);
        each(family, |core| core.counters.disk_wait.as_secs_f64());
        let family = page.counter("flushline_core_records_total", "Records that a core committed.");
        each(family, |core| core.counters.committed_records as f64);
        let family = page.gauge("flushline_core_partitions", "Partitions that a core owns.");
        each(family, |core| core.partitions as f64);
    }
}
