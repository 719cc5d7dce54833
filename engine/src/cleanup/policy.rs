//! Decides whether a log is due for compaction, and over which offsets.

use std::ops::Range;

use flushline_records::Offset;

use crate::log::{Log, LogState, Segment};

/// When a log is compacted. The defaults are Kafka's.
#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    dirty_ratio_min: f64,
    lag_ms_min: i64,
    lag_ms_max: i64,
    pub(super) tombstone_ms: i64,
    pub(super) memory_bytes: usize,
}

impl Default for Compaction {
    fn default() -> Self {
        Self {
            dirty_ratio_min: 0.5,
            lag_ms_min: 0,
            lag_ms_max: i64::MAX,
            tombstone_ms: 86_400_000,
            memory_bytes: 32 << 20,
        }
    }
}

impl Compaction {
    /// A pass starts once this share of the finished segments' bytes has not been compacted.
    #[must_use]
    pub fn dirty_ratio_min(self, dirty_ratio_min: f64) -> Self {
        Self { dirty_ratio_min, ..self }
    }

    /// A record stays as it is for `min` milliseconds, and starts a pass after `max`.
    #[must_use]
    pub fn lag_ms(self, min: i64, max: i64) -> Self {
        Self { lag_ms_min: min, lag_ms_max: max, ..self }
    }

    /// A tombstone stays this long after the pass that removed its key's other records.
    #[must_use]
    pub fn tombstone_ms(self, tombstone_ms: i64) -> Self {
        Self { tombstone_ms, ..self }
    }

    /// Memory for the keys of one pass, at 30 bytes each.
    #[must_use]
    pub fn memory_bytes(self, memory_bytes: usize) -> Self {
        Self { memory_bytes, ..self }
    }

    /// For how long a segment of `log` may stay open.
    pub(super) fn open_ms_max(self, log: &Log) -> i64 {
        self.lag_ms_max.min(log.config.segment_ms)
    }

    /// The earliest time at which `log`, as it is, may be due for a roll or a pass.
    pub(crate) fn due_ms(self, log: &Log, below: Offset, now_ms: i64) -> Option<i64> {
        let state = &log.state;
        if !log.is_compactable() || self.due(state, log.stable(below), now_ms).is_some() {
            return Some(i64::MIN);
        }
        let roll =
            state.open_segment().map(|it| it.opened_ms.saturating_add(self.open_ms_max(log)));
        let tombstones = state.compacted.oldest_tombstones_ms();
        let tombstones = tombstones.map(|cleaned_ms| cleaned_ms.saturating_add(self.tombstone_ms));
        let lags = state.segments.iter().filter(|it| !it.open).flat_map(|segment| {
            [
                segment.newest_ms().saturating_add(self.lag_ms_min),
                segment.opened_ms.saturating_add(self.lag_ms_max),
            ]
        });
        lags.filter(|&at_ms| at_ms > now_ms).chain(roll).chain(tombstones).min()
    }

    /// The pass that `log` is due for. [`Self::due_ms`] lists the times at which this may change.
    pub(super) fn due(self, log: &LogState, below: Offset, now_ms: i64) -> Option<Scope> {
        let clean_end = log.compacted.clean_end.max(log.start);
        let is_cleanable = |segment: &&Segment| {
            let aged = segment.next_offset <= clean_end
                || now_ms.saturating_sub(segment.newest_ms()) >= self.lag_ms_min;
            !segment.open && segment.next_offset <= below && aged
        };
        let (mut end, mut all_bytes, mut dirty_bytes, mut overdue) = (log.start, 0, 0, false);
        for segment in log.segments.iter().take_while(is_cleanable) {
            (end, all_bytes) = (segment.next_offset, all_bytes + segment.size);
            if end > clean_end {
                dirty_bytes += segment.size;
                overdue |= now_ms.saturating_sub(segment.opened_ms) >= self.lag_ms_max;
            }
        }
        // Offsets between the last settled segment and the next one hold no record.
        let reach = log.segment_from(end).map_or(log.end, |next| next.id.base_offset).max(end);
        let horizon = log.compacted.tombstone_horizon(now_ms.saturating_sub(self.tombstone_ms));
        let dirty = dirty_bytes > 0
            && (overdue || dirty_bytes as f64 >= self.dirty_ratio_min * all_bytes as f64);
        (reach >= clean_end && (dirty || horizon.is_some()))
            .then(|| Scope { dirty: clean_end..end.max(clean_end), horizon })
    }
}

/// What one pass works on.
pub(super) struct Scope {
    /// The offsets that no pass has compacted yet.
    pub(super) dirty: Range<Offset>,
    /// Tombstones before this go.
    pub(super) horizon: Option<Offset>,
}
