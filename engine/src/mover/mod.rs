//! Moves records out of shared files: late, in large runs, and in the time that commits leave.
//!
//! A *pass* vacates some files, its *victims*. A segment with enough bytes gets them written to its
//! own file. The bytes of quieter ones go side by side into a new sorted file, so they cost no file
//! or sync of their own. An extent changes only once the copy is durable, and only in memory: until
//! the next checkpoint, a crash finds the bytes in their old place.

mod copy;
mod index;
mod policy;
mod tasks;
mod write;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use policy::Pass;
use tasks::Task;

use crate::commit::CommitQueue;
use crate::disk::Fault;
use crate::env::Env;
use crate::error::{Damage, OpenError};
use crate::journal::{Catalog, CheckpointSchedule, Journal};
use crate::log::LogTable;
use crate::paths::{FileId, JOURNALS};
use crate::read::Reader;
use crate::segments::Segments;
use crate::space::Space;

/// How long the victims of a failed pass are left alone.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A pass pauses after looking at this many logs.
const LOGS_PER_SLICE: usize = 1024;

pub(crate) struct Mover {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    queue: Rc<CommitQueue>,
    catalog: Rc<Catalog>,
    journal: Rc<Journal>,
    schedule: Rc<CheckpointSchedule>,
    segments: Rc<Segments>,
    space: Rc<Space>,
    reader: Rc<Reader>,
    moved_bytes: Cell<u64>,
}

/// Why some bytes have stayed where they were.
enum Failure {
    Unreadable(Damage),
    Disk { path: String, fault: Fault },
}

impl Mover {
    #[expect(clippy::too_many_arguments, reason = "one for each part that it uses")]
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        queue: Rc<CommitQueue>,
        catalog: Rc<Catalog>,
        journal: Rc<Journal>,
        schedule: Rc<CheckpointSchedule>,
        segments: Rc<Segments>,
        space: Rc<Space>,
        reader: Rc<Reader>,
    ) -> Self {
        Self {
            env,
            logs,
            queue,
            catalog,
            journal,
            schedule,
            segments,
            space,
            reader,
            moved_bytes: Cell::new(0),
        }
    }

    pub(crate) fn moved_bytes(&self) -> u64 {
        self.moved_bytes.get()
    }

    /// Never returns.
    pub(crate) async fn run(&self) {
        let (mut indexed_after, mut was_failing) = (0, false);
        loop {
            if indexed_after < self.schedule.completed() && !self.space.is_full() {
                indexed_after = self.schedule.completed();
                self.write_indexes().await;
            }
            let Some(pass) = self.due_pass() else {
                self.env.wake.mover.notified().await;
                continue;
            };
            let failure = self.carry_out(&pass).await.err();
            for &victim in &pass.victims {
                self.catalog.update(victim, |file| {
                    file.retry_at = file.retry_at.max(self.env.clock.now() + RETRY_DELAY);
                });
            }
            if !std::mem::replace(&mut was_failing, failure.is_some())
                && let Some(failure) = failure
            {
                let (directory, error) = (self.env.io.disk.locate(JOURNALS), self.error(failure));
                tracing::warn!("cannot move records out of {directory}, and keep trying: {error}");
            }
        }
    }

    /// Moves every byte to its segment's own file, while the store is not serving. All segments
    /// must be closed.
    pub(crate) async fn drain(&self) -> Result<(), OpenError> {
        let pass = Pass::new(self.logs.usage().files().collect(), Some(0));
        self.carry_out(&pass).await.map_err(|failure| self.error(failure))?;
        assert!(
            self.logs.usage().files().next().is_none(),
            "a pass has left bytes behind in silence"
        );
        Ok(())
    }

    /// Moves the bytes in `file` to a sorted file, while the store is not serving.
    pub(crate) async fn vacate(&self, file: FileId) -> Result<(), OpenError> {
        let pass = Pass::new([file].into_iter().collect(), None);
        self.carry_out(&pass).await.map_err(|failure| self.error(failure))
    }

    fn error(&self, failure: Failure) -> OpenError {
        match failure {
            Failure::Unreadable(damage) => OpenError::Damaged(damage),
            Failure::Disk { path, fault } => self.env.io.open_error(&path, fault),
        }
    }

    /// Goes through the logs in the order in which a round has their bytes. It moves all that it
    /// can, and returns the last failure.
    async fn carry_out(&self, pass: &Pass) -> Result<(), Failure> {
        let mut logs =
            Vec::from_iter(self.logs.all().values().map(|it| (it.state.partition, it.state.id)));
        logs.sort_unstable();
        let (mut group, mut group_bytes, mut outcome) = (Vec::new(), 0, Ok(()));
        let bytes_max = self.env.config.move_bytes_max();
        for (rank, &(_, id)) in logs.iter().enumerate() {
            let share = rank as f64 / logs.len() as f64;
            let tasks = self.logs.get(id).map(|log| Task::all_of(&log, pass, share, bytes_max));
            for task in tasks.into_iter().flatten() {
                if group_bytes + task.len() > bytes_max {
                    outcome = self.move_group(std::mem::take(&mut group)).await.and(outcome);
                    group_bytes = 0;
                }
                group_bytes += task.len();
                group.push(task);
            }
            if (rank + 1) % LOGS_PER_SLICE == 0 {
                self.env.pause().await;
            }
        }
        self.move_group(group).await.and(outcome)
    }

    async fn move_group(&self, tasks: Vec<Task>) -> Result<(), Failure> {
        if tasks.is_empty() || self.logs.is_offline() {
            return Ok(());
        }
        let copy = self.read(tasks).await?;
        let own = self.write_own_files(&copy).await;
        let sorted = self.write_sorted_file(&copy).await;
        self.env.wake.committer.notify_one();
        copy.unreadable.map_or(own.and(sorted), |damage| Err(Failure::Unreadable(damage)))
    }
}
