//! Reads one segment's batches in order from a known batch boundary, and checks each.
//!
//! The segment can be truncated or deleted during any wait for the disk. The scanner then gives
//! `None`, and neither stale bytes nor a false report of damage.

mod damage;
mod load;
mod seek;

use std::ops::Range;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::{HEADER_LEN, Header, StandIn};
use load::LoadedBytes;

use super::{ReadLimit, Reader};
use crate::disk::align_down;
use crate::error::Error;
use crate::log::stored::{self, Invalid};
use crate::log::{Cursor, Segment, SegmentKey};

pub(crate) struct SegmentScanner<'a> {
    reader: &'a Reader,
    key: SegmentKey,
    /// A batch begins here, and none before it has `offset` or a later one.
    pub(crate) position: u64,
    pub(crate) offset: Offset,
    /// Whether the reader is known to be going through the log in order.
    is_sequential: bool,
    /// Whether a hole that a repair has left counts as damage.
    stops_at_holes: bool,
    /// Whether it reads from the disk even what is cached, and keeps nothing for other readers.
    is_uncached: bool,
}

pub(crate) struct Batches {
    pub(crate) position: u64,
    /// The next offset of the batch before these.
    pub(super) previous_end: Offset,
    pub(crate) bytes: Bytes,
}

impl SegmentScanner<'_> {
    pub(crate) fn segment<T>(&self, visit: impl FnOnce(&mut Segment) -> T) -> Option<T> {
        self.reader.logs.segment(self.key).map(|mut segment| visit(&mut segment))
    }

    /// Whether the log still has the segment.
    pub(crate) fn has_segment(&self) -> bool {
        self.reader.logs.segment(self.key).is_some()
    }

    /// The batches in `offsets`, as many as the budget admits, in wire form. The scanner moves past
    /// them. If it fails with damage, it moves past that.
    pub(crate) async fn next_batches(
        &mut self,
        offsets: Range<Offset>,
        budget: ReadLimit,
    ) -> Result<Option<Batches>, Error> {
        let seed = self.key.seed();
        // An index entry may be up to one interval before the first wanted batch.
        let slack = if self.offset == offsets.start {
            0
        } else {
            self.reader.env.config.index_interval_bytes as usize
        };
        let mut wanted = (budget.bytes + slack).max(HEADER_LEN);
        loop {
            let Some((size, batch_max)) =
                self.segment(|segment| (segment.size, segment.batch_bytes_max as usize))
            else {
                return Ok(None);
            };
            if self.position >= size
                && self.segment(|segment| segment.next_offset <= offsets.start) == Some(true)
            {
                return Ok(None);
            }
            let Some(LoadedBytes { mut bytes, is_trusted, unreadable }) =
                self.load(self.position, wanted).await?
            else {
                return Ok(None);
            };
            // `bytes[first..at]` are the batches to return. Those before `first` are skipped.
            let (base, mut first, mut at, mut previous_end) = (self.position, 0, 0, self.offset);
            let stop = loop {
                let rest = &bytes[at..];
                let checked = if is_trusted {
                    stored::peek(rest)
                } else {
                    stored::check(seed, self.position, rest)
                };
                let (len, next_offset) = match checked {
                    Ok(header) if self.is_hole(header, &offsets) => {
                        if at > first {
                            break None;
                        }
                        return Err(Error::Damaged(self.skip_hole(header)));
                    }
                    Ok(header) => (header.size(), header.next_offset()),
                    Err(invalid) => break Some(invalid),
                };
                if next_offset <= offsets.start {
                    (first, previous_end) = (at + len, next_offset);
                } else if next_offset > offsets.end || !budget.admits(at - first, len) {
                    break None;
                } else {
                    stored::toggle_checksum(seed, self.position, &mut bytes[at..]);
                }
                at += len;
                (self.position, self.offset) = (self.position + len as u64, next_offset);
            };
            // Whether a batch of `len` bytes is plausible, and only the load was too short for it.
            let incomplete = |len: usize| {
                len <= batch_max && self.position + len as u64 <= size && (at > 0 || len > wanted)
            };
            match stop {
                // Return the good batches. The next call meets whatever stopped this one.
                Some(_) if at > first => {}
                Some(_) if at > 0 && self.position >= size => continue,
                Some(Invalid::Short(len)) if incomplete(len) => {
                    let skipping = self.offset < offsets.start;
                    if skipping || budget.admits(0, len) {
                        wanted = len.max(budget.bytes) + if skipping { slack } else { 0 };
                        continue;
                    }
                }
                Some(invalid) => {
                    let first_lost = self.offset;
                    let reach = self.position
                        + Header::new(&bytes[at..]).map_or(HEADER_LEN, Header::size) as u64;
                    let touched = align_down(self.position)..reach;
                    let cause = match unreadable.iter().find(|block| touched.contains(block)) {
                        Some(block) => format!("the disk cannot read the block at byte {block}"),
                        None if bytes.is_empty() => {
                            "the file is missing, cannot be opened, or ends early".into()
                        }
                        None => invalid.to_string(),
                    };
                    let Some(damage) = self.skip_damage(cause).await? else { return Ok(None) };
                    // Damage that lies wholly before the wanted offsets does not fail the read.
                    if first_lost < offsets.start
                        && self.offset <= offsets.start
                        && self.position < size
                    {
                        continue;
                    }
                    return Err(Error::Damaged(damage));
                }
                None => {}
            }
            self.leave_cursor(base);
            return Ok(Some(Batches {
                position: base + first as u64,
                previous_end,
                bytes: Bytes::from(bytes).slice(first..at),
            }));
        }
    }

    fn is_hole(&self, batch: Header<'_>, offsets: &Range<Offset>) -> bool {
        self.stops_at_holes
            && StandIn::of(batch) == Some(StandIn::Hole)
            && offsets.start < batch.next_offset()
            && batch.base_offset() < offsets.end
    }

    fn leave_cursor(&self, started_at: u64) {
        if self.is_uncached {
            return;
        }
        if let Some(mut log) = self.reader.logs.get(self.key.log) {
            log.cursors.remember(Cursor {
                segment: self.key.segment,
                offset: self.offset,
                position: self.position,
            });
        }
        self.reader.segments.cache().release_read_ahead(self.key, started_at..self.position);
    }
}
