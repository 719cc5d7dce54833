//! Fetches `/metrics` from the watched nodes, within a limit on time and on size.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::metrics::{Interval, Metrics};
use super::traffic::{RECORDS, REQUEST_SECONDS};

const SCRAPE_TIME_MAX: Duration = Duration::from_secs(10);
const PAGE_BYTES_MAX: u64 = 64 << 20;

/// A topic whose producers go on while its shape is replayed.
pub(crate) struct WatchedTopic<'a> {
    pub(super) listeners: &'a [String],
    pub(super) name: &'a str,
}

impl WatchedTopic<'_> {
    /// The records that all nodes have appended to it since they started.
    pub(crate) async fn records(&self) -> anyhow::Result<f64> {
        let nodes = try_join_all(self.listeners.iter().map(|address| scrape(address))).await?;
        Ok(nodes.iter().map(|metrics| metrics.value(RECORDS, self.name)).sum())
    }
}

/// Reads each node twice, `time` apart.
pub(super) async fn watch(listeners: &[String], time: Duration) -> anyhow::Result<Vec<Interval>> {
    try_join_all(listeners.iter().map(|address| watch_node(address, time))).await
}

async fn watch_node(address: &str, time: Duration) -> anyhow::Result<Interval> {
    let (before, start) = (scrape(address).await?, Instant::now());
    tokio::time::sleep(time).await;
    let after = scrape(address).await?;
    let interval = Interval { before, after, seconds: start.elapsed().as_secs_f64() };
    ensure!(!interval.has_restart(), "the node at {address} restarted meanwhile; watch it again");
    Ok(interval)
}

async fn scrape(address: &str) -> anyhow::Result<Metrics> {
    let page = tokio::time::timeout(SCRAPE_TIME_MAX, fetch(address)).await;
    let page = page.context("no answer in time").flatten().with_context(|| {
        format!(
            "cannot read the metrics at {address}. By default metrics.listener serves only the \
             broker's own machine; run tune there, or name a reachable address with --metrics \
             HOST:PORT"
        )
    })?;
    let metrics = Metrics::parse(&page);
    ensure!(
        metrics.exports(REQUEST_SECONDS),
        "{address} does not export {REQUEST_SECONDS}. The node is starting, is of an earlier \
         release, or hides its topics from other machines until metrics.listener is set"
    );
    Ok(metrics)
}

async fn fetch(address: &str) -> anyhow::Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
    let mut answer = String::new();
    let len = stream.take(PAGE_BYTES_MAX).read_to_string(&mut answer).await?;
    ensure!((len as u64) < PAGE_BYTES_MAX, "the answer exceeds {} MiB", PAGE_BYTES_MAX >> 20);
    let status = answer.lines().next().unwrap_or_default();
    let is_ok = status.starts_with("HTTP/") && status.split(' ').nth(1) == Some("200");
    ensure!(is_ok, "the answer is {:?}", status.chars().take(80).collect::<String>());
    Ok(answer)
}
