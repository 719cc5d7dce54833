//! `flushline serve`: gathers the settings and runs a broker.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use flushline_server::{Machine, Settings, Sources};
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
        /// A server.properties file
        file: Option<PathBuf>,
        /// Set one setting, such as log.dirs=/var/lib/flushline
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
        /// Only check the settings
        #[arg(long)]
        check: bool,
    },
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let Self::Serve { file, overrides, check } = self;
        tracing_subscriber::fmt()
            .with_writer(io::stderr)
            .with_ansi(io::stderr().is_terminal())
            .with_target(false)
            .log_internal_errors(false)
            .finish()
            // Libraries report each retry and each vote. What matters of that, the broker says.
            .with(Targets::new().with_target("flushline", Level::INFO))
            .init();

        let mut sources = Sources::default();
        if let Some(file) = file {
            sources.file(&file)?;
        }
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        sources.environment(std::env::vars_os().map(|(name, value)| (text(name), text(value))));
        overrides.iter().try_for_each(|assignment| sources.assignment(assignment))?;
        let settings = Settings::new(&sources, Machine::detect())?;
        settings.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));

        if check {
            flushline_server::check(&settings)?;
            writeln!(io::stdout(), "the settings are valid")?;
        } else {
            // A broker whose standard output is closed serves all the same.
            flushline_server::run(settings, |started| drop(writeln!(io::stdout(), "{started}")))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
