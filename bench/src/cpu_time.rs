//! Where the machine's CPU time went during a run, from `/proc`.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;

/// The `stat` files of a broker's processes, and of a JVM's compiler threads among them.
#[derive(Default)]
pub(crate) struct WatchedProcesses {
    processes: Vec<PathBuf>,
    compilers: Vec<PathBuf>,
}

impl WatchedProcesses {
    pub(crate) fn new(ids: impl IntoIterator<Item = u32>) -> anyhow::Result<Self> {
        let mut watched = Self::default();
        for id in ids {
            watched.processes.push(format!("/proc/{id}/stat").into());
            for thread in fs::read_dir(format!("/proc/{id}/task"))? {
                let thread = thread?.path();
                // A thread may end while the list is read.
                let name = fs::read_to_string(thread.join("comm")).unwrap_or_default();
                if name.contains("CompilerThre") {
                    watched.compilers.push(thread.join("stat"));
                }
            }
        }
        Ok(watched)
    }
}

/// The counters behind a [`CpuTime`] at one moment, in clock ticks.
pub(crate) struct CpuTicks {
    taken: Instant,
    broker: u64,
    compilers: u64,
    load: u64,
    machine: u64,
    io_wait: u64,
    steal: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuTime {
    pub(crate) wall_seconds: f64,
    /// User and system time of all the broker's threads.
    pub(crate) broker_seconds: f64,
    /// The part of that which a JVM spent compiling.
    pub(crate) jit_seconds: f64,
    /// Of this process, which sends the load.
    pub(crate) load_seconds: f64,
    /// Of the whole machine's CPU time.
    pub(crate) io_wait_share: f64,
    /// The share of the whole machine's CPU time that its hypervisor gave to others.
    pub(crate) steal_share: f64,
}

impl CpuTicks {
    pub(crate) fn take(watched: &WatchedProcesses) -> anyhow::Result<Self> {
        // The machine's first line has eight states: the fifth is I/O wait, and the last steal.
        let machine = numbers(&fs::read_to_string("/proc/stat")?, 1, 8)?;
        Ok(Self {
            taken: Instant::now(),
            broker: used(&watched.processes)?,
            compilers: used(&watched.compilers)?,
            load: used(&["/proc/self/stat".into()])?,
            machine: machine.iter().sum(),
            io_wait: machine[4],
            steal: machine[7],
        })
    }

    pub(crate) fn since(&self, start: &Self) -> CpuTime {
        let gain = |of: fn(&Self) -> u64| of(self).saturating_sub(of(start)) as f64;
        let per_second = rustix::param::clock_ticks_per_second() as f64;
        let machine = gain(|ticks| ticks.machine).max(1.0);
        CpuTime {
            wall_seconds: (self.taken - start.taken).as_secs_f64(),
            broker_seconds: gain(|ticks| ticks.broker) / per_second,
            jit_seconds: gain(|ticks| ticks.compilers) / per_second,
            load_seconds: gain(|ticks| ticks.load) / per_second,
            io_wait_share: gain(|ticks| ticks.io_wait) / machine,
            steal_share: gain(|ticks| ticks.steal) / machine,
        }
    }
}

fn used(stats: &[PathBuf]) -> anyhow::Result<u64> {
    let mut ticks = 0;
    for path in stats {
        let stat = fs::read_to_string(path).context("the broker has ended")?;
        // proc(5): user and system time are the 12th and 13th fields after the command's name.
        ticks += numbers(stat.rsplit(')').next().unwrap_or_default(), 11, 2)?.iter().sum::<u64>();
    }
    Ok(ticks)
}

pub(crate) fn numbers(text: &str, skip: usize, count: usize) -> anyhow::Result<Vec<u64>> {
    let mut words = text.split_whitespace().skip(skip);
    (0..count).map(|_| Ok(words.next().context("a line of /proc is short")?.parse()?)).collect()
}
