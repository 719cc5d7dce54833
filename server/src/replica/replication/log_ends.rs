//! Looks up leaders' high watermarks and this node's log end offsets, for a caller on any thread.
//!
//! The answer omits a high watermark if its leader is not ready or does not answer, and a log end
//! offset if the log may still change.

use std::collections::BTreeMap;
use std::time::Duration;

use flushline_records::{LeaderEpoch, Offset, PartitionId};
use futures::future::join_all;

use super::messages::Request;
use crate::cluster::controller::LogEnd;
use crate::cluster::metadata::{Metadata, NodeId};
use crate::cluster::peers::{Message, Service};
use crate::replica::core::Core;
use crate::replica::router::Mailboxes;

const RESPONSE_WAIT_MAX: Duration = Duration::from_secs(1);

/// Asks each partition's leader for its high watermark. Leaves out the partitions whose leaders do
/// not answer soon.
pub(crate) async fn high_watermarks(
    mailboxes: &Mailboxes,
    metadata: &Metadata,
    wanted: impl IntoIterator<Item = PartitionId>,
) -> BTreeMap<PartitionId, Offset> {
    let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
    for id in wanted {
        if let Some(leader) = metadata.partition(id).and_then(|partition| partition.leader) {
            by_leader.entry(leader).or_default().push(id);
        }
    }
    let responses = by_leader.into_iter().map(|(leader, wanted)| {
        let local = mailboxes.clone();
        mailboxes.spawn(0, move |core| async move {
            if leader == core.node {
                return local_high_watermarks(&local, wanted).await;
            }
            let request = Message::encode(&Request::HighWatermarks(wanted));
            let response =
                core.call(leader, Service::Replication, request, RESPONSE_WAIT_MAX).await;
            response.and_then(|response| response.decode()).unwrap_or_default()
        })
    });
    join_all(responses).await.into_iter().flatten().flatten().collect()
}

/// Leaves out the partitions that this node does not lead.
pub(super) async fn local_high_watermarks(
    mailboxes: &Mailboxes,
    wanted: Vec<PartitionId>,
) -> Vec<(PartitionId, Offset)> {
    let find = |core: &Core, id, ()| {
        core.replicas().ready_leader_epoch(id).ok()?;
        core.replicas().with_replica(id, |replica| Ok((id, replica.high_watermark()))).ok()
    };
    mailboxes.ask_owners(wanted.into_iter().map(|id| (id, ())), find).await
}

/// The ends of this node's logs, which the controller compares to elect a leader. Only a replica
/// that neither leads nor follows in the given epoch answers, since any other log may yet change.
pub(crate) async fn log_ends(
    mailboxes: &Mailboxes,
    wanted: Vec<(PartitionId, LeaderEpoch)>,
) -> Vec<LogEnd> {
    mailboxes.ask_owners(wanted, log_end).await
}

fn log_end(core: &Core, partition: PartitionId, epoch: LeaderEpoch) -> Option<LogEnd> {
    let (replicas, store) = (core.replicas(), &core.store);
    let is_at_rest = replicas.with_replica(partition, |replica| {
        Ok(replica.is_idle() && !replica.is_truncating && replica.epoch() == epoch)
    });
    if !is_at_rest.ok()? {
        return None;
    }
    let offsets = store.offsets(partition).ok()?;
    let (start, end) = (offsets.start(), offsets.appended());
    let broker_epoch = replicas.broker_epoch(&replicas.applied_metadata())?;
    let last_epoch = replicas.epoch_before(partition, end);
    let may_be_cut = store.has_cut_torn_tail() || store.is_repaired(partition);
    Some(LogEnd { partition, broker_epoch, last_epoch, end, may_be_cut, start })
}
