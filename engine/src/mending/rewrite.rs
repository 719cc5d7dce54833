//! Copies one segment into its replacement, and fills each hole from the other replicas.

use std::ops::Range;

use flushline_records::batch::{self, Decision, Header, StandIn};

use super::replacement::{Hole, Replacement, stand_ins};
use super::sources::{Answer, Replicas};
use super::{Interruption, Mend, MendError};
use crate::error::Error;
use crate::log::{Change, DamageKind, Rewrite, Segment, SegmentId, SegmentKey};
use crate::read::{SalvageReader, Salvaged};
use crate::rules::without_rule;

impl<R: Replicas> Mend<'_, R> {
    pub(super) async fn rewrite(&mut self, id: SegmentId) -> Result<(), Interruption> {
        if self.log(|log| log.state.segment(id).is_some_and(|segment| segment.open))? {
            self.mender.queue.commit(self.log, Change::Close(id)).await?;
        }
        let new_id = SegmentId { nonce: self.mender.env.random(), ..id };
        let (old, directory) = self.log(|log| {
            log.rewrite = Some(Rewrite { writing: Some(new_id), is_abandoned: false });
            (log.state.segment(id).cloned(), log.state.directory())
        })?;
        // Retention may have deleted it.
        let Some(old) = old else { return Ok(()) };
        let key = SegmentKey { log: self.log, segment: new_id };
        let mut replacement =
            Replacement::create(&self.mender.env, &self.mender.space, key, directory).await?;
        self.copy(&old, &mut replacement).await?;
        if self.log(|log| log.state.segment(id).is_none())? {
            return Ok(());
        }
        let epoch = self.log(|log| log.state.epochs.at(old.next_offset + -1))?;
        let given_up = std::mem::take(&mut replacement.given_up);
        let new = replacement.finish(&old, epoch.unwrap_or_default()).await?;
        let name = self.log(|log| log.state.name())?;
        let replace = Change::Replace { old: vec![(old.id, old.size)], new: new.map(Box::new) };
        self.mender.queue.commit(self.log, replace).await?;
        for Range { start, end } in given_up {
            tracing::error!(
                "{name}: no replica has offsets {start} to {}, which `flushline repair` took out; \
                 they are given up",
                end + -1
            );
            self.mender.given_up_offsets.update(|count| count + (end - start) as u64);
        }
        Ok(())
    }

    async fn copy(
        &mut self,
        old: &Segment,
        replacement: &mut Replacement<'_>,
    ) -> Result<(), Interruption> {
        let mut salvage_reader = SalvageReader::of(&self.mender.reader, self.log, old);
        // Adjacent stand-ins make one hole, since a batch that was lost may span several.
        let mut hole: Option<Hole> = None;
        while let Some(salvaged) = salvage_reader.next().await? {
            self.log(|_| ())?;
            let bytes = match salvaged {
                Salvaged::Good(_, bytes) => bytes,
                Salvaged::Hole(damage) => {
                    let damaged = Hole::new(
                        damage.offsets.clone().unwrap_or_default(),
                        DamageKind::Corruption,
                    );
                    for hole in hole.take().into_iter().chain([damaged]) {
                        self.fill(hole, replacement).await?;
                    }
                    continue;
                }
            };
            for stored in batch::split(&bytes) {
                let header = Header::new(stored).map_err(Error::from)?;
                if StandIn::of(header) == Some(StandIn::Hole) {
                    let from = header.base_offset();
                    hole.get_or_insert_with(|| Hole::new(from..from, DamageKind::Hole))
                        .extend(stored, header);
                    continue;
                } else if let Some(hole) = hole.take() {
                    self.fill(hole, replacement).await?;
                }
                if let Some(kept) = self.drop_as_references_did(stored).await? {
                    replacement.push(&kept).await?;
                }
            }
        }
        match hole {
            Some(hole) => self.fill(hole, replacement).await,
            None => Ok(()),
        }
    }

    /// Corrects the log's leader epochs by the mended batches. A repair can only guess where in a
    /// hole an epoch began.
    async fn correct_epochs(&self, batches: &[Vec<u8>]) -> Result<(), MendError> {
        for batch in batches {
            let header = Header::new(batch).map_err(Error::from)?;
            let (epoch, offsets) =
                (header.leader_epoch(), header.base_offset()..header.next_offset());
            if self.log(|log| {
                offsets.start >= log.state.start && log.state.epochs.disagrees_with(header)
            })? {
                self.mender.queue.commit(self.log, Change::EpochOf(epoch, offsets.clone())).await?;
                self.log(|log| log.epochs.correct(epoch, offsets))?;
            }
        }
        Ok(())
    }

    pub(super) async fn fill(
        &mut self,
        mut hole: Hole,
        replacement: &mut Replacement<'_>,
    ) -> Result<(), Interruption> {
        let mut from = hole.offsets.start;
        'pieces: loop {
            from = from.max(self.log(|log| log.state.start)?);
            if from >= hole.offsets.end {
                return Ok(());
            }
            // If every replica answers, none of them has the records from `from` up to `until`.
            let (mut until, mut is_answer_missing, mut may_give_up) =
                (hole.offsets.end, false, hole.kind == DamageKind::Hole);
            for source in 0..self.replicas.count() {
                match self.ask(source, from..hole.offsets.end).await? {
                    Answer::Has(piece) => {
                        let through = piece.offsets.end;
                        if let Some(batches) = self.adapt(source, piece, hole.offsets.end).await?
                            && replacement.push_within(&batches, hole.offsets.end).await?
                        {
                            self.correct_epochs(&batches).await?;
                            from = through;
                            continue 'pieces;
                        }
                        is_answer_missing = true;
                    }
                    Answer::Lacks(end) => until = until.min(end),
                    Answer::GaveUp(end, marker) => {
                        (until, may_give_up) = (until.min(end), true);
                        // A replica that has compacted an aborted transaction away no longer knows
                        // that its marker was an abort.
                        if hole
                            .markers
                            .get(&from)
                            .is_none_or(|own| own.decision() != Decision::Abort)
                        {
                            hole.markers.extend(marker.map(|marker| (from, marker)));
                        }
                    }
                    Answer::Unresponsive => is_answer_missing = true,
                }
            }
            without_rule!(EveryReplicaHeard => is_answer_missing = false);
            without_rule!(WholeReplacement => may_give_up = true);
            if is_answer_missing {
                return Err(MendError::Waiting(from..hole.offsets.end).into());
            } else if !may_give_up {
                return Err(MendError::Lacking(from..until).into());
            }
            let batches = self.log(|log| {
                stand_ins(StandIn::GivenUp, from..until, &hole.markers, &log.state.epochs)
            })?;
            replacement.push_within(&batches, until).await?;
            replacement.given_up.push(from..until);
            from = until;
        }
    }
}
