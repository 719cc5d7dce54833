//! Replicas that have missed or lost something.

use flushline_engine::batch::{BatchBuilder, Codec};

use super::*;
use crate::admin_calls::keyed;

#[test]
fn key_that_was_deleted_while_a_replica_was_away_does_not_come_back_with_it() {
    let mut cluster = patient(three()).with("log.cleaner.backoff.ms", 10).started();
    let settings = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "1"),
        ("delete.retention.ms", "1"),
    ];
    cluster.create_topic_on("t", &[&[1, 3, 2]], &settings);
    cluster.create_topic_on("witness", &[&[1, 2]], &settings);
    let write = |cluster: &Cluster, topic, key, value| {
        produce(cluster, topic, keyed(BatchBuilder::new(Codec::None), &[(key, value)]))
    };
    let values_of_k = |cluster: &Cluster, topic| {
        let records = cluster.leader_client(topic, 0).survivors(topic).into_iter();
        Vec::from_iter(records.filter(|it| it.key == Some("k".into())).map(|it| it.value))
    };
    write(&cluster, "t", "k", Some("old"));
    cluster[3].kill();
    write(&cluster, "witness", "k", Some("old"));
    for topic in ["t", "witness"] {
        write(&cluster, topic, "k", None);
        write(&cluster, topic, "other", Some("stays"));
    }
    wait_until("the tombstone's retention", || values_of_k(&cluster, "witness").is_empty());
    assert_eq!(values_of_k(&cluster, "t").last(), Some(&None));

    cluster.start(&[3]);
    cluster.await_replicated("t");
    cluster.restart(1);
    assert_eq!(cluster.leader("t", 0), 3);
    wait_until("the tombstone to go", || {
        let values = values_of_k(&cluster, "t");
        assert_eq!(values.last().cloned().flatten(), None);
        values.is_empty()
    });
}

/// Ten batches on nodes 1, 2 and 3, led by the first.
fn filled(settings: &[(&str, &str)]) -> (Cluster, Vec<Bytes>) {
    let cluster = patient(three()).with("leader.imbalance.check.interval.seconds", 1).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], settings);
    let values = Vec::from_iter((0..10).map(|tag| noise(tag, 500)));
    values.iter().for_each(|value| _ = produce(&cluster, "t", batch(&[value])));
    (cluster, values)
}

/// Flips a bit `back` bytes before `needle`, in a file of this kind.
fn flip(broker: &Broker, kind: &str, needle: &[u8], back: usize) {
    let mut files = Snapshot::of(&broker.data_dir());
    let (path, byte) = files.find(kind, needle);
    files.file(&path)[byte - back] ^= 1;
    files.write(&broker.data_dir());
}

fn repair(broker: &Broker) {
    let output = flushline().arg("repair").arg(broker.data_dir()).arg("--apply").output().unwrap();
    assert_mentions(str::from_utf8(&output.stdout).unwrap(), &["repaired ", "offsets"]);
    assert!(output.status.success());
}

fn await_leader(cluster: &Cluster, id: i32) -> Client {
    cluster.await_partition("the preferred leader", "t", 0, |it| it.leader == Some(id));
    cluster.leader_client("t", 0)
}

#[test]
fn leader_that_finds_damage_gives_way_and_fetches_its_log_again() {
    let (mut cluster, values) = filled(&[]);
    cluster[1].stop();
    flip(&cluster[1], "segment", &values[4], 0);
    cluster.start(&[1]);
    assert_eq!(await_leader(&cluster, 1).fetch("t", 0, 4), Err(KafkaStorageError));

    cluster[1].await_metric("replicated_bytes_total", |bytes| bytes > 5000.0);
    assert_eq!(await_leader(&cluster, 1).values("t", 0), values);
    assert_eq!(cluster[1].get("/health/ready").0, 200);
    assert_replicas_agree(&mut cluster, "t", 1);
}

#[test]
fn replica_that_repair_has_cut_is_not_elected_and_fetches_its_log_again() {
    /// Node 2 then stays eligible, whichever node registers first.
    const ALL_THREE: (&str, &str) = ("min.insync.replicas", "3");
    const WINDOW: (&str, &str) = ("flush.ms", "1");
    // The table of a round comes just before its batch, whose header is under 80 bytes.
    let cases = [("segment", 0, ALL_THREE), ("journal", 80, ALL_THREE), ("segment", 0, WINDOW)];
    for (kind, back, setting) in cases {
        let (mut cluster, values) = filled(&[setting]);
        wait_until("the syncs", || cluster.metric("unsynced_records") == 0.0);
        // All end at once, so node 1 is still on record as the leader.
        (1..=3).for_each(|id| cluster[id].pause());
        (1..=3).for_each(|id| cluster[id].kill());
        if kind == "segment" {
            checkpoint(&mut cluster[1]);
        }
        flip(&cluster[1], kind, &values[4], back);
        repair(&cluster[1]);
        cluster.start(&[1, 2, 3]);
        assert_eq!(await_leader(&cluster, 1).values("t", 0), values);
        assert_replicas_agree(&mut cluster, "t", 1);
    }
}

/// A start moves the journal's records to their segments, even if it then finds no quorum.
fn checkpoint(broker: &mut Broker) {
    broker.spawn();
    wait_until("the recovery", || broker.log().contains("waiting for a leader"));
    broker.kill();
}

#[test]
fn repaired_replica_keeps_what_it_has_until_its_leader_answers() {
    let (mut cluster, values) = filled(&[]);
    cluster[3].stop();
    flip(&cluster[3], "segment", &values[4], 0);
    repair(&cluster[3]);
    let kept = stored_batches(&cluster[3], "t-0");
    cluster[1].pause();
    cluster.start(&[3]);
    wait_until("a try to copy", || cluster[3].log().contains("cannot copy from broker 1"));
    cluster[3].kill();
    assert_eq!(kept.len(), 10);
    assert_eq!(stored_batches(&cluster[3], "t-0"), kept);
}

#[test]
fn repaired_replica_that_was_alone_in_sync_leads_with_what_it_has_left() {
    let mut cluster = patient(three()).started();
    cluster.create_topic_on("t", &[&[1, 2]], &[]);
    cluster[2].kill();
    let values = Vec::from_iter((0..3).map(|tag| noise(tag, 500)));
    values.iter().for_each(|value| _ = produce(&cluster, "t", batch(&[value])));
    cluster[1].stop();
    flip(&cluster[1], "segment", &values[1], 0);
    repair(&cluster[1]);
    cluster.start(&[1, 2]);
    assert_eq!(produce(&cluster, "t", batch(&["next"])), 3);
    assert_eq!(cluster.leader_client("t", 0).surviving_offsets("t"), [0, 2, 3]);
    assert_replicas_agree(&mut cluster, "t", 1);
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn leader_whose_syncs_fail_acknowledges_nothing_and_is_replaced() {
    let mut cluster = patient(three()).on_volatile_disks(&[]).started();
    cluster.create_topic_on("t", &[&[2, 1, 3]], &[]);
    produce(&cluster, "t", batch(&["before"]));
    let client = cluster[2].client();
    cluster.disk(2).fail_flushes();
    let answer = block_on(client.connection.send(&produce_request("t", [(0, batch(&["failed"]))])));
    assert!(!answer.is_ok_and(|response| produced(&response)[0].is_ok()));

    // It cannot record its own withdrawal either, and so it ends.
    assert_mentions(&cluster[2].await_failure(), &["mend the disk"]);
    let end = produce(&cluster, "t", batch(&["after"])) as usize;
    cluster.disk(2).restore(Keep::None);
    cluster.start(&[2]);
    let values = cluster.leader_client("t", 0).values("t", 0);
    assert_eq!([&values[0], &values[end]], ["before", "after"]);
    assert_replicas_agree(&mut cluster, "t", 1);
}
