//! One replica of one partition: its flush rule, its high watermark and who waits on them.
//!
//! An append passes two gates. The flush window says when this node holds it, which answers
//! `acks=1`. The high watermark says when every in-sync replica does, which answers `acks=all` and
//! shows it to consumers. A leader that is deposed fails all that has not passed.

mod arrivals;
mod feed;
mod followers;
#[cfg(test)]
mod simulation;
mod window;

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use arrivals::Arrivals;
use arrivals::Watchers;
pub(crate) use feed::{Feed, FeedSession};
use flushline_records::{LeaderEpoch, Offset, PartitionId};
use followers::Followers;
pub(crate) use followers::{Holding, View};
use window::Window;
pub(crate) use window::{Released, SyncDue};

use crate::api_error::ApiError;
use crate::cluster::metadata::{InSyncChange, NodeId, Partition};
use crate::config::FlushRule;

/// Who must hold an append before its producer is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Acks {
    Leader,
    /// Every in-sync replica, within this time.
    All(Duration),
}

impl Acks {
    /// For a writer that names no time.
    pub(crate) const ALL: Self = Self::All(Duration::from_secs(30));
}

/// An append that waits to be acknowledged.
pub(crate) struct Waiter {
    /// The request's share on this core, and the append's place in that.
    pub(crate) ticket: usize,
    pub(crate) place: usize,
    pub(crate) end: Offset,
    /// If it waits for the followers too: until when.
    pub(crate) deadline: Option<Duration>,
}

/// Learns how each wait ends: with [`Released::expires`], or a refusal.
pub(crate) type Answer<'a> = &'a mut dyn FnMut(&Waiter, Result<Option<Duration>, ApiError>);

/// What has been appended since the start, without duplicates.
#[derive(Clone, Copy, Default)]
pub(crate) struct Intake {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

/// Where a follower's records come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub(crate) node: NodeId,
    pub(crate) core: usize,
}

pub(crate) struct Replica {
    pub(crate) intake: Intake,
    /// Its log is being cut, so it neither leads nor says what it holds.
    pub(crate) is_cutting: bool,
    /// The last epoch in which it told a leader what it holds.
    pub(crate) reported_in: Option<LeaderEpoch>,
    /// The last epoch in which its log was empty, and so was copied from one leader alone.
    pub(crate) emptied_in: Option<LeaderEpoch>,
    epoch: LeaderEpoch,
    role: Role,
    window: Window<Waiter>,
    high_watermark: Offset,
    /// The epoch in which the high watermark was last known to be right.
    watermark_epoch: LeaderEpoch,
    /// As the leader last said: every assigned replica has synced the records before this.
    durable_everywhere: Offset,
}

enum Role {
    Idle,
    Follower(Source),
    Leader(Box<Leader>),
}

struct Leader {
    followers: Followers,
    /// In earlier epochs, all before this may have been acknowledged.
    inherited: Offset,
    end: Offset,
    /// Appends that this node holds, and that wait for the high watermark.
    unreplicated: VecDeque<Released<Waiter>>,
    watchers: Watchers,
    /// Appended, and not yet announced to the watchers.
    hidden_bytes: usize,
}

impl Replica {
    pub(crate) fn new(epoch: LeaderEpoch, rule: FlushRule, start: Offset, durable: Offset) -> Self {
        Self {
            intake: Intake::default(),
            is_cutting: false,
            reported_in: None,
            emptied_in: None,
            epoch,
            role: Role::Idle,
            window: Window::new(rule, durable),
            high_watermark: start,
            watermark_epoch: epoch,
            durable_everywhere: Offset::ZERO,
        }
    }

    pub(crate) fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Whether it neither leads nor follows.
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.role, Role::Idle)
    }

    pub(crate) fn rule(&self) -> FlushRule {
        self.window.rule()
    }

    pub(crate) fn set_rule(&mut self, rule: FlushRule) {
        self.window.set_rule(rule);
    }

    /// No window applies to the records before `end`.
    pub(crate) fn require_sync(&mut self, end: Offset) {
        self.window.require_sync(end);
    }

    pub(crate) fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// The high watermark, less what an election is on record as having lost since.
    pub(crate) fn committed(&self, state: &Partition) -> Offset {
        state.clamp(self.high_watermark, self.watermark_epoch)
    }

    /// Takes an offset below which this log is known to hold only committed records.
    pub(crate) fn raise_watermark(&mut self, committed: Offset) {
        self.high_watermark = self.high_watermark.max(committed.min(self.held()));
    }

    /// The end of what this node holds under the flush rule.
    pub(crate) fn held(&self) -> Offset {
        self.window.acknowledged()
    }

    /// Below this, no replica will ever ask for a tombstone again.
    pub(crate) fn durable_everywhere(&self) -> Offset {
        let known = self.leader().map(|leader| leader.followers.durable_everywhere());
        known.unwrap_or(self.durable_everywhere).min(self.high_watermark)
    }

    pub(crate) fn unsynced_records(&self) -> i64 {
        self.window.unsynced_records()
    }

    pub(crate) fn unsynced_age(&self, now: Duration) -> Duration {
        self.window.unsynced_age(now)
    }

    /// Notes a sync, and answers each append that it sets free.
    pub(crate) fn synced(&mut self, durable: Offset, now: Duration, answer: Answer) {
        self.window.synced(durable);
        while let Some(released) = self.window.release(now) {
            self.pass_window(released, answer);
        }
        self.advance(answer);
    }

    /// Stops leading or following, and fails every wait with `refusal`.
    pub(crate) fn stand_down(&mut self, epoch: LeaderEpoch, refusal: &ApiError, answer: Answer) {
        self.epoch = epoch;
        if let Role::Leader(mut leader) = std::mem::replace(&mut self.role, Role::Idle) {
            leader.watchers.dismiss();
            let unreplicated = leader.unreplicated.into_iter().map(|released| released.waiter);
            for waiter in unreplicated.chain(self.window.abandon()) {
                answer(&waiter, Err(refusal.clone()));
            }
        }
    }

    fn leader(&self) -> Option<&Leader> {
        if let Role::Leader(leader) = &self.role { Some(leader) } else { None }
    }

    fn leader_mut(&mut self) -> Option<&mut Leader> {
        if let Role::Leader(leader) = &mut self.role { Some(leader) } else { None }
    }
}

/// As a follower.
impl Replica {
    pub(crate) fn follow(&mut self, source: Source) {
        self.role = Role::Follower(source);
    }

    pub(crate) fn source(&self) -> Option<Source> {
        if let Role::Follower(source) = self.role { Some(source) } else { None }
    }

    /// Counts the records before `end` as held if the flush rule allows, and says when to sync them.
    pub(crate) fn copied(&mut self, end: Offset, now: Duration, sync_time: Duration) -> SyncDue {
        self.window.offer(end, now, sync_time)
    }

    pub(crate) fn learn(&mut self, high_watermark: Offset, durable_everywhere: Offset) {
        self.raise_watermark(high_watermark);
        (self.watermark_epoch, self.durable_everywhere) = (self.epoch, durable_everywhere);
    }

    /// The log now holds `start..end`, all of it durable.
    pub(crate) fn was_cut(&mut self, start: Offset, end: Offset) {
        self.window = Window::new(self.rule(), end);
        self.high_watermark = self.high_watermark.min(end).max(start);
    }
}

/// As a leader.
impl Replica {
    pub(crate) fn is_leader(&self) -> bool {
        self.leader().is_some()
    }

    /// Begins to lead a log that ends at `end`. Follow it with [`Self::update`].
    pub(crate) fn lead(&mut self, id: PartitionId, state: Arc<Partition>, end: Offset) {
        self.watermark_epoch = self.epoch;
        self.role = Role::Leader(Box::new(Leader {
            followers: Followers::new(id, state),
            inherited: end,
            end,
            unreplicated: VecDeque::new(),
            watchers: Watchers::default(),
            hidden_bytes: 0,
        }));
    }

    /// Whether it leads in the epoch just before `epoch`, so that nobody can have led in between.
    pub(crate) fn leads_up_to(&self, epoch: LeaderEpoch) -> bool {
        self.is_leader() && self.epoch.get().checked_add(1) == Some(epoch.get())
    }

    /// Goes on leading in the next epoch. Its appends wait on, for the followers' new reports.
    pub(crate) fn lead_on(&mut self, state: Arc<Partition>, now: Duration) {
        let Role::Leader(leader) = &mut self.role else { return };
        self.epoch = state.leader_epoch;
        leader.inherited = leader.inherited.max(self.high_watermark);
        leader.followers.start_over(state, now);
    }

    pub(crate) fn update(
        &mut self,
        state: Arc<Partition>,
        in_sync_min: usize,
        now: Duration,
        answer: Answer,
    ) {
        let Some(leader) = self.leader_mut() else { return };
        leader.followers.update(state, in_sync_min, now);
        if !leader.followers.are_enough() {
            for Released { waiter, .. } in leader.unreplicated.drain(..) {
                answer(&waiter, Err(ApiError::TooFewReplicasAfterAppend));
            }
        }
        self.advance(answer);
    }

    /// Refuses a client that believes in another epoch than ours, or in the wrong leader.
    pub(crate) fn check_leader(&self, believed: Option<LeaderEpoch>) -> Result<(), ApiError> {
        match believed.map_or(Ordering::Equal, |believed| believed.cmp(&self.epoch)) {
            Ordering::Less => Err(ApiError::FencedEpoch),
            Ordering::Equal => self.leader().map(drop).ok_or(ApiError::NotLeader),
            Ordering::Greater => Err(ApiError::UnknownEpoch),
        }
    }

    pub(crate) fn check_writable(&self, acks: Acks) -> Result<(), ApiError> {
        let leader = self.leader().filter(|leader| !leader.followers.is_handing_over());
        match leader.ok_or(ApiError::NotLeader)?.followers.are_enough() || acks == Acks::Leader {
            true => Ok(()),
            false => Err(ApiError::TooFewReplicas),
        }
    }

    /// Whether the high watermark is known to be no lower than any that an earlier leader showed.
    pub(crate) fn knows_end(&self) -> bool {
        self.leader().is_some_and(|leader| self.high_watermark >= leader.inherited)
    }

    /// Counts what passes the high watermark from now on towards `arrivals`.
    pub(crate) fn watch(&mut self, arrivals: &Arc<Arrivals>) {
        self.leader_mut().into_iter().for_each(|leader| leader.watchers.add(arrivals));
    }

    /// Takes an append of `bytes`, which are none for a duplicate. Says when to sync it, and
    /// whether the window has held it back.
    pub(crate) fn appended(
        &mut self,
        waiter: Waiter,
        bytes: usize,
        (now, sync_time): (Duration, Duration),
        answer: Answer,
    ) -> (SyncDue, bool) {
        if let Some(leader) = self.leader_mut().filter(|_| bytes > 0) {
            (leader.end, leader.hidden_bytes) = (waiter.end, leader.hidden_bytes + bytes);
            leader.followers.appended(waiter.end, now);
        }
        let (released, due) = self.window.append(waiter.end, waiter, now, sync_time);
        let Some(released) = released else { return (due, true) };
        self.pass_window(released, answer);
        self.advance(answer);
        (due, false)
    }

    /// Takes a follower's word, and returns whether it is a follower.
    pub(crate) fn report(
        &mut self,
        (node, holding): (NodeId, Holding),
        feed: &Rc<Feed>,
        now: Duration,
    ) -> bool {
        self.leader_mut().is_some_and(|it| it.followers.report(node, holding, feed, (it.end, now)))
    }

    /// Acts on what the followers have done and not done. Returns whether a proposal stands.
    pub(crate) fn review(&mut self, view: &View, answer: Answer) -> bool {
        let high_watermark = self.high_watermark;
        let Some(leader) = self.leader_mut().filter(|it| !it.followers.is_empty()) else {
            return false;
        };
        let committed = high_watermark.max(leader.inherited);
        let has_proposal = leader.followers.review(view, committed, leader.end);
        while let Some(late) =
            leader.unreplicated.pop_front_if(|it| it.waiter.deadline < Some(view.now))
        {
            answer(&late.waiter, Err(ApiError::ReplicationTimedOut));
        }
        self.advance(answer);
        has_proposal || self.lacks_committed().is_some()
    }

    /// Fails the appends that are past their time and still wait for this node's own disk.
    pub(crate) fn expire_unsynced(&mut self, now: Duration, answer: Answer) {
        for late in self.window.expire(|it| it.deadline.is_some_and(|deadline| deadline < now)) {
            answer(&late, Err(ApiError::SyncTimedOut));
        }
    }

    /// If the metadata should say where the committed records end, and does not: the partition's
    /// version, and an offset from which on no record is committed.
    pub(crate) fn lacks_committed(&self) -> Option<(u32, Offset)> {
        let leader = self.leader()?;
        let version = leader.followers.lacks_committed(self.high_watermark)?;
        Some((version, self.high_watermark.max(leader.inherited)))
    }

    /// As [`Self::lacks_committed`], if the leader proposes to commit by itself from now on.
    pub(crate) fn goes_on_alone(&self) -> Option<(u32, Offset)> {
        let leader = self.leader()?;
        Some((leader.followers.goes_on_alone()?, self.high_watermark.max(leader.inherited)))
    }

    /// Whether a follower has yet to report in this epoch.
    pub(crate) fn awaits_report(&self) -> bool {
        self.leader().is_some_and(|leader| leader.followers.awaits_report())
    }

    pub(crate) fn proposal(&self) -> Option<&InSyncChange> {
        self.leader()?.followers.proposal()
    }

    /// See [`Followers::dequeue`].
    pub(crate) fn dequeue(&mut self, feed: &Rc<Feed>) -> Option<(Offset, bool)> {
        self.leader_mut()?.followers.dequeue(feed)
    }

    pub(crate) fn tell_followers(&mut self) {
        self.leader_mut().into_iter().for_each(|leader| leader.followers.tell(true));
    }

    pub(crate) fn followers_start(&self) -> Offset {
        self.leader().map_or(Offset::ZERO, |leader| leader.followers.start())
    }

    pub(crate) fn follower_lag(&self) -> i64 {
        self.leader().map_or(0, |leader| leader.followers.lag(leader.inherited, leader.end))
    }

    fn pass_window(&mut self, released: Released<Waiter>, answer: Answer) {
        let waits = released.waiter.deadline.is_some() && released.waiter.end > self.high_watermark;
        match self.leader_mut().filter(|leader| waits && !leader.followers.is_empty()) {
            Some(leader) if leader.followers.are_enough() => {
                leader.unreplicated.push_back(released)
            }
            Some(_) => answer(&released.waiter, Err(ApiError::TooFewReplicasAfterAppend)),
            None => answer(&released.waiter, Ok(released.expires)),
        }
    }

    fn advance(&mut self, answer: Answer) {
        let Role::Leader(leader) = &mut self.role else { return };
        let (old, held) = (self.high_watermark, self.window.acknowledged());
        let Some(new) = leader.followers.held().map(|it| it.min(held)).filter(|new| *new > old)
        else {
            return;
        };
        self.high_watermark = new;
        while let Some(released) = leader.unreplicated.pop_front_if(|it| it.waiter.end <= new) {
            answer(&released.waiter, Ok(released.expires));
        }
        // Records are taken to be of one size, so that nothing has to be kept for each append.
        let share = (new - old) as f64 / (leader.end.max(new) - old) as f64;
        let bytes = (leader.hidden_bytes as f64 * share) as usize;
        leader.hidden_bytes -= bytes;
        leader.watchers.announce(bytes.max(1));
        leader.followers.tell(false);
    }
}
