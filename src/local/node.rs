//! One process of a local cluster. It is killed if it still runs when its handle drops.

use std::fs::{self, File};
use std::io;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::files::Home;

pub(super) struct Node<'a> {
    pub(super) home: &'a Home,
    pub(super) id: u32,
    child: Child,
    start_message: Vec<String>,
    is_ready: bool,
}

impl<'a> Node<'a> {
    pub(super) fn spawn(home: &'a Home) -> anyhow::Result<Self> {
        // The last run's log may tell why it ended.
        let log = home.log();
        let _ = fs::rename(&log, log.with_extension("log.1"));
        let log = File::create(&log).with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").arg(home.settings()).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        // Settings in the environment would win over the file, and are meant for another broker.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"KAFKA_") {
                command.env_remove(name);
            }
        }
        let child = flushline_bench::on_cpus(home.cpus.clone(), || command.spawn())?;
        let child = child.with_context(|| format!("cannot start node {}", home.id))?;
        let id = child.id().unwrap_or_default();
        Ok(Self { home, id, child, start_message: Vec::new(), is_ready: false })
    }

    pub(super) async fn ready(&mut self) -> anyhow::Result<()> {
        let output = self.child.stdout.as_mut().context("the node's output is closed")?;
        let mut lines = BufReader::new(output).lines();
        while let Some(line) = lines.next_line().await? {
            if line.starts_with("ready") {
                self.is_ready = true;
                return Ok(());
            }
            self.start_message.push(line);
        }
        let (status, log) = (self.ended().await?, fs::read_to_string(self.home.log())?);
        let cause = log.lines().last().unwrap_or_default().trim_start_matches("flushline: ");
        let remedy = match cause.contains("cannot listen") {
            true => "\nto move all ports of a new cluster, give --port and another --dir",
            false => "",
        };
        bail!("node {} did not start ({status}): {cause}{remedy}", self.home.id)
    }

    /// What its start message says of a listener.
    pub(super) fn listener(&self, name: &str) -> String {
        let url = self.start_message.iter().find_map(|line| line.strip_prefix(name));
        url.map_or("off", str::trim).into()
    }

    pub(super) async fn ended(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    pub(super) async fn stop(&mut self) -> anyhow::Result<()> {
        // It has an id until it has been waited for, so this is never another process's.
        if let Some(id) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(id, Signal::TERM)?;
            kill_process(id, Signal::CONT)?;
        }
        let (status, log) = (self.ended().await?, self.home.log());
        let id = self.home.id;
        ensure!(
            status.success() || !self.is_ready,
            "node {id} did not stop cleanly ({status}); see {}",
            log.display()
        );
        Ok(())
    }
}

/// What starts the node from a shell.
pub(super) fn command_line(home: &Home) -> io::Result<String> {
    let words = [std::env::current_exe()?, "serve".into(), home.settings()];
    let quote = |word: String| {
        let is_plain = word.chars().all(|it| it.is_alphanumeric() || "/._-".contains(it));
        if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    Ok(words.map(|word| quote(word.display().to_string())).join(" "))
}
