//! Where one partition lives, and who may lead it.
//!
//! Every member of the in-sync set holds all records below the high watermark. That watermark
//! stands still while the set is below its minimum, so a replica that leaves then is remembered:
//! as eligible if it still has all that it held, and as doubtful if a crash may have taken a flush
//! window from it. A leader comes from the in-sync set, else from the eligible; failing both, the
//! controller compares the logs.

use flushline_engine::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

use super::{Brokers, NodeId};

/// Older losses are merged, which can only make a consumer read records again.
const LOSSES_MAX: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Partition {
    /// The first is the preferred leader.
    pub(crate) replicas: Vec<NodeId>,
    pub(crate) in_sync: Vec<NodeId>,
    pub(crate) leader: Option<NodeId>,
    pub(crate) leader_epoch: LeaderEpoch,
    /// Rises with every change, so that no leader's proposal applies to a state it has not seen.
    pub(crate) version: u32,
    /// The leader takes no writes, and gives way to this replica once that has all its records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) successor: Option<NodeId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) eligible: Vec<NodeId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) doubtful: Vec<NodeId>,
    /// Each epoch that began after acknowledged records may have been lost, and where it began.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    losses: Vec<(LeaderEpoch, Offset)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reassignment: Option<Box<Reassignment>>,
}

/// While it lasts, the partition has the replicas of both lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reassignment {
    pub(crate) original: Vec<NodeId>,
    pub(crate) target: Vec<NodeId>,
}

/// What a replica that leaves the in-sync set still has of the records that it held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeps {
    All,
    AllButAWindow,
    Nothing,
}

impl Partition {
    pub(super) fn new(replicas: Vec<NodeId>, brokers: &Brokers) -> Self {
        let (in_sync, eligible): (Vec<_>, _) =
            replicas.iter().partition(|&&node| brokers.is_active(node));
        Self { leader: in_sync.first().copied(), replicas, in_sync, eligible, ..Self::default() }
    }

    /// The smallest in-sync set under which the high watermark moves.
    pub(crate) fn in_sync_min(&self, configured: Option<usize>) -> usize {
        let factor = self.factor();
        configured.unwrap_or(if factor >= 3 { 2 } else { 1 }).min(factor)
    }

    pub(crate) fn factor(&self) -> usize {
        let moving = self.reassignment.as_ref();
        moving.map_or(self.replicas.len(), |it| it.original.len().min(it.target.len()))
    }

    pub(crate) fn is_under_replicated(&self) -> bool {
        self.in_sync.len() < self.factor()
    }

    /// Whether a reassignment is giving `node` its replica.
    pub(crate) fn is_adding(&self, node: NodeId) -> bool {
        let moving = self.reassignment.as_ref();
        moving.is_some_and(|it| it.target.contains(&node) && !it.original.contains(&node))
    }

    /// The preferred leader, if it does not lead.
    pub(crate) fn displaced(&self) -> Option<NodeId> {
        self.replicas.first().copied().filter(|&first| Some(first) != self.leader)
    }

    pub(crate) fn last_loss(&self) -> Option<LeaderEpoch> {
        self.losses.last().map(|(epoch, _)| *epoch)
    }

    /// An offset from `epoch`, moved back if the records before it have been lost since.
    pub(crate) fn clamp(&self, offset: Offset, epoch: LeaderEpoch) -> Offset {
        let since = self.losses.iter().filter(|(after, _)| *after > epoch);
        since.fold(offset, |offset, (_, end)| offset.min(*end))
    }

    /// Whether only a comparison of logs can give it a leader, and all its last members are back.
    pub(crate) fn awaits_comparison(&self, brokers: &Brokers) -> bool {
        self.leader.is_none()
            && self.eligible.is_empty()
            && !self.doubtful.is_empty()
            && self.doubtful.iter().all(|&node| brokers.is_active(node))
    }

    /// Whether `node` is known, or was until it crashed, to hold every committed record.
    pub(crate) fn relies_on(&self, node: NodeId) -> bool {
        [&self.in_sync, &self.eligible, &self.doubtful].iter().any(|set| set.contains(&node))
    }

    pub(super) fn drop_member(&mut self, node: NodeId, keeps: Keeps) {
        let was_complete = take(&mut self.in_sync, node) | take(&mut self.eligible, node);
        match keeps {
            Keeps::All if was_complete => self.eligible.push(node),
            Keeps::AllButAWindow if was_complete => self.doubtful.push(node),
            Keeps::Nothing => drop(take(&mut self.doubtful, node)),
            _ => {}
        }
        if self.leader == Some(node) {
            self.begin_epoch(None);
        }
    }

    /// Makes `members`, which the leader vouches for, the in-sync set.
    pub(super) fn set_in_sync(&mut self, members: &[NodeId]) {
        for node in self.in_sync.clone().into_iter().filter(|node| !members.contains(node)) {
            self.drop_member(node, Keeps::All);
        }
        self.in_sync = self.replicas.iter().copied().filter(|it| members.contains(it)).collect();
    }

    pub(super) fn begin_epoch(&mut self, leader: Option<NodeId>) {
        (self.leader, self.successor) = (leader, None);
        self.leader_epoch = LeaderEpoch::new(self.leader_epoch.get().saturating_add(1));
    }

    /// A replica that was removed discards its log. A new epoch voids what it has reported, which
    /// the leader would otherwise go by if it were added again.
    pub(super) fn void_removed(&mut self, before: &Self) {
        let has_lost_one = before.replicas.iter().any(|node| !self.replicas.contains(node));
        if has_lost_one && self.leader.is_some() && self.leader_epoch == before.leader_epoch {
            let successor = self.successor;
            self.begin_epoch(self.leader);
            self.successor = successor;
        }
    }

    /// Elects a replica that may lack acknowledged records, and whose log ends at `end`.
    pub(super) fn elect_despite_loss(&mut self, node: NodeId, end: Offset) {
        self.begin_epoch(Some(node));
        // The others now have to match its log before they count again.
        (self.in_sync, self.eligible, self.doubtful) = (vec![node], Vec::new(), Vec::new());
        self.losses.retain(|(_, earlier)| *earlier < end);
        self.losses.push((self.leader_epoch, end));
        if self.losses.len() > LOSSES_MAX {
            self.losses[0].1 = self.losses.remove(0).1;
        }
    }

    /// `None` goes back to the replicas from before the reassignment.
    pub(super) fn reassign(&mut self, target: Option<Vec<NodeId>>) {
        let original = self.reassignment.take().map_or(self.replicas.clone(), |it| it.original);
        let target = target.unwrap_or_else(|| original.clone());
        // A replica that holds the records stays until others do.
        let stays = |node: &NodeId| original.contains(node) || self.relies_on(*node);
        let leaving = self.replicas.iter().copied().filter(|it| !target.contains(it) && stays(it));
        self.replicas = target.iter().copied().chain(leaving).collect();
        self.reassignment = Some(Box::new(Reassignment { original, target }));
    }

    /// Draws the consequences of a change. It follows every one.
    pub(super) fn settle(&mut self, brokers: &Brokers, in_sync_min: Option<usize>) {
        if self.leader.is_none() {
            self.elect(brokers);
        }
        if let Some(leader) = self.leader {
            self.successor = self.successor.filter(|next| self.in_sync.contains(next));
            self.finish_reassignment(leader, in_sync_min);
            if self.successor.is_none() && !brokers.is_active(leader) {
                self.successor = self.first_of(&self.in_sync, |node| brokers.is_active(node));
            }
        }
        let may_commit = self.in_sync.len() >= self.in_sync_min(in_sync_min);
        let is_out = |node: &NodeId| self.replicas.contains(node) && !self.in_sync.contains(node);
        self.eligible.retain(|node| !may_commit && is_out(node));
        self.doubtful.retain(|node| !may_commit && is_out(node));
    }

    fn elect(&mut self, brokers: &Brokers) {
        let is_active = |node| brokers.is_active(node);
        let chosen = self.first_of(&self.in_sync, is_active);
        let chosen = chosen.or_else(|| self.in_sync.first().copied());
        if let Some(node) = chosen.or_else(|| self.first_of(&self.eligible, is_active)) {
            if !self.in_sync.contains(&node) {
                self.in_sync.push(node);
            }
            self.begin_epoch(Some(node));
        }
    }

    fn finish_reassignment(&mut self, leader: NodeId, in_sync_min: Option<usize>) {
        let Some(Reassignment { target, .. }) = self.reassignment.as_deref() else { return };
        let ready = target.iter().filter(|node| self.in_sync.contains(node)).count();
        let is_missing = |node: &NodeId| self.is_adding(*node) && !self.in_sync.contains(node);
        let after = Self { replicas: target.clone(), ..Self::default() };
        // It never takes a partition below its minimum, unless that is there already.
        let needed = after.in_sync_min(in_sync_min).min(self.in_sync.len());
        if ready < needed || target.iter().any(is_missing) {
            return;
        }
        if target.contains(&leader) {
            self.in_sync.retain(|node| after.replicas.contains(node));
            self.successor = self.successor.filter(|next| after.replicas.contains(next));
            (self.replicas, self.reassignment) = (after.replicas, None);
        } else {
            self.successor = self.first_of(&self.in_sync, |node| target.contains(&node));
        }
    }

    /// The most preferred of `among` that fits.
    fn first_of(&self, among: &[NodeId], fits: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        self.replicas.iter().copied().find(|&node| among.contains(&node) && fits(node))
    }
}

fn take(set: &mut Vec<NodeId>, node: NodeId) -> bool {
    set.iter().position(|&member| member == node).map(|at| set.remove(at)).is_some()
}
