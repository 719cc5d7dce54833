//! What a broker on this machine used during a run, from its metrics and from `/proc`.

use std::fs;

use anyhow::Context;
use serde::Serialize;

use crate::Broker;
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
pub(crate) struct Reading {
    syncs: f64,
    written_bytes: f64,
    cpu_ticks: u64,
    machine_ticks: u64,
    io_wait_ticks: u64,
    peak_rss_bytes: u64,
    peak_unsynced_records: u64,
    pub(crate) journal_bytes: u64,
}

impl Reading {
    pub(crate) async fn take(broker: &Broker) -> anyhow::Result<Self> {
        let mut sum = Self { peak_rss_bytes: peak_rss_bytes(broker)?, ..Self::default() };
        for node in &broker.nodes {
            let metrics = node.metrics().await?;
            sum.syncs += metrics.sum("flushline_syncs_total")?;
            sum.written_bytes += metrics.sum("flushline_disk_written_bytes_total")?;
            sum.peak_unsynced_records += metrics.sum("flushline_unsynced_records_peak")? as u64;
            sum.journal_bytes += metrics.sum("flushline_journal_used_bytes")? as u64;
            // proc(5): user and system time are the 12th and 13th fields after the command's name.
            let stat = fs::read_to_string(format!("/proc/{}/stat", node.process()?.id()))?;
            let ticks = numbers(stat.rsplit(')').next().unwrap_or_default(), 11, 2)?;
            sum.cpu_ticks += ticks.iter().sum::<u64>();
        }
        // The machine's first line has eight states, of which the fifth is I/O wait.
        let machine = numbers(&fs::read_to_string("/proc/stat")?, 1, 8)?;
        Ok(Self { machine_ticks: machine.iter().sum(), io_wait_ticks: machine[4], ..sum })
    }

    pub(crate) fn since(&self, start: &Self) -> Usage {
        let ticks_per_second = rustix::param::clock_ticks_per_second() as f64;
        let machine_ticks = self.machine_ticks.saturating_sub(start.machine_ticks).max(1);
        let io_wait_ticks = self.io_wait_ticks.saturating_sub(start.io_wait_ticks);
        Usage {
            syncs: (self.syncs - start.syncs) as u64,
            written_bytes: (self.written_bytes - start.written_bytes) as u64,
            cpu_seconds: (self.cpu_ticks - start.cpu_ticks) as f64 / ticks_per_second,
            io_wait_share: io_wait_ticks as f64 / machine_ticks as f64,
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

fn numbers(text: &str, skip: usize, count: usize) -> anyhow::Result<Vec<u64>> {
    let mut words = text.split_whitespace().skip(skip);
    (0..count).map(|_| Ok(words.next().context("a line of /proc is short")?.parse()?)).collect()
}
