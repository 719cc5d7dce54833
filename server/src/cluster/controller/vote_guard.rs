//! Keeps a voter whose data directory may be an older copy from electing a leader that lacks
//! committed entries.
//!
//! Raft is safe only while every voter remembers what it has accepted, and a restored disk does
//! not. So from its start until it has caught up, a voter asks the other voters where their logs
//! end, and votes for no candidate whose log is behind one of theirs. If they know a later
//! incarnation of this node than its directory does, it votes only once all of them have answered.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::messages::{Call, Reply};
use super::run_record::RunRecord;
use super::state::Controller;
use crate::cluster::metadata::NodeId;
use crate::cluster::quorum::VotePolicy;
use crate::config::ListenerRole;
use crate::rules::Rule;

/// How long a voter waits for all other voters after a crash. A snapshot of a running node's disk
/// looks like a crash.
const ALL_VOTERS_WAIT_MAX: Duration = Duration::from_secs(3);
const ANSWER_WAIT_MAX: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl Controller {
    /// Never resolves. The caller drops it once this node has caught up, and then lifts the vote
    /// policy.
    pub(super) async fn guard_vote(&self, record: &RunRecord, has_crashed: bool) {
        let node = self.settings.node_id;
        let others = self.settings.cluster.voters.iter().filter(|(id, _)| **id != node);
        let others: Vec<_> = others.map(|(_, address)| address.to_string()).collect();
        // A voter of level 1 cannot be asked, and the only voter has nobody to ask.
        if self.metadata().level() < 2 || self.quorum.voter_count() < 2 || !Rule::LastRun.holds() {
            return std::future::pending().await;
        }
        self.quorum.set_vote_policy(VotePolicy::Nobody);
        let (began, call, mut is_older_copy) = (Instant::now(), Call::VoterState(node), false);
        loop {
            let ask =
                |address| self.call(ListenerRole::Controller, address, &call, ANSWER_WAIT_MAX);
            let (mut answers, mut fullest) = (0, None);
            for reply in join_all(others.iter().map(|it| ask(it))).await {
                let Ok(Reply::VoterState { last_log_id, applied, incarnation_id }) = reply else {
                    continue;
                };
                let is_ahead = self.quorum.last_log_id().is_none_or(|last| applied > last.index);
                if !is_older_copy
                    && is_ahead
                    && incarnation_id.is_some_and(|id| !record.incarnation_ids.contains(&id))
                {
                    tracing::warn!(
                        "the data directory is older than this node's last run; it votes only \
                         once every other voter runs"
                    );
                    is_older_copy = true;
                }
                (answers, fullest) = (answers + 1, fullest.max(last_log_id));
            }
            let needs_all = is_older_copy || has_crashed && began.elapsed() < ALL_VOTERS_WAIT_MAX;
            let needed = if needs_all { others.len() } else { self.quorum.voter_count() / 2 };
            let policy =
                if answers >= needed { VotePolicy::AtLeast(fullest) } else { VotePolicy::Nobody };
            self.quorum.set_vote_policy(policy);
            sleep(RETRY_PAUSE).await;
        }
    }

    /// What this node knows, for the voter `node` that has just started.
    pub(super) fn voter_state(&self, node: NodeId) -> Reply {
        let metadata = self.metadata();
        let registration = metadata.brokers().get(node).map(|broker| &broker.registration);
        Reply::VoterState {
            // A node with a new disk follows the leader before it may stand. If its log set the
            // bar, an entry that only it has received would keep every candidate out.
            last_log_id: self.quorum.last_log_id().filter(|_| self.quorum.is_voter()),
            applied: *self.quorum.applied().borrow(),
            incarnation_id: registration.filter(|it| it.level >= 2).map(|it| it.incarnation_id),
        }
    }
}
