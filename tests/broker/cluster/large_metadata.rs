//! Metadata, and changes to it, that are larger than any frame that a node takes.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, CreateTopicsRequest};

use super::*;

/// Under this budget a node takes frames of about 0.4 MiB from another.
const SMALL_BUDGET: usize = 16 << 20;

/// Topics that each take 8 KiB of metadata.
fn heavy_topics(count: usize) -> CreateTopicsRequest {
    let throttled = vec!["0:1"; 1024].join(",");
    let settings = [
        ("leader.replication.throttled.replicas", &*throttled),
        ("follower.replication.throttled.replicas", &*throttled),
    ];
    let topics = (0..count).flat_map(|at| create_request(&format!("h{at}"), 1, &settings).topics);
    CreateTopicsRequest::default().with_topics(topics.collect())
}

/// One change that cannot be split: ACLs that each take 2 KB. Gives the first one's outcome.
fn add_heavy_acls(node: &Broker, count: usize) -> ApiResult<()> {
    let acl = |at: usize| {
        AclCreation::default()
            .with_resource_type(2)
            .with_resource_name(text(&format!("{at:01000}")))
            .with_resource_pattern_type(3)
            .with_principal(text(&format!("User:{at:01000}")))
            .with_host(text("*"))
            .with_operation(3)
            .with_permission_type(3)
    };
    let request = CreateAclsRequest::default().with_creations((0..count).map(acl).collect());
    to_result(node.client().call(&request).results[0].error_code, ())
}

fn three_nodes_with_acls() -> Cluster {
    without_timeouts(three_nodes())
        .with("authorizer.class.name", "StandardAuthorizer")
        .with("super.users", "User:ANONYMOUS")
}

fn follower(cluster: &Cluster) -> i32 {
    1 + cluster.controller() % 3
}

/// Creates the topics, and retries if the creation times out.
#[track_caller]
fn create_all(node: &Broker, request: &CreateTopicsRequest) {
    wait_until("the topics to be created", || {
        let outcomes = node.client().call(request).topics;
        outcomes.iter().all(|topic| match to_result(topic.error_code, ()) {
            Ok(()) | Err(TopicAlreadyExists) => true,
            Err(RequestTimedOut) => false,
            Err(error) => panic!("{error}: {:?}", topic.error_message),
        })
    });
}

#[test]
fn one_request_makes_12_mib_of_metadata_and_a_new_node_still_joins() {
    let mut cluster = without_timeouts(three_nodes()).started();
    // Enough changes that the quorum's log no longer starts at its beginning.
    for at in 0..150 {
        create_all(&cluster[1], &create_request(&format!("t{at}"), 1, &[]));
    }
    create_all(&cluster[follower(&cluster)], &heavy_topics(1536));
    let id = cluster.add_broker();
    cluster.start(&[id]);
    assert_eq!(cluster[id].client().topics().len(), 150 + 1536);
}

#[test]
fn changes_larger_than_a_frame_reach_nodes_with_a_small_memory_budget() {
    let mut cluster = three_nodes_with_acls();
    let asked = 3;
    for id in [1, 2] {
        cluster[id].set("memory.budget.bytes", SMALL_BUDGET);
    }
    let mut cluster = cluster.started();
    if cluster.controller() == asked {
        cluster.restart(asked);
    }
    create_all(&cluster[asked], &heavy_topics(128));
    wait_until("the ACLs to be added", || match add_heavy_acls(&cluster[asked], 500) {
        Err(RequestTimedOut) => false,
        outcome => outcome.map(|()| true).unwrap(),
    });
    cluster.create_topic("later", 1, 3, &[]);
    for id in cluster.ids() {
        wait_until("each node to list every topic", || cluster[id].client().topics().len() == 129);
    }
}

#[test]
fn change_that_is_too_large_for_one_entry_is_refused_and_later_ones_are_made() {
    let cluster = three_nodes_with_acls().started();
    assert_eq!(add_heavy_acls(&cluster[follower(&cluster)], 6000), Err(PolicyViolation));
    cluster.create_topic("later", 1, 3, &[]);
}

#[test]
fn small_limit_on_requests_binds_clients_and_not_other_nodes() {
    let mut cluster =
        without_timeouts(three_nodes()).with("socket.request.max.bytes", 1000).started();
    cluster.create_topic("t", 100, 3, &[]);
    cluster.restart(follower(&cluster));
    cluster.await_replicated("t");
    let request = produce_request("t", [(0, batch(&[noise(1, 1000)]))]);
    assert!(block_on(cluster.leader_client("t", 0).connection.send(&request)).is_err());
}
