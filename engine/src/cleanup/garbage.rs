//! Removes the files of deleted logs, the files that a log no longer lists, and the spare
//! blocks of its finished segments.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::disk::{Access, Fault, Op, align_up};
use crate::log::{Log, LogId, Place};
use crate::names::LOGS;
use crate::store::Core;

const PAUSE: Duration = Duration::from_millis(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Sweeps that find nothing never wait for the disk, so they pause after this many.
const SWEEPS_PER_SLICE: usize = 32;

#[derive(Default)]
pub(crate) struct Garbage {
    /// Directories of deleted logs, with the log's id if it was deleted in this run.
    pub(crate) deleted: VecDeque<(Option<LogId>, String)>,
    sweeps: BTreeSet<LogId>,
}

impl Garbage {
    /// The log's directory may hold files that are not its segments any more, or never became so.
    pub(crate) fn sweep(&mut self, log: LogId) {
        self.sweeps.insert(log);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.deleted.is_empty() && self.sweeps.is_empty()
    }
}

/// Never returns. What cannot be removed is tried again, and holds up nothing else.
pub(crate) async fn collect_garbage(core: &Core) {
    loop {
        if core.state.borrow().garbage.is_empty() {
            core.wake.garbage.notified().await;
        }
        let (deleted, swept) = futures::join!(remove_deleted(core), sweep_all(core));
        let mut delay = PAUSE;
        if let Err(fault) = deleted.and(swept) {
            tracing::warn!(
                "cannot remove old files under {}, and keep trying: {fault}",
                core.io.disk.locate(LOGS)
            );
            delay = RETRY_DELAY;
        }
        core.clock.sleep_until(core.clock.now() + delay).await;
    }
}

async fn remove_deleted(core: &Core) -> Result<(), Fault> {
    let deleted = core.state.borrow().garbage.deleted.clone();
    let (mut removed, mut outcome) = (FxHashSet::default(), Ok(()));
    for (log, directory) in deleted {
        // A checkpoint that is still writing to a log could bring its directory back.
        if log.is_some_and(|log| core.state.borrow().flushing.contains(&log)) {
            continue;
        }
        core.open_files.borrow_mut().close_if(|place| Some(place.log) == log);
        let removal = async {
            for name in core.io.list(&directory)? {
                remove_file(core, &format!("{directory}/{name}")).await?;
            }
            core.io.remove(&directory, true).await
        };
        match removal.await {
            Ok(()) => drop(removed.insert(directory)),
            failed => outcome = failed,
        }
    }
    if !removed.is_empty() {
        core.io.sync_directory(LOGS).await?;
        core.state
            .borrow_mut()
            .garbage
            .deleted
            .retain(|(_, directory)| !removed.contains(directory));
    }
    outcome
}

async fn sweep_all(core: &Core) -> Result<(), Fault> {
    let logs = std::mem::take(&mut core.state.borrow_mut().garbage.sweeps);
    let mut outcome = Ok(());
    for (count, log) in (1..).zip(logs) {
        let busy = core.state.borrow().flushing.contains(&log);
        let swept = if busy { Ok(()) } else { sweep(core, log).await };
        if busy || swept.is_err() {
            core.state.borrow_mut().garbage.sweep(log);
        }
        outcome = outcome.and(swept);
        if count % SWEEPS_PER_SLICE == 0 {
            core.clock.sleep_until(core.clock.now() + PAUSE).await;
        }
    }
    outcome
}

async fn sweep(core: &Core, id: LogId) -> Result<(), Fault> {
    let (directory, mut names, padded) = {
        let state = core.state.borrow();
        // After a failed sync, the journal may name files that this state has never heard of.
        let online = |log: &&Log| !log.is_offline() && state.check_online().is_ok();
        let Some(log) = state.logs.get(&id).filter(online) else { return Ok(()) };
        let needed: FxHashSet<_> = log.needed_segments().collect();
        core.open_files
            .borrow_mut()
            .close_if(|place| place.log == id && !needed.contains(&place.segment));
        let stems: FxHashSet<_> = needed.iter().map(|segment| segment.stem()).collect();
        let directory = log.state.directory();
        let mut names = core.io.list(&directory)?;
        names.retain(|name| matches!(name.split_once('.'), Some((stem, "segment" | "index")) if !stems.contains(stem)));
        let padded = log
            .state
            .segments
            .iter()
            .filter(|segment| segment.padded && !segment.open && !segment.is_dirty());
        (directory, names, padded.map(|segment| segment.id).collect::<Vec<_>>())
    };
    if !names.is_empty() {
        for name in names.drain(..) {
            remove_file(core, &format!("{directory}/{name}")).await?;
        }
        core.io.sync_directory(&directory).await?;
    }
    for segment in padded {
        let file = match core.io.open(&segment.path(&directory), Access::Existing).await {
            Err(fault) if fault.is_missing() => continue,
            opened => opened?,
        };
        if let Some(segment) = core.state.borrow_mut().segment_mut(Place { log: id, segment }) {
            core.io.disk.set_len(&file, align_up(segment.size).min(core.io.disk.len(&file)?))?;
            segment.padded = false;
        }
    }
    Ok(())
}

/// Freeing a large file's blocks at once stalls every commit on a filesystem that discards them, so
/// they go in steps, with as much time between as each took.
async fn remove_file(core: &Core, path: &str) -> Result<(), Fault> {
    let step = core.config.write_bytes_max as u64 / 2;
    let gently = async {
        let file = core.io.open(path, Access::Existing).await?;
        for position in (step..core.io.disk.len(&file)?).step_by(step as usize) {
            if core.state.borrow().space.is_full() {
                break;
            }
            let started = core.clock.now();
            core.io.run(vec![Op::Deallocate { file: file.clone(), position, len: step }]).await?;
            core.clock.sleep_until(2 * core.clock.now() - started).await;
        }
        Ok::<(), Fault>(())
    };
    // Not every filesystem can free a part of a file.
    let _ = gently.await;
    core.io.remove(path, false).await
}
