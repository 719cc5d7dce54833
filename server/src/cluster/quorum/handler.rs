//! Answers the requests of other nodes.
//!
//! A request that is meant for another node, or for another history of the log, never reaches
//! openraft.

use openraft::async_runtime::watch::WatchReceiver;
use serde::Serialize;
use tokio::time::Instant;

use super::error::Halt;
use super::identity::Identity;
use super::messages::{
    AppendResponse, Call, HelloResponse, InstallResponse, Request, TransferError, VoteResponse,
};
use super::node::Node;
use super::state_machine::StateMachine;
use super::stored::{Cluster, LogId, Vote};
use crate::cluster::peers::Message;

fn encode_reply(outcome: Result<impl Serialize, impl ToString>) -> Result<Message, String> {
    let answer = outcome.map_err(|error| error.to_string())?;
    Ok(Message::encode(&Ok::<_, String>(answer)))
}

impl<M: StateMachine> Node<M> {
    pub(super) async fn handle(&self, mut request: Message) -> Result<Message, String> {
        self.uploads.borrow_mut().drop_idle();
        loop {
            return match request.decode().map_err(|error| error.to_string())? {
                Request::Hello => encode_reply(Ok::<_, String>(self.hello())),
                Request::Call { to, cluster, call } => self.answer(to, cluster, *call).await,
                Request::Piece(id) => {
                    encode_reply(self.uploads.borrow_mut().add(id, &request.records))
                }
                Request::Uploaded(id) => {
                    request = self.uploads.borrow_mut().take(id)?;
                    continue;
                }
            };
        }
    }

    fn hello(&self) -> HelloResponse {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        HelloResponse {
            identity: self.identity,
            cluster: self.log.cluster(),
            listed: self.addresses.listed.keys().copied().collect(),
            term: metrics.vote.leader_id.term,
            leader: metrics.current_leader.map(|leader| (leader, self.addresses.find(leader))),
        }
    }

    async fn answer(&self, to: Identity, cluster: Cluster, call: Call) -> Result<Message, String> {
        if to != self.identity {
            return Err(format!("this is {}, and not {to}", self.identity));
        }
        if !self.may_follow(&cluster) {
            return Err(format!("this node does not share the history of cluster {}", cluster.id));
        }
        match call {
            Call::Append(request) => {
                let entries = request.entries.iter().map(|entry| entry.log_id);
                self.check_history(request.prev_log_id.into_iter().chain(entries))?;
                self.note_leader_contact(cluster, request.vote);
                let pending_writes = self.log.pending_writes();
                let result = self.raft.append_entries(request.into()).await;
                // openraft answers a heartbeat without waiting for earlier entries. A node whose
                // disk is stalled or full must fall silent, so that it counts towards no majority.
                if matches!(result, Ok(Ok(_))) {
                    pending_writes.await;
                }
                encode_reply(result.map(AppendResponse::from))
            }
            Call::Install(vote, snapshot) => {
                self.note_leader_contact(cluster, vote);
                // The cluster id must be on disk before the snapshot, or the next start fails.
                self.log.flush().await.map_err(|error| error.to_string())?;
                let response = self.raft.install_full_snapshot(vote.into(), snapshot.into()).await;
                encode_reply(response.map(InstallResponse::from))
            }
            Call::PreVote(request) | Call::Vote(request)
                if !self.vote_policy.get().allows(request.last_log_id) =>
            {
                Err(format!("node {} has just started, and waits for other voters", to.node))
            }
            Call::PreVote(request) => {
                let request = request.into_raft(self.log.read(|log_file| log_file.vote));
                encode_reply(self.raft.pre_vote(request).await.map(VoteResponse::from))
            }
            Call::Vote(request) => {
                let request = request.into_raft(self.log.read(|log_file| log_file.vote));
                encode_reply(self.raft.vote(request).await.map(VoteResponse::from))
            }
            Call::Transfer(request) => {
                let response = self.raft.handle_transfer_leader(request.into()).await;
                encode_reply(response.map(|response| response.map_err(TransferError::from)))
            }
            Call::Join(member, address) => encode_reply(self.queue_join_request(member, address)),
            Call::Ping => encode_reply(Ok::<_, String>(())),
        }
    }

    /// Halts this node if the leader has an entry of a later term at an index that is committed
    /// here. That happens only if a majority has lost committed entries.
    fn check_history(&self, mut theirs: impl Iterator<Item = LogId>) -> Result<(), String> {
        let Some(committed) = self.log.read(|log_file| log_file.committed) else { return Ok(()) };
        if theirs.any(|id| id > committed && id.index <= committed.index) {
            self.halt.raise(Halt::Forgotten);
            return Err(Halt::Forgotten.to_string());
        }
        Ok(())
    }

    /// A fresh node joins the cluster of the first leader that calls it.
    fn note_leader_contact(&self, cluster: Cluster, leader: Vote) {
        if self.log.cluster().as_ref() != Some(&cluster) {
            tracing::info!("joining cluster {}", cluster.id);
            self.log.set_cluster(cluster);
        }
        if leader.leader_id.term >= self.log.read(|log_file| log_file.term()) {
            self.last_leader_contact.set(Some(Instant::now()));
        }
    }
}
