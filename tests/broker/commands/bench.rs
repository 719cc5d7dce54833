//! `flushline bench`, and the options that it shares with `bench suite` and `tune`.

use super::*;

#[test]
fn bench_reads_back_exactly_what_a_running_broker_stored() {
    let broker = Broker::new().started();
    let workload =
        "--partitions 7 --batches-per-request 3 --connections 2 --idempotent --compression lz4";
    // The second run starts in the middle of the topic.
    let mut verified = 0.0;
    for _ in 0..2 {
        let words =
            format!("bench {workload} --warm-up 0 --duration 100 --max-mib 4 --verify --json");
        let report = finish(against(&broker, &words), b"").json();
        assert_eq!(report["ended_early"], true);
        verified += report["verified_records"].as_f64().unwrap();
        assert_eq!(broker.metric("records_in_total"), verified);
    }
    assert!((0..7).all(|partition| broker.client().offset_at(
        "flushline-bench",
        partition,
        LATEST
    ) != Ok(0)));
}

#[test]
fn bench_posts_over_http_to_a_running_broker_or_its_own() {
    let broker = Broker::new().started();
    let workload = "--partitions 2 --connections 3 --record-size 200 --warm-up 0 --max-mib 2";
    let words = format!("bench --http {} {workload} --json", broker.http_address());
    let report = finish(against(&broker, &words), b"").json();
    assert!(broker.metric("records_in_total") >= report["records"].as_f64().unwrap());
    let value = &broker.client().values("flushline-bench", 1)[0];
    assert_eq!(value.len(), 200);
    assert_eq!(serde_json::from_slice::<Value>(value).unwrap()["level"], "info");

    let directory = scratch();
    let report =
        run_in(directory.path(), &format!("bench --http {SHORT_RUN} --record-size 9 --json"))
            .json();
    assert_eq!(report["protocol"], "http");
    assert!(report["broker"]["syncs"].as_u64() > Some(0));
}

#[test]
fn bench_measures_its_own_broker_and_removes_it() {
    let directory = scratch();
    let report =
        run_in(directory.path(), &format!("bench {SHORT_RUN} --rate 1600 --consume --json")).json();
    let number = |path| report.pointer(path).and_then(Value::as_f64).expect(path);
    assert!(number("/records") <= 1600.0 * (number("/seconds") + 1.0), "the rate was passed");
    assert!(number("/broker/syncs") > 0.0 && number("/broker/written_bytes") > 0.0);
    assert!(number("/produce_to_consume/p50_ms") > 0.0);
    assert_eq!(entries(directory.path()), 0);
}

#[test]
fn bench_starts_a_node_for_each_replica_and_sums_what_they_write() {
    let directory = scratch();
    let words = format!(
        "bench {SHORT_RUN} --replication-factor 3 --partitions 3 --rate 1600 --verify --json"
    );
    let report = run_in(directory.path(), &words).json();
    let number = |path| report.pointer(path).and_then(Value::as_f64).expect(path);
    assert!(number("/broker/written_bytes") > 2.5 * number("/bytes"), "{report}");
    assert!(number("/verified_records") >= number("/records"));
    assert_eq!(entries(directory.path()), 0);
}

#[test]
fn bench_gives_its_topic_the_replication_factor_or_refuses() {
    let cluster = Cluster::new(2).started();
    let bench = |factor| {
        let words = format!("bench --replication-factor {factor} --warm-up 0 --max-mib 1");
        finish(against(&cluster[1], &words), b"")
    };
    bench(2).success();
    assert_eq!(cluster.partition_infos_at(1, "flushline-bench")[0].replicas.len(), 2);
    bench(1).fails_with(&["exists with 2 replica(s)"]);
}

#[test]
fn bad_options_are_refused_before_anything_is_written() {
    let directory = scratch();
    for (words, cause) in [
        ("bench --override log.dirs=real", "cannot override log.dirs"),
        ("bench --override log.segment.bytes=x", "log.segment.bytes=x"),
        ("bench --override controller.quorum.voters=1@127.0.0.1:1", "cannot override controller"),
        ("bench --command-config client.properties", "--bootstrap-server"),
        ("bench suite --baseline missing", "is no file"),
        ("bench suite --kafka missing", "name the libs directory"),
        ("bench suite --compare missing", "cannot read --compare"),
        ("bench suite --report missing/page.html", "cannot write --report"),
        ("tune --replication-factor 3 --acks 1", "use --acks all"),
        ("bench --batches-per-request 2", "raise --partitions"),
        ("bench --connections 10000 --in-flight 10000", "the limit is 1024 MiB"),
        ("bench --http --idempotent", "cannot be used with"),
        ("bench --http 127.0.0.1:0", "go together"),
        ("bench --acks 0 --verify", "--acks 0"),
        ("bench --duration NaN", "expected seconds"),
        ("tune --dir missing", "existing, writable directory"),
        ("tune --report missing/page.html", "cannot write --report"),
        ("tune --override log.flush.interval.ms=5", "--max-loss-ms"),
    ] {
        run_in(directory.path(), words).fails_with(&[cause]);
    }
    assert_eq!(entries(directory.path()), 0);
}
