//! Replicas that have lost writes, through damage or a directory that was rolled back. Such a
//! replica does not lead while another may have more, and no replica is deleted before its
//! replacement is in sync.

use super::*;
use crate::admin::calls::log_bytes;
use crate::admin::cluster::{reassign_request, reassign_results};

/// The table of a journal commit comes just before its batch, whose header is under 80 bytes.
const BYTES_BACK_TO_TABLE: usize = 80;

fn write(cluster: &Cluster, tags: std::ops::Range<u64>) -> Vec<Bytes> {
    let values = Vec::from_iter(tags.map(|tag| noise(tag, 100)));
    for value in &values {
        produce(cluster, "t", batch(&[value]));
    }
    values
}

/// Kills these nodes at one instant, so that none of them sees another die.
fn kill_together(cluster: &mut Cluster, ids: &[i32]) {
    for &id in ids {
        cluster[id].pause();
    }
    for &id in ids {
        cluster[id].kill();
    }
}

fn flip_in_journal(broker: &Broker, needle: &[u8], back: usize) {
    let mut files = DirSnapshot::of(&broker.data_dir());
    let (path, byte) = files.find("journal", needle);
    files.file(&path)[byte - back] ^= 1;
    files.write(&broker.data_dir());
}

/// Leaves the journal as a crash would, just after the commit that holds `needle` was synced, and
/// then damages that commit.
fn damage_last_round(broker: &Broker, needle: &[u8]) {
    let mut files = DirSnapshot::of(&broker.data_dir());
    let (path, byte) = files.find("journal", needle);
    files.file(&path)[byte] ^= 1;
    files.file(&path)[(byte + 1).next_multiple_of(BLOCK)..].fill(0);
    files.write(&broker.data_dir());
}

fn repair(broker: &Broker) {
    run(flushline().arg("repair").arg(broker.data_dir()).arg("--apply"));
}

/// Returns once the controller has had its chance to elect a leader of `t`.
fn await_elections(cluster: &Cluster) {
    let live_nodes = cluster.live_nodes();
    wait_until("the others to be fenced", || cluster.brokers_at(live_nodes[0]) == live_nodes);
    cluster.create_topic_on("later", &[&live_nodes], &[]);
}

#[track_caller]
fn assert_all_hold(cluster: &mut Cluster, values: &[Bytes]) {
    cluster.await_replicated("t");
    let stored = cluster.leader_client("t", 0).values("t", 0);
    assert!(stored == values, "{} of {} records are left", stored.len(), values.len());
    assert_replicas_agree(cluster, "t", 1);
}

#[test]
fn replica_whose_log_a_repair_has_lost_altogether_does_not_lead() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    let values = write(&cluster, 0..50);
    cluster[3].stop();
    cluster.await_isr("t", 0, &[1, 2]);
    kill_together(&mut cluster, &[1, 2]);
    let mut files = DirSnapshot::of(&cluster[1].data_dir());
    let (path, first_round) = files.find("journal", b"RND1");
    files.file(&path)[first_round + 45] ^= 1;
    files.write(&cluster[1].data_dir());
    repair(&cluster[1]);

    cluster.start(&[1, 3]);
    await_elections(&cluster);
    cluster.start(&[2]);
    assert_all_hold(&mut cluster, &values);
}

#[test]
fn replica_whose_lost_round_began_an_epoch_gets_every_record_back() {
    let mut cluster = three_nodes().started();
    for topic in ["t", "other"] {
        cluster.create_topic_on(topic, &[&[2, 3, 1]], &[]);
    }
    // The commit that creates the log must not be the one that is lost.
    produce(&cluster, "other", batch(&["v"]));
    let values = write(&cluster, 0..5);
    cluster.await_replicated("t");
    cluster[1].kill();
    let mut files = DirSnapshot::of(&cluster[1].data_dir());
    let (path, byte) = files.find("journal", &values[0]);
    files.file(&path)[byte / BLOCK * BLOCK + 45] ^= 1;
    files.write(&cluster[1].data_dir());
    repair(&cluster[1]);

    cluster.start(&[1]);
    wait_until("the mend", || cluster[1].log().contains("the log of t-0 is mended"));
    assert!(!cluster[1].log().contains("given up"));
    assert_all_hold(&mut cluster, &values);
}

#[test]
fn directory_that_is_put_back_from_a_stopped_nodes_copy_catches_up() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    let mut values = write(&cluster, 0..5);
    cluster[1].stop();
    let copy = DirSnapshot::of(&cluster[1].data_dir());
    cluster.start(&[1]);
    cluster.await_replicated("t");
    values.extend(write(&cluster, 5..105));
    // Node 1 stops last, so the metadata counts on its log when the nodes are back.
    for id in [3, 2, 1] {
        cluster[id].stop();
    }
    copy.write(&cluster[1].data_dir());

    for id in [1, 3] {
        cluster[id].spawn();
    }
    wait_until("node 1 to abstain or serve", || {
        cluster[1].log().contains("it votes only once") || cluster[1].has_been_ready()
    });
    cluster.start(&[2]);
    for id in [1, 3] {
        cluster[id].await_start().unwrap();
    }
    assert_all_hold(&mut cluster, &values);
}

#[test]
fn snapshot_that_is_put_back_after_a_stop_of_all_nodes_catches_up() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    let mut values = write(&cluster, 0..5);
    cluster[1].pause();
    let snapshot = DirSnapshot::of(&cluster[1].data_dir());
    cluster[1].resume();
    cluster[3].stop();
    values.extend(write(&cluster, 5..105));
    for id in [2, 1] {
        cluster[id].stop();
    }
    snapshot.write(&cluster[1].data_dir());
    cluster.start(&[1, 3, 2]);
    assert_all_hold(&mut cluster, &values);
}

#[test]
fn voter_stops_and_keeps_its_records_if_the_others_have_forgotten_what_was_agreed() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    cluster[3].stop();
    cluster[1].pause();
    let snapshot = DirSnapshot::of(&cluster[1].data_dir());
    cluster[1].resume();
    write(&cluster, 0..5);
    for number in 0..9 {
        cluster.create_topic_on(&format!("new{number}"), &[&[1, 2]], &[]);
    }
    kill_together(&mut cluster, &[1, 2]);
    snapshot.write(&cluster[1].data_dir());

    cluster.start(&[1, 3]);
    assert_mentions(&cluster[2].try_start().unwrap_err(), &["have forgotten"]);
    assert_eq!(stored_batches(&cluster[2], "t-0").len(), 5);
}

#[test]
fn directory_that_is_rolled_back_to_a_snapshot_catches_up_whichever_node_returns_with_it() {
    for (first, last) in [([1, 2], 3), ([1, 3], 2)] {
        let mut cluster = three_nodes().started();
        cluster.create_topic_on("t", &[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
        let mut values = write(&cluster, 0..5);
        cluster[1].pause();
        let snapshot = DirSnapshot::of(&cluster[1].data_dir());
        cluster[1].resume();
        values.extend(write(&cluster, 5..105));
        kill_together(&mut cluster, &[1, 2, 3]);
        snapshot.write(&cluster[1].data_dir());

        cluster.start(&first);
        // Two replicas are enough to compare logs, so the election does not wait for the third.
        cluster.leader("t", 0);
        cluster.start(&[last]);
        assert_all_hold(&mut cluster, &values);
    }
}

#[test]
fn replica_that_cut_a_torn_last_round_is_not_trusted_over_one_that_cut_nothing() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2]], &[]);
    let values = write(&cluster, 0..5);
    kill_together(&mut cluster, &[1, 2, 3]);
    damage_last_round(&cluster[1], &values[4]);

    cluster.start(&[1, 3]);
    assert_mentions(&cluster[1].log(), &["cut a torn tail"]);
    await_elections(&cluster);
    cluster.start(&[2]);
    assert_all_hold(&mut cluster, &values);
}

#[test]
fn lone_leader_that_is_rolled_back_waits_for_the_replica_that_had_left() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2]], &[]);
    let mut values = write(&cluster, 0..5);
    cluster[1].pause();
    let snapshot = DirSnapshot::of(&cluster[1].data_dir());
    cluster[1].resume();
    values.extend(write(&cluster, 5..10));
    cluster[2].stop();
    // Only node 1 has this record, which is lost with the rollback.
    write(&cluster, 10..11);
    cluster[1].kill();
    snapshot.write(&cluster[1].data_dir());

    cluster.start(&[1]);
    wait_until("a warning that names the other replica", || {
        [1, 3].iter().any(|&id| cluster[id].log().contains("wait for broker(s) {2}"))
    });
    cluster.start(&[2]);
    assert_all_hold(&mut cluster, &values);
}

#[test]
fn lone_leader_that_has_only_crashed_leads_again_by_itself() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2]], &[]);
    let mut values = write(&cluster, 0..5);
    cluster[2].stop();
    values.extend(write(&cluster, 5..10));
    cluster[1].kill();
    cluster.start(&[1]);
    assert!(cluster.leader_client("t", 0).values("t", 0) == values);
}

#[test]
fn two_restored_directories_catch_up_with_the_third() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    let mut values = write(&cluster, 0..5);
    let copies = [1, 2].map(|id| {
        cluster[id].stop();
        let copy = DirSnapshot::of(&cluster[id].data_dir());
        cluster.start(&[id]);
        cluster.await_replicated("t");
        (id, copy)
    });
    values.extend(write(&cluster, 5..50));
    for id in [1, 2, 3] {
        cluster[id].stop();
    }
    for (id, copy) in &copies {
        copy.write(&cluster[*id].data_dir());
    }
    cluster.start(&[1, 2, 3]);
    assert_all_hold(&mut cluster, &values);
}

#[test]
fn group_reads_the_records_that_take_the_place_of_lost_ones() {
    for is_repaired in [true, false] {
        // The committed offset must survive the damage, so `__consumer_offsets` has to be on
        // another core than the topic.
        let (mut broker, topic) = (0..)
            .find_map(|attempt| {
                let broker = Broker::new().with("offsets.topic.num.partitions", 1).started();
                let topic = format!("t{attempt}");
                broker.client().create_topic(&topic, 1, &[]);
                GroupClient::new(&broker.client(), "g").loaded();
                let is_apart = broker.metric("core_partitions{core=\"0\"}") == 1.0;
                is_apart.then_some((broker, topic))
            })
            .unwrap();
        let values = Vec::from_iter((0..6).map(|tag| noise(tag, 100)));
        let client = broker.client();
        for value in &values {
            client.produce(&topic, 0, batch(&[value])).unwrap();
        }
        GroupClient::new(&client, "g").commit(&topic, 0, 6).unwrap();
        await_seal(&broker.data_dir());
        broker.kill();
        if is_repaired {
            flip_in_journal(&broker, &values[5], BYTES_BACK_TO_TABLE);
            repair(&broker);
        } else {
            damage_last_round(&broker, &values[5]);
        }

        broker.start();
        let client = broker.client();
        assert_eq!(client.produce(&topic, 0, batch(&["a", "b", "c"])), Ok(5));
        assert_eq!(GroupClient::new(&client, "g").loaded().offset(&topic, 0), Ok(5));
    }
}

#[test]
fn reassignment_deletes_no_copy_until_its_target_is_in_sync() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    cluster[2].stop();
    let values = write(&cluster, 0..5);
    assert_eq!(
        reassign_results(cluster[1].client().call(&reassign_request(&[(0, Some(&[1, 2]))]))),
        [Ok(())]
    );
    assert_eq!(cluster.partition_infos_at(1, "t")[0].isr, [1, 3]);

    cluster.start(&[2]);
    cluster.await_partition("the move to end", "t", 0, |it| it.replicas == [1, 2]);
    wait_until("the copy to go", || log_bytes(&cluster[3]) == 0);
    assert_all_hold(&mut cluster, &values);
}

#[test]
fn records_are_not_deleted_while_a_replica_that_may_lead_is_down() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    write(&cluster, 0..5);
    cluster[3].stop();
    cluster.await_isr("t", 0, &[1, 2]);
    assert_eq!(cluster[1].client().delete_records("t", 3), Err(NotEnoughReplicas));
    assert_eq!(cluster[1].client().offset_at("t", 0, EARLIEST), Ok(0));
}

#[test]
fn records_that_were_reported_as_deleted_stay_deleted() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    write(&cluster, 0..5);
    for id in [3, 2] {
        cluster[id].stop();
    }
    let start = cluster[1].client().delete_records("t", 3).unwrap_or(0);
    cluster[1].kill();
    cluster.start(&[2, 3]);
    assert_eq!(cluster.leader_client("t", 0).offset_at("t", 0, EARLIEST), Ok(start));
}

#[test]
fn deleted_records_do_not_return_with_a_snapshot_of_their_leader() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    write(&cluster, 0..5);
    cluster[1].pause();
    let snapshot = DirSnapshot::of(&cluster[1].data_dir());
    cluster[1].resume();
    cluster.await_replicated("t");
    assert_eq!(cluster.leader_client("t", 0).delete_records("t", 3), Ok(3));
    kill_together(&mut cluster, &[1, 2, 3]);
    snapshot.write(&cluster[1].data_dir());
    cluster.start(&[1, 2, 3]);
    cluster.await_replicated("t");
    assert_eq!(cluster.leader_client("t", 0).offset_at("t", 0, EARLIEST), Ok(3));
}

#[test]
fn leader_that_restarts_below_the_minimum_serves_what_was_committed() {
    for has_crashed in [false, true] {
        let mut cluster = three_nodes().started();
        cluster.create_topic_on("t", &[&[1, 2]], &[("min.insync.replicas", "2")]);
        let values = write(&cluster, 0..5);
        cluster[2].kill();
        cluster.await_isr("t", 0, &[1]);
        if has_crashed {
            // The leader's pending metadata changes, one of which records its high watermark, are
            // committed before this topic is.
            cluster.create_topic_on("later", &[&[1, 3]], &[]);
            cluster[1].kill();
            cluster.start(&[1]);
        } else {
            cluster.restart(1);
        }
        assert_eq!(cluster.leader("t", 0), 1);
        let client = cluster[1].client();
        assert_eq!(client.fetch("t", 0, 0).map(|batches| decode(&batches).len()), Ok(5));
        assert_eq!(client.values("t", 0), values);
    }
}

#[test]
fn leader_that_is_cut_off_refuses_what_it_alone_would_acknowledge() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1, 2, 3], &[1, 3, 2]], &[]);
    cluster.create_topic_on("own", &[&[1]], &[]);
    kill_together(&mut cluster, &[2, 3]);
    wait_until("its notice", || cluster[1].log().contains("no majority of the voters"));
    let produce = |topic| {
        let request = produce_request(topic, [(0, batch(&["v"]))]).with_acks(1);
        wait_for("an answer", || block_on(cluster[1].client().connection.send(&request)).ok())
    };
    assert_eq!(produced(&produce("t")), [Err(NotLeaderOrFollower)]);
    // The topic `own` has one replica, so no other node can have become its leader.
    assert!(produced(&produce("own"))[0].is_ok());
}
