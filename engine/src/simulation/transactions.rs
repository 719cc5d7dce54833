//! Transactions on a leader's log and on a follower's copy of it, under crashes, truncations,
//! retention and compaction.
//!
//! The scenario plays the coordinator and the replication: it writes a marker again until a copy
//! lies below the high watermark, and never truncates below the high watermark.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use flushline_records::Offset;
use flushline_records::batch::{
    self, AbortedTxnFilter, BatchBuilder, Codec, Decision, Header, Marker, Records, Transaction,
};

use super::world::{World, partition};
use crate::{Clock, Compaction, Error, ReadLimit, Retention};

const LEADER: usize = 0;
const FOLLOWER: usize = 1;
const PRODUCERS: usize = 3;

/// One offset of the leader's log: a record with its key, or a marker.
#[derive(Clone, Copy)]
struct Written {
    key: Option<u8>,
    /// Its place among the scenario's transactions, unless it belongs to none.
    transaction: Option<usize>,
}

struct Scenario {
    world: World,
    written: Vec<Written>,
    transactions: Vec<(Transaction, Option<Decision>)>,
    /// Each producer's latest transaction.
    latest: [Option<usize>; PRODUCERS],
    high_watermark: usize,
    keys: Range<u8>,
    is_compacted: bool,
}

pub(super) fn run(seed: u64) {
    let mut world = World::new(seed);
    let is_compacted = world.one_in(2);
    let (written, transactions, latest) = Default::default();
    let mut it = Scenario {
        world,
        written,
        transactions,
        latest,
        high_watermark: 0,
        keys: 0..12,
        is_compacted,
    };
    it.restart();
    for _ in 0..it.world.pick(20..300) {
        it.act();
        (0..it.world.pick(0..6)).for_each(|_| it.world.step());
    }

    (0..PRODUCERS).for_each(|producer| it.end(producer));
    it.replicate(true);
    for log in [LEADER, FOLLOWER] {
        assert_eq!(it.judge(log), it.written.len(), "a transaction hangs");
    }
    if is_compacted {
        it.judge_cleaned();
    }
}

impl Scenario {
    fn act(&mut self) {
        let (producer, log) = (self.world.pick(0..PRODUCERS), self.world.pick(LEADER..=FOLLOWER));
        match self.world.pick(0..100) {
            0..35 => self.write(producer),
            35..40 => self.append(BatchBuilder::new(Codec::None), None).unwrap(),
            40..55 => self.end(producer),
            55..60 => self.replay_late(),
            60..75 => {
                let fully = self.world.one_in(2);
                self.replicate(fully);
            }
            75..85 => drop(self.judge(log)),
            85..88 => self.truncate(),
            88..90 => {
                let cut_power = self.world.one_in(2);
                self.world.kill(cut_power);
                self.restart();
            }
            90 => self.restart_follower(),
            91 => self.world.store(log).expire_producers(0),
            _ => self.clean(log),
        }
    }

    fn restart(&mut self) {
        self.world.start(None).unwrap().unwrap();
        for log in [LEADER, FOLLOWER] {
            let config = self.world.log_config().segment_bytes(self.world.pick(200..2000));
            self.world.store(log).create(partition(log), "unmodelled", config).unwrap();
        }
        let end = self.end_of(LEADER);
        assert!(end >= self.high_watermark, "committed offsets are lost");
        self.written.truncate(end);
    }

    fn end_of(&self, log: usize) -> usize {
        self.world.store(log).offsets(partition(log)).unwrap().appended().get() as usize
    }

    fn start_of(&self, log: usize) -> Offset {
        self.world.store(log).offsets(partition(log)).unwrap().start()
    }

    fn below(&self) -> Offset {
        Offset::new(self.high_watermark as i64)
    }

    fn marker_of(&self, transaction: usize) -> Option<usize> {
        self.written.iter().position(|it| it.key.is_none() && it.transaction == Some(transaction))
    }

    fn append(
        &mut self,
        mut builder: BatchBuilder,
        transaction: Option<usize>,
    ) -> Result<(), Error> {
        let key = self.world.pick(self.keys.clone());
        builder.push(self.world.machine.wall_ms(), Some(&[key]), Some(&[0; 40]), &[]);
        self.world.store(LEADER).append(partition(LEADER), builder.finish())?;
        self.written.push(Written { key: Some(key), transaction });
        Ok(())
    }

    fn append_in(&mut self, index: usize) -> Result<(), Error> {
        let (transaction, _) = self.transactions[index];
        let (producer, epoch) = (transaction.producer(), transaction.epoch());
        let own = |it: &&Written| {
            let of = it.transaction.map(|index| self.transactions[index].0);
            it.key.is_some()
                && of.is_some_and(|of| (of.producer(), of.epoch()) == (producer, epoch))
        };
        let sequence = self.written.iter().filter(own).count() as i32;
        let builder = BatchBuilder::new(Codec::None).producer(producer, epoch, sequence);
        self.append(builder.transactional(), Some(index))
    }

    /// Writes in the producer's open transaction, or in a new one if its last is over.
    fn write(&mut self, producer: usize) {
        let is_over = |index| self.marker_of(index).is_some_and(|at| at < self.high_watermark);
        let index = match self.latest[producer] {
            Some(index) if self.transactions[index].1.is_none() => index,
            Some(index) if !is_over(index) => return,
            last => {
                let first = Transaction::new(producer as i64, 0, i32::MAX - 3);
                let last = last.map_or(first, |index| self.transactions[index].0);
                let epoch = last.epoch() + i16::from(self.world.one_in(4));
                let number = last.number().wrapping_add(1) & i32::MAX;
                self.transactions.push((Transaction::new(last.producer(), epoch, number), None));
                let index = *self.latest[producer].insert(self.transactions.len() - 1);
                assert!(self.append_in(index).is_err(), "a batch opened a transaction unchecked");
                index
            }
        };
        self.world.store(LEADER).admit(partition(LEADER), self.transactions[index].0).unwrap();
        self.append_in(index).unwrap();
    }

    fn end(&mut self, producer: usize) {
        let Some(index) = self.latest[producer] else { return };
        let decision = if self.world.one_in(3) { Decision::Abort } else { Decision::Commit };
        self.transactions[index].1.get_or_insert(decision);
        self.write_marker(index);
    }

    fn write_marker(&mut self, index: usize) {
        let (transaction, decision) = self.transactions[index];
        let batch = Marker::new(transaction, decision.unwrap()).batch(self.world.machine.wall_ms());
        let appended = self.world.store(LEADER).append(partition(LEADER), batch).unwrap();
        assert_eq!(appended.is_duplicate(), self.marker_of(index).is_some(), "a marker's repeat");
        if !appended.is_duplicate() {
            self.written.push(Written { key: None, transaction: Some(index) });
        }
    }

    /// The coordinator's confirmation, a batch and a marker all arrive again after their
    /// transaction's end.
    fn replay_late(&mut self) {
        let index = self.world.pick(0..=self.transactions.len());
        if self.marker_of(index).is_some() {
            let (transaction, _) = self.transactions[index];
            let admitted = self.world.store(LEADER).admit(partition(LEADER), transaction);
            assert!(admitted.is_err(), "a transaction was admitted after its marker");
            if self.latest.contains(&Some(index)) {
                assert!(self.append_in(index).is_err(), "a batch was stored after its marker");
            }
            self.write_marker(index);
        }
    }

    fn sync(&mut self, log: usize) {
        let (store, end) = (self.world.store(log), Offset::new(self.end_of(log) as i64));
        self.world.finish(async move { store.sync(partition(log), end).await }).unwrap();
    }

    fn replicate(&mut self, fully: bool) {
        self.sync(LEADER);
        let (leader, end) = (self.world.store(LEADER), self.end_of(LEADER));
        while self.end_of(FOLLOWER) < end {
            let (leader, from) = (leader.clone(), Offset::new(self.end_of(FOLLOWER) as i64));
            let budget = ReadLimit::at_least_one_batch(self.world.pick(0..1000));
            let read =
                async move { leader.read(partition(LEADER), from, Offset::MAX, budget).await };
            match self.world.finish(read) {
                Err(Error::OffsetOutOfRange) => self.empty_follower(),
                read => self
                    .world
                    .store(FOLLOWER)
                    .replicate(partition(FOLLOWER), read.unwrap())
                    .unwrap(),
            }
            if !fully && self.end_of(FOLLOWER) >= self.high_watermark {
                break;
            }
        }
        if fully || self.world.one_in(2) {
            self.sync(FOLLOWER);
            self.high_watermark = self.high_watermark.max(self.end_of(FOLLOWER));
        }
    }

    fn empty_follower(&mut self) {
        let (store, start) = (self.world.store(FOLLOWER), self.start_of(LEADER));
        self.world
            .finish(async move { store.restart_at(partition(FOLLOWER), start).await })
            .unwrap();
    }

    /// A new replica learns everything from what cleaning has left of the leader's log.
    fn restart_follower(&mut self) {
        self.empty_follower();
        self.replicate(true);
    }

    /// Both logs lose a tail, as under a new leader that never had it.
    fn truncate(&mut self) {
        let end = self.world.pick(self.high_watermark..=self.written.len());
        for log in [FOLLOWER, LEADER] {
            let (store, end) = (self.world.store(log), Offset::new(end as i64));
            self.world.finish(async move { store.truncate(partition(log), end).await }).unwrap();
        }
        self.written.truncate(end);
    }

    fn clean(&mut self, log: usize) {
        let (store, below) = (self.world.store(log), self.below());
        self.world.machine.pass(Duration::from_millis(20));
        if self.is_compacted {
            let policy = Compaction::default().dirty_ratio_min(0.0).tombstone_ms(30);
            let policy = policy.memory_bytes(self.world.pick(150..2000));
            self.world
                .finish(async move {
                    store.roll_segments(&[(partition(log), policy)]).await;
                    store.compact(partition(log), policy, below).await
                })
                .unwrap();
        } else {
            let retention = Retention::default().bytes(self.world.pick(0..3000));
            store.enforce_retention(partition(log), retention, below).unwrap();
        }
    }

    fn is_committed(&self, written: Written) -> bool {
        let commits = |index: usize| self.transactions[index].1 == Some(Decision::Commit);
        written.key.is_some() && written.transaction.is_none_or(commits)
    }

    /// The offsets that a consumer of committed records gets before `below`, and all the batches.
    fn consume(&mut self, log: usize, below: Offset) -> (Vec<usize>, Vec<Vec<u8>>) {
        let (store, mut from) = (self.world.store(log), self.start_of(log));
        let (mut shown, mut batches) = (Vec::new(), Vec::new());
        while from < below {
            let (store, budget) =
                (store.clone(), ReadLimit::at_least_one_batch(self.world.pick(0..2000)));
            let read =
                async move { store.read_committed(partition(log), from, below, budget).await };
            let (bytes, aborted) = match self.world.finish(read) {
                Err(Error::OffsetOutOfRange) => return self.consume(log, below),
                read => read.unwrap(),
            };
            let mut filter = AbortedTxnFilter::new(aborted);
            from = below;
            for stored in batch::split(&bytes) {
                let header = Header::new(stored).unwrap();
                if filter.passes(header) {
                    let records = Records::new(stored, 1000).unwrap();
                    shown.extend(records.iter().map(|it| it.unwrap().offset().get() as usize));
                }
                from = header.next_offset();
                batches.push(stored.to_vec());
            }
        }
        (shown, batches)
    }

    /// Judges a log's last stable offset and all that is before it, and returns that offset.
    fn judge(&mut self, log: usize) -> usize {
        let is_unsettled = |it: &Written| {
            let is_open = |index| self.marker_of(index).is_none_or(|at| at >= self.high_watermark);
            it.key.is_some() && it.transaction.is_some_and(is_open)
        };
        let unsettled = self.written[..self.high_watermark].iter().position(is_unsettled);
        let stable = self.world.store(log).stable_offset(partition(log), self.below()).unwrap();
        let end = unsettled.unwrap_or(self.high_watermark);
        assert_eq!(stable.get() as usize, end, "the last stable offset of log {log}");

        let (mut shown, _) = self.consume(log, stable);
        let start = self.start_of(log).get() as usize;
        assert!(start <= end, "retention took part of an open transaction");
        shown.retain(|&at| at >= start);
        let mut due: Vec<_> =
            (start..end).filter(|&at| self.is_committed(self.written[at])).collect();
        assert!(shown.iter().all(|at| due.contains(at)), "log {log} shows {shown:?} of {due:?}");
        if self.is_compacted {
            let latest: BTreeMap<_, _> = due.iter().map(|&at| (self.written[at].key, at)).collect();
            due = latest.into_values().collect();
        }
        assert!(due.iter().all(|at| shown.contains(at)), "log {log} shows {shown:?} of {due:?}");
        end
    }

    /// In the end compaction leaves no aborted record, and no marker without a batch to end.
    fn judge_cleaned(&mut self) {
        let end = self.below();
        self.keys = 12..13;
        for _ in 0..4 {
            (0..20).for_each(|_| self.append(BatchBuilder::new(Codec::None), None).unwrap());
            self.replicate(true);
            self.world.machine.pass(Duration::from_secs(1));
            let (store, below) = (self.world.store(LEADER), self.below());
            let (clock, policy) = (self.world.machine.clone(), Compaction::default());
            self.world.finish(async move {
                let policy = policy.dirty_ratio_min(0.0).tombstone_ms(30);
                for _ in 0..3 {
                    store.roll_segments(&[(partition(LEADER), policy)]).await;
                    store.compact(partition(LEADER), policy, below).await.unwrap();
                    clock.sleep_until(clock.now() + Duration::from_millis(300)).await;
                }
            });
        }
        self.judge(LEADER);
        let mut with_batches = Vec::new();
        for stored in self.consume(LEADER, end).1 {
            let header = Header::new(&stored).unwrap();
            let written = self.written[header.base_offset().get() as usize];
            if header.is_control() {
                assert!(with_batches.contains(&written.transaction), "a bare marker stays");
            } else {
                assert!(
                    header.record_count() == 0 || self.is_committed(written),
                    "aborted records stay"
                );
                with_batches.push(written.transaction);
            }
        }
    }
}
