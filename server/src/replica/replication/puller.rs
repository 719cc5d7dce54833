//! The loop that pulls from one core of one leader.
//!
//! It asks for more only when it holds all that it got, so its memory is that of a few answers.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Error;
use flushline_records::PartitionId;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::follower::{Copy, Setback};
use super::messages::{News, PARTITIONS_MAX, Position, Pull, Pulled, Request, WAIT_MAX};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::config::ListenerRole;
use crate::replica::manager::{Core, Followed};
use crate::replica::partition::Source;

/// After this long without an answer, a new session begins on a new connection.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(4);
/// Between sessions, and before a leader that has refused a partition is asked again.
const SHORT_PAUSE: Duration = Duration::from_millis(25);
/// After a failure that takes a while to pass, such as a full disk.
const LONG_PAUSE: Duration = Duration::from_millis(500);

/// Runs a puller for each source that the core has ever followed.
pub(super) async fn run_all(core: &Rc<Core>) {
    let (mut started, mut pullers) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        for (&source, followed) in core.followed.borrow().iter() {
            if started.insert(source) {
                pullers.push(Puller::new(core, source, followed.clone()).run());
            }
        }
        tokio::select! {
            biased;
            () = core.source_gained.notified() => {}
            Some(()) = pullers.next() => {}
        }
    }
}

struct Puller<'a> {
    core: &'a Core,
    source: Source,
    followed: Rc<Followed>,
    /// Partitions to report again, each with its time, and the earliest of those.
    deferred: BTreeMap<PartitionId, Duration>,
    next_due: Duration,
    /// What a flush window has let through since the last wait for the disk.
    unsynced_bytes: usize,
    /// The partitions of which it has logged that their leader lacks committed records.
    kept: BTreeSet<PartitionId>,
    /// The last failure that was logged.
    complaint: Option<String>,
}

impl<'a> Puller<'a> {
    fn new(core: &'a Core, source: Source, followed: Rc<Followed>) -> Self {
        let (deferred, unsynced_bytes, kept, complaint) = Default::default();
        Self {
            core,
            source,
            followed,
            deferred,
            next_due: Duration::MAX,
            unsynced_bytes,
            kept,
            complaint,
        }
    }

    async fn run(mut self) {
        let mut pause = SHORT_PAUSE;
        for session in 0.. {
            while self.followed.partitions.borrow().is_empty() {
                self.followed.gained.notified().await;
                pause = SHORT_PAUSE;
            }
            let began = self.core.now();
            if let Err(cause) = self.pull_all(session).await {
                self.complain(cause.to_string());
                pause = if self.core.now() > began + LONG_PAUSE { SHORT_PAUSE } else { pause };
                self.core.sleep(pause).await;
                pause = (2 * pause).min(LONG_PAUSE);
            }
        }
    }

    /// One session. It ends well when there is nothing left to follow, or this run has a new epoch.
    async fn pull_all(&mut self, session: u64) -> Result<(), Unreachable> {
        let over = || Unreachable::Lost("it has ended the session".into());
        let link =
            self.core.links.link(ListenerRole::Broker, &self.core.address_of(self.source.node)?);
        let broker_epoch = self.core.broker_epoch(&self.core.metadata()).ok_or_else(over)?;
        self.followed.unreported.replace(self.followed.partitions.borrow().clone());
        for turn in 0.. {
            let positions = self.positions().await;
            // A late registration of an earlier run makes this one register again.
            let is_outdated = self.core.broker_epoch(&self.core.adopted()) > Some(broker_epoch);
            if is_outdated || self.followed.partitions.borrow().is_empty() {
                break;
            }
            let has_more = !self.followed.unreported.borrow().is_empty();
            let wait = self.next_due.saturating_sub(self.core.now()).min(WAIT_MAX);
            let pull = Request::Pull(Pull {
                follower: self.core.node,
                follower_core: self.core.index(),
                leader_core: self.source.core,
                session: (broker_epoch, session),
                turn,
                wait: if has_more { Duration::ZERO } else { wait },
                bytes_max: self.core.settings.budget.pull_bytes(),
                positions,
            });
            let answer =
                link.call(Service::Replication, Message::encode(&pull), ANSWER_WAIT_MAX).await?;
            let Pulled::News(news) = answer.decode()? else { return Err(over()) };

            self.core.reconcile();
            let (mut records, mut slow) = (answer.records.into_iter(), Vec::new());
            for (partition, epoch, news) in news {
                let bytes = if let News::Records(_) = news { records.next() } else { None };
                let bytes = bytes.unwrap_or_default();
                self.unsynced_bytes += bytes.len();
                let copy = Copy { core: self.core, source: self.source, partition };
                match copy.apply(epoch, news, bytes) {
                    Ok(false) => {}
                    Ok(true) => drop(self.followed.unreported.borrow_mut().insert(partition)),
                    Err(Setback::Needs(work)) => slow.push(copy.carry_out(epoch, work)),
                    Err(setback) => self.put_off(partition, setback),
                }
            }
            self.finish(slow).await;
        }
        Ok(())
    }

    /// Of the partitions that have moved, once this node holds what they got.
    async fn positions(&mut self) -> Vec<Position> {
        let (core, source, now) = (self.core, self.source, self.core.now());
        let due: Vec<_> = {
            let mut unreported = self.followed.unreported.borrow_mut();
            if now >= self.next_due {
                unreported.extend(self.deferred.extract_if(.., |_, at| *at <= now).map(|it| it.0));
                self.next_due = self.deferred.values().min().copied().unwrap_or(Duration::MAX);
            }
            let due = std::iter::from_fn(|| unreported.pop_first()).take(PARTITIONS_MAX);
            due.map(|partition| Copy { core, source, partition }).collect()
        };
        let must_sync = self.unsynced_bytes > 2 * core.settings.budget.pull_bytes();
        if must_sync {
            self.unsynced_bytes = 0;
        }
        for copy in &due {
            copy.hold(must_sync).await;
        }

        core.reconcile();
        let mut positions = Vec::new();
        for copy in due {
            match copy.position() {
                Ok(None) => {}
                Ok(Some(position)) => {
                    // The leader also has to hear when a flush window has reached the disk.
                    if position.durable < position.end {
                        self.defer(position.partition, LONG_PAUSE);
                    }
                    positions.push(position);
                }
                Err(setback) => self.put_off(copy.partition, setback),
            }
        }
        positions
    }

    async fn finish(
        &mut self,
        slow: Vec<impl Future<Output = (PartitionId, Result<(), Setback>)>>,
    ) {
        for (partition, outcome) in join_all(slow).await {
            match outcome {
                Ok(()) => drop(self.followed.unreported.borrow_mut().insert(partition)),
                Err(setback) => self.put_off(partition, setback),
            }
        }
    }

    fn put_off(&mut self, partition: PartitionId, setback: Setback) {
        match setback {
            Setback::NotYet | Setback::Needs(_) => return self.defer(partition, SHORT_PAUSE),
            Setback::Failed(Error::Closed) => {}
            Setback::Failed(cause) => self.complain(cause.to_string()),
            Setback::LeaderIsShort(end) if self.kept.insert(partition) => {
                let metadata = self.core.adopted();
                let topic = metadata.topic_by_id(partition.topic()).map_or("", |it| &it.name);
                tracing::error!(
                    "broker {} leads {topic}-{} without the committed records from offset {end} on; \
                     this replica keeps them, and stays out of sync; to give them up, reassign the \
                     partition to other brokers and back",
                    self.source.node,
                    partition.index()
                );
            }
            Setback::LeaderIsShort(_) => {}
        }
        self.defer(partition, LONG_PAUSE);
    }

    fn defer(&mut self, partition: PartitionId, pause: Duration) {
        let at = self.core.now() + pause;
        self.deferred.entry(partition).and_modify(|due| *due = at.min(*due)).or_insert(at);
        self.next_due = self.next_due.min(at);
    }

    fn complain(&mut self, cause: String) {
        if self.complaint.as_ref() != Some(&cause) {
            tracing::warn!(
                "cannot copy from broker {}, and will keep trying: {cause}",
                self.source.node
            );
            self.complaint = Some(cause);
        }
    }
}
