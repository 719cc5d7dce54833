//! Reads the records of one response, and shares its bytes among its partitions.
//!
//! Memory is reserved before the read, and less of it when it is scarce, so that any number of
//! consumers make progress. That must starve no partition which the request has room for. So the
//! reservation has one batch to spare, for a partition that the first pass has left out.

use std::rc::Rc;
use std::sync::Arc;

use flushline_records::PartitionId;

use super::FetchOutcome;
use super::cursors::FetchPosition;
use crate::quota::memory::{Permit, Pool};
use crate::replica::{
    Core, FetchedBatches, IsolationLevel, OffsetSnapshot, PartitionRead, Router, Shares,
};
use crate::services::common::Common;
use crate::services::random::Random;

/// What a fetch may read, besides two batches, when half of the memory for responses is in use.
const SCARCE_BYTES: usize = 256 << 10;
/// A fetch that is no further behind than this is at the tail.
const TAIL_BYTES_MAX: u64 = 2 << 20;
/// The most partitions in a second pass.
const SECOND_READS_MAX: usize = 32;

/// A partition that has records for the consumer.
pub(super) struct Backlog {
    /// The index of its outcome.
    pub(super) place: usize,
    pub(super) partition: PartitionId,
    pub(super) position: FetchPosition,
    pub(super) snapshot: OffsetSnapshot,
}

impl Backlog {
    /// Enough for its next batch, unless the consumer allows the partition less.
    fn batch_bytes(&self) -> usize {
        self.snapshot.first_batch_bytes_max.min(self.position.bytes_max)
    }

    fn read(&self, isolation: IsolationLevel, bytes_max: usize, budget: usize) -> PartitionRead {
        PartitionRead {
            partition: self.partition,
            from: self.position.from,
            below: self.snapshot.end(isolation),
            bytes_max,
            budget_bytes: budget,
            min_one_batch: false,
        }
    }
}

struct Reservation {
    permit: Permit,
    bytes: usize,
    /// What the first pass may read, besides the first batch.
    budget_bytes: usize,
}

pub(super) struct Reads {
    router: Rc<Router>,
    random: Rc<Random>,
    responses: Arc<Pool>,
    /// For fetches at the tail, when readers of backlogs have taken all of `responses`.
    tail: Arc<Pool>,
}

impl Reads {
    pub(super) fn new(common: &Common, responses: Arc<Pool>, tail: Arc<Pool>) -> Self {
        Self { router: common.router.clone(), random: common.random.clone(), responses, tail }
    }

    /// Puts up to `bytes_max` of records into `outcomes`, and returns the memory for them. The
    /// first batch of the first backlog comes whatever its size (KIP-74).
    pub(super) async fn read(
        &self,
        backlogs: &[Backlog],
        bytes_max: usize,
        isolation: IsolationLevel,
        outcomes: &mut [FetchOutcome],
    ) -> Option<Permit> {
        let (first, later) = backlogs.split_first()?;
        let Reservation { mut permit, bytes, budget_bytes } =
            self.reserve(first, later, bytes_max).await;
        let mut shares = self.router.shares();
        for backlog in backlogs {
            let share = budget_bytes / backlogs.len();
            let mut read = backlog.read(isolation, backlog.position.bytes_max, share);
            read.min_one_batch = backlog.place == first.place;
            shares.push(backlog.partition, backlog.place, read);
        }
        self.gather(shares, isolation, outcomes).await;
        trim_to(outcomes, bytes_max);

        let spare_bytes = bytes.min(bytes_max).saturating_sub(record_bytes(outcomes));
        let is_left_out = |it: &&Backlog| {
            outcomes[it.place].as_ref().is_ok_and(|(_, batches)| batches.bytes.is_empty())
        };
        let left_out: Vec<_> = later.iter().filter(is_left_out).collect();
        if !left_out.is_empty() && spare_bytes > 0 {
            let shares = self.second_pass(left_out, spare_bytes, isolation);
            self.gather(shares, isolation, outcomes).await;
        }
        permit.shrink_to(record_bytes(outcomes));
        Some(permit)
    }

    /// Reads of about one batch each. They begin at a random partition, since a consumer without a
    /// session may name its partitions in the same order every time.
    fn second_pass(
        &self,
        mut left_out: Vec<&Backlog>,
        mut spare_bytes: usize,
        isolation: IsolationLevel,
    ) -> Shares<PartitionRead> {
        let first = self.random.below(left_out.len());
        left_out.rotate_left(first);
        let mut shares = self.router.shares();
        for backlog in left_out.into_iter().take(SECOND_READS_MAX) {
            let bytes = backlog.batch_bytes().min(spare_bytes);
            spare_bytes -= bytes;
            if bytes > 0 {
                shares.push(
                    backlog.partition,
                    backlog.place,
                    backlog.read(isolation, bytes, bytes),
                );
            }
        }
        shares
    }

    async fn gather(
        &self,
        shares: Shares<PartitionRead>,
        isolation: IsolationLevel,
        outcomes: &mut [FetchOutcome],
    ) {
        let read = move |core: Rc<Core>, reads| async move {
            core.replicas().read_for_consumer(reads, isolation).await
        };
        let collect = |place: usize, result| match (&mut outcomes[place], result) {
            (Ok((_, batches)), Ok(read)) => *batches = read,
            (outcome, Err(error)) => *outcome = Err(error),
            (Err(_), Ok(_)) => {}
        };
        self.router.gather(shares, read, collect).await;
    }

    async fn reserve(&self, first: &Backlog, later: &[Backlog], bytes_max: usize) -> Reservation {
        let all = || later.iter().chain([first]);
        let asked = all().map(|it| it.position.bytes_max).sum::<usize>().min(bytes_max);
        let spare_batch = later.iter().map(Backlog::batch_bytes).max().unwrap_or(0);
        let pool = &self.responses;
        let plentiful = pool.free_bytes().saturating_sub(pool.capacity() / 2);
        let budget_bytes = plentiful.min(pool.capacity() / 8).max(SCARCE_BYTES).min(asked);
        let with_batches = |budget_bytes: usize| {
            (budget_bytes + spare_batch).min(asked) + first.snapshot.first_batch_bytes_max
        };
        let bytes = with_batches(budget_bytes);

        // The pool serves in order, so a fetch at the tail would wait for every backlog before it.
        let lag_bytes = all().map(|it| it.snapshot.lag_bytes).fold(0, u64::saturating_add);
        if pool.free_bytes() < bytes && lag_bytes <= TAIL_BYTES_MAX {
            // The lag is only an estimate.
            let budget_bytes = budget_bytes.min(2 * lag_bytes as usize);
            let bytes = with_batches(budget_bytes);
            if let Some(permit) = self.tail.try_reserve(bytes) {
                return Reservation { permit, bytes, budget_bytes };
            }
        }
        let permit = pool.reserve(bytes).await;
        Reservation { permit, bytes: bytes.min(pool.capacity()), budget_bytes }
    }
}

pub(super) fn record_bytes(outcomes: &[FetchOutcome]) -> usize {
    outcomes.iter().flatten().map(|(_, batches)| batches.bytes.len()).sum()
}

/// Cores read in parallel, so a large first batch can leave no room for what the others read.
fn trim_to(outcomes: &mut [FetchOutcome], bytes_max: usize) {
    let mut total = 0;
    for (_, batches) in outcomes.iter_mut().flatten() {
        if total > 0 && total + batches.bytes.len() > bytes_max {
            *batches = FetchedBatches::default();
        }
        total += batches.bytes.len();
    }
}
