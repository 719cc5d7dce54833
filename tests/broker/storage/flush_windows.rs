//! A flush window never loses more than its bound, and a topic without a window loses nothing.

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
fn kill_loses_no_more_than_each_window() {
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

#[test]
fn window_acknowledges_from_memory_and_only_a_crash_loses_it() {
    let mut broker = Broker::new().with("log.flush.interval.ms", FOREVER_MS).started();
    broker.client().create_topic("t", 1, &[]);
    for (end, value) in [(Broker::stop as fn(&mut Broker), "kept"), (Broker::kill, "lost")] {
        broker.client().await_pending_commits();
        broker.client().produce("t", 0, batch(&[value])).unwrap();
        assert_eq!(broker.metric("unsynced_records"), 1.0);
        end(&mut broker);
        broker.start();
        assert_eq!(broker.client().values("t", 0), ["kept"]);
    }
}
