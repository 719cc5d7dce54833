//! The leader's changes to the membership, one at a time.
//!
//! Whoever asks becomes an observer. An observer becomes a voter once it has caught up, if its id
//! is listed and no voter has that id. A voter leaves only when an operator has it forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::watch::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::timers::SILENCE_MAX;
use super::types::{Address, Membership};
use super::{ForgetError, Identity, Machine, Member, Node, NotLeader, Quorum, Status};

const MEMBERS_MAX: usize = 1024;
/// An observer that is at most this many entries behind has caught up.
const LAG_MAX: u64 = 16;
/// How soon to look again at an observer that is catching up, or after a change has failed.
const PAUSE: Duration = Duration::from_millis(50);
const HAND_OVER_TIME_MAX: Duration = Duration::from_secs(1);

type Change = ChangeMembers<Identity, Address>;

impl Member {
    pub(crate) fn is_answering(&self) -> bool {
        self.silence.is_some_and(|silence| silence < SILENCE_MAX)
    }
}

impl<M: Machine> Quorum<M> {
    /// The leader's status, between changes. In the middle of one, a new voter is listed already,
    /// though the quorum could not yet bear the loss of an old one.
    pub(crate) async fn settled_status(&self) -> Result<Status, NotLeader> {
        self.confirm().await?;
        let _changing = self.0.changing.lock().await;
        self.0.raft.is_leader().then(|| self.status()).ok_or(NotLeader)
    }

    /// On the leader, drops every member with this `node.id` that is not answering.
    pub(crate) async fn forget(&self, node: i32) -> Result<(), ForgetError> {
        self.confirm().await?;
        // A new leader has yet to hear from members that are well.
        sleep(SILENCE_MAX).await;
        let _changing = self.0.changing.lock().await;
        self.confirm().await?;

        let Status { voters, observers, .. } = self.status();
        let is_known = voters.iter().chain(&observers).any(|member| member.identity.node == node);
        let (voters, observers) = (silent(&voters, node), silent(&observers, node));
        if voters.is_empty() && observers.is_empty() {
            return Err(if is_known { ForgetError::Answering } else { ForgetError::Unknown }(node));
        }
        if !observers.is_empty() {
            self.0.change(Change::RemoveNodes(observers)).await?;
        }
        if !voters.is_empty() {
            self.0.change(Change::RemoveVoters(voters)).await?;
        }
        tracing::info!("the quorum has forgotten node {node}");
        Ok(())
    }

    /// As [`Self::pass_on`], and from now on this node stands in no election.
    pub(crate) async fn hand_over(&self) {
        self.0.is_retiring.set(true);
        self.pass_on().await;
    }

    /// If this node leads, has the most advanced other voter take over, and waits briefly for that.
    pub(crate) async fn pass_on(&self) {
        let Status { voters, .. } = self.status();
        let others = voters.iter().filter(|it| it.identity != self.0.identity && it.is_answering());
        let Some(heir) = others.max_by_key(|it| (it.matched, std::cmp::Reverse(it.silence))) else {
            return;
        };
        if self.0.raft.trigger().transfer_leader(heir.identity).await.is_ok() {
            let mut leaders = self.leader();
            let replaced = leaders.wait_for(|it| it.as_ref().is_some_and(|leader| !leader.is_self));
            let _ = timeout(HAND_OVER_TIME_MAX, replaced).await;
        }
    }
}

fn silent(members: &[Member], node: i32) -> BTreeSet<Identity> {
    let silent = members.iter().filter(|it| it.identity.node == node && !it.is_answering());
    silent.map(|member| member.identity).collect()
}

impl<M: Machine> Node<M> {
    /// Queues a node that asks to join. It asks again until it is a member at this address.
    pub(super) fn receive(&self, applicant: Identity, address: Address) -> Result<(), String> {
        if !self.raft.is_leader() {
            return Err(format!("node {} no longer leads it", self.identity.node));
        }
        let (members, mut waiting) =
            (self.directory.members.borrow(), self.applicants.borrow_mut());
        if !members.contains_key(&applicant) && members.len() + waiting.len() >= MEMBERS_MAX {
            return Err(format!(
                "it has {MEMBERS_MAX} members; have it forget those that are gone"
            ));
        }
        waiting.insert(applicant, address);
        self.applied_to_join.notify_one();
        Ok(())
    }

    pub(super) async fn keep_roster(self: Rc<Self>) {
        let mut views = self.raft.server_metrics();
        loop {
            let has_more = self.raft.is_leader() && self.tend().await;
            tokio::select! {
                biased;
                changed = views.changed() => if changed.is_err() { return },
                () = self.applied_to_join.notified() => {}
                () = sleep(PAUSE), if has_more => {}
            }
        }
    }

    /// Makes the next change that is due. Returns whether to look again soon.
    async fn tend(&self) -> bool {
        let _changing = self.changing.lock().await;
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let Status { voters, observers, committed, .. } = self.status();
        let mut candidates = observers.iter().filter(|observer| {
            let node = observer.identity.node;
            self.directory.listed.contains_key(&node)
                && voters.iter().all(|voter| voter.identity.node != node)
        });
        let has_candidates = candidates.clone().next().is_some();
        let is_ready = |it: &&Member| {
            it.is_answering() && it.matched.is_some_and(|index| index + LAG_MAX >= committed)
        };

        let change = if stored.get_joint_config().len() > 1 {
            // The last leader left a change of voters half done. This finishes it.
            Change::AddVoterIds(BTreeSet::new())
        } else if let Some(applicants) = self.take_applicants(stored.membership()) {
            let former_selves = applicants.keys().flat_map(|new| silent(&observers, new.node));
            let former_selves = former_selves.filter(|old| !applicants.contains_key(old)).collect();
            Change::Batch(vec![Change::RemoveNodes(former_selves), Change::SetNodes(applicants)])
        } else if let Some(Member { identity, .. }) = candidates.find(is_ready) {
            tracing::info!("making node {} a voter", identity.node);
            Change::AddVoterIds([*identity].into())
        } else {
            return has_candidates;
        };
        // What fails is still due at the next look, or is asked for again.
        let _ = self.change(change).await;
        true
    }

    /// The nodes that are not yet members at their address, this one among them.
    fn take_applicants(&self, members: &Membership) -> Option<BTreeMap<Identity, Address>> {
        let mut applicants = self.applicants.take();
        applicants.insert(self.identity, self.address.clone());
        applicants.retain(|applicant, address| members.get_node(applicant) != Some(address));
        (!applicants.is_empty()).then_some(applicants)
    }

    async fn change(&self, change: Change) -> Result<(), NotLeader> {
        self.raft.change_membership(change, false).await.map(drop).map_err(|_| NotLeader)
    }
}
