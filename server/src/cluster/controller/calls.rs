//! Sends calls to other nodes' controllers, and above all to the active controller.
//!
//! A call is retried until an active controller answers it, so a command may be applied twice.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::messages::{Call, Reply};
use super::state::Controller;
use crate::api_error::ApiError;
use crate::cluster::metadata::{Applied, Command, NodeId};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::cluster::quorum::{Leader, Status, upload};
use crate::config::ListenerRole;

/// Enough for an election of the quorum's leader, and a few slow syncs.
pub(crate) const CALL_TIME_MAX: Duration = Duration::from_secs(8);
/// How long a broker that is unsure of its leadership waits for the quorum, before it answers the
/// client with an error.
pub(crate) const LEADER_CHECK_TIME_MAX: Duration = Duration::from_secs(3);
/// An attempt that takes longer counts as lost, and is retried.
const ATTEMPT_TIME_MAX: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl Controller {
    /// Returns each command's outcome, once this node's metadata shows it.
    pub(super) async fn propose(&self, commands: Vec<Command>) -> Vec<Result<Applied, ApiError>> {
        let count = commands.len();
        let committed = async {
            let Reply::Outcomes(outcomes, index) = self.call_leader(Call::Propose(commands)).await
            else {
                return None;
            };
            self.quorum.applied().wait_for(|&applied| applied >= index).await.ok()?;
            Some(outcomes).filter(|outcomes| outcomes.len() == count)
        };
        match timeout(CALL_TIME_MAX, committed).await {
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
            let Reply::ReadIndex(index) = self.call_leader(Call::ReadIndex).await else {
                return None;
            };
            self.quorum.applied().wait_for(|&applied| applied >= index).await.ok().map(drop)
        };
        timeout(time_max, caught_up).await.ok().flatten().ok_or(ApiError::NoController)
    }

    pub(super) async fn unregister(&self, node: NodeId) -> Result<(), ApiError> {
        let as_broker = match self.propose_one(Command::Unregister(node)).await {
            Ok(_) => Ok(()),
            // An earlier attempt may have removed the broker, and not yet the quorum's member.
            Err(unknown @ ApiError::UnknownBroker(_)) => Err(unknown),
            Err(error) => return Err(error),
        };
        match timeout(CALL_TIME_MAX, self.call_leader(Call::RemoveNode(node))).await {
            Ok(Reply::Done) => Ok(()),
            Ok(Reply::NotRemoved(_)) => as_broker,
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
            // A deposed remote leader may never answer, so a change of leader cancels a remote
            // attempt. A local attempt always finishes.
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
        role: ListenerRole,
        address: &str,
        call: &Call,
        time_max: Duration,
    ) -> Result<Reply, Unreachable> {
        let encode = |call: &Call| Message::encode(&(self.metadata().cluster_id(), call));
        let request = encode(call);
        let send = |piece| self.links.call(role, address, Service::Quorum, piece, time_max);
        let request =
            upload(&request, send).await?.map_or(request, |id| encode(&Call::Uploaded(id)));
        self.links.call(role, address, Service::Controller, request, time_max).await?.decode()
    }
}
