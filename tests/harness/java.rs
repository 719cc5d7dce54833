//! Apache Kafka's own programs, run from the jars that `tests/programs/java/install-kafka` fetches.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The directory of Kafka's jars.
#[track_caller]
pub(crate) fn kafka_libs() -> PathBuf {
    let libs = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/kafka/libs");
    assert!(libs.is_dir(), "{} is missing: run tests/programs/java/install-kafka", libs.display());
    libs
}

/// A JVM that starts quickly.
pub(crate) fn jvm() -> Command {
    let mut command = Command::new("java");
    command.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
    command
}

/// A [`jvm`] with Kafka's jars on its class path. The main class comes next.
#[track_caller]
pub(crate) fn java_with_kafka() -> Command {
    let mut command = jvm();
    command.arg("-cp").arg(kafka_libs().join("*"));
    command
}
