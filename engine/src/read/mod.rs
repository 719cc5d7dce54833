//! Reading batches back, from memory or from disk.
//!
//! Every byte that comes from a segment is checked before it is served. Damage ends a read; a read
//! that begins at damage fails, and never skips it. In a log with other replicas, so does a hole
//! that a repair has left.

mod cache;
mod cursors;
mod damage;
mod flaws;
mod locate;
mod stretches;
mod time;
mod unreadable;
mod walk;

use std::ops::Range;

use bytes::Bytes;
pub(crate) use cache::Cache;
pub(crate) use cursors::Cursors;
pub(crate) use flaws::{Flaw, Flaws};
use flushline_records::Offset;
pub(crate) use stretches::{Stretch, Stretches};
pub use time::Stamped;
pub(crate) use time::{first_at_or_after, latest};
pub(crate) use walk::Walk;

use crate::Error;
use crate::log::{Log, LogId, Place, Staged};
use crate::store::Core;

/// One read returns no more than this, unless a single batch is larger.
const READ_BYTES_MAX: usize = 8 << 20;

/// What a stored batch may decompress to. It was held to the broker's own, lower limit on its way
/// in, so this is only a backstop.
pub(crate) const STORED_BYTES_MAX: usize = 1 << 30;

/// How many bytes a read may return.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    bytes: usize,
    at_least_one: bool,
}

impl Budget {
    pub fn at_most(bytes: usize) -> Self {
        Self { bytes: bytes.min(READ_BYTES_MAX), at_least_one: false }
    }

    /// As [`Self::at_most`], but the first batch comes whatever its size.
    pub fn at_least_one_batch(bytes: usize) -> Self {
        Self { at_least_one: true, ..Self::at_most(bytes) }
    }

    fn admits(self, taken: usize, batch: usize) -> bool {
        taken + batch <= self.bytes || (taken == 0 && self.at_least_one)
    }
}

pub(crate) async fn batches(
    core: &Core,
    id: LogId,
    offsets: Range<Offset>,
    budget: Budget,
) -> Result<Bytes, Error> {
    loop {
        let place = {
            let mut state = core.state.borrow_mut();
            let log = state.live(id)?;
            if offsets.start < log.state.start || offsets.start > log.appended {
                return Err(Error::OffsetOutOfRange);
            }
            log.cursors.touch();
            match log.state.segment_from(offsets.start).filter(|_| !offsets.is_empty()) {
                Some(segment) => Place { log: id, segment: segment.id },
                None => return Ok(staged(log, offsets, budget)),
            }
        };
        // If the segment was cut, replaced or deleted meanwhile, ask the log again.
        if let Some(mut walk) = Walk::to_offset(core, place, offsets.start).await?
            && let Some(found) = walk.take(offsets.clone(), budget).await?
        {
            return Ok(found.bytes);
        }
    }
}

/// Where a log would end if it lost the batch that holds `offset` and all after it: the offset,
/// and the size and next offset of the segment that would be cut.
pub(crate) async fn boundary(
    core: &Core,
    id: LogId,
    offset: Offset,
) -> Result<(Offset, Option<(u64, Offset)>), Error> {
    loop {
        let place = {
            let mut state = core.state.borrow_mut();
            let log = &state.live(id)?.state;
            let Some(segment) = log.segment_from(offset) else { return Ok((offset, None)) };
            Place { log: id, segment: segment.id }
        };
        let Some(mut walk) = Walk::to_offset(core, place, offset).await? else { continue };
        match walk.take(offset..Offset::MAX, Budget::at_least_one_batch(0)).await {
            Ok(None) => {}
            Ok(Some(found)) => {
                let end = flushline_records::batch::Header::new(&found.bytes)
                    .map_or(offset, |header| header.base_offset().min(offset));
                return Ok((end, Some((found.position, found.previous_end))));
            }
            // Damaged records before the cut may be committed. One byte stands for them, so that
            // they stay damaged, and are mended.
            Err(Error::Damaged(damage)) => {
                let first = damage.offsets.as_ref().map_or(offset, |offsets| offsets.start);
                let size = damage.position + u64::from(first < offset);
                return Ok((offset, Some((size, offset))));
            }
            Err(error) => return Err(error),
        }
    }
}

fn staged(log: &Log, offsets: Range<Offset>, budget: Budget) -> Bytes {
    let mut bytes = Vec::new();
    if !offsets.is_empty() {
        // Changes are rare, and only make the search start early.
        let before = |staged: &Staged| matches!(staged, Staged::Batch(batch) if batch.next_offset() <= offsets.start);
        for staged in log.staged.range(log.staged.partition_point(before)..) {
            let Staged::Batch(batch) = staged else { continue };
            if batch.next_offset() > offsets.end
                || !budget.admits(bytes.len(), batch.batch.bytes().len())
            {
                break;
            } else if batch.next_offset() > offsets.start {
                let (head, body) = batch.parts();
                bytes.extend_from_slice(&head);
                bytes.extend_from_slice(body);
            }
        }
    }
    bytes.into()
}
