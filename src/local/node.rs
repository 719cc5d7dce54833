//! One node of a local cluster. Its process is killed if it still runs when the handle drops.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use anyhow::{Context, bail, ensure};
use flushline_launcher::{LoggedProcess, StartMessage, StartState, Stdout, cpus};
use tokio::signal::unix::{SignalKind, signal};

use super::POLL_PERIOD;
use super::files::NodeDir;

pub(super) struct Node<'a> {
    pub(super) node_dir: &'a NodeDir,
    child: LoggedProcess,
    /// Set once the node is ready.
    start_message: Option<StartMessage>,
}

impl<'a> Node<'a> {
    pub(super) fn spawn(node_dir: &'a NodeDir) -> anyhow::Result<Self> {
        // Keep the previous log, which may say why the node exited.
        let log = node_dir.log();
        let _ = fs::rename(&log, log.with_extension("log.1"));
        let stdout = tempfile::tempfile_in(log.parent().context("a log has a directory")?)
            .with_context(|| format!("cannot write beside {}", log.display()))?;
        let log = File::create(&log).with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = Command::new(std::env::current_exe()?);
        flushline_launcher::serve(&mut command, Some(&node_dir.settings()), None::<&str>);
        flushline_launcher::remove_kafka_environment(&mut command);
        command.process_group(0);
        let spawn = || LoggedProcess::spawn(&mut command, log, Stdout::Separate(stdout));
        let child = cpus::with_affinity(node_dir.cpus.clone(), spawn)?;
        let child = child.with_context(|| format!("cannot start node {}", node_dir.id))?;
        Ok(Self { node_dir, child, start_message: None })
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.process.id()
    }

    pub(super) async fn ready(&mut self) -> anyhow::Result<()> {
        let status = loop {
            match self.child.poll_start()? {
                StartState::Starting => tokio::time::sleep(POLL_PERIOD).await,
                StartState::Ready(message) => {
                    self.start_message = Some(message);
                    return Ok(());
                }
                StartState::Exited(status) => break status,
            }
        };
        let log = fs::read_to_string(self.node_dir.log())?;
        let cause = log.lines().last().unwrap_or_default().trim_start_matches("flushline: ");
        let remedy = if cause.contains("cannot listen") {
            "\nto move all ports of a new cluster, give --port and another --dir"
        } else {
            ""
        };
        bail!("node {} did not start ({status}): {cause}{remedy}", self.node_dir.id)
    }

    /// The URL of the `http` or `metrics` listener, or `off`.
    pub(super) fn listener(&self, label: &str) -> String {
        self.start_message.as_ref().and_then(|message| message.url(label)).unwrap_or("off").into()
    }

    pub(super) async fn exited(&mut self) -> io::Result<ExitStatus> {
        // Listen before the first check, so that no exit falls between the two.
        let mut child_changed = signal(SignalKind::child())?;
        loop {
            if let Some(status) = self.child.process.try_wait()? {
                return Ok(status);
            }
            child_changed.recv().await;
        }
    }

    /// A node that was not ready yet may exit with any status.
    pub(super) async fn stop(&mut self) -> anyhow::Result<()> {
        self.child.process.terminate()?;
        let (status, id) = (self.exited().await?, self.node_dir.id);
        ensure!(
            status.success() || self.start_message.is_none(),
            "node {id} did not stop cleanly ({status}); see {}",
            self.node_dir.log().display()
        );
        Ok(())
    }
}

/// The shell command that starts the node.
pub(super) fn command_line(node_dir: &NodeDir) -> io::Result<String> {
    let words = [std::env::current_exe()?, "serve".into(), node_dir.settings()];
    let quote = |word: String| {
        let is_plain = word.chars().all(|it| it.is_alphanumeric() || "/._-".contains(it));
        if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    Ok(words.map(|word| quote(word.display().to_string())).join(" "))
}
