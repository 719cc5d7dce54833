//! A checkpoint as its file holds it. The order of the fields and variants is part of the format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::format;
use crate::journal::ReplayPoint;
use crate::log::{LogId, LogState, SegmentId};

/// The contents of a checkpoint file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint<L> {
    pub(crate) ending: Ending,
    pub(crate) logs: Vec<L>,
    pub(crate) set_aside: Vec<SetAside>,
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

/// Bytes of an offline log that could not be written to their segment. The next start tries again.
#[derive(Serialize, Deserialize)]
pub(crate) struct SetAside {
    pub(crate) log: LogId,
    pub(crate) segment: SegmentId,
    pub(crate) position: u64,
    pub(crate) bytes: Bytes,
}

impl<'a> Checkpoint<&'a LogState> {
    /// Each log comes with whether its unwritten bytes are to be set aside in the checkpoint.
    pub(crate) fn of(
        ending: Ending,
        logs: impl Iterator<Item = (&'a LogState, bool)>,
        deleted: Vec<String>,
    ) -> Self {
        let mut checkpoint = Self { ending, logs: Vec::new(), set_aside: Vec::new(), deleted };
        for (log, set_aside) in logs {
            checkpoint.logs.push(log);
            for segment in log.segments.iter().filter(|segment| set_aside && segment.is_dirty()) {
                let position = segment.tail_start();
                let bytes = segment.tail.copy(position..segment.size).into();
                checkpoint.set_aside.push(SetAside {
                    log: log.id,
                    segment: segment.id,
                    position,
                    bytes,
                });
            }
        }
        checkpoint
    }

    pub(crate) fn file(&self) -> Bytes {
        format::CHECKPOINT.two_copies(&format::encode(self))
    }
}
