//! A node of another cluster sits at the address that one of this cluster's brokers advertises.

use super::*;

#[test]
fn calls_that_reach_another_clusters_node_are_refused() {
    let other = Cluster::new(1).started();
    other.create_topic_on("t", &[&[1]], &[]);
    let mut cluster = Cluster::new(2);
    cluster[2].set("advertised.listeners", format!("PLAINTEXT://{}", other[1].address()));
    let cluster = cluster.started();
    cluster.create_topic_on("t", &[&[2]], &[]);
    other[1].client().produce("t", 0, batch(&["theirs"])).unwrap();

    let posted = cluster[1].http().post("/topics/t", &["Content-Type: text/plain"], "ours");
    assert_eq!(other[1].client().values("t", 0), ["theirs"]);
    assert_eq!(posted.status, 503);
    assert_eq!(cluster[1].http().get("/topics/t/partitions/0/records?offset=0").status, 503);
    wait_until("the cause", || other[1].log().contains("the call is for another cluster"));

    // Node 1's replica fetcher then connects to that address.
    let refused = other[1].metric("connections_dropped_total");
    cluster.create_topic_on("copied", &[&[2, 1]], &[]);
    other[1].await_metric("connections_dropped_total", |count| count > refused);
}
