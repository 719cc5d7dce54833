//! `inspect`, `verify` and `repair` on the files of a real broker.

use bytes::Bytes;

use crate::groups::calls::GroupClient;
use crate::harness::*;
use crate::transactions::calls::{Producer, stable_offset, started};

/// A stopped broker with ten batches in each of two partitions.
fn stored(end: fn(&mut Broker)) -> (Broker, Vec<Bytes>) {
    let mut broker = Broker::new().with("num.cores", 1).started();
    let (client, values) = (broker.client(), Vec::from_iter((0..20).map(|tag| noise(tag, 500))));
    client.create_topic("t", 2, &[]);
    for (tag, value) in (0..).zip(&values) {
        client.produce("t", tag / 10, batch(&[value])).unwrap();
    }
    await_seal(&broker.data_dir());
    end(&mut broker);
    (broker, values)
}

/// Whether the tool succeeded, and all that it printed.
fn tool(broker: &Broker, name: &str, arguments: &[&str]) -> (bool, String) {
    let output = flushline().arg(name).arg(broker.data_dir()).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn flip(broker: &Broker, kind: &str, needle: &[u8], back: usize) -> DirSnapshot {
    let mut files = DirSnapshot::of(&broker.data_dir());
    let (path, byte) = files.find(kind, needle);
    files.file(&path)[byte - back] ^= 1;
    files.write(&broker.data_dir());
    files
}

fn assert_only_offset_4_is_gone(broker: &Broker, values: &[Bytes]) {
    let records = decode(&broker.client().fetch("t", 0, 0).unwrap());
    let found = Vec::from_iter(records.into_iter().map(|record| (record.offset, record.value)));
    let kept = (0..10).zip(values).filter(|(offset, _)| *offset != 4);
    assert_eq!(found, Vec::from_iter(kept.map(|(offset, value)| (offset, Some(value.clone())))));
}

#[test]
fn inspect_shows_records_that_are_only_in_the_journal() {
    let (broker, _) = stored(Broker::kill);
    assert_mentions(&tool(&broker, "inspect", &[]).1, &["t-0\t0\t0\t10\t", "t-1\t0\t0\t10\t"]);
    assert_mentions(&tool(&broker, "inspect", &["segments"]).1, &["t-1\t0\t10\t", ".segment"]);
    assert_mentions(
        &tool(&broker, "inspect", &["journal"]).1,
        &["t-1\tappend of 1 batches from offset 9"],
    );
    let (succeeded, batches) = tool(&broker, "inspect", &["batches", "--partition", "t-1"]);
    assert!(succeeded && batches.lines().count() == 11, "{batches}");
    assert!(!tool(&broker, "inspect", &["--partition", "t-2"]).0);
}

#[test]
fn tools_refuse_a_directory_that_is_in_use_or_is_not_ours() {
    let broker = Broker::new().started();
    let (succeeded, said) = tool(&broker, "verify", &[]);
    assert!(!succeeded && said.contains(&format!("process {}", broker.pid())), "{said}");

    let empty = scratch();
    assert!(!flushline().arg("verify").arg(empty.path()).output().unwrap().status.success());
    assert_eq!(empty.path().read_dir().unwrap().count(), 0);
}

#[test]
fn repair_gives_up_the_damaged_batch_alone_and_only_when_told() {
    let change_cores = |broker: &mut Broker| {
        broker.stop();
        broker.set("num.cores", 2);
        broker.start();
        broker.stop();
    };
    for (end, kind) in [(change_cores as fn(&mut Broker), "segment"), (Broker::kill, "journal")] {
        let (mut broker, mut values) = stored(end);
        assert!(tool(&broker, "verify", &[]).0);
        let damaged = flip(&broker, kind, &values[4], 0);
        for name in ["verify", "repair"] {
            let (succeeded, said) = tool(&broker, name, &[]);
            assert!(!succeeded, "{said}");
            assert_mentions(&said, &[kind, "at byte", "offsets 4 to 4"]);
            let (_, advice) = said.split_once("\nwhat to do:\n").expect(&said);
            assert!(advice.lines().next().unwrap().contains("--apply"), "{said}");
        }
        let untouched = DirSnapshot::of(&broker.data_dir());
        assert!(damaged.paths(kind).iter().all(|path| untouched.0[path] == damaged.0[path]));

        let (succeeded, said) = tool(&broker, "repair", &["--apply"]);
        assert!(succeeded && tool(&broker, "verify", &[]).0, "{said}");
        assert_mentions(&said, &["damaged places\n\nwhat to do:\n- start the broker\n"]);
        let after = DirSnapshot::of(&broker.data_dir());
        let mut set_aside = after.0.iter().filter(|(path, _)| path.starts_with("damaged"));
        assert!(
            set_aside
                .any(|(_, copy)| damaged.paths(kind).iter().any(|path| damaged.0[path] == *copy))
        );

        broker.start();
        let client = broker.client();
        assert_eq!(client.values("t", 1), values.split_off(10));
        assert_only_offset_4_is_gone(&broker, &values);
        assert_eq!(client.produce("t", 0, batch(&["next"])), Ok(10));
    }
}

#[test]
fn unreadable_journal_round_keeps_its_core_offline_until_a_repair() {
    let (mut broker, values) = stored(Broker::kill);
    // The table of a journal commit comes just before its batch, whose header is under 80 bytes.
    flip(&broker, "journal", &values[4], 80);
    broker.start();
    assert_eq!(broker.get("/health/ready").0, 503);
    assert!(broker.client().fetch("t", 1, 0).is_err());
    broker.kill();

    let (succeeded, said) = tool(&broker, "repair", &["--apply"]);
    assert!(succeeded, "{said}");
    assert_mentions(&said, &["offsets 4 to 4", "t-1 is known up to offset 10"]);
    broker.start();
    assert_only_offset_4_is_gone(&broker, &values);
    assert_eq!(broker.client().values("t", 1), values[10..]);
}

/// A killed broker whose journal has an aborted transaction, and then perhaps a committed one.
/// Returns the bytes of the first marker that follow its checksum.
fn with_aborted_transaction(is_followed: bool) -> (Broker, Vec<u8>) {
    let mut broker = started(Broker::new().with("num.cores", 1));
    let mut producer = Producer::new(&broker, "p");
    producer.write("t", 0, "aborted");
    producer.finish(false);
    let marker = wait_for("the marker", || {
        let batches = broker.client().fetch("t", 0, 1).ok().filter(|it| !it.is_empty())?;
        Some(batches[21..].to_vec())
    });
    if is_followed {
        producer.write("t", 0, "committed");
        producer.finish(true);
    }
    await_seal(&broker.data_dir());
    broker.kill();
    (broker, marker)
}

#[test]
fn aborted_records_stay_aborted_when_repair_takes_out_their_marker() {
    // `marker` starts 21 bytes into its batch, so 24 bytes back is in the table of its commit.
    for (back, is_followed) in [(0, true), (24, true), (24, false)] {
        let (mut broker, marker) = with_aborted_transaction(is_followed);
        flip(&broker, "journal", &marker, back);
        let (succeeded, said) = tool(&broker, "repair", &["--apply"]);
        assert!(succeeded, "{said}");
        broker.start();
        if !is_followed {
            let mut producer = Producer::new(&broker, "p");
            producer.write("t", 0, "committed");
            producer.finish(true);
        }
        let client = broker.client();
        wait_until("the outcome", || {
            Ok(stable_offset(&client, "t", 0)) == client.offset_at("t", 0, LATEST)
        });
        let mut consume = flushline();
        consume.args(["consume", "--bootstrap-server", &broker.address(), "--topic", "t", "-e"]);
        consume.args([
            "--partition",
            "0",
            "--from-beginning",
            "--isolation-level",
            "read_committed",
        ]);
        let shown = String::from_utf8(consume.output().unwrap().stdout).unwrap();
        assert_eq!(shown, "committed\n", "after:\n{said}");
    }
}

#[test]
fn repair_names_the_groups_that_may_lose_offsets() {
    let mut broker = Broker::new().with("offsets.topic.num.partitions", 1).started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    for group in ["earlier", "superseded", "only-in-the-hole", "superseded", "later"] {
        GroupClient::new(&client, group).loaded().commit("t", 0, 1).unwrap();
    }
    broker.stop();
    flip(&broker, "journal", b"only-in-the-hole", 20);
    let (_, said) = tool(&broker, "repair", &[]);
    assert_mentions(&said, &[r#"group "earlier""#, r#"group "only-in-the-hole""#]);
    assert!(!said.contains("superseded") && !said.contains("later"), "{said}");
}
