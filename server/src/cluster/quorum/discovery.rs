//! How a node founds or joins a cluster. Until it is a member in contact with a leader, it keeps
//! sending `Hello` to the listed voters, those of `controller.quorum.voters`.
//!
//! Only the listed voter with the lowest id founds a cluster, and only when every listed voter is
//! fresh. So wiped nodes never found a second cluster beside a survivor. This module halts a node
//! only for the answers to the node's own requests, never for a request that it receives.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::watch::WatchReceiver;
use tokio::time::sleep;

use super::error::Halt;
use super::messages::{Call, HelloResponse, Request};
use super::network::call_peer;
use super::node::Node;
use super::state_machine::StateMachine;
use super::status::SILENCE_MAX;
use super::stored::Cluster;
use crate::cluster::peers::Link;
use crate::config::ListenerRole;

/// The pause between rounds starts at the minimum, and doubles up to the maximum.
const PAUSE_MIN: Duration = Duration::from_millis(25);
const PAUSE_MAX: Duration = Duration::from_millis(400);

/// Each other listed voter's response, or why there is none.
type Hellos = BTreeMap<i32, Result<HelloResponse, String>>;

impl<M: StateMachine> Node<M> {
    pub(super) async fn discover(self: Rc<Self>) {
        let others = self.addresses.listed.iter().filter(|(id, _)| **id != self.identity.node);
        let links: Vec<_> = others
            .map(|(id, address)| {
                (*id, self.addresses.transport.link(ListenerRole::Controller, address))
            })
            .collect();
        let (mut pause, mut reported) = (PAUSE_MIN, None);
        loop {
            if !self.is_settled() {
                let hellos = join_all(links.iter().map(|(id, link)| say_hello(*id, &**link)));
                let hellos = hellos.await.into_iter().collect();
                if let Some(halt) = self.reason_to_stop(&hellos) {
                    return self.halt.raise(halt);
                }
                let obstacle = self.join_or_found(&hellos).await.err();
                if obstacle != reported
                    && !links.is_empty()
                    && let Some(obstacle) = &obstacle
                {
                    tracing::info!("{obstacle}");
                }
                reported = obstacle;
            }
            if links.is_empty() {
                return;
            }
            sleep(pause).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }

    /// Whether this node can accept entries from a leader in `theirs` without contradicting the
    /// entries that it has committed.
    pub(super) fn may_follow(&self, theirs: &Cluster) -> bool {
        self.log.read(|log_file| match (&log_file.cluster, theirs.recovery) {
            (None, _) => true,
            (Some(ours), _) if ours == theirs => true,
            (Some(_), None) => false,
            // An observer survives a forced recovery if it has committed nothing after the fork.
            (Some(ours), Some(recovery)) => {
                ours.id == theirs.id
                    && recovery.count.checked_sub(1) == Some(ours.recoveries())
                    && log_file.committed.max(log_file.purged) <= Some(recovery.fork)
                    && self.raft.voter_ids().all(|voter| voter != self.identity)
            }
        })
    }

    /// A leader is settled if every listed voter is an answering voter. Any other node is settled
    /// if it is a member at its current address, and a leader has called it lately.
    fn is_settled(&self) -> bool {
        if self.raft.is_leader() {
            let voters = self.status().voters;
            let answering = || voters.iter().filter(|voter| voter.is_answering());
            let is_present = |id: &i32| answering().any(|voter| voter.identity.node == *id);
            return self.addresses.listed.keys().all(is_present);
        }
        let metrics = self.raft.server_metrics();
        metrics.borrow_watched().membership_config.get_node(&self.identity) == Some(&self.address)
            && self.last_leader_contact.get().is_some_and(|at| at.elapsed() < SILENCE_MAX)
    }

    fn is_majority(&self, hellos: &Hellos, cluster: &Cluster) -> bool {
        let count = clusters(hellos).filter(|(_, theirs)| *theirs == cluster).count();
        count > self.addresses.listed.len() / 2
    }

    fn reason_to_stop(&self, hellos: &Hellos) -> Option<Halt> {
        let ours = self.log.cluster()?;
        let mut incompatible = clusters(hellos).filter(|(_, theirs)| !self.may_follow(theirs));
        incompatible.find_map(|(hello, theirs)| {
            let is_majority = self.is_majority(hellos, theirs);
            if theirs.id != ours.id {
                let (ours, theirs) = (ours.id.clone(), theirs.id.clone());
                return is_majority.then_some(Halt::OtherCluster { ours, theirs });
            }
            let is_ahead = (theirs.recoveries(), is_majority) > (ours.recoveries(), false);
            is_ahead.then_some(Halt::LeftBehind(hello.identity.node))
        })
    }

    /// Takes the next step towards membership, or tells what is in the way.
    async fn join_or_found(&self, hellos: &Hellos) -> Result<(), String> {
        let is_fresh = self.log.cluster().is_none();
        if is_fresh && clusters(hellos).next().is_none() {
            return self.found(hellos).await;
        }
        let is_undisputed = |cluster| clusters(hellos).all(|(_, theirs)| theirs == cluster);
        let acceptable = clusters(hellos).filter(|(_, theirs)| {
            if is_fresh {
                is_undisputed(*theirs) || self.is_majority(hellos, theirs)
            } else {
                self.may_follow(theirs)
            }
        });
        let leaders = acceptable.filter_map(|(hello, cluster)| {
            let (leader, address) = hello.leader.as_ref()?;
            Some((hello.term, *leader, address.as_ref()?, cluster))
        });
        match leaders.max_by_key(|(term, ..)| *term) {
            Some((_, to, (role, address), cluster)) if to != self.identity => {
                let call = Box::new(Call::Join(self.identity, self.address.clone()));
                let request = Request::Call { to, cluster: cluster.clone(), call };
                let asked =
                    call_peer(&*self.addresses.transport.link(*role, address), &request).await;
                asked.map_err(|cause| format!("waiting for a leader of the quorum: {cause}"))
            }
            _ if self.raft.is_leader() => Ok(()),
            _ => Err(format!("waiting for a leader of the quorum: {}", describe(hellos))),
        }
    }

    async fn found(&self, hellos: &Hellos) -> Result<(), String> {
        let listed: Vec<_> = self.addresses.listed.keys().copied().collect();
        let mut members = BTreeMap::from([(self.identity, self.address.clone())]);
        for (id, hello) in hellos {
            let waiting = |cause| format!("waiting for voter {id} to found the cluster: {cause}");
            let HelloResponse { identity, listed: theirs, .. } =
                hello.as_ref().map_err(|cause| waiting(cause.clone()))?;
            if *theirs != listed {
                return Err(waiting(format!("it lists the voters {theirs:?}, not {listed:?}")));
            }
            members.insert(*identity, self.addresses.find(*identity));
        }
        if let Some(first) = listed.first().filter(|first| **first != self.identity.node) {
            return Err(format!("waiting for voter {first} to found the cluster"));
        }
        let cluster = Cluster::random(&mut *self.rng.borrow_mut());
        tracing::info!("founding cluster {}", cluster.id);
        self.log.set_cluster(cluster);
        if let Err(error) = self.raft.initialize(members).await {
            self.halt.raise(Halt::Failed(error.to_string()));
        }
        Ok(())
    }
}

async fn say_hello(id: i32, link: &dyn Link) -> (i32, Result<HelloResponse, String>) {
    let check = |hello: HelloResponse| match hello.identity.node {
        node if node == id => Ok(hello),
        node => Err(format!("node {node} has its address; check controller.quorum.voters")),
    };
    (id, call_peer(link, &Request::Hello).await.and_then(check))
}

/// The voters that belong to a cluster.
fn clusters(hellos: &Hellos) -> impl Iterator<Item = (&HelloResponse, &Cluster)> {
    hellos.values().flatten().filter_map(|hello| Some((hello, hello.cluster.as_ref()?)))
}

fn describe(hellos: &Hellos) -> String {
    let describe = |(id, hello): (&i32, &Result<HelloResponse, String>)| match hello {
        Ok(HelloResponse { cluster: Some(its), .. }) => {
            format!("voter {id} is in cluster {}", its.id)
        }
        Ok(_) => format!("voter {id} is fresh"),
        Err(cause) => format!("voter {id} is unreachable ({cause})"),
    };
    hellos.iter().map(describe).collect::<Vec<_>>().join(", ")
}
