//! The JSON files of Kafka's scripts for reassignments and elections.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use kafka_protocol::messages::TopicName;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::commands::set_of;

const FILE_BYTES_MAX: u64 = 64 << 20;
const VERSION: u32 = 1;
const ANY_DIRECTORY: &str = "any";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(in crate::commands) struct Partition {
    pub(in crate::commands) topic: String,
    pub(in crate::commands) partition: i32,
}

/// Each partition's replicas, the preferred leader first.
pub(super) type Assignment = BTreeMap<Partition, Vec<i32>>;

impl Partition {
    pub(in crate::commands) fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    pub(in crate::commands) fn topic_name(&self) -> TopicName {
        TopicName(self.topic.clone().into())
    }
}

impl std::fmt::Display for Partition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

#[derive(Serialize, Deserialize)]
struct Partitions<T> {
    version: Option<u32>,
    partitions: Vec<T>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    topic: String,
    partition: i32,
    replicas: Vec<i32>,
    #[serde(default)]
    log_dirs: Vec<String>,
}

pub(super) fn read_topics(path: &Path) -> anyhow::Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Topics {
        topics: Vec<Topic>,
    }
    #[derive(Deserialize)]
    struct Topic {
        topic: String,
    }
    let Topics { topics } = read(path, r#"{"version":1,"topics":[{"topic":"foo"}]}"#)?;
    ensure!(!topics.is_empty(), "{} names no topic", path.display());
    Ok(set_of(topics.into_iter().map(|it| it.topic)))
}

pub(in crate::commands) fn read_partitions(path: &Path) -> anyhow::Result<Vec<Partition>> {
    read_list(path, r#"{"partitions":[{"topic":"foo","partition":0}]}"#)
}

pub(super) fn read_assignment(path: &Path) -> anyhow::Result<Assignment> {
    let example = r#"{"version":1,"partitions":[{"topic":"foo","partition":0,"replicas":[1,2]}]}"#;
    let (mut assignment, file) = (Assignment::new(), path.display());
    for Entry { topic, partition, replicas, log_dirs } in read_list(path, example)? {
        let partition = Partition { topic, partition };
        ensure!(!assignment.contains_key(&partition), "{file} names {partition} twice");
        ensure!(
            !replicas.is_empty() && set_of(&replicas).len() == replicas.len(),
            "{file} gives {partition} the replicas {replicas:?}; name one broker or more, each once"
        );
        ensure!(
            log_dirs.iter().all(|dir| dir == ANY_DIRECTORY),
            "{file} names a directory for {partition}; a broker has only one, so write \"any\""
        );
        assignment.insert(partition, replicas);
    }
    Ok(assignment)
}

pub(super) fn json(assignment: &Assignment) -> serde_json::Result<String> {
    let entries = assignment.iter().map(|(Partition { topic, partition }, replicas)| Entry {
        topic: topic.clone(),
        partition: *partition,
        replicas: replicas.clone(),
        log_dirs: vec![ANY_DIRECTORY.into(); replicas.len()],
    });
    serde_json::to_string(&Partitions { version: Some(VERSION), partitions: entries.collect() })
}

fn read_list<T: DeserializeOwned>(path: &Path, example: &str) -> anyhow::Result<Vec<T>> {
    let (Partitions { version, partitions }, file) = (read(path, example)?, path.display());
    ensure!(version.unwrap_or(VERSION) == VERSION, "{file} is not of version {VERSION}");
    ensure!(!partitions.is_empty(), "{file} names no partition");
    Ok(partitions)
}

fn read<T: DeserializeOwned>(path: &Path, example: &str) -> anyhow::Result<T> {
    let (mut text, file) = (String::new(), path.display());
    let read = File::open(path).and_then(|it| it.take(FILE_BYTES_MAX).read_to_string(&mut text));
    let bytes = read.with_context(|| format!("cannot read {file}"))?;
    ensure!((bytes as u64) < FILE_BYTES_MAX, "{file} has 64 MiB or more; split it");
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{file} must hold only JSON such as {example}"))
}
