//! The trials that only Flushline goes through. Each starts a broker of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use indicatif::ProgressBar;

use super::failover;
use super::figures::{Figures, Missing, Quantity, figures};
use super::workloads::{BULK, KIB, workload};
use crate::broker::Launch;
use crate::summary::MIB;
use crate::{Broker, BrokerOptions, Ending, Plan, Target, Timing, Workload, http, usage};

const MANY_PARTITIONS: Workload = workload(10_000, 0, 2, 5);
const FAN_OUT: Workload = workload(1000, 0, 2, 5);
/// Fills the same partitions as `FAN_OUT`, faster.
const FILL: Workload = workload(1000, 512 * KIB, 2, 5);

pub(super) struct Flushline<'a> {
    pub(super) options: &'a BrokerOptions,
    pub(super) timing: Timing,
    pub(super) progress: &'a ProgressBar,
}

impl<'a> Flushline<'a> {
    pub(super) fn plan<'b>(&self, workload: &'b Workload) -> Plan<'b>
    where
        'a: 'b,
    {
        Plan::new(workload, self.timing, self.progress)
    }

    pub(super) async fn fail_over(&self, partitions: u32) -> anyhow::Result<Figures> {
        let workload = Workload { replication_factor: Some(3), ..workload(partitions, 0, 1, 1) };
        let broker = Broker::start(self.options, workload.nodes()).await?;
        failover::run(&broker, Plan { broker: Some(&broker), ..self.plan(&workload) }).await
    }

    pub(super) async fn post(&self, workload: &Workload) -> anyhow::Result<Figures> {
        let broker = Broker::start(self.options, 1).await?;
        let plan = Plan { broker: Some(&broker), ..self.plan(workload) };
        let mut target = Target::on(&broker, workload).await?;
        http::post(&broker.http_address()?, &mut target, plan).await.map(figures)
    }

    /// A run that writes `mib`, however long that takes.
    pub(super) fn filling<'b>(&self, workload: &'b Workload, mib: u32) -> Plan<'b>
    where
        'a: 'b,
    {
        let timing =
            Timing { duration: Duration::from_secs(3600), warm_up: Duration::ZERO, max_mib: mib };
        Plan::new(workload, timing, self.progress)
    }

    pub(super) async fn cold_read(&self, mib: u32) -> anyhow::Result<Figures> {
        let mut broker = Broker::start(self.options, 1).await?;
        let mut target = Target::on(&broker, &BULK).await?;
        target.produce(self.filling(&BULK, mib)).await?;
        broker.restart().await?;
        target.reconnect().await?;

        let (start, target) = (Instant::now(), &target);
        let consumers = (0..BULK.partitions as usize).map(|partition| async move {
            let mut bytes = 0;
            let count = |_, _: flushline_records::batch::Header<'_>, batch: &[u8]| {
                bytes += batch.len();
                Ok(())
            };
            target.read(partition..partition + 1, count).await.map(|()| bytes)
        });
        let bytes: usize = try_join_all(consumers).await?.iter().sum();
        Ok([(Quantity::MibPerSecond, bytes as f64 / MIB / start.elapsed().as_secs_f64())].into())
    }

    pub(super) async fn file_limit(&self) -> anyhow::Result<Figures> {
        let limited = ["sh", "-c", r#"ulimit -n 1024 && exec "$@""#, "sh"];
        let broker =
            Broker::launch(Launch { wrapper: &limited, ..Launch::default() }, self.options, 1)
                .await?;
        let mut target = Target::on(&broker, &MANY_PARTITIONS).await?;
        target.stamp_batches();
        target.produce(self.plan(&MANY_PARTITIONS)).await?;
        ensure!(target.is_all_written(), "some partitions were never written to; raise --duration");
        target.verify().await?;
        Ok([(Quantity::PeakMib, usage::peak_rss_bytes(&broker)? as f64 / MIB)].into())
    }

    pub(super) async fn idle(&self) -> anyhow::Result<Figures> {
        let mut broker = Broker::start(self.options, 1).await?;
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
    pub(super) async fn restart(&self, stored_mib: u32) -> anyhow::Result<Figures> {
        const JOURNAL_BYTES: u64 = 256 << 20;
        // The most that is written on top, in small batches, while waiting for the journal to fill.
        const JOURNALLED_MIB: u32 = 1024;
        let needed_mib = stored_mib + JOURNALLED_MIB;
        ensure!(needed_mib <= self.timing.max_mib, Missing::Room(needed_mib));
        let one_journal = ["num.cores=1".into(), format!("journal.bytes={JOURNAL_BYTES}")];
        let mut broker = Broker::start(&self.options.with(one_journal), 1).await?;
        let mut target = Target::on(&broker, &FAN_OUT).await?;
        target.produce(self.filling(&FILL, stored_mib)).await?;
        // A checkpoint begins when it is half full.
        let ending = Ending::KillAtJournalBytes(JOURNAL_BYTES / 8 * 3);
        let plan = Plan { broker: Some(&broker), ending, ..self.filling(&FAN_OUT, JOURNALLED_MIB) };
        let used = target.produce(plan).await?.broker.context("the broker was not measured")?;

        let killed = Instant::now();
        broker.restart().await?;
        target.reconnect().await?;
        let lost = target.loss().await?.records;
        target.produce_once(&FAN_OUT).await?;
        let seconds = killed.elapsed().as_secs_f64();
        ensure!(lost == 0, "{lost} acknowledged records were lost");
        let journal_percent = 100.0 * used.journal_bytes as f64 / JOURNAL_BYTES as f64;
        Ok([(Quantity::Seconds, seconds), (Quantity::JournalPercent, journal_percent)].into())
    }
}
