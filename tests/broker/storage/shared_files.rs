//! Records of many partitions share files until they are moved. What that costs in syncs, files and
//! disk space does not grow with the number of partitions.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;

use crate::harness::*;

const MIB: u64 = 1 << 20;

fn disk_use(path: &Path) -> u64 {
    let inner = path.read_dir().into_iter().flatten().flatten().map(|it| disk_use(&it.path()));
    path.metadata().map_or(0, |it| it.blocks() * 512) + inner.sum::<u64>()
}

fn value(partition: i32, turn: u64, len: usize) -> Bytes {
    noise(turn << 32 | partition as u64, len)
}

/// One batch for each partition, in one request.
fn write_turn(client: &Client, topic: &str, partitions: i32, turn: u64, len: usize) {
    let batches = (0..partitions).map(|it| (it, batch(&[value(it, turn, len)])));
    assert!(produced(&client.call(&produce_request(topic, batches))).iter().all(Result::is_ok));
}

#[test]
fn broker_with_default_settings_and_one_record_takes_little_of_the_disk() {
    let broker = Broker::new().with("journal.bytes", 256 * MIB).started();
    broker.client().create_topic("t", 1, &[]);
    broker.client().produce("t", 0, batch(&["one"])).unwrap();
    let used = disk_use(&broker.data_dir());
    assert!(used < 24 * MIB, "{used} bytes");
}

#[test]
fn quiet_partitions_cost_no_file_and_no_sync_of_their_own() {
    const PARTITIONS: i32 = 2000;
    const TURNS: u64 = 30;
    let mut broker = Broker::new().with("num.cores", 1).started();
    let client = broker.client();
    client.create_topic("t", PARTITIONS, &[]);
    for turn in 0..TURNS {
        write_turn(&client, "t", PARTITIONS, turn, 100);
    }
    await_file(&broker.data_dir(), "sorted");
    let syncs = broker.metric("syncs_total");
    assert!(syncs < f64::from(PARTITIONS), "{syncs} syncs");
    broker.kill();
    broker.start();
    assert_eq!(broker.data_dir().join("logs").read_dir().unwrap().count(), 0);
    for partition in (0..PARTITIONS).step_by(37) {
        let values = Vec::from_iter((0..TURNS).map(|turn| value(partition, turn, 100)));
        assert!(broker.client().values("t", partition) == values, "partition {partition}");
    }
}

#[test]
fn deleted_topic_frees_its_space_though_it_shares_files_with_another() {
    let mut broker = Broker::new().with("num.cores", 1).started();
    let client = broker.client();
    for topic in ["kept", "deleted"] {
        client.create_topic(topic, 20, &[]);
    }
    for turn in 0..100 {
        write_turn(&client, "kept", 20, turn, 100);
        write_turn(&client, "deleted", 20, turn, 20_000);
    }
    assert!(disk_use(&broker.data_dir()) > 38 * MIB);
    run(flushline()
        .args(["topics", "--delete", "--topic", "deleted", "--bootstrap-server"])
        .arg(broker.address()));
    wait_until("the space to be freed", || disk_use(&broker.data_dir()) < 14 * MIB);
    broker.kill();
    broker.start();
    for partition in 0..20 {
        let values = Vec::from_iter((0..100).map(|turn| value(partition, turn, 100)));
        assert!(broker.client().values("kept", partition) == values, "partition {partition}");
    }
}

#[test]
fn batch_may_be_many_times_as_large_as_the_journal() {
    for bytes_max in [50_000_000, i32::MAX] {
        let mut broker = Broker::new()
            .with("message.max.bytes", bytes_max)
            .with("memory.budget.bytes", 1 << 30)
            .started();
        broker.client().create_topic("t", 1, &[]);
        let values = [noise(0, 10), noise(1, 1_000_000).repeat(45).into(), noise(2, 10)];
        for value in &values {
            broker.client().produce("t", 0, batch(&[value])).unwrap();
        }
        broker.kill();
        broker.start();
        assert!(broker.client().values("t", 0) == values);
    }
}

#[test]
fn loss_of_the_newest_journal_files_is_reported() {
    let mut broker = Broker::new().with("num.cores", 1).with("journal.bytes", 64 * MIB).started();
    broker.client().create_topic("t", 20, &[]);
    for turn in 0..8 {
        write_turn(&broker.client(), "t", 20, turn, 10_000);
    }
    broker.kill();
    for path in DirSnapshot::of(&broker.data_dir()).paths("journal").iter().skip(1) {
        std::fs::remove_file(broker.data_dir().join(path)).unwrap();
    }
    broker.start();
    assert_eq!(broker.get("/health/ready").0, 503);
    assert_mentions(&broker.log(), &["00000002.journal", "the file is missing"]);
}

#[test]
fn missing_sorted_file_is_reported_at_the_start_and_holds_up_no_move() {
    const PARTITIONS: i32 = 200;
    let mut broker = Broker::new().with("num.cores", 1).started();
    broker.client().create_topic("t", PARTITIONS, &[]);
    let write = |broker: &Broker, turns| {
        let client = broker.client();
        for turn in turns {
            write_turn(&client, "t", PARTITIONS, turn, 100);
        }
    };
    write(&broker, 0..100);
    broker.await_metric("moved_bytes_total", |bytes| bytes > 0.0);
    broker.stop();
    let sorted = DirSnapshot::of(&broker.data_dir()).paths("sorted").remove(0);
    std::fs::remove_file(broker.data_dir().join(&sorted)).unwrap();

    broker.start();
    assert_mentions(&broker.log(), &[sorted.to_str().unwrap(), "the file is missing"]);
    broker.await_metric("damaged_logs", |logs| logs > 0.0);
    // Several times the journal's limit of extents, and enough for each partition to have a run.
    let client = broker.client();
    for turn in 0..300 {
        write_turn(&client, "t", PARTITIONS, turn, 1500);
    }
    broker.await_metric("journal_backlog_ratio", |ratio| ratio < 0.5);
}
