//! Simulates a producer, its coordinator and three partitions, with a crash between any two steps.
//!
//! A step is one call, one sync of the coordinator's log, one marker's arrival, or the timeout of
//! the wait for markers. Each seed runs once for each of its steps, with the crash at that step.
//! Markers that a crashed coordinator had sent may still arrive, in any order and however late.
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
use super::coordinator::{Context, PendingMarker, TransactionCoordinator};
use super::record::TransactionReplay;
use super::{InitProducerRequest, Outcome, Producer, TransactionPhase};
use crate::config::TransactionSettings;
use crate::coordinator::runtime::{
    CoordinatorError, CoordinatorLog, DeferredReplies, LogEntry, Name, Record, Replay,
};

const PARTITIONS: usize = 3;
const TRANSACTIONS: usize = 3;
const TIMEOUT_MS: i32 = 60_000;
const STEPS_MAX: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Crash {
    Coordinator,
    /// A new producer starts with the same transactional id.
    Producer,
    /// No producer replaces it.
    ProducerForGood,
    Both,
}

#[derive(Default)]
struct MemoryLog {
    records: Vec<Record>,
    synced: usize,
}

impl CoordinatorLog for MemoryLog {
    fn write(&mut self, entry: LogEntry) -> Result<bool, CoordinatorError> {
        let LogEntry::Records(records, None) = entry else {
            panic!("its own log has no transactions")
        };
        self.records.extend_from_slice(records);
        Ok(true)
    }
}

/// A model of how the engine handles one producer's records and markers.
#[derive(Default)]
struct Partition {
    last_ended: i32,
    /// The transaction whose record waits for a marker.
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
    coordinator: TransactionCoordinator,
    used_bytes: AtomicUsize,
    log: MemoryLog,
    /// Replies that wait for the log's next sync.
    unsent: Vec<DeferredReplies>,
    /// Each with the partitions that have yet to confirm it.
    deliveries: Vec<(PendingMarker, BTreeSet<PartitionId>)>,
    markers: Vec<(PartitionId, Marker)>,
    partitions: [Partition; PARTITIONS],

    producer: Producer,
    next: Next,
    /// Counts the transactions that the producer has begun, and identifies their records.
    work: usize,
    answer: Option<oneshot::Receiver<Outcome<()>>>,
    told: BTreeMap<usize, Decision>,
}

fn partition(index: usize) -> PartitionId {
    PartitionId::new(TopicId::new(uuid::Uuid::nil()), index as u32)
}

impl World {
    fn new(seed: u64) -> Self {
        let (now, coordinator, used_bytes, log, unsent, deliveries, markers, partitions, told) =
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
            log,
            unsent,
            deliveries,
            markers,
            partitions,
            producer,
            next,
            work,
            answer,
            told,
        }
    }

    fn call<T>(
        &mut self,
        work: impl FnOnce(&mut TransactionCoordinator, &Name, &mut Context) -> T,
    ) -> T {
        let settings = TransactionSettings {
            timeout_ms_max: TIMEOUT_MS,
            id_idle_ms: 3_600_000,
            bytes_max: self.bytes_max,
            partitions: 1,
            segment_bytes: 0,
            factor: 1,
            in_sync_min: None,
        };
        let mut ctx = Context {
            now: self.now,
            wall_ms: self.now.as_millis() as i64,
            expiry_ms: self.now.as_millis() as i64,
            settings,
            record_bytes_max: 1000,
            usage: &self.used_bytes,
            log: &mut self.log,
            deferred: DeferredReplies::default(),
        };
        let result = work(&mut self.coordinator, &self.id, &mut ctx);
        self.unsent.push(ctx.deferred);
        result
    }

    /// Takes one of the steps that are possible, and returns whether there was any.
    fn step(&mut self) -> bool {
        let done = self.deliveries.iter().position(|(_, left)| left.is_empty());
        let is_ending = self.coordinator.describe(&self.id).is_ok_and(|it| it.marker().is_some());
        let is_waiting =
            is_ending && self.coordinator.next_timeout().is_some() && self.random.random();
        let possible = [
            (self.next != Next::Nothing, Self::produce as fn(&mut Self)),
            (!self.unsent.is_empty(), Self::sync),
            (!self.markers.is_empty(), Self::deliver),
            (done.is_some(), Self::report),
            (is_waiting, Self::time_out_marker_wait),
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
        self.call(|it, id, ctx| {
            let outcome = match next {
                Next::End(decision) => return it.end(id, producer, decision, reply, ctx),
                Next::Add(index) => it.add(id, producer, [partition(index)].into(), ctx),
                Next::Write(index) => {
                    it.verify_partitions(id, producer, vec![partition(index)]).map(|(_, open)| {
                        assert_eq!(
                            open,
                            [partition(index)],
                            "a partition that was added is not verified"
                        );
                    })
                }
                Next::Start | Next::Nothing => {
                    let takeover =
                        InitProducerRequest { timeout_ms: TIMEOUT_MS, former: None, fresh_id };
                    it.init_producer(id, takeover, ctx).map(|given| producer = given)
                }
            };
            ctx.respond(reply, outcome);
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
        self.log.synced = self.log.records.len();
        for replies in self.unsent.drain(..) {
            replies.send();
        }
        for pending in self.coordinator.take_pending_markers() {
            self.markers.extend(pending.partitions.iter().map(|&at| (at, pending.marker)));
            self.deliveries.push((pending.clone(), pending.partitions));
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
        for (_, left) in self.deliveries.iter_mut().filter(|(pending, _)| pending.marker == marker)
        {
            left.remove(&at);
        }
    }

    fn report(&mut self) {
        let done = self.deliveries.iter().position(|(_, left)| left.is_empty()).unwrap();
        let (pending, _) = self.deliveries.remove(done);
        self.call(|it, _, ctx| it.complete(&pending, ctx)).unwrap();
    }

    /// Times out the wait for markers, so that the producer is answered before all are written.
    fn time_out_marker_wait(&mut self) {
        self.now = self.coordinator.next_timeout().unwrap();
        self.call(|it, _, ctx| it.handle_timeouts(ctx));
    }

    fn crash(&mut self, crash: Crash) {
        if matches!(crash, Crash::Coordinator | Crash::Both) {
            let kept = self.random.random_range(self.log.synced..=self.log.records.len());
            self.log.records.truncate(kept);
            self.markers.retain(|_| self.random.random());
            (self.unsent, self.deliveries, self.used_bytes) = Default::default();
            let mut replay = TransactionReplay::default();
            for record in &self.log.records {
                replay.record(None, &record.key, record.value.as_deref()).unwrap();
            }
            self.call(|it, _, ctx| *it = TransactionCoordinator::restore(replay, ctx));
        }
        if crash != Crash::Coordinator && self.next != Next::Nothing {
            self.next = if crash == Crash::ProducerForGood { Next::Nothing } else { Next::Start };
            self.answer = None;
        }
    }

    fn run_until_idle(&mut self) {
        assert!((0..STEPS_MAX).any(|_| !self.step()), "{:?} is stuck", self.next);
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.call(|it, _, ctx| it.handle_timeouts(ctx));
        self.run_until_idle();
    }

    fn check_outcome(&mut self) {
        self.run_until_idle();
        let was_open =
            self.coordinator.describe(&self.id).is_ok_and(|it| it.phase == TransactionPhase::Open);
        self.pass(Duration::from_millis(TIMEOUT_MS as u64));
        if was_open {
            assert_eq!(
                self.coordinator.verify_partitions(&self.id, self.producer, Vec::new()),
                Err(Fenced)
            );
        }
        assert!(self.partitions.iter().all(|it| it.open.is_none()), "a partition hangs");
        for work in 0..=self.work {
            let decisions: Vec<_> =
                self.partitions.iter().map(|it| it.decided.get(&work)).collect();
            let commits =
                decisions.iter().filter(|decision| **decision == Some(&Decision::Commit)).count();
            assert!(matches!(commits, 0 | PARTITIONS), "half a transaction: {decisions:?}");
            let told = self.told.get(&work);
            assert!(told.is_none() || decisions[0] == told, "told {told:?}, but {decisions:?}");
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
                let run = std::panic::AssertUnwindSafe(|| {
                    world.crash(crash);
                    world.check_outcome();
                });
                let passed = std::panic::catch_unwind(run).is_ok();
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
    let mut init_producer = |fresh_id| {
        let takeover = InitProducerRequest { timeout_ms: 1, former: None, fresh_id };
        world.call(|it, id, ctx| it.init_producer(id, takeover, ctx)).unwrap()
    };
    for epoch in 0..i16::MAX {
        assert_eq!(init_producer(epoch.into()), Producer { id: 0, epoch });
    }
    assert_eq!(init_producer(7), Producer { id: 7, epoch: 0 });
}

#[test]
fn new_id_each_second_is_taken_until_the_first_expires() {
    let settings = crate::config::Settings::on_machine_with(4 << 30).transactions;
    let mut world = World { bytes_max: settings.bytes_max, ..World::new(0) };
    for second in 0..settings.id_idle_ms / 1000 {
        world.id = format!("orders-to-the-warehouse-sink-0-{second}").as_str().into();
        let takeover =
            InitProducerRequest { timeout_ms: TIMEOUT_MS, former: None, fresh_id: second };
        world.call(|it, id, ctx| it.init_producer(id, takeover, ctx)).unwrap();
        (world.log, world.unsent) = Default::default();
    }
}
