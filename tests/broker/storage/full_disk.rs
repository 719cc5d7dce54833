//! A broker rejects produces before its disk is full, and everything that frees space goes on
//! working.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;

use flushline_engine::DiskSpace;
use kafka_protocol::ResponseError::KafkaStorageError;

use crate::groups::calls::GroupClient;
use crate::harness::*;
use crate::transactions::calls::{Producer, committed, stable_offset, started, with_retries};

const MIB: u64 = 1 << 20;

fn small_disk() -> VolatileDisk {
    VolatileDisk::up(&["--size-mb", "128"])
}

/// Another program takes all but `free_bytes` of the disk.
fn fill(disk: &VolatileDisk, free_bytes: u64) {
    let path = disk.path().join("ballast");
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    let free = || DiskSpace::at(&disk.path()).unwrap().free_bytes;
    let bulk = free().saturating_sub(free_bytes + MIB);
    let len = file.metadata().unwrap().len();
    if bulk > 0 {
        rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), len, bulk).unwrap();
    }
    while free() > free_bytes && file.write_all(&[1; BLOCK]).is_ok() {}
    file.sync_all().unwrap();
}

/// Sends `value` to each of the partitions, about a megabyte at a time, and returns those that took
/// it.
fn write_to_each(client: &Client, partitions: Range<i32>, value: &str) -> Vec<i32> {
    let partitions: Vec<i32> = partitions.collect();
    let mut stored = Vec::new();
    for some in partitions.chunks(MIB as usize / value.len()) {
        let request = produce_request("wide", some.iter().map(|&index| (index, batch(&[value]))));
        let answers = produced(&client.call(&request));
        assert!(answers.iter().all(|answer| matches!(answer, Ok(0) | Err(KafkaStorageError))));
        stored.extend(some.iter().zip(answers).filter_map(|(&index, at)| at.ok().map(|_| index)));
    }
    stored
}

fn assert_restarts_and_deletes(mut broker: Broker, stored: &[i32], value: &str) {
    broker.crash_and_restart();
    let client = broker.client();
    for &index in stored {
        assert!(client.values("wide", index) == [value], "partition {index}");
    }
    assert_eq!(client.delete_topic("wide"), Ok(()));
    client.create_topic("next", 1, &[]);
    wait_until("writes to resume", || client.produce("next", 0, batch(&["v"])).is_ok());
}

#[test]
#[ignore = "needs root and FUSE"]
fn records_for_ten_thousand_new_partitions_are_refused_before_the_disk_is_spent() {
    let disk = small_disk();
    let broker = disk.broker().started();
    let client = broker.client();
    client.create_topic("wide", 10_000, &[]);
    fill(&disk, 12 * MIB);
    let value = "v".repeat(BLOCK);
    let stored = write_to_each(&client, 0..10_000, &value);
    assert!((1..3000).contains(&stored.len()), "{} partitions took a record", stored.len());
    assert_restarts_and_deletes(broker, &stored, &value);
}

#[test]
#[ignore = "needs root and FUSE"]
fn broker_starts_and_frees_the_journal_after_another_program_took_all_free_space() {
    let disk = small_disk();
    let mut broker = disk.broker().started();
    let client = broker.client();
    client.create_topic("wide", 2400, &[]);
    let value = "v".repeat(2 * BLOCK);
    let stored = write_to_each(&client, 0..2400, &value);
    assert_eq!(stored.len(), 2400);
    broker.kill();
    fill(&disk, 0);
    broker.start();
    assert_restarts_and_deletes(broker, &stored, &value);
}

#[test]
#[ignore = "needs root and FUSE"]
fn records_for_new_partitions_are_refused_before_the_inodes_are_spent() {
    let disk = small_disk();
    let broker = disk.broker().started();
    let client = broker.client();
    client.create_topic("wide", 200, &[]);
    let others = disk.path().join("others");
    fs::create_dir(&others).unwrap();
    for name in 300..DiskSpace::at(&others).unwrap().free_files {
        File::create(others.join(name.to_string())).unwrap();
    }
    // Large enough to go to a file of the partition's own.
    let value = "v".repeat(300_000);
    let stored = write_to_each(&client, 0..200, &value);
    assert!((1..100).contains(&stored.len()), "{} partitions took a record", stored.len());
    assert_restarts_and_deletes(broker, &stored, &value);
}

/// Waits for the first periodic retention check. It comes 30 s after a start, and could be mistaken
/// for the immediate check that a test expects.
fn await_periodic_check(client: &Client) {
    client.create_topic("expiring", 1, &[("retention.ms", "1")]);
    client.produce("expiring", 0, batch(&["v"])).unwrap();
    wait_until("the first check", || client.offset_at("expiring", 0, EARLIEST) == Ok(1));
}

#[test]
fn lowered_retention_acts_before_the_next_check() {
    let broker = Broker::new().with("log.retention.check.interval.ms", 86_400_000).started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    client.produce("t", 0, batch(&["v"])).unwrap();
    await_periodic_check(&client);
    client.configure("t", &[("retention.bytes", "0")]);
    wait_until("retention", || client.offset_at("t", 0, EARLIEST) == Ok(1));
}

#[test]
#[ignore = "needs root and FUSE"]
fn retention_frees_a_full_disk_before_the_next_check() {
    let disk = small_disk();
    let broker = disk.broker().with("log.retention.check.interval.ms", 86_400_000).started();
    let client = broker.client();
    await_periodic_check(&client);
    client.create_topic("t", 1, &[("retention.ms", "3000")]);
    for tag in 0..12 {
        client.produce("t", 0, batch(&[noise(tag, 900_000)])).unwrap();
    }
    fill(&disk, 0);
    wait_until("retention", || client.offset_at("t", 0, EARLIEST) == Ok(12));
    wait_until("writes to resume", || client.produce("t", 0, batch(&["v"])).is_ok());
}

#[test]
#[ignore = "needs root and FUSE"]
fn first_group_forms_reads_and_commits_on_a_full_disk() {
    let disk = small_disk();
    let mut broker = disk.broker().with("group.initial.rebalance.delay.ms", 0).started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    client.produce("t", 0, batch(&["v"])).unwrap();
    fill(&disk, 0);
    broker.await_metric("disk_full", |full| full == 1.0);

    client.call(&metadata_request("__consumer_offsets"));
    let mut member = GroupClient::new(&client, "g").loaded();
    member.join();
    assert_eq!(client.values("t", 0), ["v"]);
    // More commits than both journals hold, while the other program takes whatever is freed.
    for offset in 1..=1500 {
        assert_eq!(with_retries(|| member.commit("t", 0, offset)), Ok(()));
        if offset % 500 == 0 {
            fill(&disk, 0);
        }
    }
    assert_eq!(client.produce("t", 0, batch(&["v"])), Err(KafkaStorageError));
    broker.crash_and_restart();
    assert_eq!(GroupClient::new(&broker.client(), "g").loaded().offset("t", 0), Ok(1500));

    fs::remove_file(disk.path().join("ballast")).unwrap();
    broker.await_metric("disk_full", |full| full == 0.0);
}

#[test]
#[ignore = "needs root and FUSE"]
fn transaction_ends_on_a_full_disk_and_stops_holding_retention_back() {
    let disk = small_disk();
    let broker = started(disk.broker());
    let mut producer = Producer::new(&broker, "job");
    producer.write("t", 0, "v");
    fill(&disk, 0);
    broker.await_metric("disk_full", |full| full == 1.0);

    producer.finish(true);
    let client = broker.client();
    wait_until("the marker", || stable_offset(&client, "t", 0) == 2);
    assert_eq!(committed(&client, "t", 0), ["v"]);
    client.configure("t", &[("retention.bytes", "0")]);
    wait_until("retention", || client.offset_at("t", 0, EARLIEST) == Ok(2));
}
