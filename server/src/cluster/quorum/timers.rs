//! When to send heartbeats, to stand for election and to take a snapshot.
//!
//! openraft ties a heartbeat's timeout to the interval between heartbeats, and knows nothing of the
//! vote policy. So its own timers are off, and these trigger it. The timeouts affect only liveness.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use openraft::{Config, SnapshotPolicy};
use rand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

use super::node::Node;
use super::role_watch::RoleWatch;
use super::state_machine::StateMachine;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(125);
/// How long a heartbeat or a vote may take to be answered.
const RPC_TIMEOUT_MS: u64 = 450;
/// The leader lease: for this long after a leader's call, a voter votes for no other node.
const LEASE_MS: u64 = 500;
/// The election timeout. It is longer than the other voters' leases.
const ELECTION_MS: Range<u64> = 550..850;
/// The election timeout just after a start. Pre-vote keeps it from deposing a healthy leader. A
/// node that was following a leader starts with that leader's lease, so it skips this election.
const FIRST_ELECTION_MS: Range<u64> = 50..350;
/// Entries kept in memory behind the snapshot, so that a follower that lags a little needs no
/// snapshot.
const ENTRIES_KEPT: u64 = 128;

pub(super) fn config() -> Config {
    Config {
        enable_tick: false,
        // Or openraft would stand on a timer of its own, regardless of the vote policy.
        enable_elect: false,
        heartbeat_interval: RPC_TIMEOUT_MS - 1,
        election_timeout_min: RPC_TIMEOUT_MS,
        election_timeout_max: LEASE_MS,
        enable_pre_vote: Some(true),
        // A leader that can send but not receive pauses its heartbeats, entries and snapshots, so
        // that the others can elect.
        quorum_loss_probe_interval: Some(2 * LEASE_MS),
        // A leader replicates entries before they are on its own disk. If it resumed its term after
        // a crash, it could reuse their ids for different entries.
        enable_leader_restore: Some(false),
        // A follower that was restored from a backup is caught up again, and the leader goes on.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: ENTRIES_KEPT,
        ..Config::default()
    }
}

impl<M: StateMachine> Node<M> {
    pub(super) async fn run_timers(self: Rc<Self>, is_only_voter: bool) {
        let mut roles = RoleWatch::new(self.raft.server_metrics());
        let mut election_ms = if is_only_voter { 0..1 } else { FIRST_ELECTION_MS };
        let mut last_vote = None;
        loop {
            let (vote, is_leader, members) = {
                let metrics = roles.latest();
                (metrics.vote, metrics.state.is_leader(), metrics.membership_config.nodes().count())
            };
            // The first metrics only show what was loaded from disk, and no change of vote.
            if members > 0 && last_vote.replace(vote).is_some_and(|before| before != vote) {
                election_ms = ELECTION_MS;
            }
            tokio::select! {
                biased;
                changed = roles.changed() => if changed.is_err() { return },
                () = self.send_heartbeat(), if is_leader && members > 1 => {}
                () = self.stand_when_due(election_ms.clone()), if !is_leader && members > 0 => {
                    election_ms = ELECTION_MS;
                }
            }
        }
    }

    async fn send_heartbeat(&self) {
        let _ = self.raft.trigger().heartbeat().await;
        sleep(HEARTBEAT_INTERVAL).await;
    }

    /// Waits until no leader has called for an election timeout, and asks for pre-votes. On an
    /// observer, openraft ignores the trigger.
    async fn stand_when_due(&self, election_ms: Range<u64>) {
        let timeout = Duration::from_millis(self.rng.borrow_mut().random_range(election_ms));
        let mut since = Instant::now();
        while since.elapsed() < timeout {
            sleep_until(since + timeout).await;
            since = self.last_leader_contact.get().map_or(since, |contact| contact.max(since));
        }
        // While the last election's vote is being saved, a new election would only cancel it.
        let may_stand = self.vote_policy.get().allows(self.log.last());
        if may_stand && !self.log.is_writing() && !self.is_stopping.get() {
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
