//! Brings a call to the active controller, wherever that is, and answers such calls.
//!
//! A call is repeated until one controller answers it, so a command may be applied twice.

use std::time::Duration;

use flushline_records::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::{Controller, LogEnd};
use crate::api_error::ApiError;
use crate::cluster::metadata::{Applied, BrokerEpoch, Command, NodeId, Rejection};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::cluster::quorum::{ForgetError, Leader, NotLeader, Status, UploadId, upload};
use crate::config::ListenerRole;

/// Enough for an election of the quorum's leader, and a few slow syncs.
pub(crate) const CALL_TIME_MAX: Duration = Duration::from_secs(8);
/// How long a leader that doubts its role waits for the quorum, before it sends the client away.
pub(crate) const DOUBT_TIME_MAX: Duration = Duration::from_secs(3);
/// An attempt that takes longer is taken for lost, and made again.
const ATTEMPT_TIME_MAX: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Nodes exchange these by their place in this list, so a new one goes at its end.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Call {
    /// Any node answers this.
    Ping,
    /// Any node answers this, of its own logs.
    LogEnds(Vec<(PartitionId, LeaderEpoch)>),
    Heartbeat {
        node: NodeId,
        epoch: BrokerEpoch,
        applied: u64,
    },
    Propose(Vec<Command>),
    Status,
    Forget(NodeId),
    Agreed,
    /// Level 2. Any node answers this.
    Time,
    /// Level 2. Any voter answers this, of the voter that asks.
    Recall(NodeId),
    /// Stands for a large call that the node has taken in pieces.
    Uploaded(UploadId),
    /// Level 2. As `LogEnds`, with the start of each log.
    LogRanges(Vec<(PartitionId, LeaderEpoch)>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Done,
    NotLeader,
    LogEnds(Vec<LogEnd>),
    /// With the index of their entry.
    Outcomes(Vec<Result<Applied, Rejection>>, u64),
    Status(Status),
    NotForgotten(ForgetError),
    /// The index of an entry after which nothing had been agreed.
    Agreed(u64),
    /// In milliseconds since 1970.
    Time(i64),
    Recalled {
        /// The term and index at which its log ends.
        last_entry: Option<(u64, u64)>,
        applied: u64,
        /// The asker's run that had registered by then.
        run: Option<u64>,
    },
    LogRanges(Vec<(Offset, LogEnd)>),
}

impl Controller {
    /// Each command's outcome, once this node's metadata shows it.
    pub(super) async fn propose(&self, commands: Vec<Command>) -> Vec<Result<Applied, ApiError>> {
        let count = commands.len();
        let agreed = async {
            let Reply::Outcomes(outcomes, index) = self.call_leader(Call::Propose(commands)).await
            else {
                return None;
            };
            self.quorum.applied().wait_for(|&applied| applied >= index).await.ok()?;
            Some(outcomes).filter(|outcomes| outcomes.len() == count)
        };
        match timeout(CALL_TIME_MAX, agreed).await {
            Ok(Some(outcomes)) => outcomes.into_iter().map(|it| Ok(it?)).collect(),
            _ => vec![Err(ApiError::NoQuorum); count],
        }
    }

    pub(super) async fn propose_one(&self, command: Command) -> Result<Applied, ApiError> {
        self.propose(vec![command]).await.pop().unwrap_or(Err(ApiError::NoQuorum))
    }

    pub(super) async fn quorum_status(&self) -> Result<Status, ApiError> {
        match timeout(CALL_TIME_MAX, self.call_leader(Call::Status)).await {
            Ok(Reply::Status(status)) => Ok(status),
            _ => Err(ApiError::NoQuorum),
        }
    }

    pub(super) async fn catch_up(&self, time_max: Duration) -> Result<(), ApiError> {
        let caught_up = async {
            let Reply::Agreed(index) = self.call_leader(Call::Agreed).await else { return None };
            self.quorum.applied().wait_for(|&applied| applied >= index).await.ok().map(drop)
        };
        timeout(time_max, caught_up).await.ok().flatten().ok_or(ApiError::NoController)
    }

    pub(super) async fn unregister(&self, node: NodeId) -> Result<(), ApiError> {
        let as_broker = match self.propose_one(Command::Unregister(node)).await {
            Ok(_) => Ok(()),
            // An earlier try may have got no further.
            Err(unknown @ ApiError::UnknownBroker(_)) => Err(unknown),
            Err(refusal) => return Err(refusal),
        };
        match timeout(CALL_TIME_MAX, self.call_leader(Call::Forget(node))).await {
            Ok(Reply::Done) => Ok(()),
            Ok(Reply::NotForgotten(_)) => as_broker,
            _ => Err(ApiError::NoQuorum),
        }
    }

    async fn call_leader(&self, call: Call) -> Reply {
        let mut leaders = self.quorum.leader();
        loop {
            let leader = leaders.borrow_and_update().clone();
            let attempt = async {
                let reply = match leader {
                    Some(Leader { is_self: true, .. }) => Ok(self.serve(call.clone()).await),
                    Some(Leader { address: Some(address), .. }) => {
                        self.call(ListenerRole::Controller, &address, &call, ATTEMPT_TIME_MAX).await
                    }
                    _ => Ok(Reply::NotLeader),
                };
                let reply = reply.ok().filter(|reply| !matches!(reply, Reply::NotLeader));
                if reply.is_none() {
                    sleep(RETRY_PAUSE).await;
                }
                reply
            };
            // The old leader may never answer, but this node's own answer is sure to come.
            let is_remote = leaders.borrow().as_ref().is_none_or(|leader| !leader.is_self);
            tokio::select! {
                biased;
                reply = attempt => if let Some(reply) = reply { return reply },
                Ok(()) = leaders.changed(), if is_remote => {}
            }
        }
    }

    pub(super) async fn call(
        &self,
        door: ListenerRole,
        address: &str,
        call: &Call,
        time_max: Duration,
    ) -> Result<Reply, Unreachable> {
        let encode = |call: &Call| Message::encode(&(self.metadata().cluster_id(), call));
        let request = encode(call);
        let send = |piece| self.links.call(door, address, Service::Quorum, piece, time_max);
        let request =
            upload(&request, send).await?.map_or(request, |id| encode(&Call::Uploaded(id)));
        self.links.call(door, address, Service::Controller, request, time_max).await?.decode()
    }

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
            // `answer` has put its call in its place, unless one upload names another.
            Call::Uploaded(_) => Err(NotLeader),
            Call::Recall(node) => Ok(self.recall(node)),
            Call::Time => Ok(Reply::Time(self.trusted_time_ms())),
            Call::LogEnds(wanted) => Ok(Reply::LogEnds((self.own_logs)(wanted).await)),
            Call::LogRanges(wanted) => {
                let logs = (self.own_logs)(wanted).await;
                Ok(Reply::LogRanges(logs.into_iter().map(|log| (log.start, log)).collect()))
            }
            Call::Heartbeat { node, epoch, applied } => {
                self.sessions.borrow_mut().hear(
                    (node, epoch),
                    applied,
                    *self.quorum.applied().borrow(),
                );
                Ok(Reply::Done)
            }
            Call::Propose(commands) => self.commit(commands).await,
            Call::Status => self.quorum.settled_status().await.map(Reply::Status),
            Call::Agreed => self.quorum.confirm().await.map(Reply::Agreed),
            Call::Forget(node) => match self.quorum.forget(node).await {
                Ok(()) => Ok(Reply::Done),
                Err(ForgetError::NotLeader(not_leader)) => Err(not_leader),
                Err(error) => Ok(Reply::NotForgotten(error)),
            },
        };
        reply.unwrap_or(Reply::NotLeader)
    }

    /// The node that commits an election counts it.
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
