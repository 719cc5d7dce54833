//! Runs a [`GroupCoordinator`] on the runtime. It wakes for members' timeouts, for the periodic
//! expiry of offsets, and when a topic is deleted.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::PartitionId;
use tokio::sync::watch;
use tokio::time::sleep;

use super::GroupError;
use super::context::{Context, Usage};
use super::coordinator::{GroupCoordinator, GroupReplay};
use crate::cluster::metadata::Metadata;
use crate::config::{GroupSettings, OFFSETS_TOPIC, Settings};
use crate::coordinator::runtime::CoordinatorShard;
use crate::replica::Core;

/// Spreads the expiry checks of a core's shards, so that they do not all scan their groups at once.
const EXPIRY_STAGGER: Duration = Duration::from_millis(10);

pub(super) struct GroupShard {
    coordinator: GroupCoordinator,
    core: Rc<Core>,
    snapshots: watch::Receiver<Arc<Metadata>>,
    /// The snapshot in which the coordinator last looked for deleted topics.
    checked: Arc<Metadata>,
    expire_at: Duration,
}

impl CoordinatorShard for GroupShard {
    const TOPIC: &str = OFFSETS_TOPIC;

    type State = GroupCoordinator;
    type Replay = GroupReplay;
    type Error = GroupError;
    type Settings = GroupSettings;
    type Usage = Usage;
    type Dependencies = Rc<Core>;

    fn settings(all: &Settings) -> GroupSettings {
        all.groups
    }

    fn load(
        replay: GroupReplay,
        core: Rc<Core>,
        partition: PartitionId,
        ctx: &mut Context,
    ) -> Self {
        let expire_at =
            ctx.now + ctx.settings.retention_check_interval + EXPIRY_STAGGER * partition.index();
        let mut snapshots = core.snapshots();
        snapshots.mark_changed();
        let checked = core.metadata();
        Self { coordinator: replay.finish(ctx), core, snapshots, checked, expire_at }
    }

    fn state(&mut self) -> &mut GroupCoordinator {
        &mut self.coordinator
    }

    async fn wakeup(&mut self) {
        let wake_at =
            self.coordinator.next_timeout().map_or(self.expire_at, |at| at.min(self.expire_at));
        tokio::select! {
            biased;
            Ok(()) = self.snapshots.changed() => {
                let old = std::mem::replace(&mut self.checked, self.core.metadata());
                if self.coordinator.has_deleted_topics(&old, &self.checked) {
                    self.expire_at = Duration::ZERO;
                }
            }
            () = sleep(wake_at.saturating_sub(self.core.now())) => {}
        }
    }

    fn run_timers(&mut self, ctx: &mut Context) {
        self.coordinator.handle_timeouts(ctx);
        if ctx.now >= self.expire_at {
            self.coordinator.expire(&self.core.metadata(), ctx);
            self.expire_at = ctx.now + ctx.settings.retention_check_interval;
        }
    }

    fn unload(self, usage: &Usage) {
        self.coordinator.unload(usage);
    }
}
