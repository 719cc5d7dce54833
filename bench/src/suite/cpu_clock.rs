//! CPU time to the nanosecond, for costs that are too small to count in the kernel's clock ticks.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use rustix::time::{ClockId, clock_gettime};

use crate::cpu_time::{CpuTicks, CpuTime, numbers};
use crate::node::{self, Node};

/// The CPU time that the calling thread has used.
pub(super) fn of_this_thread() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("CPU time is not negative")
}

/// Measures the CPU time of all threads of some nodes.
pub(super) struct Stopwatch<'a> {
    nodes: &'a [Node],
    ticks: CpuTicks,
    nanos_by_thread: BTreeMap<PathBuf, u64>,
}

impl<'a> Stopwatch<'a> {
    pub(super) fn start(nodes: &'a [Node]) -> anyhow::Result<Self> {
        let mut nanos_by_thread = BTreeMap::new();
        for node in nodes {
            for thread in fs::read_dir(format!("/proc/{}/task", node.process()?.id()))? {
                let path = thread?.path().join("schedstat");
                // A thread may end while the list is read.
                if let Ok(text) = fs::read_to_string(&path) {
                    nanos_by_thread.insert(path, numbers(&text, 0, 1)?[0]);
                }
            }
        }
        ensure!(!nanos_by_thread.is_empty(), "this kernel has no /proc/PID/schedstat");
        Ok(Self { nodes, ticks: CpuTicks::take(&node::watch(nodes)?)?, nanos_by_thread })
    }

    pub(super) fn stop(self) -> anyhow::Result<CpuTime> {
        let end = Self::start(self.nodes)?;
        let mut nanos = 0;
        for (thread, after) in &end.nanos_by_thread {
            nanos += after.saturating_sub(self.nanos_by_thread.get(thread).copied().unwrap_or(0));
        }
        // Only the ticks include threads that have ended. User and system time may each be a tick
        // too high.
        let coarse = end.ticks.since(&self.ticks);
        let error = 2.0 * self.nodes.len() as f64 / rustix::param::clock_ticks_per_second() as f64;
        let broker_seconds = (nanos as f64 / 1e9).max(coarse.broker_seconds - error);
        Ok(CpuTime { broker_seconds, ..coarse })
    }
}
