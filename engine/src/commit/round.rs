//! The commit loop: plan a round, submit all its writes and syncs at once, apply what succeeded.
//!
//! Nothing is applied, and so nothing can be acknowledged, before the journal's sync has returned.

use futures::future::join_all;

use super::plan::{self, Plan, PlannedRun};
use super::{checkpoint, open_segment};
use crate::disk::{Fault, File, Op, align_down};
use crate::log::Change;
use crate::names::LOGS;
use crate::rules::Rule;
use crate::store::{Core, Phase, Round, State};

/// A write that the disk cut short is tried this often before the journal counts as failed.
const WRITE_ATTEMPTS: usize = 5;

/// Runs until the store has failed, or has closed and sealed its last round.
pub(crate) async fn run(core: &Core, journal: &File) {
    loop {
        let plan = {
            let state = &mut *core.state.borrow_mut();
            if matches!(state.phase, Phase::Offline(_)) {
                return;
            }
            checkpoint::cut_if_due(core, state);
            let closing = state.phase == Phase::Closing;
            let seal = state.unsealed && (state.seal_wanted || closing);
            // A seal leaves staged appends alone: their flush windows say when they are due.
            state.sync_wanted |= closing;
            let due = state.sync_wanted || seal;
            let plan = due
                .then(|| plan::next_round(state, &core.config, core.clock.wall_ms(), seal))
                .flatten();
            let waiting = !state.queue.is_empty() || !state.lifecycle.is_empty();
            // With an empty journal, what still waits has no space reserved, and no checkpoint helps.
            let lacks_space = plan.is_none() && state.journal.used() == 0;
            if plan.is_none() && due && waiting && !lacks_space && !state.checkpoints.running {
                state.checkpoints.wanted = true;
                checkpoint::cut_if_due(core, state);
            }
            state.sync_wanted &= waiting || plan.as_ref().is_some_and(|plan| plan.partial);
            if plan.is_some() || due && waiting {
                state.committing_since.get_or_insert_with(|| core.clock.now());
            } else {
                state.committing_since = None;
            }
            if plan.is_none()
                && closing
                && (!waiting || lacks_space || state.checkpoints.failures >= checkpoint::ATTEMPTS)
            {
                return;
            }
            plan
        };
        match plan {
            Some(plan) => commit(core, journal, plan).await,
            None => core.wake.commit.notified().await,
        }
    }
}

async fn commit(core: &Core, journal: &File, plan: Plan) {
    let files = join_all(plan.runs.iter().map(|run| open_for_run(core, run))).await;
    let journal_chain = || {
        let (file, position, bytes) = (journal.clone(), plan.position, plan.round.clone());
        match core.config.rules.keep(Rule::JournalSync) {
            true => vec![Op::WriteSynced { file, position, bytes }],
            false => vec![Op::Write { file, position, bytes }],
        }
    };
    let opened = plan
        .runs
        .iter()
        .zip(&files)
        .filter_map(|(run, file)| Some(run_chain(run, file.as_ref().ok()?)));
    let started = core.clock.now();
    let mut outcomes = core.io.submit(opened.chain([journal_chain()]).collect()).await;
    let mut journalled = outcomes.pop();
    for _ in 1..WRITE_ATTEMPTS {
        if matches!(&journalled, Some(Err(fault)) if fault.is_passing()) {
            journalled = Some(core.io.run(journal_chain()).await);
        }
    }
    let state = &mut *core.state.borrow_mut();
    if let Some(Err(fault)) = journalled {
        return core.fail(state, &core.files.journal(), &fault);
    }
    let mut outcomes = outcomes.into_iter();
    let faults = files.into_iter().map(|file| file.err().or_else(|| outcomes.next()?.err()));
    (state.committed_at, state.committing_since) = (core.clock.now(), None);
    let round =
        Round { duration: state.committed_at.saturating_sub(started), records: 0, bytes: 0 };
    apply(core, state, plan, faults, round);
}

async fn open_for_run(core: &Core, run: &PlannedRun) -> Result<File, Fault> {
    if run.start > 0
        && let Some(file) = core.open_files.borrow_mut().get(run.place)
    {
        return Ok(file);
    }
    let directory = core.state.borrow().logs[&run.place.log].state.directory();
    let file = open_segment(core, run.place, &directory, run.start == 0).await?;
    if run.start == 0 {
        futures::try_join!(core.io.sync_directory(&directory), core.io.sync_directory(LOGS))?;
    }
    Ok(file)
}

fn run_chain(run: &PlannedRun, file: &File) -> Vec<Op> {
    let allocate = run.allocate.as_ref().map(|range| Op::Allocate {
        file: file.clone(),
        position: range.start,
        len: range.end - range.start,
    });
    let bytes = run.bytes.slice(..align_down(run.bytes.len() as u64) as usize);
    let write = Op::Write { file: file.clone(), position: run.start, bytes };
    allocate.into_iter().chain([write, Op::Sync { file: file.clone() }]).collect()
}

/// `faults` has an item for each of the plan's runs.
fn apply(
    core: &Core,
    state: &mut State,
    plan: Plan,
    faults: impl Iterator<Item = Option<Fault>>,
    mut round: Round,
) {
    let mut runs = plan.runs.into_iter().zip(faults).enumerate();
    for ((entry, payload), taken) in plan.table.with_payloads(plan.payloads).zip(plan.taken) {
        let run = matches!(entry.change, Change::Run(..)).then(|| runs.next()).flatten();
        if let Some((number, (run, Some(fault)))) = &run {
            state.journal.failed_runs |= 1 << number;
            void_run(core, state, run, fault);
            state.enqueue(entry.log);
            continue;
        }
        state
            .apply(entry, payload, plan.table.wall_ms, &core.config)
            .expect("a planned append connects");
        for batch in entry.change.append().iter().flat_map(|append| &append.batches) {
            round.records += u64::from(batch.last_offset_delta) + 1;
            round.bytes += u64::from(batch.size);
        }
        let Some(log) = state.logs.get_mut(&entry.log) else { continue };
        log.retire(taken);
        if let Some((_, (run, _))) = run {
            log.running = None;
            if let (Some(segment), Some(allocated)) =
                (log.state.segment_mut(run.place.segment), run.allocate)
            {
                segment.allocated = allocated.end;
            }
            state.checkpoints.run_bytes += run.bytes.len() as u64;
            if log.cursors.has_reader() {
                core.cache.borrow_mut().keep_written(
                    run.place,
                    run.start,
                    run.bytes,
                    state.committed_at,
                );
            }
        }
        state.changes.note(log.state.partition);
        state.enqueue(entry.log);
    }
    state.staged_bytes =
        if state.queue.is_empty() { 0 } else { state.staged_bytes.saturating_sub(round.bytes) };
    state.unsealed = !plan.table.entries.is_empty();
    state.seal_wanted = false;
    if round.records > 0 {
        state.changes.note_round(round);
    }
    core.announce(state);
}

/// The next round's header says that the run does not count. Its batches are still staged.
fn void_run(core: &Core, state: &mut State, run: &PlannedRun, fault: &Fault) {
    let Some(log) = state.logs.get_mut(&run.place.log) else { return };
    log.running = None;
    log.run_failed = true;
    state.sync_wanted = true;
    core.write_failed(state, run.place, fault);
}
