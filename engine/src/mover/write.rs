//! Makes a copy durable in its new places, and then points the segments there.

use bytes::Bytes;
use futures::future::join_all;

use super::copy::Copy;
use super::policy::Pace;
use super::tasks::{Target, Task};
use super::{Failure, Mover};
use crate::disk::{Access, Fault, File, Op, align_up};
use crate::format::ENVELOPE_LEN;
use crate::journal::SharedFile;
use crate::log::{Address, Moving, SegmentKey};
use crate::paths::{JOURNALS, LOGS};
use crate::rules::without_rule;

/// How many segments' files are open at once.
pub(super) const FILES_MAX: usize = 32;

/// All that goes to one file, which is then synced once.
struct FileWrite {
    file: Result<File, Fault>,
    /// Whole blocks, with their positions.
    runs: Vec<(u64, Bytes)>,
}

impl Mover {
    pub(super) async fn write_own_files(&self, copy: &Copy) -> Result<(), Failure> {
        let first = copy.tasks.partition_point(|(task, _)| task.target != Target::OwnFile);
        let by_segment = Vec::from_iter(copy.tasks[first..].chunk_by(|a, b| a.0.key == b.0.key));
        let mut outcome = Ok(());
        for step in by_segment.chunks(FILES_MAX) {
            self.logs
                .set_moving(step.iter().map(|tasks| tasks[0].0.key).collect(), Moving::Records);
            outcome = self.write_segments(&copy.bytes, step).await.and(outcome);
            self.logs.end_moving();
            self.logs.announce();
        }
        outcome
    }

    /// Each item of `step` has the tasks of one segment.
    async fn write_segments(
        &self,
        bytes: &Bytes,
        step: &[&[(Task, usize)]],
    ) -> Result<(), Failure> {
        self.await_direct_writes(step.iter().map(|tasks| tasks[0].0.key)).await;
        let step = Vec::from_iter(step.iter().filter_map(|&tasks| {
            let key = tasks[0].0.key;
            let log = self.logs.get(key.log).filter(|log| !log.is_offline())?;
            Some((key, tasks, log.state.directory(), !log.state.segment(key.segment)?.has_file()))
        }));
        let mut writes = join_all(step.iter().map(async |(key, tasks, directory, is_new)| {
            let access = if *is_new { Access::Create } else { Access::Existing };
            let run = |(task, at): &(Task, usize)| {
                (task.range.start, bytes.slice(*at..at + align_up(task.len()) as usize))
            };
            let file = self.segments.open(*key, directory, access).await;
            FileWrite { file, runs: tasks.iter().map(run).collect() }
        }))
        .await;
        self.write_and_sync(&mut writes).await;
        let new = step.iter().zip(&mut writes).filter(|((.., is_new), _)| *is_new);
        self.sync_directories(
            new.map(|((_, _, directory, _), write)| (&directory[..], write)).collect(),
        )
        .await;

        let mut outcome = Ok(());
        for ((key, tasks, directory, _), write) in step.into_iter().zip(writes) {
            if let Err(fault) = write.file {
                self.space.note_write_fault(&fault);
                self.logs.segment_write_failed(key, &fault);
                outcome = Err(Failure::Disk { path: key.segment.path(&directory), fault });
            } else if let Some(mut segment) = self.logs.segment(key) {
                for (task, _) in tasks {
                    segment.extents.remove(task.range.clone(), &mut self.logs.usage());
                    self.moved_bytes.update(|moved| moved + task.len());
                }
            } else {
                self.logs.garbage().sweep(key.log);
            }
        }
        outcome
    }

    async fn await_direct_writes(&self, keys: impl Iterator<Item = SegmentKey>) {
        without_rule!(OneWriter => return);
        for key in keys {
            while !self.logs.is_offline()
                && self.logs.get(key.log).is_some_and(|log| log.direct_write == Some(key.segment))
            {
                self.env.wake.progress.notified().await;
            }
        }
    }

    /// Makes the directory entries of new files durable, and those of their directories.
    async fn sync_directories(&self, new: Vec<(&str, &mut FileWrite)>) {
        if new.is_empty() {
            return;
        }
        let parent = self.env.io.sync_directory(LOGS).await;
        join_all(new.into_iter().filter(|(_, write)| write.file.is_ok()).map(
            async |(directory, write)| {
                let synced = match &parent {
                    Ok(()) => self.env.io.sync_directory(directory).await,
                    Err(fault) => Err(fault.duplicate()),
                };
                if let Err(fault) = synced {
                    write.file = Err(fault);
                }
            },
        ))
        .await;
    }

    pub(super) async fn write_sorted_file(&self, copy: &Copy) -> Result<(), Failure> {
        let tasks = copy.tasks.iter().take_while(|(task, _)| task.target == Target::SortedFile);
        if tasks.clone().next().is_none() {
            return Ok(());
        }
        let (id, len) =
            (self.catalog.new_sorted_id(), align_up(ENVELOPE_LEN as u64 + copy.sorted_bytes));
        let path = self.env.files.shared(id);
        while let Err(fault) = self.create(&path, copy.bytes.slice(..len as usize)).await {
            self.space.note_write_fault(&fault);
            let may_use_reserve = fault.is_retriable()
                && fault.is_out_of_space()
                && len <= align_up(self.space.move_room() + 1);
            if !(may_use_reserve && self.space.release_reserve(len).await) {
                self.logs.garbage().add_shared_file(id, len);
                self.logs.announce();
                return Err(Failure::Disk { path, fault });
            }
        }
        let sealed_at = Some(self.env.clock.now());
        self.catalog.insert(id, SharedFile { len, sealed_at, ..SharedFile::default() });
        for (task, at) in tasks {
            if let Some(mut segment) = self.logs.segment(task.key) {
                let address = Address::new(id, *at as u64);
                segment.extents.relocate(task.range.clone(), address, &mut self.logs.usage());
            }
            self.moved_bytes.update(|moved| moved + task.len());
        }
        // Some of its records may have been deleted while it was written.
        if self.logs.usage().live_bytes(id) < copy.sorted_bytes {
            self.catalog.update(id, |file| file.stale_since = sealed_at);
        }
        Ok(())
    }

    async fn create(&self, path: &str, bytes: Bytes) -> Result<(), Fault> {
        let file = self.env.io.open(path, Access::Replace).await;
        let mut writes = [FileWrite { file, runs: vec![(0, bytes)] }];
        self.write_and_sync(&mut writes).await;
        let [FileWrite { file, .. }] = writes;
        file?;
        self.env.io.sync_directory(JOURNALS).await
    }

    /// All writes end before any sync begins, so that the drive can flush its cache once for all.
    /// A file that fails is left with its fault.
    async fn write_and_sync(&self, writes: &mut [FileWrite]) {
        let (pace, mut step, mut step_bytes) = (self.pace(), Vec::new(), 0);
        for number in 0..writes.len() {
            for (mut position, mut rest) in std::mem::take(&mut writes[number].runs) {
                while let (Ok(file), false) = (&writes[number].file, rest.is_empty()) {
                    let bytes =
                        rest.split_to(rest.len().min((pace.step_bytes - step_bytes) as usize));
                    let len = bytes.len() as u64;
                    step.push((number, Op::Write { file: file.clone(), position, bytes }));
                    (position, step_bytes) = (position + len, step_bytes + len);
                    if step_bytes == pace.step_bytes {
                        self.submit(&pace, std::mem::take(&mut step), writes).await;
                        step_bytes = 0;
                    }
                }
            }
        }
        self.submit(&pace, step, writes).await;
        without_rule!(MoveSync => return);
        let sync = |(number, write): (usize, &FileWrite)| {
            Some((number, Op::Sync { file: write.file.as_ref().ok()?.clone() }))
        };
        self.submit(&pace, writes.iter().enumerate().filter_map(sync).collect(), writes).await;
    }

    /// Each operation comes with the number of its file in `writes`.
    async fn submit(&self, pace: &Pace<'_>, ops: Vec<(usize, Op)>, writes: &mut [FileWrite]) {
        let (numbers, chains): (Vec<_>, _) = ops.into_iter().map(|(it, op)| (it, vec![op])).unzip();
        let outcomes = pace.step(async { self.env.io.submit(chains).await }).await;
        for (number, outcome) in numbers.into_iter().zip(outcomes) {
            if let Err(fault) = outcome {
                writes[number].file = Err(fault);
            }
        }
    }
}
