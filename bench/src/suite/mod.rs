//! `flushline bench suite`: Flushline beside Apache Kafka and the disk's limits, from one run.

mod apache_kafka;
mod backlog;
mod compaction;
mod compare;
mod conditions;
mod cpu_clock;
mod failover;
mod fairness;
mod figures;
mod fio;
mod flushline_only;
mod groups;
mod idle_costs;
mod java;
mod kafka_files;
mod kafka_plot;
mod low_priority;
mod markdown;
mod page;
mod page_cache;
mod peers;
mod perf_tools;
mod plot;
mod probe;
mod report;
mod rows;
mod runner;
mod scenarios;
mod schedule;
mod shared_cpu;
mod socket;
mod storage;
mod subject;
mod table;
mod trials;
mod workloads;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use clap::{ValueEnum, value_parser};
use flushline_launcher::cpus;
use groups::Group;
use java::Jars;
use report::{Line, Verdict};
use runner::{SuiteOptions, TrialRunner};
use schedule::{Results, Schedule};

use crate::page::{check_writable, save};
use crate::process::ScratchDir;
use crate::{BrokerOptions, Timing};

const MEASURING_ONLY: [&str; 12] = [
    "only",
    "repeats",
    "kafka",
    "jit_warm_up",
    "rate",
    "baseline",
    "duration",
    "warm_up",
    "max_mib",
    "dir",
    "cores",
    "overrides",
];

/// Measure common workloads beside Apache Kafka, the disk's own limits, and other brokers
#[derive(clap::Args)]
#[command(mut_arg("duration", |duration| duration.default_value("5")))]
pub(crate) struct Command {
    /// Run only these groups, with commas between
    #[arg(long, value_delimiter = ',', value_name = "GROUPS")]
    only: Vec<Group>,
    /// Times to run each measurement
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = value_parser!(u32).range(1..=100))]
    repeats: u32,
    /// Apache Kafka's jars, such as the libs directory of its distribution. Needs Java 17
    #[arg(long, value_name = "DIR")]
    kafka: Option<PathBuf>,
    /// Seconds of load for a new Kafka's JIT. Each workload gets half as many more while it needs them
    #[arg(long, default_value = "20", value_name = "SECONDS", value_parser = crate::options::seconds)]
    jit_warm_up: Duration,
    /// Records a second in the groups tail, retention and backlog; an eighth of it in consumer-groups
    #[arg(long, default_value_t = 40_000, value_name = "RECORDS", value_parser = value_parser!(u32).range(1000..=100_000_000))]
    rate: u32,
    /// Another build of flushline, for the group `previous` to compare this one with
    #[arg(long, value_name = "BINARY")]
    baseline: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Print the result as Markdown tables
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Also write the result as JSON, anew after each group
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write a self-contained HTML page with plots, anew after each group
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Show what has changed beyond the noise since this earlier result
    #[arg(long, value_name = "OLD.json")]
    compare: Option<PathBuf>,
    /// Measure nothing, and take the result from this file
    #[arg(long, value_name = "RESULT.json", conflicts_with_all = MEASURING_ONLY)]
    show: Option<PathBuf>,
    /// With --show, also write the comparison with Kafka as one self-contained SVG plot
    #[arg(long, value_name = "FILE", requires = "show", conflicts_with_all = MEASURING_ONLY)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    broker: BrokerOptions,
}

impl Command {
    /// Fails if a measurement does. Being behind a peer is a result.
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        self.check()?;
        let old =
            self.compare.as_deref().map(|path| report::read("--compare", path)).transpose()?;
        let mut lines = match &self.show {
            Some(path) => report::read("--show", path)?,
            None => crate::run_until_interrupted(self.measure(old.as_deref()))?,
        };
        let saved = self.save(&mut lines, old.as_deref());
        let comparison = old.map(|old| compare::summary(&lines, &old));
        let text = if self.json {
            report::json(&lines)?
        } else if self.markdown {
            markdown::text(&lines, comparison.as_ref())
        } else {
            table::text(&lines, comparison.as_ref())
        };
        std::io::stdout().write_all(text.as_bytes())?;
        saved?;
        let has_failed =
            lines.iter().flat_map(Line::verdicts).any(|it| matches!(it, Verdict::Failed(_)));
        Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    /// Refuses at once what would otherwise fail after minutes of measuring.
    fn check(&self) -> anyhow::Result<()> {
        if let Some(path) = &self.baseline {
            ensure!(
                path.is_file(),
                "--baseline {} is no file; name a flushline binary",
                path.display()
            );
        }
        let mut taken: Vec<_> = [&self.compare, &self.show].into_iter().flatten().collect();
        let written =
            [("--output", &self.output), ("--report", &self.report), ("--plot", &self.plot)];
        for (flag, path) in written {
            let Some(path) = path else { continue };
            check_writable(flag, path)?;
            let resolved =
                |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
            ensure!(
                taken.iter().all(|other| resolved(other) != resolved(path)),
                "{flag} {} would replace a file that another option names; name a new one",
                path.display()
            );
            taken.push(path);
        }
        Ok(())
    }

    async fn measure(&self, old: Option<&[Line]>) -> anyhow::Result<Vec<Line>> {
        let jars = self.kafka.as_deref().map(Jars::find).transpose()?;
        let usable_mib = ScratchDir::new(&self.broker.dir)?.usable_bytes()? >> 20;
        let max_mib = usable_mib.min(self.timing.max_mib.into()) as u32;
        let is_chosen = |group: &&Group| self.only.is_empty() || self.only.contains(group);
        let groups = Group::value_variants().iter().filter(is_chosen);
        let mut results = BTreeMap::new();
        results.extend(groups.map(|&group| (group, Results::new())));
        let runs = results.keys().map(|group| group.runs().len() as u64).sum::<u64>()
            * u64::from(self.repeats);

        let (broker, progress) =
            (BrokerOptions { is_confined: true, ..self.broker.clone() }, crate::progress_bar(runs));
        // The load comes from the CPUs that a single broker leaves, or else from the last.
        cpus::confine(broker.cpus(0, 1).end.min(cpus::count() - 1)..cpus::count())?;
        let suite = SuiteOptions {
            broker: &broker,
            baseline: self.baseline.as_deref(),
            jars: jars.as_ref(),
            jit_warm_up: self.jit_warm_up,
            rate: self.rate,
            timing: Timing { max_mib, ..self.timing },
            progress: &progress,
        };
        let conditions = conditions::describe(suite, self.repeats);
        let mut schedule = Schedule::new(TrialRunner::new(suite), self.repeats, runs);
        let mut lines = Vec::new();
        for group in results.keys().copied().collect::<Vec<_>>() {
            results.insert(group, schedule.measure(group).await?);
            let rows = results
                .iter()
                .flat_map(|(group, results)| group.rows().map(move |row| (row, results)));
            lines = rows.map(|(row, results)| Line::new(row, results, &conditions)).collect();
            // A file that cannot be written is reported at the end, after the result is printed.
            let _ = self.save(&mut lines, old);
        }
        Ok(lines)
    }

    fn save(&self, lines: &mut [Line], old: Option<&[Line]>) -> anyhow::Result<()> {
        compare::mark(lines, old.unwrap_or_default());
        if let Some(path) = &self.output {
            save("--output", path, &report::json(lines)?)?;
        }
        if let Some(path) = &self.report {
            let comparison = old.map(|old| compare::summary(lines, old));
            save("--report", path, &page::html(lines, comparison.as_ref()))?;
        }
        if let Some(path) = &self.plot {
            save("--plot", path, &kafka_plot::svg(lines)?)?;
        }
        Ok(())
    }
}
