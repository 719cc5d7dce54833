//! Finds the end of a damaged range of a segment, so that it costs only the batches that it
//! touches.

use std::sync::Arc;

use flushline_records::batch::{HEADER_LEN, Header};

use super::SegmentScanner;
use crate::error::{Damage, Error};
use crate::log::stored::{self, Invalid};
use crate::log::{Boundary, DamageKind};

const STEP_BYTES: usize = 256 << 10;

impl SegmentScanner<'_> {
    /// Reports the damage at the scanner's position, and moves to the next good batch, or to the
    /// next index entry if no good batch comes before that. `None` if the segment was removed
    /// meanwhile.
    pub(super) async fn skip_damage(
        &mut self,
        cause: impl ToString,
    ) -> Result<Option<Arc<Damage>>, Error> {
        self.reader.segments.cache().forget(self.key);
        let (position, first_lost) = (self.position, self.offset);
        let Some(limit) = self.next_known_boundary().await else { return Ok(None) };
        self.is_sequential = false;
        let next = self.find_batch(limit).await?.unwrap_or(limit);
        (self.position, self.offset) = (next.position, next.offset);
        let mut cause = cause.to_string();
        if let Some(address) = self.segment(|it| it.extents.address_of(position)).flatten() {
            let env = &self.reader.env;
            let file = env.io.disk.locate(&env.files.shared(address.file));
            cause += &format!("; it is stored at byte {} of {file}", address.position());
        }
        let damage = Damage::new(self.file_name(), position, cause);
        let damage = damage.affecting(first_lost..self.offset);
        if !self.has_segment() {
            return Ok(None);
        }
        Ok(Some(self.reader.note_damage(self.key, damage, DamageKind::Corruption)))
    }

    /// Reports the stand-in at the scanner's position, and moves past it.
    pub(super) fn skip_hole(&mut self, stand_in: Header<'_>) -> Arc<Damage> {
        let cause = "a repair took records out, and another replica may have them";
        let damage = Damage::new(self.file_name(), self.position, cause)
            .affecting(stand_in.base_offset()..stand_in.next_offset());
        self.position += stand_in.size() as u64;
        self.offset = stand_in.next_offset();
        self.reader.note_damage(self.key, damage, DamageKind::Hole)
    }

    /// Looks for a valid batch at every byte from the scanner's position up to `limit`. A batch's
    /// checksum covers its position, so a batch inside a record's value cannot pass.
    async fn find_batch(&self, limit: Boundary) -> Result<Option<Boundary>, Error> {
        let Boundary { position: end, offset: next_offset } = limit;
        let (seed, mut start) = (self.key.seed(), self.position + 1);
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
                        return Ok(Some(Boundary { position, offset: header.base_offset() }));
                    }
                }
            }
            // Where a file ends early, go on with the bytes that are in another.
            let reached = start + window.len() as u64;
            start = match window.len() < step {
                true => self.segment(|it| it.extents.place_end(reached)).flatten().unwrap_or(end),
                false => start + step as u64,
            };
        }
        Ok(None)
    }
}
