//! Goes through a whole segment, past any damage, and says what is good and what is not.

use bytes::Bytes;
use flushline_records::Offset;

use super::Walk;
use crate::log::{LogId, Place, Segment};
use crate::store::Core;
use crate::{Budget, Damage, Error};

const STEP_BYTES: usize = 1 << 20;

pub(crate) enum Stretch {
    /// Batches in wire form, and the position of the first.
    Good(u64, Bytes),
    /// Names exactly the offsets that are gone.
    Hole(Damage),
}

pub(crate) struct Stretches<'a> {
    walk: Walk<'a>,
    size: u64,
    /// What ended the hole that was returned last.
    after_hole: Option<Stretch>,
}

impl<'a> Stretches<'a> {
    pub(crate) fn of(core: &'a Core, log: LogId, segment: &Segment) -> Self {
        let walk = Walk::from_start(core, Place { log, segment: segment.id });
        Self { walk, size: segment.size, after_hole: None }
    }

    /// `None` at the end, and also once the segment has been cut or deleted.
    pub(crate) async fn next(&mut self) -> Result<Option<Stretch>, Error> {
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

    /// The first bytes of the hole that was returned last, as they are stored.
    pub(crate) async fn damaged_bytes(&self, hole: &Damage) -> Result<Vec<u8>, Error> {
        let end = match self.after_hole {
            Some(Stretch::Good(position, _)) => position,
            _ => self.size,
        };
        self.walk.bytes_at(hole.position, STEP_BYTES.min((end - hole.position) as usize)).await
    }
}
