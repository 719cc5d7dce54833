//! Bringing a core back: its checkpoint, then its journal, then a new checkpoint.
//!
//! Recovery changes nothing until it has read everything, and it may be killed at any step: all
//! that it writes is still in the journal until its own checkpoint has replaced the old one.

pub(crate) mod layout;
pub(crate) mod replay;
pub(crate) mod scan;

use std::collections::BTreeSet;

use futures::future::join_all;
pub use layout::Layout;
use rand::Rng;

use crate::commit::checkpoint::{self, Checkpoint, Ending};
use crate::commit::journal::{Journal, Mark, RING_START};
use crate::commit::{open_segment, reserve};
use crate::disk::{Access, Fault, File, Op, align_down, align_up};
use crate::format::{self, Unreadable};
use crate::log::{LogId, LogState, Place};
use crate::names::JOURNALS;
use crate::rules::Rule;
use crate::store::Core;
use crate::{Damage, OpenError};

/// How many segment files are read at a time.
const READS_AT_ONCE: usize = 32;

/// What reading a core's files found, besides the state that it left in the core.
pub(crate) struct Reading {
    pub(crate) journal: File,
    pub(crate) rounds: Vec<scan::Round>,
    /// Damage that cost nothing, or only the batches that it names.
    pub(crate) damage: Vec<Damage>,
    /// Damage to the journal after which nobody can say what any log lost.
    pub(crate) lost: Vec<Damage>,
    /// The logs that have appended since the last lost round, whose ends are therefore known.
    pub(crate) continued: BTreeSet<LogId>,
    /// What an interrupted last round left, none of it ever acknowledged as durable.
    pub(crate) torn: Vec<String>,
}

impl Reading {
    /// Logs what was found, and fails if the core cannot go on without a repair.
    fn report(&self) -> Result<(), OpenError> {
        if let Some(damage) = self.lost.first() {
            return Err(OpenError::Damaged(damage.clone()));
        }
        self.torn.iter().for_each(|torn| tracing::warn!("cut a torn tail: {torn}"));
        self.damage.iter().for_each(|damage| tracing::error!("{damage}"));
        Ok(())
    }
}

/// Leaves the core ready to serve, with an empty journal.
pub(crate) async fn recover(core: &Core) -> Result<File, OpenError> {
    let mut reading = read(core).await?;
    reading.report()?;
    core.state.borrow_mut().has_cut_torn_tail = !reading.torn.is_empty();
    if !reading.rounds.is_empty() {
        tracing::info!(
            "core {} replayed {} rounds of its journal",
            core.files.core,
            reading.rounds.len()
        );
    }
    reading.rounds.clear();
    let journal = reading.journal;
    settle(core, None).await?;
    reserve::fill_holes(core, &journal).await;
    reserve::take(core).await;
    reserve::review(core).await;
    Ok(journal)
}

/// Rebuilds the core's state in memory. Apart from syncs, it leaves the disk as it is.
pub(crate) async fn read(core: &Core) -> Result<Reading, OpenError> {
    let (io, path) = (&core.io, core.files.journal());
    let failed = |fault| OpenError::at(io, &path, fault);
    let missing = |path: &str| {
        OpenError::Damaged(Damage::new(io.disk.locate(path), 0, "the file is missing"))
    };
    let journal = match io.open(&path, Access::Existing).await {
        Err(fault) if fault.is_missing() => return Err(missing(&path)),
        opened => opened.map_err(failed)?,
    };
    if core.config.rules.keep(Rule::RecoverySync) {
        futures::try_join!(
            io.run(vec![Op::Sync { file: journal.clone() }]),
            io.sync_directory(JOURNALS)
        )
        .map_err(failed)?;
    }
    let checkpoint_path = core.files.checkpoint();
    let loaded = format::CHECKPOINT
        .load(io, &checkpoint_path)
        .await?
        .ok_or_else(|| missing(&checkpoint_path))?;
    let checkpoint: Checkpoint<LogState> = loaded.decode(io, &checkpoint_path)?;
    let (ending, damage) = (checkpoint.ending, Vec::from_iter(loaded.damage));
    let (rounds, lost, continued, torn) = Default::default();
    let mut reading = Reading { journal, rounds, damage, lost, continued, torn };
    restore(core, checkpoint);

    let mut unreadable = Vec::new();
    let len = match ending {
        Ending::Running(mark) => {
            len_in_use(core, &reading.journal, mark, &mut unreadable).await.map_err(failed)?
        }
        _ => format::ENVELOPE_LEN as u64,
    };
    let read = io.read_around(&reading.journal, 0..len).await.map_err(failed)?;
    let bytes = read.bytes;
    unreadable.extend(read.unreadable);
    let damage = |position, cause| Damage::new(io.disk.locate(&path), position, cause);
    match format::JOURNAL.unwrap(&bytes) {
        Err(Unreadable::Newer(version)) => {
            return Err(format::JOURNAL.newer(io.disk.locate(&path), version));
        }
        Err(Unreadable::Damaged) => {
            reading.damage.push(damage(0, "its header fails its checksum, which costs no record"))
        }
        Ok(_) => {}
    }
    if let Ending::Running(mark) = ending {
        if (bytes.len() as u64) < len {
            reading.lost.push(damage(bytes.len() as u64, "the file ends early"));
        }
        reading.rounds = scan::scan(&bytes, mark, core.config.rules);
        replay::replay(core, &mut reading).await?;
        note_unreadable(&mut reading, unreadable, &io.disk.locate(&path));
    }
    for log in core.state.borrow_mut().logs.values_mut() {
        log.state.segments.iter_mut().for_each(|segment| segment.recovered = segment.size);
    }
    Ok(reading)
}

/// The scan has judged the rounds that these blocks of the journal have spoiled, but it cannot have
/// seen a last round that began in one.
fn note_unreadable(reading: &mut Reading, mut blocks: Vec<u64>, journal: &str) {
    blocks.sort_unstable();
    blocks.dedup();
    let last = reading.rounds.last();
    let end = last.map(|round| align_up(round.payloads_position + round.payloads.len() as u64));
    let may_begin_round = |block: &&u64| end.is_none_or(|end| [end, RING_START].contains(block));
    if let Some(block) = blocks.iter().find(may_begin_round) {
        reading
            .torn
            .push(format!("any round in the unreadable block at byte {block} of {journal}"));
    }
    if let Some(&first) = blocks.first() {
        let cause = format!("the disk cannot read {} of its blocks", blocks.len());
        reading.damage.push(Damage::new(journal.to_owned(), first, cause));
    }
}

fn restore(core: &Core, checkpoint: Checkpoint<LogState>) {
    let state = &mut *core.state.borrow_mut();
    state.stopped_cleanly = matches!(checkpoint.ending, Ending::Clean);
    state.garbage.deleted.extend(checkpoint.deleted.into_iter().map(|directory| (None, directory)));
    for mut log in checkpoint.logs {
        log.segments.iter_mut().for_each(|segment| segment.synced = segment.size);
        state.insert(log);
    }
    for aside in checkpoint.set_aside {
        if let Some(segment) = state.segment_mut(Place { log: aside.log, segment: aside.segment }) {
            segment.tail.extend(aside.position, aside.bytes);
            segment.distrust_tail();
        }
    }
}

/// Writes what [`read`] left in memory to the segments, and starts the journal afresh. The
/// checkpoint says `ending`, or that the broker is running.
pub(crate) async fn settle(core: &Core, ending: Option<Ending>) -> Result<(), OpenError> {
    load_partial_blocks(core).await?;
    let mark = {
        let state = &mut *core.state.borrow_mut();
        let salt = if core.config.rules.keep(Rule::Salt) { state.random.random() } else { 0 };
        state.journal = Journal::new(core.config.journal_bytes, salt);
        for log in state.logs.values_mut() {
            log.forget_staged();
            state.garbage.sweep(log.state.id);
        }
        state.journal.next
    };
    checkpoint::take_now(core, |_| ending.unwrap_or(Ending::Running(mark))).await
}

/// How much of the journal has to be in memory: up to the end of its furthest round from `mark` on.
/// What lies beyond passes through one small buffer, since fresh memory costs more than the reading.
async fn len_in_use(
    core: &Core,
    journal: &File,
    mark: Mark,
    unreadable: &mut Vec<u64>,
) -> Result<u64, Fault> {
    let (len, step) = (core.config.journal_bytes, align_up(core.config.write_bytes_max as u64));
    let mut end = len;
    while end > RING_START {
        let start = end.saturating_sub(step).max(RING_START);
        let read = core.io.read_around(journal, start..end).await?;
        let bytes = read.bytes;
        unreadable.extend(read.unreadable);
        if (bytes.len() as u64) < end - start {
            return Ok(len);
        }
        let ends = scan::headers(&bytes, start, mark).map(|(at, header)| at + header.span());
        if let Some(furthest) = ends.max() {
            return Ok(furthest.min(len));
        }
        end = start;
    }
    Ok(RING_START)
}

/// Completes each tail back to a block boundary, as the next write to its segment needs.
async fn load_partial_blocks(core: &Core) -> Result<(), OpenError> {
    let mut wanted = Vec::new();
    for log in core.state.borrow().logs.values().map(|log| &log.state) {
        let writable = log.segments.iter().filter(|segment| segment.open || segment.is_dirty());
        for segment in writable.filter(|segment| segment.tail_start() % crate::disk::BLOCK != 0) {
            wanted.push((
                Place { log: log.id, segment: segment.id },
                log.directory(),
                segment.tail_start(),
            ));
        }
    }
    for step in wanted.chunks(READS_AT_ONCE) {
        let reads = step.iter().map(async |(place, directory, end)| {
            let file = open_segment(core, *place, directory, false).await?;
            Ok::<_, Fault>((
                core.io.read_around(&file, align_down(*end)..*end).await?,
                core.io.disk.len(&file)?,
            ))
        });
        for ((place, directory, end), outcome) in step.iter().zip(join_all(reads).await) {
            let mut state = core.state.borrow_mut();
            let Some(segment) = state.segment_mut(*place) else { continue };
            match outcome {
                Ok((block, file_len))
                    if block.bytes.len() as u64 == end - align_down(*end)
                        && (block.unreadable.is_empty() || segment.is_dirty()) =>
                {
                    segment.tail.prepend(align_down(*end), &block.bytes);
                    segment.allocated = file_len;
                    if !core.config.rules.keep(Rule::RecordedEnd) && !segment.is_dirty() {
                        segment.tail.extend(*end, vec![0; (file_len - end) as usize].into());
                        segment.size = file_len;
                    }
                }
                // Readers will report the damage; writers go on in a new segment.
                _ if !segment.is_dirty() => segment.close(),
                outcome => {
                    let fault = outcome
                        .err()
                        .unwrap_or_else(|| std::io::Error::other("the file ends early").into());
                    return Err(OpenError::at(&core.io, &place.segment.path(directory), fault));
                }
            }
        }
    }
    Ok(())
}
