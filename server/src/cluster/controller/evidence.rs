//! What a start finds out about its data directory, and so which of its logs the cluster may trust.
//!
//! The directory names the runs that have used it, and the metadata names the run that registered
//! last. If the directory does not know that run, it is an older copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flushline_engine::Store;
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::cluster::metadata::{Command, Metadata, NodeId};
use crate::rules::Rule;

/// The file that holds a [`RunRecord`].
const RUN_FILE: &str = "run";
const FORMAT_VERSION: u32 = 1;

/// Each partition's high watermark, and the leader epoch in which it was known.
pub(crate) type Watermarks = BTreeMap<PartitionId, (LeaderEpoch, Offset)>;

/// What a run leaves for the next.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    /// The run that wrote it, and the one before until the cluster has replaced that.
    pub(crate) runs: BTreeSet<u64>,
    /// Of the partitions that have other replicas. They may lag.
    pub(crate) watermarks: Arc<Watermarks>,
    /// The wall time by which things expired. It may lag by an hour.
    pub(crate) time_ms: Option<i64>,
}

impl RunRecord {
    /// A file that is missing or unreadable only makes the node trust its logs less.
    pub(crate) async fn load(store: &Store) -> Self {
        let loaded = store.load(RUN_FILE, FORMAT_VERSION).await;
        let bytes = loaded.inspect_err(|error| tracing::warn!("{error}")).ok().flatten();
        bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default()
    }

    pub(crate) async fn save(&self, store: &Store) -> Result<(), flushline_engine::Error> {
        let bytes = postcard::to_stdvec(self).expect("plain data always encodes into a vector");
        store.save(RUN_FILE, FORMAT_VERSION, bytes).await
    }
}

/// What recovery has found on all cores.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    pub(crate) has_logs: bool,
    pub(super) has_crashed: bool,
    has_torn_tail: bool,
    is_logged: bool,
    offline_cores: BTreeSet<usize>,
    cores: usize,
    /// The end of each log that no repair has cut.
    ends: BTreeMap<PartitionId, Offset>,
}

impl Findings {
    /// Takes in the store of core `index`, just after its recovery.
    pub(crate) fn add(&mut self, index: usize, store: &Store) {
        let (logs, is_offline) = (store.partitions(), store.stats().is_offline());
        self.cores += 1;
        // An offline store may not know of the logs that it has.
        self.has_logs |= !logs.is_empty() || is_offline;
        self.has_crashed |= !store.stopped_cleanly();
        self.has_torn_tail |= store.has_cut_torn_tail();
        self.offline_cores.extend(is_offline.then_some(index));
        let uncut = logs.into_iter().filter(|&log| !store.is_repaired(log));
        self.ends.extend(uncut.filter_map(|log| Some((log, store.offsets(log).ok()?.durable()))));
    }

    /// The commands that must come before this run's registration. `metadata` is up to date.
    pub(super) fn admissions(
        &mut self,
        node: NodeId,
        metadata: &Metadata,
        record: &RunRecord,
    ) -> Vec<Command> {
        // A run of level 1 left no record.
        let is_older_copy = metadata.brokers().get(node).is_some_and(|known| {
            known.registration.level >= 2 && !record.runs.contains(&known.registration.run)
        }) && metadata.has_peers()
            && Rule::LastRun.holds();
        let (mut whole, mut short) = (BTreeSet::new(), 0);
        for (id, partition) in metadata.partitions().filter(|(_, it)| it.relies_on(node)) {
            let known = record.watermarks.get(&id).map(|&(epoch, at)| partition.clamp(at, epoch));
            let is_whole = self.ends.get(&id).is_some_and(|&end| Some(end) >= known);
            // Nobody could stand in, and clients are told of the offline log by its leader.
            let is_judged_later =
                partition.replicas == [node] && self.offline_cores.contains(&id.owner(self.cores));
            if !is_older_copy && (is_whole || !Rule::LogIsWhole.holds()) || is_judged_later {
                whole.insert(id);
            } else {
                short += 1;
            }
        }

        let is_news = !std::mem::replace(&mut self.is_logged, true);
        if is_news && is_older_copy {
            tracing::warn!(
                "the data directory is not the one that this node's last run left; its replicas \
                 catch up before they lead"
            );
        } else if is_news && short > 0 {
            tracing::info!(
                "{short} log(s) are new, missing or cut; they catch up before they lead"
            );
        }
        let mut commands = Vec::new();
        if short > 0 {
            commands.push(Command::TrustOnly(node, whole));
        }
        if self.has_torn_tail && metadata.level() >= 2 {
            commands.push(Command::TornTail(node));
        }
        commands
    }
}
