//! Runs the real binary and talks to it from outside.
//!
//! Every wait is on a condition. Every process, directory, mount and network namespace that a test
//! creates is removed when the test ends.

mod broker;
mod client;
mod clock;
mod cluster;
mod commands;
mod disk;
mod faults;
mod fetch_session;
mod files;
mod http;
mod java;
mod kafka;
mod load;
mod network;
mod records;
mod seccomp;
mod security;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

pub(crate) use broker::{Broker, http_get};
pub(crate) use client::*;
pub(crate) use cluster::{Cluster, PartitionInfo};
pub(crate) use commands::{command, outcome};
pub(crate) use disk::{Keep, Stall, VolatileDisk};
pub(crate) use faults::{CLOCK_JUMP_MIN, Fault, Faults, Phase};
pub(crate) use fetch_session::FetchSession;
pub(crate) use files::{BLOCK, DirSnapshot, await_file, await_seal};
pub(crate) use http::{Http, Response, post_head, post_request};
pub(crate) use java::{java_with_kafka, jvm, kafka_libs};
pub(crate) use kafka::Kafka;
pub(crate) use load::{BatchSizes, VerifiableLoad};
pub(crate) use records::{Record, batch, batch_of, decode, noise};
pub(crate) use seccomp::Seccomp;
pub(crate) use security::{ADMIN, CertificateAuthority};
use tempfile::TempDir;

/// The limit on any wait. Only a failing test reaches it, so it is generous.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// A flush window or timeout that is longer than any test.
pub(crate) const FOREVER_MS: &str = "3600000";

/// The `flushline` binary under test.
pub(crate) fn binary() -> PathBuf {
    let chosen = std::env::var_os("FLUSHLINE_TEST_BINARY");
    chosen.unwrap_or(env!("CARGO_BIN_EXE_flushline").into()).into()
}

/// The `flushline` command, with no settings from the environment.
pub(crate) fn flushline() -> Command {
    flushline_at(&binary())
}

fn flushline_at(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    flushline_launcher::remove_kafka_environment(&mut command);
    command
}

/// The path of a file in `tests/programs/python`.
pub(crate) fn python_program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/python").join(name)
}

/// A temporary directory on the disk that holds the build, since `/tmp` may be in memory.
pub(crate) fn scratch() -> TempDir {
    let parent = env!("CARGO_TARGET_TMPDIR");
    std::fs::create_dir_all(parent).unwrap();
    tempfile::tempdir_in(std::fs::canonicalize(parent).unwrap()).unwrap()
}

/// Polls `probe` until it returns a value. Panics after [`WAIT_TIMEOUT`].
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(began.elapsed() < WAIT_TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep((began.elapsed() / 8).min(Duration::from_millis(50)));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// The number in the environment variable `name`, or `default`.
pub(crate) fn env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// The seed of a test's random choices, which a failing test prints.
pub(crate) fn seed() -> u64 {
    let seed = env_number("FLUSHLINE_TEST_SEED", 1);
    println!("FLUSHLINE_TEST_SEED={seed}");
    seed
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// A client or tool that is killed when this is dropped. A [`Broker`] has its own process.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    #[track_caller]
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let program = command.get_program().to_owned();
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot run {program:?}: {error}")))
    }

    #[track_caller]
    pub(crate) fn exit(&mut self) -> ExitStatus {
        wait_for("a process to exit", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `command`, and panics unless it exits successfully.
#[track_caller]
pub(crate) fn run(command: &mut Command) {
    let status = Process::spawn(command).exit();
    assert!(status.success(), "{command:?} ended with {status}");
}
