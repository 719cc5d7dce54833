//! The traffic that the suite sends. Records are 1 KiB unless stated, and `acks=all`.

use flushline_records::batch::Codec;

use crate::{Acks, Workload};

pub(super) const KIB: u32 = 1024;

/// A request has as many batches as fit in 1 MiB, each for another partition.
pub(super) const fn workload(
    partitions: u32,
    batch_size: u32,
    connections: u32,
    in_flight: u32,
) -> Workload {
    Workload {
        partitions,
        replication_factor: None,
        record_size: KIB,
        batch_size,
        batches_per_request: None,
        connections,
        in_flight,
        acks: Acks::All,
        compression: Codec::None,
        idempotent: false,
        keyed: false,
        rate: None,
    }
}

/// As many bytes in flight as [`BULK`]. Kafka handles one request of a connection at a time, so
/// there is a connection for each of its eight I/O threads.
pub(super) const fn spread(partitions: u32, batch_size: u32) -> Workload {
    let batches_per_request = Some(256 * KIB / batch_size);
    Workload { batches_per_request, ..workload(partitions, batch_size, 8, 5) }
}

/// One 16 KiB batch in each request, on a schedule.
pub(super) const fn paced(partitions: u32, records_per_second: u32) -> Workload {
    Workload {
        batches_per_request: Some(1),
        rate: Some(records_per_second),
        ..workload(partitions, 16 * KIB, 8, 5)
    }
}

pub(super) const BULK: Workload = workload(2, 512 * KIB, 2, 5);
/// The traffic of which a peak is measured, and then a fixed share of that peak sent.
pub(super) const PEAK: Workload = spread(100, 16 * KIB);
pub(super) const REPLICATED: Workload = Workload { replication_factor: Some(3), ..BULK };
/// Keys scatter a producer's records, so each request has a small batch for every partition.
pub(super) const KEYED: Workload =
    Workload { record_size: 256, keyed: true, idempotent: true, ..workload(100, 512, 100, 1) };
pub(super) const CONNECTIONS: Workload =
    Workload { record_size: 100, batches_per_request: Some(1), ..workload(10, 0, 200, 1) };
pub(super) const SMALL: Workload = Workload { record_size: 100, ..workload(1, 0, 1, 1) };
/// What Kafka's Java producer sends to one partition with its default settings.
pub(super) const JAVA_PRODUCER: Workload =
    Workload { idempotent: true, ..workload(1, 15 * KIB, 1, 5) };
pub(super) const BACKLOG: Workload = workload(8, 512 * KIB, 2, 5);

/// As many bytes in flight as [`BULK`].
pub(super) const HTTP_BULK: Workload = workload(2, 1024 * KIB, 10, 1);
pub(super) const HTTP_SINGLES: Workload = workload(1, 0, 256, 1);
pub(super) const STREAM: Workload = workload(1, 32 * KIB, 4, 5);
/// A steady rate, so that a stall is charged to every record that it holds up.
pub(super) const STEADY: Workload = Workload { rate: Some(1000), ..workload(1, 0, 1, 5) };
/// Checking these takes more of a core than storing them takes of the disk.
pub(super) const COMPRESSED: Workload =
    Workload { compression: Codec::Zstd, ..workload(8, 256 * KIB, 4, 5) };
