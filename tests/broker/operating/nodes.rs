//! Elections, and nodes that stop or lose their data.

use flushline_client::ClientError;

use super::{command, roles, rows, three_nodes};
use crate::harness::*;

#[test]
fn preferred_election_is_answered_once_the_first_replica_leads_again() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[2, 1, 3], &[1, 2, 3]], &[]);
    cluster.leader_client("t", 0).produce("t", 0, batch(&["kept"])).unwrap();
    cluster[2].kill();
    cluster.await_isr("t", 0, &[1, 3]);
    let count = |cluster: &Cluster, filter| {
        let line = format!("topics --describe --{filter}-partitions");
        command(&cluster[1], &line).unwrap().lines().count()
    };
    let filters = ["under-replicated", "at-min-isr", "under-min-isr", "unavailable"];
    assert_eq!(filters.map(|filter| count(&cluster, filter)), [2, 2, 0, 0]);
    let status = command(&cluster[1], "cluster status").unwrap();
    assert_mentions(&status, &["2: 0 offline, 2 under-replicated, 0 being reassigned"]);
    assert_eq!(rows(&status, 2)[0][..7], ["2", "down", "-", "0", "2", "0", "voter"]);
    let error = command(&cluster[1], "cluster elect --topic t").unwrap_err();
    assert_mentions(&error, &["t-0", "first replica is not in sync"]);

    cluster.start(&[2]);
    assert_eq!(cluster.await_replicated("t")[0].leader, Some(1));
    assert_eq!(filters.map(|filter| count(&cluster, filter)), [0; 4]);
    assert_eq!(
        command(&cluster[3], "cluster elect --topic t").unwrap(),
        "Successfully completed leader election (PREFERRED) for partitions t-0\n\
         Valid replica already elected for partitions t-1\n"
    );
    assert_eq!(cluster.partition_infos_at(3, "t")[0].leader, Some(2));
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["kept"]);
    let again = command(&cluster[3], "cluster elect --all-topic-partitions");
    assert_eq!(again.unwrap(), "No partition needs an election.\n");
}

#[test]
fn unclean_election_takes_a_replica_that_is_behind_and_is_counted() {
    let mut cluster = three_nodes();
    let [first, second] = [cluster.add_broker(), cluster.add_broker()];
    let mut cluster = cluster.started();
    cluster.create_topic_on("t", &[&[first, second]], &[]);
    cluster[first].client().produce("t", 0, batch(&["on both"])).unwrap();
    cluster[second].kill();
    cluster.await_isr("t", 0, &[first]);
    cluster[first].client().produce("t", 0, batch(&["on one"])).unwrap();
    cluster[first].kill();
    cluster.await_partition("no leader", "t", 0, |it| it.leader.is_none());
    for filter in ["unavailable", "under-min-isr"] {
        let shown = command(&cluster[1], &format!("topics --describe --{filter}-partitions"));
        assert_mentions(&shown.unwrap(), &["Partition: 0\tLeader: none"]);
    }
    let elect = "cluster elect --election-type UNCLEAN --topic t --partition 0";
    assert_mentions(
        &command(&cluster[1], elect).unwrap_err(),
        &["none of the partition's replicas"],
    );

    cluster.start(&[second]);
    wait_until("node 1 to hear of it", || cluster.brokers_at(1).contains(&second));
    assert_eq!(cluster.partition_infos_at(1, "t")[0].leader, None);
    assert_mentions(&command(&cluster[1], elect).unwrap(), &["(UNCLEAN) for partitions t-0"]);
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["on both"]);
    assert_eq!(cluster.metric("unclean_leader_elections_total"), 1.0);
}

#[test]
fn node_that_cannot_join_sends_its_clients_to_another() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1]], &[]);
    let http = cluster[3].reserve_port();
    cluster.wipe(3);
    wait_until("node 3 to be fenced", || !cluster.brokers_at(1).contains(&3));
    cluster[3].set("http.listener", &http);
    cluster[3].spawn();
    wait_until("the refusal", || cluster[3].log().contains("flushline cluster unregister"));

    let client = cluster[3].client();
    let waiting = client.connection.send(&metadata_request("t"));
    let bootstrap = format!("{},{}", cluster[3].address(), cluster[1].address());
    let listed = std::thread::spawn(move || {
        outcome(flushline().args(["topics", "--list", "--bootstrap-server", &bootstrap]))
    });
    let (status, body) = http_get(&http.to_string(), "/topics");
    assert!(status == 503 && body.contains("has not joined"), "{status}: {body}");
    let answer = block_on(waiting);
    assert!(matches!(answer, Err(ClientError::Disconnected { .. })), "{answer:?}");
    assert!(listed.join().unwrap().unwrap().lines().any(|topic| topic == "t"));
}

#[test]
fn wiped_node_neither_votes_nor_leads_until_its_old_directory_is_unregistered() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[3, 1, 2]], &[]);
    cluster.leader_client("t", 0).produce("t", 0, batch(&["kept"])).unwrap();
    let unregister = "cluster unregister --id 3";
    assert_mentions(&command(&cluster[1], unregister).unwrap_err(), &["stop it first"]);

    cluster.wipe(3);
    cluster.await_isr("t", 0, &[1, 2]);
    cluster[3].spawn();
    wait_until("the remedy in its log", || {
        cluster[3].log().contains("flushline cluster unregister --id 3")
    });
    wait_until("its old and new directory ids", || roles(&cluster[1], 3) == ["voter", "observer"]);
    wait_until("its new directory to be shown as joining", || {
        let status = command(&cluster[1], "cluster status").unwrap_or_default();
        rows(&status, 3).iter().map(|words| words[1]).eq(["down", "joining"])
    });
    assert_eq!(cluster.partition_infos_at(1, "t")[0].isr, [1, 2]);
    assert!(!cluster[3].has_been_ready());

    // With its vote, nodes 1 and 3 would be a majority.
    cluster[2].kill();
    assert_mentions(&command(&cluster[1], "cluster status").unwrap_err(), &["has no leader"]);
    cluster.start(&[2]);

    wait_until("its old directory id to be unregistered", || {
        command(&cluster[1], unregister).is_ok()
    });
    cluster[3].await_start().unwrap();
    wait_until("its new vote", || roles(&cluster[1], 3) == ["voter"]);
    cluster.await_replicated("t");
    cluster[1].kill();
    wait_until("it to lead", || {
        let _ = command(&cluster[2], "cluster elect --topic t");
        cluster.leader("t", 0) == 3
    });
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["kept"]);
}
