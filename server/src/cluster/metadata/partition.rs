//! One partition's replicas, leader and in-sync replicas (ISR), and the rules for electing a
//! leader.
//!
//! Every member of the ISR holds all records below the high watermark. A replica that leaves the
//! ISR is remembered as departed, and the high watermark stands still until the leader reports that
//! it goes on without that replica. The leader can do so only with an ISR of the minimum size. So a
//! departed replica has been sent every committed record. This extends KIP-966's eligible leader
//! replicas (ELR):
//!
//! | A departed replica is in | if it | and may lead |
//! |---|---|---|
//! | `elr` | has kept running, or stopped cleanly | when the ISR is empty |
//! | `crashed_elr` | has crashed, which looks the same as a disk restored from a snapshot | after a comparison of logs |
//! | `last_known_elr` | is known to lack records | after a comparison with every replica that may have more |

use flushline_records::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

use super::brokers::Brokers;
use super::ids::NodeId;
use crate::rules::Rule;

/// The limit on `losses`, and on `torn_tails`.
const LOSSES_MAX: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Partition {
    /// The first is the preferred leader.
    pub(crate) replicas: Vec<NodeId>,
    pub(crate) in_sync: Vec<NodeId>,
    pub(crate) leader: Option<NodeId>,
    pub(crate) leader_epoch: LeaderEpoch,
    /// KRaft's partition epoch. It rises with every change, so that a leader's request never
    /// applies to a state that the leader has not seen.
    pub(crate) version: u32,
    /// Set during a handover: the leader takes no writes, and gives way to this replica once it has
    /// caught up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) successor: Option<NodeId>,
    #[serde(rename = "eligible", skip_serializing_if = "Vec::is_empty")]
    pub(crate) elr: Vec<NodeId>,
    #[serde(rename = "unproven", skip_serializing_if = "Vec::is_empty")]
    pub(crate) crashed_elr: Vec<NodeId>,
    #[serde(rename = "doubtful", skip_serializing_if = "Vec::is_empty")]
    pub(crate) last_known_elr: Vec<NodeId>,
    /// Whether a replica in `crashed_elr` may have lost its flush window.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_lack_window: bool,
    /// Reported by the leader while the ISR is below its minimum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) committed: Option<Box<Committed>>,
    /// While the leader commits alone: what was committed when the last other replica left the ISR.
    #[serde(rename = "shared", skip_serializing_if = "Option::is_none")]
    pub(crate) last_replicated: Option<Box<Committed>>,
    /// Each leader epoch whose election may have lost acknowledged records, and its start offset.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    losses: Vec<(LeaderEpoch, Offset)>,
    /// As `losses`, for elections among logs with torn tails. Such a tail held acknowledged records
    /// only if it was really damage.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    torn_tails: Vec<(LeaderEpoch, Offset)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reassignment: Option<Box<Reassignment>>,
}

/// Where the committed records end, while the high watermark stands still.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Committed {
    /// Every record before this is committed.
    pub(crate) high_watermark: Offset,
    /// No record from here on is committed. It exceeds `high_watermark` only if an earlier leader
    /// may have committed more than this one knows.
    pub(crate) end: Offset,
    /// The epoch of the record before `end`, unless the log starts there.
    pub(crate) last_epoch: Option<LeaderEpoch>,
}

/// During a reassignment, the partition has the replicas of both lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reassignment {
    pub(crate) original: Vec<NodeId>,
    pub(crate) target: Vec<NodeId>,
    /// Whether a leader in `target` has read and checked its whole log since the reassignment
    /// began.
    #[serde(default)]
    pub(crate) is_verified: bool,
}

/// Which list a replica enters when it leaves the ISR, from least to most trusted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Eligibility {
    /// No list: the replica is not relied on.
    None,
    LastKnown,
    Crashed,
    Eligible,
}

impl Partition {
    pub(super) fn new(replicas: Vec<NodeId>, brokers: &Brokers) -> Self {
        let (in_sync, elr): (Vec<_>, _) =
            replicas.iter().partition(|&&node| brokers.is_active(node));
        Self { leader: in_sync.first().copied(), replicas, in_sync, elr, ..Self::default() }
    }

    /// The effective `min.insync.replicas`: the smallest ISR with which the high watermark moves.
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

    /// Whether a reassignment is adding a replica on `node`.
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

    /// Moves an offset that was valid in `epoch` back to the start of any later loss.
    pub(crate) fn clamp(&self, offset: Offset, epoch: LeaderEpoch) -> Offset {
        let since = self.losses.iter().chain(&self.torn_tails).filter(|(after, _)| *after > epoch);
        since.fold(offset, |offset, (_, end)| offset.min(*end))
    }

    /// The replicas that have left the ISR, and without which nothing has been committed since.
    pub(crate) fn departed(&self) -> impl Iterator<Item = NodeId> {
        self.elr.iter().chain(&self.crashed_elr).chain(&self.last_known_elr).copied()
    }

    /// Whether every committed record has reached `node`. The node may have lost some since.
    pub(crate) fn relies_on(&self, node: NodeId) -> bool {
        self.in_sync.contains(&node) || self.departed().any(|it| it == node)
    }

    /// Whether the partition would have a leader without `node`.
    pub(crate) fn has_stand_in(&self, node: NodeId, brokers: &Brokers) -> bool {
        let may_be_elected = |&it: &NodeId| it != node && brokers.is_active(it);
        self.in_sync.iter().any(|&it| it != node)
            || brokers.level() >= 2 && self.elr.iter().any(may_be_elected)
    }

    /// Whether `node` may join the ISR once it has caught up. A failing disk would only delay the
    /// others, so it joins only if the ISR is below its minimum.
    pub(crate) fn admits(&self, node: NodeId, brokers: &Brokers, in_sync_min: usize) -> bool {
        brokers.has_healthy_disk(node) || self.in_sync.len() < in_sync_min
    }

    /// Takes `node` out of the ISR, and lowers its eligibility to `at_most`. Eligibility never
    /// rises here: only joining the ISR again restores it.
    pub(super) fn demote(&mut self, node: NodeId, at_most: Eligibility) {
        let held = if remove(&mut self.in_sync, node) | remove(&mut self.elr, node) {
            Eligibility::Eligible
        } else if self.crashed_elr.contains(&node) {
            Eligibility::Crashed
        } else if self.last_known_elr.contains(&node) {
            Eligibility::LastKnown
        } else {
            Eligibility::None
        };
        if held == Eligibility::Eligible || at_most < held {
            remove(&mut self.crashed_elr, node);
            remove(&mut self.last_known_elr, node);
            match at_most {
                Eligibility::Eligible => self.elr.push(node),
                Eligibility::Crashed => self.crashed_elr.push(node),
                Eligibility::LastKnown => self.last_known_elr.push(node),
                Eligibility::None => {}
            }
        }
        if self.leader == Some(node) {
            self.begin_epoch(None);
        }
    }

    /// Makes `members` the ISR. The leader has checked that they are caught up.
    pub(super) fn set_in_sync(&mut self, members: &[NodeId]) {
        for node in self.in_sync.clone().into_iter().filter(|node| !members.contains(node)) {
            self.demote(node, Eligibility::Eligible);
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
        for set in [&mut self.elr, &mut self.crashed_elr, &mut self.last_known_elr] {
            set.retain(&keep);
        }
    }

    pub(super) fn begin_epoch(&mut self, leader: Option<NodeId>) {
        (self.leader, self.successor) = (leader, None);
        self.leader_epoch = LeaderEpoch::new(self.leader_epoch.get().saturating_add(1));
    }

    /// Starts a new leader epoch if a replica was removed. That replica discards its log, so the
    /// leader must not trust its reported progress if it is added again.
    pub(super) fn bump_epoch_after_removal(&mut self, before: &Self) {
        let has_lost_one = before.replicas.iter().any(|node| !self.replicas.contains(node));
        if has_lost_one && self.leader.is_some() && self.leader_epoch == before.leader_epoch {
            let successor = self.successor;
            self.begin_epoch(self.leader);
            self.successor = successor;
        }
    }

    /// Elects a replica that has every committed record. `torn_at` is the end of its log, if
    /// completeness is known only from logs with torn tails.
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
        // The other replicas must match the new leader's log before they count again.
        (self.in_sync, self.committed, self.last_replicated) = (vec![node], None, None);
        self.retain_departed(|_| false);
        self.losses.retain(|(_, earlier)| *earlier < end);
        self.losses.push((self.leader_epoch, end));
        // Merging the two oldest losses can only make a consumer read records again.
        if self.losses.len() > LOSSES_MAX {
            self.losses[0].1 = self.losses.remove(0).1;
        }
    }

    /// `None` cancels the reassignment, by making the original replicas the target.
    pub(super) fn reassign(&mut self, target: Option<Vec<NodeId>>) {
        let original = self.reassignment.take().map_or(self.replicas.clone(), |it| it.original);
        let target = target.unwrap_or_else(|| original.clone());
        // A replica that holds the records stays until the target replicas hold them too.
        let stays = |node: &NodeId| original.contains(node) || self.relies_on(*node);
        let leaving = self.replicas.iter().copied().filter(|it| !target.contains(it) && stays(it));
        self.replicas = target.iter().copied().chain(leaving).collect();
        self.reassignment = Some(Box::new(Reassignment { original, target, is_verified: false }));
    }

    /// Whether a reassignment that removes replicas waits only for the leader to check its whole
    /// log. One that also adds a replica does not wait, because copying has checked every batch.
    pub(crate) fn awaits_verification(&self) -> bool {
        self.reassignment.as_deref().is_some_and(|Reassignment { target, is_verified, .. }| {
            !is_verified
                && target.len() < self.replicas.len()
                && self.leader.is_some_and(|leader| target.contains(&leader))
                && target.iter().all(|&node| self.in_sync.contains(&node) && !self.is_adding(node))
        })
    }

    /// What must hold after every change from the state `before`.
    pub(super) fn debug_assert_invariants(&self, before: &Self) {
        debug_assert!(self.leader.is_none_or(|leader| self.in_sync.contains(&leader)));
        debug_assert!(self.in_sync.iter().all(|node| self.replicas.contains(node)));
        debug_assert!(self.departed().all(|node| !self.in_sync.contains(&node)));
        debug_assert!(self.leader_epoch >= before.leader_epoch);
    }

    /// Runs after every change: elects a leader, moves off failing disks, completes a reassignment,
    /// and drops the state that no longer applies.
    pub(super) fn reconcile(&mut self, brokers: &Brokers, in_sync_min: Option<usize>) {
        if self.leader.is_none() {
            self.elect(brokers);
        }
        self.move_off_failing_disks(brokers, in_sync_min);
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
        // At feature level 1, a leader goes on without departed replicas and does not report it.
        if brokers.level() < 2 {
            self.forget_departed(in_sync_min);
        }
        if self.in_sync.len() >= self.in_sync_min(in_sync_min) {
            self.committed = None;
        }
        self.may_lack_window &= !self.crashed_elr.is_empty();
        if self.in_sync.len() > 1 {
            self.last_replicated = None;
        }
    }

    fn elect(&mut self, brokers: &Brokers) {
        let is_active = |node| brokers.is_active(node);
        let chosen = self.first_of(&self.in_sync, is_active);
        let chosen = chosen.or_else(|| self.in_sync.first().copied());
        let electable = if Rule::ElectComplete.holds() { &self.elr } else { &self.replicas };
        if let Some(node) = chosen.or_else(|| self.first_of(electable, is_active)) {
            if !self.in_sync.contains(&node) {
                self.in_sync.push(node);
            }
            self.begin_epoch(Some(node));
        }
    }

    /// Moves leadership off a stalled or full disk, and takes such disks out of the ISR as far as
    /// its minimum allows. If every disk is failing, the leader stays, to serve reads and
    /// deletions.
    fn move_off_failing_disks(&mut self, brokers: &Brokers, in_sync_min: Option<usize>) {
        let is_healthy = |node| brokers.has_healthy_disk(node);
        if self.in_sync.iter().all(|&node| is_healthy(node)) {
            return;
        }
        if self.leader.is_some_and(|leader| !is_healthy(leader))
            && let Some(next) = self.first_of(&self.in_sync, |it| brokers.may_lead(it))
        {
            self.begin_epoch(Some(next));
        }
        for node in self.in_sync.clone() {
            if !is_healthy(node)
                && Some(node) != self.leader
                && self.in_sync.len() > self.in_sync_min(in_sync_min)
            {
                self.demote(node, Eligibility::Eligible);
            }
        }
    }

    fn finish_reassignment(&mut self, leader: NodeId, brokers: &Brokers, minimum: Option<usize>) {
        let Some(Reassignment { target, .. }) = self.reassignment.as_deref() else { return };
        let ready = target.iter().filter(|node| self.in_sync.contains(node)).count();
        let is_missing = |node: &NodeId| self.is_adding(*node) && !self.in_sync.contains(node);
        let after = Self { replicas: target.clone(), ..Self::default() };
        // Completion never takes the ISR below its minimum, unless it is below already.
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
            // A successor with a failing disk would hand leadership straight back to a healthy one.
            let is_stuck = !brokers.has_healthy_disk(leader);
            let fits =
                |node| target.contains(&node) && (is_stuck || brokers.has_healthy_disk(node));
            self.successor = self.first_of(&self.in_sync, fits);
        }
    }

    /// The first replica, in order of preference, that is in `among` and fits.
    fn first_of(&self, among: &[NodeId], fits: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        self.replicas.iter().copied().find(|&node| among.contains(&node) && fits(node))
    }
}

/// Returns whether `node` was in `set`.
fn remove(set: &mut Vec<NodeId>, node: NodeId) -> bool {
    let Some(at) = set.iter().position(|&member| member == node) else { return false };
    set.remove(at);
    true
}
