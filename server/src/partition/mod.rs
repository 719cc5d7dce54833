//! One partition as its leader sees it: the flush rule, the high watermark and who waits on them.
//!
//! Consumers are told of records exactly when their producer may be.

mod arrivals;
#[cfg(test)]
mod simulation;
mod window;

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use arrivals::Arrivals;
use arrivals::Watchers;
use flushline_engine::{LeaderEpoch, Offset};
use window::Window;
pub(crate) use window::{Released, SyncDue};

use crate::refusal::Refusal;
use crate::settings::FlushRule;

/// An append that waits to be acknowledged.
pub(crate) struct Waiter {
    /// The request's share on this core, and the append's place in that.
    pub(crate) ticket: usize,
    pub(crate) place: usize,
    /// What it added to the log: nothing, if it was a duplicate.
    pub(crate) bytes: usize,
}

/// What has been appended since the start, without duplicates.
#[derive(Clone, Copy, Default)]
pub(crate) struct Intake {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

pub(crate) struct Replica {
    pub(crate) intake: Intake,
    epoch: LeaderEpoch,
    window: Window<Waiter>,
    watchers: Watchers,
}

impl Replica {
    pub(crate) fn new(epoch: LeaderEpoch, rule: FlushRule, durable: Offset) -> Self {
        let (intake, watchers) = Default::default();
        Self { intake, epoch, window: Window::new(rule, durable), watchers }
    }

    pub(crate) fn reconfigure(&mut self, epoch: LeaderEpoch, rule: FlushRule) {
        self.epoch = epoch;
        self.window.set_rule(rule);
    }

    pub(crate) fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Refuses a client that believes in another epoch than ours.
    pub(crate) fn check_epoch(&self, believed: Option<LeaderEpoch>) -> Result<(), Refusal> {
        match believed.map_or(Ordering::Equal, |believed| believed.cmp(&self.epoch)) {
            Ordering::Less => Err(Refusal::FencedEpoch),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(Refusal::UnknownEpoch),
        }
    }

    pub(crate) fn rule(&self) -> FlushRule {
        self.window.rule()
    }

    pub(crate) fn high_watermark(&self) -> Offset {
        self.window.acknowledged()
    }

    pub(crate) fn unsynced_records(&self) -> i64 {
        self.window.unsynced_records()
    }

    pub(crate) fn unsynced_age(&self, now: Duration) -> Duration {
        self.window.unsynced_age(now)
    }

    /// Counts what passes the high watermark from now on towards `arrivals`.
    pub(crate) fn watch(&mut self, arrivals: &Arc<Arrivals>) {
        self.watchers.add(arrivals);
    }

    /// See [`Window::append`].
    pub(crate) fn appended(
        &mut self,
        end: Offset,
        waiter: Waiter,
        now: Duration,
        sync_time: Duration,
    ) -> (Option<Released<Waiter>>, SyncDue) {
        let (released, due) = self.window.append(end, waiter, now, sync_time);
        if let Some(released) = &released {
            self.watchers.announce(released.waiter.bytes);
        }
        (released, due)
    }

    /// Hands each append that the sync sets free to `acknowledge`.
    pub(crate) fn synced(
        &mut self,
        durable: Offset,
        now: Duration,
        mut acknowledge: impl FnMut(Released<Waiter>),
    ) {
        self.window.synced(durable);
        let mut bytes = 0;
        while let Some(released) = self.window.release(now) {
            bytes += released.waiter.bytes;
            acknowledge(released);
        }
        self.watchers.announce(bytes);
    }

    /// The log is offline: ends the waits of fetches, and gives up the appends.
    pub(crate) fn failed(&mut self) -> impl Iterator<Item = Waiter> {
        self.watchers.dismiss();
        self.window.abandon()
    }
}
