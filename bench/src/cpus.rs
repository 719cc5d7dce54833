//! Shares a machine among several brokers. Each pins its cores to the first CPUs that it may use,
//! so left alone they would all take the same ones.

use std::ops::Range;
use std::sync::LazyLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// What this process was allowed before it confined any of its threads.
static ALLOWED: LazyLock<Allowed> = LazyLock::new(|| Allowed {
    cpus: sched_getaffinity(None),
    count: std::thread::available_parallelism().map_or(1, usize::from),
});

struct Allowed {
    cpus: rustix::io::Result<CpuSet>,
    /// Fewer than `cpus` under a container's quota.
    count: usize,
}

/// How many CPUs this process can keep busy.
pub(crate) fn count() -> usize {
    ALLOWED.count
}

/// Keeps this thread, and those that it starts, on `share` of the process's CPUs. They are counted
/// from 0, and round again if there are too few.
pub(crate) fn confine(share: Range<usize>) -> std::io::Result<()> {
    let all = ALLOWED.cpus?;
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| all.is_set(cpu)).collect();
    let mut chosen = CpuSet::new();
    share.take(cpus.len()).for_each(|turn| chosen.set(cpus[turn % cpus.len()]));
    Ok(sched_setaffinity(None, &chosen)?)
}

/// Runs `spawn` so that its children may use only `share` of the process's CPUs. They are counted
/// from 0, and round again if there are too few.
///
/// # Errors
/// The system does not let this thread choose its CPUs.
pub fn on_cpus<T>(share: Range<usize>, spawn: impl FnOnce() -> T) -> std::io::Result<T> {
    let own = sched_getaffinity(None)?;
    confine(share)?;
    let spawned = spawn();
    sched_setaffinity(None, &own)?;
    Ok(spawned)
}

#[test]
fn neighbouring_shares_differ_and_the_thread_gets_its_cpus_back() {
    let own = || sched_getaffinity(None).unwrap();
    let all = own();
    let [first, second] = [0..1, 1..2].map(|share| on_cpus(share, own).unwrap());
    assert_eq!((first.count(), first == second), (1, all.count() == 1));
    assert_eq!(own(), all);
}
