//! A load generator for Kafka-protocol brokers, and the baselines to compare a broker with.
//!
//! Everything runs on one thread, so that the rest of the machine is the broker's. Whatever is
//! started or written here is ended and removed when its handle drops, on Ctrl-C too.
//!
//! Steps that many callers await return boxed futures, because the body of an `async fn` is
//! compiled again in each codegen unit that awaits it. The loops that send the load are not boxed.

mod broker;
mod command;
mod cpu_time;
mod http;
mod kafka;
mod load;
mod node;
mod options;
pub mod page;
mod process;
mod suite;
pub mod summary;
mod usage;

use anyhow::bail;
pub use broker::Broker;
pub use command::Command;
use futures::future::LocalBoxFuture;
use indicatif::{ProgressBar, ProgressStyle};
pub use kafka::{Consumers, Loss, Target};
pub use load::{Ending, Latency, Measurement, Peer, Plan};
pub use options::{Acks, BrokerOptions, REQUEST_BYTES_USUAL, Timing, Workload, seconds};
use tokio::signal::unix::{SignalKind, signal};
pub use usage::Usage;

/// Runs `work` on this thread, and drops it if a signal asks the program to end.
///
/// # Errors
/// Those of `work`, or the interruption.
pub fn run_until_interrupted<T>(
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut result = None;
    block_on_until_interrupted(Box::pin(async { result = Some(work.await) }))?;
    result.unwrap_or_else(|| bail!("interrupted"))
}

/// Not generic, so that the runtime's code is compiled once, and without a copy of `work`'s.
fn block_on_until_interrupted(work: LocalBoxFuture<'_, ()>) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::select! {
            biased;
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
            () = work => {}
        }
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}

/// Progress through `steps` runs, on standard error if that is a terminal.
pub fn progress_bar(steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed:>3} [{bar:24}] {prefix} {wide_msg}");
    ProgressBar::new(steps)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// Names the step that starts now: on the bar, or as a line where there is no terminal.
pub fn announce(progress: &ProgressBar, step: String) {
    if progress.is_hidden() {
        eprintln!("[{}/{}] {step}", progress.position() + 1, progress.length().unwrap_or(1));
    }
    progress.set_message("");
    progress.set_prefix(step);
}
