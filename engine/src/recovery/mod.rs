//! Recovers one store: reads its checkpoint, replays its journal, and takes a new checkpoint.
//!
//! Recovery changes nothing until it has read everything, and it may be killed at any step: all
//! that it writes is still in the journal until its own checkpoint has replaced the old one.

mod replay;
mod scan;
mod write_back;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::checkpoint::{Checkpoint, Checkpointer, Ending};
use crate::disk::{Access, Fault, File, Op, align_up};
use crate::env::Env;
use crate::error::{Damage, OpenError};
use crate::format::{self, Unreadable};
use crate::journal::{self, Journal, RING_START, ReplayPoint};
use crate::log::{DeletedLog, LogId, LogState, LogTable, SegmentKey};
use crate::paths::JOURNALS;
use crate::rules::without_rule;
use crate::segments::Segments;
use crate::space::{Debt, Space};

pub(crate) struct Recovery {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    journal: Rc<Journal>,
    segments: Rc<Segments>,
    space: Rc<Space>,
    checkpointer: Rc<Checkpointer>,
    stopped_cleanly: Cell<bool>,
    has_cut_torn_tail: Cell<bool>,
}

/// What [`Recovery::read`] found, besides the state that it left in the table of logs.
pub(crate) struct Recovered {
    pub(crate) journal: File,
    pub(crate) rounds: Vec<scan::ScannedRound>,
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
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        journal: Rc<Journal>,
        segments: Rc<Segments>,
        space: Rc<Space>,
        checkpointer: Rc<Checkpointer>,
    ) -> Self {
        let (stopped_cleanly, has_cut_torn_tail) = Default::default();
        Self {
            env,
            logs,
            journal,
            segments,
            space,
            checkpointer,
            stopped_cleanly,
            has_cut_torn_tail,
        }
    }

    /// Whether the checkpoint that was read says [`Ending::Clean`].
    pub(crate) fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly.get()
    }

    pub(crate) fn has_cut_torn_tail(&self) -> bool {
        self.has_cut_torn_tail.get()
    }

    /// Leaves the store ready to serve, with an empty journal, and returns the journal's file.
    pub(crate) async fn recover(&self) -> Result<File, OpenError> {
        let mut recovered = self.read().await?;
        recovered.report()?;
        self.has_cut_torn_tail.set(!recovered.torn.is_empty());
        if !recovered.rounds.is_empty() {
            tracing::info!(
                "core {} replayed {} rounds of its journal",
                self.env.files.core,
                recovered.rounds.len()
            );
        }
        recovered.rounds.clear();
        let journal = recovered.journal;
        self.write_back(None).await?;
        journal::file::fill_holes(&self.env.io, &journal, self.env.config.journal_bytes).await;
        self.space.take_reserve().await;
        self.space.top_up_reserve().await;
        self.space.review(Debt::default());
        Ok(journal)
    }

    /// Rebuilds the logs' state in memory. Apart from syncs, it leaves the disk as it is.
    pub(crate) async fn read(&self) -> Result<Recovered, OpenError> {
        let (io, path) = (&self.env.io, self.env.files.journal());
        let failed = |fault| io.open_error(&path, fault);
        let missing = |path: &str| {
            OpenError::Damaged(Damage::new(io.disk.locate(path), 0, "the file is missing"))
        };
        let journal = match io.open(&path, Access::Existing).await {
            Err(fault) if fault.is_missing() => return Err(missing(&path)),
            opened => opened.map_err(failed)?,
        };
        self.sync_journal(&journal).await.map_err(failed)?;
        let checkpoint_path = self.env.files.checkpoint();
        let loaded = format::CHECKPOINT
            .load(io, &checkpoint_path)
            .await?
            .ok_or_else(|| missing(&checkpoint_path))?;
        let checkpoint: Checkpoint<LogState> = loaded.decode(io, &checkpoint_path)?;
        let (ending, damage) = (checkpoint.ending, Vec::from_iter(loaded.damage));
        let (rounds, lost, continued, torn) = Default::default();
        let mut recovered = Recovered { journal, rounds, damage, lost, continued, torn };
        self.restore(checkpoint);

        let mut unreadable = Vec::new();
        let len = match ending {
            Ending::Running(replay_point) => self
                .len_in_use(&recovered.journal, replay_point, &mut unreadable)
                .await
                .map_err(failed)?,
            _ => format::ENVELOPE_LEN as u64,
        };
        let read = io.read_around(&recovered.journal, 0..len).await.map_err(failed)?;
        let bytes = read.bytes;
        unreadable.extend(read.unreadable);
        let damage = |position, cause| Damage::new(io.disk.locate(&path), position, cause);
        match format::JOURNAL.unwrap(&bytes) {
            Err(Unreadable::Newer(version)) => {
                return Err(format::JOURNAL.newer(io.disk.locate(&path), version));
            }
            Err(Unreadable::Damaged) => recovered
                .damage
                .push(damage(0, "its header fails its checksum, which costs no record")),
            Ok(_) => {}
        }
        if let Ending::Running(replay_point) = ending {
            if (bytes.len() as u64) < len {
                recovered.lost.push(damage(bytes.len() as u64, "the file ends early"));
            }
            recovered.rounds = scan::scan(&bytes, replay_point);
            self.replay(&mut recovered).await?;
            note_unreadable(&mut recovered, unreadable, &io.disk.locate(&path));
        }
        self.logs.update_all(|log| {
            for segment in &mut log.state.segments {
                segment.recovered = segment.size;
            }
        });
        Ok(recovered)
    }

    async fn sync_journal(&self, journal: &File) -> Result<(), Fault> {
        without_rule!(RecoverySync => return Ok(()));
        let io = &self.env.io;
        futures::try_join!(
            io.run(vec![Op::Sync { file: journal.clone() }]),
            io.sync_directory(JOURNALS)
        )?;
        Ok(())
    }

    fn restore(&self, checkpoint: Checkpoint<LogState>) {
        self.stopped_cleanly.set(matches!(checkpoint.ending, Ending::Clean));
        for directory in checkpoint.deleted {
            self.logs.garbage().add_deleted(DeletedLog { id: None, directory });
        }
        for mut log in checkpoint.logs {
            for segment in &mut log.segments {
                segment.synced = segment.size;
            }
            self.logs.insert(log);
        }
        for aside in checkpoint.set_aside {
            if let Some(mut segment) =
                self.logs.segment(SegmentKey { log: aside.log, segment: aside.segment })
            {
                segment.tail.extend(aside.position, aside.bytes);
                segment.mark_tail_unsynced();
            }
        }
    }

    /// How much of the journal has to be in memory: up to the end of the furthest round from
    /// `replay_point` on. The rest of the file is searched in small steps, since allocating memory
    /// for all of it would take longer than the reading.
    async fn len_in_use(
        &self,
        journal: &File,
        replay_point: ReplayPoint,
        unreadable: &mut Vec<u64>,
    ) -> Result<u64, Fault> {
        let (len, step) =
            (self.env.config.journal_bytes, align_up(self.env.config.write_bytes_max as u64));
        let mut end = len;
        while end > RING_START {
            let start = end.saturating_sub(step).max(RING_START);
            let read = self.env.io.read_around(journal, start..end).await?;
            let bytes = read.bytes;
            unreadable.extend(read.unreadable);
            if (bytes.len() as u64) < end - start {
                return Ok(len);
            }
            let ends =
                scan::headers(&bytes, start, replay_point).map(|(at, header)| at + header.span());
            if let Some(furthest) = ends.max() {
                return Ok(furthest.min(len));
            }
            end = start;
        }
        Ok(RING_START)
    }
}

/// Reports the journal's unreadable blocks. The scan has judged the rounds that they have spoiled,
/// but it cannot have seen a last round whose header was in one of them.
fn note_unreadable(recovered: &mut Recovered, mut blocks: Vec<u64>, journal: &str) {
    blocks.sort_unstable();
    blocks.dedup();
    let last = recovered.rounds.last();
    let end = last.map(|round| align_up(round.payloads_position + round.payloads.len() as u64));
    let may_begin_round = |block: &&u64| end.is_none_or(|end| [end, RING_START].contains(block));
    if let Some(block) = blocks.iter().find(may_begin_round) {
        recovered
            .torn
            .push(format!("any round in the unreadable block at byte {block} of {journal}"));
    }
    if let Some(&first) = blocks.first() {
        let cause = format!("the disk cannot read {} of its blocks", blocks.len());
        recovered.damage.push(Damage::new(journal.to_owned(), first, cause));
    }
}
