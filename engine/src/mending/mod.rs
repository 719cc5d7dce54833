//! Replaces a damaged segment by a new one with its good batches, and with batches from other
//! replicas (*sources*) for the rest.
//!
//! The log stays in service meanwhile. The old file goes only after the new one is whole, has been
//! read back, and is named by a durable journal entry, so a crash leaves one of the two. A segment
//! with a range that no replica can supply stays as it is. Only a hole that a repair has left is
//! ever given up, and only when every other replica has answered that it lacks the records too.

mod compacted;
mod excerpt;
mod replacement;
mod rewrite;
mod sources;
mod transactions;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use compacted::ReferenceReplica;
pub use excerpt::{Excerpt, ExcerptRequest};
use flushline_records::Offset;
pub(crate) use replacement::stand_ins;
use replacement::{Hole, Replacement};
pub use sources::Replicas;

use crate::commit::CommitQueue;
use crate::env::Env;
use crate::error::Error;
use crate::journal::CheckpointSchedule;
use crate::log::{
    DamageKind, DamagedRange, Log, LogId, LogTable, Rewrite, SegmentId, SegmentKey, Status,
};
use crate::read::{ReadLimit, Reader, SegmentScanner};
use crate::space::Space;

/// Bytes that no replica can supply are read again this often, in case the error has passed.
const REREAD_INTERVAL: Duration = Duration::from_secs(60);

/// Why a log is still damaged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MendError {
    #[error("no other replica has offsets {} to {}", .0.start, .0.end + -1)]
    Lacking(Range<Offset>),
    #[error("a replica that may have offsets {} to {} cannot supply them yet", .0.start, .0.end + -1)]
    Waiting(Range<Offset>),
    #[error("the log is being compacted or truncated")]
    Busy,
    #[error(transparent)]
    Log(#[from] Error),
}

/// Why one attempt at a segment ended.
enum Interruption {
    Failed(MendError),
    /// The records before the hole have to be compared with that replica's first.
    NeedsReference(ReferenceReplica),
    /// That replica's log could not be compared.
    BadReference(usize),
}

impl<E: Into<MendError>> From<E> for Interruption {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// One mend of one log. It holds `Log::rewrite`, so no compaction runs meanwhile.
struct Mend<'a, R> {
    mender: &'a Mender,
    log: LogId,
    replicas: &'a R,
    /// The replicas that have not answered. They are not asked again in this mend.
    unresponsive: Vec<usize>,
    references: Vec<ReferenceReplica>,
    /// See [`Self::compacted_end`].
    compacted_end: Option<Offset>,
    was_stalled: bool,
}

pub(crate) struct Mender {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    queue: Rc<CommitQueue>,
    schedule: Rc<CheckpointSchedule>,
    space: Rc<Space>,
    reader: Rc<Reader>,
    mended_segments: Cell<u64>,
    given_up_offsets: Cell<u64>,
}

impl Mender {
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        queue: Rc<CommitQueue>,
        schedule: Rc<CheckpointSchedule>,
        space: Rc<Space>,
        reader: Rc<Reader>,
    ) -> Self {
        let (mended_segments, given_up_offsets) = Default::default();
        Self { env, logs, queue, schedule, space, reader, mended_segments, given_up_offsets }
    }

    pub(crate) fn mended_segments(&self) -> u64 {
        self.mended_segments.get()
    }

    pub(crate) fn given_up_offsets(&self) -> u64 {
        self.given_up_offsets.get()
    }

    /// Mends each damaged segment that can be mended, and fails if any is left.
    pub(crate) async fn mend(&self, id: LogId, replicas: &impl Replicas) -> Result<(), MendError> {
        let mut segments: Vec<_> = {
            let mut log = self.logs.live(id)?;
            if log.rewrite.is_some() || log.status != Status::Online {
                return Err(MendError::Busy);
            }
            log.rewrite = Some(Rewrite::default());
            log.damaged_ranges().map(|damaged| damaged.segment).collect()
        };
        segments.dedup();
        let (unresponsive, references, compacted_end, was_stalled) = Default::default();
        let mut mend = Mend {
            mender: self,
            log: id,
            replicas,
            unresponsive,
            references,
            compacted_end,
            was_stalled,
        };
        let mut outcome = Ok(());
        for segment in segments {
            outcome = outcome.and(mend.mend_segment(segment).await);
        }
        mend.log(|log| {
            log.forget_replaced_damage();
            log.damage.stalls = match mend.was_stalled && outcome.is_err() {
                true => log.damage.stalls.saturating_add(mend.unresponsive.is_empty().into()),
                false => 0,
            };
        })?;
        outcome?;
        if mend.log(|log| log.state.transactions.are_in_doubt())? {
            mend.rebuild_transactions().await?;
        }
        Ok(())
    }
}

impl<R: Replicas> Mend<'_, R> {
    /// Calls `visit` with the log. Fails if the log was truncated since the mend began.
    fn log<T>(&self, visit: impl FnOnce(&mut Log) -> T) -> Result<T, MendError> {
        let mut log = self.mender.logs.live(self.log)?;
        match log.rewrite.as_ref().is_some_and(|rewrite| !rewrite.is_abandoned) {
            true => Ok(visit(&mut log)),
            false => Err(MendError::Busy),
        }
    }

    async fn mend_segment(&mut self, segment: SegmentId) -> Result<(), MendError> {
        self.references.clear();
        // Each replica can become a reference once, and fail as one once.
        for _ in 0..=2 * self.replicas.count() {
            match self.attempt(segment).await {
                Ok(()) => return Ok(()),
                Err(Interruption::Failed(error)) => return Err(error),
                Err(Interruption::NeedsReference(reference)) => {
                    self.references.retain(|known| known.source != reference.source);
                    self.references.push(reference);
                }
                Err(Interruption::BadReference(source)) => self.reject_reference(source),
            }
        }
        Err(MendError::Busy)
    }

    async fn attempt(&mut self, segment: SegmentId) -> Result<(), Interruption> {
        let damaged_ranges: Vec<_> =
            self.log(|log| log.damaged_ranges().filter(|it| it.segment == segment).collect())?;
        if damaged_ranges.is_empty() {
            return Ok(());
        }
        for damaged in damaged_ranges {
            self.probe(damaged).await?;
        }
        if self.references.iter().any(|reference| !reference.has_failed) {
            let earlier: Vec<_> = self.log(|log| {
                log.state.segments.iter().map(|it| it.id).take_while(|id| *id != segment).collect()
            })?;
            for earlier in earlier {
                self.rewrite(earlier).await?;
            }
        }
        self.rewrite(segment).await?;
        self.mender.mended_segments.update(|count| count + 1);
        Ok(())
    }

    /// Fails unless the damaged records are available, so that a whole segment is not copied in
    /// vain.
    async fn probe(&mut self, damaged: DamagedRange) -> Result<(), Interruption> {
        let mut hole = Hole::new(damaged.offsets.clone(), damaged.kind);
        if damaged.kind == DamageKind::Hole {
            // Probe only the first offset. A repair left placeholder batches (stand-ins) here, and
            // a source's batch may run past the end of this one, into the next.
            hole.offsets.end = hole.offsets.end.min(hole.offsets.start + 1);
        }
        let outcome = self.fill(hole, &mut Replacement::dry_run()).await;
        if matches!(outcome, Err(Interruption::Failed(_)))
            && damaged.kind == DamageKind::Corruption
            && self.is_readable(&damaged).await?
        {
            return Ok(());
        }
        outcome
    }

    async fn is_readable(&self, damaged: &DamagedRange) -> Result<bool, MendError> {
        let now = self.mender.env.clock.now();
        if self.log(|log| log.damage.reread_at.is_some_and(|at| now < at + REREAD_INTERVAL))? {
            return Ok(false);
        }
        let mut scanner = SegmentScanner::from_start(
            &self.mender.reader,
            SegmentKey { log: self.log, segment: damaged.segment },
        )
        .for_scrubbing();
        (scanner.position, scanner.offset) = (damaged.position, damaged.offsets.start);
        let is_readable = scanner
            .next_batches(scanner.offset..Offset::MAX, ReadLimit::at_least_one_batch(0))
            .await
            .is_ok();
        self.log(|log| log.damage.reread_at = (!is_readable).then_some(now))?;
        Ok(is_readable)
    }
}

impl<R> Drop for Mend<'_, R> {
    fn drop(&mut self) {
        if let Some(mut log) = self.mender.logs.get(self.log)
            && log.rewrite.take().is_some_and(|rewrite| rewrite.writing.is_some())
        {
            self.mender.logs.garbage().sweep(self.log);
            self.mender.env.wake.garbage_collector.notify_one();
        }
    }
}
