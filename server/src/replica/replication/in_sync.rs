//! Tells the controller which replicas are in sync, for all partitions of a core together.

use std::time::Duration;

use flushline_records::{LeaderEpoch, PartitionId};

use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Command, Committed, Metadata};
use crate::replica::manager::Core;

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const SLICE_PARTITIONS: usize = 512;

/// Notices the followers that have stopped pulling, and the writes that they hold up.
pub(super) async fn review(core: &Core) {
    loop {
        next_review(core).await;
        let leaders: Vec<_> = {
            let replicas = core.replicas.borrow();
            replicas.iter().filter(|(_, it)| it.is_leader()).map(|(&id, _)| id).collect()
        };
        for slice in leaders.chunks(SLICE_PARTITIONS) {
            let metadata = core.metadata();
            for &id in slice {
                if let Some(replica) = core.replicas.borrow_mut().get_mut(&id) {
                    core.review(&metadata, id, replica);
                    core.drive(replica, |it, answer| it.expire_unsynced(core.now(), answer));
                }
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Proposes the leaders' changes until each partition has moved on.
pub(super) async fn propose(core: &Core, proposer: &Proposer) {
    loop {
        let may_record = core.metadata().level() >= 2;
        let (mut changes, mut alone, mut records) = (Vec::new(), Vec::new(), Vec::new());
        core.proposing.borrow_mut().retain(|&id| {
            let replicas = core.replicas.borrow();
            let Some(replica) = replicas.get(&id) else { return false };
            let record = |(version, end)| {
                let (high_watermark, last_epoch) =
                    (replica.high_watermark(), core.epoch_before(id, end));
                (id, version, Committed { high_watermark, end, last_epoch })
            };
            if let Some(shared) = replica.goes_on_alone().filter(|_| may_record) {
                alone.push(record(shared));
            } else if let Some(change) = replica.proposal() {
                changes.push(change.clone());
            } else if let Some(committed) = replica.lacks_committed().filter(|_| may_record) {
                records.push(record(committed));
            } else {
                return false;
            }
            true
        });
        let changes = (!changes.is_empty()).then_some(Command::ChangeInSync(changes));
        let records = (!records.is_empty()).then_some(Command::RecordCommitted(records));
        let alone = (!alone.is_empty()).then_some(Command::GoOnAlone(alone));
        let commands: Vec<_> = [changes, alone, records].into_iter().flatten().collect();
        if commands.is_empty() {
            core.proposal_made.notified().await;
        } else if proposer.propose(commands).await.iter().any(Result::is_err) {
            core.sleep(RETRY_PAUSE).await;
        }
    }
}

/// Lets the reassignments end that wait for a leader here to read its whole log.
pub(super) async fn verify_before_shrinking(core: &Core, proposer: &Proposer) {
    let mut snapshots = core.snapshots();
    loop {
        snapshots.mark_unchanged();
        let metadata = core.metadata();
        let due = metadata.partitions().filter(|&(id, state)| {
            state.awaits_verification() && state.leader == Some(core.node) && core.owns(id)
        });
        let due: Vec<_> = due.map(|(id, state)| (id, state.leader_epoch)).collect();
        if due.is_empty() {
            if snapshots.changed().await.is_err() {
                return;
            }
            continue;
        }
        let mut commands = Vec::new();
        for (id, epoch) in due {
            if !core.store.is_damaged(id) && matches!(core.store.verify(id).await, Ok(true)) {
                commands.push(Command::LogVerified(id, epoch));
            }
        }
        // What is damaged, or was not recorded, is due again.
        proposer.propose(commands).await;
        core.sleep(RETRY_PAUSE).await;
    }
}

/// Takes this node's offline replicas out of service, where another can stand in.
pub(super) async fn withdraw_offline(core: &Core, proposer: &Proposer) {
    loop {
        next_review(core).await;
        let stats = core.store.stats();
        if stats.is_offline() || stats.offline_logs() > 0 {
            let partitions = offline(core, &core.metadata());
            if !partitions.is_empty() {
                // The next turn tries again.
                let _: Result<_, ApiError> =
                    proposer.propose_one(Command::Withdraw(core.node, partitions)).await;
            }
        }
    }
}

fn offline(core: &Core, metadata: &Metadata) -> Vec<(PartitionId, LeaderEpoch)> {
    let replicas = core.replicas.borrow();
    let is_registered = core.broker_epoch(metadata).is_some();
    let due = metadata.partitions().filter(|&(id, state)| {
        let has_reported =
            replicas.get(&id).is_some_and(|it| it.reported_in == Some(state.leader_epoch));
        core.owns(id)
            && is_registered
            && (has_reported || state.relies_on(core.node))
            && state.has_stand_in(core.node, metadata.brokers())
            && core.store.offsets(id).is_err()
    });
    due.map(|(id, state)| (id, state.leader_epoch)).collect()
}

/// A node that is alone has nothing to review, and does not wake for it.
async fn next_review(core: &Core) {
    let _ = core.snapshots().wait_for(|metadata| metadata.has_peers()).await;
    core.sleep(REVIEW_INTERVAL).await;
}
