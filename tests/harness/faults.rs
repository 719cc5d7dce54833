//! Seeded rounds of faults against a cluster of three, under a load that is the caller's to judge.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::{Cluster, Keep, Stall};

/// A clock stays wrong for at least this long. Have retention checked more often.
pub(crate) const CLOCK_JUMP_MIN: Duration = Duration::from_secs(1);

/// What holds while a round waits for the load.
pub(crate) enum Phase<'a> {
    /// The fault has just struck this node, which has yet to be brought back.
    Struck(Fault, i32, &'a Cluster),
    Healed,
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
    /// The kinds that are still due, so that even a short run has each.
    deck: Vec<Fault>,
    /// How many rounds each kind has had, by the number of nodes that it struck.
    pub(crate) counts: BTreeMap<(Fault, usize), u64>,
}

impl Faults {
    pub(crate) fn new(seed: u64, kinds: &[Fault]) -> Self {
        let (rng, kinds) = (SmallRng::seed_from_u64(seed), kinds.to_vec());
        Self { rng, kinds, deck: Vec::new(), counts: BTreeMap::new() }
    }

    /// Strikes one node or more, and brings them back. They may still be catching up on return.
    ///
    /// `await_progress` must wait until the load has got further. It is called at the end, and
    /// also during most of the faults that spare a majority.
    #[track_caller]
    pub(crate) fn round(&mut self, cluster: &mut Cluster, mut await_progress: impl FnMut(Phase)) {
        let (fault, victims) = (self.draw_fault(), self.draw_victims(cluster));
        let is_outlived = victims.len() == 1 && self.rng.random_bool(0.7);
        // Some end before anyone notices, and some in the middle of the failover.
        let outage = Duration::from_millis(self.rng.random_range(0..3000));
        *self.counts.entry((fault, victims.len())).or_default() += 1;
        let until = if is_outlived { "the load goes on".into() } else { format!("{outage:?}") };
        println!("round {}: {fault:?} of {victims:?}, until {until}", self.rounds());

        let stalls = self.strike(cluster, fault, &victims);
        if is_outlived {
            await_progress(Phase::Struck(fault, victims[0], cluster))
        } else {
            std::thread::sleep(outage)
        }
        match fault {
            Fault::Kill | Fault::PowerCut => cluster.start(&victims),
            Fault::Pause => victims.iter().for_each(|&id| cluster[id].resume()),
            Fault::Partition => cluster.network().heal(),
            Fault::StalledDisk => drop(stalls),
            Fault::FullDisk => victims.iter().for_each(|&id| cluster.disk(id).free()),
            Fault::ClockJump => victims.iter().for_each(|&id| cluster[id].set_clock_offset(0)),
        }
        await_progress(Phase::Healed);
    }

    pub(crate) fn rounds(&self) -> u64 {
        self.counts.values().sum()
    }

    fn draw_fault(&mut self) -> Fault {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.kinds);
            self.deck.shuffle(&mut self.rng);
        }
        self.deck.pop().expect("a kind of fault")
    }

    /// The active controller is among them more often than the others.
    fn draw_victims(&mut self, cluster: &Cluster) -> Vec<i32> {
        let mut victims = cluster.ids();
        victims.shuffle(&mut self.rng);
        if self.rng.random_bool(0.3) {
            let controller = cluster.controller();
            victims.sort_by_key(|&id| id != controller);
        }
        victims.truncate([1, 1, 1, 1, 2, 3][self.rng.random_range(0..6)]);
        victims
    }

    #[track_caller]
    fn strike(&mut self, cluster: &mut Cluster, fault: Fault, victims: &[i32]) -> Vec<Stall> {
        match fault {
            Fault::StalledDisk => {
                return victims.iter().map(|&id| cluster.disk(id).stall()).collect();
            }
            Fault::FullDisk => victims.iter().for_each(|&id| cluster.disk(id).fill()),
            Fault::ClockJump => {
                // Past the default retention, either way.
                let days = self.rng.random_range(8..400) * if self.rng.random() { 1 } else { -1 };
                // Clocks that agree are believed, so each jumps by another amount.
                for (&id, times) in victims.iter().zip(1..) {
                    println!("  node {id} by {} days", days * times);
                    cluster[id].set_clock_offset(days * times);
                }
                std::thread::sleep(CLOCK_JUMP_MIN);
            }
            Fault::Kill => victims.iter().for_each(|&id| cluster[id].kill()),
            Fault::Pause => victims.iter().for_each(|&id| cluster[id].pause()),
            Fault::PowerCut => {
                let torn = Keep::Some(self.rng.random());
                cluster.cut_power(victims, if self.rng.random() { torn } else { Keep::None });
            }
            // Two lose only each other, and so disagree with the third about who is there.
            Fault::Partition if victims.len() == 2 => {
                cluster.network().sever(victims[0], victims[1]);
            }
            Fault::Partition => victims.iter().for_each(|&id| cluster.isolate(id)),
        }
        Vec::new()
    }
}
