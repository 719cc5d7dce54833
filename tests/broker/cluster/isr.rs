//! The ISR decides when a produce is acknowledged, what consumers see, and which replica may lead.

use kafka_protocol::messages::ProduceRequest;

use super::*;
use crate::admin::calls::log_bytes;
use crate::admin::cluster::{reassign_request, reassign_results};

fn produce_with(client: &Client, acks: i16, value: &str) -> ApiResult<i64> {
    produced(&client.call(&produce_request("t", [(0, batch(&[value]))]).with_acks(acks)))[0]
}

#[test]
fn acks_0_and_1_wait_for_no_follower_and_consumers_wait_for_all() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    let client = cluster.leader_client("t", 0);
    cluster[3].pause();
    let unanswered = produce_request("t", [(0, batch(&["none"]))]).with_acks(0);
    let body = flushline_wire::request::encode_body(9, &unanswered).unwrap().freeze();
    block_on(client.connection.send_unanswered::<ProduceRequest>(9, body)).unwrap();
    assert_eq!(produce_with(&client, 1, "leader"), Ok(1));
    let hasty = produce_request("t", [(0, batch(&["all"]))]).with_timeout_ms(1);
    assert_eq!(produced(&client.call(&hasty)), [Err(RequestTimedOut)]);
    assert_eq!(client.offset_at("t", 0, LATEST), Ok(0));
    assert_eq!(client.fetch("t", 0, 0), Ok(Bytes::new()));
    assert_eq!(produce_with(&cluster[2].client(), 1, "astray"), Err(NotLeaderOrFollower));

    cluster[3].resume();
    assert_eq!(produce_with(&client, -1, "last"), Ok(3));
    assert_eq!(client.values("t", 0), ["none", "leader", "all", "last"]);
}

#[test]
fn isr_below_the_minimum_fails_a_produce_before_or_after_its_append() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[("min.insync.replicas", "3")]);
    let client = cluster.leader_client("t", 0);
    cluster[3].pause();
    let waiting = client.connection.send(&produce_request("t", [(0, batch(&["appended"]))]));
    cluster[1].await_metric("records_in_total", |records| records == 1.0);
    cluster[3].kill();
    assert_eq!(produced(&block_on(waiting).unwrap()), [Err(NotEnoughReplicasAfterAppend)]);
    assert_eq!(produce_with(&client, -1, "refused"), Err(NotEnoughReplicas));
    assert_eq!(produce_with(&client, 1, "hidden"), Ok(1));
    assert_eq!(client.offset_at("t", 0, LATEST), Ok(0));
    cluster[1].await_metric("under_min_isr_partitions", |count| count == 1.0);

    cluster.start(&[3]);
    assert_eq!(produce(&cluster, "t", batch(&["whole"])), 2);
    assert_eq!(client.values("t", 0), ["appended", "hidden", "whole"]);
}

#[test]
fn commit_with_too_few_in_sync_gets_an_error_that_clients_retry() {
    let mut cluster = without_timeouts(three_nodes()).with("min.insync.replicas", 3).started();
    cluster.create_topic("t", 1, 3, &[]);
    with_group(&cluster, "g", |group| group.commit("t", 0, 1));
    let serving = wait_for("a coordinator", || coordinator(&cluster, "g"));
    let other = serving % 3 + 1;
    cluster[other].kill();
    let outcome = GroupClient::new(&cluster[serving].client(), "g").commit("t", 0, 2);
    assert!(outcome.is_err_and(|error| error.is_retriable()), "{outcome:?}");
    cluster.start(&[other]);
    with_group(&cluster, "g", |group| group.commit("t", 0, 3));
    assert_eq!(with_group(&cluster, "g", |group| group.offset("t", 0)), 3);
}

#[test]
fn follower_that_lags_leaves_the_isr_and_comes_back_when_it_has_caught_up() {
    let mut cluster =
        without_timeouts(three_nodes()).with("replica.lag.time.max.ms", 1000).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[("min.insync.replicas", "1")]);
    cluster[3].pause();
    assert_eq!(produce(&cluster, "t", batch(&["without node 3"])), 0);
    cluster.await_isr("t", 0, &[1, 2]);
    cluster[1].await_metric("under_replicated_partitions", |count| count == 1.0);
    cluster[3].resume();
    assert_replicas_agree(&mut cluster, "t", 1);
}

#[test]
fn replica_out_of_sync_leads_only_if_unclean_elections_are_allowed_and_is_then_counted() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2]], &[]);
    produce(&cluster, "t", batch(&["on both"]));
    cluster[2].kill();
    produce(&cluster, "t", batch(&["on node 1"]));
    cluster[1].kill();
    cluster.start(&[2]);
    cluster.await_partition("no leader", "t", 0, |it| it.leader.is_none());
    cluster[2].await_metric("offline_partitions", |count| count == 1.0);
    // Once the controller has made a later change, it has had its chance to elect a leader.
    cluster.create_topic_on("later", &[&[2, 3]], &[]);
    assert_eq!(cluster.partition_infos_at(2, "t")[0].leader, None);
    assert_eq!(cluster.metric("unclean_leader_elections_total"), 0.0);

    cluster.client().configure("t", &[("unclean.leader.election.enable", "true")]);
    assert_eq!(produce(&cluster, "t", batch(&["in its place"])), 1);
    wait_until("the count", || cluster.metric("unclean_leader_elections_total") == 1.0);
    cluster.start(&[1]);
    assert_replicas_agree(&mut cluster, "t", 1);
}

#[test]
fn follower_behind_the_leaders_retention_starts_again_where_the_leader_does() {
    let mut cluster =
        without_timeouts(three_nodes()).with("log.retention.check.interval.ms", 10).started();
    cluster.create_topic_on("t", &[&[1, 3, 2]], &[("segment.bytes", "1048576")]);
    let values = Vec::from_iter((0..6).map(|tag| noise(tag, 700_000)));
    produce(&cluster, "t", batch(&values[..1]));
    cluster[3].kill();
    for value in &values[1..] {
        produce(&cluster, "t", batch(&[value]));
    }
    let client = cluster[1].client();
    client.configure("t", &[("retention.bytes", "1000000")]);
    wait_until("retention", || client.offset_at("t", 0, EARLIEST) == Ok(4));

    cluster.start(&[3]);
    cluster.await_replicated("t");
    cluster[1].kill();
    let kept = cluster.leader_client("t", 0).retained_records("t");
    assert_eq!(cluster.leader("t", 0), 3);
    let kept = Vec::from_iter(kept.into_iter().map(|it| (it.offset, it.value.unwrap())));
    assert!(kept == Vec::from_iter((4..).zip(values[4..].to_vec())));
    wait_until("the old segment to go", || log_bytes(&cluster[3]) < 4 << 20);
}

#[test]
fn leader_that_restarts_below_the_minimum_tells_no_consumer_that_it_has_read_everything() {
    let mut cluster = without_timeouts(three_nodes()).started();
    let id = cluster.add_broker();
    cluster.start(&[id]);
    cluster.create_topic_on("t", &[&[1, id]], &[("min.insync.replicas", "2")]);
    produce(&cluster, "t", batch(&["committed"]));
    cluster[id].kill();
    cluster.await_isr("t", 0, &[1]);
    assert_eq!(produce_with(&cluster[1].client(), 1, "hidden"), Ok(1));
    cluster.restart(1);

    let client = cluster[1].client();
    let end = |version| {
        let response = client.call_version(version, &offsets_request("t", 0, LATEST));
        to_result(response.topics[0].partitions[0].error_code, ())
    };
    wait_until("node 1 to lead", || end(5) == Err(OffsetNotAvailable));
    assert_eq!(end(4), Err(LeaderNotAvailable));
    assert_eq!(client.fetch("t", 0, 1), Err(NotLeaderOrFollower));

    cluster.start(&[id]);
    cluster.await_replicated("t");
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["committed", "hidden"]);
}

#[test]
fn append_that_waits_while_a_replica_is_removed_is_acknowledged() {
    let mut cluster = without_timeouts(three_nodes()).started();
    let id = cluster.add_broker();
    cluster.start(&[id]);
    cluster.create_topic_on("t", &[&[1, 2, id]], &[]);
    let client = cluster.leader_client("t", 0);
    let epoch = cluster.partition_infos_at(1, "t")[0].leader_epoch;
    cluster[id].pause();
    let waiting = client.connection.send(&produce_request("t", [(0, batch(&["once"]))]));
    cluster[1].await_metric("records_in_total", |records| records == 1.0);

    assert_eq!(
        reassign_results(cluster[1].client().call(&reassign_request(&[(0, Some(&[1, 2]))]))),
        [Ok(())]
    );
    assert_eq!(produced(&block_on(waiting).unwrap()), [Ok(0)]);
    assert_eq!(cluster.partition_infos_at(1, "t")[0].leader_epoch, epoch + 1);
    assert_eq!(produce_with(&client, -1, "next"), Ok(1));
    assert_replicas_agree(&mut cluster, "t", 1);
}
