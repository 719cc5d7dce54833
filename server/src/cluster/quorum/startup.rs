//! Starts a node's part in the quorum from its files. A start that could split the quorum is
//! refused.

use std::rc::Rc;
use std::sync::Arc;

use openraft::Raft;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::error::{BootError, HaltSignal};
use super::files::Files;
use super::identity::Identity;
use super::log::Log;
use super::network::{AddressBook, Network};
use super::node::{Node, Parts, VotePolicy};
use super::raft::Runtime;
use super::state_machine::{Applier, StateMachine};
use super::stored::{LOG_FILE, LogFile, Membership, Payload, SNAPSHOT_FILE, SnapshotFile, Vote};
use super::uploads::Uploads;
use super::{forced_recovery, timers};

pub(super) async fn start<M: StateMachine>(parts: Parts) -> Result<Rc<Node<M>>, BootError> {
    let mut rng = SmallRng::seed_from_u64(parts.seed);
    let halt = HaltSignal::default();
    let files = Files { store: parts.store.clone(), halt: halt.clone() };
    let is_listed = parts.voters.is_empty() || parts.voters.contains_key(&parts.node_id);
    if !is_listed && parts.address.is_none() {
        return Err(BootError::NoAddress(parts.node_id));
    }

    let (mut log_file, snapshot) = load(&parts, &files, &mut rng).await?;
    let (identity, members) = (log_file.identity, members(&log_file, snapshot.as_ref()));
    let is_recovered =
        forced_recovery::recover_if_due::<M>(&parts, &mut log_file, &members, &files).await?;
    let is_only_voter = is_recovered || members.voters().into_iter().eq([identity]);
    if is_only_voter && log_file.vote.is_some_and(|vote| is_leader(vote, identity)) {
        // The only voter is its own majority, so every entry on its disk is committed.
        log_file.committed = log_file.last();
    } else if !is_only_voter
        && log_file.cluster.is_some()
        && parts.voters.keys().all(|id| *id == identity.node)
    {
        let voters = members.voters().iter().map(|voter| voter.node).collect();
        return Err(if parts.force_alone {
            BootError::ForceLeftSet(voters)
        } else {
            BootError::NotAlone(voters)
        });
    }

    let log = Log::start(log_file, files.clone());
    let applier = Applier::new(snapshot, log.clone(), files)
        .map_err(|error| BootError::Unreadable(SNAPSHOT_FILE, error.to_string()))?;
    let Parts { transport, voters: listed, address, .. } = parts;
    let addresses = Rc::new(AddressBook { transport, listed, members: Default::default() });
    let network = Network { addresses: addresses.clone(), log: log.clone() };
    let config = Arc::new(timers::config());
    let raft = Raft::new(identity, config, network, log.clone(), applier.clone());
    let raft = Runtime::scope(rng.random(), raft).await;
    let node = Rc::new(Node {
        identity,
        address,
        raft: raft.map_err(|error| BootError::Unreadable(LOG_FILE, error.to_string()))?,
        log,
        applier,
        addresses,
        halt,
        rng: rng.into(),
        leader: watch::Sender::new(None),
        last_leader_contact: Default::default(),
        is_stopping: Default::default(),
        vote_policy: VotePolicy::ANYBODY.into(),
        join_requests: Default::default(),
        join_requested: Default::default(),
        membership_lock: Default::default(),
        uploads: Uploads::new(parts.seed).into(),
    });
    // Once this is answered, openraft's metrics show what was loaded.
    let _ = node.raft.is_initialized().await;
    spawn_local(node.clone().publish_leader());
    spawn_local(node.clone().run_timers(is_only_voter));
    spawn_local(node.clone().discover());
    spawn_local(node.clone().maintain_membership());
    spawn_local(node.clone().take_snapshots());
    Ok(node)
}

/// Loads both files, and drops the entries that the snapshot covers. The first start draws a
/// directory id.
async fn load(
    parts: &Parts,
    files: &Files,
    rng: &mut SmallRng,
) -> Result<(LogFile, Option<SnapshotFile>), BootError> {
    let snapshot: Option<SnapshotFile> = files.load(SNAPSHOT_FILE).await?;
    let mut log_file = match files.load(LOG_FILE).await? {
        Some(log_file) => log_file,
        None if parts.has_logs || snapshot.is_some() => return Err(BootError::Missing),
        None => {
            let directory = uuid::Builder::from_random_bytes(rng.random()).into_uuid();
            let log_file = LogFile::fresh(Identity { node: parts.node_id, directory });
            files.try_save(LOG_FILE, &log_file).await?;
            log_file
        }
    };
    if log_file.identity.node != parts.node_id {
        return Err(BootError::OtherNode { stored: log_file.identity.node, given: parts.node_id });
    }
    let snapshot_end = snapshot.as_ref().and_then(|snapshot| snapshot.last);
    if snapshot_end < log_file.purged || (snapshot.is_some() && log_file.cluster.is_none()) {
        return Err(BootError::Mismatched);
    }
    log_file.purge(snapshot_end);
    Ok((log_file, snapshot))
}

/// The latest membership, committed or not.
fn members(log_file: &LogFile, snapshot: Option<&SnapshotFile>) -> Membership {
    let logged = log_file.entries.iter().rev().find_map(|entry| match &entry.payload {
        Payload::Membership(membership) => Some(membership),
        _ => None,
    });
    let latest = logged.or(snapshot.map(|snapshot| &snapshot.membership.membership));
    latest.cloned().unwrap_or_default()
}

fn is_leader(vote: Vote, node: Identity) -> bool {
    vote.committed && vote.leader_id.voted_for == node
}
