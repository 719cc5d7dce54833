//! Topics that get the cluster's defaults, and changes that must reach other nodes at once.

use std::sync::mpsc::channel;
use std::time::Duration;

use super::*;

const TEXT: &str = "Content-Type: text/plain";

#[test]
fn topic_made_by_post_by_metadata_or_with_no_factor_outlives_a_lost_disk() {
    let mut cluster = three_nodes().started();
    cluster[1].http().post("/topics/posted", &[TEXT], "first").ok();
    cluster[2].client().call(&metadata_request("named"));
    cluster.create_topic("created", 1, -1, &[]);
    command(&cluster[3], "topics --create --topic typed").unwrap();
    let topics = ["posted", "named", "created", "typed"];
    for topic in topics {
        assert_eq!(cluster.await_replicated(topic)[0].isr, [1, 2, 3], "{topic}");
        produce(&cluster, topic, batch(&["last"]));
    }
    cluster.wipe(cluster.leader("posted", 0));
    for topic in topics {
        assert_eq!(cluster.leader_client(topic, 0).values(topic, 0).last().unwrap(), "last");
    }
}

#[test]
fn default_factor_of_two_voters_is_two() {
    let cluster = Cluster::new(2).started();
    cluster.create_topic("t", 1, -1, &[]);
    assert_eq!(cluster.await_replicated("t")[0].isr, [1, 2]);
    let settings = command(&cluster[1], "configs --describe --broker 1 --all").unwrap();
    assert_mentions(&settings, &["default.replication.factor=2"]);
}

#[test]
fn each_broker_answers_for_its_settings_whichever_node_is_asked() {
    let cluster = Cluster::new(2).started();
    let describe = |what| command(&cluster[1], &format!("configs --describe --all {what}"));
    assert_mentions(&describe("--broker 2").unwrap(), &["node.id=2"]);
    assert_mentions(&describe("--entity-type brokers").unwrap(), &["node.id=1", "node.id=2"]);
    assert_mentions(&describe("--broker 9").unwrap_err(), &["no running broker has the id 9"]);

    let alter = |what| command(&cluster[1], &format!("configs --alter --broker {what}"));
    let refusal = alter("2 --add-config log.retention.ms=1").unwrap_err();
    assert_mentions(&refusal, &["broker 2", "when it starts"]);
    let refusal = alter("9 --delete-config log.retention.ms").unwrap_err();
    assert_mentions(&refusal, &["no running broker has the id 9"]);
}

#[test]
fn topic_is_refused_until_enough_voters_have_registered() {
    let node = || Broker::new().with("num.cores", 1);
    let mut first = node().started();
    first.stop();
    let mut cluster = Cluster::of([first, node(), node()]);
    cluster.start(&[1, 2]);
    cluster[1].http().post("/topics/t", &[TEXT], "early").fails(503, &["3 replicas"]);
    let named = cluster[1].client().call(&metadata_request("t"));
    assert_eq!(to_result(named.topics[0].error_code, ()), Err(InvalidReplicationFactor));

    cluster.start(&[3]);
    cluster[1].http().post("/topics/t", &[TEXT], "in time").ok();
    assert_eq!(cluster.await_replicated("t")[0].isr, [1, 2, 3]);
}

#[test]
fn first_post_to_a_new_topic_is_stored_whichever_node_leads_it() {
    let cluster = without_timeouts(three_nodes()).started();
    for number in 0..60 {
        let topic = format!("t{number}");
        cluster[1 + number % 3].http().post(&format!("/topics/{topic}"), &[TEXT], "first").ok();
        assert_eq!(cluster.leader_client(&topic, 0).values(&topic, 0), ["first"]);
    }
}

#[test]
#[ignore = "needs root and what the power cuts need"]
fn flush_window_that_is_closed_through_another_node_is_synced_before_the_answer() {
    let mut cluster = without_timeouts(three_nodes()).on_volatile_disks(&[]).started();
    let leader = 1 + cluster.controller() % 3;
    cluster.create_topic_on("t", &[&[leader]], &[("flush.ms", FOREVER_MS)]);
    produce(&cluster, "t", batch(&["in the window"]));
    let (client, (done, answered)) = (cluster[cluster.controller()].client(), channel());
    cluster[leader].pause();
    std::thread::spawn(move || {
        client.configure("t", &[("flush.messages", "1")]);
        done.send(())
    });
    // A response that arrives while the leader is paused has come before the leader's sync.
    if answered.recv_timeout(Duration::from_secs(2)).is_err() {
        cluster[leader].resume();
        answered.recv_timeout(WAIT_TIMEOUT).unwrap();
    }
    cluster.cut_power(&[leader], Keep::None);
    cluster.start(&[leader]);
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["in the window"]);
}
