//! Finds records by timestamp. Timestamps are the producers' own, so they come in any order.

use std::ops::Range;

use flushline_records::batch::{self, Header, Records};
use flushline_records::{LeaderEpoch, Offset};

use super::walk::Walk;
use super::{Budget, STORED_BYTES_MAX, batches};
use crate::Error;
use crate::log::{LogId, Place};
use crate::store::Core;

const STEP_BYTES: usize = 128 << 10;

/// A record that was found by its timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamped {
    offset: Offset,
    timestamp: i64,
    epoch: LeaderEpoch,
}

impl Stamped {
    pub fn offset(self) -> Offset {
        self.offset
    }

    pub fn timestamp(self) -> i64 {
        self.timestamp
    }

    pub fn epoch(self) -> LeaderEpoch {
        self.epoch
    }
}

pub(crate) async fn first_at_or_after(
    core: &Core,
    id: LogId,
    timestamp: i64,
    below: Offset,
) -> Result<Option<Stamped>, Error> {
    let mut from = Offset::ZERO;
    loop {
        let (candidate, staged) = {
            let mut state = core.state.borrow_mut();
            let log = state.live(id)?;
            from = from.max(log.state.start);
            let found =
                log.state.segments.iter().find(|segment| {
                    segment.next_offset > from && segment.max_timestamp >= timestamp
                });
            let place = |segment| Place { log: id, segment };
            (
                found.map(|segment| (place(segment.id), segment.next_offset)),
                from.max(log.state.end)..below.min(log.appended),
            )
        };
        let mut found = None;
        let mut look = |stamped: Stamped| {
            found = Some(stamped);
            None
        };
        let Some((place, end)) = candidate else {
            scan(core, id, staged, timestamp, &mut look).await?;
            return Ok(found);
        };
        let Some(walk) = Walk::to_time(core, place, timestamp).await? else { continue };
        scan(core, id, from.max(walk.offset)..end.min(below), timestamp, &mut look).await?;
        if found.is_some() || end >= below {
            return Ok(found);
        }
        from = end;
    }
}

pub(crate) async fn latest(
    core: &Core,
    id: LogId,
    below: Offset,
) -> Result<Option<Stamped>, Error> {
    let (offsets, bound) = {
        let mut state = core.state.borrow_mut();
        let log = state.live(id)?;
        let staged = log.staged_batches().take_while(|staged| staged.next_offset() <= below);
        let stored = log.state.segments.iter().map(|segment| segment.max_timestamp);
        (
            log.state.start..below.min(log.appended),
            stored.chain(staged.map(|staged| staged.batch.header().max_timestamp())).max(),
        )
    };
    let Some(bound) = bound else { return Ok(None) };
    let mut found = first_at_or_after(core, id, bound, below).await?;
    if found.is_none() {
        // The record that set the bound was deleted, or is not below `below`.
        let mut look = |stamped: Stamped| {
            found = Some(stamped);
            stamped.timestamp.checked_add(1)
        };
        scan(core, id, offsets, 0, &mut look).await?;
    }
    Ok(found)
}

/// Shows `look` the next record in `offsets` that has `timestamp` or later. It answers with the
/// next timestamp to look for, or `None` to stop.
async fn scan(
    core: &Core,
    id: LogId,
    mut offsets: Range<Offset>,
    mut timestamp: i64,
    look: &mut impl FnMut(Stamped) -> Option<i64>,
) -> Result<(), Error> {
    while !offsets.is_empty() {
        let bytes =
            batches(core, id, offsets.clone(), Budget::at_least_one_batch(STEP_BYTES)).await?;
        if bytes.is_empty() {
            break;
        }
        for stored in batch::split(&bytes) {
            let header = Header::new(stored)?;
            if header.max_timestamp() >= timestamp {
                for record in Records::new(stored, STORED_BYTES_MAX)?.iter() {
                    let record = record?;
                    if record.offset() >= offsets.start && record.timestamp() >= timestamp {
                        let stamped = Stamped {
                            offset: record.offset(),
                            timestamp: record.timestamp(),
                            epoch: header.leader_epoch(),
                        };
                        let Some(next) = look(stamped) else { return Ok(()) };
                        timestamp = next;
                    }
                }
            }
            offsets.start = header.next_offset();
        }
    }
    Ok(())
}
