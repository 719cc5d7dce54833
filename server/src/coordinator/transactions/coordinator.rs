//! The transactional ids that one partition of `__transaction_state` holds, as a state machine.
//!
//! A transaction commits at the moment that its decision is durable here. Markers are sent only
//! after that, and again after each load, until every partition has one; the id's next transaction
//! waits for that too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flushline_records::PartitionId;
use flushline_records::batch::{Decision, Marker, Transaction};
use serde::{Deserialize, Serialize};

use super::record::Stored;
use super::{Outcome, Phase, Producer, Status, TransactionError};
use crate::config::TransactionSettings;
use crate::coordinator::runtime::{self, Name, Record, Reply};

/// What an id costs in memory beside its name, and what each partition of its transaction does.
const ID_BYTES: usize = 512;
const PARTITION_BYTES: usize = 2 * size_of::<PartitionId>();

/// A producer hears of its commit once all markers are written, or after this long.
const MARKER_WAIT_MAX: Duration = Duration::from_secs(2);

/// After the log has refused what no caller will ask for again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Its usage is the memory that the ids of all cores hold together.
pub(super) type Turn<'a> = runtime::Turn<'a, TransactionSettings, AtomicUsize>;

/// A producer's open transaction, and some of the partitions that it includes.
pub(crate) type Vouched = (Transaction, Vec<PartitionId>);

/// A marker to write to partitions. [`Coordinator::marked`] is to hear when they all have it.
#[derive(Clone, Debug)]
pub(super) struct Errand {
    id: Name,
    pub(super) marker: Marker,
    pub(super) partitions: BTreeSet<PartitionId>,
}

/// A producer's request for an epoch of its own.
#[derive(Clone, Copy)]
pub(crate) struct Takeover {
    pub(crate) timeout_ms: i32,
    /// What it has been so far, if it is recovering from an error rather than starting.
    pub(crate) former: Option<Producer>,
    /// A producer id that nobody has had, in case one is needed.
    pub(crate) fresh_id: i64,
}

/// A transaction that is open in a partition, and that an operator wants aborted.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Hanging {
    pub(crate) partition: PartitionId,
    pub(crate) producer: Producer,
    /// The number of the producer's last transaction that the partition has seen end, or 0.
    pub(crate) last_ended: i32,
    /// Where the coordinator stood before the partition was last seen to have it open.
    pub(crate) seen: Option<Standing>,
}

/// The number of a producer's latest transaction, and whether that is open.
pub(crate) type Standing = (i32, bool);

impl Hanging {
    /// The lowest number that it can have.
    pub(super) fn number_min(self) -> i32 {
        next_number(self.last_ended)
    }
}

struct Entry {
    status: Status,
    alarm: Option<Duration>,
    /// The producer that waits for its markers.
    waiter: Option<Reply<(), TransactionError>>,
}

#[derive(Default)]
pub(super) struct Coordinator {
    entries: BTreeMap<Name, Entry>,
    alarms: BTreeSet<(Duration, Name)>,
    errands: Vec<Errand>,
}

impl Coordinator {
    /// Takes up where the log ends. No limit applies to what was stored.
    pub(super) fn restore(Stored(stored): Stored, turn: &mut Turn) -> Self {
        let mut coordinator = Self::default();
        stored.into_iter().for_each(|(id, status)| coordinator.apply(&id, Some(status), turn));
        coordinator
    }

    /// Shuts every earlier producer of the id out. One that has a transaction open is aborted
    /// first, and the caller has to ask again.
    pub(super) fn take_over(
        &mut self,
        id: &Name,
        it: Takeover,
        turn: &mut Turn,
    ) -> Outcome<Producer> {
        let Takeover { timeout_ms, former, fresh_id } = it;
        if !(1..=turn.settings.timeout_ms_max).contains(&timeout_ms) {
            return Err(TransactionError::InvalidTimeout);
        }
        let (mut producer, mut number) = (Producer { id: fresh_id, epoch: 0 }, 0);
        if let Some(Entry { status, .. }) = self.entries.get(id) {
            let is_repeat = former.is_some() && former == status.predecessor;
            match status.phase {
                _ if !is_repeat && former.is_some_and(|former| former != status.producer) => {
                    return Err(TransactionError::Fenced);
                }
                Phase::Ending(_) => return Err(TransactionError::Ending),
                Phase::Open => {
                    self.store(id, status.fenced(former), turn)?;
                    return Err(TransactionError::Ending);
                }
                Phase::Empty | Phase::Ended(_) => {}
            }
            // The last epoch is kept for fencing.
            let epoch = status.producer.epoch.saturating_add(i16::from(!is_repeat));
            if epoch < i16::MAX {
                (producer, number) = (Producer { epoch, ..status.producer }, status.number);
            }
        }
        let status = Status {
            producer,
            predecessor: former,
            timeout_ms,
            number,
            phase: Phase::Empty,
            partitions: BTreeSet::new(),
            opened_ms: -1,
            changed_ms: 0,
        };
        self.store(id, status, turn).map(|()| producer)
    }

    /// Adds partitions to the producer's transaction, and opens one if it has none.
    pub(super) fn add(
        &mut self,
        id: &Name,
        caller: Producer,
        mut partitions: BTreeSet<PartitionId>,
        turn: &mut Turn,
    ) -> Outcome<()> {
        let mut status = match self.status_of(id, caller)? {
            Status { phase: Phase::Ending(_), .. } => return Err(TransactionError::Ending),
            open @ Status { phase: Phase::Open, .. } if partitions.is_subset(&open.partitions) => {
                return Ok(());
            }
            status => status.clone(),
        };
        if status.phase != Phase::Open {
            (status.phase, status.opened_ms) = (Phase::Open, turn.wall_ms);
            status.number = next_number(status.number);
            // Its use of the epoch shows that it got the answer.
            status.predecessor = None;
        }
        status.partitions.append(&mut partitions);
        self.store(id, status, turn)
    }

    /// The producer's open transaction, and those of `partitions` that it includes.
    pub(super) fn vouch(
        &self,
        id: &Name,
        caller: Producer,
        mut partitions: Vec<PartitionId>,
    ) -> Outcome<Vouched> {
        let status = self.status_of(id, caller)?;
        partitions.retain(|it| status.phase == Phase::Open && status.partitions.contains(it));
        Ok((status.transaction(), partitions))
    }

    pub(super) fn end(
        &mut self,
        id: &Name,
        caller: Producer,
        decision: Decision,
        reply: Reply<(), TransactionError>,
        turn: &mut Turn,
    ) {
        let outcome = self.decide(id, caller, decision, turn);
        match self.entries.get_mut(id).filter(|it| outcome.is_ok() && it.status.is_under_way()) {
            Some(entry) => entry.waiter = Some(reply),
            None => turn.answer(reply, outcome),
        }
    }

    fn decide(
        &mut self,
        id: &Name,
        caller: Producer,
        decision: Decision,
        turn: &mut Turn,
    ) -> Outcome<()> {
        let status = self.status_of(id, caller)?;
        match status.phase {
            Phase::Open => {
                self.store(id, Status { phase: Phase::Ending(decision), ..status.clone() }, turn)
            }
            Phase::Ending(earlier) if earlier == decision => Err(TransactionError::Ending),
            Phase::Ended(earlier) if earlier == decision => Ok(()),
            _ => Err(TransactionError::NotOpen),
        }
    }

    /// Sees to it that the partition gets a marker, if an id here has the producer, and says
    /// whether one has. The marker takes the usual way, so no later transaction can overtake it.
    pub(super) fn force_end(&mut self, hanging: Hanging, turn: &mut Turn) -> Outcome<bool> {
        let found = self.statuses().find(|(_, status)| status.producer.id == hanging.producer.id);
        let Some((id, mut status)) = found.map(|(id, status)| (id.clone(), status.clone())) else {
            return Ok(false);
        };
        let standing = (status.number, status.phase == Phase::Open);
        match status.phase {
            Phase::Ending(_) => return Err(TransactionError::Ending),
            // It may have ended since, and the next one must not be aborted in its place.
            _ if hanging.seen != Some(standing) => return Err(TransactionError::Moved(standing)),
            Phase::Open => status = status.fenced(None),
            // The partition has lost the marker of this very transaction, whose decision stands.
            Phase::Ended(decision) if status.number == hanging.number_min() => {
                (status.phase, status.opened_ms) = (Phase::Ending(decision), turn.wall_ms);
            }
            // Its decision is forgotten, so it is aborted as part of a transaction of no records.
            Phase::Empty | Phase::Ended(_) => {
                let number = next_number(status.number.max(hanging.last_ended));
                status = Status { number, opened_ms: turn.wall_ms, ..status.fenced(None) };
            }
        }
        status.partitions.insert(hanging.partition);
        self.store(&id, status, turn).map(|()| true)
    }

    /// Every partition of the errand holds its marker.
    pub(super) fn marked(&mut self, errand: &Errand, turn: &mut Turn) -> Outcome<()> {
        let Errand { id, marker, .. } = errand;
        let is_due = |entry: &&mut Entry| entry.status.marker() == Some(*marker);
        let Some(Entry { status, waiter, .. }) = self.entries.get_mut(id).filter(is_due) else {
            return Ok(());
        };
        // The answer rests on nothing that this turn writes.
        waiter.take().map(|waiter| waiter.send(Ok(())));
        let (phase, partitions) = (Phase::Ended(marker.decision()), BTreeSet::new());
        let ended = Status { phase, partitions, ..*status };
        self.store(id, ended, turn)
    }

    pub(super) fn describe(&self, id: &Name) -> Outcome<Status> {
        Ok(self.entries.get(id).ok_or(TransactionError::UnknownId)?.status.clone())
    }

    pub(super) fn statuses(&self) -> impl Iterator<Item = (&Name, &Status)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.status))
    }

    /// Only for a caller that knows all turns so far to be durable.
    pub(super) fn take_errands(&mut self) -> Vec<Errand> {
        std::mem::take(&mut self.errands)
    }

    pub(super) fn unload(self, usage: &AtomicUsize) {
        usage.fetch_sub(
            self.statuses().map(|(id, status)| bytes_of(id, Some(status))).sum(),
            Relaxed,
        );
    }

    /// When [`Self::ring`] next has something to do.
    pub(super) fn alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|&(at, _)| at)
    }

    /// Aborts the transactions that have timed out, and forgets the ids that have expired.
    pub(super) fn ring(&mut self, turn: &mut Turn) {
        let due = self.alarms.iter().take_while(|&&(at, _)| at <= turn.now);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.set_alarm(&id, None);
            let Some(Entry { status, waiter, .. }) = self.entries.get_mut(&id) else { continue };
            let outcome = match status.phase {
                Phase::Open => {
                    let (fenced, timeout_ms) = (status.fenced(None), status.timeout_ms);
                    self.store(&id, fenced, turn).inspect(|()| {
                        tracing::info!(
                            "aborted the transaction of {id:?}, open for over {timeout_ms} ms"
                        );
                    })
                }
                Phase::Ending(_) => {
                    waiter.take().into_iter().for_each(|waiter| turn.answer(waiter, Ok(())));
                    Ok(())
                }
                Phase::Empty | Phase::Ended(_) => self.write(&id, None, turn),
            };
            if outcome.is_err() {
                self.set_alarm(&id, Some(turn.now + RETRY_PAUSE));
            }
        }
    }

    fn status_of(&self, id: &Name, caller: Producer) -> Outcome<&Status> {
        let status = &self.entries.get(id).ok_or(TransactionError::UnknownProducer)?.status;
        status.check(caller).map(|()| status)
    }

    fn store(&mut self, id: &Name, status: Status, turn: &mut Turn) -> Outcome<()> {
        self.write(id, Some(Status { changed_ms: turn.wall_ms, ..status }), turn)
    }

    fn write(&mut self, id: &Name, status: Option<Status>, turn: &mut Turn) -> Outcome<()> {
        let old = self.entries.get(id).map(|entry| &entry.status);
        let growth = bytes_of(id, status.as_ref()).saturating_sub(bytes_of(id, old));
        let record = Record::new(id, status.as_ref());
        // New ids leave an eighth, so that those which exist can go on opening transactions.
        let bytes_max = turn.settings.bytes_max;
        let bytes_max = if old.is_some() { bytes_max } else { bytes_max - bytes_max / 8 };
        if growth > 0 && turn.usage.load(Relaxed) + growth > bytes_max {
            return Err(TransactionError::Full);
        } else if growth > 0 && record.size() > turn.record_bytes_max {
            return Err(TransactionError::TooLarge);
        }
        turn.log.append(&[record])?;
        self.apply(id, status, turn);
        Ok(())
    }

    /// Every change passes through here, which keeps the alarms, errands and usage true.
    fn apply(&mut self, id: &Name, status: Option<Status>, turn: &mut Turn) {
        self.set_alarm(id, None);
        let old = self.entries.remove(id).map(|entry| entry.status);
        // Adding a difference that has wrapped around subtracts.
        let growth = bytes_of(id, status.as_ref()).wrapping_sub(bytes_of(id, old.as_ref()));
        turn.usage.fetch_add(growth, Relaxed);
        let Some(status) = status else { return };

        // Another node's clock may have been ahead of this one.
        let left = |since_ms: i64, all_ms: i64| {
            let passed_ms = turn.expiry_ms.saturating_sub(since_ms).clamp(0, all_ms);
            Duration::from_millis((all_ms - passed_ms).cast_unsigned())
        };
        let wait = match status.phase {
            Phase::Open => left(status.opened_ms, status.timeout_ms.into()),
            Phase::Ending(_) => MARKER_WAIT_MAX,
            Phase::Empty | Phase::Ended(_) => left(status.changed_ms, turn.settings.id_idle_ms),
        };
        if let Some(marker) = status.marker() {
            let (id, partitions) = (id.clone(), status.partitions.clone());
            self.errands.push(Errand { id, marker, partitions });
        }
        self.entries.insert(id.clone(), Entry { status, alarm: None, waiter: None });
        self.set_alarm(id, Some(turn.now + wait));
    }

    fn set_alarm(&mut self, id: &Name, alarm: Option<Duration>) {
        if let Some(entry) = self.entries.get_mut(id) {
            std::mem::replace(&mut entry.alarm, alarm)
                .map(|at| self.alarms.remove(&(at, id.clone())));
            self.alarms.extend(alarm.map(|at| (at, id.clone())));
        }
    }
}

fn next_number(number: i32) -> i32 {
    number.checked_add(1).unwrap_or(0)
}

fn bytes_of(id: &Name, status: Option<&Status>) -> usize {
    status.map_or(0, |status| ID_BYTES + id.len() + PARTITION_BYTES * status.partitions.len())
}
