//! *Debt*: the bytes by which the changes that the journal has taken make the next checkpoint grow.
//!
//! Each estimate is an upper bound. The factor is 4 because the file holds two copies, and is
//! written in full beside the previous file.

use crate::log::{Append, Change};

/// What one log or segment, one producer, one extent and one index entry add.
const ENTRY_BYTES: u64 = 4 * 80;
const PRODUCER_BYTES: u64 = 4 * 40;
const EXTENT_BYTES: u64 = 4 * 12;
const INDEX_ENTRY_BYTES: u64 = 4 * 20;

/// For a change other than an append.
pub(crate) fn of_change(change: &Change) -> u64 {
    match change {
        Change::Create { topic, .. } => ENTRY_BYTES + 4 * topic.len() as u64,
        _ => 0,
    }
}

pub(crate) fn of_append(append: &Append, index_interval_bytes: u64) -> u64 {
    let numbered = append.batches.iter().filter(|batch| batch.sequence.is_some()).count() as u64;
    let intervals = append.end() / index_interval_bytes - append.position / index_interval_bytes;
    let segment = if append.position == 0 { ENTRY_BYTES } else { 0 };
    segment
        + EXTENT_BYTES
        + PRODUCER_BYTES * numbered
        + INDEX_ENTRY_BYTES * intervals.min(append.batches.len() as u64)
}
