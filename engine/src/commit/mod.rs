//! Group commit: makes the staged work of all of a store's logs durable, one *round* at a time.
//!
//! A round is one journal write, and a *direct write* to the segment of each log with a large
//! append. One round is in flight at a time, and what arrives meanwhile forms the next. Nothing is
//! applied to a log, and so nothing can be acknowledged, before the journal's sync has returned.

mod lay_out;
mod plan;
mod queue;
mod round;

use std::rc::Rc;

use lay_out::Plan;
use plan::Planner;
pub(crate) use plan::Unplanned;
pub(crate) use queue::CommitQueue;

use crate::env::Env;
use crate::journal::{CheckpointSchedule, Journal};
use crate::log::{LogTable, Phase};
use crate::preparer::Preparer;
use crate::segments::Segments;
use crate::space::Space;
use crate::tail::Tail;

pub(crate) struct Committer {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    queue: Rc<CommitQueue>,
    journal: Rc<Journal>,
    schedule: Rc<CheckpointSchedule>,
    segments: Rc<Segments>,
    space: Rc<Space>,
    preparer: Rc<Preparer>,
    tail: Rc<Tail>,
}

enum Step {
    Commit(Box<Plan>),
    Wait,
    Stop,
}

impl Committer {
    #[expect(clippy::too_many_arguments, reason = "one for each part that it uses")]
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        queue: Rc<CommitQueue>,
        journal: Rc<Journal>,
        schedule: Rc<CheckpointSchedule>,
        segments: Rc<Segments>,
        space: Rc<Space>,
        preparer: Rc<Preparer>,
        tail: Rc<Tail>,
    ) -> Self {
        Self { env, logs, queue, journal, schedule, segments, space, preparer, tail }
    }

    /// Commits until the store is offline, or is closing and has sealed its last round.
    ///
    /// `begin_checkpoint_if_due` is called only between rounds, where the logs' state and the
    /// journal's head agree.
    pub(crate) async fn run(&self, begin_checkpoint_if_due: impl Fn()) {
        loop {
            let began = self.env.clock.now();
            match self.next_step(&begin_checkpoint_if_due) {
                Step::Commit(plan) => self.commit(*plan, began).await,
                Step::Wait => self.env.wake.committer.notified().await,
                Step::Stop => return,
            }
        }
    }

    /// Commits rounds until none can be planned, and says why. [`Self::run`] must not be running.
    pub(crate) async fn commit_staged(&self) -> Unplanned {
        while !self.logs.is_offline() {
            self.queue.set_sync_wanted(true);
            match self.plan(true, false) {
                Ok(plan) => self.commit(plan, self.env.clock.now()).await,
                Err(unplanned) => return unplanned,
            }
        }
        Unplanned::Nothing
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
        let plan = self.plan(is_due, is_seal_due);

        let has_backlog = !queue.is_empty();
        if !has_backlog && !plan.as_ref().is_ok_and(|plan| plan.is_partial) {
            queue.set_sync_wanted(false);
        }
        queue.set_committing(plan.is_ok() || (is_due && has_backlog));
        let is_help_coming = match plan {
            Ok(plan) => return Step::Commit(Box::new(plan)),
            Err(Unplanned::Nothing) => false,
            Err(Unplanned::NeedsFile(_)) => !self.preparer.has_given_up(),
            Err(Unplanned::NeedsMove) => true,
            // A debt that does not fit an empty journal lacks reserved space instead.
            Err(Unplanned::NeedsCheckpoint) if self.journal.used() == 0 => false,
            Err(Unplanned::NeedsCheckpoint) => {
                if !self.schedule.is_running() {
                    self.schedule.mark_wanted();
                    begin_checkpoint_if_due();
                }
                self.schedule.failures() < CheckpointSchedule::ATTEMPTS
            }
        };
        if is_closing && !is_help_coming { Step::Stop } else { Step::Wait }
    }

    fn plan(&self, is_due: bool, is_seal_due: bool) -> Result<Plan, Unplanned> {
        if self.journal.is_link_due() {
            return Ok(self.lay_out_link());
        } else if !is_due {
            return Err(Unplanned::Nothing);
        }
        match Planner::new(self).plan(is_seal_due) {
            Err(Unplanned::NeedsFile(bytes)) if self.journal.want_file_for(bytes) => {
                Ok(self.lay_out_link())
            }
            planned => planned,
        }
    }
}
