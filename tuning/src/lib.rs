//! `flushline tune`: measures flush settings on the user's disk and workload, and recommends the
//! safest one that meets their goals.
//!
//! Every run has a broker and a directory of its own, so no existing data is touched.

mod advice;
mod page;
mod plot;
mod setting;
mod sweep;
mod table;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use advice::{Advice, Goals};
use anyhow::ensure;
use flushline_bench::page::{check_writable, save};
use flushline_bench::{Acks, BrokerOptions, Timing, Workload};
use serde::Serialize;
use setting::Setting;
use sweep::Outcome;

/// Measure flush settings on your disk and workload, and recommend the safest that meets your goals
///
/// Exits with 1 if no setting can be recommended.
#[derive(clap::Args)]
#[command(
    mut_arg("duration", |duration| duration.default_value("4")),
    mut_arg("warm_up", |warm_up| warm_up.default_value("0.5")),
)]
pub struct Command {
    /// Times to measure each setting; their spread is the noise
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=100))]
    repeats: u32,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Also write a self-contained HTML page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    goals: Goals,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    broker: BrokerOptions,
}

/// All that a sweep found.
#[derive(Serialize)]
struct Findings<'a> {
    dir: String,
    workload: &'a Workload,
    /// Each run ends by killing them all at once.
    nodes_killed: u16,
    repeats: u32,
    goals: Goals,
    /// From the safest to the least safe.
    settings: Vec<Outcome>,
    advice: Advice,
}

impl Command {
    /// # Errors
    /// The options are wrong, a run fails, or a broker loses more than its setting allows.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.check()?;
        let dir = self.broker.dir.canonicalize().unwrap_or_else(|_| self.broker.dir.clone());
        let settings = Setting::candidates(&self.goals);
        let sweep = sweep::run(&settings, &self.workload, self.timing, &self.broker, self.repeats);
        let settings = flushline_bench::run_until_interrupted(sweep)?;
        let findings = Findings {
            dir: dir.display().to_string(),
            workload: &self.workload,
            nodes_killed: self.workload.nodes(),
            repeats: self.repeats,
            goals: self.goals,
            advice: Advice::new(&settings, &self.goals),
            settings,
        };

        let text = if self.json {
            serde_json::to_string_pretty(&findings)? + "\n"
        } else {
            table::text(&findings)
        };
        let printed = std::io::stdout().write_all(text.as_bytes());
        if let Some(path) = &self.report {
            save("--report", path, &page::html(&findings))?;
        }
        printed?;
        Ok(if findings.advice.recommended.is_some() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    /// Refuses at once what would otherwise fail, or mislead, after minutes of measuring.
    fn check(&self) -> anyhow::Result<()> {
        self.workload.check()?;
        ensure!(
            self.workload.acks != Acks::None,
            "flush settings bound the loss of acknowledged records; use --acks 1 or all"
        );
        ensure!(
            self.workload.nodes() == 1 || self.workload.acks == Acks::All,
            "with replicas, --acks 1 can lose records under any flush setting; use --acks all"
        );
        let is_swept = |setting: &String| setting.trim().starts_with("log.flush.interval.");
        ensure!(
            !self.broker.overrides.iter().any(is_swept),
            "tune sets log.flush.interval.* itself; give --max-loss-ms or --max-loss-records instead"
        );
        self.report.as_deref().map_or(Ok(()), |path| check_writable("--report", path))
    }
}
