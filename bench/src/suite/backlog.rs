//! Reads a topic from its start as fast as the broker serves it.

use std::time::Instant;

use anyhow::{Context, ensure};
use flushline_client::DEFAULT_TIMEOUT;
use flushline_records::batch::{self, Header};

use super::low_priority;
use crate::Target;
use crate::kafka::Fetcher;
use crate::summary::MIB;

/// Reads each partition up to its offset in `ends`, and returns the MiB of batches a second.
pub(super) async fn drain(target: &Target, ends: Vec<i64>) -> anyhow::Result<f64> {
    let (client, topic) = (target.new_client(), target.topic().clone());
    let reading = async move || read(Fetcher::connect(&client, topic).await?, &ends).await;
    low_priority::run("backlog", reading).await.context("reading the backlog")
}

async fn read(mut fetcher: Fetcher, ends: &[i64]) -> anyhow::Result<f64> {
    for (partition, _) in (0..).zip(ends).filter(|&(_, &end)| end > 0) {
        fetcher.seek(partition, 0);
    }
    let started = Instant::now();
    let (mut bytes_read, mut last_batch) = (0, started);
    while !fetcher.is_finished() {
        ensure!(last_batch.elapsed() < DEFAULT_TIMEOUT, "the broker lacks acknowledged records");
        for (partition, batches) in fetcher.fetch().await? {
            for bytes in batch::split(&batches) {
                let next = Header::new(bytes)?.next_offset().get();
                (bytes_read, last_batch) = (bytes_read + bytes.len(), Instant::now());
                if next >= ends[partition as usize] {
                    fetcher.unassign(partition);
                    break;
                }
                fetcher.seek(partition, next);
            }
        }
    }
    Ok(bytes_read as f64 / MIB / started.elapsed().as_secs_f64())
}
