//! Runs one trial: starts the broker that it needs, and calls its scenario.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::LocalBoxFuture;
use indicatif::ProgressBar;

use super::apache_kafka::{Kafka, KafkaMode};
use super::figures::{Figures, Missing, Quantity, figures};
use super::flushline_only::Flushline;
use super::groups::Group;
use super::java::Jars;
use super::page_cache::PageCacheFiller;
use super::scenarios::Background;
use super::storage::Whereabouts;
use super::subject::{self, BrokerUnderTest, Server};
use super::trials::{Run, Trial};
use super::workloads::{self, *};
use super::{compaction, fio, peers, perf_tools, probe, scenarios, shared_cpu, socket};
use crate::broker::Launch;
use crate::process::ScratchDir;
use crate::{Broker, BrokerOptions, Consumers, Plan, Timing, Workload};

/// One core, so that the producer shares it with the compaction.
const CLEANING: [&str; 2] = ["num.cores=1", "log.cleaner.backoff.ms=100"];
const THREADS: &str = "io.backend=threads";
/// The default budget of a server with 16 cores and 64 GiB is 1,536 MiB and 256 MiB for each core.
/// The journal, the cache and the buffers are fixed shares of the budget.
const SERVER_BYTES_PER_CORE: usize = ((1536 + 16 * 256) << 20) / 16;
const SUSTAINED_PEAK: Run = Run { trial: Trial::SustainedPeak, kafka: None };
const KAFKA_PEAK: Run = Run { trial: Trial::Spread(100, 16), kafka: Some(KafkaMode::Defaults) };

/// The suite's options, which every run gets.
#[derive(Clone, Copy)]
pub(super) struct SuiteOptions<'a> {
    pub(super) broker: &'a BrokerOptions,
    /// Another build to compare with.
    pub(super) baseline: Option<&'a Path>,
    pub(super) jars: Option<&'a Jars>,
    pub(super) jit_warm_up: Duration,
    /// Records a second, where the rate is fixed.
    pub(super) rate: u32,
    pub(super) timing: Timing,
    pub(super) progress: &'a ProgressBar,
}

/// Runs trials, and holds what outlasts one of them.
pub(super) struct TrialRunner<'a> {
    pub(super) suite: SuiteOptions<'a>,
    /// The current group's broker settings, for both brokers.
    settings: &'static [&'static str],
    kafka: Option<Kafka>,
    cache_filler: Option<PageCacheFiller>,
    /// The latest figures of each run of the current group. Some trials depend on an earlier one.
    latest: BTreeMap<Run, Figures>,
}

impl<'a> TrialRunner<'a> {
    pub(super) fn new(suite: SuiteOptions<'a>) -> Self {
        Self { suite, settings: &[], kafka: None, cache_filler: None, latest: BTreeMap::new() }
    }

    /// Notes the figures that count for `run` in this repeat.
    pub(super) fn keep(&mut self, run: Run, figures: Figures) {
        self.latest.insert(run, figures);
    }

    fn earlier(&self, run: Run, quantity: Quantity) -> anyhow::Result<f64> {
        let figure = self.latest.get(&run).and_then(|figures| figures.get(&quantity));
        figure.copied().with_context(|| format!("it depends on {run}, which failed"))
    }

    fn half_of(&self, peak: Run) -> anyhow::Result<Workload> {
        let rate = (self.earlier(peak, Quantity::RecordsPerSecond)? / 2.0).ceil() as u32;
        Ok(Workload { rate: Some(rate), ..PEAK })
    }

    fn length_of(&self, trial: Trial) -> anyhow::Result<Duration> {
        self.earlier(Run { trial, kafka: None }, Quantity::Seconds).map(Duration::from_secs_f64)
    }

    /// Keeps the running Kafka, without its topics, if `group` can use it.
    pub(super) async fn enter(&mut self, group: Group) -> anyhow::Result<()> {
        self.settings = group.broker_settings();
        self.latest.clear();
        let on_kafka = group.runs().into_iter().find(|run| run.kafka.is_some());
        let nodes = on_kafka.filter(|_| self.suite.jars.is_some()).map(|run| run.trial.nodes());
        if let Some(kafka) = self.kafka.take() {
            let fits = Some(kafka.nodes.len() as u16) == nodes && kafka.settings == self.settings;
            if fits && kafka.delete_topics(0).await.is_ok() {
                self.kafka = Some(kafka);
            }
        }
        if nodes.is_none() {
            self.cache_filler = None;
        } else if self.cache_filler.is_none() {
            self.cache_filler = Some(PageCacheFiller::new(&self.suite.broker.dir)?);
        }
        Ok(())
    }

    /// Starts Kafka if `run` needs it, and otherwise waits for a running Kafka to become idle.
    pub(super) fn prepare(&mut self, run: Run) -> LocalBoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            match (&self.kafka, run.kafka) {
                (None, Some(_)) => self.kafka = Some(self.start_kafka(run.trial.nodes()).await?),
                (Some(kafka), None) if subject::become_idle(&kafka.nodes).await.is_err() => {
                    self.kafka = None;
                }
                _ => {}
            }
            Ok(())
        })
    }

    pub(super) fn run(&mut self, run: Run) -> LocalBoxFuture<'_, anyhow::Result<Figures>> {
        Box::pin(async move {
            // What the last run wrote or deleted is still on its way to the disk.
            let scratch = ScratchDir::new(&self.suite.broker.dir)?;
            rustix::fs::syncfs(std::fs::File::open(scratch.path())?)?;
            match run.kafka {
                Some(mode) => self.on_kafka(run.trial, mode, &scratch).await,
                None => self.without_kafka(run.trial, &scratch).await,
            }
        })
    }

    /// A Kafka that has failed a run is not used again.
    async fn on_kafka(
        &mut self,
        trial: Trial,
        mode: KafkaMode,
        scratch: &ScratchDir,
    ) -> anyhow::Result<Figures> {
        let kafka = self.kafka.take().context("Kafka is not running")?;
        let subject = self.subject(Server::Kafka(&kafka, mode), trial);
        let figures = self.scenario(trial, &subject, scratch).await?;
        kafka.delete_topics(u64::from(self.suite.timing.max_mib) << 20).await?;
        // Refill the page cache now, before a hypervisor reclaims the pages that the deletion
        // freed.
        if let Some(cache_filler) = &self.cache_filler {
            cache_filler.fill(self.suite.timing).await?;
        }
        self.kafka = Some(kafka);
        Ok(figures)
    }

    async fn start_kafka(&self, nodes: u16) -> anyhow::Result<Kafka> {
        let SuiteOptions { jars, broker, jit_warm_up, progress, .. } = self.suite;
        let jars = jars.ok_or(Missing::Kafka)?;
        progress.set_message("starting Kafka");
        let kafka = Kafka::start(jars, broker, nodes, self.settings).await?;
        if !jit_warm_up.is_zero() {
            let subject = self.subject(Server::Kafka(&kafka, KafkaMode::Defaults), Trial::Bulk);
            scenarios::warm_up_jit(&subject, jit_warm_up).await.context("warming Kafka up")?;
            kafka.delete_topics(0).await?;
        }
        Ok(kafka)
    }

    fn subject<'b>(&'b self, server: Server<'b>, trial: Trial) -> BrokerUnderTest<'b> {
        let (timing, progress) = (trial.timing(self.suite.timing), self.suite.progress);
        BrokerUnderTest { server, cache_filler: self.cache_filler.as_ref(), timing, progress }
    }

    fn scenario<'b>(
        &'b self,
        trial: Trial,
        subject: &'b BrokerUnderTest<'b>,
        scratch: &'b ScratchDir,
    ) -> LocalBoxFuture<'b, anyhow::Result<Figures>> {
        Box::pin(async move {
            let (rate, ingest) =
                (self.suite.rate, async |load| scenarios::ingest(subject, &load).await);
            match trial {
                Trial::Bulk => ingest(BULK).await,
                Trial::Keyed => ingest(KEYED).await,
                Trial::Connections => ingest(CONNECTIONS).await,
                Trial::Small => ingest(SMALL).await,
                Trial::Replicated => ingest(REPLICATED).await,
                Trial::Spread(partitions, kib) => {
                    ingest(workloads::spread(partitions, kib * KIB)).await
                }
                Trial::LongSpread(partitions) => ingest(workloads::spread(partitions, KIB)).await,
                Trial::Tail(background) => {
                    let load = scenarios::tail_workload(rate);
                    background.run(subject, &load, scenarios::TAIL_CONSUMERS).await
                }
                Trial::SustainedPeak => {
                    Background::Retention.run(subject, &PEAK, Consumers::None).await
                }
                Trial::HalfLoad(background) => {
                    background.run(subject, &self.half_of(SUSTAINED_PEAK)?, Consumers::None).await
                }
                Trial::KafkaHalfLoad(background) => {
                    ensure!(self.suite.jars.is_some(), Missing::Kafka);
                    let load = self.half_of(KAFKA_PEAK)?;
                    background.run(subject, &load, scenarios::TAIL_CONSUMERS).await
                }
                Trial::SharedCpu(threads) => {
                    shared_cpu::run(subject, self.suite.broker.cpus(0, 1), threads).await
                }
                Trial::Groups(count) => scenarios::groups(subject, rate, count).await,
                Trial::PerfTools => {
                    perf_tools::run(subject, self.suite.jars.ok_or(Missing::Kafka)?, scratch).await
                }
                _ => anyhow::bail!("{trial:?} has no scenario"),
            }
        })
    }

    async fn without_kafka(&self, trial: Trial, scratch: &ScratchDir) -> anyhow::Result<Figures> {
        let SuiteOptions { broker, timing, progress, rate, .. } = self.suite;
        let own = Flushline { options: broker, timing, progress };
        let (cpus, stream) = (broker.cpus(0, 1), Plan::new(&STREAM, timing, progress));
        let backlog_mib = scenarios::BACKLOG_MIB.min(timing.max_mib);
        let with_cores = |cores| format!("num.cores={cores}");
        let probe = async |load: &Workload| probe::run(scratch, load, timing, cpus.clone()).await;
        let ingest = async |launch, load: Workload, settings: &[&str]| {
            let started = Broker::launch(launch, &broker.with(settings.iter().copied()), 1).await?;
            scenarios::ingest(&self.subject(Server::Flushline(started), trial), &load).await
        };
        let plain = Launch::default();
        match trial {
            Trial::Bulk
            | Trial::Keyed
            | Trial::Connections
            | Trial::Small
            | Trial::PerfTools
            | Trial::Spread(..)
            | Trial::LongSpread(_)
            | Trial::Tail(_)
            | Trial::SustainedPeak
            | Trial::HalfLoad(_)
            | Trial::KafkaHalfLoad(_)
            | Trial::SharedCpu(_)
            | Trial::Groups(_)
            | Trial::Replicated => {
                let options = broker.with(self.settings.iter().copied());
                let server = Server::Flushline(Broker::start(&options, trial.nodes()).await?);
                self.scenario(trial, &self.subject(server, trial), scratch).await
            }

            Trial::SmallWindowed => ingest(plain, SMALL, &["log.flush.interval.ms=100"]).await,
            Trial::Tls => ingest(Launch { has_tls: true, ..plain }, BULK, &[]).await,
            Trial::ThreadsBulk => ingest(plain, BULK, &[THREADS]).await,
            Trial::ThreadsSmall => ingest(plain, SMALL, &[THREADS]).await,
            Trial::CompressedOnCores(cores) => {
                ingest(plain, COMPRESSED, &[&with_cores(cores)]).await
            }
            Trial::BulkOnCores(cores) => ingest(plain, BULK, &[&with_cores(cores)]).await,
            Trial::ServerShare => {
                let budget = format!("memory.budget.bytes={}", SERVER_BYTES_PER_CORE * cpus.len());
                ingest(plain, workloads::spread(1000, 16 * KIB), &[&budget]).await
            }
            Trial::Quiet => ingest(plain, STEADY, &CLEANING).await,
            Trial::Stream => ingest(plain, STREAM, &[]).await,
            Trial::Idle => own.idle().await,
            Trial::HttpBulk => own.post(&HTTP_BULK).await,
            Trial::HttpSingles => own.post(&HTTP_SINGLES).await,
            Trial::Failover(partitions) => own.fail_over(partitions).await,
            Trial::ColdRead => own.cold_read(backlog_mib).await,
            Trial::Expiring => own.expiring().await,
            Trial::WrittenAndMoved => own.written_and_moved().await,
            Trial::CatchUp(kib, whereabouts) => {
                own.catch_up(plain, (kib, whereabouts), backlog_mib.min(kib * 512)).await
            }
            Trial::RestartWide(partitions) => own.restart_wide(partitions).await,
            Trial::FileLimit => own.file_limit().await,
            Trial::FetchBeside(partitions) => own.fetch_beside(partitions).await,
            Trial::ChangeBeside(topics) => own.change_beside(topics).await,
            Trial::IdleCluster(partitions) => own.idle_cluster(partitions).await,
            Trial::SlowUploads => own.beside_slow_uploads().await,
            Trial::NodeCatchUp => own.beside_catch_up(backlog_mib).await,
            Trial::Restart(gib) => own.restart(gib << 10).await,
            Trial::Compacting => {
                let started = Broker::start(&broker.with(CLEANING), 1).await?;
                compaction::run(&started, Plan::new(&STEADY, timing, progress)).await
            }

            Trial::Previous => {
                let program = Some(self.suite.baseline.ok_or(Missing::Baseline)?);
                ingest(Launch { program, ..plain }, BULK, &[]).await
            }
            Trial::PreviousCatchUp => {
                let program = Some(self.suite.baseline.ok_or(Missing::Baseline)?);
                own.catch_up(Launch { program, ..plain }, (16, Whereabouts::Journal), backlog_mib)
                    .await
            }
            Trial::DiskSweep => fio::sweep(scratch, timing).await,
            Trial::FioSmallWrite => fio::small_write(scratch, timing).await,
            Trial::FioRead => fio::read(scratch, backlog_mib).await,
            Trial::ProbeTail => probe(&scenarios::tail_workload(rate)).await,
            Trial::ProbeGroups => probe(&scenarios::groups_workload(rate)).await,
            Trial::ProbeHalfLoad => probe(&self.half_of(SUSTAINED_PEAK)?).await,
            Trial::NoUploads => own.undisturbed(1, self.length_of(Trial::SlowUploads)?).await,
            Trial::NoCatchUp => own.undisturbed(3, self.length_of(Trial::NodeCatchUp)?).await,
            Trial::SocketRead => socket::read_cost(timing.duration / 2).await,
            Trial::SocketWrite(readers) => {
                socket::write_cost(&scenarios::groups_workload(rate), readers, timing.duration)
                    .await
            }
            Trial::Echo => socket::echo_cost(CONNECTIONS.connections, timing.duration / 2).await,
            Trial::RoundTrip => socket::round_trip(timing.duration / 2).await,
            Trial::Nats => peers::nats(scratch, cpus.clone(), stream).await.map(figures),
            Trial::Redis => peers::redis(scratch, cpus.clone(), stream).await.map(figures),
            Trial::Tansu => peers::tansu(scratch, cpus.clone(), stream).await.map(figures),
        }
    }
}
