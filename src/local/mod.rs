//! `flushline cluster`: runs a cluster on this machine, for trying it out.
//!
//! Each node is an ordinary `flushline serve` in a process group of its own. Ctrl-C therefore
//! reaches only this process, which stops the nodes one by one while the others can still take
//! over.

mod files;
mod node;

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::value_parser;
use files::NodeDir;
use flushline_bench::summary::columns;
use flushline_client::{Client, Dialer};
use futures::future::{select_all, try_join_all};
use node::Node;
use tokio::signal::unix::{Signal, SignalKind, signal};

const POLL_PERIOD: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many nodes to start; all are voters
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// Where each node keeps its settings, log and data, from one start to the next
    #[arg(long, default_value = "flushline-cluster")]
    dir: PathBuf,
    /// The first node's port for clients. All other ports move with it
    #[arg(long, default_value_t = files::KAFKA_PORT, value_parser = value_parser!(u16).range(2048..=64000))]
    port: u16,
    /// A setting to add to every node's server.properties; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut signals = Signals::listen()?;
        let (node_dirs, _lock) = files::prepare(&self)?;
        let mut nodes = Vec::new();
        let outcome = tokio::select! {
            biased;
            () = signals.next() => Ok(()),
            failure = supervise(&node_dirs, &mut nodes) => failure,
        };
        tokio::select! {
            stopped = stop(&mut nodes) => outcome.and(stopped),
            // Dropping the nodes kills them.
            () = signals.next() => bail!("interrupted again; the remaining nodes were killed"),
        }
    }
}

/// Starts the nodes and reports each exit. Returns only if the start fails or no node is left.
/// `nodes` always holds the nodes that are running.
async fn supervise<'a>(node_dirs: &'a [NodeDir], nodes: &mut Vec<Node<'a>>) -> anyhow::Result<()> {
    for node_dir in node_dirs {
        nodes.push(Node::spawn(node_dir)?);
    }
    try_join_all(nodes.iter_mut().map(Node::ready)).await?;
    for node_dir in node_dirs {
        let mut client = Client::new(&node_dir.kafka.to_string(), Dialer::default());
        while client.brokers().await?.len() < node_dirs.len() {
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }
    say(&start_message(nodes)?);

    while !nodes.is_empty() {
        let (status, index, _) = select_all(nodes.iter_mut().map(|it| Box::pin(it.exited()))).await;
        let node_dir = nodes.remove(index).node_dir;
        say(&format!(
            "node {} has ended ({}); its log is {}\nto start it again, in another terminal: {}",
            node_dir.id,
            status?,
            node_dir.log().display(),
            node::command_line(node_dir)?
        ));
    }
    bail!("every node that this command started has ended")
}

async fn stop(nodes: &mut [Node<'_>]) -> anyhow::Result<()> {
    let mut failures = Vec::new();
    for node in nodes.iter_mut().rev() {
        match node.stop().await {
            Ok(()) => say(&format!("node {} has stopped", node.node_dir.id)),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(())
}

fn start_message(nodes: &[Node]) -> Result<String, std::fmt::Error> {
    let mut rows = vec![["node", "process", "kafka", "http", "metrics", "files"].map(String::from)];
    rows.extend(nodes.iter().map(|node| {
        let NodeDir { id, kafka, dir, .. } = node.node_dir;
        let [http, metrics] = ["http", "metrics"].map(|name| node.listener(name));
        let files = dir.display().to_string();
        [id.to_string(), node.pid().to_string(), kafka.to_string(), http, metrics, files]
    }));
    let mut text = columns(&rows.into_iter().map(Vec::from).collect::<Vec<_>>());
    let servers: Vec<_> = nodes.iter().map(|node| node.node_dir.kafka.to_string()).collect();
    write!(text, "ready with bootstrap.servers={}; Ctrl-C stops all nodes", servers.join(","))?;
    Ok(text)
}

/// Ignores a failed write: the nodes need supervising even if standard output is closed.
fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// The signals that stop the cluster. Each one's default action would end this process and leave
/// the nodes running.
struct Signals(Vec<Signal>);

impl Signals {
    fn listen() -> std::io::Result<Self> {
        let kinds = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
            SignalKind::quit(),
            SignalKind::alarm(),
            SignalKind::user_defined1(),
            SignalKind::user_defined2(),
        ];
        kinds.into_iter().map(signal).collect::<Result<_, _>>().map(Self)
    }

    async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
