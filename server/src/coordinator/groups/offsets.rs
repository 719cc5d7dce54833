//! One group's committed offsets, and those that wait for their transactions to end.
//!
//! They are kept by topic id, so those of a deleted topic never apply to another of its name. For
//! each partition, the last committed record in the log stands, as it will after compaction.

use std::collections::BTreeMap;

use flushline_records::PartitionId;
use flushline_records::batch::{Decision, Transaction};

use super::turn::Turn;
use super::{Committed, Name, Outcome, record};
use crate::coordinator::runtime::Entry;

/// What an offset costs in memory beside its metadata, in a tree whose nodes are half full.
const OFFSET_BYTES: usize = 2 * size_of::<(PartitionId, Committed)>();

#[derive(Default)]
pub(super) struct Offsets {
    by_partition: BTreeMap<PartitionId, Committed>,
    /// Each with its producer, in the order of the log. All come after the committed one.
    pending: BTreeMap<PartitionId, Vec<(i64, Committed)>>,
    bytes: usize,
}

impl Offsets {
    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty() && self.pending.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, partition: PartitionId) -> Option<&Committed> {
        self.by_partition.get(&partition)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PartitionId, &Committed)> {
        self.by_partition.iter().map(|(&partition, committed)| (partition, committed))
    }

    /// The partitions whose offset an open transaction may yet change.
    pub(super) fn unstable(&self) -> impl Iterator<Item = PartitionId> {
        self.pending.keys().copied()
    }

    /// Applies what is in the log already.
    pub(super) fn apply(&mut self, partition: PartitionId, committed: Option<Committed>) {
        self.drop_pending(partition, |_, _| true);
        self.set(partition, committed);
    }

    /// As [`Self::apply`], for a record of the producer's open transaction.
    pub(super) fn apply_pending(&mut self, producer: i64, partition: PartitionId, new: Committed) {
        self.drop_pending(partition, |_, of| of == producer);
        self.bytes += bytes_of(Some(&new));
        self.pending.entry(partition).or_default().push((producer, new));
    }

    /// As [`Self::apply`], for the producer's marker.
    pub(super) fn apply_end(&mut self, producer: i64, decision: Decision) {
        for partition in self.unstable().collect::<Vec<_>>() {
            let pending = &self.pending[&partition];
            let Some(own) = pending.iter().position(|(of, _)| *of == producer) else { continue };
            let commits = decision == Decision::Commit;
            if commits {
                self.set(partition, Some(pending[own].1.clone()));
            }
            self.drop_pending(partition, |place, _| place == own || (commits && place < own));
        }
    }

    /// In a transaction, they count only once that commits.
    pub(super) fn commit(
        &mut self,
        group: &Name,
        offsets: BTreeMap<PartitionId, Committed>,
        transaction: Option<Transaction>,
        turn: &mut Turn,
    ) -> Outcome<()> {
        let growth = |(&partition, new): (&PartitionId, &Committed)| {
            // At the limit, a job that only replaces its offsets goes on, in transactions too.
            let is_first_in_line = transaction.is_none() || !self.pending.contains_key(&partition);
            bytes_of(Some(new))
                .saturating_sub(bytes_of(self.get(partition).filter(|_| is_first_in_line)))
        };
        turn.check_room(offsets.iter().map(growth).sum())?;
        let records = offsets.iter().map(|(&at, new)| record::offset(group, at, Some(new)));
        turn.log.write(Entry::Records(&records.collect::<Vec<_>>(), transaction))?;
        for (partition, new) in offsets {
            match transaction {
                Some(transaction) => self.apply_pending(transaction.producer(), partition, new),
                None => self.apply(partition, Some(new)),
            }
        }
        Ok(())
    }

    /// Deletes the offsets that are `doomed`. That is not shown one which a transaction may change.
    pub(super) fn delete(
        &mut self,
        group: &Name,
        doomed: impl Fn(PartitionId, Option<&Committed>) -> bool,
        turn: &mut Turn,
    ) -> Outcome<()> {
        let stable = self.iter().filter(|(partition, _)| !self.pending.contains_key(partition));
        let all = stable.map(|(at, it)| (at, Some(it))).chain(self.unstable().map(|at| (at, None)));
        let doomed: Vec<_> = all.filter(|&(at, it)| doomed(at, it)).map(|(at, _)| at).collect();
        let records = doomed.iter().map(|&partition| record::offset(group, partition, None));
        turn.log.append(&records.collect::<Vec<_>>())?;
        doomed.into_iter().for_each(|partition| self.apply(partition, None));
        Ok(())
    }

    fn set(&mut self, partition: PartitionId, committed: Option<Committed>) {
        self.bytes += bytes_of(committed.as_ref());
        let old = match committed {
            Some(committed) => self.by_partition.insert(partition, committed),
            None => self.by_partition.remove(&partition),
        };
        self.bytes -= bytes_of(old.as_ref());
    }

    /// `goes` is given each one's place and producer.
    fn drop_pending(&mut self, partition: PartitionId, goes: impl Fn(usize, i64) -> bool) {
        let pending = self.pending.remove(&partition).into_iter().flatten();
        for (place, (producer, committed)) in pending.enumerate() {
            match goes(place, producer) {
                true => self.bytes -= bytes_of(Some(&committed)),
                false => self.pending.entry(partition).or_default().push((producer, committed)),
            }
        }
    }
}

fn bytes_of(committed: Option<&Committed>) -> usize {
    committed.map_or(0, |committed| OFFSET_BYTES + committed.metadata.len())
}
