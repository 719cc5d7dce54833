//! A core's state at one moment, for the metrics and the readiness check.

use std::time::Duration;

use flushline_engine::Stats;

use super::Core;
use crate::metrics::Metrics;
use crate::settings::FlushRule;

pub(crate) struct Report {
    stats: Stats,
    partitions: usize,
    unsynced_records: i64,
    unsynced_age: Duration,
    unsynced_records_peak: i64,
    partition_unsynced_records_peak: i64,
    window: Duration,
    window_records: i64,
}

impl Core {
    pub(crate) fn report(&self) -> Report {
        let (now, partitions) = (self.now(), self.metadata().partition_count());
        let ledger = self.ledger.borrow();
        let mut report = Report {
            stats: self.store.stats(),
            partitions,
            unsynced_records: 0,
            unsynced_age: Duration::ZERO,
            unsynced_records_peak: ledger.unsynced_records_peak,
            partition_unsynced_records_peak: ledger.partition_unsynced_records_peak,
            window: Duration::ZERO,
            window_records: 0,
        };
        for replica in self.replicas.borrow().values() {
            if let FlushRule::Window { age_max, records_max } = replica.rule() {
                report.window = report.window.max(age_max);
                report.window_records = report.window_records.max(records_max.unwrap_or(0));
            }
            report.unsynced_records += replica.unsynced_records();
            report.unsynced_age = report.unsynced_age.max(replica.unsynced_age(now));
        }
        report
    }

    /// What keeps this core from serving all of its partitions, if anything does.
    pub(crate) fn fault(&self) -> Option<String> {
        let stats = self.store.stats();
        let fault = match (stats.is_offline(), stats.offline_logs(), stats.damaged_logs()) {
            (true, ..) => "its journal has failed".into(),
            (false, 0, 0) => return None,
            (false, offline, damaged) => format!("{offline} log(s) offline, {damaged} damaged"),
        };
        Some(format!("core {}: {fault}; the broker's log has the cause", self.index()))
    }
}

impl Report {
    /// Sets the metrics from the reports of all cores.
    pub(crate) fn publish(reports: &[Self], metrics: &Metrics) {
        let sum = |of: fn(&Self) -> f64| reports.iter().map(of).sum::<f64>();
        let max = |of: fn(&Self) -> f64| reports.iter().map(of).fold(0.0, f64::max);
        let total = |of: fn(Stats) -> u64| reports.iter().map(|report| of(report.stats)).sum();

        metrics.syncs_total.absolute(total(Stats::syncs));
        metrics.disk_written_bytes_total.absolute(total(Stats::written_bytes));
        metrics.checkpoints_total.absolute(total(Stats::checkpoints));
        metrics.journal_used_bytes.set(sum(|core| core.stats.journal_used_bytes() as f64));
        metrics.offline_logs.set(sum(|core| core.stats.offline_logs() as f64));
        metrics.damaged_logs.set(sum(|core| core.stats.damaged_logs() as f64));
        metrics.offline_cores.set(sum(|core| core.stats.is_offline().into()));
        metrics.disk_full.set(max(|core| core.stats.is_disk_full().into()));
        metrics.partitions.set(max(|core| core.partitions as f64));
        metrics.unsynced_records.set(sum(|core| core.unsynced_records as f64));
        metrics.unsynced_age_seconds.set(max(|core| core.unsynced_age.as_secs_f64()));
        metrics.unsynced_records_peak.set(sum(|core| core.unsynced_records_peak as f64));
        let partition_peak = max(|core| core.partition_unsynced_records_peak as f64);
        metrics.partition_unsynced_records_peak.set(partition_peak);
        metrics.flush_window_seconds.set(max(|core| core.window.as_secs_f64()));
        metrics.flush_window_records.set(max(|core| core.window_records as f64));
    }
}
