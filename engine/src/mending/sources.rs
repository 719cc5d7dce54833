//! Asks the other replicas for a range, and checks what they send.

use std::ops::Range;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::{self, Header, Marker, StandIn};

use super::excerpt::{Excerpt, ExcerptRequest};
use super::{Mend, MendError};

/// All other replicas of one partition, numbered from 0.
pub trait Replicas {
    fn count(&self) -> usize;

    /// Whether the topic is compacted, so that a replica may have dropped records for good reason.
    fn is_compacted(&self) -> bool;

    /// What `Store::excerpt` gives on that replica; `None` if it does not answer.
    fn ask(&self, replica: usize, wanted: ExcerptRequest) -> impl Future<Output = Option<Excerpt>>;
}

/// What a replica says of the first offsets of a range.
pub(super) enum Answer {
    Has(Piece),
    /// It lacks the records up to this offset.
    Lacks(Offset),
    /// It has given them up, up to this offset, and may have put a marker in their place.
    GaveUp(Offset, Option<Marker>),
    Unresponsive,
}

/// All that a replica has in `offsets`.
pub(super) struct Piece {
    pub(super) offsets: Range<Offset>,
    pub(super) batches: Bytes,
    /// Compaction has dropped some of the records there.
    pub(super) has_gaps: bool,
    pub(super) clean_end: Offset,
    pub(super) aborted: Vec<Offset>,
}

impl<R: Replicas> Mend<'_, R> {
    pub(super) async fn ask(
        &mut self,
        source: usize,
        offsets: Range<Offset>,
    ) -> Result<Answer, MendError> {
        if self.unresponsive.contains(&source) {
            return Ok(Answer::Unresponsive);
        }
        let wanted = self.log(|log| ExcerptRequest::new(&log.state, offsets.clone()))?;
        let (excerpt, is_compacted) =
            (self.replicas.ask(source, wanted).await, self.is_compacted()?);
        let answer = excerpt.and_then(|excerpt| validate(excerpt, offsets, is_compacted));
        if answer.is_none() {
            self.unresponsive.push(source);
        }
        Ok(answer.unwrap_or(Answer::Unresponsive))
    }
}

/// `None` if the excerpt is garbled. Any other answer covers at least one offset.
fn validate(excerpt: Excerpt, wanted: Range<Offset>, is_compacted: bool) -> Option<Answer> {
    let Excerpt { through, is_held, clean_end, aborted, batches } = excerpt;
    let (from, mut through) = (wanted.start, through.min(wanted.end));
    if !is_held {
        return Some(Answer::Lacks(through.max(from + 1)));
    }
    let may_have_gaps = is_compacted || clean_end > Offset::ZERO;
    let (mut len, mut next, mut has_gaps) = (0, from, false);
    while len < batches.len() {
        let stored = &batches[len..];
        batch::verify_crc(stored).ok()?;
        let header = Header::new(stored).ok()?;
        let (base, end) = (header.base_offset(), header.next_offset());
        if end <= next || (len > 0 && base < next) {
            return None;
        }
        match StandIn::of(header) {
            Some(StandIn::Hole) if base <= from => return Some(Answer::Lacks(end)),
            Some(_) if base <= from => return Some(Answer::GaveUp(end, Marker::read(stored))),
            None if base <= next || may_have_gaps => {}
            _ => {
                through = through.min(base);
                break;
            }
        }
        has_gaps |= base > next || i64::from(header.record_count()) < end - base;
        (len, next) = (len + header.size(), end);
    }
    if through <= from {
        return None;
    } else if !may_have_gaps && len == 0 {
        return Some(Answer::Lacks(through));
    } else if !may_have_gaps {
        (through, has_gaps) = (through.min(next), false);
    }
    let (batches, has_gaps) = (batches.slice(..len), has_gaps || next < through);
    Some(Answer::Has(Piece { offsets: from..through, batches, has_gaps, clean_end, aborted }))
}
