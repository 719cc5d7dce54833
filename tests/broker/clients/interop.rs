//! kcat and the Python clients read each other's records, with every codec.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use flushline_records::batch::Codec;
use serde_json::{Value, json};

use crate::harness::*;

pub(crate) const LIBRARIES: [&str; 3] = ["confluent-kafka", "kafka-python", "aiokafka"];
const HEADERS: [&str; 6] = ["trace", "één", "trace", "two", "empty", ""];

/// A running `tests/programs/python/stock_client.py`.
pub(crate) struct Python {
    process: Process,
    answers: Receiver<String>,
}

impl Python {
    pub(crate) fn start(library: &str, broker: &Broker) -> Self {
        let mut command = Command::new("python3");
        command.arg(python_program("stock_client.py"));
        command.args([library, &broker.address()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command);
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let (sender, answers) = channel();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|l| sender.send(l)));
        Self { process, answers }
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, job: &Value) -> Vec<Value> {
        let input = self.process.0.stdin.as_mut().unwrap();
        input.write_all(format!("{job}\n").as_bytes()).unwrap();
        let answer = self.answers.recv_timeout(WAIT_TIMEOUT);
        serde_json::from_str(&answer.unwrap_or_else(|e| panic!("{}: {e}", job["topic"]))).unwrap()
    }
}

fn kcat(broker: &Broker, mode: &str, topic: &str) -> Command {
    let mut command = Command::new("kcat");
    command.args([mode, "-b", &broker.address(), "-t", topic, "-p", "0"]);
    command
}

/// What kcat prints of a whole topic.
pub(crate) fn kcat_read(broker: &Broker, topic: &str, options: &[&str]) -> Vec<u8> {
    let path = broker.scratch().join("output");
    let mut command = kcat(broker, "-C", topic);
    run(command
        .args(["-o", "beginning", "-eq"])
        .args(options)
        .stdout(File::create(&path).unwrap()));
    fs::read(path).unwrap()
}

/// Each record compresses well on its own. Otherwise a client might send it uncompressed.
fn records() -> Vec<Value> {
    let record = |index: usize| {
        let text = |field| format!("{field} {index} ✓ ").repeat(40);
        let key = (index % 3 != 1).then(|| text("key"));
        let payload = (index % 3 != 2).then(|| text("value"));
        json!({"key": key, "payload": payload, "headers": HEADERS})
    };
    (0..60).map(record).collect()
}

fn write_with_each_codec(writer: &str, broker: &Broker) -> Vec<String> {
    let mut python = (writer != "kcat").then(|| Python::start(writer, broker));
    let records = records();
    let write = |codec: Codec| {
        let (name, topic) = (codec.to_string(), format!("{writer}-{codec}"));
        if let Some(python) = &mut python {
            let job =
                json!({"topic": topic, "codec": name, "idempotent": false, "records": records});
            assert_eq!(python.ask(&job), Vec::from_iter(0..records.len()));
        } else {
            let line = |record: &Value| {
                let [key, value] = ["key", "payload"].map(|f| record[f].as_str().unwrap_or(""));
                format!("{key}|{value}\n")
            };
            let input = broker.scratch().join("input");
            fs::write(&input, records.iter().map(line).collect::<String>()).unwrap();
            let headers = HEADERS.chunks(2).map(|header| format!("-H{}", header.join("=")));
            let codec = format!("compression.codec={name}");
            run(kcat(broker, "-P", &topic)
                .args(["-ZK|", "-X", &codec])
                .args(headers)
                .arg("-l")
                .arg(input));
        }
        let stored = broker.client().read(&topic, 0);
        assert_eq!(Vec::from_iter(stored.iter().map(|r| r.codec)), vec![codec; records.len()]);
        topic
    };
    Codec::ALL.map(write).into()
}

fn all_read_what_is_written_by(writer: &str) {
    let broker = Broker::new().started();
    let (topics, records) = (write_with_each_codec(writer, &broker), records());
    for reader in LIBRARIES {
        let mut python = Python::start(reader, &broker);
        for topic in &topics {
            let read = python.ask(&json!({"topic": topic, "count": records.len()}));
            assert!(read == records, "{reader} reads {topic} as {read:?}");
        }
    }
    for topic in &topics {
        let lines = kcat_read(&broker, topic, &["-J"]);
        let read = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
        let read = read.map(Result::unwrap).map(|record| {
            json!({"key": record["key"], "payload": record["payload"], "headers": record["headers"]})
        });
        let read = Vec::from_iter(read);
        assert!(read == records, "kcat reads {topic} as {read:?}");
    }
}

#[test]
#[ignore = "needs kcat and the Python clients"]
fn every_client_reads_what_kcat_writes() {
    all_read_what_is_written_by("kcat");
}

#[test]
#[ignore = "needs kcat and the Python clients"]
fn every_client_reads_what_confluent_kafka_writes() {
    all_read_what_is_written_by("confluent-kafka");
}

#[test]
#[ignore = "needs kcat and the Python clients"]
fn every_client_reads_what_kafka_python_writes() {
    all_read_what_is_written_by("kafka-python");
}

#[test]
#[ignore = "needs kcat and the Python clients"]
fn every_client_reads_what_aiokafka_writes() {
    all_read_what_is_written_by("aiokafka");
}

#[test]
#[ignore = "needs the Python clients"]
fn running_idempotent_producer_carries_on_after_a_lost_window() {
    for library in LIBRARIES {
        let mut broker = Broker::new().started();
        broker.client().create_topic("t", 1, &[("flush.ms", FOREVER_MS)]);
        let mut python = Python::start(library, &broker);
        let mut write = |value: &str| {
            let records = [json!({"key": null, "payload": value, "headers": []})];
            python.ask(
                &json!({"topic": "t", "codec": "none", "idempotent": true, "records": records}),
            )
        };
        assert_eq!(write("kept"), [0], "{library}");
        broker.stop();
        broker.start();
        broker.client().await_pending_commits();
        assert_eq!(write("lost"), [1], "{library}");
        broker.crash_and_restart();
        assert_eq!([write("next"), write("last")], [[1], [2]], "{library}");
        assert_eq!(broker.client().values("t", 0), ["kept", "next", "last"]);
    }
}

/// `FLUSHLINE_TEST_FILE` names a text file to send instead of the generated one.
#[test]
#[ignore = "needs kcat"]
fn large_file_comes_back_through_kcat_a_kill_and_another_core_count() {
    let mut broker = Broker::new().with("log.segment.bytes", 32 << 20).started();
    let path = std::env::var_os("FLUSHLINE_TEST_FILE").map_or_else(
        || {
            let path = broker.scratch().join("input");
            generate_lines(&path, 100 << 20);
            path
        },
        Into::into,
    );
    // kcat skips empty records, so a record ends at a text that leaves empty lines inside it.
    run(kcat(&broker, "-P", "file").args(["-D", "\\nPackage: ", "-l"]).arg(&path));
    broker.set("num.cores", 3);
    broker.crash_and_restart();
    let read = kcat_read(&broker, "file", &["-D", "\\nPackage: "]);
    assert!(read.strip_suffix(b"\nPackage: ") == Some(&fs::read(path).unwrap()));
}

fn generate_lines(path: &Path, bytes: usize) {
    let letters: String =
        noise(0, 1 << 20).iter().map(|byte| char::from(b'a' + byte % 26)).collect();
    let (mut text, mut index) = (String::new(), 0);
    while text.len() < bytes {
        let description = &letters[index * 7919 % 1_000_000..][..index % 2000];
        text += &format!("Package: {index}\nDescription: {description}\n\n");
        index += 1;
    }
    fs::write(path, text).unwrap();
}
