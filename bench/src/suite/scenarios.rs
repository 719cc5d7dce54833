//! The scenarios that run against both Flushline and Kafka. They differ by broker in two places,
//! both for fairness: Kafka's backlog is evicted from the page cache, and Flushline's memory is
//! touched before the run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::ensure;
use flushline_client::{Client, OffsetSpec, Topic};
use futures::future::LocalBoxFuture;

use super::backlog;
use super::figures::{Figures, Quantity, figures};
use super::subject::{BrokerUnderTest, Server};
use super::workloads::{self, BACKLOG, BULK, CONNECTIONS, KEYED, KIB, SMALL, workload};
use crate::{Consumers, Plan, Target, Timing, Workload};

/// Kafka takes seconds to create a topic with this many partitions, so such a topic is reused.
const KEPT_PARTITIONS_MIN: u32 = 1000;
const TAIL_PARTITIONS: u32 = 100;
pub(super) const TAIL_CONSUMERS: Consumers = Consumers::Sharing(4);
const GROUP_PARTITIONS: u32 = 4;
/// Several times Flushline's default cache.
pub(super) const BACKLOG_MIB: u32 = 2048;
/// The smallest segments that either broker takes. A partition loses one for each that it gains.
const RETAINED: [(&str, &str); 2] = [("segment.bytes", "1048576"), ("retention.bytes", "262144")];
const RETENTION_POLL_PERIOD: Duration = Duration::from_millis(250);
const RETENTION_TIME_MAX: Duration = Duration::from_secs(60);

/// Writes as fast as the broker acknowledges.
pub(super) fn ingest<'a>(
    subject: &'a BrokerUnderTest<'a>,
    workload: &'a Workload,
) -> LocalBoxFuture<'a, anyhow::Result<Figures>> {
    Box::pin(async move {
        let kept_as = format!("partitions{}", workload.partitions);
        let kept_as = (workload.partitions >= KEPT_PARTITIONS_MIN).then_some(kept_as.as_str());
        let mut target = subject.topic(kept_as, workload, &[]).await?;
        if workload.nodes() > 1 {
            // The answer comes once the followers have begun to fetch.
            target.produce_once(workload).await?;
        }
        subject.settle().await?;
        target.produce(subject.plan(workload)).await.map(figures)
    })
}

/// The traffic that [`TAIL_CONSUMERS`] follow at `--rate`.
pub(super) fn tail_workload(rate: u32) -> Workload {
    workloads::paced(TAIL_PARTITIONS, rate)
}

/// The traffic of [`groups`], which each group reads again.
pub(super) fn groups_workload(rate: u32) -> Workload {
    workloads::paced(GROUP_PARTITIONS, rate.div_ceil(8))
}

/// What else the broker does during a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Background {
    Nothing,
    Retention,
    Backlog,
}

impl Background {
    pub(super) fn run<'a>(
        self,
        subject: &'a BrokerUnderTest<'a>,
        load: &'a Workload,
        consumers: Consumers,
    ) -> LocalBoxFuture<'a, anyhow::Result<Figures>> {
        match self {
            Self::Nothing => follow(subject, load, consumers),
            Self::Retention => Box::pin(retention(subject, load, consumers)),
            Self::Backlog => Box::pin(backlog(subject, load, consumers)),
        }
    }
}

pub(super) async fn groups(
    subject: &BrokerUnderTest<'_>,
    rate: u32,
    count: u32,
) -> anyhow::Result<Figures> {
    follow(subject, &groups_workload(rate), Consumers::Groups(count)).await
}

fn follow<'a>(
    subject: &'a BrokerUnderTest<'a>,
    workload: &'a Workload,
    consumers: Consumers,
) -> LocalBoxFuture<'a, anyhow::Result<Figures>> {
    Box::pin(async move {
        touch_memory(subject).await?;
        let mut target = subject.topic(None, workload, &[]).await?;
        subject.settle().await?;
        target.produce(Plan { consumers, ..subject.plan(workload) }).await.map(figures)
    })
}

/// The run goes on until every partition has lost a segment during it.
async fn retention(
    subject: &BrokerUnderTest<'_>,
    load: &Workload,
    consumers: Consumers,
) -> anyhow::Result<Figures> {
    touch_memory(subject).await?;
    let mut target = subject.topic(None, load, &RETAINED).await?;
    // Most of a segment for each partition, so that deleting starts soon.
    let filler = workload(load.partitions, 128 * KIB, 1, 1);
    for _ in 0..6 {
        let every_partition = Workload { batches_per_request: Some(load.partitions), ..filler };
        target.produce_once(&every_partition).await?;
    }
    subject.settle().await?;

    let is_done = Cell::new(false);
    let watching = await_deletion(target.new_client(), target.topic().clone(), subject.timing);
    let plan = Plan { consumers, until: Some(&is_done), ..subject.plan(load) };
    let (run, ()) = tokio::try_join!(produce_until_done(&mut target, plan), async {
        watching.await.map(|()| is_done.set(true))
    })?;
    Ok(run)
}

async fn await_deletion(mut client: Client, topic: Topic, timing: Timing) -> anyhow::Result<()> {
    tokio::time::sleep(timing.warm_up).await;
    let (started, before) = (Instant::now(), client.offsets(&topic, OffsetSpec::Earliest).await?);
    tokio::time::sleep(timing.duration).await;
    loop {
        let now = client.offsets(&topic, OffsetSpec::Earliest).await?;
        if now.iter().zip(&before).all(|(now, before)| now > before) {
            return Ok(());
        }
        ensure!(
            started.elapsed() < timing.duration + RETENTION_TIME_MAX,
            "retention deleted too little in {RETENTION_TIME_MAX:?}; raise --rate"
        );
        tokio::time::sleep(RETENTION_POLL_PERIOD).await;
    }
}

/// The run lasts as long as another topic takes to be read from the disk.
async fn backlog(
    subject: &BrokerUnderTest<'_>,
    load: &Workload,
    consumers: Consumers,
) -> anyhow::Result<Figures> {
    touch_memory(subject).await?;
    let mut behind = subject.topic(Some("backlog"), &BACKLOG, &[]).await?;
    if behind.acknowledged_ends().iter().all(|&end| end == 0) {
        subject.fill(&mut behind, &BACKLOG, BACKLOG_MIB).await?;
    }
    // Flushline's cache is a small part of the backlog. Kafka's is all the machine's memory.
    if let Server::Kafka(kafka, _) = subject.server {
        kafka.evict(&behind.topic_name())?;
    }
    let mut target = subject.topic(None, load, &[]).await?;
    subject.settle().await?;

    let is_done = Cell::new(false);
    let draining = async {
        tokio::time::sleep(subject.timing.warm_up).await;
        backlog::drain(&behind, behind.acknowledged_ends()).await.inspect(|_| is_done.set(true))
    };
    let plan = Plan { consumers, until: Some(&is_done), ..subject.plan(load) };
    let (mut run, mib_per_second) =
        tokio::try_join!(produce_until_done(&mut target, plan), draining)?;
    run.insert(Quantity::ReadMibPerSecond, mib_per_second);
    Ok(run)
}

/// Fails if the limit on bytes ends the run before `plan.until` does.
async fn produce_until_done(target: &mut Target, plan: Plan<'_>) -> anyhow::Result<Figures> {
    let run = target.produce(plan).await?;
    ensure!(!run.ended_early, "the run reached its limit on bytes too soon; raise --max-mib");
    Ok(figures(run))
}

/// A new Flushline uses its memory once, as Kafka's JVM did when it started. At a low rate the
/// first use of each page would otherwise fall into the measurement.
pub(super) fn touch_memory<'a>(
    subject: &'a BrokerUnderTest<'a>,
) -> LocalBoxFuture<'a, anyhow::Result<()>> {
    Box::pin(async move {
        if let Server::Flushline(_) = subject.server {
            let filler = workloads::spread(16, 16 * KIB);
            let mut target = subject.topic(Some("warm-up"), &filler, &[]).await?;
            subject.fill(&mut target, &filler, 384).await?;
        }
        Ok(())
    })
}

/// Takes a new Kafka through the paths that runs use, so that its JIT compiles them.
pub(super) async fn warm_up_jit(
    subject: &BrokerUnderTest<'_>,
    time: Duration,
) -> anyhow::Result<()> {
    let loads = [
        (CONNECTIONS, Consumers::Sharing(4)),
        (KEYED, Consumers::None),
        (workloads::spread(100, 16 * KIB), Consumers::Sharing(4)),
        (SMALL, Consumers::FirstPartition),
        (BULK, Consumers::None),
    ];
    let timing = Timing {
        duration: time / loads.len() as u32,
        warm_up: Duration::ZERO,
        max_mib: subject.timing.max_mib.min(512),
    };
    let replication_factor = Some(subject.nodes().len() as u16);
    let widest = Workload { replication_factor, ..KEYED };
    let name = subject.topic(None, &widest, &[]).await?.topic_name();
    let address = crate::node::addresses(subject.nodes());
    for (load, consumers) in loads {
        let load = Workload { replication_factor, ..load };
        let mut target = Target::open(&address, Default::default(), &name, &load).await?;
        target.produce(Plan { consumers, timing, ..subject.plan(&load) }).await?;
    }
    Ok(())
}
