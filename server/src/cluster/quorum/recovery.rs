//! `controller.quorum.force.alone`: one survivor becomes the quorum's only voter.
//!
//! The setting acts at the start at which it is turned on, and not again until a start without it.
//! The new history, the command that forgets the other brokers and the note that the setting has
//! acted reach the disk in one write, so a crash leaves all of them or none.

use std::collections::BTreeMap;

use futures::future::join_all;
use openraft::EntryPayload;

use super::files::{Files, LOG_FILE};
use super::identity::Recovery;
use super::log::Ledger;
use super::network::{Greeting, Request, ask};
use super::types::{Entry, Json, LogId, Membership, Vote};
use super::{BootError, Identity, Machine, Parts};

/// A recovery skips this many terms, so that no entry of the lost voters shares an id with a new one.
const RECOVERY_TERMS: u64 = 1_000_000;

/// Recovers the quorum if this start is to do that. Returns whether it has.
pub(super) async fn follow_setting<M: Machine>(
    parts: &Parts,
    ledger: &mut Ledger,
    members: &Membership,
    files: &Files,
) -> Result<bool, BootError> {
    if parts.force_alone == was_set(ledger) {
        if parts.force_alone {
            tracing::warn!("controller.quorum.force.alone has been left set, and has no effect");
        }
        return Ok(false);
    }
    let lists_others = parts.voters.keys().any(|&id| id != parts.node_id);
    // A new node may have got the setting with a copy of the survivor's file.
    let is_due = parts.force_alone && !(lists_others && ledger.cluster.is_none());
    if is_due {
        if lists_others {
            return Err(BootError::ListsOthers);
        }
        check_majority_is_lost(parts, ledger, members).await?;
        recover::<M>(parts, ledger)?;
    }
    ledger.had_force_alone = Some(parts.force_alone);
    files.try_save(LOG_FILE, ledger).await?;
    if is_due {
        tracing::warn!("recovered the quorum: node {} is now its only voter", parts.node_id);
    }
    Ok(is_due)
}

/// Whether the last start had the setting. The first release kept no note of that, so a node that
/// it has recovered is taken to have had it.
fn was_set(ledger: &Ledger) -> bool {
    let recovery = ledger.cluster.as_ref().and_then(|cluster| cluster.recovery);
    ledger.had_force_alone.unwrap_or(recovery.is_some_and(|it| it.survivor == ledger.identity))
}

/// A quorum that works may have acknowledged records that this node lacks.
async fn check_majority_is_lost(
    parts: &Parts,
    ledger: &Ledger,
    members: &Membership,
) -> Result<(), BootError> {
    let greet = async |voter: Identity| {
        let (door, address) = members.get_node(&voter)?.as_ref()?;
        let link = parts.transport.link(*door, address);
        let greeting: Greeting = ask(&*link, &Request::Hello).await.ok()?;
        (greeting.identity == voter && greeting.cluster == ledger.cluster).then_some(voter.node)
    };
    let others = members.voter_ids().filter(|&voter| voter != ledger.identity);
    let running: Vec<_> = join_all(others.map(greet)).await.into_iter().flatten().collect();
    let own_vote = usize::from(members.voter_ids().any(|voter| voter == ledger.identity));
    if !running.is_empty() && running.len() + own_vote > members.voter_ids().count() / 2 {
        return Err(BootError::NotLost(running));
    }
    Ok(())
}

/// Starts a new history in which this node is the only member, and all of its log is agreed.
fn recover<M: Machine>(parts: &Parts, ledger: &mut Ledger) -> Result<(), BootError> {
    let (Some(fork), Some(cluster)) = (ledger.last(), &mut ledger.cluster) else {
        return Err(BootError::NothingToRecover);
    };
    let survivor = ledger.identity;
    cluster.recovery = Some(Recovery { count: cluster.recoveries() + 1, survivor, fork });
    let term = ledger.vote.map_or(0, |vote| vote.leader_id.term) + RECOVERY_TERMS;
    let alone = Membership::from(BTreeMap::from([(survivor, parts.address.clone())]));
    let commands = Json::of(&M::after_recovery(survivor.node));
    let payloads = [EntryPayload::Membership(alone), EntryPayload::Normal(commands)];
    for (index, payload) in (fork.index + 1..).zip(payloads) {
        ledger.entries.push(Entry { log_id: LogId::new_term_index(term, index), payload });
    }
    ledger.vote = Some(Vote::new_committed(term, survivor));
    ledger.committed = ledger.last();
    Ok(())
}
