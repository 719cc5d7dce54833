//! Does a Kafka producer's work for a caller that brings bare records: finds or creates the topic,
//! chooses partitions and fills batches.
//!
//! Nothing is stored before [`Parcel::store`], and a record that the topic would refuse is refused
//! when it is added. So a caller can still drop the whole parcel for the sake of one record.

use std::sync::Arc;

use bytes::Bytes;
use flushline_records::Offset;
use flushline_records::batch::{BatchBuilder, Codec, HEADER_LEN};
use flushline_wire::partition_of;
use rand::Rng;
use rustc_hash::FxHashMap;

use super::{Allowance, Destination, Session, Shortage};
use crate::api_error::{ApiError, Resource};
use crate::cluster::metadata::Action;
use crate::quota::memory::Permit;

/// The most that a batch adds to a record's key and value.
const RECORD_FRAMING_BYTES: usize = 23;
/// About what it takes to track a batch until it is answered.
const BATCH_TRACKING_BYTES: usize = 512;

/// A topic as it was when a caller began to write to it.
pub(crate) struct Addressee {
    destination: Destination,
    partitions: usize,
    /// Of key and value together.
    record_bytes_max: usize,
    batch_bytes_max: usize,
    needs_keys: bool,
    now_ms: i64,
}

/// Why a topic cannot take a record.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfit {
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
pub(crate) struct Delivery {
    pub(crate) partition: i32,
    pub(crate) records: u32,
    pub(crate) base_offset: Result<Offset, ApiError>,
}

pub(crate) struct Parcel<'a> {
    session: &'a Session,
    pub(crate) addressee: Addressee,
    pub(crate) allowance: Allowance,
    /// Records without a key share it, and so keep their order.
    keyless_partition: i32,
    /// What is still expected for a single partition, so that its batches start at their full size.
    expected_bytes: usize,
    batches: Vec<Filling>,
    /// Each partition's latest batch.
    latest: FxHashMap<i32, usize>,
}

struct Filling {
    partition: i32,
    records: u32,
    builder: BatchBuilder,
    /// What the allowance has paid for.
    room_bytes: usize,
}

/// A batch, which keeps its parcel's memory reserved until it is committed.
struct Charged {
    bytes: Bytes,
    _permits: Arc<[Permit]>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Session {
    /// Creates the topic if it is missing and `auto.create.topics.enable` allows that.
    pub(crate) async fn addressee(&self, name: &str) -> Result<Addressee, ApiError> {
        self.permit(Action::Write, Resource::Topic, name)?;
        if self.settings().auto_create_topics && self.metadata().topic(name).is_none() {
            match self.create_on_first_use(&[name]).await.pop() {
                Some(Err(ApiError::TopicExists) | Ok(_)) | None => {}
                Some(Err(refusal)) => return Err(refusal),
            }
        }
        let topic = self.topic(Action::Write, name)?;
        let settings = self.settings().topic_defaults.with(&topic.overrides);
        let bytes_max = settings.batch_bytes_max();
        // Records that do not compress grow a little under the topic's codec.
        let is_compressed = settings.codec().is_some_and(|codec| codec != Codec::None);
        let margin = if is_compressed { bytes_max / 64 + 64 } else { 0 };
        let batch_bytes_max = bytes_max.saturating_sub(margin);
        Ok(Addressee {
            destination: self.destination(name)?,
            partitions: topic.partitions.len(),
            record_bytes_max: batch_bytes_max.saturating_sub(HEADER_LEN + RECORD_FRAMING_BYTES),
            batch_bytes_max,
            needs_keys: settings.is_compacted(),
            now_ms: self.core().wall_ms(),
        })
    }

    /// `expected_bytes` is the likely size of the batches if all go to one partition, or else 0.
    pub(crate) fn parcel(
        &self,
        addressee: Addressee,
        allowance: Allowance,
        expected_bytes: usize,
    ) -> Parcel<'_> {
        let keyless = self.broker.random.borrow_mut().random_range(0..addressee.partitions);
        Parcel {
            session: self,
            addressee,
            allowance,
            keyless_partition: keyless as i32,
            expected_bytes,
            batches: Vec::new(),
            latest: FxHashMap::default(),
        }
    }
}

impl Addressee {
    pub(crate) fn record_bytes_max(&self) -> usize {
        self.record_bytes_max
    }

    pub(crate) fn check_size(&self, bytes: usize) -> Result<(), Unfit> {
        let bytes_max = self.record_bytes_max;
        if bytes <= bytes_max { Ok(()) } else { Err(Unfit::TooLarge(bytes_max)) }
    }

    pub(crate) fn check_partition(&self, index: i32) -> Result<(), Unfit> {
        match usize::try_from(index) {
            Ok(index) if index < self.partitions => Ok(()),
            _ => Err(Unfit::NoSuchPartition { index, last: self.partitions - 1 }),
        }
    }

    pub(crate) fn check<'a>(&self, record: Record<'a>) -> Result<Fit<'a>, Unfit> {
        let bytes = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        self.check_size(bytes)?;
        record.partition.map_or(Ok(()), |index| self.check_partition(index))?;
        if self.needs_keys && record.key.is_none() {
            return Err(Unfit::Keyless);
        }
        Ok(Fit { record, framed_bytes: bytes + RECORD_FRAMING_BYTES })
    }
}

/// A record that its topic takes.
pub(crate) struct Fit<'a> {
    record: Record<'a>,
    framed_bytes: usize,
}

impl Parcel<'_> {
    pub(crate) fn batches(&self) -> usize {
        self.batches.len()
    }

    /// Returns the place of the record's batch among the deliveries.
    pub(crate) async fn add(&mut self, fit: Fit<'_>) -> Result<usize, Shortage> {
        let Fit { record: Record { partition, key, value }, framed_bytes } = fit;
        let Addressee { partitions, batch_bytes_max, now_ms, .. } = self.addressee;
        let partition = partition.or_else(|| Some(partition_of(key?, partitions)));
        let partition = partition.unwrap_or(self.keyless_partition);

        let latest = self.latest.get(&partition).copied();
        let has_room =
            |&at: &usize| self.batches[at].builder.size() + framed_bytes <= batch_bytes_max;
        let place = match latest.filter(has_room) {
            Some(place) => place,
            None => {
                self.allowance.spend(BATCH_TRACKING_BYTES).await?;
                let builder = BatchBuilder::new(Codec::None);
                self.latest.insert(partition, self.batches.len());
                self.batches.push(Filling { partition, records: 0, builder, room_bytes: 0 });
                self.batches.len() - 1
            }
        };

        let batch = &mut self.batches[place];
        let needed = batch.builder.size() + framed_bytes;
        if needed > batch.room_bytes {
            let ample = (batch.room_bytes / 2 * 3).max(self.expected_bytes);
            let room_bytes = ample.min(batch_bytes_max).max(needed);
            self.expected_bytes = self.expected_bytes.saturating_sub(room_bytes);
            self.allowance.spend(room_bytes - batch.room_bytes).await?;
            batch.builder.reserve(room_bytes);
            batch.room_bytes = room_bytes;
        }
        batch.builder.push(now_ms, key, value, &[]);
        batch.records += 1;
        Ok(place)
    }

    /// Returns once the topic's flush rule is met for each batch that has not failed.
    pub(crate) async fn store(self) -> Vec<Delivery> {
        let Self { session, addressee, allowance, batches, .. } = self;
        if batches.is_empty() {
            return Vec::new();
        }
        let held = batches.iter().map(|batch| batch.room_bytes + BATCH_TRACKING_BYTES);
        let permits: Arc<[Permit]> = allowance.keep(held.sum()).into();
        let (mut contents, mut finished) = (Vec::new(), Vec::new());
        for Filling { partition, records, builder, .. } in batches {
            let batch =
                Charged { bytes: builder.finish().bytes().clone(), _permits: permits.clone() };
            finished.push((partition, Bytes::from_owner(batch)));
            contents.push((partition, records));
        }
        drop(permits);
        let offsets = session.store_anywhere(&addressee.destination, finished).await;
        let deliveries =
            (contents.into_iter().zip(offsets)).map(|((partition, records), base_offset)| {
                Delivery { partition, records, base_offset }
            });
        deliveries.collect()
    }
}
