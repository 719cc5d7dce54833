//! Gets a segment's bytes for a scanner: from the cache, from shared files, or from the segment's
//! own file. It also reads ahead in that, for a consumer that goes through the log in order.

use std::ops::Range;
use std::pin::pin;

use bytes::Bytes;
use futures::{FutureExt, StreamExt};

use super::SegmentScanner;
use crate::disk::{Fault, File, align_down};
use crate::error::Error;
use crate::format::{self, Unreadable};
use crate::log::{Place, SEGMENT_HEADER_LEN};
use crate::rules::without_rule;
use crate::segments::{Flaw, Gather, Piece, STEPS_AT_ONCE};

/// A sequential reader has this many windows read ahead, or this many reads of its own size if that
/// is more, so that its next read does not wait for the disk.
const WINDOWS_AHEAD: u64 = 3;
const READS_AHEAD: u64 = 2;
const WINDOW_BYTES: Range<u64> = 128 << 10..1 << 20;

const GATHER_STEP_BYTES: u64 = 2 << 20;
/// A damaged length must not become a buffer larger than what is really there.
const CAPACITY_MAX: u64 = 16 << 20;

/// Some bytes of the segment.
pub(super) struct LoadedBytes {
    pub(super) bytes: Vec<u8>,
    /// Whether the bytes have been in memory ever since they were appended, and so need no check.
    pub(super) is_trusted: bool,
    /// The positions of the blocks that the disk cannot read. They hold filler.
    pub(super) unreadable: Vec<u64>,
}

impl SegmentScanner<'_> {
    /// Up to `len` bytes from `start`; fewer at the end of the segment, or where a file is missing
    /// or ends early.
    pub(super) async fn load(&self, start: u64, len: usize) -> Result<Option<LoadedBytes>, Error> {
        loop {
            let Some((size, range, places)) = self.segment(|segment| {
                let range = start..segment.size.min(start + len as u64).max(start);
                (segment.size, range.clone(), segment.extents.places(range))
            }) else {
                return Ok(None);
            };
            let bytes = Vec::with_capacity((range.end - start).min(CAPACITY_MAX) as usize);
            let mut loaded = LoadedBytes { bytes, is_trusted: true, unreadable: Vec::new() };
            let outcome = self.load_places(&places, &mut loaded).await;
            if self.segment(|segment| segment.size < size).unwrap_or(true) {
                return Ok(None);
            } else if !loaded.is_trusted && self.has_vacated_file(&places) {
                continue;
            }
            return match outcome {
                Ok(()) => Ok(Some(loaded)),
                Err(LoadError::Disk(fault)) => {
                    Err(Error::Io(format!("cannot read {}: {fault}", self.file_name()).into()))
                }
                Err(LoadError::Newer(version)) => Err(Error::Io(
                    format::SEGMENT.newer(self.file_name(), version).to_string().into(),
                )),
            };
        }
    }

    /// Whether one of the files may have been removed or recycled during the read.
    fn has_vacated_file(&self, places: &[Place]) -> bool {
        without_rule!(ReadAgainAfterMove => return false);
        let usage = self.reader.logs.usage();
        places.iter().flat_map(|place| place.address).any(|it| usage.live_bytes(it.file) == 0)
    }

    async fn load_places(&self, places: &[Place], out: &mut LoadedBytes) -> Result<(), LoadError> {
        let (segments, start) =
            (&*self.reader.segments, places.first().map_or(0, |it| it.range.start));
        // The places from the first uncached one on. Their cached bytes are held, since the cache
        // may drop them during a read.
        let (mut rest, mut pieces) = (Vec::new(), Vec::new());
        for place @ Place { range, address } in places {
            let target = (range.start - start) as usize..(range.end - start) as usize;
            let in_cache = address.filter(|_| !self.is_uncached);
            let in_cache = in_cache.and_then(|it| segments.cache().in_round(it, target.len()));
            pieces.extend(
                address.filter(|_| in_cache.is_none()).map(|address| Piece { address, target }),
            );
            match in_cache {
                Some(bytes) if rest.is_empty() => out.bytes.extend_from_slice(&bytes),
                in_cache => rest.push((place, in_cache)),
            }
        }
        out.is_trusted = rest.is_empty();
        if pieces.is_empty() {
            return self.load_all_but_pieces(rest, out).await;
        }

        let step_bytes = || self.paced_step_bytes().unwrap_or(GATHER_STEP_BYTES);
        let mut gather = Gather::new(segments, pieces);
        let (step, loaded) =
            futures::join!(gather.read_jointly(step_bytes()), self.load_all_but_pieces(rest, out));
        loaded?;
        gather.deliver(&step, &mut out.bytes)?;
        drop(step);
        while !gather.is_done() {
            let step = gather.read_jointly(step_bytes()).await;
            gather.deliver(&step, &mut out.bytes)?;
        }
        for flaw in gather.flaws {
            match flaw {
                Flaw::Unreadable(at) => out.unreadable.push(start + at as u64),
                Flaw::Missing(at) => out.bytes.truncate(at),
            }
        }
        Ok(())
    }

    /// Adds the places that come with their cached bytes or are in the segment's own file, and
    /// room for the others.
    async fn load_all_but_pieces(
        &self,
        places: Vec<(&Place, Option<Bytes>)>,
        out: &mut LoadedBytes,
    ) -> Result<(), LoadError> {
        for (Place { range, address }, cached) in places {
            let end = out.bytes.len() + (range.end - range.start) as usize;
            if address.is_some() {
                out.bytes.extend_from_slice(&cached.unwrap_or_default());
                out.bytes.resize(end, 0);
                continue;
            }
            let file_end = self.segment(|it| it.extents.place_end(range.start).unwrap_or(it.size));
            match self.load_from_file(range.clone(), file_end.unwrap_or(0), &mut out.bytes).await {
                Ok(unreadable) => out.unreadable.extend(unreadable),
                Err(LoadError::Disk(fault)) if fault.is_missing() || fault.is_unreadable() => {}
                Err(error) => return Err(error),
            }
            if out.bytes.len() < end {
                break;
            }
        }
        Ok(())
    }

    fn paced_step_bytes(&self) -> Option<u64> {
        self.reader.segments.pacer().step_bytes(&self.reader.env)
    }

    /// Adds `range` to `out`, from the cache or the file, and returns the positions of the
    /// unreadable blocks. The file has valid bytes up to `file_end`.
    async fn load_from_file(
        &self,
        range: Range<u64>,
        file_end: u64,
        out: &mut Vec<u8>,
    ) -> Result<Vec<u64>, LoadError> {
        let mut position = range.start;
        let is_header_unread = position == SEGMENT_HEADER_LEN
            && self.reader.segments.cache().window(self.key, position).is_none();
        let step_bytes = self.paced_step_bytes();
        if self.is_sequential && step_bytes.is_none() {
            self.read_ahead(range.clone(), file_end).await?;
        }
        if is_header_unread {
            let header =
                self.reader.env.io.read_around(&self.open().await?, 0..SEGMENT_HEADER_LEN).await?;
            // A damaged segment header costs nothing: each batch's checksum covers the segment's
            // id.
            if let Err(Unreadable::Newer(version)) = format::SEGMENT.unwrap(&header.bytes) {
                return Err(LoadError::Newer(version));
            }
        }
        while position < range.end && !self.is_uncached {
            let cached = self.reader.segments.cache().window(self.key, position);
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
        Ok(self.read_in_steps(position..range.end, step_bytes, out).await?)
    }

    /// As [`Self::load_from_file`], without the cache.
    async fn read_in_steps(
        &self,
        range: Range<u64>,
        step_bytes: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Vec<u64>, Fault> {
        let (file, step) = (self.open().await?, step_bytes.unwrap_or(range.end));
        let read = async |at: u64| {
            let part = at.max(range.start)..range.end.min(at + step);
            let _turn = self.reader.segments.pacer().turn(&self.reader.env, step_bytes).await;
            (part.end - part.start, self.reader.env.io.read_around(&file, part).await)
        };
        let starts = (align_down(range.start)..range.end).step_by(step as usize);
        let mut reads = pin!(futures::stream::iter(starts).map(&read).buffered(STEPS_AT_ONCE));
        let mut unreadable = Vec::new();
        while let Some((len, read)) = reads.next().await {
            let read = read?;
            out.extend_from_slice(&read.bytes);
            unreadable.extend(read.unreadable);
            if (read.bytes.len() as u64) < len {
                break;
            }
        }
        Ok(unreadable)
    }

    /// Starts reads of `range`, and of the ranges that are likely to follow it.
    async fn read_ahead(&self, range: Range<u64>, file_end: u64) -> Result<(), Fault> {
        let len = range.end - range.start;
        let step = len.next_power_of_two().clamp(WINDOW_BYTES.start, WINDOW_BYTES.end);
        let horizon = file_end.min(range.end + (WINDOWS_AHEAD * step).max(READS_AHEAD * len));
        let mut position = range.start;
        while position < horizon {
            if let Some((covered, _)) = self.reader.segments.cache().window(self.key, position) {
                position = covered.end;
                continue;
            }
            let file = self.open().await?;
            let window = position..file_end.min(align_down(position) + step);
            let read = || {
                self.reader
                    .env
                    .io
                    .read(&file, window.clone())
                    .map(Result::ok)
                    .boxed_local()
                    .shared()
            };
            let len = (window.end - window.start) as usize;
            if !self.reader.segments.cache().read_ahead(
                (self.key, position),
                len,
                self.reader.env.clock.now(),
                read,
            ) {
                break;
            }
            position = window.end;
        }
        Ok(())
    }

    pub(crate) async fn bytes_at(&self, position: u64, len: usize) -> Result<Vec<u8>, Error> {
        Ok(self.load(position, len).await?.map(|loaded| loaded.bytes).unwrap_or_default())
    }

    pub(crate) fn directory(&self) -> String {
        self.reader.logs.get(self.key.log).map(|log| log.state.directory()).unwrap_or_default()
    }

    pub(super) fn file_name(&self) -> String {
        self.reader.env.io.disk.locate(&self.key.segment.path(&self.directory()))
    }

    async fn open(&self) -> Result<File, Fault> {
        let cached = self.reader.segments.get_open(self.key).filter(|_| !self.is_uncached);
        if let Some(file) = cached {
            return Ok(file);
        }
        let file =
            self.reader.env.io.open_with_retries(&self.key.segment.path(&self.directory())).await?;
        // If the segment has been deleted, the garbage collector may already have closed its files,
        // and would never close this one.
        if !self.is_uncached && self.has_segment() {
            self.reader.segments.keep_open(self.key, file.clone());
        }
        Ok(file)
    }
}

enum LoadError {
    Disk(Fault),
    Newer(u32),
}

impl From<Fault> for LoadError {
    fn from(fault: Fault) -> Self {
        Self::Disk(fault)
    }
}
