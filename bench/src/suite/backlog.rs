//! Reads a topic from its start as fast as the broker serves it.

use std::time::Instant;

use anyhow::{Context, ensure};
use flushline_client::{DEFAULT_TIMEOUT, Reader};
use flushline_records::batch::{self, Header};
use tokio::sync::oneshot;

use crate::Target;
use crate::summary::MIB;

const LOWEST_PRIORITY: i32 = 19;

/// Reads each partition up to its offset in `ends`, and returns the MiB of batches a second.
///
/// The reader has a thread of its own at the lowest priority. On the load's thread, the time that
/// it spends on a large answer would be counted as the broker's latency.
pub(super) async fn drain(target: &Target, ends: Vec<i64>) -> anyhow::Result<f64> {
    let (client, topic) = (target.new_client(), target.topic().clone());
    let (mut sender, receiver) = oneshot::channel();
    std::thread::Builder::new().name("backlog".into()).spawn(move || {
        let work = || {
            rustix::process::setpriority_process(Some(rustix::thread::gettid()), LOWEST_PRIORITY)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                tokio::select! {
                    speed = read(Reader::new(client, topic), &ends) => speed,
                    () = sender.closed() => anyhow::bail!("the run has ended"),
                }
            })
        };
        let speed = work();
        let _ = sender.send(speed);
    })?;
    receiver.await?.context("reading the backlog")
}

async fn read(mut reader: Reader, ends: &[i64]) -> anyhow::Result<f64> {
    for (partition, _) in (0..).zip(ends).filter(|&(_, &end)| end > 0) {
        reader.seek(partition, 0);
    }
    let started = Instant::now();
    let (mut bytes_read, mut last_batch) = (0, started);
    while !reader.is_finished() {
        ensure!(last_batch.elapsed() < DEFAULT_TIMEOUT, "the broker lacks acknowledged records");
        for fetched in reader.fetch().await? {
            for bytes in batch::split(&fetched.batches) {
                let next = Header::new(bytes)?.next_offset().get();
                (bytes_read, last_batch) = (bytes_read + bytes.len(), Instant::now());
                if next >= ends[fetched.partition as usize] {
                    reader.unassign(fetched.partition);
                    break;
                }
                reader.seek(fetched.partition, next);
            }
        }
    }
    Ok(bytes_read as f64 / MIB / started.elapsed().as_secs_f64())
}
