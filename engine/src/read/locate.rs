//! Finds where a walk should begin, by offset or by time, and rebuilds an index that is in doubt.

use std::rc::Rc;

use flushline_records::Offset;
use flushline_records::batch::{self, Header};

use super::Budget;
use super::walk::Walk;
use crate::Error;
use crate::disk::{Access, BLOCK, Fault};
use crate::log::{Index, IndexEntry, Place, SEGMENT_HEADER_LEN};
use crate::rules::Rule;
use crate::store::Core;

const REBUILD_STEP_BYTES: usize = 1 << 20;

impl<'a> Walk<'a> {
    pub(crate) fn from_start(core: &'a Core, place: Place) -> Self {
        Self {
            core,
            place,
            position: SEGMENT_HEADER_LEN,
            offset: place.segment.base_offset,
            sequential: true,
            stops_at_holes: false,
            is_uncached: false,
        }
    }

    /// The same walk, for a reader that wants to know what is on the disk.
    pub(crate) fn for_scrubbing(self) -> Self {
        Self { sequential: false, stops_at_holes: true, is_uncached: true, ..self }
    }

    /// A walk that begins at or shortly before the batch that holds `offset`.
    pub(crate) async fn to_offset(
        core: &'a Core,
        place: Place,
        offset: Offset,
    ) -> Result<Option<Self>, Error> {
        let Some((cursor, is_replicated)) = (core.state.borrow().logs.get(&place.log))
            .map(|log| (log.cursors.at(place.segment, offset), log.config.is_replicated))
        else {
            return Ok(None);
        };
        let stops_at_holes = is_replicated && core.config.rules.keep(Rule::HoleStopsReaders);
        let walk = Self { stops_at_holes, ..Self::from_start(core, place) };
        match cursor {
            Some(cursor) => Ok(Some(Self { position: cursor.position, offset, ..walk })),
            None if offset <= place.segment.base_offset => Ok(Some(walk)),
            None => walk.skip_while(|entry| entry.offset <= offset).await,
        }
    }

    /// A walk before which no record has `timestamp` or a later one.
    pub(super) async fn to_time(
        core: &'a Core,
        place: Place,
        timestamp: i64,
    ) -> Result<Option<Self>, Error> {
        // The index that a repair has made knows nothing of the timestamps in its holes.
        let has_hole = core.state.borrow().logs.get(&place.log).is_some_and(|log| {
            log.flaws().any(|flaw| flaw.is_hole && flaw.segment == place.segment)
        });
        let is_early = |entry: &IndexEntry| !has_hole && entry.timestamp_before < timestamp;
        Self::from_start(core, place).skip_while(is_early).await
    }

    /// Moves to the last index entry for which `early` holds.
    async fn skip_while(self, early: impl Fn(&IndexEntry) -> bool) -> Result<Option<Self>, Error> {
        let last_early =
            |entries: &[IndexEntry]| entries[..entries.partition_point(&early)].last().copied();
        let entry = loop {
            let Some((loose, pages, size)) = self.segment(|segment| {
                (last_early(&segment.index.loose), segment.index.pages, segment.size)
            }) else {
                return Ok(None);
            };
            if loose.is_some() || pages == 0 {
                break loose;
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
        Ok(Some(Self { position, offset, sequential: false, ..self }))
    }

    /// The first index entry after the walk's position, or the segment's end.
    pub(super) async fn next_known_boundary(&self) -> Option<(u64, Offset)> {
        let paged = self
            .paged_entries(self.segment(|segment| segment.index.pages)?)
            .await
            .unwrap_or_default();
        self.segment(|segment| {
            let later =
                |entry: &&IndexEntry| (self.position + 1..segment.size).contains(&entry.position);
            let next = paged.iter().chain(&segment.index.loose).find(later);
            next.map_or((segment.size, segment.next_offset), |entry| (entry.position, entry.offset))
        })
    }

    async fn paged_entries(&self, pages: u32) -> Result<Rc<[IndexEntry]>, String> {
        let (core, place) = (self.core, self.place);
        if let Some(entries) =
            core.cache.borrow().index(place, pages).or_else(|| (pages == 0).then(Rc::default))
        {
            return Ok(entries);
        }
        let path = place.segment.index_path(&self.directory());
        let read = async {
            let file = core.io.open(&path, Access::Existing).await?;
            core.io.read(&file, 0..u64::from(pages) * BLOCK).await
        };
        let name = core.io.disk.locate(&path);
        let file = read.await.map_err(|fault: Fault| format!("cannot read {name}: {fault}"))?;
        let entries = Index::decode_pages(place, &file, pages);
        let entries: Rc<[_]> =
            entries.map_err(|position| format!("{name} is not valid at byte {position}"))?.into();
        core.cache.borrow_mut().keep_index(place, pages, Rc::clone(&entries), core.clock.now());
        Ok(entries)
    }

    /// Makes the file's entries again from the segment. They stay in memory
    /// until the next checkpoint writes them.
    pub(crate) async fn rebuild_index(&self, pages: u32, cause: &str) -> Result<(), Error> {
        let first_loose = self.segment(|segment| {
            segment.index.loose.first().map_or(segment.size, |entry| entry.position)
        });
        let Some(end) = first_loose else { return Ok(()) };
        tracing::warn!("{cause}; rebuilding it from its segment");
        let mut walk = Self::from_start(self.core, self.place);
        let (mut index, mut timestamp_before) = (Index::default(), -1);
        while walk.position < end {
            let budget = Budget::at_least_one_batch(REBUILD_STEP_BYTES);
            let found = match walk.take(walk.offset..Offset::MAX, budget).await {
                Ok(Some(found)) => found,
                Ok(None) => break,
                Err(Error::Damaged(_)) => continue,
                Err(error) => return Err(error),
            };
            let (mut position, mut offset) = (found.position, found.previous_end);
            for stored in batch::split(&found.bytes) {
                if position < end {
                    let entry = IndexEntry { offset, position, timestamp_before };
                    index.offer(entry, self.core.config.index_interval_bytes);
                }
                let header = Header::new(stored)?;
                timestamp_before = timestamp_before.max(header.max_timestamp());
                (position, offset) = (position + stored.len() as u64, header.next_offset());
            }
        }
        self.segment(|segment| {
            if segment.index.pages == pages {
                index.loose.retain(|entry| entry.position < segment.size);
                index.loose.append(&mut segment.index.loose);
                segment.index = index;
            }
        });
        self.core.state.borrow_mut().checkpoints.wanted = true;
        self.core.wake.commit.notify_one();
        Ok(())
    }
}
