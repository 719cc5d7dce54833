//! Where a log's latest reads ended, so that a consumer's next read needs no index.

use flushline_records::Offset;

use super::ids::SegmentId;

const CURSORS_MAX: usize = 8;

/// No batch of `segment` before `position` has `offset` or a later one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) segment: SegmentId,
    pub(crate) offset: Offset,
    pub(crate) position: u64,
}

#[derive(Default)]
pub(crate) struct Cursors {
    oldest_first: Vec<Cursor>,
    /// Idle ticks (5 s each) left before this log's writes stop being cached for readers.
    idle_ticks_left: u8,
}

impl Cursors {
    /// Whether what the log writes is likely to be read soon.
    pub(crate) fn has_reader(&self) -> bool {
        self.idle_ticks_left > 0
    }

    pub(crate) fn age(&mut self) {
        self.idle_ticks_left = self.idle_ticks_left.saturating_sub(1);
    }

    pub(crate) fn touch(&mut self) {
        self.idle_ticks_left = 2;
    }

    pub(crate) fn at(&self, segment: SegmentId, offset: Offset) -> Option<Cursor> {
        self.oldest_first
            .iter()
            .copied()
            .find(|cursor| cursor.segment == segment && cursor.offset == offset)
    }

    pub(crate) fn remember(&mut self, cursor: Cursor) {
        self.oldest_first.retain(|known| *known != cursor);
        if self.oldest_first.len() == CURSORS_MAX {
            self.oldest_first.remove(0);
        }
        self.oldest_first.push(cursor);
    }
}
