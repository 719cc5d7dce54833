//! What recovery has found in the data directory, and so which of its logs the cluster may trust.
//!
//! The directory records the incarnations that have used it, and the metadata records the one that
//! registered last. If the directory does not know that incarnation, the directory is an older
//! copy.

use std::collections::{BTreeMap, BTreeSet};

use flushline_engine::Store;
use flushline_records::{Offset, PartitionId};

use super::run_record::RunRecord;
use crate::cluster::metadata::{Command, Metadata, NodeId};
use crate::rules::Rule;

/// What recovery has found on all cores.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    pub(crate) has_logs: bool,
    pub(super) has_crashed: bool,
    /// Some core has crashed, and may lack records of its flush windows.
    pub(super) may_lack_windows: bool,
    has_torn_tail: bool,
    is_logged: bool,
    offline_cores: BTreeSet<usize>,
    cores: usize,
    /// The durable end of each log that no repair has truncated.
    ends: BTreeMap<PartitionId, Offset>,
}

impl Findings {
    /// Adds the store of core `index`, just after its recovery.
    pub(crate) fn add(&mut self, index: usize, store: &Store) {
        let (logs, is_offline) = (store.partitions(), store.stats().is_offline());
        self.cores += 1;
        // An offline store may not know of the logs that it has.
        self.has_logs |= !logs.is_empty() || is_offline;
        self.has_crashed |= !store.stopped_cleanly();
        self.may_lack_windows |= !store.stopped_cleanly() && !store.has_kept_windows();
        self.has_torn_tail |= store.has_cut_torn_tail();
        if is_offline {
            self.offline_cores.insert(index);
        }
        let uncut = logs.into_iter().filter(|&log| !store.is_repaired(log));
        self.ends.extend(uncut.filter_map(|log| Some((log, store.offsets(log).ok()?.durable()))));
    }

    /// The commands that must precede this incarnation's registration. `metadata` must be up to
    /// date.
    pub(super) fn commands_before_registration(
        &mut self,
        node: NodeId,
        metadata: &Metadata,
        record: &RunRecord,
    ) -> Vec<Command> {
        // A build of feature level 1 left no record of its incarnation.
        let is_older_copy = metadata.brokers().get(node).is_some_and(|known| {
            known.registration.level >= 2
                && !record.incarnation_ids.contains(&known.registration.incarnation_id)
        }) && metadata.has_peers()
            && Rule::LastRun.holds();
        let (mut complete, mut short) = (BTreeSet::new(), 0);
        for (id, partition) in metadata.partitions().filter(|(_, it)| it.relies_on(node)) {
            let known = record.watermarks.get(&id).map(|&(epoch, at)| partition.clamp(at, epoch));
            let is_complete = self.ends.get(&id).is_some_and(|&end| Some(end) >= known);
            // No other replica could lead, and only a leader can tell clients that the log is
            // offline.
            let is_offline_sole_replica =
                partition.replicas == [node] && self.offline_cores.contains(&id.owner(self.cores));
            if !is_older_copy && (is_complete || !Rule::LogIsWhole.holds())
                || is_offline_sole_replica
            {
                complete.insert(id);
            } else {
                short += 1;
            }
        }

        let is_first_call = !std::mem::replace(&mut self.is_logged, true);
        if is_first_call && is_older_copy {
            tracing::warn!(
                "the data directory is not the one that this node's last run left; its replicas \
                 catch up before they lead"
            );
        } else if is_first_call && short > 0 {
            tracing::info!(
                "{short} log(s) are new, missing or cut; they catch up before they lead"
            );
        }
        let mut commands = Vec::new();
        if short > 0 {
            commands.push(Command::MarkIncompleteExcept(node, complete));
        }
        if self.has_torn_tail && metadata.level() >= 2 {
            commands.push(Command::TornTail(node));
        }
        commands
    }
}
