//! Fences the brokers that go silent.
//!
//! Silence is counted in the controller's own ticks, so one that was itself paused blames nobody.
//! A broker whose port refuses connections is known to be gone, and is not waited for.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;

use super::Controller;
use super::calls::Call;
use crate::cluster::metadata::{BrokerEpoch, BrokerState, Command, NodeId};
use crate::cluster::peers::Unreachable;
use crate::config::ListenerRole;

const TICK: Duration = Duration::from_millis(50);

type Run = (NodeId, BrokerEpoch);

#[derive(Default)]
pub(super) struct Sessions(BTreeMap<Run, Session>);

#[derive(Default)]
struct Session {
    silence: Duration,
    /// A heartbeat counts only from a broker that has applied the metadata up to here.
    index_due: u64,
    is_probed: bool,
    is_gone: bool,
}

impl Sessions {
    pub(super) fn hear(&mut self, run: Run, applied: u64, latest: u64) {
        if let Some(session) = self.0.get_mut(&run).filter(|it| applied >= it.index_due) {
            (session.silence, session.index_due) = (Duration::ZERO, latest);
        }
    }
}

impl Controller {
    /// `predecessor` led the quorum before this node, so it has been silent for a while already.
    pub(super) async fn fence_the_silent(self: &Rc<Self>, mut predecessor: Option<NodeId>) {
        let (own, cluster) = (self.settings.node_id, &self.settings.cluster);
        self.sessions.take();
        loop {
            let mut snapshots = self.quorum.snapshots();
            let _ =
                snapshots.wait_for(|it| it.brokers().unfenced().any(|(node, _)| node != own)).await;
            let (metadata, mut fences) = (self.metadata(), Vec::new());
            let mut known = self.sessions.take().0;
            for (node, broker) in metadata.brokers().unfenced().filter(|(node, _)| *node != own) {
                let run = (node, broker.epoch);
                let mut session = known.remove(&run).unwrap_or_default();
                if predecessor.take_if(|it| *it == node).is_some() {
                    session.silence = cluster.session_timeout / 2;
                }
                // A node that stops closes its listeners, and then hears nobody.
                if !self.is_leaving.get() {
                    session.silence += TICK;
                }
                if session.is_gone || session.silence > cluster.session_timeout {
                    if broker.standing == BrokerState::Active {
                        let why = if session.is_gone { "refuses connections" } else { "is silent" };
                        tracing::warn!("broker {node} {why}; moving its partitions to others");
                    }
                    fences.push(Command::SetStanding(node, broker.epoch, BrokerState::Fenced));
                    continue;
                }
                let is_late = session.silence > cluster.heartbeat_interval + 2 * TICK;
                if is_late && !std::mem::replace(&mut session.is_probed, true) {
                    spawn_local(self.clone().probe(run, broker.registration.peer_address.clone()));
                }
                self.sessions.borrow_mut().0.insert(run, session);
            }
            if !fences.is_empty() {
                self.propose(fences).await;
            }
            sleep(TICK).await;
        }
    }

    async fn probe(self: Rc<Self>, run: Run, address: String) {
        let time_max = self.settings.cluster.heartbeat_interval;
        let answer = self.call(ListenerRole::Broker, &address, &Call::Ping, time_max).await;
        if let Some(session) = self.sessions.borrow_mut().0.get_mut(&run) {
            (session.is_probed, session.is_gone) =
                (false, matches!(answer, Err(Unreachable::Refused(_))));
        }
    }
}
