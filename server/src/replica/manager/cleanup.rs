//! Takes records away from one core's partitions: by retention, by compaction and on request.
//!
//! Nothing at or above a high watermark goes, and no sweep keeps the core for long.

use std::time::Duration;

use flushline_engine::Error;
use flushline_records::{Offset, PartitionId};

use super::Core;
use crate::api_error::ApiError;
use crate::config::TopicConfig;
use crate::replica::partition::{Acks, Replica};
use crate::rules::Rule;

/// A sweep gives the core back after this long.
const SLICE: Duration = Duration::from_micros(100);
const PAUSE: Duration = Duration::from_micros(10);

const FOLLOWERS_WAIT_MAX: Duration = Duration::from_secs(20);
const FOLLOWERS_LOOK_INTERVAL: Duration = Duration::from_millis(10);

impl Core {
    /// Only leaders decide what goes. Their followers delete up to the same offset.
    pub(crate) async fn enforce_retention(&self) {
        let enforce = async |partition, retention, below| {
            self.store.enforce_retention(partition, retention, below)
        };
        let limit = |replica: &Replica| {
            (replica.is_leader() || !Rule::LeaderDeletes.holds()).then(|| replica.high_watermark())
        };
        self.sweep("apply retention to", TopicConfig::retention, limit, enforce).await;
    }

    /// Gives each partition that is due one pass, and returns whether any was.
    pub(crate) async fn compact(&self, key_bytes_max: usize) -> bool {
        let mut passes = 0;
        let policy = |topic: &TopicConfig| Some(topic.compaction()?.memory_bytes(key_bytes_max));
        let compact = async |partition, policy, below| {
            if self.store.compact(partition, policy, below).await? {
                passes += 1;
                self.metrics.compactions_total.increment(1);
            }
            Ok(())
        };
        // A replica that missed a tombstone would keep its key for good.
        let limit = |replica: &Replica| match Rule::CompactBelowAll.holds() {
            true => Some(replica.durable_everywhere()),
            false => Some(replica.high_watermark()),
        };
        let mut logs = Vec::new();
        let note = async |partition, policy, _| {
            logs.push((partition, policy));
            Ok(())
        };
        self.sweep("list", policy, limit, note).await;
        self.store.finish_segments(&logs).await;
        self.sweep("compact", policy, limit, compact).await;
        passes > 0
    }

    pub(crate) fn expire_producers(&self, idle_ms: i64) {
        self.store.expire_producers(idle_ms);
    }

    /// Deletes the records before `start`, or all of them, and returns where the log then starts.
    pub(crate) async fn delete_records(
        &self,
        partition: PartitionId,
        start: Option<Offset>,
    ) -> Result<Offset, ApiError> {
        self.reconcile();
        let epoch = self.leadership(partition)?;
        let end = self.with_replica(partition, |replica| Ok(replica.high_watermark()))?;
        let start = start.unwrap_or(end);
        if !(Offset::ZERO..=end).contains(&start) {
            return Err(Error::OffsetOutOfRange.into());
        }
        // Below the minimum, a replica that is down could be elected with the records still there.
        let (metadata, everywhere) = (self.adopted(), Rule::DeleteEverywhere.holds());
        let state = metadata.partition(partition).ok_or(ApiError::UnknownPartition)?;
        if everywhere && state.departed().any(|node| !metadata.brokers().is_active(node)) {
            self.with_replica(partition, |replica| replica.check_writable(Acks::ALL))?;
        }
        self.store.advance_start(partition, start).await?;
        self.with_replica(partition, |replica| {
            replica.tell_followers();
            Ok(())
        })?;
        // The records would be back if a follower that still has them were elected.
        let deadline = self.now() + FOLLOWERS_WAIT_MAX;
        while everywhere
            && self.with_leader(partition, Some(epoch), |it| Ok(it.followers_start()))? < start
        {
            if self.now() >= deadline {
                return Err(ApiError::ReplicationTimedOut);
            }
            self.sleep(FOLLOWERS_LOOK_INTERVAL).await;
        }
        Ok(self.store.offsets(partition)?.start())
    }

    /// Runs `work` for each partition whose topic has a `policy`, as that is when its turn comes.
    async fn sweep<P>(
        &self,
        job: &str,
        policy: impl Fn(&TopicConfig) -> Option<P>,
        limit: fn(&Replica) -> Option<Offset>,
        mut work: impl AsyncFnMut(PartitionId, P, Offset) -> Result<(), Error>,
    ) {
        let partitions: Vec<_> = self.replicas.borrow().keys().copied().collect();
        let (mut failures, mut first_failure) = (0, None);
        let mut slice_end = self.now() + SLICE;
        for partition in partitions {
            if self.now() >= slice_end {
                self.sleep(PAUSE).await;
                slice_end = self.now() + SLICE;
            }
            let Some(topic) = self.metadata().topic_by_id(partition.topic()).cloned() else {
                continue;
            };
            let Some(policy) = policy(&self.settings.topic_defaults.with(&topic.overrides)) else {
                continue;
            };
            let Ok(Some(below)) = self.with_replica(partition, |replica| Ok(limit(replica))) else {
                continue;
            };
            match work(partition, policy, below).await {
                // The store has said why a log is offline, and one that is gone needs no work.
                Ok(()) | Err(Error::Offline(_) | Error::UnknownLog | Error::Closed) => {}
                Err(error) => {
                    failures += 1;
                    let name = || format!("{}-{}: {error}", topic.name, partition.index());
                    first_failure.get_or_insert_with(name);
                }
            }
        }
        if let Some(first) = first_failure {
            tracing::warn!("cannot {job} {failures} partition(s), and will try again; {first}");
        }
    }
}
