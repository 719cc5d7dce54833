//! What O_DIRECT gives up with the page cache, within a fixed size: bytes just written, for
//! consumers at the tail; bytes read ahead, for those far behind; and index files.
//!
//! A position of a segment never changes its value, so nothing here can go stale.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared};

use crate::log::{IndexEntry, Place};

/// Reading ahead never pushes out an item younger than this, or readers would evict each other's
/// bytes before anyone had used them.
const PROTECTED_FOR: Duration = Duration::from_millis(500);

/// Sorts after every position of its segment.
const INDEX_KEY: u64 = u64::MAX;

/// Bytes of a segment that have been read or are being read. `None` if that failed.
pub(super) type Window = Shared<LocalBoxFuture<'static, Option<Bytes>>>;

type Key = (Place, u64);

enum Content {
    Written(Window),
    ReadAhead(Window),
    Index(Rc<[IndexEntry]>),
}

struct Item {
    content: Content,
    bytes: usize,
    age: (Duration, u64),
}

pub(crate) struct Cache {
    items: BTreeMap<Key, Item>,
    by_age: BTreeMap<(Duration, u64), Key>,
    bytes: usize,
    capacity: usize,
    inserts: u64,
}

impl Cache {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { items: BTreeMap::new(), by_age: BTreeMap::new(), bytes: 0, capacity, inserts: 0 }
    }

    pub(crate) fn keep_written(
        &mut self,
        place: Place,
        position: u64,
        bytes: Bytes,
        now: Duration,
    ) {
        let len = bytes.len();
        let window = std::future::ready(Some(bytes)).boxed_local().shared();
        self.insert((place, position), Content::Written(window), len, now);
    }

    pub(crate) fn drop_unused_since(&mut self, since: Duration) {
        self.evict(usize::MAX, since);
    }

    /// The window that holds `position`, and the range of the segment that it covers.
    pub(super) fn window(
        &self,
        place: Place,
        position: u64,
    ) -> Option<(std::ops::Range<u64>, Window)> {
        let ((_, start), item) = self.items.range((place, 0)..=(place, position)).next_back()?;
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
    pub(super) fn read_ahead(
        &mut self,
        key: Key,
        len: usize,
        now: Duration,
        read: impl FnOnce() -> Window,
    ) -> bool {
        let fits = self.evict(len, now.saturating_sub(PROTECTED_FOR));
        if fits {
            self.insert(key, Content::ReadAhead(read()), len, now);
        }
        fits
    }

    /// A reader has gone through `passed`: drops what was read ahead for it and ends in there.
    pub(super) fn pass(&mut self, place: Place, passed: std::ops::Range<u64>) {
        let before = self.items.range((place, 0)..(place, passed.end)).rev();
        let spent = before
            .take_while(|((_, start), item)| start + item.bytes as u64 > passed.start)
            .filter(|((_, start), item)| {
                matches!(item.content, Content::ReadAhead(_))
                    && start + item.bytes as u64 <= passed.end
            });
        spent.map(|(key, _)| *key).collect::<Vec<_>>().into_iter().for_each(|key| self.remove(key));
    }

    pub(super) fn forget(&mut self, place: Place) {
        let keys: Vec<Key> =
            self.items.range((place, 0)..(place, INDEX_KEY)).map(|(key, _)| *key).collect();
        keys.into_iter().for_each(|key| self.remove(key));
    }

    /// An index file's entries, as they were when it had `pages` pages.
    pub(super) fn index(&self, place: Place, pages: u32) -> Option<Rc<[IndexEntry]>> {
        match &self.items.get(&(place, INDEX_KEY - u64::from(pages)))?.content {
            Content::Index(entries) => Some(Rc::clone(entries)),
            _ => None,
        }
    }

    pub(super) fn keep_index(
        &mut self,
        place: Place,
        pages: u32,
        entries: Rc<[IndexEntry]>,
        now: Duration,
    ) {
        let bytes = size_of_val(&*entries);
        self.insert((place, INDEX_KEY - u64::from(pages)), Content::Index(entries), bytes, now);
    }

    fn insert(&mut self, key: Key, content: Content, bytes: usize, now: Duration) {
        self.remove(key);
        if bytes <= self.capacity && self.evict(bytes, Duration::MAX) {
            self.inserts += 1;
            let age = (now, self.inserts);
            self.bytes += bytes;
            self.by_age.insert(age, key);
            self.items.insert(key, Item { content, bytes, age });
        }
    }

    /// Drops items from before `older_than`, oldest first, until `wanted` more bytes fit.
    fn evict(&mut self, wanted: usize, older_than: Duration) -> bool {
        while wanted > self.capacity - self.bytes {
            match self.by_age.first_key_value() {
                Some(((inserted, _), key)) if *inserted < older_than => self.remove(*key),
                _ => return false,
            }
        }
        true
    }

    fn remove(&mut self, key: Key) {
        if let Some(item) = self.items.remove(&key) {
            self.by_age.remove(&item.age);
            self.bytes -= item.bytes;
        }
    }
}
