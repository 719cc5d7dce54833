//! Removes the files of deleted logs, and the files that a log no longer lists.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::disk::{Access, Fault, Op};
use crate::log::{Log, LogId};
use crate::names::LOGS;
use crate::store::Core;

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

/// Never returns.
pub(crate) async fn collect_garbage(core: &Core) {
    loop {
        if core.state.borrow().garbage.is_empty() {
            core.wake.garbage.notified().await;
        }
        let mut delay = Duration::from_millis(1);
        if let Err(fault) = futures::try_join!(remove_deleted(core), sweep_some(core)) {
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
    let directories: Vec<_> = {
        let state = core.state.borrow();
        // A checkpoint that is still writing to a log could bring its directory back.
        let quiet = |(log, _): &&(Option<LogId>, String)| {
            log.is_none_or(|log| !state.flushing.contains(&log))
        };
        state.garbage.deleted.iter().take(SWEEPS_PER_SLICE).take_while(quiet).cloned().collect()
    };
    for (log, directory) in &directories {
        core.open_files.borrow_mut().close_if(|place| Some(place.log) == *log);
        for name in core.io.list(directory)? {
            remove_file(core, &format!("{directory}/{name}")).await?;
        }
        core.io.remove(directory, true).await?;
    }
    if !directories.is_empty() {
        core.io.sync_directory(LOGS).await?;
        core.state.borrow_mut().garbage.deleted.drain(..directories.len());
    }
    Ok(())
}

async fn sweep_some(core: &Core) -> Result<(), Fault> {
    for _ in 0..SWEEPS_PER_SLICE {
        let Some(log) = core.state.borrow_mut().garbage.sweeps.pop_first() else { break };
        let mut unfinished = Unfinished { core, log: Some(log) };
        if !core.state.borrow().flushing.contains(&log) {
            sweep(core, log).await?;
            unfinished.log = None;
        }
    }
    Ok(())
}

/// Puts a sweep back in line unless it ran to its end.
struct Unfinished<'a> {
    core: &'a Core,
    log: Option<LogId>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.core.state.borrow_mut().garbage.sweeps.extend(self.log);
    }
}

async fn sweep(core: &Core, id: LogId) -> Result<(), Fault> {
    let (directory, mut names) = {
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
        (directory, names)
    };
    if !names.is_empty() {
        for name in names.drain(..) {
            remove_file(core, &format!("{directory}/{name}")).await?;
        }
        core.io.sync_directory(&directory).await?;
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
