//! What one partition's clients were told, and whether the cluster has stood by it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash};
use std::time::Duration;

use flushline_records::batch::{self, Header, Records};
use flushline_records::{LeaderEpoch, Offset};
use tokio::time::Instant;

use super::themes::Kind;
use crate::cluster::metadata::NodeId;
use crate::services::Named;

/// The true time at which every run begins.
pub(super) const START_MS: i64 = 1_800_000_000_000;

/// A record: its producer, and its place among that one's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Sent(u8, i32);

/// What a stretch of a log holds.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) start: Offset,
    pub(super) end: Offset,
    /// Without those for which it holds a tombstone.
    pub(super) records: Vec<(Offset, Sent)>,
}

impl Contents {
    pub(super) fn starting_at(start: Offset) -> Self {
        Self { start, end: start, records: Vec::new() }
    }

    /// With the batches that come next.
    pub(super) fn and(mut self, batches: &[u8]) -> Self {
        for batch in batch::split(batches) {
            for record in Records::new(batch, batch.len()).unwrap().iter().map(Result::unwrap) {
                let key = record.key().unwrap();
                let sent = Sent(key[0], i32::from_le_bytes(key[1..5].try_into().unwrap()));
                match record.value() {
                    Some(_) => self.records.push((record.offset(), sent)),
                    None => self.records.retain(|(_, earlier)| *earlier != sent),
                }
            }
            self.end = Header::new(batch).unwrap().next_offset();
        }
        self
    }
}

/// What has happened to one record since it was first sent.
struct Fate {
    sent_at: Instant,
    crashes: BTreeSet<NodeId>,
    /// The replicas that were seen to hold it.
    holders: BTreeSet<NodeId>,
    /// Its only known copy was on a disk that has lost records.
    is_forfeit: bool,
    has_tombstone: bool,
    is_deleted: bool,
}

pub(super) struct Judge {
    pub(super) named: Named<'static>,
    pub(super) kind: &'static Kind,
    pub(super) is_closing: Cell<bool>,
    /// Whether clients may be told of a storage error.
    pub(super) has_storage_faults: Cell<bool>,
    /// When the latest request that got its acknowledgement was made.
    pub(super) last_write: Cell<Option<Instant>>,
    fates: RefCell<BTreeMap<Sent, Fate>>,
    /// Each record that was said to be committed at an offset, and by whom.
    promises: RefCell<BTreeMap<(Offset, Sent), &'static str>>,
    /// The first record of each acknowledged batch of which no copy has been damaged.
    pub(super) undamaged: RefCell<Vec<Sent>>,
    /// Records before this may have been deleted on request.
    pub(super) given_up: Cell<Offset>,
    /// Each start that DeleteRecords confirmed, and an epoch that was current then or later.
    deletions: RefCell<Vec<(Offset, LeaderEpoch)>>,
    pub(super) digest: RefCell<DefaultHasher>,
    born: Instant,
}

impl fmt::Display for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{} at {:?}", self.named.topic, self.named.index, self.born.elapsed())
    }
}

impl Judge {
    pub(super) fn new(kind: &'static Kind, index: i32) -> Self {
        Self {
            named: Named { topic: kind.topic, index, epoch: None },
            kind,
            is_closing: Cell::default(),
            has_storage_faults: Cell::default(),
            last_write: Cell::default(),
            fates: RefCell::default(),
            promises: RefCell::default(),
            undamaged: RefCell::default(),
            given_up: Cell::default(),
            deletions: RefCell::default(),
            digest: RefCell::default(),
            born: Instant::now(),
        }
    }

    pub(super) fn now_ms(&self) -> i64 {
        START_MS + self.born.elapsed().as_millis() as i64
    }

    /// No other record of the run has it, so it can be found on a disk.
    pub(super) fn key(&self, Sent(producer, number): Sent) -> Vec<u8> {
        let partition = format!("{}-{}", self.named.topic, self.named.index);
        [&[producer][..], &number.to_le_bytes(), partition.as_bytes()].concat()
    }

    pub(super) fn send(&self, producer: u8, number: i32) -> Sent {
        let fate = Fate {
            sent_at: Instant::now(),
            crashes: BTreeSet::new(),
            holders: BTreeSet::new(),
            is_forfeit: false,
            has_tombstone: false,
            is_deleted: false,
        };
        self.fates.borrow_mut().insert(Sent(producer, number), fate);
        Sent(producer, number)
    }

    pub(super) fn send_tombstone(&self, record: Sent) {
        self.fates.borrow_mut().get_mut(&record).unwrap().has_tombstone = true;
    }

    pub(super) fn crashed(&self, node: NodeId) {
        self.fates.borrow_mut().values_mut().for_each(|fate| _ = fate.crashes.insert(node));
    }

    /// The node's disk has lost durable records, which matters if one replica can commit alone.
    pub(super) fn lost_records(&self, node: NodeId) {
        for fate in self.fates.borrow_mut().values_mut().filter(|_| self.kind.commits_alone()) {
            fate.is_forfeit |= fate.holders.iter().all(|&holder| holder == node);
        }
    }

    pub(super) fn has_sole_copy_lost(&self) -> bool {
        self.fates.borrow().values().any(|fate| fate.is_forfeit)
    }

    pub(super) fn acknowledged(
        &self,
        base: Offset,
        sent: &[Sent],
        deleted: Option<Sent>,
        asked: Instant,
    ) {
        self.last_write.set(self.last_write.get().max(Some(asked)));
        let records: Vec<_> = (0..).map(|delta| base + delta).zip(sent.iter().copied()).collect();
        (self.born.elapsed(), &records).hash(&mut *self.digest.borrow_mut());
        self.committed(&records, "a producer was told");
        self.undamaged.borrow_mut().push(sent[0]);
        if let Some(record) = deleted {
            self.fates.borrow_mut().get_mut(&record).unwrap().is_deleted = true;
        }
    }

    pub(super) fn committed(&self, records: &[(Offset, Sent)], witness: &'static str) {
        let mut promises = self.promises.borrow_mut();
        for &(offset, sent) in records {
            for (&(_, other), by) in promises.range((offset, Sent(0, 0))..(offset + 1, Sent(0, 0)))
            {
                assert!(
                    other == sent || self.may_be_lost(other) || self.may_be_lost(sent),
                    "{self}: {witness} {sent:?} at offset {offset}, and {by} {other:?}"
                );
            }
            promises.entry((offset, sent)).or_insert(witness);
        }
    }

    /// What a replica holds below its high watermark is committed.
    pub(super) fn held(&self, node: NodeId, records: &[(Offset, Sent)]) {
        self.committed(records, "a replica held below its high watermark");
        let mut fates = self.fates.borrow_mut();
        records.iter().for_each(|(_, sent)| _ = fates.get_mut(sent).unwrap().holders.insert(node));
    }

    /// An offset near the end of what is committed, before which nothing is owed from now on.
    pub(super) fn give_up_records(&self) -> Option<Offset> {
        let &(offset, _) = self.promises.borrow().keys().nth_back(2)?;
        self.given_up.set(self.given_up.get().max(offset));
        Some(offset).filter(|_| !self.kind.is_compacted())
    }

    pub(super) fn deleted(&self, start: Offset, epoch: LeaderEpoch) {
        self.deletions.borrow_mut().push((start, epoch));
    }

    /// Judges where a replica's log starts. `leads_in` is its epoch, if it is the leader.
    pub(super) fn check_start(&self, node: NodeId, start: Offset, leads_in: Option<LeaderEpoch>) {
        let is_expired = |sent: &Sent| {
            let age = self.fates.borrow()[sent].sent_at.elapsed();
            self.kind.kept_for.is_some_and(|kept_for: Duration| age >= kept_for)
        };
        if start > self.given_up.get() {
            let promises = self.promises.borrow();
            let gone = promises.range((self.given_up.get(), Sent(0, 0))..(start, Sent(0, 0)));
            for ((offset, sent), _) in gone {
                assert!(is_expired(sent), "{self}: node {node} has deleted offset {offset} early");
            }
        }
        // After a loss, the offsets are used again.
        if self.kind.crashes_to_lose.is_none() && !self.has_sole_copy_lost() {
            for &(deleted, epoch) in self.deletions.borrow().iter() {
                assert!(
                    start >= deleted || leads_in <= Some(epoch),
                    "{self}: node {node} serves the records from {start} to {deleted} again"
                );
            }
        }
    }

    /// Judges a replica's whole log, once all is quiet.
    pub(super) fn check_log(&self, node: NodeId, log: &Contents) {
        self.check_start(node, log.start, None);
        let (mut latest, fates) = (BTreeMap::new(), self.fates.borrow());
        for &(offset, sent @ Sent(producer, number)) in &log.records {
            let before = latest.insert(producer, number);
            // Without idempotence, a message that was delayed is stored late.
            assert!(
                producer == 0 || before < Some(number),
                "{self}: node {node} has {sent:?} twice or out of order, at offset {offset}"
            );
            assert!(!fates[&sent].is_deleted, "{self}: node {node} has {sent:?} back");
        }
        let records: BTreeSet<_> = log.records.iter().collect();
        for (promise @ &(offset, sent), witness) in self.promises.borrow().iter() {
            let is_owed = offset >= log.start && !fates[&sent].has_tombstone;
            assert!(
                records.contains(promise) || !is_owed || self.may_be_lost(sent),
                "{self}: {witness} {sent:?} at offset {offset}, and node {node} lacks it"
            );
        }
    }

    fn may_be_lost(&self, sent: Sent) -> bool {
        let fate = &self.fates.borrow()[&sent];
        fate.is_forfeit || self.kind.crashes_to_lose.is_some_and(|it| fate.crashes.len() >= it)
    }
}
