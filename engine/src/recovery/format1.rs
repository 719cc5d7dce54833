//! Reads a checkpoint of format 1 as one of today's.
//!
//! Format 1 has the same rounds, in one journal file that is used as a ring. After replay that is a
//! shared file like any other, and the mover vacates it.

use serde::Deserialize;

use crate::checkpoint::{Checkpoint, Ending, Preamble, StoredFile};
use crate::disk::Io;
use crate::error::OpenError;
use crate::format::Loaded;
use crate::journal::FIRST_ROUND_AT;
use crate::log::{Address, LogId, LogState, SegmentId, Usage};
use crate::paths::FileId;

#[derive(Deserialize)]
struct StoredCheckpoint<'a> {
    ending: Ending,
    logs: Vec<LogState>,
    #[serde(borrow)]
    set_aside: Vec<SetAside<'a>>,
    deleted: Vec<String>,
}

/// Bytes of an offline log that could not be written to their segment.
#[derive(Deserialize)]
struct SetAside<'a> {
    log: LogId,
    segment: SegmentId,
    position: u64,
    bytes: &'a [u8],
}

pub(super) fn decode(loaded: &Loaded, io: &Io, path: &str) -> Result<Checkpoint, OpenError> {
    let StoredCheckpoint { ending, mut logs, set_aside, deleted } = loaded.decode(io, path)?;
    let mut usage = Usage::default();
    for SetAside { log, segment, position, bytes } in set_aside {
        let log = logs.iter_mut().find(|it| it.id == log);
        if let Some(segment) = log.and_then(|log| log.segment_mut(segment)) {
            let in_body = (bytes.as_ptr().addr() - loaded.body.as_ptr().addr()) as u64;
            let address = Address::new(FileId::SET_ASIDE, loaded.position + in_body);
            segment.extents.insert(position..position + bytes.len() as u64, address, &mut usage);
        }
    }
    let head = Address::new(FileId::RING, FIRST_ROUND_AT);
    Ok(Checkpoint {
        preamble: Preamble { ending, head, deleted },
        logs: logs.into_iter().map(LogState::into_stored).collect(),
        files: vec![StoredFile {
            id: FileId::SET_ASIDE,
            len: loaded.position + loaded.body.len() as u64,
            stale_for: None,
        }],
    })
}
