//! Applies `flush.ms` and `flush.messages` to one partition: decides when each append may be
//! acknowledged, and when to sync.
//!
//! Appends are acknowledged in order. One that is not yet durable is acknowledged only if it
//! would outlive the process, and all the acknowledged, unsynced records then stay within the flush
//! rule's bounds. That check does not depend on any sync being on time, so the bounds hold on a
//! stalled disk too.

use std::collections::VecDeque;
use std::time::Duration;

use flushline_records::Offset;

use crate::config::FlushRule;

/// Acknowledgements closer together than this fraction of the window share the earliest one's time.
const MARKS_PER_WINDOW: u32 = 32;

/// When a sync must start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SyncDue {
    Now,
    By(Duration),
}

/// An append that the flush rule allows to be acknowledged.
pub(super) struct Released<W> {
    pub(super) waiter: W,
    /// Set if the append is not durable yet: the time from which an acknowledgement would break the
    /// bound of `flush.ms`.
    pub(super) expires: Option<Duration>,
}

/// What the flush rule says of an append.
enum Admission {
    Durable,
    /// It may be acknowledged before its sync, until this time.
    WithinWindow {
        expires: Duration,
    },
    MustWait,
}

impl Admission {
    /// Gives the waiter back as the error if it must wait.
    fn release<W>(self, waiter: W) -> Result<Released<W>, W> {
        match self {
            Self::Durable => Ok(Released { waiter, expires: None }),
            Self::WithinWindow { expires } => Ok(Released { waiter, expires: Some(expires) }),
            Self::MustWait => Err(waiter),
        }
    }
}

/// The time at which the records from `first` on began to be acknowledged.
struct Mark {
    first: Offset,
    at: Duration,
}

pub(super) struct FlushWindow<W> {
    rule: FlushRule,
    durable: Offset,
    acknowledged: Offset,
    /// Everything below this is covered by a sync that was asked to start at once.
    requested: Offset,
    /// No window applies to the records before this.
    strict_before: Offset,
    /// A crash of the process alone loses no record before this.
    kept: Offset,
    /// Covers exactly the records from `durable` to `acknowledged`.
    marks: VecDeque<Mark>,
    /// The appends that wait to be acknowledged, each with the offset after its last record.
    waiters: VecDeque<(Offset, W)>,
}

impl<W> FlushWindow<W> {
    pub(super) fn new(rule: FlushRule, durable: Offset) -> Self {
        let (marks, waiters) = Default::default();
        let (acknowledged, requested, strict_before) = (durable, durable, durable);
        Self {
            rule,
            durable,
            acknowledged,
            requested,
            strict_before,
            kept: durable,
            marks,
            waiters,
        }
    }

    pub(super) fn rule(&self) -> FlushRule {
        self.rule
    }

    /// The new rule applies to every later acknowledgement.
    pub(super) fn set_rule(&mut self, rule: FlushRule) {
        self.rule = rule;
    }

    pub(super) fn require_sync(&mut self, end: Offset) {
        self.strict_before = self.strict_before.max(end);
    }

    pub(super) fn set_kept(&mut self, end: Offset) {
        self.kept = end;
    }

    /// The offset after the last record that may be acknowledged.
    pub(super) fn acknowledged(&self) -> Offset {
        self.acknowledged
    }

    pub(super) fn unsynced_records(&self) -> i64 {
        debug_assert!(self.durable <= self.acknowledged);
        debug_assert_eq!(self.marks.is_empty(), self.durable == self.acknowledged);
        self.acknowledged - self.durable
    }

    /// How long ago the oldest unsynced record was acknowledged.
    pub(super) fn unsynced_age(&self, now: Duration) -> Duration {
        self.marks.front().map_or(Duration::ZERO, |mark| now.saturating_sub(mark.at))
    }

    /// Takes an append that ends before `end`, and says when to sync it, given that a sync
    /// takes about `sync_time`. The waiter comes back here or from [`Self::release`].
    pub(super) fn append(
        &mut self,
        end: Offset,
        waiter: W,
        now: Duration,
        sync_time: Duration,
    ) -> (Option<Released<W>>, SyncDue) {
        // Appends are acknowledged in order.
        let admission =
            if self.waiters.is_empty() { self.admit(end, now) } else { Admission::MustWait };
        match admission.release(waiter) {
            Ok(released) => (Some(released), self.sync_due(end, now, sync_time)),
            Err(waiter) => {
                self.waiters.push_back((end, waiter));
                self.requested = self.requested.max(end);
                (None, SyncDue::Now)
            }
        }
    }

    /// As [`Self::append`], for a follower. [`Self::acknowledged`] shows the outcome.
    pub(super) fn append_without_waiter(
        &mut self,
        end: Offset,
        now: Duration,
        sync_time: Duration,
    ) -> SyncDue {
        match self.admit(end, now) {
            Admission::Durable | Admission::WithinWindow { .. } => {
                self.sync_due(end, now, sync_time)
            }
            Admission::MustWait => SyncDue::Now,
        }
    }

    /// Notes that everything before `durable` is on disk. Follow it with [`Self::release`].
    pub(super) fn on_synced(&mut self, durable: Offset) {
        self.durable = self.durable.max(durable);
        if self.durable >= self.acknowledged {
            self.acknowledged = self.durable;
            self.marks.clear();
        }
        while self.marks.get(1).is_some_and(|next| next.first <= self.durable) {
            self.marks.pop_front();
        }
    }

    /// The next waiter, if it may be acknowledged. Its sync was asked for when it began to wait.
    pub(super) fn release(&mut self, now: Duration) -> Option<Released<W>> {
        let admission = self.admit(self.waiters.front()?.0, now);
        if matches!(admission, Admission::MustWait) {
            return None;
        }
        let (_, waiter) = self.waiters.pop_front()?;
        admission.release(waiter).ok()
    }

    /// Gives up on the waiters for which `is_late` holds. Their records stay in the log.
    pub(super) fn expire(&mut self, is_late: impl Fn(&W) -> bool) -> Vec<W> {
        if !self.waiters.iter().any(|(_, waiter)| is_late(waiter)) {
            return Vec::new();
        }
        let (late, rest): (VecDeque<_>, _) = self.waiters.drain(..).partition(|it| is_late(&it.1));
        self.waiters = rest;
        late.into_iter().map(|(_, waiter)| waiter).collect()
    }

    /// Gives up on every waiter.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = W> {
        self.waiters.drain(..).map(|(_, waiter)| waiter)
    }

    /// Counts the records before `end` as acknowledged, if the rule allows.
    fn admit(&mut self, end: Offset, now: Duration) -> Admission {
        if end <= self.durable {
            return Admission::Durable;
        }
        let FlushRule::Window { age_max, records_max } = self.rule else {
            return Admission::MustWait;
        };
        let expires = self.marks.front().map_or(now, |mark| mark.at) + usable(age_max);
        let is_full = now >= expires || records_max.is_some_and(|max| end - self.durable > max);
        if is_full || self.durable < self.strict_before || end > self.kept {
            return Admission::MustWait;
        }
        if end > self.acknowledged {
            if self.marks.back().is_none_or(|last| now >= last.at + age_max / MARKS_PER_WINDOW) {
                self.marks.push_back(Mark { first: self.acknowledged, at: now });
            }
            self.acknowledged = end;
        }
        Admission::WithinWindow { expires }
    }

    fn sync_due(&mut self, end: Offset, now: Duration, sync_time: Duration) -> SyncDue {
        let FlushRule::Window { age_max, records_max } = self.rule else {
            return SyncDue::Now;
        };
        // Half of the records may gather while the other half is being synced.
        if records_max.is_some_and(|max| end - self.requested.max(self.durable) >= (max + 1) / 2) {
            self.requested = end;
            return SyncDue::Now;
        }
        // Leave time for three syncs: one that is under way, this one, and one more as a margin.
        match usable(age_max).saturating_sub((3 * sync_time).max(age_max / 4)) {
            Duration::ZERO => SyncDue::Now,
            delay => SyncDue::By(now + delay),
        }
    }
}

/// The last tenth of a window is left for an acknowledgement to reach its producer.
fn usable(age_max: Duration) -> Duration {
    age_max - age_max / 10
}
