//! An idempotent, pipelined producer. Each partition gets its records once and in order, also when
//! a broker restarts: after any fault, all that is unacknowledged is sent again as it was.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use flushline_client::{Client, ClientError, Patience, Topic};
use flushline_records::batch::{Batch, BatchBuilder, Codec};
use flushline_wire::partition_of;
use futures::future::{LocalBoxFuture, try_join_all};
use futures::{FutureExt, TryFutureExt};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

/// Brokers remember this many of a producer's batches for each partition.
const ROUNDS_IN_FLIGHT_MAX: usize = 5;
/// Keeps each batch under brokers' default limit of 1 MiB, unless one record passes it.
const ROUND_BYTES_MAX: usize = 768 << 10;
const RECORD_FRAMING_BYTES: usize = 24;

pub(super) struct Producer {
    client: Client,
    topic: Topic,
    partition: Option<i32>,
    codec: Codec,
    id: (i64, i16),
    sequences: Vec<i32>,
    /// Records with no key share a round's batch, and the partitions take turns.
    turn: usize,
    open: BTreeMap<i32, BatchBuilder>,
    open_bytes: usize,
    in_flight: VecDeque<Round>,
    patience: Patience,
}

/// At most one batch for each partition, in one request for each leader.
struct Round {
    batches: Vec<(i32, Batch)>,
    answers: Answers,
}

type Answers = LocalBoxFuture<'static, Result<Vec<ProduceResponse>, ClientError>>;

impl Producer {
    pub(super) async fn new(
        mut client: Client,
        topic: Topic,
        partition: Option<i32>,
        codec: Codec,
    ) -> Result<Self, ClientError> {
        let id = client.new_producer().await?;
        let (sequences, patience) = (vec![0; topic.leaders.len()], client.patience());
        let (open, open_bytes, in_flight) = Default::default();
        let turn = id.0 as usize % sequences.len();
        Ok(Self {
            client,
            topic,
            partition,
            codec,
            id,
            sequences,
            turn,
            open,
            open_bytes,
            in_flight,
            patience,
        })
    }

    pub(super) async fn push(
        &mut self,
        key: Option<&[u8]>,
        value: &[u8],
    ) -> Result<(), ClientError> {
        let bytes = key.map_or(0, <[u8]>::len) + value.len() + RECORD_FRAMING_BYTES;
        if self.open_bytes + bytes > ROUND_BYTES_MAX {
            self.flush().await?;
        }
        let by_key = || key.map_or(self.turn as i32, |key| partition_of(key, self.sequences.len()));
        let partition = self.partition.unwrap_or_else(by_key);
        let sequence = &mut self.sequences[partition as usize];
        let new_batch = || BatchBuilder::new(self.codec).producer(self.id.0, self.id.1, *sequence);
        let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        self.open.entry(partition).or_insert_with(new_batch).push(now_ms, key, Some(value), &[]);
        *sequence = sequence.wrapping_add(1) & i32::MAX;
        self.open_bytes += bytes;
        Ok(())
    }

    /// Sends what has been pushed, as soon as the pipeline has room.
    pub(super) async fn flush(&mut self) -> Result<(), ClientError> {
        if self.open.is_empty() {
            return Ok(());
        }
        let open = std::mem::take(&mut self.open).into_iter();
        let batches: Vec<_> = open.map(|(partition, batch)| (partition, batch.finish())).collect();
        (self.open_bytes, self.turn) = (0, (self.turn + 1) % self.sequences.len());
        self.drain_to(ROUNDS_IN_FLIGHT_MAX - 1).await?;
        let answers = send(&mut self.client, &self.topic, &batches).await;
        self.in_flight.push_back(Round { batches, answers });
        Ok(())
    }

    /// Waits until all that has been pushed is acknowledged.
    pub(super) async fn finish(mut self) -> Result<(), ClientError> {
        self.flush().await?;
        self.drain_to(0).await
    }

    /// Attends to answers until `other` is done, so that a fault shows even while input is idle.
    pub(super) async fn meanwhile<T>(
        &mut self,
        other: impl Future<Output = T>,
    ) -> Result<T, ClientError> {
        let mut other = pin!(other);
        while let Some(oldest) = self.in_flight.front_mut() {
            tokio::select! {
                biased;
                answers = &mut oldest.answers => self.settle(answers).await?,
                done = &mut other => return Ok(done),
            }
        }
        Ok(other.await)
    }

    async fn drain_to(&mut self, rounds: usize) -> Result<(), ClientError> {
        while self.in_flight.len() > rounds {
            let answers = (&mut self.in_flight[0].answers).await;
            self.settle(answers).await?;
        }
        Ok(())
    }

    /// Retires the oldest round, or sends every round again.
    async fn settle(
        &mut self,
        answers: Result<Vec<ProduceResponse>, ClientError>,
    ) -> Result<(), ClientError> {
        let Err(error) = answers.and_then(|answers| self.check(&answers)) else {
            self.in_flight.pop_front();
            self.patience.reset();
            return Ok(());
        };
        self.patience.after(error).await?;
        // If this fails, so does the next round, and that error is the one to report.
        match self.client.topic(&self.topic.name, false).await {
            Ok(topic) if topic.leaders.len() >= self.sequences.len() => self.topic = topic,
            _ => {}
        }
        for round in &mut self.in_flight {
            round.answers = send(&mut self.client, &self.topic, &round.batches).await;
        }
        Ok(())
    }

    fn check(&self, answers: &[ProduceResponse]) -> Result<(), ClientError> {
        let topics = answers.iter().flat_map(|answer| &answer.responses);
        let mut results = topics.flat_map(|topic| &topic.partition_responses);
        let answered = results.clone().count();
        results.try_for_each(|result| {
            let subject = || format!("records for {}", self.topic.describe(result.index));
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)
        })?;
        let is_whole = answered == self.in_flight[0].batches.len();
        if is_whole { Ok(()) } else { Err(ClientError::Incomplete("a partition")) }
    }
}

/// Queues a round's requests. A failure to connect shows in the answers, in its turn.
async fn send(client: &mut Client, topic: &Topic, batches: &[(i32, Batch)]) -> Answers {
    let mut by_leader = BTreeMap::<&Arc<str>, Vec<_>>::new();
    for (partition, batch) in batches {
        let data = PartitionProduceData::default()
            .with_index(*partition)
            .with_records(Some(batch.bytes().clone()));
        by_leader.entry(&topic.leaders[*partition as usize]).or_default().push(data);
    }
    let mut answers = Vec::new();
    for (leader, data) in by_leader {
        let data = TopicProduceData::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partition_data(data);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(25_000)
            .with_topic_data(vec![data]);
        let answer = client.connection(leader).await.map(|connection| connection.send(&request));
        answers.push(std::future::ready(answer).try_flatten());
    }
    try_join_all(answers).boxed_local()
}
