//! Carries out one planned round: submits all its writes and syncs at once, and applies to the logs
//! what succeeded.

use std::time::Duration;

use futures::future::join_all;

use super::Committer;
use super::lay_out::{Plan, PlannedWrite};
use crate::disk::{Access, Fault, File, Op, align_down};
use crate::journal::AdmittedRound;
use crate::log::{Change, Log, RoundStats};
use crate::paths::LOGS;
use crate::rules::without_rule;

/// A journal write with a retriable fault is tried this often before the store goes offline.
const WRITE_ATTEMPTS: usize = 5;

impl Committer {
    /// The planning of the round `began` at that time.
    pub(super) async fn commit(&self, plan: Plan, began: Duration) {
        let (io, clock) = (&self.env.io, &self.env.clock);
        let files = join_all(plan.direct_writes.iter().map(|write| self.open_segment(write))).await;
        let direct_chains = (plan.direct_writes.iter().zip(&files))
            .filter_map(|(write, file)| Some(direct_chain(write, file.as_ref().ok()?)));
        let started = clock.now();
        let chains = direct_chains.chain([journal_chain(&plan.round)]).collect();
        let mut outcomes = io.submit(chains).await;
        let mut journalled = outcomes.pop();
        for _ in 1..WRITE_ATTEMPTS {
            if matches!(&journalled, Some(Err(fault)) if fault.is_retriable()) {
                journalled = Some(io.run(journal_chain(&plan.round)).await);
            }
        }
        if let Some(Err(fault)) = journalled {
            return self
                .logs
                .store_write_failed(&self.env.files.shared(plan.round.address.file), &fault);
        }
        let mut outcomes = outcomes.into_iter();
        let faults = files.into_iter().map(|file| file.err().or_else(|| outcomes.next()?.err()));
        self.apply(plan, faults, RoundStats::new(began, started));
    }

    async fn open_segment(&self, write: &PlannedWrite) -> Result<File, Fault> {
        let is_new = write.is_new;
        if !is_new && let Some(file) = self.segments.get_open(write.key) {
            return Ok(file);
        }
        let directory = self.logs.all()[&write.key.log].state.directory();
        let access = if is_new { Access::Create } else { Access::Existing };
        let file = self.segments.open(write.key, &directory, access).await?;
        if is_new {
            let io = &self.env.io;
            futures::try_join!(io.sync_directory(&directory), io.sync_directory(LOGS))?;
        }
        Ok(file)
    }

    /// `faults` has an item for each of the plan's direct writes.
    fn apply(
        &self,
        plan: Plan,
        faults: impl Iterator<Item = Option<Fault>>,
        mut round: RoundStats,
    ) {
        let now = self.env.clock.now();
        round.duration = now.saturating_sub(round.submitted());
        let mut direct_writes = plan.direct_writes.into_iter().zip(faults).enumerate();
        let mut has_reader = false;
        for ((entry, at), taken) in plan.table.with_payload_positions().zip(plan.taken) {
            let mut direct_write = None;
            if matches!(entry.change, Change::DirectWrite(..))
                && let Some((number, (write, fault))) = direct_writes.next()
            {
                if let Some(fault) = fault {
                    self.direct_write_failed(number, &write, &fault);
                    continue;
                }
                direct_write = Some(write);
            }
            self.logs
                .apply(entry, plan.round.payloads.after(at), plan.table.wall_ms)
                .expect("a planned append connects");
            for batch in entry.change.append().iter().flat_map(|append| &append.batches) {
                round.records += u64::from(batch.last_offset_delta) + 1;
                round.bytes += u64::from(batch.size);
            }
            let Some(mut log) = self.logs.get(entry.log) else { continue };
            log.retire(taken);
            has_reader |= log.cursors.has_reader();
            if let Some(write) = direct_write {
                self.direct_write_succeeded(&mut log, write, now);
            }
            if cfg!(debug_assertions) && !log.is_offline() && !self.logs.is_offline() {
                log.debug_assert_invariants();
            }
            self.logs.note_changed(log.state.partition);
            self.queue.enqueue(&mut log);
        }
        if has_reader {
            self.segments.cache().keep_round(plan.round.address, plan.round.bytes, now);
        }
        self.tail.retire();
        self.queue.note_committed(now, plan.table.entries.len(), round.bytes);
        if round.records > 0 {
            self.segments.pacer().note_round(now, round.duration, round.bytes);
            self.logs.note_round(round);
        }
        self.logs.announce();
    }

    fn direct_write_succeeded(&self, log: &mut Log, write: PlannedWrite, now: Duration) {
        log.direct_write = None;
        if let Some(segment) = log.state.segment_mut(write.key.segment)
            && let Some(allocated) = &write.allocate
        {
            segment.allocated = allocated.end;
        }
        let (start, end) = (write.entry.start, write.end());
        log.partial_block = Some(write.slice(align_down(end)..end)[..].into());
        self.schedule.note_direct_write(end - start);
        if log.cursors.has_reader() {
            self.segments.cache().keep_written(write.key, start, write.slice(start..end), now);
        }
    }

    /// The next round's header says that this write does not count. Its batches are still staged.
    fn direct_write_failed(&self, number: usize, write: &PlannedWrite, fault: &Fault) {
        self.journal.note_failed_direct_write(number);
        if let Some(mut log) = self.logs.get(write.key.log) {
            log.direct_write = None;
            log.has_direct_write_failed = true;
        }
        self.queue.set_sync_wanted(true);
        self.space.note_write_fault(fault);
        self.logs.segment_write_failed(write.key, fault);
        if let Some(mut log) = self.logs.get(write.key.log) {
            self.queue.enqueue(&mut log);
        }
    }
}

fn journal_chain(round: &AdmittedRound) -> Vec<Op> {
    let (file, position, bytes) =
        (round.file.clone(), round.address.position(), round.bytes.clone());
    without_rule!(JournalSync => return vec![Op::Write { file, position, bytes }]);
    vec![Op::WriteSynced { file, position, bytes }]
}

fn direct_chain(write: &PlannedWrite, file: &File) -> Vec<Op> {
    let allocate = write.allocate.as_ref().map(|range| Op::Allocate {
        file: file.clone(),
        position: range.start,
        len: range.end - range.start,
    });
    let position = write.entry.start;
    let bytes = write.slice(position..align_down(write.end()));
    let write = Op::Write { file: file.clone(), position, bytes };
    allocate.into_iter().chain([write, Op::Sync { file: file.clone() }]).collect()
}
