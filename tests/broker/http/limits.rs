//! Bodies that are too large, and clients that are too slow or too many.

use super::*;
use crate::harness::*;

const EXPECT: &str = "Expect: 100-continue";
const RECORDS_MEMORY: &str = "memory_used_bytes{pool=\"records\"}";
const MIB: usize = 1 << 20;

/// A broker with 9 MiB for records, which therefore takes bodies of up to 3 MiB.
fn small_broker() -> Broker {
    Broker::new().with("memory.budget.bytes", (256 * MIB).div_ceil(5)).started()
}

#[test]
fn body_is_asked_for_only_if_it_may_be_taken() {
    let broker = Broker::new().with("socket.request.max.bytes", 1000).started();
    let mut http = broker.http();
    let head = |length| post_head("/topics/t", &[TEXT, EXPECT, length]);
    assert_eq!(http.exchange(head("Content-Length: 1000")).status, 100);
    assert_eq!(http.exchange([b'x'; 1000]).ok()["records"], 1);
    http.exchange(head("Content-Length: 1001")).fails(413, &["1000", "socket.request.max.bytes"]);
    http.await_close();
}

#[test]
fn oversized_body_is_refused_before_its_end() {
    let broker = small_broker();
    let line = [&[b'x'; 1023][..], b"\n"].concat();
    let head = post_head("/topics/t", &[TEXT, "Content-Length: 99999999999"]);
    broker.http().exchange(head).fails(413, &["3145728", "memory.budget.bytes"]);
    broker.http().post("/topics/t", &[TEXT], line.repeat(30 << 10)).fails(413, &["split it"]);

    let bomb = line.repeat(4 << 10);
    let bodies = [GZIP, ZSTD].map(|encoding| (encoding, compress(encoding, &bomb).repeat(100)));
    for (encoding, body) in [("Content-Encoding: identity", bomb)].into_iter().chain(bodies) {
        for kind in [TEXT, JSON] {
            let head = post_head("/topics/t", &[kind, encoding, CHUNKED]);
            let never_ended =
                [&head, format!("{:x}\r\n", body.len() + 1).as_bytes(), &body].concat();
            broker.http().exchange(never_ended).fails(413, &["decompressed"]);
        }
    }

    let huge = format!("\"{}\"", "x".repeat(5 * MIB / 2));
    let post = |kind, body: &str| broker.http().post("/topics/t", &[kind], body);
    assert_eq!(post(TEXT, &format!("a\n{huge}\nb")).fails(413, &["max.message.bytes"])["line"], 2);
    assert_eq!(post(JSON, &format!("[1,\n{huge}]")).fails(413, &["max.message.bytes"])["line"], 2);
    post(RAW, &huge).fails(413, &["max.message.bytes"]);
    // Every record has its own copy of the key.
    let path = format!("/topics/t?key={}", "k".repeat(10_000));
    broker.http().post(&path, &[TEXT], "a\n".repeat(10_000)).fails(413, &["memory.budget.bytes"]);

    assert_eq!(broker.metric("records_in_total"), 0.0);
    broker.await_metric(RECORDS_MEMORY, |bytes| bytes == 0.0);
    assert_eq!(
        broker.http().post("/topics/t", &[TEXT], line.repeat(3 << 10)).ok()["records"],
        3072
    );
}

#[test]
fn idle_and_slow_connections_are_closed() {
    let broker = Broker::new().with("http.timeout.ms", 1000).started();
    let (mut silent, mut half_head, mut half_body) = (broker.http(), broker.http(), broker.http());
    half_head.send("POST /topics/t HTTP/1.1\r\nHost").unwrap();
    let request = post_request("/topics/t", &[TEXT], "a\nb\n");
    half_body.exchange(&request[..request.len() - 1]).fails(408, &["http.timeout.ms"]);
    let mut idle = broker.http();
    assert_eq!(idle.exchange(request).ok()["offsets"][0]["offset"], 0);
    [&mut silent, &mut half_head, &mut half_body, &mut idle]
        .into_iter()
        .for_each(Http::await_close);
}

#[test]
fn client_that_reads_no_replies_loses_their_memory() {
    let broker = Broker::new().with("http.timeout.ms", 1000).started();
    broker.http().post("/topics/t", &[RAW], vec![1; 900_000]).ok();
    let mut deaf = broker.http();
    deaf.send("GET /topics/t/partitions/0/records HTTP/1.1\r\nHost: b\r\n\r\n".repeat(100))
        .unwrap();
    broker.await_metric("http_requests_total", |count| count > 1.0);
    broker.await_metric("connections", |count| count == 0.0);
    assert!(broker.metric("http_requests_total") < 100.0);
    assert_eq!(broker.metric("memory_used_bytes{pool=\"responses\"}"), 0.0);
}

#[test]
fn stalled_sender_gets_429_when_another_needs_its_memory() {
    let broker = small_broker();
    let mut stalled = broker.http();
    let head = post_head("/topics/t", &[JSON, EXPECT, &format!("Content-Length: {}", 3 * MIB)]);
    assert_eq!(stalled.exchange(head).status, 100);
    let body = [&[b'x'; 1023][..], b"\n"].concat().repeat(3 << 10);
    assert_eq!(broker.http().post("/topics/t", &[TEXT], body).ok()["records"], 3072);
    stalled.receive().unwrap().fails(429, &["others waited"]);
}

#[test]
fn senders_of_more_than_the_budget_all_get_through_by_retrying() {
    let broker = small_broker();
    let values = events(10_000);
    let body = compress(GZIP, values.join("\n").as_bytes());
    std::thread::scope(|scope| {
        for sender in 0..16 {
            let (broker, body) = (&broker, &body);
            scope.spawn(move || {
                wait_until("a post to be taken", || {
                    let response =
                        broker.http().post(&format!("/topics/t{sender}"), &[TEXT, GZIP], body);
                    assert!([200, 429].contains(&response.status), "{response:?}");
                    response.status == 200
                });
            });
        }
    });
    assert_eq!(broker.metric("records_in_total"), 160_000.0);
    assert!(broker.client().values("t15", 0) == values);
    broker.await_metric(RECORDS_MEMORY, |bytes| bytes == 0.0);
}
