//! Fits another replica's batches into this log when one of the two is further compacted.
//!
//! A source that is less compacted may hold a value whose tombstone this log has dropped, or
//! aborted records that this log has forgotten. Those are taken out of what it sends.
//!
//! A source that is more compacted may have dropped a tombstone or a marker from the damaged range,
//! while this log still has the older records that the tombstone or marker ruled out. That source
//! becomes a *reference*: the values before the range that it has dropped are dropped here first.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use flushline_records::Offset;
use flushline_records::batch::{self, Header, Marker, Record, Records, StandIn};

use super::sources::{Answer, Piece, Replicas};
use super::{Interruption, Mend, MendError};
use crate::error::Error;
use crate::read::{ReadLimit, STORED_BYTES_MAX, SalvageReader, Salvaged};
use crate::rules::without_rule;

/// Two replicas can each need the other's damaged range to compare their logs. After this many
/// mends that got no further, this log's own records count where the source has lost its own.
const STALLS_MAX: u32 = 5;

const READ_BYTES: usize = 128 << 10;

pub(super) struct ReferenceReplica {
    pub(super) source: usize,
    /// How far its log was compacted. A later pass may drop more tombstones.
    clean_end: Offset,
    /// It is the reference for the offsets before this.
    below: Offset,
    /// The offsets that the replica was last asked about.
    asked: Range<Offset>,
    /// What the replica has of `asked`; `None` if it cannot say.
    held: Option<HeldOffsets>,
    pub(super) has_failed: bool,
}

impl ReferenceReplica {
    fn new(source: usize, clean_end: Offset, below: Offset) -> Self {
        Self { source, clean_end, below, asked: Range::default(), held: None, has_failed: false }
    }
}

/// The offsets of a reference's records, and the base offsets of its batches.
#[derive(Default)]
struct HeldOffsets {
    records: BTreeSet<Offset>,
    batches: BTreeSet<Offset>,
}

fn each_record(stored: &[u8], mut visit: impl FnMut(&Record<'_>)) -> Result<(), Error> {
    for record in Records::new(stored, STORED_BYTES_MAX)?.iter() {
        visit(&record?);
    }
    Ok(())
}

/// The batch without the records that fail `stays`; `None` if all stay.
fn filter_batch(
    stored: &[u8],
    stays: impl Fn(&Record<'_>) -> bool,
) -> Result<Option<Vec<u8>>, Error> {
    let (header, mut kept, mut count) = (Header::new(stored)?, Vec::new(), 0);
    each_record(stored, |record| {
        if stays(record) {
            kept.extend_from_slice(record.raw());
            count += 1;
        }
    })?;
    let codec = header.codec()?;
    Ok((count < header.record_count()).then(|| batch::with_records(stored, codec, &kept, count)))
}

/// Shows `visit` each key and offset in `batches`, but not those of markers and aborted batches.
fn each_key(
    batches: &[u8],
    aborted: &[Offset],
    mut visit: impl FnMut(&[u8], Offset),
) -> Result<(), Error> {
    for stored in batch::split(batches) {
        let header = Header::new(stored)?;
        if !header.is_control() && !aborted.contains(&header.base_offset()) {
            each_record(stored, |record| visit(record.key().unwrap_or_default(), record.offset()))?;
        }
    }
    Ok(())
}

impl<R: Replicas> Mend<'_, R> {
    pub(super) fn is_compacted(&self) -> Result<bool, MendError> {
        self.log(|log| self.replicas.is_compacted() || log.state.compacted.clean_end > Offset::ZERO)
    }

    /// Notes that the source lacks a part of its log that the comparison needs, and returns whether
    /// mends have stalled often enough to go on without that part.
    fn may_use_own_records(&mut self) -> Result<bool, MendError> {
        self.was_stalled = true;
        self.log(|log| log.damage.stalls >= STALLS_MAX)
    }

    /// The batches to store for `piece`, which lies in a hole that ends at `below`; `None` if the
    /// source cannot be used now.
    pub(super) async fn adapt(
        &mut self,
        source: usize,
        piece: Piece,
        below: Offset,
    ) -> Result<Option<Vec<Vec<u8>>>, Interruption> {
        let (end, clean_end) = self.log(|log| (log.state.end, log.state.compacted.clean_end))?;
        let is_within_ours = (piece.offsets.end..=clean_end).contains(&piece.clean_end);
        let is_more_compacted = piece.has_gaps && !is_within_ours;
        without_rule!(MoreCompactedSource => let is_more_compacted = false);
        if is_more_compacted {
            let reference = self.references.iter().find(|reference| reference.source == source);
            // The values that replaced the dropped ones have to be here first.
            if end < piece.clean_end || reference.is_some_and(|reference| reference.has_failed) {
                return Ok(None);
            } else if reference.is_none_or(|it| it.clean_end != piece.clean_end || it.below < below)
            {
                let below = self.log(|log| {
                    log.state.segment_from(piece.offsets.start).map_or(below, |it| it.next_offset)
                })?;
                return Err(Interruption::NeedsReference(ReferenceReplica::new(
                    source,
                    piece.clean_end,
                    below,
                )));
            }
        }

        let compacted_end = self.compacted_end().await?;
        let may_be_less_compacted = piece.offsets.start < compacted_end;
        without_rule!(LessCompactedSource => let may_be_less_compacted = false);
        if !may_be_less_compacted {
            return Ok(Some(batch::split(&piece.batches).map(<[u8]>::to_vec).collect()));
        }
        let Some(latest) = self.latest_offsets(source, &piece, compacted_end).await? else {
            return Ok(None);
        };
        let mut batches = Vec::new();
        for stored in batch::split(&piece.batches) {
            let header = Header::new(stored).map_err(Error::from)?;
            let is_aborted = piece.aborted.contains(&header.base_offset());
            let stays = |record: &Record<'_>| {
                let latest = record.key().and_then(|key| latest.get(key));
                let is_outdated = latest.is_some_and(|latest| *latest > record.offset());
                header.is_control()
                    || record.offset() >= compacted_end
                    || !(is_aborted || is_outdated)
            };
            let kept = filter_batch(stored, stays)?.unwrap_or_else(|| stored.to_vec());
            if header.next_offset() > compacted_end || !self.has_outlived_its_marker(&kept).await? {
                batches.push(kept);
            }
        }
        Ok(Some(batches))
    }

    /// Whether a transactional batch has no value left, and this log has dropped even its
    /// producer's last marker. A new follower would find that transaction open for good.
    async fn has_outlived_its_marker(&self, batch: &[u8]) -> Result<bool, MendError> {
        let (header, mut has_value) = (Header::new(batch).map_err(Error::from)?, false);
        if !header.is_transactional() || header.is_control() {
            return Ok(false);
        }
        each_record(batch, |record| has_value |= record.value().is_some())?;
        let txn_producer = self.log(|log| {
            log.state.transactions.txn_producers().get(&header.producer_id()).copied()
        })?;
        Ok(match txn_producer.and_then(|it| it.last_marker) {
            _ if has_value || txn_producer.is_some_and(|it| it.open.is_some()) => false,
            Some(last) => {
                let (at, budget) = (last.offset, ReadLimit::at_least_one_batch(0));
                let marker = self.mender.reader.batches(self.log, at..at + 1, budget).await;
                marker.is_ok_and(|bytes| Marker::read(&bytes).is_none())
            }
            None => true,
        })
    }

    /// The offset before which this log may lack records because of compaction: its own, or that
    /// of a leader from which it was copied.
    async fn compacted_end(&mut self) -> Result<Offset, MendError> {
        if let Some(end) = self.compacted_end {
            return Ok(end);
        } else if !self.is_compacted()? {
            return Ok(Offset::ZERO);
        }
        let (mut end, mut next) = self.log(|log| {
            let clean_end = log.state.compacted.clean_end;
            (clean_end, clean_end.max(log.state.start))
        })?;
        while let Some(segment) = self.log(|log| log.state.segment_from(next).cloned())? {
            let mut salvage_reader = SalvageReader::of(&self.mender.reader, self.log, &segment);
            if segment.id.base_offset > next {
                end = segment.id.base_offset;
            }
            while let Some(salvaged) = salvage_reader.next().await? {
                let bytes = match salvaged {
                    Salvaged::Good(_, bytes) => bytes,
                    Salvaged::Hole(damage) => {
                        next = damage.offsets.map_or(next, |offsets| offsets.end);
                        continue;
                    }
                };
                for header in batch::split(&bytes).flat_map(Header::new) {
                    let (base, after) = (header.base_offset(), header.next_offset());
                    if i64::from(header.record_count()) < after - base
                        && StandIn::of(header).is_none()
                    {
                        end = end.max(after);
                    } else if base > next {
                        end = end.max(base);
                    }
                    next = after;
                }
            }
            next = segment.next_offset;
            if segment.open {
                break;
            }
        }
        Ok(*self.compacted_end.insert(end))
    }

    /// For each key in `piece`, the offset of its latest record before `below` in the source's log.
    async fn latest_offsets(
        &mut self,
        source: usize,
        piece: &Piece,
        below: Offset,
    ) -> Result<Option<HashMap<Vec<u8>, Offset>>, MendError> {
        let mut latest = HashMap::new();
        each_key(&piece.batches, &piece.aborted, |key, offset| {
            latest.insert(key.to_vec(), offset.min(below + -1));
        })?;
        let mut note = |key: &[u8], offset: Offset| {
            if let Some(latest) = latest.get_mut(key).filter(|_| offset < below) {
                *latest = offset.max(*latest);
            }
        };
        let mut from = piece.offsets.end.max(piece.clean_end);
        while from < below {
            from = match self.ask(source, from..below).await? {
                Answer::Has(later) if later.clean_end == piece.clean_end => {
                    each_key(&later.batches, &later.aborted, &mut note)?;
                    later.offsets.end
                }
                Answer::GaveUp(end, _) => end,
                Answer::Lacks(end) if self.may_use_own_records()? => {
                    self.each_own_key(from..end.min(below), &mut note).await?;
                    end
                }
                _ => return Ok(None),
            };
        }
        Ok(Some(latest))
    }

    async fn each_own_key(
        &self,
        mut offsets: Range<Offset>,
        mut visit: impl FnMut(&[u8], Offset),
    ) -> Result<(), MendError> {
        while !offsets.is_empty() {
            let budget = ReadLimit::at_least_one_batch(READ_BYTES);
            offsets.start =
                match self.mender.reader.batches(self.log, offsets.clone(), budget).await {
                    Ok(bytes) => {
                        each_key(&bytes, &[], &mut visit)?;
                        let last = batch::split(&bytes).flat_map(Header::new).last();
                        last.map_or(offsets.end, Header::next_offset)
                    }
                    Err(Error::Damaged(damage)) => damage
                        .offsets
                        .as_ref()
                        .map_or(offsets.end, |it| it.end.max(offsets.start + 1)),
                    Err(error) => return Err(error.into()),
                };
        }
        Ok(())
    }

    pub(super) fn reject_reference(&mut self, source: usize) {
        for reference in self.references.iter_mut().filter(|reference| reference.source == source) {
            reference.has_failed = true;
        }
    }

    /// One of this log's own batches, without the values that a reference has dropped. A
    /// transactional batch is dropped whole if the reference has dropped it, since its marker may
    /// have gone too.
    pub(super) async fn drop_as_references_did<'b>(
        &mut self,
        stored: &'b [u8],
    ) -> Result<Option<Cow<'b, [u8]>>, Interruption> {
        let (header, mut kept) = (Header::new(stored).map_err(Error::from)?, Cow::from(stored));
        if self.references.is_empty() || header.is_control() {
            return Ok(Some(kept));
        }
        let from = header.base_offset().max(self.log(|log| log.state.start)?);
        for at in 0..self.references.len() {
            let reference = &self.references[at];
            if reference.has_failed || from >= reference.below.min(header.next_offset()) {
                continue;
            } else if !reference.asked.contains(&from) {
                (self.references[at].asked, self.references[at].held) =
                    self.ask_reference(at, from).await?;
            }
            let ReferenceReplica { asked, held: Some(held), .. } = &self.references[at] else {
                continue;
            };
            if header.is_transactional() && !held.batches.contains(&header.base_offset()) {
                return Ok(None);
            }
            let stays = |record: &Record<'_>| {
                let offset = record.offset();
                record.value().is_none()
                    || !asked.contains(&offset)
                    || held.records.contains(&offset)
            };
            kept = filter_batch(&kept, stays)?.map_or(kept, Cow::from);
        }
        Ok(Some(kept))
    }

    async fn ask_reference(
        &mut self,
        at: usize,
        from: Offset,
    ) -> Result<(Range<Offset>, Option<HeldOffsets>), Interruption> {
        let ReferenceReplica { source, clean_end, below, .. } = self.references[at];
        match self.ask(source, from..below).await? {
            Answer::Has(piece) if piece.clean_end == clean_end => {
                let mut held = HeldOffsets::default();
                for stored in batch::split(&piece.batches) {
                    held.batches.extend(Header::new(stored).map(Header::base_offset));
                    each_record(stored, |record| _ = held.records.insert(record.offset()))?;
                }
                Ok((piece.offsets, Some(held)))
            }
            Answer::GaveUp(end, _) => Ok((from..end, None)),
            Answer::Lacks(end) if self.may_use_own_records()? => Ok((from..end, None)),
            _ => Err(Interruption::BadReference(source)),
        }
    }
}
