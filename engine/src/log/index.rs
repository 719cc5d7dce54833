//! A segment's sparse index, by offset and by time in one.
//!
//! Each entry is true on its own, so any subset of them is a correct, if slower, index. New entries
//! are *unpaged*: they are kept in memory and in the checkpoint. Full pages go to a file, which
//! recovery never needs.

use bytes::{Buf, BufMut};
use flushline_records::Offset;
use serde::{Deserialize, Serialize};

use super::ids::SegmentKey;
use crate::disk::{Access, Aligned, BLOCK, Fault, Io};
use crate::format::{self, ENVELOPE_LEN};

const ENTRY_LEN: usize = 24;
const PAGE_ENTRIES: usize = (BLOCK as usize - ENVELOPE_LEN - 4) / ENTRY_LEN;

/// A closed segment keeps this many entries in the checkpoint rather than spend a page on them.
const UNPAGED_ENTRIES_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IndexEntry {
    /// No batch before `position` has this offset or a later one.
    pub(crate) offset: Offset,
    pub(crate) position: u64,
    /// The highest timestamp before `position`.
    pub(crate) timestamp_before: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    /// How many pages the file has. Their entries all come before the unpaged ones.
    pub(crate) pages: u32,
    pub(crate) unpaged: Vec<IndexEntry>,
}

impl Index {
    /// Takes `entry` if it is far enough from the last one.
    pub(crate) fn offer(&mut self, entry: IndexEntry, interval_bytes: u64) {
        let last = self.unpaged.last().map_or(0, |last| last.position);
        if entry.position.saturating_sub(last) >= interval_bytes {
            self.unpaged.push(entry);
        }
    }

    /// How many unpaged entries should move to the file. The last entry never moves, so that a read
    /// near the end of the segment needs no index file.
    pub(crate) fn due(&self, is_closed: bool) -> usize {
        let movable = self.unpaged.len().saturating_sub(1);
        if is_closed && movable > UNPAGED_ENTRIES_MAX {
            movable
        } else {
            movable - movable % PAGE_ENTRIES
        }
    }

    fn encode_pages(key: SegmentKey, entries: &[IndexEntry]) -> Aligned {
        let mut pages =
            Aligned::with_capacity(entries.len().div_ceil(PAGE_ENTRIES) * BLOCK as usize);
        for page in entries.chunks(PAGE_ENTRIES) {
            let mut body = key.seed().to_le_bytes().to_vec();
            for entry in page {
                body.put_i64_le(entry.offset.get());
                body.put_u64_le(entry.position);
                body.put_i64_le(entry.timestamp_before);
            }
            pages.extend(&format::INDEX.envelope(&body));
            pages.extend(&body);
            pages.pad();
        }
        pages
    }

    /// Writes and syncs `entries` from `first_page` on, and returns how many pages they took. The
    /// caller syncs the directory of a new file.
    pub(crate) async fn write_pages(
        io: &Io,
        key: SegmentKey,
        directory: &str,
        first_page: u32,
        entries: &[IndexEntry],
    ) -> Result<u32, Fault> {
        let bytes = Self::encode_pages(key, entries).freeze();
        let (position, pages) = (u64::from(first_page) * BLOCK, bytes.len() as u64 / BLOCK);
        let file = io.open(&key.segment.index_path(directory), Access::Create).await?;
        io.write_and_sync(&file, position, bytes).await?;
        Ok(pages as u32)
    }

    /// The entries of the first `pages` pages, or the position of the first bad page.
    pub(crate) fn decode_pages(
        key: SegmentKey,
        file: &[u8],
        pages: u32,
    ) -> Result<Vec<IndexEntry>, u64> {
        let mut entries: Vec<IndexEntry> = Vec::new();
        for position in (0..u64::from(pages)).map(|page| page * BLOCK) {
            let page =
                file.get(position as usize..).and_then(|page| format::INDEX.unwrap(page).ok());
            let body = page
                .and_then(|body| body.strip_prefix(&key.seed().to_le_bytes()))
                .ok_or(position)?;
            for mut fields in body.chunks_exact(ENTRY_LEN) {
                let (offset, at) = (Offset::new(fields.get_i64_le()), fields.get_u64_le());
                // A rebuilt file that a crash left half written may repeat itself.
                if entries.last().is_none_or(|last| last.position < at) {
                    entries.push(IndexEntry {
                        offset,
                        position: at,
                        timestamp_before: fields.get_i64_le(),
                    });
                }
            }
        }
        Ok(entries)
    }
}
