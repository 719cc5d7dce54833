//! Divides this machine's CPUs among several nodes. A node pins its cores to the first CPUs in its
//! affinity mask, so nodes with the same mask would all take the same CPUs.
//!
//! A share is a range of indexes into the CPUs that this process may use. It wraps around if there
//! are too few.

use std::ops::Range;
use std::sync::LazyLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that this process could use before it confined any of its threads.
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
pub fn count() -> usize {
    ALLOWED.count
}

/// Confines this thread, and the threads and processes that it starts, to `share`.
pub fn confine(share: Range<usize>) -> std::io::Result<()> {
    let all = ALLOWED.cpus?;
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| all.is_set(cpu)).collect();
    let mut chosen = CpuSet::new();
    for index in share.take(cpus.len()) {
        chosen.set(cpus[index % cpus.len()]);
    }
    Ok(sched_setaffinity(None, &chosen)?)
}

/// Runs `spawn` confined to `share`, which its children inherit, and restores this thread's CPUs.
///
/// # Errors
/// The system does not let this thread choose its CPUs.
pub fn with_affinity<T>(share: Range<usize>, spawn: impl FnOnce() -> T) -> std::io::Result<T> {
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
    let [first, second] = [0..1, 1..2].map(|share| with_affinity(share, own).unwrap());
    assert_eq!((first.count(), first == second), (1, all.count() == 1));
    assert_eq!(own(), all);
}
