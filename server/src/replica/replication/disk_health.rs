//! Tells the controller when this node's disk is stalled or full, so that other brokers take over.
//!
//! The node's health is that of its worst core, and a change is reported only once it has lasted.

use std::time::Duration;

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Command, DiskHealth};
use crate::replica::core::Core;
use crate::replica::router::Mailboxes;
use crate::rules::Rule;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A few system calls wait for the disk on the core's own thread. A core that is silent for this
/// long is taken to be stuck in one.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(3);
/// A process that was paused finds its last commit overdue, so one check is not enough.
const CHECKS_UNTIL_FAILING: u32 = 2;
/// A disk that hovers around full would otherwise move leaders back and forth.
const CHECKS_UNTIL_SOUND: u32 = 8;

pub(super) async fn run(core: &Core, mailboxes: &Mailboxes, proposer: &Proposer) {
    // How many checks in a row have disagreed with the metadata.
    let (mut checks, mut unanswered) = (0, None);
    loop {
        let _ = core.snapshots().wait_for(|it| it.has_peers() && it.level() >= 2).await;
        core.sleep(CHECK_INTERVAL).await;
        let mut asking =
            unanswered.take().unwrap_or_else(|| Box::pin(mailboxes.ask_all(health_of)));
        let worst = tokio::select! {
            biased;
            answers = &mut asking => answers.into_iter().flatten().max(),
            () = core.sleep(ANSWER_WAIT_MAX) => {
                unanswered = Some(asking);
                Some(DiskHealth::Stalled)
            }
        };
        let metadata = core.metadata();
        let is_registered = core.replicas().is_registered(&metadata);
        let own = metadata.brokers().get(core.node).filter(|_| is_registered);
        let (Some(health), Some(own)) = (worst, own) else { continue };
        checks = if health == own.disk { 0 } else { checks + 1 };
        let is_sound = health == DiskHealth::Healthy;
        let needed = if is_sound { CHECKS_UNTIL_SOUND } else { CHECKS_UNTIL_FAILING };
        if checks < needed || !Rule::SoundDiskLeads.holds() {
            continue;
        }
        checks = 0;
        match health {
            DiskHealth::Healthy => tracing::info!("the disk works again; its replicas catch up"),
            DiskHealth::Full => tracing::warn!("the disk is full; other brokers take over"),
            DiskHealth::Stalled => tracing::warn!("the disk is stalled; other brokers take over"),
        }
        proposer.set_failing_disk(!is_sound).await;
        // After a failure the metadata still differs, and a later check tries again.
        let _ = proposer.propose_one(Command::SetDiskHealth(core.node, own.epoch, health)).await;
    }
}

fn health_of(core: &Core) -> DiskHealth {
    if core.store.is_stalled() {
        DiskHealth::Stalled
    } else if core.store.is_disk_full() {
        DiskHealth::Full
    } else {
        DiskHealth::Healthy
    }
}
