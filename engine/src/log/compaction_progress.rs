//! How far a log has been compacted, and when the tombstones that were left may go.

use flushline_records::Offset;
use serde::{Deserialize, Serialize};

const KEPT_TOMBSTONES_MAX: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CompactionProgress {
    /// Before this offset, no key appears twice.
    pub(crate) clean_end: Offset,
    /// Oldest first.
    tombstones: Vec<KeptTombstones>,
}

/// A pass that ended at `cleaned_ms` kept new tombstones before the offset `end`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct KeptTombstones {
    end: Offset,
    cleaned_ms: i64,
}

impl CompactionProgress {
    /// The offset before which tombstones may go, because a pass at or before `before_ms` removed
    /// their keys' other records.
    pub(crate) fn tombstone_horizon(&self, before_ms: i64) -> Option<Offset> {
        let expired = self.tombstones.iter().take_while(|kept| kept.cleaned_ms <= before_ms);
        expired.last().map(|kept| kept.end)
    }

    /// When the earliest pass ended whose tombstones are still there.
    pub(crate) fn oldest_tombstones_ms(&self) -> Option<i64> {
        self.tombstones.first().map(|kept| kept.cleaned_ms)
    }

    /// The progress after a pass up to `clean_end` that dropped the tombstones before `horizon`.
    pub(crate) fn after(
        &self,
        clean_end: Offset,
        horizon: Option<Offset>,
        tombstones_left_ms: Option<i64>,
    ) -> Self {
        let mut tombstones = self.tombstones.clone();
        tombstones.retain(|kept| Some(kept.end) > horizon);
        if let Some(now_ms) = tombstones_left_ms {
            // When the list is full, this pass takes over the last entry's tombstones, which only
            // keeps them for longer.
            tombstones.truncate(KEPT_TOMBSTONES_MAX - 1);
            tombstones.push(KeptTombstones { end: clean_end, cleaned_ms: now_ms });
        }
        Self { clean_end, tombstones }
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        self.clean_end = self.clean_end.min(end);
        for kept in &mut self.tombstones {
            kept.end = kept.end.min(end);
        }
    }
}
