//! One node of a broker that was started for a run. It keeps its ports and directory across
//! restarts.

use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use flushline_client::{Client, Dialer};
use flushline_launcher::{ReservedPort, Voter, voter_list};
use futures::future::LocalBoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::cpu_time::WatchedProcesses;
use crate::process::{Process, Readiness, ScratchDir};

const SCRAPE_TIME_MAX: Duration = Duration::from_secs(30);
const SCRAPE_PERIOD: Duration = Duration::from_millis(100);
const METRIC_TIME_MAX: Duration = Duration::from_secs(120);
const POLL_PERIOD: Duration = Duration::from_millis(10);
const DISCOVERY_TIME_MAX: Duration = Duration::from_secs(60);

/// A node's ports, which stay reserved between its starts.
pub(crate) struct Ports {
    pub(crate) client: ReservedPort,
    controller: ReservedPort,
}

impl Ports {
    /// The ports of `count` nodes, and their `controller.quorum.voters`. Node ids start at 1.
    pub(crate) fn reserve(count: u16) -> std::io::Result<(Vec<Self>, String)> {
        let mut nodes = Vec::new();
        for _ in 0..count {
            let (client, controller) = (ReservedPort::on_loopback()?, ReservedPort::on_loopback()?);
            nodes.push(Self { client, controller });
        }
        let voters = voter_list((1..).zip(nodes.iter().map(|ports| ports.controller.address())));
        Ok((nodes, voters))
    }

    /// The quorum membership of the node at `index` in the result of [`Self::reserve`].
    pub(crate) fn voter<'a>(&self, index: usize, voters: &'a str) -> Voter<'a> {
        Voter { id: index as i32 + 1, controller_address: self.controller.address(), voters }
    }
}

/// Each node's Kafka listener, as `host:port` with commas between.
pub(crate) fn addresses(nodes: &[Node]) -> String {
    nodes.iter().map(Node::address).collect::<Vec<_>>().join(",")
}

/// Waits until each node lists all of them as brokers.
pub(crate) fn await_discovery<'a>(
    nodes: &'a [Node],
    dialer: &'a Dialer,
) -> LocalBoxFuture<'a, anyhow::Result<()>> {
    Box::pin(async move {
        let started = Instant::now();
        for node in nodes {
            let mut client = Client::new(&node.address(), dialer.clone());
            loop {
                let listed = client.brokers().await;
                if listed.as_ref().is_ok_and(|brokers| brokers.len() >= nodes.len()) {
                    break;
                }
                if started.elapsed() > DISCOVERY_TIME_MAX {
                    listed?;
                    bail!("the nodes never came to know of each other");
                }
                tokio::time::sleep(POLL_PERIOD).await;
            }
        }
        Ok(())
    })
}

pub(crate) fn watch(nodes: &[Node]) -> anyhow::Result<WatchedProcesses> {
    let ids = nodes.iter().map(|node| Ok(node.process()?.id()));
    WatchedProcesses::new(ids.collect::<anyhow::Result<Vec<_>>>()?)
}

/// The most that a run may send, if each node stores all of it.
pub(crate) fn usable_bytes(nodes: &[Node]) -> std::io::Result<u64> {
    nodes.first().map_or(Ok(u64::MAX), |node| Ok(node.scratch.usable_bytes()? / nodes.len() as u64))
}

pub(crate) struct Node {
    // Declared before `scratch`, so that the process is killed before its directory is removed.
    process: Option<Process>,
    pub(crate) scratch: ScratchDir,
    command: Command,
    /// The node's share of the CPUs, if it is confined.
    cpus: Option<Range<usize>>,
    ports: Ports,
}

impl Node {
    pub(crate) fn new(
        command: Command,
        cpus: Option<Range<usize>>,
        scratch: ScratchDir,
        ports: Ports,
    ) -> Self {
        Self { process: None, scratch, command, cpus, ports }
    }

    pub(crate) fn spawn(&mut self) -> anyhow::Result<()> {
        self.process = Some(match self.cpus.clone() {
            Some(cpus) => Process::spawn_on(cpus, &mut self.command, &self.scratch)?,
            None => Process::spawn(&mut self.command, &self.scratch)?,
        });
        Ok(())
    }

    /// Waits for Flushline's start message.
    pub(crate) async fn ready(&mut self) -> anyhow::Result<()> {
        let process = self.process.as_mut().context("the broker has ended")?;
        process.ready(Readiness::StartMessage).await
    }

    /// Waits until the Kafka listener takes connections, for a broker that prints nothing.
    pub(crate) async fn listening(&mut self) -> anyhow::Result<()> {
        let process = self.process.as_mut().context("the broker has ended")?;
        process.ready(Readiness::Listening(self.ports.client.address())).await
    }

    /// Sends SIGKILL if it runs, and does not wait.
    pub(crate) fn kill(&self) -> anyhow::Result<()> {
        Ok(self.process.as_ref().map_or(Ok(()), Process::kill)?)
    }

    /// Kills and reaps the process if it runs, so that its files are closed.
    pub(crate) fn end(&mut self) {
        self.process = None;
    }

    pub(crate) fn process(&self) -> anyhow::Result<&Process> {
        self.process.as_ref().context("the broker has ended")
    }

    /// The Kafka listener, as `host:port`.
    pub(crate) fn address(&self) -> String {
        self.ports.client.to_string()
    }

    pub(crate) fn metrics(&self) -> LocalBoxFuture<'_, anyhow::Result<Metrics>> {
        Box::pin(async move {
            let scrape = async {
                let mut stream = TcpStream::connect(self.process()?.listener("metrics")?).await?;
                stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
                let mut page = String::new();
                stream.read_to_string(&mut page).await?;
                anyhow::Ok(Metrics(page))
            };
            tokio::time::timeout(SCRAPE_TIME_MAX, scrape)
                .await?
                .context("cannot read the broker's metrics")
        })
    }

    /// Waits until the metric `name` has this value.
    pub(crate) async fn await_metric(&self, name: &str, wanted: u32) -> anyhow::Result<()> {
        let started = Instant::now();
        loop {
            let value = self.metrics().await?.sum(name)?;
            if value == f64::from(wanted) {
                return Ok(());
            }
            ensure!(
                started.elapsed() < METRIC_TIME_MAX,
                "{name} is {value} after {METRIC_TIME_MAX:?}, and should be {wanted}"
            );
            tokio::time::sleep(SCRAPE_PERIOD).await;
        }
    }
}

/// One reading of a node's `/metrics`.
pub(crate) struct Metrics(String);

impl Metrics {
    /// One metric, over all its labels. A missing metric is an error, never a zero.
    pub(crate) fn sum(&self, name: &str) -> anyhow::Result<f64> {
        let series = self.0.lines().filter_map(|line| line.strip_prefix(name));
        let series = series.filter(|rest| rest.starts_with([' ', '{']));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse().ok());
        values.reduce(|a, b| a + b).with_context(|| format!("the broker does not export {name}"))
    }
}

#[test]
fn metric_is_summed_over_its_labels_and_not_its_namesakes() {
    let metrics = Metrics("# TYPE a counter\na{core=\"0\"} 2\na{core=\"1\"} 3.5\na_sum 9\n".into());
    assert_eq!(metrics.sum("a").unwrap(), 5.5);
    assert!(metrics.sum("b").is_err());
}
