//! Pins a core's thread to a CPU, for as long as the core has that CPU to itself.
//!
//! A pinned thread waits behind whatever else runs on its CPU, even while other CPUs are idle. So a
//! core that the kernel reports as waiting is unpinned, and tries its own CPU again later.

use std::time::Duration;

use procfs::FromRead;
use procfs::process::Schedstat;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::time::sleep;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A core shares its CPU if it has waited this long between two checks, and for a quarter of the
/// time that it ran.
const WAIT_MIN: Duration = Duration::from_millis(10);
/// How many checks without such a wait come before the next pinning: 10 seconds at first, and
/// twice as many after each unpinning, up to about 10 minutes.
const CALM_CHECKS_FIRST: u32 = 40;
const CALM_CHECKS_MAX: u32 = 2560;

pub(super) struct Pinning {
    core: usize,
    /// The process's CPUs, and the one among them that is the core's own.
    allowed: CpuSet,
    own: CpuSet,
}

/// Decides from each check whether the core should be pinned.
struct Contention {
    calm_checks_left: u32,
    next_calm_checks: u32,
}

impl Pinning {
    /// Pins the calling thread. Cores take the allowed CPUs in turn, and share them when there are
    /// too few.
    ///
    /// Nothing is pinned under a quota of fewer CPUs than are allowed. Other containers then use
    /// the same CPUs, and each broker among them would choose the first.
    pub(super) fn start(core: usize) -> Option<Self> {
        let pin = || {
            let allowed = sched_getaffinity(None)?;
            let quota = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
            if quota < allowed.count() as usize {
                return Ok(None);
            }
            let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle();
            let mut own = CpuSet::new();
            own.set(cpus.nth(core).ok_or(rustix::io::Errno::INVAL)?);
            sched_setaffinity(None, &own).map(|()| Some(Self { core, allowed, own }))
        };
        pin().unwrap_or_else(|error| {
            tracing::warn!("cannot pin core {core} to a CPU: {error}; it runs unpinned");
            None
        })
    }

    /// Unpins and pins the calling thread as its CPU is shared or not. It returns, and leaves the
    /// thread as it is, if the kernel does not report waits or refuses a change.
    pub(super) async fn adapt(self) {
        let Self { core, allowed, own } = self;
        let Some(mut before) = times() else { return };
        let (mut contention, mut is_pinned) = (Contention::new(), true);
        loop {
            sleep(CHECK_INTERVAL).await;
            // A lack of descriptors can fail one reading.
            let Some(now) = times() else { continue };
            let (ran, waited) = (now.0.saturating_sub(before.0), now.1.saturating_sub(before.1));
            before = now;
            let should_pin = contention.should_pin(ran, waited);
            if should_pin != is_pinned {
                tracing::debug!("core {core} waited {waited:?} for a CPU; pinned: {should_pin}");
                if sched_setaffinity(None, if should_pin { &own } else { &allowed }).is_err() {
                    return;
                }
                is_pinned = should_pin;
            }
        }
    }
}

/// How long the calling thread has run, and how long it has waited for a CPU.
fn times() -> Option<(Duration, Duration)> {
    let times = Schedstat::from_file("/proc/thread-self/schedstat").ok()?;
    Some((Duration::from_nanos(times.sum_exec_runtime), Duration::from_nanos(times.run_delay)))
}

impl Contention {
    fn new() -> Self {
        Self { calm_checks_left: 0, next_calm_checks: CALM_CHECKS_FIRST / 2 }
    }

    fn should_pin(&mut self, ran: Duration, waited: Duration) -> bool {
        if waited < WAIT_MIN.max(ran / 4) {
            self.calm_checks_left = self.calm_checks_left.saturating_sub(1);
        } else {
            if self.calm_checks_left == 0 {
                self.next_calm_checks = CALM_CHECKS_MAX.min(2 * self.next_calm_checks);
            }
            self.calm_checks_left = self.next_calm_checks;
        }
        self.calm_checks_left == 0
    }
}

#[test]
fn core_that_keeps_finding_its_cpu_shared_is_pinned_ever_more_seldom() {
    let (mut contention, ms) = (Contention::new(), Duration::from_millis);
    assert!(contention.should_pin(ms(1), ms(5)) && contention.should_pin(ms(200), ms(40)));
    let calm_checks_until_pinned = [(); 8].map(|()| {
        assert!(!contention.should_pin(ms(100), ms(100)));
        assert!(!contention.should_pin(ms(100), ms(100)));
        (1..10_000).find(|_| contention.should_pin(ms(100), ms(1))).unwrap()
    });
    assert_eq!(calm_checks_until_pinned, [40, 80, 160, 320, 640, 1280, 2560, 2560]);
}
