//! Does a Kafka producer's work for a client that brings bare records (HTTP): finds or creates the
//! topic, chooses partitions and fills batches.
//!
//! Nothing is stored before [`RecordAccumulator::store`], and a record that the topic would reject
//! fails [`AccumulatorTopic::check`] first. So one bad record can still cancel the whole request.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::{BatchBuilder, Codec, HEADER_LEN};
use flushline_wire::partition_of;

use rustc_hash::FxHashMap;

use super::admin::topics::TopicService;
use super::authorizer::Authorizer;
use super::common::Common;
use super::forwarding::ForwardingService;
use super::memory_reservation::{MemoryReservation, ReservationError};
use super::metadata_cache::MetadataCache;
use super::produce::{ProduceService, ProduceTarget};
use super::random::Random;
use super::request::Request;
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::Action;
use crate::config::Settings;
use crate::quota::memory::Permit;
use crate::replica::Router;

/// The most that a batch adds to a record's key and value.
const RECORD_FRAMING_BYTES: usize = 23;
/// About what it takes to track a batch until it is answered.
const BATCH_TRACKING_BYTES: usize = 512;

/// A topic and its limits, as they were when the request began.
pub(crate) struct AccumulatorTopic {
    target: ProduceTarget,
    partitions: usize,
    /// Of key and value together.
    record_bytes_max: usize,
    batch_bytes_max: usize,
    needs_keys: bool,
    now_ms: i64,
}

/// Why a topic cannot take a record.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidRecord {
    #[error("the record is larger than the {0} bytes that the topic's max.message.bytes allows")]
    TooLarge(usize),
    #[error("{}", ApiError::KeylessRecords(Box::default()))]
    Keyless,
    #[error("the topic has no partition {index}; its last is {last}")]
    NoSuchPartition { index: i32, last: usize },
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) partition: Option<i32>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
}

/// What became of one batch.
pub(crate) struct BatchResult {
    pub(crate) partition: i32,
    pub(crate) records: u32,
    pub(crate) base_offset: Result<Offset, ApiError>,
}

pub(crate) struct RecordAccumulator<'a> {
    forwarding: &'a ForwardingService,
    request: &'a Request<'a>,
    pub(crate) topic: AccumulatorTopic,
    pub(crate) reservation: MemoryReservation,
    /// All records without a key go to this partition, and so keep their order.
    keyless_partition: i32,
    /// The bytes still expected, if all go to one partition. Its batches grow no larger than that.
    expected_bytes: usize,
    batches: Vec<OpenBatch>,
    /// The position in `batches` of each partition's latest batch.
    latest: FxHashMap<i32, usize>,
}

struct OpenBatch {
    partition: i32,
    records: u32,
    builder: BatchBuilder,
    /// The builder's capacity, which has been charged to the reservation.
    capacity_bytes: usize,
}

/// A batch, which keeps the accumulator's memory reserved until it is committed.
struct BytesWithPermits {
    bytes: Bytes,
    _permits: Arc<[Permit]>,
}

impl AsRef<[u8]> for BytesWithPermits {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) struct IngestService {
    settings: Arc<Settings>,
    router: Rc<Router>,
    metadata: Rc<MetadataCache>,
    authorizer: Rc<Authorizer>,
    random: Rc<Random>,
    topics: Rc<TopicService>,
    produce: Rc<ProduceService>,
    forwarding: Rc<ForwardingService>,
}

impl IngestService {
    pub(super) fn new(
        common: &Common,
        topics: &Rc<TopicService>,
        produce: &Rc<ProduceService>,
        forwarding: &Rc<ForwardingService>,
    ) -> Self {
        Self {
            settings: common.settings.clone(),
            router: common.router.clone(),
            metadata: common.metadata.clone(),
            authorizer: common.authorizer.clone(),
            random: common.random.clone(),
            topics: topics.clone(),
            produce: produce.clone(),
            forwarding: forwarding.clone(),
        }
    }

    /// Creates the topic if it is missing and `auto.create.topics.enable` allows that.
    pub(crate) async fn topic(
        &self,
        request: &Request<'_>,
        name: &str,
    ) -> Result<AccumulatorTopic, ApiError> {
        self.authorizer.authorize(request, Action::Write, Resource::Topic, name)?;
        if self.settings.auto_create_topics && self.metadata.current().topic(name).is_none() {
            match self.topics.auto_create(request, &[name]).await.pop() {
                Some(Err(ApiError::TopicExists) | Ok(_)) | None => {}
                Some(Err(error)) => return Err(error),
            }
        }
        let topic = self.authorizer.topic(request, Action::Write, name)?;
        let settings = self.settings.topic_defaults.with(&topic.overrides);
        let bytes_max = settings.batch_bytes_max();
        // Records that do not compress grow a little under the topic's codec.
        let is_compressed = settings.codec().is_some_and(|codec| codec != Codec::None);
        let margin = if is_compressed { bytes_max / 64 + 64 } else { 0 };
        let batch_bytes_max = bytes_max.saturating_sub(margin);
        Ok(AccumulatorTopic {
            target: self.produce.target(request, name)?,
            partitions: topic.partitions.len(),
            record_bytes_max: batch_bytes_max.saturating_sub(HEADER_LEN + RECORD_FRAMING_BYTES),
            batch_bytes_max,
            needs_keys: settings.is_compacted(),
            now_ms: self.router.local().wall_ms(),
        })
    }

    /// `expected_bytes` is the likely size of the batches if all go to one partition, or else 0.
    pub(crate) fn accumulator<'a>(
        &'a self,
        request: &'a Request<'a>,
        topic: AccumulatorTopic,
        reservation: MemoryReservation,
        expected_bytes: usize,
    ) -> RecordAccumulator<'a> {
        let keyless = self.random.below(topic.partitions);
        RecordAccumulator {
            forwarding: &self.forwarding,
            request,
            topic,
            reservation,
            keyless_partition: keyless as i32,
            expected_bytes,
            batches: Vec::new(),
            latest: FxHashMap::default(),
        }
    }
}

impl AccumulatorTopic {
    pub(crate) fn record_bytes_max(&self) -> usize {
        self.record_bytes_max
    }

    pub(crate) fn check_size(&self, bytes: usize) -> Result<(), InvalidRecord> {
        let bytes_max = self.record_bytes_max;
        if bytes <= bytes_max { Ok(()) } else { Err(InvalidRecord::TooLarge(bytes_max)) }
    }

    pub(crate) fn check_partition(&self, index: i32) -> Result<(), InvalidRecord> {
        match usize::try_from(index) {
            Ok(index) if index < self.partitions => Ok(()),
            _ => Err(InvalidRecord::NoSuchPartition { index, last: self.partitions - 1 }),
        }
    }

    pub(crate) fn check<'a>(&self, record: Record<'a>) -> Result<CheckedRecord<'a>, InvalidRecord> {
        let bytes = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        self.check_size(bytes)?;
        if let Some(index) = record.partition {
            self.check_partition(index)?;
        }
        if self.needs_keys && record.key.is_none() {
            return Err(InvalidRecord::Keyless);
        }
        Ok(CheckedRecord { record, framed_bytes: bytes + RECORD_FRAMING_BYTES })
    }
}

/// A record that has passed [`AccumulatorTopic::check`].
pub(crate) struct CheckedRecord<'a> {
    record: Record<'a>,
    framed_bytes: usize,
}

impl RecordAccumulator<'_> {
    pub(crate) fn batches(&self) -> usize {
        self.batches.len()
    }

    /// Returns the position of the record's batch among the results of [`Self::store`].
    pub(crate) async fn add(
        &mut self,
        checked: CheckedRecord<'_>,
    ) -> Result<usize, ReservationError> {
        let CheckedRecord { record: Record { partition, key, value }, framed_bytes } = checked;
        let AccumulatorTopic { partitions, batch_bytes_max, now_ms, .. } = self.topic;
        let partition = partition.or_else(|| Some(partition_of(key?, partitions)));
        let partition = partition.unwrap_or(self.keyless_partition);

        let latest = self.latest.get(&partition).copied();
        let has_room =
            |&at: &usize| self.batches[at].builder.size() + framed_bytes <= batch_bytes_max;
        let position = match latest.filter(has_room) {
            Some(position) => position,
            None => {
                self.reservation.charge(BATCH_TRACKING_BYTES).await?;
                let builder = BatchBuilder::new(Codec::None);
                self.latest.insert(partition, self.batches.len());
                self.batches.push(OpenBatch { partition, records: 0, builder, capacity_bytes: 0 });
                self.batches.len() - 1
            }
        };

        let batch = &mut self.batches[position];
        let needed = batch.builder.size() + framed_bytes;
        if needed > batch.capacity_bytes {
            let likely = batch.capacity_bytes + self.expected_bytes;
            let ample = self.reservation.next_capacity(batch.capacity_bytes, needed, likely);
            let capacity_bytes = ample.min(batch_bytes_max).max(needed);
            let growth = capacity_bytes - batch.capacity_bytes;
            self.expected_bytes = self.expected_bytes.saturating_sub(growth);
            self.reservation.charge(growth).await?;
            batch.builder.reserve(capacity_bytes);
            batch.capacity_bytes = capacity_bytes;
        }
        batch.builder.push(now_ms, key, value, &[]);
        batch.records += 1;
        Ok(position)
    }

    /// Returns once the topic's flush rule is met for each batch that has not failed.
    pub(crate) async fn store(self) -> Vec<BatchResult> {
        let Self { forwarding, request, topic, reservation, batches, .. } = self;
        if batches.is_empty() {
            return Vec::new();
        }
        let held = batches.iter().map(|batch| batch.capacity_bytes + BATCH_TRACKING_BYTES);
        let permits: Arc<[Permit]> = reservation.into_permits(held.sum()).into();
        let (mut contents, mut finished) = (Vec::new(), Vec::new());
        for OpenBatch { partition, records, builder, .. } in batches {
            let batch = BytesWithPermits {
                bytes: builder.finish().bytes().clone(),
                _permits: permits.clone(),
            };
            finished.push((partition, Bytes::from_owner(batch)));
            contents.push((partition, records));
        }
        drop(permits);
        let offsets = forwarding.produce(request, &topic.target, finished).await;
        let results =
            (contents.into_iter().zip(offsets)).map(|((partition, records), base_offset)| {
                BatchResult { partition, records, base_offset }
            });
        results.collect()
    }
}
