//! Reads records for a consumer, with or without an incremental fetch session (KIP-227).
//!
//! Every fetch is one turn of a session. A fetch without a session has one that ends with that
//! turn.
//!
//! | Module | Job |
//! |---|---|
//! | `turn` | One fetch: looks at the partitions that are due, waits, and reads |
//! | `reads` | Shares a response's bytes and memory among its partitions |
//! | `session_cache` | The node's sessions between their turns, and their eviction |
//! | `cursors` | One session's partitions, and which of them are due |

mod cursors;
mod reads;
mod session_cache;
mod turn;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cursors::Cursors;
pub(crate) use cursors::{FetchPosition, PartitionKey, TopicKey};
use flushline_records::Offset;
use reads::Reads;
pub(crate) use session_cache::SessionError;
use session_cache::{Owner, SessionCache};
use turn::Turn;

use super::authorizer::Authorizer;
use super::common::Common;
use super::leader_check::LeaderCheck;
use super::metadata_cache::MetadataCache;
use super::partitions::TopicPartition;
use super::random::Random;
use super::request::Request;
use crate::api_error::ApiError;
use crate::config::Settings;
use crate::metrics::Metrics;
use crate::quota::memory::{Memory, Permit, Pool};
use crate::replica::{FetchedBatches, IsolationLevel, OffsetSnapshot, Router};

/// The session id of a response that has no session.
const NO_SESSION: i32 = 0;
/// The epoch of a full fetch that asks for a session, and of one that wants none.
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// One partition of a fetch without a session.
pub(crate) struct FetchPartition<'a> {
    pub(crate) partition: TopicPartition<'a>,
    pub(crate) from: Offset,
    pub(crate) bytes_max: usize,
}

pub(crate) struct FetchLimits {
    pub(crate) bytes_min: usize,
    pub(crate) bytes_max: usize,
    pub(crate) wait_max: Duration,
    pub(crate) isolation: IsolationLevel,
}

/// Where a fetch stands in its session, as KIP-227 numbers that.
#[derive(Clone, Copy)]
pub(crate) struct SessionTurn {
    pub(crate) id: i32,
    pub(crate) epoch: i32,
    pub(crate) uses_topic_ids: bool,
}

pub(crate) type FetchOutcome = Result<(OffsetSnapshot, FetchedBatches), ApiError>;

pub(crate) struct FetchResult {
    /// A full fetch is answered for each partition, in the order of the request. An incremental one
    /// is answered only for those with records, new offsets or an error.
    pub(crate) keys: Vec<PartitionKey>,
    /// One for each key.
    pub(crate) partitions: Vec<FetchOutcome>,
    /// Pays for the records. Keep it for as long as them.
    pub(crate) memory: Option<Permit>,
}

/// What the fetch services of a node's cores share.
#[derive(Clone)]
pub(crate) struct SharedFetchState {
    sessions: Arc<SessionCache>,
    tail_memory: Arc<Pool>,
}

impl SharedFetchState {
    pub(crate) fn new(settings: &Settings, metrics: &Metrics) -> Self {
        Self {
            sessions: Arc::new(SessionCache::new(settings.fetch_sessions, metrics.clone())),
            tail_memory: Pool::new(settings.budget.tail_fetch_bytes),
        }
    }
}

pub(crate) struct FetchService {
    settings: Arc<Settings>,
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    leader_check: Rc<LeaderCheck>,
    random: Rc<Random>,
    memory: Memory,
    sessions: Arc<SessionCache>,
    reads: Reads,
}

impl FetchService {
    pub(super) fn new(common: &Common, memory: &Memory, shared: SharedFetchState) -> Self {
        Self {
            settings: common.settings.clone(),
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            leader_check: common.leader_check.clone(),
            random: common.random.clone(),
            memory: memory.clone(),
            sessions: shared.sessions,
            reads: Reads::new(common, memory.responses.clone(), shared.tail_memory),
        }
    }

    /// A fetch without a session.
    pub(crate) async fn fetch(
        &self,
        request: &Request<'_>,
        wanted: impl Iterator<Item = FetchPartition<'_>>,
        limits: FetchLimits,
    ) -> FetchResult {
        let wanted = wanted.map(|FetchPartition { partition, from, bytes_max }| {
            let TopicPartition { topic, index, epoch } = partition;
            let key = PartitionKey { topic: TopicKey::Name(topic.into()), index };
            (key, FetchPosition { epoch, from, bytes_max })
        });
        Turn::new(self, request, &mut Cursors::for_one_turn(wanted), limits).run().await
    }

    /// Opens, continues or closes a session. `updated` partitions are added to it or moved, and then
    /// `forgotten` ones are removed. Returns the id with which the session continues.
    pub(crate) async fn fetch_in_session(
        &self,
        request: &Request<'_>,
        SessionTurn { id, epoch, uses_topic_ids }: SessionTurn,
        updated: impl Iterator<Item = (PartitionKey, FetchPosition)>,
        forgotten: impl Iterator<Item = PartitionKey>,
        limits: FetchLimits,
    ) -> Result<(i32, FetchResult), SessionError> {
        let owner = Owner { principal: request.principal.as_str(), uses_topic_ids };
        let is_full = matches!(epoch, OPENING_EPOCH | CLOSING_EPOCH);
        if is_full && id != NO_SESSION {
            self.sessions.close(id, owner);
        }
        let (mut cursors, lease) = match epoch {
            CLOSING_EPOCH => (Cursors::for_one_turn(updated), None),
            OPENING_EPOCH => (Cursors::for_session(updated), None),
            _ => {
                let (mut cursors, lease) = self.sessions.resume(id, epoch, owner)?;
                cursors.update(updated, forgotten);
                // A session ends with its last partition.
                let lease = Some(lease).filter(|_| !cursors.is_empty());
                (cursors, lease)
            }
        };

        let fetched = Turn::new(self, request, &mut cursors, limits).run().await;
        let now = self.router.local().now();
        let id = if let Some(lease) = lease {
            lease.give_back(cursors, now);
            id
        } else if epoch == OPENING_EPOCH {
            let new_id = || 1 + self.random.below(i32::MAX as usize) as i32;
            self.sessions.open(owner, cursors, now, new_id).unwrap_or(NO_SESSION)
        } else {
            NO_SESSION
        };
        Ok((id, fetched))
    }
}
