//! Replaces the page cache, which O_DIRECT bypasses, within a fixed size. It holds bytes just
//! written, for consumers near the end of a log; bytes read ahead, for consumers far behind; and
//! index files.
//!
//! A position of a segment or of a round never changes its value, so nothing here can go stale.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared};

use super::Source;
use crate::log::{Address, IndexEntry, SegmentKey};

/// Reading ahead never pushes out an item younger than this, or readers would evict each other's
/// bytes before anyone had used them.
const PROTECTED_FOR: Duration = Duration::from_millis(500);

/// Sorts after every position of its segment.
const INDEX_KEY: u64 = u64::MAX;

/// Bytes of a segment that have been read or are being read. `None` if that failed.
pub(crate) type Window = Shared<LocalBoxFuture<'static, Option<Bytes>>>;

type CacheKey = (Source, u64);

enum Content {
    Round(Bytes),
    Written(Window),
    ReadAhead(Window),
    Index(Rc<[IndexEntry]>),
}

struct Item {
    content: Content,
    bytes: usize,
    age: (Duration, u64),
}

pub(crate) struct SegmentCache {
    items: BTreeMap<CacheKey, Item>,
    by_age: BTreeMap<(Duration, u64), CacheKey>,
    bytes: usize,
    capacity: usize,
    inserts: u64,
}

impl SegmentCache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { items: BTreeMap::new(), by_age: BTreeMap::new(), bytes: 0, capacity, inserts: 0 }
    }

    pub(crate) fn keep_written(
        &mut self,
        key: SegmentKey,
        position: u64,
        bytes: Bytes,
        now: Duration,
    ) {
        let len = bytes.len();
        let window = std::future::ready(Some(bytes)).boxed_local().shared();
        self.insert((Source::Own(key), position), Content::Written(window), len, now);
    }

    pub(crate) fn keep_round(&mut self, address: Address, bytes: Bytes, now: Duration) {
        let (cache_key, len) = ((Source::Shared(address.file), address.position()), bytes.len());
        self.insert(cache_key, Content::Round(bytes), len, now);
    }

    /// `len` bytes of a round, which have been in memory ever since they were appended.
    pub(crate) fn in_round(&self, address: Address, len: usize) -> Option<Bytes> {
        let (file, position) = (Source::Shared(address.file), address.position());
        let ((_, start), item) = self.items.range((file, 0)..=(file, position)).next_back()?;
        let Content::Round(round) = &item.content else { return None };
        Some(round.slice_ref(round.get((position - start) as usize..)?.get(..len)?))
    }

    pub(crate) fn drop_unused_since(&mut self, since: Duration) {
        self.evict(usize::MAX, since);
    }

    /// The window that holds `position`, and the range of the segment that it covers.
    pub(crate) fn window(
        &self,
        key: SegmentKey,
        position: u64,
    ) -> Option<(std::ops::Range<u64>, Window)> {
        let key = Source::Own(key);
        let ((_, start), item) = self.items.range((key, 0)..=(key, position)).next_back()?;
        let covered = *start..start + item.bytes as u64;
        match &item.content {
            Content::Written(window) | Content::ReadAhead(window)
                if covered.contains(&position) =>
            {
                Some((covered, window.clone()))
            }
            _ => None,
        }
    }

    /// Starts `read` and keeps it, if there is room.
    pub(crate) fn read_ahead(
        &mut self,
        (key, position): (SegmentKey, u64),
        len: usize,
        now: Duration,
        read: impl FnOnce() -> Window,
    ) -> bool {
        let fits = self.evict(len, now.saturating_sub(PROTECTED_FOR));
        if fits {
            self.insert((Source::Own(key), position), Content::ReadAhead(read()), len, now);
        }
        fits
    }

    /// Drops the read-ahead windows that end within `consumed`, which a reader has just gone
    /// through.
    pub(crate) fn release_read_ahead(&mut self, key: SegmentKey, consumed: std::ops::Range<u64>) {
        let key = Source::Own(key);
        let before = self.items.range((key, 0)..(key, consumed.end)).rev();
        let spent = before
            .take_while(|((_, start), item)| start + item.bytes as u64 > consumed.start)
            .filter(|((_, start), item)| {
                matches!(item.content, Content::ReadAhead(_))
                    && start + item.bytes as u64 <= consumed.end
            });
        for cache_key in Vec::from_iter(spent.map(|(cache_key, _)| *cache_key)) {
            self.remove(cache_key);
        }
    }

    pub(crate) fn forget(&mut self, key: SegmentKey) {
        let key = Source::Own(key);
        let cache_keys: Vec<CacheKey> =
            self.items.range((key, 0)..(key, INDEX_KEY)).map(|(cache_key, _)| *cache_key).collect();
        for cache_key in cache_keys {
            self.remove(cache_key);
        }
    }

    /// An index file's entries, as they were when it had `pages` pages.
    pub(crate) fn index(&self, key: SegmentKey, pages: u32) -> Option<Rc<[IndexEntry]>> {
        match &self.items.get(&(Source::Own(key), INDEX_KEY - u64::from(pages)))?.content {
            Content::Index(entries) => Some(Rc::clone(entries)),
            _ => None,
        }
    }

    pub(crate) fn keep_index(
        &mut self,
        key: SegmentKey,
        pages: u32,
        entries: Rc<[IndexEntry]>,
        now: Duration,
    ) {
        let bytes = size_of_val(&*entries);
        self.insert(
            (Source::Own(key), INDEX_KEY - u64::from(pages)),
            Content::Index(entries),
            bytes,
            now,
        );
    }

    fn insert(&mut self, cache_key: CacheKey, content: Content, bytes: usize, now: Duration) {
        self.remove(cache_key);
        if bytes <= self.capacity && self.evict(bytes, Duration::MAX) {
            self.inserts += 1;
            let age = (now, self.inserts);
            self.bytes += bytes;
            self.by_age.insert(age, cache_key);
            self.items.insert(cache_key, Item { content, bytes, age });
        }
    }

    /// Drops items from before `older_than`, oldest first, until `wanted` more bytes fit.
    fn evict(&mut self, wanted: usize, older_than: Duration) -> bool {
        while wanted > self.capacity - self.bytes {
            match self.by_age.first_key_value() {
                Some(((inserted, _), cache_key)) if *inserted < older_than => {
                    self.remove(*cache_key)
                }
                _ => return false,
            }
        }
        true
    }

    fn remove(&mut self, cache_key: CacheKey) {
        if let Some(item) = self.items.remove(&cache_key) {
            self.by_age.remove(&item.age);
            self.bytes -= item.bytes;
        }
    }
}
