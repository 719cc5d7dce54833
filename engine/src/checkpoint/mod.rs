//! Checkpoints: the state of all of a store's logs, captured between two rounds.
//!
//! A checkpoint moves no records. It says where they are, with the same few syncs for any number of
//! logs. Once it has durably replaced the previous one, a start replays less, and the shared files
//! that were vacated before it are free.

mod file;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

pub(crate) use file::{Checkpoint, Ending, Preamble, StoredFile};

use crate::commit::CommitQueue;
use crate::disk::Fault;
use crate::env::Env;
use crate::error::{Error, OpenError};
use crate::format;
use crate::journal::{Catalog, CheckpointSchedule, Journal};
use crate::log::{LogTable, Phase};
use crate::paths::FileId;
use crate::rules::without_rule;
use crate::segments::Segments;
use crate::space::Space;

const RETRY_DELAY: Duration = Duration::from_millis(200);

pub(crate) struct Checkpointer {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    queue: Rc<CommitQueue>,
    catalog: Rc<Catalog>,
    journal: Rc<Journal>,
    schedule: Rc<CheckpointSchedule>,
    segments: Rc<Segments>,
    space: Rc<Space>,
    /// Captured between two rounds, and not yet picked up by [`Self::run`].
    pending: RefCell<Option<PendingCheckpoint>>,
}

/// What a checkpoint that has begun will settle. The table of logs has its snapshot.
struct PendingCheckpoint {
    journal_written: u64,
    debt_bytes: u64,
    vacated: Vec<FileId>,
}

impl Checkpointer {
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
            pending: RefCell::default(),
        }
    }

    /// Captures a checkpoint for [`Self::run`] to write. Call it only between two rounds.
    pub(crate) fn begin_if_due(&self) {
        let is_due = self.schedule.is_due() || self.space.debt_bytes() > self.space.debt_room();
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
            if let Err(fault) = &outcome
                && fault.is_retriable()
            {
                self.space.note_checkpoint_fault(fault);
                is_stuck = !self.make_room(fault).await;
                if is_stuck {
                    if self.schedule.failures() == 0 {
                        tracing::warn!(
                            "a checkpoint cannot write {}, and keeps trying: {fault}",
                            self.env.io.disk.locate(&self.env.files.checkpoint())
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
        let (io, path, mut attempts) = (&self.env.io, self.env.files.checkpoint(), 0);
        loop {
            if let Err(Error::Offline(cause)) = self.logs.check_online() {
                return Err(OpenError::Io {
                    file: io.disk.locate(&path),
                    cause: cause.to_string(),
                });
            }
            let Err(fault) = self.write(self.capture(ending())).await else { return Ok(()) };
            attempts += usize::from(!(fault.is_retriable() && self.make_room(&fault).await));
            if attempts == CheckpointSchedule::ATTEMPTS {
                return Err(io.open_error(&path, fault));
            }
        }
    }

    /// Returns whether `fault` was a lack of space, and a reserve had some to release.
    async fn make_room(&self, fault: &Fault) -> bool {
        fault.is_out_of_space() && self.space.release_reserve(self.space.checkpoint_bytes()).await
    }

    fn capture(&self, ending: Ending) -> PendingCheckpoint {
        let deleted = self.logs.garbage().deleted().map(|log| log.directory.clone()).collect();
        let preamble = Preamble { ending, head: self.journal.head(), deleted };
        self.logs.begin_snapshot(format::encode(&preamble));
        PendingCheckpoint {
            journal_written: self.journal.written(),
            debt_bytes: self.space.debt_bytes(),
            vacated: self.catalog.vacated().into_iter().map(|(id, _)| id).collect(),
        }
    }

    /// If it fails, the journal still has everything, and the next checkpoint starts over. The
    /// store is offline unless the fault is retriable.
    async fn write(&self, pending: PendingCheckpoint) -> Result<(), Fault> {
        without_rule!(FreeAfterCheckpoint => self.free(&pending.vacated));
        let mut body = loop {
            match self.logs.continue_snapshot(self.env.config.write_bytes_max / 64) {
                Some(encoded) => break encoded,
                None => self.env.pause().await,
            }
        };
        self.catalog.note_stale_files();
        let files = Vec::from_iter(self.catalog.files().iter().map(|(&id, file)| StoredFile {
            id,
            len: file.len,
            stale_for: file.stale_since.map(|_| self.catalog.stale_age_of(file)),
        }));
        format::encode_into(&mut body, &files);
        let (path, file) = (self.env.files.checkpoint(), format::CHECKPOINT.two_copies(&body));
        drop(body);
        self.space.set_checkpoint_bytes(file.len() as u64);
        if let Err(fault) = self.env.io.replace(&path, file).await {
            if !fault.is_retriable() {
                self.logs.store_write_failed(&path, &fault);
            }
            return Err(fault);
        }
        self.journal.note_checkpointed(pending.journal_written);
        self.schedule.note_completed();
        self.space.note_checkpoint_completed(pending.debt_bytes, self.queue.staged_bytes());
        self.free(&pending.vacated);
        self.env.wake.committer.notify_one();
        self.env.wake.mover.notify_one();
        Ok(())
    }

    fn free(&self, files: &[FileId]) {
        for &id in files {
            self.segments.close_shared(id);
        }
        self.catalog.free(files);
        self.logs.announce();
    }
}
