//! Shares one fetch's budget of bytes among the reads of many partitions.
//!
//! Reads go to the disk in concurrent groups, each of which fits what is left of the budget. So the
//! budget is exceeded only by the first batch of a fetch, which is returned whatever its size
//! (KIP-74). The work grows with what is returned, and not with what is asked for.

use std::cell::Cell;

use flushline_engine::ReadLimit;
use flushline_records::{Offset, PartitionId};
use futures::future::join_all;

use crate::api_error::ApiError;

const CONCURRENT_READS_MAX: usize = 32;
/// The least that a read is expected to return, however small the earlier ones were.
const ESTIMATE_BYTES_MIN: usize = 64 << 10;
/// Once this many reads have found no batch that fits, the rest wait for the next fetch.
const MISSES_MAX: usize = 8;
/// After reads of this size, the core's other work gets a turn.
const TURN_BYTES: usize = 512 << 10;

/// A read of the offsets `from..below` of one partition.
#[derive(Clone, Copy)]
pub(crate) struct PartitionRead {
    pub(crate) partition: PartitionId,
    pub(crate) from: Offset,
    pub(crate) below: Offset,
    pub(crate) bytes_max: usize,
    /// What this read adds to the budget that it shares with the other reads on its core.
    pub(crate) budget_bytes: usize,
    /// Whether its first batch is returned whatever its size.
    pub(crate) min_one_batch: bool,
}

impl PartitionRead {
    pub(super) fn budget(&self, bytes: usize) -> ReadLimit {
        if self.min_one_batch {
            ReadLimit::at_least_one_batch(bytes)
        } else {
            ReadLimit::at_most(bytes)
        }
    }
}

/// Keeps a fetch of much cached data, whose reads never wait, from holding up the core's other
/// fetches and its commits.
#[derive(Default)]
struct Turn {
    number: Cell<u64>,
    /// Read since the fetch last gave way.
    bytes: Cell<usize>,
}

impl Turn {
    async fn give_way(&self) {
        while self.bytes.get() >= TURN_BYTES {
            let number = self.number.get();
            tokio::task::yield_now().await;
            // Of the concurrent reads that gave way together, the first begins the next turn.
            if self.number.get() == number {
                self.number.set(number + 1);
                self.bytes.set(0);
            }
        }
    }
}

/// The result of each read, in order. `read_one` is given the bytes that it may return.
pub(super) async fn read_within_budget<'a, F, T>(
    reads: &'a [PartitionRead],
    read_one: impl Fn(&'a PartitionRead, usize) -> F,
) -> Vec<Result<T, ApiError>>
where
    F: Future<Output = Result<T, ApiError>>,
    T: AsRef<[u8]> + Clone + Default,
{
    let size = |result: &Result<T, _>| result.as_ref().map_or(0, |read| read.as_ref().len());
    let is_miss = |result: &Result<T, _>| result.is_ok() && size(result) == 0;
    let turn = Turn::default();
    let read_one = async |read, bytes| {
        turn.give_way().await;
        let result = read_one(read, bytes).await;
        turn.bytes.update(|bytes| bytes + size(&result));
        result
    };
    let mut left: usize = reads.iter().map(|read| read.budget_bytes).sum();
    let mut results = Vec::with_capacity(reads.len());
    let (mut largest, mut misses) = (None, 0);

    while let rest @ [next, ..] = &reads[results.len()..]
        && (left > 0 || next.min_one_batch)
        && misses < MISSES_MAX
    {
        // Most partitions have far less than they may return, so the reads so far give the
        // estimate.
        let estimate = largest.map_or(left, |largest: usize| ESTIMATE_BYTES_MIN.max(2 * largest));
        let claim = |read: &PartitionRead| read.bytes_max.min(estimate).min(left);
        let mut claimed = 0;
        let fits = |read: &&PartitionRead| {
            claimed += claim(read);
            claimed <= left
        };
        let group = rest.iter().take(CONCURRENT_READS_MAX).take_while(fits);
        let group = join_all(group.map(|read| read_one(read, claim(read)))).await;
        left = left.saturating_sub(group.iter().map(size).sum());

        for (read, mut result) in rest.iter().zip(group) {
            // The next batch may be larger than the estimate, and still fit the budget.
            if is_miss(&result) && read.bytes_max.min(left) > estimate {
                result = read_one(read, read.bytes_max.min(left)).await;
                left = left.saturating_sub(size(&result));
            }
            misses += usize::from(is_miss(&result));
            largest = largest.max(Some(size(&result)));
            results.push(result);
        }
        // Many small cached reads must give way too.
        tokio::task::coop::consume_budget().await;
    }
    results.resize(reads.len(), Ok(T::default()));
    results
}

#[cfg(test)]
mod tests {
    use flushline_records::TopicId;

    use super::*;

    const MIB: usize = 1 << 20;

    /// Fetches from partitions that have one batch each, of these sizes. Returns the bytes that
    /// each gave, and the number of reads.
    async fn fetch(batches: &[usize], budget_bytes: usize) -> (Vec<usize>, usize) {
        let read = |index| PartitionRead {
            partition: PartitionId::new(TopicId::new(uuid::Uuid::nil()), index),
            from: Offset::ZERO,
            below: Offset::MAX,
            bytes_max: MIB,
            budget_bytes: if index == 0 { budget_bytes } else { 0 },
            min_one_batch: index == 0,
        };
        let reads: Vec<_> = (0..batches.len() as u32).map(read).collect();
        let count = Cell::new(0);
        let results = read_within_budget(&reads, |read, bytes| {
            count.set(count.get() + 1);
            let batch = batches[read.partition.index() as usize];
            let size = if batch <= bytes || read.min_one_batch { batch } else { 0 };
            std::future::ready(Ok(vec![0; size]))
        });
        (results.await.into_iter().map(|result| result.unwrap().len()).collect(), count.get())
    }

    #[tokio::test]
    async fn reading_stops_soon_after_the_budget_is_spent() {
        let (sizes, reads) = fetch(&[1000; 10_000], 100_500).await;
        assert_eq!((sizes.len(), sizes.iter().sum()), (10_000, 100_000));
        assert_eq!(reads, 100 + MISSES_MAX);
    }

    #[tokio::test]
    async fn large_batch_among_small_ones_is_returned_if_it_fits() {
        let batches = [100, 100, 100, 900_000, 100, 900_000, 100];
        assert_eq!(fetch(&batches, MIB).await.0, [100, 100, 100, 900_000, 100, 0, 100]);
    }

    #[tokio::test]
    async fn other_work_gets_a_turn_between_large_cached_reads() {
        let mut backlog = std::pin::pin!(fetch(&[MIB; 20], 20 * MIB));
        let mut turns = 1;
        while futures::poll!(&mut backlog).is_pending() {
            turns += 1;
        }
        assert_eq!(turns, 20);
    }

    #[tokio::test]
    async fn first_batch_is_returned_with_no_budget() {
        assert_eq!(fetch(&[2 * MIB, 100], 0).await.0, [2 * MIB, 0]);
    }
}
