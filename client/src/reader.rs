//! Follows some partitions of a topic, with at most one fetch in flight for each leader. It retries
//! across a broker's restart or a change of leader. Only [`Reader::seek`] advances a position.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::{Call, Client, ClientError, Topic};

const WAIT_MS_MAX: i32 = 500;
const FETCH_BYTES_MAX: i32 = 16 << 20;
const PARTITION_BYTES_MAX: i32 = 4 << 20;

type Fetch = BoxFuture<'static, (Arc<str>, Result<FetchResponse, ClientError>)>;

/// Reads partitions from given offsets on.
pub struct Reader {
    client: Client,
    topic: Topic,
    positions: BTreeMap<i32, i64>,
    fetches: FuturesUnordered<Fetch>,
    /// The leaders that have a fetch in `fetches`.
    busy_leaders: HashSet<Arc<str>>,
    /// Where the next fetch starts its list of partitions. A full response leaves out the last
    /// ones, so the list rotates (KIP-74).
    first_partition: i32,
}

/// Batches of one partition. The first may begin before `position`; the last may be cut short.
pub struct Fetched {
    pub partition: i32,
    pub position: i64,
    pub batches: Bytes,
    /// The producer id and first offset of each aborted transaction among them, for a client that
    /// reads committed records.
    pub aborted: Vec<(i64, i64)>,
}

impl Reader {
    /// Follows no partition until [`Self::seek`] names one.
    pub fn new(client: Client, topic: Topic) -> Self {
        let (positions, fetches, busy_leaders) = Default::default();
        Self { client, topic, positions, fetches, busy_leaders, first_partition: 0 }
    }

    /// Reads `partition` from `offset` next.
    pub fn seek(&mut self, partition: i32, offset: i64) {
        self.positions.insert(partition, offset);
    }

    /// Stops following `partition`.
    pub fn unassign(&mut self, partition: i32) {
        self.positions.remove(&partition);
    }

    /// Whether it follows no partition.
    pub fn is_finished(&self) -> bool {
        self.positions.is_empty()
    }

    /// The next answer of any leader, which is empty if nothing came within half a second.
    ///
    /// # Errors
    /// An error that is not retriable, or that outlasts the client's timeout.
    pub fn fetch(&mut self) -> Call<'_, Vec<Fetched>> {
        Box::pin(async move {
            let mut backoff = self.client.backoff();
            loop {
                match self.try_fetch().await {
                    Err(error) => backoff.wait(error).await?,
                    fetched => return fetched,
                }
                (self.fetches, self.busy_leaders) = Default::default();
                // If this fails, so does the next fetch, and that error is the one to report.
                if let Ok(topic) = self.client.topic(&self.topic.name, false).await {
                    self.topic = topic;
                }
            }
        })
    }

    async fn try_fetch(&mut self) -> Result<Vec<Fetched>, ClientError> {
        for (leader, partitions) in self.next_fetches()? {
            let topic = FetchTopic::default()
                .with_topic(self.topic.name.clone())
                .with_topic_id(self.topic.id)
                .with_partitions(partitions);
            let request = FetchRequest::default()
                .with_max_wait_ms(WAIT_MS_MAX)
                .with_min_bytes(1)
                .with_isolation_level(self.client.isolation_level)
                .with_max_bytes(FETCH_BYTES_MAX)
                .with_topics(vec![topic]);
            let answer = self.client.connection(&leader).await?.send(&request);
            self.busy_leaders.insert(leader.clone());
            self.fetches.push(Box::pin(async { (leader, answer.await) }));
        }
        let Some((leader, answer)) = self.fetches.next().await else { return Ok(Vec::new()) };
        self.busy_leaders.remove(&leader);
        let answer = answer?;
        ClientError::check(answer.error_code, None, || "a fetch".into())?;

        let mut fetched = Vec::new();
        for data in answer.responses.into_iter().flat_map(|topic| topic.partitions) {
            let partition = data.partition_index;
            let Some(&position) = self.positions.get(&partition) else { continue };
            let subject = || format!("offset {position} of {}", self.topic.describe(partition));
            ClientError::check(data.error_code, None, subject)?;
            if let Some(batches) = data.records.filter(|batches| !batches.is_empty()) {
                self.first_partition = partition.saturating_add(1);
                let aborted = data.aborted_transactions.into_iter().flatten();
                let aborted = aborted.map(|it| (it.producer_id.0, it.first_offset)).collect();
                fetched.push(Fetched { partition, position, batches, aborted });
            }
        }
        Ok(fetched)
    }

    /// What to ask of each leader that has no fetch in flight.
    fn next_fetches(&self) -> Result<BTreeMap<Arc<str>, Vec<FetchPartition>>, ClientError> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        let (early, late) = (self.first_partition.., ..self.first_partition);
        for (&partition, &offset) in self.positions.range(early).chain(self.positions.range(late)) {
            let leader = self.topic.leaders.get(partition as usize);
            let leader = leader.ok_or(ClientError::Incomplete("a partition"))?;
            if !self.busy_leaders.contains(leader) {
                let wanted = FetchPartition::default()
                    .with_partition(partition)
                    .with_fetch_offset(offset)
                    .with_partition_max_bytes(PARTITION_BYTES_MAX);
                by_leader.entry(leader.clone()).or_default().push(wanted);
            }
        }
        Ok(by_leader)
    }
}
