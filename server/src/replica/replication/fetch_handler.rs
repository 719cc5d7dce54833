//! Answers a follower's fetch, on the core that leads its partitions.
//!
//! A follower's position counts towards the high watermark only once its log is known to match the
//! leader's. Records are sent as soon as they are appended, so the leader's sync overlaps with its
//! followers' syncs.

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
use crate::replica::partition::{FetchSession, FollowerOffsets};
use crate::rules::Rule;

/// How long a fetch waits while its follower may be about to add a partition.
const NEW_PARTITIONS_WAIT_MAX: Duration = Duration::from_millis(10);

/// A read stops at the end of what is durable, so a second pass takes what is staged after that.
const READ_PASSES: usize = 2;

/// One fetch, and the response that is being built for it.
struct FetchHandler<'a> {
    core: &'a Core,
    session: Rc<FetchSession>,
    throttle: Throttle,
    partitions: Vec<PartitionResponse>,
    records: Vec<Bytes>,
    remaining_bytes: usize,
}

/// Records that the follower lacks.
struct Backlog {
    partition: PartitionId,
    epoch: LeaderEpoch,
    offsets: Range<Offset>,
    /// In bytes a second, if the partition is throttled for this follower.
    rate_limit: Option<u64>,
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
        remaining_bytes: request.bytes_max.min(core.settings.budget.replica_fetch_bytes()),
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
        let _ = tokio::time::timeout(wait, handler.session.woken()).await;
    }
    core.replicas().reconcile();
    let queued = handler.session.take(PARTITIONS_MAX);
    let mut backlogs: Vec<_> =
        queued.into_iter().filter_map(|id| handler.add_offsets(id)).collect();
    for _ in 0..READ_PASSES {
        backlogs = handler.add_records(backlogs).await;
    }
    Message::encode(&FetchResponse::Partitions(handler.partitions)).with_records(handler.records)
}

fn resume_session(core: &Core, request: &FetchRequest) -> Option<Rc<FetchSession>> {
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
            if !replica.on_follower_fetch(request.follower, offsets, &self.session, self.core.now())
            {
                return Err(ApiError::NotLeader);
            }
            if log_start < own.start() {
                self.session.wake();
            }
            replicas.review_followers(&replicas.applied_metadata(), partition, replica);
            Ok(None)
        })
    }

    /// Adds the leader's offsets to the response, and returns the records that the follower lacks.
    fn add_offsets(&mut self, partition: PartitionId) -> Option<Backlog> {
        let (replicas, store) = (self.core.replicas(), &self.core.store);
        replicas.with_existing(partition, |replica| {
            let (epoch, next) = (replica.epoch(), replica.dequeue(&self.session)?);
            let own = store.offsets(partition).ok()?;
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

            if next.offset >= own.appended() {
                return None;
            }
            let rate_limit = if next.may_be_throttled {
                replicas.topic_config(partition.topic()).and_then(|it| it.reassignment_throttle())
            } else {
                None
            };
            Some(Backlog { partition, epoch, offsets: next.offset..own.appended(), rate_limit })
        })?
    }

    /// Adds as many records as fit. Returns the unthrottled backlogs that were read only in part.
    async fn add_records(&mut self, backlogs: Vec<Backlog>) -> Vec<Backlog> {
        let replicas = self.core.replicas();
        let had_no_records = self.records.is_empty();
        let (mut admitted, mut reads) = (Vec::new(), Vec::new());
        for backlog in backlogs {
            let bytes_max = match backlog.rate_limit {
                None => Some(self.remaining_bytes),
                Some(rate) => self.throttle.available_bytes(rate, self.core.now()),
            };
            let Some(bytes_max) = bytes_max else {
                self.session.push(backlog.partition);
                continue;
            };
            reads.push(PartitionRead {
                partition: backlog.partition,
                from: backlog.offsets.start,
                below: backlog.offsets.end,
                bytes_max,
                budget_bytes: if reads.is_empty() { self.remaining_bytes } else { 0 },
                min_one_batch: had_no_records && reads.is_empty(),
            });
            admitted.push(backlog);
        }

        let mut unfinished = Vec::new();
        for (mut backlog, read) in admitted.into_iter().zip(replicas.read(reads).await) {
            let Backlog { partition, epoch, .. } = backlog;
            // A leader that was deposed during the read may have read its successor's records.
            let Ok(records) = replicas.with_leader(partition, Some(epoch), |_| read) else {
                self.respond(partition, epoch, Update::Refused);
                continue;
            };
            let Some(last) = batch::split(&records).last().and_then(|it| Header::new(it).ok())
            else {
                // No batch fitted. Queued now, the partition goes ahead of those that got records,
                // which are queued only when the follower reports their new positions.
                if had_no_records {
                    self.session.push(partition);
                    if backlog.rate_limit.is_none() {
                        self.session.wake();
                    }
                }
                continue;
            };
            self.respond(partition, epoch, Update::Records { from: backlog.offsets.start });
            backlog.offsets.start = last.next_offset();
            self.remaining_bytes = self.remaining_bytes.saturating_sub(records.len());
            if let Some(rate) = backlog.rate_limit {
                self.throttle.charge(records.len(), rate, self.core.now());
            } else if !backlog.offsets.is_empty() {
                unfinished.push(backlog);
            }
            self.records.push(records);
        }
        unfinished
    }
}
