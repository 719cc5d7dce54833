//! Records what one partition's clients were told, and checks that the cluster has kept its word.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash};
use std::time::Duration;

use flushline_records::batch::{self, Header, Records};
use flushline_records::{LeaderEpoch, Offset};
use tokio::time::Instant;

use super::themes::TopicSpec;
use crate::cluster::metadata::NodeId;
use crate::services::TopicPartition;

/// The true time at which every run begins.
pub(super) const START_MS: i64 = 1_800_000_000_000;

/// Identifies a record: its producer, and its number among that producer's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Sent(u8, i32);

/// What a stretch of a log holds.
#[derive(Default)]
pub(super) struct LogContents {
    pub(super) start: Offset,
    pub(super) end: Offset,
    /// Without the records for which the stretch also holds a tombstone.
    pub(super) records: Vec<(Offset, Sent)>,
}

impl LogContents {
    pub(super) fn starting_at(start: Offset) -> Self {
        Self { start, end: start, records: Vec::new() }
    }

    /// Appends the batches that follow in the log.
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
struct RecordHistory {
    sent_at: Instant,
    crashes: BTreeSet<NodeId>,
    /// The replicas that were seen to hold it.
    holders: BTreeSet<NodeId>,
    /// Its only known copy was on a disk that has lost records.
    is_sole_copy_lost: bool,
    has_tombstone: bool,
    is_deleted: bool,
}

pub(super) struct Checker {
    pub(super) named: TopicPartition<'static>,
    pub(super) spec: &'static TopicSpec,
    pub(super) is_closing: Cell<bool>,
    /// Whether clients may be told of a storage error.
    pub(super) has_storage_faults: Cell<bool>,
    /// When the latest request that got its acknowledgement was made.
    pub(super) last_write: Cell<Option<Instant>>,
    histories: RefCell<BTreeMap<Sent, RecordHistory>>,
    /// Each record that was said to be committed at an offset, and by whom.
    commitments: RefCell<BTreeMap<(Offset, Sent), &'static str>>,
    /// The first record of each acknowledged batch of which no copy has been damaged.
    pub(super) undamaged: RefCell<Vec<Sent>>,
    /// Records before this may have been deleted on request.
    pub(super) given_up: Cell<Offset>,
    /// Each start that DeleteRecords confirmed, and an epoch that was current then or later.
    deletions: RefCell<Vec<(Offset, LeaderEpoch)>>,
    pub(super) digest: RefCell<DefaultHasher>,
    born: Instant,
}

impl fmt::Display for Checker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{} at {:?}", self.named.topic, self.named.index, self.born.elapsed())
    }
}

impl Checker {
    pub(super) fn new(spec: &'static TopicSpec, index: i32) -> Self {
        Self {
            named: TopicPartition::new(spec.topic, index),
            spec,
            is_closing: Cell::default(),
            has_storage_faults: Cell::default(),
            last_write: Cell::default(),
            histories: RefCell::default(),
            commitments: RefCell::default(),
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

    /// The key is unique in the run, so the record can be found on a disk.
    pub(super) fn key(&self, Sent(producer, number): Sent) -> Vec<u8> {
        let partition = format!("{}-{}", self.named.topic, self.named.index);
        [&[producer][..], &number.to_le_bytes(), partition.as_bytes()].concat()
    }

    pub(super) fn send(&self, producer: u8, number: i32) -> Sent {
        let history = RecordHistory {
            sent_at: Instant::now(),
            crashes: BTreeSet::new(),
            holders: BTreeSet::new(),
            is_sole_copy_lost: false,
            has_tombstone: false,
            is_deleted: false,
        };
        self.histories.borrow_mut().insert(Sent(producer, number), history);
        Sent(producer, number)
    }

    pub(super) fn send_tombstone(&self, record: Sent) {
        self.histories.borrow_mut().get_mut(&record).unwrap().has_tombstone = true;
    }

    /// A crash of the process alone costs a flush window only if the disk fails too.
    pub(super) fn crashed(&self, node: NodeId, cut_power: bool) {
        if cut_power || self.has_storage_faults.get() {
            for history in self.histories.borrow_mut().values_mut() {
                history.crashes.insert(node);
            }
        }
    }

    /// The node's disk has lost durable records, which matters if one replica can commit alone.
    pub(super) fn lost_records(&self, node: NodeId) {
        self.crashed(node, true);
        for history in
            self.histories.borrow_mut().values_mut().filter(|_| self.spec.commits_alone())
        {
            history.is_sole_copy_lost |= history.holders.iter().all(|&holder| holder == node);
        }
    }

    pub(super) fn has_sole_copy_lost(&self) -> bool {
        self.histories.borrow().values().any(|history| history.is_sole_copy_lost)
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
            self.histories.borrow_mut().get_mut(&record).unwrap().is_deleted = true;
        }
    }

    pub(super) fn committed(&self, records: &[(Offset, Sent)], witness: &'static str) {
        let mut commitments = self.commitments.borrow_mut();
        for &(offset, sent) in records {
            for (&(_, other), by) in
                commitments.range((offset, Sent(0, 0))..(offset + 1, Sent(0, 0)))
            {
                assert!(
                    other == sent || self.may_be_lost(other) || self.may_be_lost(sent),
                    "{self}: {witness} {sent:?} at offset {offset}, and {by} {other:?}"
                );
            }
            commitments.entry((offset, sent)).or_insert(witness);
        }
    }

    /// What a replica holds below its high watermark is committed.
    pub(super) fn held(&self, node: NodeId, records: &[(Offset, Sent)]) {
        self.committed(records, "a replica held below its high watermark");
        let mut histories = self.histories.borrow_mut();
        for (_, sent) in records {
            histories.get_mut(sent).unwrap().holders.insert(node);
        }
    }

    /// An offset near the end of what is committed, before which records may be missing from now
    /// on.
    pub(super) fn give_up_records(&self) -> Option<Offset> {
        let &(offset, _) = self.commitments.borrow().keys().nth_back(2)?;
        self.given_up.set(self.given_up.get().max(offset));
        Some(offset).filter(|_| !self.spec.is_compacted())
    }

    pub(super) fn deleted(&self, start: Offset, epoch: LeaderEpoch) {
        self.deletions.borrow_mut().push((start, epoch));
    }

    /// Checks where a replica's log starts. `leads_in` is its epoch, if it is the leader.
    pub(super) fn check_start(&self, node: NodeId, start: Offset, leads_in: Option<LeaderEpoch>) {
        let is_expired = |sent: &Sent| {
            let age = self.histories.borrow()[sent].sent_at.elapsed();
            self.spec.kept_for.is_some_and(|kept_for: Duration| age >= kept_for)
        };
        if start > self.given_up.get() {
            let commitments = self.commitments.borrow();
            let gone = commitments.range((self.given_up.get(), Sent(0, 0))..(start, Sent(0, 0)));
            for ((offset, sent), _) in gone {
                assert!(is_expired(sent), "{self}: node {node} has deleted offset {offset} early");
            }
        }
        // After a loss, the offsets are used again.
        if self.spec.crashes_to_lose.is_none() && !self.has_sole_copy_lost() {
            for &(deleted, epoch) in self.deletions.borrow().iter() {
                assert!(
                    start >= deleted || leads_in <= Some(epoch),
                    "{self}: node {node} serves the records from {start} to {deleted} again"
                );
            }
        }
    }

    /// Checks a replica's whole log, once all is quiet.
    pub(super) fn check_log(&self, node: NodeId, log: &LogContents) {
        self.check_start(node, log.start, None);
        let (mut latest, histories) = (BTreeMap::new(), self.histories.borrow());
        for &(offset, sent @ Sent(producer, number)) in &log.records {
            let before = latest.insert(producer, number);
            // Without idempotence, a message that was delayed is stored late.
            assert!(
                producer == 0 || before < Some(number),
                "{self}: node {node} has {sent:?} twice or out of order, at offset {offset}"
            );
            assert!(!histories[&sent].is_deleted, "{self}: node {node} has {sent:?} back");
        }
        let records: BTreeSet<_> = log.records.iter().collect();
        for (commitment @ &(offset, sent), witness) in self.commitments.borrow().iter() {
            let is_owed = offset >= log.start && !histories[&sent].has_tombstone;
            assert!(
                records.contains(commitment) || !is_owed || self.may_be_lost(sent),
                "{self}: {witness} {sent:?} at offset {offset}, and node {node} lacks it"
            );
        }
    }

    fn may_be_lost(&self, sent: Sent) -> bool {
        let history = &self.histories.borrow()[&sent];
        history.is_sole_copy_lost
            || self.spec.crashes_to_lose.is_some_and(|it| history.crashes.len() >= it)
    }
}
