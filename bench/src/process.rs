//! Scratch directories and child processes. Neither outlives its handle.

use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use flushline_launcher::{LoggedProcess, Signal, Stdout, cpus};
use tempfile::TempDir;

const POLL_PERIOD: Duration = Duration::from_millis(2);
const START_TIME_MAX: Duration = Duration::from_secs(120);

/// A new directory on the disk under test.
pub(crate) struct ScratchDir(TempDir);

impl ScratchDir {
    pub(crate) fn new(parent: &Path) -> anyhow::Result<Self> {
        let made = fs::canonicalize(parent).and_then(|parent| {
            tempfile::Builder::new().prefix("flushline-bench-").tempdir_in(parent)
        });
        made.map(Self).with_context(|| {
            format!(
                "cannot write in {}; give --dir an existing, writable directory",
                parent.display()
            )
        })
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// The most that a run may write here: half of what is free.
    pub(crate) fn usable_bytes(&self) -> io::Result<u64> {
        Ok(flushline_engine::DiskSpace::at(self.path())?.free_bytes / 2)
    }
}

/// A program that is not on the `PATH`.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not on the PATH")]
pub(crate) struct NotInstalled(String);

/// A child that works in a scratch directory, and prints into a file there.
pub(crate) struct Process {
    name: String,
    child: LoggedProcess,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command, scratch: &ScratchDir) -> anyhow::Result<Self> {
        let name = command.get_program().display().to_string();
        let log = scratch.path().join("output.log");
        let log = File::options().read(true).write(true).create(true).truncate(true).open(log)?;
        // Settings in the environment could point a server at real data, or change what is
        // measured.
        let inherited =
            std::env::vars_os().filter(|(key, _)| key == "PATH" || key == "LD_LIBRARY_PATH");
        command.env_clear().envs(inherited).current_dir(scratch.path());
        match LoggedProcess::spawn(command, log, Stdout::InLog) {
            Ok(child) => Ok(Self { name, child }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(NotInstalled(name).into()),
            Err(error) => Err(error).with_context(|| format!("cannot run {name}")),
        }
    }

    /// As [`Self::spawn`], confined to a share of the CPUs.
    pub(crate) fn spawn_on(
        share: Range<usize>,
        command: &mut Command,
        scratch: &ScratchDir,
    ) -> anyhow::Result<Self> {
        cpus::with_affinity(share, || Self::spawn(command, scratch))?
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.process.id()
    }

    /// Sends SIGKILL, and does not wait.
    pub(crate) fn kill(&self) -> io::Result<()> {
        self.child.process.signal(Signal::KILL)
    }

    /// The `host:port` of a listener in the start message of a `flushline serve`.
    pub(crate) fn listener(&self, label: &str) -> anyhow::Result<String> {
        let address =
            self.child.start_message().and_then(|it| it.address(label).map(str::to_owned));
        address.with_context(|| format!("no {label} address in: {}", self.child.output()))
    }

    /// Waits until the server is ready, and fails if it exits first.
    pub(crate) async fn ready(&mut self, readiness: Readiness) -> anyhow::Result<()> {
        let started = Instant::now();
        while !self.is_ready(readiness) {
            if let Some(status) = self.child.process.try_wait()? {
                bail!(
                    "{} did not start ({status}):\n{}",
                    self.name,
                    self.child.output().trim_end()
                );
            }
            ensure!(started.elapsed() < START_TIME_MAX, "{} never became ready", self.name);
            tokio::time::sleep(POLL_PERIOD).await;
        }
        Ok(())
    }

    fn is_ready(&self, readiness: Readiness) -> bool {
        match readiness {
            Readiness::StartMessage => self.child.start_message().is_some(),
            Readiness::Listening(address) => TcpStream::connect(address).is_ok(),
        }
    }

    /// Waits for the process to succeed, and returns what it printed.
    pub(crate) async fn finish(mut self) -> anyhow::Result<String> {
        loop {
            if let Some(status) = self.child.process.try_wait()? {
                let output = self.child.output();
                ensure!(status.success(), "{} failed: {}", self.name, output.trim_end());
                return Ok(output);
            }
            tokio::time::sleep(25 * POLL_PERIOD).await;
        }
    }
}

/// How a server shows that it is ready.
#[derive(Clone, Copy)]
pub(crate) enum Readiness {
    /// It is Flushline, and has printed its start message.
    StartMessage,
    /// It accepts connections at this address.
    Listening(SocketAddr),
}
