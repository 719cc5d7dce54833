//! Writes the segment that replaces a damaged one, and reads it back.

use std::collections::BTreeMap;
use std::ops::Range;

use flushline_records::batch::{self, Header, Marker, StandIn};
use flushline_records::{LeaderEpoch, Offset};

use crate::disk::{Fault, Io};
use crate::env::Env;
use crate::error::Error;
use crate::log::stored::{self, Invalid};
use crate::log::{DamageKind, LeaderEpochs, SEGMENT_HEADER_LEN, Segment, SegmentKey};
use crate::segments::SegmentWriter;
use crate::space::Space;

const READ_BACK_BYTES: u64 = 256 << 10;
const BATCH_OFFSETS_MAX: i64 = i32::MAX as i64;

/// Offsets whose records a segment should have, and has not.
pub(super) struct Hole {
    pub(super) offsets: Range<Offset>,
    /// Only records that a repair has taken out may be given up.
    pub(super) kind: DamageKind,
    /// The transaction markers that must stay if the records are given up.
    pub(super) markers: BTreeMap<Offset, Marker>,
}

impl Hole {
    pub(super) fn new(offsets: Range<Offset>, kind: DamageKind) -> Self {
        Self { offsets, kind, markers: BTreeMap::new() }
    }

    pub(super) fn extend(&mut self, stand_in: &[u8], header: Header<'_>) {
        self.offsets.end = header.next_offset();
        self.markers.extend(Marker::read(stand_in).map(|marker| (header.base_offset(), marker)));
    }
}

/// Batches that cover `offsets`: the markers among them, and fillers that each lie in one epoch.
pub(crate) fn stand_ins(
    kind: StandIn,
    offsets: Range<Offset>,
    markers: &BTreeMap<Offset, Marker>,
    epochs: &LeaderEpochs,
) -> Vec<Vec<u8>> {
    let (mut batches, mut from) = (Vec::new(), offsets.start);
    while from < offsets.end {
        let epoch = epochs.at(from).unwrap_or_default();
        if let Some(&marker) = markers.get(&from) {
            batches.push(kind.marker(marker, from, epoch));
            from = from + 1;
            continue;
        }
        let next_marker = markers.range(from..offsets.end).next().map(|(at, _)| *at);
        let end = epochs.end_at(from, next_marker.unwrap_or(offsets.end));
        let end = end.min(from + BATCH_OFFSETS_MAX);
        batches.push(kind.filler(from..end, epoch));
        from = end;
    }
    batches
}

struct Target<'a> {
    io: &'a Io,
    space: &'a Space,
    key: SegmentKey,
    path: String,
    writer: SegmentWriter<'a>,
}

pub(super) struct Replacement<'a> {
    target: Option<Target<'a>>,
    next_offset: Offset,
    pub(super) given_up: Vec<Range<Offset>>,
}

fn failure(io: &Io, path: &str, cause: impl std::fmt::Display) -> Error {
    Error::Io(format!("cannot write {}: {cause}", io.disk.locate(path)).into())
}

impl<'a> Replacement<'a> {
    /// Accepts any batch and writes nothing, to find out whether a hole can be filled.
    pub(super) fn dry_run() -> Self {
        Self { target: None, next_offset: Offset::ZERO, given_up: Vec::new() }
    }

    pub(super) async fn create(
        env: &'a Env,
        space: &'a Space,
        key: SegmentKey,
        directory: String,
    ) -> Result<Self, Error> {
        let (io, path) = (&env.io, key.segment.path(&directory));
        let writer = SegmentWriter::create(env, key.log, &directory, key.segment).await;
        let writer = writer.map_err(|fault| failure(io, &path, fault))?;
        let target = Some(Target { io, space, key, path, writer });
        Ok(Self { target, next_offset: key.segment.base_offset, given_up: Vec::new() })
    }

    pub(super) async fn push(&mut self, batch: &[u8]) -> Result<(), Error> {
        let Some(Target { io, space, path, writer, .. }) = &mut self.target else { return Ok(()) };
        if space.is_full() {
            return Err(Error::DiskFull);
        }
        let header = Header::new(batch)?;
        self.next_offset = header.next_offset();
        writer.push(batch, header).await.map_err(|fault| failure(io, path, fault))
    }

    /// Adds the batches that lie between the last one added and `end`, where the old segment's own
    /// batches continue. Adds none, and returns false, if a batch with records reaches outside that
    /// range.
    pub(super) async fn push_within(
        &mut self,
        batches: &[Vec<u8>],
        end: Offset,
    ) -> Result<bool, Error> {
        let mut fitting = Vec::new();
        for batch in batches.iter().filter(|_| self.target.is_some()) {
            let header = Header::new(batch)?;
            if self.next_offset <= header.base_offset() && header.next_offset() <= end {
                fitting.push(batch);
            } else if header.record_count() > 0 {
                return Ok(false);
            }
        }
        for batch in fitting {
            self.push(batch).await?;
        }
        Ok(true)
    }

    /// The new segment, durable and checked. It ends where `old` does, in `epoch`.
    pub(super) async fn finish(
        mut self,
        old: &Segment,
        epoch: LeaderEpoch,
    ) -> Result<Option<Segment>, Error> {
        if self.next_offset < old.next_offset {
            // An empty batch takes readers to the end of the log.
            self.push(&batch::gap(old.next_offset + -1..old.next_offset, epoch)).await?;
        }
        let Some(Target { io, key, path, writer, .. }) = self.target else { return Ok(None) };
        let new = writer.finish(old.opened_ms, old.written_ms).await;
        let new = new.map_err(|fault| failure(io, &path, fault))?;
        if let Some(new) = &new {
            match is_whole(io, key, &path, new).await {
                Ok(true) => {}
                Ok(false) => return Err(failure(io, &path, "it does not read back as written")),
                Err(fault) => return Err(failure(io, &path, fault)),
            }
        }
        Ok(new)
    }
}

async fn is_whole(io: &Io, key: SegmentKey, path: &str, segment: &Segment) -> Result<bool, Fault> {
    let file = io.open_with_retries(path).await?;
    let (mut position, mut len) = (SEGMENT_HEADER_LEN, READ_BACK_BYTES);
    while position < segment.size {
        let bytes = io.read(&file, position..segment.size.min(position + len)).await?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match stored::check(key.seed(), position, rest) {
                Ok(header) => {
                    position += header.size() as u64;
                    rest = &rest[header.size()..];
                }
                Err(Invalid::Short(_)) if rest.len() < bytes.len() => break,
                Err(Invalid::Short(_)) if len < segment.batch_bytes_max.into() => {
                    len = segment.batch_bytes_max.into();
                    break;
                }
                Err(_) => return Ok(false),
            }
        }
        if bytes.is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}
