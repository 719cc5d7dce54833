//! Keeps a voter whose data directory may be an older copy from electing a leader that lacks what
//! the quorum has agreed.
//!
//! Raft is safe only while every voter remembers what it has accepted. So from its start until it
//! has caught up, a voter first hears the others. It supports no candidate with a shorter log than
//! one of theirs. If they know of a later run of this node, it must have heard them all.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::calls::{Call, Reply};
use super::{Controller, RunRecord};
use crate::cluster::metadata::NodeId;
use crate::cluster::quorum::Support;
use crate::config::ListenerRole;
use crate::rules::Rule;

/// How long a voter that has crashed, or is a snapshot of one that ran, waits for every other.
const ALL_VOTERS_WAIT_MAX: Duration = Duration::from_secs(3);
const ANSWER_WAIT_MAX: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl Controller {
    /// Never ends. Drop it once this node has caught up, and let it support any candidate.
    pub(super) async fn vote_with_care(&self, record: &RunRecord, has_crashed: bool) {
        let node = self.settings.node_id;
        let others = self.settings.cluster.voters.iter().filter(|(id, _)| **id != node);
        let others: Vec<_> = others.map(|(_, address)| address.to_string()).collect();
        // A voter of level 1 cannot be asked, and the only voter has nobody to ask.
        if self.metadata().level() < 2 || self.quorum.voter_count() < 2 || !Rule::LastRun.holds() {
            return std::future::pending().await;
        }
        self.quorum.support(Support::Nobody);
        let (began, call, mut is_older_copy) = (Instant::now(), Call::Recall(node), false);
        loop {
            let ask =
                |address| self.call(ListenerRole::Controller, address, &call, ANSWER_WAIT_MAX);
            let (mut answers, mut fullest) = (0, None);
            for reply in join_all(others.iter().map(|it| ask(it))).await {
                let Ok(Reply::Recalled { last_entry, applied, run }) = reply else { continue };
                let is_ahead = self.quorum.last_entry().is_none_or(|(_, index)| applied > index);
                if !is_older_copy && is_ahead && run.is_some_and(|run| !record.runs.contains(&run))
                {
                    tracing::warn!(
                        "the data directory is older than this node's last run; it votes only \
                         once every other voter runs"
                    );
                    is_older_copy = true;
                }
                (answers, fullest) = (answers + 1, fullest.max(last_entry));
            }
            let needed = match is_older_copy || has_crashed && began.elapsed() < ALL_VOTERS_WAIT_MAX
            {
                true => others.len(),
                false => self.quorum.voter_count() / 2,
            };
            self.quorum.support(match answers >= needed {
                true => Support::Reaching(fullest),
                false => Support::Nobody,
            });
            sleep(RETRY_PAUSE).await;
        }
    }

    /// What this node remembers, for a voter that has just started.
    pub(super) fn recall(&self, node: NodeId) -> Reply {
        let metadata = self.metadata();
        let registration = metadata.brokers().get(node).map(|broker| &broker.registration);
        Reply::Recalled {
            last_entry: self.quorum.last_entry(),
            applied: *self.quorum.applied().borrow(),
            run: registration.filter(|it| it.level >= 2).map(|it| it.run),
        }
    }
}
