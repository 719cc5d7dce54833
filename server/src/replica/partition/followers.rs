//! What a leader knows of its followers in one epoch, and which ISR changes it proposes.
//!
//! The high watermark waits for every follower that is in the ISR or may be about to be, like the
//! maximal ISR of KIP-497: a follower counts as soon as its addition is proposed, and until the
//! controller has agreed to its removal. After a removal the high watermark stands still, until the
//! controller has accepted the leader's proposal to go on without that replica.

use std::sync::Arc;
use std::time::Duration;

use flushline_records::{Offset, PartitionId};

use super::fetch_session::{FetchSession, Urgency, Watch};
use crate::cluster::metadata::{BrokerEpoch, Brokers, InSyncChange, NodeId, Partition};
use crate::rules::Rule;

/// The high watermark also waits for a follower outside the ISR that catches up within this time.
/// Otherwise the follower of a busy partition might never reach the high watermark, and never join.
const CLOSE_BEHIND: Duration = Duration::from_millis(500);

/// What a follower has reported of its log, which is known to match the leader's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FollowerOffsets {
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) log_start: Offset,
    pub(crate) durable: Offset,
    /// The follower holds every record before this under the topic's flush rule.
    pub(crate) log_end: Offset,
}

/// What a review of the ISR goes by.
pub(crate) struct IsrContext<'a> {
    pub(crate) brokers: &'a Brokers,
    pub(crate) now: Duration,
    /// `replica.lag.time.max.ms`.
    pub(crate) lag_max: Duration,
    /// The leader's log start offset.
    pub(crate) log_start: Offset,
}

/// What to send a follower next.
pub(crate) struct NextFetch {
    pub(crate) offset: Offset,
    /// Whether the high watermark waits for the follower.
    pub(crate) is_awaited: bool,
    /// Whether a reassignment is adding the follower, and it is not yet in the ISR.
    pub(crate) may_be_throttled: bool,
}

/// A log end offset that the leader had at one time, and that a follower has yet to reach.
#[derive(Clone, Copy)]
struct CatchUpTarget {
    offset: Offset,
    since: Duration,
}

struct Follower {
    node: NodeId,
    /// `None` until it has fetched in this epoch.
    offsets: Option<FollowerOffsets>,
    /// `None` while it is caught up.
    target: Option<CatchUpTarget>,
    /// See [`CLOSE_BEHIND`].
    is_close_behind: bool,
    watch: Option<Watch<PartitionId>>,
}

impl Follower {
    fn enqueue(&self, bytes: usize, urgency: Urgency) {
        if let Some(watch) = &self.watch {
            watch.report(bytes, urgency);
        }
    }

    fn uses(&self, session: &Arc<FetchSession<PartitionId>>) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_of(session))
    }
}

pub(super) struct Followers {
    id: PartitionId,
    state: Arc<Partition>,
    min_isr: usize,
    /// Every assigned replica but the leader.
    all: Vec<Follower>,
    /// The leader's log start offset at the last review.
    reviewed_log_start: Offset,
    /// It stands until the partition's metadata has another version.
    proposal: Option<InSyncChange>,
}

impl Followers {
    pub(super) fn new(id: PartitionId, state: Arc<Partition>) -> Self {
        Self {
            id,
            state,
            min_isr: 1,
            all: Vec::new(),
            reviewed_log_start: Offset::ZERO,
            proposal: None,
        }
    }

    pub(super) fn update_state(&mut self, state: Arc<Partition>, min_isr: usize, now: Duration) {
        if self.proposal.as_ref().is_some_and(|proposal| proposal.version != state.version) {
            self.proposal = None;
        }
        self.all.retain(|follower| state.replicas.contains(&follower.node));
        for &node in state.replicas.iter().filter(|&&node| Some(node) != state.leader) {
            match self.all.iter_mut().find(|follower| follower.node == node) {
                Some(follower) => follower.is_close_behind = false,
                None => self.all.push(Follower {
                    node,
                    offsets: None,
                    target: Some(CatchUpTarget { offset: Offset::ZERO, since: now }),
                    is_close_behind: false,
                    watch: None,
                }),
            }
        }
        self.state = state;
        self.min_isr = min_isr;
    }

    /// Forgets all that the followers have reported, for a new epoch.
    pub(super) fn reset(&mut self, state: Arc<Partition>, now: Duration) {
        self.all.clear();
        self.update_state(state, self.min_isr, now);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn awaits_first_fetch(&self) -> bool {
        self.all.iter().any(|follower| follower.offsets.is_none())
    }

    pub(super) fn has_min_isr(&self) -> bool {
        self.state.in_sync.len() >= self.min_isr
    }

    /// Whether the leader is giving way to a successor, and so takes no writes.
    pub(super) fn is_handing_over(&self) -> bool {
        self.state.successor.is_some()
    }

    /// The lowest log end offset in the maximal ISR, or `None` if the high watermark may not move.
    pub(super) fn watermark_limit(&self) -> Option<Offset> {
        let is_frozen = !self.has_min_isr() || self.state.departed().next().is_some();
        if is_frozen && Rule::FrozenWatermark.holds() {
            return None;
        }
        let mut counted = self.all.iter().filter(|follower| self.is_in_maximal_isr(follower));
        if !Rule::AllInSyncHold.holds() {
            counted.next();
        }
        counted.try_fold(Offset::MAX, |limit, it| Some(limit.min(it.offsets?.log_end)))
    }

    /// The partition's version, if the ISR is below its minimum and the metadata has yet to record
    /// `high_watermark`.
    pub(super) fn version_lacking_watermark(&self, high_watermark: Offset) -> Option<u32> {
        let is_recorded =
            self.state.committed.as_ref().is_some_and(|it| it.high_watermark >= high_watermark);
        (!self.has_min_isr() && !is_recorded).then_some(self.state.version)
    }

    /// The offset before which every follower, in the ISR or not, has synced all records.
    pub(super) fn min_durable(&self) -> Offset {
        let durable = self.all.iter().map(|it| it.offsets.map_or(Offset::ZERO, |it| it.durable));
        durable.min().unwrap_or(Offset::MAX)
    }

    /// The lowest log start offset among the followers that could be elected.
    pub(super) fn low_watermark(&self) -> Offset {
        let is_electable =
            |it: &&Follower| self.is_in_maximal_isr(it) || self.state.relies_on(it.node);
        let electable = self.all.iter().filter(is_electable);
        let starts = electable.map(|it| it.offsets.map_or(Offset::ZERO, |it| it.log_start));
        starts.min().unwrap_or(Offset::MAX)
    }

    /// How many records the slowest follower lacks. A follower that has not fetched in this epoch
    /// is taken to be at `inherited_end`.
    pub(super) fn max_lag(&self, inherited_end: Offset, log_end: Offset) -> i64 {
        let ends = self.all.iter().map(|it| it.offsets.map_or(inherited_end, |it| it.log_end));
        ends.min().map_or(0, |slowest| log_end - slowest)
    }

    /// The session of a follower that is catching up counts `bytes`, to pace that.
    pub(super) fn on_append(&mut self, log_end: Offset, bytes: usize, now: Duration) {
        for follower in &mut self.all {
            if follower.target.is_none() {
                follower.target = Some(CatchUpTarget { offset: log_end, since: now });
            }
        }
        for follower in &self.all {
            let growth = if self.is_in_maximal_isr(follower) { 0 } else { bytes };
            follower.enqueue(growth, Urgency::Now);
        }
    }

    /// Has the leader's log start offset and high watermark sent to every follower.
    pub(super) fn notify(&self, urgency: Urgency) {
        for follower in &self.all {
            follower.enqueue(0, urgency);
        }
    }

    /// Takes the offsets in a follower's fetch. Returns false if `node` is not a follower.
    pub(super) fn on_fetch(
        &mut self,
        node: NodeId,
        offsets: FollowerOffsets,
        session: &Arc<FetchSession<PartitionId>>,
        log_end: Offset,
        now: Duration,
    ) -> bool {
        let Some(follower) = self.all.iter_mut().find(|it| it.node == node) else { return false };
        let is_behind = offsets.log_end < log_end;
        if follower.target.is_none_or(|target| offsets.log_end >= target.offset) {
            let was_quick = follower.target.is_none_or(|target| now < target.since + CLOSE_BEHIND);
            follower.is_close_behind = !is_behind || was_quick && follower.offsets.is_some();
            follower.target = is_behind.then_some(CatchUpTarget { offset: log_end, since: now });
        }
        follower.offsets = Some(offsets);
        if !follower.uses(session) {
            follower.watch = Some(Watch::new(session, self.id));
        }
        follower.enqueue(0, if is_behind { Urgency::Now } else { Urgency::WithNextResponse });
        true
    }

    /// Notes that the partition has left the queue of `session`, and says what to send in it.
    pub(super) fn dequeue(&self, session: &Arc<FetchSession<PartitionId>>) -> Option<NextFetch> {
        let follower = self.all.iter().find(|follower| follower.uses(session))?;
        follower.watch.as_ref()?.rearm();
        let is_awaited = self.is_in_maximal_isr(follower);
        let may_be_throttled =
            self.state.is_adding(follower.node) && !self.state.in_sync.contains(&follower.node);
        Some(NextFetch { offset: follower.offsets?.log_end, is_awaited, may_be_throttled })
    }

    pub(super) fn proposal(&self) -> Option<&InSyncChange> {
        self.proposal.as_ref()
    }

    /// The partition's version, if the leader is alone in the ISR and its proposal adds nobody.
    pub(super) fn version_if_going_alone(&self) -> Option<u32> {
        let proposal = self.proposal.as_ref().filter(|it| it.joining.is_empty())?;
        (self.state.in_sync.len() == 1).then_some(proposal.version)
    }

    /// Makes a proposal if the ISR should change and none stands. Returns whether one stands.
    /// `committed` is at or above the high watermark of every leader so far.
    pub(super) fn review(
        &mut self,
        context: &IsrContext,
        committed: Offset,
        log_end: Offset,
    ) -> bool {
        let &IsrContext { brokers, now, lag_max, log_start } = context;
        let (mut joining, mut lagging) = (Vec::new(), Vec::new());
        for follower in &mut self.all {
            let lag = follower.target.map_or(Duration::ZERO, |target| now - target.since);
            let has_deleted = follower.offsets.is_none_or(|it| it.log_start >= log_start);
            if !has_deleted && log_start > self.reviewed_log_start {
                follower.enqueue(0, Urgency::Now);
            }
            // Offsets from before the follower's last restart say nothing of its log (KIP-903).
            let broker_epoch = brokers.active_epoch(follower.node);
            let is_admitted = self.state.admits(follower.node, brokers, self.min_isr);
            let offsets =
                follower.offsets.filter(|it| Some(it.broker_epoch) == broker_epoch && is_admitted);
            follower.is_close_behind &= offsets.is_some() && lag <= CLOSE_BEHIND;

            if self.state.in_sync.contains(&follower.node) {
                if lag > lag_max {
                    lagging.push(follower.node);
                }
            } else if let Some(offsets) = offsets
                && lag <= lag_max
                && (offsets.log_end >= committed || !Rule::JoinCaughtUp.holds())
                && (has_deleted || !Rule::DeleteEverywhere.holds())
            {
                joining.push((follower.node, offsets.broker_epoch));
            }
        }
        self.reviewed_log_start = log_start;

        let is_caught_up = |it: &Follower| it.offsets.is_some_and(|it| it.log_end >= log_end);
        let hands_over =
            self.all.iter().any(|it| Some(it.node) == self.state.successor && is_caught_up(it));
        let forgets_departed = self.has_min_isr() && self.state.departed().next().is_some();
        if self.proposal.is_none()
            && (hands_over || forgets_departed || !joining.is_empty() || !lagging.is_empty())
        {
            let (partition, version) = (self.id, self.state.version);
            self.proposal = Some(InSyncChange { partition, version, joining, lagging, hands_over });
        }
        self.proposal.is_some()
    }

    fn is_in_maximal_isr(&self, follower: &Follower) -> bool {
        let mut joining = self.proposal.iter().flat_map(|proposal| &proposal.joining);
        self.state.in_sync.contains(&follower.node)
            || follower.is_close_behind
            || joining.any(|(node, _)| *node == follower.node)
    }
}
