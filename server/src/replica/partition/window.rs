//! Decides when each append of one partition may be acknowledged, and when to sync.
//!
//! Appends are acknowledged in order. One that is not yet durable is acknowledged only if all the
//! acknowledged, unsynced records then stay within the flush rule's bounds. That check does not
//! depend on any sync being on time, so the bounds hold on a stalled disk too.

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

/// An append whose wait is over.
pub(crate) struct Released<W> {
    pub(crate) waiter: W,
    /// If it is not durable yet: the time from which telling its producer would break the bound.
    pub(crate) expires: Option<Duration>,
}

/// The time at which the records from `first` on began to be acknowledged.
struct Mark {
    first: Offset,
    at: Duration,
}

pub(crate) struct Window<W> {
    rule: FlushRule,
    durable: Offset,
    acknowledged: Offset,
    /// Everything below this is covered by a sync that was asked to start at once.
    requested: Offset,
    /// No window applies to the records before this.
    strict_before: Offset,
    /// Covers exactly the records from `durable` to `acknowledged`.
    marks: VecDeque<Mark>,
    /// Each with the offset after its last record.
    waiters: VecDeque<(Offset, W)>,
}

impl<W> Window<W> {
    pub(crate) fn new(rule: FlushRule, durable: Offset) -> Self {
        let (marks, waiters) = Default::default();
        let (acknowledged, requested, strict_before) = (durable, durable, durable);
        Self { rule, durable, acknowledged, requested, strict_before, marks, waiters }
    }

    pub(crate) fn rule(&self) -> FlushRule {
        self.rule
    }

    /// The new rule binds every acknowledgement from now on.
    pub(crate) fn set_rule(&mut self, rule: FlushRule) {
        self.rule = rule;
    }

    pub(crate) fn require_sync(&mut self, end: Offset) {
        self.strict_before = self.strict_before.max(end);
    }

    /// The offset after the last record that may be acknowledged.
    pub(crate) fn acknowledged(&self) -> Offset {
        self.acknowledged
    }

    pub(crate) fn unsynced_records(&self) -> i64 {
        self.acknowledged - self.durable
    }

    /// How long ago the oldest unsynced record was acknowledged.
    pub(crate) fn unsynced_age(&self, now: Duration) -> Duration {
        self.marks.front().map_or(Duration::ZERO, |mark| now.saturating_sub(mark.at))
    }

    /// Takes an append that ends before `end`, and says when to sync it, given that a sync
    /// takes about `sync_time`. The waiter comes back here or from [`Self::release`].
    pub(crate) fn append(
        &mut self,
        end: Offset,
        waiter: W,
        now: Duration,
        sync_time: Duration,
    ) -> (Option<Released<W>>, SyncDue) {
        if self.waiters.is_empty()
            && let Some(expires) = self.admit(end, now)
        {
            return (Some(Released { waiter, expires }), self.sync_due(end, now, sync_time));
        }
        self.waiters.push_back((end, waiter));
        self.requested = self.requested.max(end);
        (None, SyncDue::Now)
    }

    /// As [`Self::append`] with nobody to wait: [`Self::acknowledged`] shows the outcome.
    pub(crate) fn offer(&mut self, end: Offset, now: Duration, sync_time: Duration) -> SyncDue {
        match self.admit(end, now) {
            Some(_) => self.sync_due(end, now, sync_time),
            None => SyncDue::Now,
        }
    }

    /// Notes that everything before `durable` is on disk. Follow it with [`Self::release`].
    pub(crate) fn synced(&mut self, durable: Offset) {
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
    pub(crate) fn release(&mut self, now: Duration) -> Option<Released<W>> {
        let expires = self.admit(self.waiters.front()?.0, now)?;
        self.waiters.pop_front().map(|(_, waiter)| Released { waiter, expires })
    }

    /// Gives up on the waiters for which `is_late` holds. Their records are still committed.
    pub(crate) fn expire(&mut self, is_late: impl Fn(&W) -> bool) -> Vec<W> {
        if !self.waiters.iter().any(|(_, waiter)| is_late(waiter)) {
            return Vec::new();
        }
        let (late, rest): (VecDeque<_>, _) = self.waiters.drain(..).partition(|it| is_late(&it.1));
        self.waiters = rest;
        late.into_iter().map(|(_, waiter)| waiter).collect()
    }

    /// Gives up on every waiter.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = W> {
        self.waiters.drain(..).map(|(_, waiter)| waiter)
    }

    /// Acknowledges up to `end` if the rule allows, and gives [`Released::expires`].
    fn admit(&mut self, end: Offset, now: Duration) -> Option<Option<Duration>> {
        if end <= self.durable {
            return Some(None);
        }
        let FlushRule::Window { age_max, records_max } = self.rule else { return None };
        let expires = self.marks.front().map_or(now, |mark| mark.at) + usable(age_max);
        let is_full = now >= expires || records_max.is_some_and(|max| end - self.durable > max);
        if is_full || self.durable < self.strict_before {
            return None;
        }
        if end > self.acknowledged {
            if self.marks.back().is_none_or(|last| now >= last.at + age_max / MARKS_PER_WINDOW) {
                self.marks.push_back(Mark { first: self.acknowledged, at: now });
            }
            self.acknowledged = end;
        }
        Some(Some(expires))
    }

    fn sync_due(&mut self, end: Offset, now: Duration, sync_time: Duration) -> SyncDue {
        let FlushRule::Window { age_max, records_max } = self.rule else { return SyncDue::Now };
        // Half of the records may gather while the other half is being synced.
        if records_max.is_some_and(|max| end - self.requested.max(self.durable) >= (max + 1) / 2) {
            self.requested = end;
            return SyncDue::Now;
        }
        // A sync may have to wait for the one before it; the third allows for their spread.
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
