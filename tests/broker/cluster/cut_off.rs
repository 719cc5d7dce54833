//! A node that its clients reach, and the other nodes do not.

use std::net::TcpStream;

use flushline_client::ClientError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, DeleteAclsRequest};
use serde_json::json;

use super::traffic::Traffic;
use super::*;
use crate::admin::calls::{
    create_partitions_request, delete_topics_request, incremental_alter_configs_request,
};

#[test]
fn node_without_a_quorum_is_not_ready_and_sends_its_clients_away_until_it_has_one() {
    let mut cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[1]], &[]);
    let (client, mut http) = (cluster[1].client(), cluster[1].http());
    for id in [2, 3] {
        cluster[id].kill();
    }
    let created = client.connection.send(&create_request("new", 1, &[]));
    assert_mentions(&command(&cluster[1], "cluster status").unwrap_err(), &["has no leader"]);
    let error = block_on(created).unwrap().topics.remove(0).error_message.unwrap();
    assert_mentions(&error, &["has no leader"]);
    wait_until("the connection to close", || client.connection.is_closed());
    http.await_close();
    let (status, cause) = cluster[1].get("/health/ready");
    assert_eq!(status, 503);
    assert_mentions(&cause, &["majority"]);
    assert_eq!(cluster[1].metric("cut_off"), 1.0);

    // The other nodes may be down, so this node serves a client that reconnects, for a while.
    let client = cluster[1].client();
    assert_eq!(client.topics(), ["t"]);
    wait_until("the connection to close again", || client.connection.is_closed());

    cluster.start(&[2, 3]);
    wait_until("readiness", || cluster[1].get("/health/ready").0 == 200);
    assert_eq!(cluster[1].metric("cut_off"), 0.0);
    assert_eq!(produce(&cluster, "t", batch(&["in contact"])), 0);
}

#[test]
fn node_that_starts_without_a_quorum_does_not_hold_its_clients() {
    let mut cluster = three_nodes().started();
    for id in 1..=3 {
        cluster[id].kill();
    }
    cluster[1].spawn();
    wait_until("its listener", || TcpStream::connect(cluster[1].address()).is_ok());
    let client = cluster[1].client();
    let outcome = block_on(client.connection.send(&metadata_request("t")));
    assert!(matches!(outcome, Err(ClientError::Disconnected { .. })), "{outcome:?}");
}

#[test]
fn node_that_has_missed_changes_does_not_answer_from_what_it_knows() {
    let mut cluster = without_timeouts(three_nodes())
        .with("authorizer.class.name", "StandardAuthorizer")
        .with("super.users", "User:ANONYMOUS")
        .started();
    cluster.create_topic("old", 1, 3, &[]);
    unknown_to_node_1(&mut cluster, |cluster| {
        cluster[2].client().create_topic("new", 1, &[]);
        assert_eq!(cluster[2].client().delete_topic("old"), Ok(()));
    });

    let clients = [(); 6].map(|()| cluster[1].client());
    assert_eq!(clients[0].topics(), ["old"]);
    let invalid = clients[0].call(&metadata_request("no/name")).topics[0].error_code;
    assert_eq!(invalid, InvalidTopicException.code());
    let created = clients[0].connection.send(&create_request("old", 1, &[]));
    let deleted = clients[1].connection.send(&delete_topics_request("new"));
    let grown = clients[2].connection.send(&create_partitions_request("new", 2));
    let edited = clients[3]
        .connection
        .send(&incremental_alter_configs_request("new", &[("retention.ms", "1")]));
    let any = DeleteAclsFilter::default().with_resource_type_filter(1).with_pattern_type_filter(1);
    let filters = vec![any.with_operation(1).with_permission_type(1)];
    let revoked = clients[4].connection.send(&DeleteAclsRequest::default().with_filters(filters));
    let hers = ScramCredentialDeletion::default().with_name(text("alice")).with_mechanism(1);
    let removal = AlterUserScramCredentialsRequest::default().with_deletions(vec![hers]);
    let removed = clients[5].connection.send(&removal);
    let codes = [
        block_on(created).unwrap().topics[0].error_code,
        block_on(deleted).unwrap().responses[0].error_code,
        block_on(grown).unwrap().results[0].error_code,
        block_on(edited).unwrap().responses[0].error_code,
        block_on(revoked).unwrap().filter_results[0].error_code,
        block_on(removed).unwrap().results[0].error_code,
    ];
    assert_eq!(codes, [RequestTimedOut.code(); 6]);
}

#[test]
#[ignore = "needs root, iproute2 and the Python clients"]
fn stock_clients_leave_a_node_that_led_everything() {
    let mut cluster = with_quick_groups(Cluster::in_namespaces(3)).started();
    let traffic = Traffic::start(&cluster, &json!({}), &json!({}));
    let await_replicas = |cluster: &Cluster| {
        cluster.await_replicated("t");
        cluster.await_replicated("__consumer_offsets");
    };
    await_replicas(&cluster);
    // Node 3 takes over all that the others led, and keeps the clients' only connections.
    for id in [1, 2] {
        cluster[id].kill();
    }
    cluster.start(&[1, 2]);
    await_replicas(&cluster);
    traffic.await_progress();

    cluster.isolate(3);
    traffic.await_progress();
    cluster.network().heal();
    traffic.finish(&cluster);
}
