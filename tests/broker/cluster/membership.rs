//! Nodes that join a cluster, are refused by it, or are all that is left of it.

use std::collections::BTreeSet;

use kafka_protocol::messages::{DescribeClusterRequest, MetadataRequest};

use super::*;

const OFFSETS: &str = "__consumer_offsets";

fn cluster_id(broker: &Broker) -> String {
    broker.client().call(&MetadataRequest::default()).cluster_id.unwrap().to_string()
}

#[test]
fn single_node_grows_into_a_cluster_that_outlives_it() {
    let node = || Broker::new().with("num.cores", 1).with("offsets.topic.num.partitions", 3);
    let mut first = node().started();
    let (client, id) = (first.client(), cluster_id(&first));
    client.create_topic("t", 1, &[]);
    client.produce("t", 0, batch(&["from before"])).unwrap();
    client.call(&metadata_request(OFFSETS));
    GroupClient::new(&client, "g").loaded().commit("t", 0, 1).unwrap();
    first.stop();

    let mut cluster = without_timeouts(Cluster::of([first, node(), node()])).started();
    assert_eq!(cluster_id(&cluster[3]), id);
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["from before"]);
    cluster.await_topic("three copies of the offsets", OFFSETS, |all| {
        all.iter().all(|it| it.isr == [1, 2, 3])
    });
    cluster[1].kill();
    assert_eq!(with_group(&cluster, "g", |group| group.offset("t", 0)), 1);
    cluster.create_topic("after", 1, 2, &[]);
}

#[test]
fn broker_outside_the_quorum_joins_leads_and_follows() {
    let mut cluster = without_timeouts(three_nodes()).started();
    let id = cluster.add_broker();
    cluster.start(&[id]);
    cluster.create_topic_on("t", &[&[id, 1, 2]], &[]);
    assert_eq!(produce(&cluster, "t", batch(&["as leader"])), 0);
    assert_eq!(cluster.leader("t", 0), id);
    cluster[id].client().create_topic("through-it", 1, &[]);
    cluster[id].kill();
    assert_eq!(produce(&cluster, "t", batch(&["as follower"])), 1);
    cluster.start(&[id]);
    assert_replicas_agree(&mut cluster, "t", 1);
}

#[test]
fn node_of_another_cluster_is_refused_and_keeps_its_records() {
    let mut cluster = three_nodes().started();
    let id = cluster.add_broker();
    let voters = cluster[id].setting("controller.quorum.voters").to_owned();
    cluster[id].set("controller.quorum.voters", "");
    cluster[id].start();
    cluster[id].client().create_topic("t", 1, &[]);
    cluster[id].client().produce("t", 0, batch(&["its own"])).unwrap();
    let ids = [cluster_id(&cluster[id]), cluster_id(&cluster[1])];
    cluster[id].stop();

    cluster[id].set("controller.quorum.voters", voters);
    let error = cluster[id].try_start().unwrap_err();
    assert_mentions(&error, &[&ids[0], &ids[1], "log.dirs"]);
    assert!(!cluster.brokers_at(1).contains(&id) && cluster.client().topics().is_empty());
    cluster[id].set("controller.quorum.voters", "");
    cluster[id].start();
    assert_eq!(cluster[id].client().values("t", 0), ["its own"]);
}

#[test]
fn replicas_spread_over_racks_and_topics_take_the_default_factor() {
    let mut cluster = without_timeouts(three_nodes()).with("default.replication.factor", 2);
    cluster.add_broker();
    let rack = |id: i32| (id - 1) / 2;
    for id in 1..=4 {
        cluster[id].set("broker.rack", rack(id));
    }
    let cluster = cluster.started();
    cluster.create_topic("t", 8, -1, &[]);
    let infos = cluster.await_replicated("t");
    for PartitionInfo { replicas, .. } in &infos {
        assert!(matches!(replicas[..], [one, other] if rack(one) != rack(other)), "{replicas:?}");
    }
    assert_eq!(BTreeSet::from_iter(infos.iter().map(|it| it.leader)).len(), 4);
}

#[test]
fn last_node_serves_every_acknowledged_record_and_founds_the_cluster_again() {
    let mut cluster =
        without_timeouts(three_nodes()).with("default.replication.factor", 3).started();
    cluster.create_topic("t", 3, 3, &[]);
    cluster.create_topic("windowed", 1, 3, &[("flush.ms", FOREVER_MS)]);
    let values = |partition: i32| Vec::from_iter((0..20).map(|at| format!("{partition} {at}")));
    with_group(&cluster, "g", |group| group.commit("t", 0, 7));
    for partition in 0..3 {
        let client = cluster.leader_client("t", partition);
        for value in values(partition) {
            client.produce("t", partition, batch(&[value])).unwrap();
        }
    }
    produce(&cluster, "windowed", batch(&["unsynced"]));
    let (id, voters) = (cluster_id(&cluster[3]), cluster.voters(&[1, 2, 3]));
    for id in [1, 2] {
        cluster.wipe(id);
    }
    cluster[3].stop();

    cluster.set("controller.quorum.voters", cluster.voters(&[3]));
    cluster[3].set("default.replication.factor", 1);
    assert_mentions(&cluster[3].try_start().unwrap_err(), &["docs/replication.md"]);
    cluster[3].set("controller.quorum.force.alone", true);
    cluster.start(&[3]);
    for partition in 0..3 {
        assert_eq!(cluster.leader_client("t", partition).values("t", partition), values(partition));
    }
    assert_eq!(with_group(&cluster, "g", |group| group.offset("t", 0)), 7);
    assert_eq!(cluster.leader_client("windowed", 0).values("windowed", 0), ["unsynced"]);
    assert_eq!(produce(&cluster, "t", batch(&["alone"])), 20);
    cluster[3].stop();

    cluster[3].set("controller.quorum.force.alone", false);
    cluster.set("controller.quorum.voters", voters);
    cluster.start(&[1, 2, 3]);
    assert_eq!(cluster_id(&cluster[1]), id);
    assert_eq!(produce(&cluster, "t", batch(&["together"])), 21);
    cluster.await_topic("three copies of the offsets", OFFSETS, |all| {
        all.iter().all(|it| it.isr == [1, 2, 3])
    });
}

#[test]
fn last_node_leads_what_it_was_out_of_sync_for_only_after_an_unclean_election() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    produce(&cluster, "t", batch(&["on all"]));
    cluster[3].kill();
    produce(&cluster, "t", batch(&["on two"]));
    // Node 3 comes back, and has no leader to catch up from.
    cluster[1].pause();
    cluster.start(&[3]);
    for id in [1, 2] {
        cluster.wipe(id);
    }
    cluster[3].kill();

    cluster.set("controller.quorum.voters", cluster.voters(&[3]));
    cluster[3].set("controller.quorum.force.alone", true);
    cluster.start(&[3]);
    assert_eq!(cluster.partition_infos_at(3, "t")[0].leader, None);
    cluster.client().configure("t", &[("unclean.leader.election.enable", "true")]);
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["on all"]);
}

#[test]
fn fenced_broker_is_listed_only_for_a_client_that_asks_for_fenced_brokers() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster[3].kill();
    let listed = |with_fenced| {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced);
        let brokers = cluster[1].client().call(&request).brokers;
        Vec::from_iter(brokers.iter().map(|it| (it.broker_id.0, it.is_fenced)))
    };
    wait_until("node 3 to go", || listed(false) == [(1, false), (2, false)]);
    assert_eq!(listed(true), [(1, false), (2, false), (3, true)]);
}
