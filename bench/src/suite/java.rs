//! Runs the classes in Apache Kafka's jars.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

/// For a program that runs for seconds: the first compiler alone is at its best soonest.
const TOOL_OPTIONS: &str = "-Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";
/// Those of `kafka-server-start.sh`, with a larger heap that is touched at the start, and regions
/// in which a 1 MiB request is no humongous object. Compiler threads stay, so they can be watched.
const BROKER_OPTIONS: &str = "-Xms2g -Xmx2g -XX:+UseG1GC -XX:MaxGCPauseMillis=20 \
    -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15 \
    -XX:G1HeapRegionSize=16m -XX:+AlwaysPreTouch -XX:+UseTransparentHugePages \
    -XX:-UseDynamicNumberOfCompilerThreads";

/// A directory of Kafka's jars.
pub(super) struct Jars {
    directory: PathBuf,
    pub(super) version: String,
}

impl Jars {
    /// `given` is a Kafka distribution, or its `libs`.
    pub(super) fn find(given: &Path) -> anyhow::Result<Self> {
        let jars = Self::at(given).or_else(|| Self::at(&given.join("libs")));
        let jars = jars.with_context(|| {
            format!(
                "--kafka {} has no kafka_2.13-VERSION.jar; name the libs directory of Apache Kafka 4",
                given.display()
            )
        })?;
        let java = Command::new("java").arg("-version").output();
        ensure!(
            java.is_ok_and(|output| output.status.success()),
            "--kafka needs Java 17 or later, as java on the PATH"
        );
        Ok(jars)
    }

    fn at(directory: &Path) -> Option<Self> {
        let version = directory.read_dir().ok()?.find_map(|entry| {
            let name = entry.ok()?.file_name().into_string().ok()?;
            Some(name.strip_prefix("kafka_2.13-")?.strip_suffix(".jar")?.to_owned())
        })?;
        Some(Self { directory: directory.canonicalize().ok()?, version })
    }

    /// The command for a broker, with its settings in the file `settings`.
    pub(super) fn broker(&self, settings: &str) -> Command {
        self.command(BROKER_OPTIONS, &format!("kafka.Kafka {settings}"))
    }

    /// The command for a class and its arguments, which have spaces between them and none inside.
    pub(super) fn tool(&self, words: &str) -> Command {
        self.command(TOOL_OPTIONS, words)
    }

    fn command(&self, options: &str, words: &str) -> Command {
        // A JVM that is killed would leave its performance data in /tmp.
        let mut command = Command::new("java");
        command.args(options.split_whitespace()).arg("-XX:-UsePerfData");
        command.arg("-cp").arg(self.directory.join("*")).args(words.split_whitespace());
        command
    }
}
