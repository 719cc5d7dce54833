//! A record that gets a 200 is as durable as one that is acknowledged through Kafka's protocol.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::harness::*;

/// Posts from several connections until `crash` has ended the broker, and then finds each record
/// that got a 200 at the offset that it was given.
fn crash_under_load(broker: Broker, rounds: u64, crash: impl Fn(&mut Broker, u64)) {
    let mut broker = broker.with("num.partitions", 3).started();
    let mut acknowledged = Vec::new();
    for round in 0..rounds {
        let answered = &AtomicUsize::new(0);
        let post_until_cut = |mut http: Http, sender: usize| {
            let mut acknowledged = Vec::new();
            for request in 0.. {
                let (count, padding) = if sender == 0 { (200, 1000) } else { (sender, 10) };
                let line = |n| format!("{round} {sender} {request} {n} {}", "x".repeat(padding));
                let lines: Vec<_> = (0..count).map(line).collect();
                let sent = http.send(post_request("/topics/t", &[TEXT], lines.join("\n")));
                let Ok(Response { status: 200, mut json, .. }) = sent.and_then(|()| http.receive())
                else {
                    break;
                };
                acknowledged.push((json["offsets"][0].take(), lines));
                answered.fetch_add(1, Relaxed);
            }
            acknowledged
        };
        std::thread::scope(|scope| {
            let connections: Vec<_> = (0..6).map(|sender| (broker.http(), sender)).collect();
            let spawn = |(http, sender)| scope.spawn(move || post_until_cut(http, sender));
            let senders: Vec<_> = connections.into_iter().map(spawn).collect();
            wait_until("posts to be answered", || answered.load(Relaxed) >= 60);
            crash(&mut broker, round);
            acknowledged.extend(senders.into_iter().flat_map(|sender| sender.join().unwrap()));
        });

        broker.start();
        let stored = [0, 1, 2].map(|partition| broker.client().values("t", partition));
        for (run, lines) in &acknowledged {
            let [partition, offset] =
                ["partition", "offset"].map(|name| run[name].as_u64().unwrap() as usize);
            let found = stored[partition].get(offset..offset + lines.len());
            assert!(found.is_some_and(|found| found == lines), "{run} is lost");
        }
    }
}

#[test]
fn kill_loses_no_record_that_got_a_200() {
    crash_under_load(Broker::new(), 2, |broker, _| broker.kill());
}

#[test]
#[ignore = "needs root and FUSE"]
fn power_cut_loses_no_record_that_got_a_200() {
    let (disk, seed) = (VolatileDisk::up(&[]), seed());
    crash_under_load(disk.broker(), env_number("FLUSHLINE_TEST_POWER_CUTS", 4), |broker, round| {
        disk.cut();
        broker.power_off();
        disk.restore(if round % 2 == 0 { Keep::None } else { Keep::Some(seed + round) });
    });
}

#[test]
#[ignore = "needs root and FUSE"]
fn failed_sync_gets_503_and_no_offset() {
    let disk = VolatileDisk::up(&[]);
    let broker = disk.broker().started();
    let mut http = broker.http();
    http.post("/topics/t", &[TEXT], "a").ok();
    disk.fail_flushes();
    let reply = http.post("/topics/t", &[TEXT], "b").fails(503, &["partition 0"]);
    assert_eq!((&reply["records"], &reply["offsets"]), (&json!(0), &json!([])));
    let proxy = "Content-Type: application/vnd.kafka.json.v2+json";
    let reply = http.post("/topics/t", &[proxy], r#"{"records":[{"value":1}]}"#).fails(503, &[]);
    assert_eq!(reply["offsets"][0]["error_code"], 50003);
}

#[test]
fn topic_with_a_window_answers_from_memory() {
    let mut broker = Broker::new().with("num.cores", 1).started();
    broker.client().create_topic("t", 1, &[("flush.ms", FOREVER_MS), ("flush.messages", "3")]);
    let mut http = broker.http();
    http.post("/topics/t", &[TEXT], "a\nb\nc").ok();
    assert_eq!(broker.metric("unsynced_records"), 0.0);
    broker.client().create_topic("u", 1, &[("flush.ms", FOREVER_MS)]);
    broker.client().await_pending_commits();
    http.post("/topics/u", &[TEXT], "d").ok();
    assert_eq!(broker.metric("unsynced_records"), 1.0);
    broker.crash_and_restart();
    assert_eq!(broker.client().values("t", 0), ["a", "b", "c"]);
    assert!(broker.client().values("u", 0).is_empty());
}

#[test]
fn sigterm_lets_a_begun_request_finish() {
    let mut broker = Broker::new().started();
    let (mut begun, mut idle) = (broker.http(), broker.http());
    idle.get("/topics").ok();
    let head = post_head("/topics/t", &[TEXT, "Content-Length: 1", "Expect: 100-continue"]);
    assert_eq!(begun.exchange(head).status, 100);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            idle.await_close();
            begun.exchange("a").ok();
        });
        broker.stop();
    });
    broker.start();
    assert_eq!(broker.client().values("t", 0), ["a"]);
}

#[test]
fn single_records_of_256_connections_share_syncs() {
    let broker = Broker::new().with("num.partitions", 8).started();
    let mut connections: Vec<_> = (0..256).map(|_| broker.http()).collect();
    let mut post_from_all = || {
        // Otherwise a fast disk could keep up with this one thread.
        broker.signal(Signal::STOP);
        for http in &mut connections {
            http.send(post_request("/topics/t", &[JSON], "{}")).unwrap();
        }
        broker.signal(Signal::CONT);
        for http in &mut connections {
            http.receive().unwrap().ok();
        }
    };
    // The first requests all find the topic missing, and create it.
    post_from_all();
    let before = broker.metric("syncs_total");
    post_from_all();
    let syncs = broker.metric("syncs_total") - before;
    assert!((1.0..=128.0).contains(&syncs), "{syncs} syncs for 256 requests");
    assert_eq!(broker.metric("records_in_total"), 512.0);
}
