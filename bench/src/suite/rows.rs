//! The speed and memory targets, as one table.

use serde::Serialize;

use super::trials::Quantity::{self, *};
use super::trials::Trial::{self, *};
use Target::{Above, AtLeast, AtMost, Below, Unset};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Group {
    Bulk,
    Http,
    Small,
    FanOut,
    HalfLoad,
    ColdRead,
    Peers,
    ManyPartitions,
    Idle,
    Restart,
    Compaction,
    Replication,
    Failover,
    Previous,
    Tls,
    Threads,
    Scaling,
}

/// A bound on a row's ratio to its baseline, or on its own figure if it has no baseline.
#[derive(Clone, Copy)]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
    Above(f64),
    Below(f64),
    /// The figure is only reported.
    Unset,
}

pub(super) struct Row {
    pub(super) group: Group,
    pub(super) work: &'static str,
    pub(super) trial: Trial,
    pub(super) quantity: Quantity,
    pub(super) target: Target,
    /// Its name, and the trials whose figures add up to it.
    pub(super) baseline: Option<(&'static str, &'static [Trial])>,
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    row(Group::Bulk, "bulk ingest", Bulk, MibPerSecond, AtLeast(0.9))
        .beside("fio, 1 MiB write+fdatasync", &[FioWrite]),
    row(Group::Bulk, "bulk ingest", Bulk, WrittenPerByte, AtMost(1.15)),
    row(Group::Bulk, "bulk ingest", Bulk, CpuSecondsPerGib, AtMost(2.0))
        .beside("only reading a socket", &[SocketRead]),

    row(Group::Http, "NDJSON in 1 MiB bodies", HttpBulk, MibPerSecond, AtLeast(0.6))
        .beside("bulk ingest", &[Bulk]),
    row(Group::Http, "256 connections, a record a post", HttpSingles, SyncsPer100Batches, AtMost(10.0)),

    row(Group::Small, "one record in flight", Small, P50Ms, AtMost(1.3))
        .beside("fio, 4 KiB sync + round trip", &[FioSmallWrite, RoundTrip]),
    row(Group::Small, "the same, flush.ms=100", SmallWindowed, RecordsPerSecond, AtLeast(3.0))
        .beside("default flush setting", &[Small]),

    row(Group::FanOut, "1,000 partitions a request", FanOut, MibPerSecond, AtLeast(8.0))
        .beside("a sync for each partition", &[FileSyncs]),
    row(Group::FanOut, "1,000 partitions a request", FanOut, MibPerSecond, AtLeast(0.4))
        .beside("bulk ingest", &[Bulk]),
    row(Group::FanOut, "1,000 partitions a request", FanOut, SyncsPer100Batches, AtMost(1.0)),

    row(Group::HalfLoad, "half of peak load", HalfLoad, P99Ms, AtMost(3.0))
        .beside("fio at that rate", &[FioHalfLoad]),
    row(Group::HalfLoad, "the same, after the peak", HalfLoadWarm, P99Ms, AtMost(3.0))
        .beside("fio at that rate", &[FioHalfLoad]),
    row(Group::ColdRead, "cold backlog", ColdRead, MibPerSecond, AtLeast(0.8))
        .beside("fio, 1 MiB sequential read", &[FioRead]),

    row(Group::Peers, "one stream", Stream, RecordsPerSecond, Above(1.0)).beside(NATS, &[Nats]),
    row(Group::Peers, "one stream", Stream, P99Ms, Below(1.0)).beside(NATS, &[Nats]),
    row(Group::Peers, "one stream", Stream, RecordsPerSecond, Above(1.0)).beside(REDIS, &[Redis]),
    row(Group::Peers, "one stream", Stream, P99Ms, Below(1.0)).beside(REDIS, &[Redis]),
    row(Group::Peers, "one stream", Stream, RecordsPerSecond, Above(1.0)).beside(TANSU, &[Tansu]),
    row(Group::Peers, "one stream", Stream, P99Ms, Below(1.0)).beside(TANSU, &[Tansu]),

    row(Group::ManyPartitions, "10,000 partitions, 1,024 files", ManyPartitions, PeakMib, AtMost(512.0)),

    row(Group::Idle, "idle", Idle, PeakMib, AtMost(64.0)),
    row(Group::Idle, "first start", Idle, FirstStartSeconds, AtMost(2.0)),
    row(Group::Idle, "later start", Idle, Seconds, AtMost(0.5)),

    row(Group::Restart, "kill -9 to next ack, 10 GiB", RestartLarge, Seconds, Below(2.0)),
    row(Group::Restart, "kill -9 to next ack, 10 GiB", RestartLarge, Seconds, AtMost(1.5))
        .beside("with 1 GiB stored", &[RestartSmall]),
    row(Group::Restart, "the journal at that kill", RestartLarge, JournalShare, AtLeast(0.75)),

    row(Group::Compaction, "compacting 10M records, 1M keys", Compacting, Seconds, AtMost(120.0)),
    row(Group::Compaction, "compacting 10M records, 1M keys", Compacting, PeakMib, AtMost(512.0)),
    row(Group::Compaction, "produce during that compaction", Compacting, P99Ms, AtMost(2.0))
        .beside("with nothing to compact", &[Quiet]),

    row(Group::Replication, "bulk ingest, 3 replicas, one disk", Replicated, MibPerSecond, AtLeast(0.25))
        .beside("one node", &[Bulk]),
    row(Group::Failover, "leader's death, 3 partitions", FailoverFew, Seconds, AtMost(3.0)),
    row(Group::Failover, "leader's death, 1,000 partitions", FailoverMany, Seconds, AtMost(3.0)),
    row(Group::Previous, "bulk ingest", Bulk, MibPerSecond, AtLeast(0.95))
        .beside("the build of --baseline", &[Previous]),
    row(Group::Tls, "bulk ingest over TLS", Tls, MibPerSecond, AtLeast(0.7))
        .beside("plaintext", &[Bulk]),

    row(Group::Threads, "bulk ingest, io.backend=threads", ThreadsBulk, MibPerSecond, Unset)
        .beside("io_uring", &[Bulk]),
    row(Group::Threads, "one record in flight, threads", ThreadsSmall, P50Ms, Unset)
        .beside("io_uring", &[Small]),
    row(Group::Scaling, "zstd batches, two cores", TwoCores, MibPerSecond, Unset)
        .beside("one core", &[OneCore]),
    row(Group::Scaling, "bulk ingest, two cores", TwoCoresBulk, MibPerSecond, Unset)
        .beside("one core", &[OneCoreBulk]),
];

const NATS: &str = "NATS JetStream";
const REDIS: &str = "Redis Streams";
/// It has no setting that makes it sync before it acknowledges.
const TANSU: &str = "tansu, acks before syncing";

const fn row(
    group: Group,
    work: &'static str,
    trial: Trial,
    quantity: Quantity,
    target: Target,
) -> Row {
    Row { group, work, trial, quantity, target, baseline: None }
}

impl Row {
    const fn beside(self, name: &'static str, trials: &'static [Trial]) -> Self {
        Self { baseline: Some((name, trials)), ..self }
    }

    pub(super) fn trials(&self) -> impl Iterator<Item = Trial> {
        self.baseline.iter().flat_map(|(_, trials)| *trials).copied().chain([self.trial])
    }
}

impl Target {
    pub(super) fn admits(self, value: f64) -> Option<bool> {
        match self {
            AtLeast(bound) => Some(value >= bound),
            AtMost(bound) => Some(value <= bound),
            Above(bound) => Some(value > bound),
            Below(bound) => Some(value < bound),
            Unset => None,
        }
    }

    pub(super) fn describe(self, unit: &str) -> Option<String> {
        match self {
            AtLeast(bound) => Some(format!(">= {bound}{unit}")),
            AtMost(bound) => Some(format!("<= {bound}{unit}")),
            Above(bound) => Some(format!("> {bound}{unit}")),
            Below(bound) => Some(format!("< {bound}{unit}")),
            Unset => None,
        }
    }
}
