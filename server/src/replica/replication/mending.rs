//! Mends each damaged log with batches from the partition's other replicas, and serves their
//! requests for batches in turn.
//!
//! A damaged replica keeps its role and its place in the ISR. Any other replica can be its source,
//! in sync or not: the engine takes only records that are provably the same.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::{Error, Excerpt, ExcerptRequest, MendError, Replicas};
use flushline_records::PartitionId;

use super::messages::Request;
use crate::cluster::metadata::NodeId;
use crate::cluster::peers::{Message, Service};
use crate::replica::core::Core;
use crate::replica::placement::Placement;

/// The feature level from which nodes answer [`Request::Excerpt`].
const LEVEL: u32 = 2;

const RESPONSE_WAIT_MAX: Duration = Duration::from_secs(10);

/// The backoff doubles for as long as a log stays damaged.
const BACKOFF_MIN: Duration = Duration::from_millis(50);
const BACKOFF_MAX: Duration = Duration::from_secs(2);

/// How often a core without damage checks whether a log with a hole has gained a replica.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);

/// The replicas that the engine may ask for batches, those in the ISR first.
struct OtherReplicas<'a> {
    core: &'a Core,
    partition: PartitionId,
    nodes: Vec<NodeId>,
    is_compacted: bool,
}

impl Replicas for OtherReplicas<'_> {
    fn count(&self) -> usize {
        self.nodes.len()
    }

    fn is_compacted(&self) -> bool {
        self.is_compacted
    }

    async fn ask(&self, replica: usize, wanted: ExcerptRequest) -> Option<Excerpt> {
        let (core, partition, node) = (self.core, self.partition, *self.nodes.get(replica)?);
        let metadata = core.metadata();
        // A broker that has been removed from the cluster is gone with its logs.
        let Some(broker) = metadata.brokers().get(node) else { return Some(Excerpt::nothing()) };
        if metadata.level() < LEVEL || broker.is_fenced() {
            return None;
        }
        let source_core = Placement::remote(broker).core_of(partition);
        let request = Message::encode(&Request::Excerpt { source_core, partition, wanted });
        let response =
            core.call(node, Service::Replication, request, RESPONSE_WAIT_MAX).await.ok()?;
        let excerpt = response.decode::<Option<Excerpt>>().ok()??;
        let batches = response.records.into_iter().next().unwrap_or_default();
        core.metrics.mend_fetched_bytes_total.increment(batches.len() as u64);
        Some(excerpt.with_batches(batches))
    }
}

/// Keeps trying for as long as any log of this core is damaged.
pub(super) async fn run(core: &Core) {
    // Until this incarnation has registered, the metadata may not name all replicas.
    let _ = core.snapshots().wait_for(|metadata| core.replicas().is_registered(metadata)).await;
    let (mut backoff, mut logged_warnings) = (BACKOFF_MIN, BTreeMap::new());
    loop {
        core.replicas().reconcile();
        let damaged = core.store.damaged_partitions();
        logged_warnings.retain(|partition, _| damaged.binary_search(partition).is_ok());
        for &partition in &damaged {
            if let Some(warning) = mend(core, partition).await
                && logged_warnings.get(&partition) != Some(&warning)
            {
                tracing::warn!("{warning}");
                logged_warnings.insert(partition, warning);
            }
        }
        backoff = if damaged.is_empty() { BACKOFF_MIN } else { (2 * backoff).min(BACKOFF_MAX) };
        tokio::select! {
            biased;
            () = core.store.damage_found() => {}
            () = core.sleep(if damaged.is_empty() { IDLE_INTERVAL } else { backoff }) => {}
        }
    }
}

/// Returns what the operator should know, if the log is still damaged.
async fn mend(core: &Core, partition: PartitionId) -> Option<String> {
    let metadata = core.metadata();
    if !core.replicas().is_registered(&metadata) {
        return None;
    }
    let (topic, state) = (metadata.topic_by_id(partition.topic())?, metadata.partition(partition)?);
    let mut nodes = Vec::from_iter(state.replicas.iter().copied().filter(|&it| it != core.node));
    nodes.sort_by_key(|node| !state.in_sync.contains(node));
    let is_compacted = core.settings.topic_defaults.with(&topic.overrides).compaction().is_some();
    let others = OtherReplicas { core, partition, nodes, is_compacted };
    let name = format!("{}-{}", topic.name, partition.index());
    let advice = match core.store.mend(partition, &others).await {
        Ok(()) => {
            tracing::info!("the log of {name} is mended");
            return None;
        }
        // The store has logged why a log is offline, and a deleted log needs no work.
        Err(
            MendError::Busy | MendError::Log(Error::Offline(_) | Error::UnknownLog | Error::Closed),
        ) => {
            return None;
        }
        Err(error @ MendError::Lacking(_)) => {
            format!("{error}; to give them up, stop this broker and run `flushline repair`")
        }
        Err(MendError::Waiting(_)) if metadata.level() < LEVEL => {
            "a broker runs an older release; finish the upgrade".to_owned()
        }
        Err(error @ MendError::Waiting(_)) => {
            format!("{error}; see that brokers {:?} are running", others.nodes)
        }
        Err(error) => error.to_string(),
    };
    Some(format!("cannot mend the log of {name}, and will keep trying: {advice}"))
}

/// Answers a [`Request::Excerpt`], on the core that owns the partition.
pub(super) async fn serve(
    core: Rc<Core>,
    partition: PartitionId,
    wanted: ExcerptRequest,
) -> Message {
    let is_ready =
        core.replicas().is_registered(&core.metadata()) && core.replicas().owns(partition);
    let excerpt = match core.store.excerpt(partition, &wanted).await {
        _ if !is_ready => None,
        Err(Error::UnknownLog) => Some(Excerpt::nothing()),
        excerpt => excerpt.ok(),
    };
    let batches = excerpt.iter().map(|excerpt| excerpt.batches().clone()).collect();
    Message::encode(&excerpt).with_records(batches)
}
