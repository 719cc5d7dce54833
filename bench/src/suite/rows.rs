//! Every figure that the suite reports, as one table.

use super::apache_kafka::KafkaMode;
use super::figures::Quantity::{self, *};
use super::groups::Group;
use super::scenarios::Background::{Backlog, Nothing, Retention};
use super::storage::Whereabouts::{Journal, Moved};
use super::trials::Run;
use super::trials::Trial::{self, *};

pub(super) struct Row {
    pub(super) group: Group,
    pub(super) work: &'static str,
    pub(super) trial: Trial,
    pub(super) quantity: Quantity,
    /// The forms of Kafka that run the same trial.
    pub(super) kafka_modes: &'static [KafkaMode],
    /// Its name, and the trials whose figures make it up.
    pub(super) baseline: Option<(&'static str, &'static [Trial])>,
    /// Makes one figure of two of the baseline's trials.
    pub(super) combine: fn(f64, f64) -> f64,
}

const SWEEP: &str = "the disk's best synced writes";
const PROBE: &str = "raw disk at that rate";
const BULK: &str = "bulk ingest";
const FIO_READ: &str = "fio, 1 MiB sequential read";
const PEAK: &str = "the sustained peak";
const ALONE: &str = "small writes alone";
const OWN_CPU: &str = "a CPU of its own";
const PREVIOUS: &str = "the build of --baseline";
const NATS: &str = "NATS JetStream";
const REDIS: &str = "Redis Streams";
/// It has no setting that makes it sync before it acknowledges.
const TANSU: &str = "tansu, acks before syncing";

const WIDE: &str = "16 KiB batches, 100 partitions";
const WIDER: &str = "16 KiB batches, 1,000 partitions";
const SHARE: &str = "16 KiB batches, 1,000 partitions, 352 MiB a core";
const TINY: &str = "1 KiB batches, 1,000 partitions";
const WIDEST: &str = "1 KiB batches, 10,000 partitions";
const EXPIRING: &str = "16 KiB batches, 1,000 partitions, expiring";
const MOVED: &str = "16 KiB batches, 1,000 partitions, then moved";
const KEYED: &str = "keyed, 100 producers, 100 partitions";
const CONNECTIONS: &str = "200 connections, a record each";
const SMALL: &str = "one record in flight";
const TAIL: &str = "fixed rate, consumers at the tail";
const RETENTION: &str = "fixed rate, retention deleting";
const BACKLOG: &str = "fixed rate, a backlog draining";
const HALF: &str = "half of the peak over 100 partitions";
const HALF_RETENTION: &str = "half of the peak, retention deleting";
const HALF_BACKLOG: &str = "half of the peak, a backlog draining";
const KAFKA_HALF: &str = "half of Kafka's peak";
const KAFKA_HALF_BACKLOG: &str = "half of Kafka's peak, a backlog draining";
const UPLOADS: &str = "small writes beside slow uploads";
const CATCH_UP: &str = "small writes while a node catches up";
const SHARED_CPU: &str = "100 MB/s beside two busy threads";
const GROUP: &str = "1 consumer group";
const GROUPS_10: &str = "10 consumer groups";
const GROUPS_100: &str = "100 consumer groups";

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    both(Group::Bulk, BULK, Bulk, MibPerSecond).beside(SWEEP, &[DiskSweep]),
    own(Group::Bulk, BULK, Bulk, MibPerSecond)
        .beside_least("the lesser of that and reading a socket", &[DiskSweep, SocketRead]),
    own(Group::Bulk, BULK, Bulk, WrittenPerByte),
    both(Group::Bulk, BULK, Bulk, CpuSecondsPerGib).beside("only reading a socket", &[SocketRead]),
    both(Group::Bulk, BULK, Bulk, P99Ms),

    both(Group::Keyed, KEYED, Keyed, RecordsPerSecond),
    both(Group::Keyed, KEYED, Keyed, P99Ms),
    both(Group::Connections, CONNECTIONS, Connections, RecordsPerSecond),
    both(Group::Connections, CONNECTIONS, Connections, P99Ms),
    both(Group::Connections, CONNECTIONS, Connections, CpuMicrosPerRecord)
        .beside("an echo server", &[Echo]),

    both(Group::Small, SMALL, Small, P50Ms)
        .beside("fio, 4 KiB sync + round trip", &[FioSmallWrite, RoundTrip]),
    own(Group::Small, "one record in flight, flush.ms=100", SmallWindowed, RecordsPerSecond)
        .beside("default flush setting", &[Small]),
    both(Group::Small, SMALL, Small, RecordsPerSecond),
    both(Group::Small, SMALL, Small, P99Ms).beside("fio, 4 KiB sync", &[FioSmallWrite]),

    both(Group::KafkaTools, "Kafka's ProducerPerformance", PerfTools, ToolMibPerSecond),
    both(Group::KafkaTools, "ProducerPerformance's work, by bench", PerfTools, MibPerSecond),
    both(Group::KafkaTools, "Kafka's ConsumerPerformance", PerfTools, ToolReadMibPerSecond),
    both(Group::KafkaTools, "ConsumerPerformance's work, by bench", PerfTools, ReadMibPerSecond),

    both(Group::FanOut, WIDE, Spread(100, 16), MibPerSecond).beside(BULK, &[Bulk]),
    both(Group::FanOut, WIDE, Spread(100, 16), P99Ms),
    own(Group::FanOut, WIDE, Spread(100, 16), SyncsPer100Batches),
    own(Group::FanOut, WIDE, Spread(100, 16), WrittenPerByte),
    both(Group::FanOut, WIDER, Spread(1000, 16), MibPerSecond).beside(BULK, &[Bulk]),
    both(Group::FanOut, WIDER, Spread(1000, 16), P99Ms),
    own(Group::FanOut, WIDER, Spread(1000, 16), SyncsPer100Batches),
    own(Group::FanOut, WIDER, Spread(1000, 16), WrittenPerByte),
    own(Group::FanOut, SHARE, ServerShare, MibPerSecond).beside(BULK, &[Bulk]),
    own(Group::FanOut, SHARE, ServerShare, SyncsPer100Batches),
    both(Group::FanOut, TINY, Spread(1000, 1), MibPerSecond).beside(BULK, &[Bulk]),
    both(Group::FanOut, TINY, Spread(1000, 1), P99Ms),
    own(Group::FanOut, TINY, Spread(1000, 1), SyncsPer100Batches),
    own(Group::FanOut, TINY, Spread(1000, 1), WrittenPerByte),
    both(Group::WideFanOut, WIDEST, LongSpread(10_000), MibPerSecond)
        .beside("1,000 partitions", &[LongSpread(1000)]),
    both(Group::WideFanOut, WIDEST, LongSpread(10_000), P99Ms),
    own(Group::WideFanOut, WIDEST, LongSpread(10_000), SyncsPer100Batches),
    own(Group::WideFanOut, WIDEST, LongSpread(10_000), WrittenPerByte),
    own(Group::WideFanOut, WIDEST, LongSpread(10_000), PeakMib),

    both(Group::Tail, TAIL, Tail(Nothing), EndToEndP50Ms).beside(PROBE, &[ProbeTail]),
    both(Group::Tail, TAIL, Tail(Nothing), EndToEndP99Ms).beside(PROBE, &[ProbeTail]),
    both(Group::Tail, TAIL, Tail(Nothing), P99Ms).beside(PROBE, &[ProbeTail]),
    both(Group::Tail, TAIL, Tail(Nothing), RecordsPerSecond),
    both(Group::Retention, RETENTION, Tail(Retention), EndToEndP50Ms).beside(PROBE, &[ProbeTail]),
    both(Group::Retention, RETENTION, Tail(Retention), EndToEndP99Ms).beside(PROBE, &[ProbeTail]),
    both(Group::Retention, RETENTION, Tail(Retention), RecordsPerSecond),
    both(Group::Backlog, BACKLOG, Tail(Backlog), EndToEndP50Ms).beside(PROBE, &[ProbeTail]),
    both(Group::Backlog, BACKLOG, Tail(Backlog), EndToEndP99Ms).beside(PROBE, &[ProbeTail]),
    both(Group::Backlog, BACKLOG, Tail(Backlog), RecordsPerSecond),
    both(Group::Backlog, "the backlog itself", Tail(Backlog), ReadMibPerSecond),

    both(Group::ConsumerGroups, GROUP, Groups(1), EndToEndP99Ms).beside(PROBE, &[ProbeGroups]),
    both(Group::ConsumerGroups, GROUP, Groups(1), ReadMibPerSecond),
    both(Group::ConsumerGroups, GROUP, Groups(1), CpuSecondsPerGibRead),
    both(Group::ConsumerGroups, GROUPS_10, Groups(10), EndToEndP99Ms).beside(PROBE, &[ProbeGroups]),
    both(Group::ConsumerGroups, GROUPS_10, Groups(10), ReadMibPerSecond),
    both(Group::ConsumerGroups, GROUPS_10, Groups(10), CpuSecondsPerGibRead),
    both(Group::ConsumerGroups, GROUPS_100, Groups(100), EndToEndP99Ms).beside(PROBE, &[ProbeGroups]),
    both(Group::ConsumerGroups, GROUPS_100, Groups(100), ReadMibPerSecond),
    both(Group::ConsumerGroups, GROUPS_100, Groups(100), CpuSecondsPerGibRead)
        .beside("only writing to sockets", &[SocketWrite(100)]),

    // The peak comes first, because Kafka's sets the rate of the other runs.
    defaults(Group::KafkaHalfLoad, "the peak over 100 partitions", Spread(100, 16), MibPerSecond),
    defaults(Group::KafkaHalfLoad, KAFKA_HALF, KafkaHalfLoad(Nothing), EndToEndP50Ms),
    defaults(Group::KafkaHalfLoad, KAFKA_HALF, KafkaHalfLoad(Nothing), EndToEndP99Ms),
    defaults(Group::KafkaHalfLoad, KAFKA_HALF, KafkaHalfLoad(Nothing), ReadMibPerSecond),
    defaults(Group::KafkaHalfLoad, KAFKA_HALF_BACKLOG, KafkaHalfLoad(Backlog), EndToEndP50Ms),
    defaults(Group::KafkaHalfLoad, KAFKA_HALF_BACKLOG, KafkaHalfLoad(Backlog), EndToEndP99Ms),
    defaults(Group::KafkaHalfLoad, KAFKA_HALF_BACKLOG, KafkaHalfLoad(Backlog), MibPerSecond),
    defaults(Group::KafkaHalfLoad, "the backlog itself", KafkaHalfLoad(Backlog), ReadMibPerSecond),

    both(Group::Replication, "bulk ingest, 3 replicas, one disk", Replicated, MibPerSecond)
        .beside("one node", &[Bulk]),
    both(Group::Replication, "bulk ingest, 3 replicas, one disk", Replicated, P99Ms),

    own(Group::Idle, "idle", Idle, PeakMib),
    own(Group::Idle, "first start", Idle, FirstStartSeconds),
    own(Group::Idle, "later start", Idle, Seconds),
    own(Group::Tls, "bulk ingest over TLS", Tls, MibPerSecond).beside("plaintext", &[Bulk]),
    own(Group::Http, "NDJSON in 1 MiB bodies", HttpBulk, MibPerSecond).beside(BULK, &[Bulk]),
    own(Group::Http, "256 connections, a record a post", HttpSingles, SyncsPer100Batches),
    own(Group::Failover, "leader's death, 3 partitions", Failover(3), Seconds),
    own(Group::Failover, "leader's death, 1,000 partitions", Failover(1000), Seconds),

    // The peak comes first, because it sets the rate of the other runs.
    own(Group::HalfLoad, PEAK, SustainedPeak, MibPerSecond),
    own(Group::HalfLoad, HALF, HalfLoad(Nothing), P99Ms).beside(PROBE, &[ProbeHalfLoad]),
    own(Group::HalfLoad, HALF, HalfLoad(Nothing), MibPerSecond).beside(PEAK, &[SustainedPeak]),
    own(Group::HalfLoad, HALF_RETENTION, HalfLoad(Retention), P99Ms).beside(PROBE, &[ProbeHalfLoad]),
    own(Group::HalfLoad, HALF_RETENTION, HalfLoad(Retention), MibPerSecond).beside(PEAK, &[SustainedPeak]),
    own(Group::HalfLoad, HALF_BACKLOG, HalfLoad(Backlog), P99Ms).beside(PROBE, &[ProbeHalfLoad]),
    own(Group::HalfLoad, HALF_BACKLOG, HalfLoad(Backlog), MibPerSecond).beside(PEAK, &[SustainedPeak]),
    own(Group::HalfLoad, "the backlog itself", HalfLoad(Backlog), ReadMibPerSecond),

    own(Group::ColdRead, "cold backlog", ColdRead, MibPerSecond)
        .beside(FIO_READ, &[FioRead]),

    own(Group::Sustained, EXPIRING, Expiring, MibPerSecond).beside(BULK, &[Bulk]),
    own(Group::Sustained, EXPIRING, Expiring, WrittenPerByte),
    own(Group::Sustained, EXPIRING, Expiring, DiskPerLiveByte),
    own(Group::Sustained, MOVED, WrittenAndMoved, MibPerSecond).beside(BULK, &[Bulk]),
    own(Group::Sustained, MOVED, WrittenAndMoved, WrittenPerByte),
    own(Group::CatchUp, "16 KiB batches in the journal", CatchUp(16, Journal), MibPerSecond)
        .beside(FIO_READ, &[FioRead]),
    own(Group::CatchUp, "16 KiB batches, moved", CatchUp(16, Moved), MibPerSecond)
        .beside(FIO_READ, &[FioRead]),
    own(Group::CatchUp, "1 KiB batches in the journal", CatchUp(1, Journal), MibPerSecond)
        .beside(FIO_READ, &[FioRead]),
    own(Group::CatchUp, "one partition, in the journal", CatchUp(16, Journal), ReadMibPerSecond)
        .beside(PREVIOUS, &[PreviousCatchUp]),
    own(Group::CatchUp, "one partition, moved", CatchUp(16, Moved), ReadMibPerSecond)
        .beside(PREVIOUS, &[PreviousCatchUp]),

    own(Group::Threads, "bulk ingest, io.backend=threads", ThreadsBulk, MibPerSecond)
        .beside("io_uring", &[Bulk]),
    own(Group::Threads, "one record in flight, threads", ThreadsSmall, P50Ms)
        .beside("io_uring", &[Small]),
    own(Group::Scaling, "zstd batches, two cores", CompressedOnCores(2), MibPerSecond)
        .beside("one core", &[CompressedOnCores(1)]),
    own(Group::Scaling, "bulk ingest, two cores", BulkOnCores(2), MibPerSecond)
        .beside("one core", &[BulkOnCores(1)]),

    own(Group::ManyPartitions, "10,000 partitions, 1,024 files", FileLimit, PeakMib),
    own(Group::IdlePartitions, "a fetched record, 10,000 partitions", FetchBeside(10_000), CpuMicrosPerRecord)
        .beside("1,000 partitions", &[FetchBeside(1000)]),
    own(Group::IdleTopics, "a topic change, 10,000 topics", ChangeBeside(10_000), CpuMicrosPerChange)
        .beside("1,000 topics", &[ChangeBeside(1000)]),
    own(Group::IdleCluster, "three idle nodes, 100,000 partitions", IdleCluster(100_000), CpuPercent)
        .beside("10,000 partitions", &[IdleCluster(10_000)]),

    own(Group::SlowUploads, UPLOADS, SlowUploads, LongestMs).beside(ALONE, &[NoUploads]),
    own(Group::SlowUploads, UPLOADS, SlowUploads, P99Ms).beside(ALONE, &[NoUploads]),
    own(Group::SlowUploads, "the uploads themselves", SlowUploads, Seconds),
    own(Group::SlowUploads, "the uploads themselves", SlowUploads, Refusals),
    own(Group::NodeCatchUp, CATCH_UP, NodeCatchUp, LongestMs).beside(ALONE, &[NoCatchUp]),
    own(Group::NodeCatchUp, CATCH_UP, NodeCatchUp, P99Ms).beside(ALONE, &[NoCatchUp]),
    own(Group::NodeCatchUp, "the catching up itself", NodeCatchUp, Seconds),
    own(Group::SharedCpu, SHARED_CPU, SharedCpu(2), P50Ms).beside(OWN_CPU, &[SharedCpu(0)]),
    own(Group::SharedCpu, SHARED_CPU, SharedCpu(2), P99Ms).beside(OWN_CPU, &[SharedCpu(0)]),
    own(Group::SharedCpu, SHARED_CPU, SharedCpu(2), MibPerSecond).beside(OWN_CPU, &[SharedCpu(0)]),

    own(Group::Restart, "kill -9 to next ack, 10 GiB", Restart(10), Seconds)
        .beside("with 1 GiB stored", &[Restart(1)]),
    own(Group::Restart, "kill -9 to next ack, 10,000 partitions", RestartWide(10_000), Seconds),
    own(Group::Restart, "kill -9 to next ack, 100,000 partitions", RestartWide(100_000), Seconds),
    own(Group::Compaction, "compacting 10M records, 1M keys", Compacting, Seconds),
    own(Group::Compaction, "compacting 10M records, 1M keys", Compacting, PeakMib),
    own(Group::Compaction, "produce during that compaction", Compacting, P99Ms)
        .beside("with nothing to compact", &[Quiet]),

    own(Group::Peers, "one stream", Stream, RecordsPerSecond).beside(NATS, &[Nats]),
    own(Group::Peers, "one stream", Stream, P99Ms).beside(NATS, &[Nats]),
    own(Group::Peers, "one stream", Stream, RecordsPerSecond).beside(REDIS, &[Redis]),
    own(Group::Peers, "one stream", Stream, P99Ms).beside(REDIS, &[Redis]),
    own(Group::Peers, "one stream", Stream, RecordsPerSecond).beside(TANSU, &[Tansu]),
    own(Group::Peers, "one stream", Stream, P99Ms).beside(TANSU, &[Tansu]),
    own(Group::Previous, BULK, Bulk, MibPerSecond).beside(PREVIOUS, &[Previous]),
];

/// A figure of Flushline alone.
const fn own(group: Group, work: &'static str, trial: Trial, quantity: Quantity) -> Row {
    Row { group, work, trial, quantity, kafka_modes: &[], baseline: None, combine: |a, b| a + b }
}

/// A figure of Flushline and of Kafka.
const fn both(group: Group, work: &'static str, trial: Trial, quantity: Quantity) -> Row {
    let kafka_modes = &[KafkaMode::Defaults, KafkaMode::Synced];
    Row { kafka_modes, ..own(group, work, trial, quantity) }
}

/// A figure of Flushline and of Kafka's defaults, at a rate that a Kafka which syncs cannot take.
const fn defaults(group: Group, work: &'static str, trial: Trial, quantity: Quantity) -> Row {
    Row { kafka_modes: &[KafkaMode::Defaults], ..own(group, work, trial, quantity) }
}

impl Row {
    const fn beside(self, name: &'static str, trials: &'static [Trial]) -> Self {
        Self { baseline: Some((name, trials)), ..self }
    }

    const fn beside_least(self, name: &'static str, trials: &'static [Trial]) -> Self {
        Self { combine: f64::min, ..self.beside(name, trials) }
    }

    pub(super) fn run(&self, kafka: Option<KafkaMode>) -> Run {
        Run { trial: self.trial, kafka }
    }

    pub(super) fn baseline_runs(&self) -> impl Iterator<Item = Run> {
        let trials = self.baseline.iter().flat_map(|(_, trials)| *trials);
        trials.map(|&trial| Run { trial, kafka: None })
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = Run> {
        let brokers = std::iter::once(None).chain(self.kafka_modes.iter().copied().map(Some));
        brokers.map(|kafka| self.run(kafka)).chain(self.baseline_runs())
    }
}

#[test]
fn every_group_has_rows_and_no_two_rows_have_one_name() {
    let groups = <Group as clap::ValueEnum>::value_variants();
    assert!(groups.iter().all(|group| group.rows().next().is_some()));
    let name = |row: &Row| (row.group, row.work, row.quantity.label(), row.baseline);
    assert_eq!(ROWS.iter().map(name).collect::<std::collections::BTreeSet<_>>().len(), ROWS.len());
}
