//! Scratch directories and child processes. Neither outlives its handle.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const POLL_PERIOD: Duration = Duration::from_millis(2);
const START_TIME_MAX: Duration = Duration::from_secs(120);

/// A new directory on the disk under test.
pub(crate) struct Scratch(TempDir);

impl Scratch {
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
    pub(crate) fn room_bytes(&self) -> io::Result<u64> {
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
    child: Child,
    output: PathBuf,
}

impl Process {
    pub(crate) fn spawn(
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
        scratch: &Scratch,
    ) -> anyhow::Result<Self> {
        let name = program.as_ref().display().to_string();
        let output = scratch.path().join("output.log");
        let file = File::create(&output)?;
        // Settings in the environment could point a server at real data, or change what is measured.
        let inherited =
            std::env::vars_os().filter(|(key, _)| key == "PATH" || key == "LD_LIBRARY_PATH");
        let spawned = Command::new(program)
            .args(arguments)
            .env_clear()
            .envs(inherited)
            .current_dir(scratch.path())
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .spawn();
        match spawned {
            Ok(child) => Ok(Self { name, child, output }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(NotInstalled(name).into()),
            Err(error) => Err(error).with_context(|| format!("cannot run {name}")),
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends SIGKILL, and does not wait.
    pub(crate) fn kill(&self) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::KILL)?)
    }

    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    /// Waits until `is_ready` says so of what the process has printed.
    pub(crate) async fn ready(&mut self, is_ready: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let started = Instant::now();
        while !is_ready(&self.output()) {
            if let Some(status) = self.child.try_wait()? {
                bail!("{} did not start ({status}):\n{}", self.name, self.output().trim_end());
            }
            ensure!(started.elapsed() < START_TIME_MAX, "{} never became ready", self.name);
            tokio::time::sleep(POLL_PERIOD).await;
        }
        Ok(())
    }

    /// Waits for the process to succeed, and returns what it printed.
    pub(crate) async fn finish(mut self) -> anyhow::Result<String> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                ensure!(status.success(), "{} failed: {}", self.name, self.output().trim_end());
                return Ok(self.output());
            }
            tokio::time::sleep(25 * POLL_PERIOD).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
