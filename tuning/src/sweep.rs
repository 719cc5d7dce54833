//! Measures each change on a broker of its own. Repeats are interleaved, so that a drift of the
//! machine falls on all changes alike.

use std::time::Instant;

use anyhow::{Context, ensure};
use flushline_bench::summary::Spread;
use flushline_bench::{
    Broker, BrokerOptions, Consumers, Ending, Latency, Measurement, Plan, Target, Timing, Workload,
};
use serde::{Serialize, Serializer};

use crate::change::Change;
use crate::live::WatchedTopic;
use crate::setting::Setting;

/// The repeats of one change, summed up.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Outcome {
    #[serde(flatten)]
    pub(crate) change: Change,
    /// The setting's guaranteed bound on what a power cut may lose.
    pub(crate) window_ms: f64,
    pub(crate) records_per_second: Spread,
    /// For the watched topic, in a replay.
    pub(crate) predicted_records_per_second: Option<Spread>,
    pub(crate) mib_per_second: Spread,
    /// What larger batches add to a record's latency before it is sent.
    pub(crate) batch_wait_ms: f64,
    pub(crate) acknowledgement: Percentiles,
    /// A replay has no consumer.
    pub(crate) produce_to_consume: Option<Percentiles>,
    pub(crate) syncs_per_second: Spread,
    pub(crate) io_wait_percent: Spread,
    /// Of one core.
    pub(crate) cpu_percent: Spread,
    pub(crate) unsynced_records_peak: Spread,
    /// Acknowledged, and gone after the power cut. A replay has none.
    pub(crate) lost_records: Option<Spread>,
    /// In the order of running.
    pub(crate) repeats: Vec<Repeat>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Percentiles {
    pub(crate) p50_ms: Spread,
    pub(crate) p99_ms: Spread,
    pub(crate) p999_ms: Spread,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Repeat {
    pub(crate) records_per_second: f64,
    /// The watched topic's rate during the run, in a replay.
    pub(crate) watched_records_per_second: Option<f64>,
}

impl Outcome {
    /// The rate that the user can expect.
    pub(crate) fn rate(&self) -> Spread {
        self.predicted_records_per_second.unwrap_or(self.records_per_second)
    }

    /// The p99 that the application sees, which includes the wait for a batch to fill.
    pub(crate) fn p99_ms(&self) -> Spread {
        let (Spread { median, min, max }, wait) = (self.acknowledgement.p99_ms, self.batch_wait_ms);
        Spread { median: median + wait, min: min + wait, max: max + wait }
    }
}

/// Serializes outcomes as `settings`, which leave the producer alone, and `producer_changes`.
pub(crate) fn in_two_lists<S: Serializer>(
    outcomes: &[Outcome],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let (changed, unchanged): (Vec<&Outcome>, Vec<&Outcome>) =
        outcomes.iter().partition(|outcome| outcome.change.producer.is_changed());
    serializer.collect_map([("settings", unchanged), ("producer_changes", changed)])
}

pub(crate) struct Sweep<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) timing: Timing,
    pub(crate) broker: &'a BrokerOptions,
    pub(crate) repeats: u32,
    /// The topic that is replayed. Without one, each run has a consumer and ends in a power cut.
    pub(crate) watched: Option<WatchedTopic<'a>>,
}

struct Run {
    measurement: Measurement,
    lost_records: Option<u64>,
    watched_records_per_second: Option<f64>,
}

impl Sweep<'_> {
    /// Returns the outcomes in the order of `changes`.
    pub(crate) async fn run(&self, changes: &[Change]) -> anyhow::Result<Vec<Outcome>> {
        let progress =
            flushline_bench::progress_bar(u64::from(self.repeats) * changes.len() as u64);
        let mut runs: Vec<Vec<Run>> = changes.iter().map(|_| Vec::new()).collect();
        for repeat in 1..=self.repeats {
            for (change, runs) in changes.iter().zip(&mut runs) {
                flushline_bench::announce(&progress, format!("{change}, repeat {repeat}"));
                let workload = change.producer.apply(self.workload);
                let plan = Plan::new(&workload, self.timing, &progress);
                let run = self.measure(change.setting, plan).await;
                runs.push(run.with_context(|| format!("cannot measure `{change}`"))?);
                progress.inc(1);
            }
        }
        let outcomes = changes.iter().zip(&runs).map(|(&change, runs)| self.sum_up(change, runs));
        let outcomes: Option<Vec<Outcome>> = outcomes.collect();
        outcomes.context("a run has no figures of its broker")
    }

    async fn measure(&self, setting: Setting, plan: Plan<'_>) -> anyhow::Result<Run> {
        let options = self.broker.with(setting.broker_lines());
        let mut broker = Broker::start(&options, plan.workload.nodes()).await?;
        let mut target = Target::on(&broker, plan.workload).await?;
        if let Some(watched) = &self.watched {
            let (before, start) = (watched.records().await?, Instant::now());
            let measurement = target.produce(Plan { broker: Some(&broker), ..plan }).await?;
            let records = (watched.records().await? - before).max(0.0);
            let watched_records_per_second = Some(records / start.elapsed().as_secs_f64());
            return Ok(Run { measurement, lost_records: None, watched_records_per_second });
        }

        let plan = Plan { consumers: Consumers::FirstPartition, ending: Ending::Kill, ..plan };
        let measurement = target.produce(Plan { broker: Some(&broker), ..plan }).await?;
        ensure!(
            measurement.produce_to_consume.is_some(),
            "the consumer saw nothing in a run; raise --max-mib"
        );
        broker.cut_power()?;
        broker.restart().await?;
        target.reconnect().await?;
        let loss = target.loss().await?;
        let lost = loss.records_of_one_partition_max;
        ensure!(
            setting.loss_records_max().is_none_or(|allowed| lost <= u64::from(allowed)),
            "a partition lost {lost} acknowledged records, which breaks the setting's guarantee"
        );
        Ok(Run { measurement, lost_records: Some(loss.records), watched_records_per_second: None })
    }

    fn sum_up(&self, change: Change, runs: &[Run]) -> Option<Outcome> {
        let spread = |figure: &dyn Fn(&Measurement) -> Option<f64>| {
            Spread::of(runs.iter().map(|run| figure(&run.measurement)).collect::<Option<Vec<_>>>()?)
        };
        let percentiles = |latency: fn(&Measurement) -> Option<Latency>| {
            Some(Percentiles {
                p50_ms: spread(&|run| Some(latency(run)?.p50_ms))?,
                p99_ms: spread(&|run| Some(latency(run)?.p99_ms))?,
                p999_ms: spread(&|run| Some(latency(run)?.p999_ms))?,
            })
        };
        let repeat = |run: &Run| Repeat {
            records_per_second: run.measurement.records_per_second,
            watched_records_per_second: run.watched_records_per_second,
        };
        let records_per_second = spread(&|run| Some(run.records_per_second))?;

        Some(Outcome {
            change,
            window_ms: change.setting.loss_ms_max().into(),
            records_per_second,
            predicted_records_per_second: None,
            mib_per_second: spread(&|run| Some(run.mib_per_second))?,
            batch_wait_ms: change.producer.batch_wait_ms(self.workload, records_per_second.median),
            acknowledgement: percentiles(|run| Some(run.acknowledgement))?,
            produce_to_consume: percentiles(|run| run.produce_to_consume),
            syncs_per_second: spread(&|run| Some(run.broker?.syncs as f64 / run.seconds))?,
            io_wait_percent: spread(&|run| Some(100.0 * run.broker?.io_wait_share))?,
            cpu_percent: spread(&|run| Some(100.0 * run.broker?.cpu_seconds / run.seconds))?,
            unsynced_records_peak: spread(&|run| Some(run.broker?.peak_unsynced_records as f64))?,
            lost_records: Spread::of(runs.iter().filter_map(|run| Some(run.lost_records? as f64))),
            repeats: runs.iter().map(repeat).collect(),
        })
    }
}
