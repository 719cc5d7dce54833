//! The `flushline` command: parses its arguments and hands them to the part that does the work.
//!
//! It is a library so that cargo compiles it beside the server. A binary waits for every library.

mod commands;
mod local;
mod offline;
mod serve;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// A durable log broker that stock Kafka clients use unchanged.
#[derive(Parser)]
#[command(name = "flushline", version)]
enum Command {
    #[command(flatten)]
    Serve(serve::Command),
    #[command(flatten)]
    Client(commands::Command),
    #[command(flatten)]
    Offline(offline::Command),
    /// Print a script that makes a shell complete these commands and their options
    Completions { shell: Shell },
}

pub fn run() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Serve(command)) => command.run(),
        Ok(Command::Client(command)) => command.run(),
        Ok(Command::Offline(command)) => command.run(),
        Ok(Command::Completions { shell }) => print_completions(shell),
        Err(usage) => usage.exit(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("flushline: {error:#}");
        ExitCode::FAILURE
    })
}

fn print_completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "flushline", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
