//! Answers one pull, on the core that leads its partitions.
//!
//! A follower's word counts only once its log is known to match. Records go out as soon as they
//! are appended, so the leader's sync and its followers' overlap.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use flushline_records::batch::{self, Header};
use flushline_records::{LeaderEpoch, Offset, PartitionId};

use super::Throttle;
use super::messages::{Marks, News, PARTITIONS_MAX, Position, Pull, Pulled, WAIT_MAX};
use crate::api_error::ApiError;
use crate::cluster::peers::Message;
use crate::replica::manager::{Core, Read};
use crate::replica::partition::{Feed, FeedSession, Holding};
use crate::rules::Rule;

/// How long a pull waits while its follower may be about to name another partition.
const UNSETTLED_WAIT: Duration = Duration::from_millis(10);

/// A read stops at the end of what is durable, so a second takes what is staged behind that.
const PASSES: usize = 2;

struct Serving {
    core: Rc<Core>,
    feed: Rc<Feed>,
    throttle: Throttle,
    news: Vec<(PartitionId, LeaderEpoch, News)>,
    records: Vec<Bytes>,
    room_bytes: usize,
}

/// Records that a follower lacks.
struct Owed {
    partition: PartitionId,
    epoch: LeaderEpoch,
    offsets: std::ops::Range<Offset>,
    /// In bytes a second.
    throttle: Option<u64>,
}

pub(super) async fn serve(core: Rc<Core>, throttle: Throttle, pull: Pull) -> Message {
    let Some(feed) = resume(&core, &pull) else { return Message::encode(&Pulled::SessionOver) };
    let room_bytes = pull.bytes_max.min(core.settings.budget.pull_bytes());
    let (news, records) = Default::default();
    let mut serving = Serving { core, feed, throttle, news, records, room_bytes };
    for position in &pull.positions {
        let objection = serving.take(&pull, position).unwrap_or(Some(News::Refused));
        serving.news.extend(objection.map(|news| (position.partition, position.epoch, news)));
    }

    if serving.news.is_empty() {
        let core = &serving.core;
        let is_unsettled = core.now() < core.unsettled_until.get();
        let wait = pull.wait.min(if is_unsettled { UNSETTLED_WAIT } else { WAIT_MAX });
        // Tokio's timer costs nothing when it is cancelled, as it nearly always is under load.
        let _ = tokio::time::timeout(wait, serving.feed.hurried()).await;
    }
    serving.core.reconcile();
    let due = serving.feed.take(PARTITIONS_MAX);
    let mut owed: Vec<_> = due.into_iter().filter_map(|id| serving.survey(id)).collect();
    for _ in 0..PASSES {
        owed = serving.read(owed).await;
    }
    Message::encode(&Pulled::News(serving.news)).with_records(serving.records)
}

/// The pull's feed, unless a later pull has come before it.
fn resume(core: &Core, pull: &Pull) -> Option<Rc<Feed>> {
    let cores = core.metadata().brokers().get(pull.follower)?.registration.cores;
    let mut sessions = core.feeds.borrow_mut();
    let key = (pull.follower, pull.follower_core % cores.max(1));
    if pull.turn == 0 && sessions.get(&key).is_none_or(|known| known.id < pull.session) {
        sessions.insert(key, FeedSession { id: pull.session, next_turn: 0, feed: Rc::default() });
    }
    let session =
        sessions.get_mut(&key).filter(|it| (it.id, it.next_turn) == (pull.session, pull.turn))?;
    session.next_turn += 1;
    Some(session.feed.clone())
}

impl Serving {
    /// Counts what the follower holds, or says why it cannot.
    fn take(&self, pull: &Pull, position: &Position) -> Result<Option<News>, ApiError> {
        let &Position { partition, epoch, start, durable, end, last_epoch } = position;
        let core = &self.core;
        core.with_leader(partition, Some(epoch), |replica| {
            let own = core.store.offsets(partition)?;
            if let Some(last) = last_epoch {
                let (known, ended) =
                    core.store.end_of_epoch(partition, last)?.ok_or(ApiError::UnknownEpoch)?;
                if (known < last || ended < end) && Rule::MatchByEpoch.holds() {
                    return Ok(Some(News::Diverged(known, ended)));
                }
            }
            if end < own.start() || end > own.appended() {
                return Ok(Some(News::Apart(own.start())));
            }
            let holding = Holding { broker_epoch: pull.session.0, start, durable, end };
            if !replica.report((pull.follower, holding), &self.feed, core.now()) {
                return Err(ApiError::NotLeader);
            }
            if start < own.start() {
                self.feed.hurry();
            }
            core.review(&core.adopted(), partition, replica);
            Ok(None)
        })
    }

    /// Notes the partition's marks, and returns what the follower lacks of it.
    fn survey(&mut self, partition: PartitionId) -> Option<Owed> {
        let mut replicas = self.core.replicas.borrow_mut();
        let replica = replicas.get_mut(&partition)?;
        let (epoch, (from, is_new)) = (replica.epoch(), replica.dequeue(&self.feed)?);
        let own = self.core.store.offsets(partition).ok()?;
        if from < own.start() {
            self.news.push((partition, epoch, News::Apart(own.start())));
            return None;
        }
        let (high_watermark, durable_everywhere) =
            (replica.high_watermark(), replica.durable_everywhere());
        let marks = Marks { start: own.start(), high_watermark, durable_everywhere };
        self.news.push((partition, epoch, News::Marks(marks)));

        let throttle = is_new.then(|| self.throttle_of(partition)).flatten();
        (from < own.appended()).then(|| Owed {
            partition,
            epoch,
            offsets: from..own.appended(),
            throttle,
        })
    }

    fn throttle_of(&self, partition: PartitionId) -> Option<u64> {
        let topic = self.core.adopted().topic_by_id(partition.topic())?.clone();
        self.core.settings.topic_defaults.with(&topic.overrides).reassignment_throttle()
    }

    /// Reads as much as fits, and returns the rest of the partitions that it has begun.
    async fn read(&mut self, owed: Vec<Owed>) -> Vec<Owed> {
        let is_first_pass = self.records.is_empty();
        let (mut admitted, mut reads) = (Vec::new(), Vec::new());
        for one in owed {
            let bytes_max = match one.throttle {
                None => Some(self.room_bytes),
                Some(rate) => self.throttle.allowance(rate, self.core.now()),
            };
            let Some(bytes_max) = bytes_max else {
                self.feed.push(one.partition);
                continue;
            };
            reads.push(Read {
                partition: one.partition,
                from: one.offsets.start,
                below: one.offsets.end,
                bytes_max,
                allowance: if reads.is_empty() { self.room_bytes } else { 0 },
                is_first: is_first_pass && reads.is_empty(),
            });
            admitted.push(one);
        }

        let mut rest = Vec::new();
        for (mut one, read) in admitted.into_iter().zip(self.core.read(reads).await) {
            // A leader that was deposed meanwhile may have read another's records.
            let read = self.core.with_leader(one.partition, Some(one.epoch), |_| read);
            let Ok(records) = read else {
                self.news.push((one.partition, one.epoch, News::Refused));
                continue;
            };
            let Some(last) = batch::split(&records).last().and_then(|it| Header::new(it).ok())
            else {
                // It had no room, and goes first next time. The others queue as they are reported.
                if is_first_pass {
                    self.feed.push(one.partition);
                    one.throttle.is_none().then(|| self.feed.hurry());
                }
                continue;
            };
            self.news.push((one.partition, one.epoch, News::Records(one.offsets.start)));
            one.offsets.start = last.next_offset();
            self.room_bytes = self.room_bytes.saturating_sub(records.len());
            match one.throttle {
                Some(rate) => self.throttle.charge(records.len(), rate, self.core.now()),
                None if one.offsets.is_empty() => {}
                None => rest.push(one),
            }
            self.records.push(records);
        }
        rest
    }
}
