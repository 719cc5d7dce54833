//! One group's committed offsets.
//!
//! They are kept by topic id, so those of a deleted topic never apply to another of its name.

use std::collections::BTreeMap;

use flushline_engine::PartitionId;

use super::record::Record;
use super::turn::Turn;
use super::{Committed, Name, Outcome};

/// What an offset costs in memory beside its metadata, in a tree whose nodes are half full.
const OFFSET_BYTES: usize = 2 * size_of::<(PartitionId, Committed)>();

#[derive(Default)]
pub(super) struct Offsets {
    by_partition: BTreeMap<PartitionId, Committed>,
    bytes: usize,
}

impl Offsets {
    pub(super) fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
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

    /// Applies what is in the log already.
    pub(super) fn apply(&mut self, partition: PartitionId, committed: Option<Committed>) {
        self.bytes += bytes_of(committed.as_ref());
        let old = match committed {
            Some(committed) => self.by_partition.insert(partition, committed),
            None => self.by_partition.remove(&partition),
        };
        self.bytes -= bytes_of(old.as_ref());
    }

    pub(super) fn commit(
        &mut self,
        group: &Name,
        offsets: BTreeMap<PartitionId, Committed>,
        turn: &mut Turn,
    ) -> Outcome<()> {
        let growth = |(&partition, new): (&PartitionId, &Committed)| {
            bytes_of(Some(new)).saturating_sub(bytes_of(self.get(partition)))
        };
        turn.check_room(offsets.iter().map(growth).sum())?;
        let records = offsets.iter().map(|(&at, new)| Record::offset(group, at, Some(new)));
        turn.log.append(&records.collect::<Vec<_>>())?;
        offsets.into_iter().for_each(|(partition, new)| self.apply(partition, Some(new)));
        Ok(())
    }

    /// Deletes the offsets that are `doomed`.
    pub(super) fn delete(
        &mut self,
        group: &Name,
        doomed: impl Fn(PartitionId, &Committed) -> bool,
        turn: &mut Turn,
    ) -> Outcome<()> {
        let doomed = self.iter().filter(|&(partition, committed)| doomed(partition, committed));
        let doomed: Vec<_> = doomed.map(|(partition, _)| partition).collect();
        let records = doomed.iter().map(|&partition| Record::offset(group, partition, None));
        turn.log.append(&records.collect::<Vec<_>>())?;
        doomed.into_iter().for_each(|partition| self.apply(partition, None));
        Ok(())
    }
}

fn bytes_of(committed: Option<&Committed>) -> usize {
    committed.map_or(0, |committed| OFFSET_BYTES + committed.metadata.len())
}
