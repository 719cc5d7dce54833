//! Measures each setting: load, a SIGKILL of all nodes while it runs, a restart, and a count of
//! what is gone.
//!
//! Repeats are interleaved, so that a drift of the machine falls on all settings alike.

use anyhow::{Context, ensure};
use flushline_bench::summary::Spread;
use flushline_bench::{
    Broker, BrokerOptions, Consumers, Ending, Latency, Loss, Measurement, Plan, Target, Timing,
    Workload,
};
use serde::Serialize;

use crate::setting::Setting;

/// The repeats of one setting, summed up.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Outcome {
    #[serde(flatten)]
    pub(crate) setting: Setting,
    /// What the setting allows a crash to lose, as a time, at the highest rate measured.
    pub(crate) window_ms: f64,
    pub(crate) records_per_second: Spread,
    pub(crate) mib_per_second: Spread,
    pub(crate) acknowledgement: Percentiles,
    pub(crate) produce_to_consume: Percentiles,
    pub(crate) syncs_per_second: Spread,
    pub(crate) io_wait_percent: Spread,
    /// Of one core.
    pub(crate) cpu_percent: Spread,
    pub(crate) unsynced_records_peak: Spread,
    /// Acknowledged, and gone after the kill.
    pub(crate) lost_records: Spread,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Percentiles {
    pub(crate) p50_ms: Spread,
    pub(crate) p99_ms: Spread,
    pub(crate) p999_ms: Spread,
}

/// Returns the outcomes from the safest to the least safe.
pub(crate) async fn run(
    settings: &[Setting],
    workload: &Workload,
    timing: Timing,
    broker: &BrokerOptions,
    repeats: u32,
) -> anyhow::Result<Vec<Outcome>> {
    let progress = flushline_bench::progress_bar(u64::from(repeats) * settings.len() as u64);
    let plan = Plan {
        consumers: Consumers::FirstPartition,
        ending: Ending::Kill,
        ..Plan::new(workload, timing, &progress)
    };
    let mut runs = vec![Vec::new(); settings.len()];
    for repeat in 1..=repeats {
        for (&setting, runs) in settings.iter().zip(&mut runs) {
            flushline_bench::announce(&progress, format!("{setting}, repeat {repeat}"));
            let run = measure(setting, plan, broker).await;
            runs.push(run.with_context(|| format!("cannot measure the setting `{setting}`"))?);
            progress.inc(1);
        }
    }
    let outcomes = settings.iter().zip(runs).map(|(&setting, runs)| sum_up(setting, &runs));
    let mut outcomes: Vec<_> = outcomes
        .collect::<Option<_>>()
        .context("the consumer saw nothing in a run; raise --max-mib")?;
    // Use one rate for all settings, or noise would decide between two settings with the same bound
    // on records.
    let rate = outcomes.iter().map(|outcome| outcome.records_per_second.median).fold(0.0, f64::max);
    for outcome in &mut outcomes {
        outcome.window_ms = outcome.setting.window_ms(rate / f64::from(workload.partitions));
    }
    let bounds = |of: &Outcome| {
        (of.setting.loss_ms_max(), of.setting.loss_records_max().unwrap_or(u32::MAX))
    };
    outcomes.sort_by(|a, b| a.window_ms.total_cmp(&b.window_ms).then(bounds(a).cmp(&bounds(b))));
    Ok(outcomes)
}

async fn measure(
    setting: Setting,
    plan: Plan<'_>,
    options: &BrokerOptions,
) -> anyhow::Result<(Measurement, Loss)> {
    let mut broker =
        Broker::start(&options.with(setting.broker_lines()), plan.workload.nodes()).await?;
    let mut target = Target::on(&broker, plan.workload).await?;
    let measurement = target.produce(Plan { broker: Some(&broker), ..plan }).await?;
    broker.restart().await?;
    target.reconnect().await?;
    let loss = target.loss().await?;
    let lost = loss.records_of_one_partition_max;
    ensure!(
        setting.loss_records_max().is_none_or(|allowed| lost <= allowed.into()),
        "a partition lost {lost} acknowledged records, which breaks the setting's guarantee"
    );
    Ok((measurement, loss))
}

fn sum_up(setting: Setting, runs: &[(Measurement, Loss)]) -> Option<Outcome> {
    let spread = |figure: &dyn Fn(&Measurement) -> Option<f64>| {
        Spread::of(runs.iter().map(|(run, _)| figure(run)).collect::<Option<Vec<_>>>()?)
    };
    let percentiles = |latency: fn(&Measurement) -> Option<Latency>| {
        Some(Percentiles {
            p50_ms: spread(&|run| Some(latency(run)?.p50_ms))?,
            p99_ms: spread(&|run| Some(latency(run)?.p99_ms))?,
            p999_ms: spread(&|run| Some(latency(run)?.p999_ms))?,
        })
    };

    Some(Outcome {
        setting,
        window_ms: setting.loss_ms_max().into(),
        records_per_second: spread(&|run| Some(run.records_per_second))?,
        mib_per_second: spread(&|run| Some(run.mib_per_second))?,
        acknowledgement: percentiles(|run| Some(run.acknowledgement))?,
        produce_to_consume: percentiles(|run| run.produce_to_consume)?,
        syncs_per_second: spread(&|run| Some(run.broker?.syncs as f64 / run.seconds))?,
        io_wait_percent: spread(&|run| Some(100.0 * run.broker?.io_wait_share))?,
        cpu_percent: spread(&|run| Some(100.0 * run.broker?.cpu_seconds / run.seconds))?,
        unsynced_records_peak: spread(&|run| Some(run.broker?.peak_unsynced_records as f64))?,
        lost_records: Spread::of(runs.iter().map(|(_, loss)| loss.records as f64))?,
    })
}
