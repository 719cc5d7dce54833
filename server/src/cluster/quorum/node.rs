//! One node's state in the quorum, which its tasks and its request handler share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Store;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Raft, ReadPolicy, ServerState};
use rand::rngs::SmallRng;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::Instant;

use super::error::{Halt, HaltSignal, NotLeader};
use super::identity::Identity;
use super::log::Log;
use super::network::AddressBook;
use super::raft::Types;
use super::role_watch::RoleWatch;
use super::state_machine::{Applier, StateMachine};
use super::status::{Leader, Member, Status};
use super::stored::{Address, LogId};
use super::uploads::Uploads;
use crate::cluster::peers::Transport;
use crate::config::ListenerRole;

/// What the quorum is started with.
pub(crate) struct Parts {
    pub(crate) node_id: i32,
    /// `controller.quorum.voters`. Empty means this node alone.
    pub(crate) voters: BTreeMap<i32, String>,
    /// Where others reach this node's quorum service.
    pub(crate) address: Option<(ListenerRole, String)>,
    /// Whether the data directory holds partitions.
    pub(crate) has_logs: bool,
    /// `controller.quorum.force.alone`.
    pub(crate) force_alone: bool,
    pub(crate) store: Store,
    pub(crate) transport: Rc<dyn Transport>,
    /// Must differ at each start: a wiped node draws its new directory id from it.
    pub(crate) seed: u64,
}

/// Which candidates this node may vote for, itself included, on top of Raft's own rule.
#[derive(Clone, Copy)]
pub(crate) enum VotePolicy {
    Nobody,
    /// Those whose log is at least as up to date as this.
    AtLeast(Option<LogId>),
}

impl VotePolicy {
    /// Raft's own rule alone.
    pub(crate) const ANYBODY: Self = Self::AtLeast(None);

    pub(super) fn allows(self, last_log_id: Option<LogId>) -> bool {
        matches!(self, Self::AtLeast(least) if last_log_id >= least)
    }
}

pub(super) struct Node<M: StateMachine> {
    pub(super) identity: Identity,
    pub(super) address: Address,
    pub(super) raft: Raft<Types, Applier<M>>,
    pub(super) log: Log,
    pub(super) applier: Applier<M>,
    pub(super) addresses: Rc<AddressBook>,
    pub(super) halt: HaltSignal,
    pub(super) rng: RefCell<SmallRng>,
    pub(super) leader: watch::Sender<Option<Leader>>,
    /// When a leader of the current term or a later one last called this node.
    pub(super) last_leader_contact: Cell<Option<Instant>>,
    /// A node that is about to stop still votes, but does not stand for election.
    pub(super) is_stopping: Cell<bool>,
    pub(super) vote_policy: Cell<VotePolicy>,
    /// Nodes that have asked this leader to add them, or to update their address.
    pub(super) join_requests: RefCell<BTreeMap<Identity, Address>>,
    pub(super) join_requested: Notify,
    /// Held through each change of membership, which may take two entries.
    pub(super) membership_lock: Mutex<()>,
    pub(super) uploads: RefCell<Uploads>,
}

impl<M: StateMachine> Node<M> {
    /// Raft's ReadIndex: checks with a majority that this node still leads, and waits until it has
    /// applied every entry that any leader has committed. Returns the applied index.
    pub(super) async fn confirm_leadership(&self) -> Result<u64, NotLeader> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(|_| NotLeader)?;
        if !self.raft.is_leader() {
            return Err(NotLeader);
        }
        Ok(self.applier.index())
    }

    pub(super) fn status(&self) -> Status {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let member = |identity: Identity| {
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&identity)?);
            let answered = metrics.heartbeat.as_ref().and_then(|all| *all.get(&identity)?);
            let silence = if identity == self.identity && metrics.state.is_leader() {
                Some(Duration::ZERO)
            } else {
                answered.map(|at| openraft::Instant::elapsed(&at.into_inner()))
            };
            Member { identity, matched: matched.map(|id| id.index), silence }
        };
        let membership = metrics.membership_config.membership();
        Status {
            leader: metrics.current_leader.map(|leader| leader.node),
            term: metrics.current_term,
            committed: metrics.local_committed.map_or(0, |id| id.index),
            voters: membership.voter_ids().map(member).collect(),
            observers: membership.non_write_voter_ids().map(member).collect(),
        }
    }

    /// Publishes each change of leader or membership, and halts the node if openraft stops.
    pub(super) async fn publish_leader(self: Rc<Self>) {
        let mut roles = RoleWatch::new(self.raft.server_metrics());
        loop {
            let metrics = roles.latest();
            self.addresses.learn(metrics.membership_config.membership());
            let leader = metrics.current_leader.map(|leader| Leader {
                node: leader.node,
                term: metrics.vote.leader_id.term,
                address: self.addresses.find(leader).map(|(_, address)| address),
                is_self: leader == self.identity,
            });
            let leader = leader.filter(|it| !it.is_self || metrics.state == ServerState::Leader);
            if *self.leader.borrow() != leader {
                if let Some(Leader { node, term, .. }) = leader
                    && metrics.membership_config.nodes().count() > 1
                {
                    tracing::info!("node {node} leads the metadata quorum in term {term}");
                }
                self.leader.send_replace(leader);
            }
            if roles.changed().await.is_err() {
                break;
            }
        }
        let cause = self.raft.with_raft_state(|_| ()).await.err();
        self.halt.raise(Halt::Failed(cause.map(|cause| cause.to_string()).unwrap_or_default()));
    }
}
