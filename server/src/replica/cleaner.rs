//! Removes records from one core's partitions: by retention, by compaction and by DeleteRecords.
//!
//! No record at or above a high watermark is removed, and no sweep keeps the core for long. A sweep
//! visits the partitions that have changed since the last, and those whose deadlines have come.

use std::time::Duration;

use flushline_engine::{Clock, Error, Store};
use flushline_records::{Offset, PartitionId};

use super::manager::{Job, ReplicaManager};
use super::partition::{Acks, Replica};
use crate::api_error::ApiError;
use crate::config::{Settings, TopicConfig};
use crate::metrics::Metrics;
use crate::rules::Rule;

/// A sweep pauses for the core's other work after this long.
const SLICE: Duration = Duration::from_micros(100);
const PAUSE: Duration = Duration::from_micros(10);

/// How long DeleteRecords waits for the followers to delete too.
const FOLLOWERS_WAIT_MAX: Duration = Duration::from_secs(20);
const FOLLOWERS_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(crate) struct LogCleaner<'a> {
    replicas: &'a ReplicaManager,
    store: &'a Store,
    clock: &'a dyn Clock,
    settings: &'a Settings,
    metrics: &'a Metrics,
}

impl<'a> LogCleaner<'a> {
    pub(super) fn new(
        replicas: &'a ReplicaManager,
        store: &'a Store,
        clock: &'a dyn Clock,
        settings: &'a Settings,
        metrics: &'a Metrics,
    ) -> Self {
        Self { replicas, store, clock, settings, metrics }
    }

    /// Only leaders apply retention. Followers delete up to their leader's log start offset.
    pub(crate) async fn enforce_retention(self) {
        let enforce = async |partition, retention, below| {
            self.store.enforce_retention(partition, retention, below)?;
            Ok(self.store.retention_due_ms(partition, retention))
        };
        let limit = |replica: &Replica| {
            (replica.is_leader() || !Rule::LeaderDeletes.holds()).then(|| replica.high_watermark())
        };
        let due = self.replicas.take_due(Job::Retention);
        self.sweep(Job::Retention, due, TopicConfig::retention, limit, enforce).await;
    }

    /// Gives each partition that is due one pass of compaction, and returns whether any was due.
    pub(crate) async fn compact(self, key_bytes_max: usize) -> bool {
        let mut passes = 0;
        let policy = |topic: &TopicConfig| Some(topic.compaction()?.memory_bytes(key_bytes_max));
        let compact = async |partition, policy, below| {
            if self.store.compact(partition, policy, below).await? {
                passes += 1;
                self.metrics.compactions_total.increment(1);
            }
            Ok(self.store.compaction_due_ms(partition, policy, below))
        };
        // A replica that missed a tombstone would keep the deleted key for good.
        let limit = |replica: &Replica| {
            if Rule::CompactBelowAll.holds() {
                Some(replica.durable_everywhere())
            } else {
                Some(replica.high_watermark())
            }
        };
        let mut logs = Vec::new();
        let list = async |partition, policy, _| {
            logs.push((partition, policy));
            Ok(None)
        };
        let due = self.replicas.take_due(Job::Compaction);
        self.sweep(Job::Compaction, due, policy, limit, list).await;
        self.store.roll_segments(&logs).await;
        let due = logs.into_iter().map(|(partition, _)| partition);
        self.sweep(Job::Compaction, due, policy, limit, compact).await;
        passes > 0
    }

    /// DeleteRecords (KIP-107): deletes the records before `start`, or with `None` all below the
    /// high watermark. Returns the new log start offset.
    pub(crate) async fn delete_records(
        self,
        partition: PartitionId,
        start: Option<Offset>,
    ) -> Result<Offset, ApiError> {
        let replicas = self.replicas;
        replicas.reconcile();
        let epoch = replicas.ready_leader_epoch(partition)?;
        let end = replicas.with_replica(partition, |replica| Ok(replica.high_watermark()))?;
        let start = start.unwrap_or(end);
        if !(Offset::ZERO..=end).contains(&start) {
            return Err(Error::OffsetOutOfRange.into());
        }
        // While the ISR is below its minimum, a replica that is down stays electable, and could be
        // elected with the records still there.
        let (metadata, everywhere) = (replicas.applied_metadata(), Rule::DeleteEverywhere.holds());
        let state = metadata.partition(partition).ok_or(ApiError::UnknownPartition)?;
        if everywhere && state.departed().any(|node| !metadata.brokers().is_active(node)) {
            replicas.with_replica(partition, |replica| replica.check_writable(Acks::ALL))?;
        }
        self.store.advance_start(partition, start).await?;
        replicas.with_replica(partition, |replica| {
            replica.notify_followers();
            Ok(())
        })?;
        // The records would be back if a follower that still has them were elected.
        let deadline = self.clock.now() + FOLLOWERS_WAIT_MAX;
        while everywhere
            && replicas.with_leader(partition, Some(epoch), |it| Ok(it.low_watermark()))? < start
        {
            if self.clock.now() >= deadline {
                return Err(ApiError::ReplicationTimedOut);
            }
            self.sleep(FOLLOWERS_POLL_INTERVAL).await;
        }
        Ok(self.store.offsets(partition)?.start())
    }

    /// Runs `work` for each of `partitions` that has a `policy` and a `limit`, the offset below which
    /// records may go. Both are looked up when the partition's turn comes. `work` returns the
    /// partition's next deadline.
    async fn sweep<P>(
        self,
        job: Job,
        partitions: impl IntoIterator<Item = PartitionId>,
        policy: impl Fn(&TopicConfig) -> Option<P>,
        limit: fn(&Replica) -> Option<Offset>,
        mut work: impl AsyncFnMut(PartitionId, P, Offset) -> Result<Option<i64>, Error>,
    ) {
        let replicas = self.replicas;
        let (mut failures, mut first_failure) = (0, None);
        let mut slice_end = self.clock.now() + SLICE;
        for partition in partitions {
            if self.clock.now() >= slice_end {
                self.sleep(PAUSE).await;
                slice_end = self.clock.now() + SLICE;
            }
            let metadata = replicas.latest_metadata();
            let Some(below) = replicas.inspect(partition, limit).flatten() else { continue };
            let Some(topic) = metadata.topic_by_id(partition.topic()) else { continue };
            let Some(policy) = policy(&self.settings.topic_defaults.with(&topic.overrides)) else {
                continue;
            };
            match work(partition, policy, below).await {
                Ok(Some(due_ms)) => replicas.set_deadline(job, partition, due_ms),
                // The store has logged why a log is offline, and a deleted log needs no work.
                Ok(None) | Err(Error::Offline(_) | Error::UnknownLog | Error::Closed) => {}
                Err(error) => {
                    replicas.set_deadline(job, partition, i64::MIN);
                    failures += 1;
                    if first_failure.is_none() {
                        first_failure =
                            Some(format!("{}-{}: {error}", topic.name, partition.index()));
                    }
                }
            }
        }
        if let Some(first) = first_failure {
            let verb = if matches!(job, Job::Retention) { "apply retention to" } else { "compact" };
            tracing::warn!("cannot {verb} {failures} partition(s), and will try again; {first}");
        }
    }

    async fn sleep(self, duration: Duration) {
        self.clock.sleep_until(self.clock.now() + duration).await;
    }
}
