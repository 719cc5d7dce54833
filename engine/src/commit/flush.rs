//! Moves journalled bytes, and full index pages, into their files and syncs them.
//!
//! It works on a few logs and a few megabytes at a time, so commits go on between its steps. A
//! byte stays in memory until its sync has returned.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::future::join_all;

use crate::disk::{Access, Aligned, Fault, File, Op, align_up};
use crate::log::{Index, Place};
use crate::names::LOGS;
use crate::rules::Rule;
use crate::store::{Core, State};

/// How many files one step has open.
const STEP_FILES_MAX: usize = 32;

/// A segment must be durable up to `size`.
#[derive(Clone, Copy)]
pub(super) struct Due {
    pub(super) place: Place,
    pub(super) size: u64,
}

/// A flush stopped early. The journal still has everything, and a later checkpoint starts over.
pub(super) struct Interrupted {
    /// Set unless the cause was a log going offline, which the next checkpoint sets aside.
    pub(super) passing: Option<(String, Fault)>,
}

struct Write {
    place: Place,
    directory: String,
    start: u64,
    end: u64,
    bytes: Bytes,
    /// The file, or its name, may not be on disk yet.
    new: bool,
}

/// Opens a segment's file, through the cache. The caller syncs the directories of a `new` one.
pub(crate) async fn open_segment(
    core: &Core,
    place: Place,
    directory: &str,
    new: bool,
) -> Result<File, Fault> {
    if let Some(file) = core.open_files.borrow_mut().get(place) {
        return Ok(file);
    }
    if new {
        core.io.create_directory(directory).await?;
    }
    let access = if new { Access::Create } else { Access::Existing };
    let file = core.io.open(&place.segment.path(directory), access).await?;
    core.open_files.borrow_mut().insert(place, file.clone());
    Ok(file)
}

pub(super) async fn flush_segments(core: &Core, mut due: VecDeque<Due>) -> Result<(), Interrupted> {
    while !due.is_empty() {
        let progress = core.wake.progress.notified();
        let writes = next_step(core, &mut core.state.borrow_mut(), &mut due)?;
        if writes.is_empty() {
            if !due.is_empty() {
                progress.await;
            }
            continue;
        }
        let outcomes = write_and_sync(core, &writes).await;
        let state = &mut *core.state.borrow_mut();
        state.flushing.clear();
        state.checkpoints.written_bytes +=
            writes.iter().map(|write| write.end - write.start).sum::<u64>();
        core.wake.commit.notify_one();
        let mut interrupted = None;
        for (write, outcome) in writes.iter().zip(outcomes) {
            match outcome {
                Ok(_) => {
                    if let Some(segment) = state.segment_mut(write.place) {
                        segment.mark_synced(write.end.max(segment.synced));
                    }
                }
                Err(fault) => {
                    core.write_failed(state, write.place, &fault);
                    let passing = fault
                        .is_passing()
                        .then(|| (write.place.segment.path(&write.directory), fault));
                    interrupted = Some(Interrupted { passing });
                }
            }
        }
        core.announce(state);
        interrupted.map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Takes the next writes off `due`, and bars direct runs to their logs.
fn next_step(
    core: &Core,
    state: &mut State,
    due: &mut VecDeque<Due>,
) -> Result<Vec<Write>, Interrupted> {
    // A commit may have to wait for a whole step, so steps are small until the journal is pressed.
    let pressed = !state.checkpoints.running
        || state.checkpoints.append_room(&state.journal) < state.journal.capacity() / 16;
    let write_bytes_max = core.config.write_bytes_max as u64 / if pressed { 1 } else { 4 };
    let (mut writes, mut bytes_total) = (Vec::<Write>::new(), 0);
    state.check_online().map_err(|_| Interrupted { passing: None })?;
    for _ in 0..due.len() {
        if writes.len() == STEP_FILES_MAX || bytes_total >= write_bytes_max {
            break;
        }
        let Some(Due { place, size }) = due.pop_front() else { break };
        let Some(log) = state.logs.get(&place.log) else { continue };
        let Some(segment) = log.state.segment(place.segment) else { continue };
        if segment.synced >= size.min(segment.size) {
            continue;
        } else if log.is_offline() {
            return Err(Interrupted { passing: None });
        } else if log.running == Some(place.segment) && core.config.rules.keep(Rule::OneWriter) {
            // The run covers these bytes too, so there is usually nothing left to do after it.
            due.push_back(Due { place, size });
            continue;
        }
        let start = segment.tail_start();
        let end = segment.size.min(start + align_up(write_bytes_max));
        if end < segment.size {
            // Going past the cut keeps the journal from being freed. But large appends could never
            // skip it again if their log did not catch up.
            due.push_back(Due { place, size: if log.run_held_back { segment.size } else { size } });
        }
        let mut bytes = Aligned::with_capacity((end - start) as usize);
        segment.tail.slices(start..end).for_each(|slice| bytes.extend(slice));
        let (directory, new) = (log.state.directory(), segment.synced == 0);
        writes.push(Write { place, directory, start, end, bytes: bytes.freeze(), new });
        bytes_total += end - start;
    }
    state.flushing.extend(writes.iter().map(|write| write.place.log));
    Ok(writes)
}

/// All writes end before any sync begins, so that the drive can flush its cache once for them all.
async fn write_and_sync(core: &Core, writes: &[Write]) -> Vec<Result<File, Fault>> {
    let opens =
        writes.iter().map(|write| open_segment(core, write.place, &write.directory, write.new));
    let mut files = join_all(opens).await;
    submit_each(core, writes, &mut files, |write, file| Op::Write {
        file,
        position: write.start,
        bytes: write.bytes.clone(),
    })
    .await;
    if core.config.rules.keep(Rule::SegmentSync) {
        submit_each(core, writes, &mut files, |_, file| Op::Sync { file }).await;
    }
    if writes.iter().any(|write| write.new) {
        let parent = core.io.sync_directory(LOGS).await;
        let named = writes.iter().zip(&mut files).filter(|(write, file)| write.new && file.is_ok());
        join_all(named.map(async |(write, file)| {
            let synced = if parent.is_ok() {
                core.io.sync_directory(&write.directory).await
            } else {
                Ok(())
            };
            if let Some(fault) =
                synced.err().or_else(|| parent.as_ref().err().map(Fault::duplicate))
            {
                *file = Err(fault);
            }
        }))
        .await;
    }
    files
}

/// Submits one operation for each file that is still good, and notes those that fail.
async fn submit_each(
    core: &Core,
    writes: &[Write],
    files: &mut [Result<File, Fault>],
    op: impl Fn(&Write, File) -> Op,
) {
    let good = writes
        .iter()
        .zip(&*files)
        .filter_map(|(write, file)| Some(vec![op(write, file.as_ref().ok()?.clone())]));
    let outcomes = core.io.submit(good.collect()).await;
    for (file, outcome) in files.iter_mut().filter(|file| file.is_ok()).zip(outcomes) {
        if let Err(fault) = outcome {
            *file = Err(fault);
        }
    }
}

/// An index is derived, so a failure here only leaves its entries in the checkpoint for longer.
pub(super) async fn flush_indexes(core: &Core, places: Vec<Place>) {
    for step in places.chunks(STEP_FILES_MAX) {
        core.state.borrow_mut().flushing.extend(step.iter().map(|place| place.log));
        for outcome in join_all(step.iter().map(|place| flush_index(core, *place))).await {
            if let Err(fault) = outcome {
                tracing::debug!("an index file was not written: {fault}");
            }
        }
        core.state.borrow_mut().flushing.clear();
    }
}

async fn flush_index(core: &Core, place: Place) -> Result<(), Fault> {
    let Some((directory, first_page, entries)) =
        core.state.borrow().logs.get(&place.log).and_then(|log| {
            let segment = log.state.segment(place.segment)?;
            let entries = segment.index.loose[..segment.index.due(!segment.open)].to_vec();
            Some((log.state.directory(), segment.index.pages, entries))
        })
    else {
        return Ok(());
    };
    let pages = Index::write_pages(&core.io, place, &directory, first_page, &entries).await?;
    if first_page == 0 {
        core.io.sync_directory(&directory).await?;
    }
    // A rebuild or a truncation may have changed the index meanwhile.
    if let Some(segment) = core.state.borrow_mut().segment_mut(place)
        && segment.index.pages == first_page
        && segment.index.loose.starts_with(&entries)
    {
        segment.index.pages += pages;
        segment.index.loose = segment.index.loose.split_off(entries.len());
    }
    Ok(())
}
