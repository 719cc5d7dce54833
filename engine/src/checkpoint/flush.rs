//! Writes journalled bytes and full index pages to their own files, and syncs them.
//!
//! It works in steps of a few logs and a few megabytes, so commits go on between the steps. A byte
//! stays in memory until its sync has returned.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::future::join_all;

use super::{Checkpointer, Interrupted};
use crate::disk::{Access, Aligned, BLOCK, Fault, File, Io, Op, align_up};
use crate::log::{Index, SegmentKey};
use crate::paths::LOGS;
use crate::rules::without_rule;

/// How many files one step has open.
const STEP_FILES_MAX: usize = 32;

/// A segment that the checkpoint must make durable up to `size`.
#[derive(Clone, Copy)]
pub(super) struct DirtySegment {
    pub(super) key: SegmentKey,
    pub(super) size: u64,
}

struct Write {
    key: SegmentKey,
    directory: String,
    start: u64,
    end: u64,
    bytes: Bytes,
    /// The file, or its directory entry, may not be on disk yet.
    is_new: bool,
}

impl Checkpointer {
    pub(super) async fn flush_segments(
        &self,
        mut dirty: VecDeque<DirtySegment>,
    ) -> Result<(), Interrupted> {
        while !dirty.is_empty() {
            let progress = self.env.wake.progress.notified();
            let writes = self.next_step(&mut dirty)?;
            if writes.is_empty() {
                if !dirty.is_empty() {
                    progress.await;
                }
                continue;
            }
            self.logs.begin_checkpoint_step(writes.iter().map(|write| write.key.log));
            let outcomes = self.write_and_sync(&writes).await;
            self.logs.end_checkpoint_step();
            self.schedule.note_written(writes.iter().map(|write| write.end - write.start).sum());
            self.env.wake.committer.notify_one();
            let mut step = Ok(());
            for (write, outcome) in writes.iter().zip(outcomes) {
                if let Err(fault) = outcome {
                    step = Err(self.write_failed(write, fault));
                } else if let Some(mut segment) = self.logs.segment(write.key) {
                    let synced = write.end.max(segment.synced);
                    segment.mark_synced(synced);
                }
            }
            self.logs.announce();
            step?;
        }
        Ok(())
    }

    fn write_failed(&self, write: &Write, fault: Fault) -> Interrupted {
        self.space.note_write_fault(&fault);
        self.logs.segment_write_failed(write.key, &fault);
        if fault.is_retriable() {
            Interrupted::Retriable { path: write.key.segment.path(&write.directory), fault }
        } else {
            Interrupted::Offline
        }
    }

    /// Takes the next writes off `dirty`.
    fn next_step(&self, dirty: &mut VecDeque<DirtySegment>) -> Result<Vec<Write>, Interrupted> {
        if self.logs.is_offline() {
            return Err(Interrupted::Offline);
        }
        // A commit may have to wait for a whole step. So steps are small, unless nothing is being
        // committed (at a start or a stop) or the journal is nearly full.
        let is_urgent = !self.schedule.is_running()
            || self.schedule.append_room() < self.journal.capacity() / 16;
        let step_bytes = self.env.config.write_bytes_max as u64 / if is_urgent { 1 } else { 4 };
        let (logs, mut writes, mut bytes_total) = (self.logs.all(), Vec::new(), 0);
        for _ in 0..dirty.len() {
            if writes.len() == STEP_FILES_MAX || bytes_total >= step_bytes {
                break;
            }
            let Some(DirtySegment { key, size }) = dirty.pop_front() else { break };
            let Some(log) = logs.get(&key.log) else { continue };
            let Some(segment) = log.state.segment(key.segment) else { continue };
            let has_other_writer = log.writer.direct_segment() == Some(key.segment);
            without_rule!(OneWriter => let has_other_writer = false);
            if segment.synced >= size.min(segment.size) {
                continue;
            } else if log.is_offline() {
                return Err(Interrupted::Offline);
            } else if has_other_writer {
                // The direct write covers these bytes too, so usually nothing is left after it.
                dirty.push_back(DirtySegment { key, size });
                continue;
            }
            let start = segment.tail_start();
            debug_assert_eq!(start % BLOCK, 0, "a dirty segment's tail begins with a whole block");
            let end = segment.size.min(start + align_up(step_bytes));
            if end < segment.size {
                // Writing past the captured size delays the freeing of the journal. But a log that
                // waits for a direct write gets one only once its backlog is written.
                let size = if log.is_direct_write_deferred { segment.size } else { size };
                dirty.push_back(DirtySegment { key, size });
            }
            let mut bytes = Aligned::with_capacity((end - start) as usize);
            for slice in segment.tail.slices(start..end) {
                bytes.extend(slice);
            }
            debug_assert_eq!(bytes.len() as u64, end - start, "every unsynced byte is in memory");
            let (directory, is_new) = (log.state.directory(), segment.synced == 0);
            writes.push(Write { key, directory, start, end, bytes: bytes.freeze(), is_new });
            bytes_total += end - start;
        }
        Ok(writes)
    }

    /// All writes end before any sync begins, so that the drive can flush its cache once for all.
    async fn write_and_sync(&self, writes: &[Write]) -> Vec<Result<File, Fault>> {
        let io = &self.env.io;
        let opens = writes.iter().map(|write| {
            let access = if write.is_new { Access::Create } else { Access::Existing };
            self.segments.open(write.key, &write.directory, access)
        });
        let mut files = join_all(opens).await;
        let write_op = |write: &Write, file| Op::Write {
            file,
            position: write.start,
            bytes: write.bytes.clone(),
        };
        submit_each(io, writes, &mut files, write_op).await;
        sync_files(io, writes, &mut files).await;
        if writes.iter().any(|write| write.is_new) {
            sync_directories(io, writes, &mut files).await;
        }
        files
    }

    /// An index is derived, so a failure here only leaves its entries in the checkpoint for longer.
    pub(super) async fn flush_indexes(&self, keys: Vec<SegmentKey>) {
        for step in keys.chunks(STEP_FILES_MAX) {
            self.logs.begin_checkpoint_step(step.iter().map(|key| key.log));
            for outcome in join_all(step.iter().map(|key| self.flush_index(*key))).await {
                if let Err(fault) = outcome {
                    tracing::debug!("an index file was not written: {fault}");
                }
            }
            self.logs.end_checkpoint_step();
        }
    }

    async fn flush_index(&self, key: SegmentKey) -> Result<(), Fault> {
        let (directory, first_page, entries) = {
            let Some(log) = self.logs.get(key.log) else { return Ok(()) };
            let Some(segment) = log.state.segment(key.segment) else { return Ok(()) };
            let entries = segment.index.unpaged[..segment.index.due(!segment.open)].to_vec();
            (log.state.directory(), segment.index.pages, entries)
        };
        let pages = Index::write_pages(&self.env.io, key, &directory, first_page, &entries).await?;
        if first_page == 0 {
            self.env.io.sync_directory(&directory).await?;
        }
        // A rebuild or a truncation may have changed the index meanwhile.
        if let Some(mut segment) = self.logs.segment(key)
            && segment.index.pages == first_page
            && segment.index.unpaged.starts_with(&entries)
        {
            segment.index.pages += pages;
            segment.index.unpaged = segment.index.unpaged.split_off(entries.len());
        }
        Ok(())
    }
}

async fn sync_files(io: &Io, writes: &[Write], files: &mut [Result<File, Fault>]) {
    without_rule!(SegmentSync => return);
    submit_each(io, writes, files, |_, file| Op::Sync { file }).await;
}

/// Makes the directory entries of the new files durable, and those of their directories.
async fn sync_directories(io: &Io, writes: &[Write], files: &mut [Result<File, Fault>]) {
    let parent = io.sync_directory(LOGS).await;
    let new = writes.iter().zip(files).filter(|(write, file)| write.is_new && file.is_ok());
    join_all(new.map(async |(write, file)| {
        let synced = match &parent {
            Ok(()) => io.sync_directory(&write.directory).await,
            Err(fault) => Err(fault.duplicate()),
        };
        if let Err(fault) = synced {
            *file = Err(fault);
        }
    }))
    .await;
}

/// Submits one operation for each file that has not failed yet, and notes those that fail now.
async fn submit_each(
    io: &Io,
    writes: &[Write],
    files: &mut [Result<File, Fault>],
    op: impl Fn(&Write, File) -> Op,
) {
    let good = writes
        .iter()
        .zip(&*files)
        .filter_map(|(write, file)| Some(vec![op(write, file.as_ref().ok()?.clone())]));
    let outcomes = io.submit(good.collect()).await;
    for (file, outcome) in files.iter_mut().filter(|file| file.is_ok()).zip(outcomes) {
        if let Err(fault) = outcome {
            *file = Err(fault);
        }
    }
}
