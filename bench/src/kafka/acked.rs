//! What the broker has acknowledged, in constant memory for each partition.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::time::Instant;

use flushline_records::batch::Header;

use crate::load::Meter;

/// The most batches timed at once. Past it the consumer is hopelessly behind, and newer ones are
/// not timed until it has caught up a little.
const DELIVERIES_MAX: usize = 1 << 20;

pub(super) struct AckedLog {
    pub(super) partitions: Vec<PartitionDigest>,
    pub(super) stamps_batches: bool,
    /// How many consumers read each partition.
    readers: Vec<u32>,
    /// By partition and offset, the batches that are not yet both acknowledged and read by every
    /// consumer.
    deliveries: HashMap<(i32, i64), Delivery>,
}

/// A batch on its way. A consumer may get it before the producer gets the acknowledgement.
#[derive(Default)]
struct Delivery {
    /// When the batch was due to be sent. Known once it is acknowledged.
    due: Option<Instant>,
    /// When consumers got the batch, while `due` was unknown.
    untimed: Vec<Instant>,
    arrivals: u32,
}

/// One partition's range of offsets, and a digest of the batches in that range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PartitionDigest {
    pub(super) start: i64,
    pub(super) end: i64,
    /// Covers each batch's offset and CRC, in whatever order they were added.
    digest: u64,
}

impl PartitionDigest {
    pub(super) fn at(offset: i64) -> Self {
        Self { start: offset, end: offset, digest: 0 }
    }

    pub(super) fn add_batch(&mut self, offset: i64, batch: Header<'_>) {
        self.end = self.end.max(offset.saturating_add(batch.record_count().into()));
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((offset, batch.crc()));
        self.digest = self.digest.wrapping_add(hash);
    }
}

impl AckedLog {
    pub(super) fn new(ends: &[i64]) -> Self {
        let partitions = ends.iter().copied().map(PartitionDigest::at).collect();
        Self { partitions, stamps_batches: false, readers: Vec::new(), deliveries: HashMap::new() }
    }

    /// From now on, times the batches of each consumer's partitions.
    pub(super) fn time_deliveries(&mut self, assignments: Vec<Range<usize>>) {
        self.deliveries.clear();
        self.readers = vec![0; self.partitions.len()];
        for partition in assignments.into_iter().flatten() {
            self.readers[partition] += 1;
        }
    }

    /// Notes that the batch at `offset` was due at `due`.
    pub(super) fn produced(&mut self, partition: i32, offset: i64, due: Instant, meter: &Meter) {
        self.update((partition, offset), meter, |delivery| delivery.due = Some(due));
    }

    pub(super) fn consumed(&mut self, partition: i32, batch: Header<'_>, meter: &Meter) {
        meter.count_consumed(batch.record_count().max(0) as u64);
        self.update((partition, batch.base_offset().get()), meter, |delivery| {
            delivery.untimed.push(Instant::now());
            delivery.arrivals += 1;
        });
    }

    fn update(&mut self, batch: (i32, i64), meter: &Meter, change: impl FnOnce(&mut Delivery)) {
        let readers = self.readers.get(batch.0 as usize).copied().unwrap_or(0);
        let is_full = self.deliveries.len() >= DELIVERIES_MAX;
        if readers == 0 || (is_full && !self.deliveries.contains_key(&batch)) {
            return;
        }
        let delivery = self.deliveries.entry(batch).or_default();
        change(delivery);
        if let Some(due) = delivery.due {
            for arrival in delivery.untimed.drain(..) {
                meter.time_consumed(arrival - due);
            }
            if delivery.arrivals >= readers {
                self.deliveries.remove(&batch);
            }
        }
    }
}

#[test]
fn batch_is_forgotten_once_the_producer_and_every_consumer_have_heard_of_it() {
    let mut batch =
        flushline_records::batch::BatchBuilder::new(flushline_records::batch::Codec::None);
    batch.push(0, None, Some(b"a"), &[]);
    let (batch, meter, mut acked) = (batch.finish(), Meter::default(), AckedLog::new(&[0, 0]));
    acked.time_deliveries(vec![0..1, 0..1]);

    acked.produced(1, 0, Instant::now(), &meter);
    assert!(acked.deliveries.is_empty(), "nobody reads that partition");
    acked.consumed(0, batch.header(), &meter);
    acked.produced(0, 0, Instant::now(), &meter);
    assert!(acked.deliveries[&(0, 0)].untimed.is_empty());
    acked.consumed(0, batch.header(), &meter);
    assert!(acked.deliveries.is_empty());
}

#[test]
fn digests_agree_on_the_same_batches_at_the_same_offsets_only() {
    use flushline_records::batch::{BatchBuilder, Codec};

    let digest = |entries: &[(i64, &[u8])]| {
        let mut digest = PartitionDigest::at(0);
        for &(offset, value) in entries {
            let mut batch = BatchBuilder::new(Codec::None);
            batch.push(0, None, Some(value), &[]);
            digest.add_batch(offset, batch.finish().header());
        }
        digest
    };
    let sent = digest(&[(0, b"a"), (1, b"b")]);
    assert_eq!(sent, digest(&[(1, b"b"), (0, b"a")]));
    assert_ne!(sent, digest(&[(0, b"b"), (1, b"a")]));
    assert_ne!(sent, digest(&[(1, b"b")]));
}
