//! Removes the files of deleted logs, the files that a log no longer lists, the shared files that
//! are free, and the spare blocks of closed segments.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use rustc_hash::FxHashSet;

use crate::disk::{Access, Fault, Op, align_up};
use crate::env::Env;
use crate::log::{DeletedLog, LogId, LogTable, SegmentKey};
use crate::paths::LOGS;
use crate::segments::Segments;
use crate::space::Space;

const PAUSE: Duration = Duration::from_millis(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A sweep that finds nothing never waits for the disk, so the collector pauses after this many.
const SWEEPS_PER_SLICE: usize = 32;

/// The collector is behind once this fraction of the stored bytes has become garbage in its turn.
const BEHIND_DIVISOR: u64 = 32;

pub(crate) struct GarbageCollector {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    segments: Rc<Segments>,
    space: Rc<Space>,
}

impl GarbageCollector {
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        segments: Rc<Segments>,
        space: Rc<Space>,
    ) -> Self {
        Self { env, logs, segments, space }
    }

    /// Never returns. What cannot be removed is tried again, and holds up nothing else.
    pub(crate) async fn run(&self) {
        loop {
            if self.logs.garbage().is_empty() {
                self.env.wake.garbage_collector.notified().await;
            }
            self.logs.garbage().new_bytes = 0;
            let (deleted, swept, shared) =
                futures::join!(self.remove_deleted(), self.sweep_all(), self.remove_shared());
            let mut delay = PAUSE;
            if let Err(fault) = deleted.and(swept).and(shared) {
                tracing::warn!(
                    "cannot remove old files under {}, and keep trying: {fault}",
                    self.env.io.disk.locate("")
                );
                delay = RETRY_DELAY;
            }
            self.env.sleep(delay).await;
        }
    }

    fn is_behind(&self) -> bool {
        let allowed = self.logs.stored_bytes() / BEHIND_DIVISOR + self.env.config.file_bytes_max();
        self.logs.garbage().new_bytes > allowed || self.space.is_full()
    }

    async fn remove_shared(&self) -> Result<(), Fault> {
        let (files, mut outcome) = (self.logs.garbage().take_shared_files(), Ok(()));
        for id in files {
            if let Err(fault) = self.remove_file(&self.env.files.shared(id)).await {
                self.logs.garbage().add_shared_file(id, 0);
                outcome = Err(fault);
            }
            // A read that began before the file was free may have opened it again.
            self.segments.close_shared(id);
        }
        outcome
    }

    async fn remove_deleted(&self) -> Result<(), Fault> {
        let deleted = Vec::from_iter(self.logs.garbage().deleted().cloned());
        let (mut removed, mut outcome) = (FxHashSet::default(), Ok(()));
        for DeletedLog { id: log, directory } in deleted {
            // A move that is still writing to a log could bring its directory back.
            if log.is_some_and(|log| self.logs.is_log_moving(log)) {
                continue;
            }
            self.segments.close_if(|key| Some(key.log) == log);
            let removal = async {
                for name in self.env.io.list(&directory)? {
                    self.remove_file(&format!("{directory}/{name}")).await?;
                }
                self.env.io.remove(&directory, true).await
            };
            match removal.await {
                Ok(()) => drop(removed.insert(directory)),
                failed => outcome = failed,
            }
        }
        if !removed.is_empty() {
            self.env.io.sync_directory(LOGS).await?;
            self.logs.garbage().forget_deleted(|directory| removed.contains(directory));
        }
        outcome
    }

    async fn sweep_all(&self) -> Result<(), Fault> {
        let sweep_or_put_back = async |&log: &LogId| {
            let is_busy = self.logs.is_log_moving(log);
            let swept = if is_busy { Ok(()) } else { self.sweep(log).await };
            if is_busy || swept.is_err() {
                self.logs.garbage().sweep(log);
            }
            swept
        };
        let (logs, mut outcome) = (Vec::from_iter(self.logs.garbage().take_sweeps()), Ok(()));
        for slice in logs.chunks(SWEEPS_PER_SLICE) {
            for step in slice.chunks(if self.is_behind() { SWEEPS_PER_SLICE } else { 1 }) {
                let swept = join_all(step.iter().map(sweep_or_put_back)).await;
                outcome = swept.into_iter().fold(outcome, Result::and);
            }
            self.env.sleep(PAUSE).await;
        }
        outcome
    }

    async fn sweep(&self, id: LogId) -> Result<(), Fault> {
        let (directory, names, padded) = {
            // Offline logs are left alone: after a failed sync, the journal may name files that the
            // state in memory does not.
            let Some(log) =
                self.logs.get(id).filter(|log| !log.is_offline() && !self.logs.is_offline())
            else {
                return Ok(());
            };
            let needed: FxHashSet<_> = log.needed_segments().collect();
            self.segments.close_if(|key| key.log == id && !needed.contains(&key.segment));
            let stems: FxHashSet<_> = needed.iter().map(|segment| segment.stem()).collect();
            let directory = log.state.directory();
            let mut names = self.env.io.list(&directory)?;
            names.retain(|name| match name.split_once('.') {
                Some((stem, "segment" | "index")) => !stems.contains(stem),
                _ => false,
            });
            let padded =
                log.state.segments.iter().filter(|segment| segment.padded && !segment.open);
            (directory, names, padded.map(|segment| segment.id).collect::<Vec<_>>())
        };
        // If a power cut brings a file back, the sweep after the next start removes it again.
        for name in names {
            self.remove_file(&format!("{directory}/{name}")).await?;
        }
        for segment in padded {
            let file = match self.env.io.open(&segment.path(&directory), Access::Existing).await {
                Err(fault) if fault.is_missing() => continue,
                opened => opened?,
            };
            if let Some(mut segment) = self.logs.segment(SegmentKey { log: id, segment }) {
                self.env
                    .io
                    .disk
                    .set_len(&file, align_up(segment.size).min(self.env.io.disk.len(&file)?))?;
                segment.padded = false;
            }
        }
        Ok(())
    }

    /// On a filesystem that discards freed blocks, freeing a large file at once stalls every
    /// commit. So the blocks go in steps, each followed by a pause as long as the step took,
    /// unless garbage is piling up faster than that.
    async fn remove_file(&self, path: &str) -> Result<(), Fault> {
        let step = self.env.config.write_bytes_max as u64 / 2;
        let deallocate_in_steps = async {
            let file = self.env.io.open(path, Access::Existing).await?;
            for position in (step..self.env.io.disk.len(&file)?).step_by(step as usize) {
                if self.is_behind() {
                    break;
                }
                let started = self.env.clock.now();
                self.env
                    .io
                    .run(vec![Op::Deallocate { file: file.clone(), position, len: step }])
                    .await?;
                self.env.clock.sleep_until(2 * self.env.clock.now() - started).await;
            }
            Ok::<(), Fault>(())
        };
        // Not every filesystem can free a part of a file.
        let _ = deallocate_in_steps.await;
        self.env.io.remove(path, false).await
    }
}
