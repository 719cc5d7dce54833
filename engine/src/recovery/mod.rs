//! Recovers one store: reads its checkpoint, replays its journal, takes a new checkpoint, and commits
//! what its tail holds.
//!
//! Recovery changes nothing until it has read everything, and it may be killed at any step: the old
//! checkpoint and the journal stay whole until the new checkpoint has replaced that.

mod chain;
mod format1;
mod replay;
mod scan;
mod tail;

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use crate::checkpoint::{Checkpoint, Checkpointer, Ending, StoredFile};
use crate::commit::{CommitQueue, Committer};
use crate::disk::Fault;
use crate::env::Env;
use crate::error::{Damage, OpenError};
use crate::format;
use crate::journal::{Catalog, FIRST_ROUND_AT, Journal, JournalFile, SharedFile};
use crate::log::{Address, DeletedLog, LogId, LogTable};
use crate::mover::Mover;
use crate::paths::{FileId, JOURNALS};
use crate::preparer::Preparer;
use crate::rules::without_rule;
use crate::segments::Segments;
use crate::space::Space;
use crate::tail::Tail;

pub(crate) struct Recovery {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    catalog: Rc<Catalog>,
    journal: Rc<Journal>,
    segments: Rc<Segments>,
    space: Rc<Space>,
    preparer: Rc<Preparer>,
    checkpointer: Rc<Checkpointer>,
    mover: Rc<Mover>,
    tail: Rc<Tail>,
    queue: Rc<CommitQueue>,
    committer: Rc<Committer>,
    /// The length of a journal of format 1.
    ring_bytes: u64,
    stopped_cleanly: Cell<bool>,
    has_cut_torn_tail: Cell<bool>,
    has_kept_windows: Cell<bool>,
}

/// Whether [`Recovery::read`] keeps the rounds that it has replayed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounds {
    Kept,
    Dropped,
}

/// What [`Recovery::read`] found, besides the state that it left in the table of logs.
pub(crate) struct Recovered {
    /// The journal's files from the checkpoint on, and where its last good round ends.
    files: VecDeque<JournalFile>,
    head: Address,
    is_format_1: bool,
    /// Every shared file of the core that is on the disk.
    listed: Vec<FileId>,
    replayed: usize,
    pub(crate) rounds: Vec<scan::ScannedRound>,
    /// The journal's files that `damage` and `lost` are about.
    pub(crate) damaged_files: BTreeSet<FileId>,
    /// Damage that cost nothing, or only the batches that it names.
    pub(crate) damage: Vec<Damage>,
    /// Damage to the journal that may have cost any log an unknown number of records.
    pub(crate) lost: Vec<Damage>,
    /// The logs that have appended since the last lost round, whose ends are therefore known.
    pub(crate) continued: BTreeSet<LogId>,
    /// The incomplete writes of the last round. None of them was acknowledged as durable.
    pub(crate) torn: Vec<String>,
}

impl Recovered {
    /// Logs what was found, and fails if the core cannot go on without a repair.
    pub(crate) fn report(&self) -> Result<(), OpenError> {
        if let Some(damage) = self.lost.first() {
            return Err(OpenError::Damaged(damage.clone()));
        }
        for torn in &self.torn {
            tracing::warn!("cut a torn tail: {torn}");
        }
        for damage in &self.damage {
            tracing::error!("{damage}");
        }
        Ok(())
    }
}

impl Recovery {
    #[expect(clippy::too_many_arguments, reason = "one for each part that it uses")]
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        catalog: Rc<Catalog>,
        journal: Rc<Journal>,
        segments: Rc<Segments>,
        space: Rc<Space>,
        preparer: Rc<Preparer>,
        checkpointer: Rc<Checkpointer>,
        mover: Rc<Mover>,
        tail: Rc<Tail>,
        queue: Rc<CommitQueue>,
        committer: Rc<Committer>,
        ring_bytes: u64,
    ) -> Self {
        let (stopped_cleanly, has_cut_torn_tail, has_kept_windows) = Default::default();
        Self {
            env,
            logs,
            catalog,
            journal,
            segments,
            space,
            preparer,
            checkpointer,
            mover,
            tail,
            queue,
            committer,
            ring_bytes,
            stopped_cleanly,
            has_cut_torn_tail,
            has_kept_windows,
        }
    }

    /// Whether the checkpoint that was read says [`Ending::Clean`].
    pub(crate) fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly.get()
    }

    pub(crate) fn has_cut_torn_tail(&self) -> bool {
        self.has_cut_torn_tail.get()
    }

    pub(crate) fn has_kept_windows(&self) -> bool {
        self.has_kept_windows.get()
    }

    /// Leaves the store ready to serve, with nothing to replay.
    pub(crate) async fn recover(&self) -> Result<(), OpenError> {
        let recovered = self.read(Rounds::Dropped).await?;
        recovered.report()?;
        self.has_cut_torn_tail.set(!recovered.torn.is_empty());
        if recovered.replayed > 0 {
            let (core, rounds) = (self.env.files.core, recovered.replayed);
            tracing::info!("core {core} replayed {rounds} rounds of its journal");
        }
        self.settle(recovered, None).await?;
        self.space.take_reserve().await;
        self.space.top_up_reserve().await;
        self.space.review(0);
        self.replay_tail().await
    }

    /// Rebuilds the logs' state in memory. Apart from syncs, it leaves the disk as it is.
    pub(crate) async fn read(&self, rounds: Rounds) -> Result<Recovered, OpenError> {
        let (io, files, path) = (&self.env.io, self.env.files, self.env.files.checkpoint());
        let failed = |fault| io.open_error(JOURNALS, fault);
        self.sync_names().await.map_err(failed)?;
        let missing =
            || OpenError::Damaged(Damage::new(io.disk.locate(&path), 0, "the file is missing"));
        let loaded = format::CHECKPOINT.load(io, &path).await?.ok_or_else(missing)?;
        let is_format_1 = loaded.version == 1;
        let checkpoint = if is_format_1 {
            format1::decode(&loaded, io, &path)
        } else {
            loaded.decode(io, &path)
        }?;
        let names = io.list(JOURNALS).map_err(failed)?;
        let mut listed =
            Vec::from_iter(names.iter().flat_map(|name| files.shared_file_named(name)));
        listed.sort_unstable();
        let mut recovered = Recovered {
            files: VecDeque::new(),
            head: checkpoint.preamble.head,
            is_format_1,
            listed,
            replayed: 0,
            rounds: Vec::new(),
            damaged_files: BTreeSet::new(),
            damage: Vec::from_iter(loaded.damage),
            lost: Vec::new(),
            continued: BTreeSet::new(),
            torn: Vec::new(),
        };
        let ending = checkpoint.preamble.ending;
        self.restore(checkpoint);
        self.read_journal(ending, rounds, &mut recovered).await?;
        Ok(recovered)
    }

    async fn sync_names(&self) -> Result<(), Fault> {
        without_rule!(RecoverySync => return Ok(()));
        self.env.io.sync_directory(JOURNALS).await
    }

    fn restore(&self, Checkpoint { preamble, logs, files }: Checkpoint) {
        self.stopped_cleanly.set(matches!(preamble.ending, Ending::Clean));
        for directory in preamble.deleted {
            self.logs.garbage().add_deleted(DeletedLog { id: None, directory });
        }
        for log in logs {
            self.logs.restore(log);
        }
        for file in files {
            self.add_to_catalog(file);
        }
    }

    fn add_to_catalog(&self, StoredFile { id, len, stale_for }: StoredFile) {
        let now = Some(self.env.clock.now());
        let (stale_since, stale_before) = (stale_for.and(now), stale_for.unwrap_or_default());
        self.catalog.insert(
            id,
            SharedFile { len, sealed_at: now, stale_since, stale_before, ..SharedFile::default() },
        );
    }

    /// Call it after [`Self::read`]. It begins the journal anew, and takes a checkpoint that says
    /// `ending`, or with `None` that the broker is running.
    pub(crate) async fn settle(
        &self,
        recovered: Recovered,
        ending: Option<Ending>,
    ) -> Result<(), OpenError> {
        let Recovered { mut files, mut head, is_format_1, listed, damaged_files, .. } = recovered;
        for &id in &listed {
            if !self.catalog.files().contains_key(&id) {
                self.add_to_catalog(StoredFile { id, len: 0, stale_for: None });
            }
        }
        if is_format_1 {
            tracing::info!("core {} converts its files to format 2", self.env.files.core);
            // A partial last block is in its segment's file, where it must not be written again.
            self.logs.update_all(|log| log.state.close_last_segment());
            self.mover.vacate(FileId::SET_ASIDE).await?;
        }
        files.retain(|file| file.id >= head.file);
        if is_format_1 || !damaged_files.is_empty() {
            let last = listed.into_iter().filter(|id| id.is_journal()).fold(head.file, FileId::max);
            files = [self.new_file(last.next()).await?].into();
            head = Address::new(last.next(), FIRST_ROUND_AT);
        }
        for file in &files {
            file.fill_holes(&self.env.io).await;
            self.catalog.update(file.id, |file| file.sealed_at = None);
        }
        self.journal.begin(self.new_salt(), files, head.position());
        self.logs.update_all(|log| {
            log.forget_staged();
            self.logs.garbage().sweep(log.state.id);
        });
        let ending = ending.unwrap_or(Ending::Running(self.journal.next_round()));
        self.checkpointer.take_now(|| ending).await
    }

    async fn new_file(&self, id: FileId) -> Result<JournalFile, OpenError> {
        loop {
            let fault = match self.preparer.prepare(id).await {
                Ok(file) => return Ok(file),
                Err(fault) => fault,
            };
            let bytes = self.env.config.file_bytes_min();
            if !(fault.is_out_of_space() && self.space.release_reserve(bytes).await) {
                return Err(self.env.io.open_error(&self.env.files.shared(id), fault));
            }
        }
    }

    fn new_salt(&self) -> u64 {
        without_rule!(Salt => return 0);
        self.env.random()
    }
}
