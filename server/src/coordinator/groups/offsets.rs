//! One group's committed offsets, and its pending transactional commits.
//!
//! Offsets are keyed by topic id, so those of a deleted topic never apply to a new topic of the
//! same name. For each partition, the committed record with the highest log offset wins, whatever
//! the order in which transactions end. Compaction keeps that same record.

use std::collections::BTreeMap;

use flushline_records::PartitionId;
use flushline_records::batch::{Decision, Transaction};

use super::context::Context;
use super::{Name, OffsetAndMetadata, Outcome, record};
use crate::coordinator::runtime::LogEntry;

/// The memory charged for an offset, in addition to its metadata. It assumes half-full tree nodes.
const OFFSET_BYTES: usize = 2 * size_of::<(PartitionId, OffsetAndMetadata)>();

#[derive(Default)]
pub(super) struct Offsets {
    by_partition: BTreeMap<PartitionId, OffsetAndMetadata>,
    /// Offsets in open transactions, each with its producer id, in log order. All are later in the
    /// log than the entry in `by_partition`.
    pending: BTreeMap<PartitionId, Vec<(i64, OffsetAndMetadata)>>,
    bytes: usize,
}

impl Offsets {
    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty() && self.pending.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, partition: PartitionId) -> Option<&OffsetAndMetadata> {
        self.by_partition.get(&partition)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PartitionId, &OffsetAndMetadata)> {
        self.by_partition.iter().map(|(&partition, committed)| (partition, committed))
    }

    /// The partitions whose offset an open transaction may yet change.
    pub(super) fn unstable_partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.pending.keys().copied()
    }

    /// Applies a non-transactional commit or a tombstone that is already in the log. It supersedes
    /// the pending commits of the partition.
    pub(super) fn apply(&mut self, partition: PartitionId, committed: Option<OffsetAndMetadata>) {
        self.drop_pending(partition, |_, _| true);
        self.set(partition, committed);
    }

    /// Applies a transactional commit that is already in the log.
    pub(super) fn apply_pending(
        &mut self,
        producer: i64,
        partition: PartitionId,
        new: OffsetAndMetadata,
    ) {
        self.drop_pending(partition, |_, owner| owner == producer);
        self.bytes += bytes_of(Some(&new));
        self.pending.entry(partition).or_default().push((producer, new));
    }

    /// Applies a marker that is already in the log. A commit also supersedes the pending commits
    /// that come earlier in the log.
    pub(super) fn apply_marker(&mut self, producer: i64, decision: Decision) {
        for partition in self.unstable_partitions().collect::<Vec<_>>() {
            let pending = &self.pending[&partition];
            let Some(own) = pending.iter().position(|(owner, _)| *owner == producer) else {
                continue;
            };
            let commits = decision == Decision::Commit;
            if commits {
                self.set(partition, Some(pending[own].1.clone()));
            }
            self.drop_pending(partition, |index, _| index == own || (commits && index < own));
        }
    }

    /// Writes and applies offsets. In a transaction, they stay pending until its marker.
    pub(super) fn commit(
        &mut self,
        group: &Name,
        offsets: BTreeMap<PartitionId, OffsetAndMetadata>,
        transaction: Option<Transaction>,
        ctx: &mut Context,
    ) -> Outcome<()> {
        let growth = |(&partition, new): (&PartitionId, &OffsetAndMetadata)| {
            // Replacing an offset is not charged as growth, even in a transaction, so that existing
            // consumers can still commit at the memory limit.
            let replaces_committed =
                transaction.is_none() || !self.pending.contains_key(&partition);
            bytes_of(Some(new))
                .saturating_sub(bytes_of(self.get(partition).filter(|_| replaces_committed)))
        };
        ctx.check_memory(offsets.iter().map(growth).sum())?;
        let records = offsets.iter().map(|(&at, new)| record::offset(group, at, Some(new)));
        ctx.log.write(LogEntry::Records(&records.collect::<Vec<_>>(), transaction))?;
        for (partition, new) in offsets {
            match transaction {
                Some(transaction) => self.apply_pending(transaction.producer(), partition, new),
                None => self.apply(partition, Some(new)),
            }
        }
        Ok(())
    }

    /// Writes tombstones for the offsets that `should_delete` picks. The predicate gets `None` in
    /// place of the offset for a partition that has a pending commit.
    pub(super) fn delete(
        &mut self,
        group: &Name,
        should_delete: impl Fn(PartitionId, Option<&OffsetAndMetadata>) -> bool,
        ctx: &mut Context,
    ) -> Outcome<()> {
        let stable = self.iter().filter(|(partition, _)| !self.pending.contains_key(partition));
        let all = stable
            .map(|(at, it)| (at, Some(it)))
            .chain(self.unstable_partitions().map(|at| (at, None)));
        let deleted: Vec<_> =
            all.filter(|&(at, it)| should_delete(at, it)).map(|(at, _)| at).collect();
        let records = deleted.iter().map(|&partition| record::offset(group, partition, None));
        ctx.log.append(&records.collect::<Vec<_>>())?;
        for partition in deleted {
            self.apply(partition, None);
        }
        debug_assert!(!self.is_empty() || self.bytes == 0);
        Ok(())
    }

    fn set(&mut self, partition: PartitionId, committed: Option<OffsetAndMetadata>) {
        self.bytes += bytes_of(committed.as_ref());
        let old = match committed {
            Some(committed) => self.by_partition.insert(partition, committed),
            None => self.by_partition.remove(&partition),
        };
        self.bytes -= bytes_of(old.as_ref());
    }

    /// `should_drop` gets each pending commit's index and producer id.
    fn drop_pending(&mut self, partition: PartitionId, should_drop: impl Fn(usize, i64) -> bool) {
        let pending = self.pending.remove(&partition).into_iter().flatten();
        for (index, (producer, committed)) in pending.enumerate() {
            if should_drop(index, producer) {
                self.bytes -= bytes_of(Some(&committed));
            } else {
                self.pending.entry(partition).or_default().push((producer, committed));
            }
        }
    }
}

fn bytes_of(committed: Option<&OffsetAndMetadata>) -> usize {
    committed.map_or(0, |committed| OFFSET_BYTES + committed.metadata.len())
}
