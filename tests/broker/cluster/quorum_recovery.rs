//! `controller.quorum.force.alone` acts once, and only where the quorum is lost.

use super::*;

const FORCE: &str = "controller.quorum.force.alone";

/// Node 3 has outlived the others, and runs alone with the setting and one record in `t`.
fn recovered() -> Cluster {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[3, 1, 2]], &[]);
    produce(&cluster, "t", batch(&["first"]));
    for id in [1, 2] {
        cluster.wipe(id);
    }
    cluster[3].stop();
    cluster.set("controller.quorum.voters", cluster.voters(&[3]));
    cluster[3].set(FORCE, true);
    cluster.start(&[3]);
    cluster
}

#[test]
fn force_alone_that_is_left_set_keeps_the_brokers_that_joined_since() {
    let mut cluster = recovered();
    let id = cluster.add_broker();
    cluster.start(&[id]);
    cluster.create_topic_on("shared", &[&[id, 3]], &[]);
    cluster[3].kill();
    cluster.start(&[3]);
    assert_eq!(cluster.partition_infos_at(3, "shared")[0].replicas, [id, 3]);
}

#[test]
fn cluster_grows_with_force_alone_left_set_and_can_be_recovered_again() {
    let mut cluster = recovered();
    cluster[3].stop();
    cluster.set(FORCE, true);
    cluster.set("controller.quorum.voters", cluster.voters(&[1, 2, 3]));
    cluster.start(&[1, 2, 3]);
    wait_until("three voters", || {
        let status = command(&cluster[3], "cluster status").unwrap_or_default();
        status.matches(" voter ").count() == 2
    });
    cluster.create_topic_on("grown", &[&[3, 1, 2]], &[]);
    for id in [1, 2, 3] {
        cluster.restart(id);
    }
    assert_eq!(cluster.await_replicated("grown")[0].isr, [1, 2, 3]);
    produce(&cluster, "grown", batch(&["second"]));
    // Once node 3 has served this change, it has every earlier one.
    cluster[3].client().create_topic("last", 1, &[]);

    for id in [3, 1, 2] {
        cluster[id].kill();
    }
    cluster.set("controller.quorum.voters", cluster.voters(&[3]));
    assert_mentions(&cluster[3].try_start().unwrap_err(), &["left set", "once without"]);
    cluster[3].set(FORCE, false);
    assert_mentions(&cluster[3].try_start().unwrap_err(), &["docs/replication.md"]);
    cluster[3].set(FORCE, true);
    cluster.start(&[3]);
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["first"]);
    assert_eq!(cluster.leader_client("grown", 0).values("grown", 0), ["second"]);
}

#[test]
fn force_alone_is_refused_while_the_quorum_is_not_lost() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster[3].stop();
    cluster[3].set(FORCE, true);
    assert_mentions(&cluster[3].try_start().unwrap_err(), &["only this one"]);
    let alone = cluster.voters(&[3]);
    cluster[3].set("controller.quorum.voters", alone);
    assert_mentions(&cluster[3].try_start().unwrap_err(), &["[1, 2] are running"]);

    cluster[3].set(FORCE, false);
    cluster.set("controller.quorum.voters", cluster.voters(&[1, 2, 3]));
    cluster.start(&[3]);
}
