//! Where a produce request's time goes: the stages, the line about a stall, and each topic's share.

use std::time::{Duration, Instant};

use flushline_records::batch::{BatchBuilder, Codec};

use super::values;
use crate::harness::*;

const STAGES: [&str; 6] = ["queue", "validation", "write", "sync", "replication", "reply"];

fn seconds_in(broker: &Broker, stage: &str) -> f64 {
    broker.metric(&format!("produce_stage_seconds_sum{{stage=\"{stage}\"}}"))
}

fn seconds_in_all_stages(broker: &Broker) -> f64 {
    STAGES.iter().map(|stage| seconds_in(broker, stage)).sum()
}

#[test]
fn every_request_is_in_every_stage_and_the_stages_make_up_its_latency() {
    let broker = Broker::new().started();
    broker.client().create_topic("t", 4, &[]);
    for client in [broker.client(), broker.client()] {
        client.produce("t", 0, batch(&["v"])).unwrap();
        client.call(&produce_request("t", [0, 1, 2, 3].map(|index| (index, batch(&["v"])))));
        client.produce("t", 99, batch(&["v"])).unwrap_err();
    }
    broker.http().post("/topics/t", &["Content-Type: application/json"], "{}").ok();

    let page = broker.get("/metrics").1;
    assert_eq!(values(&page, "flushline_produce_stage_seconds_count"), [7.0; 6]);
    for stage in STAGES {
        let prefix = format!("flushline_produce_stage_seconds_bucket{{stage=\"{stage}\"");
        let buckets = values(&page, &prefix);
        assert!(buckets.is_sorted() && buckets.last() == Some(&7.0), "{stage}: {buckets:?}");
        assert_eq!(seconds_in(&broker, stage) > 0.0, stage != "replication", "{stage}");
    }
    // The histogram of whole latencies keeps two significant figures.
    broker.await_metric("produce_latency_seconds_count", |count| count == 7.0);
    let ratio = seconds_in_all_stages(&broker) / broker.metric("produce_latency_seconds_sum");
    assert!((0.99..1.01).contains(&ratio), "{ratio}");
}

#[test]
fn flush_window_spares_the_sync_stage_until_its_bound_holds_a_request_back() {
    let broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 1, &[("flush.ms", FOREVER_MS), ("flush.messages", "11")]);
    client.await_pending_commits();
    let before = ["sync", "write"].map(|stage| seconds_in(&broker, stage));
    client.produce("t", 0, batch(&["v"])).unwrap();
    assert_eq!(seconds_in(&broker, "sync"), before[0]);

    client.produce("t", 0, batch(&["v"; 20])).unwrap();
    assert!(seconds_in(&broker, "sync") > before[0]);
    assert_eq!(seconds_in(&broker, "write"), before[1]);
}

#[test]
fn topic_counts_its_batches_its_requests_and_their_time() {
    let broker = Broker::new().started();
    let client = broker.client();
    for topic in ["a", "b", "idle"] {
        client.create_topic(topic, 4, &[]);
    }
    let to_all = |topic| produce_request(topic, [0, 1, 2, 3].map(|index| (index, batch(&["v"]))));
    let mut to_both = to_all("a");
    to_both.topic_data.extend(to_all("b").topic_data);
    client.call(&to_both);
    let first_seconds = seconds_in_all_stages(&broker);
    // The second is a duplicate. It takes a request's time, and adds no batch.
    let producer = BatchBuilder::new(Codec::Lz4).producer(client.new_producer_id(), 0, 0);
    let compressed = batch_of(producer, &["v"; 100]);
    for _ in 0..2 {
        assert_eq!(broker.client().produce("a", 0, compressed.clone()), Ok(1));
    }

    let page = broker.get("/metrics").1;
    let of_topics = |name: &str| values(&page, &format!("flushline_topic_{name}_total"));
    assert_eq!(of_topics("batches_in"), [5.0, 4.0, 0.0]);
    assert_eq!(of_topics("compressed_batches_in"), [1.0, 0.0, 0.0]);
    assert_eq!(of_topics("produce_requests"), [3.0, 1.0, 0.0]);
    let seconds = of_topics("produce_seconds");
    let expected = [seconds_in_all_stages(&broker), first_seconds, 0.0];
    let is_close = seconds.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9);
    assert!(seconds.len() == 3 && is_close, "{seconds:?} is not {expected:?}");
}

#[test]
fn paused_follower_is_named_as_the_cause_of_a_stall_once_a_minute() {
    const CAUSE: &str = "longest in the replication stage";
    let began = Instant::now();
    let mut cluster = Cluster::new(3).started();
    let leader = cluster.controller();
    let follower = leader % 3 + 1;
    cluster.create_topic_on("t", &[&[leader, follower]], &[]);
    let client = cluster.leader_client("t", 0);

    let slow_requests = |broker: &Broker| {
        let bucket = r#"produce_stage_seconds_bucket{stage="replication",le="0.025"}"#;
        broker.metric(r#"produce_stage_seconds_count{stage="replication"}"#) - broker.metric(bucket)
    };
    wait_until("three stalls, and a line about them", || {
        cluster[follower].pause();
        let response = client.connection.send(&produce_request("t", [(0, batch(&["v"]))]));
        std::thread::sleep(Duration::from_millis(100));
        cluster[follower].resume();
        produced(&block_on(response).unwrap())[0].unwrap();
        slow_requests(&cluster[leader]) >= 3.0 && cluster[leader].log().contains(CAUSE)
    });

    let log = cluster[leader].log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains(CAUSE)).collect();
    assert_mentions(lines[0], &["WARN", "to t-0 stalled for", "a follower in the ISR"]);
    assert!(lines.len() as u64 <= 1 + began.elapsed().as_secs() / 60, "{lines:#?}");
}

#[test]
#[ignore = "needs root and FUSE"]
fn slow_disk_is_named_as_the_cause_of_a_stall() {
    let disk = VolatileDisk::up(&["--flush-ms", "40"]);
    let broker = disk.broker().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    wait_until("the cause", || {
        client.produce("t", 0, batch(&["v"])).unwrap();
        broker.log().contains("the disk was slow")
    });
    assert_mentions(&broker.log(), &["longest in the sync stage"]);
    assert!(seconds_in(&broker, "sync") >= 0.04);
}
