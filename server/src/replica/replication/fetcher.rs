//! The loop that fetches from one core of one leader: Kafka's replica fetcher.
//!
//! A fetcher asks for more only when this node holds all that it has been sent, and it waits for a
//! sync after about two full responses. So its memory is that of a few responses.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use flushline_engine::Error;
use flushline_records::PartitionId;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::follower_log::{Applied, FollowerError, FollowerLog};
use super::messages::{
    FetchPosition, FetchRequest, FetchResponse, PARTITIONS_MAX, PartitionResponse, Request, Update,
    WAIT_MAX,
};
use crate::cluster::peers::{Message, Service, Unreachable};
use crate::config::ListenerRole;
use crate::replica::core::Core;
use crate::replica::partition::FetchSource;
use crate::replica::replication_state::{Assignment, SessionId};

/// After this long without a response, a new session begins on a new connection.
const RESPONSE_WAIT_MAX: Duration = Duration::from_secs(4);
/// Between sessions, and before a leader that has refused a partition is asked again.
const SHORT_BACKOFF: Duration = Duration::from_millis(25);
/// After a failure that takes a while to pass, such as a full disk.
const LONG_BACKOFF: Duration = Duration::from_millis(500);

/// Runs a fetcher for each source that the core has ever followed.
pub(super) async fn run_all(core: &Core) {
    let assignments = &core.replication.fetchers;
    let (mut started, mut fetchers) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        for (source, assignment) in assignments.all() {
            if started.insert(source) {
                fetchers.push(Fetcher::new(core, source, assignment).run());
            }
        }
        tokio::select! {
            biased;
            () = assignments.source_added() => {}
            Some(()) = fetchers.next() => {}
        }
    }
}

struct Fetcher<'a> {
    core: &'a Core,
    source: FetchSource,
    assignment: Rc<Assignment>,
    /// The partitions whose position is to be sent again later, each with its time.
    delayed: BTreeMap<PartitionId, Duration>,
    /// The earliest time in `delayed`.
    next_due: Duration,
    /// Fetched since the fetcher last insisted on a sync. Flush windows may keep as much in memory.
    unsynced_bytes: usize,
    /// The partitions for which [`FollowerError::LeaderLacksCommitted`] has been logged.
    logged_short_leaders: BTreeSet<PartitionId>,
    last_logged_failure: Option<String>,
}

impl<'a> Fetcher<'a> {
    fn new(core: &'a Core, source: FetchSource, assignment: Rc<Assignment>) -> Self {
        Self {
            core,
            source,
            assignment,
            delayed: BTreeMap::new(),
            next_due: Duration::MAX,
            unsynced_bytes: 0,
            logged_short_leaders: BTreeSet::new(),
            last_logged_failure: None,
        }
    }

    async fn run(mut self) {
        let mut backoff = SHORT_BACKOFF;
        for number in 0.. {
            while self.assignment.is_empty() {
                self.assignment.partition_added().await;
                backoff = SHORT_BACKOFF;
            }
            let began = self.core.now();
            if let Err(cause) = self.run_session(number).await {
                self.log_failure(cause.to_string());
                if self.core.now() > began + LONG_BACKOFF {
                    backoff = SHORT_BACKOFF;
                }
                self.core.sleep(backoff).await;
                backoff = (2 * backoff).min(LONG_BACKOFF);
            }
        }
    }

    /// Ends without an error when no partition is left, or this node has a new broker epoch.
    async fn run_session(&mut self, number: u64) -> Result<(), Unreachable> {
        let (core, replicas) = (self.core, self.core.replicas());
        let ended = || Unreachable::Lost("it has ended the session".into());
        let link = core.links.link(ListenerRole::Broker, &core.address_of(self.source.node)?);
        let broker_epoch = replicas.broker_epoch(&core.metadata()).ok_or_else(ended)?;
        self.assignment.mark_all_changed();
        for sequence in 0.. {
            let positions = self.changed_positions().await;
            // If an earlier incarnation's registration arrives late, this one registers again.
            let has_new_epoch =
                replicas.broker_epoch(&replicas.applied_metadata()) > Some(broker_epoch);
            if has_new_epoch || self.assignment.is_empty() {
                break;
            }
            let wait = self.next_due.saturating_sub(core.now()).min(WAIT_MAX);
            let request = Request::Fetch(FetchRequest {
                follower: core.node,
                follower_core: core.index(),
                leader_core: self.source.core,
                session: SessionId { broker_epoch, number },
                sequence,
                wait: if self.assignment.has_changed() { Duration::ZERO } else { wait },
                bytes_max: core.settings.budget.replica_fetch_bytes(),
                positions,
            });
            let response = link
                .call(Service::Replication, Message::encode(&request), RESPONSE_WAIT_MAX)
                .await?;
            let FetchResponse::Partitions(partitions) = response.decode()? else {
                return Err(ended());
            };
            self.apply_response(partitions, response.records).await;
        }
        Ok(())
    }

    /// The positions of the partitions that have changed, once this node holds all their records.
    async fn changed_positions(&mut self) -> Vec<FetchPosition> {
        let now = self.core.now();
        if now >= self.next_due {
            for (partition, _) in self.delayed.extract_if(.., |_, at| *at <= now) {
                self.assignment.mark_changed(partition);
            }
            self.next_due = self.delayed.values().min().copied().unwrap_or(Duration::MAX);
        }
        let changed: Vec<_> =
            std::iter::from_fn(|| self.assignment.pop_changed()).take(PARTITIONS_MAX).collect();
        let must_sync = self.unsynced_bytes > 2 * self.core.settings.budget.replica_fetch_bytes();
        if must_sync {
            self.unsynced_bytes = 0;
        }
        for &partition in &changed {
            self.log(partition).wait_until_held(must_sync).await;
        }

        self.core.replicas().reconcile();
        let mut positions = Vec::new();
        for partition in changed {
            match self.log(partition).position() {
                Ok(None) => {}
                Ok(Some(position)) => {
                    // The leader must also learn when the records in a flush window are durable.
                    if position.durable < position.log_end {
                        self.delay(partition, LONG_BACKOFF);
                    }
                    positions.push(position);
                }
                Err(error) => self.back_off(partition, error),
            }
        }
        positions
    }

    async fn apply_response(&mut self, partitions: Vec<PartitionResponse>, records: Vec<Bytes>) {
        self.core.replicas().reconcile();
        let (mut records, mut edits) = (records.into_iter(), Vec::new());
        for PartitionResponse { partition, epoch, update } in partitions {
            let batches = match update {
                Update::Records { .. } => records.next().unwrap_or_default(),
                _ => Bytes::new(),
            };
            self.unsynced_bytes += batches.len();
            let log = self.log(partition);
            match log.apply(epoch, update, batches) {
                Ok(Applied::Unchanged) => {}
                Ok(Applied::Appended) => self.assignment.mark_changed(partition),
                Ok(Applied::Needs(edit)) => {
                    edits.push(async move { (partition, log.edit(epoch, edit).await) });
                }
                Err(error) => self.back_off(partition, error),
            }
        }
        // The edits wait for the disk together.
        for (partition, outcome) in join_all(edits).await {
            match outcome {
                Ok(()) => self.assignment.mark_changed(partition),
                Err(error) => self.back_off(partition, error),
            }
        }
    }

    fn log(&self, partition: PartitionId) -> FollowerLog<'a> {
        FollowerLog::new(self.core.replicas(), &self.core.store, self.source, partition)
    }

    fn back_off(&mut self, partition: PartitionId, error: FollowerError) {
        let backoff = match error {
            FollowerError::Retry => SHORT_BACKOFF,
            FollowerError::Store(Error::Closed) => LONG_BACKOFF,
            FollowerError::Store(cause) => {
                self.log_failure(cause.to_string());
                LONG_BACKOFF
            }
            FollowerError::LeaderLacksCommitted(end) => {
                if self.logged_short_leaders.insert(partition) {
                    let metadata = self.core.replicas().applied_metadata();
                    let topic = metadata.topic_by_id(partition.topic()).map_or("", |it| &it.name);
                    tracing::error!(
                        "broker {} leads {topic}-{} without the committed records from offset {end} on; \
                         this replica keeps them, and stays out of sync; to give them up, reassign the \
                         partition to other brokers and back",
                        self.source.node,
                        partition.index()
                    );
                }
                LONG_BACKOFF
            }
        };
        self.delay(partition, backoff);
    }

    /// Has the partition's position sent again after `delay`, unless that is due sooner.
    fn delay(&mut self, partition: PartitionId, delay: Duration) {
        let at = self.core.now() + delay;
        self.delayed.entry(partition).and_modify(|due| *due = at.min(*due)).or_insert(at);
        self.next_due = self.next_due.min(at);
    }

    /// Logs a failure, unless it is the same as the last.
    fn log_failure(&mut self, cause: String) {
        if self.last_logged_failure.as_ref() != Some(&cause) {
            tracing::warn!(
                "cannot copy from broker {}, and will keep trying: {cause}",
                self.source.node
            );
            self.last_logged_failure = Some(cause);
        }
    }
}
