//! Finds where partitions end on this node, for a caller on any thread.

use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::{Core, Mailboxes};
use crate::cluster::controller::{LogEnd, Watermarks};

impl Mailboxes {
    /// Leaves out the partitions that this node does not lead.
    pub(crate) async fn high_watermarks(
        &self,
        wanted: Vec<PartitionId>,
    ) -> Vec<(PartitionId, Offset)> {
        let find = |core: &Core, id, ()| {
            core.leadership(id).ok()?;
            core.with_replica(id, |replica| Ok((id, replica.high_watermark()))).ok()
        };
        self.ask_owners(wanted.into_iter().map(|id| (id, ())), find).await
    }

    /// Leaves out the logs that may yet change: all but those without a leader in the given epoch.
    pub(crate) async fn log_ends(&self, wanted: Vec<(PartitionId, LeaderEpoch)>) -> Vec<LogEnd> {
        self.ask_owners(wanted, Core::log_end).await
    }
}

impl Core {
    /// The epoch of the record before `end`, unless the log starts there.
    pub(crate) fn epoch_before(&self, id: PartitionId, end: Offset) -> Option<LeaderEpoch> {
        let has_records = self.store.offsets(id).ok()?.start() < end;
        self.store.epoch_at(id, end + -1).ok()?.filter(|_| has_records)
    }

    fn log_end(&self, partition: PartitionId, epoch: LeaderEpoch) -> Option<LogEnd> {
        let is_still = self.with_replica(partition, |replica| {
            Ok(replica.is_idle() && !replica.is_cutting && replica.epoch() == epoch)
        });
        is_still.ok()?.then_some(())?;
        let offsets = self.store.offsets(partition).ok()?;
        let (start, end) = (offsets.start(), offsets.appended());
        let (broker_epoch, last_epoch) =
            (self.broker_epoch(&self.adopted())?, self.epoch_before(partition, end));
        let may_be_cut = self.store.has_cut_torn_tail() || self.store.is_repaired(partition);
        Some(LogEnd { partition, broker_epoch, last_epoch, end, may_be_cut, start })
    }

    /// Of the partitions that have other replicas, as far as the records below are durable here.
    pub(crate) fn watermarks(&self) -> Watermarks {
        let (metadata, replicas) = (self.metadata(), self.replicas.borrow());
        let watermarks = replicas.iter().filter_map(|(&id, replica)| {
            let state = metadata.partition(id).filter(|it| it.replicas.len() > 1)?;
            let durable = self.store.offsets(id).ok()?.durable();
            Some((id, (state.leader_epoch, replica.committed(state).min(durable))))
        });
        watermarks.collect()
    }
}
