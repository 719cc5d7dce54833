//! One process of a broker that was started for a run, through all its starts.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use flushline_client::{Client, Dialer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::cpu_time::Watched;
use crate::process::{Process, Scratch};

const SCRAPE_TIME_MAX: Duration = Duration::from_secs(30);
const POLL_PERIOD: Duration = Duration::from_millis(10);
const MEETING_TIME_MAX: Duration = Duration::from_secs(60);

/// A loopback port that is bound and never listens, so that nothing else is given it between starts.
pub(crate) struct Port {
    address: SocketAddr,
    _socket: TcpSocket,
}

impl Port {
    fn reserve() -> std::io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { address: socket.local_addr()?, _socket: socket })
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(f)
    }
}

/// For each of `count` nodes a port for clients and one for the quorum, and the list of voters.
pub(crate) fn reserve_ports(count: u16) -> std::io::Result<(Vec<[Port; 2]>, String)> {
    let ports = (0..count).map(|_| Ok([Port::reserve()?, Port::reserve()?]));
    let ports: Vec<_> = ports.collect::<std::io::Result<_>>()?;
    let voters = (1..).zip(&ports).map(|(id, [_, quorum])| format!("{id}@{quorum}"));
    let voters = voters.collect::<Vec<_>>().join(",");
    Ok((ports, voters))
}

/// Each node's Kafka listener, as `host:port` with commas between.
pub(crate) fn addresses(nodes: &[Node]) -> String {
    nodes.iter().map(Node::address).collect::<Vec<_>>().join(",")
}

/// Waits until each node lists all of them as brokers.
pub(crate) async fn meet(nodes: &[Node], dialer: &Dialer) -> anyhow::Result<()> {
    let started = Instant::now();
    for node in nodes {
        let mut client = Client::new(&node.address(), dialer.clone());
        loop {
            let listed = client.brokers().await;
            if listed.as_ref().is_ok_and(|brokers| brokers.len() >= nodes.len()) {
                break;
            }
            if started.elapsed() > MEETING_TIME_MAX {
                listed?;
                bail!("the nodes never came to know of each other");
            }
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }
    Ok(())
}

pub(crate) fn watch(nodes: &[Node]) -> anyhow::Result<Watched> {
    let ids = nodes.iter().map(|node| Ok(node.process()?.id()));
    Watched::new(ids.collect::<anyhow::Result<Vec<_>>>()?)
}

/// The most that a run may send, if each node stores all of it.
pub(crate) fn room_bytes(nodes: &[Node]) -> std::io::Result<u64> {
    nodes.first().map_or(Ok(u64::MAX), |node| Ok(node.scratch.room_bytes()? / nodes.len() as u64))
}

pub(crate) struct Node {
    // Declared before `scratch`, so that it ends before its directory goes.
    process: Option<Process>,
    pub(crate) scratch: Scratch,
    command: Vec<OsString>,
    /// Its share of the machine, if other nodes run there too.
    cpus: Option<Range<usize>>,
    /// For clients, and for the quorum.
    ports: [Port; 2],
}

impl Node {
    pub(crate) fn new(
        command: Vec<OsString>,
        cpus: Option<Range<usize>>,
        scratch: Scratch,
        ports: [Port; 2],
    ) -> Self {
        Self { process: None, scratch, command, cpus, ports }
    }

    pub(crate) fn spawn(&mut self) -> anyhow::Result<()> {
        let spawn = || Process::spawn(&self.command[0], &self.command[1..], &self.scratch);
        self.process = Some(match self.cpus.clone() {
            Some(cpus) => crate::on_cpus(cpus, spawn)??,
            None => spawn()?,
        });
        Ok(())
    }

    pub(crate) async fn ready(&mut self) -> anyhow::Result<()> {
        let process = self.process.as_mut().context("the broker has ended")?;
        process.ready(|output| output.lines().any(|line| line.starts_with("ready"))).await
    }

    /// Waits until its Kafka listener takes connections, for a broker that prints nothing.
    pub(crate) async fn listening(&mut self) -> anyhow::Result<()> {
        let address = self.ports[0].address;
        let process = self.process.as_mut().context("the broker has ended")?;
        process.ready(|_| std::net::TcpStream::connect(address).is_ok()).await
    }

    /// Sends SIGKILL if it runs, and does not wait.
    pub(crate) fn kill(&self) -> anyhow::Result<()> {
        Ok(self.process.as_ref().map_or(Ok(()), Process::kill)?)
    }

    /// Sends SIGKILL if it runs, and waits until its files are closed.
    pub(crate) fn end(&mut self) {
        self.process = None;
    }

    pub(crate) fn process(&self) -> anyhow::Result<&Process> {
        self.process.as_ref().context("the broker has ended")
    }

    /// Its Kafka listener, as `host:port`.
    pub(crate) fn address(&self) -> String {
        self.ports[0].to_string()
    }

    /// The `host:port` that its start message gives for `name`.
    pub(crate) fn listener(&self, name: &str) -> anyhow::Result<String> {
        let output = self.process()?.output();
        let mut urls = output.lines().filter_map(|line| line.strip_prefix(name));
        let address = urls.find_map(|url| url.split_once("://")?.1.split(['/', ' ']).next());
        address.map(str::to_owned).with_context(|| format!("no {name} address in: {output}"))
    }

    pub(crate) async fn metrics(&self) -> anyhow::Result<Metrics> {
        let scrape = async {
            let mut stream = TcpStream::connect(self.listener("metrics")?).await?;
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
            let mut page = String::new();
            stream.read_to_string(&mut page).await?;
            anyhow::Ok(Metrics(page))
        };
        tokio::time::timeout(SCRAPE_TIME_MAX, scrape)
            .await?
            .context("cannot read the broker's metrics")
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
