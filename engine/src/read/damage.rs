//! Measures a damaged stretch of a segment, so that it costs only the batches that it touches.

use std::sync::Arc;

use flushline_records::Offset;
use flushline_records::batch::{HEADER_LEN, Header};

use super::walk::Walk;
use crate::log::stored::{self, Invalid};
use crate::{Damage, Error};

const STEP_BYTES: usize = 256 << 10;

impl Walk<'_> {
    /// Reports the damage at the walk's position, and moves to the next good batch, or to the next
    /// index entry if there is none before it. `None` if the segment went away meanwhile.
    pub(super) async fn pass_damage(
        &mut self,
        cause: impl ToString,
    ) -> Result<Option<Arc<Damage>>, Error> {
        self.core.cache.borrow_mut().forget(self.place);
        let (position, first_lost) = (self.position, self.offset);
        let Some(limit) = self.next_known_boundary().await else { return Ok(None) };
        self.sequential = false;
        (self.position, self.offset) = self.find_batch(limit).await?.unwrap_or(limit);
        let damage = Damage::new(self.file_name(), position, cause);
        let damage = damage.affecting(first_lost..self.offset);
        Ok(self.segment(|_| ()).map(|()| self.core.note_flaw(self.place, damage, false)))
    }

    /// Reports the stand-in at the walk's position, and moves past it.
    pub(super) fn pass_hole(&mut self, stand_in: Header<'_>) -> Arc<Damage> {
        let cause = "a repair took records out, and another replica may have them";
        let damage = Damage::new(self.file_name(), self.position, cause)
            .affecting(stand_in.base_offset()..stand_in.next_offset());
        self.position += stand_in.size() as u64;
        self.offset = stand_in.next_offset();
        self.core.note_flaw(self.place, damage, true)
    }

    /// Tries every byte after the walk's position. A batch's checksum covers its position, so a
    /// batch inside a record's value cannot pass.
    async fn find_batch(
        &self,
        (end, next_offset): (u64, Offset),
    ) -> Result<Option<(u64, Offset)>, Error> {
        let (seed, mut start) = (self.place.seed(), self.position + 1);
        while start < end {
            let step = STEP_BYTES.min((end - start) as usize);
            let window = self.bytes_at(start, step + HEADER_LEN).await?;
            for (position, at) in (start..).zip(0..step.min(window.len())) {
                let Ok(header) = Header::new(&window[at..]) else { continue };
                let fits = position + header.size() as u64 <= end;
                if fits
                    && self.offset <= header.base_offset()
                    && header.next_offset() <= next_offset
                {
                    let valid = match stored::check(seed, position, &window[at..]) {
                        Err(Invalid::Short(len)) => {
                            stored::check(seed, position, &self.bytes_at(position, len).await?)
                                .is_ok()
                        }
                        checked => checked.is_ok(),
                    };
                    if valid {
                        return Ok(Some((position, header.base_offset())));
                    }
                }
            }
            // Where the file ends early, go on with what is in memory.
            let in_memory =
                self.segment(|segment| segment.tail_start()).filter(|tail| *tail > start);
            start =
                if window.len() < step { in_memory.unwrap_or(end) } else { start + step as u64 };
        }
        Ok(None)
    }

    pub(super) async fn bytes_at(&self, position: u64, len: usize) -> Result<Vec<u8>, Error> {
        Ok(self.load(position, len).await?.map(|loaded| loaded.bytes).unwrap_or_default())
    }
}
