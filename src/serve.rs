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
        args: SettingsArgs,
        /// Only check the settings
        #[arg(long)]
        check: bool,
    },
    /// Check the kernel, io_uring, filesystem, limits and sync time, and say what to change
    ///
    /// Give it the broker's settings, and run it as the broker's user. It changes nothing, and exits
    /// with 1 if a broker would not start or could lose records.
    Doctor(SettingsArgs),
}

#[derive(clap::Args)]
pub(crate) struct SettingsArgs {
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
            // Only Flushline's own messages: libraries would log every retry and every vote.
            .with(Targets::new().with_target("flushline", Level::INFO))
            .init();

        match self {
            Self::Serve { args, check: false } => {
                // A broker whose standard output is closed serves all the same.
                let announce = |started: &_| drop(writeln!(io::stdout(), "{started}"));
                flushline_server::run(args.settings()?, announce)?;
            }
            Self::Serve { args, check: true } => {
                flushline_server::check(&args.settings()?)?;
                writeln!(io::stdout(), "the settings are valid")?;
            }
            Self::Doctor(args) => {
                let checkup = Checkup::of(&args.settings()?);
                write!(io::stdout(), "{checkup}")?;
                if checkup.has_problems() {
                    return Ok(ExitCode::FAILURE);
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl SettingsArgs {
    fn settings(&self) -> anyhow::Result<Settings> {
        let mut sources = Sources::default();
        if let Some(file) = &self.file {
            sources.file(file)?;
        }
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        sources.environment(std::env::vars_os().map(|(name, value)| (text(name), text(value))));
        for assignment in &self.overrides {
            sources.assignment(assignment)?;
        }
        let settings = Settings::new(&sources, Machine::detect())?;
        for warning in settings.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(settings)
    }
}
