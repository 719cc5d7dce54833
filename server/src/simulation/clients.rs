//! Producers and consumers that behave as Kafka's do: they stay with a leader until it fails them,
//! and then ask any node for the next.

use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Error;
use flushline_engine::Offset;
use flushline_engine::batch::{BatchBuilder, Codec};
use tokio::time::{Instant, sleep};

use super::judge::{Judge, Sent};
use super::network::{Network, OUTSIDE};
use crate::broker::{FetchLimits, Named, Session, Wanted};
use crate::cores::{Isolation, Query};
use crate::metadata::NodeId;
use crate::partition::Acks;
use crate::refusal::Refusal;

const PATIENCE: Duration = Duration::from_millis(1500);
const BACKOFF: Duration = Duration::from_millis(100);

/// One client of one partition.
pub(super) struct Client {
    network: Rc<Network>,
    judge: Rc<Judge>,
    leader: NodeId,
}

impl Client {
    pub(super) fn new(network: &Rc<Network>, judge: &Rc<Judge>) -> Self {
        Self { leader: network.any_node(), network: network.clone(), judge: judge.clone() }
    }

    async fn call<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(&Session, Named<'static>) -> Result<T, Refusal> + 'static,
    ) -> Option<T> {
        let named = self.judge.named;
        let served = move |session: Rc<Session>| async move {
            session.ready().await;
            work(&session, named).await
        };
        match self.network.call((OUTSIDE, self.leader), PATIENCE, served).await {
            Ok(Ok(answer)) => return Some(answer),
            Ok(Err(
                Refusal::UnknownPartition | Refusal::Log(Error::Closed | Error::UnknownLog),
            ))
            | Err(_) => {}
            Ok(Err(refusal)) => {
                assert!(refusal.is_passing(), "{}: a client got: {refusal}", self.judge)
            }
        }
        sleep(BACKOFF).await;
        let leader = move |session: Rc<Session>| async move {
            session.ready().await;
            session.metadata().topic(named.topic)?.partitions[named.index as usize].leader
        };
        let told = self.network.call((OUTSIDE, self.network.any_node()), BACKOFF, leader).await;
        self.leader = told.ok().flatten().unwrap_or(self.leader);
        None
    }

    /// An idempotent producer sends each batch until it is acknowledged, and any other only once.
    pub(super) async fn produce(mut self, producer: u8, acks: Acks) {
        let mut sequence = 0;
        while !self.judge.is_closing.get() {
            let mut builder = BatchBuilder::new(Codec::None);
            if acks != Acks::Leader {
                builder = builder.producer(producer.into(), 0, sequence);
            }
            let sent: Vec<_> = (sequence..)
                .take(self.network.pick(1..4))
                .map(|it| self.judge.send(producer, it))
                .collect();
            let padding = vec![0; if self.network.one_in(30) { 6000 } else { 10 }];
            sent.iter().for_each(|it| builder.push(0, Some(&it.key()), Some(&padding), &[]));
            let batch = builder.finish().bytes().clone();
            sequence += sent.len() as i32;

            loop {
                let (batch, began) = (batch.clone(), Instant::now());
                let stored = self.call(async move |session, named| {
                    let mut produce = session.produce(1, acks);
                    produce.add(&session.destination(named.topic)?, named.index, batch).await;
                    session.acknowledge(produce.submit()).await.remove(0)
                });
                match stored.await {
                    _ if acks == Acks::Leader => break,
                    Some(stored) => {
                        break self.judge.acknowledged(stored.base_offset, &sent, began);
                    }
                    None => {}
                }
            }
            sleep(Duration::from_millis(self.network.pick(0..400))).await;
        }
    }

    pub(super) async fn consume(mut self) {
        let mut from = Offset::ZERO;
        while !self.judge.is_closing.get() {
            let fetched = self.call(async move |session, partition| {
                let wanted = Wanted { partition, from, bytes_max: 1 << 16 };
                let (wait_max, isolation) = (PATIENCE / 2, Isolation::Uncommitted);
                let limits = FetchLimits { bytes_min: 1, bytes_max: 1 << 16, wait_max, isolation };
                match session.fetch([wanted].into_iter(), limits).await.partitions.remove(0) {
                    Err(Refusal::Log(Error::OffsetOutOfRange)) => {
                        let query = [(partition, Query::Earliest)].into_iter();
                        let start = session.find_offsets(query, isolation).await;
                        Ok((start[0].clone()?.unwrap().offset, Vec::new()))
                    }
                    fetched => Ok((from, Sent::all_in(&fetched?.1.bytes))),
                }
            });
            if let Some((start, records)) = fetched.await {
                from = records.last().map_or(start, |(offset, _)| *offset + 1);
                self.judge.committed(&records, "a consumer saw");
            }
            sleep(Duration::from_millis(self.network.pick(0..200))).await;
        }
    }

    /// Deletes records that are committed, as retention would.
    pub(super) async fn delete_records(mut self) {
        let Some(start) = self.judge.give_up_records() else { return };
        for _ in 0..3 {
            let deleted = self.call(async move |session, named| {
                match session.delete_records([(named, Some(start))].into_iter()).await.remove(0) {
                    Ok(_) | Err(Refusal::Log(Error::OffsetOutOfRange) | Refusal::FencedEpoch) => {
                        Ok(())
                    }
                    Err(refusal) => Err(refusal),
                }
            });
            if deleted.await.is_some() {
                break;
            }
        }
    }
}
