//! The metadata quorum: a state machine that the nodes agree on through openraft.
//!
//! A command's outcome is given only once a majority of the voters hold it on disk. All of this
//! runs on one core, and takes its time, randomness, disk and network from outside.
//!
//! - `boot`: what a start loads and refuses
//! - `recovery`: going on alone, after most voters are lost
//! - `admission`: founding a cluster, joining one, and noticing that it is another
//! - `roster`: the leader's changes to the membership
//! - `timers`: heartbeats and elections
//! - `calls`, `network`: answering other nodes, and calling them
//! - `uploads`: requests that are too large for one frame
//! - `log`, `machine`, `files`: the storage

mod admission;
mod boot;
mod calls;
mod error;
mod files;
mod identity;
mod log;
mod machine;
mod network;
mod recovery;
mod roster;
#[cfg(test)]
mod tests;
mod timers;
mod types;
mod uploads;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_engine::Store;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Raft, ReadPolicy, ServerState};
use rand::rngs::SmallRng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::Instant;

use self::error::Alarm;
pub(crate) use self::error::{BootError, ForgetError, Halt, NotLeader};
pub(crate) use self::identity::Identity;
use self::log::Log;
use self::machine::Applier;
use self::network::Directory;
use self::types::{Address, Json, LogId, Types};
use self::uploads::Uploads;
pub(crate) use self::uploads::{UploadId, upload};
use crate::cluster::peers::Transport;
use crate::config::ListenerRole;

/// Proposals that may wait for a majority, or for room on a disk. Further ones are refused.
const PENDING_MAX: u64 = 4096;

/// The state that is agreed on. It is stored as JSON, as are its commands, and is cheap to clone.
pub(crate) trait Machine: Clone + Serialize + DeserializeOwned + 'static {
    type Command: Clone + Debug + Serialize + DeserializeOwned;
    type Outcome: Serialize + DeserializeOwned;

    fn new(cluster_id: String) -> Self;

    /// Must depend on nothing but the state and the command.
    fn apply(&mut self, command: Self::Command) -> Self::Outcome;

    /// What is applied first once `survivor` has recovered the quorum alone.
    fn after_recovery(survivor: i32) -> Vec<Self::Command>;
}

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
    /// Must differ at each start: a wiped node draws its new identity from it.
    pub(crate) seed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Leader {
    pub(crate) node: i32,
    /// A term has at most one leader, and a leader that restarts takes a new term.
    pub(crate) term: u64,
    /// Its controller listener.
    pub(crate) address: Option<String>,
    pub(crate) is_self: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) leader: Option<i32>,
    pub(crate) term: u64,
    pub(crate) committed: u64,
    pub(crate) voters: Vec<Member>,
    pub(crate) observers: Vec<Member>,
}

/// Only the leader knows more of a member than its identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) identity: Identity,
    /// The last log index that it holds.
    pub(crate) matched: Option<u64>,
    /// The time since it last answered this leader, if it has.
    pub(crate) silence: Option<Duration>,
}

/// Which candidates this node votes for, itself among them, beyond Raft's own rule.
#[derive(Clone, Copy)]
pub(crate) enum Support {
    Nobody,
    /// Those whose log reaches this term and index.
    Reaching(Option<(u64, u64)>),
}

impl Default for Support {
    fn default() -> Self {
        Self::Reaching(None)
    }
}

impl Support {
    fn covers(self, last: Option<LogId>) -> bool {
        matches!(self, Self::Reaching(least) if last.map(position) >= least)
    }
}

fn position(id: LogId) -> (u64, u64) {
    (id.leader_id.term, id.index)
}

/// A handle to this node's part in the quorum. Clones are cheap, and stay on its thread.
#[derive(Clone)]
pub(crate) struct Quorum<M: Machine>(Rc<Node<M>>);

struct Node<M: Machine> {
    identity: Identity,
    address: Address,
    raft: Raft<Types, Applier<M>>,
    log: Log,
    applier: Applier<M>,
    directory: Rc<Directory>,
    alarm: Alarm,
    rng: RefCell<SmallRng>,
    leader: watch::Sender<Option<Leader>>,
    /// When a leader last called.
    heard: Cell<Option<Instant>>,
    /// It is about to stop, and could not be reached as a leader.
    is_retiring: Cell<bool>,
    support: Cell<Support>,
    /// Nodes that have asked this leader to add them, or to note their address.
    applicants: RefCell<BTreeMap<Identity, Address>>,
    applied_to_join: Notify,
    /// Held through each change of membership, which may take two entries.
    changing: Mutex<()>,
    uploads: RefCell<Uploads>,
}

impl<M: Machine> Quorum<M> {
    /// Loads the stored state and spawns the quorum's tasks. It waits for no other node.
    pub(crate) async fn start(parts: Parts) -> Result<Self, BootError> {
        boot::start(parts).await.map(Self)
    }

    /// Resolves only when the node must stop.
    pub(crate) fn run(&self) -> impl Future<Output = Halt> + use<M> {
        self.0.alarm.clone().raised()
    }

    pub(crate) fn identity(&self) -> Identity {
        self.0.identity
    }

    pub(crate) fn support(&self, support: Support) {
        self.0.support.set(support);
    }

    /// The term and index at which this node's log ends.
    pub(crate) fn last_entry(&self) -> Option<(u64, u64)> {
        self.0.log.read(|ledger| ledger.last()).map(position)
    }

    pub(crate) fn voter_count(&self) -> usize {
        self.0.raft.voter_ids().count()
    }

    /// This node's applied state. Until it belongs to a cluster, that has an empty cluster id.
    pub(crate) fn snapshots(&self) -> watch::Receiver<Arc<M>> {
        self.0.applier.states()
    }

    /// The log index of the snapshot, published after it. No command has index 0.
    pub(crate) fn applied(&self) -> watch::Receiver<u64> {
        self.0.applier.indexes()
    }

    /// The last leader that this node knows of, which may have been replaced since.
    pub(crate) fn leader(&self) -> watch::Receiver<Option<Leader>> {
        self.0.leader.subscribe()
    }

    /// Appends one entry, and gives its outcomes and index once the snapshot shows it.
    ///
    /// It waits while a majority lacks room for it. After an error, or if the caller stops
    /// waiting, the commands may still take effect.
    pub(crate) async fn propose(
        &self,
        commands: Vec<M::Command>,
    ) -> Result<(Vec<M::Outcome>, u64), NotLeader> {
        let last = self.0.log.read(|ledger| ledger.last().map_or(0, |id| id.index));
        if last.saturating_sub(self.0.applier.index()) >= PENDING_MAX {
            return Err(NotLeader);
        }
        let written = self.0.raft.client_write(Json::of(&commands)).await.map_err(|_| NotLeader)?;
        let outcomes = written.data.parse();
        Ok((outcomes.expect("outcomes read back as they were written"), written.log_id.index))
    }

    /// Checks with a majority that this node still leads, and waits until it has applied all that
    /// any leader has acknowledged. Gives the applied index.
    pub(crate) async fn confirm(&self) -> Result<u64, NotLeader> {
        self.0.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(|_| NotLeader)?;
        self.0.raft.is_leader().then(|| self.0.applier.index()).ok_or(NotLeader)
    }

    fn status(&self) -> Status {
        self.0.status()
    }
}

impl<M: Machine> Node<M> {
    fn status(&self) -> Status {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let member = |identity: Identity| {
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&identity)?);
            let answered = metrics.heartbeat.as_ref().and_then(|all| *all.get(&identity)?);
            let silence = match identity == self.identity && metrics.state.is_leader() {
                true => Some(Duration::ZERO),
                false => answered.map(|at| openraft::Instant::elapsed(&at.into_inner())),
            };
            Member { identity, matched: matched.map(|id| id.index), silence }
        };
        let membership = metrics.membership_config.membership();
        Status {
            leader: metrics.current_leader.map(|leader| leader.node),
            term: metrics.current_term,
            committed: metrics.local_committed.map_or(0, |id| id.index),
            voters: membership.voter_ids().map(member).collect(),
            observers: membership.learner_ids().map(member).collect(),
        }
    }

    /// Publishes each change of leader or membership, and raises the alarm if openraft stops.
    async fn report(self: Rc<Self>) {
        let mut views = self.raft.server_metrics();
        loop {
            let view = views.borrow_watched().clone();
            self.directory.learn(view.membership_config.membership());
            let leader = view.current_leader.map(|leader| Leader {
                node: leader.node,
                term: view.vote.leader_id.term,
                address: self.directory.find(leader).map(|(_, address)| address),
                is_self: leader == self.identity,
            });
            let leader = leader.filter(|it| !it.is_self || view.state == ServerState::Leader);
            if *self.leader.borrow() != leader {
                if let Some(Leader { node, term, .. }) = leader
                    && view.membership_config.nodes().count() > 1
                {
                    tracing::info!("node {node} leads the metadata quorum in term {term}");
                }
                self.leader.send_replace(leader);
            }
            if views.changed().await.is_err() {
                break;
            }
        }
        let cause = self.raft.with_raft_state(|_| ()).await.err();
        self.alarm.raise(Halt::Failed(cause.map(|cause| cause.to_string()).unwrap_or_default()));
    }
}
