//! A crash of the process loses nothing of a flush window, and a power cut no more than its bound.

use std::fs;
use std::time::Duration;

use crate::harness::*;

/// Each topic with its `flush.ms` and `flush.messages`.
const WINDOWS: [(&str, Option<u64>, Option<usize>); 3] =
    [("time", Some(40), None), ("count", None, Some(20)), ("both", Some(40), Some(20))];

/// The time bound of a window that names only a count.
const DEFAULT_MS: u64 = 1000;

/// Crashes a one-core broker under load, and returns the number of records that were lost. `strict`
/// adds a topic without a window, whose commits also sync the windowed records.
fn crash_under_load(
    broker: Broker,
    strict: bool,
    mut crash: impl FnMut(&mut Broker, u64),
) -> usize {
    let mut broker = broker.with("num.cores", 1).started();
    let (client, seed, mut load) = (broker.client(), seed(), VerifiableLoad::new());
    for (topic, ms, messages) in WINDOWS {
        let (ms, messages) = (ms.map(|n| n.to_string()), messages.map(|n| n.to_string()));
        let settings = [("flush.ms", ms.as_deref()), ("flush.messages", messages.as_deref())];
        let settings = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
        client.create_topic(topic, 2, &Vec::from_iter(settings));
        load = load.producer(topic, 0..2, BatchSizes::Small, seed);
    }
    if strict {
        client.create_topic("strict", 2, &[]);
        load = load.producer("strict", 0..2, BatchSizes::SmallAndLarge, seed);
    }

    let mut lost = 0;
    for round in 0..env_number("FLUSHLINE_TEST_POWER_CUTS", 4) {
        load.run(&mut broker, 10 + round % 4 * 7, |broker| crash(broker, seed + round));
        broker.start();
        for loss in load.verify(&broker) {
            let window = WINDOWS.into_iter().find(|(topic, ..)| *topic == loss.topic);
            let (_, ms, messages) = window.unwrap_or_else(|| panic!("no window allows {loss:?}"));
            assert!(loss.span <= Duration::from_millis(ms.unwrap_or(DEFAULT_MS)), "{loss:?}");
            assert!(loss.records < messages.unwrap_or(usize::MAX), "{loss:?}");
            println!("{loss:?}");
            lost += loss.records;
        }
    }
    lost
}

fn cut_power_under_load(options: &[&str], strict: bool) {
    let disk = VolatileDisk::up(options);
    crash_under_load(disk.broker(), strict, |broker, seed| {
        disk.cut();
        broker.power_off();
        disk.restore(if seed % 2 == 0 { Keep::None } else { Keep::Some(seed) });
    });
}

#[test]
fn crash_of_the_process_loses_nothing_of_any_window() {
    for (broker, strict) in [(Broker::new(), false), (Broker::new().without_io_uring(), true)] {
        let kill = |broker: &mut Broker, seed| {
            broker.kill_process();
            broker.set("num.cores", 1 + seed / 2 % 2);
        };
        assert_eq!(crash_under_load(broker, strict, kill), 0);
    }
}

#[test]
fn crash_of_the_kernel_loses_no_more_than_each_window() {
    for strict in [false, true] {
        crash_under_load(Broker::new(), strict, |broker, _| broker.kill());
    }
}

#[test]
#[ignore = "needs root and FUSE"]
fn power_cut_loses_no_more_than_each_window() {
    cut_power_under_load(&[], false);
    cut_power_under_load(&["--fs", "xfs"], true);
}

#[test]
#[ignore = "needs root and FUSE"]
fn windows_hold_on_a_disk_that_is_slower_than_they_are() {
    cut_power_under_load(&["--flush-ms", "100"], false);
    cut_power_under_load(&["--flush-ms", "100"], true);
}

#[test]
fn sigterm_loses_nothing_of_a_window() {
    assert_eq!(crash_under_load(Broker::new(), false, |broker, _| broker.stop()), 0);
}

/// A broker whose topic `t` is never synced for the sake of its window.
fn with_endless_window(broker: Broker) -> Broker {
    let broker = broker.with("log.flush.interval.ms", FOREVER_MS).started();
    broker.client().create_topic("t", 1, &[]);
    broker
}

fn write_unsynced(broker: &Broker, value: &str) {
    broker.client().await_pending_commits();
    broker.client().produce("t", 0, batch(&[value])).unwrap();
    assert_eq!(broker.metric("unsynced_records"), 1.0);
}

#[test]
fn window_acknowledges_before_the_sync_and_is_lost_only_with_the_kernel() {
    let mut broker = with_endless_window(Broker::new());
    let ends: [(fn(&mut Broker), _); 3] =
        [(Broker::stop, "stopped"), (Broker::kill_process, "killed"), (Broker::kill, "lost")];
    for (end, value) in ends {
        write_unsynced(&broker, value);
        end(&mut broker);
        broker.start();
    }
    assert_eq!(broker.client().values("t", 0), ["stopped", "killed"]);
}

#[test]
fn recovered_window_is_durable_before_the_broker_serves() {
    let mut broker = with_endless_window(Broker::new());
    write_unsynced(&broker, "kept");
    broker.kill_process();
    let verified = flushline().arg("verify").arg(broker.data_dir()).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&verified.stderr), &["the next start recovers them"]);
    broker.start();
    broker.crash_and_restart();
    assert_eq!(broker.client().values("t", 0), ["kept"]);
}

#[test]
fn stale_or_damaged_tail_brings_back_no_record_twice_and_no_wrong_one() {
    let mut broker = with_endless_window(Broker::new().with("num.cores", 1));
    write_unsynced(&broker, "first");
    let tail = broker.tails().remove(0);
    let stale = fs::read(&tail).unwrap();
    broker.stop();
    fs::write(&tail, stale).unwrap();
    broker.start();
    assert_eq!(broker.client().values("t", 0), ["first"]);

    for at in [10, 130, 150, 220] {
        write_unsynced(&broker, "damaged");
        broker.kill_process();
        let mut bytes = fs::read(&tail).unwrap();
        bytes[at] ^= 1;
        fs::write(&tail, bytes).unwrap();
        broker.start();
        assert_eq!(broker.client().values("t", 0), ["first"], "byte {at}");
        assert!(at < 128 || broker.log().contains("torn or damaged entry"), "byte {at}");
    }
}

#[test]
fn batch_that_is_larger_than_the_tail_waits_for_its_sync() {
    let mut broker = with_endless_window(Broker::new().with("message.max.bytes", 20_000_000));
    broker.client().await_pending_commits();
    let value = vec![1; 17 << 20];
    broker.client().produce("t", 0, batch(&[&value])).unwrap();
    broker.crash_and_restart();
    assert_eq!(broker.client().offset_at("t", 0, LATEST), Ok(1));
}

#[test]
fn two_of_three_killed_nodes_elect_a_leader_that_has_the_whole_window() {
    let mut cluster = Cluster::new(3).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[("flush.ms", FOREVER_MS)]);
    cluster.await_isr("t", 0, &[1, 2, 3]);
    for offset in 0..3 {
        assert_eq!(cluster.leader_client("t", 0).produce("t", 0, batch(&["v"])), Ok(offset));
    }
    (1..=3).for_each(|node| cluster[node].pause());
    (1..=3).for_each(|node| cluster[node].kill_process());
    // One of them dies again before it can register.
    cluster[2].spawn();
    wait_until("its recovery", || cluster[2].log().contains("leader of the quorum"));
    cluster[2].kill_process();
    cluster.start(&[2, 3]);
    let end = wait_for("a leader", || cluster.leader_client("t", 0).offset_at("t", 0, LATEST).ok());
    assert_eq!(end, 3);
}
