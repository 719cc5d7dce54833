//! The measurements behind the suite's rows. Each starts from nothing, in a directory of its own.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use flushline_engine::batch::Codec;
use futures::future::try_join_all;
use indicatif::ProgressBar;

use super::{compaction, failover, file_syncs, fio, peers, socket};
use crate::broker::Launch;
use crate::process::Scratch;
use crate::summary::MIB;
use crate::{
    Acks, Broker, Ending, Measurement, OwnBroker, Plan, Target, Timing, Workload, http, usage,
};

/// In the order in which they run, each next to its baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trial {
    FioWrite,
    Previous,
    Bulk,
    ThreadsBulk,
    Tls,
    Replicated,
    HttpBulk,
    HttpSingles,
    SocketRead,
    FioSmallWrite,
    RoundTrip,
    Small,
    ThreadsSmall,
    SmallWindowed,
    FileSyncs,
    FanOut,
    HalfLoadWarm,
    HalfLoad,
    FioHalfLoad,
    FioRead,
    ColdRead,
    Stream,
    Nats,
    Redis,
    Tansu,
    ManyPartitions,
    Idle,
    RestartSmall,
    RestartLarge,
    Quiet,
    Compacting,
    FailoverFew,
    FailoverMany,
    OneCore,
    TwoCores,
    OneCoreBulk,
    TwoCoresBulk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Quantity {
    MibPerSecond,
    RecordsPerSecond,
    P50Ms,
    P99Ms,
    WrittenPerByte,
    CpuSecondsPerGib,
    SyncsPer100Batches,
    PeakMib,
    FirstStartSeconds,
    Seconds,
    JournalShare,
}

impl Quantity {
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::MibPerSecond => "MiB/s",
            Self::RecordsPerSecond => "records/s",
            Self::P50Ms => "p50 ms",
            Self::P99Ms => "p99 ms",
            Self::WrittenPerByte => "written/byte",
            Self::CpuSecondsPerGib => "CPU s/GiB",
            Self::SyncsPer100Batches => "syncs/100 batches",
            Self::JournalShare => "share in use",
            Self::PeakMib => "peak MiB",
            Self::FirstStartSeconds | Self::Seconds => "s",
        }
    }
}

/// What one repeat of one trial found.
pub(super) type Figures = BTreeMap<Quantity, f64>;

/// A trial needs more MiB of disk than the run may use.
#[derive(Debug, thiserror::Error)]
#[error("needs --max-mib {0}, and twice that free")]
pub(super) struct NoRoom(pub(super) u32);

#[derive(Debug, thiserror::Error)]
#[error("needs --baseline BINARY")]
pub(super) struct NoBaseline;

const KIB: u32 = 1024;

/// 1 KiB records, in `partitions` batches of `batch_size` to a request.
const fn workload(partitions: u32, batch_size: u32, connections: u32, in_flight: u32) -> Workload {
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
        rate: None,
    }
}

const BULK: Workload = workload(2, 512 * KIB, 2, 5);
const REPLICATED: Workload = Workload { replication_factor: Some(3), ..BULK };
/// As many bytes in flight as `BULK`.
const HTTP_BULK: Workload = workload(2, 1024 * KIB, 10, 1);
const HTTP_SINGLES: Workload = workload(1, 0, 256, 1);
const SMALL: Workload = Workload { record_size: 100, ..workload(1, 0, 1, 1) };
const FAN_OUT: Workload = workload(1000, 0, 2, 5);
/// Batches small enough for the journal, so that checkpoints run.
const MIXED: Workload = workload(64, 16 * KIB, 2, 5);
const ROLLING: [&str; 1] = ["log.segment.bytes=8388608"];
const STREAM: Workload = workload(1, 32 * KIB, 4, 5);
const MANY_PARTITIONS: Workload = workload(10_000, 0, 2, 5);
/// Fills the same partitions as `FAN_OUT`, faster.
const FILL: Workload = workload(1000, 512 * KIB, 2, 5);
/// A steady rate, so that a stall is charged to every record that it holds up.
const STEADY: Workload = Workload { rate: Some(1000), ..workload(1, 0, 1, 5) };
/// One core, so that the producer shares it with the compaction.
const CLEANING: [&str; 2] = ["num.cores=1", "log.cleaner.backoff.ms=100"];
/// Checking these takes more of a core than storing them takes of the disk.
const COMPRESSED: Workload = Workload { compression: Codec::Zstd, ..workload(8, 256 * KIB, 4, 5) };
const THREADS: &str = "io.backend=threads";
const BACKLOG_MIB: u32 = 2048;

/// Runs trials.
pub(super) struct Bench<'a> {
    broker: &'a OwnBroker,
    /// Another build to compare with.
    baseline: Option<&'a Path>,
    timing: Timing,
    progress: &'a ProgressBar,
    /// Half of the latest peak, in records a second.
    half_rate: Option<u32>,
}

impl<'a> Bench<'a> {
    pub(super) fn new(
        broker: &'a OwnBroker,
        baseline: Option<&'a Path>,
        timing: Timing,
        progress: &'a ProgressBar,
    ) -> Self {
        Self { broker, baseline, timing, progress, half_rate: None }
    }

    pub(super) async fn run(&mut self, trial: Trial) -> anyhow::Result<Figures> {
        // What the last trial deleted is still on its way to the disk.
        let scratch = Scratch::new(&self.broker.dir)?;
        rustix::fs::syncfs(std::fs::File::open(scratch.path())?)?;

        let (timing, stream) = (self.timing, self.plan(&STREAM));
        let backlog_mib = BACKLOG_MIB.min(timing.max_mib);
        match trial {
            Trial::Bulk => self.ingest(&BULK, &[]).await,
            Trial::Previous => {
                let program = Some(self.baseline.ok_or(NoBaseline)?);
                self.ingest_at(Launch { program, ..Launch::default() }, &BULK, &[]).await
            }
            Trial::Tls => {
                self.ingest_at(Launch { has_tls: true, ..Launch::default() }, &BULK, &[]).await
            }
            Trial::ThreadsBulk => self.ingest(&BULK, &[THREADS]).await,
            Trial::ThreadsSmall => self.ingest(&SMALL, &[THREADS]).await,
            Trial::OneCore => self.ingest(&COMPRESSED, &["num.cores=1"]).await,
            Trial::TwoCores => self.ingest(&COMPRESSED, &["num.cores=2"]).await,
            Trial::OneCoreBulk => self.ingest(&BULK, &["num.cores=1"]).await,
            Trial::TwoCoresBulk => self.ingest(&BULK, &["num.cores=2"]).await,
            Trial::Replicated => self.ingest(&REPLICATED, &[]).await,
            Trial::FailoverFew => self.fail_over(3).await,
            Trial::FailoverMany => self.fail_over(1000).await,
            Trial::HttpBulk => self.post(&HTTP_BULK).await,
            Trial::HttpSingles => self.post(&HTTP_SINGLES).await,
            Trial::Small => self.ingest(&SMALL, &[]).await,
            Trial::SmallWindowed => self.ingest(&SMALL, &["log.flush.interval.ms=100"]).await,
            Trial::FanOut => self.ingest(&FAN_OUT, &[]).await,
            Trial::Stream => self.ingest(&STREAM, &[]).await,
            Trial::HalfLoadWarm => self.peak_then_half().await,
            Trial::HalfLoad => {
                self.ingest(&Workload { rate: Some(self.half_rate()?), ..MIXED }, &ROLLING).await
            }
            Trial::ColdRead => self.cold_read(backlog_mib).await,
            Trial::ManyPartitions => self.many_partitions().await,
            Trial::Idle => self.idle().await,
            Trial::RestartSmall => self.restart(1 << 10).await,
            Trial::RestartLarge => self.restart(10 << 10).await,
            Trial::Quiet => self.ingest(&STEADY, &CLEANING).await,
            Trial::Compacting => {
                let broker = Broker::start(&self.broker.with(CLEANING), 1).await?;
                compaction::run(&broker, self.plan(&STEADY)).await
            }

            Trial::FioWrite => fio::write(&scratch, timing).await,
            Trial::FioSmallWrite => fio::small_write(&scratch, timing).await,
            Trial::FioHalfLoad => {
                let bytes_per_second = f64::from(self.half_rate()?) * f64::from(MIXED.record_size);
                fio::paced_write(&scratch, timing, bytes_per_second / MIB).await
            }
            Trial::FioRead => fio::read(&scratch, backlog_mib).await,
            Trial::SocketRead => socket::read_cost(timing.duration).await,
            Trial::RoundTrip => socket::round_trip(timing.duration).await,
            Trial::FileSyncs => file_syncs::run(&scratch, FAN_OUT.partitions, timing).await,
            Trial::Nats => peers::nats(&scratch, stream).await.map(figures),
            Trial::Redis => peers::redis(&scratch, stream).await.map(figures),
            Trial::Tansu => peers::tansu(&scratch, stream).await.map(figures),
        }
    }

    fn plan<'b>(&self, workload: &'b Workload) -> Plan<'b>
    where
        'a: 'b,
    {
        Plan::new(workload, self.timing, self.progress)
    }

    async fn ingest(&self, workload: &Workload, settings: &[&str]) -> anyhow::Result<Figures> {
        self.ingest_at(Launch::default(), workload, settings).await
    }

    async fn ingest_at(
        &self,
        launch: Launch<'_>,
        workload: &Workload,
        settings: &[&str],
    ) -> anyhow::Result<Figures> {
        let options = self.broker.with(settings.iter().copied());
        let broker = Broker::launch(launch, &options, workload.nodes()).await?;
        let plan = Plan { broker: Some(&broker), ..self.plan(workload) };
        Target::on(&broker, workload).await?.produce(plan).await.map(figures)
    }

    async fn fail_over(&self, partitions: u32) -> anyhow::Result<Figures> {
        let workload = Workload { replication_factor: Some(3), ..workload(partitions, 0, 1, 1) };
        let broker = Broker::start(self.broker, workload.nodes()).await?;
        failover::run(&broker, Plan { broker: Some(&broker), ..self.plan(&workload) }).await
    }

    async fn post(&self, workload: &Workload) -> anyhow::Result<Figures> {
        let broker = Broker::start(self.broker, 1).await?;
        let plan = Plan { broker: Some(&broker), ..self.plan(workload) };
        let mut target = Target::on(&broker, workload).await?;
        http::post(&broker.http_address()?, &mut target, plan).await.map(figures)
    }

    /// A run that writes `mib`, however long that takes.
    fn filling(&self, workload: &'a Workload, mib: u32) -> Plan<'a> {
        let timing =
            Timing { duration: Duration::from_secs(3600), warm_up: Duration::ZERO, max_mib: mib };
        Plan::new(workload, timing, self.progress)
    }

    /// After its peak, a broker has paid for the first use of each page of its memory.
    async fn peak_then_half(&mut self) -> anyhow::Result<Figures> {
        let broker = Broker::start(&self.broker.with(ROLLING), 1).await?;
        let mut target = Target::on(&broker, &MIXED).await?;
        let (timing, progress) =
            (Timing { max_mib: self.timing.max_mib.div_ceil(2), ..self.timing }, self.progress);
        let plan =
            |workload| Plan { broker: Some(&broker), ..Plan::new(workload, timing, progress) };
        let peak = target.produce(plan(&MIXED)).await?;
        self.half_rate = Some((peak.records_per_second / 2.0).ceil() as u32);
        let half = Workload { rate: self.half_rate, ..MIXED };
        target.produce(plan(&half)).await.map(figures)
    }

    fn half_rate(&self) -> anyhow::Result<u32> {
        self.half_rate.context("the peak load was not measured")
    }

    async fn cold_read(&self, mib: u32) -> anyhow::Result<Figures> {
        let mut broker = Broker::start(self.broker, 1).await?;
        let mut target = Target::on(&broker, &BULK).await?;
        target.produce(self.filling(&BULK, mib)).await?;
        broker.restart().await?;
        target.follow().await?;

        let (start, target) = (Instant::now(), &target);
        let consumers = (0..BULK.partitions as usize).map(|partition| async move {
            let mut bytes = 0;
            let count = |_, _: flushline_engine::batch::Header<'_>, batch: &[u8]| {
                bytes += batch.len();
                Ok(())
            };
            target.read(partition..partition + 1, count).await.map(|()| bytes)
        });
        let bytes: usize = try_join_all(consumers).await?.iter().sum();
        Ok([(Quantity::MibPerSecond, bytes as f64 / MIB / start.elapsed().as_secs_f64())].into())
    }

    async fn many_partitions(&self) -> anyhow::Result<Figures> {
        let limited = ["sh", "-c", r#"ulimit -n 1024 && exec "$@""#, "sh"];
        let broker =
            Broker::launch(Launch { wrapper: &limited, ..Launch::default() }, self.broker, 1)
                .await?;
        let mut target = Target::on(&broker, &MANY_PARTITIONS).await?;
        target.stamp_batches();
        target.produce(self.plan(&MANY_PARTITIONS)).await?;
        ensure!(target.is_all_written(), "some partitions were never written to; raise --duration");
        target.verify().await?;
        Ok([(Quantity::PeakMib, usage::peak_rss_bytes(&broker)? as f64 / MIB)].into())
    }

    async fn idle(&self) -> anyhow::Result<Figures> {
        let mut broker = Broker::start(self.broker, 1).await?;
        let first_start = broker.start_time;
        tokio::time::sleep(self.timing.warm_up).await;
        let peak_bytes = usage::peak_rss_bytes(&broker)?;
        broker.restart().await?;
        Ok(Figures::from([
            (Quantity::PeakMib, peak_bytes as f64 / MIB),
            (Quantity::FirstStartSeconds, first_start.as_secs_f64()),
            (Quantity::Seconds, broker.start_time.as_secs_f64()),
        ]))
    }

    /// From a SIGKILL under load, with `stored_mib` in the log, to the next acknowledgement.
    async fn restart(&self, stored_mib: u32) -> anyhow::Result<Figures> {
        const JOURNAL_BYTES: u64 = 128 << 20;
        // The most that is written on top, in small batches, while waiting for the journal to fill.
        const JOURNALLED_MIB: u32 = 1024;
        let needed_mib = stored_mib + JOURNALLED_MIB;
        ensure!(needed_mib <= self.timing.max_mib, NoRoom(needed_mib));
        let one_journal = ["num.cores=1".into(), format!("journal.bytes={JOURNAL_BYTES}")];
        let mut broker = Broker::start(&self.broker.with(one_journal), 1).await?;
        let mut target = Target::on(&broker, &FAN_OUT).await?;
        target.produce(self.filling(&FILL, stored_mib)).await?;
        let ending = Ending::KillAtJournalBytes(JOURNAL_BYTES / 4 * 3);
        let plan = Plan { broker: Some(&broker), ending, ..self.filling(&FAN_OUT, JOURNALLED_MIB) };
        let used = target.produce(plan).await?.broker.context("the broker was not measured")?;

        let killed = Instant::now();
        broker.restart().await?;
        target.follow().await?;
        let lost = target.loss().await?.records;
        target.produce_once(&FAN_OUT).await?;
        let seconds = killed.elapsed().as_secs_f64();
        ensure!(lost == 0, "{lost} acknowledged records were lost");
        let journal_share = used.journal_bytes as f64 / JOURNAL_BYTES as f64;
        Ok([(Quantity::Seconds, seconds), (Quantity::JournalShare, journal_share)].into())
    }
}

fn figures(run: Measurement) -> Figures {
    let mut figures = Figures::from([
        (Quantity::MibPerSecond, run.mib_per_second),
        (Quantity::RecordsPerSecond, run.records_per_second),
        (Quantity::P50Ms, run.acknowledgement.p50_ms),
        (Quantity::P99Ms, run.acknowledgement.p99_ms),
    ]);
    if let Some(used) = run.broker {
        figures.extend([
            (Quantity::WrittenPerByte, used.written_bytes as f64 / run.bytes as f64),
            (Quantity::CpuSecondsPerGib, used.cpu_seconds / (run.bytes as f64 / MIB / 1024.0)),
            (Quantity::SyncsPer100Batches, 100.0 * used.syncs as f64 / run.batches as f64),
        ]);
    }
    figures
}
