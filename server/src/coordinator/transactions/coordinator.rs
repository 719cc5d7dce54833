//! The state machine for the transactional ids in one partition of `__transaction_state`.
//!
//! A transaction is committed at the moment when its decision is durable in this log. Markers are
//! sent only after that, and are sent again after each load until every partition has one. The id's
//! next transaction cannot begin until then.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flushline_records::PartitionId;
use flushline_records::batch::{Decision, Marker};

use super::messages::{
    HangingTransaction, InitProducerRequest, TransactionProgress, VerifiedPartitions,
};
use super::record::{TransactionReplay, next_number};
use super::{Outcome, Producer, TransactionError, TransactionMetadata, TransactionPhase};
use crate::config::TransactionSettings;
use crate::coordinator::runtime::{self, Name, Record, Reply};

/// The memory charged for an id in addition to its name, and for each partition in its transaction.
const ID_BYTES: usize = 512;
const PARTITION_BYTES: usize = 2 * size_of::<PartitionId>();

/// EndTxn is answered when all markers are written, or after this long.
const MARKER_WAIT_MAX: Duration = Duration::from_secs(2);

/// The delay before retrying a write that the log rejected and that no client will retry.
pub(super) const RETRY_BACKOFF: Duration = Duration::from_secs(1);

/// The runtime's context. Its `usage` is the memory charged for the ids of all cores together.
pub(super) type Context<'a> = runtime::Context<'a, TransactionSettings, AtomicUsize>;

/// A marker to write to partitions. Call [`TransactionCoordinator::complete`] once all of them have
/// it.
#[derive(Clone, Debug)]
pub(super) struct PendingMarker {
    id: Name,
    pub(super) marker: Marker,
    pub(super) partitions: BTreeSet<PartitionId>,
}

struct Entry {
    status: TransactionMetadata,
    next_timeout: Option<Duration>,
    /// The EndTxn request that waits for the markers.
    waiter: Option<Reply<(), TransactionError>>,
}

#[derive(Default)]
pub(super) struct TransactionCoordinator {
    entries: BTreeMap<Name, Entry>,
    /// Each id that has a timeout, ordered by the earliest.
    timeouts: BTreeSet<(Duration, Name)>,
    pending_markers: Vec<PendingMarker>,
}

impl TransactionCoordinator {
    /// Limits are not enforced here, so stored ids load even after a limit was lowered.
    pub(super) fn restore(TransactionReplay(stored): TransactionReplay, ctx: &mut Context) -> Self {
        let mut coordinator = Self::default();
        for (id, status) in stored {
            coordinator.apply(&id, Some(status), ctx);
        }
        coordinator
    }

    /// InitProducerId: gives the caller a new epoch, which fences earlier producers of the id. If a
    /// transaction is open, this starts its abort and fails with `Ending`, and the client retries.
    pub(super) fn init_producer(
        &mut self,
        id: &Name,
        request: InitProducerRequest,
        ctx: &mut Context,
    ) -> Outcome<Producer> {
        let InitProducerRequest { timeout_ms, former, fresh_id } = request;
        if !(1..=ctx.settings.timeout_ms_max).contains(&timeout_ms) {
            return Err(TransactionError::InvalidTimeout);
        }
        let (mut producer, mut number) = (Producer { id: fresh_id, epoch: 0 }, 0);
        if let Some(Entry { status, .. }) = self.entries.get(id) {
            let is_retry = former.is_some() && former == status.previous_producer;
            if !is_retry && former.is_some_and(|former| former != status.producer) {
                return Err(TransactionError::Fenced);
            }
            match status.phase {
                TransactionPhase::Ending(_) => return Err(TransactionError::Ending),
                TransactionPhase::Open => {
                    self.store(id, status.fenced(former), ctx)?;
                    return Err(TransactionError::Ending);
                }
                TransactionPhase::Empty | TransactionPhase::Ended(_) => {}
            }
            // `i16::MAX` is reserved for the abort that fences a producer. When the epochs run out,
            // the id gets a new producer id.
            let epoch = status.producer.epoch.saturating_add(i16::from(!is_retry));
            if epoch < i16::MAX {
                (producer, number) = (Producer { epoch, ..status.producer }, status.number);
            }
        }
        let status = TransactionMetadata {
            producer,
            previous_producer: former,
            timeout_ms,
            number,
            phase: TransactionPhase::Empty,
            partitions: BTreeSet::new(),
            opened_ms: -1,
            changed_ms: 0,
        };
        self.store(id, status, ctx)?;
        Ok(producer)
    }

    /// Adds partitions to the producer's transaction, and opens one if it has none.
    pub(super) fn add(
        &mut self,
        id: &Name,
        caller: Producer,
        mut partitions: BTreeSet<PartitionId>,
        ctx: &mut Context,
    ) -> Outcome<()> {
        let mut status = match self.status_of(id, caller)? {
            TransactionMetadata { phase: TransactionPhase::Ending(_), .. } => {
                return Err(TransactionError::Ending);
            }
            open @ TransactionMetadata { phase: TransactionPhase::Open, .. }
                if partitions.is_subset(&open.partitions) =>
            {
                return Ok(());
            }
            status => status.clone(),
        };
        if status.phase != TransactionPhase::Open {
            (status.phase, status.opened_ms) = (TransactionPhase::Open, ctx.wall_ms);
            status.number = next_number(status.number);
            // The producer is using its new epoch, so it will not retry InitProducerId.
            status.previous_producer = None;
        }
        status.partitions.append(&mut partitions);
        self.store(id, status, ctx)
    }

    /// Returns the producer's latest transaction, and those of `partitions` that are in it. None
    /// are, unless it is open.
    pub(super) fn verify_partitions(
        &self,
        id: &Name,
        caller: Producer,
        mut partitions: Vec<PartitionId>,
    ) -> Outcome<VerifiedPartitions> {
        let status = self.status_of(id, caller)?;
        partitions
            .retain(|it| status.phase == TransactionPhase::Open && status.partitions.contains(it));
        Ok((status.transaction(), partitions))
    }

    /// EndTxn: stores the decision. The reply waits for the markers, up to [`MARKER_WAIT_MAX`].
    pub(super) fn end(
        &mut self,
        id: &Name,
        caller: Producer,
        decision: Decision,
        reply: Reply<(), TransactionError>,
        ctx: &mut Context,
    ) {
        let outcome = self.decide(id, caller, decision, ctx);
        match self.entries.get_mut(id).filter(|it| outcome.is_ok() && it.status.is_in_progress()) {
            Some(entry) => entry.waiter = Some(reply),
            None => ctx.respond(reply, outcome),
        }
    }

    fn decide(
        &mut self,
        id: &Name,
        caller: Producer,
        decision: Decision,
        ctx: &mut Context,
    ) -> Outcome<()> {
        let status = self.status_of(id, caller)?;
        match status.phase {
            TransactionPhase::Open => self.store(
                id,
                TransactionMetadata { phase: TransactionPhase::Ending(decision), ..status.clone() },
                ctx,
            ),
            TransactionPhase::Ending(earlier) if earlier == decision => {
                Err(TransactionError::Ending)
            }
            TransactionPhase::Ended(earlier) if earlier == decision => Ok(()),
            _ => Err(TransactionError::NotOpen),
        }
    }

    /// Makes sure that the partition of a hanging transaction gets a marker. Returns false if no id
    /// in this shard has the producer. The marker is sent like any other, so the producer's next
    /// transaction cannot overtake it.
    pub(super) fn force_end(
        &mut self,
        hanging: HangingTransaction,
        ctx: &mut Context,
    ) -> Outcome<bool> {
        let found = self.statuses().find(|(_, status)| status.producer.id == hanging.producer.id);
        let Some((id, mut status)) = found.map(|(id, status)| (id.clone(), status.clone())) else {
            return Ok(false);
        };
        let progress = TransactionProgress {
            number: status.number,
            is_open: status.phase == TransactionPhase::Open,
        };
        match status.phase {
            TransactionPhase::Ending(_) => return Err(TransactionError::Ending),
            // The hanging transaction may have ended since the caller looked, and its successor
            // must not be aborted by mistake. The caller looks at the partition again.
            _ if hanging.seen != Some(progress) => return Err(TransactionError::Moved(progress)),
            TransactionPhase::Open => status = status.fenced(None),
            // The partition lost the marker of the latest transaction. Send the same decision
            // again.
            TransactionPhase::Ended(decision) if status.number == hanging.number_min() => {
                (status.phase, status.opened_ms) =
                    (TransactionPhase::Ending(decision), ctx.wall_ms);
            }
            // The hanging transaction is older, and its decision is no longer known. Abort it with
            // the marker of a new, empty transaction.
            TransactionPhase::Empty | TransactionPhase::Ended(_) => {
                let number = next_number(status.number.max(hanging.last_ended));
                status =
                    TransactionMetadata { number, opened_ms: ctx.wall_ms, ..status.fenced(None) };
            }
        }
        status.partitions.insert(hanging.partition);
        self.store(&id, status, ctx)?;
        Ok(true)
    }

    /// Completes the transaction, now that all its partitions have the marker.
    pub(super) fn complete(&mut self, pending: &PendingMarker, ctx: &mut Context) -> Outcome<()> {
        let PendingMarker { id, marker, .. } = pending;
        let is_due = |entry: &&mut Entry| entry.status.marker() == Some(*marker);
        let Some(Entry { status, waiter, .. }) = self.entries.get_mut(id).filter(is_due) else {
            return Ok(());
        };
        // The decision and the markers are durable already, so this reply need not be deferred.
        if let Some(waiter) = waiter.take() {
            let _ = waiter.send(Ok(()));
        }
        let (phase, partitions) = (TransactionPhase::Ended(marker.decision()), BTreeSet::new());
        let ended = TransactionMetadata { phase, partitions, ..*status };
        self.store(id, ended, ctx)
    }

    pub(super) fn describe(&self, id: &Name) -> Outcome<TransactionMetadata> {
        Ok(self.entries.get(id).ok_or(TransactionError::UnknownId)?.status.clone())
    }

    pub(super) fn statuses(&self) -> impl Iterator<Item = (&Name, &TransactionMetadata)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.status))
    }

    /// Call this only when all writes so far are durable: a marker must never precede its decision.
    pub(super) fn take_pending_markers(&mut self) -> Vec<PendingMarker> {
        std::mem::take(&mut self.pending_markers)
    }

    pub(super) fn unload(self, usage: &AtomicUsize) {
        usage.fetch_sub(
            self.statuses().map(|(id, status)| bytes_of(id, Some(status))).sum(),
            Relaxed,
        );
    }

    /// When [`Self::handle_timeouts`] should next run.
    pub(super) fn next_timeout(&self) -> Option<Duration> {
        self.timeouts.first().map(|&(at, _)| at)
    }

    /// Aborts timed-out transactions, answers EndTxn requests that have waited too long for
    /// markers, and deletes expired ids.
    pub(super) fn handle_timeouts(&mut self, ctx: &mut Context) {
        let due = self.timeouts.iter().take_while(|&&(at, _)| at <= ctx.now);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.set_timeout(&id, None);
            let Some(Entry { status, waiter, .. }) = self.entries.get_mut(&id) else { continue };
            let outcome = match status.phase {
                TransactionPhase::Open => {
                    let (fenced, timeout_ms) = (status.fenced(None), status.timeout_ms);
                    self.store(&id, fenced, ctx).inspect(|()| {
                        tracing::info!(
                            "aborted the transaction of {id:?}, open for over {timeout_ms} ms"
                        );
                    })
                }
                TransactionPhase::Ending(_) => {
                    if let Some(waiter) = waiter.take() {
                        ctx.respond(waiter, Ok(()));
                    }
                    Ok(())
                }
                TransactionPhase::Empty | TransactionPhase::Ended(_) => self.write(&id, None, ctx),
            };
            if outcome.is_err() {
                self.set_timeout(&id, Some(ctx.now + RETRY_BACKOFF));
            }
        }
    }

    /// The id's status, if `caller` is its current producer.
    fn status_of(&self, id: &Name, caller: Producer) -> Outcome<&TransactionMetadata> {
        let status = &self.entries.get(id).ok_or(TransactionError::UnknownProducer)?.status;
        if caller.id != status.producer.id {
            Err(TransactionError::UnknownProducer)
        } else if caller.epoch != status.producer.epoch {
            Err(TransactionError::Fenced)
        } else {
            Ok(status)
        }
    }

    fn store(&mut self, id: &Name, status: TransactionMetadata, ctx: &mut Context) -> Outcome<()> {
        debug_assert!(status.is_in_progress() || status.partitions.is_empty());
        self.write(id, Some(TransactionMetadata { changed_ms: ctx.wall_ms, ..status }), ctx)
    }

    fn write(
        &mut self,
        id: &Name,
        status: Option<TransactionMetadata>,
        ctx: &mut Context,
    ) -> Outcome<()> {
        let old = self.entries.get(id).map(|entry| &entry.status);
        let growth = bytes_of(id, status.as_ref()).saturating_sub(bytes_of(id, old));
        let record = Record::new(id, status.as_ref());
        // An eighth of the limit is closed to new ids, so that existing ids can still open
        // transactions.
        let bytes_max = ctx.settings.bytes_max;
        let bytes_max = if old.is_some() { bytes_max } else { bytes_max - bytes_max / 8 };
        if growth > 0 && ctx.usage.load(Relaxed) + growth > bytes_max {
            return Err(TransactionError::Full);
        } else if growth > 0 && record.size() > ctx.record_bytes_max {
            return Err(TransactionError::TooLarge);
        }
        ctx.log.append(&[record])?;
        self.apply(id, status, ctx);
        Ok(())
    }

    /// Every change goes through here, which keeps `timeouts`, `pending_markers` and the usage
    /// counter in step.
    fn apply(&mut self, id: &Name, status: Option<TransactionMetadata>, ctx: &mut Context) {
        self.set_timeout(id, None);
        let old = self.entries.remove(id).map(|entry| entry.status);
        // A negative difference wraps around, so adding it subtracts.
        let growth = bytes_of(id, status.as_ref()).wrapping_sub(bytes_of(id, old.as_ref()));
        ctx.usage.fetch_add(growth, Relaxed);
        let Some(status) = status else { return };

        // Clamped, because the previous coordinator's clock may have been ahead of this node's.
        let remaining = |since_ms: i64, total_ms: i64| {
            let elapsed_ms = ctx.expiry_ms.saturating_sub(since_ms).clamp(0, total_ms);
            Duration::from_millis((total_ms - elapsed_ms).cast_unsigned())
        };
        let wait = match status.phase {
            TransactionPhase::Open => remaining(status.opened_ms, status.timeout_ms.into()),
            TransactionPhase::Ending(_) => MARKER_WAIT_MAX,
            TransactionPhase::Empty | TransactionPhase::Ended(_) => {
                remaining(status.changed_ms, ctx.settings.id_idle_ms)
            }
        };
        if let Some(marker) = status.marker() {
            let (id, partitions) = (id.clone(), status.partitions.clone());
            self.pending_markers.push(PendingMarker { id, marker, partitions });
        }
        self.entries.insert(id.clone(), Entry { status, next_timeout: None, waiter: None });
        self.set_timeout(id, Some(ctx.now + wait));
    }

    fn set_timeout(&mut self, id: &Name, timeout: Option<Duration>) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if let Some(old) = std::mem::replace(&mut entry.next_timeout, timeout) {
            self.timeouts.remove(&(old, id.clone()));
        }
        if let Some(new) = timeout {
            self.timeouts.insert((new, id.clone()));
        }
    }
}

fn bytes_of(id: &Name, status: Option<&TransactionMetadata>) -> usize {
    status.map_or(0, |status| ID_BYTES + id.len() + PARTITION_BYTES * status.partitions.len())
}
