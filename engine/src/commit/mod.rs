//! Group commit: makes the staged work of all of a store's logs durable, one *round* at a time.
//!
//! A round is one journal write, and a *direct write* to the segment of each log with a large
//! append. One round is in flight at a time, and what arrives meanwhile forms the next. Nothing is
//! applied to a log, and so nothing can be acknowledged, before the journal's sync has returned.

mod plan;
mod queue;
mod round;

use std::rc::Rc;

use plan::{Plan, Planner};
pub(crate) use queue::CommitQueue;

use crate::disk::File;
use crate::env::Env;
use crate::journal::{CheckpointSchedule, Journal};
use crate::log::{LogTable, Phase};
use crate::segments::Segments;
use crate::space::Space;

pub(crate) struct Committer {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    queue: Rc<CommitQueue>,
    journal: Rc<Journal>,
    schedule: Rc<CheckpointSchedule>,
    segments: Rc<Segments>,
    space: Rc<Space>,
}

enum Step {
    Commit(Plan),
    Wait,
    Stop,
}

impl Committer {
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        queue: Rc<CommitQueue>,
        journal: Rc<Journal>,
        schedule: Rc<CheckpointSchedule>,
        segments: Rc<Segments>,
        space: Rc<Space>,
    ) -> Self {
        Self { env, logs, queue, journal, schedule, segments, space }
    }

    /// Commits until the store is offline, or is closing and has sealed its last round.
    ///
    /// `begin_checkpoint_if_due` is called only between rounds, where the logs' state and the
    /// journal's head agree.
    pub(crate) async fn run(&self, journal_file: &File, begin_checkpoint_if_due: impl Fn()) {
        loop {
            match self.next_step(&begin_checkpoint_if_due) {
                Step::Commit(plan) => self.commit(journal_file, plan).await,
                Step::Wait => self.env.wake.committer.notified().await,
                Step::Stop => return,
            }
        }
    }

    fn next_step(&self, begin_checkpoint_if_due: impl Fn()) -> Step {
        if self.logs.is_offline() {
            return Step::Stop;
        }
        begin_checkpoint_if_due();
        let (queue, is_closing) = (&self.queue, self.logs.is_in(&Phase::Closing));
        if is_closing {
            queue.set_sync_wanted(true);
        }
        // A seal alone takes no staged appends: their flush windows say when they are due.
        let is_seal_due = queue.is_seal_due(is_closing);
        let is_due = queue.is_sync_wanted() || is_seal_due;
        let plan = if is_due { Planner::new(self).plan(is_seal_due) } else { None };

        let has_backlog = !queue.is_empty();
        if !has_backlog && !plan.as_ref().is_some_and(|plan| plan.is_partial) {
            queue.set_sync_wanted(false);
        }
        queue.set_committing(plan.is_some() || (is_due && has_backlog));
        if let Some(plan) = plan {
            return Step::Commit(plan);
        }

        // Work that does not fit an empty journal lacks reserved space, and no checkpoint helps it.
        let can_checkpoint_help = has_backlog && self.journal.used() > 0;
        if is_due && can_checkpoint_help && !self.schedule.is_running() {
            self.schedule.mark_wanted();
            begin_checkpoint_if_due();
        }
        let has_given_up = self.schedule.failures() >= CheckpointSchedule::ATTEMPTS;
        if is_closing && (!can_checkpoint_help || has_given_up) { Step::Stop } else { Step::Wait }
    }
}
