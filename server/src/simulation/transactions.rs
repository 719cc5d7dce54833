//! Jobs that count in transactions, and consumers that must see each number once, in order.
//!
//! A job keeps its count as a group's offset. Each transaction writes the count to three partitions
//! and commits count + 1 as the offset, unless the job aborts, dies or stalls past its timeout.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use flushline_engine::Error;
use flushline_records::Offset;
use flushline_records::batch::{
    self, AbortedTxnFilter, BatchBuilder, Codec, Decision, Header, Records,
};
use futures::future::join_all;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::caller::Caller;
use super::network::{Network, OUTSIDE};
use crate::api_error::ApiError;
use crate::cluster::metadata::{Action, NodeId};
use crate::config::{INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::groups::{GroupError, MemberIdentity};
use crate::coordinator::runtime::leader_of;
use crate::coordinator::transactions::{Outcome, Producer, TransactionError};
use crate::replica::{Acks, IsolationLevel};
use crate::services::{
    CoordinatorType, FetchLimits, FetchPartition, NewTopic, OffsetCommit, TopicPartition,
};

/// Each is a transactional id and a group. They fall into different partitions.
const JOBS: [&str; 2] = ["a", "b"];
const OUTPUTS: [TopicPartition; 3] =
    [TopicPartition::new("out", 0), TopicPartition::new("out", 1), TopicPartition::new("side", 0)];

const TIMEOUT_MS: u64 = 6000;
const REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);
const BACKOFF: Duration = Duration::from_millis(50);
/// From the last fault until each job has committed again, and all that it has is shown.
const FINISH_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Progress {
    is_closing: Cell<bool>,
    /// Each job's last count, once it has ended.
    totals: [Cell<Option<i64>>; JOBS.len()],
}

pub(super) struct Jobs {
    progress: Rc<Progress>,
    tasks: Vec<JoinHandle<()>>,
}

impl Jobs {
    pub(super) async fn start(network: &Rc<Network>, has_window: bool) -> Self {
        let prepare = move |caller: Rc<Caller>| async move {
            let topic = |name, partitions| NewTopic {
                name,
                partitions: Some(partitions),
                replication_factor: Some(3),
                ..NewTopic::default()
            };
            let settings = Vec::from_iter(has_window.then_some(("flush.ms", Some("5000"))));
            let topics = [topic("out", 2), NewTopic { settings, ..topic("side", 1) }];
            let (service, request) = (&caller.services.topics, caller.request());
            assert!(service.create(&request, &topics, false).await.iter().all(Result::is_ok));
            // Looking for a coordinator creates its internal topic.
            let request = caller.request();
            for kind in [CoordinatorType::Group, CoordinatorType::Transaction] {
                caller.services.coordinators.lookup(&request, kind, JOBS.into_iter()).await;
            }
            let metadata = caller.metadata();
            assert!(INTERNAL_TOPICS.iter().all(|topic| metadata.topic(topic).is_some()));
        };
        network.call((OUTSIDE, 1), FINISH_MAX, prepare).await.unwrap();

        let progress = Rc::<Progress>::default();
        let client =
            || Client { network: network.clone(), leaders: BTreeMap::new(), unanswered: 0 };
        let jobs = (0..JOBS.len()).map(|job| spawn_local(client().count(job, progress.clone())));
        let readers = OUTPUTS.map(|output| spawn_local(client().read(output, progress.clone())));
        Self { tasks: jobs.chain(readers).collect(), progress }
    }

    pub(super) async fn finish(self) {
        self.progress.is_closing.set(true);
        let finished = timeout(FINISH_MAX, join_all(self.tasks)).await;
        assert!(finished.is_ok(), "a job or a partition hangs: {:?}", self.progress.totals);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Partition(&'static str, i32),
    /// An internal topic, and a key in it.
    Coordinator(&'static str, &'static str),
}

/// The job has to start again.
struct Fenced;

struct Client {
    network: Rc<Network>,
    leaders: BTreeMap<Route, NodeId>,
    /// Counts the calls that got no answer, and may yet arrive.
    unanswered: usize,
}

impl Client {
    /// Repeats `work` until it gives something. A node that has been replaced may be asked.
    async fn call<T: 'static>(
        &mut self,
        route: Route,
        work: impl AsyncFnOnce(Rc<Caller>) -> Option<T> + Clone + 'static,
    ) -> T {
        loop {
            if self.network.one_in(5) || !self.leaders.contains_key(&route) {
                let find = move |caller: Rc<Caller>| async move {
                    match route {
                        Route::Coordinator(topic, key) => leader_of(&caller.metadata(), topic, key),
                        Route::Partition(topic, index) => {
                            caller.metadata().topic(topic)?.partitions[index as usize].leader
                        }
                    }
                };
                let told = self.network.call((OUTSIDE, self.network.any_node()), BACKOFF, find);
                self.leaders.extend(told.await.ok().flatten().map(|node| (route, node)));
            }
            if let Some(&node) = self.leaders.get(&route) {
                let work = work.clone();
                let served = |caller: Rc<Caller>| async move {
                    caller.ready().await;
                    work(caller).await
                };
                match self.network.call((OUTSIDE, node), REQUEST_TIMEOUT, served).await {
                    Ok(Some(answer)) => return answer,
                    Ok(None) => {}
                    Err(_) => self.unanswered += 1,
                }
            }
            self.leaders.remove(&route);
            sleep(BACKOFF).await;
        }
    }

    async fn ask_coordinator<T: 'static>(
        &mut self,
        id: &'static str,
        work: impl AsyncFnOnce(Rc<Caller>) -> Outcome<T> + Clone + 'static,
    ) -> Result<T, Fenced> {
        let route = Route::Coordinator(TRANSACTIONS_TOPIC, id);
        let answer = self.call(route, async move |caller| match work(caller).await {
            Err(TransactionError::Ending | TransactionError::UnknownPartition) => None,
            Err(error) if error.is_retriable() => None,
            outcome => Some(outcome),
        });
        answer.await.map_err(|error| {
            assert_eq!(error, TransactionError::Fenced, "job {id}");
            Fenced
        })
    }

    async fn count(mut self, job: usize, progress: Rc<Progress>) {
        let (id, mut told, mut former) = (JOBS[job], 0, None);
        loop {
            let init_producer = async move |caller: Rc<Caller>| {
                let (service, request) = (&caller.services.transactions, caller.request());
                service.with_id(&request, id).init_producer(TIMEOUT_MS as i32, former).await
            };
            former = self.ask_coordinator(id, init_producer).await.ok();
            let Some(producer) = former else { continue };
            let count = self.stable_count(id).await;
            assert!((told..=told + 1).contains(&count), "job {id} is at {count}, not at {told}");
            told = count;

            // As on Kafka, a late request can pass for part of its epoch's next transaction.
            let (unanswered, mut sequence) = (self.unanswered, 0);
            while self.unanswered == unanswered {
                let is_last = progress.is_closing.get();
                let Ok(decision) = self.step((job, producer), told, sequence).await else {
                    former = None;
                    break;
                };
                (told, sequence) = (told + i64::from(decision == Decision::Commit), sequence + 1);
                if is_last && decision == Decision::Commit {
                    return progress.totals[job].set(Some(told));
                }
                sleep(Duration::from_millis(self.network.pick(0..100))).await;
            }
        }
    }

    async fn stable_count(&mut self, id: &'static str) -> i64 {
        let answer = self.call(Route::Coordinator(OFFSETS_TOPIC, id), async move |caller| {
            let (service, request) = (&caller.services.groups, caller.request());
            let found = service
                .group(&request, Action::Read, id)
                .await
                .offsets(caller.request(), None, true)
                .await
                .ok()?;
            let count = found.into_values().flat_map(BTreeMap::into_values).next();
            count.map_or(Some(0), |it| Some(it.ok()?.offset.get()))
        });
        answer.await
    }

    /// One transaction, which gives its decision once the coordinator has confirmed that.
    async fn step(
        &mut self,
        (job, producer): (usize, Producer),
        count: i64,
        sequence: i32,
    ) -> Result<Decision, Fenced> {
        let id = JOBS[job];
        let decision = if self.network.one_in(5) { Decision::Abort } else { Decision::Commit };
        for output in OUTPUTS {
            let add = async move |caller: Rc<Caller>| {
                let partitions = [output].into_iter();
                let (service, request) = (&caller.services.transactions, caller.request());
                service.with_id(&request, id).add_partitions(producer, partitions).await.remove(0)
            };
            self.ask_coordinator(id, add).await?;
            let builder = BatchBuilder::new(Codec::None);
            let mut builder =
                builder.producer(producer.id, producer.epoch, sequence).transactional();
            let value = if decision == Decision::Commit { count } else { -1 };
            builder.push(0, Some(&[job as u8]), Some(&value.to_be_bytes()), &[]);
            self.write(id, output, builder.finish().bytes().clone()).await?;
            self.maybe_fail().await?;
        }
        let add = async move |it: Rc<Caller>| {
            it.services.transactions.with_id(&it.request(), id).add_offsets(producer, id).await
        };
        self.ask_coordinator(id, add).await?;
        self.write_count(id, producer, count + 1).await?;
        self.maybe_fail().await?;
        let end = async move |it: Rc<Caller>| {
            it.services.transactions.with_id(&it.request(), id).end(producer, decision).await
        };
        self.ask_coordinator(id, end).await.map(|()| decision)
    }

    /// Now and then the job dies, or stands still for about as long as its timeout.
    async fn maybe_fail(&self) -> Result<(), Fenced> {
        if self.network.one_in(400) {
            sleep(Duration::from_millis(TIMEOUT_MS - self.network.pick(0..100))).await;
        }
        if self.network.one_in(40) { Err(Fenced) } else { Ok(()) }
    }

    async fn write(
        &mut self,
        id: &'static str,
        output: TopicPartition<'static>,
        batch: bytes::Bytes,
    ) -> Result<(), Fenced> {
        let answer = self.call(Route::Partition(output.topic, output.index), async move |caller| {
            let request = caller.request();
            let mut produce = caller.services.produce.begin(&request, 1, Acks::ALL);
            produce.verify_transaction(id, [(output, &batch[..])].into_iter()).await.unwrap();
            let target = caller.services.produce.target(&request, output.topic).ok()?;
            produce.add(&target, output.index, batch).await;
            match caller.services.produce.acknowledge(produce.submit()).await.remove(0) {
                Err(error) if is_retried(&error) => None,
                outcome => Some(outcome),
            }
        });
        match answer.await {
            Ok(_) => Ok(()),
            Err(ApiError::Log(Error::StaleProducerEpoch)) => Err(Fenced),
            Err(error) => panic!("a write of job {id} got: {error}"),
        }
    }

    async fn write_count(
        &mut self,
        id: &'static str,
        producer: Producer,
        count: i64,
    ) -> Result<(), Fenced> {
        let answer = self.call(Route::Coordinator(OFFSETS_TOPIC, id), async move |caller| {
            let claim = MemberIdentity { member: "".into(), instance: None, generation: -1 };
            let (partition, offset) = (OUTPUTS[0], Offset::new(count));
            let commits =
                vec![OffsetCommit { partition, offset, metadata: "", retention_ms: None }];
            let group = caller.services.groups.group(&caller.request(), Action::Read, id).await;
            let outcome = group
                .commit_in_transaction(&caller.request(), id, producer, claim, commits)
                .await
                .remove(0);
            use GroupError::{Loading, NotCoordinator, Unavailable, UnknownPartition};
            match outcome {
                Err(Loading | NotCoordinator | Unavailable | UnknownPartition) => None,
                outcome => Some(outcome),
            }
        });
        answer.await.map_err(|error| {
            assert!(matches!(error, GroupError::FencedProducer), "job {id}'s offset got: {error}");
            Fenced
        })
    }

    /// Follows one partition until it has shown all that the jobs have committed, and is stable.
    async fn read(mut self, partition: TopicPartition<'static>, progress: Rc<Progress>) {
        let (mut from, mut counts) = (Offset::ZERO, [0; JOBS.len()]);
        let route = Route::Partition(partition.topic, partition.index);
        loop {
            let fetched = self.call(route, async move |caller| {
                let wanted = FetchPartition { partition, from, bytes_max: 1000 };
                let (wait_max, isolation) = (REQUEST_TIMEOUT / 2, IsolationLevel::Committed);
                let limits = FetchLimits { bytes_min: 1, bytes_max: 1000, wait_max, isolation };
                caller.fetch(wanted, limits).await.ok()
            });
            let (extent, batches) = fetched.await;
            let mut filter = AbortedTxnFilter::new(batches.aborted);
            for stored in batch::split(&batches.bytes) {
                let header = Header::new(stored).unwrap();
                if filter.passes(header) {
                    let records = Records::new(stored, 1000).unwrap();
                    let record = records.iter().next().unwrap().unwrap();
                    let job = record.key().unwrap()[0] as usize;
                    let count = i64::from_be_bytes(record.value().unwrap().try_into().unwrap());
                    let TopicPartition { topic, index, .. } = partition;
                    assert_eq!(count, counts[job], "job {} in {topic}-{index}", JOBS[job]);
                    counts[job] += 1;
                }
                from = header.next_offset();
            }
            let has_all = progress.totals.iter().map(Cell::get).eq(counts.map(Some));
            if has_all && from >= extent.high_watermark {
                return;
            }
            sleep(Duration::from_millis(self.network.pick(0..300))).await;
        }
    }
}

fn is_retried(error: &ApiError) -> bool {
    use ApiError::{Log, TransactionUnverified, UnknownPartition};
    error.is_retriable()
        || matches!(
            error,
            TransactionUnverified | UnknownPartition | Log(Error::Closed | Error::UnknownLog)
        )
}
