//! Decides which of a log's oldest segments have outlived their topic's limits.

use flushline_records::Offset;

use super::Cleaner;
use crate::error::Error;
use crate::log::{LogId, LogState, Segment, Status};

/// How much of a log to keep. The default keeps everything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    ms: Option<i64>,
    bytes: Option<u64>,
}

impl Retention {
    /// A segment goes once its newest record is this old.
    #[must_use]
    pub fn ms(self, ms: i64) -> Self {
        Self { ms: Some(ms), ..self }
    }

    /// A segment goes if the log keeps at least this much without it.
    #[must_use]
    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// The earliest time at which one of the log's segments is too old.
    pub(crate) fn due_ms(self, log: &LogState) -> Option<i64> {
        let oldest_ms = log.segments.iter().map(Segment::newest_ms).min()?;
        Some(oldest_ms.saturating_add(self.ms?).saturating_add(1))
    }

    /// Where the log should start, given that records from `below` on must stay.
    fn start(self, log: &LogState, below: Offset, now_ms: i64) -> Offset {
        let mut size = log.size();
        let outlived = |segment: &&Segment| {
            size -= segment.size;
            let too_old = self.ms.is_some_and(|ms| now_ms.saturating_sub(segment.newest_ms()) > ms);
            segment.next_offset <= below
                && (too_old || self.bytes.is_some_and(|bytes| size >= bytes))
        };
        log.segments.iter().take_while(outlived).last().map_or(log.start, |last| last.next_offset)
    }
}

impl Cleaner {
    /// Queues a new log start if `retention` lets a segment go that ends at or before `below`.
    pub(crate) fn enforce_retention(
        &self,
        id: LogId,
        retention: Retention,
        below: Offset,
    ) -> Result<(), Error> {
        let log = self.logs.live(id)?;
        let start = retention.start(&log.state, log.stable(below), self.env.clock.expiry_ms());
        if start <= log.state.start || log.status != Status::Online {
            return Ok(());
        }
        drop(log);
        self.queue.move_start(id, start)
    }
}
