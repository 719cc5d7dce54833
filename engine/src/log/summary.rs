//! What a journal entry says about each of its batches.

use std::ops::Range;

use flushline_records::Offset;
use flushline_records::batch::Header;
use serde::{Deserialize, Serialize};

use super::producers::Sequence;

/// All that replay needs of a batch, so that it does not have to read direct writes back.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct BatchSummary {
    pub(crate) size: u32,
    /// Unused offsets between the previous batch and this one.
    pub(crate) gap: u64,
    pub(crate) last_offset_delta: u32,
    pub(crate) max_timestamp: i64,
    pub(crate) sequence: Option<Sequence>,
}

impl BatchSummary {
    /// The summary has no `sequence`: that takes the whole batch, not only its header.
    pub(crate) fn of(header: Header<'_>, gap: i64) -> Self {
        Self {
            size: header.size() as u32,
            gap: gap as u64,
            last_offset_delta: header.last_offset_delta() as u32,
            max_timestamp: header.max_timestamp(),
            sequence: None,
        }
    }

    pub(crate) fn offsets_after(&self, previous_end: Offset) -> Range<Offset> {
        let base = previous_end + self.gap as i64;
        base..base + (i64::from(self.last_offset_delta) + 1)
    }
}
