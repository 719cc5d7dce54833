//! The consumers' fetch sessions of one node, whichever core their connections are on (KIP-227).
//!
//! The cache keeps to a number of sessions and to a share of the memory budget. To make room it
//! evicts by Kafka's rules: first a session that has been unused for the eviction time, and then the
//! smallest one that has been in use for that long, if it has fewer partitions than the newcomer.
//! Otherwise the newcomer goes without.
//!
//! A fetch takes its session's cursors out, so the lock is never held during work on partitions.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::cursors::Cursors;
use crate::config::FetchSessionLimits;
use crate::metrics::Metrics;

/// Why a session cannot continue. The consumer starts again with a full fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionError {
    /// It was evicted or closed, or is another principal's.
    NotFound,
    WrongEpoch,
    /// It began with topic names and goes on with ids, or the reverse.
    WrongTopicKeys,
}

/// Who fetches, and how.
#[derive(Clone, Copy)]
pub(super) struct Owner<'a> {
    pub(super) principal: &'a str,
    pub(super) uses_topic_ids: bool,
}

struct Entry {
    principal: Box<str>,
    uses_topic_ids: bool,
    next_epoch: i32,
    opened: Duration,
    /// These three are as of the end of its last turn.
    last_used: Duration,
    partitions: usize,
    bytes: usize,
    /// `None` during a turn.
    cursors: Option<Cursors>,
}

#[derive(Default)]
struct Entries {
    by_id: FxHashMap<i32, Entry>,
    by_last_use: BTreeSet<(Duration, i32)>,
    /// Only those that have been in use for the eviction time.
    by_partitions: BTreeSet<(usize, i32)>,
    partitions: usize,
    bytes: usize,
}

pub(super) struct SessionCache {
    limits: FetchSessionLimits,
    metrics: Metrics,
    entries: Mutex<Entries>,
}

/// The right to give a session's cursors back. Dropping it ends the session.
pub(super) struct Lease<'a> {
    cache: &'a SessionCache,
    id: i32,
    /// Tells the session from a later one with the same id.
    opened: Duration,
}

impl SessionCache {
    pub(super) fn new(limits: FetchSessionLimits, metrics: Metrics) -> Self {
        Self { limits, metrics, entries: Mutex::default() }
    }

    /// Keeps a session after its first turn, if there is room. `new_id` draws positive numbers.
    pub(super) fn open(
        &self,
        owner: Owner,
        cursors: Cursors,
        now: Duration,
        new_id: impl Fn() -> i32,
    ) -> Option<i32> {
        let entry = Entry {
            principal: owner.principal.into(),
            uses_topic_ids: owner.uses_topic_ids,
            next_epoch: 1,
            opened: now,
            last_used: now,
            partitions: cursors.len(),
            bytes: cursors.memory_bytes() + owner.principal.len(),
            cursors: Some(cursors),
        };
        let entries = self.entries();
        let id = std::iter::repeat_with(new_id).find(|id| !entries.by_id.contains_key(id))?;
        self.admit(entries, id, entry).then_some(id)
    }

    /// Takes a session's cursors out, for the turn that has this epoch.
    pub(super) fn resume(
        &self,
        id: i32,
        epoch: i32,
        owner: Owner,
    ) -> Result<(Cursors, Lease<'_>), SessionError> {
        let mut entries = self.entries();
        let entry = entries.by_id.get_mut(&id).filter(|it| *it.principal == *owner.principal);
        let entry = entry.ok_or(SessionError::NotFound)?;
        if entry.next_epoch != epoch {
            return Err(SessionError::WrongEpoch);
        } else if entry.uses_topic_ids != owner.uses_topic_ids {
            return Err(SessionError::WrongTopicKeys);
        }
        let cursors = entry.cursors.take().ok_or(SessionError::WrongEpoch)?;
        entry.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok((cursors, Lease { cache: self, id, opened: entry.opened }))
    }

    pub(super) fn close(&self, id: i32, owner: Owner) {
        self.remove_if(id, |entry| *entry.principal == *owner.principal);
    }

    fn remove_if(&self, id: i32, condition: impl FnOnce(&Entry) -> bool) {
        let mut entries = self.entries();
        let removed = entries.remove_if(id, condition);
        self.unlock(entries);
        drop(removed);
    }

    /// Inserts the entry if it fits, once all that it may evict for that are gone.
    fn admit(&self, mut entries: MutexGuard<Entries>, id: i32, entry: Entry) -> bool {
        let FetchSessionLimits { count_max, bytes_max, eviction_time } = self.limits;
        let bytes = entry.bytes;
        let fits = |it: &Entries| it.by_id.len() < count_max && it.bytes + bytes <= bytes_max;
        let mut evicted = Vec::new();
        while !fits(&entries)
            && bytes <= bytes_max
            && let Some(victim) = entries.victim_for(&entry, eviction_time)
        {
            evicted.extend(entries.remove_if(victim, |_| true));
            self.metrics.fetch_session_evictions_total.increment(1);
        }
        let is_admitted = fits(&entries);
        if is_admitted {
            entries.insert(id, entry, eviction_time);
        }
        // Freeing thousands of cursors takes a while, so it happens after this.
        self.unlock(entries);
        drop(evicted);
        is_admitted
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unlock(&self, entries: MutexGuard<Entries>) {
        debug_assert!(entries.by_id.len() <= self.limits.count_max);
        debug_assert!(entries.bytes <= self.limits.bytes_max);
        self.metrics.fetch_sessions.set(entries.by_id.len() as f64);
        self.metrics.fetch_session_partitions.set(entries.partitions as f64);
        self.metrics.fetch_session_bytes.set(entries.bytes as f64);
    }
}

impl Lease<'_> {
    /// A session that was evicted during its turn, or has outgrown the cache, ends here. Its next
    /// fetch learns that.
    pub(super) fn give_back(self, cursors: Cursors, now: Duration) {
        let Self { cache, id, opened } = self;
        std::mem::forget(self);
        let mut entries = cache.entries();
        let Some(mut entry) = entries.remove_if(id, |entry| entry.opened == opened) else { return };
        entry.last_used = now;
        entry.partitions = cursors.len();
        entry.bytes = cursors.memory_bytes() + entry.principal.len();
        entry.cursors = Some(cursors);
        if !cache.admit(entries, id, entry) {
            cache.metrics.fetch_session_evictions_total.increment(1);
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.cache.remove_if(self.id, |entry| entry.opened == self.opened);
    }
}

impl Entries {
    fn insert(&mut self, id: i32, entry: Entry, eviction_time: Duration) {
        self.by_last_use.insert((entry.last_used, id));
        if entry.last_used.saturating_sub(entry.opened) > eviction_time {
            self.by_partitions.insert((entry.partitions, id));
        }
        self.partitions += entry.partitions;
        self.bytes += entry.bytes;
        self.by_id.insert(id, entry);
    }

    fn remove_if(&mut self, id: i32, condition: impl FnOnce(&Entry) -> bool) -> Option<Entry> {
        if !self.by_id.get(&id).is_some_and(condition) {
            return None;
        }
        let entry = self.by_id.remove(&id)?;
        self.by_last_use.remove(&(entry.last_used, id));
        self.by_partitions.remove(&(entry.partitions, id));
        self.partitions -= entry.partitions;
        self.bytes -= entry.bytes;
        Some(entry)
    }

    fn victim_for(&self, newcomer: &Entry, eviction_time: Duration) -> Option<i32> {
        let &(last_used, oldest) = self.by_last_use.first()?;
        if newcomer.last_used.saturating_sub(last_used) > eviction_time {
            return Some(oldest);
        }
        let &(partitions, smallest) = self.by_partitions.first()?;
        (partitions < newcomer.partitions).then_some(smallest)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use flushline_records::Offset;

    use super::super::cursors::{FetchPosition, PartitionKey, TopicKey};
    use super::*;
    use crate::metrics::Exporter;
    use crate::quota::memory::Memory;

    const ALICE: Owner = Owner { principal: "User:alice", uses_topic_ids: false };

    fn cache(count_max: usize, bytes_max: usize) -> SessionCache {
        let eviction_time = Duration::from_secs(120);
        let (_, metrics) = Exporter::new(Memory::new(1 << 20));
        SessionCache::new(FetchSessionLimits { count_max, bytes_max, eviction_time }, metrics)
    }

    fn cursors(partitions: i32) -> Cursors {
        let position = FetchPosition { epoch: None, from: Offset::ZERO, bytes_max: 1 };
        let key = |index| PartitionKey { topic: TopicKey::Name("t".into()), index };
        Cursors::for_session((0..partitions).map(|index| (key(index), position)))
    }

    /// A session gets the lowest free id.
    fn open(cache: &SessionCache, partitions: i32, second: u64) -> Option<i32> {
        let next = Cell::new(1);
        let new_id = || next.replace(next.get() + 1);
        cache.open(ALICE, cursors(partitions), Duration::from_secs(second), new_id)
    }

    fn fetch(cache: &SessionCache, id: i32, epoch: i32, second: u64) -> Result<(), SessionError> {
        let (cursors, lease) = cache.resume(id, epoch, ALICE)?;
        lease.give_back(cursors, Duration::from_secs(second));
        Ok(())
    }

    #[test]
    fn full_cache_evicts_an_unused_session_or_an_old_one_with_fewer_partitions() {
        let cache = &cache(2, usize::MAX);
        assert_eq!([open(cache, 5, 0), open(cache, 50, 0)], [Some(1), Some(2)]);
        assert_eq!(open(cache, 100, 120), None, "young sessions stay");

        assert_eq!([fetch(cache, 1, 1, 121), fetch(cache, 2, 1, 121)], [Ok(()); 2]);
        assert_eq!([open(cache, 5, 122), open(cache, 6, 122)], [None, Some(3)]);
        assert_eq!(fetch(cache, 1, 2, 123), Err(SessionError::NotFound));

        assert_eq!(open(cache, 1, 242), Some(1));
        assert_eq!(fetch(cache, 2, 2, 242), Err(SessionError::NotFound));
        assert_eq!(fetch(cache, 3, 1, 242), Ok(()));
    }

    #[test]
    fn session_that_outgrows_the_memory_ends_and_takes_no_other_with_it() {
        let cache = &cache(9, cursors(100).memory_bytes());
        assert_eq!([open(cache, 60, 0), open(cache, 60, 0)], [Some(1), None]);
        assert_eq!(open(cache, 10, 0), Some(2));
        let (_, lease) = cache.resume(2, 1, ALICE).unwrap();
        lease.give_back(cursors(1000), Duration::from_secs(500));
        assert_eq!(fetch(cache, 2, 2, 500), Err(SessionError::NotFound));
        assert_eq!(fetch(cache, 1, 1, 500), Ok(()));
    }

    #[test]
    fn session_has_one_turn_at_a_time_and_ends_with_a_turn_that_is_abandoned() {
        let cache = &cache(1, usize::MAX);
        open(cache, 1, 0);
        let turn = cache.resume(1, 1, ALICE).unwrap();
        assert_eq!(fetch(cache, 1, 2, 0), Err(SessionError::WrongEpoch));
        drop(turn);
        assert_eq!(fetch(cache, 1, 2, 0), Err(SessionError::NotFound));
        assert_eq!(cache.entries().bytes, 0);
    }

    #[test]
    fn epoch_wraps_to_one() {
        let cache = &cache(1, usize::MAX);
        open(cache, 1, 0);
        cache.entries().by_id.get_mut(&1).unwrap().next_epoch = i32::MAX;
        assert_eq!([fetch(cache, 1, i32::MAX, 0), fetch(cache, 1, 1, 0)], [Ok(()); 2]);
    }
}
