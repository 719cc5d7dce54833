//! Decides which responses to one follower carry the partitions that are catching up, and how much.
//!
//! Producers wait for the partitions in which the follower is in sync, and the follower syncs a
//! whole response before it reports any of it. So while those partitions take writes, the others
//! get small portions, and stay out of every second response. A portion always includes twice what
//! those partitions have grown by, so that they catch up however fast they are written.

use std::collections::VecDeque;
use std::time::Duration;

use flushline_records::PartitionId;
use rustc_hash::FxHashSet;

/// Portions stay small for this long after a partition in sync had records.
const SHARING_PERIOD: Duration = Duration::from_secs(10);
const PORTION_BYTES_MIN: usize = 256 << 10;
/// A slow round trip gets a larger portion: what a modest disk and network move in that time.
const PORTION_BYTES_PER_SECOND: f64 = 256e6;
/// The most partitions in a small portion, and in any.
const SHARING_PARTITIONS_MAX: usize = 256;
pub(crate) const PORTION_PARTITIONS_MAX: usize = 2048;

/// What one response may carry of the partitions that are catching up.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Portion {
    pub(crate) partitions: Vec<PartitionId>,
    pub(crate) bytes_max: usize,
}

#[derive(Default)]
pub(crate) struct CatchUp {
    /// In the order of their turns. A partition that is not in `waiting` is skipped.
    queue: VecDeque<PartitionId>,
    waiting: FxHashSet<PartitionId>,
    /// Appended to these partitions since the last portion.
    grown_bytes: usize,
    sharing_until: Duration,
    /// Set while the last response left these partitions out: when it was made.
    skipped_at: Option<Duration>,
    /// How long the follower took for the last such response.
    round_trip: Duration,
}

impl CatchUp {
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn add(&mut self, partition: PartitionId) {
        if self.waiting.insert(partition) {
            self.queue.push_back(partition);
        }
    }

    /// Puts partitions of a portion that got no records ahead of all others.
    pub(crate) fn add_first(&mut self, partitions: &[PartitionId]) {
        for &partition in partitions.iter().rev() {
            if self.waiting.insert(partition) {
                self.queue.push_front(partition);
            }
        }
    }

    pub(crate) fn remove(&mut self, partition: PartitionId) {
        self.waiting.remove(&partition);
    }

    pub(crate) fn add_growth(&mut self, bytes: usize) {
        self.grown_bytes = self.grown_bytes.saturating_add(bytes);
    }

    /// The portion of a response of up to `bytes_max`, unless that response is to have none.
    pub(crate) fn next_portion(
        &mut self,
        has_in_sync_records: bool,
        bytes_max: usize,
        now: Duration,
    ) -> Option<Portion> {
        if has_in_sync_records {
            self.sharing_until = now + SHARING_PERIOD;
        }
        if self.is_empty() {
            *self = Self { sharing_until: self.sharing_until, ..Self::default() };
            return None;
        }
        // The fetch after a skip is never kept waiting, so the time since is one round trip.
        if let Some(skipped_at) = self.skipped_at.take() {
            self.round_trip = now.saturating_sub(skipped_at);
        } else if has_in_sync_records {
            self.skipped_at = Some(now);
            return None;
        }

        let grown_bytes = std::mem::take(&mut self.grown_bytes);
        if now >= self.sharing_until {
            return Some(Portion { partitions: self.take(PORTION_PARTITIONS_MAX), bytes_max });
        }
        let timed_bytes = (self.round_trip.as_secs_f64() * PORTION_BYTES_PER_SECOND) as usize;
        let bytes =
            timed_bytes.max(PORTION_BYTES_MIN).saturating_add(grown_bytes.saturating_mul(2));
        let bytes_max = bytes.min(bytes_max / 4 * 3);
        Some(Portion { partitions: self.take(SHARING_PARTITIONS_MAX), bytes_max })
    }

    fn take(&mut self, count_max: usize) -> Vec<PartitionId> {
        let queued = std::iter::from_fn(|| self.queue.pop_front());
        queued.filter(|partition| self.waiting.remove(partition)).take(count_max).collect()
    }
}

#[cfg(test)]
mod tests {
    use flushline_records::TopicId;

    use super::*;

    const BYTES_MAX: usize = 4 << 20;

    fn partition(index: u32) -> PartitionId {
        PartitionId::new(TopicId::new(uuid::Uuid::nil()), index)
    }

    /// The size of the portion of a response at `now_us`, while one partition is catching up.
    fn portion(catch_up: &mut CatchUp, has_in_sync_records: bool, now_us: u64) -> Option<usize> {
        catch_up.add(partition(0));
        let now = Duration::from_micros(now_us);
        Some(catch_up.next_portion(has_in_sync_records, BYTES_MAX, now)?.bytes_max)
    }

    #[test]
    fn portions_are_small_and_in_every_second_response_only_while_others_take_writes() {
        let catch_up = &mut CatchUp::default();
        assert_eq!(portion(catch_up, false, 0), Some(BYTES_MAX));
        let small = Some(PORTION_BYTES_MIN);
        assert_eq!(
            [1, 2, 3, 4].map(|now| portion(catch_up, true, now)),
            [None, small, None, small]
        );
        assert_eq!([5, 6].map(|now| portion(catch_up, false, now)), [small; 2]);
        assert_eq!(portion(catch_up, false, 10_000_004), Some(BYTES_MAX));
    }

    #[test]
    fn portion_outpaces_the_producers_and_grows_with_the_round_trip() {
        let catch_up = &mut CatchUp::default();
        assert_eq!(portion(catch_up, true, 0), None);
        catch_up.add_growth(500_000);
        assert_eq!(portion(catch_up, true, 1), Some(PORTION_BYTES_MIN + 1_000_000));
        assert_eq!(portion(catch_up, true, 2), None);
        assert_eq!(portion(catch_up, true, 2 + 7812).map(|bytes| bytes / 10_000), Some(199));
        catch_up.add_growth(usize::MAX);
        assert_eq!(portion(catch_up, false, 9000), Some(3 << 20));
    }

    #[test]
    fn partitions_that_got_nothing_go_first() {
        let mut catch_up = CatchUp::default();
        for index in [1, 2, 3, 2] {
            catch_up.add(partition(index));
        }
        catch_up.remove(partition(3));
        catch_up.add_first(&[partition(8), partition(9)]);
        assert_eq!(catch_up.take(9), [8, 9, 1, 2].map(partition));
        assert!(catch_up.is_empty());
    }
}
