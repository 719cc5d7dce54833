//! A node whose disk is stalled or full hands its partitions to other leaders.

use super::*;

/// A topic of one record, which `node` leads.
fn led_by(cluster: &Cluster, node: i32) {
    let replicas = [node, node % 3 + 1, (node + 1) % 3 + 1];
    cluster.create_topic_on("t", &[&replicas], &[]);
    produce(cluster, "t", batch(&["before"]));
}

/// Returns a client of the new leader. It asks a node other than `failing`, whose metadata may be
/// stale.
fn await_successor(cluster: &Cluster, failing: i32) -> Client {
    let leader = wait_for("another leader", || {
        cluster.partition_infos_at(failing % 3 + 1, "t")[0]
            .leader
            .filter(|&leader| leader != failing)
    });
    cluster[leader].client()
}

fn produce_at(client: &Client, value: &str) {
    wait_until("a write", || client.produce("t", 0, batch(&[value])).is_ok());
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn leader_whose_disk_stalls_is_replaced_also_when_it_is_the_controller() {
    for is_controller in [false, true] {
        let mut cluster = three_nodes().on_volatile_disks(&[]).started();
        let node = if is_controller { cluster.controller() } else { cluster.controller() % 3 + 1 };
        led_by(&cluster, node);
        let client = cluster[node].client();
        let stall = cluster.disk(node).stall();
        let hasty = produce_request("t", [(0, batch(&["stalled"]))]).with_timeout_ms(100);
        assert_eq!(produced(&client.call(&hasty)), [Err(RequestTimedOut)]);

        produce_at(&await_successor(&cluster, node), "after");
        let (status, cause) = cluster[node].get("/health/ready");
        assert_eq!(status, 503);
        assert_mentions(&cause, &["stalled"]);
        drop(stall);
        cluster.await_replicated("t");
        let values = cluster.leader_client("t", 0).values("t", 0);
        assert_eq!([&values[0], values.last().unwrap()], ["before", "after"]);
        assert_replicas_agree(&mut cluster, "t", 1);
    }
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn leader_whose_second_core_is_stuck_in_a_system_call_is_replaced() {
    let cluster = three_nodes().with("num.cores", 2).on_volatile_disks(&[]).started();
    let node = cluster.controller() % 3 + 1;
    let replicas = [node, node % 3 + 1, (node + 1) % 3 + 1];
    cluster.create_topic_on("t", &[&replicas, &replicas], &[("flush.ms", FOREVER_MS)]);
    let client = cluster[node].client();
    // Partition N belongs to core (topic id + N) mod 2. The first core goes on with the heartbeats.
    let partition = 1 - (client.topic_id("t").as_u128() % 2) as i32;
    wait_until("a write to the tail file", || {
        client.produce("t", partition, batch(&["before"])).is_ok()
            && cluster[node].metric("unsynced_records") > 0.0
    });

    let _frozen = cluster.disk(node).freeze();
    let _stuck = client.connection.send(&produce_request("t", [(partition, batch(&["stuck"]))]));
    await_successor(&cluster, node);
    assert_mentions(&cluster[node].log(), &["the disk is stalled"]);
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn leader_whose_disk_is_full_is_replaced_and_gets_the_lead_back_only_with_space() {
    let cluster = three_nodes().with("leader.imbalance.check.interval.seconds", 1);
    let mut cluster = cluster.on_volatile_disks(&[]).started();
    led_by(&cluster, 1);
    cluster.disk(1).fill();
    let client = await_successor(&cluster, 1);
    produce_at(&client, "after");

    // Once a later topic is back with its preferred leader, the controller has considered `t` too.
    cluster.create_topic_on("witness", &[&[2, 3]], &[]);
    cluster.restart(2);
    wait_until("a rebalance", || cluster.partition_infos_at(2, "witness")[0].leader == Some(2));
    assert_ne!(cluster.partition_infos_at(2, "t")[0].leader, Some(1));

    cluster.disk(1).free();
    cluster.await_partition("the preferred leader", "t", 0, |it| it.leader == Some(1));
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["before", "after"]);
    assert_replicas_agree(&mut cluster, "t", 1);
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn cluster_whose_disks_are_all_full_serves_reads_and_takes_writes_once_there_is_space() {
    let mut cluster = three_nodes().on_volatile_disks(&[]).started();
    led_by(&cluster, 1);
    for id in 1..=3 {
        cluster.disk(id).fill();
    }
    for id in 1..=3 {
        wait_until("its report", || cluster[id].log().contains("take over"));
    }
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["before"]);
    for id in 1..=3 {
        cluster.disk(id).free();
    }
    cluster.await_replicated("t");
    wait_until("a write", || cluster.leader_client("t", 0).produce("t", 0, batch(&["v"])).is_ok());
    assert_replicas_agree(&mut cluster, "t", 1);
}
