//! The logs' state at one point of the journal, encoded a few logs at a time.
//!
//! Commits go on meanwhile. A log that is about to change is encoded first (`Rule::OneInstant`).

use super::Log;
use super::extents::Extents;
use super::ids::LogId;
use super::state::LogState;
use crate::format;

/// A log as a checkpoint holds it: its state, and the extents of each of its segments.
pub(crate) type StoredLog = (LogState, Vec<Extents>);

#[derive(Default)]
pub(super) struct Snapshot {
    /// Includes the logs that were encoded ahead of their turn.
    pub(super) waiting: Vec<LogId>,
    /// A sequence of [`StoredLog`]s, after whatever the checkpoint puts before it.
    pub(super) encoded: Vec<u8>,
}

impl Snapshot {
    /// Encodes the log, unless the snapshot has it already or does not need it.
    pub(super) fn include(&mut self, log: &mut Log) {
        if std::mem::take(&mut log.is_due_for_snapshot) {
            let extents = Vec::from_iter(log.state.segments.iter().map(|it| &it.extents));
            format::encode_into(&mut self.encoded, &(&log.state, extents));
        }
    }
}
