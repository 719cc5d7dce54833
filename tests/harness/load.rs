//! A produce load that records what it sent and what was acknowledged, and then verifies what a
//! broker kept. It plays the part of Kafka's `VerifiableProducer`.
//!
//! Each partition has one producer, so its log must be a prefix of what was sent to it, less the
//! batches that got an error. Each record's value is unique.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{ApiResult, Broker, Client, batch, block_on, noise, produce_request, produced};

const REQUESTS_IN_FLIGHT: usize = 3;

/// The sizes of a load's batches.
#[derive(Clone, Copy)]
pub(crate) enum BatchSizes {
    Small,
    /// Batches that go through the journal, and soon fill it.
    Medium,
    /// One in twenty is large enough to go past the journal, straight to its segment.
    SmallAndLarge,
}

pub(crate) struct VerifiableLoad {
    producers: Vec<Producer>,
}

/// The acknowledged records that one partition no longer has.
#[derive(Debug)]
pub(crate) struct Loss {
    pub(crate) topic: String,
    #[expect(dead_code, reason = "a failing test prints it")]
    pub(crate) partition: i32,
    pub(crate) records: usize,
    /// The time from the acknowledgement of the first lost record to the sending of the last one.
    /// The broker acknowledged the two at least this far apart, however late the test's threads
    /// ran.
    pub(crate) span: Duration,
}

struct Producer {
    topic: String,
    sizes: BatchSizes,
    rng: SmallRng,
    partitions: Vec<(i32, Vec<Sent>)>,
}

struct Sent {
    tags: Range<u64>,
    record_bytes: usize,
    at: Instant,
    result: Option<(ApiResult<i64>, Instant)>,
}

impl Sent {
    fn values(&self) -> Vec<Vec<u8>> {
        let value = |tag: u64| [&tag.to_be_bytes()[..], &noise(tag, self.record_bytes)].concat();
        self.tags.clone().map(value).collect()
    }

    fn acknowledged(&self) -> Option<(i64, Instant)> {
        self.result.and_then(|(result, at)| Some((result.ok()?, at)))
    }
}

impl VerifiableLoad {
    pub(crate) fn new() -> Self {
        Self { producers: Vec::new() }
    }

    /// Adds a producer for these partitions, which must exist and be empty.
    pub(crate) fn producer(
        mut self,
        topic: &str,
        partitions: Range<i32>,
        sizes: BatchSizes,
        seed: u64,
    ) -> Self {
        let rng = SmallRng::seed_from_u64(seed << 8 | self.producers.len() as u64);
        let partitions = partitions.map(|partition| (partition, Vec::new())).collect();
        self.producers.push(Producer { topic: topic.into(), sizes, rng, partitions });
        self
    }

    /// Produces until each producer has had `batches` acknowledged, and then until `interrupt`
    /// returns.
    pub(crate) fn run(
        &mut self,
        broker: &mut Broker,
        batches: u64,
        interrupt: impl FnOnce(&mut Broker),
    ) {
        /// Stops the producers, also on a panic.
        struct StopOnDrop<'a>(&'a AtomicBool);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }

        let is_over = &AtomicBool::new(false);
        let counts: Vec<_> = self.producers.iter().map(|_| AtomicU64::new(0)).collect();
        std::thread::scope(|scope| {
            let _stop = StopOnDrop(is_over);
            for (producer, count) in self.producers.iter_mut().zip(&counts) {
                let client = broker.client();
                scope.spawn(move || producer.run(&client, count, is_over));
            }
            super::wait_until("the load's acknowledgements", || {
                counts.iter().all(|count| count.load(Relaxed) >= batches)
            });
            interrupt(broker);
        });
    }

    /// Reads every partition back, and returns the acknowledged records that are missing from its
    /// end. Any other difference fails the test. Every record found then counts as acknowledged.
    pub(crate) fn verify(&mut self, broker: &Broker) -> Vec<Loss> {
        let client = broker.client();
        let mut losses = Vec::new();
        for Producer { topic, partitions, .. } in &mut self.producers {
            for (partition, sent) in partitions {
                losses.extend(verify_partition(&client, topic, *partition, sent));
            }
        }
        losses
    }

    #[track_caller]
    pub(crate) fn assert_nothing_lost(&mut self, broker: &Broker) {
        let losses = self.verify(broker);
        assert!(losses.is_empty(), "acknowledged records are gone: {losses:#?}");
    }

    /// The number of records that the latest [`Self::verify`] found.
    pub(crate) fn records(&self) -> usize {
        let partitions = self.producers.iter().flat_map(|producer| &producer.partitions);
        partitions.flat_map(|(_, sent)| sent).map(|sent| sent.tags.clone().count()).sum()
    }
}

fn verify_partition(
    client: &Client,
    topic: &str,
    partition: i32,
    sent: &mut Vec<Sent>,
) -> Option<Loss> {
    let stored = client.values(topic, partition);
    let (mut next, mut lost) = (0, Vec::new());
    for mut batch in std::mem::take(sent) {
        let values = batch.values();
        if stored.get(next..next + values.len()).is_some_and(|stored| stored == values) {
            let (offset, at) = batch.acknowledged().unwrap_or((next as i64, Instant::now()));
            assert_eq!(offset, next as i64, "a batch of {topic}-{partition} has moved");
            batch.result = Some((Ok(offset), at));
            next += values.len();
            sent.push(batch);
        } else if !matches!(batch.result, Some((Err(_), _))) {
            assert_eq!(next, stored.len(), "{topic}-{partition} has a hole or a wrong record");
            lost.extend(batch.acknowledged().map(|(_, at)| (batch.at, at, values.len())));
        }
    }
    assert_eq!(next, stored.len(), "{topic}-{partition} holds records that nobody sent");
    let span = lost.last()?.0.saturating_duration_since(lost[0].1);
    let records = lost.iter().map(|(.., records)| records).sum();
    Some(Loss { topic: topic.into(), partition, records, span })
}

impl Producer {
    fn run(&mut self, client: &Client, acknowledged: &AtomicU64, is_over: &AtomicBool) {
        let mut in_flight = VecDeque::new();
        loop {
            while in_flight.len() < REQUESTS_IN_FLIGHT && !is_over.load(Relaxed) {
                let positions = self.next_batches();
                let batches = positions.iter().map(|&(slot, index)| {
                    let (partition, sent) = &self.partitions[slot];
                    (*partition, batch(&sent[index].values()))
                });
                let request = produce_request(&self.topic, batches);
                in_flight.push_back((positions, client.connection.send(&request)));
            }
            let Some((positions, response)) = in_flight.pop_front() else { return };
            let Ok(response) = block_on(response) else { return };
            for ((slot, index), result) in positions.into_iter().zip(produced(&response)) {
                self.partitions[slot].1[index].result = Some((result, Instant::now()));
                acknowledged.fetch_add(result.is_ok().into(), Relaxed);
            }
        }
    }

    /// Adds the batches of one request to `partitions`. Returns the index of each batch's
    /// partition, and its index among the batches sent there.
    fn next_batches(&mut self) -> Vec<(usize, usize)> {
        static NEXT_TAG: AtomicU64 = AtomicU64::new(0);
        let rng = &mut self.rng;
        let count = rng.random_range(1..=self.partitions.len().min(8));
        let slots = rand::seq::index::sample(rng, self.partitions.len(), count);
        let add_batch = |slot: usize| {
            let records = rng.random_range(1..=4);
            let record_bytes = match (self.sizes, rng.random_range(0..20)) {
                (BatchSizes::SmallAndLarge, 0) => {
                    rng.random_range(200_000..450_000) / records as usize
                }
                (BatchSizes::SmallAndLarge, 1..=3) => rng.random_range(0..6000),
                (BatchSizes::Medium, _) => rng.random_range(0..20_000),
                _ => rng.random_range(0..300),
            };
            let first = NEXT_TAG.fetch_add(records, Relaxed);
            let (tags, sent) = (first..first + records, &mut self.partitions[slot].1);
            sent.push(Sent { tags, record_bytes, at: Instant::now(), result: None });
            (slot, sent.len() - 1)
        };
        slots.into_iter().map(add_batch).collect()
    }
}
