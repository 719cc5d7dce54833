//! When to send heartbeats, to stand for election and to take a snapshot.
//!
//! openraft's own ticker would wake every core fifty times a second, and gives a heartbeat no longer
//! to be answered than the time to the next. So it is off, and these prompt openraft instead. Only
//! liveness rests on them.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use rand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Machine, Node};

const HEARTBEAT: Duration = Duration::from_millis(125);
/// How long a heartbeat or a vote may take to be answered.
const ANSWER_MS: u64 = 450;
/// For this long after a leader's call, a voter supports no other.
const LEASE_MS: u64 = 500;
/// The silence after which a voter stands. It outlasts the others' leases.
const ELECTION_MS: Range<u64> = 550..850;
/// The same just after a start, when a pre-vote cannot unseat a leader that is well.
const FIRST_ELECTION_MS: Range<u64> = 50..350;
/// A node that is silent for longer counts as not answering.
pub(super) const SILENCE_MAX: Duration = Duration::from_secs(1);
/// Entries kept in memory behind the snapshot, for a follower that is only a little late.
const ENTRIES_KEPT: u64 = 128;

pub(super) fn config() -> Config {
    Config {
        enable_tick: false,
        heartbeat_interval: ANSWER_MS - 1,
        election_timeout_min: ANSWER_MS,
        election_timeout_max: LEASE_MS,
        enable_pre_vote: Some(true),
        // A leader that can send and not receive falls silent, and so lets the others elect.
        quorum_loss_probe_interval: Some(2 * LEASE_MS),
        // Entries leave before they are on the leader's own disk. Resuming its term after a crash,
        // it could give their ids to other entries.
        enable_leader_restore: Some(false),
        // A follower that was restored from a copy is caught up again, and does not stop the leader.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: ENTRIES_KEPT,
        ..Config::default()
    }
}

impl<M: Machine> Node<M> {
    pub(super) async fn keep_time(self: Rc<Self>, is_only_voter: bool) {
        let mut views = self.raft.server_metrics();
        let mut election_ms = if is_only_voter { 0..1 } else { FIRST_ELECTION_MS };
        let mut known = None;
        loop {
            let (vote, is_leader, members) = {
                let view = views.borrow_watched();
                (view.vote, view.state.is_leader(), view.membership_config.nodes().count())
            };
            // The first views only show what was loaded.
            if members > 0 && known.replace(vote).is_some_and(|before| before != vote) {
                election_ms = ELECTION_MS;
            }
            tokio::select! {
                biased;
                changed = views.changed() => if changed.is_err() { return },
                () = self.beat(), if is_leader && members > 1 => {}
                () = self.stand(election_ms.clone()), if !is_leader && members > 0 => {
                    election_ms = ELECTION_MS;
                }
            }
        }
    }

    async fn beat(&self) {
        let _ = self.raft.trigger().heartbeat().await;
        sleep(HEARTBEAT).await;
    }

    /// Waits for a silence, and asks for pre-votes. openraft ignores that on an observer.
    async fn stand(&self, election_ms: Range<u64>) {
        let patience = Duration::from_millis(self.rng.borrow_mut().random_range(election_ms));
        let mut since = Instant::now();
        while since.elapsed() < patience {
            sleep_until(since + patience).await;
            since = self.heard.get().map_or(since, |heard| heard.max(since));
        }
        // While the disk holds up the last election, another would only undo it.
        let is_fit = self.support.get().covers(self.log.read(|ledger| ledger.last()));
        if is_fit && !self.log.is_writing() && !self.is_retiring.get() {
            let _ = self.raft.trigger().elect(true).await;
        }
    }

    pub(super) async fn take_snapshots(self: Rc<Self>) {
        loop {
            self.applier.snapshot_due().await;
            if self.raft.trigger().snapshot().await.is_err() {
                return;
            }
        }
    }
}
