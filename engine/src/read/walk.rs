//! Walks one segment's batches from a known boundary, checking each.
//!
//! The segment can be cut or deleted during any wait for the disk. A walk then gives `None`
//! instead of bytes or a false report of damage.

use std::ops::Range;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::{HEADER_LEN, Header, StandIn};
use futures::FutureExt;

use super::Budget;
use super::cursors::Cursor;
use crate::Error;
use crate::disk::{Fault, File, align_down};
use crate::format::{self, Unreadable};
use crate::log::stored::{self, Invalid};
use crate::log::{Place, SEGMENT_HEADER_LEN, Segment};
use crate::store::Core;

/// A reader that goes on where it stopped has this many windows read ahead, or this many reads of
/// its size if that is more: its next read must not have to wait for any of its bytes.
const WINDOWS_AHEAD: u64 = 3;
const READS_AHEAD: u64 = 2;
const WINDOW_BYTES: Range<u64> = 128 << 10..1 << 20;

pub(crate) struct Walk<'a> {
    pub(super) core: &'a Core,
    pub(super) place: Place,
    /// A batch begins here, and none before it has `offset` or a later one.
    pub(crate) position: u64,
    pub(crate) offset: Offset,
    /// Whether the reader is known to be going through the log in order.
    pub(super) sequential: bool,
    /// Whether a hole that a repair has left counts as damage.
    pub(super) stops_at_holes: bool,
    /// Whether it reads from the disk even what is cached, and keeps nothing for other readers.
    pub(super) is_uncached: bool,
}

pub(crate) struct Found {
    pub(crate) position: u64,
    /// The next offset of the batch before these.
    pub(super) previous_end: Offset,
    pub(crate) bytes: Bytes,
}

/// Some bytes of the segment.
pub(super) struct Loaded {
    pub(super) bytes: Vec<u8>,
    /// Whether they all come from memory that the disk has had no part in.
    trusted: bool,
    /// The positions of the blocks that the disk cannot read. They hold filler.
    unreadable: Vec<u64>,
}

impl Walk<'_> {
    pub(crate) fn segment<T>(&self, look: impl FnOnce(&mut Segment) -> T) -> Option<T> {
        self.core.state.borrow_mut().segment_mut(self.place).map(look)
    }

    /// The batches in `offsets`, as many as the budget admits, in wire form. The walk moves past
    /// them, or past the damage that it fails with.
    pub(crate) async fn take(
        &mut self,
        offsets: Range<Offset>,
        budget: Budget,
    ) -> Result<Option<Found>, Error> {
        let seed = self.place.seed();
        let slack = if self.offset == offsets.start {
            0
        } else {
            self.core.config.index_interval_bytes as usize
        };
        let mut wanted = (budget.bytes + slack).max(HEADER_LEN);
        loop {
            let Some((size, batch_max)) =
                self.segment(|segment| (segment.size, segment.batch_bytes_max as usize))
            else {
                return Ok(None);
            };
            if self.position >= size
                && self.segment(|segment| segment.next_offset <= offsets.start) == Some(true)
            {
                return Ok(None);
            }
            let Some(Loaded { mut bytes, trusted, unreadable }) =
                self.load(self.position, wanted).await?
            else {
                return Ok(None);
            };
            let (base, mut first, mut at, mut previous_end) = (self.position, 0, 0, self.offset);
            let stop = loop {
                let rest = &bytes[at..];
                let checked = if trusted {
                    stored::peek(rest)
                } else {
                    stored::check(seed, self.position, rest)
                };
                let (len, next_offset) = match checked {
                    Ok(header) if self.is_hole(header, &offsets) => {
                        if at > first {
                            break None;
                        }
                        return Err(Error::Damaged(self.pass_hole(header)));
                    }
                    Ok(header) => (header.size(), header.next_offset()),
                    Err(invalid) => break Some(invalid),
                };
                if next_offset <= offsets.start {
                    (first, previous_end) = (at + len, next_offset);
                } else if next_offset > offsets.end || !budget.admits(at - first, len) {
                    break None;
                } else {
                    stored::toggle(seed, self.position, &mut bytes[at..]);
                }
                at += len;
                (self.position, self.offset) = (self.position + len as u64, next_offset);
            };
            let incomplete = |len: usize| {
                len <= batch_max && self.position + len as u64 <= size && (at > 0 || len > wanted)
            };
            match stop {
                Some(_) if at > first => {}
                Some(_) if at > 0 && self.position >= size => continue,
                Some(Invalid::Short(len)) if incomplete(len) => {
                    let skipping = self.offset < offsets.start;
                    if skipping || budget.admits(0, len) {
                        wanted = len.max(budget.bytes) + if skipping { slack } else { 0 };
                        continue;
                    }
                }
                Some(invalid) => {
                    let first_lost = self.offset;
                    let reach = self.position
                        + Header::new(&bytes[at..]).map_or(HEADER_LEN, Header::size) as u64;
                    let touched = align_down(self.position)..reach;
                    let cause = match unreadable.iter().find(|block| touched.contains(block)) {
                        Some(block) => format!("the disk cannot read the block at byte {block}"),
                        None if bytes.is_empty() => {
                            "the file is missing, cannot be opened, or ends early".into()
                        }
                        None => invalid.to_string(),
                    };
                    let Some(damage) = self.pass_damage(cause).await? else { return Ok(None) };
                    if first_lost < offsets.start
                        && self.offset <= offsets.start
                        && self.position < size
                    {
                        continue;
                    }
                    return Err(Error::Damaged(damage));
                }
                None => {}
            }
            self.leave_cursor(base);
            return Ok(Some(Found {
                position: base + first as u64,
                previous_end,
                bytes: Bytes::from(bytes).slice(first..at),
            }));
        }
    }

    fn is_hole(&self, batch: Header<'_>, offsets: &Range<Offset>) -> bool {
        self.stops_at_holes
            && StandIn::of(batch) == Some(StandIn::Hole)
            && offsets.start < batch.next_offset()
            && batch.base_offset() < offsets.end
    }

    fn leave_cursor(&self, started_at: u64) {
        if self.is_uncached {
            return;
        }
        if let Some(log) = self.core.state.borrow_mut().logs.get_mut(&self.place.log) {
            log.cursors.remember(Cursor {
                segment: self.place.segment,
                offset: self.offset,
                position: self.position,
            });
        }
        self.core.cache.borrow_mut().pass(self.place, started_at..self.position);
    }

    /// Up to `len` bytes from `start`; fewer at the end of the segment or of its file.
    pub(super) async fn load(&self, start: u64, len: usize) -> Result<Option<Loaded>, Error> {
        let Some((size, stable, end, in_memory)) = self.segment(|segment| {
            let end = segment.size.min(start + len as u64).max(start);
            (segment.size, segment.tail_start(), end, segment.tail.copy(start..end))
        }) else {
            return Ok(None);
        };
        if start >= stable {
            return Ok(Some(Loaded {
                bytes: in_memory,
                trusted: self.segment(|segment| start >= segment.recovered) == Some(true),
                unreadable: Vec::new(),
            }));
        }
        let mut bytes = Vec::with_capacity((end - start) as usize);
        let outcome = self.load_stable(start..end.min(stable), stable, &mut bytes).await;
        if self.segment(|segment| segment.size < size).unwrap_or(true) {
            return Ok(None);
        }
        match outcome {
            Err(Failure::Disk(fault)) if fault.is_missing() || fault.is_unreadable() => {
                Ok(Some(Loaded { bytes, trusted: false, unreadable: Vec::new() }))
            }
            Err(Failure::Disk(fault)) => {
                Err(Error::Io(format!("cannot read {}: {fault}", self.file_name()).into()))
            }
            Err(Failure::Newer(version)) => {
                Err(Error::Io(format::SEGMENT.newer(self.file_name(), version).to_string().into()))
            }
            Ok(unreadable) => {
                if start + bytes.len() as u64 == stable {
                    bytes.extend_from_slice(&in_memory);
                }
                Ok(Some(Loaded { bytes, trusted: false, unreadable }))
            }
        }
    }

    /// Returns the positions of the unreadable blocks.
    async fn load_stable(
        &self,
        range: Range<u64>,
        stable: u64,
        out: &mut Vec<u8>,
    ) -> Result<Vec<u64>, Failure> {
        let mut position = range.start;
        if position == SEGMENT_HEADER_LEN
            && self.core.cache.borrow().window(self.place, position).is_none()
        {
            let header =
                self.core.io.read_around(&self.open().await?, 0..SEGMENT_HEADER_LEN).await?;
            // A header that is merely damaged costs nothing: each batch proves its own place.
            if let Err(Unreadable::Newer(version)) = format::SEGMENT.unwrap(&header.bytes) {
                return Err(Failure::Newer(version));
            }
        }
        if self.sequential {
            self.read_ahead(range.clone(), stable).await?;
        }
        while position < range.end && !self.is_uncached {
            let cached = self.core.cache.borrow().window(self.place, position);
            let Some((covered, window)) = cached else { break };
            let Some(bytes) =
                window.await.filter(|bytes| bytes.len() as u64 == covered.end - covered.start)
            else {
                break;
            };
            let end = covered.end.min(range.end);
            out.extend_from_slice(
                &bytes[(position - covered.start) as usize..(end - covered.start) as usize],
            );
            position = end;
        }
        if position >= range.end {
            return Ok(Vec::new());
        }
        let read = self.core.io.read_around(&self.open().await?, position..range.end).await?;
        out.extend_from_slice(&read.bytes);
        Ok(read.unreadable)
    }

    /// Has windows on their way for `range` and for the reads that are likely to follow it.
    async fn read_ahead(&self, range: Range<u64>, stable: u64) -> Result<(), Fault> {
        let len = range.end - range.start;
        let step = len.next_power_of_two().clamp(WINDOW_BYTES.start, WINDOW_BYTES.end);
        let horizon = stable.min(range.end + (WINDOWS_AHEAD * step).max(READS_AHEAD * len));
        let mut position = range.start;
        while position < horizon {
            if let Some((covered, _)) = self.core.cache.borrow().window(self.place, position) {
                position = covered.end;
                continue;
            }
            let file = self.open().await?;
            let window = position..stable.min(align_down(position) + step);
            let read =
                || self.core.io.read(&file, window.clone()).map(Result::ok).boxed_local().shared();
            let len = (window.end - window.start) as usize;
            if !self.core.cache.borrow_mut().read_ahead(
                (self.place, position),
                len,
                self.core.clock.now(),
                read,
            ) {
                break;
            }
            position = window.end;
        }
        Ok(())
    }

    pub(crate) fn directory(&self) -> String {
        self.core
            .state
            .borrow()
            .logs
            .get(&self.place.log)
            .map(|log| log.state.directory())
            .unwrap_or_default()
    }

    pub(super) fn file_name(&self) -> String {
        self.core.io.disk.locate(&self.place.segment.path(&self.directory()))
    }

    async fn open(&self) -> Result<File, Fault> {
        let cached =
            self.core.open_files.borrow_mut().get(self.place).filter(|_| !self.is_uncached);
        if let Some(file) = cached {
            return Ok(file);
        }
        let file = self.core.io.open_patiently(&self.place.segment.path(&self.directory())).await?;
        // The sweep that closes a deleted segment's file may be over.
        if !self.is_uncached && self.segment(|_| ()).is_some() {
            self.core.open_files.borrow_mut().insert(self.place, file.clone());
        }
        Ok(file)
    }
}

enum Failure {
    Disk(Fault),
    Newer(u32),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Disk(fault)
    }
}
