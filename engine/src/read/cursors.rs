//! Where a log's latest reads ended, so that a consumer's next read needs no index.

use flushline_records::Offset;

use crate::log::SegmentId;

const CURSORS_MAX: usize = 8;

/// No batch of `segment` before `position` has `offset` or a later one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    pub(super) segment: SegmentId,
    pub(super) offset: Offset,
    pub(super) position: u64,
}

#[derive(Default)]
pub(crate) struct Cursors {
    oldest_first: Vec<Cursor>,
    /// How many more rests the log counts as being read.
    warmth: u8,
}

impl Cursors {
    /// Whether what the log writes is likely to be read soon.
    pub(crate) fn has_reader(&self) -> bool {
        self.warmth > 0
    }

    pub(crate) fn age(&mut self) {
        self.warmth = self.warmth.saturating_sub(1);
    }

    pub(super) fn touch(&mut self) {
        self.warmth = 2;
    }

    pub(super) fn at(&self, segment: SegmentId, offset: Offset) -> Option<Cursor> {
        self.oldest_first
            .iter()
            .copied()
            .find(|cursor| cursor.segment == segment && cursor.offset == offset)
    }

    pub(super) fn remember(&mut self, cursor: Cursor) {
        self.oldest_first.retain(|known| *known != cursor);
        if self.oldest_first.len() == CURSORS_MAX {
            self.oldest_first.remove(0);
        }
        self.oldest_first.push(cursor);
    }
}
