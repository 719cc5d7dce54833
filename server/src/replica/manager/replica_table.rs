//! A core's replicas, and which of them each periodic job has to visit.
//!
//! A replica that is lent for a change is due for every job. Otherwise it is due only once the
//! deadline that a job has set for it has passed. So an idle replica costs no job anything. Each
//! commit of a log reaches its replica, so a change of the log counts as well.
//!
//! Each list here holds a partition at most once, and only while the core has its replica.

use std::collections::BTreeSet;

use flushline_records::PartitionId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::replica::partition::Replica;

#[derive(Clone, Copy)]
pub(in crate::replica) enum Job {
    /// Noticing followers that lag, and appends that have timed out.
    Timeouts,
    WatermarkCheckpoint,
    Retention,
    Compaction,
    Metrics,
}

impl Job {
    const ALL: [Self; 5] = [
        Self::Timeouts,
        Self::WatermarkCheckpoint,
        Self::Retention,
        Self::Compaction,
        Self::Metrics,
    ];
    const ALL_BITS: u8 = (1 << Self::ALL.len()) - 1;

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

struct Slot {
    replica: Replica,
    /// The bits of the jobs in whose `touched` the partition is. They spare a busy replica the
    /// lookups.
    listed: u8,
}

/// One job's work.
#[derive(Default)]
struct Agenda {
    touched: FxHashSet<PartitionId>,
    deadlines_ms: FxHashMap<PartitionId, i64>,
    /// The same deadlines, in order.
    upcoming: BTreeSet<(i64, PartitionId)>,
}

impl Agenda {
    fn clear_deadline(&mut self, id: PartitionId) {
        if let Some(at_ms) = self.deadlines_ms.remove(&id) {
            self.upcoming.remove(&(at_ms, id));
        }
    }
}

#[derive(Default)]
pub(super) struct ReplicaTable {
    slots: FxHashMap<PartitionId, Slot>,
    agendas: [Agenda; Job::ALL.len()],
}

impl ReplicaTable {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn get(&self, id: &PartitionId) -> Option<&Replica> {
        self.slots.get(id).map(|slot| &slot.replica)
    }

    pub(super) fn get_mut(&mut self, id: &PartitionId) -> Option<&mut Replica> {
        Some(self.slots.get_mut(id)?.lend(*id, Job::ALL_BITS, &mut self.agendas))
    }

    /// As [`Self::get_mut`], on behalf of a job, for which the replica does not become due again.
    pub(super) fn get_mut_for(&mut self, job: Job, id: PartitionId) -> Option<&mut Replica> {
        Some(self.slots.get_mut(&id)?.lend(id, Job::ALL_BITS & !job.bit(), &mut self.agendas))
    }

    pub(super) fn get_or_insert_with(
        &mut self,
        id: PartitionId,
        new: impl FnOnce() -> Replica,
    ) -> &mut Replica {
        let slot = self.slots.entry(id).or_insert_with(|| Slot { replica: new(), listed: 0 });
        slot.lend(id, Job::ALL_BITS, &mut self.agendas)
    }

    pub(super) fn remove(&mut self, id: &PartitionId) -> Option<Replica> {
        let slot = self.slots.remove(id)?;
        for agenda in &mut self.agendas {
            agenda.touched.remove(id);
            agenda.clear_deadline(*id);
        }
        Some(slot.replica)
    }

    /// Makes the replica due for `job` at `at_ms`, on whichever clock that job uses.
    pub(super) fn set_deadline(&mut self, job: Job, id: PartitionId, at_ms: i64) {
        if self.slots.contains_key(&id) {
            let agenda = &mut self.agendas[job as usize];
            agenda.clear_deadline(id);
            agenda.deadlines_ms.insert(id, at_ms);
            agenda.upcoming.insert((at_ms, id));
        }
    }

    /// The partitions that were touched since the job's previous call.
    pub(super) fn take_touched(&mut self, job: Job) -> FxHashSet<PartitionId> {
        let touched = std::mem::take(&mut self.agendas[job as usize].touched);
        for id in &touched {
            if let Some(slot) = self.slots.get_mut(id) {
                slot.listed &= !job.bit();
            }
        }
        touched
    }

    /// [`Self::take_touched`], and the partitions whose deadlines have come. None of them keeps
    /// its deadline.
    pub(super) fn take_due(&mut self, job: Job, now_ms: i64) -> FxHashSet<PartitionId> {
        let mut due = self.take_touched(job);
        let agenda = &mut self.agendas[job as usize];
        let passed = agenda.upcoming.iter().take_while(|(at_ms, _)| *at_ms <= now_ms);
        due.extend(passed.map(|(_, id)| *id));
        for &id in &due {
            agenda.clear_deadline(id);
        }
        due
    }
}

impl Slot {
    /// Lists the partition for the jobs whose bits are in `jobs`.
    fn lend(&mut self, id: PartitionId, jobs: u8, agendas: &mut [Agenda]) -> &mut Replica {
        let unlisted = jobs & !self.listed;
        if unlisted != 0 {
            self.listed |= unlisted;
            for job in Job::ALL.into_iter().filter(|job| unlisted & job.bit() != 0) {
                agendas[job as usize].touched.insert(id);
            }
        }
        &mut self.replica
    }
}

#[cfg(test)]
mod tests {
    use flushline_records::{LeaderEpoch, Offset, TopicId};

    use super::*;
    use crate::config::FlushRule;

    fn id(index: u32) -> PartitionId {
        PartitionId::new(TopicId::new(uuid::Uuid::nil()), index)
    }

    /// Has 1,000 replicas, which every job has visited.
    fn idle_table() -> ReplicaTable {
        let mut table = ReplicaTable::default();
        for index in 0..1000 {
            table.get_or_insert_with(id(index), || {
                Replica::new(LeaderEpoch::default(), FlushRule::Strict, Offset::ZERO, Offset::ZERO)
            });
        }
        assert_eq!(Job::ALL.map(|job| table.take_touched(job).len()), [1000; 5]);
        table
    }

    fn due(table: &mut ReplicaTable, job: Job, now_ms: i64) -> Vec<u32> {
        let mut due = Vec::from_iter(table.take_due(job, now_ms).into_iter().map(|it| it.index()));
        due.sort_unstable();
        due
    }

    #[test]
    fn each_job_visits_a_changed_replica_once_and_no_other() {
        let mut table = idle_table();
        table.get(&id(1));
        table.get_mut(&id(2));
        table.get_mut(&id(2));
        table.get_mut_for(Job::Timeouts, id(3));
        assert_eq!(due(&mut table, Job::Timeouts, 0), [2]);
        assert_eq!(due(&mut table, Job::Retention, 0), [2, 3]);
        assert!(due(&mut table, Job::Retention, i64::MAX).is_empty());
        table.get_mut(&id(2));
        assert_eq!(due(&mut table, Job::Retention, 0), [2]);
    }

    #[test]
    fn idle_replica_is_due_once_at_its_latest_deadline() {
        let mut table = idle_table();
        table.set_deadline(Job::Retention, id(5), 10);
        table.set_deadline(Job::Retention, id(5), 20);
        assert!(due(&mut table, Job::Retention, 19).is_empty());
        assert!(due(&mut table, Job::Compaction, 20).is_empty());
        assert_eq!(due(&mut table, Job::Retention, 20), [5]);
        assert!(due(&mut table, Job::Retention, 21).is_empty());
    }

    #[test]
    fn removed_replica_leaves_every_list() {
        let mut table = idle_table();
        table.get_mut(&id(5));
        table.set_deadline(Job::Compaction, id(5), 10);
        table.remove(&id(5));
        table.set_deadline(Job::Retention, id(5), 10);
        assert_eq!(Job::ALL.map(|job| due(&mut table, job, i64::MAX).len()), [0; 5]);
    }
}
