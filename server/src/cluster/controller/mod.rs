//! A node's part in running the cluster. It lives on the first core.
//!
//! Every change of metadata is a command that the quorum's leader has agreed. That node is also the
//! active controller: it decides what needs a clock or a look at other nodes, and the commands
//! decide the rest.
//!
//! - `proposer`: the way here from any thread
//! - `calls`: reaching the active controller, and answering as it
//! - `registration`: this broker's own standing, from its start to its leave
//! - `contact`: noticing that this node is cut off
//! - `sessions`: fencing the brokers that go silent
//! - `evidence`: which of its logs a node that starts may be trusted for
//! - `voting`: not voting from a data directory that may be an older copy
//! - `wall_clock`: not believing a clock that is wrong
//! - `comparison`, `verdict`: electing by the logs, when no replica is known to be complete
//! - `upkeep`: preferred leaders, and the replicas of internal topics

mod calls;
mod comparison;
mod contact;
mod evidence;
mod proposer;
mod registration;
mod sessions;
#[cfg(test)]
mod tests;
mod upkeep;
mod verdict;
mod voting;
mod wall_clock;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use calls::{CALL_TIME_MAX, DOUBT_TIME_MAX};
pub(crate) use comparison::{OwnLogs, awaits_comparison};
pub(crate) use contact::Contact;
pub(crate) use evidence::{Findings, RunRecord, Watermarks};
use flushline_engine::Store;
use proposer::Intake;
pub(crate) use proposer::Proposer;
use sessions::Sessions;
use tokio::sync::watch;
pub(crate) use verdict::LogEnd;
use wall_clock::Timekeeper;
pub(crate) use wall_clock::{ClockBounds, GuardedClock};

use crate::cluster::metadata::{Applied, Command, Elections, Metadata, Rejection};
use crate::cluster::peers::Links;
use crate::cluster::quorum::{Halt, Machine, Quorum};
use crate::config::{Endpoint, Settings};
use crate::metrics::Metrics;

impl Machine for Metadata {
    type Command = Command;
    type Outcome = Result<Applied, Rejection>;

    fn new(cluster_id: String) -> Self {
        Self::new(cluster_id)
    }

    fn apply(&mut self, command: Command) -> Self::Outcome {
        self.apply(command)
    }

    fn after_recovery(survivor: i32) -> Vec<Command> {
        vec![Command::KeepOnly(survivor)]
    }
}

pub(crate) struct Parts {
    pub(crate) quorum: Quorum<Metadata>,
    pub(crate) links: Rc<Links>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) metrics: Metrics,
    /// Random for each start.
    pub(crate) run: u64,
    /// Where others reach each listener.
    pub(crate) endpoints: BTreeMap<String, Endpoint>,
    pub(crate) own_logs: OwnLogs,
    pub(crate) store: Store,
    pub(crate) clock: Rc<GuardedClock>,
}

pub(crate) struct Controller {
    quorum: Quorum<Metadata>,
    links: Rc<Links>,
    settings: Arc<Settings>,
    metrics: Metrics,
    run: u64,
    endpoints: BTreeMap<String, Endpoint>,
    own_logs: OwnLogs,
    store: Store,
    clock: Rc<GuardedClock>,
    timekeeper: RefCell<Timekeeper>,
    intake: Cell<Option<Intake>>,
    sessions: RefCell<Sessions>,
    /// Those that the metrics have counted, or that were another node's to count.
    elections: Cell<Elections>,
    is_leaving: Cell<bool>,
    has_failing_disk: Cell<bool>,
    /// Each `true` that is sent dismisses the clients.
    is_cut_off: watch::Sender<bool>,
}

impl Controller {
    pub(crate) fn new(parts: Parts) -> (Rc<Self>, Proposer) {
        let Parts { quorum, links, settings, metrics, run, endpoints, own_logs, store, clock } =
            parts;
        let (is_cut_off, contact) = watch::channel(false);
        let (proposer, intake) = Proposer::new(quorum.snapshots(), Contact(contact));
        let (sessions, elections, is_leaving, timekeeper) = Default::default();
        let intake = Cell::new(Some(intake));
        let controller = Self {
            quorum,
            links,
            settings,
            metrics,
            run,
            endpoints,
            own_logs,
            store,
            clock,
            timekeeper,
            intake,
            sessions,
            elections,
            is_leaving,
            has_failing_disk: Cell::new(false),
            is_cut_off,
        };
        (Rc::new(controller), proposer)
    }

    /// Resolves only when the node must stop.
    pub(crate) async fn run(self: Rc<Self>, findings: Findings, record: RunRecord) -> Halt {
        self.timekeeper.borrow_mut().resume(self.clock.raw.now(), record.time_ms);
        let work = async {
            futures::join!(
                // First, so that it limits this node's vote before any call is answered.
                self.stay_registered(findings, record),
                self.take_work(),
                self.keep_time(),
                self.send_heartbeats(),
                self.keep_contact(),
                self.control_when_leader(),
            );
            std::future::pending().await
        };
        tokio::select! {
            biased;
            halt = self.quorum.run() => halt,
            never = work => never,
        }
    }

    fn metadata(&self) -> Arc<Metadata> {
        self.quorum.snapshots().borrow().clone()
    }

    async fn control_when_leader(self: &Rc<Self>) {
        let (mut leaders, mut last_leader) = (self.quorum.leader(), None);
        loop {
            let leader = leaders.borrow_and_update().clone();
            let is_active = leader.as_ref().is_some_and(|leader| leader.is_self);
            self.metrics.active_controller.set(u8::from(is_active));
            let control = async {
                if is_active {
                    futures::join!(
                        self.fence_the_silent(last_leader),
                        self.compare_logs(),
                        self.name_awaited_brokers(),
                        self.keep_up()
                    );
                }
                std::future::pending::<()>().await;
            };
            tokio::select! {
                biased;
                Ok(()) = leaders.changed() => {}
                () = control => {}
            }
            last_leader = leader.map(|leader| leader.node).or(last_leader);
        }
    }
}
