//! The subcommands of `flushline`, run as a user types them. Those that operate a cluster are in
//! `operating`, and `flushline groups` is in `groups`.

mod bench;
mod bench_suite;
mod doctor;
mod offline_tools;
mod produce_consume;
mod soak;
mod topics;
mod tune;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

/// A short run, with a journal that is quick to create.
const SHORT_RUN: &str = "--warm-up 0 --duration 1 --override journal.bytes=8388608";

struct Output {
    code: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

impl Output {
    #[track_caller]
    fn success(self) -> Vec<u8> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_slice(&self.success()).unwrap()
    }

    #[track_caller]
    fn fails_with(self, parts: &[&str]) {
        assert!(matches!(self.code, Some(1 | 2)), "{:?}: {}", self.code, self.stderr);
        assert_mentions(&self.stderr, parts);
    }
}

fn command_line(words: &str) -> Command {
    let mut command = flushline();
    command.args(words.split_whitespace());
    command
}

fn against(broker: &Broker, words: &str) -> Command {
    command_line(&format!("{words} --bootstrap-server {}", broker.address()))
}

fn finish(mut command: Command, input: &[u8]) -> Output {
    let files = scratch();
    let [stdin, stdout, stderr] = ["in", "out", "err"].map(|name| files.path().join(name));
    fs::write(&stdin, input).unwrap();
    command.stdin(File::open(stdin).unwrap());
    command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
    let code = Process::spawn(&mut command).exit().code();
    Output { code, stdout: fs::read(stdout).unwrap(), stderr: fs::read_to_string(stderr).unwrap() }
}

fn run_in(directory: &Path, words: &str) -> Output {
    let mut command = command_line(words);
    command.current_dir(directory);
    finish(command, b"")
}

fn entries(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}
