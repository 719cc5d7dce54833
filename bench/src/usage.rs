//! What a broker on this machine used during a run, from its metrics and from `/proc`.

use std::fs;

use anyhow::Context;
use serde::Serialize;

use crate::Broker;
use crate::cpu_time::{CpuTime, numbers};
use crate::node::Node;

/// A broker's use of the machine while it was measured, summed over its nodes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Usage {
    /// Every sync, those of checkpoints included.
    pub syncs: u64,
    pub(crate) written_bytes: u64,
    /// User and system time of all its threads.
    pub cpu_seconds: f64,
    /// The share of the whole machine's CPU time that was spent idle, waiting for I/O.
    pub io_wait_share: f64,
    /// Since the broker started.
    pub(crate) peak_rss_bytes: u64,
    /// The most records that were acknowledged and not yet durable, since the broker started.
    pub peak_unsynced_records: u64,
    /// Not yet checkpointed when the run ended.
    pub(crate) journal_bytes: u64,
}

/// The counters behind a [`Usage`] at one moment.
#[derive(Default)]
pub(crate) struct UsageCounters {
    syncs: f64,
    written_bytes: f64,
    peak_rss_bytes: u64,
    peak_unsynced_records: u64,
    pub(crate) journal_bytes: u64,
}

impl UsageCounters {
    pub(crate) async fn take(broker: &Broker) -> anyhow::Result<Self> {
        let mut sum = Self { peak_rss_bytes: peak_rss_bytes(broker)?, ..Self::default() };
        for node in &broker.nodes {
            let metrics = node.metrics().await?;
            sum.syncs += metrics.sum("flushline_syncs_total")?;
            sum.written_bytes += metrics.sum("flushline_disk_written_bytes_total")?;
            sum.peak_unsynced_records += metrics.sum("flushline_unsynced_records_peak")? as u64;
            sum.journal_bytes += metrics.sum("flushline_journal_used_bytes")? as u64;
        }
        Ok(sum)
    }

    pub(crate) fn since(&self, start: &Self, cpu: CpuTime) -> Usage {
        Usage {
            syncs: (self.syncs - start.syncs) as u64,
            written_bytes: (self.written_bytes - start.written_bytes) as u64,
            cpu_seconds: cpu.broker_seconds,
            io_wait_share: cpu.io_wait_share,
            peak_rss_bytes: self.peak_rss_bytes,
            peak_unsynced_records: self.peak_unsynced_records,
            journal_bytes: self.journal_bytes,
        }
    }
}

pub(crate) fn peak_rss_bytes(broker: &Broker) -> anyhow::Result<u64> {
    let peak = |node: &Node| {
        let status = fs::read_to_string(format!("/proc/{}/status", node.process()?.id()))?;
        let (_, peak_kib) = status.split_once("VmHWM:").context("the broker has ended")?;
        Ok(numbers(peak_kib, 0, 1)?[0] << 10)
    };
    broker.nodes.iter().map(peak).sum()
}
