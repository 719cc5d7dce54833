//! The state that the controller's tasks share. It never leaves the first core.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use flushline_engine::Store;
use flushline_records::{LeaderEpoch, PartitionId};
use futures::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot, watch};

use super::log_comparison::LogEnd;
use super::sessions::Sessions;
use super::wall_clock::{ClockTracker, GuardedClock};
use crate::api_error::ApiError;
use crate::cluster::metadata::{Applied, Command, Elections, Metadata, Rejection};
use crate::cluster::peers::Links;
use crate::cluster::quorum::{Quorum, StateMachine};
use crate::config::{Endpoint, Settings};
use crate::metrics::Metrics;

pub(crate) struct Controller {
    pub(super) quorum: Quorum<Metadata>,
    pub(super) links: Rc<Links>,
    pub(super) settings: Arc<Settings>,
    pub(super) metrics: Metrics,
    pub(super) incarnation_id: u64,
    pub(super) endpoints: BTreeMap<String, Endpoint>,
    pub(super) own_logs: OwnLogs,
    pub(super) store: Store,
    pub(super) clock: Rc<GuardedClock>,
    pub(super) clock_tracker: RefCell<ClockTracker>,
    pub(super) queues: Cell<Option<Queues>>,
    pub(super) sessions: RefCell<Sessions>,
    /// The totals as of this node's last commit, so that the metrics count no election twice.
    pub(super) elections: Cell<Elections>,
    pub(super) is_leaving: Cell<bool>,
    pub(super) has_failing_disk: Cell<bool>,
    /// Each `true` that is sent closes the clients' connections.
    pub(super) is_isolated: watch::Sender<bool>,
}

impl Controller {
    pub(super) fn metadata(&self) -> Arc<Metadata> {
        self.quorum.snapshots().borrow().clone()
    }
}

/// Reports this node's logs of partitions that have no leader in the given leader epochs.
pub(crate) type OwnLogs =
    Box<dyn Fn(Vec<(PartitionId, LeaderEpoch)>) -> LocalBoxFuture<'static, Vec<LogEnd>>>;

/// The work that other threads have sent through a `Proposer`.
pub(super) struct Queues {
    pub(super) proposals: mpsc::Receiver<Proposal>,
    pub(super) tasks: mpsc::UnboundedReceiver<Task>,
}

pub(super) struct Proposal {
    pub(super) commands: Vec<Command>,
    pub(super) reply: oneshot::Sender<Vec<Outcome>>,
}

pub(super) type Outcome = Result<Applied, ApiError>;
pub(super) type Task = Box<dyn FnOnce(Rc<Controller>) + Send>;

impl StateMachine for Metadata {
    type Command = Command;
    type Outcome = Result<Applied, Rejection>;

    fn new(cluster_id: String) -> Self {
        Self::new(cluster_id)
    }

    fn apply(&mut self, command: Command) -> Self::Outcome {
        self.apply(command)
    }

    fn after_recovery(survivor: i32) -> Vec<Command> {
        vec![Command::UnregisterAllExcept(survivor)]
    }
}
