//! A node that does not lead a partition forwards HTTP requests to the leader.

use serde_json::json;

use crate::harness::*;

#[test]
fn any_node_stores_and_shows_any_partition() {
    let mut cluster = Cluster::new(3).started();
    cluster.create_topic_on("t", &[&[1, 2], &[2, 3], &[3, 1]], &[]);
    cluster.create_topic_on("lonely", &[&[3]], &[]);
    let lines: Vec<_> = (0..300)
        .map(|key| json!({"key": key.to_string(), "pad": "x".repeat(60_000)}).to_string())
        .collect();
    let ndjson = ["Content-Type: application/x-ndjson"];
    let stored = cluster[1].http().post("/topics/t?key_field=key", &ndjson, lines.join("\n")).ok();
    assert_eq!(stored["records"], 300);

    let described = cluster[2].http().get("/topics/t").ok();
    for partition in 0..3 {
        let is_here =
            |key: &usize| flushline_wire::partition_of(key.to_string().as_bytes(), 3) == partition;
        let expected: Vec<_> = (0..300).filter(is_here).map(|key| &*lines[key]).collect();
        assert!(cluster.leader_client("t", partition).values("t", partition) == expected);
        let state = &described["partitions"][partition as usize];
        assert_eq!(
            [&state["leader"], &state["end_offset"]],
            [partition as usize + 1, expected.len()].map(|it| json!(it)).each_ref()
        );
        let page = cluster[3]
            .http()
            .get(&format!("/topics/t/partitions/{partition}/records?offset=5&limit=1"))
            .ok();
        assert!(page["records"][0]["value"] == expected[5]);
    }

    cluster[3].kill();
    cluster[1].http().post("/topics/lonely", &ndjson, "1").fails(503, &["partition 0"]);
    wait_until("the new leader", || {
        cluster[1].http().post("/topics/t/partitions/2", &ndjson, "1").status == 200
    });
}
