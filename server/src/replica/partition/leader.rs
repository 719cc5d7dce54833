//! What a replica does while it leads: takes appends, moves the high watermark and completes the
//! appends that wait for it.
//!
//! The high watermark moves only up, and only to an offset that the leader and every follower that
//! counts towards the ISR hold.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::consumer_watch::{ConsumerWatch, ConsumerWatches};
use super::fetch_session::{FetchSession, Urgency};
use super::flush_window::{Released, SyncDue};
use super::followers::{FollowerOffsets, Followers, IsrContext, NextFetch};
use super::{Acks, Complete, Replica, Role, Waiter};
use crate::api_error::ApiError;
use crate::cluster::metadata::{InSyncChange, NodeId, Partition};

pub(super) struct Leader {
    followers: Followers,
    /// Any record below this offset may have been committed in an earlier epoch.
    inherited_end: Offset,
    log_end: Offset,
    /// The `acks=all` appends that this replica holds, and that wait for the high watermark.
    unreplicated: VecDeque<Released<Waiter>>,
    consumers: ConsumerWatches,
    /// About how many bytes this leader has appended above the high watermark.
    uncommitted_bytes: usize,
}

impl Leader {
    pub(super) fn durable_on_followers(&self) -> Offset {
        self.followers.min_durable()
    }

    /// Wakes the consumers, and returns the appends that waited for the high watermark.
    pub(super) fn resign(mut self) -> impl Iterator<Item = Waiter> {
        self.consumers.wake_all();
        self.unreplicated.into_iter().map(|released| released.waiter)
    }

    /// No record from this offset on is committed, in this epoch or an earlier one.
    fn committed_bound(&self, high_watermark: Offset) -> Offset {
        high_watermark.max(self.inherited_end)
    }
}

/// What an append needs next.
pub(crate) struct AppendProgress {
    pub(crate) sync_due: SyncDue,
    /// Whether the replica will hold the append only after a sync.
    pub(crate) waits_for_sync: bool,
}

/// What a leader asks the controller to record about the end of the committed records.
pub(crate) struct CommittedBound {
    /// The version of the partition's metadata for which this is true.
    pub(crate) version: u32,
    /// No record from this offset on is committed.
    pub(crate) end: Offset,
}

/// Taking the role, and checking it.
impl Replica {
    pub(crate) fn is_leader(&self) -> bool {
        self.leader().is_some()
    }

    /// Follow it with [`Self::update_state`].
    pub(crate) fn become_leader(
        &mut self,
        id: PartitionId,
        state: Arc<Partition>,
        log_end: Offset,
    ) {
        debug_assert!(self.is_idle(), "a replica must resign before it takes another role");
        debug_assert_eq!(self.epoch, state.leader_epoch);
        self.watermark_epoch = self.epoch;
        self.role = Role::Leader(Box::new(Leader {
            followers: Followers::new(id, state),
            inherited_end: log_end,
            log_end,
            unreplicated: VecDeque::new(),
            consumers: ConsumerWatches::default(),
            uncommitted_bytes: 0,
        }));
    }

    /// Whether it leads in the epoch just before `epoch`, so that nobody can have led in between.
    pub(crate) fn leads_in_epoch_before(&self, epoch: LeaderEpoch) -> bool {
        self.is_leader() && self.epoch.get().checked_add(1) == Some(epoch.get())
    }

    /// Goes on leading in the next epoch. Waiting appends stay, until the followers fetch in it.
    pub(crate) fn continue_as_leader(&mut self, state: Arc<Partition>, now: Duration) {
        debug_assert!(self.leads_in_epoch_before(state.leader_epoch));
        let Role::Leader(leader) = &mut self.role else { return };
        self.epoch = state.leader_epoch;
        leader.inherited_end = leader.committed_bound(self.high_watermark);
        leader.followers.reset(state, now);
        leader.consumers.wake_all();
    }

    /// Takes the partition's new metadata, within one epoch.
    pub(crate) fn update_state(
        &mut self,
        state: Arc<Partition>,
        min_isr: usize,
        now: Duration,
        complete: Complete,
    ) {
        let Some(leader) = self.leader_mut() else { return };
        leader.followers.update_state(state, min_isr, now);
        if !leader.followers.has_min_isr() {
            for Released { waiter, .. } in leader.unreplicated.drain(..) {
                complete(&waiter, Err(ApiError::TooFewReplicasAfterAppend));
            }
        }
        self.advance_watermark(complete);
    }

    /// Fails unless it leads, and does so in the epoch that the caller expects (KIP-320).
    pub(crate) fn check_leader(&self, expected: Option<LeaderEpoch>) -> Result<(), ApiError> {
        match expected.map_or(Ordering::Equal, |expected| expected.cmp(&self.epoch)) {
            Ordering::Less => Err(ApiError::FencedEpoch),
            Ordering::Equal if self.is_leader() => Ok(()),
            Ordering::Equal => Err(ApiError::NotLeader),
            Ordering::Greater => Err(ApiError::UnknownEpoch),
        }
    }

    pub(crate) fn check_writable(&self, acks: Acks) -> Result<(), ApiError> {
        let Some(leader) = self.leader() else { return Err(ApiError::NotLeader) };
        if leader.followers.is_handing_over() {
            Err(ApiError::NotLeader)
        } else if acks != Acks::Leader && !leader.followers.has_min_isr() {
            Err(ApiError::TooFewReplicas)
        } else {
            Ok(())
        }
    }

    /// Whether it leads, with a high watermark that is no lower than any earlier leader's
    /// (KIP-207).
    pub(crate) fn is_watermark_current(&self) -> bool {
        self.leader().is_some_and(|leader| self.high_watermark >= leader.inherited_end)
    }
}

/// Serving producers and consumers.
impl Replica {
    /// Has the partition's changes reported to a consumer's session, until that is woken.
    pub(crate) fn add_consumer(&mut self, watch: &Arc<ConsumerWatch>, awaits_marker: bool) {
        if let Some(leader) = self.leader_mut() {
            leader.consumers.add(watch, awaits_marker);
        }
    }

    /// Takes an append that has added `new_bytes` to the log: zero for a duplicate.
    pub(crate) fn on_leader_append(
        &mut self,
        waiter: Waiter,
        new_bytes: usize,
        now: Duration,
        sync_time: Duration,
        complete: Complete,
    ) -> AppendProgress {
        if new_bytes > 0
            && let Some(leader) = self.leader_mut()
        {
            debug_assert!(waiter.end > leader.log_end, "a leader's log end offset only grows");
            leader.log_end = waiter.end;
            leader.uncommitted_bytes += new_bytes;
            leader.followers.on_append(waiter.end, new_bytes, now);
        }
        let (released, sync_due) = self.window.append(waiter.end, waiter, now, sync_time);
        let waits_for_sync = released.is_none();
        if let Some(released) = released {
            self.on_held(released, complete);
            self.advance_watermark(complete);
        }
        AppendProgress { sync_due, waits_for_sync }
    }

    /// Fails the appends that are past their deadline and still wait for this node's own disk.
    pub(crate) fn expire_unsynced(&mut self, now: Duration, complete: Complete) {
        for late in self.window.expire(|it| it.deadline.is_some_and(|deadline| deadline < now)) {
            complete(&late, Err(ApiError::SyncTimedOut));
        }
    }

    /// Completes an append that this replica holds, unless it must wait for the followers too.
    pub(super) fn on_held(&mut self, mut released: Released<Waiter>, complete: Complete) {
        let waiter = &released.waiter;
        debug_assert!(waiter.end <= self.held_offset(), "an append was released before it is held");
        let needs_isr = waiter.deadline.is_some() && waiter.end > self.high_watermark;
        match self.leader_mut().filter(|leader| needs_isr && !leader.followers.is_empty()) {
            Some(leader) if leader.followers.has_min_isr() => {
                released.waiter.has_awaited_followers = true;
                leader.unreplicated.push_back(released);
            }
            Some(_) => complete(waiter, Err(ApiError::TooFewReplicasAfterAppend)),
            None => complete(waiter, Ok(released.expires)),
        }
    }

    /// Raises the high watermark as far as it may go, and tells all that wait for it.
    pub(super) fn advance_watermark(&mut self, complete: Complete) {
        let Role::Leader(leader) = &mut self.role else { return };
        let Some(held_by_followers) = leader.followers.watermark_limit() else { return };
        let (old, new) = (self.high_watermark, held_by_followers.min(self.window.acknowledged()));
        if new <= old {
            return;
        }
        self.high_watermark = new;
        while let Some(released) = leader.unreplicated.pop_front_if(|it| it.waiter.end <= new) {
            complete(&released.waiter, Ok(released.expires));
        }
        // Records are taken to be of one size, so that nothing has to be kept for each append.
        let fraction = (new - old) as f64 / (leader.log_end.max(new) - old) as f64;
        let bytes = (leader.uncommitted_bytes as f64 * fraction) as usize;
        leader.uncommitted_bytes -= bytes;
        leader.consumers.add_bytes(bytes.max(1));
        leader.followers.notify(Urgency::WithNextResponse);
    }
}

/// Serving followers, and maintaining the ISR.
impl Replica {
    /// Takes the offsets in a follower's fetch. Returns false if `node` is not a follower.
    pub(crate) fn on_follower_fetch(
        &mut self,
        node: NodeId,
        offsets: FollowerOffsets,
        session: &Arc<FetchSession<PartitionId>>,
        now: Duration,
    ) -> bool {
        let Some(leader) = self.leader_mut() else { return false };
        leader.followers.on_fetch(node, offsets, session, leader.log_end, now)
    }

    /// Acts on the followers' progress, or their lack of it. Returns whether the leader has
    /// anything to propose to the controller.
    pub(crate) fn review(&mut self, context: &IsrContext, complete: Complete) -> bool {
        let high_watermark = self.high_watermark;
        let Some(leader) = self.leader_mut().filter(|it| !it.followers.is_empty()) else {
            return false;
        };
        let committed = leader.committed_bound(high_watermark);
        let has_proposal = leader.followers.review(context, committed, leader.log_end);
        while let Some(late) =
            leader.unreplicated.pop_front_if(|it| it.waiter.deadline < Some(context.now))
        {
            complete(&late.waiter, Err(ApiError::ReplicationTimedOut));
        }
        self.advance_watermark(complete);
        has_proposal || self.unrecorded_bound().is_some()
    }

    /// Set while the ISR is below its minimum and the metadata lacks the current high watermark.
    pub(crate) fn unrecorded_bound(&self) -> Option<CommittedBound> {
        let leader = self.leader()?;
        let version = leader.followers.version_lacking_watermark(self.high_watermark)?;
        Some(CommittedBound { version, end: leader.committed_bound(self.high_watermark) })
    }

    /// Set while the leader is alone in the ISR, and proposes to commit by itself from now on.
    pub(crate) fn bound_before_going_alone(&self) -> Option<CommittedBound> {
        let leader = self.leader()?;
        let version = leader.followers.version_if_going_alone()?;
        Some(CommittedBound { version, end: leader.committed_bound(self.high_watermark) })
    }

    pub(crate) fn isr_proposal(&self) -> Option<&InSyncChange> {
        self.leader()?.followers.proposal()
    }

    /// Whether a follower has yet to fetch in this epoch.
    pub(crate) fn awaits_first_fetch(&self) -> bool {
        self.leader().is_some_and(|leader| leader.followers.awaits_first_fetch())
    }

    /// See [`Followers::dequeue`].
    pub(crate) fn dequeue(
        &mut self,
        session: &Arc<FetchSession<PartitionId>>,
    ) -> Option<NextFetch> {
        self.leader_mut()?.followers.dequeue(session)
    }

    /// Has the leader's offsets sent to every follower at once, and shown to the consumers.
    pub(crate) fn notify_followers(&mut self) {
        if let Some(leader) = self.leader_mut() {
            leader.followers.notify(Urgency::Now);
            leader.consumers.wake_all();
        }
    }

    /// See [`Followers::low_watermark`].
    pub(crate) fn low_watermark(&self) -> Offset {
        self.leader().map_or(Offset::ZERO, |leader| leader.followers.low_watermark())
    }

    /// See [`Followers::max_lag`].
    pub(crate) fn follower_lag(&self) -> i64 {
        self.leader().map_or(0, |it| it.followers.max_lag(it.inherited_end, it.log_end))
    }
}
