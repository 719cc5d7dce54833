//! Answers calls to the controller, from this node and from others of the same cluster.

use tokio::time::Instant;

use super::messages::{Call, Reply};
use super::state::Controller;
use crate::cluster::metadata::Command;
use crate::cluster::peers::{Message, Unreachable};
use crate::cluster::quorum::{NotLeader, RemoveNodeError};

impl Controller {
    pub(super) async fn answer(&self, request: &Message) -> Result<Message, Unreachable> {
        let (cluster_id, call): (String, Call) = match request.decode()? {
            (_, Call::Uploaded(id)) => self.quorum.take_upload(id)?.decode()?,
            whole => whole,
        };
        let is_ours = cluster_id == self.metadata().cluster_id();
        Ok(Message::encode(&if is_ours { self.serve(call).await } else { Reply::NotLeader }))
    }

    pub(super) async fn serve(&self, call: Call) -> Reply {
        let reply = match call {
            Call::Ping => Ok(Reply::Done),
            // `answer` has already replaced an upload by its call. This is an upload within an
            // upload.
            Call::Uploaded(_) => Err(NotLeader),
            Call::VoterState(node) => Ok(self.voter_state(node)),
            Call::Time => Ok(Reply::Time(self.trusted_time_ms())),
            Call::LogEnds(wanted) => Ok(Reply::LogEnds((self.own_logs)(wanted).await)),
            Call::LogRanges(wanted) => {
                let logs = (self.own_logs)(wanted).await;
                Ok(Reply::LogRanges(logs.into_iter().map(|log| (log.start, log)).collect()))
            }
            Call::Heartbeat { node, epoch, applied } => {
                self.sessions.borrow_mut().record_heartbeat(
                    (node, epoch),
                    applied,
                    *self.quorum.applied().borrow(),
                );
                Ok(Reply::Done)
            }
            Call::Propose(commands) => self.commit(commands).await,
            Call::Status => self.quorum.settled_status().await.map(Reply::Status),
            Call::ReadIndex => self.quorum.confirm_leadership().await.map(Reply::ReadIndex),
            Call::RemoveNode(node) => match self.quorum.remove_node(node).await {
                Ok(()) => Ok(Reply::Done),
                Err(RemoveNodeError::NotLeader(not_leader)) => Err(not_leader),
                Err(error) => Ok(Reply::NotRemoved(error)),
            },
        };
        reply.unwrap_or(Reply::NotLeader)
    }

    /// Also updates the election metrics: only the node that commits an election counts it.
    async fn commit(&self, commands: Vec<Command>) -> Result<Reply, NotLeader> {
        let (began, before) = (Instant::now(), self.metadata().elections());
        let (outcomes, index) = self.quorum.propose(commands).await?;
        let after = self.metadata().elections();
        let counted = self.elections.replace(after);
        if let elections @ 1.. = after.all - before.all.max(counted.all) {
            self.metrics.leader_elections_total.increment(elections);
            self.metrics.leader_election_duration_seconds.record(began.elapsed());
        }
        let unclean = after.unclean - before.unclean.max(counted.unclean);
        self.metrics.unclean_leader_elections_total.increment(unclean);
        Ok(Reply::Outcomes(outcomes, index))
    }
}
