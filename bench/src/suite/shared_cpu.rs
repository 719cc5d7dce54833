//! The trial of a broker whose CPUs also run other programs' threads, which never sleep.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Instant;

use flushline_launcher::cpus::with_affinity;
use tokio::task::spawn_blocking;

use super::figures::{Figures, Quantity, figures};
use super::subject::BrokerUnderTest;
use super::workloads::PEAK;
use super::{cpu_clock, scenarios};
use crate::Workload;

/// 100 MB/s.
const LOAD: Workload = Workload { rate: Some(100_000_000 / PEAK.record_size), ..PEAK };

/// Each of the broker's `cpus` also runs `threads_per_cpu` busy threads, at the broker's priority.
pub(super) async fn run(
    subject: &BrokerUnderTest<'_>,
    cpus: Range<usize>,
    threads_per_cpu: u32,
) -> anyhow::Result<Figures> {
    scenarios::touch_memory(subject).await?;
    let mut target = subject.topic(None, &LOAD, &[]).await?;
    subject.settle().await?;

    let (is_wanted, mut threads) = (Arc::new(()), Vec::new());
    for cpu in cpus {
        for _ in 0..threads_per_cpu {
            let wanted = Arc::downgrade(&is_wanted);
            threads.push(spawn_blocking(move || with_affinity(cpu..cpu + 1, || spin(&wanted))));
        }
    }
    let mut run = figures(target.produce(subject.plan(&LOAD)).await?);
    drop(is_wanted);
    let mut busy_percent = 0.0;
    for thread in threads {
        busy_percent += thread.await??;
    }
    run.insert(Quantity::BusyCpuPercent, busy_percent);
    // The busy threads are in the load generator's process.
    run.entry(Quantity::LoadCpuPercent).and_modify(|load| *load = (*load - busy_percent).max(0.0));
    Ok(run)
}

/// Returns the percentage of a CPU that the thread got.
fn spin(wanted: &Weak<()>) -> f64 {
    let (before, started) = (cpu_clock::of_this_thread(), Instant::now());
    // Without a spin-loop hint, on which a hypervisor may give the CPU away.
    while wanted.strong_count() > 0 {}
    100.0 * (cpu_clock::of_this_thread() - before).div_duration_f64(started.elapsed())
}
