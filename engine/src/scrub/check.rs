//! Checks a log's stored bytes, one small read at a time, and notes each flaw in the log.
//!
//! It reads from the disk even what is cached, and leaves nothing in any cache.

use flushline_records::Offset;

use crate::disk::{BLOCK, Fault};
use crate::format::{self, Unreadable};
use crate::log::{Index, LogId, Place, SEGMENT_HEADER_LEN, SegmentId};
use crate::read::Walk;
use crate::store::Core;
use crate::{Budget, Damage, Error};

const STEP_BYTES: usize = 256 << 10;

pub(super) struct Check<'a> {
    core: &'a Core,
    log: LogId,
    /// The records before this have been checked.
    pub(super) offset: Offset,
    /// Where the log ended when the check began.
    end: Offset,
    walk: Option<(SegmentId, Walk<'a>)>,
}

impl<'a> Check<'a> {
    pub(super) fn new(core: &'a Core, log: LogId, offset: Offset) -> Result<Self, Error> {
        let end = core.state.borrow_mut().live(log)?.state.end;
        Ok(Self { core, log, offset, end, walk: None })
    }

    pub(super) fn until(self, end: Offset) -> Self {
        Self { end: end.min(self.end), ..self }
    }

    /// Returns how many bytes it has checked; `None` at the end of the log.
    pub(super) async fn step(&mut self) -> Result<Option<u64>, Error> {
        let found = {
            let mut state = self.core.state.borrow_mut();
            let log = &state.live(self.log)?.state;
            let next = log.segment_from(self.offset).filter(|_| self.offset < self.end);
            next.map(|segment| (segment.id, segment.size, segment.next_offset))
        };
        let Some((segment, size, next_offset)) = found else { return Ok(None) };
        let place = Place { log: self.log, segment };
        let mut walk = match self.walk.take() {
            Some((current, walk)) if current == segment => walk,
            _ => {
                let Some(walk) = Walk::to_offset(self.core, place, self.offset).await? else {
                    return Ok(Some(0));
                };
                self.check_header_and_index(place, &walk).await?;
                walk.for_scrubbing()
            }
        };
        let (before, len) = (walk.position, STEP_BYTES.min(self.core.config.write_bytes_max));
        match walk.take(walk.offset..Offset::MAX, Budget::at_least_one_batch(len)).await {
            Ok(Some(_)) | Err(Error::Damaged(_)) => {}
            Ok(None) => return Ok(Some(0)),
            Err(error) => return Err(error),
        }
        let bytes = walk.position - before;
        self.core.scrub.stats.borrow_mut().checked_bytes += bytes;
        self.offset = self.offset.max(walk.offset);
        if walk.position >= size {
            self.offset = self.offset.max(next_offset);
            self.check_last_block(place).await?;
        }
        self.walk = Some((segment, walk));
        Ok(Some(bytes))
    }

    fn note(&self, place: Place, path: &str, position: u64, cause: &str) {
        let damage = Damage::new(self.core.io.disk.locate(path), position, cause);
        self.core.note_flaw(place, damage, false);
    }

    fn unreadable(&self, path: &str, fault: &Fault) -> Error {
        Error::Io(format!("cannot read {}: {fault}", self.core.io.disk.locate(path)).into())
    }

    async fn check_header_and_index(&self, place: Place, walk: &Walk<'_>) -> Result<(), Error> {
        let (io, directory) = (&self.core.io, walk.directory());
        let Some((stable, pages)) = walk.segment(|it| (it.tail_start(), it.index.pages)) else {
            return Ok(());
        };
        if stable >= SEGMENT_HEADER_LEN {
            let path = place.segment.path(&directory);
            let header = io.head(&path, SEGMENT_HEADER_LEN).await;
            let header = header.map_err(|fault| self.unreadable(&path, &fault))?;
            let is_newer = matches!(format::SEGMENT.unwrap(&header), Err(Unreadable::Newer(_)));
            let is_wrong = !header.is_empty() && !is_newer && header != place.header();
            if is_wrong && walk.segment(|_| ()).is_some() {
                self.note(place, &path, 0, "its header is wrong, which costs no record");
            }
        }
        if pages > 0 {
            let path = place.segment.index_path(&directory);
            let file = io.head(&path, u64::from(pages) * BLOCK).await;
            let file = file.map_err(|fault| self.unreadable(&path, &fault))?;
            if let Err(position) = Index::decode_pages(place, &file, pages)
                && walk.segment(|segment| segment.index.pages) == Some(pages)
            {
                self.core.scrub.stats.borrow_mut().damaged_places += 1;
                let cause = format!("{} is not valid at byte {position}", io.disk.locate(&path));
                walk.rebuild_index(pages, &cause).await?;
            }
        }
        Ok(())
    }

    /// Readers get an open segment's last, partial block from memory. Its copy on the disk is what
    /// the next start would find.
    async fn check_last_block(&self, place: Place) -> Result<(), Error> {
        let at_rest = || {
            let state = self.core.state.borrow();
            let log = state.logs.get(&place.log).filter(|log| log.running.is_none())?;
            let segment = log.state.segment(place.segment).filter(|it| !it.is_dirty())?;
            let range = segment.tail_start()..segment.size;
            Some((
                place.segment.path(&log.state.directory()),
                segment.tail.copy(range.clone()),
                range,
            ))
        };
        let Some(before) = at_rest().filter(|(_, block, _)| !block.is_empty()) else {
            return Ok(());
        };
        let (io, (path, block, range)) = (&self.core.io, &before);
        let read = async { io.read_around(&io.open_patiently(path).await?, range.clone()).await };
        let is_same = match read.await {
            Ok(read) => read.bytes == block,
            Err(fault) if fault.is_missing() || fault.is_unreadable() => false,
            Err(fault) => return Err(self.unreadable(path, &fault)),
        };
        if !is_same && at_rest().as_ref() == Some(&before) {
            // No batch begins at the last byte, so this flaw hides no other.
            let cause = "its last block differs from the copy in memory, which costs no record";
            self.note(place, path, range.end - 1, cause);
        }
        Ok(())
    }
}
