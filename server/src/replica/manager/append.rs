//! Appends one request's batches on their core, and answers once for them all.
//!
//! A batch counts as stored only when its replica has released it.

use std::cell::RefMut;
use std::time::Duration;

use flushline_engine::Error;
use flushline_records::batch::Batch;
use flushline_records::{Offset, PartitionId};
use slab::Slab;
use tokio::sync::oneshot;

use super::Core;
use super::admission::Attempts;
use crate::api_error::ApiError;
use crate::config::FlushRule;
use crate::replica::partition::{Acks, Answer, Intake, Replica, SyncDue, Waiter};

pub(crate) struct Append {
    pub(crate) partition: PartitionId,
    pub(crate) batch: Batch,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    pub(crate) partition: PartitionId,
    pub(crate) base_offset: Offset,
    pub(crate) next_offset: Offset,
    pub(crate) log_start: Offset,
}

/// The answer to one core's share of a request.
#[derive(Default)]
pub(crate) struct AppendResult {
    pub(crate) outcomes: Vec<Result<Stored, ApiError>>,
    /// From this time on, the producer may be told only once the batches are durable.
    pub(crate) expires: Option<Duration>,
}

/// A share with appends that still wait.
struct Ticket {
    receipt: AppendResult,
    waiting: usize,
    /// Set if a full flush window is among the causes of the wait.
    held_since: Option<Duration>,
    reply: oneshot::Sender<AppendResult>,
}

/// What a core owes to producers.
#[derive(Default)]
pub(super) struct Ledger {
    tickets: Slab<Ticket>,
    pub(super) attempts: Attempts,
    unsynced_records: i64,
    pub(super) unsynced_records_peak: i64,
    pub(super) partition_unsynced_records_peak: i64,
}

impl Ledger {
    /// Notes what became of a replica that had `before` unsynced records.
    fn recount(&mut self, before: i64, replica: &Replica) {
        let after = replica.unsynced_records();
        self.unsynced_records += after - before;
        self.unsynced_records_peak = self.unsynced_records_peak.max(self.unsynced_records);
        self.partition_unsynced_records_peak = self.partition_unsynced_records_peak.max(after);
    }
}

impl Core {
    pub(crate) fn append(
        &self,
        appends: Vec<Append>,
        acks: Acks,
        reply: oneshot::Sender<AppendResult>,
    ) {
        self.reconcile();
        let (now, sync_time) = (self.now(), self.sync_time.get());
        let deadline = if let Acks::All(patience) = acks { Some(now + patience) } else { None };
        let receipt = AppendResult { outcomes: Vec::with_capacity(appends.len()), expires: None };
        // This call counts as a wait, so that no answer leaves before its last append.
        let ticket = Ticket { receipt, waiting: 1, held_since: None, reply };
        let ticket = self.ledger.borrow_mut().tickets.insert(ticket);
        let entry = || RefMut::map(self.ledger.borrow_mut(), |ledger| &mut ledger.tickets[ticket]);
        let mut due: Option<SyncDue> = None;
        let mut intake = Intake::default();

        for (place, Append { partition, batch }) in appends.into_iter().enumerate() {
            let outcome = self.with_replica(partition, |replica| {
                replica.check_writable(acks)?;
                let (stored, bytes) = self.store_batch(partition, batch)?;
                if bytes > 0 {
                    for intake in [&mut intake, &mut replica.intake] {
                        intake.records += (stored.next_offset - stored.base_offset) as u64;
                        intake.bytes += bytes as u64;
                    }
                }
                self.require_syncs(partition, replica);
                entry().receipt.outcomes.push(Ok(stored));
                entry().waiting += 1;

                let waiter = Waiter { ticket, place, end: stored.next_offset, deadline };
                let (sync, is_held) = self.drive(replica, |replica, answer| {
                    replica.appended(waiter, bytes, (now, sync_time), answer)
                });
                due = Some(due.map_or(sync, |due| due.min(sync)));
                if is_held && replica.rule() != FlushRule::Strict {
                    entry().held_since = Some(now);
                }
                Ok(())
            });
            if let Err(refusal) = outcome {
                entry().receipt.outcomes.push(Err(refusal));
            }
        }

        self.metrics.records_in_total.increment(intake.records);
        self.metrics.bytes_in_total.increment(intake.bytes);
        if let Some(due) = due {
            self.schedule_sync(due, now);
        }
        self.end_wait(&mut self.ledger.borrow_mut(), ticket);
    }

    /// Also returns the bytes that the log has gained: none, if it had the batch already.
    fn store_batch(
        &self,
        partition: PartitionId,
        batch: Batch,
    ) -> Result<(Stored, usize), ApiError> {
        let (log_start, bytes) = (self.store.offsets(partition)?.start(), batch.bytes().len());
        let appended = self
            .store
            .append_if(partition, batch, |first| self.admit_producer(partition, first))?;
        if appended.is_duplicate() {
            self.metrics.duplicate_batches_total.increment(1);
        } else if appended.skipped_sequence() {
            self.metrics.sequence_gaps_total.increment(1);
        }
        let (base_offset, next_offset) = (appended.base_offset(), appended.next_offset());
        let stored = Stored { partition, base_offset, next_offset, log_start };
        Ok((stored, if appended.is_duplicate() { 0 } else { bytes }))
    }

    /// No window applies to transactional batches and their markers, on any replica.
    pub(crate) fn require_syncs(&self, partition: PartitionId, replica: &mut Replica) {
        if replica.rule() != FlushRule::Strict
            && let Ok(Some(end)) = self.store.unsynced_transactional(partition)
        {
            replica.require_sync(end);
        }
    }

    /// Lets `work` change a replica, and answers the producers whose waits that ends.
    pub(crate) fn drive<T>(
        &self,
        replica: &mut Replica,
        work: impl FnOnce(&mut Replica, Answer) -> T,
    ) -> T {
        let (ledger, before) = (&mut *self.ledger.borrow_mut(), replica.unsynced_records());
        let result = work(replica, &mut |waiter, outcome| {
            let receipt = &mut ledger.tickets[waiter.ticket].receipt;
            match outcome {
                Ok(expires) => receipt.expires = receipt.expires.into_iter().chain(expires).min(),
                Err(refusal) => receipt.outcomes[waiter.place] = Err(refusal),
            }
            self.end_wait(ledger, waiter.ticket);
        });
        ledger.recount(before, replica);
        result
    }

    /// Releases or fails the waiters of partitions whose durable offset moved or that went offline.
    pub(crate) fn settle(&self, partitions: &[PartitionId]) {
        let (now, mut replicas) = (self.now(), self.replicas.borrow_mut());
        for &partition in partitions {
            let Some(replica) = replicas.get_mut(&partition) else { continue };
            match self.store.offsets(partition) {
                Ok(offsets) => self.drive(replica, |replica, answer| {
                    replica.synced(offsets.durable(), now, answer);
                }),
                Err(error) => self.stand_down(partition, replica, replica.epoch(), &error.into()),
            }
        }
    }

    /// Waits until each of the batches is durable.
    pub(crate) async fn await_durable(
        &self,
        batches: Vec<Stored>,
    ) -> Vec<Result<Stored, ApiError>> {
        let mut outcomes = Vec::with_capacity(batches.len());
        for stored in batches {
            outcomes.push(match self.store.sync(stored.partition, stored.next_offset).await {
                Ok(()) => Ok(stored),
                // A new leader has had it cut.
                Err(Error::OffsetOutOfRange) => Err(ApiError::NotLeader),
                Err(error) => Err(error.into()),
            });
        }
        outcomes
    }

    fn end_wait(&self, ledger: &mut Ledger, key: usize) {
        ledger.tickets[key].waiting -= 1;
        if ledger.tickets[key].waiting == 0 {
            let ticket = ledger.tickets.remove(key);
            if let Some(since) = ticket.held_since {
                self.metrics.acknowledgement_hold_seconds.record(self.now().saturating_sub(since));
            }
            // The producer may have gone.
            let _ = ticket.reply.send(ticket.receipt);
        }
    }
}
