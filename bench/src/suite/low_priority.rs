//! Runs a second load on a thread of its own, at the lowest priority. On the thread of the load
//! that is timed, its work would be counted as the broker's latency.

use tokio::sync::oneshot;

const LOWEST_PRIORITY: i32 = 19;

/// The thread ends when `work` does, or when the caller stops waiting.
pub(super) async fn run<T: Send + 'static>(
    name: &str,
    work: impl AsyncFnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (mut sender, receiver) = oneshot::channel();
    std::thread::Builder::new().name(name.into()).spawn(move || {
        let run = || {
            rustix::process::setpriority_process(Some(rustix::thread::gettid()), LOWEST_PRIORITY)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                tokio::select! {
                    outcome = work() => outcome,
                    () = sender.closed() => anyhow::bail!("the run has ended"),
                }
            })
        };
        let outcome = run();
        let _ = sender.send(outcome);
    })?;
    receiver.await?
}
