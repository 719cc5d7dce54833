//! How far a log has been compacted, and when the tombstones that were left may go.

use flushline_records::Offset;
use serde::{Deserialize, Serialize};

const TOMBSTONE_MARKS_MAX: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CompactionProgress {
    /// Before this offset, no key appears twice.
    pub(crate) clean_end: Offset,
    /// Passes that left new tombstones: up to which offset, and when. Oldest first.
    tombstones: Vec<(Offset, i64)>,
}

impl CompactionProgress {
    /// The offset before which tombstones may go, because a pass at or before `before_ms` removed
    /// their keys' other records.
    pub(crate) fn tombstone_horizon(&self, before_ms: i64) -> Option<Offset> {
        let expired = self.tombstones.iter().take_while(|(_, cleaned_ms)| *cleaned_ms <= before_ms);
        expired.last().map(|(end, _)| *end)
    }

    /// The progress after a pass up to `clean_end` that dropped the tombstones before `horizon`.
    pub(crate) fn after(
        &self,
        clean_end: Offset,
        horizon: Option<Offset>,
        tombstones_left_ms: Option<i64>,
    ) -> Self {
        let mut tombstones = self.tombstones.clone();
        tombstones.retain(|(end, _)| Some(*end) > horizon);
        if let Some(now_ms) = tombstones_left_ms {
            // When the list is full, this pass takes over the last entry's tombstones, which only
            // keeps them for longer.
            tombstones.truncate(TOMBSTONE_MARKS_MAX - 1);
            tombstones.push((clean_end, now_ms));
        }
        Self { clean_end, tombstones }
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        self.clean_end = self.clean_end.min(end);
        for (marked, _) in &mut self.tombstones {
            *marked = end.min(*marked);
        }
    }
}
