//! Other projects' clients and tools against Flushline.
//!
//! The programs are in `tests/programs` and `examples/spring-boot`. `tests/programs/build` compiles
//! those in Java and Go.

mod applications;
mod connect;
mod following;
mod interactive;
pub(crate) mod interop;
mod scripts;

use std::path::{Path, PathBuf};
use std::process::Command;

use interactive::InteractiveProcess;

use crate::harness::*;

/// A file that `tests/programs/build` has made.
#[track_caller]
pub(crate) fn built(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/programs").join(name);
    assert!(path.exists(), "{} is missing: run tests/programs/build", path.display());
    path
}

/// Runs a class of Kafka's or of `tests/programs/java/src`.
#[track_caller]
fn java(class: &str) -> Command {
    let path = std::env::join_paths([built("java"), kafka_libs().join("*")]).unwrap();
    let mut command = jvm();
    command.arg("-cp").arg(path).arg(class);
    command
}

/// Not started yet. Its groups form at once.
fn three_nodes() -> Cluster {
    Cluster::new(3).with("group.initial.rebalance.delay.ms", 0)
}
