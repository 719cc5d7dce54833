//! Sends this broker's heartbeats and, on the active controller, fences the brokers that miss
//! theirs.
//!
//! Silence is counted in the controller's own ticks, so a controller that was itself paused fences
//! nobody for that. A broker whose port refuses connections is known to be gone, and is fenced
//! without waiting for its session to expire.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;

use super::messages::Call;
use super::sessions::SessionKey;
use super::state::Controller;
use crate::cluster::metadata::{BrokerState, Command, NodeId};
use crate::cluster::peers::Unreachable;
use crate::cluster::quorum::Leader;
use crate::config::ListenerRole;

const TICK: Duration = Duration::from_millis(50);

impl Controller {
    pub(super) async fn send_heartbeats(&self) {
        let (node, cluster) = (self.settings.node_id, &self.settings.cluster);
        let mut leaders = self.quorum.leader();
        loop {
            let leader = leaders.borrow_and_update().clone();
            let beat = async {
                let Some(Leader { is_self: false, address: Some(address), .. }) = leader else {
                    return std::future::pending().await;
                };
                let pause = sleep(cluster.heartbeat_interval);
                if let Some(epoch) = self.own(&self.metadata()).map(|own| own.epoch) {
                    let call =
                        Call::Heartbeat { node, epoch, applied: *self.quorum.applied().borrow() };
                    // A lost heartbeat needs no handling here: the controller notices the silence.
                    let _ = self
                        .call(
                            ListenerRole::Controller,
                            &address,
                            &call,
                            cluster.session_timeout / 3,
                        )
                        .await;
                }
                pause.await;
            };
            tokio::select! {
                biased;
                Ok(()) = leaders.changed() => {}
                () = beat => {}
            }
        }
    }

    /// `predecessor` led the quorum before this node, so it has probably been silent for a while
    /// already.
    pub(super) async fn fence_silent_brokers(self: &Rc<Self>, mut predecessor: Option<NodeId>) {
        let (own, cluster) = (self.settings.node_id, &self.settings.cluster);
        self.sessions.take();
        loop {
            let mut snapshots = self.quorum.snapshots();
            let _ =
                snapshots.wait_for(|it| it.brokers().unfenced().any(|(node, _)| node != own)).await;
            let (metadata, mut fences) = (self.metadata(), Vec::new());
            let mut known = self.sessions.take().0;
            for (node, broker) in metadata.brokers().unfenced().filter(|(node, _)| *node != own) {
                let key = (node, broker.epoch);
                let mut session = known.remove(&key).unwrap_or_default();
                if predecessor.take_if(|it| *it == node).is_some() {
                    session.silence = cluster.session_timeout / 2;
                }
                // A controller that is stopping closes its listeners, and so receives no
                // heartbeats.
                if !self.is_leaving.get() {
                    session.silence += TICK;
                }
                if session.is_gone || session.silence > cluster.session_timeout {
                    if broker.state == BrokerState::Active {
                        let why = if session.is_gone { "refuses connections" } else { "is silent" };
                        tracing::warn!("broker {node} {why}; moving its partitions to others");
                    }
                    fences.push(Command::SetBrokerState(node, broker.epoch, BrokerState::Fenced));
                    continue;
                }
                let is_late = session.silence > cluster.heartbeat_interval + 2 * TICK;
                if is_late && !std::mem::replace(&mut session.is_probing, true) {
                    spawn_local(self.clone().probe(key, broker.registration.peer_address.clone()));
                }
                self.sessions.borrow_mut().0.insert(key, session);
            }
            if !fences.is_empty() {
                self.propose(fences).await;
            }
            sleep(TICK).await;
        }
    }

    async fn probe(self: Rc<Self>, key: SessionKey, address: String) {
        let time_max = self.settings.cluster.heartbeat_interval;
        let answer = self.call(ListenerRole::Broker, &address, &Call::Ping, time_max).await;
        if let Some(session) = self.sessions.borrow_mut().0.get_mut(&key) {
            (session.is_probing, session.is_gone) =
                (false, matches!(answer, Err(Unreachable::Refused(_))));
        }
    }
}
