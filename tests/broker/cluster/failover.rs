//! What clients see when a leader dies or stops.

use crate::harness::{Cluster, batch};

#[test]
fn a_follower_takes_over_with_every_acknowledged_record() {
    let mut cluster = Cluster::new(3).started();
    cluster.create_topic("events", 1, 3, &[]);
    let mut sent = Vec::new();
    for round in 0..3 {
        sent.push(format!("record {round}"));
        let client = cluster.leader_client("events", 0);
        assert_eq!(client.produce("events", 0, batch(&sent[round..])), Ok(round as i64));
        let leader = cluster.leader("events", 0);
        cluster[leader].kill();
        assert_eq!(cluster.leader_client("events", 0).values("events", 0), sent);
        cluster.start(&[leader]);
        cluster.await_replicated("events");
    }
}
