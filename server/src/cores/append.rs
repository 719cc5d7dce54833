//! Appends one request's batches on their core, and answers once for them all.
//!
//! A batch counts as stored only when its replica has released it.

use std::time::Duration;

use flushline_engine::batch::Batch;
use flushline_engine::{Offset, PartitionId};
use slab::Slab;
use tokio::sync::oneshot;

use super::Core;
use crate::partition::{Released, Replica, SyncDue, Waiter};
use crate::refusal::Refusal;
use crate::settings::FlushRule;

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
pub(crate) struct Receipt {
    pub(crate) outcomes: Vec<Result<Stored, Refusal>>,
    /// From this time on, the producer may be told only once the batches are durable.
    pub(crate) expires: Option<Duration>,
}

/// A share with appends that still wait.
struct Ticket {
    receipt: Receipt,
    waiting: usize,
    /// Set if a full flush window is among the causes of the wait.
    held_since: Option<Duration>,
    reply: oneshot::Sender<Receipt>,
}

/// What a core owes to producers.
#[derive(Default)]
pub(super) struct Ledger {
    tickets: Slab<Ticket>,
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

impl Receipt {
    fn expire_by(&mut self, expires: Option<Duration>) {
        self.expires = self.expires.into_iter().chain(expires).min();
    }
}

impl Core {
    pub(crate) fn append(&self, appends: Vec<Append>, reply: oneshot::Sender<Receipt>) {
        self.reconcile();
        let now = self.now();
        let mut ledger = self.ledger.borrow_mut();
        let key = ledger.tickets.vacant_key();
        let receipt = Receipt { outcomes: Vec::with_capacity(appends.len()), expires: None };
        let mut ticket = Ticket { receipt, waiting: 0, held_since: None, reply };
        let mut due: Option<SyncDue> = None;
        let (mut records_in, mut bytes_in) = (0, 0);

        for (place, Append { partition, batch }) in appends.into_iter().enumerate() {
            let outcome = self.with_replica(partition, |replica| {
                let log_start = self.store.offsets(partition)?.start();
                let mut bytes = batch.bytes().len();
                let appended = self.store.append(partition, batch)?;
                let (base_offset, next_offset) = (appended.base_offset(), appended.next_offset());
                if appended.is_duplicate() {
                    self.metrics.duplicate_batches_total.increment(1);
                    bytes = 0;
                } else {
                    records_in += next_offset - base_offset;
                    bytes_in += bytes;
                    replica.intake.records += (next_offset - base_offset) as u64;
                    replica.intake.bytes += bytes as u64;
                }
                if appended.skipped_sequence() {
                    self.metrics.sequence_gaps_total.increment(1);
                }

                let before = replica.unsynced_records();
                let waiter = Waiter { ticket: key, place, bytes };
                let (released, sync) =
                    replica.appended(next_offset, waiter, now, self.sync_time.get());
                ledger.recount(before, replica);
                due = Some(due.map_or(sync, |due| due.min(sync)));
                match released {
                    Some(released) => ticket.receipt.expire_by(released.expires),
                    None if replica.rule() == FlushRule::Strict => ticket.waiting += 1,
                    None => (ticket.waiting, ticket.held_since) = (ticket.waiting + 1, Some(now)),
                }
                Ok(Stored { partition, base_offset, next_offset, log_start })
            });
            ticket.receipt.outcomes.push(outcome);
        }

        self.metrics.records_in_total.increment(records_in as u64);
        self.metrics.bytes_in_total.increment(bytes_in as u64);
        if let Some(due) = due {
            self.schedule_sync(due, now);
        }
        match ticket.waiting {
            0 => self.answer(ticket, now),
            _ => drop(ledger.tickets.insert(ticket)),
        }
    }

    /// Releases or fails the waiters of partitions whose durable offset moved or that went offline.
    pub(super) fn settle(&self, partitions: &[PartitionId]) {
        let now = self.now();
        let (mut replicas, mut ledger) = (self.replicas.borrow_mut(), self.ledger.borrow_mut());
        for &partition in partitions {
            let Some(replica) = replicas.get_mut(&partition) else { continue };
            let before = replica.unsynced_records();
            match self.store.offsets(partition) {
                Ok(offsets) => replica.synced(offsets.durable(), now, |released| {
                    let Released { waiter, expires } = released;
                    self.end_wait(&mut ledger, &waiter, now, |receipt| receipt.expire_by(expires));
                }),
                Err(error) => replica.failed().for_each(|waiter| {
                    self.end_wait(&mut ledger, &waiter, now, |receipt| {
                        receipt.outcomes[waiter.place] = Err(error.clone().into());
                    });
                }),
            }
            ledger.recount(before, replica);
        }
    }

    /// Waits until each of the batches is durable.
    pub(crate) async fn await_durable(&self, batches: Vec<Stored>) -> Vec<Result<Stored, Refusal>> {
        let mut outcomes = Vec::with_capacity(batches.len());
        for stored in batches {
            let synced = self.store.sync(stored.partition, stored.next_offset).await;
            outcomes.push(synced.map(|()| stored).map_err(Refusal::from));
        }
        outcomes
    }

    fn end_wait(
        &self,
        ledger: &mut Ledger,
        waiter: &Waiter,
        now: Duration,
        note: impl FnOnce(&mut Receipt),
    ) {
        let ticket = &mut ledger.tickets[waiter.ticket];
        note(&mut ticket.receipt);
        ticket.waiting -= 1;
        if ticket.waiting == 0 {
            self.answer(ledger.tickets.remove(waiter.ticket), now);
        }
    }

    fn answer(&self, ticket: Ticket, now: Duration) {
        if let Some(since) = ticket.held_since {
            self.metrics.acknowledgement_hold_seconds.record(now.saturating_sub(since));
        }
        // The producer may have gone.
        let _ = ticket.reply.send(ticket.receipt);
    }
}
