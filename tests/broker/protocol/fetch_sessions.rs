//! Incremental fetch sessions (KIP-227), and fetches by topic id (KIP-516).

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FetchResponse;

use super::with_topic;
use crate::harness::*;
use crate::transactions::calls::Producer;

const SLOTS: &str = "max.incremental.fetch.session.cache.slots";

#[test]
fn session_is_answered_only_with_what_has_changed() {
    for version in [7, 12, 13, 18] {
        let (broker, client) = with_topic(4);
        let mut session = FetchSession::open(broker.client(), version, "t", 0..4);
        assert_eq!(session.fetch(&[], &[]), Ok(vec![]));

        client.produce("t", 2, batch(&["a", "b"])).unwrap();
        // Until the consumer moves on, it gets the same records.
        for _ in 0..2 {
            assert_eq!(session.fetch(&[], &[]), Ok(vec![(2, Ok(vec![0, 1]))]));
        }
        assert_eq!(session.fetch(&[(2, 2)], &[]), Ok(vec![]));

        // An error is repeated until it is mended, and then the offsets are sent again.
        assert_eq!(session.fetch(&[(1, 9)], &[]), Ok(vec![(1, Err(OffsetOutOfRange))]));
        assert_eq!(session.fetch(&[], &[]), Ok(vec![(1, Err(OffsetOutOfRange))]));
        assert_eq!(session.fetch(&[(1, 0)], &[3]), Ok(vec![(1, Ok(vec![]))]));

        client.produce("t", 3, batch(&["c"])).unwrap();
        assert_eq!(session.fetch(&[], &[]), Ok(vec![]));
        assert_eq!(session.fetch(&[(3, 0)], &[]), Ok(vec![(3, Ok(vec![0]))]));
        assert_eq!(broker.metric("fetch_session_partitions"), 4.0);

        assert_eq!(session.fetch(&[], &[0, 1, 2, 3]), Ok(vec![]));
        assert_eq!((session.id, broker.metric("fetch_sessions")), (0, 0.0));
    }
}

#[test]
fn record_beside_idle_partitions_costs_no_look_at_them() {
    const RECORDS: i64 = 50;
    let (broker, client) = with_topic(2000);
    let mut session = FetchSession::open(broker.client(), 18, "t", 0..2000);
    let before = broker.metric("fetch_partition_checks_total");
    for offset in 0..RECORDS {
        let request = session.request(&[(7, offset)], &[]).with_min_bytes(1);
        let waiting = session.client.connection.send(&request.with_max_wait_ms(i32::MAX));
        client.produce("t", 7, batch(&["v"])).unwrap();
        assert_eq!(session.receive(block_on(waiting).unwrap()), Ok(vec![(7, Ok(vec![offset]))]));
    }
    // One look for the new position, and one for the record.
    let checks = broker.metric("fetch_partition_checks_total") - before;
    assert!(checks <= 3.0 * RECORDS as f64, "{checks} looks");
}

#[test]
fn waiting_fetch_counts_the_bytes_of_partitions_that_it_does_not_name() {
    let (broker, client) = with_topic(4);
    let mut session = FetchSession::open(broker.client(), 18, "t", 0..4);
    let request = session.request(&[], &[]).with_min_bytes(2500).with_max_wait_ms(i32::MAX);
    let waiting = session.client.connection.send(&request);
    for partition in [0, 1, 0] {
        client.produce("t", partition, batch(&[noise(1, 1000)])).unwrap();
    }
    let answer = session.receive(block_on(waiting).unwrap());
    assert_eq!(answer, Ok(vec![(0, Ok(vec![0, 1])), (1, Ok(vec![0]))]));
}

#[test]
fn session_sees_a_commit_and_a_change_of_its_isolation_level() {
    let broker = Broker::new().with("transaction.state.log.num.partitions", 1).started();
    broker.client().create_topic("t", 1, &[]);
    let mut producer = Producer::new(&broker, "p");
    let mut session = FetchSession::open(broker.client(), 18, "t", 0..1);
    producer.write("t", 0, "open");
    let mut fetch = |isolation_level| {
        let request = session.request(&[], &[]).with_isolation_level(isolation_level);
        session.send(&request).unwrap()
    };
    assert_eq!(fetch(1), [(0, Ok(vec![]))]);
    assert_eq!(fetch(1), []);
    assert_eq!(fetch(0), [(0, Ok(vec![0]))]);
    assert_eq!(fetch(1), []);

    // The marker is far smaller than the minimum, and may release any amount.
    let request = session.request(&[], &[]).with_isolation_level(1).with_min_bytes(100);
    let waiting = session.client.connection.send(&request.with_max_wait_ms(i32::MAX));
    producer.finish(true);
    assert_eq!(session.receive(block_on(waiting).unwrap()), Ok(vec![(0, Ok(vec![0, 1]))]));
}

#[test]
fn idle_session_learns_a_new_log_start_offset() {
    let (broker, client) = with_topic(1);
    let mut session = FetchSession::open(broker.client(), 18, "t", 0..1);
    client.produce("t", 0, batch(&["a", "b"])).unwrap();
    assert_eq!(session.fetch(&[(0, 2)], &[]), Ok(vec![(0, Ok(vec![]))]));
    client.delete_records("t", 1).unwrap();
    let response = session.client.call(&session.request(&[], &[]));
    assert_eq!(response.responses[0].partitions[0].log_start_offset, 1);
}

#[test]
fn session_takes_its_fetches_in_order_on_any_connection() {
    let (broker, _) = with_topic(1);
    let mut session = FetchSession::open(broker.client(), 13, "t", 0..1);
    let refusal = |response: FetchResponse| {
        assert!(response.session_id == 0 && response.responses.is_empty());
        to_result(response.error_code, ())
    };
    let next = session.request(&[], &[]);
    for epoch in [2, -2, i32::MAX] {
        let response = session.client.call(&next.clone().with_session_epoch(epoch));
        assert_eq!(refusal(response), Err(InvalidFetchSessionEpoch));
    }
    let other = next.clone().with_session_id(session.id ^ 1);
    assert_eq!(refusal(session.client.call(&other)), Err(FetchSessionIdNotFound));
    assert_eq!(refusal(session.client.call_version(12, &next)), Err(FetchSessionTopicIdError));

    // New connections go to the cores in turn.
    for _ in 0..2 {
        session.client = broker.client();
        assert_eq!(session.fetch(&[], &[]), Ok(vec![]));
    }
    broker.client().call(&next.with_session_epoch(-1));
    assert_eq!(session.fetch(&[], &[]), Err(FetchSessionIdNotFound));
}

#[test]
fn id_of_a_deleted_topic_never_reads_its_successor() {
    let (broker, client) = with_topic(1);
    let [mut by_name, mut by_id] =
        [12, 13].map(|version| FetchSession::open(broker.client(), version, "t", 0..1));
    let request = by_id.request(&[], &[]).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let waiting = by_id.client.connection.send(&request);
    client.delete_topic("t").unwrap();
    assert_eq!(by_id.receive(block_on(waiting).unwrap()), Ok(vec![(0, Err(UnknownTopicId))]));

    client.create_topic("t", 1, &[]);
    assert_eq!(by_name.fetch(&[], &[]), Ok(vec![(0, Ok(vec![]))]));
    client.produce("t", 0, batch(&["new"])).unwrap();
    assert_eq!(by_name.fetch(&[], &[]), Ok(vec![(0, Ok(vec![0]))]));
    assert_eq!(by_id.fetch(&[], &[]), Ok(vec![(0, Err(UnknownTopicId))]));

    // The same request forgets the old id and adds the new one.
    let mut request = by_id.request(&[(0, 0)], &[0]);
    request.topics[0].topic_id = client.topic_id("t");
    assert_eq!(by_id.send(&request), Ok(vec![(0, Ok(vec![0]))]));
}

#[test]
fn consumer_that_gets_no_session_is_served_all_the_same() {
    // The second has room for 1 MiB of sessions.
    for (setting, value, partitions) in [(SLOTS, 1, 1), ("memory.budget.bytes", 64 << 20, 2000)] {
        let broker = Broker::new().with(setting, value).started();
        let client = broker.client();
        client.create_topic("t", 1, &[]);
        let mut first = FetchSession::open(broker.client(), 18, "t", 0..partitions);
        client.produce("t", 0, batch(&["v"])).unwrap();

        let mut second = FetchSession::new(client, 18, "t");
        let all = Vec::from_iter((0..partitions).map(|partition| (partition, 0)));
        assert_eq!(second.fetch(&all, &[]).unwrap()[0], (0, Ok(vec![0])));
        assert_eq!(second.id, 0);
        assert_eq!(first.fetch(&[], &[]).unwrap()[0], (0, Ok(vec![0])));
        assert!(broker.metric("fetch_session_bytes") <= f64::from(1 << 20));
    }
}

#[test]
fn full_cache_evicts_a_session_that_is_not_in_use() {
    let broker = Broker::new().with(SLOTS, 1);
    let broker = broker.with("min.incremental.fetch.session.eviction.ms", 0).started();
    broker.client().create_topic("t", 1, &[]);
    let [mut first, mut second] =
        [(); 2].map(|()| FetchSession::open(broker.client(), 18, "t", 0..1));
    assert_eq!(first.fetch(&[], &[]), Err(FetchSessionIdNotFound));
    assert_eq!(second.fetch(&[], &[]), Ok(vec![]));
    let counts = ["fetch_sessions", "fetch_session_evictions_total"].map(|it| broker.metric(it));
    assert_eq!(counts, [1.0; 2]);
}
