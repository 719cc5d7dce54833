//! No partition of a fetch starves, and no reader at the tail waits for the readers of a backlog.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;

use flushline_wire::request;
use kafka_protocol::messages::FetchRequest;

use crate::harness::*;

/// Has 5 MiB for responses, so a fetch gets far less than it asks for.
fn small_broker() -> Broker {
    Broker::new().with("memory.budget.bytes", 64 << 20).with("message.max.bytes", 4 << 20).started()
}

/// The partitions that have records in the answer to `request`.
fn served(session: &mut FetchSession, request: &FetchRequest) -> Vec<i32> {
    let answers = session.send(request).unwrap().into_iter();
    answers.filter(|(_, offsets)| !offsets.as_ref().unwrap().is_empty()).map(|it| it.0).collect()
}

#[test]
fn large_batch_behind_small_ones_comes_in_the_first_answer() {
    let broker = small_broker();
    let client = broker.client();
    client.create_topic("t", 10, &[]);
    for partition in 0..9 {
        client.produce("t", partition, batch(&["small"])).unwrap();
    }
    client.produce("t", 9, batch(&[1, 2, 3].map(|tag| noise(tag, 1_000_000)))).unwrap();
    let mut session = FetchSession::new(client, 18, "t");
    let all = Vec::from_iter((0..10).map(|partition| (partition, 0)));
    let request = session.request(&all, &[]).with_session_epoch(-1).with_max_bytes(50 << 20);
    assert_eq!(served(&mut session, &request), Vec::from_iter(0..10));
}

#[test]
fn every_partition_gets_its_turn_when_all_have_more_than_fits() {
    let broker = small_broker();
    let client = broker.client();
    client.create_topic("t", 6, &[]);
    for partition in (0..6).flat_map(|partition| [partition; 4]) {
        client.produce("t", partition, batch(&[noise(1, 300_000)])).unwrap();
    }
    let all = Vec::from_iter((0..6).map(|partition| (partition, 0)));

    // The request's own limit admits one batch, and the session rotates its partitions.
    let mut session = FetchSession::new(client, 18, "t");
    for partition in 0..12 {
        let request = session.request(if partition == 0 { &all } else { &[] }, &[]);
        assert_eq!(served(&mut session, &request.with_max_bytes(1)), [partition % 6]);
    }

    // The broker's memory is the limit, and the request has the same order every time.
    let request = session.request(&all, &[]).with_session_epoch(-1);
    let mut seen = BTreeSet::new();
    wait_until("every partition to be served", || {
        let served = served(&mut session, &request);
        assert!(served.len() < 6);
        seen.extend(served);
        seen.len() == 6
    });
}

#[test]
fn reader_at_the_tail_does_not_queue_for_the_memory_that_backlogs_hold() {
    const WAITS: &str = "memory_waits_total{pool=\"responses\"}";
    let broker = small_broker();
    let client = broker.client();
    for topic in ["backlog", "tail"] {
        client.create_topic(topic, 1, &[]);
    }
    let large = batch(&[1, 2, 3].map(|tag| noise(tag, 1_000_000)));
    client.produce("backlog", 0, large).unwrap();
    client.produce("tail", 0, batch(&["new"])).unwrap();

    // Two such responses do not fit, and eight fill any socket's buffers. Nobody reads them.
    let frames = request::encode(1, 12, &fetch_request("backlog", 0, 0)).unwrap().repeat(8);
    let mut stalled = Vec::new();
    for _ in 0..8 {
        stalled.push(TcpStream::connect(broker.address()).unwrap());
        stalled.last_mut().unwrap().write_all(&frames).unwrap();
    }
    broker.await_metric(WAITS, |waits| waits >= 7.0);

    // In the queue, these would come only after the broker has dropped the stalled readers.
    for _ in 0..20 {
        assert_eq!(decode(&client.fetch("tail", 0, 0).unwrap()).len(), 1);
    }
    assert!(broker.metric("connections_dropped_total") < 4.0);
}
