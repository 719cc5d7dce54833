//! How a node finds its place: it greets the listed voters whenever it is not a settled member.
//!
//! A cluster is founded only by the first listed voter, and only when every listed voter is fresh,
//! so wiped nodes never found a second one beside a survivor. A node stops only on what it learns
//! by asking, never on what a stranger sends it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::watch::WatchReceiver;
use tokio::time::sleep;

use super::identity::Cluster;
use super::network::{Call, Greeting, Request, ask};
use super::timers::SILENCE_MAX;
use super::{Halt, Machine, Member, Node};
use crate::cluster::peers::Link;
use crate::config::ListenerRole;

/// The pause between rounds doubles from the first to the second.
const PAUSE_MIN: Duration = Duration::from_millis(25);
const PAUSE_MAX: Duration = Duration::from_millis(400);

/// What each other listed voter said, or why it did not.
type Greetings = BTreeMap<i32, Result<Greeting, String>>;

impl<M: Machine> Node<M> {
    pub(super) async fn seek_admission(self: Rc<Self>) {
        let others = self.directory.listed.iter().filter(|(id, _)| **id != self.identity.node);
        let links: Vec<_> = others
            .map(|(id, address)| {
                (*id, self.directory.transport.link(ListenerRole::Controller, address))
            })
            .collect();
        let (mut pause, mut reported) = (PAUSE_MIN, None);
        loop {
            if !self.is_settled() {
                let greetings = join_all(links.iter().map(|(id, link)| greet(*id, &**link)));
                let greetings = greetings.await.into_iter().collect();
                if let Some(halt) = self.reason_to_stop(&greetings) {
                    return self.alarm.raise(halt);
                }
                let obstacle = self.apply_or_found(&greetings).await.err();
                if let Some(obstacle) =
                    obstacle.as_ref().filter(|_| obstacle != reported && !links.is_empty())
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

    /// Whether this node can take entries from a leader in `theirs` without contradicting itself.
    pub(super) fn may_follow(&self, theirs: &Cluster) -> bool {
        self.log.read(|ledger| match (&ledger.cluster, theirs.recovery) {
            (None, _) => true,
            (Some(ours), _) if ours == theirs => true,
            (Some(_), None) => false,
            // An observer outlives a recovery if it has applied nothing that the survivor lacked.
            (Some(ours), Some(recovery)) => {
                ours.id == theirs.id
                    && recovery.count.checked_sub(1) == Some(ours.recoveries())
                    && ledger.committed.max(ledger.purged) <= Some(recovery.fork)
                    && self.raft.voter_ids().all(|voter| voter != self.identity)
            }
        })
    }

    fn is_settled(&self) -> bool {
        if self.raft.is_leader() {
            let voters = self.status().voters;
            let answering = || voters.iter().filter(|voter| Member::is_answering(voter));
            let is_present = |id: &i32| answering().any(|voter| voter.identity.node == *id);
            return self.directory.listed.keys().all(is_present);
        }
        let view = self.raft.server_metrics();
        view.borrow_watched().membership_config.get_node(&self.identity) == Some(&self.address)
            && self.heard.get().is_some_and(|at| at.elapsed() < SILENCE_MAX)
    }

    fn is_majority(&self, greetings: &Greetings, cluster: &Cluster) -> bool {
        let count = clusters(greetings).filter(|(_, theirs)| *theirs == cluster).count();
        count > self.directory.listed.len() / 2
    }

    fn reason_to_stop(&self, greetings: &Greetings) -> Option<Halt> {
        let ours = self.log.cluster()?;
        let mut strangers = clusters(greetings).filter(|(_, theirs)| !self.may_follow(theirs));
        strangers.find_map(|(greeting, theirs)| {
            let is_majority = self.is_majority(greetings, theirs);
            if theirs.id != ours.id {
                let (ours, theirs) = (ours.id.clone(), theirs.id.clone());
                return is_majority.then_some(Halt::OtherCluster { ours, theirs });
            }
            let is_ahead = (theirs.recoveries(), is_majority) > (ours.recoveries(), false);
            is_ahead.then_some(Halt::LeftBehind(greeting.identity.node))
        })
    }

    /// Takes the next step towards membership, or tells what is in the way.
    async fn apply_or_found(&self, greetings: &Greetings) -> Result<(), String> {
        let is_fresh = self.log.cluster().is_none();
        if is_fresh && clusters(greetings).next().is_none() {
            return self.found(greetings).await;
        }
        let is_undisputed = |cluster| clusters(greetings).all(|(_, theirs)| theirs == cluster);
        let acceptable = clusters(greetings).filter(|(_, theirs)| match is_fresh {
            true => is_undisputed(*theirs) || self.is_majority(greetings, theirs),
            false => self.may_follow(theirs),
        });
        let leaders = acceptable.filter_map(|(greeting, cluster)| {
            let (leader, address) = greeting.leader.as_ref()?;
            Some((greeting.term, *leader, address.as_ref()?, cluster))
        });
        match leaders.max_by_key(|(term, ..)| *term) {
            Some((_, to, (door, address), cluster)) if to != self.identity => {
                let call = Box::new(Call::Join(self.identity, self.address.clone()));
                let request = Request::Call { to, cluster: cluster.clone(), call };
                let asked = ask(&*self.directory.transport.link(*door, address), &request).await;
                asked.map_err(|cause| format!("waiting for a leader of the quorum: {cause}"))
            }
            _ if self.raft.is_leader() => Ok(()),
            _ => Err(format!("waiting for a leader of the quorum: {}", describe(greetings))),
        }
    }

    async fn found(&self, greetings: &Greetings) -> Result<(), String> {
        let listed: Vec<_> = self.directory.listed.keys().copied().collect();
        let mut members = BTreeMap::from([(self.identity, self.address.clone())]);
        for (id, greeting) in greetings {
            let waiting = |cause| format!("waiting for voter {id} to found the cluster: {cause}");
            let Greeting { identity, listed: theirs, .. } =
                greeting.as_ref().map_err(|cause| waiting(cause.clone()))?;
            if *theirs != listed {
                return Err(waiting(format!("it lists the voters {theirs:?}, not {listed:?}")));
            }
            members.insert(*identity, self.directory.find(*identity));
        }
        if let Some(first) = listed.first().filter(|first| **first != self.identity.node) {
            return Err(format!("waiting for voter {first} to found the cluster"));
        }
        let cluster = Cluster::random(&mut *self.rng.borrow_mut());
        tracing::info!("founding cluster {}", cluster.id);
        self.log.enter(cluster);
        if let Err(error) = self.raft.initialize(members).await {
            self.alarm.raise(Halt::Failed(error.to_string()));
        }
        Ok(())
    }
}

async fn greet(id: i32, link: &dyn Link) -> (i32, Result<Greeting, String>) {
    let check = |greeting: Greeting| match greeting.identity.node {
        node if node == id => Ok(greeting),
        node => Err(format!("node {node} has its address; check controller.quorum.voters")),
    };
    (id, ask(link, &Request::Hello).await.and_then(check))
}

/// The voters that belong to a cluster.
fn clusters(greetings: &Greetings) -> impl Iterator<Item = (&Greeting, &Cluster)> {
    greetings.values().flatten().filter_map(|greeting| Some((greeting, greeting.cluster.as_ref()?)))
}

fn describe(greetings: &Greetings) -> String {
    let describe = |(id, greeting): (&i32, &Result<Greeting, String>)| match greeting {
        Ok(Greeting { cluster: Some(its), .. }) => format!("voter {id} is in cluster {}", its.id),
        Ok(_) => format!("voter {id} is fresh"),
        Err(cause) => format!("voter {id} is unreachable ({cause})"),
    };
    greetings.iter().map(describe).collect::<Vec<_>>().join(", ")
}
