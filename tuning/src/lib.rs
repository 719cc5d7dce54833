//! `flushline tune`: finds what limits a workload, and recommends the safest change that helps.
//!
//! The workload is one that the user describes, or one that is watched on a running broker. That
//! broker is only read. Every measured run has a broker and a directory of its own, so no existing
//! data is touched.

mod advice;
mod change;
mod conditions;
mod decision;
mod document;
#[cfg(test)]
mod examples;
mod goals;
mod live;
mod page;
mod plot;
mod setting;
mod sweep;
mod synthetic;
mod table;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use clap::builder::ArgPredicate::IsPresent;
use document::{Document, printable};
use flushline_bench::page::{check_writable, save};
use flushline_bench::{BrokerOptions, Timing, Workload};
use goals::Goals;

/// Find what limits your producers, and the safest change of their settings or of the flush
/// setting that helps
///
/// With --bootstrap-server it watches a running broker, and changes nothing there. Without, it
/// measures the workload that you describe. Exits with 1 if no change clearly meets your goals.
#[derive(clap::Args)]
#[command(
    mut_arg("duration", |arg| arg.default_value("4").default_value_if("bootstrap_server", IsPresent, "1")),
    mut_arg("warm_up", |arg| arg.default_value("0.5")),
)]
pub struct Command {
    /// Times to measure each change; their spread is the noise
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=100))]
    repeats: u32,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Also write a self-contained HTML page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    live: live::Options,
    #[command(flatten)]
    goals: Goals,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    broker: BrokerOptions,
}

/// What either kind of run found.
struct Report {
    json: String,
    document: Document,
    has_recommendation: bool,
}

impl Command {
    /// # Errors
    /// The options are wrong, the watched broker cannot be read, a run fails, or a broker loses more
    /// than its setting allows.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.check()?;
        let report = flushline_bench::run_until_interrupted(async {
            match &self.live.bootstrap_server {
                // An error may quote what the watched broker sent.
                Some(bootstrap) => live::run(&self, bootstrap)
                    .await
                    .map_err(|error| anyhow!(printable(&format!("{error:#}")))),
                None => synthetic::run(&self).await,
            }
        })?;

        let text = if self.json { report.json + "\n" } else { report.document.text() };
        let printed = std::io::stdout().write_all(text.as_bytes());
        if let Some(path) = &self.report {
            save("--report", path, &page::html(&report.document))?;
        }
        printed?;
        Ok(if report.has_recommendation { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn check(&self) -> anyhow::Result<()> {
        let is_swept = |setting: &String| setting.trim().starts_with("log.flush.interval.");
        ensure!(
            !self.broker.overrides.iter().any(is_swept),
            "tune sets log.flush.interval.* itself; give --max-loss-ms or --max-loss-records instead"
        );
        self.report.as_deref().map_or(Ok(()), |path| check_writable("--report", path))
    }
}
