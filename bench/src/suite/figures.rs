//! What one run of one trial gives.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use crate::Measurement;
use crate::summary::MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Quantity {
    MibPerSecond,
    RecordsPerSecond,
    P50Ms,
    P99Ms,
    LongestMs,
    EndToEndP50Ms,
    EndToEndP99Ms,
    ReadMibPerSecond,
    ToolMibPerSecond,
    ToolReadMibPerSecond,
    WrittenPerByte,
    DiskPerLiveByte,
    CpuSecondsPerGib,
    CpuSecondsPerGibRead,
    CpuMicrosPerRecord,
    CpuMicrosPerChange,
    CpuPercent,
    SyncsPer100Batches,
    Refusals,
    PeakMib,
    FirstStartSeconds,
    Seconds,
    // The rest are the circumstances of a run, which are kept with its figures.
    StealPercent,
    JitPercent,
    BrokerCpuPercent,
    LoadCpuPercent,
    BusyCpuPercent,
    HasFetchSession,
    OtherWorkMib,
    RepeatedForSteal,
    JournalPercent,
    RatePerSecond,
    SweepWriteMib,
    SweepInFlight,
}

impl Quantity {
    /// The unit of a figure, or the name of a circumstance in the JSON.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::MibPerSecond | Self::ToolMibPerSecond => "MiB/s",
            Self::RecordsPerSecond => "records/s",
            Self::P50Ms => "p50 ms",
            Self::P99Ms => "p99 ms",
            Self::LongestMs => "longest ms",
            Self::EndToEndP50Ms => "end-to-end p50 ms",
            Self::EndToEndP99Ms => "end-to-end p99 ms",
            Self::ReadMibPerSecond | Self::ToolReadMibPerSecond => "MiB/s read",
            Self::WrittenPerByte => "written/byte",
            Self::DiskPerLiveByte => "peak disk/live byte",
            Self::CpuSecondsPerGib => "CPU s/GiB",
            Self::CpuSecondsPerGibRead => "CPU s/GiB read",
            Self::CpuMicrosPerRecord => "CPU µs/record",
            Self::CpuMicrosPerChange => "CPU µs/change",
            Self::CpuPercent => "% of a CPU",
            Self::SyncsPer100Batches => "syncs/100 batches",
            Self::Refusals => "refusals",
            Self::PeakMib => "peak MiB",
            Self::FirstStartSeconds | Self::Seconds => "s",
            Self::StealPercent => "steal_percent",
            Self::JitPercent => "jit_percent",
            Self::BrokerCpuPercent => "broker_cpu_percent",
            Self::LoadCpuPercent => "load_cpu_percent",
            Self::BusyCpuPercent => "busy_cpu_percent",
            Self::HasFetchSession => "has_fetch_session",
            Self::OtherWorkMib => "other_work_mib",
            Self::RepeatedForSteal => "repeated_for_steal",
            Self::JournalPercent => "journal_percent",
            Self::RatePerSecond => "rate",
            Self::SweepWriteMib => "write_mib",
            Self::SweepInFlight => "writes_in_flight",
        }
    }

    pub(super) fn is_circumstance(self) -> bool {
        self >= Self::StealPercent
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Figures(BTreeMap<Quantity, f64>);

/// `BTreeMap::from` would compile a stable sort for each `N`.
impl<const N: usize> From<[(Quantity, f64); N]> for Figures {
    fn from(pairs: [(Quantity, f64); N]) -> Self {
        let mut figures = Self::default();
        figures.extend(pairs);
        figures
    }
}

impl Deref for Figures {
    type Target = BTreeMap<Quantity, f64>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Figures {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// An option that a trial needs and did not get. The trial is skipped, and does not fail.
#[derive(Debug, thiserror::Error)]
pub(super) enum Missing {
    #[error("needs --max-mib {0}, and twice that free")]
    Room(u32),
    #[error("needs --baseline BINARY")]
    Baseline,
    #[error("needs --kafka DIR")]
    Kafka,
}

pub(super) fn figures(run: Measurement) -> Figures {
    let (cpu, gib) = (run.cpu, |bytes: u64| bytes as f64 / MIB / 1024.0);
    let percent = |seconds: f64| 100.0 * seconds / cpu.wall_seconds;
    let mut figures = Figures::from([
        (Quantity::MibPerSecond, run.mib_per_second),
        (Quantity::RecordsPerSecond, run.records_per_second),
        (Quantity::P50Ms, run.acknowledgement.p50_ms),
        (Quantity::P99Ms, run.acknowledgement.p99_ms),
        (Quantity::CpuSecondsPerGib, cpu.broker_seconds / gib(run.bytes)),
        (Quantity::CpuMicrosPerRecord, 1e6 * cpu.broker_seconds / run.records as f64),
        (Quantity::StealPercent, 100.0 * cpu.steal_share),
        (Quantity::JitPercent, percent(cpu.jit_seconds)),
        (Quantity::BrokerCpuPercent, percent(cpu.broker_seconds)),
        (Quantity::LoadCpuPercent, percent(cpu.load_seconds)),
    ]);
    if let Some(latency) = run.produce_to_consume {
        figures.extend([
            (Quantity::EndToEndP50Ms, latency.p50_ms),
            (Quantity::EndToEndP99Ms, latency.p99_ms),
            (Quantity::ReadMibPerSecond, run.consumed_bytes as f64 / MIB / run.seconds),
            (Quantity::CpuSecondsPerGibRead, cpu.broker_seconds / gib(run.consumed_bytes.max(1))),
        ]);
    }
    if let Some(used) = run.broker {
        figures.extend([
            (Quantity::WrittenPerByte, used.written_bytes as f64 / run.bytes as f64),
            (Quantity::SyncsPer100Batches, 100.0 * used.syncs as f64 / run.batches as f64),
            (Quantity::PeakMib, used.peak_rss_bytes as f64 / MIB),
        ]);
    }
    figures
}
