//! Checks a log's stored bytes, one small read at a time, and lists all damage in the log.
//!
//! It reads from the disk even what is cached, and leaves nothing in any cache.

use flushline_records::Offset;

use super::Scrubber;
use crate::disk::{BLOCK, Fault};
use crate::error::{Damage, Error};
use crate::format::{self, Unreadable};
use crate::log::{DamageKind, Index, LogId, SEGMENT_HEADER_LEN, SegmentId, SegmentKey};
use crate::read::{ReadLimit, SegmentScanner};

const STEP_BYTES: usize = 256 << 10;

pub(super) struct LogChecker<'a> {
    scrubber: &'a Scrubber,
    log: LogId,
    /// The records before this have been checked.
    pub(super) offset: Offset,
    /// Where the log ended when the check began.
    end: Offset,
    scanner: Option<(SegmentId, SegmentScanner<'a>)>,
}

impl<'a> LogChecker<'a> {
    pub(super) fn new(scrubber: &'a Scrubber, log: LogId, offset: Offset) -> Result<Self, Error> {
        let end = scrubber.logs.live(log)?.state.end;
        Ok(Self { scrubber, log, offset, end, scanner: None })
    }

    pub(super) fn until(self, end: Offset) -> Self {
        Self { end: end.min(self.end), ..self }
    }

    pub(super) async fn run_to_end(mut self) -> Result<(), Error> {
        while self.step().await?.is_some() {
            self.scrubber.env.pause().await;
        }
        Ok(())
    }

    /// Returns how many bytes it has checked; `None` at the end of the log.
    pub(super) async fn step(&mut self) -> Result<Option<u64>, Error> {
        let found = {
            let log = &self.scrubber.logs.live(self.log)?.state;
            let next = log.segment_from(self.offset).filter(|_| self.offset < self.end);
            next.map(|segment| (segment.id, segment.size, segment.next_offset))
        };
        let Some((segment, size, next_offset)) = found else { return Ok(None) };
        let key = SegmentKey { log: self.log, segment };
        let mut scanner = match self.scanner.take() {
            Some((current, scanner)) if current == segment => scanner,
            _ => {
                let Some(scanner) =
                    SegmentScanner::to_offset(&self.scrubber.reader, key, self.offset).await?
                else {
                    return Ok(Some(0));
                };
                let scanner = scanner.for_scrubbing();
                self.check_header_and_index(key, &scanner).await?;
                scanner
            }
        };
        let (before, len) =
            (scanner.position, STEP_BYTES.min(self.scrubber.env.config.write_bytes_max));
        match scanner
            .next_batches(scanner.offset..Offset::MAX, ReadLimit::at_least_one_batch(len))
            .await
        {
            Ok(Some(_)) | Err(Error::Damaged(_)) => {}
            Ok(None) => return Ok(Some(0)),
            Err(error) => return Err(error),
        }
        let bytes = scanner.position - before;
        self.scrubber.checked_bytes.update(|total| total + bytes);
        self.offset = self.offset.max(scanner.offset);
        if scanner.position >= size {
            self.offset = self.offset.max(next_offset);
        }
        self.scanner = Some((segment, scanner));
        Ok(Some(bytes))
    }

    fn unreadable(&self, path: &str, fault: &Fault) -> Error {
        Error::Io(format!("cannot read {}: {fault}", self.scrubber.env.io.disk.locate(path)).into())
    }

    async fn check_header_and_index(
        &self,
        key: SegmentKey,
        scanner: &SegmentScanner<'_>,
    ) -> Result<(), Error> {
        let (io, directory) = (&self.scrubber.env.io, scanner.directory());
        let header = scanner.bytes_at(0, SEGMENT_HEADER_LEN as usize).await?;
        let Some(pages) = scanner.segment(|segment| segment.index.pages) else { return Ok(()) };
        let is_newer = matches!(format::SEGMENT.unwrap(&header), Err(Unreadable::Newer(_)));
        if !header.is_empty() && !is_newer && header != key.header() {
            let file = io.disk.locate(&key.segment.path(&directory));
            let damage = Damage::new(file, 0, "its header is wrong, which costs no record");
            self.scrubber.reader.note_damage(key, damage, DamageKind::Corruption);
        }
        if pages > 0 {
            let path = key.segment.index_path(&directory);
            let file = io.head(&path, u64::from(pages) * BLOCK).await;
            let file = file.map_err(|fault| self.unreadable(&path, &fault))?;
            if let Err(position) = Index::decode_pages(key, &file, pages)
                && scanner.segment(|segment| segment.index.pages) == Some(pages)
            {
                self.scrubber.reader.count_damage();
                let cause = format!("{} is not valid at byte {position}", io.disk.locate(&path));
                scanner.rebuild_index(pages, &cause).await?;
            }
        }
        Ok(())
    }
}
