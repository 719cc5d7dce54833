//! Seeded rounds of faults against a cluster of three. The caller runs the load and verifies it.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::{Cluster, Keep, Stall};

/// A clock stays wrong for at least this long. Set the retention check interval below it.
pub(crate) const CLOCK_JUMP_MIN: Duration = Duration::from_secs(1);

/// The state of the cluster while a round waits for the load.
pub(crate) enum Phase<'a> {
    /// The fault has just been injected on this node, and is still in effect.
    Injected(Fault, i32, &'a Cluster),
    Recovered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Kill,
    Pause,
    /// Needs [`Cluster::in_namespaces`].
    Partition,
    /// Needs [`Cluster::on_volatile_disks`].
    PowerCut,
    /// Needs [`Cluster::on_volatile_disks`].
    StalledDisk,
    /// Needs [`Cluster::on_volatile_disks`].
    FullDisk,
    /// Needs [`Cluster::with_movable_clocks`].
    ClockJump,
}

pub(crate) struct Faults {
    rng: SmallRng,
    kinds: Vec<Fault>,
    /// The kinds that have yet to be used in this cycle, so that even a short run has each kind.
    pending_kinds: Vec<Fault>,
    /// The number of rounds, by kind of fault and number of nodes affected.
    pub(crate) counts: BTreeMap<(Fault, usize), u64>,
}

impl Faults {
    pub(crate) fn new(seed: u64, kinds: &[Fault]) -> Self {
        let (rng, kinds) = (SmallRng::seed_from_u64(seed), kinds.to_vec());
        Self { rng, kinds, pending_kinds: Vec::new(), counts: BTreeMap::new() }
    }

    /// Injects a fault on one or more nodes, and then removes it. The nodes may still be catching
    /// up on return.
    ///
    /// `await_progress` must block until the load has made progress. It is called at the end of the
    /// round, and also during most faults that leave a majority healthy.
    #[track_caller]
    pub(crate) fn round(&mut self, cluster: &mut Cluster, mut await_progress: impl FnMut(Phase)) {
        let (fault, targets) = (self.next_fault(), self.pick_targets(cluster));
        let waits_for_load = targets.len() == 1 && self.rng.random_bool(0.7);
        // Some outages end before another node notices, and some in the middle of the failover.
        let outage = Duration::from_millis(self.rng.random_range(0..3000));
        *self.counts.entry((fault, targets.len())).or_default() += 1;
        let until = if waits_for_load { "the load goes on".into() } else { format!("{outage:?}") };
        println!("round {}: {fault:?} of {targets:?}, until {until}", self.rounds());

        let stalls = self.inject(cluster, fault, &targets);
        if waits_for_load {
            await_progress(Phase::Injected(fault, targets[0], cluster))
        } else {
            std::thread::sleep(outage)
        }
        match fault {
            Fault::Kill | Fault::PowerCut => cluster.start(&targets),
            Fault::Pause => {
                for &id in &targets {
                    cluster[id].resume();
                }
            }
            Fault::Partition => cluster.network().heal(),
            Fault::StalledDisk => drop(stalls),
            Fault::FullDisk => {
                for &id in &targets {
                    cluster.disk(id).free();
                }
            }
            Fault::ClockJump => {
                for &id in &targets {
                    cluster[id].set_clock_offset(0);
                }
            }
        }
        await_progress(Phase::Recovered);
    }

    pub(crate) fn rounds(&self) -> u64 {
        self.counts.values().sum()
    }

    fn next_fault(&mut self) -> Fault {
        if self.pending_kinds.is_empty() {
            self.pending_kinds.clone_from(&self.kinds);
            self.pending_kinds.shuffle(&mut self.rng);
        }
        self.pending_kinds.pop().expect("a kind of fault")
    }

    /// The active controller is picked more often than the other nodes.
    fn pick_targets(&mut self, cluster: &Cluster) -> Vec<i32> {
        let mut targets = cluster.ids();
        targets.shuffle(&mut self.rng);
        if self.rng.random_bool(0.3) {
            let controller = cluster.controller();
            targets.sort_by_key(|&id| id != controller);
        }
        targets.truncate([1, 1, 1, 1, 2, 3][self.rng.random_range(0..6)]);
        targets
    }

    #[track_caller]
    fn inject(&mut self, cluster: &mut Cluster, fault: Fault, targets: &[i32]) -> Vec<Stall> {
        match fault {
            Fault::StalledDisk => {
                return targets.iter().map(|&id| cluster.disk(id).stall()).collect();
            }
            Fault::FullDisk => {
                for &id in targets {
                    cluster.disk(id).fill();
                }
            }
            Fault::ClockJump => {
                // Further than the default retention, forwards or backwards.
                let days = self.rng.random_range(8..400) * if self.rng.random() { 1 } else { -1 };
                // A broker trusts a clock that agrees with its peers', so each jumps by a different
                // amount.
                for (&id, times) in targets.iter().zip(1..) {
                    println!("  node {id} by {} days", days * times);
                    cluster[id].set_clock_offset(days * times);
                }
                std::thread::sleep(CLOCK_JUMP_MIN);
            }
            Fault::Kill => {
                for &id in targets {
                    cluster[id].kill();
                }
            }
            Fault::Pause => {
                for &id in targets {
                    cluster[id].pause();
                }
            }
            Fault::PowerCut => {
                let torn = Keep::Some(self.rng.random());
                cluster.cut_power(targets, if self.rng.random() { torn } else { Keep::None });
            }
            // The two lose only their link to each other. The third node still reaches both.
            Fault::Partition if targets.len() == 2 => {
                cluster.network().sever(targets[0], targets[1]);
            }
            Fault::Partition => {
                for &id in targets {
                    cluster.isolate(id);
                }
            }
        }
        Vec::new()
    }
}
