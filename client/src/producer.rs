//! An idempotent, pipelined producer (KIP-98). Each partition gets its records once and in order,
//! even if a broker restarts: after a retriable error, every unacknowledged batch is resent
//! unchanged.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use flushline_records::batch::{Batch, BatchBuilder, Codec};
use flushline_wire::partition_of;
use futures::future::try_join_all;
use futures::{FutureExt, TryFutureExt};
use kafka_protocol::messages::ProduceResponse;

use crate::{Backoff, Call, Client, ClientError, Topic};

/// Brokers remember this many of a producer's batches for each partition.
const SETS_IN_FLIGHT_MAX: usize = 5;
/// Keeps each batch under brokers' default limit of 1 MiB, unless one record exceeds it.
const SET_BYTES_MAX: usize = 768 << 10;
const RECORD_FRAMING_BYTES: usize = 24;
/// Below the client's own timeout, so that the broker's error arrives first.
const PRODUCE_TIMEOUT_MS: i32 = 25_000;

/// Writes to one topic. Only [`Self::finish`] tells that every record is acknowledged.
pub struct Producer {
    client: Client,
    topic: Topic,
    /// The partition for all records, if the caller chose one.
    partition: Option<i32>,
    codec: Codec,
    /// The producer id and epoch.
    id: (i64, i16),
    /// The next sequence number, indexed by partition.
    sequences: Vec<i32>,
    /// The partition for records with no key. It advances with each flush (as in KIP-480).
    sticky_partition: usize,
    open: BTreeMap<i32, BatchBuilder>,
    open_bytes: usize,
    in_flight: VecDeque<BatchSet>,
    backoff: Backoff,
}

/// What one flush sends: at most one batch for each partition, in one request for each leader.
struct BatchSet {
    batches: Vec<(i32, Batch)>,
    answers: Answers,
}

type Answers = Call<'static, Vec<ProduceResponse>>;

impl Producer {
    /// `partition`, if given, must be one of `topic`'s.
    pub fn new(
        mut client: Client,
        topic: Topic,
        partition: Option<i32>,
        codec: Codec,
    ) -> Call<'static, Self> {
        Box::pin(async move {
            let id = client.init_producer_id().await?;
            let (sequences, backoff) = (vec![0; topic.leaders.len()], client.backoff());
            let (open, open_bytes, in_flight) = Default::default();
            let sticky_partition = id.0 as usize % sequences.len();
            Ok(Self {
                client,
                topic,
                partition,
                codec,
                id,
                sequences,
                sticky_partition,
                open,
                open_bytes,
                in_flight,
                backoff,
            })
        })
    }

    /// Adds a record to its partition's open batch, after a flush if the open batches are full.
    pub async fn push(&mut self, key: Option<&[u8]>, value: &[u8]) -> Result<(), ClientError> {
        let bytes = key.map_or(0, <[u8]>::len) + value.len() + RECORD_FRAMING_BYTES;
        if self.open_bytes + bytes > SET_BYTES_MAX {
            self.flush().await?;
        }
        let by_key = || {
            key.map_or(self.sticky_partition as i32, |key| partition_of(key, self.sequences.len()))
        };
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
    pub fn flush(&mut self) -> Call<'_, ()> {
        Box::pin(async move {
            if self.open.is_empty() {
                return Ok(());
            }
            let open = std::mem::take(&mut self.open).into_iter();
            let batches: Vec<_> =
                open.map(|(partition, batch)| (partition, batch.finish())).collect();
            (self.open_bytes, self.sticky_partition) =
                (0, (self.sticky_partition + 1) % self.sequences.len());
            self.drain_to(SETS_IN_FLIGHT_MAX - 1).await?;
            let answers = send(&mut self.client, &self.topic, &batches).await;
            self.in_flight.push_back(BatchSet { batches, answers });
            Ok(())
        })
    }

    /// Waits until all that has been pushed is acknowledged.
    pub fn finish(mut self) -> Call<'static, ()> {
        Box::pin(async move {
            self.flush().await?;
            self.drain_to(0).await
        })
    }

    /// Handles responses until `other` is done, so that errors show even while no record is pushed.
    pub async fn drive_until<T>(
        &mut self,
        other: impl Future<Output = T>,
    ) -> Result<T, ClientError> {
        let mut other = pin!(other);
        while let Some(oldest) = self.in_flight.front_mut() {
            tokio::select! {
                biased;
                answers = &mut oldest.answers => self.handle_answers(answers).await?,
                done = &mut other => return Ok(done),
            }
        }
        Ok(other.await)
    }

    async fn drain_to(&mut self, sets: usize) -> Result<(), ClientError> {
        while self.in_flight.len() > sets {
            let answers = (&mut self.in_flight[0].answers).await;
            self.handle_answers(answers).await?;
        }
        Ok(())
    }

    /// Retires the oldest set if it is acknowledged, or else sends every set again.
    fn handle_answers(
        &mut self,
        answers: Result<Vec<ProduceResponse>, ClientError>,
    ) -> Call<'_, ()> {
        Box::pin(async move {
            let Err(error) = answers.and_then(|answers| self.check(&answers)) else {
                self.in_flight.pop_front();
                self.backoff.reset();
                return Ok(());
            };
            self.backoff.wait(error).await?;
            // If this fails, so does the next send, and that error is the one to report.
            match self.client.topic(&self.topic.name, false).await {
                Ok(topic) if topic.leaders.len() >= self.sequences.len() => self.topic = topic,
                _ => {}
            }
            for set in &mut self.in_flight {
                set.answers = send(&mut self.client, &self.topic, &set.batches).await;
            }
            Ok(())
        })
    }

    fn check(&self, answers: &[ProduceResponse]) -> Result<(), ClientError> {
        let topics = answers.iter().flat_map(|answer| &answer.responses);
        let mut answered = 0;
        for result in topics.flat_map(|topic| &topic.partition_responses) {
            let subject = || format!("records for {}", self.topic.describe(result.index));
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
            answered += 1;
        }
        let is_whole = answered == self.in_flight[0].batches.len();
        if is_whole { Ok(()) } else { Err(ClientError::Incomplete("a partition")) }
    }
}

/// Queues a set's requests. A failure to connect is reported through the answers.
async fn send(client: &mut Client, topic: &Topic, batches: &[(i32, Batch)]) -> Answers {
    let mut by_leader = BTreeMap::<&Arc<str>, Vec<_>>::new();
    for (partition, batch) in batches {
        let batch = (*partition, batch.bytes().clone());
        by_leader.entry(&topic.leaders[*partition as usize]).or_default().push(batch);
    }
    let mut answers = Vec::new();
    for (leader, batches) in by_leader {
        let request = topic.produce_request(batches).with_timeout_ms(PRODUCE_TIMEOUT_MS);
        let answer = client.connection(leader).await.map(|connection| connection.send(&request));
        answers.push(std::future::ready(answer).try_flatten());
    }
    try_join_all(answers).boxed_local()
}
