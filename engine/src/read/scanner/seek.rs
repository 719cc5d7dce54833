//! Positions a scanner by offset or by time, through the index, and rebuilds an index that is
//! damaged.

use std::rc::Rc;

use flushline_records::Offset;
use flushline_records::batch::{self, Header};

use super::SegmentScanner;
use crate::disk::{Access, BLOCK, Fault};
use crate::error::Error;
use crate::log::{Boundary, DamageKind, Index, IndexEntry, SEGMENT_HEADER_LEN, SegmentKey};
use crate::read::{ReadLimit, Reader};
use crate::rules::without_rule;

const REBUILD_STEP_BYTES: usize = 1 << 20;

impl<'a> SegmentScanner<'a> {
    pub(crate) fn from_start(reader: &'a Reader, key: SegmentKey) -> Self {
        Self {
            reader,
            key,
            position: SEGMENT_HEADER_LEN,
            offset: key.segment.base_offset,
            is_sequential: true,
            stops_at_holes: false,
            is_uncached: false,
        }
    }

    /// The same scanner, but it bypasses the cache and stops at holes, to learn what the disk
    /// really holds.
    pub(crate) fn for_scrubbing(self) -> Self {
        Self { is_sequential: false, stops_at_holes: true, is_uncached: true, ..self }
    }

    /// A scanner at or shortly before the batch that holds `offset`. `None` if the segment is gone.
    pub(crate) async fn to_offset(
        reader: &'a Reader,
        key: SegmentKey,
        offset: Offset,
    ) -> Result<Option<Self>, Error> {
        let Some((cursor, stops_at_holes)) = (reader.logs.get(key.log))
            .map(|log| (log.cursors.at(key.segment, offset), log.config.is_replicated))
        else {
            return Ok(None);
        };
        without_rule!(HoleStopsReaders => let stops_at_holes = false);
        let scanner = Self { stops_at_holes, ..Self::from_start(reader, key) };
        match cursor {
            Some(cursor) => Ok(Some(Self { position: cursor.position, offset, ..scanner })),
            None if offset <= key.segment.base_offset => Ok(Some(scanner)),
            None => scanner.skip_while(|entry| entry.offset <= offset).await,
        }
    }

    /// A scanner at a position before which no record has `timestamp` or a later one.
    pub(in crate::read) async fn to_time(
        reader: &'a Reader,
        key: SegmentKey,
        timestamp: i64,
    ) -> Result<Option<Self>, Error> {
        // The index that a repair has made knows nothing of the timestamps in its holes.
        let has_hole = reader.logs.get(key.log).is_some_and(|log| {
            log.damaged_ranges()
                .any(|damaged| damaged.kind == DamageKind::Hole && damaged.segment == key.segment)
        });
        let is_early = |entry: &IndexEntry| !has_hole && entry.timestamp_before < timestamp;
        Self::from_start(reader, key).skip_while(is_early).await
    }

    /// Moves to the last index entry for which `early` holds.
    async fn skip_while(self, early: impl Fn(&IndexEntry) -> bool) -> Result<Option<Self>, Error> {
        let last_early =
            |entries: &[IndexEntry]| entries[..entries.partition_point(&early)].last().copied();
        let entry = loop {
            let Some((unpaged, pages, size)) = self.segment(|segment| {
                (last_early(&segment.index.unpaged), segment.index.pages, segment.size)
            }) else {
                return Ok(None);
            };
            if unpaged.is_some() || pages == 0 {
                break unpaged;
            }
            match self.paged_entries(pages).await {
                Ok(entries) => {
                    break last_early(
                        &entries[..entries.partition_point(|entry| entry.position < size)],
                    );
                }
                Err(cause) => self.rebuild_index(pages, &cause).await?,
            }
        };
        let (position, offset) =
            entry.map_or((self.position, self.offset), |entry| (entry.position, entry.offset));
        Ok(Some(Self { position, offset, is_sequential: false, ..self }))
    }

    /// The first index entry after the scanner's position, or the segment's end.
    pub(super) async fn next_known_boundary(&self) -> Option<Boundary> {
        let paged = self
            .paged_entries(self.segment(|segment| segment.index.pages)?)
            .await
            .unwrap_or_default();
        self.segment(|segment| {
            let later =
                |entry: &&IndexEntry| (self.position + 1..segment.size).contains(&entry.position);
            let next = paged.iter().chain(&segment.index.unpaged).find(later);
            let end = Boundary { position: segment.size, offset: segment.next_offset };
            next.map_or(end, |entry| Boundary { position: entry.position, offset: entry.offset })
        })
    }

    async fn paged_entries(&self, pages: u32) -> Result<Rc<[IndexEntry]>, String> {
        let (reader, key) = (self.reader, self.key);
        if let Some(entries) =
            reader.segments.cache().index(key, pages).or_else(|| (pages == 0).then(Rc::default))
        {
            return Ok(entries);
        }
        let path = key.segment.index_path(&self.directory());
        let read = async {
            let file = reader.env.io.open(&path, Access::Existing).await?;
            reader.env.io.read(&file, 0..u64::from(pages) * BLOCK).await
        };
        let name = reader.env.io.disk.locate(&path);
        let file = read.await.map_err(|fault: Fault| format!("cannot read {name}: {fault}"))?;
        let entries = Index::decode_pages(key, &file, pages);
        let entries: Rc<[_]> =
            entries.map_err(|position| format!("{name} is not valid at byte {position}"))?.into();
        reader.segments.cache().keep_index(key, pages, Rc::clone(&entries), reader.env.clock.now());
        Ok(entries)
    }

    /// Rebuilds the index file's entries from the segment. They are written after the next
    /// checkpoint.
    pub(crate) async fn rebuild_index(&self, pages: u32, cause: &str) -> Result<(), Error> {
        let first_unpaged = self.segment(|segment| {
            segment.index.unpaged.first().map_or(segment.size, |entry| entry.position)
        });
        let Some(end) = first_unpaged else { return Ok(()) };
        tracing::warn!("{cause}; rebuilding it from its segment");
        let mut scanner = Self::from_start(self.reader, self.key);
        let (mut index, mut timestamp_before) = (Index::default(), -1);
        while scanner.position < end {
            let budget = ReadLimit::at_least_one_batch(REBUILD_STEP_BYTES);
            let found = match scanner.next_batches(scanner.offset..Offset::MAX, budget).await {
                Ok(Some(found)) => found,
                Ok(None) => break,
                Err(Error::Damaged(_)) => continue,
                Err(error) => return Err(error),
            };
            let (mut position, mut offset) = (found.position, found.previous_end);
            for stored in batch::split(&found.bytes) {
                if position < end {
                    let entry = IndexEntry { offset, position, timestamp_before };
                    index.offer(entry, self.reader.env.config.index_interval_bytes);
                }
                let header = Header::new(stored)?;
                timestamp_before = timestamp_before.max(header.max_timestamp());
                (position, offset) = (position + stored.len() as u64, header.next_offset());
            }
        }
        self.segment(|segment| {
            if segment.index.pages == pages {
                index.unpaged.retain(|entry| entry.position < segment.size);
                index.unpaged.append(&mut segment.index.unpaged);
                segment.index = index;
            }
        });
        self.reader.schedule.request();
        Ok(())
    }
}
