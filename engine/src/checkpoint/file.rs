//! A checkpoint as its file holds it. The order of the fields and variants is part of the format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::journal::{FIRST_ROUND_AT, ReplayPoint};
use crate::log::{Address, StoredLog};
use crate::paths::FileId;

/// The contents of a checkpoint file. The checkpointer encodes its three fields one at a time.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) preamble: Preamble,
    pub(crate) logs: Vec<StoredLog>,
    /// The shared files that the logs' extents may lie in.
    pub(crate) files: Vec<StoredFile>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredFile {
    pub(crate) id: FileId,
    pub(crate) len: u64,
    /// For how much running time it has held bytes that were deleted or moved.
    pub(crate) stale_for: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Preamble {
    pub(crate) ending: Ending,
    /// No round that the checkpoint lacks lies before this.
    pub(crate) head: Address,
    /// Directories of deleted logs that may still be on disk.
    pub(crate) deleted: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Ending {
    /// The broker was still running. Replay the journal from here.
    Running(ReplayPoint),
    /// Nothing follows in the journal, and nothing that was appended was dropped.
    Clean,
    /// Nothing follows in the journal, but appends that were never synced may have been dropped.
    Lossy,
}

impl Checkpoint {
    /// The checkpoint of a new journal. The logs must have no extents.
    pub(crate) fn first(ending: Ending, logs: Vec<StoredLog>, deleted: Vec<String>) -> Self {
        let head = Address::new(FileId::FIRST_JOURNAL, FIRST_ROUND_AT);
        Self { preamble: Preamble { ending, head, deleted }, logs, files: Vec::new() }
    }
}
