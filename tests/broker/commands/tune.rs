//! `flushline tune`.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[test]
fn interrupted_tuner_leaves_no_broker_and_no_files() {
    let directory = scratch();
    let mut tuner =
        command_line("tune --duration 1000 --rate 100 --override journal.bytes=8388608");
    let mut tuner = Process::spawn(tuner.current_dir(directory.path()).stderr(Stdio::null()));
    let children = format!("/proc/{0}/task/{0}/children", tuner.0.id());
    let broker: u32 =
        wait_for("its broker", || fs::read_to_string(&children).unwrap().trim().parse().ok());
    assert_eq!(entries(directory.path()), 1);

    kill_process(Pid::from_child(&tuner.0), Signal::INT).unwrap();
    assert_eq!(tuner.exit().code(), Some(1));
    assert_eq!(entries(directory.path()), 0);
    assert!(!Path::new(&format!("/proc/{broker}")).exists());
}

#[test]
fn tuner_keeps_the_default_when_it_suffices_and_escapes_its_page() {
    let directory = scratch();
    let odd = directory.path().join("<script>&");
    fs::create_dir(&odd).unwrap();
    let words = format!(
        "tune {SHORT_RUN} --repeats 2 --rate 1600 --min-throughput 1 --json --report page.html"
    );
    let findings = run_in(&odd, &words).json();

    let settings = findings["settings"].as_array().unwrap();
    assert_eq!(settings.len(), 7);
    assert_eq!(settings[0]["lost_records"]["max"], 0.0);
    assert_eq!(settings[0]["unsynced_records_peak"]["max"], 0.0);
    assert!(settings[6]["unsynced_records_peak"]["max"].as_f64().unwrap() > 0.0);
    assert_eq!(settings[6]["window_ms"], 1000.0);
    let changes = findings["producer_changes"].as_array().unwrap();
    assert!(changes.iter().any(|change| change["producer"]["batching"]["linger_ms"] == 20));
    assert!(changes.iter().all(|change| change["lost_records"]["max"] == 0.0));
    assert_mentions(
        findings["advice"]["reason"].as_str().unwrap(),
        &["Keep syncing every acknowledgement"],
    );

    let page = fs::read_to_string(odd.join("page.html")).unwrap();
    assert_mentions(
        &page,
        &["&lt;script&gt;&amp;", "<svg", "Keep syncing every acknowledgement", "verdict met"],
    );
    assert!(!["<script", "src=", "href=", "NaN"].iter().any(|text| page.contains(text)));
    assert_eq!(entries(&odd), 1);
}

#[test]
fn tuner_learns_and_replays_a_topic_and_leaves_its_broker_as_it_was() {
    let broker = Broker::new();
    let metrics = broker.reserve_port();
    let broker = broker.with("metrics.listener", metrics.address()).started();
    let (client, directory) = (broker.client(), scratch());
    client.create_topic("orders", 1, &[("flush.messages", "1")]);
    let settings = || command(&broker, "configs --describe --all --entity-type topics").unwrap();
    let before = (client.topics(), settings());

    let words = "tune --watch 1 --replay --repeats 2 --warm-up 0 --duration 0.1 --max-mib 64 \
                 --override journal.bytes=8388608 --json --report page.html";
    let mut tuner = against(&broker, words);
    tuner.current_dir(directory.path());
    let (value, mut sent) = ("v".repeat(1000), 0_i32);
    let findings = std::thread::scope(|scope| {
        let tuner = scope.spawn(move || finish(tuner, b""));
        while !tuner.is_finished() {
            client.produce("orders", 0, batch(&[value.as_str()])).unwrap();
            sent += 1;
        }
        tuner.join().unwrap().json()
    });
    finish(against(&broker, "tune --topic missing"), b"").fails_with(&["UnknownTopic"]);

    assert_eq!(client.offset_at("orders", 0, LATEST), Ok(i64::from(sent)));
    assert_eq!(broker.metric("records_in_total"), f64::from(sent));
    assert_eq!((client.topics(), settings()), before);

    let topic = &findings["topics"][0];
    assert_eq!(
        (topic["name"].as_str(), topic["flush_messages"].as_u64()),
        (Some("orders"), Some(1))
    );
    let flags = topic["bench_flags"].as_str().unwrap();
    assert_mentions(flags, &["--partitions 1 ", "--batches-per-request 1 "]);
    assert_eq!(topic["bench"]["batch_size"], topic["bench"]["record_size"]);
    assert!((990..=1010).contains(&topic["bench"]["record_size"].as_u64().unwrap()), "{topic}");
    let changes = topic["replay"]["producer_changes"].as_array().unwrap();
    assert_eq!(changes.len(), 5);
    assert!(
        changes.iter().all(|it| it["predicted_records_per_second"]["min"].as_f64() > Some(0.0))
    );

    let page = fs::read_to_string(directory.path().join("page.html")).unwrap();
    assert_mentions(&page, &["Topic orders is limited by", "predicted records/s", "<svg"]);
    assert!(!page.contains("NaN"));
    assert_eq!(entries(directory.path()), 1);
    let words = format!("bench {flags} --warm-up 0 --duration 0.1");
    finish(against(&broker, &words), b"").success();
}

#[test]
fn tuner_says_why_it_has_nothing_to_go_by() {
    let broker = Broker::new().started();
    let closed = broker.reserve_port();
    for (words, cause) in [
        ("tune".to_owned(), "name them with --metrics"),
        (format!("tune --metrics {closed}"), "cannot read the metrics"),
        (format!("tune --watch 0.1 --metrics {}", broker.metrics_address()), "no busy topic"),
        ("tune --min-throughput 5".to_owned(), "add --replay"),
        ("tune --in-flight 1".to_owned(), "cannot be used with"),
    ] {
        finish(against(&broker, &words), b"").fails_with(&[cause]);
    }
}
