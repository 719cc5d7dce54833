//! Runs a group's trials in turn, again and again, so that a drift of the machine falls on both
//! sides of each ratio. A run is retried only for CPU steal or JIT activity, never for its result.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::figures::{Figures, Missing, Quantity};
use super::groups::Group;
use super::report::Verdict;
use super::runner::TrialRunner;
use super::trials::{Run, Trial};
use crate::cpu_time::{CpuTicks, WatchedProcesses};
use crate::process::NotInstalled;

pub(super) const STEAL_PERCENT_MAX: f64 = 10.0;
const STEAL_RETRIES_MAX: u32 = 2;
/// In percent of one CPU. A JVM that compiles more than this is still warming up.
const JIT_PERCENT_MAX: f64 = 5.0;

/// The repeats of each run of one group, or why there are none.
pub(super) type Results = BTreeMap<Run, Result<Vec<Figures>, Verdict>>;

pub(super) struct Schedule<'a> {
    runner: TrialRunner<'a>,
    repeats: u32,
    /// For the whole suite, so that constant CPU steal does not triple its time.
    steal_retries_left: u64,
    /// The time of the runs that were only a warm-up for Kafka's JIT.
    warming: BTreeMap<Trial, Duration>,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(runner: TrialRunner<'a>, repeats: u32, runs: u64) -> Self {
        let steal_retries_left = u64::from(STEAL_RETRIES_MAX).max(runs / 10);
        Self { runner, repeats, steal_retries_left, warming: BTreeMap::new() }
    }

    pub(super) async fn measure(&mut self, group: Group) -> anyhow::Result<Results> {
        self.runner.enter(group).await?;
        let (progress, mut results) = (self.runner.suite.progress, Results::new());
        for repeat in 1..=self.repeats {
            for run in group.runs() {
                let outcome = results.entry(run).or_insert(Ok(Vec::new()));
                if let Ok(repeats) = outcome {
                    crate::announce(progress, format!("{}: {run}, repeat {repeat}", group.name()));
                    match self.run_without_steal(run).await {
                        Ok(figures) => {
                            self.runner.keep(run, figures.clone());
                            repeats.push(figures);
                        }
                        Err(error) if error.is::<NotInstalled>() || error.is::<Missing>() => {
                            *outcome = Err(Verdict::NotRun(error.to_string()));
                        }
                        Err(error) => {
                            progress.suspend(|| eprintln!("{run} failed: {error:#}"));
                            *outcome = Err(Verdict::Failed(format!("{error:#}")));
                        }
                    }
                }
                progress.inc(1);
            }
        }
        Ok(results)
    }

    async fn run_without_steal(&mut self, run: Run) -> anyhow::Result<Figures> {
        let mut attempts = Attempts::default();
        loop {
            if let Some(figures) =
                attempts.add(self.run_warm(run).await?, &mut self.steal_retries_left)
            {
                return Ok(figures);
            }
        }
    }

    /// A run in which the JIT was busy counts as warm-up, for half of `--jit-warm-up` in each
    /// trial.
    async fn run_warm(&mut self, run: Run) -> anyhow::Result<Figures> {
        loop {
            self.runner.prepare(run).await?;
            let (before, started) = (CpuTicks::take(&WatchedProcesses::default())?, Instant::now());
            let mut figures = self.runner.run(run).await?;
            let whole_run = CpuTicks::take(&WatchedProcesses::default())?.since(&before);
            figures.entry(Quantity::StealPercent).or_insert(100.0 * whole_run.steal_share);

            let is_cold = figures.get(&Quantity::JitPercent) > Some(&JIT_PERCENT_MAX);
            let spent = self.warming.entry(run.trial).or_default();
            if !is_cold || *spent >= self.runner.suite.jit_warm_up / 2 {
                return Ok(figures);
            }
            *spent += started.elapsed();
        }
    }
}

/// The tries at one repeat of one run.
#[derive(Default)]
struct Attempts(Vec<Figures>);

impl Attempts {
    /// The try with the least steal, or `None` if there should be another.
    fn add(&mut self, figures: Figures, retries_left: &mut u64) -> Option<Figures> {
        let steal = |figures: &Figures| figures[&Quantity::StealPercent];
        let (is_disturbed, retries) = (steal(&figures) > STEAL_PERCENT_MAX, self.0.len() as u32);
        self.0.push(figures);
        if is_disturbed && retries < STEAL_RETRIES_MAX && *retries_left > 0 {
            *retries_left -= 1;
            return None;
        }
        let mut calmest = self.0.drain(..).min_by(|a, b| steal(a).total_cmp(&steal(b)))?;
        calmest.insert(Quantity::RepeatedForSteal, retries.into());
        Some(calmest)
    }
}

#[test]
fn disturbed_run_is_repeated_within_bounds_and_chosen_by_steal_alone() {
    let outcome = |tries: &[(f64, f64)], mut retries_left| {
        let mut attempts = Attempts::default();
        let kept = tries.iter().find_map(|&(steal, speed)| {
            let figures = [(Quantity::StealPercent, steal), (Quantity::MibPerSecond, speed)];
            attempts.add(figures.into(), &mut retries_left)
        });
        kept.map(|kept| (kept[&Quantity::MibPerSecond], kept[&Quantity::RepeatedForSteal]))
    };
    assert_eq!(outcome(&[(10.0, 1.0), (0.0, 2.0)], 9), Some((1.0, 0.0)));
    assert_eq!(outcome(&[(11.0, 2.0), (3.0, 1.0)], 9), Some((1.0, 1.0)));
    assert_eq!(outcome(&[(30.0, 3.0), (20.0, 1.0), (40.0, 2.0), (0.0, 4.0)], 9), Some((1.0, 2.0)));
    assert_eq!(outcome(&[(30.0, 3.0), (0.0, 1.0)], 0), Some((3.0, 0.0)));
}
