//! Goes through a whole segment, past any damage, and says what is good and what is not.

use bytes::Bytes;

use super::{ToolError, head};
use crate::batch::{self, HEADER_LEN, Header};
use crate::disk::BLOCK;
use crate::format::{self, Unreadable};
use crate::log::stored::{self, Invalid};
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
    next_offset: Offset,
    batch_bytes_max: usize,
}

impl<'a> Stretches<'a> {
    pub(super) fn of(core: &'a Core, log: &LogState, segment: &Segment) -> Self {
        let walk = Walk::from_start(core, Place { log: log.id, segment: segment.id });
        Self {
            walk,
            size: segment.size,
            next_offset: segment.next_offset,
            batch_bytes_max: segment.batch_bytes_max as usize,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Stretch>, Error> {
        if self.walk.position >= self.size {
            return Ok(None);
        }
        match self
            .walk
            .take(self.walk.offset..Offset::MAX, Budget::at_least_one_batch(STEP_BYTES))
            .await
        {
            Ok(found) => Ok(found.map(|found| Stretch::Good(found.position, found.bytes))),
            Err(Error::Damaged(damage)) => {
                let first_lost = self.walk.offset;
                self.walk.offset = self.find_next_batch().await?.unwrap_or(self.next_offset);
                Ok(Some(Stretch::Hole(
                    Damage::clone(&damage).affecting(first_lost..self.walk.offset),
                )))
            }
            Err(error) => Err(error),
        }
    }

    /// Tries every byte after the walk's position. A batch's checksum covers its position, so a
    /// batch inside a record's value cannot pass.
    async fn find_next_batch(&mut self) -> Result<Option<Offset>, Error> {
        let seed = self.walk.place.seed();
        self.walk.position += 1;
        while self.walk.position < self.size {
            let (start, window) = (self.walk.position, self.load(STEP_BYTES + HEADER_LEN).await?);
            for at in 0..window.len().min(STEP_BYTES) {
                self.walk.position = start + at as u64;
                let Ok(header) = Header::new(&window[at..]) else { continue };
                let offsets = self.walk.offset <= header.base_offset()
                    && header.next_offset() <= self.next_offset;
                if offsets && header.size() <= self.batch_bytes_max {
                    let valid = match stored::check(seed, self.walk.position, &window[at..]) {
                        Err(Invalid::Short(len)) => {
                            stored::check(seed, self.walk.position, &self.load(len).await?).is_ok()
                        }
                        checked => checked.is_ok(),
                    };
                    if valid {
                        return Ok(Some(header.base_offset()));
                    }
                }
            }
            // Where the file ends early, go on with what the journal has.
            let tail_start =
                self.walk.segment(|segment| segment.tail_start()).filter(|tail| *tail > start);
            let cut_short = window.len() < STEP_BYTES && start + (window.len() as u64) < self.size;
            self.walk.position =
                if cut_short { tail_start.unwrap_or(self.size) } else { start + STEP_BYTES as u64 };
        }
        self.walk.position = self.size;
        Ok(None)
    }

    async fn load(&self, len: usize) -> Result<Vec<u8>, Error> {
        match self.walk.load(len).await {
            Err(Error::Damaged(_)) => Ok(Vec::new()),
            loaded => Ok(loaded?.map(|loaded| loaded.bytes).unwrap_or_default()),
        }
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
