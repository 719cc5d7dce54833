//! Lets a store's user decide which producers its logs come to know, and counts them.
//!
//! A log forgets no producer that could still send a batch again, and a follower takes all that its
//! leader took. So the only way to bound them is to refuse new ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flushline_records::PartitionId;
use flushline_records::batch::Batch;

use super::Store;
use crate::log::Log;
use crate::{Appended, Error};

/// A batch that continues no sequence which its log knows.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FirstBatch {
    pub producer: i64,
    pub epoch: i16,
    pub sequence: i32,
    /// The log does not know the producer. Otherwise the batch skips what a crash may have lost.
    pub is_new: bool,
    /// The log has lost and forgotten nothing, so the producer has never written to it.
    pub is_first_ever: bool,
    /// About how many producers the logs of all cores know. Each counts once for each log.
    pub producers: usize,
}

/// One core's part in the count of all cores' producers.
#[derive(Default)]
pub(crate) struct ProducerCount {
    own: usize,
    all: Arc<AtomicUsize>,
}

impl ProducerCount {
    pub(crate) fn within(all: Arc<AtomicUsize>) -> Self {
        Self { own: 0, all }
    }

    fn set(&mut self, own: usize) {
        // Adding a difference that has wrapped around subtracts.
        self.all.fetch_add(own.wrapping_sub(self.own), Ordering::Relaxed);
        self.own = own;
    }

    fn all(&self) -> usize {
        self.all.load(Ordering::Relaxed)
    }
}

impl Store {
    /// As [`Self::append`], but a [`FirstBatch`] is staged only if `admit` agrees. That must not
    /// call the store.
    ///
    /// # Errors
    /// As [`Self::append`], or what `admit` returned.
    pub fn append_if(
        &self,
        partition: PartitionId,
        batch: Batch,
        admit: impl FnOnce(FirstBatch) -> Result<(), Error>,
    ) -> Result<Appended, Error> {
        let (state, mut is_new) = (&self.core().state, false);
        let producers = state.borrow().producers.all();
        let admit = |first: FirstBatch| {
            is_new = first.is_new;
            admit(FirstBatch { producers, ..first })
        };
        let appended = self.stage_batch(partition, batch, |log, batch| log.append(batch, admit))?;
        if is_new {
            let count = &mut state.borrow_mut().producers;
            count.set(count.own + 1);
        }
        Ok(appended)
    }

    /// Counts this core's producers afresh, and returns the count of all cores. Only this notices
    /// those that were copied from a leader, or have gone.
    pub fn count_producers(&self) -> usize {
        let state = &mut *self.core().state.borrow_mut();
        state.producers.set(state.logs.values().map(Log::producer_count).sum());
        state.producers.all()
    }

    /// Forgets the transactional producers whose last transaction ended long ago. No retry of their
    /// batches can be stored: it would belong to no open transaction.
    pub fn expire_finished_producers(&self) {
        let now_ms = self.core().clock.expiry_ms();
        for log in self.core().state.borrow_mut().logs.values_mut() {
            log.expire_finished_producers(now_ms);
        }
    }
}
