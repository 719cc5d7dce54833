//! A producer, its coordinator and three partitions, with a crash between each two of their steps.
//!
//! A step is one call, one sync of the coordinator's log, one marker's arrival or the end of the
//! wait for markers. Each seed is run once for every step that it takes, with the crash there.
//! Markers that a dead coordinator had sent still arrive, in any order and however late.
//! `FLUSHLINE_SEEDS=0..1000` runs more seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flushline_records::batch::{Decision, Marker};
use flushline_records::{PartitionId, TopicId};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{self};

use super::TransactionError::{Ending, Fenced};
use super::coordinator::{Coordinator, Errand, Takeover, Turn};
use super::record::Stored;
use super::{Outcome, Phase, Producer};
use crate::config::TransactionSettings;
use crate::coordinator::runtime::{CoordinatorError, Entry, Log, Name, Outbox, Record, Replay};

const PARTITIONS: usize = 3;
const TRANSACTIONS: usize = 3;
const TIMEOUT_MS: i32 = 60_000;
const STEPS_MAX: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Crash {
    Coordinator,
    /// Another takes its place.
    Producer,
    /// Nobody does.
    ProducerForGood,
    Both,
}

#[derive(Default)]
struct Disk {
    records: Vec<Record>,
    synced: usize,
}

impl Log for Disk {
    fn write(&mut self, entry: Entry) -> Result<bool, CoordinatorError> {
        let Entry::Records(records, None) = entry else {
            panic!("its own log has no transactions")
        };
        self.records.extend_from_slice(records);
        Ok(true)
    }
}

/// What the engine does with one producer's records and markers.
#[derive(Default)]
struct Partition {
    last_ended: i32,
    /// The work whose record waits for a marker.
    open: Option<usize>,
    decided: BTreeMap<usize, Decision>,
}

/// What the producer asks for next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Next {
    Start,
    Add(usize),
    Write(usize),
    End(Decision),
    Nothing,
}

struct World {
    random: SmallRng,
    bytes_max: usize,
    id: Name,
    now: Duration,
    coordinator: Coordinator,
    used_bytes: AtomicUsize,
    disk: Disk,
    /// What waits for the log's next sync.
    unsent: Vec<Outbox>,
    /// Each with the partitions that have yet to confirm it.
    errands: Vec<(Errand, BTreeSet<PartitionId>)>,
    markers: Vec<(PartitionId, Marker)>,
    partitions: [Partition; PARTITIONS],

    producer: Producer,
    next: Next,
    /// Counts the transactions that it has begun, and names their records.
    work: usize,
    answer: Option<oneshot::Receiver<Outcome<()>>>,
    told: BTreeMap<usize, Decision>,
}

fn partition(index: usize) -> PartitionId {
    PartitionId::new(TopicId::new(uuid::Uuid::nil()), index as u32)
}

impl World {
    fn new(seed: u64) -> Self {
        let (now, coordinator, used_bytes, disk, unsent, errands, markers, partitions, told) =
            Default::default();
        let (random, producer) = (SmallRng::seed_from_u64(seed), Producer { id: -1, epoch: -1 });
        let (id, next, work, answer) = ("job".into(), Next::Start, 0, None);
        Self {
            random,
            bytes_max: 1 << 20,
            id,
            now,
            coordinator,
            used_bytes,
            disk,
            unsent,
            errands,
            markers,
            partitions,
            producer,
            next,
            work,
            answer,
            told,
        }
    }

    fn turn<T>(&mut self, work: impl FnOnce(&mut Coordinator, &Name, &mut Turn) -> T) -> T {
        let settings = TransactionSettings {
            timeout_ms_max: TIMEOUT_MS,
            id_idle_ms: 3_600_000,
            bytes_max: self.bytes_max,
            partitions: 1,
            segment_bytes: 0,
            factor: 1,
            in_sync_min: None,
        };
        let mut turn = Turn {
            now: self.now,
            wall_ms: self.now.as_millis() as i64,
            expiry_ms: self.now.as_millis() as i64,
            settings,
            record_bytes_max: 1000,
            usage: &self.used_bytes,
            log: &mut self.disk,
            outbox: Outbox::default(),
        };
        let result = work(&mut self.coordinator, &self.id, &mut turn);
        self.unsent.push(turn.outbox);
        result
    }

    /// Takes one of the steps that are possible, and returns whether there was any.
    fn step(&mut self) -> bool {
        let done = self.errands.iter().position(|(_, left)| left.is_empty());
        let is_ending = self.coordinator.describe(&self.id).is_ok_and(|it| it.marker().is_some());
        let is_waiting = is_ending && self.coordinator.alarm().is_some() && self.random.random();
        let possible = [
            (self.next != Next::Nothing, Self::produce as fn(&mut Self)),
            (!self.unsent.is_empty(), Self::sync),
            (!self.markers.is_empty(), Self::deliver),
            (done.is_some(), Self::report),
            (is_waiting, Self::lose_patience),
        ];
        let possible: Vec<_> =
            possible.into_iter().filter(|(is_possible, _)| *is_possible).collect();
        possible.choose(&mut self.random).map(|(_, step)| step(self)).is_some()
    }

    fn produce(&mut self) {
        let Some(answer) = &mut self.answer else { return self.ask() };
        match answer.try_recv() {
            Err(TryRecvError::Empty) => return,
            Err(TryRecvError::Closed) | Ok(Err(Ending)) => {}
            Ok(Err(error)) => panic!("{:?} was refused: {error}", self.next),
            Ok(Ok(())) => self.advance(),
        }
        self.answer = None;
    }

    fn ask(&mut self) {
        let ((reply, answer), next, mut producer) = (oneshot::channel(), self.next, self.producer);
        let fresh_id = self.random.random_range(0..i64::MAX);
        self.turn(|it, id, turn| {
            let outcome = match next {
                Next::End(decision) => return it.end(id, producer, decision, reply, turn),
                Next::Add(index) => it.add(id, producer, [partition(index)].into(), turn),
                Next::Write(index) => {
                    it.vouch(id, producer, vec![partition(index)]).map(|(_, open)| {
                        assert_eq!(
                            open,
                            [partition(index)],
                            "a partition that was added is not vouched for"
                        );
                    })
                }
                Next::Start | Next::Nothing => {
                    let takeover = Takeover { timeout_ms: TIMEOUT_MS, former: None, fresh_id };
                    it.take_over(id, takeover, turn).map(|given| producer = given)
                }
            };
            turn.answer(reply, outcome);
        });
        (self.producer, self.answer) = (producer, Some(answer));
    }

    fn advance(&mut self) {
        self.next = match self.next {
            Next::Add(index) => Next::Write(index),
            Next::Write(index) => {
                let earlier = self.partitions[index].open.replace(self.work);
                assert_eq!(earlier, None, "a transaction began before the last one's marker");
                match index + 1 {
                    PARTITIONS if self.random.random_ratio(1, 4) => Next::End(Decision::Abort),
                    PARTITIONS => Next::End(Decision::Commit),
                    next => Next::Add(next),
                }
            }
            ended => {
                if let Next::End(decision) = ended {
                    self.told.insert(self.work, decision);
                }
                self.work += 1;
                if self.told.len() < TRANSACTIONS { Next::Add(0) } else { Next::Nothing }
            }
        }
    }

    fn sync(&mut self) {
        self.disk.synced = self.disk.records.len();
        self.unsent.drain(..).for_each(Outbox::send);
        for errand in self.coordinator.take_errands() {
            self.markers.extend(errand.partitions.iter().map(|&at| (at, errand.marker)));
            self.errands.push((errand.clone(), errand.partitions));
        }
    }

    fn deliver(&mut self) {
        let (at, marker) =
            self.markers.swap_remove(self.random.random_range(0..self.markers.len()));
        let (partition, number) =
            (&mut self.partitions[at.index() as usize], marker.transaction().number());
        if number > partition.last_ended {
            partition.last_ended = number;
            partition.decided.extend(partition.open.take().map(|work| (work, marker.decision())));
        }
        for (_, left) in self.errands.iter_mut().filter(|(errand, _)| errand.marker == marker) {
            left.remove(&at);
        }
    }

    fn report(&mut self) {
        let done = self.errands.iter().position(|(_, left)| left.is_empty()).unwrap();
        let (errand, _) = self.errands.remove(done);
        self.turn(|it, _, turn| it.marked(&errand, turn)).unwrap();
    }

    /// The producer is answered before its markers are all written.
    fn lose_patience(&mut self) {
        self.now = self.coordinator.alarm().unwrap();
        self.turn(|it, _, turn| it.ring(turn));
    }

    fn crash(&mut self, crash: Crash) {
        if matches!(crash, Crash::Coordinator | Crash::Both) {
            let kept = self.random.random_range(self.disk.synced..=self.disk.records.len());
            self.disk.records.truncate(kept);
            self.markers.retain(|_| self.random.random());
            (self.unsent, self.errands, self.used_bytes) = Default::default();
            let mut replay = Stored::default();
            self.disk
                .records
                .iter()
                .for_each(|it| replay.record(None, &it.key, it.value.as_deref()).unwrap());
            self.turn(|it, _, turn| *it = Coordinator::restore(replay, turn));
        }
        if crash != Crash::Coordinator && self.next != Next::Nothing {
            self.next = if crash == Crash::ProducerForGood { Next::Nothing } else { Next::Start };
            self.answer = None;
        }
    }

    fn run_out(&mut self) {
        assert!((0..STEPS_MAX).any(|_| !self.step()), "{:?} is stuck", self.next);
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.turn(|it, _, turn| it.ring(turn));
        self.run_out();
    }

    fn judge(&mut self) {
        self.run_out();
        let was_open = self.coordinator.describe(&self.id).is_ok_and(|it| it.phase == Phase::Open);
        self.pass(Duration::from_millis(TIMEOUT_MS as u64));
        if was_open {
            assert_eq!(self.coordinator.vouch(&self.id, self.producer, Vec::new()), Err(Fenced));
        }
        assert!(self.partitions.iter().all(|it| it.open.is_none()), "a partition hangs");
        for work in 0..=self.work {
            let fates: Vec<_> = self.partitions.iter().map(|it| it.decided.get(&work)).collect();
            let commits = fates.iter().filter(|fate| **fate == Some(&Decision::Commit)).count();
            assert!(matches!(commits, 0 | PARTITIONS), "half a transaction: {fates:?}");
            let told = self.told.get(&work);
            assert!(told.is_none() || fates[0] == told, "told {told:?}, but {fates:?}");
        }
        self.pass(Duration::from_secs(3600));
        assert_eq!(self.used_bytes.load(Relaxed), 0, "an idle id never expires");
    }
}

#[test]
fn transaction_is_whole_or_absent_after_a_crash_between_any_two_steps() {
    let mut phases = Vec::new();
    for seed in crate::simulation::seeds(0..20) {
        for crash in [Crash::Coordinator, Crash::Producer, Crash::ProducerForGood, Crash::Both] {
            for steps in 0.. {
                let mut world = World::new(seed);
                if !(0..steps).all(|_| world.step()) {
                    break;
                }
                let phase = world.coordinator.describe(&world.id).map(|status| status.phase);
                phases.extend(phase.ok().filter(|phase| !phases.contains(phase)));
                let ordeal = std::panic::AssertUnwindSafe(|| {
                    world.crash(crash);
                    world.judge();
                });
                let passed = std::panic::catch_unwind(ordeal).is_ok();
                assert!(passed, "seed {seed} fails with a crash of {crash:?} after {steps} steps");
            }
        }
    }
    // One seed alone may never abort.
    let is_replay = std::env::var("FLUSHLINE_SEEDS").is_ok_and(|seeds| !seeds.contains(".."));
    assert!(phases.len() == 6 || is_replay, "crashes met only {phases:?}");
}

#[test]
fn id_that_has_used_up_its_epochs_gets_a_new_producer_id() {
    let mut world = World::new(0);
    let mut take_over = |fresh_id| {
        let takeover = Takeover { timeout_ms: 1, former: None, fresh_id };
        world.turn(|it, id, turn| it.take_over(id, takeover, turn)).unwrap()
    };
    for epoch in 0..i16::MAX {
        assert_eq!(take_over(epoch.into()), Producer { id: 0, epoch });
    }
    assert_eq!(take_over(7), Producer { id: 7, epoch: 0 });
}

#[test]
fn new_id_each_second_is_taken_until_the_first_expires() {
    let settings = crate::config::Settings::on_machine_with(4 << 30).transactions;
    let mut world = World { bytes_max: settings.bytes_max, ..World::new(0) };
    for second in 0..settings.id_idle_ms / 1000 {
        world.id = format!("orders-to-the-warehouse-sink-0-{second}").as_str().into();
        let takeover = Takeover { timeout_ms: TIMEOUT_MS, former: None, fresh_id: second };
        world.turn(|it, id, turn| it.take_over(id, takeover, turn)).unwrap();
        (world.disk, world.unsent) = Default::default();
    }
}
