//! Fetches as a stock consumer does: one fetch in flight for each leader, in a fetch session if
//! the leader grants one. Nothing is retried, since a retry would hide in the figures.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use flushline_client::{Client, ClientError, Connection, Topic};
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::fetch_session::FetchSession;

/// The last version that names topics.
const VERSION_MAX: i16 = 12;
const WAIT_MS_MAX: i32 = 500;
const FETCH_BYTES_MAX: i32 = 16 << 20;

type Fetch = LocalBoxFuture<'static, (Arc<str>, Result<FetchResponse, ClientError>)>;

pub(crate) struct Fetcher {
    topic: Topic,
    /// By address. It has the leader of every partition of `topic`.
    leaders: BTreeMap<Arc<str>, Leader>,
    fetches: FuturesUnordered<Fetch>,
}

struct Leader {
    connection: Connection,
    version: i16,
    session: FetchSession,
    has_fetch_in_flight: bool,
}

impl Fetcher {
    /// It follows no partition until [`Self::seek`] names one.
    pub(crate) async fn connect(client: &Client, topic: Topic) -> Result<Self, ClientError> {
        let mut leaders = BTreeMap::new();
        for address in topic.by_leader().into_keys() {
            let connection = client.new_connection(&address).await?;
            let version = connection.version::<FetchRequest>()?.min(VERSION_MAX);
            let session = FetchSession::default();
            leaders.insert(
                address,
                Leader { connection, version, session, has_fetch_in_flight: false },
            );
        }
        Ok(Self { topic, leaders, fetches: FuturesUnordered::new() })
    }

    /// Reads `partition` from `offset` next. Nothing else advances a position.
    pub(crate) fn seek(&mut self, partition: i32, offset: i64) {
        self.session_of(partition).seek(partition, offset);
    }

    pub(crate) fn unassign(&mut self, partition: i32) {
        self.session_of(partition).unassign(partition);
    }

    fn session_of(&mut self, partition: i32) -> &mut FetchSession {
        let leader = self.leaders.get_mut(&self.topic.leaders[partition as usize]);
        &mut leader.expect("every leader is connected").session
    }

    /// Whether it follows no partition.
    pub(crate) fn is_finished(&self) -> bool {
        self.leaders.values().all(|leader| leader.session.is_empty())
    }

    /// Whether every leader has granted a session.
    pub(crate) fn is_incremental(&self) -> bool {
        self.leaders.values().all(|leader| leader.session.is_incremental())
    }

    /// The batches in the next answer of any leader, by partition. There are none if nothing came
    /// within half a second. A partition's last batch may be cut short.
    pub(crate) async fn fetch(&mut self) -> anyhow::Result<Vec<(i32, Bytes)>> {
        for (address, leader) in &mut self.leaders {
            if leader.has_fetch_in_flight || leader.session.is_empty() {
                continue;
            }
            let request = leader.session.next_request(&self.topic.name);
            let request = request
                .with_max_wait_ms(WAIT_MS_MAX)
                .with_min_bytes(1)
                .with_max_bytes(FETCH_BYTES_MAX);
            let answer = leader.connection.send_version(leader.version, &request);
            leader.has_fetch_in_flight = true;
            let address = address.clone();
            self.fetches.push(Box::pin(async { (address, answer.await) }));
        }
        let (address, answer) = self.fetches.next().await.context("no partition is assigned")?;
        let leader = self.leaders.get_mut(&address).expect("every leader is connected");
        leader.has_fetch_in_flight = false;
        let answer = answer?;
        ClientError::check(leader.session.advance(&answer), None, || "a fetch".into())?;

        let mut fetched = Vec::new();
        for data in answer.responses.into_iter().flat_map(|topic| topic.partitions) {
            let partition = data.partition_index;
            let subject = || format!("a fetch of {}", self.topic.describe(partition));
            ClientError::check(data.error_code, None, subject)?;
            if let Some(batches) = data.records
                && !batches.is_empty()
                && leader.session.follows(partition)
            {
                fetched.push((partition, batches));
            }
        }
        Ok(fetched)
    }
}

/// Closes the session, as a stock consumer does. One Kafka serves many runs, and would otherwise
/// run out of sessions and decline those of later runs.
impl Drop for Leader {
    fn drop(&mut self) {
        if let Some(request) = self.session.closing_request()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.connection.send_version(self.version, &request));
        }
    }
}
