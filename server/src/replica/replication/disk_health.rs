//! Tells the cluster when this node's disk is stalled or full, so that others take over.

use std::time::Duration;

use crate::cluster::controller::Proposer;
use crate::cluster::metadata::{Command, DiskHealth};
use crate::replica::manager::{Core, Mailboxes};
use crate::rules::Rule;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A process that was paused finds its last commit overdue, so one look is not enough.
const LOOKS_UNTIL_FAILING: u32 = 2;
/// A disk that hovers around full would otherwise move leaders back and forth.
const LOOKS_UNTIL_SOUND: u32 = 8;

pub(super) async fn report(core: &Core, cores: &Mailboxes, proposer: &Proposer) {
    let mut looks = 0;
    loop {
        let _ = core.snapshots().wait_for(|it| it.has_peers() && it.level() >= 2).await;
        core.sleep(LOOK_INTERVAL).await;
        let worst = cores.ask_all(Core::disk_health).await.into_iter().flatten().max();
        let metadata = core.metadata();
        let own = core.broker_epoch(&metadata).and(metadata.brokers().get(core.node));
        let (Some(health), Some(own)) = (worst, own) else { continue };
        looks = if health == own.disk { 0 } else { looks + 1 };
        let is_sound = health == DiskHealth::Sound;
        if looks < if is_sound { LOOKS_UNTIL_SOUND } else { LOOKS_UNTIL_FAILING }
            || !Rule::SoundDiskLeads.holds()
        {
            continue;
        }
        looks = 0;
        match health {
            DiskHealth::Sound => tracing::info!("the disk works again; its replicas catch up"),
            DiskHealth::Full => tracing::warn!("the disk is full; other brokers take over"),
            DiskHealth::Stalled => tracing::warn!("the disk is stalled; other brokers take over"),
        }
        proposer.set_failing_disk(!is_sound).await;
        // After a failure the metadata still differs, and a later look tries again.
        let _ = proposer.propose_one(Command::SetDiskHealth(core.node, own.epoch, health)).await;
    }
}
