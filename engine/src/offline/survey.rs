//! Goes through a whole segment, past any damage, and says what is good and what is not.

use bytes::Bytes;

use super::{ToolError, head};
use crate::batch;
use crate::disk::BLOCK;
use crate::format::{self, Unreadable};
use crate::log::{Index, LogState, Place, SEGMENT_HEADER_LEN, Segment};
use crate::read::Walk;
use crate::store::Core;
use crate::{Budget, Damage, Error, Offset};

const STEP_BYTES: usize = 1 << 20;

/// A core's logs, by name. Copies, so that the core is free while they are looked at.
pub(super) fn logs(core: &Core) -> impl Iterator<Item = LogState> {
    let state = core.state.borrow();
    let mut names: Vec<_> = state
        .logs
        .values()
        .map(|log| (log.state.topic.clone(), log.state.partition.index(), log.state.id))
        .collect();
    names.sort();
    names
        .into_iter()
        .filter_map(|(_, _, id)| Some(core.state.borrow().logs.get(&id)?.state.clone()))
}

pub(super) enum Stretch {
    /// Batches in wire form, and the position of the first.
    Good(u64, Bytes),
    /// Names exactly the offsets that are gone.
    Hole(Damage),
}

pub(super) struct Stretches<'a> {
    walk: Walk<'a>,
    size: u64,
    /// What ended the hole that was returned last.
    after_hole: Option<Stretch>,
}

impl<'a> Stretches<'a> {
    pub(super) fn of(core: &'a Core, log: &LogState, segment: &Segment) -> Self {
        let walk = Walk::from_start(core, Place { log: log.id, segment: segment.id });
        Self { walk, size: segment.size, after_hole: None }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Stretch>, Error> {
        let (mut hole, first_lost) = (None::<Damage>, self.walk.offset);
        while self.after_hole.is_none() && self.walk.position < self.size {
            let budget = Budget::at_least_one_batch(STEP_BYTES);
            match self.walk.take(self.walk.offset..Offset::MAX, budget).await {
                Ok(Some(found)) => {
                    self.after_hole = Some(Stretch::Good(found.position, found.bytes))
                }
                Ok(None) => break,
                Err(Error::Damaged(damage)) => {
                    let first = hole.unwrap_or_else(|| Damage::clone(&damage));
                    hole = Some(first.affecting(first_lost..self.walk.offset));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(hole.map(Stretch::Hole).or_else(|| self.after_hole.take()))
    }
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) batches: u64,
    pub(super) holes: Vec<Damage>,
    /// Damage to the header or the index, which costs no record.
    pub(super) harmless: Vec<Damage>,
}

pub(super) async fn check(
    core: &Core,
    log: &LogState,
    segment: &Segment,
) -> Result<Survey, ToolError> {
    let (io, directory, place) =
        (&core.io, log.directory(), Place { log: log.id, segment: segment.id });
    let mut survey = Survey::default();
    let path = segment.id.path(&directory);
    let header = match segment.tail_start() {
        0 => segment.tail.copy(0..SEGMENT_HEADER_LEN).into(),
        _ => head(io, &path, SEGMENT_HEADER_LEN).await?,
    };
    if let Err(Unreadable::Newer(version)) = format::SEGMENT.unwrap(&header) {
        return Err(format::SEGMENT.newer(io.disk.locate(&path), version).into());
    } else if !header.is_empty() && header != place.header() {
        let cause = "its header is wrong, which costs no record";
        survey.harmless.push(Damage::new(io.disk.locate(&path), 0, cause));
    }
    if segment.index.pages > 0 {
        let path = segment.id.index_path(&directory);
        let file = head(io, &path, u64::from(segment.index.pages) * BLOCK).await?;
        if let Err(position) = Index::decode_pages(place, &file, segment.index.pages) {
            survey.harmless.push(Damage::new(
                io.disk.locate(&path),
                position,
                "a page is missing or wrong; the broker rebuilds it",
            ));
        }
    }
    let mut stretches = Stretches::of(core, log, segment);
    while let Some(stretch) = stretches.next().await? {
        match stretch {
            Stretch::Good(_, bytes) => survey.batches += batch::split(&bytes).count() as u64,
            Stretch::Hole(damage) => survey.holes.push(damage),
        }
    }
    Ok(survey)
}
