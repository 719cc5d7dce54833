//! Assigns the replicas of new partitions to brokers, and checks a replication factor.

use std::ops::Range;
use std::time::Duration;

use flushline_records::TopicId;

use crate::api_error::ApiError;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::config::{Overrides, Settings};
use crate::services::metadata_cache::MetadataCache;

const REGISTRATION_WAIT_MAX: Duration = Duration::from_secs(2);

/// A node of a new cluster is ready as soon as it has registered itself. This waits briefly for
/// the other voters to register too, if `factor` replicas need them.
pub(super) async fn await_voters(metadata: &MetadataCache, settings: &Settings, factor: usize) {
    let needed = factor.min(settings.cluster.voters.len());
    metadata.wait_for(REGISTRATION_WAIT_MAX, |it| it.brokers().iter().len() >= needed).await;
}

/// The replicas of each of `indexes`. The topic's random id picks the broker of partition 0.
pub(super) fn place(
    metadata: &Metadata,
    id: TopicId,
    indexes: Range<usize>,
    factor: usize,
) -> Result<Vec<Vec<NodeId>>, ApiError> {
    let first = usize::from(id.get().as_fields().1);
    indexes.map(|index| Ok(metadata.brokers().place(first + index, factor, &[])?)).collect()
}

/// Rejects a `min.insync.replicas` above the replication factor.
pub(super) fn check_in_sync_min(
    metadata: &Metadata,
    overrides: &Overrides,
    factor: usize,
) -> Result<(), ApiError> {
    match metadata.election_rules().with(overrides).in_sync_min {
        Some(min) if min > factor => Err(ApiError::InvalidSetting(format!(
            "cannot use min.insync.replicas={min} with {factor} replica(s); raise the \
             replication factor, or give the topic min.insync.replicas={factor}"
        ))),
        _ => Ok(()),
    }
}
