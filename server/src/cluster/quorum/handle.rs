//! The interface of the quorum to the rest of the node.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;

use super::error::{BootError, Halt, NotLeader, RemoveNodeError};
use super::identity::Identity;
use super::json::Json;
use super::messages::UploadId;
use super::node::{Node, Parts, VotePolicy};
use super::startup;
use super::state_machine::StateMachine;
use super::status::{Leader, Status};
use super::stored::LogId;
use crate::cluster::peers::{Message, Unreachable};

/// The limit on entries that are appended and not yet applied. Further proposals are refused.
const PENDING_MAX: u64 = 4096;

/// A handle to this node's part in the quorum. Clones are cheap, and stay on its thread.
#[derive(Clone)]
pub(crate) struct Quorum<M: StateMachine>(pub(super) Rc<Node<M>>);

impl<M: StateMachine> Quorum<M> {
    /// Loads the stored state and spawns the quorum's tasks. It waits for no other node.
    pub(crate) async fn start(parts: Parts) -> Result<Self, BootError> {
        startup::start(parts).await.map(Self)
    }

    /// Resolves only when the node must stop.
    pub(crate) fn halted(&self) -> impl Future<Output = Halt> + use<M> {
        self.0.halt.clone().raised()
    }

    pub(crate) fn identity(&self) -> Identity {
        self.0.identity
    }

    pub(crate) fn set_vote_policy(&self, policy: VotePolicy) {
        self.0.vote_policy.set(policy);
    }

    pub(crate) fn last_log_id(&self) -> Option<LogId> {
        self.0.log.last()
    }

    /// Whether the latest membership that this node has, committed or not, gives it a vote.
    pub(crate) fn is_voter(&self) -> bool {
        self.0.raft.voter_ids().any(|voter| voter == self.0.identity)
    }

    pub(crate) fn voter_count(&self) -> usize {
        self.0.raft.voter_ids().count()
    }

    /// This node's applied state. Its cluster id is empty until the node belongs to a cluster.
    pub(crate) fn snapshots(&self) -> watch::Receiver<Arc<M>> {
        self.0.applier.states()
    }

    /// The log index of the applied state, published after that state. No command has index 0.
    pub(crate) fn applied(&self) -> watch::Receiver<u64> {
        self.0.applier.indexes()
    }

    /// The last leader that this node knows of, which may have been replaced since.
    pub(crate) fn leader(&self) -> watch::Receiver<Option<Leader>> {
        self.0.leader.subscribe()
    }

    /// Appends one entry. Returns its commands' outcomes and its index once it has been applied.
    ///
    /// Waits for as long as a majority has no disk space for the entry. After an error, or if the
    /// caller stops waiting, the commands may still take effect.
    pub(crate) async fn propose(
        &self,
        commands: Vec<M::Command>,
    ) -> Result<(Vec<M::Outcome>, u64), NotLeader> {
        let last = self.0.log.last().map_or(0, |id| id.index);
        if last.saturating_sub(self.0.applier.index()) >= PENDING_MAX {
            return Err(NotLeader);
        }
        let written = self.0.raft.client_write(Json::of(&commands)).await.map_err(|_| NotLeader)?;
        let outcomes = written.data.parse();
        Ok((outcomes.expect("outcomes read back as they were written"), written.log_id.index))
    }

    /// Checks with a majority that this node still leads. Returns an applied index that covers
    /// every entry committed before the call.
    pub(crate) async fn confirm_leadership(&self) -> Result<u64, NotLeader> {
        self.0.confirm_leadership().await
    }

    /// The leader's status, between changes of membership. During a change, a new voter is already
    /// listed although the quorum could not yet survive the loss of an old one.
    pub(crate) async fn settled_status(&self) -> Result<Status, NotLeader> {
        self.0.confirm_leadership().await?;
        let _guard = self.0.membership_lock.lock().await;
        if !self.0.raft.is_leader() {
            return Err(NotLeader);
        }
        Ok(self.0.status())
    }

    /// On the leader, removes every member with this `node.id` that is not answering.
    pub(crate) async fn remove_node(&self, node: i32) -> Result<(), RemoveNodeError> {
        self.0.remove_node(node).await
    }

    /// If this node leads, has the most up-to-date other voter take over, and waits briefly for it.
    pub(crate) async fn transfer_leadership(&self) {
        self.0.transfer_leadership().await;
    }

    /// As [`Self::transfer_leadership`], and this node stands in no further election.
    pub(crate) async fn resign(&self) {
        self.0.is_stopping.set(true);
        self.0.transfer_leadership().await;
    }

    /// Answers a request for [`Service::Quorum`](crate::cluster::peers::Service::Quorum).
    pub(crate) fn handle(&self, request: Message) -> impl Future<Output = Message> + use<M> {
        let node = self.0.clone();
        async move {
            let answer = node.handle(request).await;
            answer.unwrap_or_else(|error| Message::encode(&Err::<(), _>(error)))
        }
    }

    /// The request that was uploaded to this node under `id`.
    pub(crate) fn take_upload(&self, id: UploadId) -> Result<Message, Unreachable> {
        self.0.uploads.borrow_mut().take(id).map_err(Unreachable::Garbled)
    }
}
