//! What the metrics tell of one topic's producers, and the workload that resembles them.

use std::collections::BTreeMap;

use flushline_bench::{Acks, Workload};
use flushline_records::batch::{Codec, HEADER_LEN};
use serde::Serialize;

use super::describe::TopicConfig;
use super::metrics::{Interval, ratio};
use crate::change::{Constraints, IN_FLIGHT_USUAL};

pub(super) const RECORDS: &str = "flushline_topic_records_in_total";
pub(super) const REQUEST_SECONDS: &str = "flushline_topic_produce_seconds_total";
const REQUESTS: &str = "flushline_topic_produce_requests_total";
const BYTES: &str = "flushline_topic_bytes_in_total";
const CORE_CPU: &str = "flushline_core_cpu_seconds_total";
const SYNC_SECONDS: &str = "flushline_sync_duration_seconds";

/// A topic with fewer requests in a second is not busy.
const BUSY_REQUESTS: f64 = 1.0;
/// What the framing of a record adds to its value.
const RECORD_FRAMING_BYTES: f64 = 9.0;
/// A producer that keeps one request in flight has at most one in the broker, give or take the
/// timing of the scrapes.
pub(super) const ONE_IN_FLIGHT: f64 = 1.05;
/// The share of a round trip that is taken to pass in the broker, when several requests are in
/// flight. The rest passes in sockets and in the client.
const SHARE_IN_BROKER: f64 = 0.8;
/// Limits on a replay, so that its broker starts quickly.
const PARTITIONS_MAX: usize = 1000;
const CONNECTIONS_MAX: u32 = 200;
const NODES_MAX: usize = 5;
const BATCH_BYTES_MAX: u32 = 64 << 20;

/// One topic's produce requests, over all nodes. Figures are means.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Traffic {
    pub(super) records_per_second: f64,
    /// As stored, so after compression.
    pub(super) bytes_per_second: f64,
    pub(super) records_per_batch: f64,
    pub(super) batch_bytes: f64,
    pub(super) batches_per_request: f64,
    /// Those that the brokers have received and not yet answered.
    pub(super) requests_in_flight: f64,
    pub(super) request_ms: f64,
    pub(super) compressed_share: f64,
    /// The nodes that got requests.
    pub(super) leaders: usize,
    /// The node at which its requests spent the most time.
    pub(super) node: NodeLoad,
}

/// One node's work, for all its topics.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct NodeLoad {
    /// The topic's share of the node's requests or of its bytes, whichever is higher.
    pub(super) topic_share: f64,
    /// Of the busiest core.
    pub(super) cpu_share: f64,
    /// The share of the time in which a core had a commit in flight, for the core with the most.
    pub(super) disk_wait_share: f64,
    pub(super) disk_bytes_per_second: f64,
    pub(super) sync_ms: f64,
    /// The bound of its histogram bucket.
    pub(super) sync_p99_ms: Option<f64>,
    pub(super) sync_bytes: f64,
    pub(super) stages_ms: BTreeMap<&'static str, f64>,
}

/// In the order in which a request passes them.
pub(super) const STAGES: [&str; 6] =
    ["validation", "queue", "write", "sync", "replication", "reply"];

/// The busy topics. The one whose requests spent the most time in the brokers comes first.
pub(super) fn busy_topics(nodes: &[Interval]) -> Vec<&str> {
    let mut names: Vec<&str> = nodes.iter().flat_map(|node| node.after.labels(REQUESTS)).collect();
    names.sort_unstable();
    names.dedup();
    names.retain(|name| total(nodes, REQUESTS, name) >= BUSY_REQUESTS);
    let waiting = |name: &str| total(nodes, REQUEST_SECONDS, name);
    names.sort_unstable_by(|a, b| waiting(b).total_cmp(&waiting(a)));
    names
}

fn total(nodes: &[Interval], metric: &str, topic: &str) -> f64 {
    nodes.iter().map(|node| node.rate(metric, topic)).sum()
}

impl Traffic {
    /// `None` if no request appended a record to `topic`.
    pub(super) fn of(nodes: &[Interval], topic: &str) -> Option<Self> {
        let sum = |metric: &str| total(nodes, metric, topic);
        let (records, requests) = (sum(RECORDS), sum(REQUESTS));
        let batches = sum("flushline_topic_batches_in_total");
        if records <= 0.0 || requests <= 0.0 {
            return None;
        }
        let waiting = |node: &Interval| node.rate(REQUEST_SECONDS, topic);
        let busiest = nodes.iter().max_by(|a, b| waiting(a).total_cmp(&waiting(b)))?;
        Some(Self {
            records_per_second: records,
            bytes_per_second: sum(BYTES),
            records_per_batch: ratio(records, batches),
            batch_bytes: ratio(sum(BYTES), batches),
            batches_per_request: batches / requests,
            requests_in_flight: sum(REQUEST_SECONDS),
            request_ms: 1e3 * sum(REQUEST_SECONDS) / requests,
            compressed_share: ratio(sum("flushline_topic_compressed_batches_in_total"), batches),
            leaders: nodes.iter().filter(|node| node.rate(REQUESTS, topic) > 0.0).count(),
            node: NodeLoad::of(busiest, topic),
        })
    }

    pub(super) fn constraints(&self, config: &TopicConfig) -> Constraints {
        let is_compressed = self.compressed_share >= 0.5;
        Constraints { batch_bytes_max: config.max_message_bytes, is_compressed }
    }

    /// The same requests, sent without a pause. Keys and headers count as part of the value, and
    /// compressed records stand for plain ones of their stored size.
    pub(super) fn workload(&self, config: &TopicConfig) -> Workload {
        let records = (self.records_per_batch.round() as u32).max(1);
        let stored = ratio(self.batch_bytes - HEADER_LEN as f64, self.records_per_batch);
        let record_size =
            ((stored - RECORD_FRAMING_BYTES).round() as u32).clamp(1, BATCH_BYTES_MAX);
        let partitions = config.partitions.clamp(1, PARTITIONS_MAX) as u32;
        let nodes = config.replication_factor.min(NODES_MAX) as u16;
        let (connections, in_flight) =
            pipelines(ratio(self.requests_in_flight, self.leaders as f64));
        Workload {
            partitions,
            replication_factor: (nodes > 1).then_some(nodes),
            record_size,
            batch_size: records.saturating_mul(record_size).min(BATCH_BYTES_MAX),
            batches_per_request: Some(
                (self.batches_per_request.round() as u32).clamp(1, partitions),
            ),
            connections,
            in_flight,
            acks: Acks::All,
            compression: Codec::None,
            idempotent: false,
            keyed: false,
            rate: None,
        }
    }
}

/// The connections, and the requests in flight on each, that keep this many requests in a broker.
/// The broker cannot tell how they are spread, so beyond a few they are taken for stock producers.
fn pipelines(in_broker: f64) -> (u32, u32) {
    let in_flight = in_broker / SHARE_IN_BROKER;
    if in_broker <= ONE_IN_FLIGHT {
        (1, 1)
    } else if in_flight < 3.5 {
        (1, (in_flight.round() as u32).max(2))
    } else {
        let connections = (in_flight / f64::from(IN_FLIGHT_USUAL)).round() as u32;
        (connections.clamp(1, CONNECTIONS_MAX), IN_FLIGHT_USUAL)
    }
}

impl NodeLoad {
    fn of(node: &Interval, topic: &str) -> Self {
        let share = |metric: &str| ratio(node.rate(metric, topic), node.rates(metric).iter().sum());
        let highest = |metric: &str| node.rates(metric).into_iter().fold(0_f64, f64::max).min(1.0);
        let mut stages_ms = BTreeMap::new();
        for stage in STAGES {
            stages_ms.insert(stage, 1e3 * node.mean("flushline_produce_stage_seconds", stage));
        }
        Self {
            topic_share: share(REQUESTS).max(share(BYTES)),
            cpu_share: highest(CORE_CPU),
            disk_wait_share: highest("flushline_core_disk_wait_seconds_total"),
            disk_bytes_per_second: node.rate("flushline_disk_written_bytes_total", ""),
            sync_ms: 1e3 * node.mean(SYNC_SECONDS, ""),
            sync_p99_ms: node.p99_bound(SYNC_SECONDS).map(|seconds| 1e3 * seconds),
            sync_bytes: node.mean("flushline_commit_bytes", ""),
            stages_ms,
        }
    }

    pub(super) fn stage_ms(&self, stage: &str) -> f64 {
        self.stages_ms.get(stage).copied().unwrap_or(0.0)
    }

    /// The share of a request's time in the broker that passes in `stages`.
    pub(super) fn share_of(&self, stages: &[&str]) -> f64 {
        ratio(stages.iter().map(|stage| self.stage_ms(stage)).sum(), self.stages_ms.values().sum())
    }
}

/// The cores of all nodes.
pub(super) fn cores(nodes: &[Interval]) -> usize {
    nodes.iter().map(|node| node.after.labels(CORE_CPU).len()).sum()
}

#[cfg(test)]
mod tests {
    use super::super::metrics::Metrics;
    use super::*;
    use crate::setting::Setting;

    /// A node that took ten seconds of requests, each with two batches of ten 100-byte records.
    fn node(topics: &[(&str, f64, f64)]) -> Interval {
        let mut page = String::new();
        for &(topic, requests, seconds) in topics {
            for (metric, value) in [
                (REQUESTS, requests),
                (REQUEST_SECONDS, seconds),
                ("flushline_topic_batches_in_total", 2.0 * requests),
                (RECORDS, 20.0 * requests),
                (BYTES, 2.0 * requests * (61.0 + 10.0 * 109.0)),
            ] {
                page += &format!("{metric}{{topic=\"{topic}\"}} {value}\n");
            }
        }
        Interval { before: Metrics::default(), after: Metrics::parse(&page), seconds: 10.0 }
    }

    #[test]
    fn shape_is_learnt_from_the_counters_of_all_nodes() {
        let nodes = [
            node(&[("a", 500.0, 1.0), ("b", 1000.0, 40.0), ("rare", 2.0, 90.0)]),
            node(&[("b", 1000.0, 44.0), ("idle", 0.0, 0.0)]),
        ];
        assert_eq!(busy_topics(&nodes), ["b", "a"]);
        assert!(Traffic::of(&nodes, "idle").is_none());

        let traffic = Traffic::of(&nodes, "b").unwrap();
        assert_eq!((traffic.records_per_second, traffic.leaders), (4000.0, 2));
        let config = TopicConfig {
            partitions: 6,
            replication_factor: 1,
            setting: Setting::default(),
            max_message_bytes: 1 << 20,
        };
        assert_eq!(
            traffic.workload(&config).to_string(),
            "100-byte records, 10 a batch, 2 batches a request, 6 partitions, 1 connection with 5 \
             in flight, acks=all"
        );
    }

    #[test]
    fn requests_in_the_broker_are_fewer_than_those_in_flight() {
        let found = [0.2, 0.9, 1.6, 3.2, 8.5, 1e30].map(pipelines);
        assert_eq!(found, [(1, 1), (1, 1), (1, 2), (1, 5), (2, 5), (CONNECTIONS_MAX, 5)]);
    }
}
