//! Answers a follower's fetch, on the core that leads its partitions.
//!
//! A follower's position counts towards the high watermark only once its log is known to match the
//! leader's. Records are sent as soon as they are appended, so the leader's sync overlaps with its
//! followers' syncs. The partitions that are catching up wait for their portion of a response.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::batch::{self, Header};
use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::messages::{
    FetchPosition, FetchRequest, FetchResponse, LeaderOffsets, PARTITIONS_MAX, PartitionResponse,
    Update, WAIT_MAX,
};
use super::throttle::Throttle;
use crate::api_error::ApiError;
use crate::cluster::peers::Message;
use crate::replica::core::Core;
use crate::replica::manager::PartitionRead;
use crate::replica::partition::FollowerOffsets;
use crate::replica::replication_state::{FollowerSession, PORTION_PARTITIONS_MAX};
use crate::rules::Rule;

/// How long a fetch waits while its follower may be about to add a partition.
const NEW_PARTITIONS_WAIT_MAX: Duration = Duration::from_millis(10);

/// One fetch, and the response that is being built for it.
struct FetchHandler<'a> {
    core: &'a Core,
    session: Rc<FollowerSession>,
    throttle: Throttle,
    partitions: Vec<PartitionResponse>,
    records: Vec<Bytes>,
}

/// Records that the follower lacks.
struct Backlog {
    partition: PartitionId,
    epoch: LeaderEpoch,
    offsets: Range<Offset>,
    /// In bytes a second, if the partition is throttled for this follower.
    rate_limit: Option<u64>,
    /// What the throttle allows now.
    bytes_max: usize,
}

/// What one pass over some backlogs has left to do.
#[derive(Default)]
struct Remainder {
    /// No batch of these fitted.
    missed: Vec<PartitionId>,
    /// These are not throttled, and were read only in part.
    unfinished: Vec<Backlog>,
}

pub(super) async fn handle(core: Rc<Core>, throttle: Throttle, request: FetchRequest) -> Message {
    let Some(session) = resume_session(&core, &request) else {
        return Message::encode(&FetchResponse::SessionEnded);
    };
    let mut handler = FetchHandler {
        core: &core,
        session,
        throttle,
        partitions: Vec::new(),
        records: Vec::new(),
    };
    for position in &request.positions {
        match handler.accept_position(&request, position) {
            Ok(None) => {}
            Ok(Some(mismatch)) => handler.respond(position.partition, position.epoch, mismatch),
            Err(_) => handler.respond(position.partition, position.epoch, Update::Refused),
        }
    }

    if handler.partitions.is_empty() {
        let expects_new = core.replication.sessions.expects_new_partitions(core.now());
        let wait = request.wait.min(if expects_new { NEW_PARTITIONS_WAIT_MAX } else { WAIT_MAX });
        // Tokio's timer costs nothing when it is cancelled, as it nearly always is under load.
        let _ = tokio::time::timeout(wait, handler.session.changes.woken()).await;
    }
    core.replicas().reconcile();
    handler.add_changes(request.bytes_max.min(core.settings.budget.replica_fetch_bytes())).await;
    Message::encode(&FetchResponse::Partitions(handler.partitions)).with_records(handler.records)
}

fn resume_session(core: &Core, request: &FetchRequest) -> Option<Rc<FollowerSession>> {
    // A follower gets no more sessions than it has cores, whatever its requests say.
    let core_count = core.metadata().brokers().get(request.follower)?.registration.cores;
    let follower_core = request.follower_core % core_count.max(1);
    let sessions = &core.replication.sessions;
    sessions.resume(request.follower, follower_core, request.session, request.sequence)
}

impl FetchHandler<'_> {
    fn respond(&mut self, partition: PartitionId, epoch: LeaderEpoch, update: Update) {
        self.partitions.push(PartitionResponse { partition, epoch, update });
    }

    /// Counts the follower's position towards the high watermark and the ISR. If the follower's log
    /// does not match the leader's, returns the update that says so instead.
    fn accept_position(
        &self,
        request: &FetchRequest,
        position: &FetchPosition,
    ) -> Result<Option<Update>, ApiError> {
        let &FetchPosition { partition, epoch, log_start, durable, log_end, last_epoch } = position;
        let (replicas, store) = (self.core.replicas(), &self.core.store);
        replicas.with_leader(partition, Some(epoch), |replica| {
            let own = store.offsets(partition)?;
            if let Some(last_epoch) = last_epoch {
                let (epoch, end) =
                    store.end_of_epoch(partition, last_epoch)?.ok_or(ApiError::UnknownEpoch)?;
                if (epoch < last_epoch || end < log_end) && Rule::MatchByEpoch.holds() {
                    return Ok(Some(Update::Diverged { epoch, end }));
                }
            }
            if log_end < own.start() || log_end > own.appended() {
                return Ok(Some(Update::OutOfRange { log_start: own.start() }));
            }
            let broker_epoch = request.session.broker_epoch;
            let offsets = FollowerOffsets { broker_epoch, log_start, durable, log_end };
            let changes = &self.session.changes;
            if !replica.on_follower_fetch(request.follower, offsets, changes, self.core.now()) {
                return Err(ApiError::NotLeader);
            }
            if log_start < own.start() {
                changes.wake();
            }
            replicas.review_followers(&replicas.applied_metadata(), partition, replica);
            Ok(None)
        })
    }

    /// Adds the partitions that have changed, with about `bytes_max` of records.
    async fn add_changes(&mut self, bytes_max: usize) {
        let session = self.session.clone();
        let changes = session.changes.take(PARTITIONS_MAX - PORTION_PARTITIONS_MAX);
        session.catch_up.borrow_mut().add_growth(changes.new_bytes);
        let in_sync: Vec<_> =
            changes.partitions.into_iter().filter_map(|id| self.add_offsets(id, true)).collect();

        // The portion goes first. So in turn each kind has the right to a batch of any size.
        let now = self.core.now();
        let portion =
            session.catch_up.borrow_mut().next_portion(!in_sync.is_empty(), bytes_max, now);
        if let Some(portion) = portion {
            let backlogs =
                portion.partitions.into_iter().filter_map(|id| self.add_offsets(id, false));
            let backlogs = backlogs.collect();
            let mut missed = self.add_records(backlogs, portion.bytes_max).await;
            // A partition that gives nothing, though it came first, must not stay first.
            if self.records.is_empty() && !missed.is_empty() {
                session.catch_up.borrow_mut().add(missed.remove(0));
            }
            session.catch_up.borrow_mut().add_first(&missed);
        }

        // Queued now, these go ahead of the partitions that got records, which are queued only when
        // the follower reports their new positions.
        let missed = self.add_records(in_sync, bytes_max).await;
        for &partition in &missed {
            session.changes.put_back(partition);
        }
        if !missed.is_empty() || !session.catch_up.borrow().is_empty() {
            session.changes.wake();
        }
    }

    /// Adds the leader's offsets to the response, and returns the records that the follower lacks.
    /// With `may_defer`, a partition that is catching up is instead left for a portion.
    fn add_offsets(&mut self, partition: PartitionId, may_defer: bool) -> Option<Backlog> {
        let (replicas, store) = (self.core.replicas(), &self.core.store);
        replicas.with_existing(partition, |replica| {
            let (epoch, next) = (replica.epoch(), replica.dequeue(&self.session.changes)?);
            let own = store.offsets(partition).ok()?;
            let is_behind = (own.start()..own.appended()).contains(&next.offset);
            let rate_limit = if is_behind && next.may_be_throttled {
                replicas.topic_config(partition.topic()).and_then(|it| it.reassignment_throttle())
            } else {
                None
            };
            let bytes_max = match rate_limit {
                None => Some(usize::MAX),
                Some(rate) => self.throttle.available_bytes(rate, self.core.now()),
            };
            if may_defer && is_behind && !next.is_awaited && bytes_max.is_some() {
                self.session.catch_up.borrow_mut().add(partition);
                return None;
            }
            // No partition may be in a response twice.
            self.session.catch_up.borrow_mut().remove(partition);

            if next.offset < own.start() {
                self.respond(partition, epoch, Update::OutOfRange { log_start: own.start() });
                return None;
            }
            let offsets = LeaderOffsets {
                log_start: own.start(),
                high_watermark: replica.high_watermark(),
                durable_everywhere: replica.durable_everywhere(),
            };
            self.respond(partition, epoch, Update::Offsets(offsets));
            if !is_behind {
                return None;
            }
            let Some(bytes_max) = bytes_max else {
                self.session.changes.put_back(partition);
                return None;
            };
            let offsets = next.offset..own.appended();
            Some(Backlog { partition, epoch, offsets, rate_limit, bytes_max })
        })?
    }

    /// Adds records until the response has `bytes_max`. Returns the partitions that got none.
    async fn add_records(&mut self, backlogs: Vec<Backlog>, bytes_max: usize) -> Vec<PartitionId> {
        let Remainder { missed, unfinished } = self.read_once(backlogs, bytes_max).await;
        // A read stops at the end of what is durable, so a second one takes what is staged after
        // that. In a response that is filling up, it would mostly find nothing that fits.
        if self.record_bytes() < bytes_max / 2 {
            self.read_once(unfinished, bytes_max).await;
        }
        missed
    }

    async fn read_once(&mut self, backlogs: Vec<Backlog>, bytes_max: usize) -> Remainder {
        let mut remainder = Remainder::default();
        if backlogs.is_empty() {
            return remainder;
        }
        let replicas = self.core.replicas();
        let remaining_bytes = bytes_max.saturating_sub(self.record_bytes());
        let reads = backlogs.iter().enumerate().map(|(index, backlog)| PartitionRead {
            partition: backlog.partition,
            from: backlog.offsets.start,
            below: backlog.offsets.end,
            bytes_max: backlog.bytes_max.min(remaining_bytes),
            budget_bytes: if index == 0 { remaining_bytes } else { 0 },
            min_one_batch: index == 0 && self.records.is_empty(),
        });
        let reads = replicas.read(reads.collect()).await;

        for (mut backlog, read) in backlogs.into_iter().zip(reads) {
            let Backlog { partition, epoch, .. } = backlog;
            // A leader that was deposed during the read may have read its successor's records.
            let Ok(records) = replicas.with_leader(partition, Some(epoch), |_| read) else {
                self.respond(partition, epoch, Update::Refused);
                continue;
            };
            let Some(last) = batch::split(&records).last().and_then(|it| Header::new(it).ok())
            else {
                remainder.missed.push(partition);
                continue;
            };
            self.respond(partition, epoch, Update::Records { from: backlog.offsets.start });
            backlog.offsets.start = last.next_offset();
            if let Some(rate) = backlog.rate_limit {
                self.throttle.charge(records.len(), rate, self.core.now());
            } else if !backlog.offsets.is_empty() {
                remainder.unfinished.push(backlog);
            }
            self.records.push(records);
        }
        remainder
    }

    fn record_bytes(&self) -> usize {
        self.records.iter().map(Bytes::len).sum()
    }
}
