//! This build opens a data directory of each released format, and finds all its contents.
//!
//! `tests/fixtures/` holds a data directory for each released format, as `write` left it. Never
//! change a fixture, nor what `assert_whole` expects of it.

use std::fs;
use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use flushline_records::batch::{BatchBuilder, Codec};

use crate::admin::calls::*;
use crate::groups::calls::GroupClient;
use crate::harness::*;
use crate::transactions::calls::{Producer, committed, group_offset, stable_offset, started};

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const FOREVER: &str = "9000000000000";
const LARGE_COUNT: usize = 30;
const IDEMPOTENT_ID: i64 = 7_000_000;

/// Nothing expires, however old the directory is.
fn broker() -> Broker {
    Broker::new()
        .with("log.retention.ms", -1)
        .with("offsets.retention.minutes", i32::MAX)
        .with("log.cleaner.backoff.ms", 10)
        .with("group.initial.rebalance.delay.ms", 0)
        .with("authorizer.class.name", "StandardAuthorizer")
        .with("super.users", "User:ANONYMOUS")
}

/// A value of `len` bytes that compresses to almost nothing in the fixture's archive.
fn large(number: usize, len: usize) -> Bytes {
    format!("{number:08}").repeat(len / 8).into()
}

fn idempotent(sequence: i32) -> Bytes {
    let builder = BatchBuilder::new(Codec::None).producer(IDEMPOTENT_ID, 0, sequence);
    batch_of(builder, &[sequence.to_string()])
}

fn journal(broker: &Broker) -> String {
    outcome(flushline().arg("inspect").arg(broker.data_dir()).arg("journal")).unwrap()
}

/// A broker that was killed, with some of everything in its checkpoints and some in its journals.
fn write() -> Broker {
    let mut broker = started(broker().with("num.cores", 1));
    write_early(&broker);
    broker.stop();
    // This moves the records so far to their segments' own files.
    broker.set("num.cores", 2);
    broker.start();
    await_file(&broker.data_dir(), "index");
    write_late(&broker);
    broker.kill();
    broker
}

fn write_early(broker: &Broker) {
    let client = broker.client();
    client.create_topic("large", 1, &[("segment.bytes", "1048576")]);
    for number in 0..LARGE_COUNT {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(1000 * number as i64, None, Some(&large(number, 70_000)), &[]);
        client.produce("large", 0, builder.finish().bytes().clone()).unwrap();
    }
    client.delete_records("large", 2).unwrap();

    let compacted = [("cleanup.policy", "compact"), ("delete.retention.ms", FOREVER)];
    client.create_topic("table", 1, &compacted);
    for record in [("a", Some("1")), ("b", Some("1")), ("a", Some("2")), ("b", None)] {
        client.produce("table", 0, keyed(BatchBuilder::new(Codec::Zstd), &[record])).unwrap();
    }
    client.configure("table", &[("max.compaction.lag.ms", "1")]);
    wait_until("a compaction", || client.retained_offsets("table") == [2, 3]);

    client.create_topic("codecs", 3, &[]);
    for codec in CODECS {
        let mut builder = BatchBuilder::new(codec);
        builder.push(1, Some(b"key"), Some(b"value"), &[(b"name", Some(b"header"))]);
        client.produce("codecs", 0, builder.finish().bytes().clone()).unwrap();
    }
    client.produce("codecs", 1, idempotent(0)).unwrap();

    let mut producer = Producer::new(broker, "early");
    producer.write("t", 0, "aborted");
    producer.finish(false);
    producer.write("t", 0, "committed");
    producer.write_offset(3);
    producer.finish(true);
    GroupClient::new(&client, "readers").loaded().commit("large", 0, 7).unwrap();

    command(broker, "configs --alter --user alice --add-config SCRAM-SHA-512=[password=secret]")
        .unwrap();
    command(broker, "acls --add --allow-principal User:alice --operation Read --topic codecs")
        .unwrap();
    let snapshot = broker.data_dir().join("metadata.snapshot");
    wait_until("a snapshot of the metadata", || {
        for ms in 0..20 {
            client.configure("codecs", &[("flush.ms", &ms.to_string())]);
        }
        snapshot.exists()
    });
    client.configure("codecs", &[("flush.ms", "0")]);
}

fn write_late(broker: &Broker) {
    let client = broker.client();
    let mut member = GroupClient::new(&client, "members").loaded();
    member.join();
    member.commit("t", 0, 1).unwrap();

    let mut producer = Producer::new(broker, "late");
    producer.write("t", 0, "journalled");
    producer.finish(true);
    producer.timeout_ms = 5000;
    producer.init().unwrap();
    producer.write("t", 1, "left open");
    client.produce("t", 1, batch(&["behind"])).unwrap();

    client.create_topic("doomed", 1, &[]);
    client.delete_topic("doomed").unwrap();
    client.delete_records("large", 3).unwrap();
    client.produce("large", 0, batch(&[large(LARGE_COUNT, 300_000)])).unwrap();
    client.produce("codecs", 1, idempotent(1)).unwrap();
}

fn assert_whole(mut broker: Broker) {
    assert_mentions(&journal(&broker), &["codecs-1\tappend"]);
    outcome(flushline().arg("verify").arg(broker.data_dir())).unwrap();
    let secured = broker.reserve_port();
    let secured = secured.to_string();
    let listeners = format!("{},SASL_PLAINTEXT://{secured}", broker.setting("listeners"));
    broker.set("listeners", listeners);

    // The second start reads what this build made of the directory.
    for cores in [2, 3] {
        broker.set("num.cores", cores);
        broker.start();
        assert_records(&broker.client());
        assert_coordinators(&broker.client());
        assert_user(&broker, &secured);
        broker.stop();
        outcome(flushline().arg("verify").arg(broker.data_dir())).unwrap();
    }
}

fn assert_records(client: &Client) {
    let mut topics = client.topics();
    topics.sort();
    assert_eq!(
        topics,
        ["__consumer_offsets", "__transaction_state", "codecs", "large", "t", "table"]
    );
    assert_eq!(client.dynamic_configs("large"), ["segment.bytes=1048576"]);
    assert_eq!(client.dynamic_configs("codecs"), ["flush.ms=0"]);

    let values =
        client.retained_records("large").into_iter().map(|it| (it.offset, it.value.unwrap()));
    let len = |number| if number < LARGE_COUNT { 70_000 } else { 300_000 };
    assert!(values.eq((3..=LARGE_COUNT).map(|number| (number as i64, large(number, len(number))))));
    assert_eq!(client.offset_at("large", 0, 9500), Ok(10));

    let table =
        client.retained_records("table").into_iter().map(|it| (it.offset, it.key, it.value));
    let expected = [(2, Some("a".into()), Some("2".into())), (3, Some("b".into()), None)];
    assert_eq!(Vec::from_iter(table), expected);

    let records = (0..).zip(CODECS).map(|(offset, codec)| Record {
        offset,
        timestamp: 1,
        key: Some("key".into()),
        value: Some("value".into()),
        headers: vec![("name".into(), Some("header".into()))],
        codec,
    });
    assert_eq!(client.read("codecs", 0), Vec::from_iter(records));
    for sequence in 0..2 {
        assert_eq!(client.produce("codecs", 1, idempotent(sequence)), Ok(sequence.into()));
    }
    assert_eq!(client.values("codecs", 1), ["0", "1"]);
    assert_eq!(client.offset_at("codecs", 2, LATEST), Ok(0));
}

fn assert_coordinators(client: &Client) {
    assert_eq!(GroupClient::new(client, "readers").loaded().offset("large", 0), Ok(7));
    let members = GroupClient::new(client, "members").loaded();
    assert_eq!((members.offset("t", 0), members.describe().members.len()), (Ok(1), 1));
    assert_eq!(group_offset(client, true), Ok(3));
    assert_eq!(committed(client, "t", 0), ["committed", "journalled"]);
    // Only a coordinator that read its own log can end this one.
    wait_until("the open transaction's timeout", || stable_offset(client, "t", 1) == 3);
    assert_eq!(committed(client, "t", 1), ["behind"]);
}

fn assert_user(broker: &Broker, address: &str) {
    let file = broker.scratch().join("alice.properties");
    let account = r#"ScramLoginModule required username="alice" password="secret";"#;
    let login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512";
    fs::write(&file, format!("{login}\nsasl.jaas.config={account}")).unwrap();
    let mut list = flushline();
    list.args(["topics", "--list", "--bootstrap-server", address, "--command-config"]).arg(file);
    let output = list.output().unwrap();
    assert_eq!(output.stdout, b"codecs\n", "{output:?}");
}

#[test]
fn directory_of_each_released_format_opens_whole() {
    let fixtures = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures"));
    let archives: Vec<_> = fixtures.unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        println!("{}", archive.display());
        let broker = broker();
        run(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(broker.scratch()));
        assert_whole(broker);
    }
}

/// With `FLUSHLINE_TEST_FIXTURE=PATH`, it also saves the directory as a fixture.
#[test]
fn directory_of_this_build_opens_whole() {
    // On a slow machine, a checkpoint may empty the journal before the kill.
    let broker = wait_for("a kill before a checkpoint", || {
        let broker = write();
        journal(&broker).contains("codecs-1").then_some(broker)
    });
    if let Some(archive) = std::env::var_os("FLUSHLINE_TEST_FIXTURE") {
        let mut tar = Command::new("tar");
        tar.args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czSf"])
            .arg(archive);
        run(tar.arg("-C").arg(broker.scratch()).arg("data"));
    }
    assert_whole(broker);
}
