//! Stock producers and a consumer group on topic `t`, run by
//! `tests/programs/python/steady_client.py`. What they report is verified against the logs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use serde_json::Value;

use super::with_group;
use crate::admin::calls::now_ms;
use crate::harness::*;

pub(super) const PARTITIONS: i32 = 6;
const PRODUCERS: [&str; 2] = ["p1", "p2"];
const CONSUMERS: [&str; 2] = ["c1", "c2"];

/// What the clients have reported for one partition.
#[derive(Default)]
struct Reported {
    acked: Vec<(i64, String)>,
    /// librdkafka gives no offset for a batch that it knows is stored only because a later one is.
    acked_without_offset: Vec<String>,
    /// When each producer sent its latest acknowledged record, and that record's offset.
    latest: BTreeMap<&'static str, (i64, i64)>,
    read: Vec<(i64, String)>,
    committed: i64,
}

#[derive(Default)]
struct Reports {
    partitions: [Reported; PARTITIONS as usize],
    failures: Vec<String>,
}

pub(super) struct Traffic {
    producers: Vec<(Process, JoinHandle<()>)>,
    consumers: Vec<(Process, JoinHandle<()>)>,
    reports: Arc<Mutex<Reports>>,
}

impl Traffic {
    /// Creates the topic with three replicas. `producing` and `consuming` are librdkafka settings.
    pub(super) fn start(cluster: &Cluster, producing: &Value, consuming: &Value) -> Self {
        cluster.create_topic("t", PARTITIONS, 3, &[]);
        for partition in 0..PARTITIONS {
            with_group(cluster, "g", |group| group.commit("t", partition, 0));
        }
        let reports = Arc::default();
        let spawn = |role, name, settings| spawn(role, name, cluster, settings, &reports);
        let producers = PRODUCERS.map(|name| spawn("produce", name, producing)).into();
        let consumers = CONSUMERS.map(|name| spawn("consume", name, consuming)).into();
        let traffic = Self { producers, consumers, reports };
        traffic.await_progress();
        traffic
    }

    /// Waits until each producer has sent a new record to every partition, and those records are
    /// acknowledged, read and committed.
    #[track_caller]
    pub(super) fn await_progress(&self) {
        self.await_commits(&self.await_writes());
    }

    /// The first half of [`Self::await_progress`]. Gives the offsets after those records.
    #[track_caller]
    pub(super) fn await_writes(&self) -> [i64; PARTITIONS as usize] {
        let since_ms = now_ms();
        let mut ends = [None; PARTITIONS as usize];
        wait_until("an acknowledgement for each producer in each partition", || {
            for (end, reported) in ends.iter_mut().zip(&self.reports().partitions) {
                let fresh = reported.latest.values().filter(|(sent_ms, _)| *sent_ms > since_ms);
                let fresh: Vec<_> = fresh.map(|(_, offset)| offset + 1).collect();
                *end =
                    end.or(fresh.iter().copied().max().filter(|_| fresh.len() == PRODUCERS.len()));
            }
            ends.iter().all(Option::is_some)
        });
        ends.map(Option::unwrap)
    }

    /// Ends the traffic. Each record that was sent must then be stored once, in its producer's
    /// order, at the offset that was acknowledged, and have been read there. Returns their number.
    pub(super) fn finish(mut self, cluster: &Cluster) -> usize {
        end(&mut self.producers);
        let logs = Vec::from_iter((0..PARTITIONS).map(|partition| stored(cluster, partition)));
        self.await_commits(&Vec::from_iter(logs.iter().map(|log| log.len() as i64)));
        end(&mut self.consumers);
        for (partition, (log, reported)) in logs.iter().zip(&self.reports().partitions).enumerate()
        {
            verify_partition(partition, log, reported);
        }
        logs.iter().map(Vec::len).sum()
    }

    #[track_caller]
    fn await_commits(&self, ends: &[i64]) {
        wait_until("the group to read and commit", || {
            self.reports()
                .partitions
                .iter()
                .zip(ends)
                .all(|(reported, end)| reported.committed >= *end)
        });
    }

    #[track_caller]
    fn reports(&self) -> MutexGuard<'_, Reports> {
        let reports = self.reports.lock().unwrap();
        assert!(reports.failures.is_empty(), "a client has failed: {:#?}", reports.failures);
        reports
    }
}

/// Each record without its padding. The leader may change during the reading.
fn stored(cluster: &Cluster, partition: i32) -> Vec<String> {
    let (mut log, mut origins) = (Vec::new(), BTreeMap::new());
    wait_until("a whole partition", || {
        let client = cluster.leader_client("t", partition);
        let Ok(end) = client.offset_at("t", partition, LATEST) else { return false };
        while (log.len() as i64) < end {
            let Ok(batches) = client.fetch("t", partition, log.len() as i64) else { return false };
            for bytes in flushline_records::batch::split(&batches) {
                let origin = origin_of(bytes);
                // librdkafka may store records twice whenever it is made to number them anew.
                let epoch = flushline_records::batch::Header::new(bytes).unwrap().producer_epoch();
                assert_eq!(epoch, 0, "a producer has begun a new epoch in t-{partition}: {origin}");
                for Record { offset, value, .. } in decode(bytes) {
                    assert_eq!(offset, log.len() as i64, "in t-{partition}");
                    let value = value.unwrap();
                    let record = str::from_utf8(&value).unwrap().split(' ').next().unwrap();
                    if let Some(first) = origins.insert(record.to_owned(), origin.clone()) {
                        panic!("{record} is twice in t-{partition}: in {first}, and in {origin}");
                    }
                    log.push(record.to_owned());
                }
            }
            if batches.is_empty() {
                return false;
            }
        }
        true
    });
    log
}

/// Tells a retry that the broker has not recognized from one that its client has numbered anew.
fn origin_of(batch: &[u8]) -> String {
    let header = flushline_records::batch::Header::new(batch).unwrap();
    format!(
        "{} records at {}, leader epoch {:?}, producer {}/{}, sequence {}, time {}",
        header.record_count(),
        header.base_offset(),
        header.leader_epoch(),
        header.producer_id(),
        header.producer_epoch(),
        header.base_sequence(),
        header.max_timestamp(),
    )
}

fn verify_partition(partition: usize, log: &[String], reported: &Reported) {
    let mut counts = BTreeMap::<_, usize>::new();
    for (offset, record) in log.iter().enumerate() {
        let (producer, number) = record.split_once(':').unwrap();
        let due = counts.entry(producer).or_default();
        assert_eq!(number, due.to_string(), "{producer}'s record in t-{partition} at {offset}");
        *due += 1;
    }
    let mut acked = reported.acked.clone();
    for record in &reported.acked_without_offset {
        let offset = log.iter().position(|stored| stored == record);
        let offset = offset.unwrap_or_else(|| panic!("t-{partition} has lost {record}"));
        acked.push((offset as i64, record.clone()));
    }
    for (what, claims) in [("acknowledged", &acked), ("read", &reported.read)] {
        for (offset, record) in claims {
            assert_eq!(
                log.get(*offset as usize),
                Some(record),
                "{what} in t-{partition} at {offset}"
            );
        }
        let offsets = BTreeSet::from_iter(claims.iter().map(|(offset, _)| offset));
        assert_eq!(offsets.len(), log.len(), "the records that were {what} in t-{partition}");
    }
}

fn spawn(
    role: &str,
    name: &'static str,
    cluster: &Cluster,
    settings: &Value,
    reports: &Arc<Mutex<Reports>>,
) -> (Process, JoinHandle<()>) {
    let mut command = Command::new("python3");
    command.arg(python_program("steady_client.py"));
    command.args([role, name, &cluster.bootstrap(), &settings.to_string()]);
    let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let (lines, reports) =
        (BufReader::new(process.0.stdout.take().unwrap()).lines(), reports.clone());
    let listen = move || {
        for line in lines.map_while(Result::ok) {
            reports.lock().unwrap().note(name, &line);
        }
    };
    (process, std::thread::spawn(listen))
}

fn end(clients: &mut Vec<(Process, JoinHandle<()>)>) {
    for (process, _) in clients.iter_mut() {
        drop(process.0.stdin.take());
    }
    for (mut process, listener) in clients.drain(..) {
        assert!(process.exit().success(), "a client ended with an error");
        listener.join().unwrap();
    }
}

impl Reports {
    fn note(&mut self, client: &'static str, line: &str) {
        let number = |word: &str| word.parse::<i64>().expect(line);
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["acked", partition, "None", record, _] => {
                let reported = &mut self.partitions[number(partition) as usize];
                reported.acked_without_offset.push(record.into());
            }
            ["acked", partition, offset, record, sent_ms] => {
                let reported = &mut self.partitions[number(partition) as usize];
                reported.acked.push((number(offset), record.into()));
                reported.latest.insert(client, (number(sent_ms), number(offset)));
            }
            ["read", partition, offset, record] => {
                let reported = &mut self.partitions[number(partition) as usize];
                reported.read.push((number(offset), record.into()));
            }
            ["committed", partition, offset] => {
                let reported = &mut self.partitions[number(partition) as usize];
                reported.committed = reported.committed.max(number(offset));
            }
            _ => self.failures.push(format!("{client}: {line}")),
        }
    }
}
