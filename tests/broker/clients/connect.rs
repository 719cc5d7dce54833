//! A Kafka Connect worker in distributed mode, which keeps all its state in the cluster.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::*;

const CONVERTER: &str = "org.apache.kafka.connect.storage.StringConverter";

/// Whether the worker's REST API has accepted the connector.
fn create(address: &str, name: &str, settings: &Value) -> bool {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--noproxy", "*", "--max-time", "100", "--request", "PUT"]);
    curl.args(["--header", "Content-Type: application/json", "--data", &settings.to_string()]);
    outcome(curl.arg(format!("http://{address}/connectors/{name}/config"))).is_ok()
}

fn lines(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("line {number:04}")).collect()
}

/// Writes `count` lines to the source's file, and waits until the sink's file has each of them.
#[track_caller]
fn copy(directory: &Path, count: usize) {
    std::fs::write(directory.join("draft"), lines(count).join("\n")).unwrap();
    std::fs::rename(directory.join("draft"), directory.join("in")).unwrap();
    wait_until("the sink to have every line", || {
        let written = std::fs::read_to_string(directory.join("out")).unwrap();
        BTreeSet::from_iter(written.lines()).into_iter().eq(lines(count))
    });
}

#[test]
#[ignore = "needs tests/programs/build and curl"]
fn connect_worker_copies_each_line_once_and_resumes_after_a_restart() {
    let (cluster, directory) = (three_nodes().started(), scratch());
    let (port, file) = (cluster[1].reserve_port(), |name| directory.path().join(name));
    let address = port.to_string();
    let settings = format!(
        "bootstrap.servers={}\nlisteners=http://{address}\ngroup.id=workers\n\
         key.converter={CONVERTER}\nvalue.converter={CONVERTER}\n\
         config.storage.topic=configs\noffset.storage.topic=offsets\nstatus.storage.topic=statuses\n\
         exactly.once.source.support=enabled\nplugin.discovery=service_load\n",
        cluster.bootstrap()
    );
    for (name, content) in [("worker.properties", &*settings), ("in", ""), ("out", "")] {
        std::fs::write(file(name), content).unwrap();
    }
    let start = || {
        let mut command = java("org.apache.kafka.connect.cli.ConnectDistributed");
        InteractiveProcess::start(command.arg(file("worker.properties")))
    };

    let worker = start();
    cluster.create_topic("lines", 3, 3, &[]);
    let source = json!({
        "connector.class": "LineSource", "file": file("in"), "topic": "lines",
        "exactly.once.support": "required",
    });
    let sink = json!({
        "connector.class": "LineSink", "file": file("out"), "topics": "lines",
        "consumer.override.isolation.level": "read_committed",
    });
    for (name, settings) in [("source", source), ("sink", sink)] {
        wait_until("the worker to take a connector", || create(&address, name, &settings));
    }
    copy(directory.path(), 500);
    worker.stop();

    // The new worker must find the connectors and their offsets in the cluster's topics.
    let _worker = start();
    copy(directory.path(), 1000);
    let consume = "consume --topic lines --from-beginning -e --isolation-level read_committed";
    wait_until("the topic to hold each line once", || {
        let consumed = command(&cluster[1], consume).unwrap();
        let mut consumed = Vec::from_iter(consumed.lines());
        consumed.sort_unstable();
        consumed == lines(1000)
    });
}
