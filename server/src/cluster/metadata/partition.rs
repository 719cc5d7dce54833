//! Where one partition lives, and who may lead it.
//!
//! Every member of the in-sync set holds all records below the high watermark. A replica that
//! leaves the set is remembered, and the high watermark stands still, until the leader reports
//! that it goes on without that replica. It can do so only with a set of the minimum size.
//!
//! | A replica that left is | if it | and leads |
//! |---|---|---|
//! | eligible | has run on, or stopped cleanly | when the in-sync set is empty |
//! | unproven | has crashed, which looks like a snapshot that was restored | after a comparison of logs |
//! | doubtful | is known to lack records | after a comparison with every replica that may have more |

use flushline_records::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

use super::{Brokers, NodeId};
use crate::rules::Rule;

/// How many losses a partition remembers.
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
    pub(crate) unproven: Vec<NodeId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) doubtful: Vec<NodeId>,
    /// Set by the leader while the in-sync set is below its minimum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) committed: Option<Box<Committed>>,
    /// While the leader commits alone: what was committed when the last other replica left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shared: Option<Box<Committed>>,
    /// Each epoch that began after acknowledged records may have been lost, and where it began.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    losses: Vec<(LeaderEpoch, Offset)>,
    /// The same for a torn tail, which held acknowledged records only if it was in truth damage.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    torn_tails: Vec<(LeaderEpoch, Offset)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reassignment: Option<Box<Reassignment>>,
}

/// Where the committed records end, while no more can be committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Committed {
    /// Every record before this is committed.
    pub(crate) high_watermark: Offset,
    /// No record from here on is. It is higher only if an earlier leader may have known more.
    pub(crate) end: Offset,
    /// The epoch of the record before `end`, unless the log starts there.
    pub(crate) last_epoch: Option<LeaderEpoch>,
}

/// While it lasts, the partition has the replicas of both lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reassignment {
    pub(crate) original: Vec<NodeId>,
    pub(crate) target: Vec<NodeId>,
    /// Whether a replica of the target has read its whole log since the move began.
    #[serde(default)]
    pub(crate) is_verified: bool,
}

/// How far a replica that leaves the in-sync set is trusted to have what it held.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trust {
    /// It is forgotten.
    None,
    Doubtful,
    Unproven,
    Eligible,
}

impl Partition {
    pub(super) fn new(replicas: Vec<NodeId>, brokers: &Brokers) -> Self {
        let (in_sync, eligible): (Vec<_>, _) =
            replicas.iter().partition(|&&node| brokers.is_active(node));
        Self { leader: in_sync.first().copied(), replicas, in_sync, eligible, ..Self::default() }
    }

    /// The smallest in-sync set under which the high watermark moves.
    pub(crate) fn in_sync_min(&self, configured: Option<usize>) -> usize {
        Self::in_sync_min_of(self.factor(), configured)
    }

    pub(crate) fn in_sync_min_of(factor: usize, configured: Option<usize>) -> usize {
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
        let since = self.losses.iter().chain(&self.torn_tails).filter(|(after, _)| *after > epoch);
        since.fold(offset, |offset, (_, end)| offset.min(*end))
    }

    /// The replicas that have left the in-sync set, and that no record was committed without.
    pub(crate) fn departed(&self) -> impl Iterator<Item = NodeId> {
        self.eligible.iter().chain(&self.unproven).chain(&self.doubtful).copied()
    }

    /// Whether every committed record has reached `node`. It may have lost some since.
    pub(crate) fn relies_on(&self, node: NodeId) -> bool {
        self.in_sync.contains(&node) || self.departed().any(|it| it == node)
    }

    /// Whether the partition would have a leader without `node`.
    pub(crate) fn has_stand_in(&self, node: NodeId, brokers: &Brokers) -> bool {
        let may_be_elected = |&it: &NodeId| it != node && brokers.is_active(it);
        self.in_sync.iter().any(|&it| it != node)
            || brokers.level() >= 2 && self.eligible.iter().any(may_be_elected)
    }

    /// Whether `node` may join the in-sync set, once it has caught up. A failing disk would only
    /// hold up the others, unless they are too few without it.
    pub(crate) fn admits(&self, node: NodeId, brokers: &Brokers, in_sync_min: usize) -> bool {
        brokers.has_sound_disk(node) || self.in_sync.len() < in_sync_min
    }

    /// Trust only ever falls here. It is restored when the replica joins the in-sync set again.
    pub(super) fn drop_member(&mut self, node: NodeId, at_most: Trust) {
        let held = if take(&mut self.in_sync, node) | take(&mut self.eligible, node) {
            Trust::Eligible
        } else if self.unproven.contains(&node) {
            Trust::Unproven
        } else if self.doubtful.contains(&node) {
            Trust::Doubtful
        } else {
            Trust::None
        };
        if held == Trust::Eligible || at_most < held {
            take(&mut self.unproven, node);
            take(&mut self.doubtful, node);
            match at_most {
                Trust::Eligible => self.eligible.push(node),
                Trust::Unproven => self.unproven.push(node),
                Trust::Doubtful => self.doubtful.push(node),
                Trust::None => {}
            }
        }
        if self.leader == Some(node) {
            self.begin_epoch(None);
        }
    }

    /// Makes `members`, which the leader vouches for, the in-sync set.
    pub(super) fn set_in_sync(&mut self, members: &[NodeId]) {
        for node in self.in_sync.clone().into_iter().filter(|node| !members.contains(node)) {
            self.drop_member(node, Trust::Eligible);
        }
        self.in_sync = self.replicas.iter().copied().filter(|it| members.contains(it)).collect();
    }

    /// Lets the high watermark move on without the replicas that have left, if enough remain.
    pub(super) fn forget_departed(&mut self, in_sync_min: Option<usize>) {
        if self.in_sync.len() >= self.in_sync_min(in_sync_min) {
            self.retain_departed(|_| false);
        }
    }

    fn retain_departed(&mut self, keep: impl Fn(&NodeId) -> bool) {
        for set in [&mut self.eligible, &mut self.unproven, &mut self.doubtful] {
            set.retain(&keep);
        }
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

    /// Elects a replica that has every committed record. `torn_at` is the end of its log, if that
    /// rests only on logs whose tails were torn.
    pub(super) fn elect_complete(&mut self, node: NodeId, torn_at: Option<Offset>) {
        self.begin_epoch(Some(node));
        self.in_sync = vec![node];
        if let Some(end) = torn_at {
            self.torn_tails.push((self.leader_epoch, end));
            if self.torn_tails.len() > LOSSES_MAX {
                self.torn_tails.remove(0);
            }
        }
    }

    /// Elects a replica that may lack acknowledged records, and whose log ends at `end`.
    pub(super) fn elect_despite_loss(&mut self, node: NodeId, end: Offset) {
        self.begin_epoch(Some(node));
        // The others now have to match its log before they count again.
        (self.in_sync, self.committed, self.shared) = (vec![node], None, None);
        self.retain_departed(|_| false);
        self.losses.retain(|(_, earlier)| *earlier < end);
        self.losses.push((self.leader_epoch, end));
        // Merging the two oldest can only make a consumer read records again.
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
        self.reassignment = Some(Box::new(Reassignment { original, target, is_verified: false }));
    }

    /// Whether a reassignment that deletes copies waits only for the leader to read its whole log.
    /// One that adds a replica does not: copying has checked every batch.
    pub(crate) fn awaits_verification(&self) -> bool {
        self.reassignment.as_deref().is_some_and(|Reassignment { target, is_verified, .. }| {
            !is_verified
                && target.len() < self.replicas.len()
                && self.leader.is_some_and(|leader| target.contains(&leader))
                && target.iter().all(|&node| self.in_sync.contains(&node) && !self.is_adding(node))
        })
    }

    /// Draws the consequences of a change. It follows every one.
    pub(super) fn settle(&mut self, brokers: &Brokers, in_sync_min: Option<usize>) {
        if self.leader.is_none() {
            self.elect(brokers);
        }
        self.avoid_failing_disks(brokers, in_sync_min);
        if let Some(leader) = self.leader {
            self.successor = self.successor.filter(|next| self.in_sync.contains(next));
            self.finish_reassignment(leader, brokers, in_sync_min);
            if self.successor.is_none() && !brokers.is_active(leader) {
                self.successor = self.first_of(&self.in_sync, |node| brokers.is_active(node));
            }
        }
        if self.departed().next().is_some() {
            let (replicas, in_sync) = (self.replicas.clone(), self.in_sync.clone());
            self.retain_departed(|node| replicas.contains(node) && !in_sync.contains(node));
        }
        // A leader of level 1 goes on without reporting it.
        if brokers.level() < 2 {
            self.forget_departed(in_sync_min);
        }
        if self.in_sync.len() >= self.in_sync_min(in_sync_min) {
            self.committed = None;
        }
        if self.in_sync.len() > 1 {
            self.shared = None;
        }
    }

    fn elect(&mut self, brokers: &Brokers) {
        let is_active = |node| brokers.is_active(node);
        let chosen = self.first_of(&self.in_sync, is_active);
        let chosen = chosen.or_else(|| self.in_sync.first().copied());
        let eligible = if Rule::ElectComplete.holds() { &self.eligible } else { &self.replicas };
        if let Some(node) = chosen.or_else(|| self.first_of(eligible, is_active)) {
            if !self.in_sync.contains(&node) {
                self.in_sync.push(node);
            }
            self.begin_epoch(Some(node));
        }
    }

    /// Takes the lead from a stalled or full disk, and such disks out of the in-sync set as far as
    /// the minimum allows. If every disk is failing, the leader stays, to serve reads and deletes.
    fn avoid_failing_disks(&mut self, brokers: &Brokers, in_sync_min: Option<usize>) {
        let is_sound = |node| brokers.has_sound_disk(node);
        if self.in_sync.iter().all(|&node| is_sound(node)) {
            return;
        }
        if self.leader.is_some_and(|leader| !is_sound(leader))
            && let Some(next) = self.first_of(&self.in_sync, |it| brokers.may_lead(it))
        {
            self.begin_epoch(Some(next));
        }
        for node in self.in_sync.clone() {
            if !is_sound(node)
                && Some(node) != self.leader
                && self.in_sync.len() > self.in_sync_min(in_sync_min)
            {
                self.drop_member(node, Trust::Eligible);
            }
        }
    }

    fn finish_reassignment(&mut self, leader: NodeId, brokers: &Brokers, minimum: Option<usize>) {
        let Some(Reassignment { target, .. }) = self.reassignment.as_deref() else { return };
        let ready = target.iter().filter(|node| self.in_sync.contains(node)).count();
        let is_missing = |node: &NodeId| self.is_adding(*node) && !self.in_sync.contains(node);
        let after = Self { replicas: target.clone(), ..Self::default() };
        // It never takes a partition below its minimum, unless that is there already.
        let needed = after.in_sync_min(minimum).min(self.in_sync.len());
        if ready < needed || target.iter().any(is_missing) {
            return;
        }
        let deletes_a_copy = target.len() < self.replicas.len();
        if brokers.level() >= 2
            && Rule::TargetInSync.holds()
            && deletes_a_copy
            && (ready < target.len() || self.awaits_verification())
        {
            return;
        }
        if target.contains(&leader) {
            self.in_sync.retain(|node| after.replicas.contains(node));
            self.successor = self.successor.filter(|next| after.replicas.contains(next));
            (self.replicas, self.reassignment) = (after.replicas, None);
        } else {
            // A failing disk would hand the lead straight back to a sound one.
            let is_stuck = !brokers.has_sound_disk(leader);
            let fits = |node| target.contains(&node) && (is_stuck || brokers.has_sound_disk(node));
            self.successor = self.first_of(&self.in_sync, fits);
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
