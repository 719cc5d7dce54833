//! The leader's changes to the voters and observers (KIP-853), one change at a time.
//!
//! A node that asks to join becomes an observer. An observer becomes a voter once it has caught up,
//! if its node id is in `controller.quorum.voters` and no voter has that id. A voter is removed
//! only at an operator's request.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::watch::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::error::{NotLeader, RemoveNodeError};
use super::identity::Identity;
use super::node::Node;
use super::raft::Membership;
use super::role_watch::RoleWatch;
use super::state_machine::StateMachine;
use super::status::{Member, SILENCE_MAX, Status};
use super::stored::Address;

const MEMBERS_MAX: usize = 1024;
/// An observer that is at most this many entries behind has caught up.
const LAG_MAX: u64 = 16;
/// How soon to look again at an observer that is catching up, or after a change has failed.
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const TRANSFER_TIME_MAX: Duration = Duration::from_secs(1);

type Change = ChangeMembers<Identity, Address>;

impl<M: StateMachine> Node<M> {
    pub(super) async fn remove_node(&self, node: i32) -> Result<(), RemoveNodeError> {
        self.confirm_leadership().await?;
        // A new leader has heard from no member yet. Wait, or healthy members would look silent.
        sleep(SILENCE_MAX).await;
        let _guard = self.membership_lock.lock().await;
        self.confirm_leadership().await?;

        let Status { voters, observers, .. } = self.status();
        let is_known = voters.iter().chain(&observers).any(|member| member.identity.node == node);
        let (voters, observers) = (silent_members(&voters, node), silent_members(&observers, node));
        if voters.is_empty() && observers.is_empty() {
            return Err(if is_known {
                RemoveNodeError::Answering(node)
            } else {
                RemoveNodeError::Unknown(node)
            });
        }
        if !observers.is_empty() {
            self.change(Change::RemoveNodes(observers)).await?;
        }
        if !voters.is_empty() {
            self.change(Change::RemoveVoters(voters)).await?;
        }
        tracing::info!("the quorum has forgotten node {node}");
        Ok(())
    }

    pub(super) async fn transfer_leadership(&self) {
        let Status { voters, .. } = self.status();
        let others = voters.iter().filter(|it| it.identity != self.identity && it.is_answering());
        let Some(successor) = others.max_by_key(|it| (it.matched, std::cmp::Reverse(it.silence)))
        else {
            return;
        };
        if self.raft.trigger().transfer_leader(successor.identity).await.is_ok() {
            let mut leaders = self.leader.subscribe();
            let replaced = leaders.wait_for(|it| it.as_ref().is_some_and(|leader| !leader.is_self));
            let _ = timeout(TRANSFER_TIME_MAX, replaced).await;
        }
    }

    /// Queues a request to join. The node repeats it until it is a member at this address.
    pub(super) fn queue_join_request(
        &self,
        member: Identity,
        address: Address,
    ) -> Result<(), String> {
        if !self.raft.is_leader() {
            return Err(format!("node {} no longer leads it", self.identity.node));
        }
        let (members, mut waiting) =
            (self.addresses.members.borrow(), self.join_requests.borrow_mut());
        if !members.contains_key(&member) && members.len() + waiting.len() >= MEMBERS_MAX {
            return Err(format!(
                "it has {MEMBERS_MAX} members; have it forget those that are gone"
            ));
        }
        waiting.insert(member, address);
        self.join_requested.notify_one();
        Ok(())
    }

    pub(super) async fn maintain_membership(self: Rc<Self>) {
        let mut roles = RoleWatch::new(self.raft.server_metrics());
        loop {
            roles.latest();
            let has_more = self.raft.is_leader() && self.make_next_change().await;
            tokio::select! {
                biased;
                changed = roles.changed() => if changed.is_err() { return },
                () = self.join_requested.notified() => {}
                () = sleep(RETRY_PAUSE), if has_more => {}
            }
        }
    }

    /// Makes the next change that is due. Returns whether to look again soon.
    async fn make_next_change(&self) -> bool {
        let _guard = self.membership_lock.lock().await;
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let Status { voters, observers, committed, .. } = self.status();
        let mut candidates = observers.iter().filter(|observer| {
            let node = observer.identity.node;
            self.addresses.listed.contains_key(&node)
                && voters.iter().all(|voter| voter.identity.node != node)
        });
        let has_candidates = candidates.clone().next().is_some();
        let is_ready = |it: &&Member| {
            it.is_answering() && it.matched.is_some_and(|index| index + LAG_MAX >= committed)
        };

        let change = if stored.get_joint_config().len() > 1 {
            // The previous leader left joint consensus unfinished. An empty change completes it.
            Change::AddVoterIds(BTreeSet::new())
        } else if let Some(join_requests) = self.take_join_requests(stored.membership()) {
            let stale_identities =
                join_requests.keys().flat_map(|new| silent_members(&observers, new.node));
            let stale_identities =
                stale_identities.filter(|old| !join_requests.contains_key(old)).collect();
            Change::Batch(vec![
                Change::RemoveNodes(stale_identities),
                Change::SetNodes(join_requests),
            ])
        } else if let Some(Member { identity, .. }) = candidates.find(is_ready) {
            tracing::info!("making node {} a voter", identity.node);
            Change::AddVoterIds([*identity].into())
        } else {
            return has_candidates;
        };
        // A change that fails is still due at the next look, or its node asks again.
        let _ = self.change(change).await;
        true
    }

    /// The nodes, this one included, that the membership lacks or lists at another address.
    fn take_join_requests(&self, members: &Membership) -> Option<BTreeMap<Identity, Address>> {
        let mut join_requests = self.join_requests.take();
        join_requests.insert(self.identity, self.address.clone());
        join_requests.retain(|member, address| members.get_node(member) != Some(address));
        (!join_requests.is_empty()).then_some(join_requests)
    }

    async fn change(&self, change: Change) -> Result<(), NotLeader> {
        self.raft.change_membership(change, false).await.map(drop).map_err(|_| NotLeader)
    }
}

/// The members with this node id that are not answering.
fn silent_members(members: &[Member], node: i32) -> BTreeSet<Identity> {
    let silent = members.iter().filter(|it| it.identity.node == node && !it.is_answering());
    silent.map(|member| member.identity).collect()
}
