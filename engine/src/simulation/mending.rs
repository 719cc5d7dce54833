//! Three replicas of one log are damaged, perhaps repaired, and mended from each other under
//! crashes. They are partitions of one simulated broker, so one seed drives them all.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::batch::{
    self, AbortedTxnFilter, BatchBuilder, Codec, Decision, Header, Marker, Records, Transaction,
};
use flushline_records::{LeaderEpoch, Offset};
use rand::Rng;

use super::model::{index, offset};
use super::world::{World, partition};
use crate::log::SegmentKey;
use crate::read::{SalvageReader, Salvaged};
use crate::{
    Clock, Compaction, Error, Excerpt, ExcerptRequest, Offline, ReadLimit, Replicas, Store,
};

const REPLICAS: usize = 3;
/// Gets a copy of a mended log, as a new follower would.
const COPY: usize = 3;
const PRODUCER: i64 = 9;

/// What is at one offset of the leader's log.
#[derive(Clone, PartialEq, Debug)]
enum Sent {
    Record(u8, Option<Bytes>),
    Aborted,
    Marker,
}

struct Scenario {
    world: World,
    sent: Vec<Sent>,
    is_compacted: bool,
    /// From this offset on, the last replica has the records of a deposed leader.
    fork: Option<usize>,
    transactions: i32,
}

struct Others {
    stores: Vec<(Store, usize)>,
    is_compacted: bool,
    /// How many more questions the first of them leaves unanswered.
    silences: Cell<usize>,
}

impl Replicas for Others {
    fn count(&self) -> usize {
        self.stores.len()
    }

    fn is_compacted(&self) -> bool {
        self.is_compacted
    }

    async fn ask(&self, replica: usize, wanted: ExcerptRequest) -> Option<Excerpt> {
        if replica == 0 && self.silences.replace(self.silences.get().saturating_sub(1)) > 0 {
            return None;
        }
        let (store, number) = &self.stores[replica];
        store.excerpt(partition(*number), &wanted).await.ok()
    }
}

/// What a consumer of committed records gets, and the offsets at which it gets an error.
#[derive(Default)]
struct Consumed {
    records: BTreeMap<usize, Sent>,
    refused: BTreeSet<usize>,
}

pub(super) fn run(seed: u64) {
    let mut world = World::new(seed);
    let is_compacted = world.one_in(2);
    let mut scenario =
        Scenario { world, sent: Vec::new(), is_compacted, fork: None, transactions: 0 };
    scenario.start();
    scenario.write_history();
    let damaged_replicas = scenario.flip_bits();
    let refused = Vec::from_iter((0..REPLICAS).map(|number| scenario.consume(number).refused));
    let is_lost = |at: &usize| {
        let has_other =
            |number| number == REPLICAS - 1 && scenario.fork.is_some_and(|it| *at >= it);
        (0..REPLICAS).all(|number| refused[number].contains(at) || has_other(number))
    };
    let lost = BTreeSet::from_iter((0..scenario.sent.len()).filter(is_lost));

    let is_repaired = scenario.world.one_in(2);
    if is_repaired {
        scenario.repair();
    }
    scenario.scrub();
    for number in scenario.in_sync() {
        let is_damaged = scenario.world.store(number).is_damaged(partition(number));
        assert_eq!(
            is_damaged,
            !refused[number].is_empty(),
            "the scrubber misjudged replica {number}"
        );
        scenario.judge(number, &BTreeSet::new(), false);
    }
    scenario.mend_under_faults();

    let given_up = if is_repaired { lost.clone() } else { BTreeSet::new() };
    for number in scenario.in_sync() {
        let (store, is_exact) =
            (scenario.world.store(number), damaged_replicas == 1 && lost.is_empty());
        let is_whole = scenario.world.finish(async move { store.verify(partition(number)).await });
        let is_whole = is_whole.unwrap();
        assert!(is_whole || !(is_repaired || lost.is_empty()), "replica {number} is still damaged");
        scenario.judge(number, &given_up, is_exact);
        if is_whole {
            scenario.copy_afresh(number);
            scenario.judge(COPY, &given_up, is_exact);
        }
    }
}

impl Scenario {
    fn in_sync(&self) -> std::ops::Range<usize> {
        0..REPLICAS - usize::from(self.fork.is_some())
    }

    fn start(&mut self) {
        self.world.start(None).unwrap().expect("the broker starts unaided");
        (0..REPLICAS).for_each(|number| self.create(number));
    }

    fn create(&mut self, number: usize) {
        let config = self.world.log_config().segment_bytes(1 << self.world.pick(10..16));
        self.world.store(number).create(partition(number), "t", config.replicated(true)).unwrap();
    }

    fn stop(&mut self) {
        for store in self.world.stores.clone() {
            self.world.finish(async move { store.close().await }).expect("the store closes");
        }
        self.world.kill(true);
    }

    fn write_history(&mut self) {
        for epoch in 1..self.world.pick(2..6) {
            self.world.store(0).begin_epoch(partition(0), LeaderEpoch::new(epoch), None).unwrap();
            (0..self.world.pick(1..15)).for_each(|_| self.write());
            (1..REPLICAS).for_each(|number| self.copy(0, number));
            for number in 0..REPLICAS {
                if self.is_compacted && self.world.one_in(2) {
                    self.compact(number);
                }
            }
        }
        if !self.is_compacted && self.world.one_in(3) {
            let last = REPLICAS - 1;
            self.fork = Some(self.sent.len());
            for (number, epoch) in [(last, 10), (0, 11)] {
                self.world
                    .store(number)
                    .begin_epoch(partition(number), LeaderEpoch::new(epoch), None)
                    .unwrap();
            }
            for _ in 0..self.world.pick(1..20) {
                self.append(last, false);
                let sent = self.append(0, false);
                self.sent.extend(sent);
            }
            self.copy(0, 1);
        }
    }

    /// One plain batch, or a transaction with plain batches in between.
    fn write(&mut self) {
        if !self.world.one_in(3) {
            let sent = self.append(0, false);
            return self.sent.extend(sent);
        }
        let (store, transaction) =
            (self.world.store(0), Transaction::new(PRODUCER, 0, self.transactions));
        let decision = if self.world.one_in(2) { Decision::Abort } else { Decision::Commit };
        self.transactions += 1;
        store.admit(partition(0), transaction).unwrap();
        for step in 0..self.world.pick(1..4) {
            let is_transactional = step != 1;
            let mut sent = self.append(0, is_transactional);
            if is_transactional && decision == Decision::Abort {
                sent.fill(Sent::Aborted);
            }
            self.sent.extend(sent);
        }
        store.append(partition(0), Marker::new(transaction, decision).batch(1)).unwrap();
        self.sent.push(Sent::Marker);
    }

    fn append(&mut self, number: usize, is_transactional: bool) -> Vec<Sent> {
        let (world, mut builder, mut sent) =
            (&mut self.world, BatchBuilder::new(Codec::None), Vec::new());
        if is_transactional {
            builder = builder.producer(PRODUCER, 0, -1).transactional();
        }
        for _ in 0..if self.fork.is_some() { 2 } else { world.pick(1..4) } {
            let (key, from, len) = (world.pick(0..16), world.pick(0..9000), world.pick(0..900));
            let value = (!world.one_in(3)).then(|| world.noise.slice(from..from + len));
            builder.push(1, Some(&[key]), value.as_deref(), &[]);
            sent.push(Sent::Record(key, value));
        }
        world.store(number).append(partition(number), builder.finish()).unwrap();
        sent
    }

    /// Brings `to` up to date, and makes both durable.
    fn copy(&mut self, from: usize, to: usize) {
        let (source, target) = (self.world.store(from), self.world.store(to));
        let (from, to) = (partition(from), partition(to));
        self.world.finish(async move {
            let end = source.offsets(from).unwrap().appended();
            source.sync(from, end).await.unwrap();
            while let next = target.offsets(to).unwrap().appended()
                && next < end
            {
                let bytes = source
                    .read(from, next, end, ReadLimit::at_least_one_batch(8000))
                    .await
                    .unwrap();
                assert!(!bytes.is_empty(), "no batch takes a follower from {next} to {end}");
                target.replicate(to, bytes).unwrap();
            }
            target.sync(to, end).await.unwrap();
        });
    }

    fn copy_afresh(&mut self, number: usize) {
        self.world.store(COPY).delete(partition(COPY));
        self.create(COPY);
        self.copy(number, COPY);
    }

    /// Passes far enough apart for tombstones and markers to go.
    fn compact(&mut self, number: usize) {
        for _ in 0..self.world.pick(1..6) {
            let (store, below) = (self.world.store(number), offset(self.sent.len()));
            let policy = Compaction::default().dirty_ratio_min(0.0).tombstone_ms(1);
            self.world
                .finish(async move {
                    store.roll_segments(&[(partition(number), policy)]).await;
                    store.compact(partition(number), policy, below).await
                })
                .unwrap();
            let later = self.world.machine.now() + Duration::from_millis(50);
            self.world.step_until("time has passed", |world| world.machine.now() >= later);
        }
    }

    /// Flips bits in a few batches, often in the same one on several replicas. Returns how many
    /// replicas it has hit.
    fn flip_bits(&mut self) -> usize {
        let (mut flips, mut hit) = (Vec::new(), BTreeSet::new());
        let (only, rounds) = (self.world.pick(0..REPLICAS * 2), self.world.pick(1..4));
        for _ in 0..rounds {
            let (at, is_everywhere) = (self.world.pick(0..self.sent.len()), self.world.one_in(3));
            for number in (0..REPLICAS).filter(|&number| only >= REPLICAS || number == only) {
                if (only < REPLICAS || is_everywhere || self.world.one_in(2))
                    && let Some((key, bytes)) = self.locate(number, offset(at))
                {
                    hit.insert(number);
                    flips.push((number, key, self.world.pick(bytes)));
                }
            }
        }
        let stores = Vec::from_iter((0..REPLICAS).map(|number| self.world.store(number)));
        self.stop();
        for (number, key, position) in BTreeSet::from_iter(flips) {
            let (path, position) = place_of(&stores[number], key, position);
            let bit = self.world.pick(0..8);
            let filesystem = &mut *self.world.machine.filesystem.borrow_mut();
            let (_, inode) = filesystem.files().find(|(name, _)| **name == *path).unwrap();
            filesystem.flip(inode, position, bit);
        }
        self.start();
        hit.len()
    }

    /// The segment and the bytes of the first batch that reaches `at`.
    fn locate(
        &mut self,
        number: usize,
        at: Offset,
    ) -> Option<(SegmentKey, std::ops::Range<usize>)> {
        let store = self.world.store(number);
        self.world.finish(async move {
            let log = store.logs().of(partition(number)).unwrap().state.clone();
            let segment = log.segment_from(at)?;
            let mut salvage_reader = SalvageReader::of(&store.parts().reader, log.id, segment);
            while let Some(Salvaged::Good(position, bytes)) = salvage_reader.next().await.unwrap() {
                let mut position = position as usize;
                for stored in batch::split(&bytes) {
                    if Header::new(stored).unwrap().next_offset() > at {
                        return Some((
                            SegmentKey { log: log.id, segment: segment.id },
                            position..position + stored.len(),
                        ));
                    }
                    position += stored.len();
                }
            }
            None
        })
    }

    fn repair(&mut self) {
        self.stop();
        let (machine, config, seed) =
            (Rc::clone(&self.world.machine), self.world.config, self.world.random.random());
        self.world.finish(async move {
            let offline = Offline::open_with(machine.clone(), machine, config, seed).await.unwrap();
            offline.repair(true, &mut Vec::new()).await.unwrap();
        });
        self.start();
    }

    /// Each run is much shorter than a pass, and nothing but the scrubber reads.
    fn scrub(&mut self) {
        const RUN: Duration = Duration::from_secs(2);
        for run in 0..6 {
            self.world.kill(run % 2 == 0);
            self.start();
            for store in self.world.stores.clone() {
                self.world.spawn(async move { store.scrub(8 * RUN).await });
            }
            let end = self.world.machine.now() + RUN;
            self.world.step_until("the run is over", |world| world.machine.now() >= end);
        }
    }

    fn mend(&mut self, number: usize, silences: usize) -> impl Future<Output = ()> + use<> {
        let mut stores = Vec::from_iter(
            (0..REPLICAS).filter(|&it| it != number).map(|it| (self.world.store(it), it)),
        );
        stores.rotate_left(self.world.pick(0..2));
        let others =
            Others { stores, is_compacted: self.is_compacted, silences: Cell::new(silences) };
        let store = self.world.store(number);
        async move {
            // A crash has made it forget the damage, unless the scrubber has saved that.
            let _ = store.verify(partition(number)).await;
            let _ = store.mend(partition(number), &others).await;
        }
    }

    fn mend_under_faults(&mut self) {
        for _ in 0..self.world.pick(0..4) {
            for number in self.in_sync() {
                let silences = self.world.pick(0..3);
                let mend = self.mend(number, silences);
                self.world.spawn(mend);
            }
            (0..self.world.pick(0..600)).for_each(|_| self.world.step());
            let cut_power = self.world.one_in(2);
            self.world.kill(cut_power);
            self.start();
        }
        for _ in 0..12 {
            for number in self.in_sync() {
                let mend = self.mend(number, 0);
                self.world.finish(mend);
            }
            if self.world.stores.iter().all(|store| store.damaged_partitions().is_empty()) {
                break;
            }
        }
        self.world.kill(true);
        self.start();
    }

    fn consume(&mut self, number: usize) -> Consumed {
        let (store, id) = (self.world.store(number), partition(number));
        self.world.finish(async move {
            let (mut consumed, mut from) = (Consumed::default(), Offset::ZERO);
            let end = store.stable_offset(id, store.offsets(id).unwrap().durable()).unwrap();
            while from < end {
                let budget = ReadLimit::at_least_one_batch(20_000);
                let (bytes, aborted) = match store.read_committed(id, from, end, budget).await {
                    Err(Error::Damaged(_)) => {
                        consumed.refused.insert(index(from));
                        from = from + 1;
                        continue;
                    }
                    read => read.unwrap(),
                };
                let mut filter = AbortedTxnFilter::new(aborted);
                from = end;
                for stored in batch::split(&bytes) {
                    let header = Header::new(stored).unwrap();
                    from = header.next_offset();
                    if filter.passes(header) {
                        for record in Records::new(stored, 1 << 20).unwrap().iter().flatten() {
                            let value = record.value().map(Bytes::copy_from_slice);
                            let sent = Sent::Record(record.key().unwrap()[0], value);
                            consumed.records.insert(index(record.offset()), sent);
                        }
                    }
                }
            }
            consumed
        })
    }

    /// Every record is right, and none that counts is passed over unless it was given up. With
    /// `is_exact`, no deleted key is back either.
    fn judge(&mut self, number: usize, given_up: &BTreeSet<usize>, is_exact: bool) {
        let Consumed { records, refused } = self.consume(number);
        for (at, record) in &records {
            assert!(
                *record == self.sent[*at],
                "log {number} has a wrong or aborted record at {at}"
            );
        }
        let mut keys = BTreeSet::new();
        for (at, sent) in self.sent.iter().enumerate().rev() {
            let Sent::Record(key, value) = sent else { continue };
            let is_latest = keys.insert(*key);
            let counts = !self.is_compacted || (is_latest && value.is_some());
            let is_told =
                records.contains_key(&at) || refused.contains(&at) || given_up.contains(&at);
            assert!(is_told || !counts, "log {number} passes over offset {at} in silence");
            let is_older = |(_, it): (_, &Sent)| matches!(it, Sent::Record(old, _) if old == key);
            let older = records.range(..at).rfind(|&it| is_older(it));
            let is_back =
                is_latest && !is_told && matches!(older, Some((_, Sent::Record(_, Some(_)))));
            assert!(
                !(is_back && is_exact),
                "the key that offset {at} deleted is back in log {number}"
            );
        }
    }
}

/// The file that has a byte of a segment, and the byte's position there.
fn place_of(store: &crate::Store, key: SegmentKey, position: usize) -> (String, usize) {
    let log = &store.logs().get(key.log).unwrap().state;
    match log.segment(key.segment).unwrap().extents.address_of(position as u64) {
        Some(address) => {
            (store.parts().env.files.shared(address.file), address.position() as usize)
        }
        None => (key.segment.path(&log.directory()), position),
    }
}
