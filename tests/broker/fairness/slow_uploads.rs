//! Uploads that have stalled halfway hold up no other write, over Kafka's protocol or HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use flushline_wire::request;

use crate::harness::*;

const TEXT: &str = "Content-Type: text/plain";
const UPLOADS: usize = 300;
/// More than the broker reads before it reserves memory.
const SENT_BYTES: usize = 9000;

/// A broker with 18 MiB for records, and the empty topic `t`.
fn small_broker() -> Broker {
    let broker = Broker::new().with("memory.budget.bytes", (512_usize << 20).div_ceil(5)).started();
    broker.client().create_topic("t", 1, &[]);
    broker
}

fn start_upload(address: &str, start: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(start).unwrap();
    stream
}

fn records_limit(broker: &Broker) -> f64 {
    broker.metric("memory_limit_bytes{pool=\"records\"}")
}

#[track_caller]
fn assert_nobody_waited_or_was_dropped(broker: &Broker) {
    assert_eq!(broker.metric("memory_waits_total{pool=\"records\"}"), 0.0);
    assert_eq!(broker.metric("connections_dropped_total"), 0.0);
    assert_eq!(broker.metric("http_errors_total"), 0.0);
}

/// Stalls many copies of `upload`, which has `records`. Together they are three times the memory.
fn writes_pass_stalled_uploads(broker: &Broker, address: &str, upload: &[u8], records: usize) {
    let limit = records_limit(broker);
    assert!((UPLOADS * upload.len()) as f64 > 3.0 * limit);
    let (start, rest) = upload.split_at(SENT_BYTES);
    let mut stalled = Vec::from_iter((0..UPLOADS).map(|_| start_upload(address, start)));
    broker.await_metric("memory_used_bytes{pool=\"records\"}", |used| {
        used >= limit / 5.0 + (UPLOADS * SENT_BYTES) as f64
    });

    assert_eq!(broker.client().produce("t", 0, batch(&[noise(1, 100)])), Ok(0));
    assert_eq!(broker.client().produce("t", 0, batch(&[noise(2, 900_000)])), Ok(1));
    // The first has reserved all that it needs, and the last only what has arrived.
    for index in [0, UPLOADS - 1] {
        stalled[index].write_all(rest).unwrap();
        stalled[index].read_exact(&mut [0]).unwrap();
    }
    assert_eq!(broker.client().values("t", 0).len(), 2 + 2 * records);
    assert_nobody_waited_or_was_dropped(broker);
    drop(stalled);
    broker.await_metric("memory_used_bytes{pool=\"records\"}", |used| used == 0.0);
}

#[test]
fn stalled_frames_of_more_than_the_memory_hold_up_no_write() {
    let broker = small_broker();
    let produce = produce_request("t", [(0, batch(&[noise(3, 200_000)]))]);
    let frame = request::encode(1, 9, &produce).unwrap();
    writes_pass_stalled_uploads(&broker, &broker.address(), &frame, 1);
}

#[test]
fn stalled_posts_of_more_than_the_memory_hold_up_no_write() {
    let broker = small_broker();
    let post = post_request("/topics/t", &[TEXT], ("x".repeat(999) + "\n").repeat(200));
    writes_pass_stalled_uploads(&broker, &broker.http_address(), &post, 200);
}

#[test]
fn small_writes_pass_a_stalled_frame_that_holds_all_memory_for_records() {
    let broker = small_broker();
    let limit = records_limit(&broker);
    let start = [&(limit as u32).to_be_bytes()[..], &[0, 0, 0, 9], &[0; SENT_BYTES]].concat();
    let _stalled = start_upload(&broker.address(), &start);
    broker.await_metric("memory_used_bytes{pool=\"records\"}", |used| used == limit);

    assert_eq!(broker.client().produce("t", 0, batch(&[noise(1, 100)])), Ok(0));
    assert_eq!(broker.http().post("/topics/t", &[TEXT], "small").ok()["records"], 1);
    assert_nobody_waited_or_was_dropped(&broker);
}
