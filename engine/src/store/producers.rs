//! Counts the producers that the logs know, and lets the store's user refuse new ones.
//!
//! A log forgets no producer that could still send a batch again, and a follower takes all that its
//! leader took. So the only way to bound them is to refuse new ones.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flushline_records::PartitionId;
use flushline_records::batch::Batch;

use super::Store;
use crate::error::Error;
use crate::log::{Appended, FirstBatch, Log};

/// One core's part in the count of all cores' producers.
pub(super) struct ProducerCount {
    own: Cell<usize>,
    all: Arc<AtomicUsize>,
}

impl ProducerCount {
    pub(super) fn new(all: Arc<AtomicUsize>) -> Self {
        Self { own: Cell::new(0), all }
    }

    fn set(&self, own: usize) {
        // Adding a difference that has wrapped around subtracts.
        self.all.fetch_add(own.wrapping_sub(self.own.replace(own)), Ordering::Relaxed);
    }

    fn all(&self) -> usize {
        self.all.load(Ordering::Relaxed)
    }
}

impl Store {
    /// As [`Self::append`], but a [`FirstBatch`] is staged only if `admit` agrees. `admit` must not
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
        let (count, mut is_new) = (&self.0.producer_count, false);
        let producers = count.all();
        let admit = |first: FirstBatch| {
            is_new = first.is_new;
            admit(FirstBatch { producers, ..first })
        };
        let appended = self.stage_batch(partition, batch, |log, batch| log.append(batch, admit))?;
        if is_new {
            count.set(count.own.get() + 1);
        }
        Ok(appended)
    }

    /// Counts this core's producers again, and returns the count of all cores. Only this call
    /// notices producers that were copied from a leader, or have expired.
    pub fn count_producers(&self) -> usize {
        let count = &self.0.producer_count;
        count.set(self.logs().tally().producer_count);
        count.all()
    }

    /// Forgets the transactional producers whose last transaction ended long ago. No retry of their
    /// batches can be stored: it would belong to no open transaction.
    pub fn expire_finished_producers(&self) {
        let now_ms = self.parts().env.clock.expiry_ms();
        self.update_logs_with_producers(|log| log.expire_finished_producers(now_ms));
    }

    pub(super) fn update_logs_with_producers(&self, update: impl FnMut(&mut Log)) {
        let logs = Vec::from_iter(self.logs().tally().producers.keys().copied());
        self.logs().update_each(logs, update);
    }
}
