//! `/metrics`: what it counts, and what Prometheus makes of it.

mod prometheus;
mod stages;

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::DeleteTopicsRequest;

use crate::harness::*;

/// The value of each series whose name and labels start with `prefix`.
fn values(page: &str, prefix: &str) -> Vec<f64> {
    let series = page.lines().filter(|line| line.starts_with(prefix));
    series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn manual_lists_exactly_the_exported_metrics() {
    let page = Broker::new().with("metrics.partitions.enable", true).started().get("/metrics").1;
    let exported: BTreeSet<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    let listed: BTreeSet<_> = include_str!("../../../docs/metrics.md")
        .lines()
        .filter_map(|line| {
            let (name, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
            Some((name.split('{').next()?, rest.split(' ').next()?))
        })
        .filter(|(name, _)| !name.starts_with('/'))
        .collect();
    let differences: Vec<_> = listed.symmetric_difference(&exported).collect();
    assert!(differences.is_empty(), "only listed, or only exported: {differences:?}");
}

#[test]
fn topic_is_counted_over_its_partitions_until_it_is_deleted() {
    let broker = Broker::new().started();
    let client = broker.client();
    let records = batch(&["a", "b", "c"]);
    client.create_topic("idle", 1, &[]);
    for _ in 0..2 {
        client.create_topic("busy", 4, &[]);
        for partition in 0..4 {
            client.produce("busy", partition, records.clone()).unwrap();
        }
        // Connections are assigned to the cores in turn.
        let fetch = |partition| broker.client().fetch("busy", partition, 0).unwrap().len();
        let fetched = fetch(0) + fetch(0) + fetch(1);
        // This fetch's first read is below `min_bytes`, and must not be counted as sent.
        let waiting = fetch_request("busy", 2, 0).with_min_bytes(1 << 20).with_max_wait_ms(1);
        assert!(crate::harness::fetched(client.call(&waiting)).is_ok());

        let bytes = 4 * records.len();
        for (name, expected) in [
            ("records_in_total", 12),
            ("bytes_in_total", bytes),
            ("bytes_out_total", fetched + records.len()),
            ("partitions", 4),
        ] {
            assert_eq!(broker.metric(&format!("topic_{name}{{topic=\"busy\"}}")), expected as f64);
        }
        assert!(broker.metric("topic_size_bytes{topic=\"busy\"}") >= bytes as f64);
        assert_eq!(broker.metric("topic_bytes_in_total{topic=\"idle\"}"), 0.0);
        assert!(!broker.get("/metrics").1.contains("partition=\""));

        client.call_version(
            5,
            &DeleteTopicsRequest::default().with_topic_names(vec![text("busy").into()]),
        );
        assert!(!broker.get("/metrics").1.contains("busy"));
    }
    let page = broker.get("/metrics").1;
    assert_eq!(values(&page, "flushline_core_records_total").iter().sum::<f64>(), 24.0);
    assert_eq!(values(&page, "flushline_core_partitions").iter().sum::<f64>(), 1.0);
    assert_eq!(values(&page, "flushline_core_cpu_seconds_total").len(), 2);
}

#[test]
fn each_of_many_partitions_has_its_series_when_asked_for() {
    let broker = Broker::new().with("metrics.partitions.enable", true).started();
    let client = broker.client();
    client.create_topic("t", 1500, &[]);
    client.produce("t", 1499, batch(&["a", "b"])).unwrap();
    let ends = values(&broker.get("/metrics").1, "flushline_partition_end_offset");
    assert_eq!((ends.len(), ends.iter().sum()), (1500, 2.0));
    assert_eq!(broker.metric("partition_end_offset{topic=\"t\",partition=\"1499\"}"), 2.0);
}

#[test]
fn window_is_measured_against_its_own_topics_bound() {
    let broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("strict", 1, &[]);
    client.create_topic("wide", 1, &[("flush.ms", FOREVER_MS), ("flush.messages", "1001")]);
    client.create_topic("narrow", 2, &[("flush.ms", FOREVER_MS), ("flush.messages", "11")]);
    client.await_pending_commits();
    client.produce("narrow", 0, batch(&["a"; 4])).unwrap();
    client.produce("narrow", 1, batch(&["a"; 2])).unwrap();

    assert_eq!(broker.metric("topic_flush_window_used_ratio{topic=\"narrow\"}"), 0.4);
    assert_eq!(broker.metric("topic_unsynced_records{topic=\"narrow\"}"), 6.0);
    assert_eq!(broker.metric("topic_flush_window_seconds{topic=\"narrow\"}"), 3600.0);
    let used = values(&broker.get("/metrics").1, "flushline_topic_flush_window_used_ratio");
    assert_eq!(used, [0.4, 0.0]);
}

#[test]
fn errors_are_counted_by_request_and_code_over_all_cores() {
    let broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[]);
    for client in [broker.client(), broker.client()] {
        client.call(&produce_request("t", [0, 1, 2].map(|index| (index, batch(&["v"])))));
        assert_eq!(client.fetch("t", 0, 99), Err(OffsetOutOfRange));
        client.call(&create_request("t", 1, &[]));
    }
    let page = broker.get("/metrics").1;
    let errors: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("flushline_request_errors_total"))
        .collect();
    let expected = [
        r#"{request="CreateTopics",error="TOPIC_ALREADY_EXISTS"} 2"#,
        r#"{request="Fetch",error="OFFSET_OUT_OF_RANGE"} 2"#,
        r#"{request="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"} 4"#,
    ];
    assert_eq!(errors, expected);
}
