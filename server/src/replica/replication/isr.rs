//! Tells the controller which replicas are in sync, for all partitions of a core together. This is
//! the job of Kafka's AlterPartition (KIP-497).
//!
//! A leader only proposes. Its ISR changes when the metadata shows the change.

use std::time::Duration;

use flushline_records::{LeaderEpoch, PartitionId};
use rustc_hash::FxHashMap;

use crate::api_error::ApiError;
use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Command, Committed, Metadata, Partition};
use crate::replica::core::Core;
use crate::replica::manager::{Job, LeaderWait};
use crate::replica::partition::{CommittedBound, Replica};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// How many partitions are checked at once, between the core's other work.
const SLICE_PARTITIONS: usize = 512;

/// Notices the followers that have stopped fetching, and the appends that have timed out.
///
/// A follower falls behind, and an append begins to wait, only through a change of the replica. So
/// only the leaders that have changed are watched, each until time can do nothing more to it.
pub(super) async fn check_timeouts(core: &Core) {
    let (replicas, lag_max) = (core.replicas(), core.settings.cluster.lag_max);
    // Each with the time after which a follower that was behind at the last change is lagging.
    let mut watched = FxHashMap::default();
    loop {
        next_check(core).await;
        let metadata = core.metadata();
        let lagging_at = core.now().saturating_add(lag_max);
        watched.extend(replicas.take_touched(Job::Timeouts).into_iter().map(|id| (id, lagging_at)));
        if metadata.is_cross_checked() {
            for (id, _) in metadata.partitions().filter(|(id, _)| !watched.contains_key(id)) {
                assert_check_changes_nothing(core, &metadata, id);
            }
        }
        for slice in Vec::from_iter(std::mem::take(&mut watched)).chunks(SLICE_PARTITIONS) {
            let (metadata, now) = (core.metadata(), core.now());
            for &(id, lagging_at) in slice {
                let wait = replicas.check_timeouts(&metadata, id);
                if wait == LeaderWait::Appends || wait == LeaderWait::Follower && now <= lagging_at
                {
                    watched.insert(id, lagging_at);
                }
            }
            tokio::task::yield_now().await;
        }
    }
}

fn assert_check_changes_nothing(core: &Core, metadata: &Metadata, id: PartitionId) {
    let replicas = core.replicas();
    let look = || replicas.inspect(id, |it| (it.high_watermark(), it.isr_proposal().cloned()));
    // The replica may not have heard yet that its log is offline.
    if core.store.offsets(id).is_ok() {
        let before = look();
        let wait = replicas.check_timeouts(metadata, id);
        assert!(wait != LeaderWait::Appends && look() == before, "{id:?} should be watched");
    }
}

/// Sends each leader's proposal, again and again until the partition's metadata has moved on.
pub(super) async fn send_proposals(core: &Core, proposer: &Proposer) {
    loop {
        let commands = collect_proposals(core);
        if commands.is_empty() {
            core.replication.proposals.added().await;
        } else if proposer.propose(commands).await.iter().any(Result::is_err) {
            core.sleep(RETRY_BACKOFF).await;
        }
    }
}

/// The proposals that stand, as at most one command of each kind.
fn collect_proposals(core: &Core) -> Vec<Command> {
    let replicas = core.replicas();
    let may_record = core.metadata().level() >= 2;
    let (mut isr_changes, mut going_alone, mut below_min_isr) =
        (Vec::new(), Vec::new(), Vec::new());
    let mut collect = |id, replica: &Replica| {
        let record = |CommittedBound { version, end }| {
            let (high_watermark, last_epoch) =
                (replica.high_watermark(), replicas.epoch_before(id, end));
            (id, version, Committed { high_watermark, end, last_epoch })
        };
        if may_record && let Some(bound) = replica.bound_before_going_alone() {
            going_alone.push(record(bound));
        } else if let Some(change) = replica.isr_proposal() {
            isr_changes.push(change.clone());
        } else if may_record && let Some(bound) = replica.unrecorded_bound() {
            below_min_isr.push(record(bound));
        } else {
            return false;
        }
        true
    };
    let proposals = &core.replication.proposals;
    proposals.retain(|id| replicas.with_existing(id, |it| collect(id, it)).unwrap_or(false));

    let mut commands = Vec::new();
    if !isr_changes.is_empty() {
        commands.push(Command::AlterPartition(isr_changes));
    }
    if !going_alone.is_empty() {
        commands.push(Command::ContinueAlone(going_alone));
    }
    if !below_min_isr.is_empty() {
        commands.push(Command::RecordCommitted(below_min_isr));
    }
    commands
}

/// A reassignment that only removes replicas ends once the leader has read its whole log and found
/// no damage. Does that reading for the leaders on this core.
pub(super) async fn verify_before_shrinking(core: &Core, proposer: &Proposer) {
    let mut snapshots = core.snapshots();
    loop {
        snapshots.mark_unchanged();
        let metadata = core.metadata();
        let due = metadata.reassigning().filter(|&(id, state)| {
            state.awaits_verification()
                && state.leader == Some(core.node)
                && core.replicas().owns(id)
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
        // A log that is damaged, or whose command fails, is due again in the next turn.
        proposer.propose(commands).await;
        core.sleep(RETRY_BACKOFF).await;
    }
}

/// Takes this node's offline replicas out of their ISRs, where another replica could lead.
pub(super) async fn withdraw_offline(core: &Core, proposer: &Proposer) {
    loop {
        next_check(core).await;
        let stats = core.store.stats();
        if stats.is_offline() || stats.offline_logs() > 0 {
            let partitions = offline_partitions(core, &core.metadata(), stats.is_offline());
            if !partitions.is_empty() {
                // After a failure, the next check tries again.
                let _: Result<_, ApiError> =
                    proposer.propose_one(Command::ReplicasOffline(core.node, partitions)).await;
            }
        }
    }
}

/// The partitions whose logs are offline here, while the metadata or the leader counts on them.
fn offline_partitions(
    core: &Core,
    metadata: &Metadata,
    is_store_offline: bool,
) -> Vec<(PartitionId, LeaderEpoch)> {
    let replicas = core.replicas();
    let is_registered = replicas.is_registered(metadata);
    let if_counted_on = |id: PartitionId, state: &Partition| {
        let reported_in = replicas.inspect(id, |replica| replica.reported_in).flatten();
        let is_due = replicas.owns(id)
            && is_registered
            && (reported_in == Some(state.leader_epoch) || state.relies_on(core.node))
            && state.has_stand_in(core.node, metadata.brokers())
            && core.store.offsets(id).is_err();
        is_due.then_some((id, state.leader_epoch))
    };
    if is_store_offline {
        // Such a store may not know which logs it has.
        metadata.partitions().filter_map(|(id, state)| if_counted_on(id, state)).collect()
    } else {
        let offline = core.store.offline_partitions().into_iter();
        offline.filter_map(|id| if_counted_on(id, metadata.partition(id)?)).collect()
    }
}

/// A node without peers has nothing to check, and does not wake for it.
async fn next_check(core: &Core) {
    let _ = core.snapshots().wait_for(|metadata| metadata.has_peers()).await;
    core.sleep(CHECK_INTERVAL).await;
}
