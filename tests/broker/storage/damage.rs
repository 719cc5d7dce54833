//! Torn and damaged files. A consumer gets the right record or an error, never anything else.
//! `FLUSHLINE_TEST_BIT_FLIPS` sets the number of flips in each test of random places.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::harness::*;

const PARTITIONS: i32 = 4;

/// A stopped broker, its files, and the values in each partition, one to a batch.
struct Stored {
    broker: Broker,
    files: DirSnapshot,
    values: Vec<Vec<Bytes>>,
}

/// What came of a start on damaged files.
#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    StartRefused,
    /// The partition and offset of each record that was answered with an error.
    Served {
        withheld: Vec<(i32, i64)>,
    },
}

const ALL_SERVED: Outcome = Outcome::Served { withheld: Vec::new() };

impl Stored {
    /// Two starts' records. The change of cores moves the first's to their segments' own files, and
    /// the second's stay in the journals.
    fn new(end: fn(&mut Broker)) -> Self {
        let mut broker = Broker::new().with("log.segment.bytes", 1 << 20);
        let mut values = vec![Vec::new(); PARTITIONS as usize];
        let mut tags = 0..;
        for cores in [1, 2] {
            broker.set("num.cores", cores);
            broker.start();
            let client = broker.client();
            if cores == 1 {
                client.create_topic("t", PARTITIONS, &[]);
            }
            for step in 0..20 {
                let batches = (0..).zip(&mut values).map(|(partition, values)| {
                    let len = match (partition, step) {
                        (0, 2) => 280_000,
                        // Enough index entries in the first segment for it to get an index file.
                        (0, _) if cores == 1 || step == 10 => 70_000,
                        (1, _) => 3000,
                        _ => 40,
                    };
                    values.push(noise(tags.next().unwrap(), len));
                    (partition, batch(&values[values.len() - 1..]))
                });
                let response = client.call(&produce_request("t", batches));
                assert!(produced(&response).iter().all(Result::is_ok));
            }
            if cores == 1 {
                broker.stop();
            }
        }
        await_file(&broker.data_dir(), "index");
        await_seal(&broker.data_dir());
        end(&mut broker);
        Self { files: DirSnapshot::of(&broker.data_dir()), broker, values }
    }

    /// Starts on the files with one bit flipped, and reads all that it can.
    fn flip(&mut self, path: &Path, byte: usize, bit: u8) -> Outcome {
        self.files.file(path)[byte] ^= 1 << bit;
        self.files.write(&self.broker.data_dir());
        self.files.file(path)[byte] ^= 1 << bit;
        self.start_and_read(path)
    }

    /// If the start or a read fails, the broker's log must name the damaged file.
    fn start_and_read(&mut self, path: &Path) -> Outcome {
        let outcome = match self.broker.try_start() {
            Err(_) => Outcome::StartRefused,
            Ok(()) => {
                let client = self.broker.client();
                let withheld =
                    (0..PARTITIONS).flat_map(|index| self.read(&client, index)).collect();
                self.broker.kill();
                Outcome::Served { withheld }
            }
        };
        if outcome != ALL_SERVED {
            assert_mentions(&self.broker.log(), &[path.to_str().unwrap()]);
        }
        outcome
    }

    fn read(&self, client: &Client, partition: i32) -> Vec<(i32, i64)> {
        let values = &self.values[partition as usize];
        let end = values.len() as i64;
        if let Ok(told) = client.offset_at("t", partition, LATEST) {
            assert_eq!(told, end, "the end of partition {partition}");
        }
        let (mut next, mut withheld) = (0, Vec::new());
        while next < end {
            match client.fetch("t", partition, next) {
                Ok(batches) => {
                    let records = decode(&batches);
                    assert!(!records.is_empty(), "partition {partition} ends silently at {next}");
                    for Record { offset, value, .. } in records {
                        assert_eq!(offset, next, "a gap in partition {partition}");
                        assert!(value.as_ref() == values.get(next as usize), "wrong at {next}");
                        next += 1;
                    }
                }
                // On any other error, such as an offset out of range, consumers move on.
                Err(error) => {
                    assert_eq!(error, kafka_protocol::ResponseError::KafkaStorageError);
                    withheld.push((partition, next));
                    next += 1;
                }
            }
        }
        withheld
    }
}

fn flip_random_bits(end: fn(&mut Broker), kinds: &[&str]) {
    let mut rng = SmallRng::seed_from_u64(seed());
    let mut stored = Stored::new(end);
    let mut counts = BTreeMap::<_, u32>::new();
    for _ in 0..env_number("FLUSHLINE_TEST_BIT_FLIPS", 20) {
        let kind = kinds.choose(&mut rng).unwrap();
        let path = stored.files.paths(kind).choose(&mut rng).unwrap().clone();
        let in_use = stored.files.len_in_use(&path).max(1);
        let file = stored.files.file(&path);
        // Most of a file may be padding, and most of the rest is values: aim at headers too.
        let byte = match rng.random_range(0..10) {
            0 => rng.random_range(0..file.len()),
            1..=3 => rng.random_range(0..in_use) / BLOCK * BLOCK + rng.random_range(0..64),
            _ => {
                let mut tries = std::iter::repeat_with(|| rng.random_range(0..in_use)).take(999);
                tries.find(|&byte| file[byte] != 0).unwrap_or(0)
            }
        };
        let (byte, bit) = (byte.min(file.len() - 1), rng.random_range(0..8));
        println!("flipping bit {bit} of byte {byte} in {}", path.display());
        let outcome = match stored.flip(&path, byte, bit) {
            Outcome::StartRefused => "start refused",
            Outcome::Served { withheld } if withheld.is_empty() => "all served",
            Outcome::Served { .. } => "some reads refused",
        };
        *counts.entry((kind, outcome)).or_default() += 1;
    }
    println!("{counts:?}");
}

#[test]
fn random_bit_flip_after_a_clean_stop_gives_no_wrong_record_and_no_silent_gap() {
    let kinds = ["segment", "index", "checkpoint", "manifest", "metadata", "journal"];
    flip_random_bits(Broker::stop, &[&kinds[..], &["segment"; 3], &["journal"; 3]].concat());
}

#[test]
fn random_bit_flip_after_a_kill_gives_no_wrong_record_and_no_silent_gap() {
    let kinds = ["segment", "index", "checkpoint", "manifest", "metadata", "journal"];
    flip_random_bits(Broker::kill, &[&kinds[..], &["segment"; 3], &["journal"; 5]].concat());
}

#[test]
fn flipped_bit_in_synced_data_is_reported_and_not_cut_as_a_torn_tail() {
    let mut stored = Stored::new(Broker::kill);
    for (kind, partition, offset) in [("segment", 0, 4), ("journal", 0, 26), ("journal", 2, 39)] {
        let (path, byte) = stored.files.find(kind, &stored.values[partition][offset]);
        let Outcome::Served { withheld } = stored.flip(&path, byte, 0) else {
            panic!("one bad batch in a {kind} stopped the start");
        };
        assert_eq!(withheld, [(partition as i32, offset as i64)]);
        assert_mentions(
            &stored.broker.log(),
            &[&format!("offsets {offset} to {offset}"), "at byte"],
        );
    }
}

#[test]
fn damaged_index_checkpoint_manifest_or_metadata_costs_no_record() {
    let mut stored = Stored::new(Broker::kill);
    for kind in ["index", "checkpoint", "manifest", "metadata"] {
        let path = stored.files.paths(kind).remove(0);
        for byte in [0, 25] {
            assert_eq!(stored.flip(&path, byte, 3), ALL_SERVED, "byte {byte} of {path:?}");
        }
    }
}

#[test]
fn destroyed_checkpoint_manifest_or_metadata_is_reported_and_deletes_no_log() {
    let mut stored = Stored::new(Broker::stop);
    let files = stored.files.clone();
    for kind in ["checkpoint", "manifest", "metadata"] {
        let path = files.paths(kind).remove(0);
        let (mut garbled, mut missing) = (files.clone(), files.clone());
        garbled.file(&path).fill(0x55);
        missing.0.remove(&path);
        for damaged in [garbled, missing] {
            damaged.write(&stored.broker.data_dir());
            assert_ne!(stored.start_and_read(&path), ALL_SERVED);
            let after = DirSnapshot::of(&stored.broker.data_dir());
            assert!(files.paths("segment").iter().all(|path| after.0[path] == files.0[path]));
        }
    }
}

#[test]
fn newer_format_is_refused_by_name() {
    let Stored { mut broker, files, .. } = Stored::new(Broker::stop);
    for kind in ["manifest", "metadata", "checkpoint", "journal"] {
        let (path, mut newer) = (files.paths(kind).remove(0), files.clone());
        newer.set_format_version(&path, 99);
        newer.write(&broker.data_dir());
        let error = broker.try_start().expect_err(kind);
        assert_mentions(&error, &[path.to_str().unwrap(), "version 99", "newer Flushline"]);
    }
}

#[test]
fn last_write_with_a_later_block_and_without_an_earlier_one_is_cut() {
    let mut broker = Broker::new().with("num.cores", 1).started();
    broker.client().create_topic("t", 1, &[]);
    broker.client().produce("t", 0, batch(&["durable"])).unwrap();
    await_seal(&broker.data_dir());
    let before = DirSnapshot::of(&broker.data_dir());
    let last = noise(1, 5 * BLOCK);
    broker.client().produce("t", 0, batch(&[&last])).unwrap();
    broker.kill();
    let after = DirSnapshot::of(&broker.data_dir());
    let (journal, start) = after.find("journal", &last);
    let written = start / BLOCK * BLOCK..(start + last.len()).next_multiple_of(BLOCK);

    // The disk as it would be had the power failed during that write.
    for lost_block in [0, 2] {
        let mut torn = before.clone();
        let lost = written.start + lost_block * BLOCK;
        for landed in [written.start..lost, lost + BLOCK..written.end] {
            torn.file(&journal)[landed.clone()].copy_from_slice(&after.0[&journal][landed]);
        }
        torn.write(&broker.data_dir());
        broker.start();
        assert_eq!(broker.client().produce("t", 0, batch(&["next"])), Ok(1));
        assert_eq!(broker.client().values("t", 0), ["durable", "next"]);
        // Without its first block, nothing shows that the write began.
        assert_eq!(broker.log().contains("torn tail"), lost_block > 0);
        broker.kill();
    }
}

/// A stopped broker with one partition of 64 batches, 4 MiB in all, in a segment's own file.
fn filled(mut broker: Broker) -> (Broker, Vec<Bytes>) {
    broker.set("num.cores", 2);
    broker.start();
    let (client, values) =
        (broker.client(), Vec::from_iter((0..64).map(|tag| noise(tag, 64 << 10))));
    client.create_topic("t", 1, &[]);
    for value in &values {
        client.produce("t", 0, batch(&[value])).unwrap();
    }
    broker.stop();
    broker.set("num.cores", 1);
    broker.start();
    await_file(&broker.data_dir(), "index");
    broker.stop();
    (broker, values)
}

/// Flips a bit in place, so the broker may be running.
fn flip_in_place(path: &Path, byte: usize) {
    let (file, mut cell) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut cell, byte as u64).unwrap();
    file.write_all_at(&[cell[0] ^ 1], byte as u64).unwrap();
    file.sync_all().unwrap();
}

#[test]
fn scrubber_reports_damage_that_nobody_reads_and_rewrites_what_it_can_alone() {
    let (mut broker, values) = filled(Broker::new().with("log.scrub.interval.ms", 500));
    let (root, files) = (broker.data_dir(), DirSnapshot::of(&broker.data_dir()));
    broker.start();
    broker.await_metric("scrubbed_bytes_total", |bytes| bytes > f64::from(4 << 20));
    assert_eq!(broker.metric("damage_found_total"), 0.0);

    // A segment's header costs no record.
    flip_in_place(&root.join(files.paths("segment").remove(0)), 30);
    flip_in_place(&root.join("manifest"), 3);
    broker.await_metric("mended_segments_total", |segments| segments == 1.0);
    wait_until("the manifest", || broker.log().contains("rewritten from the other"));
    broker.stop();
    run(flushline().arg("verify").arg(&root));

    let (segment, byte) = DirSnapshot::of(&root).find("segment", &values[40]);
    broker.start();
    flip_in_place(&root.join(segment), byte);
    broker.await_metric("damaged_logs", |logs| logs == 1.0);
    assert_mentions(&broker.log(), &["offsets 40 to 40", "flushline repair"]);
}

#[test]
fn scrubber_gets_through_all_records_on_a_broker_that_keeps_restarting() {
    let (mut broker, values) = filled(Broker::new().with("log.scrub.interval.ms", 20_000));
    let (segment, byte) = DirSnapshot::of(&broker.data_dir()).find("segment", &values[62]);
    flip_in_place(&broker.data_dir().join(segment), byte);
    wait_until("the damage to be found", || {
        broker.start();
        // A pass takes nine seconds.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let is_found = broker.metric("damaged_logs") == 1.0;
        broker.kill();
        is_found
    });
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn unreadable_sector_costs_only_its_batch_and_does_not_stop_a_repair() {
    let disk = VolatileDisk::up(&[]);
    let (mut broker, mut values) = filled(disk.broker());
    broker.start();
    values.push(noise(64, 3 * BLOCK));
    broker.client().produce("t", 0, batch(&values[64..])).unwrap();
    broker.client().produce("t", 0, batch(&["proves the round before it durable"])).unwrap();
    broker.kill();
    let (root, files) = (broker.data_dir(), DirSnapshot::of(&broker.data_dir()));
    let (segment, byte) = files.find("segment", &values[20]);
    disk.spoil(&root.join(segment), byte + 8 * BLOCK);
    let (journal, byte) = files.find("journal", &values[64]);
    disk.spoil(&root.join(&journal), byte + BLOCK);
    disk.spoil(&root.join(&journal), files.0[&journal].len() - 1);
    for kind in ["checkpoint", "manifest", "metadata"] {
        disk.spoil(&root.join(files.paths(kind).remove(0)), 0);
    }
    let tool = |arguments: &[&str]| {
        let output =
            flushline().arg(arguments[0]).arg(&root).args(&arguments[1..]).output().unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let (succeeded, said) = tool(&["verify"]);
    assert!(!succeeded, "{said}");
    let copy = "the disk cannot read one of its two copies";
    assert_mentions(
        &said,
        &["cannot read the block", "offsets 20 to 20", "offsets 64 to 64", copy],
    );
    let (succeeded, said) = tool(&["repair", "--apply"]);
    assert!(succeeded && tool(&["verify"]).0, "{said}");

    // A running broker, with the index unreadable too.
    broker.start();
    wait_until("the old segment to go", || {
        let log = root.join("logs").read_dir().unwrap().next().unwrap().unwrap();
        // The repaired copies of both segments, and the index of the first.
        log.path().read_dir().unwrap().count() == 3
    });
    broker.stop();
    let files = DirSnapshot::of(&root.join("logs"));
    let (segment, byte) = files.find("segment", &values[30]);
    disk.spoil(&root.join("logs").join(&segment), byte + 8 * BLOCK);
    disk.spoil(&root.join("logs").join(segment.with_extension("index")), 0);
    broker.start();
    let client = broker.client();
    for (offset, value) in (0..64).zip(&values).filter(|(offset, _)| *offset != 20) {
        let first = client.fetch("t", 0, offset).map(|batches| decode(&batches).remove(0).value);
        let damaged = Err(kafka_protocol::ResponseError::KafkaStorageError);
        assert!(
            first == if offset == 30 { damaged } else { Ok(Some(value.clone())) },
            "at {offset}"
        );
    }
    assert_eq!(broker.metric("damaged_logs"), 1.0);
}
