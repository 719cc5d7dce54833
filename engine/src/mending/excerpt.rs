//! What a replica that is being mended asks of another, and how the other answers.
//!
//! Two logs that have one leader epoch at one offset hold the same records up to there. Nothing
//! else counts as proof: after an unclean election, a high watermark may be from another history.

use std::ops::Range;

use bytes::Bytes;
use flushline_records::batch::{self, Header};
use flushline_records::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

use super::Mender;
use crate::error::Error;
use crate::log::{LogId, LogState};
use crate::read::ReadLimit;
use crate::rules::without_rule;

const EXCERPT_BYTES: usize = 1 << 20;
const EPOCHS_MAX: usize = 64;

/// A range of a log, with what it takes to tell whether another log has the same records there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExcerptRequest {
    offsets: Range<Offset>,
    /// The asker's leader epochs from the start of the range on, each with its offsets.
    epochs: Vec<(Option<LeaderEpoch>, Range<Offset>)>,
}

impl ExcerptRequest {
    pub(super) fn new(log: &LogState, offsets: Range<Offset>) -> Self {
        let (mut epochs, mut from) = (Vec::new(), offsets.start);
        while from < log.end && epochs.len() < EPOCHS_MAX {
            let end = log.epochs.end_at(from, log.end);
            epochs.push((log.epochs.at(from), from..end));
            from = end;
        }
        Self { offsets, epochs }
    }

    /// The offset up to which `log` is known to have the asker's records.
    fn same_until(&self, log: &LogState) -> Offset {
        without_rule!(SameHistory => return log.end);
        let shared_end = |(epoch, offsets): &(Option<LeaderEpoch>, Range<Offset>)| {
            let own_end = epoch.and_then(|epoch| log.epochs.end_of(epoch, log.end));
            let end = own_end.map_or(log.end, |(_, end)| end).min(log.end).min(offsets.end);
            (end > offsets.start && log.epochs.at(end + -1) == *epoch).then_some(end)
        };
        self.epochs.iter().filter_map(shared_end).max().unwrap_or_default()
    }
}

/// One replica's answer for the first part of a [`ExcerptRequest`] range. Serde leaves its batches out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Excerpt {
    /// The answer is about the offsets before this.
    pub(super) through: Offset,
    /// Whether the replica has them intact.
    pub(super) is_held: bool,
    /// How far its log has been compacted.
    pub(super) clean_end: Offset,
    /// The base offsets of the batches that belong to aborted transactions.
    pub(super) aborted: Vec<Offset>,
    #[serde(skip)]
    pub(super) batches: Bytes,
}

impl Excerpt {
    pub(crate) fn lacking(through: Offset) -> Self {
        let (clean_end, aborted, batches) = Default::default();
        Self { through, is_held: false, clean_end, aborted, batches }
    }

    /// The answer of a replica that has no log.
    pub fn nothing() -> Self {
        Self::lacking(Offset::MAX)
    }

    pub fn batches(&self) -> &Bytes {
        &self.batches
    }

    #[must_use]
    pub fn with_batches(self, batches: Bytes) -> Self {
        Self { batches, ..self }
    }
}

impl Mender {
    pub(crate) async fn excerpt(
        &self,
        id: LogId,
        wanted: &ExcerptRequest,
    ) -> Result<Excerpt, Error> {
        let from = wanted.offsets.start;
        let view = |log: &LogState| {
            let same_until = wanted.same_until(log);
            (log.start, same_until.min(wanted.offsets.end), log.compacted.clean_end)
        };
        let (start, end, clean_end) = view(&self.logs.live(id)?.state);
        if from >= end {
            return Ok(Excerpt::nothing());
        } else if from < start {
            return Ok(Excerpt::lacking(start));
        }
        let budget =
            ReadLimit::at_least_one_batch(EXCERPT_BYTES.min(self.env.config.write_bytes_max));
        let bytes = match self.reader.batches(id, from..Offset::MAX, budget).await {
            Err(Error::Damaged(damage)) => {
                return Ok(Excerpt::lacking(damage.offsets.as_ref().map_or(end, |it| it.end)));
            }
            read => read?,
        };
        let log = &self.logs.live(id)?.state;
        let (start_now, end_now, clean_end_now) = view(log);
        if from < start_now || end_now < end || clean_end_now != clean_end {
            return Err(Error::Io("the log was cut or compacted during the read".into()));
        }
        let (mut len, mut through, mut aborted) = (0, end, Vec::new());
        for header in batch::split(&bytes).flat_map(Header::new) {
            through = header.next_offset().min(end);
            if header.base_offset() >= end {
                break;
            } else if !header.is_control() && log.transactions.aborted_from(header).is_some() {
                aborted.push(header.base_offset());
            }
            len += header.size();
        }
        Ok(Excerpt { through, is_held: true, clean_end, aborted, batches: bytes.slice(..len) })
    }
}
