//! A wall clock that is wrong deletes nothing.

use flushline_records::batch::{BatchBuilder, Codec};

use super::*;
use crate::admin::calls::keyed;

/// More than the default retention, of records and of a group's offsets.
const DAYS: i64 = 8;

fn checked_often() -> Cluster {
    three_nodes()
        .with_movable_clocks()
        .with("log.retention.check.interval.ms", 10)
        .with("offsets.retention.check.interval.ms", 10)
}

fn record() -> Bytes {
    keyed(BatchBuilder::new(Codec::None), &[("k", Some("v"))])
}

/// Waits until `node` has applied retention to all its logs. The evidence is a new topic,
/// `witness`, with `retention.bytes=0`.
fn await_retention(cluster: &Cluster, node: i32, witness: &str) {
    cluster.create_topic_on(witness, &[&[node]], &[("retention.bytes", "0")]);
    for end in 1..=2 {
        produce(cluster, witness, record());
        let client = cluster[node].client();
        wait_until("retention", || client.offset_at(witness, 0, EARLIEST) == Ok(end));
    }
}

#[test]
#[ignore = "needs libfaketime"]
fn follower_whose_clock_jumps_ahead_deletes_nothing_even_once_it_leads() {
    let mut cluster = checked_often().started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    for _ in 0..100 {
        produce(&cluster, "t", record());
    }
    cluster[2].set_clock_offset(DAYS);
    await_retention(&cluster, 2, "as-follower");
    cluster.restart(1);
    assert_eq!(cluster.leader("t", 0), 2);
    await_retention(&cluster, 2, "as-leader");
    assert_eq!(cluster.leader_client("t", 0).retained_records("t").len(), 100);
    assert_replicas_agree(&mut cluster, "t", 1);
}

#[test]
#[ignore = "needs libfaketime"]
fn node_that_starts_with_a_clock_ahead_expires_no_record_and_no_offset() {
    let mut cluster = checked_often().with("leader.imbalance.check.interval.seconds", 1).started();
    cluster.create_topic("t", 1, 3, &[]);
    for _ in 0..10 {
        produce(&cluster, "t", record());
    }
    with_group(&cluster, "g", |group| group.commit("t", 0, 7));
    for id in 1..=3 {
        cluster[id].stop();
        cluster[id].set_clock_offset(DAYS);
        cluster.start(&[id]);
        for topic in ["t", "__consumer_offsets"] {
            let is_back = |it: &PartitionInfo| it.leader == Some(it.replicas[0]);
            cluster.await_topic("the preferred leaders", topic, |all| all.iter().all(is_back));
        }
        with_group(&cluster, "g", |group| group.offset("t", 0));
        await_retention(&cluster, id, &format!("on-{id}"));
        assert_eq!(cluster.leader_client("t", 0).retained_records("t").len(), 10);
        assert_eq!(with_group(&cluster, "g", |group| group.offset("t", 0)), 7);
        cluster[id].set_clock_offset(0);
        wait_until("the clock to be believed", || cluster[id].log().contains("believed again"));
    }
}

#[test]
#[ignore = "needs libfaketime"]
fn single_node_neither_expires_records_by_a_jump_ahead_nor_backdates_them_by_a_jump_back() {
    let broker = Broker::new().with_movable_clock().with("log.retention.check.interval.ms", 10);
    let cluster = Cluster::of([broker]).started();
    cluster.create_topic_on("t", &[&[1]], &[("message.timestamp.type", "LogAppendTime")]);
    for (round, days) in [-DAYS, 0, DAYS].into_iter().enumerate() {
        cluster[1].set_clock_offset(days);
        produce(&cluster, "t", record());
        await_retention(&cluster, 1, &format!("round-{round}"));
    }
    assert_eq!(cluster[1].client().retained_offsets("t"), [0, 1, 2]);
}

#[test]
#[ignore = "needs libfaketime"]
fn single_node_that_starts_again_and_again_with_a_clock_ahead_expires_no_record() {
    let broker = Broker::new().with_movable_clock().with("log.retention.check.interval.ms", 10);
    let mut cluster = Cluster::of([broker]).started();
    cluster.create_topic_on("t", &[&[1]], &[]);
    produce(&cluster, "t", record());
    for round in 0..2 {
        cluster[1].stop();
        cluster[1].set_clock_offset(DAYS);
        cluster.start(&[1]);
        await_retention(&cluster, 1, &format!("round-{round}"));
    }
    assert_eq!(cluster[1].client().retained_offsets("t"), [0]);
}
