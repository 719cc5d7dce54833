//! A leader core's fetch sessions, one for each follower core. They are never evicted, and take
//! none of the consumers' slots.
//!
//! A session accepts its fetches only in order, and a newer session replaces an older one. So a
//! fetch that was delayed in the network cannot report a position that is out of date.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flushline_records::PartitionId;
use serde::{Deserialize, Serialize};

use super::catch_up::CatchUp;
use crate::cluster::metadata::{BrokerEpoch, NodeId};
use crate::replica::partition::FetchSession;

/// How long followers are expected to add partitions after a leader here has gained a follower.
const NEW_PARTITIONS_PERIOD: Duration = Duration::from_secs(1);

/// Orders the sessions of one follower core. It is sent in each fetch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SessionId {
    /// The follower's.
    pub(crate) broker_epoch: BrokerEpoch,
    /// Counts the fetcher's sessions from 0.
    pub(crate) number: u64,
}

/// The leaders keep the follower's positions, each for its own partition.
#[derive(Default)]
pub(crate) struct FollowerSession {
    pub(crate) changes: Arc<FetchSession<PartitionId>>,
    pub(crate) catch_up: RefCell<CatchUp>,
}

struct CachedSession {
    id: SessionId,
    /// The sequence number of the only fetch that may come next.
    next_sequence: u64,
    session: Rc<FollowerSession>,
}

#[derive(Default)]
pub(crate) struct FetchSessionCache {
    /// By the follower's node and core.
    sessions: RefCell<BTreeMap<(NodeId, usize), CachedSession>>,
    new_partitions_until: Cell<Duration>,
}

impl FetchSessionCache {
    /// The session of a fetch, or `None` if the fetch is out of order or its session was replaced.
    /// Sequence number 0 opens a session.
    pub(crate) fn resume(
        &self,
        follower: NodeId,
        follower_core: usize,
        id: SessionId,
        sequence: u64,
    ) -> Option<Rc<FollowerSession>> {
        let (key, mut sessions) = ((follower, follower_core), self.sessions.borrow_mut());
        if sequence == 0 && sessions.get(&key).is_none_or(|cached| cached.id < id) {
            sessions.insert(key, CachedSession { id, next_sequence: 0, session: Rc::default() });
        }
        let cached =
            sessions.get_mut(&key).filter(|it| it.id == id && it.next_sequence == sequence)?;
        cached.next_sequence += 1;
        Some(cached.session.clone())
    }

    /// Notes that a follower has yet to fetch a partition that this core leads. A follower cannot
    /// add a partition while its fetch waits here, so the waiting fetches are answered.
    pub(crate) fn expect_new_partitions(&self, now: Duration) {
        let was_expected = self.expects_new_partitions(now);
        self.new_partitions_until.set(now + NEW_PARTITIONS_PERIOD);
        if !was_expected {
            for cached in self.sessions.borrow().values() {
                cached.session.changes.wake();
            }
        }
    }

    /// Whether fetches should wait only briefly, because of [`Self::expect_new_partitions`].
    pub(crate) fn expects_new_partitions(&self, now: Duration) -> bool {
        now < self.new_partitions_until.get()
    }
}
