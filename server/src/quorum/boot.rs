//! Starts a node's part in the quorum from its files, or refuses to where that could split it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use openraft::{EntryPayload, Raft};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::files::{Files, LOG_FILE, SNAPSHOT_FILE};
use super::identity::Recovery;
use super::log::{Ledger, Log};
use super::machine::{Applier, Image};
use super::network::{Directory, Network};
use super::types::{Address, Entry, LogId, Membership, Runtime, Vote};
use super::{Alarm, BootError, Identity, Machine, Node, Parts, timers};

/// A recovery skips this many terms, so that no entry of the lost voters shares an id with a new one.
const RECOVERY_TERMS: u64 = 1_000_000;

pub(super) async fn start<M: Machine>(parts: Parts) -> Result<Rc<Node<M>>, BootError> {
    let mut rng = SmallRng::seed_from_u64(parts.seed);
    let alarm = Alarm::default();
    let files = Files { store: parts.store.clone(), alarm: alarm.clone() };
    let is_listed = parts.voters.is_empty() || parts.voters.contains_key(&parts.node_id);
    match (is_listed, parts.force_alone, &parts.address) {
        (false, true, _) => return Err(BootError::Unlisted(parts.node_id)),
        (false, _, None) => return Err(BootError::NoAddress(parts.node_id)),
        _ => {}
    }

    let (mut ledger, image) = load(&parts, &files, &mut rng).await?;
    let identity = ledger.identity;
    let voters = voters(&ledger, image.as_ref());
    let was_only_voter = voters.iter().eq([&identity]);
    if was_only_voter && ledger.vote.is_some_and(|vote| is_leader(vote, identity)) {
        // Whatever reached its disk had a majority.
        ledger.committed = ledger.last();
    } else if parts.force_alone && !was_only_voter {
        recover(&mut ledger, parts.address.clone())?;
        files.try_save(LOG_FILE, &ledger).await?;
        tracing::warn!("recovered the quorum: node {} is now its only voter", identity.node);
    } else if !was_only_voter
        && ledger.cluster.is_some()
        && parts.voters.keys().all(|id| *id == identity.node)
    {
        return Err(BootError::NotAlone(voters.iter().map(|voter| voter.node).collect()));
    }

    let log = Log::start(ledger, files.clone());
    let applier = Applier::new(image, log.clone(), files)
        .map_err(|error| BootError::Unreadable(SNAPSHOT_FILE, error.to_string()))?;
    let Parts { transport, voters: listed, address, force_alone, .. } = parts;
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
    });
    // Once this is answered, openraft's metrics show what was loaded.
    let _ = node.raft.is_initialized().await;
    spawn_local(node.clone().report());
    spawn_local(node.clone().keep_time(was_only_voter || force_alone));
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

/// The voters in the latest membership, agreed or not.
fn voters(ledger: &Ledger, image: Option<&Image>) -> BTreeSet<Identity> {
    let logged = ledger.entries.iter().rev().find_map(|entry| match &entry.payload {
        EntryPayload::Membership(membership) => Some(membership),
        _ => None,
    });
    let latest = logged.or(image.map(|image| image.membership.membership()));
    latest.into_iter().flat_map(Membership::voter_ids).collect()
}

fn is_leader(vote: Vote, node: Identity) -> bool {
    vote.committed && vote.leader_id.voted_for == node
}

/// Starts a new history in which this node is the only member, and all of its log is agreed.
fn recover(ledger: &mut Ledger, address: Address) -> Result<(), BootError> {
    let (Some(fork), Some(cluster)) = (ledger.last(), &mut ledger.cluster) else {
        return Err(BootError::NothingToRecover);
    };
    let survivor = ledger.identity;
    cluster.recovery = Some(Recovery { count: cluster.recoveries() + 1, survivor, fork });
    let term = ledger.vote.map_or(0, |vote| vote.leader_id.term) + RECOVERY_TERMS;
    let log_id = LogId::new_term_index(term, fork.index + 1);
    let alone = Membership::from(BTreeMap::from([(survivor, address)]));
    ledger.entries.push(Entry { log_id, payload: EntryPayload::Membership(alone) });
    ledger.vote = Some(Vote::new_committed(term, survivor));
    ledger.committed = Some(log_id);
    Ok(())
}
