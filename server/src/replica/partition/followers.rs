//! What a leader knows of its followers in one epoch, and what it proposes about them.
//!
//! The high watermark waits for every follower that is in the in-sync set or may be about to be:
//! one that is proposed counts at once, and one that is to go counts until the controller agrees.
//! One that the controller takes out holds it still, until the leader proposes to go on without it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::{Offset, PartitionId};

use super::Feed;
use crate::cluster::metadata::{BrokerEpoch, Brokers, InSyncChange, NodeId, Partition};
use crate::rules::Rule;

/// A follower that reaches the log's end of a moment ago within this time is waited for, so that
/// it can join however busy the partition is.
const CLOSE_BEHIND: Duration = Duration::from_millis(500);

/// A follower's word on its log, which matches the leader's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding {
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) start: Offset,
    pub(crate) durable: Offset,
    /// It holds all before this under the topic's flush rule.
    pub(crate) end: Offset,
}

struct Follower {
    node: NodeId,
    /// Missing until it has reported in this epoch.
    holding: Option<Holding>,
    /// An end that the log had and the follower has yet to reach, and since when.
    owes: Option<(Offset, Duration)>,
    is_close_behind: bool,
    feed: Option<Rc<Feed>>,
    is_queued: bool,
}

pub(super) struct Followers {
    id: PartitionId,
    state: Arc<Partition>,
    in_sync_min: usize,
    all: Vec<Follower>,
    /// The log's start when the followers were last told of it.
    start_told: Offset,
    /// It stands until the partition has another version.
    proposal: Option<InSyncChange>,
}

impl Followers {
    pub(super) fn new(id: PartitionId, state: Arc<Partition>) -> Self {
        Self {
            id,
            state,
            in_sync_min: 1,
            all: Vec::new(),
            start_told: Offset::ZERO,
            proposal: None,
        }
    }

    pub(super) fn update(&mut self, state: Arc<Partition>, in_sync_min: usize, now: Duration) {
        self.proposal.take_if(|proposal| proposal.version != state.version);
        self.all.retain(|follower| state.replicas.contains(&follower.node));
        for &node in state.replicas.iter().filter(|&&node| Some(node) != state.leader) {
            match self.all.iter_mut().find(|follower| follower.node == node) {
                Some(follower) => follower.is_close_behind = false,
                None => self.all.push(Follower {
                    node,
                    holding: None,
                    owes: Some((Offset::ZERO, now)),
                    is_close_behind: false,
                    feed: None,
                    is_queued: false,
                }),
            }
        }
        (self.state, self.in_sync_min) = (state, in_sync_min);
    }

    /// Nothing that was reported in the last epoch counts any more.
    pub(super) fn start_over(&mut self, state: Arc<Partition>, now: Duration) {
        self.all.clear();
        self.update(state, self.in_sync_min, now);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn awaits_report(&self) -> bool {
        self.all.iter().any(|follower| follower.holding.is_none())
    }

    pub(super) fn are_enough(&self) -> bool {
        self.state.in_sync.len() >= self.in_sync_min
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.state.successor.is_some()
    }

    /// The offset before which all who count hold every record, if the high watermark may move.
    pub(super) fn held(&self) -> Option<Offset> {
        let mut counted = self.all.iter().filter(|follower| self.counts(follower));
        if !Rule::AllInSyncHold.holds() {
            counted.next();
        }
        let held = counted.try_fold(Offset::MAX, |held, it| Some(held.min(it.holding?.end)));
        let is_frozen = !self.are_enough() || self.state.departed().next().is_some();
        held.filter(|_| !is_frozen || !Rule::FrozenWatermark.holds())
    }

    /// The partition's version, if the metadata has yet to say where the committed records end.
    pub(super) fn lacks_committed(&self, high_watermark: Offset) -> Option<u32> {
        let is_recorded =
            self.state.committed.as_ref().is_some_and(|it| it.high_watermark >= high_watermark);
        (!self.are_enough() && !is_recorded).then_some(self.state.version)
    }

    /// The offset before which every assigned replica has all records on its disk.
    pub(super) fn durable_everywhere(&self) -> Offset {
        let durable = self.all.iter().map(|it| it.holding.map_or(Offset::ZERO, |it| it.durable));
        durable.min().unwrap_or(Offset::MAX)
    }

    /// The lowest start among the followers that could be elected.
    pub(super) fn start(&self) -> Offset {
        let counted = self.all.iter().filter(|it| self.counts(it) || self.state.relies_on(it.node));
        let starts = counted.map(|it| it.holding.map_or(Offset::ZERO, |it| it.start));
        starts.min().unwrap_or(Offset::MAX)
    }

    /// How many records the slowest follower lacks. One that has not reported in this epoch lacks
    /// at least all that were written in it.
    pub(super) fn lag(&self, inherited: Offset, end: Offset) -> i64 {
        let held = self.all.iter().map(|it| it.holding.map_or(inherited, |holding| holding.end));
        held.min().map_or(0, |least| end - least)
    }

    pub(super) fn appended(&mut self, end: Offset, now: Duration) {
        for follower in &mut self.all {
            follower.owes.get_or_insert((end, now));
            follower.queue(self.id, true);
        }
    }

    /// Has every follower told of the log's marks: at once, or with the next records.
    pub(super) fn tell(&mut self, is_urgent: bool) {
        self.all.iter_mut().for_each(|follower| follower.queue(self.id, is_urgent));
    }

    /// Returns whether `node` is a follower.
    pub(super) fn report(
        &mut self,
        node: NodeId,
        holding: Holding,
        feed: &Rc<Feed>,
        (end, now): (Offset, Duration),
    ) -> bool {
        let Some(follower) = self.all.iter_mut().find(|it| it.node == node) else { return false };
        if follower.owes.is_none_or(|(owed, _)| holding.end >= owed) {
            let is_quick = follower.owes.is_none_or(|(_, since)| now < since + CLOSE_BEHIND);
            follower.is_close_behind = holding.end >= end || is_quick && follower.holding.is_some();
            follower.owes = (holding.end < end).then_some((end, now));
        }
        follower.holding = Some(holding);
        if follower.feed.replace(feed.clone()).is_none_or(|old| !Rc::ptr_eq(&old, feed)) {
            follower.is_queued = false;
        }
        follower.queue(self.id, holding.end < end);
        true
    }

    /// Where the follower's next records begin, and whether a throttle applies to them.
    pub(super) fn dequeue(&mut self, feed: &Rc<Feed>) -> Option<(Offset, bool)> {
        let is_fed = |it: &&mut Follower| it.feed.as_ref().is_some_and(|it| Rc::ptr_eq(it, feed));
        let follower = self.all.iter_mut().find(is_fed)?;
        follower.is_queued = false;
        let is_new =
            self.state.is_adding(follower.node) && !self.state.in_sync.contains(&follower.node);
        Some((follower.holding?.end, is_new))
    }

    pub(super) fn proposal(&self) -> Option<&InSyncChange> {
        self.proposal.as_ref()
    }

    /// The partition's version, if all that is proposed is for the leader to commit by itself.
    pub(super) fn goes_on_alone(&self) -> Option<u32> {
        let proposal = self.proposal.as_ref().filter(|it| it.joining.is_empty())?;
        (self.state.in_sync.len() == 1).then_some(proposal.version)
    }

    /// Makes a proposal if the in-sync set is due for one, and returns whether one stands.
    /// `committed` is at or above every offset that any leader has acknowledged.
    pub(super) fn review(&mut self, view: &View, committed: Offset, end: Offset) -> bool {
        let (mut joining, mut lagging) = (Vec::new(), Vec::new());
        for follower in &mut self.all {
            let waited = follower.owes.map_or(Duration::ZERO, |(_, since)| view.now - since);
            let active = view.brokers.active_epoch(follower.node);
            let has_deleted = follower.holding.is_none_or(|it| it.start >= view.start);
            if !has_deleted && view.start > self.start_told {
                follower.queue(self.id, true);
            }
            let is_admitted = self.state.admits(follower.node, view.brokers, self.in_sync_min);
            let holding =
                follower.holding.filter(|it| Some(it.broker_epoch) == active && is_admitted);
            let may_join = |holding: Holding| {
                (holding.end >= committed || !Rule::JoinCaughtUp.holds())
                    && (has_deleted || !Rule::DeleteEverywhere.holds())
            };
            follower.is_close_behind &= holding.is_some() && waited <= CLOSE_BEHIND;
            match (self.state.in_sync.contains(&follower.node), holding) {
                (true, _) if waited > view.lag_max => lagging.push(follower.node),
                (false, Some(holding)) if waited <= view.lag_max && may_join(holding) => {
                    joining.push((follower.node, holding.broker_epoch));
                }
                _ => {}
            }
        }
        self.start_told = view.start;
        let has_all = |it: &Follower| it.holding.is_some_and(|holding| holding.end >= end);
        let hands_over =
            self.all.iter().any(|it| Some(it.node) == self.state.successor && has_all(it));
        let goes_on = self.are_enough() && self.state.departed().next().is_some();
        if self.proposal.is_none()
            && (hands_over || goes_on || !joining.is_empty() || !lagging.is_empty())
        {
            let (partition, version) = (self.id, self.state.version);
            self.proposal = Some(InSyncChange { partition, version, joining, lagging, hands_over });
        }
        self.proposal.is_some()
    }

    fn counts(&self, follower: &Follower) -> bool {
        let mut joining = self.proposal.iter().flat_map(|proposal| &proposal.joining);
        self.state.in_sync.contains(&follower.node)
            || follower.is_close_behind
            || joining.any(|(node, _)| *node == follower.node)
    }
}

/// What a review of the followers goes by.
pub(crate) struct View<'a> {
    pub(crate) brokers: &'a Brokers,
    pub(crate) now: Duration,
    pub(crate) lag_max: Duration,
    /// Where the leader's log starts.
    pub(crate) start: Offset,
}

impl Follower {
    fn queue(&mut self, partition: PartitionId, is_urgent: bool) {
        let Some(feed) = &self.feed else { return };
        if !std::mem::replace(&mut self.is_queued, true) {
            feed.push(partition);
        }
        if is_urgent {
            feed.hurry();
        }
    }
}
