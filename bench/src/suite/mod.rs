//! `flushline bench suite`: every speed target beside its baseline, from one run on one disk.
//!
//! Repeats are interleaved, so that a drift of the machine falls on both sides of each ratio.
//! What could not be measured is reported as such, and never counts as met.

mod compaction;
mod failover;
mod file_syncs;
mod fio;
mod peers;
mod rows;
mod socket;
mod trials;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::value_parser;
use serde::Serialize;

use crate::process::{NotInstalled, Scratch};
use crate::summary::{Spread, columns, figure};
use crate::{OwnBroker, Timing};
use rows::{Group, ROWS, Row};
use trials::{Bench, Figures, Quantity, Trial};

/// Measure each speed target beside its baseline: fio, a sync for each partition, and other brokers
#[derive(clap::Args)]
#[command(mut_arg("duration", |duration| duration.default_value("5")))]
pub(crate) struct Command {
    /// Run only these groups, with commas between
    #[arg(long, value_delimiter = ',', value_name = "GROUPS")]
    only: Vec<Group>,
    /// Times to run each measurement
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = value_parser!(u32).range(1..=100))]
    repeats: u32,
    /// Another build of flushline, for the group `previous` to compare this one with
    #[arg(long, value_name = "BINARY")]
    baseline: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    broker: OwnBroker,
}

/// How a row stands against its target.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "verdict", content = "reason", rename_all = "snake_case")]
enum Verdict {
    Met,
    Missed,
    /// The row has no target.
    Measured,
    NotRun(String),
    Failed(String),
}

/// The repeats of each trial, or the verdict on rows that need a trial that gave none.
#[derive(Default)]
struct Results(BTreeMap<Trial, Result<Vec<Figures>, Verdict>>);

#[derive(Serialize)]
struct Line {
    group: Group,
    work: &'static str,
    unit: &'static str,
    flushline: Option<Spread>,
    baseline_name: Option<&'static str>,
    baseline: Option<Spread>,
    /// Of the medians.
    ratio: Option<f64>,
    target: Option<String>,
    #[serde(flatten)]
    verdict: Verdict,
}

impl Command {
    /// Fails if a measurement does. A missed target is a result.
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(path) = &self.baseline {
            anyhow::ensure!(
                path.is_file(),
                "--baseline {} is no file; name a flushline binary",
                path.display()
            );
        }
        let is_chosen = |row: &&Row| self.only.is_empty() || self.only.contains(&row.group);
        let rows: Vec<_> = ROWS.iter().filter(is_chosen).collect();
        let trials = rows.iter().flat_map(|row| row.trials()).collect();
        let results = crate::run_until_interrupted(self.measure(&trials))?;
        let lines: Vec<_> = rows.iter().map(|row| results.judge(row)).collect();
        let text =
            if self.json { serde_json::to_string_pretty(&lines)? + "\n" } else { table(&lines) };
        std::io::stdout().write_all(text.as_bytes())?;
        let has_failed = lines.iter().any(|line| matches!(line.verdict, Verdict::Failed(_)));
        Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    async fn measure(&self, trials: &BTreeSet<Trial>) -> anyhow::Result<Results> {
        let room_mib = Scratch::new(&self.broker.dir)?.room_bytes()? >> 20;
        let max_mib = room_mib.min(self.timing.max_mib.into()) as u32;
        let progress = crate::progress_bar(u64::from(self.repeats) * trials.len() as u64);
        let mut bench = Bench::new(
            &self.broker,
            self.baseline.as_deref(),
            Timing { max_mib, ..self.timing },
            &progress,
        );
        let mut results = Results::default();
        for repeat in 1..=self.repeats {
            for &trial in trials {
                let outcome = results.0.entry(trial).or_insert(Ok(Vec::new()));
                if let Ok(repeats) = outcome {
                    crate::announce(&progress, format!("{trial:?}, repeat {repeat}"));
                    match bench.run(trial).await {
                        Ok(figures) => repeats.push(figures),
                        Err(error)
                            if error.is::<NotInstalled>()
                                || error.is::<trials::NoRoom>()
                                || error.is::<trials::NoBaseline>() =>
                        {
                            *outcome = Err(Verdict::NotRun(error.to_string()));
                        }
                        Err(error) => *outcome = Err(Verdict::Failed(format!("{error:#}"))),
                    }
                }
                progress.inc(1);
            }
        }
        Ok(results)
    }
}

impl Results {
    /// The sum of one quantity over `trials`, for each repeat.
    fn spread(&self, trials: &[Trial], quantity: Quantity) -> Result<Spread, Verdict> {
        let unmeasured = || Verdict::Failed(format!("{trials:?} gave no {quantity:?}"));
        let mut sums = Vec::new();
        for trial in trials {
            let repeats =
                self.0.get(trial).ok_or_else(unmeasured)?.as_ref().map_err(Clone::clone)?;
            sums.resize(repeats.len(), 0.0);
            for (sum, figures) in sums.iter_mut().zip(repeats) {
                *sum += figures.get(&quantity).ok_or_else(unmeasured)?;
            }
        }
        Spread::of(sums).ok_or_else(unmeasured)
    }

    fn judge(&self, row: &Row) -> Line {
        let ours = self.spread(&[row.trial], row.quantity);
        let baseline =
            row.baseline.map(|(_, trials)| self.spread(trials, row.quantity)).transpose();
        let judged = ours.clone().and_then(|ours| {
            Ok(ours.median / baseline.clone()?.map_or(1.0, |baseline| baseline.median))
        });
        Line {
            group: row.group,
            work: row.work,
            unit: row.quantity.unit(),
            flushline: ours.ok(),
            baseline_name: row.baseline.map(|(name, _)| name),
            baseline: baseline.ok().flatten(),
            ratio: row.baseline.and(judged.clone().ok()),
            target: row.target.describe(if row.baseline.is_some() { "x" } else { "" }),
            verdict: match judged.map(|value| row.target.admits(value)) {
                Ok(Some(true)) => Verdict::Met,
                Ok(Some(false)) => Verdict::Missed,
                Ok(None) => Verdict::Measured,
                Err(verdict) => verdict,
            },
        }
    }
}

fn table(lines: &[Line]) -> String {
    let headings = ["work", "unit", "flushline", "baseline", "", "ratio", "target", ""];
    let shown =
        |spread: Option<Spread>| spread.map(|spread| spread.to_string()).unwrap_or_default();
    let mut rows = vec![headings.map(String::from).to_vec()];
    rows.extend(lines.iter().map(|line| {
        vec![
            line.work.into(),
            line.unit.into(),
            shown(line.flushline),
            line.baseline_name.unwrap_or_default().into(),
            shown(line.baseline),
            line.ratio.map(|ratio| figure(ratio) + "x").unwrap_or_default(),
            line.target.clone().unwrap_or_default(),
            match &line.verdict {
                Verdict::Met => "met".into(),
                Verdict::Missed => "MISSED".into(),
                Verdict::Measured => String::new(),
                Verdict::NotRun(reason) => format!("not run: {reason}"),
                Verdict::Failed(reason) => format!("FAILED: {reason}"),
            },
        ]
    }));
    // A long reason goes last, so it widens no other column.
    columns(&rows) + "\nFigures are medians; ± is the repeat furthest from its median.\n"
}

#[test]
fn row_is_judged_by_medians_and_never_without_its_baseline() {
    let repeats =
        |rates: [f64; 3]| Ok(rates.map(|rate| [(Quantity::MibPerSecond, rate)].into()).into());
    let mut results = Results::default();
    results.0.insert(Trial::Bulk, repeats([10.0, 80.0, 500.0]));
    results.0.insert(Trial::FioWrite, repeats([100.0; 3]));
    let line = results.judge(&ROWS[0]);
    assert!(matches!((line.ratio, line.verdict), (Some(0.8), Verdict::Missed)));

    results.0.insert(Trial::FioWrite, repeats([80.0; 3]));
    assert!(matches!(results.judge(&ROWS[0]).verdict, Verdict::Met));

    results.0.insert(Trial::FioWrite, Err(Verdict::NotRun("no fio".into())));
    assert!(matches!(results.judge(&ROWS[0]).verdict, Verdict::NotRun(_)));
}
