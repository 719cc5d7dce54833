//! Flushline started for a run, as one node or as a cluster: on free ports, in new directories.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use flushline_client::Dialer;
use flushline_launcher::NodeSettings;
use flushline_wire::tls;
use futures::future::LocalBoxFuture;

use crate::BrokerOptions;
use crate::node::{self, Node, Ports};
use crate::process::ScratchDir;

/// The settings that keep a run away from real data, real clients and real clusters.
const CONFINED: [&str; 8] = [
    "log.dirs",
    "log.dir",
    "listeners",
    "advertised.listeners",
    "metrics.listener",
    "http.listener",
    "controller.quorum.voters",
    "controller.listener.names",
];
const DATA_DIR: &str = "data";
const KEY_STORE: &str = "keystore.pem";

/// How a start differs from the usual one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Launch<'a> {
    /// A command that ends by executing its remaining arguments.
    pub(crate) wrapper: &'a [&'a str],
    /// Another build than this one.
    pub(crate) program: Option<&'a Path>,
    /// Clients connect through TLS.
    pub(crate) has_tls: bool,
}

impl Launch<'_> {
    fn command(&self, program: &Path) -> Command {
        let Some((wrapper, arguments)) = self.wrapper.split_first() else {
            return Command::new(program);
        };
        let mut command = Command::new(wrapper);
        command.args(arguments).arg(program);
        command
    }
}

/// Running nodes. Dropping this kills them and removes their data.
pub struct Broker {
    /// Never empty.
    pub(crate) nodes: Vec<Node>,
    pub(crate) dialer: Dialer,
    /// From the latest start until every node was ready.
    pub(crate) start_time: Duration,
}

impl Broker {
    /// Starts a cluster of `count` nodes, or one on its own.
    ///
    /// # Errors
    /// The directory cannot be written, or a node refuses to start.
    pub async fn start(options: &BrokerOptions, count: u16) -> anyhow::Result<Self> {
        Self::launch(Launch::default(), options, count).await
    }

    pub(crate) fn launch<'a>(
        launch: Launch<'a>,
        options: &'a BrokerOptions,
        count: u16,
    ) -> LocalBoxFuture<'a, anyhow::Result<Self>> {
        Box::pin(async move {
            for setting in &options.overrides {
                let key = setting.split('=').next().unwrap_or_default().trim();
                ensure!(
                    !CONFINED.contains(&key),
                    "cannot override {key}: this broker has its own ports, and its own directory under --dir"
                );
            }
            let program = launch.program.map_or_else(std::env::current_exe, Path::canonicalize)?;
            let (key_store, dialer) = launch.has_tls.then(self_signed).transpose()?.unzip();
            let protocol = if launch.has_tls { "SSL" } else { "PLAINTEXT" };

            let (ports, voters) = Ports::reserve(count)?;
            let mut nodes = Vec::new();
            for (index, ports) in ports.into_iter().enumerate() {
                let scratch = ScratchDir::new(&options.dir)?;
                let cpus = options.cpus(index, count);
                let mut settings = vec![format!("num.cores={}", cpus.len())];
                settings.extend(options.overrides.clone());
                settings.extend([
                    "metrics.listener=127.0.0.1:0".into(),
                    "http.listener=127.0.0.1:0".into(),
                ]);
                let voter = (count > 1).then(|| ports.voter(index, &voters));
                let client_address = ports.client.address();
                let node = NodeSettings { protocol, client_address, data_dir: DATA_DIR, voter };
                settings.extend(node.pairs().iter().map(|(name, value)| format!("{name}={value}")));
                if let Some(pem) = &key_store {
                    std::fs::write(scratch.path().join(KEY_STORE), pem)?;
                    settings.push(format!("ssl.keystore.location={KEY_STORE}"));
                }
                let mut command = launch.command(&program);
                flushline_launcher::serve(&mut command, None, &settings);
                let cpus = (count > 1 || options.is_confined).then_some(cpus);
                nodes.push(Node::new(command, cpus, scratch, ports));
            }
            let mut broker =
                Self { nodes, dialer: dialer.unwrap_or_default(), start_time: Duration::ZERO };
            broker.restart().await?;
            Ok(broker)
        })
    }

    /// Sends SIGKILL to all nodes at once, and does not wait.
    pub(crate) fn kill(&self) -> anyhow::Result<()> {
        self.nodes.iter().try_for_each(Node::kill)
    }

    /// Kills all nodes, and leaves them only what a power cut would: each loses the unsynced tails
    /// that it keeps in shared memory.
    ///
    /// # Errors
    /// A tail cannot be removed.
    pub fn cut_power(&mut self) -> anyhow::Result<()> {
        self.kill()?;
        for node in &mut self.nodes {
            node.end();
            let journals = node.scratch.path().join(DATA_DIR).join("journals");
            remove_tails(&journals)
                .with_context(|| format!("cannot remove the tails in {}", journals.display()))?;
        }
        Ok(())
    }

    /// Kills all nodes with SIGKILL, and starts them again on the same data.
    ///
    /// # Errors
    /// One does not start.
    pub fn restart(&mut self) -> LocalBoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            self.kill()?;
            for node in &mut self.nodes {
                node.end();
            }
            let started = Instant::now();
            // A voter needs a quorum to get ready, so all are spawned before any is awaited.
            for node in &mut self.nodes {
                node.spawn()?;
            }
            futures::future::try_join_all(self.nodes.iter_mut().map(Node::ready)).await?;
            self.start_time = started.elapsed();
            if self.nodes.len() > 1 {
                node::await_discovery(&self.nodes, &self.dialer).await?;
            }
            Ok(())
        })
    }

    /// Each node's Kafka listener, as `host:port` with commas between.
    pub(crate) fn address(&self) -> String {
        node::addresses(&self.nodes)
    }

    pub(crate) fn http_address(&self) -> anyhow::Result<String> {
        self.nodes[0].process()?.listener("http")
    }
}

fn remove_tails(journals: &Path) -> std::io::Result<()> {
    for entry in std::fs::read_dir(journals)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "tail") {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// A key store for the loopback address, and a dialer that trusts only that.
fn self_signed() -> anyhow::Result<(String, Dialer)> {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let certificate = pair.cert.pem();
    let trusted = tls::authorities(Some(certificate.as_bytes())).map_err(anyhow::Error::msg)?;
    let dialer = Dialer::new(Some(tls::client_config(trusted, None, true)), None);
    Ok((pair.signing_key.serialize_pem() + &certificate, dialer))
}
