//! `controller.quorum.force.alone`: one survivor becomes the quorum's only voter.
//!
//! The setting takes effect at the first start that has it, and not again until after a start
//! without it. One write saves the new history, the command that removes the other brokers, and the
//! note that the setting has taken effect. So a crash leaves all three or none.

use futures::future::join_all;

use super::error::BootError;
use super::files::Files;
use super::identity::Identity;
use super::json::Json;
use super::messages::{HelloResponse, Request};
use super::network::call_peer;
use super::node::Parts;
use super::state_machine::StateMachine;
use super::stored::{
    Entry, LOG_FILE, LeaderId, LogFile, LogId, Membership, Payload, Recovery, Vote,
};

/// A recovery skips this many terms, so that no entry of the lost voters shares an id with a new
/// one.
const RECOVERY_TERMS: u64 = 1_000_000;

/// Returns whether this start has recovered the quorum.
pub(super) async fn recover_if_due<M: StateMachine>(
    parts: &Parts,
    log_file: &mut LogFile,
    members: &Membership,
    files: &Files,
) -> Result<bool, BootError> {
    if parts.force_alone == was_set(log_file) {
        if parts.force_alone {
            tracing::warn!("controller.quorum.force.alone has been left set, and has no effect");
        }
        return Ok(false);
    }
    let lists_others = parts.voters.keys().any(|&id| id != parts.node_id);
    // A fresh node may have the setting only because its settings were copied from the survivor.
    let is_due = parts.force_alone && !(lists_others && log_file.cluster.is_none());
    if is_due {
        if lists_others {
            return Err(BootError::ListsOthers);
        }
        check_majority_is_lost(parts, log_file, members).await?;
        recover::<M>(parts, log_file)?;
    }
    log_file.had_force_alone = Some(parts.force_alone);
    files.try_save(LOG_FILE, log_file).await?;
    if is_due {
        tracing::warn!("recovered the quorum: node {} is now its only voter", parts.node_id);
    }
    Ok(is_due)
}

/// Whether the last start had the setting. A build of feature level 1 did not record that, so a
/// node that such a build recovered is assumed to have had it.
fn was_set(log_file: &LogFile) -> bool {
    let recovery = log_file.cluster.as_ref().and_then(|cluster| cluster.recovery);
    log_file.had_force_alone.unwrap_or(recovery.is_some_and(|it| it.survivor == log_file.identity))
}

/// Refuses the recovery if a majority is running: it may have acknowledged records that this node
/// lacks.
async fn check_majority_is_lost(
    parts: &Parts,
    log_file: &LogFile,
    members: &Membership,
) -> Result<(), BootError> {
    let say_hello = async |voter: Identity| {
        let (role, address) = members.nodes.get(&voter)?.as_ref()?;
        let link = parts.transport.link(*role, address);
        let hello: HelloResponse = call_peer(&*link, &Request::Hello).await.ok()?;
        (hello.identity == voter && hello.cluster == log_file.cluster).then_some(voter.node)
    };
    let voters = members.voters();
    let others = voters.iter().copied().filter(|&voter| voter != log_file.identity);
    let running: Vec<_> = join_all(others.map(say_hello)).await.into_iter().flatten().collect();
    let own_vote = usize::from(voters.contains(&log_file.identity));
    if !running.is_empty() && running.len() + own_vote > voters.len() / 2 {
        return Err(BootError::NotLost(running));
    }
    Ok(())
}

/// Starts a new history in which this node is the only member, and its whole log is committed.
fn recover<M: StateMachine>(parts: &Parts, log_file: &mut LogFile) -> Result<(), BootError> {
    let (Some(fork), Some(cluster)) = (log_file.last(), &mut log_file.cluster) else {
        return Err(BootError::NothingToRecover);
    };
    let survivor = log_file.identity;
    cluster.recovery = Some(Recovery { count: cluster.recoveries() + 1, survivor, fork });
    let term = log_file.term() + RECOVERY_TERMS;
    let alone = Membership::single(survivor, parts.address.clone());
    let commands = Json::of(&M::after_recovery(survivor.node));
    let payloads = [Payload::Membership(alone), Payload::Commands(commands)];
    for (index, payload) in (fork.index + 1..).zip(payloads) {
        log_file.entries.push(Entry { log_id: LogId { term, index }, payload });
    }
    log_file.vote =
        Some(Vote { leader_id: LeaderId { term, voted_for: survivor }, committed: true });
    log_file.committed = log_file.last();
    Ok(())
}
