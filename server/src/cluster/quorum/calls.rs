//! Answers other nodes. Nothing reaches openraft that is meant for another node or history.

use openraft::async_runtime::watch::WatchReceiver;
use serde::Serialize;
use tokio::time::Instant;

use super::identity::Cluster;
use super::network::{Call, Greeting, Request};
use super::types::{LogId, Vote};
use super::{Halt, Identity, Machine, Node, Quorum};
use crate::cluster::peers::Message;

impl<M: Machine> Quorum<M> {
    /// Answers a request for [`Service::Quorum`](crate::cluster::peers::Service::Quorum).
    pub(crate) fn handle(&self, request: Message) -> impl Future<Output = Message> + use<M> {
        let node = self.0.clone();
        async move {
            let answer = node.handle(request).await;
            answer.unwrap_or_else(|refusal| Message::encode(&Err::<(), _>(refusal)))
        }
    }
}

fn accept(outcome: Result<impl Serialize, impl ToString>) -> Result<Message, String> {
    let answer = outcome.map_err(|error| error.to_string())?;
    Ok(Message::encode(&Ok::<_, String>(answer)))
}

impl<M: Machine> Node<M> {
    async fn handle(&self, mut request: Message) -> Result<Message, String> {
        self.uploads.borrow_mut().drop_idle();
        loop {
            return match request.decode().map_err(|garbled| garbled.to_string())? {
                Request::Hello => accept(Ok::<_, String>(self.greeting())),
                Request::Call { to, cluster, call } => self.answer(to, cluster, *call).await,
                Request::Piece(id) => accept(self.uploads.borrow_mut().add(id, &request.records)),
                Request::Uploaded(id) => {
                    request = self.uploads.borrow_mut().take(id)?;
                    continue;
                }
            };
        }
    }

    fn greeting(&self) -> Greeting {
        let view = self.raft.server_metrics();
        let view = view.borrow_watched();
        Greeting {
            identity: self.identity,
            cluster: self.log.cluster(),
            listed: self.directory.listed.keys().copied().collect(),
            term: view.vote.leader_id.term,
            leader: view.current_leader.map(|leader| (leader, self.directory.find(leader))),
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
                self.hear(cluster, request.vote);
                accept(self.raft.append_entries(request).await)
            }
            Call::Install(vote, image) => {
                self.hear(cluster, vote);
                // The cluster is on disk before any of its state.
                self.log.flush().await.map_err(|error| error.to_string())?;
                accept(self.raft.install_full_snapshot(vote, image.into_snapshot()).await)
            }
            Call::PreVote(request) | Call::Vote(request)
                if !self.support.get().covers(request.last_log_id) =>
            {
                Err(format!("node {} has just started, and waits for other voters", to.node))
            }
            Call::PreVote(request) => accept(self.raft.pre_vote(request).await),
            Call::Vote(request) => accept(self.raft.vote(request).await),
            Call::Transfer(request) => accept(self.raft.handle_transfer_leader(request).await),
            Call::Join(applicant, address) => accept(self.receive(applicant, address)),
            Call::Ping => accept(Ok::<_, String>(())),
        }
    }

    /// Stops this node if a leader has put entries of a later term in the place of agreed ones.
    fn check_history(&self, mut theirs: impl Iterator<Item = LogId>) -> Result<(), String> {
        let Some(agreed) = self.log.read(|ledger| ledger.committed) else { return Ok(()) };
        if theirs.any(|id| id > agreed && id.index <= agreed.index) {
            self.alarm.raise(Halt::Forgotten);
            return Err(Halt::Forgotten.to_string());
        }
        Ok(())
    }

    /// A leader's first call is what makes a fresh node part of its cluster.
    fn hear(&self, cluster: Cluster, leader: Vote) {
        if self.log.cluster().as_ref() != Some(&cluster) {
            tracing::info!("joining cluster {}", cluster.id);
            self.log.enter(cluster);
        }
        let term = self.log.read(|ledger| ledger.vote.map_or(0, |vote| vote.leader_id.term));
        if leader.leader_id.term >= term {
            self.heard.set(Some(Instant::now()));
        }
    }
}
