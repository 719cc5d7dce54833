//! Replicas that were away, or whose files are damaged, get their records from the other replicas.

use flushline_records::batch::{BatchBuilder, Codec};

use super::*;
use crate::admin::calls::keyed;

#[test]
fn key_that_was_deleted_while_a_replica_was_away_does_not_come_back_with_it() {
    let mut cluster = without_timeouts(three_nodes()).with("log.cleaner.backoff.ms", 10).started();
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
        let records = cluster.leader_client(topic, 0).retained_records(topic).into_iter();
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
    let cluster = without_timeouts(three_nodes())
        .with("leader.imbalance.check.interval.seconds", 1)
        .started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], settings);
    let values = Vec::from_iter((0..10).map(|tag| noise(tag, 500)));
    for value in &values {
        produce(&cluster, "t", batch(&[value]));
    }
    (cluster, values)
}

/// Flips a bit `back` bytes before `needle`, in the journal.
fn flip(broker: &Broker, needle: &[u8], back: usize) {
    let mut files = DirSnapshot::of(&broker.data_dir());
    let (path, byte) = files.find("journal", needle);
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

/// Forty batches on three stopped nodes, each of which has the bit of one record flipped.
fn damaged_at(records: [usize; 3]) -> (Cluster, Vec<Bytes>) {
    let (mut cluster, mut values) = filled(&[]);
    values.extend((10..40).map(|tag| noise(tag, 500)));
    for value in &values[10..] {
        produce(&cluster, "t", batch(&[value]));
    }
    for id in 1..=3 {
        cluster[id].pause();
    }
    for id in 1..=3 {
        cluster[id].kill();
    }
    for (id, record) in (1..=3).zip(records) {
        checkpoint(&mut cluster[id]);
        flip(&cluster[id], &values[record], 0);
    }
    (cluster, values)
}

/// The offsets and values of partition 0. Like a consumer, it retries after each error.
fn consume(cluster: &Cluster, end: usize) -> Vec<(i64, Bytes)> {
    let mut records: Vec<(i64, Bytes)> = Vec::new();
    wait_until("all records", || {
        let next = records.last().map_or(0, |(offset, _)| offset + 1);
        let batches = cluster.leader_client("t", 0).fetch("t", 0, next).unwrap_or_default();
        records.extend(decode(&batches).into_iter().map(|it| (it.offset, it.value.unwrap())));
        records.last().is_some_and(|(offset, _)| *offset as usize == end - 1)
    });
    records
}

fn numbered(values: &[Bytes]) -> Vec<(i64, Bytes)> {
    (0..).zip(values.iter().cloned()).collect()
}

fn assert_all_whole(cluster: &mut Cluster, batches: usize) {
    assert_replicas_agree(cluster, "t", 1);
    for id in 1..=3 {
        assert_eq!(stored_batches(&cluster[id], "t-0").len(), batches);
        run(flushline().arg("verify").arg(cluster[id].data_dir()));
    }
}

#[test]
fn consumer_gets_every_record_though_each_replica_has_a_different_one_damaged() {
    let (mut cluster, values) = damaged_at([10, 20, 30]);
    cluster.start(&[1, 2, 3]);
    assert_eq!(consume(&cluster, 40), numbered(&values));
    for (id, next) in [(1, 2), (2, 3)] {
        cluster.await_replicated("t");
        cluster[id].stop();
        assert_eq!(consume(&cluster, 40), numbered(&values), "with node {next} as the leader");
        cluster.start(&[id]);
    }
}

#[test]
fn scrubber_leaves_three_whole_logs_without_any_consumer() {
    let (mut cluster, _) = damaged_at([10, 20, 30]);
    cluster.set("log.scrub.interval.ms", 1000);
    cluster.start(&[1, 2, 3]);
    for id in 1..=3 {
        cluster[id].await_metric("mended_segments_total", |segments| segments == 1.0);
        assert!(cluster[id].metric("mend_fetched_bytes_total") < 2000.0);
        assert_eq!(cluster[id].metric("replicated_bytes_total"), 0.0);
        assert_eq!(cluster[id].metric("damaged_logs"), 0.0);
    }
    assert_all_whole(&mut cluster, 40);
}

#[test]
fn damaged_leader_goes_on_leading_and_waits_for_the_replica_that_has_the_record() {
    let (mut cluster, mut values) = damaged_at([10, 10, 30]);
    cluster.start(&[1, 2]);
    let leader = cluster.leader("t", 0);
    values.push(noise(40, 500));
    assert_eq!(produce(&cluster, "t", batch(&values[40..])), 40);
    assert_eq!(cluster[leader].client().fetch("t", 0, 10), Err(KafkaStorageError));
    wait_until("a try to mend", || cluster[leader].log().contains("cannot mend the log of t-0"));
    assert_eq!(cluster.await_isr("t", 0, &[1, 2]).leader, Some(leader));

    cluster.start(&[3]);
    assert_eq!(consume(&cluster, 41), numbered(&values));
}

#[test]
fn hole_of_a_repair_is_not_passed_over_while_another_replica_may_have_the_record() {
    let (mut cluster, values) = damaged_at([10, 10, 30]);
    for id in [1, 2] {
        repair(&cluster[id]);
    }
    cluster.start(&[1, 2, 3]);
    assert_eq!(consume(&cluster, 40), numbered(&values));
    for id in 1..=2 {
        cluster[id].await_metric("mended_segments_total", |it| it == 1.0);
    }
    assert_eq!(cluster.metric("given_up_offsets_total"), 0.0);
}

#[test]
fn record_that_every_replica_lacks_is_given_up_only_after_a_repair() {
    let (mut cluster, values) = damaged_at([10, 10, 10]);
    cluster.set("log.scrub.interval.ms", 1000);
    cluster.start(&[1, 2, 3]);
    wait_until("the advice", || cluster[3].log().contains("no other replica has offsets 10 to 10"));
    assert_eq!(cluster.leader_client("t", 0).fetch("t", 0, 10), Err(KafkaStorageError));

    cluster[3].stop();
    repair(&cluster[3]);
    cluster.start(&[3]);
    let mut kept = numbered(&values);
    kept.remove(10);
    assert_eq!(consume(&cluster, 40), kept);
    for id in 1..=3 {
        cluster[id].await_metric("given_up_offsets_total", |it| it == 1.0);
    }
    assert_all_whole(&mut cluster, 40);
}

#[test]
fn repair_in_a_cluster_advises_to_replace_the_replica_and_never_a_backup() {
    let (mut cluster, _) = filled(&[]);
    cluster[3].stop();
    let mut files = DirSnapshot::of(&cluster[3].data_dir());
    let checkpoint = files.paths("checkpoint").remove(0);
    files.file(&checkpoint).fill(0x55);
    files.write(&cluster[3].data_dir());
    for tool in ["verify", "repair"] {
        let output = flushline().arg(tool).arg(cluster[3].data_dir()).output().unwrap();
        let said = str::from_utf8(&output.stdout).unwrap();
        assert!(said.lines().last().unwrap().contains("replace this replica"), "{said}");
        assert!(!said.contains("backup") && !said.contains("--apply"), "{said}");
    }
}

#[test]
fn replica_that_repair_has_cut_gets_its_records_back_from_the_others() {
    /// Node 2 then stays eligible, whichever node registers first.
    const ALL_THREE: (&str, &str) = ("min.insync.replicas", "3");
    const WINDOW: (&str, &str) = ("flush.ms", "1");
    // The table of a journal commit comes just before its batch, whose header is under 80 bytes.
    let cases = [(0, ALL_THREE), (80, ALL_THREE), (0, WINDOW)];
    for (back, setting) in cases {
        let (mut cluster, values) = filled(&[setting]);
        wait_until("the syncs", || cluster.metric("unsynced_records") == 0.0);
        // All nodes die at once, so the metadata still has node 1 as the leader.
        for id in 1..=3 {
            cluster[id].pause();
        }
        for id in 1..=3 {
            cluster[id].kill();
        }
        if back == 0 {
            checkpoint(&mut cluster[1]);
        }
        flip(&cluster[1], &values[4], back);
        repair(&cluster[1]);
        cluster.start(&[1, 2, 3]);
        await_leader(&cluster, 1);
        assert_eq!(consume(&cluster, 10), numbered(&values));
        assert_replicas_agree(&mut cluster, "t", 1);
    }
}

/// A start leaves nothing to replay, even if it then finds no quorum.
fn checkpoint(broker: &mut Broker) {
    broker.spawn();
    wait_until("the recovery", || broker.log().contains("waiting for a leader"));
    broker.kill();
}

#[test]
fn repaired_replica_keeps_what_it_has_until_its_leader_answers() {
    let (mut cluster, values) = filled(&[]);
    cluster[3].stop();
    flip(&cluster[3], &values[4], 0);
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
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2]], &[]);
    cluster[2].kill();
    let values = Vec::from_iter((0..3).map(|tag| noise(tag, 500)));
    for value in &values {
        produce(&cluster, "t", batch(&[value]));
    }
    cluster[1].stop();
    flip(&cluster[1], &values[1], 0);
    repair(&cluster[1]);
    cluster.start(&[1, 2]);
    assert_eq!(produce(&cluster, "t", batch(&["next"])), 3);
    assert_eq!(Vec::from_iter(consume(&cluster, 4).into_iter().map(|it| it.0)), [0, 2, 3]);
    assert_replicas_agree(&mut cluster, "t", 1);
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn leader_whose_syncs_fail_acknowledges_nothing_and_is_replaced() {
    let mut cluster = without_timeouts(three_nodes()).on_volatile_disks(&[]).started();
    cluster.create_topic_on("t", &[&[2, 1, 3]], &[]);
    produce(&cluster, "t", batch(&["before"]));
    let client = cluster[2].client();
    cluster.disk(2).fail_flushes();
    let answer = block_on(client.connection.send(&produce_request("t", [(0, batch(&["failed"]))])));
    assert!(!answer.is_ok_and(|response| produced(&response)[0].is_ok()));

    // The node cannot write its resignation to the metadata log either, so it exits.
    assert_mentions(&cluster[2].await_failure(), &["mend the disk"]);
    let end = produce(&cluster, "t", batch(&["after"])) as usize;
    cluster.disk(2).restore(Keep::None);
    cluster.start(&[2]);
    let values = cluster.leader_client("t", 0).values("t", 0);
    assert_eq!([&values[0], &values[end]], ["before", "after"]);
    assert_replicas_agree(&mut cluster, "t", 1);
}
