//! Starts a node's part in the quorum from its files, or refuses to where that could split it.

use std::rc::Rc;
use std::sync::Arc;

use openraft::{EntryPayload, Raft};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::files::{Files, LOG_FILE, SNAPSHOT_FILE};
use super::log::{Ledger, Log};
use super::machine::{Applier, Image};
use super::network::{Directory, Network};
use super::types::{Membership, Runtime, Vote};
use super::uploads::Uploads;
use super::{Alarm, BootError, Identity, Machine, Node, Parts, recovery, timers};

pub(super) async fn start<M: Machine>(parts: Parts) -> Result<Rc<Node<M>>, BootError> {
    let mut rng = SmallRng::seed_from_u64(parts.seed);
    let alarm = Alarm::default();
    let files = Files { store: parts.store.clone(), alarm: alarm.clone() };
    let is_listed = parts.voters.is_empty() || parts.voters.contains_key(&parts.node_id);
    if !is_listed && parts.address.is_none() {
        return Err(BootError::NoAddress(parts.node_id));
    }

    let (mut ledger, image) = load(&parts, &files, &mut rng).await?;
    let (identity, members) = (ledger.identity, members(&ledger, image.as_ref()));
    let is_recovered = recovery::follow_setting::<M>(&parts, &mut ledger, &members, &files).await?;
    let is_only_voter = is_recovered || members.voter_ids().eq([identity]);
    if is_only_voter && ledger.vote.is_some_and(|vote| is_leader(vote, identity)) {
        // Whatever reached its disk had a majority.
        ledger.committed = ledger.last();
    } else if !is_only_voter
        && ledger.cluster.is_some()
        && parts.voters.keys().all(|id| *id == identity.node)
    {
        let voters = members.voter_ids().map(|voter| voter.node).collect();
        return Err(match parts.force_alone {
            true => BootError::ForceLeftSet(voters),
            false => BootError::NotAlone(voters),
        });
    }

    let log = Log::start(ledger, files.clone());
    let applier = Applier::new(image, log.clone(), files)
        .map_err(|error| BootError::Unreadable(SNAPSHOT_FILE, error.to_string()))?;
    let Parts { transport, voters: listed, address, .. } = parts;
    let directory = Rc::new(Directory { transport, listed, members: Default::default() });
    let network = Network { directory: directory.clone(), log: log.clone() };
    let config = Arc::new(timers::config());
    let raft = Raft::new(identity, config, network, log.clone(), applier.clone());
    let raft = Runtime::scope(rng.random(), raft).await;
    let node = Rc::new(Node {
        identity,
        address,
        raft: raft.map_err(|error| BootError::Unreadable(LOG_FILE, error.to_string()))?,
        log,
        applier,
        directory,
        alarm,
        rng: rng.into(),
        leader: watch::Sender::new(None),
        heard: Default::default(),
        is_retiring: Default::default(),
        support: Default::default(),
        applicants: Default::default(),
        applied_to_join: Default::default(),
        changing: Default::default(),
        uploads: Uploads::new(parts.seed).into(),
    });
    // Once this is answered, openraft's metrics show what was loaded.
    let _ = node.raft.is_initialized().await;
    spawn_local(node.clone().report());
    spawn_local(node.clone().keep_time(is_only_voter));
    spawn_local(node.clone().seek_admission());
    spawn_local(node.clone().keep_roster());
    spawn_local(node.clone().take_snapshots());
    Ok(node)
}

/// The ledger, which then starts where the snapshot ends. A first start draws an identity.
async fn load(
    parts: &Parts,
    files: &Files,
    rng: &mut SmallRng,
) -> Result<(Ledger, Option<Image>), BootError> {
    let image: Option<Image> = files.load(SNAPSHOT_FILE).await?;
    let mut ledger = match files.load(LOG_FILE).await? {
        Some(ledger) => ledger,
        None if parts.has_logs || image.is_some() => return Err(BootError::Missing),
        None => {
            let directory = uuid::Builder::from_random_bytes(rng.random()).into_uuid();
            let ledger = Ledger::fresh(Identity { node: parts.node_id, directory });
            files.try_save(LOG_FILE, &ledger).await?;
            ledger
        }
    };
    if ledger.identity.node != parts.node_id {
        return Err(BootError::OtherNode { stored: ledger.identity.node, given: parts.node_id });
    }
    let covered = image.as_ref().and_then(|image| image.last);
    if covered < ledger.purged || (image.is_some() && ledger.cluster.is_none()) {
        return Err(BootError::Mismatched);
    }
    ledger.purge(covered);
    Ok((ledger, image))
}

/// The latest membership, agreed or not.
fn members(ledger: &Ledger, image: Option<&Image>) -> Membership {
    let logged = ledger.entries.iter().rev().find_map(|entry| match &entry.payload {
        EntryPayload::Membership(membership) => Some(membership),
        _ => None,
    });
    let latest = logged.or(image.map(|image| image.membership.membership()));
    latest.cloned().unwrap_or_default()
}

fn is_leader(vote: Vote, node: Identity) -> bool {
    vote.committed && vote.leader_id.voted_for == node
}
