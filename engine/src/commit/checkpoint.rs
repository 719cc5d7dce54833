//! Checkpoints: the state of all of a core's logs at a cut between two rounds.
//!
//! The journal before the cut is reused only after the segments hold, durably, every byte that the
//! state describes, and the state itself has durably replaced the previous one.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::debt::Debt;
use super::flush::{self, Due, Interrupted};
use super::journal::{Journal, Mark};
use super::{reserve, space};
use crate::format;
use crate::log::{LogId, LogState, Place, SegmentId};
use crate::rules::Rule;
use crate::store::{Core, Phase, State};

/// Direct runs barely fill the journal, but their index entries pile up in memory.
const RUN_BYTES_PER_CHECKPOINT: u64 = 1 << 30;
const WORTHWHILE_LOG_BYTES: u64 = 1 << 20;
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// How often a start or a stop lets a checkpoint meet a passing fault before it gives up.
pub(super) const ATTEMPTS: usize = 5;

/// The contents of a checkpoint file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint<L> {
    pub(crate) ending: Ending,
    pub(crate) logs: Vec<L>,
    pub(crate) set_aside: Vec<SetAside>,
    /// Directories of deleted logs that may still be on disk.
    pub(crate) deleted: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Ending {
    /// The broker went on: replay the journal from here.
    Running(Mark),
    /// Nothing follows in the journal, and nothing that was appended was dropped.
    Clean,
    /// Nothing follows in the journal, but appends that were never synced may have been dropped.
    Lossy,
}

/// Bytes of an offline log that could not be written to their segment. The next start tries again.
#[derive(Serialize, Deserialize)]
pub(crate) struct SetAside {
    pub(crate) log: LogId,
    pub(crate) segment: SegmentId,
    pub(crate) position: u64,
    pub(crate) bytes: Bytes,
}

impl<'a> Checkpoint<&'a LogState> {
    /// With each log comes whether its unwritten bytes are to be set aside.
    pub(crate) fn of(
        ending: Ending,
        logs: impl Iterator<Item = (&'a LogState, bool)>,
        deleted: Vec<String>,
    ) -> Self {
        let mut checkpoint = Self { ending, logs: Vec::new(), set_aside: Vec::new(), deleted };
        for (log, set_aside) in logs {
            checkpoint.logs.push(log);
            for segment in log.segments.iter().filter(|segment| set_aside && segment.is_dirty()) {
                let position = segment.tail_start();
                let bytes = segment.tail.copy(position..segment.size).into();
                checkpoint.set_aside.push(SetAside {
                    log: log.id,
                    segment: segment.id,
                    position,
                    bytes,
                });
            }
        }
        checkpoint
    }

    pub(crate) fn file(&self) -> Bytes {
        format::CHECKPOINT.twice(&format::encode(self))
    }
}

#[derive(Default)]
pub(crate) struct Checkpoints {
    /// Take one even though the journal has little in it.
    pub(crate) wanted: bool,
    /// How many in a row have failed, with no telling when one will succeed.
    pub(crate) failures: usize,
    pub(crate) run_bytes: u64,
    pub(crate) completed: u64,
    pub(crate) running: bool,
    /// How many bytes the running one had to write, and has written.
    due_bytes: u64,
    pub(super) written_bytes: u64,
    next: Option<Cut>,
}

impl Checkpoints {
    /// The largest round of appends that the journal takes now.
    ///
    /// A sixteenth of it is kept for deletes, which are the way out of a full disk. More is let
    /// out only as the running checkpoint advances: under more load than checkpoints can move, each
    /// append then waits a little, rather than a few for the whole checkpoint.
    pub(super) fn append_room(&self, journal: &Journal) -> u64 {
        let left = if self.running { self.due_bytes.saturating_sub(self.written_bytes) } else { 0 };
        journal
            .room(journal.capacity() / 16 + journal.capacity() / 4 * left / self.due_bytes.max(1))
    }
}

struct Cut {
    journal_head: u64,
    debt: Debt,
    file: Bytes,
    segments: VecDeque<Due>,
    indexes: Vec<Place>,
    /// Logs with a finished segment whose file still has spare blocks.
    padded: Vec<LogId>,
}

/// Called only between rounds, where the logs' states and the journal's head agree.
pub(super) fn cut_if_due(core: &Core, state: &mut State) {
    // The sooner it starts, the more of the journal is left for what arrives meanwhile. But each
    // log costs a write and a sync, so with many it waits for those to be worth more.
    let (capacity, logs) = (state.journal.capacity(), state.logs.len() as u64);
    let due = state.checkpoints.wanted
        || state.journal.used() >= (logs * WORTHWHILE_LOG_BYTES).clamp(capacity / 4, capacity / 2)
        || state.space.debt.bytes >= core.config.reserve_bytes() / 2
        || state.checkpoints.run_bytes >= RUN_BYTES_PER_CHECKPOINT;
    if due && !state.checkpoints.running {
        let cut = cut(core, state, Ending::Running(state.journal.next));
        let (due_bytes, next) = (state.journal.used(), Some(cut));
        state.checkpoints = Checkpoints {
            wanted: false,
            run_bytes: 0,
            running: true,
            due_bytes,
            written_bytes: 0,
            next,
            ..state.checkpoints
        };
        core.wake.checkpoint.notify_one();
    }
}

fn cut(core: &Core, state: &mut State, ending: Ending) -> Cut {
    state.cuts += 1;
    // A log whose creation is still on its way to the journal is not part of the durable state.
    let durable = || state.logs.values().filter(|log| !state.uncreated.contains(&log.state.id));
    let (mut segments, mut indexes, mut padded) = (VecDeque::new(), Vec::new(), Vec::new());
    for log in durable().filter(|log| !log.is_offline()) {
        for segment in &log.state.segments {
            let place = Place { log: log.state.id, segment: segment.id };
            if segment.is_dirty() {
                segments.push_back(Due { place, size: segment.size });
            }
            if segment.padded && !segment.open {
                padded.push(place.log);
            }
            if segment.index.due(!segment.open) > 0 {
                indexes.push(place);
            }
        }
    }
    let set_aside = core.config.rules.keep(Rule::SetAside);
    let logs = durable().map(|log| (&log.state, log.is_offline() && set_aside));
    let deleted = state.garbage.deleted.iter().map(|(_, directory)| directory.clone()).collect();
    let file = Checkpoint::of(ending, logs, deleted).file();
    state.space.checkpoint_bytes = file.len() as u64;
    Cut {
        journal_head: state.journal.head(),
        debt: state.space.debt,
        file,
        segments,
        indexes,
        padded,
    }
}

/// Carries out the commit loop's cuts, until that loop has ended.
pub(crate) async fn run(core: &Core) {
    loop {
        let next = core.state.borrow_mut().checkpoints.next.take();
        let Some(cut) = next else {
            if matches!(core.state.borrow().phase, Phase::Offline(_) | Phase::Drained) {
                return;
            }
            core.wake.checkpoint.notified().await;
            continue;
        };
        let outcome = write(core, cut).await;
        let mut stuck = false;
        if let Err(Interrupted { passing: Some((path, fault)) }) = &outcome {
            core.state.borrow_mut().space.starved |= fault.is_out_of_space();
            stuck = !(fault.is_out_of_space() && make_room(core).await);
            if stuck {
                if core.state.borrow().checkpoints.failures == 0 {
                    tracing::warn!(
                        "a checkpoint cannot write {}, and keeps trying: {fault}",
                        core.io.disk.locate(path)
                    );
                }
                core.clock.sleep_until(core.clock.now() + RETRY_DELAY).await;
            }
        }
        let checkpoints = &mut core.state.borrow_mut().checkpoints;
        checkpoints.running = false;
        checkpoints.failures = if stuck { checkpoints.failures + 1 } else { 0 };
        checkpoints.wanted |= outcome.is_err();
        core.wake.commit.notify_one();
    }
}

/// Takes a checkpoint while no round can be in flight: at the start and at the end.
pub(crate) async fn take_now(
    core: &Core,
    ending: impl Fn(&State) -> Ending,
) -> Result<(), crate::OpenError> {
    let mut attempts = 0;
    loop {
        let cut = {
            let state = &mut *core.state.borrow_mut();
            if let Phase::Offline(cause) = &state.phase {
                let file = core.io.disk.locate(&core.files.checkpoint());
                return Err(crate::OpenError::Io { file, cause: cause.to_string() });
            }
            cut(core, state, ending(state))
        };
        let Err(Interrupted { passing }) = write(core, cut).await else { return Ok(()) };
        if let Some((path, fault)) = passing {
            if !(fault.is_out_of_space() && make_room(core).await) {
                attempts += 1;
            }
            if attempts == ATTEMPTS {
                return Err(crate::OpenError::at(&core.io, &path, fault));
            }
        }
    }
}

async fn make_room(core: &Core) -> bool {
    let file_bytes = core.state.borrow().space.checkpoint_bytes;
    reserve::release(core, file_bytes).await
}

async fn write(core: &Core, cut: Cut) -> Result<(), Interrupted> {
    flush::flush_segments(core, cut.segments).await?;
    let path = core.files.checkpoint();
    if let Err(fault) = core.io.replace(&path, cut.file).await {
        if !fault.is_passing() {
            core.fail(&mut core.state.borrow_mut(), &path, &fault);
        }
        return Err(Interrupted { passing: fault.is_passing().then_some((path, fault)) });
    }
    {
        let state = &mut *core.state.borrow_mut();
        state.journal.free_to(cut.journal_head);
        state.checkpoints.completed += 1;
        state.space.starved = false;
        state.space.debt = state.space.debt - cut.debt;
        space::assess(core, state);
        cut.padded.into_iter().for_each(|log| state.garbage.sweep(log));
        core.announce(state);
        core.wake.commit.notify_one();
    }
    flush::flush_indexes(core, cut.indexes).await;
    Ok(())
}
