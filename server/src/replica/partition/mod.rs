//! One replica of one partition: its role, its flush window and its high watermark. It does no I/O.
//!
//! A replica *holds* a record once its topic's flush rule is met: the record is durable, or it is
//! within the bounds of a flush window.
//!
//! ```text
//! high watermark  <=  held offset  <=  log end offset
//! ```
//!
//! An append that the leader holds is acknowledged for `acks=1`. Once every replica in the ISR
//! holds it, the high watermark passes it, which acknowledges it for `acks=all` and shows it to
//! consumers. A leader's high watermark never falls. A leader that resigns fails every append that
//! still waits.

mod consumer_watch;
mod fetch_session;
mod flush_window;
mod followers;
mod leader;
#[cfg(test)]
mod simulation;

use std::time::Duration;

pub(crate) use consumer_watch::ConsumerWatch;
pub(crate) use fetch_session::FetchSession;
use flush_window::FlushWindow;
pub(crate) use flush_window::SyncDue;
use flushline_records::{LeaderEpoch, Offset};
pub(crate) use followers::{FollowerOffsets, IsrContext};
pub(crate) use leader::CommittedBound;
use leader::Leader;

use crate::api_error::ApiError;
use crate::cluster::metadata::{NodeId, Partition};
use crate::config::FlushRule;

/// Who must hold an append before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Acks {
    Leader,
    /// Every replica in the ISR, within this timeout.
    All(Duration),
}

impl Acks {
    /// For a writer that names no timeout.
    pub(crate) const ALL: Self = Self::All(Duration::from_secs(30));
}

/// An append that waits to be acknowledged.
pub(crate) struct Waiter {
    /// The key of its delayed produce.
    pub(crate) produce: usize,
    /// Its index among the appends of that produce.
    pub(crate) index: usize,
    /// The offset after its last record.
    pub(crate) end: Offset,
    /// Set only for `acks=all`: when the append times out.
    pub(crate) deadline: Option<Duration>,
    /// Set once the replica holds it, if it had to wait for a commit round. Only for the metrics.
    pub(crate) round: Option<RoundTimes>,
    /// Whether it has had to wait for the high watermark. Only for the metrics.
    pub(crate) has_awaited_followers: bool,
}

/// When a commit round reached each of its steps.
#[derive(Clone, Copy, Default)]
pub(crate) struct RoundTimes {
    pub(crate) began: Duration,
    pub(crate) submitted: Duration,
    /// When the replicas heard that it was durable.
    pub(crate) ended: Duration,
}

/// How an append's wait ends: with [`flush_window::Released::expires`], or with an error.
pub(crate) type Outcome = Result<Option<Duration>, ApiError>;

/// Is called once for each waiter, when its wait ends.
pub(crate) type Complete<'a> = &'a mut dyn FnMut(&Waiter, Outcome);

/// What producers have appended, without duplicates.
#[derive(Clone, Copy, Default)]
pub(crate) struct AppendTotals {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
    pub(crate) batches: u64,
    pub(crate) compressed_batches: u64,
}

impl AppendTotals {
    pub(crate) fn add(&mut self, records: u64, bytes: u64) {
        self.records += records;
        self.bytes += bytes;
    }

    pub(crate) fn count_batch(&mut self, is_compressed: bool) {
        self.batches += 1;
        self.compressed_batches += u64::from(is_compressed);
    }
}

/// The leader's node, and the core that owns the partition there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FetchSource {
    pub(crate) node: NodeId,
    pub(crate) core: usize,
}

pub(crate) struct Replica {
    pub(super) totals: AppendTotals,
    /// While its log is being truncated, the replica takes no new role and reports no position.
    pub(crate) is_truncating: bool,
    /// The last epoch in which it reported its position to a leader.
    pub(super) reported_in: Option<LeaderEpoch>,
    /// The last epoch in which its log was empty. All of the log then came from that epoch's
    /// leader.
    pub(super) emptied_in: Option<LeaderEpoch>,
    epoch: LeaderEpoch,
    role: Role,
    window: FlushWindow<Waiter>,
    high_watermark: Offset,
    /// The epoch in which the high watermark was last known to be right.
    watermark_epoch: LeaderEpoch,
    /// On a follower: [`Self::durable_everywhere`] as the leader last sent it.
    durable_everywhere: Offset,
}

enum Role {
    Idle,
    Follower(FetchSource),
    Leader(Box<Leader>),
}

impl Replica {
    pub(crate) fn new(
        epoch: LeaderEpoch,
        rule: FlushRule,
        log_start: Offset,
        durable: Offset,
    ) -> Self {
        let replica = Self {
            totals: AppendTotals::default(),
            is_truncating: false,
            reported_in: None,
            emptied_in: None,
            epoch,
            role: Role::Idle,
            window: FlushWindow::new(rule, durable),
            high_watermark: log_start,
            watermark_epoch: epoch,
            durable_everywhere: Offset::ZERO,
        };
        replica.debug_assert_watermark_is_held();
        replica
    }

    pub(crate) fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Whether it neither leads nor follows.
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.role, Role::Idle)
    }

    pub(crate) fn flush_rule(&self) -> FlushRule {
        self.window.rule()
    }

    pub(crate) fn set_flush_rule(&mut self, rule: FlushRule) {
        self.window.set_rule(rule);
    }

    /// The records before `end` count as held only once they are durable, whatever the flush rule.
    pub(crate) fn require_sync(&mut self, end: Offset) {
        self.window.require_sync(end);
    }

    /// A flush window takes only the records before `end`, which would outlive the process.
    pub(crate) fn set_kept(&mut self, end: Offset) {
        self.window.set_kept(end);
    }

    pub(crate) fn high_watermark(&self) -> Offset {
        self.debug_assert_watermark_is_held();
        self.high_watermark
    }

    pub(crate) fn debug_assert_watermark_is_held(&self) {
        let (high_watermark, held) = (self.high_watermark, self.held_offset());
        debug_assert!(high_watermark <= held, "high watermark {high_watermark} is past {held}");
    }

    /// The high watermark, lowered if `state` records a later election that lost records below it.
    pub(crate) fn committed_offset(&self, state: &Partition) -> Offset {
        state.clamp(self.high_watermark, self.watermark_epoch)
    }

    /// Raises the high watermark towards `committed`, below which this log is known to have only
    /// committed records.
    pub(crate) fn raise_watermark(&mut self, committed: Offset) {
        self.high_watermark = self.high_watermark.max(committed.min(self.held_offset()));
    }

    /// The offset after the last record that this replica holds under the flush rule.
    pub(crate) fn held_offset(&self) -> Offset {
        self.window.acknowledged()
    }

    /// The offset below which records are committed, and durable on every assigned replica.
    /// Compaction stops here, so that no replica misses a tombstone.
    pub(crate) fn durable_everywhere(&self) -> Offset {
        let durable = self.leader().map_or(self.durable_everywhere, Leader::durable_on_followers);
        durable.min(self.high_watermark)
    }

    pub(crate) fn unsynced_records(&self) -> i64 {
        self.window.unsynced_records()
    }

    pub(crate) fn unsynced_age(&self, now: Duration) -> Duration {
        self.window.unsynced_age(now)
    }

    /// Notes that the log is durable below `durable`, and completes the appends that waited for
    /// that.
    pub(crate) fn on_synced(
        &mut self,
        durable: Offset,
        now: Duration,
        round: RoundTimes,
        complete: Complete,
    ) {
        self.window.on_synced(durable);
        while let Some(mut released) = self.window.release(now) {
            released.waiter.round = Some(round);
            self.on_held(released, complete);
        }
        self.advance_watermark(complete);
    }

    /// Stops leading or following, and fails every waiting append with `error`.
    pub(crate) fn resign(&mut self, epoch: LeaderEpoch, error: &ApiError, complete: Complete) {
        self.epoch = epoch;
        if let Role::Leader(leader) = std::mem::replace(&mut self.role, Role::Idle) {
            for waiter in leader.resign().chain(self.window.abandon()) {
                complete(&waiter, Err(error.clone()));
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
    pub(crate) fn become_follower(&mut self, source: FetchSource) {
        debug_assert!(!self.is_leader(), "a leader must resign first, to fail its waiting appends");
        self.role = Role::Follower(source);
    }

    pub(crate) fn source(&self) -> Option<FetchSource> {
        if let Role::Follower(source) = self.role { Some(source) } else { None }
    }

    /// Whether it follows `source`, and is not being truncated.
    pub(crate) fn fetches_from(&self, source: FetchSource) -> bool {
        self.source() == Some(source) && !self.is_truncating
    }

    /// Counts the records before `log_end` as held if the flush rule allows, and says when to sync.
    pub(crate) fn on_follower_append(
        &mut self,
        log_end: Offset,
        now: Duration,
        sync_time: Duration,
    ) -> SyncDue {
        self.window.append_without_waiter(log_end, now, sync_time)
    }

    /// Takes the offsets that the leader has sent in a fetch response.
    pub(crate) fn on_leader_offsets(&mut self, high_watermark: Offset, durable_everywhere: Offset) {
        self.raise_watermark(high_watermark);
        self.watermark_epoch = self.epoch;
        self.durable_everywhere = durable_everywhere;
    }

    /// The log has been truncated to `log_start..log_end`, all of which is durable. This is the
    /// only way in which a high watermark falls.
    pub(crate) fn on_truncated(&mut self, log_start: Offset, log_end: Offset) {
        debug_assert!(!self.is_leader(), "a leader's log is never truncated");
        self.window = FlushWindow::new(self.flush_rule(), log_end);
        self.high_watermark = self.high_watermark.min(log_end).max(log_start);
    }
}
