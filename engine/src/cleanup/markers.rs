//! Decides which markers a compaction pass keeps.
//!
//! A marker stays while any batch of its transaction does, or a replica that reads the log from
//! its start would find the transaction open for good. It then stays as long again as a tombstone,
//! for the readers that are between the two.

use std::collections::BTreeSet;

use flushline_records::batch::{Batch, Header, Marker};

pub(super) enum Fate {
    Stays,
    /// This takes its place.
    Stamped(Batch),
    Goes,
}

/// Follows a pass from the start of its log.
pub(super) struct Markers {
    now_ms: i64,
    keep_ms: i64,
    /// The producers of which a transactional batch has been kept since their last marker.
    needed: BTreeSet<i64>,
}

impl Markers {
    pub(super) fn new(now_ms: i64, keep_ms: i64) -> Self {
        Self { now_ms, keep_ms, needed: BTreeSet::new() }
    }

    pub(super) fn note_kept(&mut self, batch: Header<'_>) {
        if batch.is_transactional() && !batch.is_control() {
            self.needed.insert(batch.producer_id());
        }
    }

    pub(super) fn judge(&mut self, marker: Marker, header: Header<'_>) -> Fate {
        match header.delete_horizon_ms() {
            _ if self.needed.remove(&header.producer_id()) => Fate::Stays,
            Some(horizon_ms) if horizon_ms <= self.now_ms => Fate::Goes,
            Some(_) => Fate::Stays,
            None => {
                let horizon_ms = self.now_ms.saturating_add(self.keep_ms);
                Fate::Stamped(marker.with_delete_horizon(header, horizon_ms))
            }
        }
    }
}
