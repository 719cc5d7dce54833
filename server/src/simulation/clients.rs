//! Producers and consumers that behave as Kafka's do: they stay with a leader until it fails them,
//! and then ask any node for the next.

use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Error;
use flushline_records::Offset;
use flushline_records::batch::{BatchBuilder, Codec};
use tokio::time::{Instant, sleep};

use super::judge::{Contents, Judge};
use super::network::{Network, OUTSIDE};
use crate::api_error::ApiError;
use crate::cluster::metadata::NodeId;
use crate::replica::manager::{Isolation, Query};
use crate::replica::partition::Acks;
use crate::services::{FetchLimits, Named, Session, Wanted};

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
        work: impl AsyncFnOnce(&Session, Named<'static>) -> Result<T, ApiError> + 'static,
    ) -> Option<T> {
        let named = self.judge.named;
        let served = move |session: Rc<Session>| async move {
            session.ready().await;
            work(&session, named).await
        };
        match self.network.call((OUTSIDE, self.leader), PATIENCE, served).await {
            Ok(Ok(answer)) => return Some(answer),
            Ok(Err(
                ApiError::UnknownPartition
                | ApiError::Log(Error::Closed | Error::UnknownLog | Error::UnconfirmedSequence),
            ))
            | Err(_) => {}
            Ok(Err(ApiError::Log(
                Error::DiskFull | Error::Offline(_) | Error::Io(_) | Error::Damaged(_),
            ))) if self.judge.has_storage_faults.get() => {}
            // A leader whose clock is behind, and has had nobody to ask yet.
            Ok(Err(ApiError::InvalidTimestamp { .. })) => {}
            Ok(Err(refusal)) => {
                assert!(refusal.is_retriable(), "{}: a client got: {refusal}", self.judge)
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
    /// In a compacted topic, an idempotent one now and then deletes one of its earlier records.
    pub(super) async fn produce(mut self, producer: u8, acks: Acks) {
        let (mut epoch, mut sequence, mut numbers, mut stored) = (0, 0, 0.., Vec::new());
        while !self.judge.is_closing.get() {
            let (judge, network) = (self.judge.clone(), self.network.clone());
            let mut builder = BatchBuilder::new(Codec::None);
            if acks != Acks::Leader {
                builder = builder.producer(producer.into(), epoch, sequence);
            }
            let numbers = numbers.by_ref().take(network.pick(1..4));
            let sent: Vec<_> = numbers.map(|it| judge.send(producer, it)).collect();
            let padding = vec![0; if network.one_in(30) { 6000 } else { 10 }];
            for &record in &sent {
                builder.push(judge.now_ms(), Some(&judge.key(record)), Some(&padding), &[]);
            }
            let deletes = judge.kind.is_compacted() && !stored.is_empty() && network.one_in(2);
            let deleted = deletes.then(|| stored.swap_remove(network.pick(0..stored.len())));
            if let Some(record) = deleted {
                judge.send_tombstone(record);
                builder.push(judge.now_ms(), Some(&judge.key(record)), None, &[]);
            }
            let batch = builder.finish().bytes().clone();
            sequence += sent.len() as i32 + i32::from(deletes);

            loop {
                let (batch, began, judge) = (batch.clone(), Instant::now(), judge.clone());
                let outcome = self.call(async move |session, named| {
                    let mut produce = session.produce(1, acks);
                    produce.add(&session.destination(named.topic)?, named.index, batch).await;
                    match session.acknowledge(produce.submit()).await.remove(0) {
                        Err(ApiError::Log(Error::OutOfOrderSequence))
                            if judge.has_sole_copy_lost() =>
                        {
                            Ok(None)
                        }
                        outcome => outcome.map(Some),
                    }
                });
                match outcome.await {
                    _ if acks == Acks::Leader => {}
                    Some(Some(outcome)) => {
                        self.judge.acknowledged(outcome.base_offset, &sent, deleted, began);
                        stored.extend(&sent);
                    }
                    // As Kafka's producers do, it gives the batch up and takes a new epoch.
                    Some(None) => (epoch, sequence) = (epoch + 1, 0),
                    None => continue,
                }
                break;
            }
            sleep(Duration::from_millis(network.pick(0..400))).await;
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
                    Err(ApiError::Log(Error::OffsetOutOfRange)) => {
                        let query = [(partition, Query::Earliest)].into_iter();
                        let start = session.find_offsets(query, isolation).await;
                        Ok(Contents::starting_at(start[0].clone()?.unwrap().offset))
                    }
                    fetched => Ok(Contents::starting_at(from).and(&fetched?.1.bytes)),
                }
            });
            if let Some(contents) = fetched.await {
                from = contents.end;
                self.judge.committed(&contents.records, "a consumer saw");
            }
            sleep(Duration::from_millis(self.network.pick(0..200))).await;
        }
    }

    /// Deletes records that are committed, as retention would.
    pub(super) async fn delete_records(mut self) {
        let Some(start) = self.judge.give_up_records() else { return };
        for _ in 0..3 {
            let deleted = self.call(async move |session, named| {
                let outcome = session.delete_records([(named, Some(start))].into_iter()).await;
                let metadata = session.metadata();
                let state =
                    metadata.topic(named.topic).map(|it| &it.partitions[named.index as usize]);
                match outcome.into_iter().next().unwrap() {
                    Ok(_) => Ok(state.map(|state| state.leader_epoch)),
                    Err(ApiError::Log(Error::OffsetOutOfRange) | ApiError::FencedEpoch) => Ok(None),
                    Err(refusal) => Err(refusal),
                }
            });
            if let Some(confirmed) = deleted.await {
                return confirmed.into_iter().for_each(|epoch| self.judge.deleted(start, epoch));
            }
        }
    }
}
