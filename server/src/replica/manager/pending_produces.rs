//! The produce requests that one core has yet to answer: Kafka's produce purgatory.
//!
//! A core answers its share of a request once, when the last append of that share has completed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::{Clock, RoundStats};
use flushline_records::{Offset, PartitionId};
use metrics::Histogram;
use slab::Slab;
use tokio::sync::oneshot;

use super::append_times::AppendTimes;
use crate::api_error::ApiError;
use crate::replica::partition::{Outcome, RoundTimes, Waiter};

/// Where a batch is in its log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AppendInfo {
    pub(crate) partition: PartitionId,
    pub(crate) base_offset: Offset,
    pub(crate) next_offset: Offset,
    pub(crate) log_start: Offset,
}

/// The answer to one core's share of a request.
#[derive(Default)]
pub(crate) struct AppendResult {
    /// One for each append, in order.
    pub(crate) outcomes: Vec<Result<AppendInfo, ApiError>>,
    /// Set if a flush window has acknowledged a batch that is not yet durable. From this time on,
    /// the producer may be answered only once the batches are durable.
    pub(crate) expires: Option<Duration>,
    pub(crate) times: AppendTimes,
}

/// One core's share of a request, while any of its appends waits.
struct DelayedProduce {
    result: AppendResult,
    /// The appends that wait, plus one until [`PendingProduces::seal`].
    waiting: usize,
    /// Set if a full flush window is among the causes of the wait.
    held_back_since: Option<Duration>,
    reply: oneshot::Sender<AppendResult>,
}

pub(super) struct PendingProduces {
    produces: RefCell<Slab<DelayedProduce>>,
    clock: Rc<dyn Clock>,
    /// Records how long full flush windows hold produces back.
    hold_seconds: Histogram,
    /// The latest round that committed records.
    latest_round: Cell<Option<RoundStats>>,
}

impl PendingProduces {
    pub(super) fn new(clock: Rc<dyn Clock>, hold_seconds: Histogram) -> Self {
        Self { produces: RefCell::default(), clock, hold_seconds, latest_round: Cell::new(None) }
    }

    /// Call it before the replicas hear of these rounds.
    pub(super) fn note_rounds(&self, rounds: &[RoundStats]) {
        if let Some(&round) = rounds.last() {
            self.latest_round.set(Some(round));
        }
    }

    /// The latest round, for the appends that it completes at `now`.
    pub(super) fn latest_round(&self, now: Duration) -> RoundTimes {
        let start = self.latest_round.get().map(|round| (round.began(), round.submitted()));
        let (began, submitted) = start.unwrap_or_default();
        RoundTimes { began, submitted, ended: now }
    }

    /// Begins a produce of this many appends, and returns its key. It is not answered before
    /// [`Self::seal`], even if all the appends added so far have completed.
    pub(super) fn open(
        &self,
        appends: usize,
        now: Duration,
        reply: oneshot::Sender<AppendResult>,
    ) -> usize {
        let outcomes = Vec::with_capacity(appends);
        let result = AppendResult { outcomes, expires: None, times: AppendTimes::new(now) };
        let produce = DelayedProduce { result, waiting: 1, held_back_since: None, reply };
        self.produces.borrow_mut().insert(produce)
    }

    /// Adds an append that is in its log, and returns the waiter that will complete it.
    pub(super) fn add_waiting(
        &self,
        key: usize,
        info: AppendInfo,
        deadline: Option<Duration>,
    ) -> Waiter {
        let produce = &mut self.produces.borrow_mut()[key];
        let index = produce.result.outcomes.len();
        produce.result.outcomes.push(Ok(info));
        produce.waiting += 1;
        Waiter {
            produce: key,
            index,
            end: info.next_offset,
            deadline,
            round: None,
            has_awaited_followers: false,
        }
    }

    pub(super) fn add_failed(&self, key: usize, error: ApiError) {
        self.produces.borrow_mut()[key].result.outcomes.push(Err(error));
    }

    /// Notes that a full flush window holds back one of the appends.
    pub(super) fn mark_held_back(&self, key: usize, now: Duration) {
        self.produces.borrow_mut()[key].held_back_since = Some(now);
    }

    /// Notes that every append has been added.
    pub(super) fn seal(&self, key: usize) {
        self.count_down(&mut self.produces.borrow_mut(), key);
    }

    /// Ends the wait of one append.
    pub(super) fn complete(&self, waiter: &Waiter, outcome: Outcome) {
        let produces = &mut *self.produces.borrow_mut();
        let result = &mut produces[waiter.produce].result;
        debug_assert!(
            matches!(&result.outcomes[waiter.index], Ok(info) if info.next_offset == waiter.end),
            "a waiter completed an append that is not its own, or that had failed"
        );
        result.times.last_partition =
            result.outcomes[waiter.index].as_ref().ok().map(|info| info.partition);
        result.times.note_completed(waiter, outcome.is_err(), &*self.clock);
        match outcome {
            Ok(expires) => result.expires = result.expires.into_iter().chain(expires).min(),
            Err(error) => result.outcomes[waiter.index] = Err(error),
        }
        self.count_down(produces, waiter.produce);
    }

    fn count_down(&self, produces: &mut Slab<DelayedProduce>, key: usize) {
        produces[key].waiting -= 1;
        if produces[key].waiting == 0 {
            let mut produce = produces.remove(key);
            produce.result.times.finish(produce.held_back_since.is_some(), &*self.clock);
            if let Some(since) = produce.held_back_since {
                self.hold_seconds.record(self.clock.now().saturating_sub(since));
            }
            // The producer may have gone.
            let _ = produce.reply.send(produce.result);
        }
    }
}
