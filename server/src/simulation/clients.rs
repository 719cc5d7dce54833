//! Producers and consumers that behave as Kafka's do: they stay with a leader until it fails them,
//! and then ask any node for the next.

use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Error;
use flushline_records::Offset;
use flushline_records::batch::{BatchBuilder, Codec};
use tokio::time::{Instant, sleep};

use super::caller::Caller;
use super::checker::{Checker, LogContents};
use super::network::{Network, OUTSIDE};
use crate::api_error::ApiError;
use crate::cluster::metadata::NodeId;
use crate::replica::{Acks, IsolationLevel, OffsetSpec};
use crate::services::{FetchLimits, FetchPartition, TopicPartition};

const REQUEST_TIMEOUT: Duration = Duration::from_millis(1500);
const BACKOFF: Duration = Duration::from_millis(100);

/// One client of one partition.
pub(super) struct Client {
    network: Rc<Network>,
    checker: Rc<Checker>,
    leader: NodeId,
}

impl Client {
    pub(super) fn new(network: &Rc<Network>, checker: &Rc<Checker>) -> Self {
        Self { leader: network.any_node(), network: network.clone(), checker: checker.clone() }
    }

    async fn call<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(&Caller, TopicPartition<'static>) -> Result<T, ApiError> + 'static,
    ) -> Option<T> {
        let named = self.checker.named;
        let served = move |caller: Rc<Caller>| async move {
            caller.ready().await;
            work(&caller, named).await
        };
        match self.network.call((OUTSIDE, self.leader), REQUEST_TIMEOUT, served).await {
            Ok(Ok(answer)) => return Some(answer),
            Ok(Err(
                ApiError::UnknownPartition
                | ApiError::Log(Error::Closed | Error::UnknownLog | Error::UnconfirmedSequence),
            ))
            | Err(_) => {}
            Ok(Err(ApiError::Log(
                Error::DiskFull | Error::Offline(_) | Error::Io(_) | Error::Damaged(_),
            ))) if self.checker.has_storage_faults.get() => {}
            // The leader's clock is behind, and it has not yet compared clocks with another node.
            Ok(Err(ApiError::InvalidTimestamp { .. })) => {}
            Ok(Err(error)) => {
                assert!(error.is_retriable(), "{}: a client got: {error}", self.checker)
            }
        }
        sleep(BACKOFF).await;
        let leader = move |caller: Rc<Caller>| async move {
            caller.ready().await;
            caller.metadata().topic(named.topic)?.partitions[named.index as usize].leader
        };
        let told = self.network.call((OUTSIDE, self.network.any_node()), BACKOFF, leader).await;
        self.leader = told.ok().flatten().unwrap_or(self.leader);
        None
    }

    /// An idempotent producer sends each batch until it is acknowledged, and any other only once.
    /// In a compacted topic, an idempotent one now and then deletes one of its earlier records.
    pub(super) async fn produce(mut self, producer: u8, acks: Acks) {
        let (mut epoch, mut sequence, mut numbers, mut stored) = (0, 0, 0.., Vec::new());
        while !self.checker.is_closing.get() {
            let (checker, network) = (self.checker.clone(), self.network.clone());
            let mut builder = BatchBuilder::new(Codec::None);
            if acks != Acks::Leader {
                builder = builder.producer(producer.into(), epoch, sequence);
            }
            let numbers = numbers.by_ref().take(network.pick(1..4));
            let sent: Vec<_> = numbers.map(|it| checker.send(producer, it)).collect();
            let padding = vec![0; if network.one_in(30) { 6000 } else { 10 }];
            for &record in &sent {
                builder.push(checker.now_ms(), Some(&checker.key(record)), Some(&padding), &[]);
            }
            let deletes = checker.spec.is_compacted() && !stored.is_empty() && network.one_in(2);
            let deleted = deletes.then(|| stored.swap_remove(network.pick(0..stored.len())));
            if let Some(record) = deleted {
                checker.send_tombstone(record);
                builder.push(checker.now_ms(), Some(&checker.key(record)), None, &[]);
            }
            let batch = builder.finish().bytes().clone();
            sequence += sent.len() as i32 + i32::from(deletes);

            loop {
                let (batch, began, checker) = (batch.clone(), Instant::now(), checker.clone());
                let outcome = self.call(async move |caller, named| {
                    let request = caller.request();
                    let mut produce = caller.services.produce.begin(&request, 1, acks);
                    let target = caller.services.produce.target(&request, named.topic)?;
                    produce.add(&target, named.index, batch).await;
                    match caller.services.produce.acknowledge(produce.submit()).await.remove(0) {
                        Err(ApiError::Log(Error::OutOfOrderSequence))
                            if checker.has_sole_copy_lost() =>
                        {
                            Ok(None)
                        }
                        outcome => outcome.map(Some),
                    }
                });
                match outcome.await {
                    _ if acks == Acks::Leader => {}
                    Some(Some(outcome)) => {
                        self.checker.acknowledged(outcome.base_offset, &sent, deleted, began);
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
        while !self.checker.is_closing.get() {
            let fetched = self.call(async move |caller, partition| {
                let wanted = FetchPartition { partition, from, bytes_max: 1 << 16 };
                let (wait_max, isolation) = (REQUEST_TIMEOUT / 2, IsolationLevel::Uncommitted);
                let limits = FetchLimits { bytes_min: 1, bytes_max: 1 << 16, wait_max, isolation };
                match caller.fetch(wanted, limits).await {
                    Err(ApiError::Log(Error::OffsetOutOfRange)) => {
                        let query = [(partition, OffsetSpec::Earliest)].into_iter();
                        let start =
                            caller.services.offsets.find(&caller.request(), query, isolation).await;
                        Ok(LogContents::starting_at(start[0].clone()?.unwrap().offset))
                    }
                    fetched => Ok(LogContents::starting_at(from).and(&fetched?.1.bytes)),
                }
            });
            if let Some(contents) = fetched.await {
                from = contents.end;
                self.checker.committed(&contents.records, "a consumer saw");
            }
            sleep(Duration::from_millis(self.network.pick(0..200))).await;
        }
    }

    /// Deletes records that are committed, as retention would.
    pub(super) async fn delete_records(mut self) {
        let Some(start) = self.checker.give_up_records() else { return };
        for _ in 0..3 {
            let deleted = self.call(async move |caller, named| {
                let (service, request) = (&caller.services.logs, caller.request());
                let outcome =
                    service.delete_records(&request, [(named, Some(start))].into_iter()).await;
                let metadata = caller.metadata();
                let state =
                    metadata.topic(named.topic).map(|it| &it.partitions[named.index as usize]);
                match outcome.into_iter().next().unwrap() {
                    Ok(_) => Ok(state.map(|state| state.leader_epoch)),
                    Err(ApiError::Log(Error::OffsetOutOfRange) | ApiError::FencedEpoch) => Ok(None),
                    Err(error) => Err(error),
                }
            });
            if let Some(confirmed) = deleted.await {
                if let Some(epoch) = confirmed {
                    self.checker.deleted(start, epoch);
                }
                return;
            }
        }
    }
}
