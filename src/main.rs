//! The `flushline` command: parses its arguments and hands them to the part that does the work.

mod client;
mod local;
mod offline;
mod serve;

use std::process::ExitCode;

use clap::Parser;

/// It keeps freed buffers for reuse and puts them in huge pages. O_DIRECT from such pages takes far
/// fewer segments for each request, and no page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable log broker that stock Kafka clients use unchanged.
#[derive(Parser)]
#[command(name = "flushline", version)]
enum Command {
    #[command(flatten)]
    Serve(serve::Command),
    #[command(flatten)]
    Client(client::Command),
    #[command(flatten)]
    Offline(offline::Command),
}

fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Serve(command)) => command.run(),
        Ok(Command::Client(command)) => command.run(),
        Ok(Command::Offline(command)) => command.run(),
        Err(usage) => usage.exit(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("flushline: {error:#}");
        ExitCode::FAILURE
    })
}
