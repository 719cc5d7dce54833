//! Reading batches back, from memory or from disk.
//!
//! Every byte that comes from the disk is checked before it is served. A read ends before damage,
//! and a read that begins at damage fails: damage is never skipped. In a log with other replicas, a
//! hole that a repair has left counts as damage.

mod salvage;
mod scanner;
mod time;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::Header;
pub(crate) use salvage::{SalvageReader, Salvaged};
pub(crate) use scanner::SegmentScanner;
pub use time::TimestampAndOffset;
use tokio::sync::Notify;

use crate::env::Env;
use crate::error::{Damage, Error};
use crate::journal::CheckpointSchedule;
use crate::log::{Boundary, DamageKind, DamagedRange, Log, LogId, LogTable, SegmentKey, Staged};
use crate::segments::Segments;

/// One read returns no more than this, unless a single batch is larger.
const READ_BYTES_MAX: usize = 8 << 20;

/// The most that a stored batch may decompress to. The broker applied its own, lower limit when the
/// batch was produced, so this is only a backstop.
pub(crate) const STORED_BYTES_MAX: usize = 1 << 30;

/// How many bytes a read may return.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    bytes: usize,
    at_least_one: bool,
}

impl ReadLimit {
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

/// Serves a store's reads, and lists the damage that they meet.
pub(crate) struct Reader {
    env: Rc<Env>,
    logs: Rc<LogTable>,
    schedule: Rc<CheckpointSchedule>,
    segments: Rc<Segments>,
    damaged_places: Cell<u64>,
    damage_found: Notify,
}

impl Reader {
    pub(crate) fn new(
        env: Rc<Env>,
        logs: Rc<LogTable>,
        schedule: Rc<CheckpointSchedule>,
        segments: Rc<Segments>,
    ) -> Self {
        Self {
            env,
            logs,
            schedule,
            segments,
            damaged_places: Cell::new(0),
            damage_found: Notify::new(),
        }
    }

    /// Whole batches of `offsets` in wire form, from one segment or from the staged batches.
    pub(crate) async fn batches(
        &self,
        id: LogId,
        offsets: Range<Offset>,
        budget: ReadLimit,
    ) -> Result<Bytes, Error> {
        loop {
            let key = {
                let mut log = self.logs.live(id)?;
                log.debug_assert_invariants();
                if offsets.start < log.state.start || offsets.start > log.appended {
                    return Err(Error::OffsetOutOfRange);
                }
                log.cursors.touch();
                match log.state.segment_from(offsets.start).filter(|_| !offsets.is_empty()) {
                    Some(segment) => SegmentKey { log: id, segment: segment.id },
                    None => return Ok(staged(&log, offsets, budget)),
                }
            };
            // If the segment was truncated, replaced or deleted meanwhile, ask the log again.
            if let Some(mut scanner) = SegmentScanner::to_offset(self, key, offsets.start).await?
                && let Some(found) = scanner.next_batches(offsets.clone(), budget).await?
            {
                return Ok(found.bytes);
            }
        }
    }

    /// Where the log would end without the batch that holds `offset` and all batches after it.
    pub(crate) async fn truncation_point(
        &self,
        id: LogId,
        offset: Offset,
    ) -> Result<TruncationPoint, Error> {
        loop {
            let key = match self.logs.live(id)?.state.segment_from(offset) {
                Some(segment) => SegmentKey { log: id, segment: segment.id },
                None => return Ok(TruncationPoint { end: offset, segment_end: None }),
            };
            let Some(mut scanner) = SegmentScanner::to_offset(self, key, offset).await? else {
                continue;
            };
            match scanner.next_batches(offset..Offset::MAX, ReadLimit::at_least_one_batch(0)).await
            {
                Ok(None) => {}
                Ok(Some(found)) => {
                    let end = Header::new(&found.bytes)
                        .map_or(offset, |header| header.base_offset().min(offset));
                    let segment_end =
                        Boundary { position: found.position, offset: found.previous_end };
                    return Ok(TruncationPoint { end, segment_end: Some(segment_end) });
                }
                // Damaged records before `offset` may be committed. One of their bytes is kept, so
                // that the log still shows the damage and has it mended.
                Err(Error::Damaged(damage)) => {
                    let first = damage.offsets.as_ref().map_or(offset, |offsets| offsets.start);
                    let position = damage.position + u64::from(first < offset);
                    let segment_end = Some(Boundary { position, offset });
                    return Ok(TruncationPoint { end: offset, segment_end });
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Lists damage in its log. The first time, it also wakes [`Self::damage_found`], and logs and
    /// counts a corruption.
    pub(crate) fn note_damage(
        &self,
        key: SegmentKey,
        damage: Damage,
        kind: DamageKind,
    ) -> Arc<Damage> {
        let offsets = damage.offsets.clone().unwrap_or_default();
        let advice = if offsets.is_empty() {
            "the segment will be written again"
        } else {
            "these records are not served until they are copied from another replica; if none \
             has them, see `flushline repair`"
        };
        let range = DamagedRange { segment: key.segment, position: damage.position, offsets, kind };
        if let Some(mut log) = self.logs.get(key.log)
            && log.damage.insert(range)
        {
            log.forget_replaced_damage();
            self.damage_found.notify_one();
            if kind == DamageKind::Corruption {
                tracing::error!("{}: {damage}; {advice}", log.state.name());
                self.count_damage();
            }
        }
        Arc::new(damage)
    }

    /// Counts a damaged place. Call it directly for a file other than a segment.
    pub(crate) fn count_damage(&self) {
        self.damaged_places.update(|count| count + 1);
    }

    pub(crate) fn damaged_places(&self) -> u64 {
        self.damaged_places.get()
    }

    pub(crate) async fn damage_found(&self) {
        self.damage_found.notified().await;
    }
}

/// Where a log ends after a truncation.
pub(crate) struct TruncationPoint {
    pub(crate) end: Offset,
    /// The new end of the segment that loses batches, if one does.
    pub(crate) segment_end: Option<Boundary>,
}

fn staged(log: &Log, offsets: Range<Offset>, budget: ReadLimit) -> Bytes {
    let mut bytes = Vec::new();
    if !offsets.is_empty() {
        // A staged change can end this binary search early, which only makes the loop below longer.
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
