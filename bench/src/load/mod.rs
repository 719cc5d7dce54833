//! Drives connections of any protocol, and measures them all in the same way.
//!
//! Only acknowledgements that arrive inside the measured span count. At a fixed rate a request's
//! latency runs from when it was due, so a stall is charged to every request that it held up.

mod meter;
pub(crate) mod payload;
mod pipeline;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::{LocalBoxFuture, try_join_all};
use indicatif::ProgressBar;
pub use meter::Latency;
pub(crate) use meter::{Latencies, Meter, Phase};
pub(crate) use pipeline::{Counts, Pipeline};
use serde::Serialize;

use crate::cpu_time::{CpuTicks, CpuTime};
use crate::node::{self, Node};
use crate::summary::{MIB, figure};
use crate::usage::UsageCounters;
use crate::{Broker, Consumers, Timing, Usage, Workload};

const TICK: Duration = Duration::from_millis(20);

/// One run.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub workload: &'a Workload,
    pub timing: Timing,
    pub progress: &'a ProgressBar,
    /// The broker, if it was started here. Its use of the machine is then measured too.
    pub broker: Option<&'a Broker>,
    /// The nodes of another kind of broker that was started here. Their CPU time is measured.
    pub peer: Peer<'a>,
    pub consumers: Consumers,
    pub ending: Ending,
    /// Measure until this is set, in place of the timing's duration.
    pub until: Option<&'a Cell<bool>>,
}

/// Running nodes that are not Flushline's.
#[derive(Clone, Copy, Default)]
pub struct Peer<'a>(pub(crate) &'a [Node]);

/// How a run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Stop sending, and wait for what is in flight.
    Drain,
    /// Kill all nodes with SIGKILL while the load still runs.
    Kill,
    /// The same, and as soon as its journals hold this many bytes.
    KillAtJournalBytes(u64),
}

impl<'a> Plan<'a> {
    /// A plain run against a broker that runs elsewhere.
    pub fn new(workload: &'a Workload, timing: Timing, progress: &'a ProgressBar) -> Self {
        Self {
            workload,
            timing,
            progress,
            broker: None,
            peer: Peer::default(),
            consumers: Consumers::None,
            ending: Ending::Drain,
            until: None,
        }
    }
}

/// What a run achieved.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    pub seconds: f64,
    /// Whether the limit on bytes ended the run before its time.
    pub(crate) ended_early: bool,
    pub(crate) records: u64,
    pub(crate) batches: u64,
    /// Of records' values, before compression.
    pub(crate) bytes: u64,
    pub records_per_second: f64,
    pub mib_per_second: f64,
    pub acknowledgement: Latency,
    pub produce_to_consume: Option<Latency>,
    pub broker: Option<Usage>,
    /// Summed over the consumers.
    #[serde(skip)]
    pub(crate) consumed_bytes: u64,
    #[serde(skip)]
    pub(crate) cpu: CpuTime,
}

/// Keeps `pipelines` busy for as long as `plan` says, and counts into `meter`.
pub(crate) async fn measure(
    pipelines: Vec<impl Pipeline>,
    plan: Plan<'_>,
    meter: &Meter,
) -> anyhow::Result<Measurement> {
    let (start, count) = (Instant::now(), pipelines.len());
    let driven = pipelines.into_iter().enumerate().map(|(index, pipeline)| async move {
        let schedule = plan.workload.rate.map(|rate| {
            let gap =
                Duration::from_secs_f64(pipeline.per_request().records as f64 / f64::from(rate));
            pipeline::Schedule { next: start + gap * index as u32, period: gap * count as u32 }
        });
        let outcome =
            pipeline::drive(pipeline, plan.workload.in_flight as usize, schedule, meter).await;
        if meter.has_crashed() { Ok(()) } else { outcome }
    });
    Ok(tokio::try_join!(run_phases(plan, meter), try_join_all(driven))?.0)
}

/// Takes a run through its phases.
fn run_phases<'a>(
    plan: Plan<'a>,
    meter: &'a Meter,
) -> LocalBoxFuture<'a, anyhow::Result<Measurement>> {
    Box::pin(async move {
        let nodes = plan.broker.map_or(plan.peer.0, |broker| &broker.nodes);
        let watched = node::watch(nodes)?;
        let bytes_max = node::usable_bytes(nodes)?.min(u64::from(plan.timing.max_mib) << 20);
        let record_size = u64::from(plan.workload.record_size);
        let spent_share = || meter.total().stored_bytes(record_size) as f64 / bytes_max as f64;
        let reading = async || match plan.broker {
            Some(broker) => UsageCounters::take(broker).await.map(Some),
            None => Ok(None),
        };

        plan.progress.set_message("warming up");
        let warm = Instant::now() + plan.timing.warm_up;
        while spent_share() < 0.25 && Instant::now() < warm {
            tokio::time::sleep(TICK).await;
        }

        let before = reading().await?;
        let (ticks, start) = (CpuTicks::take(&watched)?, Instant::now());
        meter.enter(Phase::Measuring);
        let mut after = None;
        let is_due = || plan.until.map_or(start.elapsed() >= plan.timing.duration, Cell::get);
        // A slow disk or a low rate can leave a short run with nothing to report; it then goes on.
        while spent_share() < 1.0
            && !(is_due() && meter.has_samples(plan.consumers != Consumers::None))
        {
            tokio::time::sleep(TICK).await;
            let rate = meter.measured().records as f64 / start.elapsed().as_secs_f64();
            plan.progress.set_message(format!("{} records/s", figure(rate)));
            if let Ending::KillAtJournalBytes(bytes) = plan.ending {
                after = reading().await?.filter(|reading| reading.journal_bytes >= bytes);
                if after.is_some() {
                    break;
                }
            }
        }
        let ended_early = spent_share() >= 1.0;
        let after = if after.is_some() { after } else { reading().await? };
        let seconds = start.elapsed().as_secs_f64();
        let cpu = CpuTicks::take(&watched)?.since(&ticks);
        if plan.ending == Ending::Drain {
            meter.enter(Phase::Draining);
        } else {
            meter.enter(Phase::Crashed);
            plan.broker.context("only a broker started here can be killed")?.kill()?;
        }

        let Counts { records, batches } = meter.measured();
        ensure!(records > 0, "the warm-up used up the limit on bytes; raise --max-mib");
        Ok(Measurement {
            seconds,
            ended_early,
            records,
            batches,
            bytes: records * record_size,
            records_per_second: records as f64 / seconds,
            mib_per_second: (records * record_size) as f64 / MIB / seconds,
            acknowledgement: meter.acknowledgement.summary().context("no latency was recorded")?,
            produce_to_consume: meter.produce_to_consume.summary(),
            broker: after.zip(before).map(|(after, before)| after.since(&before, cpu)),
            consumed_bytes: meter.consumed_records() * record_size,
            cpu,
        })
    })
}
