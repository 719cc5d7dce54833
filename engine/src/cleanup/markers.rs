//! Decides which markers a compaction pass keeps.
//!
//! A marker stays while any batch of its transaction does. Otherwise a replica that reads the log
//! from its start would find the transaction open for ever. After the last batch has gone, the
//! marker stays for as long as a tombstone does, for readers that have seen a batch and not yet the
//! marker.

use std::collections::BTreeSet;

use flushline_records::batch::{Batch, Header, Marker};

pub(super) enum MarkerAction {
    Keep,
    /// This copy of the marker, which has a delete horizon, takes its place.
    Replace(Batch),
    Remove,
}

/// Follows a pass from the start of its log.
pub(super) struct MarkerRetention {
    now_ms: i64,
    keep_ms: i64,
    /// The producers of which a transactional batch has been kept since their last marker.
    needed: BTreeSet<i64>,
}

impl MarkerRetention {
    pub(super) fn new(now_ms: i64, keep_ms: i64) -> Self {
        Self { now_ms, keep_ms, needed: BTreeSet::new() }
    }

    pub(super) fn note_kept(&mut self, batch: Header<'_>) {
        if batch.is_transactional() && !batch.is_control() {
            self.needed.insert(batch.producer_id());
        }
    }

    pub(super) fn decide(&mut self, marker: Marker, header: Header<'_>) -> MarkerAction {
        match header.delete_horizon_ms() {
            _ if self.needed.remove(&header.producer_id()) => MarkerAction::Keep,
            Some(horizon_ms) if horizon_ms <= self.now_ms => MarkerAction::Remove,
            Some(_) => MarkerAction::Keep,
            None => {
                let horizon_ms = self.now_ms.saturating_add(self.keep_ms);
                MarkerAction::Replace(marker.with_delete_horizon(header, horizon_ms))
            }
        }
    }
}
