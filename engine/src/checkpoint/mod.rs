//! Checkpoints: the state of all of a store's logs, captured between two rounds.
//!
//! The journal up to that point is reused only after the segments durably hold every byte that the
//! captured state describes, and that state has durably replaced the previous checkpoint.

mod file;
mod flush;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
pub(crate) use file::{Checkpoint, Ending};
use flush::DirtySegment;

use crate::commit::CommitQueue;
use crate::disk::Fault;
use crate::env::Env;
use crate::error::{Error, OpenError};
use crate::journal::{CheckpointSchedule, Journal};
use crate::log::{LogId, LogTable, Phase, SegmentKey};
use crate::rules::without_rule;
use crate::segments::Segments;
use crate::space::{Debt, Space};

const RETRY_DELAY: Duration = Duration::from_millis(200);

pub(crate) struct Checkpointer {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    queue: Rc<CommitQueue>,
    journal: Rc<Journal>,
    schedule: Rc<CheckpointSchedule>,
    segments: Rc<Segments>,
    space: Rc<Space>,
    /// Captured between two rounds, and not yet picked up by [`Self::run`].
    pending: RefCell<Option<PendingCheckpoint>>,
}

/// A checkpoint that has been captured, and what must be written before it counts.
struct PendingCheckpoint {
    journal_head: u64,
    debt: Debt,
    file: Bytes,
    segments: VecDeque<DirtySegment>,
    indexes: Vec<SegmentKey>,
    /// The logs with a closed segment whose file still has spare blocks.
    padded: Vec<LogId>,
}

/// Why a checkpoint stopped early. The journal still has everything, and the next one starts over.
enum Interrupted {
    Retriable {
        path: String,
        fault: Fault,
    },
    /// The store has gone offline, or a log has, whose bytes the next checkpoint sets aside.
    Offline,
}

impl Checkpointer {
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        queue: Rc<CommitQueue>,
        journal: Rc<Journal>,
        schedule: Rc<CheckpointSchedule>,
        segments: Rc<Segments>,
        space: Rc<Space>,
    ) -> Self {
        Self { env, logs, queue, journal, schedule, segments, space, pending: RefCell::default() }
    }

    /// Captures a checkpoint for [`Self::run`] to write. Call it only between two rounds.
    pub(crate) fn begin_if_due(&self) {
        let is_due = self.schedule.is_due(self.logs.all().len())
            || self.space.debt().bytes >= self.env.config.reserve_bytes() / 2;
        if is_due && !self.schedule.is_running() {
            let pending = self.capture(Ending::Running(self.journal.next_round()));
            self.pending.replace(Some(pending));
            self.schedule.start_running();
            self.env.wake.checkpointer.notify_one();
        }
    }

    /// Writes the checkpoints that [`Self::begin_if_due`] captures, until the committer has
    /// stopped.
    pub(crate) async fn run(&self) {
        loop {
            let Some(pending) = self.pending.take() else {
                if self.logs.is_offline() || self.logs.is_in(&Phase::Drained) {
                    return;
                }
                self.env.wake.checkpointer.notified().await;
                continue;
            };
            let outcome = self.write(pending).await;
            let mut is_stuck = false;
            if let Err(Interrupted::Retriable { path, fault }) = &outcome {
                self.space.note_checkpoint_fault(fault);
                is_stuck = !self.make_room(fault).await;
                if is_stuck {
                    if self.schedule.failures() == 0 {
                        tracing::warn!(
                            "a checkpoint cannot write {}, and keeps trying: {fault}",
                            self.env.io.disk.locate(path)
                        );
                    }
                    self.env.sleep(RETRY_DELAY).await;
                }
            }
            self.schedule.stop_running();
            if is_stuck {
                self.schedule.note_failure();
            } else {
                self.schedule.reset_failures();
            }
            if outcome.is_err() {
                self.schedule.mark_wanted();
            }
            self.env.wake.committer.notify_one();
        }
    }

    /// Takes a checkpoint while no round can be in flight: at a start and at a stop.
    pub(crate) async fn take_now(&self, ending: impl Fn() -> Ending) -> Result<(), OpenError> {
        let (io, mut attempts) = (&self.env.io, 0);
        loop {
            if let Err(Error::Offline(cause)) = self.logs.check_online() {
                let file = io.disk.locate(&self.env.files.checkpoint());
                return Err(OpenError::Io { file, cause: cause.to_string() });
            }
            match self.write(self.capture(ending())).await {
                Ok(()) => return Ok(()),
                Err(Interrupted::Offline) => {}
                Err(Interrupted::Retriable { path, fault }) => {
                    if !self.make_room(&fault).await {
                        attempts += 1;
                    }
                    if attempts == CheckpointSchedule::ATTEMPTS {
                        return Err(io.open_error(&path, fault));
                    }
                }
            }
        }
    }

    /// Returns whether `fault` was a lack of space, and a reserve had some to release.
    async fn make_room(&self, fault: &Fault) -> bool {
        fault.is_out_of_space() && self.space.release_reserve(self.space.checkpoint_bytes()).await
    }

    fn capture(&self, ending: Ending) -> PendingCheckpoint {
        self.schedule.note_begun();
        let logs = self.logs.all();
        let durable = || logs.values().filter(|log| self.logs.is_creation_durable(log.state.id));
        let (mut segments, mut indexes, mut padded) = (VecDeque::new(), Vec::new(), Vec::new());
        for log in durable().filter(|log| !log.is_offline()) {
            for segment in &log.state.segments {
                let key = SegmentKey { log: log.state.id, segment: segment.id };
                if segment.is_dirty() {
                    segments.push_back(DirtySegment { key, size: segment.size });
                }
                if segment.padded && !segment.open {
                    padded.push(key.log);
                }
                if segment.index.due(!segment.open) > 0 {
                    indexes.push(key);
                }
            }
        }
        let states = durable().map(|log| {
            without_rule!(SetAside => return (&log.state, false));
            (&log.state, log.is_offline())
        });
        let deleted = self.logs.garbage().deleted().map(|log| log.directory.clone()).collect();
        let file = Checkpoint::of(ending, states, deleted).file();
        self.space.set_checkpoint_bytes(file.len() as u64);
        let (journal_head, debt) = (self.journal.head(), self.space.debt());
        PendingCheckpoint { journal_head, debt, file, segments, indexes, padded }
    }

    async fn write(&self, pending: PendingCheckpoint) -> Result<(), Interrupted> {
        self.flush_segments(pending.segments).await?;
        let path = self.env.files.checkpoint();
        match self.env.io.replace(&path, pending.file).await {
            Ok(()) => {}
            Err(fault) if fault.is_retriable() => {
                return Err(Interrupted::Retriable { path, fault });
            }
            Err(fault) => {
                self.logs.store_write_failed(&path, &fault);
                return Err(Interrupted::Offline);
            }
        }
        self.journal.free_to(pending.journal_head);
        self.schedule.note_completed();
        self.space.note_checkpoint_completed(pending.debt, self.queue.staged_debt());
        for log in pending.padded {
            self.logs.garbage().sweep(log);
        }
        self.logs.announce();
        self.env.wake.committer.notify_one();
        self.flush_indexes(pending.indexes).await;
        Ok(())
    }
}
