//! `kill -9` and SIGTERM lose nothing that was acknowledged.

use crate::harness::*;

#[test]
fn fifty_kills_under_load_leave_every_acknowledged_record_at_its_offset() {
    kill_under_load(Broker::new(), 50);
}

#[test]
fn kills_under_load_lose_nothing_where_io_uring_is_blocked() {
    kill_under_load(Broker::new().without_io_uring(), 15);
}

fn kill_under_load(broker: Broker, rounds: u64) {
    let mut broker = broker.with("log.segment.bytes", 1 << 20).started();
    broker.client().create_topic("t", 6, &[]);
    let seed = seed();
    let mut load = VerifiableLoad::new().producer("t", 0..4, BatchSizes::Small, seed);
    load = load.producer("t", 4..6, BatchSizes::SmallAndLarge, seed);
    for round in 0..rounds {
        load.run(&mut broker, 1 + round % 10, Broker::kill);
        broker.set("num.cores", 1 + round / 10 % 3);
        broker.start();
        load.assert_nothing_lost(&broker);
    }
}

#[test]
fn sigterm_under_load_stores_exactly_what_it_acknowledged() {
    let mut broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let values: Vec<_> = (0..2000).map(|tag| noise(tag, 1000)).collect();
    let send = |value| client.connection.send(&produce_request("t", [(0, batch(&[value]))]));
    let mut responses = values.iter().map(send).collect::<Vec<_>>().into_iter();
    assert_eq!(produced(&block_on(responses.next().unwrap()).unwrap()), [Ok(0)]);

    broker.stop();
    let answers = responses.map_while(|response| produced(&block_on(response).ok()?)[0].ok());
    let acknowledged = 1 + answers.count();
    assert_mentions(&broker.log(), &["stopped cleanly"]);
    broker.start();
    let stored = broker.client().values("t", 0);
    assert_eq!(stored.len(), acknowledged);
    assert!(stored == values[..acknowledged]);
}

#[test]
fn sigterm_does_not_wait_for_a_long_poll() {
    let mut broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 1, &[]);
    let poll = fetch_request("t", 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let _waiting = client.connection.send(&poll);
    assert_eq!(broker.client().topics(), ["t"]);
    broker.stop();
}

#[test]
fn reading_from_segments_into_memory_gives_no_gap_and_no_repeat() {
    let mut broker = Broker::new().started();
    broker.client().create_topic("t", 1, &[]);
    let mut values = Vec::new();
    for end in [Broker::stop, Broker::kill, Broker::stop] {
        end(&mut broker);
        broker.start();
        let client = broker.client();
        for len in [10, 5000, 200_000, 10, 4096] {
            values.push(noise(values.len() as u64, len));
            client.produce("t", 0, batch(&values[values.len() - 1..])).unwrap();
        }
        assert!(client.values("t", 0) == values);
        for (offset, value) in (0..).zip(&values) {
            let first = decode(&client.fetch("t", 0, offset).unwrap()).remove(0);
            assert!((first.offset, first.value.as_ref()) == (offset, Some(value)), "at {offset}");
        }
    }
}

#[test]
fn end_offset_straight_after_a_restart_covers_all_that_was_acknowledged() {
    let mut broker = Broker::new().started();
    broker.client().create_topic("t", 50, &[]);
    for round in 1..=3 {
        let request = produce_request("t", (0..50).map(|index| (index, batch(&["a", "b"]))));
        assert_eq!(produced(&broker.client().call(&request)), [Ok(2 * round - 2); 50]);
        broker.crash_and_restart();
        let client = broker.client();
        for partition in (0..50).rev() {
            assert_eq!(client.offset_at("t", partition, LATEST), Ok(2 * round));
        }
    }
}
