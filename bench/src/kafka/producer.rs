//! One connection's produce requests. Each is encoded once and sent again and again, with only its
//! partition numbers changed, and its batch headers if they must be.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Context, ensure};
use bytes::{Bytes, BytesMut};
use flushline_client::{Client, ClientError, Connection, DEFAULT_TIMEOUT_MS, Topic};
use flushline_records::batch::{self, BatchBuilder, Header};
use flushline_wire::request;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, TryFutureExt};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::acked::AckedLog;
use crate::load::payload::Payload;
use crate::load::{Counts, Meter, Pipeline};
use crate::{Acks, Workload};

/// The last version with fixed-width lengths. Its body ends with each batch behind its partition
/// number and its length, four bytes each.
const VERSION_MAX: i16 = 8;
const BATCH_PREFIX_LEN: usize = 8;
const NO_PRODUCER: (i64, i16) = (-1, -1);

pub(super) struct Producer<'a> {
    connection: Connection,
    version: i16,
    topic: &'a Topic,
    acks: Acks,
    per_request: Counts,
    /// The partitions that this connection's broker leads, which get batches round-robin.
    partitions: Rc<[i32]>,
    /// An index into `partitions`.
    next_partition: usize,
    /// The producer's id and epoch, and its next sequence for each of `partitions`.
    idempotence: Option<((i64, i16), Vec<i32>)>,
    idle: Vec<Encoded>,
    in_flight: VecDeque<(Encoded, Answer)>,
    acked: &'a RefCell<AckedLog>,
    meter: &'a Meter,
}

/// Resolves to `None` with `acks=0`.
type Answer = LocalBoxFuture<'static, Result<Option<ProduceResponse>, ClientError>>;

/// A request's body, and each batch's partition and byte range in it.
struct Encoded {
    body: Bytes,
    batches: Vec<(i32, Range<usize>)>,
}

impl<'a> Producer<'a> {
    /// The connections of `workload` to each leader of `topic`.
    pub(super) async fn all(
        client: &mut Client,
        topic: &'a Topic,
        workload: &Workload,
        acked: &'a RefCell<AckedLog>,
        meter: &'a Meter,
    ) -> anyhow::Result<Vec<Self>> {
        let mut payload = Payload::new(workload.record_size);
        let mut producers = Vec::new();
        for (leader, partitions) in topic.by_leader() {
            let partitions: Rc<[i32]> = partitions.into();
            let batches = partitions.len().min(workload.batches_per_request() as usize);
            let records = batches as u64 * u64::from(workload.records_per_batch());
            for index in 0..workload.connections as usize {
                let connection = client.new_connection(&leader).await?;
                let version = connection.version::<ProduceRequest>()?.min(VERSION_MAX);
                let idle = (0..workload.in_flight)
                    .map(|_| Encoded::new(version, topic, batches, workload, &mut payload))
                    .collect::<anyhow::Result<_>>()?;
                let id =
                    if workload.idempotent { Some(client.init_producer_id().await?) } else { None };
                producers.push(Self {
                    connection,
                    version,
                    topic,
                    acks: workload.acks,
                    per_request: Counts { records, batches: batches as u64 },
                    next_partition: index * partitions.len() / workload.connections as usize,
                    idempotence: id.map(|id| (id, vec![0; partitions.len()])),
                    partitions: partitions.clone(),
                    idle,
                    in_flight: VecDeque::new(),
                    acked,
                    meter,
                });
            }
        }
        Ok(producers)
    }

    /// Points each batch of `request` at the next partition.
    fn assign_partitions(&mut self, request: &mut Encoded) {
        // The connection has let go of the body, so this takes it back without a copy.
        let mut body = BytesMut::from(std::mem::take(&mut request.body));
        let stamps = self.idempotence.is_some() || self.acked.borrow().stamps_batches;
        let stamp = stamps.then(now_ms);
        let records_per_batch = (self.per_request.records / self.per_request.batches) as i32;
        for (partition, range) in &mut request.batches {
            *partition = self.partitions[self.next_partition];
            body[range.start - BATCH_PREFIX_LEN..][..4].copy_from_slice(&partition.to_be_bytes());
            if let Some(now_ms) = stamp {
                let (mut producer, mut sequence) = (NO_PRODUCER, -1);
                if let Some((id, sequences)) = &mut self.idempotence {
                    (producer, sequence) = (*id, sequences[self.next_partition]);
                    sequences[self.next_partition] =
                        sequence.wrapping_add(records_per_batch) & i32::MAX;
                }
                batch::restamp(&mut body[range.clone()], now_ms, producer, sequence);
            }
            self.next_partition = (self.next_partition + 1) % self.partitions.len();
        }
        request.body = body.freeze();
    }

    fn record_answer(
        &self,
        request: &mut Encoded,
        answer: ProduceResponse,
        due: Instant,
    ) -> anyhow::Result<()> {
        let topic = answer.responses.into_iter().next();
        let mut results = topic.map(|topic| topic.partition_responses).unwrap_or_default();
        ensure!(
            results.len() == request.batches.len(),
            "the broker's answer leaves out partitions"
        );
        // Brokers may answer a request's partitions in any order.
        results.sort_by_key(|result| result.index);
        request.batches.sort_by_key(|(partition, _)| *partition);

        let mut acked = self.acked.borrow_mut();
        for (result, (partition, range)) in results.iter().zip(&request.batches) {
            ensure!(result.index == *partition, "the broker answered for other partitions");
            let subject = || format!("a batch for {}", self.topic.describe(*partition));
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
            let header = Header::new(&request.body[range.clone()])?;
            acked.partitions[*partition as usize].add_batch(result.base_offset, header);
            acked.produced(*partition, result.base_offset, due, self.meter);
        }
        request.batches.sort_by_key(|(_, range)| range.start);
        Ok(())
    }
}

impl Pipeline for Producer<'_> {
    fn per_request(&self) -> Counts {
        self.per_request
    }

    fn send(&mut self) {
        let mut request = self.idle.pop().expect("there is a request for each place in flight");
        self.assign_partitions(&mut request);
        let (connection, version, body) = (&self.connection, self.version, request.body.clone());
        let answer = if self.acks == Acks::None {
            connection
                .send_unanswered::<ProduceRequest>(version, body)
                .map_ok(|()| None)
                .boxed_local()
        } else {
            connection.send_encoded::<ProduceRequest>(version, body).map_ok(Some).boxed_local()
        };
        self.in_flight.push_back((request, answer));
    }

    async fn acknowledged(&mut self, due: Instant) -> anyhow::Result<()> {
        let (_, answer) = self.in_flight.front_mut().context("nothing is in flight")?;
        let answer = answer.await?;
        let (mut request, _) = self.in_flight.pop_front().context("nothing is in flight")?;
        if let Some(answer) = answer {
            self.record_answer(&mut request, answer, due)?;
        }
        self.idle.push(request);
        Ok(())
    }
}

impl Encoded {
    fn new(
        version: i16,
        topic: &Topic,
        batch_count: usize,
        workload: &Workload,
        payload: &mut Payload,
    ) -> anyhow::Result<Self> {
        let now_ms = now_ms();
        let mut build = || {
            let mut batch = BatchBuilder::new(workload.compression);
            for _ in 0..workload.records_per_batch() {
                let key = workload.keyed.then(|| payload.next_key());
                batch.push(
                    now_ms,
                    key.as_ref().map(|key| &key[..]),
                    Some(payload.next_value()),
                    &[],
                );
            }
            batch.finish().bytes().clone()
        };
        let built: Vec<_> = (0..batch_count).map(|_| build()).collect();
        let request = topic.produce_request(built.iter().map(|batch| (0, batch.clone())).collect());
        let request = request.with_acks(workload.acks as i16).with_timeout_ms(DEFAULT_TIMEOUT_MS);
        let body = request::encode_body(version, &request)?.freeze();

        let mut end =
            body.len() - built.iter().map(|batch| BATCH_PREFIX_LEN + batch.len()).sum::<usize>();
        let batches = built.iter().map(|batch| {
            end += BATCH_PREFIX_LEN + batch.len();
            (0, end - batch.len()..end)
        });
        Ok(Self { batches: batches.collect(), body })
    }
}

pub(super) fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
