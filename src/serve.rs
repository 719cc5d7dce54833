//! `flushline serve` and `doctor`: gather the settings, and run a broker or check its machine.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use flushline_server::{Checkup, Machine, Settings, Sources};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a broker
    ///
    /// With no arguments: one node on 127.0.0.1:9092, with its data in ./flushline-data. Settings
    /// have Kafka's names and come from FILE, then KAFKA_* variables, then --override; later wins.
    Serve {
        #[command(flatten)]
        given: Given,
        /// Only check the settings
        #[arg(long)]
        check: bool,
    },
    /// Check the kernel, io_uring, filesystem, limits and sync time, and say what to change
    ///
    /// Give it the broker's settings, and run it as the broker's user. It changes nothing, and exits
    /// with 1 if a broker would not start or could lose records.
    Doctor(Given),
}

#[derive(clap::Args)]
pub(crate) struct Given {
    /// A server.properties file
    file: Option<PathBuf>,
    /// Set one setting, such as log.dirs=/var/lib/flushline
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        tracing_subscriber::fmt()
            .with_writer(io::stderr)
            .with_ansi(io::stderr().is_terminal())
            .with_target(false)
            .log_internal_errors(false)
            .finish()
            // Libraries report each retry and each vote. What matters of that, the broker says.
            .with(Targets::new().with_target("flushline", Level::INFO))
            .init();

        match self {
            Self::Serve { given, check: false } => {
                // A broker whose standard output is closed serves all the same.
                let announce = |started: &_| drop(writeln!(io::stdout(), "{started}"));
                flushline_server::run(given.settings()?, announce)?;
            }
            Self::Serve { given, check: true } => {
                flushline_server::check(&given.settings()?)?;
                writeln!(io::stdout(), "the settings are valid")?;
            }
            Self::Doctor(given) => {
                let checkup = Checkup::of(&given.settings()?);
                write!(io::stdout(), "{checkup}")?;
                if checkup.has_problems() {
                    return Ok(ExitCode::FAILURE);
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Given {
    fn settings(&self) -> anyhow::Result<Settings> {
        let mut sources = Sources::default();
        if let Some(file) = &self.file {
            sources.file(file)?;
        }
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        sources.environment(std::env::vars_os().map(|(name, value)| (text(name), text(value))));
        self.overrides.iter().try_for_each(|assignment| sources.assignment(assignment))?;
        let settings = Settings::new(&sources, Machine::detect())?;
        settings.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(settings)
    }
}
