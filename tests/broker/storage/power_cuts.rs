//! The disk loses its power, fails or fills up. `FLUSHLINE_TEST_POWER_CUTS` sets the number of
//! cuts in each test under load.

use std::convert::identity;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use kafka_protocol::ResponseError::KafkaStorageError;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;

use crate::harness::*;

/// Every verification reads all records, so a long run moves on to a new disk.
const CUTS_PER_DISK: u64 = 5;

/// Tests the disk itself. If it kept unsynced writes, the other tests here would prove nothing.
#[test]
#[ignore = "needs root and FUSE"]
fn cut_undoes_a_direct_write_that_was_not_synced() {
    let disk = VolatileDisk::up(&[]);
    let path = disk.path().join("file");
    // The filesystem flushes the disk now and then, for its own reasons.
    wait_until("a write to be lost", || {
        fs::write(&path, [1; BLOCK]).unwrap();
        File::open(&path).unwrap().sync_all().unwrap();
        let overwrite = ["if=/dev/zero", "bs=4096", "count=1", "oflag=direct", "conv=notrunc"];
        run(Command::new("dd")
            .args(overwrite)
            .arg("status=none")
            .arg(format!("of={}", path.display())));
        assert_eq!(fs::read(&path).unwrap(), [0; BLOCK]);
        disk.restore(Keep::None);
        fs::read(&path).unwrap() == [1; BLOCK]
    });
}

#[test]
#[ignore = "needs root and FUSE"]
fn record_survives_a_power_cut_the_instant_it_is_acknowledged() {
    let disk = VolatileDisk::up(&[]);
    let mut broker = disk.broker().started();
    broker.client().create_topic("t", 1, &[]);
    let values = [noise(1, 10), noise(2, 300_000), noise(3, 10)];
    for count in 1..=values.len() {
        let client = broker.client();
        client.produce("t", 0, batch(&values[count - 1..count])).unwrap();
        disk.power_cycle(&mut broker, Keep::None);
        assert!(broker.client().values("t", 0) == values[..count]);
    }
}

#[test]
#[ignore = "needs root and FUSE"]
fn new_topics_and_rolled_segments_survive_a_power_cut() {
    for filesystem in ["ext4", "xfs"] {
        let disk = VolatileDisk::up(&["--fs", filesystem]);
        let mut broker = disk.broker().started();
        broker.client().create_topic("t", 1, &[("segment.bytes", "1048576")]);
        disk.power_cycle(&mut broker, Keep::None);
        assert_eq!(broker.client().topics(), ["t"]);

        let values = [1, 2, 3].map(|tag| noise(tag, 700_000));
        for count in 1..=values.len() {
            let client = broker.client();
            client.produce("t", 0, batch(&values[count - 1..count])).unwrap();
            disk.power_cycle(&mut broker, Keep::None);
            assert!(broker.client().values("t", 0) == values[..count]);
        }
        assert!(DirSnapshot::of(&broker.data_dir()).paths("segment").len() > 1, "nothing rolled");
    }
}

fn cut_under_load(filesystem: &str, keep: fn(u64) -> Keep, adapt: fn(Broker) -> Broker) {
    let cuts = env_number("FLUSHLINE_TEST_POWER_CUTS", 4);
    let mut rng = SmallRng::seed_from_u64(seed());
    let mut records = 0;
    for first in (0..cuts).step_by(CUTS_PER_DISK as usize) {
        let disk = VolatileDisk::up(&["--fs", filesystem]);
        let mut broker = adapt(disk.broker()).with("log.segment.bytes", 1 << 20).started();
        broker.client().create_topic("t", 40, &[]);
        let mut load = VerifiableLoad::new()
            .producer("t", 0..24, BatchSizes::Small, rng.random())
            .producer("t", 24..30, BatchSizes::Medium, rng.random())
            .producer("t", 30..38, BatchSizes::SmallAndLarge, rng.random())
            .producer("t", 38..40, BatchSizes::SmallAndLarge, rng.random());
        for cut in first..cuts.min(first + CUTS_PER_DISK) {
            load.run(&mut broker, rng.random_range(1..40), |broker| {
                // These cuts come among checkpoints, once journal space has been used again.
                if cut % 5 == 3 {
                    broker.await_metric("checkpoints_total", |count| count >= 6.0);
                }
                disk.cut();
                broker.power_off();
            });
            disk.restore(keep(rng.random()));
            if cut % 4 == 2 {
                broker.set("num.cores", [3, 1, 2][cut as usize / 4 % 3]);
            }
            broker.start();
            load.assert_nothing_lost(&broker);
        }
        records += load.records();
        println!("{filesystem}: {} cuts, {records} records kept", cuts.min(first + CUTS_PER_DISK));
    }
}

#[test]
#[ignore = "needs root and FUSE"]
fn cuts_under_load_that_drop_the_cache_lose_nothing_on_ext4() {
    cut_under_load("ext4", |_| Keep::None, identity);
}

#[test]
#[ignore = "needs root and FUSE"]
fn cuts_under_load_that_tear_writes_lose_nothing_on_ext4() {
    cut_under_load("ext4", Keep::Some, identity);
}

#[test]
#[ignore = "needs root and FUSE"]
fn cuts_under_load_that_drop_the_cache_lose_nothing_on_xfs() {
    cut_under_load("xfs", |_| Keep::None, identity);
}

#[test]
#[ignore = "needs root and FUSE"]
fn cuts_under_load_that_tear_writes_lose_nothing_on_xfs() {
    cut_under_load("xfs", Keep::Some, identity);
}

#[test]
#[ignore = "needs root and FUSE"]
fn cuts_under_load_lose_nothing_where_io_uring_is_blocked() {
    cut_under_load("ext4", Keep::Some, Broker::without_io_uring);
    cut_under_load("xfs", |_| Keep::None, Broker::without_io_uring);
}

fn fail_under_ten_producers(fail: fn(&VolatileDisk), adapt: fn(Broker) -> Broker) {
    let disk = VolatileDisk::up(&[]);
    let mut broker = adapt(disk.broker()).started();
    let clients: Vec<_> = (0..10).map(|_| broker.client()).collect();
    clients[0].create_topic("t", 10, &[]);
    let request = produce_request("t", (0..10).map(|index| (index, batch(&["before"]))));
    assert_eq!(produced(&clients[0].call(&request)), [Ok(0); 10]);

    // Paused, the broker finds all ten requests at once.
    broker.signal(Signal::STOP);
    fail(&disk);
    let send = |(partition, client): (i32, &Client)| {
        client.connection.send(&produce_request("t", [(partition, batch(&["during"]))]))
    };
    let responses: Vec<_> = (0..).zip(&clients).map(send).collect();
    broker.signal(Signal::CONT);
    for response in responses {
        let response = block_on(response).unwrap();
        assert_eq!(produced(&response), [Err(KafkaStorageError)]);
        assert_eq!(response.responses[0].partition_responses[0].base_offset, -1);
    }

    assert_eq!(clients[0].produce("t", 0, batch(&["after"])), Err(KafkaStorageError));
    assert_eq!(broker.metric("offline_logs"), 10.0);
    assert_eq!((broker.get("/health/ready").0, broker.get("/health/live").0), (503, 200));
    assert_mentions(&broker.log(), &["ERROR", ".journal"]);

    disk.power_cycle(&mut broker, Keep::None);
    let client = broker.client();
    for partition in 0..10 {
        assert_eq!(client.values("t", partition), ["before"]);
    }
    assert_eq!(client.produce("t", 0, batch(&["mended"])), Ok(1));
}

#[test]
#[ignore = "needs root and FUSE"]
fn failed_write_gives_all_ten_waiting_producers_an_error() {
    fail_under_ten_producers(VolatileDisk::cut, identity);
    fail_under_ten_producers(VolatileDisk::cut, Broker::without_io_uring);
}

#[test]
#[ignore = "needs root and FUSE"]
fn failed_sync_gives_all_ten_waiting_producers_an_error() {
    fail_under_ten_producers(VolatileDisk::fail_flushes, identity);
    fail_under_ten_producers(VolatileDisk::fail_flushes, Broker::without_io_uring);
}

/// Fills a disk with batches of one size, restarts on it if asked, and frees space again.
fn fill_the_disk(record_bytes: usize, restarts: bool) {
    let disk = VolatileDisk::up(&["--size-mb", "72"]);
    let ballast = disk.path().join("ballast");
    let mut file = File::create(&ballast).unwrap();
    file.write_all(&vec![1; 24 << 20]).and_then(|()| file.sync_all()).unwrap();
    drop(file);
    let mut broker = disk.broker().started();
    broker.client().create_topic("t", 4, &[]);

    let mut values: [Vec<_>; 4] = Default::default();
    let mut tags = 0..;
    let mut write = |client: &Client, values: &mut [Vec<_>; 4]| {
        let new = [(); 4].map(|()| noise(tags.next().unwrap(), record_bytes));
        let request = produce_request("t", (0..).zip(new.iter().map(|value| batch(&[value]))));
        let answers = produced(&client.call(&request));
        for ((answer, value), stored) in answers.iter().zip(new).zip(values) {
            match answer {
                Ok(offset) => assert_eq!(*offset, stored.len() as i64),
                Err(error) => assert!(error.is_retriable(), "{error} is final"),
            }
            if answer.is_ok() {
                stored.push(value);
            }
        }
        answers.iter().all(Result::is_ok)
    };
    let assert_stored = |client: &Client, values: &[Vec<_>; 4]| {
        for (index, values) in (0..).zip(values) {
            assert!(client.values("t", index) == *values);
        }
    };

    let client = broker.client();
    wait_until("the disk to stay full", || {
        while write(&client, &mut values) {}
        broker.metric("disk_full") == 1.0
    });
    if restarts {
        broker.crash_and_restart();
    }
    let client = broker.client();
    assert_stored(&client, &values);
    assert_eq!(broker.get("/health/ready").0, 200);

    fs::remove_file(ballast).unwrap();
    broker.await_metric("disk_full", |full| full == 0.0);
    wait_until("writes to resume", || write(&client, &mut values));
    disk.power_cycle(&mut broker, Keep::None);
    assert_stored(&broker.client(), &values);
}

#[test]
#[ignore = "needs root and FUSE"]
fn full_disk_refuses_writes_serves_reads_and_resumes_unaided() {
    fill_the_disk(30_000, false);
    fill_the_disk(900_000, false);
}

#[test]
#[ignore = "needs root and FUSE"]
fn broker_killed_on_a_full_disk_starts_and_serves_reads() {
    fill_the_disk(30_000, true);
}
