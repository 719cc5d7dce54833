//! Replaces a damaged segment by one that has its good batches, and other replicas' for the rest.
//!
//! The log stays in service meanwhile. The old file goes only after the new one is whole, has been
//! read back, and is named by a durable journal entry, so a crash leaves either. A segment with a
//! range that nobody can supply stays as it is. Only a hole that a repair has left is ever given
//! up, and only when every other replica has answered that it lacks the records too.

mod compacted;
mod excerpt;
mod output;
mod sources;
mod transactions;

use std::ops::Range;
use std::time::Duration;

use compacted::Guide;
pub(crate) use excerpt::excerpt;
pub use excerpt::{Excerpt, Wanted};
use flushline_records::Offset;
use flushline_records::batch::{self, Header, StandIn};
pub(crate) use output::stand_ins;
use output::{Hole, Output};
use rand::Rng;
use sources::Answer;
pub use sources::Replicas;

use crate::log::{Change, Compacting, Log, LogId, Place, Segment, SegmentId, Status};
use crate::read::{Flaw, Stretch, Stretches, Walk};
use crate::rules::Rule;
use crate::store::Core;
use crate::{Budget, Error};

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
enum Stop {
    Failed(MendError),
    /// The records before the hole have to be compared with this replica's first.
    NeedsGuide(Guide),
    /// That replica's log could not be compared.
    BadGuide(usize),
}

impl<E: Into<MendError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Holds the log's turn to replace segments, which compaction takes too.
struct Mend<'a, R> {
    core: &'a Core,
    log: LogId,
    replicas: &'a R,
    /// The replicas that have not answered. They are not asked again in this mend.
    silent: Vec<usize>,
    guides: Vec<Guide>,
    /// See [`Self::compacted_end`].
    compacted_end: Option<Offset>,
    was_stalled: bool,
}

/// Mends each damaged segment that can be mended, and fails if any is left.
pub(crate) async fn mend(
    core: &Core,
    id: LogId,
    replicas: &impl Replicas,
) -> Result<(), MendError> {
    let mut segments: Vec<_> = {
        let mut state = core.state.borrow_mut();
        let log = state.live(id)?;
        if log.compacting.is_some() || log.status != Status::Online {
            return Err(MendError::Busy);
        }
        log.compacting = Some(Compacting::default());
        log.flaws().map(|flaw| flaw.segment).collect()
    };
    segments.dedup();
    let (silent, guides, compacted_end, was_stalled) = Default::default();
    let mut mend = Mend { core, log: id, replicas, silent, guides, compacted_end, was_stalled };
    let mut outcome = Ok(());
    for segment in segments {
        outcome = outcome.and(mend.mend_segment(segment).await);
    }
    mend.log(|log| {
        log.forget_past_flaws();
        log.flaws.stalls = match mend.was_stalled && outcome.is_err() {
            true => log.flaws.stalls.saturating_add(mend.silent.is_empty().into()),
            false => 0,
        };
    })?;
    outcome?;
    if mend.log(|log| log.state.transactions.are_in_doubt())? {
        mend.rebuild_transactions().await?;
    }
    Ok(())
}

impl<R: Replicas> Mend<'_, R> {
    /// Fails if the log was cut since the mend began.
    fn log<T>(&self, look: impl FnOnce(&mut Log) -> T) -> Result<T, MendError> {
        let mut state = self.core.state.borrow_mut();
        let log = state.live(self.log)?;
        match log.compacting.as_ref().is_some_and(|turn| !turn.abandoned) {
            true => Ok(look(log)),
            false => Err(MendError::Busy),
        }
    }

    async fn mend_segment(&mut self, segment: SegmentId) -> Result<(), MendError> {
        self.guides.clear();
        // Each replica can become a guide once, and fail as one once.
        for _ in 0..=2 * self.replicas.count() {
            match self.attempt(segment).await {
                Ok(()) => return Ok(()),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::NeedsGuide(guide)) => {
                    self.guides.retain(|known| known.source != guide.source);
                    self.guides.push(guide);
                }
                Err(Stop::BadGuide(source)) => self.reject_guide(source),
            }
        }
        Err(MendError::Busy)
    }

    async fn attempt(&mut self, segment: SegmentId) -> Result<(), Stop> {
        let flaws: Vec<_> =
            self.log(|log| log.flaws().filter(|it| it.segment == segment).collect())?;
        if flaws.is_empty() {
            return Ok(());
        }
        for flaw in flaws {
            self.probe(flaw).await?;
        }
        if self.guides.iter().any(|guide| !guide.has_failed) {
            let earlier: Vec<_> = self.log(|log| {
                log.state.segments.iter().map(|it| it.id).take_while(|id| *id != segment).collect()
            })?;
            for earlier in earlier {
                self.rewrite(earlier).await?;
            }
        }
        self.rewrite(segment).await?;
        self.core.scrub.stats.borrow_mut().mended_segments += 1;
        Ok(())
    }

    /// Fails unless the flaw's records can be had. That spares copying a whole segment in vain.
    async fn probe(&mut self, flaw: Flaw) -> Result<(), Stop> {
        let mut hole = Hole::new(flaw.offsets.clone(), flaw.is_hole);
        if flaw.is_hole {
            // The repair's next stand-in may continue the batch that this one begins.
            hole.offsets.end = hole.offsets.end.min(hole.offsets.start + 1);
        }
        let outcome = self.fill(hole, &mut Output::nowhere()).await;
        if matches!(outcome, Err(Stop::Failed(_)))
            && !flaw.is_hole
            && self.is_readable(&flaw).await?
        {
            return Ok(());
        }
        outcome
    }

    async fn is_readable(&self, flaw: &Flaw) -> Result<bool, MendError> {
        let now = self.core.clock.now();
        if self.log(|log| log.flaws.reread_at.is_some_and(|at| now < at + REREAD_INTERVAL))? {
            return Ok(false);
        }
        let mut walk = Walk::from_start(self.core, Place { log: self.log, segment: flaw.segment })
            .for_scrubbing();
        (walk.position, walk.offset) = (flaw.position, flaw.offsets.start);
        let is_readable =
            walk.take(walk.offset..Offset::MAX, Budget::at_least_one_batch(0)).await.is_ok();
        self.log(|log| log.flaws.reread_at = (!is_readable).then_some(now))?;
        Ok(is_readable)
    }

    async fn rewrite(&mut self, id: SegmentId) -> Result<(), Stop> {
        if let Some(open) = self.log(|log| log.state.segment(id).filter(|it| it.open).cloned())? {
            self.core.change(self.log, Change::Close(id)).await?;
            // Closing lets go of the last block, whose only good copy may be the one in memory.
            self.log(|log| {
                let is_same = |it: &&mut Segment| it.size == open.size && !it.is_dirty();
                if let Some(closed) = log.state.segment_mut(id).filter(is_same) {
                    closed.tail = open.tail;
                }
            })?;
        }
        let new_id = SegmentId { nonce: self.core.state.borrow_mut().random.random(), ..id };
        let (old, directory) = self.log(|log| {
            log.compacting = Some(Compacting { writing: Some(new_id), abandoned: false });
            (log.state.segment(id).cloned(), log.state.directory())
        })?;
        // Retention may have deleted it.
        let Some(old) = old else { return Ok(()) };
        let place = Place { log: self.log, segment: new_id };
        let mut output = Output::create(self.core, place, directory).await?;
        self.copy(&old, &mut output).await?;
        if self.log(|log| log.state.segment(id).is_none())? {
            return Ok(());
        }
        let epoch = self.log(|log| log.state.epochs.at(old.next_offset + -1))?;
        let given_up = std::mem::take(&mut output.given_up);
        let new = output.finish(&old, epoch.unwrap_or_default()).await?;
        let name = self.log(|log| log.state.name())?;
        let replace = Change::Replace { old: vec![(old.id, old.size)], new: new.map(Box::new) };
        self.core.change(self.log, replace).await?;
        for Range { start, end } in given_up {
            tracing::error!(
                "{name}: no replica has offsets {start} to {}, which `flushline repair` took out; \
                 they are given up",
                end + -1
            );
            self.core.scrub.stats.borrow_mut().given_up_offsets += (end - start) as u64;
        }
        Ok(())
    }

    async fn copy(&mut self, old: &Segment, output: &mut Output<'_>) -> Result<(), Stop> {
        let mut stretches = Stretches::of(self.core, self.log, old);
        // Adjacent stand-ins make one hole, since a batch that was lost may span several.
        let mut hole: Option<Hole> = None;
        while let Some(stretch) = stretches.next().await? {
            self.log(|_| ())?;
            let bytes = match stretch {
                Stretch::Good(_, bytes) => bytes,
                Stretch::Hole(damage) => {
                    let damaged = Hole::new(damage.offsets.clone().unwrap_or_default(), false);
                    for hole in hole.take().into_iter().chain([damaged]) {
                        self.fill(hole, output).await?;
                    }
                    continue;
                }
            };
            for stored in batch::split(&bytes) {
                let header = Header::new(stored).map_err(Error::from)?;
                if StandIn::of(header) == Some(StandIn::Hole) {
                    let from = header.base_offset();
                    hole.get_or_insert_with(|| Hole::new(from..from, true)).extend(stored, header);
                    continue;
                } else if let Some(hole) = hole.take() {
                    self.fill(hole, output).await?;
                }
                if let Some(kept) = self.follow_guides(stored).await? {
                    output.push(&kept).await?;
                }
            }
        }
        match hole {
            Some(hole) => self.fill(hole, output).await,
            None => Ok(()),
        }
    }

    /// A repair can only guess where in a hole an epoch began.
    async fn correct_epochs(&self, batches: &[Vec<u8>]) -> Result<(), MendError> {
        for batch in batches {
            let header = Header::new(batch).map_err(Error::from)?;
            let (epoch, offsets) =
                (header.leader_epoch(), header.base_offset()..header.next_offset());
            if self.log(|log| {
                offsets.start >= log.state.start && log.state.epochs.disagrees_with(header)
            })? {
                self.core.change(self.log, Change::EpochOf(epoch, offsets.clone())).await?;
                self.log(|log| log.epochs.correct(epoch, offsets))?;
            }
        }
        Ok(())
    }

    async fn fill(&mut self, mut hole: Hole, output: &mut Output<'_>) -> Result<(), Stop> {
        let mut from = hole.offsets.start;
        'pieces: loop {
            from = from.max(self.log(|log| log.state.start)?);
            if from >= hole.offsets.end {
                return Ok(());
            }
            // No replica has the records from `from` up to `until`, unless one is unheard.
            let (mut until, mut is_unheard, mut may_give_up) =
                (hole.offsets.end, false, hole.is_repaired);
            for source in 0..self.replicas.count() {
                match self.ask(source, from..hole.offsets.end).await? {
                    Answer::Has(piece) => {
                        let through = piece.offsets.end;
                        if let Some(batches) = self.adapt(source, piece, hole.offsets.end).await?
                            && output.push_within(&batches, hole.offsets.end).await?
                        {
                            self.correct_epochs(&batches).await?;
                            from = through;
                            continue 'pieces;
                        }
                        is_unheard = true;
                    }
                    Answer::Lacks(end) => until = until.min(end),
                    Answer::GaveUp(end, marker) => {
                        (until, may_give_up) = (until.min(end), true);
                        hole.markers.extend(marker.map(|marker| (from, marker)));
                    }
                    Answer::Silent => is_unheard = true,
                }
            }
            if is_unheard && self.core.config.rules.keep(Rule::EveryReplicaHeard) {
                return Err(MendError::Waiting(from..hole.offsets.end).into());
            } else if !may_give_up && self.core.config.rules.keep(Rule::WholeReplacement) {
                return Err(MendError::Lacking(from..until).into());
            }
            let batches = self.log(|log| {
                stand_ins(StandIn::GivenUp, from..until, &hole.markers, &log.state.epochs)
            })?;
            output.push_within(&batches, until).await?;
            output.given_up.push(from..until);
            from = until;
        }
    }
}

impl<R> Drop for Mend<'_, R> {
    fn drop(&mut self) {
        let state = &mut *self.core.state.borrow_mut();
        if let Some(log) = state.logs.get_mut(&self.log)
            && log.compacting.take().is_some_and(|turn| turn.writing.is_some())
        {
            state.garbage.sweep(self.log);
            self.core.wake.garbage.notify_one();
        }
    }
}
