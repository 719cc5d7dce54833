//! What one partition's clients were told, and whether the cluster has stood by it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash};

use flushline_engine::Offset;
use flushline_engine::batch::{self, Records};
use tokio::time::Instant;

use crate::broker::Named;
use crate::metadata::NodeId;

/// A record: its producer, and its place among that one's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Sent(u8, i32);

impl Sent {
    pub(super) fn key(self) -> Vec<u8> {
        [self.0].into_iter().chain(self.1.to_le_bytes()).collect()
    }

    pub(super) fn all_in(batches: &[u8]) -> Vec<(Offset, Self)> {
        let mut all = Vec::new();
        for batch in batch::split(batches) {
            for record in Records::new(batch, batch.len()).unwrap().iter().map(Result::unwrap) {
                let key = record.key().unwrap();
                all.push((
                    record.offset(),
                    Self(key[0], i32::from_le_bytes(key[1..].try_into().unwrap())),
                ));
            }
        }
        all
    }
}

pub(super) struct Judge {
    pub(super) named: Named<'static>,
    /// Under a flush window: how many nodes must crash for a committed record to be lost.
    crashes_to_lose: Option<usize>,
    pub(super) is_closing: Cell<bool>,
    /// When the latest request that got its acknowledgement was made.
    pub(super) last_write: Cell<Option<Instant>>,
    /// For each record, the nodes that have crashed since it was first sent.
    crashes: RefCell<BTreeMap<Sent, BTreeSet<NodeId>>>,
    /// Each record that was said to be committed at an offset, and by whom.
    promises: RefCell<BTreeMap<(Offset, Sent), &'static str>>,
    /// Records before this may have been deleted on request.
    given_up: Cell<Offset>,
    pub(super) digest: RefCell<DefaultHasher>,
    born: Instant,
}

impl fmt::Display for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{} at {:?}", self.named.topic, self.named.index, self.born.elapsed())
    }
}

impl Judge {
    pub(super) fn new(named: Named<'static>, crashes_to_lose: Option<usize>) -> Self {
        let (is_closing, last_write, crashes, promises, given_up, digest) = Default::default();
        let born = Instant::now();
        Self {
            named,
            crashes_to_lose,
            is_closing,
            last_write,
            crashes,
            promises,
            given_up,
            digest,
            born,
        }
    }

    pub(super) fn send(&self, producer: u8, sequence: i32) -> Sent {
        self.crashes.borrow_mut().insert(Sent(producer, sequence), BTreeSet::new());
        Sent(producer, sequence)
    }

    pub(super) fn crashed(&self, node: NodeId) {
        self.crashes.borrow_mut().values_mut().for_each(|nodes| _ = nodes.insert(node));
    }

    pub(super) fn acknowledged(&self, base: Offset, sent: &[Sent], asked: Instant) {
        self.last_write.set(self.last_write.get().max(Some(asked)));
        let records: Vec<_> = (0..).map(|delta| base + delta).zip(sent.iter().copied()).collect();
        (self.born.elapsed(), &records).hash(&mut *self.digest.borrow_mut());
        self.committed(&records, "a producer was told");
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

    /// An offset near the end of what is committed, before which nothing is owed from now on.
    pub(super) fn give_up_records(&self) -> Option<Offset> {
        let &(offset, _) = self.promises.borrow().keys().nth_back(2)?;
        self.given_up.set(self.given_up.get().max(offset));
        Some(offset)
    }

    /// Judges a replica's whole log, which starts at `start`, once all is quiet.
    pub(super) fn check_log(&self, node: NodeId, start: Offset, log: &[(Offset, Sent)]) {
        assert!(
            start <= self.given_up.get(),
            "{self}: node {node} has deleted records up to {start}"
        );
        let mut latest = BTreeMap::new();
        for &(offset, Sent(producer, sequence)) in log {
            let before = latest.insert(producer, sequence);
            // Without idempotence, a message that was delayed is stored late.
            assert!(
                producer == 0 || before < Some(sequence),
                "{self}: node {node} has {:?} twice or out of order, at offset {offset}",
                Sent(producer, sequence)
            );
        }
        let log: BTreeSet<_> = log.iter().collect();
        for (promise @ &(offset, sent), witness) in self.promises.borrow().iter() {
            assert!(
                log.contains(promise) || offset < start || self.may_be_lost(sent),
                "{self}: {witness} {sent:?} at offset {offset}, and node {node} lacks it"
            );
        }
    }

    fn may_be_lost(&self, sent: Sent) -> bool {
        self.crashes_to_lose.is_some_and(|needed| self.crashes.borrow()[&sent].len() >= needed)
    }
}
