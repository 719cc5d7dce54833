//! Finds records by timestamp. Timestamps are the producers' own, so they come in any order.

use std::ops::Range;

use flushline_records::batch::{self, Header, Records};
use flushline_records::{LeaderEpoch, Offset};

use super::scanner::SegmentScanner;
use super::{ReadLimit, Reader, STORED_BYTES_MAX};
use crate::error::Error;
use crate::log::{LogId, SegmentKey};

const STEP_BYTES: usize = 128 << 10;

/// A record that was found by its timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampAndOffset {
    offset: Offset,
    timestamp: i64,
    epoch: LeaderEpoch,
}

impl TimestampAndOffset {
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

impl Reader {
    pub(crate) async fn first_at_or_after(
        &self,
        id: LogId,
        timestamp: i64,
        below: Offset,
    ) -> Result<Option<TimestampAndOffset>, Error> {
        let mut from = Offset::ZERO;
        loop {
            let (candidate, staged) = {
                let log = self.logs.live(id)?;
                from = from.max(log.state.start);
                let found = log.state.segments.iter().find(|segment| {
                    segment.next_offset > from && segment.max_timestamp >= timestamp
                });
                let key = |segment| SegmentKey { log: id, segment };
                (
                    found.map(|segment| (key(segment.id), segment.next_offset)),
                    from.max(log.state.end)..below.min(log.appended),
                )
            };
            let mut found = None;
            let mut visit = |stamped: TimestampAndOffset| {
                found = Some(stamped);
                None
            };
            let Some((key, end)) = candidate else {
                self.visit_from_time(id, staged, timestamp, &mut visit).await?;
                return Ok(found);
            };
            let Some(scanner) = SegmentScanner::to_time(self, key, timestamp).await? else {
                continue;
            };
            self.visit_from_time(
                id,
                from.max(scanner.offset)..end.min(below),
                timestamp,
                &mut visit,
            )
            .await?;
            if found.is_some() || end >= below {
                return Ok(found);
            }
            from = end;
        }
    }

    pub(crate) async fn max_timestamp_record(
        &self,
        id: LogId,
        below: Offset,
    ) -> Result<Option<TimestampAndOffset>, Error> {
        let (offsets, bound) = {
            let log = self.logs.live(id)?;
            let staged = log.staged_batches().take_while(|staged| staged.next_offset() <= below);
            let stored = log.state.segments.iter().map(|segment| segment.max_timestamp);
            (
                log.state.start..below.min(log.appended),
                stored.chain(staged.map(|staged| staged.batch.header().max_timestamp())).max(),
            )
        };
        let Some(bound) = bound else { return Ok(None) };
        let mut found = self.first_at_or_after(id, bound, below).await?;
        if found.is_none() {
            // The record with that timestamp was deleted, or is not before `below`, so every record
            // has to be looked at.
            let mut visit = |stamped: TimestampAndOffset| {
                found = Some(stamped);
                stamped.timestamp.checked_add(1)
            };
            self.visit_from_time(id, offsets, 0, &mut visit).await?;
        }
        Ok(found)
    }

    /// Calls `visit` with the next record in `offsets` that has `timestamp` or a later one. `visit`
    /// returns the next timestamp to look for, or `None` to stop.
    async fn visit_from_time(
        &self,
        id: LogId,
        mut offsets: Range<Offset>,
        mut timestamp: i64,
        visit: &mut impl FnMut(TimestampAndOffset) -> Option<i64>,
    ) -> Result<(), Error> {
        while !offsets.is_empty() {
            let bytes = self
                .batches(id, offsets.clone(), ReadLimit::at_least_one_batch(STEP_BYTES))
                .await?;
            if bytes.is_empty() {
                break;
            }
            for stored in batch::split(&bytes) {
                let header = Header::new(stored)?;
                if header.max_timestamp() >= timestamp {
                    for record in Records::new(stored, STORED_BYTES_MAX)?.iter() {
                        let record = record?;
                        if record.offset() >= offsets.start && record.timestamp() >= timestamp {
                            let stamped = TimestampAndOffset {
                                offset: record.offset(),
                                timestamp: record.timestamp(),
                                epoch: header.leader_epoch(),
                            };
                            let Some(next) = visit(stamped) else { return Ok(()) };
                            timestamp = next;
                        }
                    }
                }
                offsets.start = header.next_offset();
            }
        }
        Ok(())
    }
}
