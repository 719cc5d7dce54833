//! Reads a whole segment, past any damage, as a sequence of good batches and holes.

use bytes::Bytes;
use flushline_records::Offset;

use super::scanner::SegmentScanner;
use super::{ReadLimit, Reader};
use crate::error::{Damage, Error};
use crate::log::{LogId, Segment, SegmentKey};

const STEP_BYTES: usize = 1 << 20;

pub(crate) enum Salvaged {
    /// Batches in wire form, and the position of the first.
    Good(u64, Bytes),
    /// Names exactly the offsets that are gone.
    Hole(Damage),
}

pub(crate) struct SalvageReader<'a> {
    scanner: SegmentScanner<'a>,
    size: u64,
    /// The good batches after the hole that was returned last.
    after_hole: Option<Salvaged>,
}

impl<'a> SalvageReader<'a> {
    pub(crate) fn of(reader: &'a Reader, log: LogId, segment: &Segment) -> Self {
        let scanner = SegmentScanner::from_start(reader, SegmentKey { log, segment: segment.id });
        Self { scanner, size: segment.size, after_hole: None }
    }

    /// `None` at the end, and also once the segment has been truncated or deleted.
    pub(crate) async fn next(&mut self) -> Result<Option<Salvaged>, Error> {
        let (mut hole, first_lost) = (None::<Damage>, self.scanner.offset);
        while self.after_hole.is_none() && self.scanner.position < self.size {
            let budget = ReadLimit::at_least_one_batch(STEP_BYTES);
            match self.scanner.next_batches(self.scanner.offset..Offset::MAX, budget).await {
                Ok(Some(found)) => {
                    self.after_hole = Some(Salvaged::Good(found.position, found.bytes))
                }
                Ok(None) => break,
                Err(Error::Damaged(damage)) => {
                    let first = hole.unwrap_or_else(|| Damage::clone(&damage));
                    hole = Some(first.affecting(first_lost..self.scanner.offset));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(hole.map(Salvaged::Hole).or_else(|| self.after_hole.take()))
    }

    /// Up to `len` of the segment's bytes as they are stored; fewer where a file is missing.
    pub(crate) async fn stored_bytes(&self, position: u64, len: usize) -> Result<Vec<u8>, Error> {
        self.scanner.bytes_at(position, len).await
    }

    /// The first bytes of the hole that was returned last, as they are stored.
    pub(crate) async fn damaged_bytes(&self, hole: &Damage) -> Result<Vec<u8>, Error> {
        let end = match self.after_hole {
            Some(Salvaged::Good(position, _)) => position,
            _ => self.size,
        };
        self.scanner.bytes_at(hole.position, STEP_BYTES.min((end - hole.position) as usize)).await
    }
}
