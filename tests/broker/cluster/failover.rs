//! What clients see when a leader dies or stops.

use flushline_records::batch::{BatchBuilder, Codec};
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::*;

#[test]
fn follower_takes_over_with_every_acknowledged_record_and_no_lower_end() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic("t", 1, 3, &[]);
    let mut sent = Vec::new();
    for (round, end) in [Broker::kill, Broker::stop, Broker::kill].into_iter().enumerate() {
        sent.push(format!("record {round}"));
        assert_eq!(produce(&cluster, "t", batch(&sent[round..])), round as i64);
        let leader = cluster.leader("t", 0);
        end(&mut cluster[leader]);
        assert_eq!(first_end_offset(&cluster), sent.len() as i64);
        assert_eq!(cluster.leader_client("t", 0).values("t", 0), sent);
        cluster.start(&[leader]);
        cluster.await_replicated("t");
    }
    for id in 1..=3 {
        cluster[id].kill();
    }
    cluster.start(&[1, 2, 3]);
    assert_eq!(first_end_offset(&cluster), sent.len() as i64);
    assert_replicas_agree(&mut cluster, "t", 1);
}

/// The first end offset that any node returns. It polls all nodes without a pause, to catch an
/// offset that is wrong only briefly.
fn first_end_offset(cluster: &Cluster) -> i64 {
    let clients = Vec::from_iter(cluster.live_nodes().into_iter().map(|id| cluster[id].client()));
    wait_for("an end offset", || {
        (0..50).find_map(|_| clients.iter().find_map(|it| it.offset_at("t", 0, LATEST).ok()))
    })
}

#[test]
fn batch_that_was_replicated_and_never_answered_is_stored_once() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    let client = cluster[1].client();
    let id = client.new_producer_id();
    let numbered = |sequence, value| {
        batch_of(BatchBuilder::new(Codec::None).producer(id, 0, sequence), &[value])
    };
    let first = numbered(0, "first");
    cluster[3].pause();
    let unanswered = client.connection.send(&produce_request("t", [(0, first.clone())]));
    cluster[2].await_metric("replicated_bytes_total", |bytes| bytes > 0.0);
    cluster[1].kill();
    assert!(block_on(unanswered).is_err());
    cluster[3].resume();

    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["first"]);
    assert_eq!(produce(&cluster, "t", first), 0);
    let client = cluster.leader_client("t", 0);
    assert_eq!(client.produce("t", 0, numbered(1, "second")), Ok(1));
    assert_eq!(client.values("t", 0), ["first", "second"]);
    assert_ne!(client.new_producer_id(), id);
}

#[test]
fn deposed_leader_fails_its_waiting_requests_and_drops_their_records() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    produce(&cluster, "t", batch(&["agreed"]));
    // Without a majority, the leader cannot even learn that its followers are gone.
    for id in [2, 3] {
        cluster[id].kill();
    }
    let client = cluster[1].client();
    let send = |_| client.connection.send(&produce_request("t", [(0, batch(&["alone"]))]));
    let waiting = Vec::from_iter((0..3).map(send));
    cluster[1].await_metric("records_in_total", |records| records == 4.0);
    cluster[1].pause();

    cluster.set("broker.session.timeout.ms", 2000);
    cluster.start(&[2, 3]);
    // The new log outgrows the old one, so its high watermark passes all that is waiting.
    let numbered =
        BatchBuilder::new(Codec::None).producer(cluster.client().new_producer_id(), 0, 0);
    assert_eq!(produce(&cluster, "t", batch_of(numbered, &["new"; 5])), 1);
    cluster[1].resume();
    for request in waiting {
        let outcome = produced(&block_on(request).unwrap())[0];
        assert!(outcome.is_err_and(|error| error.is_retriable()), "{outcome:?}");
    }
    assert_replicas_agree(&mut cluster, "t", 1);
    assert_eq!(stored_batches(&cluster[1], "t-0").len(), 2);
}

#[test]
fn stale_leader_gives_not_leader_to_a_client_that_is_ahead_of_it() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[]);
    let id = cluster.client().new_producer_id();
    let numbered =
        |sequence| batch_of(BatchBuilder::new(Codec::None).producer(id, 0, sequence), &["v"]);
    produce(&cluster, "t", numbered(0));
    cluster.set("broker.session.timeout.ms", 2000);
    let epoch = unknown_to_node_1(&mut cluster, |cluster| {
        assert_eq!(produce(cluster, "t", numbered(1)), 1);
        cluster.partition_infos_at(2, "t")[0].leader_epoch
    });
    assert_eq!(cluster.partition_infos_at(1, "t")[0].leader, Some(1));

    let end_of_epoch = |client: &Client, epoch| {
        let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default().with_topic(text("t").into());
        let topics = vec![topic.with_partitions(vec![partition])];
        let response = client.call(&OffsetForLeaderEpochRequest::default().with_topics(topics));
        let found = &response.topics[0].partitions[0];
        to_result(found.error_code, found.end_offset)
    };
    let [producer, consumer, validator] = [(); 3].map(|()| cluster[1].client());
    let sent = producer.connection.send(&produce_request("t", [(0, numbered(2))]));
    let asked = consumer.connection.send(&fetch_request("t", 0, 2));
    assert_eq!(end_of_epoch(&validator, epoch), Err(NotLeaderOrFollower));
    assert_eq!(produced(&block_on(sent).unwrap()), [Err(NotLeaderOrFollower)]);
    assert_eq!(fetched(block_on(asked).unwrap()), Err(NotLeaderOrFollower));

    cluster = without_timeouts(cluster);
    cluster.start(&[2, 3]);
    assert_eq!(produce(&cluster, "t", numbered(2)), 2);
    let client = || cluster.leader_client("t", 0);
    wait_until("OFFSET_OUT_OF_RANGE", || client().fetch("t", 0, 4) == Err(OffsetOutOfRange));
    wait_until("OUT_OF_ORDER_SEQUENCE_NUMBER", || {
        client().produce("t", 0, numbered(4)) == Err(OutOfOrderSequenceNumber)
    });
    wait_until("an unknown epoch", || end_of_epoch(&client(), i32::MAX) == Ok(-1));
}

#[test]
fn replica_that_lost_its_window_and_is_back_at_once_does_not_lead_before_one_that_has_it() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic_on("t", &[&[1, 2, 3]], &[("flush.ms", FOREVER_MS)]);
    // A commit that the new log has pending may also sync the first records.
    let mut sent = Vec::new();
    wait_until("a record that node 2 has not synced", || {
        sent.push(sent.len().to_string());
        produce(&cluster, "t", batch(&sent[sent.len() - 1..]));
        sent.len() > 3 && cluster[2].metric("unsynced_records") > 0.0
    });
    // No node sees node 2 crash, and node 2 has no leader to catch up from.
    for id in [1, 3] {
        cluster[id].pause();
    }
    for id in [2, 1] {
        cluster[id].kill();
    }
    assert!(stored_batches(&cluster[2], "t-0").len() < sent.len());
    cluster[2].spawn();
    cluster[3].resume();
    cluster[2].await_start().unwrap();

    assert_eq!(cluster.leader_client("t", 0).values("t", 0), sent);
    assert_eq!(cluster.await_isr("t", 0, &[2, 3]).leader, Some(3));
}

#[test]
fn group_keeps_its_member_and_offsets_when_its_coordinator_dies() {
    let mut cluster = without_timeouts(three_nodes()).started();
    cluster.create_topic("t", 1, 3, &[]);
    assert_eq!(with_group(&cluster, "g", |group| group.offset("t", 0)), -1);
    let member = with_group(&cluster, "g", |group| {
        group.join();
        Ok(group.member.clone())
    });
    for (offset, end) in (1..).zip([Broker::kill, Broker::stop]) {
        with_group(&cluster, "g", |group| {
            group.member = member.clone();
            group.heartbeat().and_then(|()| group.commit("t", 0, offset))
        });
        let old = wait_for("a coordinator", || coordinator(&cluster, "g"));
        end(&mut cluster[old]);
        assert_eq!(with_group(&cluster, "g", |group| group.offset("t", 0)), offset);
        cluster.start(&[old]);
        let client = cluster[old].client();
        assert_eq!(GroupClient::new(&client, "g").commit("t", 0, 0), Err(NotCoordinator));
        cluster.await_replicated("__consumer_offsets");
    }
}

#[test]
fn leadership_returns_to_the_preferred_replicas() {
    let mut cluster = without_timeouts(three_nodes())
        .with("leader.imbalance.check.interval.seconds", 1)
        .started();
    cluster.create_topic("t", 3, 3, &[]);
    produce(&cluster, "t", batch(&["before"]));
    let first = cluster.leader("t", 0);
    cluster[first].kill();
    assert_eq!(produce(&cluster, "t", batch(&["while away"])), 1);
    cluster.start(&[first]);
    cluster.await_topic("the preferred leaders", "t", |all| {
        all.iter().all(|it| it.leader == Some(it.replicas[0]))
    });
    assert_eq!(cluster.leader_client("t", 0).values("t", 0), ["before", "while away"]);
}

#[test]
fn consume_that_starts_as_the_leader_dies_reads_from_the_next_leader() {
    let mut cluster = three_nodes().started();
    cluster.create_topic("t", 1, 3, &[]);
    produce(&cluster, "t", batch(&["record"]));
    let leader = cluster.leader("t", 0);
    cluster[leader].kill();
    let survivor = &cluster[leader % 3 + 1];
    let output = crate::harness::command(survivor, "consume --topic t --from-beginning -e");
    assert_eq!(output.unwrap(), "record\n");
}
