//! A connection moves to the core that gets its writes, and its client notices nothing.

use crate::harness::*;

const WRITES: i64 = 600;

/// Writes to each of two partitions in turn, on one connection and without waiting for answers.
/// They are on different cores, so the connection moves with requests behind it in its socket.
fn pipelined_writes_keep_their_order(broker: &Broker) {
    let client = broker.client();
    client.create_topic("t", 2, &[]);
    let values = Vec::from_iter((0..WRITES).map(|offset| noise(offset as u64, 100)));
    for partition in [0, 1] {
        let send =
            |value| client.connection.send(&produce_request("t", [(partition, batch(&[value]))]));
        for (offset, response) in (0..).zip(Vec::from_iter(values.iter().map(send))) {
            assert_eq!(produced(&block_on(response).unwrap()), [Ok(offset)]);
        }
        assert!(client.values("t", partition) == values);
    }
    assert!((1.0..=2.0).contains(&broker.metric("connections_moved_total")));
    assert_eq!(broker.metric("connections_dropped_total"), 0.0);
    drop(client);
    broker.await_metric("connections", |count| count == 0.0);
}

#[test]
fn connection_that_moves_keeps_the_order_of_its_writes() {
    pipelined_writes_keep_their_order(&Broker::new().started());
}

#[test]
fn connection_that_moves_keeps_its_tls_session_and_login() {
    let authority = CertificateAuthority::new();
    pipelined_writes_keep_their_order(&authority.secure(Broker::new()).started());
}
