//! One [`Coordinator`] at work: it gets a turn for each timeout, each check of retention and each
//! deletion of a topic.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::PartitionId;
use tokio::sync::watch;
use tokio::time::sleep;

use super::GroupError;
use super::coordinator::{Coordinator, Stored};
use super::turn::{Turn, Usage};
use crate::cluster::metadata::Metadata;
use crate::config::{GroupSettings, OFFSETS_TOPIC, Settings};
use crate::coordinator::runtime::Tenant;
use crate::replica::manager::Core;

/// Keeps the shards of a core from all walking their groups at the same moment.
const EXPIRY_STAGGER: Duration = Duration::from_millis(10);

pub(super) struct Served {
    coordinator: Coordinator,
    core: Rc<Core>,
    snapshots: watch::Receiver<Arc<Metadata>>,
    expire_at: Duration,
}

impl Tenant for Served {
    const TOPIC: &str = OFFSETS_TOPIC;

    type State = Coordinator;
    type Replay = Stored;
    type Error = GroupError;
    type Settings = GroupSettings;
    type Usage = Usage;
    type Tools = Rc<Core>;

    fn settings(all: &Settings) -> GroupSettings {
        all.groups
    }

    fn load(stored: Stored, core: Rc<Core>, at: PartitionId, turn: &mut Turn) -> Self {
        let expire_at =
            turn.now + turn.settings.retention_check_interval + EXPIRY_STAGGER * at.index();
        let mut snapshots = core.snapshots();
        snapshots.mark_changed();
        Self { coordinator: stored.finish(turn), core, snapshots, expire_at }
    }

    fn state(&mut self) -> &mut Coordinator {
        &mut self.coordinator
    }

    async fn alarm(&mut self) {
        let alarm =
            self.coordinator.alarm().map_or(self.expire_at, |alarm| alarm.min(self.expire_at));
        tokio::select! {
            biased;
            Ok(()) = self.snapshots.changed() => {
                if self.coordinator.has_orphans(&self.core.metadata()) {
                    self.expire_at = Duration::ZERO;
                }
            }
            () = sleep(alarm.saturating_sub(self.core.now())) => {}
        }
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        self.coordinator.ring(turn);
        if turn.now >= self.expire_at {
            self.coordinator.expire(&self.core.metadata(), turn);
            self.expire_at = turn.now + turn.settings.retention_check_interval;
        }
    }

    fn unload(self, usage: &Usage) {
        self.coordinator.unload(usage);
    }
}
