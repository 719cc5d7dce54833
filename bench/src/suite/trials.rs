//! The names of the measurements behind the suite's rows.

use super::apache_kafka::KafkaMode;
use super::scenarios::Background;
use super::storage::Whereabouts;
use super::workloads::REPLICATED;
use crate::Timing;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trial {
    // Of Flushline or of Kafka.
    Bulk,
    Keyed,
    Connections,
    Small,
    PerfTools,
    /// Over so many partitions, in batches of so many KiB.
    Spread(u32, u32),
    /// A longer run of 1 KiB batches, over so many partitions.
    LongSpread(u32),
    Tail(Background),
    Groups(u32),
    /// At half of Kafka's latest rate over 100 partitions.
    KafkaHalfLoad(Background),
    Replicated,
    // Of Flushline only.
    SmallWindowed,
    Idle,
    Tls,
    HttpBulk,
    HttpSingles,
    /// With so many partitions.
    Failover(u32),
    /// With the memory that each core of a large server gets.
    ServerShare,
    SustainedPeak,
    /// At half the rate of the latest [`Self::SustainedPeak`].
    HalfLoad(Background),
    ColdRead,
    Expiring,
    WrittenAndMoved,
    /// In batches of so many KiB.
    CatchUp(u32, Whereabouts),
    ThreadsBulk,
    ThreadsSmall,
    CompressedOnCores(u32),
    BulkOnCores(u32),
    FileLimit,
    /// Beside so many partitions.
    FetchBeside(u32),
    /// Beside so many topics.
    ChangeBeside(u32),
    /// With so many partitions.
    IdleCluster(u32),
    SlowUploads,
    NodeCatchUp,
    /// With so many busy threads on each of the broker's CPUs.
    SharedCpu(u32),
    /// With so many GiB stored.
    Restart(u32),
    /// With so many partitions.
    RestartWide(u32),
    Quiet,
    Compacting,
    Stream,
    // Baselines.
    Previous,
    PreviousCatchUp,
    DiskSweep,
    FioSmallWrite,
    FioRead,
    ProbeTail,
    ProbeGroups,
    ProbeHalfLoad,
    /// For as long as the latest [`Self::SlowUploads`].
    NoUploads,
    /// For as long as the latest [`Self::NodeCatchUp`].
    NoCatchUp,
    SocketRead,
    /// To so many sockets.
    SocketWrite(u32),
    Echo,
    RoundTrip,
    Nats,
    Redis,
    Tansu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Run {
    pub(super) trial: Trial,
    pub(super) kafka: Option<KafkaMode>,
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let broker = match self.kafka {
            None => "",
            Some(KafkaMode::Defaults) => " on Kafka",
            Some(KafkaMode::Synced) => " on Kafka with flush.messages=1",
        };
        write!(f, "{:?}{broker}", self.trial)
    }
}

impl Trial {
    pub(super) fn nodes(self) -> u16 {
        if self == Self::Replicated { REPLICATED.nodes() } else { 1 }
    }

    /// With 10,000 partitions, a run must be longer to hold several of the mover's passes.
    pub(super) fn timing(self, timing: Timing) -> Timing {
        let factor = if matches!(self, Self::LongSpread(_)) { 3 } else { 1 };
        Timing { duration: timing.duration * factor, warm_up: timing.warm_up * factor, ..timing }
    }
}
