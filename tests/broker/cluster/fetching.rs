//! Consumers' sessions across a change of leader, and a follower that catches up beside writes.

use super::*;

#[test]
fn fetch_at_a_follower_is_told_the_leader_and_its_address() {
    let cluster = three_nodes().started();
    cluster.create_topic_on("t", &[&[2, 1]], &[]);
    let session = FetchSession::new(cluster[1].client(), 16, "t");
    let request = session.request(&[(0, 0)], &[]);
    for (version, leader) in [(15, -1), (16, 2)] {
        let response = session.client.call_version(version, &request);
        let partition = &response.responses[0].partitions[0];
        assert_eq!(partition.error_code, NotLeaderOrFollower.code());
        assert_eq!(partition.current_leader.leader_id.0, leader);
        let named = response.node_endpoints.iter().map(|it| format!("{}:{}", &*it.host, it.port));
        let expected = (leader == 2).then(|| cluster[2].address());
        assert_eq!(Vec::from_iter(named), Vec::from_iter(expected));
    }
}

#[test]
fn session_follows_a_partition_that_its_node_comes_to_lead() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2, 3], &[2, 1, 3]], &[]);
    let mut session = FetchSession::open(cluster[2].client(), 18, "t", 0..2);
    assert_eq!(session.fetch(&[], &[]), Ok(vec![(0, Err(NotLeaderOrFollower))]));

    cluster[1].stop();
    assert_eq!(cluster.leader("t", 0), 2);
    wait_until("the error to end", || session.fetch(&[], &[]) == Ok(vec![]));
    let offset = produce(&cluster, "t", batch(&["v"]));
    assert_eq!(session.fetch(&[], &[]).unwrap()[0], (0, Ok(Vec::from_iter(0..=offset))));
}

/// The batches are both smaller and larger than the least portion of a catch-up.
#[test]
fn follower_catches_up_while_a_partition_in_sync_takes_writes_without_pause() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("behind", &[&[1, 2, 3][..]; 4], &[]);
    cluster.create_topic_on("busy", &[&[1, 2, 3]], &[]);
    cluster[3].stop();
    cluster.await_isr("behind", 0, &[1, 2]);
    let client = cluster[1].client();
    for tag in 0..200 {
        let bytes = if tag % 5 == 0 { 900_000 } else { 50_000 };
        client.produce("behind", tag % 4, batch(&[noise(tag as u64, bytes)])).unwrap();
    }

    cluster.start(&[3]);
    let is_whole = |topic| cluster.partition_infos_at(1, topic).iter().all(|it| it.isr.len() == 3);
    wait_until("node 3 to catch up", || {
        for _ in 0..20 {
            client.produce("busy", 0, batch(&["small"])).unwrap();
        }
        client.produce("behind", 0, batch(&["more"])).unwrap();
        is_whole("behind") && is_whole("busy")
    });
    client.produce("behind", 0, batch(&["last"])).unwrap();
    assert_replicas_agree(&mut cluster, "behind", 4);
}
