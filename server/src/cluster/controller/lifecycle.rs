//! Creates the controller and runs its tasks: some on every node, and some on the active
//! controller.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use flushline_engine::Store;
use tokio::sync::watch;

use super::findings::Findings;
use super::isolation::Isolation;
use super::proposer::Proposer;
use super::run_record::RunRecord;
use super::state::{Controller, OwnLogs};
use super::wall_clock::GuardedClock;
use crate::cluster::metadata::Metadata;
use crate::cluster::peers::Links;
use crate::cluster::quorum::{Halt, Quorum};
use crate::config::{Endpoint, Settings};
use crate::metrics::Metrics;

pub(crate) struct Parts {
    pub(crate) quorum: Quorum<Metadata>,
    pub(crate) links: Rc<Links>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) metrics: Metrics,
    /// The incarnation id: random for each start of the process.
    pub(crate) incarnation_id: u64,
    /// The advertised endpoints, by listener name.
    pub(crate) endpoints: BTreeMap<String, Endpoint>,
    pub(crate) own_logs: OwnLogs,
    pub(crate) store: Store,
    pub(crate) clock: Rc<GuardedClock>,
}

impl Controller {
    pub(crate) fn new(parts: Parts) -> (Rc<Self>, Proposer) {
        let Parts {
            quorum,
            links,
            settings,
            metrics,
            incarnation_id,
            endpoints,
            own_logs,
            store,
            clock,
        } = parts;
        let (is_isolated, isolation) = watch::channel(false);
        let (proposer, queues) = Proposer::new(quorum.snapshots(), Isolation(isolation));
        let (sessions, elections, is_leaving, clock_tracker) = Default::default();
        let queues = Cell::new(Some(queues));
        let controller = Self {
            quorum,
            links,
            settings,
            metrics,
            incarnation_id,
            endpoints,
            own_logs,
            store,
            clock,
            clock_tracker,
            queues,
            sessions,
            elections,
            is_leaving,
            has_failing_disk: Cell::new(false),
            is_isolated,
        };
        (Rc::new(controller), proposer)
    }

    /// Resolves only when the node must stop.
    pub(crate) async fn run(self: Rc<Self>, findings: Findings, record: RunRecord) -> Halt {
        self.clock_tracker.borrow_mut().resume(self.clock.raw.now(), record.time_ms);
        let work = async {
            futures::join!(
                // First, so that this node's vote is restricted before any call is answered.
                self.stay_registered(findings, record),
                self.serve_queues(),
                self.monitor_clock(),
                self.send_heartbeats(),
                self.monitor_isolation(),
                self.control_when_leader(),
            );
            std::future::pending().await
        };
        tokio::select! {
            biased;
            halt = self.quorum.halted() => halt,
            never = work => never,
        }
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
                        self.fence_silent_brokers(last_leader),
                        self.recover_leaderless_partitions(),
                        self.warn_of_awaited_brokers(),
                        self.maintain()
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
