//! The directory of a local cluster, with a subdirectory and a `server.properties` for each node.
//!
//! An existing settings file keeps the user's edits, and only gains overrides.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use flushline_launcher::{NodeSettings, Voter, voter_list};
use flushline_server::{Machine, Settings, Sources};

use super::Options;

/// The first node's ports, unless `--port` moves them. Each further node's are one higher.
pub(super) const KAFKA_PORT: u16 = 9092;
const QUORUM_PORT: u16 = 9192;
const HTTP_PORT: u16 = 8082;
const METRICS_PORT: u16 = 9644;

/// Synonyms of the settings in [`NodeDir::identity`], which cannot be overridden either.
const ALSO_FIXED: [&str; 3] = ["broker.id", "log.dir", "advertised.listeners"];

type Pairs = Vec<(String, String)>;

/// One node's directory, address and CPUs.
pub(super) struct NodeDir {
    pub(super) id: u16,
    /// Absolute.
    pub(super) dir: PathBuf,
    pub(super) kafka: SocketAddr,
    pub(super) cpus: Range<usize>,
}

/// Writes each node's settings, or none unless all are valid. The returned file holds a lock on the
/// cluster's directory.
pub(super) fn prepare(options: &Options) -> anyhow::Result<(Vec<NodeDir>, File)> {
    let root = std::path::absolute(&options.dir).context("--dir is empty; name a directory")?;
    let cores = (std::thread::available_parallelism()?.get() / usize::from(options.nodes)).max(1);
    let node_dirs = (1..=options.nodes).map(|id| NodeDir {
        id,
        dir: root.join(format!("node-{id}")),
        kafka: options.address(id, KAFKA_PORT),
        cpus: usize::from(id - 1) * cores..usize::from(id) * cores,
    });
    let node_dirs: Vec<_> = node_dirs.collect();
    let texts =
        node_dirs.iter().map(|node_dir| node_dir.text(options)).collect::<Result<Vec<_>, _>>()?;

    let unwritable = || format!("cannot write in {}; give another --dir", root.display());
    fs::create_dir_all(&root).with_context(unwritable)?;
    let lock = File::open(&root).with_context(unwritable)?;
    let is_ours = lock.try_lock().is_ok();
    ensure!(is_ours, "a cluster is running in {}; stop it, or give another --dir", root.display());
    for (node_dir, text) in node_dirs.iter().zip(texts) {
        let draft = node_dir.settings().with_extension("new");
        let written = fs::create_dir_all(&node_dir.dir).and_then(|()| fs::write(&draft, text));
        written.and_then(|()| fs::rename(draft, node_dir.settings())).with_context(unwritable)?;
    }
    Ok((node_dirs, lock))
}

impl Options {
    fn address(&self, id: u16, usual_port: u16) -> SocketAddr {
        let port = (self.port + id - 1).wrapping_add(usual_port).wrapping_sub(KAFKA_PORT);
        (Ipv4Addr::LOCALHOST, port).into()
    }
}

impl NodeDir {
    pub(super) fn settings(&self) -> PathBuf {
        self.dir.join("server.properties")
    }

    pub(super) fn log(&self) -> PathBuf {
        self.dir.join("server.log")
    }

    /// The new contents of the node's `server.properties`.
    fn text(&self, options: &Options) -> anyhow::Result<String> {
        let (path, identity) = (self.settings(), self.identity(options)?);
        let unreadable = |why: String| anyhow!("cannot read {}: {why}", path.display());
        let mut text = match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                identity.iter().chain(&self.presets(options)).map(line).collect()
            }
            Err(error) => return Err(unreadable(error.to_string())),
        };
        let pairs = flushline_wire::properties::read(text.as_bytes()).map_err(unreadable)?;
        let mut present = BTreeMap::new();
        present.extend(pairs);
        if let Some((name, _)) = identity.iter().find(|(name, it)| present.get(name) != Some(it)) {
            bail!(
                "{} has another {name}; give the --nodes, --port and --dir of its first start, or \
                 a new --dir",
                path.display()
            );
        }
        for setting in &options.overrides {
            let (name, value) = setting
                .split_once('=')
                .with_context(|| format!("--override {setting} has no value; write KEY=VALUE"))?;
            let (name, value) = (name.trim().to_lowercase(), value.trim().to_owned());
            let is_fixed = ALSO_FIXED.contains(&&*name) || identity.iter().any(|it| it.0 == name);
            ensure!(!is_fixed, "cannot override {name}: it follows from --nodes, --port and --dir");
            if present.insert(name.clone(), value.clone()).as_ref() != Some(&value) {
                text = format!("{}\n{}", text.trim_end(), line(&(name, value)));
            }
        }
        let mut sources = Sources::default();
        for (name, value) in &present {
            sources.assignment(&format!("{name}={value}"))?;
        }
        Settings::new(&sources, Machine::detect()).with_context(|| format!("node {}", self.id))?;
        Ok(text)
    }

    /// The settings that fix the node's place in the cluster.
    fn identity(&self, options: &Options) -> anyhow::Result<Pairs> {
        let quorum = |id| options.address(id, QUORUM_PORT);
        let voters = voter_list((1..=options.nodes).map(|id| (id.into(), quorum(id))));
        let data = self.dir.join("data");
        let data = data.to_str().filter(|path| !path.contains(','));
        let data = data.context("--dir must lead to a path in UTF-8 with no comma")?;
        let voter =
            Voter { id: self.id.into(), controller_address: quorum(self.id), voters: &voters };
        let node = NodeSettings {
            protocol: "PLAINTEXT",
            client_address: self.kafka,
            data_dir: data,
            voter: Some(voter),
        };
        Ok(node.pairs())
    }

    /// What a new file holds besides, and the user may change.
    fn presets(&self, options: &Options) -> Pairs {
        let presets = [
            ("http.listener", options.address(self.id, HTTP_PORT).to_string()),
            ("metrics.listener", options.address(self.id, METRICS_PORT).to_string()),
            ("num.cores", self.cpus.len().to_string()),
            ("default.replication.factor", options.nodes.min(3).to_string()),
        ];
        presets.map(|(name, value)| (name.into(), value)).into()
    }
}

fn line((name, value): &(String, String)) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
    format!("{}={}\n", escape(name).replace(' ', r"\ ").replace(':', r"\:"), escape(value))
}
